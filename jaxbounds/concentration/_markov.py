"""Inequalities that need only a moment or two."""

from typing import Literal

from jax import Array

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import FINITE, FINITE_NON_NEGATIVE, POSITIVE, SAMPLE_SIZE
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric, Toward, deviate, nudge
from jaxbounds._numerics.special import over_square, root
from jaxbounds.extend._formula import formula

_TAIL = {"variance": FINITE_NON_NEGATIVE.up, "radius": POSITIVE.down, "n": SAMPLE_SIZE}
_BOUND = {"mean": FINITE, "variance": FINITE_NON_NEGATIVE.up, "n": SAMPLE_SIZE, "delta": DELTA}


@formula(threshold=POSITIVE.down, moment=FINITE_NON_NEGATIVE.up)
def markov_tail(threshold: Numeric, *, moment: Numeric, order: Literal[1, 2] = 1) -> Array:
    """Bounds the probability that a variable reaches a threshold, by Markov's inequality.

        P(X ≥ threshold) ≤ E[X^order]/threshold^order

    The first order needs X ≥ 0.

    Args:
        threshold: Above 0, `[...]`.
        moment: The true E[X], or E[X²] for the second order, `[...]`.
        order: 1 or 2.

    Example:
        >>> print(f"{jb.concentration.markov_tail(8, moment=5):.3f}")
        0.625
        >>> print(f"{jb.concentration.markov_tail(8, moment=27.5, order=2):.3f}")
        0.430
    """
    return _tail(moment / threshold if order == 1 else over_square(moment, threshold), moment)


@formula(**_TAIL)
def chebyshev_tail(radius: Numeric, *, variance: Numeric, n: Numeric = 1) -> Array:
    """Bounds the probability that a mean strays by `radius` either way (Chebyshev).

        P(|mean − μ| ≥ radius) ≤ variance/(n·radius²)

    Args:
        radius: Above 0, `[...]`.
        variance: The true variance of one sample, or more, `[...]`.
        n: The number of samples, which need only be uncorrelated, `[...]`.

    Example:
        >>> print(f"{jb.concentration.chebyshev_tail(0.1, variance=0.25, n=100):.2f}")
        0.25
    """
    return _tail(over_square(variance, xp.sqrt(n) * radius), variance)


@formula(**_TAIL)
def cantelli_tail(radius: Numeric, *, variance: Numeric, n: Numeric = 1) -> Array:
    """Bounds one tail, on either side, where `chebyshev_tail` bounds both (Cantelli 1928).

        P(mean − μ ≥ radius) ≤ variance/(variance + n·radius²)

    Example:
        >>> print(f"{jb.concentration.cantelli_tail(0.1, variance=0.25, n=100):.2f}")
        0.20
    """
    ratio = xp.minimum(over_square(variance, xp.sqrt(n) * radius), 2.0**64)
    return _tail(ratio / (1 + ratio), variance)


@formula(**_BOUND)
def chebyshev_interval(
    mean: Numeric, *, variance: Numeric, n: Numeric, delta: Numeric
) -> tuple[Array, Array]:
    """Returns lower and upper bounds that hold together, by solving `chebyshev_tail`.

        |mean − μ| ≤ √(variance/(n·δ))

    The samples may be unbounded. The variance must be known, not estimated.

    Example:
        >>> lower, upper = jb.concentration.chebyshev_interval(3, variance=4, n=100, delta=0.04)
        >>> print(f"{lower:.2f} {upper:.2f}")
        2.00 4.00
    """
    radius = _radius(variance, n, delta, 1)
    return deviate(mean, radius, Toward.DOWN), deviate(mean, radius, Toward.UP)


@formula(**_BOUND)
def cantelli_upper(mean: Numeric, *, variance: Numeric, n: Numeric, delta: Numeric) -> Array:
    """Bounds an expectation from above, by solving `cantelli_tail`.

        μ ≤ mean + √(variance·(1 − δ)/(n·δ))

    The samples may be unbounded. The variance must be known, not estimated.

    Example:
        >>> print(f"{jb.concentration.cantelli_upper(3, variance=4, n=100, delta=0.1):.2f}")
        3.60
    """
    return deviate(mean, _radius(variance, n, delta, delta.confidence), Toward.UP)


@formula(**_BOUND)
def cantelli_lower(mean: Numeric, *, variance: Numeric, n: Numeric, delta: Numeric) -> Array:
    """Bounds an expectation from below; the mirror image of `cantelli_upper`.

    Example:
        >>> print(f"{jb.concentration.cantelli_lower(3, variance=4, n=100, delta=0.1):.2f}")
        2.40
    """
    return deviate(mean, _radius(variance, n, delta, delta.confidence), Toward.DOWN)


def _tail(probability: Array, moment: Array) -> Array:
    underflow = xp.where(moment > 0, xp.finfo(moment.dtype).tiny, 0)
    return nudge(probability, Toward.UP, 13) + underflow


def _radius(variance: Array, n: Array, delta: Delta, factor: Array | int) -> Array:
    # A traced δ has its logarithm taken on the device, an ulp either way, and exp magnifies that.
    level = xp.where(variance > 0, nudge(delta.log_inverse, Toward.UP, 2), 0)
    return nudge(root(variance) * xp.sqrt(factor / n) * xp.exp(level / 2), Toward.UP, 4)
