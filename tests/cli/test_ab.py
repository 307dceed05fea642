import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from jaxbounds.cli import main
from jaxbounds.online import ABTest
from tests.optional import pd

ROOT = Path(__file__).parents[2]


@pytest.fixture
def visits(command, rng):
    arms = rng.choice(["old", "new"], 1000)
    frame = pd.DataFrame(
        {"Variant": arms, "Converted": rng.random(1000) < 0.2 + 0.2 * (arms == "new")}
    )
    for name, rows in {"all": frame, "monday": frame[:301], "tuesday": frame[301:]}.items():
        rows.to_csv(f"{name}.csv", index_label="user_id")
    return frame


def test_the_verdict_is_the_library_s_and_costs_reverse_it(command, visits):
    test = ABTest(delta=0.1, planned_pairs=500, names=("old", "new"))
    test = test.update_rows(visits.Variant, visits.Converted)
    line = "ab all.csv --control old --delta 0.1 --planned-pairs 500"
    report = command(f"{line} --json --plot ab.png --output ab.csv")
    assert (report["lower"], report["upper"]) == (test.lower, test.upper)
    assert (report["winner"], report["warnings"]) == ("new", [])
    assert "old is better" in " ".join(command(f"{line} --cost converted").split())


def test_a_state_adds_each_file_once_and_keeps_its_plan(command, refusal, visits):
    command("ab monday.csv --state test.npz --control old --delta 0.1")
    before = Path("test.npz").read_bytes()
    visits[301:].rename(columns={"Converted": "click"}).to_csv("other.csv", index_label="user_id")
    assert "is 'click'; expected 'Converted'" in refusal(
        "ab other.csv --state test.npz --delta 0.1"
    )
    assert "was started with --delta 0.1" in refusal("ab tuesday.csv --state test.npz")
    assert "holds rewards" in refusal(
        "ab tuesday.csv --state test.npz --delta 0.1 --cost converted"
    )
    assert Path("test.npz").read_bytes() == before
    daily = command("ab tuesday.csv --state test.npz --delta 0.1 --json")
    whole = command("ab all.csv --control old --delta 0.1 --json")
    assert daily["lower"] == pytest.approx(whole["lower"]) == ABTest.load("test.npz").lower


def test_yes_and_no_are_outcomes_and_an_arm_named_control_is_the_control(command):
    Path("trial.csv").write_text("group,converted\nB,Yes\nControl, no\nB,Y\nControl,YES\n")
    report = command("ab trial.csv --json")
    assert (report["control"], report["estimate"]) == ("Control", 0.5)


def make_rows(rng, count, probability=0.5, rate=0.3):
    arms = np.where(rng.random(count) < probability, "treatment", "control")
    return pd.DataFrame({"variant": arms, "converted": 1 * (rng.random(count) < rate)})


def test_ab_tests_declared_split(command, refusal, rng):
    make_rows(rng, 6000, 0.1, np.linspace(0.05, 0.5, 6000)).to_csv("unequal.csv", index=False)
    is_late = np.arange(4000) >= 2000
    make_rows(rng, 4000, 0.2 + 0.6 * is_late, 0.1 + 0.3 * is_late).to_csv("ramp.csv", index=False)
    lossy = make_rows(rng, 8000)
    is_lost = (lossy.variant == "treatment") & (lossy.converted == 0) & (rng.random(8000) < 0.25)
    lossy[~is_lost].to_csv("lossy.csv", index=False)
    for name in "unequal", "ramp", "lossy":
        assert "contradicts the split 1:1" in refusal(f"ab {name}.csv")
    for line in "unequal.csv --ratio 9 1", "ramp.csv --no-ratio":
        report = command(f"ab {line} --json")
        assert (report["verdict"], report["warnings"]) == ("undecided", [])


def test_ab_state_keeps_ratio_until_changed(command, rng):
    for probability, flags, ratio in (0.1, "--ratio 9 1", 9), (0.1, "", 9), (0.5, "--ratio 1 1", 1):
        make_rows(rng, 500, probability).to_csv("day.csv", index=False)
        assert command(f"ab day.csv --state s.npz --json {flags}")["ratio"] == [ratio, 1]
    assert ABTest.load("s.npz").num_rows == 1500


@pytest.mark.parametrize(
    ("column", "unit_count", "message"),
    [
        ("who", 80, "same 'who' have the same arm"),
        ("store", 6, "only 6 randomised units"),
        ("User ID", 599, "column 'User ID': 1 rows repeat an ID"),
    ],
)
def test_ab_rejects_repeated_units(column, unit_count, message, command, refusal, rng):
    units = rng.permutation(np.arange(600) % unit_count)
    rows = make_rows(rng, 600).assign(variant=units % 2, **{column: [f"u{x}" for x in units]})
    rows.to_csv("rows.csv", index=False)
    assert message in refusal("ab rows.csv")
    assert command("ab rows.csv --no-id --json")["num_rows"] == 600


def test_ab_accepts_covariates(command, rng):
    rows = make_rows(rng, 3000, 0.05)
    rows.assign(
        experiment_id=7,
        country_id=rng.integers(40, size=3000),
        second=np.sort(rng.integers(9000, size=3000)),
        colour=rows.variant.str[0],
    ).to_csv("rows.csv", index=False)
    assert command("ab rows.csv --ratio 19 1 --json")["num_rows"] == 3000


@pytest.mark.parametrize(("column", "day_count"), [("count", 1), ("Anzahl", 30)])
def test_ab_rejects_totals(column, day_count, refusal, rng):
    levels = {"day": range(day_count), "variant": ["a", "b"], "converted": [0, 1]}
    rows = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame()
    rows[column] = rng.integers(50, 900, len(rows))
    rows.sample(frac=1, random_state=0).to_csv("totals.csv", index=False)
    assert f"totals, with their sizes in {column!r}" in refusal("ab totals.csv --epsilon 0.1")


@pytest.mark.parametrize("has_ids", [True, False])
def test_ab_state_counts_rolling_exports_once(has_ids, command, refusal, rng):
    rows = make_rows(rng, 1200)
    rows = rows.assign(device_id=np.arange(1200)) if has_ids else rows
    rows.to_csv("all.csv", index=False)
    rows[:600].to_csv("1.csv", index=False)
    rows[200:800].to_parquet("2.parquet", index=False)
    rows[400:1000].to_json("3.jsonl", orient="records", lines=True)
    names = "1.csv", "2.parquet", "3.jsonl", "1.csv", "all.csv"
    reports = [command(f"ab {name} --state s.npz --json") for name in names]
    assert [report["num_seen"] for report in reports] == [0, 400, 400, 600, 1000]
    assert reports[-1]["lower"] == pytest.approx(command("ab all.csv --json")["lower"])
    rows.loc[1100, "converted"] ^= 1
    rows[900:].to_csv("late.csv", index=False)
    assert "one final outcome per unit" in refusal("ab late.csv --state s.npz")


def test_ab_state_rejects_short_overlap_unless_declared_new(command, refusal, rng):
    make_rows(rng, 25).to_csv("1.csv", index=False)
    shutil.copy("1.csv", "2.csv")
    command("ab 1.csv --state s.npz")
    assert "must not count twice" in refusal("ab 2.csv --state s.npz")
    assert command("ab 2.csv --state s.npz --no-id --json")["num_rows"] == 50


def test_ab_state_accepts_equal_files_of_rare_conversions(command, rng):
    for day in range(30):
        rows = make_rows(rng, 100, np.arange(100) % 2, 0.01)
        rows.to_csv(f"{day}.csv", index=False)
        for _ in range(1 + (day < 5)):
            assert command(f"ab {day}.csv --state s.npz --json")["num_rows"] == 100 * (day + 1)


def test_ab_state_is_repeatable_after_failed_output(command, visits, monkeypatch, capsys):
    with monkeypatch.context() as patch, Path("all.csv").open() as read_only:
        patch.setattr(sys, "stdout", read_only)
        assert main(["ab", "monday.csv", "--state", "s.npz"]) == 1
    assert ABTest.load("s.npz").num_rows == 301
    assert command("ab monday.csv --state s.npz --json")["num_rows"] == 301


def test_ab_state_keeps_rows_of_concurrent_runs(command, rng):
    for index in range(3):
        make_rows(rng, 5000).to_csv(f"{index}.csv", index=False)
    with ThreadPoolExecutor(3) as pool:
        statuses = list(pool.map(main, (["ab", f"{i}.csv", "--state", "s"] for i in range(3))))
    assert (statuses, ABTest.load("s").num_rows) == ([0, 0, 0], 15_000)


def test_ab_state_continues_version_1(command, refusal, rng):
    shutil.copy(ROOT / "tests/samples/ab_test-v1-command.npz", "s.npz")
    shutil.copy(ROOT / "examples/data/visits.csv", "visits.csv")
    make_rows(rng, 200).replace({"control": "old", "treatment": "new"}).to_csv("new.csv")
    report = command("ab new.csv --state s.npz --json")
    assert (report["winner"], report["num_rows"]) == ("new", 3200)
    assert "must not count twice" in refusal("ab visits.csv --state s.npz")


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a,1\nb,0\nc,1", "", "needs two arms, but it has 3"),
        ("a,1\nb,0\nb.,1\na,0\nb,1", "", "The rarest is first in row 4"),
        ("a,1\na,0", "", "needs two arms, but it has only 'a'"),
        ("a,1\nb,7", "", "row 3, column 'reward'"),
        ("a,1\nb,0", "--control c", "--control must be one of 'a', 'b'"),
        ("a,1\nb,0", "--state trial.csv", "would be overwritten"),
    ],
)
def test_a_bad_trial_is_refused(content, flags, message, refusal):
    Path("trial.csv").write_text(f"arm,reward\n{content}\n")
    assert message in refusal(f"ab trial.csv {flags}")
