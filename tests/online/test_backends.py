"""The choice between the kernel and XLA, and what a simulation moves to the host."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbounds import online
from jaxbounds.online import _backends, _tiling
from jaxbounds.online._kernel import threads
from jaxbounds.online._rollout import Rollout
from tests.online.test_kernel import ARMS, KEY, SIZES, Cautious, Sorting, assert_equal_runs

pytestmark = pytest.mark.unoptimised


@pytest.fixture
def launches(monkeypatch):
    """Lists the back end and the last round of each launch, and forgets earlier checks."""
    calls, advance = [], Rollout.advance

    def record_launch(rollout, block, stop):
        if stop:
            calls.append(("kernel" if rollout.fused else "xla", stop))
        return advance(rollout, block, stop)

    monkeypatch.setattr(Rollout, "advance", record_launch)
    monkeypatch.setattr(_backends, "_check_results", collections.OrderedDict())
    return calls


@pytest.mark.gpu
def test_simulate_auto_uses_kernel_only_on_gpu(launches):
    online.simulate(KEY, online.UCB1(), ARMS, **SIZES, backend="auto")
    assert set(launches) == {("kernel" if jax.default_backend() == "gpu" else "xla", 60)}


@pytest.mark.exhaustive
def test_simulate_auto_checks_kernel_once(as_accelerator, launches, monkeypatch):
    checks, measure = [], _backends._measure_agreement
    monkeypatch.setattr(_backends, "_measure_agreement", lambda x: checks.append(x) or measure(x))
    with as_accelerator():
        for c in 1.0, 2.0:
            actual = online.simulate(KEY, online.UCB1(c), ARMS, **SIZES, backend="auto")
        assert (launches, len(checks)) == ([("kernel", 60)] * 2, 1)
        assert_equal_runs(actual, online.simulate(KEY, online.UCB1(), ARMS, **SIZES, backend="xla"))


@pytest.mark.gpu
@pytest.mark.exhaustive
def test_simulate_auto_under_vmap_matches_separate_calls():
    def simulate(c):
        return online.simulate(KEY, online.UCB1(c), ARMS, **SIZES, backend="auto").counts

    actual = jax.jit(jax.vmap(simulate))(jnp.array([0.5, 2.0]))
    np.testing.assert_array_equal(actual, [simulate(0.5), simulate(2.0)])


@pytest.mark.exhaustive
def test_simulate_auto_with_traced_parameter_uses_kernel_if_supported(as_accelerator):
    def count_kernels(make_policy):
        def simulate(c):
            return online.simulate(KEY, make_policy(c), ARMS, **SIZES, backend="auto").counts

        lowered = jax.jit(simulate).trace(1.0).lower(lowering_platforms=("cuda",))
        return lowered.as_text().count("custom_call @mosaic_gpu")

    class Closure(online.IndexPolicy):
        def __init__(self, c):
            self.index = lambda state, t: state.means() + c / state.counts

        def index(self, state, t):
            raise NotImplementedError

    with as_accelerator():
        assert [count_kernels(x) for x in (online.UCB1, Closure, lambda c: Sorting())] == [1, 0, 0]


def test_simulate_auto_uses_xla_for_unsupported_operation(as_accelerator, launches):
    with as_accelerator():
        runs = online.simulate(KEY, Sorting(), ARMS, **SIZES, backend="auto")
    assert launches == [("xla", 60)]
    np.testing.assert_array_equal(runs.counts.sum(1), 60)


@pytest.mark.exhaustive
def test_simulate_does_not_trust_kernel_that_fails_check(as_accelerator, launches, monkeypatch):
    def simulate(backend):
        return online.simulate(KEY, policy, ARMS, **SIZES, backend=backend).counts

    def launch_with_fault(*arguments):
        return [jnp.roll(x, 1, 1) for x in launch(*arguments)]

    launch, policy = threads.launch, online.PerRun(Cautious())  # no other test caches its trace
    monkeypatch.setattr(threads, "launch", launch_with_fault)
    with as_accelerator():
        np.testing.assert_array_equal(simulate("auto"), simulate("xla"))
        assert launches == [("xla", 60)] * 2
        with pytest.raises(RuntimeError, match=r'only \d+% of 200 short runs.*backend="xla"'):
            simulate("kernel")
        assert (jax.jit(lambda: simulate("kernel"))() == -1).all()


@pytest.mark.gpu
@pytest.mark.exhaustive
def test_simulate_keeps_results_on_device(host_transfers, monkeypatch):
    options = {"horizon": 40, "num_runs": 1000, "log": True}
    expected = online.simulate(KEY, online.UCB1(), ARMS, **options)
    for name in "_CPU_CELLS", "_ACCELERATOR_CELLS":
        monkeypatch.setattr(_tiling, name, 900)  # four blocks, of which the last is partial
    with host_transfers() as transfers:
        actual = online.simulate(KEY, online.UCB1(), ARMS, **options)
    assert transfers.byte_count < 1000, transfers
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


@pytest.mark.exhaustive
def test_simulate_on_mesh_returns_uncommitted_results_without_host(host_transfers, mesh_of):
    with host_transfers() as transfers:
        runs = online.simulate(KEY, online.UCB1(), ARMS, **SIZES, mesh=mesh_of(3))
    assert transfers.byte_count < 500, transfers
    assert (runs.counts.committed, runs.counts.devices()) == (False, {jax.devices()[0]})


@pytest.mark.exhaustive
def test_simulate_first_launch_of_many_runs_has_many_rounds(as_accelerator, launches):
    options = {"horizon": 12, "num_runs": 10**6, "num_records": 1, "backend": "xla"}
    with as_accelerator():
        online.simulate(KEY, online.Uniform(), ARMS, **options)
    assert launches == [("xla", 12)]
