"""Applies a concentration inequality to each row of a table, in float64 where the table is."""

import dataclasses
import functools
import math
from contextlib import AbstractContextManager
from typing import Any, Literal

import numpy as np

from jaxbounds import concentration
from jaxbounds._inputs.delta import Delta
from jaxbounds._inputs.device_arrays import colocated, is_sharded
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import HostArray, Numeric, Toward
from jaxbounds._runtime.allowance import Allowance
from jaxbounds._runtime.backend import device_float64, host_float64
from jaxbounds._runtime.workers import map_in_threads
from jaxbounds.concentration._betting import one_sided_bet
from jaxbounds.selection._observations import count_distinct_values
from jaxbounds.selection._table import Table

Method = Literal["gaffke", "kl", "binomial", "empirical_bernstein", "betting"]
Side = Literal["upper", "lower"]
_NAMES = {
    "gaffke": "Gaffke",
    "binomial": "exact binomial",
    "empirical_bernstein": "empirical Bernstein",
}
_FEW_VALUES = 8
_LOSSES_FOR_NUMPY, _MODELS_FOR_NUMPY = Allowance(2**18), Allowance(2**14)
# For more models, NumPy takes longer over their bounds than an accelerator over their losses.
_MODELS_BESIDE_ACCELERATOR = Allowance(256)
_BLOCK, _NUMPY_BLOCK, _COST_OF_A_MODEL = 2**17, 2**16, 64  # losses
_TREND = 7  # standard errors, which losses in a random order do not reach


@dataclasses.dataclass(frozen=True)
class Inequality:
    """A one-sided bound on a mean. A `level` is ln(1/δ). NumPy takes what `allowance` covers."""

    method: Method
    side: Side
    allowance: Allowance = _LOSSES_FOR_NUMPY

    @property
    def toward(self) -> Toward:
        """The safe direction of rounding."""
        return Toward.UP if self.side == "upper" else Toward.DOWN

    @property
    def name(self) -> str:
        """What a certificate calls it."""
        return _NAMES.get(self.method, self.method)

    @property
    def paired_name(self) -> str:
        """What a certificate calls the inequality of `on_differences`."""
        return "split-kl" if self.method in ("kl", "binomial") else self.name

    def check(self, table: Table) -> None:
        """Raises if it does not apply to the table."""
        if self.method == "empirical_bernstein" and table.n < 2:
            raise ValueError("method 'empirical_bernstein' needs two or more examples or groups")
        if self.method == "binomial" and table.groups is not None:
            raise ValueError("method 'binomial' cannot take groups, whose averages are not binary")
        if self.method == "binomial" and (cell := table.first_between()):
            raise ValueError(
                f"losses must be {table.range[0]} or {table.range[1]} for method 'binomial', "
                f"but losses[{cell[0]}, {cell[1]}] is {table.losses[cell]}"
            )
        if self.method == "betting" and any(
            _has_trend(table.rows(x, Toward.NEAREST), table.scored(x)) for x in table.blocks()
        ):
            raise ValueError(
                "method 'betting' needs the examples in the order drawn, but the losses rise or "
                "fall along them, as if sorted: shuffle the examples, or use method 'gaffke'"
            )

    def on_models(self, table: Table, levels: HostArray) -> HostArray:
        """Returns the bound on each model. It is vacuous with no δ, or with too few examples."""
        least = 2 if self.method == "empirical_bernstein" else 1
        bounds = np.full(len(table.losses), table.range[self.side == "upper"], float)
        usable = np.isfinite(levels) & (table.sizes >= least)
        if usable.any():
            part = table if usable.all() else table.take(np.flatnonzero(usable).tolist())
            bounds[usable] = self._on_all(part, levels[usable])
        return np.clip(bounds, *table.range)

    def on_differences(self, gaps: Table, level: float) -> float:
        """Returns the bound on the mean of a table of one row, whose range is symmetric."""
        width = gaps.range[1]
        if not gaps.sizes[0] or math.isinf(level):
            return self.toward * width
        delta, is_split = Delta(np.asarray(level)), self.paired_name == "split-kl"
        if is_split:
            formula = functools.partial(self._formula("split_kl"), knots=(-width, 0, width))
        else:
            formula = functools.partial(self._formula("gaffke"), range=gaps.range)
        histogram = None
        if is_split or self.method == "gaffke":
            histogram = count_distinct_values(gaps.losses, gaps.mask, _FEW_VALUES)
        if histogram is not None:  # one shape for any n
            with host_float64(numpy=self.allowance.covers(_FEW_VALUES)):
                value = formula(histogram[0], counts=histogram[1], delta=delta)
        elif is_split:
            is_small = self.allowance.covers(gaps.n)
            gaps = gaps.copy_to_host() if is_small else gaps
            with _enter_float64(gaps, is_small):
                value = np.asarray(formula(gaps.losses, counts=gaps.mask, delta=delta))[0]
        else:
            value = self.on_models(gaps, np.array([level]))[0]
        return min(max(float(value), -width), width)

    def _on_all(self, table: Table, levels: HostArray) -> HostArray:
        if self.method == "kl":
            return self._on_summaries("kl", table, table.means(self.toward), levels)
        if self.method in ("binomial", "gaffke") and not (table.groups or table.first_between()):
            return self._on_summaries("binomial", table, table.count_high(), levels)
        size, width = len(table.losses), max(table.losses.shape[1], _COST_OF_A_MODEL)
        step = math.ceil(_BLOCK / width)
        if numpy := self.allowance.covers(size * max(table.n, _COST_OF_A_MODEL)):
            step = math.ceil(size / math.ceil(size * width / _NUMPY_BLOCK))
            # Averaging groups may need a large table, but leaves rows that are small.
            table = table if table.groups else table.copy_to_host()
        elif table.is_on_accelerator:
            step = min(table.blocks()[0].stop, size)
        # The last block repeats a model, so that one compilation serves for any number of them.
        blocks = np.minimum(np.arange(size + -size % step), size - 1).reshape(-1, step).tolist()
        # Collectives that two threads start at once can deadlock.
        is_serial = table.is_on_accelerator or is_sharded(table.losses)
        with _enter_float64(table, numpy):
            found = map_in_threads(
                lambda rows, _: self._on_rows(table, rows, levels[rows]),
                blocks,
                num_threads=1 if is_serial else None,
            )
        return np.concatenate(found)[:size]

    def _on_summaries(
        self, family: str, table: Table, x: HostArray, levels: HostArray
    ) -> HostArray:
        """Bounds each model by its mean or its count, and those that share one only once."""
        rows, places = np.array([x, table.sizes, levels]), np.arange(len(x))
        allowance = _MODELS_BESIDE_ACCELERATOR if table.is_on_accelerator else _MODELS_FOR_NUMPY
        if numpy := allowance.covers(len(x)):
            rows, places = np.unique(rows, axis=1, return_inverse=True)
        with _enter_float64(table, numpy):
            found = self._formula(family)(
                rows[0], n=rows[1], delta=Delta(rows[2]), range=table.range
            )
        return np.asarray(found)[places.ravel()]

    def _on_rows(self, table: Table, models: list[int], levels: HostArray) -> HostArray:
        x = table.rows(models, self.toward)
        scored = None if table.mask is None else table.scored(models)
        setting = {"delta": Delta(levels), "range": table.range}
        if self.method == "betting":
            x = x if scored is None else _move_scored_first(x, scored)
            return np.asarray(one_sided_bet(x, n=table.sizes[models], side=self.toward, **setting))
        return np.asarray(self._formula(self.method)(x, counts=scored, **setting))

    def _formula(self, family: str) -> Any:
        return getattr(concentration, f"{family}_{self.side}")


def _enter_float64(table: Table, numpy: bool) -> AbstractContextManager[Any]:
    """Returns the context for a formula: NumPy if `numpy`, or else JAX where the table is."""
    return device_float64(table.losses) if table.is_on_device and not numpy else host_float64(numpy)


@colocated
def _move_scored_first(x: Numeric, scored: Numeric) -> Numeric:
    return xp.take_along_axis(x, xp.argsort(~scored, axis=1, stable=True), 1)


@colocated
def _has_trend(x: Numeric, scored: Numeric) -> Numeric:
    """Returns whether the losses of any model are clearly correlated with their positions."""
    scored = xp.broadcast_to(scored, x.shape)
    x, places = (
        scored * (y - (y * scored).sum(1, keepdims=True) / scored.sum(1, keepdims=True))
        for y in (x, xp.arange(x.shape[1]))
    )
    variances = (x**2).sum(1) * (places**2).sum(1) / scored.sum(1)
    return ((x * places).sum(1) ** 2 > _TREND**2 * variances).any()
