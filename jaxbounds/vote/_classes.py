"""Learns from the labels and predictions whether a problem has more than two classes."""

from collections.abc import Hashable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs.checks import is_traced
from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._numerics.arrays import uses_numpy, xp
from jaxbounds._numerics.floats import Numeric, is_floating
from jaxbounds._numerics.reductions import find_first

Classes = tuple[Hashable, ...]
_ENOUGH = 3


def union(known: Classes, more: Iterable[Hashable]) -> Classes:
    """Returns the distinct classes, up to the three that show a problem is not binary."""
    return tuple(dict.fromkeys([*known, *more]))[:_ENOUGH]


def scan(known: Classes, labels: Numeric) -> Classes:
    """Returns the `union` with checked labels."""
    if len(known) == _ENOUGH or not labels.size:
        return known
    if labels.dtype == object:
        return union(known, labels.flat)
    return union(known, (np.asarray(x).item() for x in jax.device_get(_find_classes(labels))))


@colocated
def _find_classes(labels: Numeric) -> tuple[Numeric, ...]:
    """Returns the first three distinct labels. The first one stands in for any that is lacking."""
    labels = xp.atleast_2d(labels)
    first = labels[0, 0]
    second = find_first(labels, lambda x: x != first)[-1]
    return first, second, find_first(labels, lambda x: (x != first) & (x != second))[-1]


def find_mismatches(predictions: Numeric, labels: Numeric) -> Numeric:
    """Returns `predictions != labels`, where the arrays are."""
    if is_traced(predictions, labels):
        return predictions != labels
    return _compare(predictions, labels)


@colocated
def _compare(predictions: Numeric, labels: Numeric) -> Numeric:
    if not uses_numpy() and is_floating(predictions) != is_floating(labels):
        # JAX would round the integers to the dtype of the floats.
        predictions, labels = predictions.astype(np.float64), labels.astype(np.float64)
    return predictions != labels


def at_most_two(*arrays: Array) -> Array:
    """Returns whether numeric labels, which may be traced, take no more than two values."""
    x = jnp.concatenate([array.ravel() for array in arrays])
    return ((x == x.min()) | (x == x.max())).all()


def check_comparable(predictions: Numeric, labels: Numeric) -> None:
    """Raises where predictions are evidently not in terms of the labels, so that all would err."""
    kinds = _kinds(predictions), _kinds(labels)
    if all(kinds) and kinds[0].isdisjoint(kinds[1]):
        raise ValueError(
            f"predictions and labels must name the classes alike, but predictions[0] holds "
            f"{predictions[0, :1].tolist()[0]!r} and labels holds {labels[:1].tolist()[0]!r}"
        )
    if predictions.dtype.kind == "f" and labels.dtype.kind in "biu" and predictions.size:
        is_found, _, _, fraction = jax.device_get(_find_fraction(predictions))
        if is_found:
            raise ValueError(
                f"predictions must be classes and not scores, but holds {fraction[()]} "
                "where the labels are whole numbers"
            )


@colocated
def _find_fraction(predictions: Numeric) -> tuple[Numeric, ...]:
    return find_first(predictions, lambda x: x != x.round())


def _kinds(x: Numeric) -> set[Any]:
    if isinstance(x, Array):
        return {object}
    types = set(map(type, x.flat if x.dtype == object else x.flat[:1]))
    return {next((text for text in (str, bytes) if issubclass(t, text)), object) for t in types}
