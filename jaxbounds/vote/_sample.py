"""Reads predictions and labels a block of points at a time, checking each as it goes."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import Axes, require_same_order
from jaxbounds._inputs.device_arrays import colocated, move_beside, slice_axis
from jaxbounds._inputs.domains import FLAGS
from jaxbounds._inputs.labels import as_resident_labels, check_labels
from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric
from jaxbounds._runtime import memory
from jaxbounds._runtime.devices import Devices, move_to_default_device
from jaxbounds._runtime.workers import Report
from jaxbounds.vote import _classes, _tallies
from jaxbounds.vote._tallies import Points, Tally

_LEAST_PRODUCTS = 2**34  # of two voters at a point, for each device


@dataclasses.dataclass
class Sample:
    """The arguments of `statistics`, with the classes that have been seen in them so far."""

    predictions: Numeric
    labels: Numeric
    mask: Numeric | None
    unlabelled: Numeric
    classes: _classes.Classes = ()

    @classmethod
    def read(cls, predictions: Any, labels: Any, mask: Any, unlabelled: Any) -> "Sample":
        """Checks the shapes."""
        require_same_order(predictions=predictions, labels=labels, mask=mask)
        require_same_order(
            predictions=predictions, unlabelled=Axes(getattr(unlabelled, "axes", ())[:1])
        )
        predictions, labels = read_predictions(predictions), as_resident_labels("labels", labels, 1)
        num_voters, num_points = shape = predictions.shape
        if labels.shape != (num_points,):
            hint = ". Transpose predictions" if labels.shape == (num_voters,) else ""
            raise ValueError(
                f"labels must have an entry for each column of predictions [voters, points], "
                f"but their shapes are {labels.shape} and {shape}{hint}"
            )
        if mask is not None:
            if not isinstance(mask, np.ndarray | Array) or np.ma.is_masked(mask):
                mask = checks.as_real("mask", mask)
            if mask.shape != shape:
                raise ValueError(f"mask must have the shape {shape}, but has shape {mask.shape}")
        if unlabelled is None:
            extra = np.zeros((num_voters, 0), predictions.dtype)
        else:
            extra = as_resident_labels("unlabelled", unlabelled, 2)
        if extra.ndim != 2 or len(extra) != num_voters:
            raise ValueError(
                f"unlabelled must have shape [{num_voters} voters, points], "
                f"but has shape {extra.shape}"
            )
        if not num_points + extra.shape[1]:
            raise ValueError(f"predictions must have one or more points, but has shape {shape}")
        arrays: list[Any] = [predictions, labels, mask, extra]
        is_on_device = isinstance(predictions, Array) and _can_stay_on_device(arrays)
        for index, x in enumerate(arrays):
            if x is not None and not checks.is_traced(x):
                arrays[index] = move_beside(x, predictions if is_on_device else None)
        return cls(*arrays)

    @property
    def is_on_device(self) -> bool:
        """Whether the predictions are a concrete JAX array."""
        return isinstance(self.predictions, Array) and not checks.is_traced(self.predictions)

    @property
    def size(self) -> int:
        """The number of points, labelled or not."""
        return len(self.labels) + self.unlabelled.shape[1]

    def tally(self, devices: Devices | None, advance: Report) -> Tally:
        """Counts everything, and calls `advance` with each block's size. NumPy has no `devices`."""
        size = len(self.predictions)
        what = f"the statistics of {size:,} voters on {self.size:,} points"
        if self.mask is None and _tallies.prefers_points(size, self.size):
            entries = size * self.size
            memory.require(what, "use fewer voters or points", host=3 * entries, device=entries)
            errors = [x for x, _ in self._errors(advance, devices)]
            return Points(self._join(errors), self._join(list(self._dissent(advance, devices))))
        if devices is not None:
            devices = devices.enough_for(size**2 * self.size, _LEAST_PRODUCTS)
            advice = "use fewer voters" + ("" if self.mask is None else ", or no mask")
            # The sum so far, a block's counts and the next sum are held at once.
            each = (24 if self.mask is None else 36) * size**2
            memory.require_on(devices, what, advice, each=each)
        labelled = (_tallies.count(devices, *x) for x in self._errors(advance, devices))
        unlabelled = (_tallies.count_dissent(devices, x) for x in self._dissent(advance, devices))
        tally = _tallies.add(itertools.chain(labelled, unlabelled))
        if devices is None:
            return tally
        return move_to_default_device(tally) if self.is_on_device else devices.collect(tally)

    def check(self) -> None:
        """Reads the labelled points only to check them."""
        devices = Devices.default() if self.is_on_device else None
        for _ in self._errors(lambda size: None, devices):
            pass

    def is_valid(self, num_classes: int | None) -> Array | bool:
        """Tests traced values, which reading could not check."""
        arrays = self.predictions, self.labels, self.unlabelled
        valid: Array | bool = True
        if checks.is_traced(self.mask):
            valid &= FLAGS.holds(self.mask).all()
        if checks.is_traced(arrays):
            for x in arrays:
                valid &= ~jnp.isnan(x).any()
            if num_classes is not None and num_classes <= 2:
                valid &= _classes.at_most_two(*arrays)
        return valid

    def _errors(
        self, advance: Report, devices: Devices | None
    ) -> Iterator[tuple[Numeric, Numeric | None]]:
        for block in _tallies.split_columns(self.predictions, devices):
            labels = self._take("labels", block)
            predictions = self._take("predictions", block)
            if not checks.is_traced(predictions, labels):
                _classes.check_comparable(predictions, labels)
            yield _classes.find_mismatches(predictions, labels), self._held_out(block)
            advance(len(labels))

    def _dissent(self, advance: Report, devices: Devices | None) -> Iterator[Numeric]:
        for block in _tallies.split_columns(self.unlabelled, devices):
            predictions = self._take("unlabelled", block)
            yield _classes.find_mismatches(predictions, slice_axis(predictions, slice(1), 0))
            advance(predictions.shape[1])

    def _take(self, name: str, block: slice) -> Numeric:
        x = slice_axis(getattr(self, name), block, -1)
        if not checks.is_traced(x):
            check_labels(name, x, block.start)
        if not checks.is_traced(self.predictions, self.labels, self.unlabelled):
            self.classes = _classes.scan(self.classes, x)
        return x

    def _held_out(self, block: slice) -> Numeric | None:
        if self.mask is None:
            return None
        x = slice_axis(self.mask, block, 1)
        if x.dtype == bool:
            return x
        if not checks.is_traced(x) and not _are_flags(x):
            checks.check("mask", checks.as_real("mask", self.mask[:, : block.stop]), FLAGS)
        return _is_one(x)

    def _join(self, parts: list[Numeric]) -> Array:
        parts = [np.zeros((len(self.predictions), 0), bool), *parts]
        if self.is_on_device:
            return jnp.hstack(move_to_default_device(parts))
        return jnp.hstack(parts) if checks.is_traced(parts) else xp.asarray(np.hstack(parts))


def _can_stay_on_device(arrays: list[Numeric]) -> bool:
    """Returns whether all are numeric, and no transformation would trace the work on them."""
    are_numeric = all(x is None or x.dtype.kind in "biufV" for x in arrays)
    return are_numeric and not is_transformed(arrays)


@colocated
def _are_flags(x: Numeric) -> Numeric:
    return FLAGS.holds(x).all()


@colocated
def _is_one(x: Numeric) -> Numeric:
    return x == 1


def read_predictions(predictions: Any) -> Numeric:
    """Returns an array `[voters, points]`, whose values are not yet checked."""
    if isinstance(predictions, list | tuple) and any(map(np.isscalar, predictions)):
        predictions = np.fromiter(predictions, object)
    x = as_resident_labels("predictions", predictions, 2)
    if x.ndim != 2 or not len(x):
        raise ValueError(f"predictions must have shape [voters, points], but has shape {x.shape}")
    return x
