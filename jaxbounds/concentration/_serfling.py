"""Serfling's inequality, for sampling without replacement."""

from jax import Array

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import IN_RANGE, RANGE, SAMPLE_SIZE
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric, Toward, count_rounding, deviate
from jaxbounds._numerics.ranges import width
from jaxbounds.extend._formula import formula

_DOMAINS = {
    "mean": IN_RANGE,
    "n": SAMPLE_SIZE.given("from 1 to the population", lambda n, size: n <= size, "population"),
    "population": SAMPLE_SIZE,
    "delta": DELTA,
    "range": RANGE,
}


@formula(**_DOMAINS)
def serfling_upper(
    mean: Numeric, *, n: Numeric, population: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> Array:
    """Bounds a population's mean from above, from draws without replacement (Serfling 1974).

        μ ≤ mean + (high − low)·√((1 − (n − 1)/N)·ln(1/δ)/(2n))

    `hoeffding_upper` and `kl_upper` hold for such draws too. This gains on the first as the sample
    exhausts the population; the second is still tighter near the ends of the range.

    Args:
        mean: The sample mean, `[...]`.
        n: The number of draws, each uniform over those left, `[...]`.
        population: N, the number of values to draw from, `[...]`.
        delta: The failure probability, `[...]`.
        range: (low, high), `[..., 2]`.

    Example:
        >>> print(f"{jb.concentration.serfling_upper(0.5, n=900, population=1000, delta=0.01):.4f}")
        0.5161
    """
    return deviate(mean, _radius(n, population, delta, range), Toward.UP)


@formula(**_DOMAINS)
def serfling_lower(
    mean: Numeric, *, n: Numeric, population: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> Array:
    """Bounds a population's mean from below; the mirror image of `serfling_upper`.

    Example:
        >>> print(f"{jb.concentration.serfling_lower(0.5, n=900, population=1000, delta=0.01):.4f}")
        0.4839
    """
    return deviate(mean, _radius(n, population, delta, range), Toward.DOWN)


def _radius(n: Array, population: Array, delta: Delta, limits: Array) -> Array:
    unseen = population - n + 1 + count_rounding(population)
    return width(limits) * xp.sqrt(unseen / population) * xp.sqrt(delta.budget(n) / 2)
