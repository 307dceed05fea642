"""Confidence sequences and intervals by betting against each candidate mean.

The wealth from betting that μ is above a candidate u falls as u rises, so the lower bound is where
that wealth crosses 2/δ. The upper bound mirrors it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import RANGE, SAMPLE_SIZE, SAMPLES_IN_RANGE, SEQUENCE
from jaxbounds._numerics.arrays import checkpoint, jit, lax, xp
from jaxbounds._numerics.floats import Numeric, Toward, nudge, num_levels, pairwise_sum
from jaxbounds._numerics.ranges import clip_rounding, from_unit
from jaxbounds._numerics.roots import bisect, divide_by_slope
from jaxbounds._numerics.special import log1p
from jaxbounds.concentration._stakes import Forecasts, positions, running_sum, scaled, unscaled
from jaxbounds.extend._formula import formula

_NUM_CELLS = 256


@formula(samples=SEQUENCE, delta=DELTA, range=RANGE, horizon=SAMPLE_SIZE)
def betting_sequence(
    samples: Numeric,
    *,
    delta: Numeric,
    range: Numeric = (0, 1),
    horizon: Numeric | None = None,
    intersect: bool = False,
) -> tuple[Array, Array]:
    """Returns an interval after each sample, all valid at once (Waudby-Smith & Ramdas 2024).

    After scaling the range to [0, 1], it keeps each u at which both wealths are below 2/δ:

        Π (1 + min(bᵢ, 1/(2u))·(Xᵢ − u))  and  Π (1 − min(bᵢ, 1/(2(1 − u)))·(Xᵢ − u)),

    with bᵢ = √(2·ln(2/δ)/(sᵢ·i·ln(1 + i))). The assumptions, arguments and results are those of
    `empirical_bernstein_sequence`. This is usually tighter, most of all early on, and is slower.

    The wealths are computed on a grid of u. Between grid points, each end moves in only as far as
    the wealth's steepest possible slope allows, so it is rounded outward. At usual values of delta
    that costs under 0.001 of the range, and less as the samples grow.

    Example:
        >>> samples = jnp.tile(jnp.array([1, 0, 0, 0]), 250)
        >>> lower, upper = jb.concentration.betting_sequence(samples, delta=0.05)
        >>> print(f"{lower[99]:.3f} {upper[99]:.3f}, then {lower[-1]:.3f} {upper[-1]:.3f}")
        0.137 0.396, then 0.200 0.305
    """
    stakes = Forecasts.of(samples, range, delta / 2, horizon).stakes
    level = (delta / 2).log_inverse[..., None]

    def bound(side: Toward) -> Array:
        shares = _running_bound(_Bets(scaled(samples, range, side), stakes, side), level)
        values = unscaled(shares, range, side, intersect)
        return clip_rounding(values, range[..., :1], range[..., 1:])

    return bound(Toward.DOWN), bound(Toward.UP)


@formula(samples=SAMPLES_IN_RANGE, delta=DELTA, range=RANGE)
def betting_interval(
    samples: Numeric, *, delta: Numeric, range: Numeric = (0, 1)
) -> tuple[Array, Array]:
    """Returns the last interval of `betting_sequence` with `horizon` n, solved without a grid.

    The sample size must be fixed beforehand, and the samples in the order drawn. It adapts to
    their variance. For independent samples, `gaffke_upper` and `gaffke_lower` are tighter.

    Example:
        >>> samples = jax.random.uniform(jax.random.key(0), (1000,), minval=0.4, maxval=0.6)
        >>> lower, upper = jb.concentration.betting_interval(samples, delta=0.05)
        >>> print(f"{upper - lower:.3f}")
        0.011
    """
    bound = functools.partial(
        one_sided_bet, samples, n=samples.shape[-1], delta=delta / 2, range=range
    )
    return bound(side=Toward.DOWN), bound(side=Toward.UP)


@formula(samples=SAMPLES_IN_RANGE, n=SAMPLE_SIZE, delta=DELTA, range=RANGE)
def one_sided_bet(
    samples: Numeric, *, n: Numeric, delta: Numeric, range: Numeric, side: Toward
) -> Array:
    """Returns one end of `betting_interval` at the whole of delta, from the first n samples."""
    stakes = Forecasts.of(samples, range, delta, n).stakes
    places = positions(stakes)
    stakes = xp.where(places.astype(n.dtype) < n[..., None], stakes, 0)
    share = _last_bound(_Bets(scaled(samples, range, side), stakes, side), delta)
    return clip_rounding(from_unit(share, range, side), range[..., 0], range[..., 1])


@jit
def floored_lower(samples: Array, floors: Numeric, variances: Array | None, delta: Delta) -> Array:
    """Bounds from below a number in [0, 1] that no sample's mean, given the earlier ones, exceeds.

    The samples `[n]` are at least −floors, with no upper limit: a bet on a high mean needs none.
    The floors, and any forecasts of the variances, must depend on earlier samples alone.
    """
    n = xp.asarray(len(samples), samples.dtype)
    if variances is None:  # One huge sample must not shrink every later stake to nothing.
        stakes = Forecasts.in_unit(xp.minimum(samples, xp.sqrt(n)), delta, n).stakes
    else:
        stakes = xp.sqrt(2 * delta.log_inverse / (variances * n))
    return _last_bound(_Bets(samples, stakes, Toward.DOWN, floors), delta)


class _Bets(NamedTuple):
    """Bets on samples `[..., n]` against candidates that lie to one side of their mean."""

    x: Array
    stakes: Array
    side: Toward
    floors: Numeric = None  # how far below 0 a sample may be, for `log_returns`

    def depth(self, u: Array) -> Array:
        """Returns the distance from the end of [0, 1] on this side."""
        return 1 - u if self.side == Toward.UP else u

    def log_returns(self, u: Array) -> Array:
        """Returns the logarithm of each factor of the wealth, less its share of rounding error."""
        most_lost = self.depth(u) if self.floors is None else u + self.floors
        capped = 2 * self.stakes * most_lost > 1
        stakes = xp.where(capped, 0.5 / xp.where(capped, most_lost, 1), self.stakes)
        gain = stakes * int(self.side) * (u - self.x)
        return nudge(log1p(gain), Toward.DOWN, 2 * num_levels(self.x) + 16, gain)

    def steepest(self, outer: Array, inner: Array) -> Array:
        """Bounds how fast each log return falls between two candidates.

        The fall steepens until the cap on the stake binds, and flattens after that.
        """
        x, near, far, kink = *map(self.depth, (self.x, outer, inner)), 0.5 / self.stakes
        free = self.stakes / (1 + self.stakes * (x - xp.minimum(far, kink)))
        capped_from = xp.maximum(near, kink)
        capped = x / (capped_from * (capped_from + x))
        return xp.maximum(xp.where(near <= kink, free, 0), xp.where(far >= kink, capped, 0))


def _running_bound(bets: _Bets, level: Array) -> Array:
    """Moves in from the end of [0, 1], cell by cell, at every time at once."""
    side = bets.side
    # Cells narrow toward the ends, as intervals do.
    edges = np.sin(np.linspace(0, np.pi / 2, _NUM_CELLS + 1)).astype(bets.x.dtype) ** 2
    edges = edges[::-1] if side == Toward.UP else edges

    @checkpoint
    def advance(bounds: Array, cell: tuple[Array, Array]) -> tuple[Array, None]:
        outer, inner = cell
        surplus = running_sum(bets.log_returns(outer)) - nudge(level, Toward.UP, 4)
        slope = running_sum(bets.steepest(outer, inner))
        step = nudge(surplus / xp.where(slope > 0, slope, 1), Toward.DOWN, 64)
        moved = nudge(outer - int(side) * xp.minimum(step, abs(inner - outer)), side, 2, outer)
        return xp.where(surplus >= 0, moved, bounds), None

    start = xp.full_like(bets.stakes, edges[0])
    return clip_rounding(lax.scan(advance, start, (edges[:-1], edges[1:]))[0], 0, 1)


def _last_bound(bets: _Bets, delta: Delta) -> Array:
    def surplus(u: Array) -> Array:
        level = nudge(delta.log_inverse, Toward.UP, 4)
        return pairwise_sum(bets.log_returns(u[..., None])) - level

    def solve(function: Callable[[Array], Array], end: Array) -> Array:
        return bisect(lambda u: function(u) >= 0, 1 - end, end, ulps=4)

    end = xp.full_like(bets.stakes[..., 0], bets.side == Toward.UP)
    crossing = lax.custom_root(surplus, end, solve, divide_by_slope)
    return xp.where(crossing == end, end, crossing)
