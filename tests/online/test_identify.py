import jax
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds.online import Bernoulli, Gaussian, identify
from tests.oracles import within_delta

KEY = jax.random.key(0)
SPREAD = Bernoulli(rewards=np.linspace(0.1, 0.9, 10))


class Cycles:
    """Gives each of two arms a fixed sequence of rewards, when they are sampled in turn."""

    num_arms, rewards = 2, np.float32([[0.9, 0.6, 1], [0.1, 0.5, 0.7]])

    def num_words(self, num_arms):
        return 0

    def draw(self, round):
        return 1 - jax.numpy.asarray(self.rewards)[:, (round.t - 1) // 2 % 3, None]


class LuckyStart(Cycles):
    """The worse arm wins its first 50 samples, which lifts its lower end above the other's mean."""

    def draw(self, round):
        return jax.numpy.array([[0.2], [round.t > 100]])


@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_an_end_that_later_samples_refute_is_dropped():
    found = identify(KEY, LuckyStart(), delta=0.1, method="uniform", budget=1000)
    assert (found.arm, found.stopped) == (0, True)


def by_kl(rewards):
    return np.asarray(jb.concentration.kl_sequence(rewards, delta=0.05))


def by_normal_mixture(rewards):
    n = np.arange(1, rewards.shape[1] + 1)
    radius = 0.5 * np.sqrt((n + 1) * np.log((n + 1) / 0.05**2)) / n
    return rewards.cumsum(1) / n + np.multiply.outer([-1, 1], radius)[:, None]


@pytest.mark.unoptimised
@pytest.mark.parametrize(
    ("sigma", "intervals"),
    [(None, by_kl), pytest.param(0.5, by_normal_mixture, marks=pytest.mark.exhaustive)],
)
def test_a_run_stops_as_soon_as_the_confidence_sequences_part(sigma, intervals):
    found = identify(KEY, Cycles(), delta=0.1, epsilon=0.02, method="uniform", sigma=sigma)
    lower, upper = intervals(np.tile(Cycles.rewards, 100))
    lead = np.maximum.accumulate(lower[0]) - np.minimum.accumulate(upper[1])
    pairs = np.argmax(lead >= -0.02) + 1
    assert found.arm == 0
    assert found.num_samples == found.counts.sum() in (2 * pairs - 1, 2 * pairs)


@pytest.mark.parametrize("method", ["lucb", "top_two", "elimination"])
@pytest.mark.exhaustive
def test_each_method_needs_under_half_the_samples_of_uniform_sampling(method):
    found, uniform = (
        identify(KEY, SPREAD, delta=0.05, method=x, num_runs=64) for x in (method, "uniform")
    )
    assert (found.stopped & (found.arm == 9)).all()
    assert len(np.unique(found.num_samples)) > 32
    assert found.num_samples.mean() < uniform.num_samples.mean() / 2


@pytest.mark.parametrize(
    "env", [Bernoulli(rewards=[0.5, 0.19, 0.19]), Gaussian(rewards=[7, 6.69, 6.69], sigma=0.5)]
)
@pytest.mark.exhaustive
def test_the_error_rate_is_at_most_delta_where_the_rivals_are_just_too_poor(env):
    found = identify(KEY, env, delta=0.5, epsilon=0.3, num_runs=10_000)
    assert found.stopped.all()
    assert (found.arm != 0).any()
    assert within_delta(found.arm != 0, 0.5)


@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_halving_spends_its_budget_on_the_better_arms():
    env = jb.online.Discrete(rewards=[[0.2], [0.9], [0.4], [0.5], [0.1]])
    found = identify(KEY, env, budget=90)
    assert found.counts.tolist() == [[6, 31, 16, 31, 6]]
    assert (found.arm, found.num_samples, found.stopped) == (1, 90, True)


@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_a_run_does_not_depend_on_the_others_and_a_budget_cuts_it_short(tmp_path):
    def search(key=KEY, **options):
        return identify(key, Bernoulli(rewards=[0.8, 0.3]), delta=0.1, num_runs=128, **options)

    whole, cut = search(), search(budget=60)
    assert 0 < cut.stopped.mean() < 1
    np.testing.assert_array_equal(cut.stopped, whole.num_samples <= 60)
    np.testing.assert_array_equal(cut.num_samples, whole.num_samples.clip(0, 60))
    for again in jax.jit(search)(KEY), *(search(checkpoint=tmp_path / "c") for _ in range(2)):
        jax.tree.map(np.testing.assert_array_equal, again, whole)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (SPREAD, {}, "give budget= and no delta="),
        (SPREAD, {"delta": 0.1, "method": "halving"}, "give budget= and no delta="),
        (SPREAD, {"budget": 39}, "budget must be at least 40"),
        (SPREAD, {"budget": 99, "epsilon": 0.1}, "give delta="),
        (Gaussian(rewards=[0, 1], sigma=[1, 3]), {"delta": 0.1, "sigma": 1}, "arm 1.*at least 3,"),
        # A Bernoulli(0.1) has a standard deviation of 0.3, and √(0.4 / ln 9) as its parameter.
        (SPREAD, {"delta": 0.1, "sigma": 0.4}, "sigma is 0.4 for arm 0; expected at least 0.42667"),
        (SPREAD, {"delta": 1}, "delta must be"),
        (jb.online.LossMatrix(losses=[[0, 1]]), {"delta": 0.1}, "must have fixed means"),
        (jb.online.Linear(np.eye(2)), {"delta": 0.1, "sigma": 1}, "a Linear has contexts"),
        (type("Wide", (Cycles,), {"has_own_scale": True})(), {"delta": 0.1}, "give sigma="),
    ],
)
def test_bad_requests_are_refused(env, options, message):
    with pytest.raises(ValueError, match=message):
        identify(KEY, env, **options)
