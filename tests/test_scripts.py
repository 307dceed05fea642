"""The demo and the benchmarks, at small sizes and with no regard to time."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxbounds as jb
from benchmarks import soundness
from benchmarks._harness import require_agreement
from benchmarks._memory import in_new_process, peak_memory

pytestmark = pytest.mark.unoptimised

ROOT = Path(__file__).parents[1]
SMALL = "--scale", 0.001, "--pause", 0, "--fill", 2
FEWER = {"bandits": ["--policies", "UCB1", "EXP4", "--grow", "UCB1", "--arms", 2]}


def run(*arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.exhaustive
def test_the_demo_certifies_and_plots(tmp_path):
    pytest.importorskip("matplotlib")
    output = run("examples/demo.py", "--runs", 16, "--plot", tmp_path / "demo.png")
    picks = re.findall(r"^(?:by hand|select|one draw).* (0\.\d+) +(0\.\d+)$", output, re.MULTILINE)
    held_out, bounds = np.float64(picks).T
    assert (held_out < bounds).all()
    assert bounds[1:].max() < bounds[0]
    assert all(name in output for name in ("UCB1", "EXP3", "kl-UCB"))
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("topic", "tables"),
    [
        ("inequalities", 7),
        ("tightness", 1),
        ("bandits", 5),
        ("contexts", 1),
        ("stopping", 3),
        ("decisions", 5),
        ("logs", 2),
        ("posterior", 4),
        ("votes", 2),
        ("networks", 3),
        ("scaling", 3),
        ("command", 2),
    ],
)
@pytest.mark.exhaustive
def test_a_benchmark_agrees_with_its_baselines(topic, tables, tmp_path):
    path = tmp_path / "figures.json"
    options = *SMALL, "--brief", "--json", path, *FEWER.get(topic, ())
    output = run("-m", f"benchmarks.{topic}", *options)
    assert "agrees" in output
    assert len(json.loads(path.read_text())["tables"]) == tables


@pytest.mark.exhaustive
def test_the_benchmark_of_latency_sees_no_compiling(tmp_path):
    run("-m", "benchmarks.latency", "--brief", "--json", path := tmp_path / "figures.json")
    commands, calls = json.loads(path.read_text())["tables"].values()
    assert [row["command"] for row in commands] == ["certify"]
    assert [(row["compiled at first"], row["compiled later"]) for row in calls] == [(0, 0)] * 2


@pytest.mark.parametrize("difference", [0.2, float("nan")])
def test_disagreement_ends_a_benchmark(difference):
    with pytest.raises(SystemExit, match="baseline disagrees"):
        require_agreement("baseline", difference, 0.1)


def test_the_soundness_check_notices_rounding_the_wrong_way_and_slack():
    inputs = soundness.extreme_inputs(5).astype(np.float32)
    right = np.asarray(jb.kl_inverse_upper(*inputs))
    assert list(soundness.judge(inputs, right, 1).values()) == [56, 0, 0]
    assert soundness.judge(inputs, right * np.float32(1 - 1e-5), 1)["unsound"] > 20
    assert soundness.judge(inputs, np.ones_like(right), 1)["looser than 32 eps"] > 20


@pytest.mark.exhaustive
def test_the_driver_checks_soundness_first_and_writes_one_file(tmp_path):
    path = tmp_path / "all.json"
    run("-m", "benchmarks", "--topics", "kl_inverse", "--json", path, *SMALL)
    record = json.loads(path.read_text())
    assert [title.split()[0] for title in record["tables"]] == ["Soundness", "kl", "kl"]
    assert {"device", "cpu", "jax", "jaxbounds"} <= record["machine"].keys()


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_a_large_job_is_measured_in_a_process_of_its_own():
    assert 0.05 < in_new_process(peak_memory, large=True)["peak GB"] < 0.4
