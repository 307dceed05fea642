"""Arrays of labels, which may be anything hashable."""

import contextlib
import itertools
import math
from collections.abc import Hashable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs.checks import is_traced, nan_unless
from jaxbounds._inputs.device_arrays import as_resident, colocated, stays_on_device
from jaxbounds._numerics.floats import HostArray, Numeric, is_floating
from jaxbounds._numerics.reductions import find_first

_PLAIN_TYPES = {int, bool, float}, {str}
_NARROW_RANGE = 256


def as_labels(name: str, value: Any, ndim: int) -> Numeric:
    """Returns an array that may be traced, without reading one that is mapped from a file."""
    if hasattr(value, "toarray"):
        raise ValueError(f"{name} must be dense, but is sparse")
    if np.ma.is_masked(value):
        index = ", ".join(map(str, np.argwhere(np.ma.getmask(value))[0]))
        raise ValueError(f"{name} must have no missing label, but {name}[{index}] is masked")
    if not isinstance(value, list | tuple):
        return value if is_traced(value) else np.asarray(value)
    if any(hasattr(item, "aval") for item in value[:1]) and is_traced(value):
        return jnp.asarray(value)
    if ndim == 1:
        return _from_list(value)
    rows = [as_labels(name, row, ndim - 1) for row in value]
    if len({row.shape for row in rows}) > 1:
        raise ValueError(f"{name} must have rows of one length, but has {_shapes(rows)}")
    # NumPy would turn a row of numbers beside a row of text into text.
    kinds = {row.dtype.kind for row in rows}
    return np.array(rows, None if len(kinds) <= 1 or kinds <= set("bif") else object)


def as_resident_labels(name: str, value: Any, ndim: int) -> Numeric:
    """Does what `as_labels` does, but leaves a large JAX array on its devices."""
    return as_resident(value) if stays_on_device(value) else as_labels(name, value, ndim)


def _from_list(items: list[Any] | tuple[Any, ...]) -> HostArray:
    """Returns labels as an array. NumPy alone would merge 1 with "1", and unpack tuples."""
    types = set(map(type, items))
    if any(types <= plain for plain in _PLAIN_TYPES) or (
        len(types) == 1 and getattr(items[0], "ndim", None) == 0
    ):
        x = np.array(items)
        if not (int in types and x.dtype.kind == "f" and (abs(x) >= 2**53).any()):
            return x
    return np.fromiter(items, object, len(items))


def _shapes(rows: list[HostArray]) -> str:
    return "shapes " + " and ".join(map(str, itertools.islice({r.shape: 0 for r in rows}, 2)))


def check_labels(name: str, x: Numeric, first_column: int = 0) -> None:
    """Raises for a missing or unhashable label. The last axis starts at `first_column`."""
    if isinstance(x, Array):
        if not (is_floating(x) and x.size):
            return
        is_found, row, column, _ = jax.device_get(_find_nan(x))
        if is_found:
            _raise_missing(name, [row] * (x.ndim - 1), first_column + column, math.nan)
        return
    if x.dtype == object:
        try:
            distinct = set(x.flat)
        except TypeError as error:
            raise ValueError(f"{name} must hold hashable labels, but: {error}") from None
        if not any(map(_is_missing, distinct)):
            return
        missing = np.fromiter(map(_is_missing, x.flat), bool).reshape(x.shape)
    elif x.dtype.kind in "biuUS" or not (missing := x != x).any():
        return
    *rows, column = np.argwhere(missing)[0]
    _raise_missing(name, rows, first_column + column, x[*rows, column])


def _raise_missing(name: str, rows: list[int], column: int, label: Any) -> NoReturn:
    index = ", ".join(map(str, [*rows, column]))
    raise ValueError(f"{name} must have no missing label, but {name}[{index}] is {label}")


@colocated
def _find_nan(x: Array) -> tuple[Array, ...]:
    return find_first(jnp.atleast_2d(x), jnp.isnan)


def _is_missing(label: Hashable) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # the NA of pandas
        return True


def encode(x: HostArray) -> tuple[HostArray, HostArray]:
    """Returns the sorted classes that occur, and the index of each checked label among them."""
    if x.dtype.kind == "i" and x.size and int(x.max()) - int(x.min()) < _NARROW_RANGE:
        low = int(x.min())
        offsets = np.subtract(x, low, dtype=np.intp)
        occurs = np.bincount(offsets.ravel()) > 0
        return (low + np.flatnonzero(occurs)).astype(x.dtype), (occurs.cumsum() - 1)[offsets]
    if x.dtype != object:
        return np.unique(x, return_inverse=True)
    distinct = sorted(set(x.flat), key=repr)
    with contextlib.suppress(TypeError):  # such as 1 beside "a"
        distinct = sorted(distinct)
    codes = {label: code for code, label in enumerate(distinct)}
    indices = np.fromiter(map(codes.__getitem__, x.flat), np.intp, x.size)
    return np.fromiter(distinct, object, len(distinct)), indices.reshape(x.shape)


def label_unless(valid: Array, labels: Array) -> Array:
    """Returns `labels` where valid. Elsewhere floats are NaN and integers the least there is."""
    if jnp.issubdtype(labels.dtype, jnp.floating):
        return nan_unless(valid, labels)
    labels = labels.astype(jnp.result_type(labels, jnp.int32))
    return jnp.where(valid, labels, jnp.iinfo(labels.dtype).min)
