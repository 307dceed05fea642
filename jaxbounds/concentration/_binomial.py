"""The exact binomial bound."""

from jax import Array

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import RANGE, UP_TO_N, WHOLE_SIZE
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric, Toward, nudge
from jaxbounds._numerics.ranges import clip_rounding, from_unit
from jaxbounds.concentration._beta import tail_odds
from jaxbounds.extend._formula import formula

_DOMAINS = {"count": UP_TO_N, "n": WHOLE_SIZE, "delta": DELTA, "range": RANGE}


@formula(**_DOMAINS)
def binomial_upper(count: Numeric, *, n: Numeric, delta: Numeric, range: Numeric = (0, 1)) -> Array:
    """Bounds a coin's bias from above, as tightly as is possible (Clopper & Pearson 1934).

        μ ≤ max{p : P(Binomial(n, p) ≤ count) ≥ δ}

    The samples must be i.i.d. and take only two values. It runs on the device, in float32 as in
    float64, at a cost that does not depend on n. Derivatives in `count` and `n` are those of the
    quantile of Beta(count + 1, n − count).

    Args:
        count: How many of the samples are ones, `[...]`.
        n: The sample size, `[...]`.
        delta: The failure probability, `[...]`.
        range: The two values (low, high), `[..., 2]`. The count is that of the high one.

    Example:
        >>> print(f"{jb.concentration.binomial_upper(3, n=20, delta=0.05):.4f}")
        0.3437
        >>> print(f"{jb.concentration.binomial_upper(0, n=10**9, delta=1e-12):.4g}")
        2.763e-08
    """
    return _bound(count, n, delta, range, Toward.UP)


@formula(**_DOMAINS)
def binomial_lower(count: Numeric, *, n: Numeric, delta: Numeric, range: Numeric = (0, 1)) -> Array:
    """Bounds a coin's bias from below; the mirror image of `binomial_upper`.

    Example:
        >>> print(f"{jb.concentration.binomial_lower(3, n=20, delta=0.05):.4f}")
        0.0422
    """
    return _bound(count, n, delta, range, Toward.DOWN)


@formula(**_DOMAINS)
def binomial_interval(
    count: Numeric, *, n: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> tuple[Array, Array]:
    """Returns `binomial_lower` and `binomial_upper` at delta/2 each, so that both hold at once.

    Example:
        >>> lower, upper = jb.concentration.binomial_interval(3, n=20, delta=0.1)
        >>> print(f"{lower:.4f} {upper:.4f}")
        0.0422 0.3437
    """
    share = delta / 2
    return _bound(count, n, share, range, Toward.DOWN), _bound(count, n, share, range, Toward.UP)


def _bound(count: Array, n: Array, delta: Delta, limits: Array, side: Toward) -> Array:
    upper = side == Toward.UP
    toward_end, against = (count, n - count) if upper else (n - count, count)
    at_end = against == 0
    odds = tail_odds(toward_end + 1, xp.where(at_end, 1, against), delta.log_inverse)
    bias = nudge(odds[0 if upper else 1] / (odds[0] + odds[1]), side, 8)
    bias = xp.where(at_end, int(upper), clip_rounding(bias, 0, 1))
    return clip_rounding(from_unit(bias, limits, side), limits[..., 0], limits[..., 1])
