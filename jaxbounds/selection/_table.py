"""A table of per-example losses, read in float64 where it is stored, a block at a time."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Set
from typing import Any

import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_model_rows, require_same_order
from jaxbounds._inputs.device_arrays import (
    as_resident,
    colocated,
    count_flags,
    move_beside,
    take_cells,
)
from jaxbounds._inputs.domains import FLAGS, RANGE
from jaxbounds._inputs.labels import as_labels, check_labels, encode
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import HostArray, Numeric, Toward, cast, is_floating
from jaxbounds._runtime.backend import Backend
from jaxbounds.selection import _observations
from jaxbounds.selection._observations import Groups
from jaxbounds.selection._survey import Survey

_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**20, 2**25  # entries
_ALL = slice(None)
# XLA on a CPU flushes subnormal losses to 0. Beside a wider range, rounding margins cover that.
_MIN_DEVICE_WIDTH = 1e-9


@dataclasses.dataclass(frozen=True)
class Table:
    """Checked losses `[models, examples]`, in the caller's dtype.

    A large JAX array stays on its devices, as do its `rows`. Results for each model are NumPy's.

    Attributes:
        losses: The values. Those that were not scored hold the low end of the range.
        range: Their (low, high).
        groups: Which examples count as one, if any do.
        mask: Which cells were scored, if not all.
        names: The models' names, if they have any.
        survey: The sums of the losses, if reading them has found those already.
    """

    losses: Numeric
    range: tuple[float, float]
    groups: Groups | None = None
    mask: Numeric | None = None
    names: tuple[str, ...] | None = None
    survey: Survey | None = None

    @classmethod
    def read(
        cls,
        losses: Numeric,
        range: Numeric,
        groups: Any,
        mask: Numeric | None,
        names: Any,
        keep: bool,
    ) -> "Table":
        """Checks the arguments of `certify`. One axis stands for one model.

        With `keep`, a table of several models holds a copy, which the caller cannot change.
        """
        require_same_order(losses=losses, groups=groups, mask=mask)
        require_model_rows("losses", losses)
        limits = np.asarray(checks.vector("range", range, RANGE), np.float64)
        if names is None and hasattr(losses, "columns") and not _are_positions(losses.index):
            names = losses.index if losses.index.is_unique else None
        low, high = limits.tolist()
        if isinstance(losses, Array) and high - low < _MIN_DEVICE_WIDTH:
            losses = np.asarray(losses)
        if mask is not None:
            losses, mask = _read_mask(losses, mask, low)
        given = checks.as_losses("losses", losses)
        x = _as_matrix(given) if given.ndim == 1 else given
        x, survey = Survey.of(x, (low, high), copy=keep and len(x) > 1 and mask is None)
        checks.check_in_range("losses", given, limits, survey.extremes)
        partition = None if groups is None else _read_groups(groups, x.shape[-1])
        table = cls(x, (low, high), partition, mask, _read_names(names, x), survey)
        if mask is not None and not table.sizes.all():
            model = table.name(int(table.sizes.argmin()))
            raise ValueError(
                f"mask must keep an example for each model, but keeps none for {model}"
            )
        return table

    @property
    def is_on_device(self) -> bool:
        """Whether the losses are a JAX array."""
        return isinstance(self.losses, Array)

    @property
    def is_on_accelerator(self) -> bool:
        """Whether the losses are a JAX array that is not in the host's memory."""
        return self.is_on_device and not Backend.of(self.losses).is_cpu

    def copy_to_host(self) -> "Table":
        """Returns the same table in NumPy arrays."""
        if not self.is_on_device:
            return self
        mask = None if self.mask is None else np.asarray(self.mask)
        return dataclasses.replace(self, losses=np.asarray(self.losses), mask=mask)

    def name(self, model: int) -> str:
        """Returns what to call a model in a sentence."""
        return f"model {model}" if self.names is None else self.names[model]

    def take(self, models: slice | list[int], examples: HostArray | slice = _ALL) -> "Table":
        """Returns some of the rows and columns."""
        take = functools.partial(take_cells, rows=models, columns=examples)
        losses, mask = take(self.losses), None if self.mask is None else take(self.mask)
        groups = self.groups and _read_groups(self.groups.codes[examples], losses.shape[1])
        names = self.names and tuple(np.array(self.names, object)[models])
        return Table(losses, self.range, groups, mask, names)

    @property
    def n(self) -> int:
        """The number of independent observations, scored or not."""
        return self.losses.shape[1] if self.groups is None else len(self.groups.sizes)

    @property
    def middle(self) -> float:
        """The middle of the range, whose ends may be too large to add."""
        return self.range[0] / 2 + self.range[1] / 2

    @functools.cached_property
    def sizes(self) -> HostArray:
        """How many of them each model was scored on."""
        if self.mask is None:
            return np.full(len(self.losses), self.n)
        return np.concatenate([count_flags(self.scored(x)) for x in self.blocks()])

    def blocks(self) -> list[slice]:
        """Returns runs of models that are small enough to convert."""
        entries = _ACCELERATOR_BLOCK if self.is_on_accelerator else _CPU_BLOCK
        step = math.ceil(entries / self.losses.shape[1])
        return [slice(start, start + step) for start in range(0, len(self.losses), step)]

    def scored(self, models: slice | list[int]) -> Numeric:
        """Returns which of `rows` are observations, `[models, n]` or without a mask `[1, n]`."""
        if self.mask is None:
            return np.broadcast_to(True, (1, self.n))
        return _observations.find_scored(self.mask, self._index(models), self.groups)

    def rows(self, models: slice | list[int], toward: Toward) -> Numeric:
        """Returns the independent observations `[models, n]`, each moved past its rounding error.

        A bound on the mean of values that are never too low is a bound on that of the exact ones,
        whatever the inequality.
        """
        limits = None if self._is_exact(toward) else self.range
        return _observations.compute_observations(
            self.losses, self.mask, self._index(models), self.groups, limits, toward=toward
        )

    def means(self, toward: Toward) -> HostArray:
        """Returns each model's mean, moved past its rounding error. It is NaN with no example."""
        sums, errors = self._sums(toward)
        means = (sums + toward * errors) / np.where(self.sizes, self.sizes, np.nan)
        return np.clip(means, *self.range) if toward else means

    def count_high(self) -> HostArray:
        """Returns how often each model's loss is the high end of the range, given binary losses."""
        if self.range == (0, 1) and self.survey:
            return self.survey.sums[0]
        blocks = (self.losses if self.is_on_device else self.losses[x] for x in self._scans())
        return np.concatenate([_observations.count_above(x, self.middle) for x in blocks])

    def first_between(self) -> tuple[int, int] | None:
        """Returns the first cell whose loss is neither low nor high, if there is one."""
        if self.losses.dtype == bool and self.range == (0, 1):
            return None
        for block in self._scans():
            x = self.losses if self.is_on_device else self.losses[block]
            if cell := _observations.find_between(x, *self.range):
                return block.start + cell[0], cell[1]
        return None

    def _scans(self) -> list[slice]:
        """Returns the blocks for a reduction that JAX fuses, and so runs on the whole table."""
        return [slice(0, None)] if self.is_on_device else self.blocks()

    def _index(self, models: slice | list[int]) -> slice | HostArray:
        """Returns `models` as an index. A jitted function cannot take a slice."""
        if not isinstance(models, slice):
            return np.array(models)
        return np.arange(len(self.losses))[models] if self.is_on_device else models

    def _sums(self, toward: Toward) -> HostArray:
        """Returns the sum of each of `rows`, and a bound on its error."""
        if self.survey and self.mask is None and self._is_exact(toward):
            return self.survey.sums
        sums = []
        for block in self.blocks():
            x = self.rows(block, toward)
            if self.mask is not None:
                x = _observations.fill_unscored(x, self.scored(block), np.float64(0))
            sums.append(Survey.of(x, self.range)[1].sums)
        return np.concatenate(sums, 1)

    def _is_exact(self, toward: Toward) -> bool:
        """Returns whether `rows` are the losses as they stand."""
        return self.groups is None and not (toward and _observations.get_rounding(self.losses))


def _read_groups(labels: Any, num_examples: int) -> Groups:
    return Groups.of(read_partition("groups", labels, num_examples)[1])


@colocated
def _as_matrix(x: Numeric) -> Numeric:
    return xp.atleast_2d(x)


def read_partition(name: str, labels: Any, num_examples: int) -> tuple[HostArray, HostArray]:
    """Returns the distinct labels, and each example's index among them."""
    x = as_labels(name, labels, 1)
    if x.shape != (num_examples,):
        raise ValueError(
            f"{name} must have a label for each of the {num_examples} examples, "
            f"but has shape {x.shape}"
        )
    check_labels(name, x)
    return encode(x)


def _are_positions(index: Any) -> bool:
    """Returns whether pandas labels are numbers, which a reader would take for positions."""
    return index.dtype.kind in "iu"


def _read_mask(losses: Numeric, mask: Numeric, low: float) -> tuple[Numeric, Numeric]:
    """Returns the losses with `low` in each cell that was not scored, and the mask in 2 axes."""
    is_boolean = type(mask) is np.ndarray and mask.dtype == bool
    flags = mask if is_boolean else as_resident(checks.as_real("mask", mask))
    if flags.dtype != bool:
        checks.check("mask", flags, FLAGS)
    if isinstance(losses, np.ma.MaskedArray):
        losses = np.where(losses.mask, np.nan, losses.data)
    elif hasattr(losses, "to_numpy") and losses.isna().to_numpy().any():
        losses = losses.astype(object).to_numpy(na_value=np.nan)
    x = as_resident(checks.as_real("losses", losses))
    if flags.shape not in (x.shape, x.shape[-1:]):
        raise ValueError(f"mask must have the shape {x.shape} of losses, but has {flags.shape}")
    filler = cast(np.asarray(low), x.dtype, Toward.UP)
    if not is_floating(x) and filler != low:
        filler = np.asarray(low)
    return _apply_mask(x, move_beside(flags, x), filler)


@colocated
def _apply_mask(losses: Numeric, flags: Numeric, filler: HostArray) -> tuple[Numeric, Numeric]:
    scored = xp.broadcast_to(flags == 1, losses.shape)
    return _observations.fill_unscored(losses, scored, filler), xp.atleast_2d(scored)


def _read_names(names: Any, losses: HostArray) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str | Set) or not isinstance(names, Iterable):
        raise ValueError(f"names must be a list with a name for each model, but is {names!r}")
    listed = tuple(map(str, names))
    if len(listed) != len(losses) or len(set(listed)) < len(listed):
        raise ValueError(
            f"names must have a distinct name for each of the {len(losses)} rows of losses, "
            f"but has {len(listed)}, of which {len(set(listed))} are distinct"
        )
    return listed
