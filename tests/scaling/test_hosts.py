"""Two real processes on loopback, the first with two devices and the second with one."""

import contextlib
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from examples import two_hosts
from tests.scaling import jobs
from tests.scaling.processes import PATIENCE, finish, started, wait_until

pytestmark = [pytest.mark.exhaustive, pytest.mark.unoptimised]


@contextlib.contextmanager
def two(function, folder):
    port = two_hosts.free_port()
    with (
        started(function, folder, port, 0, devices=2) as first,
        started(function, folder, port, 1) as second,
    ):
        yield first, second


def every_job(folder, port, rank):
    mesh = two_hosts.join(int(port), int(rank))
    for job in jobs.TOLERANCES:
        keeps = job in (jobs.simulation, jobs.network_recursion)
        options = {"checkpoint": Path(folder, job.__name__)} if keeps else {}
        found = job(mesh=mesh, **options)
        if keeps:
            jobs.assert_close(job(mesh=mesh, **options), found)
        np.savez(Path(folder, f"{job.__name__}-{rank}"), *jax.tree.leaves(found))
    with pytest.raises(ValueError, match="processes 0 and 1 differ in horizon"):
        jobs.simulation(mesh=mesh, horizon=200 + int(rank))
    with pytest.raises(ValueError, match="differ in what model, loss or range computes"):
        jobs.network_certificate(mesh=mesh, loss=lambda z, y: z[:, 0] > 0, range=(0, 1 + int(rank)))
    with pytest.raises((OSError, RuntimeError), match="No such file"):  # which only one writes
        jobs.finite_recursion(mesh=mesh, checkpoint=Path(folder, "no", "folder"))


def test_two_processes_match_one(tmp_path):
    with two(every_job, tmp_path) as processes:
        for process in processes:
            finish(process)
    for job, tolerance in jobs.TOLERANCES.items():
        expected = job()
        for rank in "01":
            with np.load(tmp_path / f"{job.__name__}-{rank}.npz") as found:
                jobs.assert_close(list(found.values()), expected, tolerance)


def endless(folder, port, rank):
    mesh = two_hosts.join(int(port), int(rank))
    while True:
        jobs.votes(mesh=mesh)
        Path(folder, rank).touch()


@pytest.mark.parametrize("victim", [0, 1])
def test_if_one_dies_the_other_ends_with_an_error(victim, tmp_path):
    with two(endless, tmp_path) as processes:
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2, processes[0])
        processes[victim].kill()
        output, _ = processes[1 - victim].communicate(timeout=PATIENCE)
        assert processes[1 - victim].returncode != 0
        assert "error" in output.lower()


def test_the_example():
    command = [sys.executable, two_hosts.__file__, "--horizon", "100"]
    output = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True)
    assert output.stdout.count("the arms were played") == 3
    assert "All agree." in output.stdout
