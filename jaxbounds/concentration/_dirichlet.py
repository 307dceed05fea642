"""Quantiles of Σ Dᵢxᵢ, where D is Dirichlet with whole parameters cᵢ that add up to N.

The tail at u is the inverse Laplace transform of M(s)/s, with M(s) = Π (1 − s·(xᵢ − u))^(−cᵢ).
`_saddle_point` finds where that is least on the real axis, and `_steepest_descent` integrates from
there. The tail is log-concave in u, so a Newton step from any point lands above the quantile.
"""

import math
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxbounds._numerics.arrays import along_first, checkpoint, for_each_row, lax, uses_numpy, xp
from jaxbounds._numerics.floats import Toward, nudge, num_levels, pairwise_sum
from jaxbounds._numerics.roots import divide_by_slope
from jaxbounds._numerics.special import log1p_remainder
from jaxbounds.concentration._steepest_descent import Path, appended, steepest_descent

_LEAST_LEVEL = 1e-3  # a tail above 0.999 is too flat to invert, and is lowered to that
_LEAST_GUESSED_LEVEL = 1.2  # the normal approximation may never reach a larger tail
_MAX_STEPS = 40
_SLOPE_ERROR, _TOLERANCE = 0.003, 0.01


class _Points(NamedTuple):
    """The values `[n]` in units of their mean distance from the largest.

    Each is held twice, so that neither its distance from the mean nor from the largest cancels.
    """

    deviations: Array
    depths: Array
    counts: Array


class _Saddle(NamedTuple):
    """The saddle point s that belongs to a threshold u. There, Σ cᵢbᵢ = 1.

    Attributes:
        threshold: u, less the mean.
        rate: s.
        tilts: bᵢ = 1/(1 − s·(xᵢ − u)) − 1, `[n]`.
        ratios: 1 + bᵢ, which keeps its precision where it is small.
        height: 1 − ln M(s).
        curvature: 1 + Σ cᵢbᵢ².
        log_area: The saddle-point approximation of ln(tail/M(s)), to second order (Daniels 1954).
    """

    threshold: Array
    rate: Array
    tilts: Array
    ratios: Array
    height: Array
    curvature: Array
    log_area: Array


def upper_quantile(x: Array, counts: Array, level: Array) -> Array:
    """Returns the u that is exceeded with probability exp(−level), rounded up.

    Args:
        x: `[..., n]`. The last is the largest.
        counts: Whole numbers `[..., n]`. The last is at least 1, and so is another.
        level: `[...]`.
    """
    return for_each_row(_quantile, x, counts, level, ndims=(1, 1, 0))


def _quantile(x: Array, counts: Array, level: Array) -> Array:
    level = xp.maximum(level, _LEAST_LEVEL)
    values, weights = lax.stop_gradient((x, counts / _sum(counts)))
    rough_mean = (weights * values).sum(0)
    offsets, depths = values - rough_mean, values[-1] - values
    shift, spread, unit = pairwise_sum(
        xp.moveaxis(weights * xp.stack([offsets, abs(offsets), depths]), 1, -1)
    )
    all_largest = unit < xp.finfo(x.dtype).tiny
    unit = xp.where(all_largest, 1, unit)
    # Where there is nothing to solve, stand-in values keep the derivatives finite.
    stand_in = along_first(xp.arange(len(x)) < len(x) - 1, x).astype(x.dtype)
    points = _Points(
        xp.where(all_largest, (weights * stand_in).sum(0) - stand_in, (offsets - shift) / unit),
        xp.where(all_largest, stand_in, depths / unit),
        lax.stop_gradient(counts),
    )
    offset, saddle, path = _solve(points, lax.stop_gradient(level))

    # The path belongs to the threshold before the last step, which is short unless it failed.
    step = xp.where(abs(offset - saddle.threshold) * saddle.rate < 1, offset - saddle.threshold, 0)

    def excess(u: Array) -> Array:
        differences = (x - u) / unit
        moves = differences - lax.stop_gradient(differences) - step
        return _log_tail_change(saddle, path, moves, counts) + level

    error_scale = (num_levels(x.T) / 2 + 4) * (spread + unit * abs(offset))
    quantile = rough_mean + nudge(shift + unit * offset, Toward.UP, 1, error_scale)
    quantile = xp.fmin(nudge(quantile, Toward.UP, 1), values[-1])
    quantile = lax.custom_root(excess, quantile, lambda _, root: root, divide_by_slope)
    return xp.where(all_largest, x[-1], quantile)


def _solve(points: _Points, level: Array) -> tuple[Array, _Saddle, Path]:
    """Returns the quantile less the mean, with the saddle point and the path of its last step."""
    size, single = _sum(points.counts), level.dtype == xp.float32
    # Several times the largest shortfall in the log tail, against an exact recursion.
    margin = 1e-4 + 4e-6 * level if single else 1e-7

    def newton(gap: Array) -> tuple[Array, Array, tuple[Array, _Saddle, Path]]:
        saddle = _saddle_point(points, gap)
        path = steepest_descent(appended(saddle.tilts, -1), appended(points.counts, 1))
        excess = level + 1 - saddle.height + xp.log(path.area) + margin
        hazard = (size - 1) * saddle.rate * path.integrate(1 + path.nodes) / path.area
        step = (excess + _SLOPE_ERROR * abs(excess)) / hazard
        # The threshold is convex in the gap, so a step to a larger gap cannot go too far.
        growth = -step * (size + 1) / (saddle.curvature * gap)
        moved = _in_reach(gap * xp.where(growth > 0, 1 + growth, xp.exp(growth)))
        unsettled = (abs(excess) > _TOLERANCE * xp.minimum(level, 1)) & (moved != gap)
        offset = xp.where(hazard > 0, saddle.threshold + step, xp.inf)
        return moved, unsettled, (offset, saddle, path)

    gap = _guess_gap(points, xp.maximum(level, _LEAST_GUESSED_LEVEL))
    # NumPy needs no result before the first step. JAX needs its shapes.
    blank: Any = (
        None if uses_numpy() else jax.tree.map(xp.zeros_like, jax.eval_shape(newton, gap)[2])
    )
    return lax.while_loop(
        lambda state: state[2] & (state[0] < _MAX_STEPS),
        lambda state: (state[0] + 1, *newton(state[1])),
        (0, gap, xp.array(True), blank),
    )[-1]


def _saddle_point(points: _Points, gap: Array) -> _Saddle:
    """Returns the saddle point at which u + 1/s lies `gap` above the largest value.

    Given the gap, u and s have closed forms, whereas s given u would have to be solved for.
    """
    deviations, depths, counts = points
    inverses = 1 / (gap + depths)
    total, moment = (_sum(counts * x) for x in (inverses, inverses * deviations**2))
    threshold, rate = (moment / (gap + deviations[-1]) - 1) / total, total / (_sum(counts) + 1)
    ratios = inverses / rate
    tilts = xp.where(ratios > 2, ratios - 1, (deviations - threshold) * inverses)
    height = _sum(counts * log1p_remainder(tilts, ratios))
    squares = counts * tilts**2
    second, third, fourth = (
        x.sum(0) + sign
        for x, sign in ((squares, 1), (squares * tilts, -1), (squares * tilts**2, 1))
    )
    correction = 0.75 * fourth / second**2 - (third / second) ** 2 / (1.2 * second)
    log_area = correction - xp.log(2 * math.pi * second) / 2
    return _Saddle(threshold, rate, tilts, ratios, height, second, log_area)


def _guess_gap(points: _Points, level: Array) -> Array:
    """Solves the saddle-point approximation of the tail, by Newton's method within a bracket."""
    size = points.counts.sum(0)

    def newton(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, low, high, gap, _ = state
        saddle = _saddle_point(points, gap)
        found, wanted = saddle.height, xp.maximum(level + 1 + saddle.log_area, level / 2)
        # How fast the logarithm of each changes with that of the gap, the second roughly.
        fall = gap * saddle.rate * (saddle.curvature * size / (size + 1) - 1) / found
        rise = fall * (1 - 1 / saddle.curvature) / (2 * wanted)
        low, high = xp.where(found > wanted, gap, low), xp.where(found > wanted, high, gap)
        moved = gap * (found / wanted) ** (1 / (fall + rise))
        moved = xp.where((low <= moved) & (moved <= high), moved, xp.sqrt(low * high))
        return count + 1, low, high, moved, abs(found - wanted) > 0.1

    normal = xp.sqrt((points.counts * points.deviations**2).sum(0) / (2 * level))
    ends = (_in_reach(xp.full_like(level, end)) for end in (0, math.inf))
    start = (xp.array(0), *ends, _in_reach(normal), xp.array(True))
    return lax.while_loop(lambda state: state[-1] & (state[0] < _MAX_STEPS), newton, start)[3]


def _sum(x: Array) -> Array:
    """Sums a vector. In float64, no order of summation comes near the margin."""
    return pairwise_sum(x) if x.dtype == xp.float32 else x.sum(0)


def _in_reach(gap: Array) -> Array:
    """Limits a gap to where nothing overflows. Below that, the quantile is the largest value."""
    least = float(xp.finfo(gap.dtype).eps) ** 2
    return xp.clip(gap, least, 1 / least)


def _log_tail_change(saddle: _Saddle, path: Path, moves: Array, counts: Array) -> Array:
    """Returns the log tail, less a constant, once each xᵢ − u has moved by a little."""
    moves = moves * saddle.rate * saddle.ratios
    more_counts = counts - lax.stop_gradient(counts)

    @checkpoint
    def factor(z: Array) -> Array:
        tilts, ratios, moved, c, more = (
            x.astype(z.dtype) for x in (saddle.tilts, saddle.ratios, moves, counts, more_counts)
        )
        term = 1 - z * tilts
        return xp.exp(-(c * xp.log1p(-(1 + z) * moved / term) + more * xp.log(term / ratios)).sum())

    return xp.log(path.integrate(lax.map(factor, path.nodes)))
