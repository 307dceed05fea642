"""The kernel on the default device, where a CPU emulates it. `tests/cuda` compiles it too."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbounds import online
from jaxbounds._inputs.pytrees import pytree_dataclass
from jaxbounds._storage.checkpoints import Checkpoint
from jaxbounds.online._kernel import threads
from tests.online import operations
from tests.online.policies import FURTHER, POLICIES, environment, sequence
from tests.scaling.test_checkpoints import hurry, slots

pytestmark = [pytest.mark.unoptimised, pytest.mark.gpu]

KEY = jax.random.key(0)
ARMS = online.Bernoulli(rewards=[0.5, 0.4, 0.2])
SIZES = {"horizon": 60, "num_runs": 131, "num_records": 3}
COVERED = "KLUCB", "MOSS", "Thompson", "EpsilonGreedy", "Hedge", "Exp3IX", "Exp3Rewards"


def assert_equal_runs(ours, theirs):
    np.testing.assert_array_equal(ours.counts, theirs.counts)
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5), ours, theirs)


def assert_plays_as_xla(policy, env, play=online.simulate, **options):
    runs = (play(KEY, policy, env, **SIZES | options, backend=x) for x in ("kernel", "xla"))
    assert_equal_runs(*runs)


def test_ucb1_plays_as_it_does_in_xla():
    assert_plays_as_xla(online.UCB1(), ARMS)


@pytest.mark.parametrize("name", [*COVERED, "TsallisInf-reduced", "Doubling"])
@pytest.mark.exhaustive
def test_a_policy_plays_as_it_does_in_xla(name):
    assert_plays_as_xla(POLICIES[name], ARMS)


@pytest.mark.parametrize("num_arms", [1, 33])
@pytest.mark.exhaustive
def test_any_number_of_arms_and_one_run(num_arms, rng):
    assert_plays_as_xla(online.UCB1(), online.Bernoulli(losses=rng.random(num_arms)), num_runs=1)


@pytest.mark.parametrize(
    ("policy", "num_arms", "horizon"),
    [(online.UCB1(), 1000, 1200), (online.MOSS(), 100, 200), (online.EpsilonGreedy(), 40, 80)],
    ids=["UCB1", "MOSS", "EpsilonGreedy"],
)
@pytest.mark.exhaustive
def test_simulate_kernel_with_many_arms_matches_xla(policy, num_arms, horizon, rng):
    env = online.Bernoulli(rewards=rng.integers(0, 64, num_arms) / 64)  # the regrets are exact
    assert_plays_as_xla(policy, env, horizon=horizon, num_runs=5)


@pytest.mark.parametrize(
    ("policy", "env"),
    [
        (online.GaussianUCB(), online.Gaussian(rewards=[1, 2, 3])),
        (online.Exp3(), online.Beta(rewards=[0.3, 0.5, 0.6], concentration=3)),
        (online.LinUCB(), online.Linear([[1, 0], [0, 1], [-1, 0.5]])),
        FURTHER["LinUCB"],
        FURTHER["Delayed"],
    ],
    ids=["Gaussian", "Beta", "LinUCB", "shared LinUCB", "Delayed"],
)
@pytest.mark.exhaustive
def test_simulate_kernel_with_log_matches_xla(policy, env):
    assert_plays_as_xla(policy, env, horizon=30, num_runs=20, log=True)


@pytest.mark.exhaustive
def test_simulate_kernel_result_is_independent_of_launch_boundaries(monkeypatch):
    def simulate():
        options = {"horizon": 61, "num_runs": 9, "record_at": [1, 2, 21, 22, 43], "log": True}
        return online.simulate(KEY, online.UCB1(), ARMS, **options, backend="kernel")

    expected = simulate()
    hurry(monkeypatch)  # the launches end after rounds 21, 42 and 61
    jax.tree.map(np.testing.assert_array_equal, simulate(), expected)


@pytest.mark.exhaustive
def test_simulate_kernel_under_nested_vmap_matches_xla(rng):
    def simulate(c, means, backend):
        env = online.Bernoulli(rewards=means)
        return online.simulate(KEY, online.UCB1(c), env, horizon=40, num_runs=2, backend=backend)

    def simulate_grid(backend):
        over_envs = jax.vmap(functools.partial(simulate, backend=backend), (None, 0))
        return jax.vmap(over_envs, (0, None))(jnp.array([0.1, 1, 3]), means)

    means = rng.random((50, 3), np.float32)
    assert_equal_runs(simulate_grid("kernel"), simulate_grid("xla"))


class OutOfRange(online.UCB1):
    def act(self, state, round):
        return online.Choice(super().act(state, round).arm + jnp.where(round.t == 7, 10**6, 0))


@pytest.mark.exhaustive
def test_simulate_kernel_rejects_arm_out_of_range():
    with pytest.raises(ValueError, match="policy must choose arms from 0 to 2"):
        online.simulate(KEY, OutOfRange(), ARMS, **SIZES, backend="kernel")


@pytest.mark.exhaustive
def test_changing_arms_with_their_regret_in_hindsight(rng, x64):
    env = online.Changing(rewards=rng.random((25, 3)), starts=np.arange(1, 50, 2), gradual=True)
    assert_plays_as_xla(online.Exp3(), env, hindsight=True)


@pytest.mark.exhaustive
def test_a_sweep_over_sequences_under_jit_on_two_devices(mesh_of):
    def play(key, policies, envs, **options):
        return jax.jit(lambda *x: online.sweep(*x, **options))(key, policies, envs)

    losses, _ = sequence("UCB1", 60)
    envs = [environment(x, None) for x in (losses, losses[::-1])]
    assert_plays_as_xla([online.UCB1(0.5), online.UCB1(2.0)], envs, play, mesh=mesh_of(2))


class Cautious:
    """Is no pytree, is written for one run, and keeps a boolean and a number."""

    feedback, prior = "bandit", np.float32([0.1, 0.3, 0.2])

    def num_words(self, num_arms):
        return 1

    def init(self, bits):
        return jnp.zeros(len(bits)), jnp.array(False)

    def act(self, state, round):
        totals, lost = state
        return online.Choice(
            jnp.where(lost, (totals + self.prior).argmin(), round.uniforms[0] < 0.5)
        )

    def update(self, state, round, choice, loss):
        return state[0].at[choice.arm].add(loss), loss > 0


@pytree_dataclass
class Rotating:
    """Keeps one clock for all runs."""

    feedback = "bandit"

    def num_words(self, num_arms):
        return 0

    def init(self, bits):
        return jnp.int32(0), jnp.zeros((0, 5))

    def act(self, state, round):
        return online.Choice(state[0] // 7 % 3)

    def update(self, state, round, choice, loss):
        return state[0] + 1, state[1]


@pytest.mark.parametrize("policy", [online.PerRun(Cautious()), Rotating()], ids=["own", "shared"])
@pytest.mark.exhaustive
def test_a_users_policy(policy):
    assert_plays_as_xla(policy, ARMS)


@pytest.mark.parametrize("function", operations.FUNCTIONS)
@pytest.mark.exhaustive
def test_each_operation_computes_what_jax_does(function, rng):
    operations.assert_same_as_jax(function, rng)


@pytest.mark.exhaustive
def test_an_interrupted_run_resumes_in_the_other_back_end_on_two_devices(
    tmp_path, monkeypatch, mesh_of
):
    def play(**options):
        return online.simulate(KEY, online.UCB1(), ARMS, **SIZES, mesh=mesh_of(2), **options)

    def interrupt(self, tree):
        offer(self, tree)
        raise KeyboardInterrupt

    path, offer = tmp_path / "progress.npz", Checkpoint.offer
    hurry(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "offer", interrupt)
        with pytest.raises(KeyboardInterrupt):
            play(backend="kernel", checkpoint=path)
    assert any(name.endswith("block 0") for name in slots(path))
    assert_equal_runs(play(checkpoint=path), play(backend="kernel"))


@pytest.mark.exhaustive
def test_it_lowers_to_mosaic_gpu():
    def play(key):
        return online.simulate(key, online.EpsilonGreedy(), ARMS, **SIZES, backend="kernel")

    lowered = jax.jit(play).trace(KEY).lower(lowering_platforms=("cuda",))
    assert lowered.as_text().count("custom_call @mosaic_gpu") == 1


class Sorting(online.IndexPolicy):
    def index(self, state, t):
        return jnp.sort(state.counts, 0)


class Sideways(Rotating):
    def init(self, bits):
        return jnp.int32(0), bits.T


@pytest.mark.parametrize(
    ("policy", "env", "options", "cause"),
    [
        (Sorting(), ARMS, {}, "cannot run the operation sort"),
        (Sideways(), ARMS, {}, "needs the runs on the last axis"),
        (online.Thompson(), ARMS, {"log": True}, "cannot run the operation sort"),
        (online.Exp3(), online.Bernoulli(rewards=np.zeros(2000)), {}, "at most 1,024 numbers"),
    ],
    ids=["operation", "layout", "log", "arms"],
)
def test_what_it_cannot_run_is_refused(policy, env, options, cause):
    with pytest.raises(ValueError, match=f'{cause}.*: use backend="xla"'):
        online.simulate(KEY, policy, env, **SIZES, **options, backend="kernel")


def test_an_unknown_back_end_is_refused():
    with pytest.raises(ValueError, match=r"backend must be .*xla.*kernel"):
        online.simulate(KEY, online.UCB1(), ARMS, horizon=1, backend="triton")


@pytest.mark.parametrize("capability", ["8.0", "gfx942"])
def test_require_device_rejects_gpu_before_hopper(capability):
    device = types.SimpleNamespace(platform="gpu", device_kind="it", compute_capability=capability)
    with pytest.raises(ValueError, match=r'from Hopper on.*: use backend="xla"'):
        threads.require_device(device)
