"""What a container says beyond its numbers, and `np.asarray` would drop: masks and labels."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

_MIN_EXAMPLES = 20


@dataclasses.dataclass(frozen=True)
class Axes:
    """The pandas labels of some arguments, kept so that later ones can be compared with them."""

    axes: tuple[Any, ...] = ()


def has_masked_entries(value: Any) -> bool:
    """Returns whether an array, or any array within nested lists, has a masked entry."""
    return any(map(np.ma.is_masked, _arrays_within(value)))


def require_same_order(**arguments: Any) -> Axes:
    """Raises if pairing the entries of pandas objects by position would contradict their labels.

    Either pairing could be the intended one: after a shuffle, a Series of predictions is often
    numbered afresh while the labels keep their old numbers.
    """
    if (pandas := sys.modules.get("pandas")) is None:
        return Axes()
    firsts: dict[int, tuple[str, Any]] = {}  # only axes of one length can be paired
    for name, value in arguments.items():
        for array in _arrays_within(value):
            if isinstance(array, pandas.Series | pandas.DataFrame | Axes):
                axes = [pandas.Index(x) if isinstance(x, range) else x for x in array.axes]
                for axis in axes:
                    if len(axis) in firsts:
                        _compare_labels(*firsts[len(axis)], name, axis)
                firsts = {len(axis): (name, axis) for axis in axes} | firsts
    return Axes(tuple(axis for _, axis in firsts.values()))


def require_model_rows(name: str, table: Any) -> None:
    """Raises for a DataFrame whose shape or labels suggest a row for each example."""
    if not hasattr(table, "columns"):
        return
    row_count, column_count = table.shape
    has_numbered_rows = not hasattr(table, "index") or table.index.dtype.kind in "iu"
    has_named_columns = all(isinstance(label, str) for label in table.columns)
    is_labelled_by_model = has_numbered_rows and has_named_columns and row_count >= _MIN_EXAMPLES
    if row_count > column_count or is_labelled_by_model:
        raise ValueError(
            f"{name} would be read as {row_count:,} models on {column_count:,} examples. If each "
            f"row is an example, transpose it. If each row is a model, pass {name}.to_numpy()."
        )


def _arrays_within(value: Any) -> Iterator[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Sequence | Mapping):
        yield value
        return
    items = value.values() if isinstance(value, Mapping) else value
    if any(issubclass(kind, Sized) and kind is not str for kind in set(map(type, items))):
        for item in items:
            yield from _arrays_within(item)


def _compare_labels(first_name: str, first: Any, second_name: str, second: Any) -> None:
    if first.equals(second):
        return
    first, second = (axis.to_flat_index().astype(object) for axis in (first, second))
    shared = first[first.isin(second)], second[second.isin(first)]
    if (count := min(map(len, shared))) < len(first) and (
        not count or any(axis.tolist() == list(range(len(axis))) for axis in (first, second))
    ):
        return  # one has labels of another kind, or only its positions
    names = " and ".join(dict.fromkeys([first_name, second_name]))
    remedy = "Align them with .reindex(), or pass .to_numpy() to pair them by position."
    if not shared[0].equals(shared[1]):
        raise ValueError(
            f"the pandas labels of {names} must be in one order, but begin "
            f"{first[:4].tolist()} and {second[:4].tolist()}. {remedy}"
        )
    if count < len(first):
        raise ValueError(
            f"only {count:,} of {len(first):,} pandas labels of {names} agree. {remedy}"
        )
