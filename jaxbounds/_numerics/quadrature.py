"""Integrals of smooth log-concave tails, by a Gauss-Legendre rule that reaches full precision."""

import functools
from collections.abc import Callable

import numpy as np
from jax import Array

from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import DType, HostArray


def drop(dtype: DType) -> float:
    """Returns how far the logarithm of an integrand must fall for the rest to be negligible."""
    return 19 if dtype == np.float32 else 39


def integrate(integrand: Callable[[Array], Array], span: Array, short: bool = False) -> Array:
    """Integrates from 0 to `span` `[...]`. The integrand maps `[nodes, ...]` elementwise.

    Its logarithm may change by up to two `drop`s over the span, or by 8 over a `short` one.
    """
    sizes = (24, 8) if span.dtype == np.float32 else (56, 14)
    rule = _rule(sizes[short])
    nodes, weights = (x.astype(span.dtype).reshape(-1, *[1] * span.ndim) for x in rule)
    return span * xp.sum(weights * integrand(nodes * span[None]), axis=0)


@functools.cache
def _rule(size: int) -> tuple[HostArray, HostArray]:
    """Returns nodes and weights on [0, 1].

    NumPy's own weights are off by a hundred epsilons at the ends, where these integrands have
    their mass. So its nodes are polished as angles, in which the ends keep their precision.
    """
    orders = np.arange(size + 1)
    halves = np.cumprod(np.append(1, 1 - 0.5 / orders[1:]))
    coefficients, frequencies = halves * halves[::-1], size - 2 * orders
    angles = np.arccos(-np.polynomial.legendre.leggauss(size)[0])
    for _ in range(3):
        phases = np.outer(angles, frequencies)
        slopes = -np.sin(phases) @ (coefficients * frequencies)
        angles = angles - np.cos(phases) @ coefficients / slopes
    return np.sin(angles / 2) ** 2, slopes**-2 / (slopes**-2).sum()
