"""Each example prints the figures that are known for its experiment, and labels its plots."""

import argparse
import gzip
import re
import runpy
import struct
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.unoptimised

EXAMPLES = Path(__file__).parents[1] / "examples"
FIGURES = {
    "kl_relaxations": ["at most 0.0000", "tightest at 100%", "up to a mean of 0.163"],
    "split_kl": ["0.120 to 0.121", "from 0.133 to 0.018", "chance of 0.43"],
    "unexpected_bernstein": ["from 0.271 to 0.199", "from 0.149 to 0.037"],
    "coin_audits": ["approximation: fails at worst 1.000", "binomial: fails at worst 0.050"],
    "overbooking": ["0.95\n", "0.6065", "0.005921", "0.6095", "0.006797", "0.006237", "0.006079"],
    "vc_numbers": ["15,609,626", "VC form gives 0.326", "Rademacher form gives 0.151", "7.3 times"],
    "perceptron_orders": ["As drawn: ", "Farthest first: ", "204 of 204 orders separate"],
    "kernel_classifier": ["Width 0.4: errs 0.0", "The best width is 0.4"],
    "vc_lower_bound": ["0.25 at n = 1", "tends to 0.30", "at least 51%"],
    "small_votes": ["turns: the vote errs 0.000", "errs 0.163", "errs 0.300", "errs 0.500"],
    "forest": ["(tandem bound)", "test error", "one of 6 compared"],
    "networks": [
        "in 2 stages, with Monte Carlo",
        "Learnt prior",
        "(n = 404)",
        "one draw",
        "Gaffke",
    ],
    "one_classifier": ["(n = 1,347)", "for one draw, the best of 32", "A sixth held out"],
    "aggregation": ["tandem bound", "\n   8     0.", " ± ", "One cross-validated SVM errs 0.0"],
    "ucb1_forms": ["Gap 1/4, c = 1: regret 4", "bound 191", "Gap 1/16, c = 1.5: regret 18"],
    "leader_and_hedge": ["Bits with mean 0.4375", "follow the leader: 999.", "anytime tight"],
    "ucb1_and_exp3": ["2 arms, gap 1/16", "2 arms, against UCB1: UCB1 4999", "EXP3 on rewards"],
    "replay_clicks": [
        "All arms (2,000 rows)",
        "EXP3's bound: 2,383",
        "kl-UCB: ",
        "Best, median and worst",
    ],
    "own_posterior": ["at most 0.1", "linear bound with Monte Carlo: user-supplied", "errs 0.0"],
    "learnt_prior": ["from 0.09 to 0.06", "certified at 0.35", "certified at 0.32"],
    "learn_policy": ["0% of the rewards flipped", "bound: certified gain", "  1,000   0."],
    "evaluate_log": ["Log(40 rows, 2 arms)", "IPS 0.25, SNIPS 0.25", "size is only 20 of 40 rows"],
}
OPTIONS = {
    "ucb1_and_exp3": ["--arms", "2"],
    "replay_clicks": ["--rows", "2000"],
    "evaluate_log": ["log.csv"],
    "learn_policy": ["--rows", "1000", "--noise", "0", "--repeats", "1"],
    "kernel_classifier": ["--widths", "0.4"],
    "forest": ["--trees", "40"],
    "one_classifier": ["--steps", "50"],
    "aggregation": ["--sizes", "8", "--repeats", "1"],
    "networks": ["--stages", "2", "--steps", "10", "--draws", "1", "--model", "convolutional"],
}


@pytest.mark.parametrize("name", FIGURES)
@pytest.mark.exhaustive
def test_an_example(name, tmp_path, monkeypatch, capsys):
    from matplotlib.figure import Figure

    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text(
        "action,reward,propensity\n" + "0,0,.5\n1,1,.5\n1,0,.5\n0,0,.5\n" * 10
    )
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (saved.append(a[0]), save(*a, **k)))
    monkeypatch.setattr(
        "sys.argv", [name, "--plot", str(tmp_path / "plot.png"), *OPTIONS.get(name, [])]
    )
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    output = capsys.readouterr().out
    assert [figure for figure in FIGURES[name] if figure not in output] == []
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert all(axes.get_title() and axes.get_xlabel() for axes in saved[0].axes)


def test_every_example_is_run():
    elsewhere = {"demo", "two_hosts"}  # which start processes
    assert {path.stem for path in EXAMPLES.glob("[!_]*.py")} == FIGURES.keys() | elsewhere


def test_tables_and_logs_are_read_whole_or_refused(tmp_path):
    tables, path = runpy.run_path(str(EXAMPLES / "_tables.py")), tmp_path / "t.csv"
    path.write_bytes(b"\xef\xbb\xbfa;b\r\n1,5; x\r\n\r\n2;y\r\n")
    assert [x.tolist() for x in tables["read_table"](str(path))] == [[[1.5], [2]], ["x", "y"]]
    with pytest.raises(argparse.ArgumentTypeError, match="name the column of the action"):
        tables["read_log"](str(path))
    path.write_text("a,b\n1,x\n\n?,y\n")
    with pytest.raises(argparse.ArgumentTypeError, match="row 4, column 'a': the value is missing"):
        tables["read_table"](str(path))


def test_images_are_read_whole_or_refused(tmp_path, rng):
    read_images = runpy.run_path(str(EXAMPLES / "_images.py"))["read_images"]
    x, y = rng.integers(256, size=(3, 2, 4), dtype="u1"), np.uint8([0, 2, 1])
    np.savez(tmp_path / "all.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    images = struct.pack(">4I", 2051, 3, 2, 4) + x.tobytes()
    for part in "train", "t10k":
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 3) + bytes(y))
    for path in tmp_path, tmp_path / "all.npz":
        np.testing.assert_equal(tuple(read_images(path)), (x, y, x, y))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(images[:-1])
    with pytest.raises(argparse.ArgumentTypeError, match="values that it declares"):
        read_images(tmp_path)
    with pytest.raises(argparse.ArgumentTypeError, match="nor a folder of IDX files"):
        read_images(tmp_path / "t10k-images-idx3-ubyte")


@pytest.mark.parametrize(
    "path",
    [
        "own_posterior.py",
        "learnt_prior.py",
        "../docs/extending.md",
        "../docs/tutorials/posterior.md",
    ],
)
def test_the_recipes_use_only_public_names(path):
    assert not re.search(r"\._[a-z]|jaxbounds.* import .*\b_", (EXAMPLES / path).read_text("utf-8"))
