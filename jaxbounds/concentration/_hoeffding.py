"""Hoeffding's inequality."""

from jax import Array

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, IN_RANGE, POSITIVE, RANGE, SAMPLE_SIZE
from jaxbounds._numerics.arrays import lax, xp
from jaxbounds._numerics.floats import Numeric, Toward, ceiling, deviate, nudge
from jaxbounds._numerics.ranges import width as width_of
from jaxbounds._numerics.samples import Sample
from jaxbounds._numerics.special import positive
from jaxbounds.extend._formula import formula


@formula(mean=IN_RANGE.up, n=SAMPLE_SIZE, delta=DELTA, range=RANGE)
def hoeffding_upper(mean: Numeric, *, n: Numeric, delta: Numeric, range: Numeric = (0, 1)) -> Array:
    """Bounds an expectation from above with probability at least 1 − delta (Hoeffding 1963).

        μ ≤ mean + (high − low)·√(ln(1/δ)/(2n))

    The samples must be independent, or drawn without replacement, and lie in a range fixed
    beforehand. For unequal ranges, see `hoeffding_radius`.

    Args:
        mean: The sample mean, `[...]`.
        n: The sample size, `[...]`.
        delta: The failure probability, `[...]`.
        range: (low, high), `[..., 2]`.

    Example:
        >>> print(f"{jb.concentration.hoeffding_upper(0.1, n=1000, delta=0.01):.4f}")
        0.1480
    """
    return deviate(mean, _radius(n, delta, width_of(range)), Toward.UP)


@formula(mean=IN_RANGE.down, n=SAMPLE_SIZE, delta=DELTA, range=RANGE)
def hoeffding_lower(mean: Numeric, *, n: Numeric, delta: Numeric, range: Numeric = (0, 1)) -> Array:
    """Bounds an expectation from below; the mirror image of `hoeffding_upper`.

    Example:
        >>> print(f"{jb.concentration.hoeffding_lower(0.1, n=1000, delta=0.01):.4f}")
        0.0520
    """
    return deviate(mean, _radius(n, delta, width_of(range)), Toward.DOWN)


@formula(mean=IN_RANGE, n=SAMPLE_SIZE, delta=DELTA, range=RANGE)
def hoeffding_interval(
    mean: Numeric, *, n: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> tuple[Array, Array]:
    """Returns `hoeffding_lower` and `hoeffding_upper` at delta/2 each, so that both hold at once.

    Example:
        >>> lower, upper = jb.concentration.hoeffding_interval(0.1, n=1000, delta=0.01)
        >>> print(f"{lower:.4f} {upper:.4f}")
        0.0485 0.1515
    """
    radius = _radius(n, delta / 2, width_of(range))
    return deviate(mean, radius, Toward.DOWN), deviate(mean, radius, Toward.UP)


@formula(n=SAMPLE_SIZE, delta=DELTA, width=POSITIVE.up)
def hoeffding_radius(
    *, n: Numeric, delta: Numeric, width: Numeric = 1, two_sided: bool = False
) -> Array:
    """Returns how far a mean of independent samples can stray, but for probability delta.

        radius = width·√(ln(s/δ)/(2n)),  where s is the number of sides.

    Args:
        n: The sample size, `[...]`.
        delta: The total failure probability, `[...]`.
        width: That of the samples' range, `[...]`. For unequal ranges, their `effective_width`.
        two_sided: Whether the radius must hold in both directions at once.

    Example:
        >>> print(f"{jb.concentration.hoeffding_radius(n=1000, delta=0.01):.4f}")
        0.0480
    """
    return nudge(_radius(n, delta / (1 + two_sided), width), Toward.UP, 8)


@formula(radius=FINITE_NON_NEGATIVE.down, n=SAMPLE_SIZE, width=POSITIVE.up)
def hoeffding_tail(
    radius: Numeric, *, n: Numeric, width: Numeric = 1, two_sided: bool = False
) -> Array:
    """Solves `hoeffding_radius` for δ: the probability that a mean strays by `radius`.

        δ = s·exp(−2n·radius²/width²),  and at least the least normal float.

    Example:
        >>> print(f"{jb.concentration.hoeffding_tail(0.05, n=1000):.5f}")
        0.00674
    """
    exponent = nudge(2 * (xp.sqrt(n) * (radius / width)) ** 2, Toward.DOWN, 10)
    tail = nudge(xp.exp(-exponent), Toward.UP, 4) + xp.finfo(n.dtype).tiny
    return (1 + two_sided) * tail


@formula(radius=POSITIVE.down, delta=DELTA, width=POSITIVE.up)
def hoeffding_sample_size(
    radius: Numeric, *, delta: Numeric, width: Numeric = 1, two_sided: bool = False
) -> Array:
    """Solves `hoeffding_radius` for n: the least sample size that reaches `radius`.

        n = ⌈width²·ln(s/δ)/(2·radius²)⌉

    It is a whole float, since 10¹² overflows int32. Its derivatives are those before the ceiling.

    Example:
        >>> print(f"{jb.concentration.hoeffding_sample_size(0.05, delta=0.01):.0f}")
        922
    """
    size = nudge((width / radius) ** 2 * (delta / (1 + two_sided)).log_inverse / 2, Toward.UP, 9)
    return ceiling(size, at_least=1)


@formula(widths=FINITE_NON_NEGATIVE.up.but(min_length=1))
def effective_width(widths: Numeric) -> Array:
    """Returns the one width that stands for unequal ranges in Hoeffding's inequality.

    That is their root mean square, so that P(Σ(Xᵢ − E Xᵢ) ≥ t) ≤ exp(−2t²/Σ widthsᵢ²).

    Args:
        widths: high − low for each sample, `[..., n]`.

    Example:
        >>> width = jb.concentration.effective_width([1, 2, 0.5, 3])
        >>> print(f"{jb.concentration.hoeffding_tail(1, n=4, width=width):.4f}")
        0.1059
    """
    unit = lax.stop_gradient(positive(widths.max(-1)))
    return nudge(unit * Sample(widths).spread(xp.zeros_like(unit), unit), Toward.UP, 1)


def _radius(n: Array, delta: Delta, width: Array) -> Array:
    return width * xp.sqrt(delta.log_inverse / 2) / xp.sqrt(n)
