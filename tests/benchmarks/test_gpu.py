"""The runner and the report of `python -m benchmarks.gpu`. `.ci/bare` runs its real jobs."""

import itertools
import json
import math
import signal
import sys
import time

import numpy as np
import pytest

from benchmarks.gpu import measurement
from benchmarks.gpu.__main__ import main
from benchmarks.gpu.jobs import JOBS
from benchmarks.gpu.measurement import Job, Measurement, Settings
from benchmarks.gpu.results import TARGETS, Results
from benchmarks.gpu.runner import Limits, run_jobs
from tests.benchmarks import fake_jobs
from tests.benchmarks.fake_jobs import make_job

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the runner needs a fork server")

GOOD_JOB = make_job(fake_jobs.generate_results, [1.0])


@pytest.fixture
def json_path(tmp_path):
    return tmp_path / "gpu.json"


@pytest.fixture
def run_command(json_path):
    """Returns a function that gives the exit message, and the JSON file's rows by job and name."""

    def run(jobs, *arguments):
        message = None
        try:
            main(jobs, ["--json", str(json_path), "--scale", "0.001", "--brief", *arguments])
        except SystemExit as error:
            message = error.code
        return message, read_rows(json_path)

    return run


def read_rows(path):
    rows = json.loads(path.read_text())["tables"]["GPU jobs"]
    return {(row["job"], row["name"]): row for row in rows}


def get_timed_rows(rows):
    return {key for key, row in rows.items() if "s" in row}


@pytest.mark.exhaustive
def test_main_compares_with_fastest_references(run_command, json_path, capsys):
    jobs = {"compare": make_job(fake_jobs.generate_comparison), "unselected": GOOD_JOB}
    message, rows = run_command(jobs, "--jobs", "compare", "--profile")
    assert message is None
    assert {job for job, _ in rows} == {"compare"}
    times = {name: row["s"] for (_, name), row in rows.items()}
    ours = rows["compare", "ours"]
    floor_seconds = min(times["slow floor"], times["fast floor"])
    assert ours["vs_floor"] == pytest.approx(floor_seconds / ours["s"])
    assert ours["vs_baseline"] == pytest.approx(times["baseline"] / ours["s"])
    assert (ours["checked_against"], ours["difference"]) == ("slow floor", pytest.approx(0.1))
    assert "return_after" in ours["profile"]
    assert not rows["compare", "other group"].keys() & {"vs_floor", "checked_against"}
    assert {"device", "jax", "python"} <= json.loads(json_path.read_text())["machine"].keys()
    assert capsys.readouterr().out.count("compare: ours") == 2  # as it ends, and in the summary


@pytest.mark.parametrize(("value", "error"), [(1.2, "differs from 0"), (math.nan, "not finite")])
def test_main_fails_on_wrong_result(value, error, run_command):
    message, rows = run_command({"wrong": make_job(fake_jobs.generate_results, [1.0, value])})
    assert message == "Failed: wrong"
    assert error in rows["wrong", "1"]["error"]


def test_main_continues_after_exception(run_command, capsys):
    jobs = {
        name: make_job(fake_jobs.generate_failure, fake_jobs.raise_error, call)
        for call, name in enumerate(["first", "timed"])
    }
    message, rows = run_command(jobs | {"setup": make_job(fake_jobs.generate_setup_failure)})
    assert message == "Failed: first, setup, timed"
    expected = {("setup", "before"), *itertools.product(jobs, ["before", "after"])}
    assert get_timed_rows(rows) == expected
    assert "first: failing FAILED: ValueError: num_arms=0 is invalid" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fail", "error"),
    [
        (fake_jobs.crash, f"exited with code {-signal.SIGSEGV}"),
        pytest.param(fake_jobs.hang, "timed out", marks=pytest.mark.exhaustive),
    ],
)
def test_main_continues_after_process_failure(fail, error, run_command):
    jobs = {
        name: make_job(fake_jobs.generate_failure, fail, call)
        for call, name in enumerate(["first", "timed"])
    }
    timeouts = "--prepare-timeout", "5", "--turn-timeout", "2"
    message, rows = run_command(jobs | {"good": GOOD_JOB}, *timeouts)
    assert message == "Failed: first, timed"
    assert get_timed_rows(rows) == {("timed", "before"), ("good", "0")}
    assert rows["first", "(process)"]["error"] == f"{error} while preparing"
    assert rows["timed", "(process)"]["error"] == f"{error} while being timed"


@pytest.mark.exhaustive
def test_run_jobs_times_prepared_jobs_before_deadline(json_path):
    hanging = make_job(fake_jobs.generate_failure, fake_jobs.hang, 0)
    jobs = {"good": GOOD_JOB, "hanging": hanging, "queued": GOOD_JOB}
    results = Results(json_path, 1)
    run_jobs(
        {"start_server": GOOD_JOB}, Settings(), Limits(1, 4, 10, 600, 600, 600), results.record
    )
    start = time.monotonic()
    run_jobs(jobs, Settings(), Limits(1, 4, 10, 6, 600, 600), results.record)
    assert time.monotonic() - start < 60
    assert "s" in results.rows["good", "0"]
    assert results.rows["hanging", "(process)"]["error"] == "timed out while preparing"
    assert results.rows["queued", "(process)"]["error"] == "not started before the timeout"


def test_main_writes_rows_while_running(run_command, json_path, tmp_path):
    copying = make_job(fake_jobs.generate_copying, json_path, tmp_path / "copy.json")
    run_command({"good": GOOD_JOB, "copying": copying}, "--processes", "1")
    assert get_timed_rows(read_rows(tmp_path / "copy.json")) == {("good", "0")}


@pytest.mark.parametrize(
    ("max_alive", "device_gb", "expected_group_size"),
    [(4, 100, 4), (2, 100, 2), (4, 25, 2), (4, 5, 1)],
)
def test_run_jobs_respects_limits(max_alive, device_gb, expected_group_size, tmp_path):
    job = make_job(fake_jobs.generate_logged_calls, tmp_path / "log", device_gb=10)
    limits = Limits(4, max_alive, device_gb, 600, 600, 600)
    run_jobs(dict.fromkeys("abcd", job), Settings(repeats=1), limits, lambda job, row: None)
    calls = np.loadtxt(tmp_path / "log")
    process_ids, starts, ends = calls[calls[:, 1].argsort()].T
    is_timed = [pid in process_ids[:index] for index, pid in enumerate(process_ids)]
    group = [False] * expected_group_size + [True] * expected_group_size
    assert is_timed == group * (4 // expected_group_size)
    for index in np.flatnonzero(is_timed):
        assert ((starts < ends[index]) & (ends > starts[index])).sum() == 1


@pytest.mark.parametrize(("overhead", "rate"), [(3.0, 50), (6.0, None)])
def test_time_measurements_subtracts_overhead(overhead, rate, monkeypatch):
    monkeypatch.setattr(measurement, "timed", lambda run, pause: (run(), None))
    rows, item = [], Measurement("step", lambda: 5.0, 100, "", overhead=lambda: overhead)
    measurement.time_measurements([item], Settings(), rows.append)
    assert (rows[0]["s"], rows[0]["rate"]) == (5 - overhead, rate)


@pytest.mark.parametrize(
    ("platform", "scale", "expected"),
    [("gpu", 1, [True, False, False, True]), ("gpu", 0.5, [None] * 4), ("cpu", 1, [None] * 4)],
)
def test_evaluate_targets_judges_only_full_gpu_run(platform, scale, expected, json_path):
    results = Results(json_path, scale)
    results.machine["platform"] = platform
    results.record("ucb1", {"name": "default", "vs_floor": 0.7, "vs_baseline": 19.0})
    results.record("thompson", {"name": "default", "vs_floor": 0.7, "error": "differs"})
    results.record("kl_inverse", {"name": "jit", "rate": 10.0})
    results.record("kl_inverse", {"name": "gradient", "rate": 4.0})
    results.record("selection", {"name": "default", "s": 0.005})
    rows = [row for row in results.evaluate_targets() if row["measured"] is not None]
    assert [row["measured"] for row in rows] == [0.7, 19, 0.4, 0.005]
    assert [row["met"] for row in rows] == expected
    assert {target.job for target in TARGETS} <= JOBS.keys()


@pytest.mark.parametrize("option", ["--scale", "--timeout", "--processes", "--pause"])
def test_main_rejects_negative_option(option, capsys):
    with pytest.raises(SystemExit):
        main({"unused": Job(list)}, [f"{option}=-1"])
    assert f"{option} must be" in capsys.readouterr().err
