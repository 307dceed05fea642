"""Factorials and their relatives, in logarithms and without cancellation at any size."""

import math

from jax import Array

from jaxbounds._numerics import quadrature
from jaxbounds._numerics.arrays import lax, xp
from jaxbounds._numerics.floats import Toward, nudge

_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_FROM = 10
_ATANH_SERIES = tuple(1 / j for j in range(3, 17, 2))
# The expansion in 1/n of Ramanujan's θ(n), which is 1 + ½·n!·(e/n)ⁿ − ξ(n).
_THETA_SERIES = (
    1 / 3,
    4 / 135,
    -8 / 2835,
    -16 / 8505,
    8992 / 12629925,
    334144 / 492567075,
    -698752 / 1477701225,
)
_THETA_FROM = 64


def stirling_error(x: Array) -> Array:
    """Returns ln x! − ln(√(2πx)·(x/e)ˣ) for x > 0, to a few epsilons, absolute."""
    small = x < _STIRLING_FROM
    steps = xp.where(small, x, 1)[..., None] + _last_axis(_STIRLING_FROM, x)
    recurrence = _stirling_step(steps).sum(-1)
    inverse = 1 / xp.where(small, x + _STIRLING_FROM, x)
    return inverse * _polynomial(_STIRLING_SERIES, inverse**2) + xp.where(small, recurrence, 0)


def log_stirling_ratio(a: Array, b: Array) -> Array:
    """Returns ln C(a + b, a) − `total_entropy`(a, b), for a, b > 0."""
    errors = stirling_error(xp.stack(xp.broadcast_arrays(a + b, a, b)))
    return xp.log((1 / a + 1 / b) / (2 * math.pi)) / 2 + errors[0] - errors[1] - errors[2]


def total_entropy(a: Array, b: Array) -> Array:
    """Returns n·H(a/n) with n = a + b, for a, b > 0."""
    return a * xp.log1p(b / a) + b * xp.log1p(a / b)


def log_binomial(a: Array, b: Array) -> Array:
    """Returns ln C(a + b, a), for a, b ≥ 0."""
    inner = (a > 0) & (b > 0)
    a, b = xp.where(inner, a, 1), xp.where(inner, b, 1)
    return xp.where(inner, total_entropy(a, b) + log_stirling_ratio(a, b), 0)


def log_sauer_sum(n: Array, d: Array) -> Array:
    """Returns ln Σ C(n, i) over i ≤ d, rounded up.

    The sum is a binomial tail, so a beta integral, whose cost does not grow with d. With
    g(s) = (n + 1)·ln cosh(s/2) + (n − 2d − 1)·s/2, it is C(n, d)·(n − d)/2·∫₀^∞ exp(−g).
    Past the middle, it is 2ⁿ less the terms that are left out.
    """
    mirrored, everything = 2 * d + 1 > n, d + 1 > n
    d = xp.where(everything, 0, xp.where(mirrored, n - d - 1, d))
    slope, drop = xp.maximum(n - 2 * d - 1, 0) / 2, quadrature.drop(n.dtype)
    height = drop / (n + 1)
    curved_span = 2 * (height + xp.log1p(xp.sqrt(-xp.expm1(-2 * height))))
    span = lax.stop_gradient(xp.minimum(curved_span, drop / slope))

    def integrand(s: Array) -> Array:
        return xp.exp(-(n + 1) * xp.log1p(2 * xp.sinh(s / 4) ** 2) - slope * s)

    integral = quadrature.integrate(integrand, span)
    log_sum, log_all = log_binomial(d, n - d) + xp.log((n - d) / 2 * integral), n * math.log(2)
    left_out = xp.where(everything, 0, xp.exp(xp.minimum(log_sum - log_all, -math.log(2))))
    value = xp.where(mirrored, log_all + xp.log(1 - left_out), log_sum)
    return nudge(value, Toward.UP, 8, value + 4)


def xi(n: Array) -> Array:
    """Returns ξ(n) = Σ C(n, k)·(k/n)ᵏ·(1 − k/n)ⁿ⁻ᵏ, rounded up.

    That equals 1 + Σ_j Π_{i<j} (1 − i/n), which has an asymptotic series.
    """
    factors = xp.maximum(1 - _last_axis(_THETA_FROM, n) / n[..., None], 0)
    direct = 1 + xp.cumprod(factors, axis=-1).sum(-1)
    leading = math.sqrt(math.pi / 2) * xp.sqrt(n) * xp.exp(stirling_error(n))
    asymptotic = leading + 1 - _polynomial(_THETA_SERIES, 1 / n)
    return nudge(xp.where(n <= _THETA_FROM, direct, asymptotic), Toward.UP, 8)


def kl_moment(n: Array, exact: bool) -> Array:
    """Bounds E exp(n·kl(mean‖μ)) by ξ(n), or by 2√n."""
    return xi(n) if exact else 2 * xp.sqrt(n)


def _stirling_step(x: Array) -> Array:
    """Returns (x + ½)·ln(1 + 1/x) − 1, by which `stirling_error` falls from x to x + 1."""
    direct = (x + 0.5) * xp.log1p(1 / x) - 1
    if x.dtype != xp.float32:
        return direct
    # That cancels, and on a GPU loses four epsilons at each step. The series of atanh does not.
    square = 1 / (2 * x + 1) ** 2
    return xp.where(x < 1, direct, square * _polynomial(_ATANH_SERIES, square))


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    value = xp.zeros_like(x)
    for coefficient in reversed(coefficients):
        value = value * x + coefficient
    return value


def _last_axis(length: int, like: Array) -> Array:
    return xp.expand_dims(xp.arange(length, dtype=like.dtype), range(like.ndim))
