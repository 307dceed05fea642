"""Policies and environments that are written with public names only."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbounds import offline, online

pytestmark = pytest.mark.unoptimised

KEY, ENV = jax.random.key(0), online.Bernoulli(rewards=[0.7, 0.3])


class First:
    feedback = "bandit"

    def num_words(self, num_arms):
        return 0

    def init(self, bits):
        return jnp.zeros(bits.shape)

    def act(self, state, round):
        return online.Choice(jnp.zeros(state.shape[1:], int))

    def update(self, state, round, choice, loss):
        return state


class Coins:
    num_arms = 2

    def num_words(self, num_arms):
        return num_arms

    def draw(self, round):
        return round.uniforms < jnp.array([[0.2], [0.6]])


def having(base, **members):
    return type("Mine", (base,), members)()


def simulate(policy=None, env=ENV, **options):
    return online.simulate(KEY, policy or First(), env, **{"horizon": 200, "num_runs": 8} | options)


def test_an_index_policy_plays_as_the_built_in_one_and_is_traced_once():
    chex.clear_trace_counter()

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Mine(online.IndexPolicy):
        c: float

        @chex.assert_max_traces(n=1)
        def index(self, state, t):
            return (state.rewards() + jnp.sqrt(self.c * jnp.log(t) * state.counts)) / state.counts

    for c in 0.5, 2.0:
        np.testing.assert_array_equal(simulate(Mine(c)).counts, simulate(online.UCB1(c)).counts)


def test_a_misspelt_index_is_an_error():
    with pytest.raises(TypeError, match=r"abstract method '?index"):
        having(online.IndexPolicy, indices=lambda self, state, t: state.counts)


def test_an_environment_can_draw_from_uniforms():
    log = simulate(env=Coins(), log=True).log
    assert log.rewards.mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(
    ("members", "meant"),
    [
        ({"propensities": lambda self, state, round, choice: 1}, "propensity"),
        ({"with_horizont": lambda self, horizon: self}, "with_horizon"),
        ({"check_advise": lambda self, advice, num_arms: None}, "check_advice"),
        ({"need_horizon": True}, "needs_horizon"),
        ({"takesIntegers": True}, "takes_integers"),
        ({"weight_losses": True}, "weights_losses"),
    ],
)
def test_a_misspelt_member_of_a_policy_is_an_error(members, meant):
    policy, log = (
        having(First, **members),
        offline.Log(actions=[1], rewards=[1], propensities=[0.5]),
    )
    for call in (
        lambda: simulate(policy),
        lambda: simulate(online.PerRun(policy)),
        lambda: online.Doubling(policy),
        lambda: online.Agent(KEY, policy, num_arms=2),
        lambda: offline.replay(KEY, policy, log),
    ):
        with pytest.raises(ValueError, match=f"did you mean {meant}"):
            call()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"gap": np.array([0, 0.4])}, "did you mean gaps"),
        ({"gap_at": lambda self, t: 0}, "did you mean gaps_at"),
        ({"advice": lambda self, round: 0}, "did you mean advise"),
        ({"pul": lambda self, round, arm: 0}, "did you mean pull"),
        ({"num_round": 5}, "did you mean num_rounds"),
        ({"expert_losses": lambda self, round, losses: losses}, "lacks .'num_experts'"),
        ({"gaps": np.zeros(3)}, "a gap for each arm"),
        ({"gaps_at": lambda self, t: jnp.zeros(1)}, "a gap for each arm"),
    ],
)
def test_a_misspelt_or_misshapen_member_of_an_environment_is_an_error(members, message):
    with pytest.raises(ValueError, match=message):
        simulate(env=having(Coins, **members))


def test_members_that_only_look_alike_are_left_alone():
    env = having(Coins, gap=0.4, advice=np.eye(2), num_runs=3, pulls=lambda s, a, b: 0, pull=None)
    policy = having(First, horizon=5, observed=[], propensities=lambda self, state: 1)
    assert simulate(policy, env).counts.tolist() == [[200, 0]] * 8


@pytest.mark.parametrize("updated", [lambda state: None, lambda state: state[0]])
def test_an_update_that_changes_the_layout_of_the_state_is_named(updated):
    with pytest.raises(ValueError, match=r"policy\.update must return a state with the structure"):
        simulate(having(First, update=lambda self, state, *rest: updated(state)))


class IMED(online.IndexPolicy):
    """Honda and Takemura's index, negated. It is NaN for every arm while one has no plays."""

    def index(self, state, t):
        p, q = jnp.clip(state.means(), 0.01, 0.99), jnp.clip(state.means().max(0), 0.01, 0.99)
        kl = p * jnp.log(p / q) + (1 - p) * jnp.log((1 - p) / (1 - q))
        return -(state.counts * kl + jnp.log(state.counts))


def test_index_policy_plays_each_arm_first_despite_nan():
    env = online.Bernoulli(rewards=[0.1, 0.2, 0.9])
    runs = online.simulate(jax.random.key(0), IMED(), env, horizon=200, num_runs=16, log=True)
    np.testing.assert_array_equal(np.sort(runs.log.actions[:, :3]), [[0, 1, 2]] * 16)
    assert runs.counts[:, 2].mean() > 170


def test_index_policy_with_nan_after_first_plays_raises():
    class Faulty(online.IndexPolicy):
        def index(self, state, t):
            return jnp.where((state.arms == 1) & (t > 5), jnp.nan, state.means())

    env = online.Bernoulli(rewards=[0.1, 0.2, 0.9])
    with pytest.raises(ValueError, match="index is NaN"):
        online.simulate(jax.random.key(0), Faulty(), env, horizon=9)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("source", ["policy", "env", "closure"])
def test_simulate_under_grad_raises(source, transform):
    def compute_regret(x):
        class Closure(online.IndexPolicy):
            def index(self, state, t):
                return state.means() + x / state.counts

        policy = {"policy": online.UCB1(x), "env": online.UCB1(), "closure": Closure()}[source]
        env = online.Bernoulli(rewards=jnp.array([x if source == "env" else 0.3, 0.5]))
        return online.simulate(jax.random.key(0), policy, env, horizon=5).pseudo_regret.mean()

    with pytest.raises(ValueError, match="cannot be differentiated"):
        jax.grad(transform(compute_regret))(0.4)
    assert (
        jax.eval_shape(jax.grad(lambda x: x * compute_regret(jax.lax.stop_gradient(x))), 0.4).size
        == 1
    )
