import jax
import numpy as np
import pytest
from scipy import stats

from jaxbounds import online
from jaxbounds.online import Round, _beta

pytestmark = pytest.mark.exhaustive

DRAWS = 400_000
# Wilson and Hilferty's approximation, which is the proposal, is off by 0.005 or more at shape 1.
TOLERANCE = 1.95 / np.sqrt(DRAWS)


@pytest.fixture
def bits(rng):
    return rng.integers(2**32, size=(2, DRAWS), dtype=np.uint32)


def test_gammas_have_their_distribution_and_are_independent(bits):
    shapes = np.float32([1, 1, 2, 3.5, 30, 1e3, 1e5, 2e7])
    draws = np.asarray(jax.jit(_beta.gammas)(bits, np.tile(shapes[:, None], DRAWS)), float)
    levels = stats.gamma.cdf(draws, shapes[:, None].astype(float))
    assert stats.kstest(levels, "uniform", axis=1).statistic.max() < TOLERANCE
    for tail in (levels < 1e-3, levels > 1 - 1e-3):
        assert abs(tail.sum(1) - DRAWS / 1000).max() < 4 * np.sqrt(DRAWS / 1000)
    assert abs(np.corrcoef(levels) - np.eye(len(shapes))).max() < 4 / np.sqrt(DRAWS)


def test_betas_have_their_distribution(bits):
    shapes = np.float32([(1, 1), (0.5, 0.5), (0.1, 3), (1, 500), (7, 3), (1e6, 2e6)]).T[..., None]
    draws = np.asarray(jax.jit(_beta.betas)(bits, np.tile(shapes, DRAWS)), float)
    levels = stats.beta.cdf(draws, *shapes.astype(float))
    assert stats.kstest(levels, "uniform", axis=1).statistic.max() < TOLERANCE


def test_a_draw_does_not_depend_on_other_runs(bits):
    shapes, gammas = np.ones((3, 2000), np.float32), jax.jit(_beta.gammas)
    np.testing.assert_array_equal(
        gammas(bits[:, :2000], shapes)[:, 5], gammas(bits[:, 5], shapes[:, 5])
    )


def test_a_pair_of_proposals_gives_a_beta_variable(bits):
    a, b = np.float32([(1, 1), (1, 2), (3, 1), (1, 500), (20, 30), (1e6, 2e6)]).T[..., None]
    odds = np.asarray(jax.jit(_beta._propose_odds)(a - 1 / 3, b - 1 / 3, tuple(bits)), float)
    for row, *shapes in zip(odds, a.astype(float), b.astype(float), strict=True):
        levels = stats.betaprime.cdf(row[row > 0], *shapes)
        assert len(levels) > 0.89 * DRAWS
        assert stats.kstest(levels, "uniform").statistic < TOLERANCE
        for tail in (levels < 1e-3, levels > 1 - 1e-3):
            assert abs(tail.sum() - len(levels) / 1000) < 4 * np.sqrt(DRAWS / 1000)


def largest(bits, a, b):
    labels = np.arange(len(a), dtype=np.int32)[::-1].reshape(-1, *[1] * (bits.ndim - 1))
    arrays = (
        np.broadcast_to(x.reshape(labels.shape), (len(a), *bits.shape[1:])) for x in (a, b, labels)
    )
    return len(a) - 1 - np.asarray(jax.jit(_beta.largest)(Round(1, bits), *arrays))


@pytest.mark.parametrize("num_arms", [2, 37])
def test_each_arm_is_the_largest_as_often_as_it_should_be(num_arms, bits, rng):
    a, b = np.float32(rng.choice([1, 1, 2, 6], (2, num_arms)))  # where most proposals fail
    x = (np.arange(20_000)[:, None] + 0.5) / 20_000
    below = stats.beta.cdf(x, a.astype(float), b.astype(float))
    chances = (stats.beta.pdf(x, a, b) * below.prod(1, keepdims=True) / below).mean(0)
    arms = largest(bits, a, b)
    errors = np.bincount(arms, minlength=num_arms) - DRAWS * chances
    assert (abs(errors) <= 4 * np.sqrt(DRAWS * chances) + 1).all()
    assert [largest(bits[:, run], a, b) for run in range(30)] == arms[:30].tolist()


@pytest.mark.unoptimised
def test_bad_input_does_not_keep_thompson_sampling_drawing_for_ever():
    class Doubled(online.Bernoulli):
        def pull(self, round, arm):
            return 2 * super().pull(round, arm)

    key, policy = jax.random.key(0), online.Thompson()
    with pytest.raises(ValueError, match="losses in"):
        online.simulate(key, policy, Doubled(rewards=[0, 0]), horizon=9)
    agent = online.Agent(key, policy, num_arms=2)
    broken = jax.jit(lambda reward: agent.update(agent.act(), reward=reward))(np.nan)
    assert broken.act().arm == -1
