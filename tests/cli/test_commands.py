import csv
import errno
import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import optimize, special

import jaxbounds as jb
from jaxbounds.cli import _parser, _policies
from tests.optional import pd
from tests.oracles import clopper_pearson

pytestmark = pytest.mark.unoptimised
SAMPLE = Path(__file__).parents[1] / "samples" / "report-v1.json"
COMMANDS = (
    "certify",
    "rank",
    "threshold",
    "judge",
    "vote",
    "simulate",
    "ab",
    "evaluate",
    "replay",
    "demo",
)
ERRORS = np.arange(400)[:, None] % 20 < np.array([5, 2, 3])


@pytest.fixture
def files(command):
    pd.DataFrame(ERRORS, columns=list("abc")).to_csv("losses.csv")
    pd.DataFrame(np.c_[ERRORS ^ ERRORS[::-1, :1], ERRORS[::-1, 0]], columns=list("abcy")).to_csv(
        "votes.csv"
    )
    actions = np.random.default_rng(0).integers(2, size=400)
    log = {
        "actions": actions,
        "rewards": ERRORS[np.arange(400), actions],
        "propensities": [0.5] * 400,
    }
    pd.DataFrame(log).to_csv("log.csv", index=False)
    return jb.offline.Log(**log)


def kl_upper(mean, budget):
    def excess(q):
        return special.rel_entr([mean, 1 - mean], [q, 1 - q]).sum() - budget

    return optimize.brentq(excess, mean, 1 - 1e-12, xtol=1e-14)


@pytest.mark.exhaustive
def test_certify_splits_delta_between_the_models_and_the_posterior(command, files):
    report = command("certify losses.csv --json --delta 0.1 --method kl")
    means, weights = ERRORS.mean(0), np.array([x["weight"] for x in report["models"]])
    expected = [kl_upper(mean, np.log(3 / 0.05) / 400) for mean in means]
    np.testing.assert_allclose([x["bound"] for x in report["models"]], expected, rtol=1e-9)
    budget = (special.rel_entr(weights, 1 / 3).sum() + np.log(2 * 20 / 0.05)) / 400
    mixture = jb.Certificate.from_json(json.dumps(report["posterior"]["certificate"]))
    assert mixture.value == pytest.approx(kl_upper(weights @ means, budget), rel=1e-9)
    assert mixture.value <= kl_upper(0.1, np.log(3 * 2 * 20 / 0.05) / 400) + 1e-9
    assert (mixture.delta, mixture.n, report["best"]["name"]) == (0.1, 400, "b")
    assert report["delta_spent"] == mixture.delta_spent == {"models": 0.05, "posterior": 0.05}
    text = command("certify losses.csv --method kl")
    assert all(x in text for x in ("Best model: b", "3 models share 0.025", "Ignored 1 column"))
    assert command("certify losses.csv --json --columns a")["delta_spent"] == {"models": 0.05}


@pytest.mark.parametrize(("size", "share"), [(40, 0.05), (41, 0.025)])
@pytest.mark.exhaustive
def test_the_posterior_gets_delta_only_among_enough_models_to_win(size, share, command, rng):
    errors = rng.random((400, size)) < 0.2
    pd.DataFrame(errors).add_prefix("model").to_csv("many.csv")
    report = command("certify many.csv --json")
    bounds = [x["bound"] for x in report["models"]]
    np.testing.assert_allclose(bounds, clopper_pearson(errors.T, share / size), rtol=1e-12)
    assert report["delta_spent"] == {"models": share, "posterior": 0.05 - share}


@pytest.mark.exhaustive
def test_by_default_the_plain_vote_is_tested_whatever_the_order_of_the_rows(command):
    """The two voters tie on half of the rows, where the class that sorts first is right."""
    rows = ["b,a,a", "b,b,b"] * 100
    for order in rows, rows[::-1]:
        Path("ties.csv").write_text("\n".join(["one,two,y", *order]))
        report = command("vote ties.csv --label y --json")
        assert report["certificate"]["value"] == pytest.approx(1 - 0.025 ** (1 / 200))
        assert list(report["candidates"]) == ["plain vote", "best voter"]


@pytest.mark.exhaustive
def test_scores_in_a_range_mirror_losses(command, files, monkeypatch):
    scores = pd.DataFrame(5 - 4 * ERRORS, columns=list("abc")).to_csv().encode()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(scores)))
    high, low = (
        command("certify - --json --scores --range 1 5"),
        command("certify losses.csv --json"),
    )
    for part in "best", "posterior":
        ours, theirs = (x[part]["certificate"] for x in (high, low))
        assert (ours["side"], ours["value"]) == ("lower", pytest.approx(5 - 4 * theirs["value"]))


def test_a_report_keeps_the_fields_of_its_version(command, files):
    def fields(x, path=""):
        children = x.items() if isinstance(x, dict) else enumerate(x) if isinstance(x, list) else ()
        return {(path, type(x))}.union(*(fields(item, f"{path}/{key}") for key, item in children))

    stored = json.loads(SAMPLE.read_text())
    assert fields(stored) <= fields(command("certify losses.csv --json"))
    assert jb.Certificate.from_json(json.dumps(stored["best"]["certificate"])).n == 400


@pytest.mark.exhaustive
def test_vote_is_the_library_s(command, files):
    files = "--output weights.csv --plot weights.svg"
    report = command(f"vote votes.csv --label Y --json --bound tandem {files}")
    stats = jb.vote.statistics(ERRORS.T, np.zeros(400, bool))
    weights = pd.read_csv("weights.csv")["weight"]
    assert weights.tolist() == pytest.approx([x["weight"] for x in report["voters"]], rel=1e-12)
    expected = jb.vote.certify(stats, weights, delta=0.05)
    assert report["certificate"]["value"] == pytest.approx(expected.value, rel=1e-5)
    assert expected.value < jb.vote.certify(stats, [1 / 3] * 3, delta=0.05).value


@pytest.mark.exhaustive
def test_simulate_is_the_library_s(command):
    line = "simulate --policies UCB1:c=1 --rewards 0.5 0.3 --horizon 200 --seed 3 --json --runs"
    env, key = jb.online.Bernoulli(rewards=[0.5, 0.3]), jax.random.key(3)
    runs = jb.online.simulate(key, jb.online.UCB1(1), env, horizon=200, num_runs=9)
    (row,) = command(line, "9", "--plot", "regret.pdf")["policies"]
    assert row["regret"] == pytest.approx(float(runs.pseudo_regret[:, -1].mean()))
    assert Path("regret.pdf").read_bytes().startswith(b"%PDF")
    assert command(line, "1")["policies"][0]["standard_error"] is None


def test_evaluate_is_the_library_s(command, files):
    for flags, probs in (
        ("", [0.5, 0.5]),
        ("--target-arm 1", [0, 1]),
        ("--target-probs .2 .8", [0.2, 0.8]),
    ):
        report = command(f"evaluate log.csv --json --plot value.png {flags}")
        value = jb.offline.evaluate(files, probs, delta=0.05)
        assert (report["lower"], report["upper"], report["ips"]) == (
            value.lower,
            value.upper,
            value.ips,
        )
    Path("few.csv").write_text("arm,click,pscore,new\n0,1,.5,1\n1,0,.5,0\n")
    report = command("evaluate few.csv --json --target-column new")
    assert (report["ips"], "effective sample size" in report["warnings"][0]) == (1, True)


def test_one_arm_of_a_uniform_log_gets_clopper_and_pearsons_interval_in_any_units(command):
    wins = np.arange(400) % 5 == 0
    exact = np.array([1 - clopper_pearson(~wins, 0.025), clopper_pearson(wins, 0.025)])
    frame = pd.DataFrame({"arm": ["a"] * 400 + ["b"] * 400, "reward": [*wins * 1, *[1] * 400]})
    frame.assign(price=3 - 4 * frame.reward).to_csv("sorted.csv")
    line = "evaluate sorted.csv --uniform --target-arm a --json"
    report = command(line)
    assert ([report["lower"], report["upper"]], report["warnings"]) == (pytest.approx(exact), [])
    report = command(f"{line} --cost price --range -1 3")
    assert [report["upper"], report["lower"]] == pytest.approx(3 - 4 * exact)
    assert (report["outcome"], report["ips"]) == ("cost", pytest.approx(2.2))


def test_a_gain_is_the_library_s_and_for_costs_is_a_saving(command, files):
    report = command("evaluate log.csv --json --gain --iid --target-arm 0 --plot gain.png")
    gain = jb.offline.improvement(files, [1, 0], delta=0.05, logging="iid")
    assert (report["gain"], report["ship"]) == (gain.value, True)
    pd.read_csv("log.csv").eval("price = 3 - 4 * rewards").to_csv("log.csv")
    line = "evaluate log.csv --gain --iid --cost price --range -1 3 --target-arm"
    assert command(f"{line} 0 --json")["gain"] == pytest.approx(4 * gain.value)
    assert "Do not ship" in " ".join(command(line, "1").split())


def test_a_file_on_standard_input_is_not_overwritten(refusal, files, monkeypatch):
    with Path("votes.csv").open() as stream:
        monkeypatch.setattr("sys.stdin", stream)
        assert "would be overwritten" in refusal("vote - --label y --output votes.csv")


def test_replay_is_the_library_s(command, files):
    report = command("replay log.csv --json --method rejection --policies ucb1 --plot regret.png")
    played = jb.offline.replay(
        jax.random.key(0), jb.online.UCB1(), files, method="rejection", num_runs=10
    )
    assert report["policies"][0]["regret"] == pytest.approx(played.regret[:, -1].mean())
    assert report["policies"][0]["rounds"] == played.rounds[:, -1].mean()
    pd.read_csv("log.csv").eval("price = -10 * rewards").to_csv("log.csv")
    line = "replay log.csv --json --method rejection --policies ucb1 --cost price --range -10 0"
    (rewards,), (costs,) = report["policies"], command(line)["policies"]
    assert costs["regret"] == pytest.approx(10 * rewards["regret"])
    assert costs["mean_cost"] == pytest.approx(-10 * rewards["mean_reward"])


def test_every_policy_and_vote_bound_has_a_name():
    offered = {f"{name.replace('-', '_')}_upper" for name in _parser.VOTE_BOUNDS}
    assert offered == {name for name in jb.vote.__all__ if name.endswith("_upper")}
    public = {x for x in map(vars(jb.online).get, jb.online.__all__) if hasattr(x, "act")}
    left_out = {x.__name__ for x in public - set(_policies._CLASSES.values())}
    # These take more than numbers.
    assert left_out == {"Agent", "Policy", "IndexPolicy", "Doubling", "Delayed", "PerRun"} | {
        "Exp4",
        "LinUCB",
        "LinearThompson",
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("certify nowhere.csv", "nowhere.csv: No such file"),
        ("certify .", "Is a directory"),
        ("certify losses.csv --delta 5", "--delta: must be strictly between 0 and 1"),
        ("certify losses.csv --range 1 0", "LOW below HIGH"),
        (
            "certify losses.csv --range 0 2 --method binomial",
            "row 2, column 'a': 'True' is neither",
        ),
        ("certify losses.csv --output losses.csv", "would be overwritten"),
        ("certify losses.csv --plot no/plot.png", "no: No such file"),
        ("certify losses.csv --output /dev/stdout", "not a plain file"),
        ("certify losses.csv --plot plot.doc", "must end in .png"),
        ("vote votes.csv", "required: --label"),
        ("vote votes.csv --label y --bound disagreement --num-classes 3", "only for two classes"),
        ("simulate --rewards 0,5 0,4", "with spaces between the arms"),
        ("simulate --rewards .5 .4 --policies ucb2", "there is no policy 'ucb2'"),
        ("simulate --rewards .5 .4 --policies ucb1:d=1", "write ucb1:c="),
        ("simulate --rewards .5 .4 --policies ucb1:c=x", "policy 'ucb1:c=x': c must"),
        ("simulate --rewards .5 .4 --runs 2e9", "would need about"),
        ("evaluate log.csv --target-arm 5", "must be one of '0', '1'"),
        ("evaluate log.csv --target-arm 1 --max-weight 1.5", "row 2 has weight 2, above"),
        ("replay log.csv --method rejection --num-arms 3", "row 2, column 'propensities'"),
    ],
)
def test_an_error_is_one_line(line, message, refusal, files):
    assert message in refusal(line)


def test_an_unforeseen_error_is_one_line_too(refusal, files, monkeypatch):
    monkeypatch.delenv("JAXBOUNDS_TRACEBACK")
    monkeypatch.setattr(jb.selection, "certify", None)
    assert "unexpected TypeError" in refusal("certify losses.csv")


def test_names_stay_text(command, refusal):
    names = ["=cmd|' /c calc'!A0", "\x1b[2Jred\nline", r"$\undefined{$"]
    pd.DataFrame(ERRORS, columns=names).to_csv("odd.csv")
    text = command("certify odd.csv --output table.csv --plot bounds.png")
    assert ("\x1b" in text, r"\x1b[2Jred\nline" in text) == (False, True)
    with Path("table.csv").open(newline="") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written[1:] == [f"'{names[0]}", r"\x1b[2Jred\nline", names[2]]
    assert [x["name"] for x in command("certify odd.csv --json")["models"]] == names
    assert "\x1b" not in refusal("certify odd.csv --range 0 0.5 --columns 3")


def test_a_failed_run_leaves_existing_files_intact(refusal, files, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    for name in "old.csv", "old.png":
        Path(name).write_text("precious")
    before, line = sorted(os.listdir()), "certify losses.csv --output old.csv --plot old.png"
    assert "outside" in refusal(f"{line} --range 2 3")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in refusal(line)
    assert (Path("old.csv").read_text(), Path("old.png").read_text()) == ("precious", "precious")
    assert sorted(os.listdir()) == before


def in_new_process(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_help_shows_a_valid_example_without_importing_jax():
    done = in_new_process(f"""
import contextlib, sys
from jaxbounds.cli import main
for name in [[], *zip({COMMANDS})]:
    with contextlib.suppress(SystemExit):
        main([*name, "--help"])
sys.exit(any(name in sys.modules for name in ("jax", "numpy")))
""")
    assert done.returncode == 0, done.stderr
    examples = [part.splitlines()[0] for part in done.stdout.split("example:\n")[1:]]
    parsed = [_parser.make_parser().parse_args(shlex.split(line)[1:]) for line in examples]
    assert [options.command for options in parsed] == ["certify", *COMMANDS]


@pytest.mark.exhaustive
def test_a_missing_extra_says_how_to_install_it():
    done = in_new_process("""
import sys
from jaxbounds.cli import main
sys.modules.update(pyarrow=None, matplotlib=None, sklearn=None)
print([main(line.split()) for line in ("certify x.csv", "demo --plot x.png", "demo")])
""")
    assert done.stdout.strip() == "[1, 1, 1]"
    extras = [line.partition("pip install ")[2] for line in done.stderr.splitlines()]
    assert extras == ['"jaxbounds[cli]"', '"jaxbounds[plot]"', '"jaxbounds[all]"']
