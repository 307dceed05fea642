"""Compiles for an H100, and runs the kernel's assembly on the CPU. `.ci/cuda` has the packages."""

import re
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from benchmarks import _h100, machine_code
from benchmarks.bandits import KEY, POLICIES, means_of
from jaxbounds import online
from jaxbounds._numerics.floats import Toward, cast
from jaxbounds.online._kernel import threads
from tests.cuda import ptx
from tests.online import operations

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.skipif(not all(map(find_spec, _h100.PACKAGES)), reason="needs CUDA's compilers"),
]
TEN_ARMS = online.Bernoulli(rewards=means_of(10))


@pytest.fixture(autouse=True)
def _uncached():
    """Pallas writes its assembly only as it compiles."""
    before = jax.config.jax_enable_compilation_cache
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    yield
    jax.config.update("jax_enable_compilation_cache", before)
    compilation_cache.reset_cache()


@pytest.fixture
def emulated(monkeypatch):
    """Has each launch run the assembly that an H100 would be given, and lists those programs."""
    launch, programs = threads.launch, []

    def emulate(kernel, inputs, constants):
        with jax.core.eval_context():
            types = jax.eval_shape(lambda *x: x, inputs, constants)
            (program,) = _h100.build(lambda *x: launch(kernel, *x), *types).pallas
        programs.append(program)
        run_count = inputs[0].shape[1]
        output_types = [jax.ShapeDtypeStruct((x.size, run_count), x.dtype) for x in kernel.outputs]

        def run_on_host(inputs, constants):
            arrays = [np.array(x, threads.get_storage_dtype(x.dtype)) for x in inputs + constants]
            outputs = [
                np.full(x.shape, 77, threads.get_storage_dtype(x.dtype)) for x in output_types
            ]
            arguments = [[*arrays, *outputs][i] for i in program.buffers]
            block_count = -(-run_count * kernel.lane_count // threads.BLOCK_SIZE)
            ptx.run(program.ptx, arguments, block_count, threads.BLOCK_SIZE)
            return [x.astype(like.dtype) for x, like in zip(outputs, output_types, strict=True)]

        return jax.pure_callback(run_on_host, output_types, inputs, constants)

    monkeypatch.setattr(threads, "launch", emulate)
    jax.clear_caches()
    yield programs
    jax.clear_caches()


def assert_plays_as_xla(policy, env, **options):
    options = {"horizon": 30, "num_runs": 100, "num_records": 2} | options
    ours, theirs = (
        online.simulate(KEY, policy, env, **options, backend=x) for x in ("kernel", "xla")
    )
    same = np.asarray(ours.counts == theirs.counts).all(1)
    assert same.mean() >= 0.97  # the functions of CUDA's library round in another way
    np.testing.assert_allclose(ours.pseudo_regret[same], theirs.pseudo_regret[same], atol=1e-5)
    for actual, expected in zip(ours.log or (), theirs.log or (), strict=True):
        np.testing.assert_allclose(actual[same], expected[same], atol=1e-5)


@pytest.mark.parametrize("name", machine_code.KERNELS)
def test_a_policy_compiles_without_spills_and_its_assembly_plays_as_xla(name, emulated):
    assert_plays_as_xla(POLICIES[name].policy, TEN_ARMS)
    code = _h100.assemble(*emulated)
    assert code.spilled_bytes == 0
    assert not [x for x in code.loop if x.startswith(("STG", "LDL", "STL", "BAR"))]
    assert sum(x.startswith("LDG") for x in code.loop) <= 1  # the played arm's mean
    assert code.pair_instruction_count >= 60  # a block of Threefry, so the right loops were counted
    assert code.instructions_per_round <= (150 if name == "UCB1" else 1800)
    assert name not in ("UCB1", "Thompson") or code.registers <= 128


def test_kernel_ucb1_on_32_arms_meets_instruction_limit():
    build = machine_code.build_simulation(online.UCB1(), online.Bernoulli(rewards=means_of(32)))
    code = _h100.assemble(*build.pallas)
    assert 32 * 4 < code.instructions_per_round <= 380
    assert code.spilled_bytes == 0


@pytest.mark.parametrize(("num_arms", "num_runs"), [(70, 35), (1000, 5)])
def test_kernel_assembly_with_lanes_matches_xla(num_arms, num_runs, emulated, rng):
    # Every arm is first played once, in the order of ties.
    env = online.Bernoulli(rewards=rng.random(num_arms) / 8)
    assert_plays_as_xla(online.UCB1(), env, horizon=100, num_runs=num_runs)
    code = _h100.assemble(*emulated)
    assert any(x.startswith("SHFL") for x in code.loop)
    assert (code.spilled_bytes, code.instructions_per_round <= 330) == (0, True)


@pytest.mark.parametrize(
    ("policy", "env"),
    [
        (online.GaussianUCB(), online.Gaussian(rewards=[1, 2, 3])),
        (online.Exp3(), online.Beta(rewards=[0.3, 0.5, 0.6], concentration=3)),
        (online.LinUCB(), online.Linear(np.sin(np.arange(80)).reshape(10, 8))),
    ],
    ids=["Gaussian", "Beta", "LinUCB"],
)
def test_kernel_assembly_with_log_matches_xla(policy, env, emulated):
    assert_plays_as_xla(policy, env, horizon=15, log=True)
    assert len(emulated) == 1


def test_the_assembly_reads_changing_arms_from_memory(emulated, rng):
    env = online.Changing(rewards=rng.random((25, 3)), starts=np.arange(1, 50, 2), gradual=True)
    assert_plays_as_xla(online.UCB1(), env)
    assert any(x.startswith("LDG") for x in _h100.assemble(*emulated).loop)


@pytest.mark.parametrize("function", operations.FUNCTIONS[1:])
def test_the_assembly_of_each_operation_computes_what_jax_does(function, emulated, rng):
    operations.assert_same_as_jax(function, rng)
    assert len(emulated) == 1


def test_trigonometry_compiles(rng):
    def launch(*inputs):
        return operations.in_threads(operations.trigonometry, *inputs)

    assert "fma.rn.f32" in _h100.build(launch, *operations.inputs(rng, 130)).pallas[0].ptx


def test_a_sweep_is_one_kernel_in_either_precision(dtype):
    policies = [online.UCB1(c) for c in (1.0, 2.0)]
    envs = [online.Changing(rewards=[[x, 0], [0, 1]], starts=[1, 9], gradual=True) for x in (0, 1)]
    options = {"horizon": 100, "num_runs": 200, "backend": "kernel"}
    build = _h100.build(lambda *x: online.sweep(*x, **options), KEY, policies, envs)
    assert len(build.pallas) == 1


def test_the_kl_inverse_is_a_few_kernels_and_never_waits_for_the_host(dtype):
    main = machine_code.build_kl_inverse(dtype).main()
    assert (main.launches <= 3, main.waits) == (True, 0)


def test_a_step_of_descent_is_a_few_passes_and_never_waits_for_the_host():
    (step,) = machine_code.build_descent().counted_loops()
    assert (step.passes, step.waits) == (2, 0)
    assert step.launches <= 10


def test_a_wait_for_the_host_would_be_noticed():
    def step(_, x):
        return jax.lax.cond(x.sum() > 0, jnp.sort, jnp.cos, x)

    build = _h100.build(lambda x: jax.lax.fori_loop(0, 9, step, x), np.zeros(2**20, np.float32))
    assert [loop.waits for loop in build.counted_loops()] == [1]


def test_a_cast_still_rounds_outward(x64):
    """XLA cancels a plain cast to float32 and back, and then cannot tell which way it went."""

    def plain(x):
        return x.astype(np.float32).astype(float) - x < 0

    def outward(x):
        return cast(x, np.dtype(np.float32), Toward.UP)

    assert "= f32[8]" not in _h100.build(plain, np.zeros(8)).hlo
    hlo = _h100.build(outward, np.zeros(8)).hlo
    assert re.search(r"= f64\[8\]\S* convert\(", hlo)
