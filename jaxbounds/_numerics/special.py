"""Elementary functions that neither cancel nor lose their derivatives at the edges."""

import math

from jax import Array

from jaxbounds._numerics.arrays import lax, xp


def positive(x: Array) -> Array:
    """Raises zero to the least normal float."""
    tiny = xp.finfo(x.dtype).tiny
    return xp.where(x < tiny, tiny, x)


def root(x: Array) -> Array:
    """Returns √x, with the derivative at 0 taken as 0."""
    return xp.where(x == 0, 0, xp.sqrt(xp.where(x == 0, 1, x)))


def over_square(x: Array, unit: Array) -> Array:
    """Returns x/unit², where the square itself could overflow or vanish."""
    return lax.optimization_barrier(x / unit) / unit


def log1p(x: Array) -> Array:
    """Returns ln(1 + x). The CPU's own is off by a hundred float64 epsilons near −0.4."""
    if x.dtype == xp.float32:
        return xp.log1p(x)
    return xp.where(x < -0.25, xp.log(1 + x), xp.log1p(x))


def log_ratio(a: Array, b: Array, difference: Array) -> Array:
    """Returns ln(a/b), given the `difference` a − b. A zero counts as the least normal float."""
    near = 2 * xp.abs(difference) < b
    excess = xp.where(near, difference, 0) / xp.where(near, b, 1)
    return xp.where(near, log1p(excess), xp.log(positive(a)) - xp.log(positive(b)))


def exp_remainder(x: Array) -> Array:
    """Returns eˣ − 1 − x."""
    near = xp.abs(x) < 1
    small, series = xp.where(near, x, 0), xp.zeros_like(x)
    for j in range(11 if x.dtype == xp.float32 else 19, 1, -1):
        series = series * small + 1 / math.factorial(j)
    return xp.where(near, small * small * series, xp.exp(x) - 1 - x)


def log_remainder(x: Array) -> Array:
    """Returns −ln(1 − x) − x, for x in [0, 1)."""
    return exp_remainder(log1p(-x))


def log1p_remainder(x: Array, one_plus_x: Array) -> Array:
    """Returns x − ln(1 + x), given also 1 + x, which may be the more precise of the two."""
    near = xp.abs(x) < 0.125
    small, series = xp.where(near, x, 0), xp.zeros_like(x)
    for j in range(10 if x.dtype == xp.float32 else 19, 1, -1):
        series = 1 / j - series * small
    return xp.where(near, small * small * series, x - xp.log(one_plus_x))
