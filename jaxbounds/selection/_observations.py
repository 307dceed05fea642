"""The array operations behind a `Table`. Each runs on NumPy or JAX, wherever its arguments are."""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np

from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._numerics.arrays import uses_numpy, xp
from jaxbounds._numerics.floats import HostArray, Numeric, Toward, own_rounding
from jaxbounds._numerics.reductions import count_true, find_first


class Groups(NamedTuple):
    """A partition of the examples.

    Attributes:
        codes: The index of each example's group.
        order: The examples, sorted by group.
        sizes: How many each group has.
    """

    codes: HostArray
    order: HostArray
    sizes: HostArray

    @classmethod
    def of(cls, codes: HostArray) -> "Groups":
        """Returns the groups, given indices that include every one from 0 to their maximum."""
        return cls(codes, np.argsort(codes, kind="stable"), np.bincount(codes))

    def total(self, rows: Numeric) -> Numeric:
        """Adds up each group's columns in float64, in any order."""
        if not uses_numpy():
            zeros = xp.zeros((len(rows), len(self.sizes)), xp.float64)
            return zeros.at[:, self.codes].add(rows.astype(xp.float64))
        starts = np.cumsum(self.sizes) - self.sizes
        return np.add.reduceat(rows[:, self.order], starts, axis=1, dtype=np.float64)


def get_rounding(losses: Numeric) -> float:
    """Returns the relative error of losses that are held in less than float64."""
    return own_rounding(losses) if losses.dtype.itemsize < 8 else 0


@functools.partial(colocated, static_argnames="toward")
def compute_observations(
    losses: Numeric,
    mask: Numeric | None,
    models: slice | HostArray,
    groups: Groups | None,
    limits: tuple[float, float] | None,
    toward: Toward,
) -> Numeric:
    """Returns float64 rows or their group means, rounded `toward` unless `limits` is None."""
    x = xp.asarray(losses[models], np.float64)
    if limits is None:
        return x
    magnitude, error = xp.abs(x), get_rounding(losses)
    if groups is not None:
        sizes: Numeric = groups.sizes
        if mask is not None:
            x, magnitude = x * mask[models], magnitude * mask[models]
            sizes = xp.maximum(groups.total(mask[models]), 1)
        x, magnitude = groups.total(x) / sizes, groups.total(magnitude) / sizes
        error += (sizes + 1) * math.ulp(1)
    return xp.clip(x + int(toward) * error * magnitude, *limits)


@colocated
def find_scored(mask: Numeric, models: slice | HostArray, groups: Groups | None) -> Numeric:
    """Returns which examples or groups each of `models` was scored on."""
    return mask[models] if groups is None else groups.total(mask[models]) > 0


@colocated
def intersect_masks(mask: Numeric, groups: Groups | None) -> Numeric:
    """Keeps the examples that all rows have, or with `groups` those in a group that all have."""
    scored = mask if groups is None else (groups.total(mask) > 0)[:, groups.codes]
    return mask & scored.all(0, keepdims=True)


@colocated
def fill_unscored(x: Numeric, scored: Numeric, filler: Numeric) -> Numeric:
    """Returns `x` with `filler` in each cell that was not scored."""
    return xp.where(scored, x, filler)


@colocated
def subtract_rows(
    first: Numeric, second: Numeric, scored: Numeric | None, width: float, sign: int
) -> Numeric:
    """Returns first − second, rounded in the direction `sign`, with −width where not scored."""
    gaps = first - second
    gaps = xp.clip(gaps + sign * math.ulp(1) * xp.abs(gaps), -width, width)
    return gaps if scored is None else xp.where(scored, gaps, -width)


@colocated
def count_above(losses: Numeric, threshold: float) -> Numeric:
    """Returns how many entries of each row exceed `threshold`."""
    return count_true(losses > threshold)


def find_between(losses: Numeric, low: float, high: float) -> tuple[int, int] | None:
    """Returns the first cell that is neither `low` nor `high`, if there is one."""
    is_found, row, column, _ = jax.device_get(_find_between(losses, low, high))
    return (int(row), int(column)) if is_found else None


@colocated
def _find_between(losses: Numeric, low: float, high: float) -> tuple[Numeric, ...]:
    return find_first(losses, lambda x: (x != low) & (x != high))


def count_distinct_values(
    x: Numeric, scored: Numeric | None, limit: int
) -> tuple[HostArray, HostArray] | None:
    """Returns `limit` values and counts, padded with zeros, or None if more values were scored."""
    values, counts = jax.device_get(_count_smallest_values(x, scored, count=limit + 1))
    is_present = np.isfinite(values)
    if is_present[limit]:
        return None
    return np.where(is_present, values, 0)[:limit], np.where(is_present, counts, 0)[:limit]


@functools.partial(colocated, static_argnames="count")
def _count_smallest_values(x: Numeric, scored: Numeric | None, count: int) -> tuple[Numeric, ...]:
    """Takes a pass for each value, where a sort would gather the shards of `x`."""
    x = x if scored is None else xp.where(scored, x, np.inf)
    values = [x.min()]
    while len(values) < count:
        values.append(xp.where(x > values[-1], x, np.inf).min())
    return xp.stack(values), xp.stack([count_true(x == value).sum() for value in values])
