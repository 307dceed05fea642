"""Quantiles of the beta distribution on the device, accurate in float32 too.

With X ~ Beta(a, b), the offset U = logit X − ln(a/b) has the log-concave density
exp(−height(U))/Z. Both the height and Z can be written without cancellation, so the tail of U is
a short quadrature however large a and b are. Newton's method on the logarithm of that tail
approaches its root from outside, so stopping early could only loosen a bound.
"""

import math

from jax import Array

from jaxbounds._numerics import quadrature
from jaxbounds._numerics.arrays import lax, xp
from jaxbounds._numerics.counting import log_stirling_ratio
from jaxbounds._numerics.floats import Toward, nudge
from jaxbounds._numerics.roots import bisect, divide_by_slope
from jaxbounds._numerics.special import exp_remainder

_FARTHEST = 2048  # beyond the offset for any float64 δ
_OVERFLOW = 60


def tail_odds(a: Array, b: Array, log_inverse: Array) -> tuple[Array, Array]:
    """Returns weights in the ratio x : 1 − x, where P(X > x) = δ, with x rounded up.

    Args:
        a: At least 1.
        b: At least 1.
        log_inverse: ln(1/δ).
    """
    a, b, log_inverse = xp.broadcast_arrays(a, b, log_inverse)
    # A tail of more than a half is found as the other tail.
    mirrored = log_inverse < math.log(2)
    level = xp.where(mirrored, -xp.log(-xp.expm1(-log_inverse)), log_inverse)
    offset, per_nat = _solve(xp.where(mirrored, b, a), xp.where(mirrored, a, b), level)
    error_scale = (level + 3) * per_nat + xp.abs(offset) / 4
    offset = nudge(xp.where(mirrored, -offset, offset), Toward.UP, 6, error_scale)
    return a, b * xp.exp(-offset)


def _solve(a: Array, b: Array, level: Array) -> tuple[Array, Array]:
    """Returns the offset whose tail is exp(−level), and its derivative in the level."""
    log_density_at_0 = log_stirling_ratio(a, b) - xp.log(1 / a + 1 / b)
    start, far = _reach(*lax.stop_gradient((a, b, level)))

    def mass(low: Array, high: Array, short: bool) -> Array:
        def density(step: Array) -> Array:
            return xp.exp(level[None] - _height(a[None], b[None], low[None] + step))

        return quadrature.integrate(density, high - low, short)

    beyond_start = mass(start, far, short=False)

    def excess(offset: Array) -> tuple[Array, Array]:
        tail = beyond_start + mass(offset, start, short=True)
        return log_density_at_0 + xp.log(tail), tail / xp.exp(level - _height(a, b, offset))

    def newton(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        value, per_nat = excess(state[0])
        return state[0] + value * per_nat, per_nat

    num_steps = 5 if a.dtype == xp.float32 else 6
    return lax.custom_root(
        lambda offset: excess(offset)[0],
        start,
        solve=lambda _, first: lax.fori_loop(0, num_steps, newton, (first, first)),
        tangent_solve=divide_by_slope,
        has_aux=True,
    )


def _reach(a: Array, b: Array, level: Array) -> tuple[Array, Array]:
    """Returns Chernoff's bound on the offset, and a point beyond which the tail is negligible."""
    heights = xp.stack([level, level + quadrature.drop(a.dtype)])
    ends = bisect(
        lambda offset: _height(a[None], b[None], offset) > heights,
        xp.zeros_like(heights),
        xp.full_like(heights, _FARTHEST),
        ulps=2 ** (xp.finfo(a.dtype).nmant - 13),
    )
    return ends[0], ends[1]


def _height(a: Array, b: Array, offset: Array) -> Array:
    """Returns (a + b)·ln(q·exp(−p·offset) + p·exp(q·offset)), with p : q = a : b and p + q = 1."""
    total = a + b
    p, q = a / total, b / total
    rise = xp.minimum(q * offset, _OVERFLOW)
    bend = xp.log1p(q * exp_remainder(-p * offset) + p * exp_remainder(rise))
    return total * xp.where(rise < _OVERFLOW, bend, xp.log(p) + q * offset)
