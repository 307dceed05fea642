"""Checks, sums and copies a large table in one pass through memory, on the host or its devices."""

import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs.device_arrays import colocated, count_flags
from jaxbounds._numerics import reductions
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._runtime import workers

_TILE = 2**17  # entries; a tile and its copy fit a core's cache
_MOST_ROWS = 64  # in a tile of a table that is stored by columns
_TILES_IN_A_TASK = 16
_SUM_ERROR = 64 * math.ulp(1)  # of NumPy's pairwise sum, relative to the magnitudes


class Survey(NamedTuple):
    """What one reading of a table `[rows, columns]` finds.

    Attributes:
        extremes: In the table's dtype. They are all within the range only if the table is.
        sums: The sum of each row in float64 and a bound on its rounding error, `[2, rows]`.
    """

    extremes: HostArray
    sums: HostArray

    @classmethod
    def of(
        cls, x: Numeric, limits: tuple[float, float], copy: bool = False
    ) -> tuple[Numeric, "Survey"]:
        """Returns the table or a copy of it, with its survey. A JAX array needs no copy."""
        if isinstance(x, Array):
            return x, _survey_on_device(x, limits)
        return _survey_on_host(x, limits, copy)


def _survey_on_host(
    x: HostArray, limits: tuple[float, float], copy: bool
) -> tuple[HostArray, Survey]:
    by_columns = abs(x.strides[0]) < abs(x.strides[1])
    width = min(x.shape[1], _TILE // (min(len(x), _MOST_ROWS) if by_columns else 1)) or 1
    height, starts = _TILE // width, range(0, x.shape[1], width)
    kept = np.empty(x.shape, x.dtype) if copy else x
    sums = np.zeros((2, len(x), len(starts)))

    @np.errstate(all="ignore")
    def read(corners: list[tuple[int, int]], _: workers.Report) -> list[HostArray]:
        extremes = []
        for top, left in corners:
            rows, columns = slice(top, top + height), slice(left, left + width)
            tile = x[rows, columns]
            if copy:
                kept[rows, columns] = tile
                tile = kept[rows, columns]
            minimum, maximum = _find_extremes(tile, limits[0])
            extremes += [minimum, maximum]
            # NumPy sums pairwise only along a contiguous axis.
            widened = np.ascontiguousarray(tile, np.float64)
            total = widened.sum(1)
            sums[:, rows, left // width] = total, total if minimum >= 0 else abs(widened).sum(1)
        return extremes

    corners = list(itertools.product(range(0, len(x), height), starts))
    tasks = [corners[i : i + _TILES_IN_A_TASK] for i in range(0, len(corners), _TILES_IN_A_TASK)]
    extremes = itertools.chain(*workers.map_in_threads(read, tasks))
    return kept, Survey(np.array(list(extremes), x.dtype), sums.sum(-1) * [[1], [_SUM_ERROR]])


def _find_extremes(tile: HostArray, low: float) -> tuple[Numeric, Numeric]:
    """Returns the minimum and the maximum. If `low` is 0, any minimum above 0 may be omitted."""
    if low == 0 and tile.dtype in (np.float32, np.float64):
        # Non-negative floats are ordered as their bits are, and negative floats and NaN follow.
        maximum = tile.view(f"u{tile.itemsize}").max().view(tile.dtype)
        if maximum > 0:
            return maximum, maximum
    return tile.min(), tile.max()


def _survey_on_device(x: Array, limits: tuple[float, float]) -> Survey:
    n = x.shape[1]
    if x.dtype == bool:
        counts = np.asarray(count_flags(x), np.float64)
        extremes = np.array([counts.min() == n, counts.max() > 0])
        return Survey(extremes, counts * [[1], [_SUM_ERROR]])
    scale = reductions.get_split_scale(max(map(abs, limits)), n)
    integer_sums, fraction_sums, magnitudes, minima, maxima = np.asarray(_reduce_rows(x, scale))
    with np.errstate(all="ignore"):
        errors = _SUM_ERROR * magnitudes + n * math.ulp(1) * np.minimum(n, magnitudes)
        sums = np.array([integer_sums + fraction_sums, errors]) / scale
    # XLA's minimum and maximum may drop a NaN, but its sum does not.
    extremes = np.where(np.isnan(magnitudes).any(), np.nan, [minima.min(), maxima.max()])
    return Survey(
        extremes.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else extremes, sums
    )


@colocated
def _reduce_rows(x: Array, scale: float) -> Array:
    wide = x.astype(jnp.float64)
    integer_parts, fractions = reductions.split_for_summation(wide, scale)
    sums = [("sum", terms) for terms in (integer_parts, fractions, abs(wide * scale))]
    return jnp.stack(reductions.reduce_together([*sums, ("min", wide), ("max", wide)]))
