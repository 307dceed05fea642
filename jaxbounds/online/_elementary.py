"""Float32 functions as short polynomials, for inner loops whose arguments need no special cases.

They are right to about an epsilon. XLA's own are bound by their latency, or are not vectorised.
The GPU kernel uses hardware instructions for `log` and `cos_and_sin`, whose absolute error is 2⁻²¹.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics.floats import from_bits, to_bits
from jaxbounds._runtime.fusion import FOR_KERNEL

_HARDWARE_ACCURACY = lax.Tolerance(atol=2.0**-21, ulps=3)
_ROOT_HALF = math.sqrt(0.5)
_MANTISSA = 23  # bits


def log(x: Array) -> Array:
    """Returns ln x for a positive, finite and normal x."""
    if FOR_KERNEL.value:
        return lax.log(x, accuracy=_HARDWARE_ACCURACY)
    doublings, rest = _reduced(x)
    return _log_of(doublings, rest)


def log1p(x: Array) -> Array:
    """Returns ln(1 + x) for a finite x above −1."""
    doublings, rest = _reduced(1 + x)
    return _log_of(doublings, jnp.where(doublings == 0, x, rest))


def cos_and_sin(x: Array) -> tuple[Array, Array]:
    """Returns both for |x| ≤ π/2, to an absolute epsilon."""
    if FOR_KERNEL.value:
        return lax.cos(x, accuracy=_HARDWARE_ACCURACY), lax.sin(x, accuracy=_HARDWARE_ACCURACY)
    terms = [(-1) ** (k // 2) / math.factorial(k) for k in range(14)]
    return evaluate_polynomial(terms[::2], x * x), x * evaluate_polynomial(terms[1:-1:2], x * x)


def _reduced(x: Array) -> tuple[Array, Array]:
    """Returns k and r such that x = 2^k·(1 + r), with 1 + r from √½ to √2."""
    doublings = (to_bits(x) - np.float32(_ROOT_HALF).view(np.int32)) >> _MANTISSA
    return doublings, from_bits(to_bits(x) - (doublings << _MANTISSA)) - 1


def _log_of(doublings: Array, rest: Array) -> Array:
    curve = rest * rest * evaluate_polynomial(_log_terms(), rest)
    return doublings.astype(jnp.float32) * math.log(2) + (rest + curve)


@functools.cache
def _log_terms() -> list[float]:
    """Returns the coefficients of a polynomial that is close to (ln(1 + r) − r)/r²."""
    domain = _ROOT_HALF - 1, 1 / _ROOT_HALF - 1
    fit = np.polynomial.Chebyshev.interpolate(lambda r: (np.log1p(r) - r) / r**2, 7, domain)
    return list(map(float, fit.convert(kind=np.polynomial.Polynomial).coef))


def evaluate_polynomial(terms: Sequence[Any], x: Array) -> Array:
    """Takes terms from the constant up. In Estrin's scheme, few operations wait for another."""
    pairs = [a + x * b for a, b in zip(terms[::2], terms[1::2], strict=False)]
    pairs += terms[2 * len(pairs) :]
    return pairs[0] if len(pairs) == 1 else evaluate_polynomial(pairs, x * x)
