"""Closed forms that lie outside the kl inverses. Each takes (p, budget, side)."""

from collections.abc import Callable

from jax import Array

from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Toward, deviate, nudge
from jaxbounds._numerics.ranges import from_unit, to_unit
from jaxbounds._numerics.special import root

Relaxation = Callable[[Array, Array, Toward], Array]


def pinsker(p: Array, budget: Array, side: Toward) -> Array:
    """Returns p ± √(budget/2)."""
    return deviate(p, root(budget) * 0.5**0.5, side)


def refined_pinsker(p: Array, budget: Array, side: Toward) -> Array:
    """Returns p + √(2·p·budget) + 2·budget, or p − √(2·p·budget)."""
    slack = root(2 * p) * root(xp.where(p > 0, budget, 1))  # not 0·∞
    return deviate(p, slack + 2 * budget if side == Toward.UP else slack, side)


def quadratic(p: Array, budget: Array, side: Toward) -> Array:
    """Returns p + budget + √(2·p·budget + budget²). Below, it is `refined_pinsker`."""
    if side == Toward.DOWN:
        return refined_pinsker(p, budget, side)
    return nudge(p + budget + root(budget) * root(2 * p + budget), side, 4)


def in_range(relax: Relaxation, mean: Array, budget: Array, limits: Array, side: Toward) -> Array:
    """Applies a relaxation to the mean of a variable in a range."""
    return from_unit(relax(to_unit(mean, limits, side), budget, side), limits, side)
