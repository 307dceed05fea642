"""Derivatives of kl and its inverses, finite at every edge of the domain.

The inverse is differentiated by the implicit function theorem. With q the upper inverse,
d = q − p, v = p(1 − p), t = logit q − logit p and r = 1 − vt/d:

    q_ε = q(1 − q)/d        q_εε = −q_ε·(1 + v/d²)
    q_p = q_ε·t             q_pε = q_ε·(r/d − t)        q_pp = −q_ε·(t² + r²/v)

The lower inverse is its mirror image. All of these are computed from the solver's odds and not
from the returned q, whose outward rounding would swamp a small d or 1 − q.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxbounds._numerics import kl_solver, kl_values
from jaxbounds._numerics.arrays import custom_jvp, jit, lax, xp
from jaxbounds._numerics.floats import Toward
from jaxbounds._numerics.special import log_ratio, positive

Arrays = tuple[Array, ...]


def _with_differential(
    evaluate: Callable[..., Any],
    differential: Callable[[Arrays, Arrays], Any],
    *,
    nested: bool = False,
) -> Callable[..., Any]:
    """Returns `evaluate`, differentiated by the finite `differential(primals, tangents)`.

    Differentiating a scan discards the custom rule of any function that another rule calls, and
    a second derivative then runs through that function's body. So rules call a version whose
    body adds the differential of a zero step, which is right under plain autodiff too.

    Args:
        evaluate: A function of float arrays.
        differential: Linear in the tangents.
        nested: Whether the result is for use within another differential.
    """

    def expanded(*primals: Array) -> Any:
        frozen = lax.stop_gradient(primals)
        steps = tuple(xp.where(xp.isinf(x), 0, x - lax.stop_gradient(x)) for x in primals)
        return jax.tree.map(xp.add, evaluate(*frozen), differential(frozen, steps))

    outer, inner = custom_jvp(evaluate), custom_jvp(expanded)
    for version in (outer, inner):
        version.defjvp(lambda primals, tangents: (inner(*primals), differential(primals, tangents)))
    return inner if nested else outer


def kl(p: Array, q: Array) -> Array:
    """Returns the binary divergence, for valid arrays that broadcast."""
    return _kl(*xp.broadcast_arrays(p, q))


def kl_inverse(p: Array, budget: Array, side: Toward) -> Array:
    """Returns the upper or lower inverse, for valid arrays that broadcast."""
    return _inverse(side)(*xp.broadcast_arrays(p, budget))


def _kl_differential(primals: Arrays, tangents: Arrays) -> Array:
    p, q = primals
    slope_p = log_ratio(p, q, p - q) - log_ratio(1 - p, 1 - q, q - p)
    slope_q = _relative_change(p, q, q - p) - _relative_change(1 - p, 1 - q, p - q)
    return slope_p * tangents[0] + slope_q * tangents[1]


_kl = _with_differential(lambda p, q: kl_values.kl(xp.abs(p), xp.abs(q)), _kl_differential)


def _relative_change(a: Array, b: Array, difference: Array) -> Array:
    eps = xp.finfo(b.dtype).eps
    return xp.where((a == 0) & (b == 0), 1, difference / xp.where(b == 0, eps, b))


@functools.cache
def _inverse(side: Toward) -> Callable[[Array, Array], Array]:
    sign = int(side)

    @jit
    def geometry(p: Array, budget: Array) -> Arrays:
        """Returns |q_ε|, |t| and the share of the source that has moved."""
        source, sink = kl_solver.source_and_sink(p, side)
        odds = solve_odds(p, budget)
        share = odds / (1 + odds)
        saturated = odds * xp.finfo(p.dtype).tiny >= 1
        rate = xp.where(saturated, 0, (sink + source * share) / odds)
        return rate, xp.log1p(odds) + xp.log1p(source * share / positive(sink)), share

    def slopes(p: Array, budget: Array) -> Arrays:
        rate, tilt, _ = geometry(p, budget)
        return xp.where(kl_solver.is_zero(budget), 1, rate * tilt), sign * rate

    def curvature(primals: Arrays, tangents: Arrays) -> Arrays:
        p, budget = primals
        source, sink = kl_solver.source_and_sink(p, side)
        rate, tilt, share = geometry(p, budget)
        # XLA would merge a/b/c into a/(b·c), whose denominator underflows.
        lag, moved = lax.optimization_barrier(sink / share), positive(source * share)
        residual = 1 - lag * tilt

        curved = (rate > 0) & (budget == kl_solver.clamp_budget(budget))
        curved_in_p = curved & (sink >= xp.finfo(p.dtype).tiny)
        in_p = _finite(curved_in_p, -rate * (tilt**2 + residual**2 / positive(source * sink)))
        mixed = _finite(curved_in_p, rate * (residual / moved - tilt))
        in_budget = _finite(curved, -rate * (1 + lag / moved))
        return (
            sign * in_p * tangents[0] + mixed * tangents[1],
            mixed * tangents[0] + sign * in_budget * tangents[1],
        )

    differentiable_slopes = _with_differential(slopes, curvature, nested=True)

    def differential(primals: Arrays, tangents: Arrays) -> Array:
        slope_p, slope_budget = differentiable_slopes(*primals)
        return slope_p * tangents[0] + slope_budget * tangents[1]

    @custom_jvp
    def solve_odds(p: Array, budget: Array) -> Array:
        source, sink = kl_solver.source_and_sink(p, side)
        return kl_solver.solve_odds(source, sink, kl_solver.clamp_budget(budget))

    @solve_odds.defjvp
    def _(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
        # Only third and higher derivatives get here. 1 + odds is source/remaining.
        odds, (source, _) = solve_odds(*primals), kl_solver.source_and_sink(primals[0], side)
        change = (1 + odds) * differential(primals, tangents) - tangents[0]
        return odds, sign * (1 + odds) / source * change

    return _with_differential(jit(lambda p, budget: kl_solver.solve(p, budget, side)), differential)


def _finite(defined: Array, x: Array) -> Array:
    """Clips a derivative, since an infinite one would turn a zero tangent into NaN."""
    largest = xp.finfo(x.dtype).max
    return xp.where(defined, xp.clip(x, -largest, largest), 0)
