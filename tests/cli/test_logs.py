"""Logs whose own rows contradict an assumption, and Vowpal Wabbit's label syntax."""

from pathlib import Path

import numpy as np
import pytest


def write_log(**columns):
    rows = (
        ",".join(map(str, row)) for row in zip(*np.broadcast_arrays(*columns.values()), strict=True)
    )
    Path("log.csv").write_text("\n".join([",".join(columns), *rows]))


def test_evaluate_allows_for_rounded_propensities(command, rng):
    write_log(action=rng.integers(3, size=20_000), reward=rng.integers(2, size=20_000), pscore=0.33)
    report = command("evaluate log.csv --gain --json")
    assert (report["gain"] < 0, report["ship"]) == (True, False)
    assert "--propensity-error 0" in " ".join(command("evaluate log.csv").split())
    rounded, declared = (
        command(f"evaluate log.csv --target-arm 0 --json {flags}")
        for flags in ("", "--propensity-error 0.004")
    )
    assert rounded["lower"] < declared["lower"] < 0.5 < declared["upper"] < rounded["upper"]


def test_evaluate_rejects_contradicted_assumptions(command, refusal, rng):
    actions, rewards = rng.integers(4, size=1000), (rng.random(1000) < 0.2).astype(int)
    write_log(action=actions, reward=rewards, propensity=0.25, target=0.85)
    assert "have mean 3.4 " in refusal("evaluate log.csv --target-column target --gain")
    write_log(action=actions.clip(0, 1), reward=rewards)
    assert "contradicts --uniform" in refusal("evaluate log.csv --uniform --target-arm 1 --gain")
    write_log(action=actions, reward=np.sort(rewards)[::-1], propensity=0.25)
    assert "sorted by its rewards" in refusal("evaluate log.csv")
    assert "sorted by its rewards" in refusal("replay log.csv")
    report = command("evaluate log.csv --iid --json")
    assert report["lower"] < rewards.mean() < report["upper"]


@pytest.mark.parametrize(
    "line",
    [
        "2:0.25:5.000000e-01 | a",
        "+2:2.5E-1:+.5 tag|namespace a:1",
        "1 2:0.25:0.5 3 | a",
        "2:0.25:0.5 'time:12:30:01 | a",
        "identifier\t2:0.25:0.5 | a",
        "2:0.25:0.5\t| a",
    ],
)
def test_read_log_parses_vowpal_wabbit_labels(read, line):
    log, arms = read(f"{line}\n\n1:1:1.000000e+00 | b\n", "evaluate")
    assert (arms, log.actions.tolist()) == (["1", "2"], [1, 0])
    assert (log.rewards.tolist(), log.propensities.tolist()) == ([0.75, 0], [0.5, 1])


@pytest.mark.parametrize("line", ["1:0:0.5 2:1:0.5 | a", "1:0 | a", "1:nan:0.5 | a", "| a"])
def test_read_log_rejects_a_vowpal_wabbit_line_without_one_outcome(read, line):
    with pytest.raises(ValueError, match="row 2 lacks the single action:cost:probability"):
        read(f"1:0:0.5 | a\n{line}\n", "evaluate")
