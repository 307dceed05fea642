"""Gaussian arms, policies that forget, and late feedback, beside their definitions."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxbounds import offline, online
from jaxbounds.online import Agent, Delayed, Gaussian, simulate
from tests.online.policies import environment, sequence

pytestmark = pytest.mark.unoptimised

KEY, T = jax.random.key(0), 200
MEANS = np.array([-300, -310, -320])
ARMS, ROUNDS = Gaussian(rewards=MEANS, sigma=20), np.arange(1, T + 1)
# How much round s counts in the choice of round t, `[t, s]`.
AGE = ROUNDS[:, None] - ROUNDS
PAST = 1.0 * (AGE > 0)
DISCOUNTED = PAST * 0.9 ** (AGE - 1.0)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("policy", "memory", "clock"),
    [
        (online.GaussianUCB(20, c=0.5), PAST, ROUNDS),
        slow(online.DiscountedUCB(0.9, c=800), DISCOUNTED, DISCOUNTED.sum(1)),
        slow(online.SlidingWindowUCB(17, c=800), PAST * (AGE <= 17), ROUNDS.clip(0, 17)),
        slow(
            Delayed(online.UCB1(800), 4, batch=5),
            1.0 * ((ROUNDS[:, None] - 1) // 5 * 5 - 4 >= ROUNDS),
            ROUNDS,
        ),
    ],
    ids=["gaussian", "discounted", "window", "delayed"],
)
def test_each_choice_has_the_highest_index_on_what_is_remembered(policy, memory, clock):
    runs = simulate(KEY, policy, ARMS, horizon=T, num_runs=2, log=True)
    for actions, rewards, regret in zip(*runs.log[:2], runs.pseudo_regret[:, -1], strict=True):
        played = np.eye(3)[actions]
        counts, sums = memory @ played, memory @ (played * np.float64(rewards)[:, None])
        with np.errstate(all="ignore"):
            index = sums / counts + np.sqrt(800 * np.log(clock)[:, None] / counts)
        index[counts == 0] = np.inf
        assert (index[ROUNDS - 1, actions] >= index.max(1) - 1e-3).all()
        assert regret == (MEANS[0] - MEANS[actions]).sum()
        assert stats.kstest(rewards - MEANS[actions], stats.norm(0, 20).cdf).pvalue > 0.001


@pytest.mark.exhaustive
def test_gaussian_thompson_draws_from_the_posterior():
    @jax.jit
    @jax.vmap
    def choose(key):
        agent = Agent(key, online.GaussianThompson(10), num_arms=2)
        for arm, reward in (0, 100), (0, 110), (1, 97):
            agent = agent.update(online.Choice(arm), reward=reward)
        return agent.act()

    arms, propensities = map(np.asarray, choose(jax.random.split(KEY, 2000)))
    chance = stats.norm.cdf(8 / np.sqrt(100 / 2 + 100))
    assert stats.binomtest((arms == 0).sum(), 2000, chance).pvalue > 0.001
    assert propensities[arms == 0].mean() == pytest.approx(chance, abs=0.005)


@pytest.mark.exhaustive
def test_a_late_loss_is_weighted_by_the_probability_of_its_own_round():
    losses, _ = sequence("Exp3", T)
    policy = Delayed(online.Exp3(rate=0.05), 6)
    log = simulate(KEY, policy, environment(losses, None), horizon=T, log=True).log
    actions, rewards, chances = (np.asarray(x[0]) for x in log)
    weights = np.exp(-0.05 * (AGE > 6) @ (np.eye(4)[actions] * ((1 - rewards) / chances)[:, None]))
    np.testing.assert_allclose(chances, weights[ROUNDS - 1, actions] / weights.sum(1), rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gaussian(rewards=[0, np.inf]), r"rewards\[1\] is inf"),
        (lambda: Gaussian(rewards=[0, 1], sigma=[1, 1, 1]), "sigma must"),
        (lambda: simulate(KEY, online.Thompson(), ARMS, horizon=1), "such as GaussianThompson"),
        (lambda: online.DiscountedUCB(1), "discount must be"),
        (lambda: online.SlidingWindowUCB(0), "window must be"),
        (lambda: Delayed(online.UCB1(), -1), "delay must be"),
        (lambda: Delayed(online.Decoupled(), 1), "policy.feedback must be"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.exhaustive
def test_gaussian_thompson_spreads_a_batch_and_its_log_can_be_clipped():
    runs = simulate(KEY, Delayed(online.GaussianThompson(20), batch=T), ARMS, horizon=T, log=True)
    assert stats.chisquare(runs.counts[0]).pvalue > 0.001
    rewards = offline.Log.from_runs(runs, range=(-350, -250)).rewards
    np.testing.assert_allclose(rewards, (runs.log.rewards[0] / 100 + 3.5).clip(0, 1), atol=1e-6)
