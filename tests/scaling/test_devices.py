import jax
import numpy as np
import optax
import pytest

import jaxbounds as jb
from jaxbounds._runtime.devices import Devices
from jaxbounds.audit._trials import Trials
from jaxbounds.neural import _draws
from jaxbounds.online import _blocks
from jaxbounds.online._rollout import Rollout
from jaxbounds.optimize._descend import Descent
from jaxbounds.pacbayes import _minimize
from jaxbounds.vote import _tallies
from tests.scaling import jobs
from tests.scaling.jobs import TOLERANCES, assert_close

pytestmark = pytest.mark.exhaustive

by_name = {"ids": lambda job: job.__name__}


@pytest.fixture
def spy(monkeypatch):
    """Collects the devices that hold the arguments of a function."""

    def watch(owner, name):
        seen, function = set(), getattr(owner, name)

        def noting(*arguments):
            for x in jax.tree.leaves(arguments):
                seen.update(x.devices() if isinstance(x, jax.Array) else ())
            return function(*arguments)

        monkeypatch.setattr(owner, name, noting)
        return seen

    return watch


def test_a_simulation_is_identical_on_any_number_of_devices(mesh_of, spy):
    expected, used = jobs.simulation(), spy(Rollout, "advance")
    for count in 1, 2, 3, 4:
        assert_close(jobs.simulation(mesh=mesh_of(count)), expected)
        assert used == set(jax.devices("cpu")[:count])
    assert_close(jax.jit(lambda: jobs.simulation(mesh=mesh_of(3)))(), expected)


def test_a_large_simulation_takes_all_devices_unless_one_is_the_default(spy, monkeypatch):
    monkeypatch.setattr(_blocks, "_LEAST_STEPS", 1000)
    used, expected = spy(Rollout, "advance"), jobs.simulation()
    assert len(used) == 1
    with jax.default_device(None):
        assert_close(jobs.simulation(), expected)
    assert used == set(jax.local_devices())


@pytest.mark.unoptimised
@pytest.mark.parametrize("job", [x for x in TOLERANCES if x is not jobs.simulation], **by_name)
def test_a_job_gives_the_same_on_three_devices(job, mesh_of):
    found = job(mesh=mesh_of(3))
    assert_close(found, job(), TOLERANCES[job])
    assert not any(getattr(x, "committed", False) for x in jax.tree.leaves(found))


@pytest.mark.unoptimised
def test_each_job_uses_every_device_of_its_mesh(mesh_of, spy):
    for job, used in (
        (jobs.search, spy(_minimize, "search")),
        (jobs.votes, spy(_tallies, "_count")),
        (jobs.audit, spy(Trials, "_checked")),
        (jobs.network_certificate, spy(_draws, "_total_errors")),
        (jobs.network_recursion, spy(Descent, "run")),
    ):
        used.clear()
        job(mesh=mesh_of(3))
        assert used == set(jax.devices("cpu")[:3])


@pytest.mark.unoptimised
def test_a_sharded_search_works_under_jit_with_fewer_hypotheses_than_devices(mesh_of):
    def weights(risks, mesh=None):
        return jb.pacbayes.optimal_posterior(risks, n=100, mesh=mesh, **jobs.QUICK).probs

    risks = np.array([0.11, 0.1])
    assert_close(jax.jit(lambda x: weights(x, mesh_of(3)))(risks), weights(risks), 1e-4)


@pytest.mark.unoptimised
@pytest.mark.parametrize(
    "job", [jobs.sweep, jobs.audit, jobs.votes, jobs.descent, jobs.network_certificate], **by_name
)
def test_the_path_of_an_accelerator_gives_the_same(job, as_accelerator):
    expected = job()
    with as_accelerator():
        assert_close(job(), expected, TOLERANCES[job])


def test_an_accelerator_gets_one_large_block(as_accelerator, monkeypatch):
    sizes, start = [], Rollout.start
    monkeypatch.setattr(Rollout, "start", lambda *a: (sizes.append(a[2]), start(*a))[1])
    Rollout.start.eval_shape = start.eval_shape
    with as_accelerator():
        jb.online.simulate(
            jobs.KEY, jb.online.Uniform(), jobs.env(), horizon=1, num_runs=100_000, backend="xla"
        )
    assert set(sizes) == {100_000}


def test_a_mesh_may_have_any_shape_and_explicit_axes():
    mesh = jax.make_mesh((2, 2), ("rows", "columns"), devices=jax.devices("cpu"))
    assert len(Devices.read(mesh)) == 4
    assert_close(jobs.votes(mesh=mesh), jobs.votes())


@pytest.mark.unoptimised
@pytest.mark.parametrize("job", [jobs.sweep, jobs.audit, jobs.votes, jobs.search], **by_name)
def test_a_job_runs_within_the_caller_s_own_mesh(job, mesh_of):
    expected = job()
    with jax.default_device(None), jax.set_mesh(mesh_of(4)):
        assert Devices.read(None).is_default
        assert_close(job(mesh=mesh_of(3)), expected, TOLERANCES[job])


@pytest.mark.unoptimised
def test_a_sharded_descent_may_close_over_an_array_on_one_device(mesh_of):
    pinned = jax.device_put(np.float32(2), jax.devices("cpu")[0])
    start = Devices.read(mesh_of(3)).split(np.zeros(6, np.float32))
    end, _ = jb.optimize.descend(
        lambda x: ((x - pinned) ** 2).sum(), start, optimizer=optax.sgd(0.5), num_steps=2
    )
    assert end.tolist() == [2] * 6


@pytest.mark.parametrize("job", TOLERANCES, **by_name)
def test_a_bad_mesh_is_refused(job):
    with pytest.raises(ValueError, match="mesh must be a mesh of devices"):
        job(mesh=2)
