"""Decides for all pairs of models whether Gaffke's bound on their difference is below 0."""

__lazy_modules__ = ["scipy.special"]

import functools
import math

import numpy as np
from scipy.special import betaincc

from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import HostArray, Numeric, Toward
from jaxbounds._runtime.allowance import Allowance
from jaxbounds.selection._inequalities import Inequality
from jaxbounds.selection._table import Table

_BLOCK = 2**22  # differences
_SLACK = 1 + 1e-6  # far above the rounding of a sum or a binomial tail
ONCE = Allowance(2**23)  # values, below which a job that is not repeated is not worth compiling


def paired_wins(table: Table, scores: bool, level: float) -> HostArray:
    """Returns whether model i beats model j on the examples that they share, at ln(1/δ) = level."""
    models, directions = slice(None), (Toward.UP, Toward.DOWN)
    scored = None if table.mask is None else table.scored(models)
    if table.groups is None and not table.first_between():
        behind = _count_discordant(table, scores)
        return binomial_tail_below(behind, behind + behind.T, 0.5, math.exp(-level))

    most, least = (
        _to_unit_losses(
            table.rows(models, Toward(-x if scores else x)), scored, table.range, scores
        )
        for x in directions
    )
    lead, squares = map(np.asarray, _sum_differences(most, least, scored))
    # A sub-gamma tail is above Gaffke's, and a lead of under √(level/2) deviations never passes.
    wins = lead > _SLACK * (np.sqrt(2 * squares * level) + level)
    close = np.argwhere(~wins & (lead > np.sqrt(squares * level / 2)))
    allowance = ONCE if ONCE.covers(len(close) * table.n) else Allowance(0)
    inequality, step = Inequality("gaffke", "upper", allowance), math.ceil(_BLOCK / table.n)
    for first, second in (close[i : i + step].T for i in range(0, len(close), step)):
        gaps = _subtract_pairs(most, least, scored, first, second)
        bounds = inequality.on_models(Table(gaps, (-1, 1)), np.full(len(gaps), level))
        wins[first, second] = bounds < -4 * math.ulp(1)
    return wins


def _count_discordant(table: Table, scores: bool) -> HostArray:
    """Returns on how many shared examples model i is wrong and model j right."""
    is_wrong = _find_errors(table.losses, table.middle, scores)
    return np.asarray(_multiply_errors(is_wrong, table.mask), np.float64)


@functools.partial(colocated, static_argnums=2)
def _find_errors(values: Numeric, middle: float, scores: bool) -> Numeric:
    return values < middle if scores else values > middle


@colocated
def _multiply_errors(is_wrong: Numeric, mask: Numeric | None) -> Numeric:
    # Counts are exact in both dtypes, and float32 takes half the memory.
    dtype = np.float32 if is_wrong.shape[1] <= 2**24 else np.float64
    wrong, right = ((x if mask is None else x & mask).astype(dtype) for x in (is_wrong, ~is_wrong))
    return xp.matmul(wrong, right.T, precision="highest")


@functools.partial(colocated, static_argnums=3)
def _to_unit_losses(
    x: Numeric, scored: Numeric | None, limits: tuple[float, float], scores: bool
) -> Numeric:
    low, high = limits
    losses = (high - x if scores else x - low) / (high - low)
    return losses if scored is None else scored * losses


@colocated
def _sum_differences(
    most: Numeric, least: Numeric, scored: Numeric | None
) -> tuple[Numeric, Numeric]:
    """Returns each pair's lead and sum of squares, with the worst difference that Gaffke adds."""
    both = xp.ones_like(most[:1]) if scored is None else scored.astype(np.float64)
    lead = both @ least.T - most @ both.T - 1
    return lead, most**2 @ both.T + both @ (least**2).T - 2 * most @ least.T + 1


@colocated
def _subtract_pairs(
    most: Numeric, least: Numeric, scored: Numeric | None, first: HostArray, second: HostArray
) -> Numeric:
    gaps = most[first] - least[second]
    # A difference of 0 leaves the tail at 0 as it is, so it stands for an unshared example.
    return gaps if scored is None else gaps * (scored[first] & scored[second])


def binomial_tail_below(count: HostArray, n: HostArray, p: float, delta: float) -> HostArray:
    """Returns whether P(Binomial(n, p) ≤ count) ≤ delta: Gaffke's test on data of two values."""
    return (count < n) & (_SLACK * betaincc(count + 1, np.maximum(n - count, 1), p) < delta)
