"""Finds the tilt at which a bound is least along the Gibbs family."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxbounds._numerics.arrays import custom_jvp, jit, lax, with_entry, xp
from jaxbounds._numerics.floats import with_derivatives_of
from jaxbounds.distributions import Categorical
from jaxbounds.pacbayes._gibbs import LARGEST_TILT, GibbsFamily

_MAX_PASSES = 64
_SAMPLES_PER_TANGENT = 8
_GLOBAL_TOLERANCE = 1e-6
_TILT_TOLERANCE = 2e-5  # the bound errs by its square
_NUM_LEADERS = 4


@jit
def search(family: GibbsFamily) -> tuple[Categorical, Array]:
    """Returns the best posterior, and the bound at each point tried, padded with infinities."""
    tilt, values = _best_tilt(lax.stop_gradient(family))
    return _optimum(family, tilt), values


@custom_jvp
def _optimum(family: GibbsFamily, tilt: Array) -> Categorical:
    return family.posterior(tilt)


@_optimum.defjvp
def _optimum_jvp(primals: tuple[GibbsFamily, Array], tangents: tuple[Any, Any]) -> Any:
    """Applies the implicit function theorem: the best tilt is the one that `linearise` returns."""

    def target(family: GibbsFamily, tilt: Array) -> Array:
        return family.linearise(*family.summarise(tilt))[1]

    def posterior(family: GibbsFamily) -> Categorical:
        # A statistic that all hypotheses share was searched with no scale, and so has no tilt yet.
        varies = family.most > family.least
        family = dataclasses.replace(family, most=xp.where(varies, family.most, family.least + 1))
        frozen = lax.stop_gradient(family)
        wanted = target(frozen, primals[1])
        tilt = lax.stop_gradient(xp.where(varies, primals[1], xp.nan_to_num(wanted)))

        slopes = xp.eye(len(tilt), dtype=tilt.dtype) - jax.jacfwd(target, 1)(frozen, tilt)
        # The tilt stays put where the bound is saturated, or is least at an infinite tilt, as with
        # a risk of 0. Selecting on the way in and on the way out keeps NaN from either mode.
        regular = abs(xp.linalg.det(slopes)) > xp.finfo(tilt.dtype).eps ** 0.5
        moves = regular & xp.isfinite(wanted).all() & xp.isfinite(slopes).all()
        moved = jax.tree.map(lambda x, y: xp.where(moves, x, y), family, frozen)
        implicit = with_derivatives_of(xp.linalg.solve(slopes, target(moved, tilt)), tilt)
        return family.posterior(xp.where(moves, implicit, tilt))

    return _optimum(*primals), jax.jvp(posterior, primals[:1], tangents[:1])[1]


def _best_tilt(family: GibbsFamily) -> tuple[Array, Array]:
    if len(family.excess) == 1:
        point, explored = _branch_and_bound(family)
        tilt, refined = _refine(family, point[:1], (point[1:2], point[2]))
        return tilt, xp.concatenate([explored, refined])
    tilts, values = lax.map(lambda start: _refine(family, start), _starts(family))
    # The first start is the prior, with which every history begins.
    best = values.min(1).argmin()
    return tilts[best], xp.concatenate([values[0, :1], values[best]])


class _Frontier(NamedTuple):
    points: Array  # rows of tilt, mean excess, KL and pass number, in order of tilt
    values: Array
    proposal: Array
    passes: Array
    unsure: Array


def _branch_and_bound(family: GibbsFamily) -> tuple[Array, Array]:
    """Finds the global minimum for one statistic, whatever local ones the bound has.

    Along the family, KL is a convex function of the risk, with slope −tilt. Between two known
    points it therefore lies above their tangents, and an increasing bound is no lower on the
    family than it is on those. The stretch where it could be lowest is split, until no stretch
    could improve on the best point. It returns that column of `_Frontier.points`, and the values.
    """
    eps = xp.finfo(family.excess.dtype).eps

    def visit(tilt: Array, count: Array) -> Array:
        mean_excess, kl = family.summarise(tilt[None])
        return xp.stack([tilt, mean_excess[0], kl, count.astype(tilt.dtype)])

    def split(state: _Frontier) -> _Frontier:
        # Spare slots hold copies of the prior, so they sort first.
        points = with_entry(state.points, (slice(None), 0), visit(state.proposal, state.passes))
        points = points[:, xp.argsort(points[0], stable=True)]
        tilt, excess, kl, _ = points
        tangent_excess, tangent_kl = _tangents(tilt, excess, kl)
        along = _value_or_inf(family, tangent_excess[..., None], tangent_kl)
        values = xp.append(along[:, 0], along[-1, -1])

        # The slope of the chord is the tilt at which the family is farthest from it.
        chord = xp.diff(kl) / -xp.diff(excess)
        lower = xp.where((tilt[:-1] < chord) & (chord < tilt[1:]), along.min(1), xp.inf)
        best = values.min()
        scale = xp.minimum(abs(best), values.max() - best)
        unsure = lower.min() < best - xp.maximum(_GLOBAL_TOLERANCE * scale, 8 * eps * abs(best))
        return _Frontier(points, values, chord[lower.argmin()], state.passes + 1, unsure)

    zero = xp.zeros((), family.excess.dtype)
    points = xp.tile(visit(zero, zero)[:, None], _MAX_PASSES)
    start = _Frontier(points, points[0], zero + LARGEST_TILT, xp.int32(1), xp.array(True))
    end = lax.while_loop(lambda state: state.unsure & (state.passes < _MAX_PASSES), split, start)
    in_order = with_entry(xp.full_like(end.values, xp.inf), end.points[3].astype(int), end.values)
    return end.points[:, end.values.argmin()], in_order


def _tangents(tilt: Array, excess: Array, kl: Array) -> tuple[Array, Array]:
    """Returns a row of points from each point to the next, by way of where their tangents meet."""
    drop, rise, turn = -xp.diff(excess), xp.diff(kl), xp.diff(tilt)
    short = xp.clip((rise - tilt[:-1] * drop) / xp.where(turn > 0, turn, 1), 0, abs(drop))
    corner_kl = xp.clip(kl[:-1] + tilt[:-1] * (drop - short), kl[:-1], kl[1:])
    shares = xp.linspace(0, 1, _SAMPLES_PER_TANGENT + 1, dtype=kl.dtype)

    def path(ends: Array, corner: Array) -> Array:
        first = ends[:-1, None] * (1 - shares[:-1]) + corner[:, None] * shares[:-1]
        return xp.hstack([first, corner[:, None] * (1 - shares) + ends[1:, None] * shares])

    return path(excess, excess[1:] + short), path(kl, corner_kl)


class _Iterate(NamedTuple):
    tilt: Array
    target: Array
    step: Array
    values: Array
    passes: Array


def _refine(
    family: GibbsFamily, start: Array, summary: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """Jumps to the minimiser of the linearised bound, by a shorter step if the bound rises.

    Slopes locate a minimum far more finely than values, which are flat there. A `summary` of
    `start` saves the first pass.
    """
    eps = xp.finfo(start.dtype).eps

    def jump(state: _Iterate) -> _Iterate:
        trial = (1 - state.step) * state.tilt + state.step * state.target
        summarise = functools.partial(family.summarise, trial)
        if summary is not None:
            summarise = functools.partial(lax.cond, state.passes > 0, summarise, lambda: summary)
        value, target = family.linearise(*summarise())
        best = state.values.min()
        accept = value <= best + 8 * eps * abs(best)
        return _Iterate(
            xp.where(accept, trial, state.tilt),
            xp.where(accept, target, state.target),
            xp.where(accept, state.step, state.step / 2),
            with_entry(state.values, state.passes, xp.where(xp.isnan(value), xp.inf, value)),
            state.passes + 1,
        )

    def moving(state: _Iterate) -> Array:
        far = abs(state.target - state.tilt).max() > _TILT_TOLERANCE * state.target.max()
        return (state.passes == 0) | (far & (state.step > 1e-3) & (state.passes < _MAX_PASSES))

    values = xp.full(_MAX_PASSES, xp.inf, start.dtype)
    first = _Iterate(start, start, xp.ones((), start.dtype), values, xp.int32(0))
    end = lax.while_loop(moving, jump, first)
    return end.tilt, end.values


def _starts(family: GibbsFamily) -> Array:
    """Returns tilts from the prior up to those that the best single hypotheses call for."""
    kls = -xp.broadcast_to(family.log_prior, family.excess.shape[1:])
    singles = _value_or_inf(family, family.excess.T, kls)
    leaders = lax.top_k(-singles, min(_NUM_LEADERS, len(kls)))[1]
    _, tilts = lax.map(lambda i: family.linearise(family.excess[:, i], kls[i]), leaders)
    tilts = xp.nan_to_num(tilts)
    ladder = xp.array([0, 1 / 64, 1 / 16, 1 / 4, 1 / 2], tilts.dtype)
    return xp.concatenate([ladder[:, None] * tilts[0], tilts])


def _value_or_inf(family: GibbsFamily, mean_excess: Array, kl: Array) -> Array:
    value = family.value(mean_excess, kl)
    return xp.where(xp.isnan(value), xp.inf, value)
