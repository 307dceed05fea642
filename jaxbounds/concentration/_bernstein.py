"""Bernstein's inequality, for a known variance."""

from jax import Array

from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, IN_RANGE, POSITIVE, RANGE, SAMPLE_SIZE
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric, Toward, deviate
from jaxbounds._numerics.ranges import width
from jaxbounds._numerics.special import root
from jaxbounds.extend._formula import formula


def bernstein_upper(
    mean: Numeric,
    *,
    variance: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric | None = None,
    max_deviation: Numeric | None = None,
) -> Array:
    """Bounds an expectation from above, given the variance (Bernstein 1924).

        μ ≤ mean + √(2·variance·ln(1/δ)/n) + b·ln(1/δ)/(3n)

    The samples must be independent, and lie at most b below their expectation. The variance must
    be known beforehand: for an estimate, use `empirical_bernstein_upper`.

    Args:
        mean: The sample mean, `[...]`.
        variance: The true variance of one sample, or more, `[...]`.
        n: The sample size, `[...]`.
        delta: The failure probability, `[...]`.
        range: (low, high), `[..., 2]`, whose width serves as b. By default, (0, 1).
        max_deviation: b itself, `[...]`. The samples then need no range.

    Example:
        >>> bound = jb.concentration.bernstein_upper(0.1, variance=0.01, n=1000, delta=0.05)
        >>> print(f"{bound:.4f}")
        0.1087
    """
    limits = (0, 1) if range is None and max_deviation is None else range
    return _bernstein(mean, variance, n, delta, Toward.UP, limits, max_deviation)


def bernstein_lower(
    mean: Numeric,
    *,
    variance: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric | None = None,
    max_deviation: Numeric | None = None,
) -> Array:
    """Mirrors `bernstein_upper`, for samples that lie at most b above their expectation.

    Example:
        >>> bound = jb.concentration.bernstein_lower(0.1, variance=0.01, n=1000, delta=0.05)
        >>> print(f"{bound:.4f}")
        0.0913
    """
    limits = (0, 1) if range is None and max_deviation is None else range
    return _bernstein(mean, variance, n, delta, Toward.DOWN, limits, max_deviation)


@formula(
    mean=IN_RANGE,
    variance=FINITE_NON_NEGATIVE.up,
    n=SAMPLE_SIZE,
    delta=DELTA,
    range=RANGE,
    max_deviation=POSITIVE.up.but(sets_dtype=False),
)
def _bernstein(
    mean: Numeric,
    variance: Numeric,
    n: Numeric,
    delta: Numeric,
    side: Toward,
    range: Numeric = None,
    max_deviation: Numeric = None,
) -> Array:
    budget = delta.budget(n)
    scale = width(range) if max_deviation is None else max_deviation
    return deviate(mean, root(variance) * xp.sqrt(2 * budget) + scale * budget / 3, side)
