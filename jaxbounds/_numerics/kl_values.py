"""The binary kl divergence to full relative accuracy, without input checks."""

import math

from jax import Array

from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import from_bits, quotient, to_bits


def kl(p: Array, q: Array) -> Array:
    """Returns the divergence as a sum of two non-negative terms, so that nothing cancels."""
    return poisson_kl(p, q, q - p) + poisson_kl(1 - p, 1 - q, p - q)


def poisson_kl(a: Array, b: Array, difference: Array) -> Array:
    """Returns b − a − a·ln(b/a), given the `difference` b − a to full relative accuracy.

    The ratio of a and b is written 2^k·(1 + s)/(1 − s) with 0 ≤ s < 1/3, so its logarithm is
    k·ln 2 + 2s + tail(s). For k = 0 the leading terms then cancel on paper and not in floating
    point. It also makes the accuracy independent of the device's own logarithm.
    """
    info = xp.finfo(a.dtype)
    larger, smaller = xp.maximum(a, b), xp.minimum(a, b)
    doublings = (to_bits(larger) - to_bits(smaller)) >> info.nmant
    doubled = from_bits(to_bits(smaller) + (doublings << info.nmant))
    near = doublings == 0

    s = quotient(xp.where(near, xp.abs(difference), larger - doubled), larger + doubled)
    tail = _atanh_tail(s)
    log_ratio = doublings.astype(xp.int32).astype(a.dtype) * math.log(2) + (2 * s + tail)
    signed = xp.where(difference > 0, a, -a)
    value = xp.where(near, s * xp.abs(difference) - signed * tail, difference - signed * log_ratio)
    return xp.where(a < info.tiny, b, xp.where(b < info.tiny, xp.inf, value))


def _atanh_tail(s: Array) -> Array:
    """Returns 2·atanh(s) − 2s for |s| ≤ 1/3, by its series."""
    num_terms = 6 if s.dtype == xp.float32 else 15
    square, series = s * s, xp.zeros_like(s)
    for j in reversed(range(num_terms)):
        series = series * square + 2 / (2 * j + 3)
    return s * square * series
