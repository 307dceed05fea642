import errno
import functools
import itertools
import os
import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxbounds as jb
from jaxbounds._runtime import fingerprints, loops
from jaxbounds._storage import archives, checkpoints
from jaxbounds.neural._draws import _Sums
from jaxbounds.online import _tiling
from jaxbounds.optimize._descend import Descent
from tests.scaling import jobs
from tests.scaling.jobs import assert_close
from tests.scaling.processes import finish, started

pytestmark = pytest.mark.unoptimised
SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "progress.npz"


def hurry(patch):
    """Makes many chunks and blocks of a small job, and writes after each."""
    patch.setattr(checkpoints._File, "seconds_left", lambda self: 0)
    patch.setattr(_tiling, "_CPU_CELLS", 1)
    patch.setattr(
        loops,
        "paced",
        lambda total, first=1, start=0: itertools.pairwise(
            [*range(start, total, total // 3 + 1), total]
        ),
    )


def slots(path):
    return archives.load(path, checkpoints.FORMAT, {"slots": None})["slots"]


def killed_in_a_write(name, path, count):
    """Kills itself while a draft is half written, or saves the result if it gets that far."""
    hurry(pytest.MonkeyPatch())
    writes, savez = itertools.count(1), np.savez

    def fatal(file, **arrays):
        if next(writes) == int(count):
            file.write(b"PK half of an archive")
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        savez(file, **arrays)

    np.savez = fatal
    savez(f"{path}.result", *jax.tree.leaves(getattr(jobs, name)(checkpoint=path)))


@pytest.mark.parametrize(
    ("job", "count", "unfinished"),
    [(jobs.simulation, 4, "block"), (jobs.network_recursion, 4, "descent")],
    ids=["simulation", "recursion"],
)
@pytest.mark.exhaustive
def test_a_killed_process_resumes_to_the_same_result(job, count, unfinished, path):
    with started(killed_in_a_write, job.__name__, path, count) as process:
        assert process.wait() == -signal.SIGKILL, process.stdout.read()
    assert any(unfinished in name and "shape" not in name for name in slots(path))
    assert list(path.parent.iterdir()) == [path]
    with started(killed_in_a_write, job.__name__, path, 0) as process:
        finish(process)
    assert len(list(path.parent.iterdir())) == 2  # with the result
    with np.load(f"{path}.result.npz") as found:
        assert_close(list(found.values()), job())


@pytest.mark.parametrize(
    ("job", "every"),
    [
        (jobs.simulation, 1),
        (jobs.sweep, 1),
        (jobs.contexts, 1),
        (jobs.finite_recursion, 1),
        (jobs.network_recursion, 4),
    ],
    ids=["simulation", "sweep", "contexts", "finite", "network"],
)
@pytest.mark.exhaustive
@pytest.mark.gpu
def test_a_job_resumes_from_whatever_it_wrote(job, every, path, monkeypatch):
    expected, versions, save = job(), [], archives.save
    with monkeypatch.context() as patch:
        hurry(patch)
        patch.setattr(archives, "save", lambda *a: (save(*a), versions.append(path.read_bytes())))
        assert_close(job(checkpoint=path), expected)
    assert len(set(versions)) >= 3
    for version in versions[::-every]:
        path.write_bytes(version)
        assert_close(job(checkpoint=path), expected)


@pytest.mark.exhaustive
def test_a_simulation_resumes_on_other_devices_after_ctrl_c(path, monkeypatch, mesh_of):
    def interrupt(total, first, start):
        yield start, 70
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        hurry(patch)
        patch.setattr(loops, "paced", interrupt)
        with pytest.raises(KeyboardInterrupt):
            jobs.simulation(checkpoint=path)
    starts, paced = [], loops.paced
    with monkeypatch.context() as patch:
        patch.setattr(loops, "paced", lambda *a: (starts.append(a[2]), paced(*a))[1])
        found = jobs.simulation(checkpoint=path, mesh=mesh_of(2))
    assert 70 in starts
    assert_close(found, jobs.simulation())


@pytest.mark.exhaustive
def test_finished_work_is_not_repeated_unless_an_upgrade_hides_the_code(path, monkeypatch):
    expected, draws, record = jobs.network_recursion(checkpoint=path), [], _Sums.record
    monkeypatch.delattr(Descent, "run")
    monkeypatch.setattr(_Sums, "record", lambda *a: (draws.append(a[3]), record(*a)))
    assert_close(jobs.network_recursion(checkpoint=path), expected)
    assert 64 not in draws  # only glances, which take a pass
    monkeypatch.setattr(fingerprints, "toolchain", lambda: "another")
    with pytest.warns(RuntimeWarning, match="without checking that model, loss"):
        assert_close(jobs.network_recursion(checkpoint=path), expected)
    assert 64 in draws


@pytest.mark.exhaustive
def test_losses_that_came_from_a_callback_are_drawn_again(path):
    def certificate(level):
        def loss(outputs, y):
            like = jax.ShapeDtypeStruct(y.shape, np.float32)
            fill = functools.partial(np.full_like, fill_value=level, dtype=np.float32)
            return jax.pure_callback(fill, like, y, vmap_method="expand_dims")

        options = {"loss": loss, "surrogate": jb.neural.bounded_cross_entropy, "num_draws": 1}
        return jobs.network_recursion(checkpoint=path, **options)[0]

    assert certificate(0) < 0.3
    with pytest.warns(RuntimeWarning, match="it has a callback"):
        assert certificate(0.5) > 0.5


def assert_refused(call, path, reason):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=reason):
        call()
    assert path.read_bytes() == before


def test_a_checkpoint_of_another_simulation_is_refused(path):
    def simulate(key=jobs.KEY, c=1.0, rewards=(0.5, 0.4), **options):
        env, options = jb.online.Bernoulli(rewards=rewards), {"horizon": 20} | options
        jb.online.simulate(key, jb.online.UCB1(c), env, checkpoint=path, **options)

    simulate()
    for change, reason in [
        ({"horizon": 30}, "its horizon is 20, and this call's is 30"),
        ({"num_runs": 2}, "its num_runs is 1"),
        ({"num_records": 2}, "the rounds to record"),
        ({"key": jax.random.key(1)}, "differs in key"),
        ({"c": 2.0}, "differs in policy"),
        ({"rewards": (0.5, 0.3)}, "differs in env"),
    ]:
        assert_refused(lambda change=change: simulate(**change), path, reason)
    assert_refused(
        lambda: jobs.finite_recursion(checkpoint=path), path, "its function is 'simulate'"
    )


@pytest.mark.exhaustive
def test_a_checkpoint_of_another_recursion_is_refused(path):
    jobs.network_recursion(checkpoint=path)
    x, y = jobs.examples()
    x[-1, -1] += 1
    for change, reason in [
        ({"data": (x, y)}, "differs in data"),
        ({"delta": 0.01}, "its delta is 0.05"),
        ({"num_steps": 21}, "its num_steps is 20"),
        ({"optimizer": optax.sgd(0.1)}, "what model, loss, surrogate, bound or optimizer computes"),
    ]:
        assert_refused(lambda c=change: jobs.network_recursion(checkpoint=path, **c), path, reason)


@pytest.mark.exhaustive
def test_a_state_of_other_shapes_is_refused(path):
    jobs.finite_recursion(checkpoint=path)
    stored = archives.load(path, checkpoints.FORMAT, {"settings": None, "slots": None})
    stored["slots"]["stage 1"].pop()
    archives.save(path, checkpoints.FORMAT, stored)
    assert_refused(lambda: jobs.finite_recursion(checkpoint=path), path, "has other shapes")


def test_a_checkpoint_of_version_1_resumes(path):
    shutil.copy(SAMPLES / "checkpoint-v1.npz", path)
    assert any(name.endswith("block 0") for name in slots(path))
    with pytest.warns(RuntimeWarning, match="the software or the platform has changed"):
        found = stored_job(checkpoint=path)
    expected = stored_job()
    assert_close(found.counts, expected.counts)
    assert_close(found.pseudo_regret, expected.pseudo_regret, 1e-6)  # another compiler began it


def stored_job(**options):
    return jb.online.simulate(
        jobs.KEY, jb.online.UCB1(), jobs.env(), horizon=90, num_runs=3, **options
    )


def test_chunks_that_arrive_must_be_those_of_the_checkpoint(path, rng):
    def start():
        return jb.pacbayes.Recursion([0.5, 0.5], sizes=[9, 9], delta=0.05, checkpoint=path)

    first, other = rng.random((2, 2, 9))
    expected, resumed = start().update(first), start()
    assert_refused(lambda: resumed.update(other), path, "differs in chunk 1")
    assert_close(resumed.update(first), expected)


def test_a_damaged_checkpoint_is_refused(path):
    jobs.simulation(checkpoint=path)
    whole = path.read_bytes()
    flipped = whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]
    for damaged in b"", whole[:1], whole[:100], whole[: len(whole) // 2], whole[:-1], flipped:
        path.write_bytes(damaged)
        assert_refused(lambda: jobs.simulation(checkpoint=path), path, "truncated")
    shutil.copy(SAMPLES / "gaussian-v1.npz", path)
    assert_refused(lambda: jobs.simulation(checkpoint=path), path, "is 'jaxbounds.gaussian'")


def test_a_full_disk_keeps_the_previous_checkpoint_and_the_result(path, monkeypatch):
    expected, kept, savez = jobs.simulation(), [], np.savez

    def fills_up(file, **arrays):
        if path.exists() and slots(path):
            kept.append(path.read_bytes())
            file.write(b"PK")
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(file, **arrays)

    hurry(monkeypatch)
    monkeypatch.setattr(np, "savez", fills_up)
    with pytest.warns(RuntimeWarning, match="the previous one is kept.*No space"):
        assert_close(jobs.simulation(checkpoint=path), expected)
    assert set(kept) == {path.read_bytes()}
    assert list(path.parent.iterdir()) == [path]


def test_writes_come_every_two_seconds_unless_they_are_slow(path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(checkpoints, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    for cost, pause in (0.01, 2), (1, 25):
        monkeypatch.setattr(archives, "save", lambda *_, c=cost: now.append(now.pop() + c))
        file = checkpoints._File(path, None, writes=True)
        file.write()
        assert file.seconds_left() == pytest.approx(pause)


def test_bad_uses_fail_before_any_work(path):
    with pytest.raises(FileNotFoundError, match="missing"):
        jobs.simulation(checkpoint=path / "missing" / "file")
    with pytest.raises(ValueError, match="checkpoint must be the path of a file"):
        jobs.simulation(checkpoint=True)
    with pytest.raises(ValueError, match="checkpoint cannot be used under jit"):
        jax.jit(lambda: jobs.simulation(checkpoint=path))()
    assert not path.exists()
