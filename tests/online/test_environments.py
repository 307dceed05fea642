import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbounds import online
from jaxbounds.online import UCB1, Bernoulli, Choice, LossMatrix, PerRun, Round, simulate
from tests.online.test_simulate import Scripted
from tests.optional import pd

pytestmark = pytest.mark.unoptimised

KEY = jax.random.key(0)


@pytest.mark.parametrize("keyword", ["rewards", "losses"])
@pytest.mark.parametrize("num_arms", [5, 40])
def test_bernoulli_arms_have_their_means(keyword, num_arms, dtype):
    means = np.linspace(0, 1, num_arms)
    env = Bernoulli(**{keyword: means})
    bits = np.tile(np.linspace(0, 2**32 - 1, 10_000).astype(np.uint32), (num_arms, 1))
    drawn = np.asarray(env.draw(Round(1, jnp.asarray(bits))))
    expected = means if keyword == "losses" else 1 - means
    assert drawn.mean(1) == pytest.approx(expected, abs=2e-4)
    assert drawn.mean(1)[[0, -1]].tolist() == expected[[0, -1]].tolist()
    assert np.asarray(env.gaps) == pytest.approx(expected, abs=1e-6)
    for arm in (0, 2, num_arms - 1):
        pulled = env.pull(Round(1, jnp.asarray(bits[:1])), jnp.full(10_000, arm))
        np.testing.assert_array_equal(pulled, drawn[arm])


def test_a_small_mean_is_not_rounded_away():
    bits = jnp.arange(100, dtype=jnp.uint32)[None]
    rewarded = int((1 - Bernoulli(rewards=[1e-8]).draw(Round(1, bits))).sum())
    assert rewarded == pytest.approx(2**32 * 1e-8, abs=2)


def test_a_matrix_may_hold_rewards_in_any_container():
    rewards = pd.DataFrame({"a": [True, False], "b": [True, True]})
    assert LossMatrix(rewards=rewards).losses.tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Bernoulli, "exactly one of rewards= and losses="),
        (lambda: Bernoulli(rewards=[0.5], losses=[0.5]), "exactly one"),
        (lambda: Bernoulli(rewards=[0.5, 1.2]), r"rewards\[1\] is 1.2"),
        (lambda: Bernoulli(losses=[]), "not be empty"),
        (lambda: Bernoulli(losses=0.5), r"shape \[arms\]"),
        (lambda: LossMatrix(losses=[0.5]), r"shape \[rounds, arms\]"),
        (lambda: LossMatrix(losses=[[0, np.nan]]), r"losses\[0, 1\] is nan"),
        (lambda: online.Discrete(rewards=[0, 1]), r"shape \[arms, outcomes\]"),
        (lambda: online.Discrete(rewards=[0, 1], probs=[[0.5, 0.6]]), "the sum of probs"),
        (lambda: online.Discrete(rewards=[0, 1], probs=[[1]]), "an entry for each outcome"),
        (lambda: online.Beta(rewards=[1], concentration=1), "strictly between 0 and 1"),
        (lambda: online.Beta(rewards=[0.5], concentration=[1, 2]), "concentration must be one"),
        (lambda: online.Changing(rewards=[[0], [1]], starts=[0, 5]), "beginning with 1"),
        (lambda: online.Changing(rewards=[[0], [1]], starts=[1, 1]), r"starts\[1\] is 1"),
        (lambda: online.Experts(Bernoulli(losses=[1]), advice=[[0, 1]]), "cover the 1 arms"),
    ],
)
def test_bad_arms_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


class Coin:
    """One of two arms loses, and the advice says which does not."""

    num_arms = 2

    def __init__(self, loss=1.0):
        self.loss = loss

    def num_words(self, num_arms):
        return 1

    def advise(self, round):
        return (round.bits[0] & 1).astype(jnp.int32)

    def draw(self, round):
        return self.loss * jnp.stack([self.advise(round), 1 - self.advise(round)])


class Obedient:
    feedback = "bandit"

    def num_words(self, num_arms):
        return 0

    def init(self, bits):
        return ()

    def act(self, state, round):
        return Choice(round.advice)

    def update(self, state, round, choice, loss):
        assert loss.dtype == jnp.float32
        return state


class Leader(Obedient):
    """Follows the leader, in one run."""

    feedback = "full"

    def init(self, bits):
        return jnp.zeros(len(bits))

    def act(self, totals, round):
        return Choice(totals.argmin())

    def update(self, totals, round, choice, loss):
        return totals + loss


@pytest.mark.parametrize("policy", [Obedient(), PerRun(Obedient())])
def test_advice_reaches_the_policy(policy):
    runs = simulate(KEY, policy, Coin(loss=1), horizon=100, num_runs=50)
    # It never loses, so it leads the better arm by all of that arm's losses.
    np.testing.assert_array_equal(runs.regret[:, -1], -runs.counts.min(1))
    assert runs.counts.min() > 25


def test_full_feedback_reaches_the_policy(rng, dtype):
    losses = rng.random((200, 4))
    runs = simulate(KEY, PerRun(Leader()), LossMatrix(losses=losses), horizon=200, num_runs=3)
    leaders = (losses.cumsum(0) - losses).argmin(1)
    assert runs.counts.tolist() == [np.bincount(leaders, minlength=4).tolist()] * 3


@pytest.mark.exhaustive
def test_a_policy_is_the_same_run_by_run():
    env = Bernoulli(rewards=[0.5, 0.4, 0.45])
    native, adapted = (
        simulate(KEY, policy, env, horizon=300, num_runs=9) for policy in (UCB1(), PerRun(UCB1()))
    )
    np.testing.assert_array_equal(native.counts, adapted.counts)


@pytest.mark.parametrize("loss", [2, -0.5, np.nan])
@pytest.mark.exhaustive
def test_losses_out_of_range_are_refused(loss):
    with pytest.raises(ValueError, match=r"env must give losses in \[0, 1\]"):
        simulate(KEY, UCB1(), Coin(loss), horizon=10)


def random_round(rng, count, runs=50_000):
    return Round(1, jnp.asarray(rng.integers(2**32, size=(count, runs), dtype=np.uint32)))


@pytest.mark.parametrize("num_outcomes", [1, 3, 8, 37])
@pytest.mark.exhaustive
def test_discrete_arms_have_their_probabilities(num_outcomes, rng, dtype):
    values, probs = np.linspace(1, 0, num_outcomes), rng.random((3, num_outcomes))
    probs[1, 1:], probs[2, :-1:2] = 0, 0
    probs /= probs.sum(1, keepdims=True)
    env = online.Discrete(rewards=values, probs=probs)
    bits = jnp.asarray(np.tile(np.linspace(0, 2**32 - 1, 10_000).astype(np.uint32), (3, 1)))
    drawn = np.asarray(jax.jit(env.draw)(Round(1, bits)))
    shares = np.isclose(drawn[..., None], 1 - values, atol=1e-6).mean(1)
    np.testing.assert_allclose(shares, probs, atol=2e-4)
    assert not shares[probs == 0].any()
    np.testing.assert_allclose(env.gaps, (probs @ values).max() - probs @ values, atol=1e-6)
    np.testing.assert_array_equal(jax.jit(env.pull)(Round(1, bits), jnp.full(10_000, 2)), drawn[2])


def test_beta_arms_have_their_distributions(rng):
    env, round = online.Beta(rewards=[0.2, 0.75], concentration=[3, 8]), random_round(rng, 2)
    pulled = jax.jit(env.pull)(round, jnp.ones(50_000, int))
    for losses, shapes in zip(
        [*jax.jit(env.draw)(round), pulled], [(0.6, 2.4), (6, 2), (6, 2)], strict=True
    ):
        assert (
            stats.kstest(np.asarray(losses, float), stats.beta(*shapes[::-1]).cdf).statistic < 0.01
        )
    assert env.gaps.tolist() == pytest.approx([0.55, 0])


@pytest.mark.parametrize(
    ("options", "second_arm"),
    [
        ({"starts": [1, 3, 7]}, [0, 0, 1, 1, 1, 1, 0.25, 0.25]),
        ({"starts": [1, 3, 7], "gradual": True}, [0, 0.5, 1, 0.8125, 0.625, 0.4375, 0.25, 0.25]),
        ({}, [0, 1, 0.25]),
    ],
)
@pytest.mark.exhaustive
def test_changing_means_give_dynamic_pseudo_regret(options, second_arm):
    env, means = online.Changing(rewards=[[0.5, 0], [0.5, 1], [0.5, 0.25]], **options), second_arm
    runs = simulate(KEY, Scripted(lambda t: 1), env, horizon=len(means), num_runs=4000, log=True)
    np.testing.assert_allclose(runs.log.rewards.mean(0), means, atol=0.03)
    np.testing.assert_allclose(runs.pseudo_regret[0], (np.maximum(means, 0.5) - means).cumsum())


@pytest.mark.parametrize("shape", [(3,), (50, 3)])
@pytest.mark.exhaustive
def test_regret_is_against_the_best_expert(shape, rng):
    losses, advice = rng.random((50, 4)), rng.dirichlet(np.ones(4), shape)
    env = online.Experts(LossMatrix(losses=losses), advice=advice)
    runs = simulate(KEY, PerRun(online.Exp4(3)), env, horizon=50, num_runs=2, log=True)
    best = (advice * losses[:, None]).sum(-1).cumsum(0).min(1)
    np.testing.assert_allclose(runs.regret, (1 - runs.log.rewards).cumsum(1) - best, atol=2e-5)


class SlotMachine:
    """Can show only one arm's loss."""

    num_arms = 2

    def num_words(self, num_arms):
        return 0

    def pull(self, round, arm):
        return arm


def test_an_environment_may_only_pull():
    assert simulate(KEY, online.Decoupled(), SlotMachine(), horizon=100).counts[0, 0] >= 98


TWO_ARMS = Bernoulli(rewards=[0.5, 0.4])


@pytest.mark.parametrize(
    ("policy", "env", "message"),
    [
        (online.Hedge(), SlotMachine(), "since Hedge needs full feedback, but a SlotMachine"),
        (online.Exp4(2), TWO_ARMS, r"Exp4 needs advice of shape \[experts, arms\] = \(2, 2\)"),
        (online.Doubling(online.Exp4(2)), TWO_ARMS, "but has None"),
        (online.Exp4(3), online.Experts(TWO_ARMS, advice=np.eye(2)), r"but has shape \(2, 2\)"),
        (online.OneKnownArm(), Bernoulli(rewards=[0, 0, 1]), "needs 2 arms, but has 3"),
        (UCB1(), online.Experts(TWO_ARMS, advice=[np.eye(2)] * 5), "horizon .* from 1 to 5"),
        (UCB1(), online.Changing(losses=[[0, 1]] * 5), "horizon .* from 1 to 5"),
    ],
)
def test_a_mismatched_pair_is_refused(policy, env, message):
    with pytest.raises(ValueError, match=message):
        simulate(KEY, policy, env, horizon=10)
