"""The arguments of regret bounds, and their rounding."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.domains import POSITIVE, PROBABILITY, size_from
from jaxbounds._numerics.floats import Toward, nudge, num_levels, total

ARM_VALUES = PROBABILITY.but(min_length=1, axis="arm")
HORIZON = size_from(1)
NUM_CHOICES = size_from(2)
RATE = POSITIVE
# Enough for the longest formula here, whose terms all have one sign.
_EPSILONS = 16


def up(value: Array) -> Array:
    """Rounds an upper bound outward."""
    return nudge(value, Toward.UP, _EPSILONS)


def down(value: Array) -> Array:
    """Rounds a lower bound outward."""
    return nudge(value, Toward.DOWN, _EPSILONS)


def count_arms(gaps: Array) -> Array:
    """Returns K, `[..., 1]`. If no gap is 0, the best arm was left out and is added."""
    return gaps.shape[-1] + (gaps > 0).all(-1, keepdims=True).astype(gaps.dtype)


def over_worse_arms(gaps: Array, term: Callable[[Array], Array], side: Toward = Toward.UP) -> Array:
    """Sums `term(gap)` over the positive gaps on the last axis, and rounds outward."""
    worse = gaps > 0
    terms = jnp.where(worse, term(jnp.where(worse, gaps, 1)), 0)
    return nudge(total(terms), side, _EPSILONS + num_levels(gaps))
