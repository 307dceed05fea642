"""Integrals of F(z) = Π (1 − z·bᵢ)^(−cᵢ) up through its saddle point at 0, where Σ cᵢbᵢ = 0.

Along the path on which F = exp(−t²/2), nothing oscillates, and the trapezoid rule in t converges
geometrically. Its rate does not depend on the bᵢ: the cᵢ are whole numbers, so the phase of F at
any other saddle point is π or more away.
"""

import math
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxbounds._numerics.arrays import along_first, lax, xp

_NEAR_ZERO = 0.125


class _Rule(NamedTuple):
    spacing: float
    num_nodes: int
    num_newton_steps: int
    num_atoms: int


_RULES = {np.dtype(np.float32): _Rule(0.5, 14, 2, 10), np.dtype(np.float64): _Rule(0.45, 19, 2, 12)}


class Path(NamedTuple):
    """A quadrature rule for (1/2πi)·∫ F(z)·g(z) dz, where g is real on the real axis.

    Attributes:
        nodes: Points in the upper half plane, `[k]`.
        weights: `[k]`.
        area: The integral for g = 1. If the path was lost it is 1, which it never exceeds.
    """

    nodes: Array
    weights: Array
    area: Array

    def integrate(self, values: Array) -> Array:
        """Returns the integral, given g at the nodes."""
        return (self.weights * values).sum(0).imag


def steepest_descent(b: Array, counts: Array) -> Path:
    """Follows the path from node to node, by Newton's method on ln(−ln F) as a function of ln z."""
    rule, variance = _RULES[b.dtype], (counts * b**2).sum(0)
    scale = lax.rsqrt(variance)
    atoms, masses = _gauss_rule(scale * b, counts * b**2 / variance, rule.num_atoms)
    atoms, masses = (lax.complex(x, xp.zeros_like(x)) for x in (atoms, masses))
    times = (rule.spacing * np.arange(1, rule.num_nodes + 1)).astype(b.dtype)

    def advance(z: Array, t: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        def newton(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            w = state[0] * atoms
            # ln F = z²·value, and its derivative is z·slope.
            value, slope = (masses * _remainder_over_square(w)).sum(0), (masses / (1 - w)).sum(0)
            miss = _log(-2 * value * (state[0] / t) ** 2)
            return state[0] * xp.exp(-miss * value / slope), 2 * value / slope, miss

        z, power, miss = lax.fori_loop(0, rule.num_newton_steps, newton, (z, z, z))
        return z * xp.exp(power * xp.log1p(rule.spacing / t)), (z, power * z / t, miss)

    first = xp.full_like(atoms[0], 1j * rule.spacing)
    nodes, velocities, misses = lax.scan(advance, first, xp.asarray(times, atoms.dtype))[1]
    times = along_first(times, b)
    weights = (rule.spacing / math.pi * np.exp(-(times**2) / 2)).astype(b.dtype)
    # Integrated by parts, the area needs only the nodes, which are more accurate than velocities.
    area, error = (weights * times * xp.stack([nodes.imag, abs(nodes) * abs(misses) ** 2])).sum(1)
    area = scale * (area + error)
    weights, scale = weights.astype(atoms.dtype), scale.astype(atoms.dtype)
    return Path(
        nodes=scale * appended(nodes, 0),
        weights=scale * appended(weights * velocities, 0.5j * rule.spacing / math.pi),
        area=xp.where((area > 0) & (area < 1), area, 1),
    )


def appended(x: Array, value: complex) -> Array:
    """Returns `x` with one more entry on its first axis."""
    return xp.concatenate([x, xp.full_like(x[:1], value)])


def _gauss_rule(b: Array, masses: Array, size: int) -> tuple[Array, Array]:
    """Returns `size` atoms and masses with the same first 2·size moments (Golub & Welsch 1969).

    They stand in for the bᵢ in ln F = Σ cᵢbᵢ²·(−ln(1 − z·bᵢ) − z·bᵢ)/bᵢ². That errs only where more
    than `size` factors of F are well below 1, and so F is negligible.
    """
    if len(b) <= size:
        return b, masses

    def lanczos(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], Array]:
        previous, current, coupling = state
        centre = (b * current**2).sum(0)
        residual = (b - centre) * current - coupling * previous
        norm = xp.sqrt((residual**2).sum(0))
        following = residual * xp.where(norm > xp.finfo(b.dtype).eps, 1 / norm, 0)
        return (current, following, norm), xp.stack([centre, norm])

    start: tuple[Array, ...] = xp.zeros_like(b), xp.sqrt(masses), xp.zeros_like(b[0])
    entries = lax.scan(lanczos, start, length=size)[1].T[..., None]
    bands = entries * xp.stack([xp.eye(size, k=k, dtype=b.dtype) for k in (0, 1)])
    jacobi = bands.sum(-3) + bands[..., 1, :, :].mT
    finite = xp.isfinite(jacobi).all((-2, -1))  # if not, NumPy would raise
    atoms, vectors = xp.linalg.eigh(xp.where(finite[..., None, None], jacobi, 0))
    return xp.where(finite, atoms.T, xp.nan), vectors[..., 0, :].T ** 2


def _remainder_over_square(w: Array) -> Array:
    """Returns (−ln(1 − w) − w)/w²."""
    near = w.real**2 + w.imag**2 < _NEAR_ZERO**2
    series = xp.zeros_like(w)
    for k in range(9 if w.dtype == xp.complex64 else 14, 1, -1):
        series = series * w + 1 / k
    return xp.where(near, series, -(_log(1 - w) + w) / (w * w))


def _log(z: Array) -> Array:
    """Returns ln z, at half the cost of the compiler's own, which guards against overflow."""
    return lax.complex(xp.log(z.real**2 + z.imag**2) / 2, xp.arctan2(z.imag, z.real))
