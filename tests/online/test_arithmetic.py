"""The fast forms that the policies compute with, against slow and sure ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbounds import online
from jaxbounds.online import _arms, _elementary
from jaxbounds.online._policies.index import IndexState
from jaxbounds.online._tally import Tally

EPS = np.finfo(np.float32).eps


def test_the_elementary_functions_are_right_to_an_epsilon_or_two(rng):
    x = np.float32(10 ** np.concatenate([rng.uniform(-37, 37, 2000), rng.uniform(-1, 1, 2000)]))
    np.testing.assert_allclose(jax.jit(_elementary.log)(x), np.log(x, dtype=float), rtol=2 * EPS)
    x = np.float32([*x, *-x[x < 1]])
    np.testing.assert_allclose(
        jax.jit(_elementary.log1p)(x), np.log1p(x, dtype=float), rtol=3 * EPS
    )
    x = np.float32(np.linspace(-np.pi / 2, np.pi / 2, 1001))
    expected = np.cos(x, dtype=float), np.sin(x, dtype=float)
    np.testing.assert_allclose(jax.jit(_elementary.cos_and_sin)(x), expected, atol=2 * EPS, rtol=0)


@pytest.mark.parametrize("shape", [(1, 3), (5,), (7, 50)])
def test_the_order_of_words_is_that_of_a_stable_sort(shape, rng):
    words = rng.choice(np.uint32([0, 1, 2**31, 2**32 - 1]), shape)
    np.testing.assert_array_equal(jax.jit(_arms.order)(words), words.argsort(0, kind="stable"))


def bisected_odds(rewards, losses, level):
    """Bisects on the logit in extended precision, where kl needs no care."""
    plays, low = rewards + losses, np.log(np.maximum(rewards, 1e-30) / losses)
    start, high = np.where(rewards > 0, low, -60), np.full_like(low, 120)

    def cost(logit):
        return rewards * np.log1p(np.exp(-logit)) + losses * np.log1p(np.exp(logit))

    least = rewards * np.log1p(losses / np.maximum(rewards, 1e-30)) - losses * np.log(
        losses / plays
    )
    least = np.where(rewards > 0, least, 0)
    for _ in range(70):
        middle = (start + high) / 2
        outside = cost(middle) - least > level
        start, high = np.where(outside, start, middle), np.where(outside, middle, high)
    return np.exp(high)


@pytest.mark.parametrize("t", [2, 1000, 2**31 - 1])
def test_the_index_of_klucb_is_the_odds_of_the_kl_inverse(t, rng):
    plays = np.int32(10 ** rng.uniform(0, 9.3, 5000))
    rare = np.int32(plays * 10 ** (rng.uniform(-1, 0, 5000) * rng.choice([1, 9], 5000)))
    whole = np.where(rng.random(5000) < 0.5, rare, plays - rare).astype(np.int32)
    fraction = np.int32(
        rng.integers(2**30, size=5000) * (whole < plays) * rng.integers(2, size=5000)
    )
    state = IndexState(plays * 0, plays, Tally(whole, fraction))
    index = np.asarray(jax.jit(online.KLUCB().index)(state, jnp.int32(t)))

    losses = whole + np.longdouble(fraction) / 2**30
    assert (index[losses == 0] == np.finfo(np.float32).max).all()
    assert np.isfinite(index).all()
    kept = 59 * losses > np.log(t)
    assert (index[~kept] > 1e25).all()
    rewards = np.longdouble(np.asarray(state.rewards()))[kept]
    expected = bisected_odds(rewards, losses[kept], np.log(t))
    # The odds grow as exp(level/losses), which magnifies the rounding of that ratio.
    errors = abs(index[kept] / expected - 1) / np.maximum(np.log(t) / losses[kept], 1)
    assert errors.max() < 8 * EPS
