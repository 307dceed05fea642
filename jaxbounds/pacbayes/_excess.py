"""The bound of one stage of Recursive PAC-Bayes, through its excess loss.

For any losses ℓ and ℓ′ in [0, 1], and any γ,

    ℓ − γℓ′ = −γ + γ·(1 − (1 − ℓ)ℓ′) + (1 − γ)·ℓ + γ·ℓ(1 − ℓ′).

For the zero-one loss, the three segments are those of split-kl at the knots −γ, 0, 1 − γ and 1.
For any loss they lie in [0, 1] and do not involve γ, so bounds on their means serve every γ in
[0, 1] at once. They are linear in ℓ′, which may therefore be an average over the earlier posterior.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from jaxbounds._numerics.floats import HostArray, Numeric, own_rounding
from jaxbounds.certificate import Certificate
from jaxbounds.extend._bound import Bound, BoundLike
from jaxbounds.pacbayes._bounds import kl_upper
from jaxbounds.pacbayes._terms import certify_terms

_SUM_ERROR = 64 * math.ulp(1)  # of a pairwise mean of products in [0, 1]


class Losses(NamedTuple):
    """A posterior's average loss on each example, scaled to [0, 1].

    Attributes:
        values: In float64, `[n]`.
        error: A bound on the rounding error of each.
        num_draws: How many independent hypotheses they were estimated from, or None if exact.
    """

    values: HostArray
    error: float
    num_draws: int | None = None


def scaling_error(losses: Numeric, limits: tuple[float, float]) -> float:
    """Bounds the error of moving losses to the scale [0, 1], and of holding them in their dtype."""
    low, high = limits
    return (own_rounding(losses) + 4 * math.ulp(1)) * (abs(low) + abs(high)) / (high - low)


def segments(losses: Numeric, previous: Numeric) -> tuple[Numeric, Numeric, Numeric]:
    """Returns the three segments of the excess loss, for arrays that broadcast."""
    return 1 - (1 - losses) * previous, losses, losses * (1 - previous)


def segment_weights(gamma: Numeric) -> tuple[Numeric, Numeric, Numeric]:
    """Returns the factor of each segment."""
    return gamma, 1 - gamma, gamma


def certify_losses(
    losses: Losses, kl: float, delta: float, bound: BoundLike = kl_upper
) -> Certificate:
    """Certifies their expectation, on the scale [0, 1]."""
    sign = 1 if Bound.of(bound).side == "upper" else -1
    risk = np.clip(losses.values.mean() + sign * (losses.error + _SUM_ERROR), 0, 1)
    n, num_draws = len(losses.values), losses.num_draws
    return certify_terms(
        risk, kl=kl, n=n, delta=delta, bound=bound, range=(0, 1), num_draws=num_draws
    )


def segment_losses(losses: Losses, previous: Losses) -> list[Losses]:
    """Pairs a stage's losses with those of the stage before, on the examples that both have."""
    shared = previous.values[len(previous.values) - len(losses.values) :]
    errors = losses.error + previous.error, losses.error, losses.error + previous.error
    parts = zip(segments(losses.values, shared), errors, strict=True)
    return [Losses(values, error, losses.num_draws) for values, error in parts]


def excess_upper(uppers: list[Fraction], gamma: Fraction) -> Fraction:
    """Combines bounds on the three segments into one on L(π_t) − γ·L(π_{t−1})."""
    return sum((w * x for w, x in zip(segment_weights(gamma), uppers, strict=True)), -gamma)


def rounded_up(value: Fraction) -> float:
    """Returns the least float that is no less."""
    return float(value) if float(value) >= value else float(np.nextafter(float(value), math.inf))
