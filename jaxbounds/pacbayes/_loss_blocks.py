"""Reduces tables of losses `[M, size]` in float64, on the host or on the devices that hold them."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbounds._inputs.device_arrays import colocated, move_beside, take_rows
from jaxbounds._numerics.arrays import uses_numpy, xp
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._runtime.backend import find_resident_array
from jaxbounds._runtime.shardings import whole_on_host

_HOST_BLOCK, _DEVICE_BLOCK = 2**20, 2**24  # entries converted to float64 at a time

type Chunks = list[Numeric]


def reduce_rows(function: Callable[..., Any], chunks: Chunks, *arguments: Any) -> Any:
    """Concatenates `function(block, *arguments)` over blocks of hypotheses, on the host.

    `function` is `colocated`. It takes a list with those rows of each chunk, for `join_chunks`.
    """
    parts = [_apply(function, chunks, rows, *arguments) for rows in _split_rows(chunks)]
    return jax.tree.map(lambda *x: np.concatenate(x), *parts)


def average_rows(weights: HostArray, chunks: Chunks, limits: Any = None) -> HostArray:
    """Returns each example's weighted loss, on the scale [0, 1] if `limits` are given."""
    blocks = _split_rows(chunks)
    return np.asarray(sum(_apply(_weigh, chunks, rows, weights[rows], limits) for rows in blocks))


def join_chunks(block: Chunks, limits: Any = None) -> Numeric:
    """Returns the losses side by side in float64, moved to the scale [0, 1] by any `limits`."""
    losses: Numeric = xp.hstack([x.astype(np.float64) for x in block])
    if uses_numpy():  # NumPy adds pairwise only along a contiguous axis
        losses = np.ascontiguousarray(losses)
    if limits is None:
        return losses
    low, high = limits
    return xp.clip((losses - low) / (high - low), 0, 1)


def get_flush_error(chunks: Chunks) -> float:
    """Bounds the change in a loss that a device flushes to zero for being subnormal."""
    return 0.0 if find_resident_array(chunks) is None else float(np.finfo(np.float32).tiny)


def get_summation_error(chunks: Chunks) -> float:
    """Bounds the relative error of a row's sum beyond that of NumPy, which adds pairwise."""
    example_count = sum(chunk.shape[1] for chunk in chunks)
    return 0.0 if find_resident_array(chunks) is None else (example_count + 2) * math.ulp(1)


@colocated
def copy_as_table(losses: Numeric) -> Numeric:
    """Returns a copy with two axes."""
    return xp.atleast_2d(losses).copy()


@colocated
def take_columns(table: Numeric, columns: HostArray) -> Numeric:
    """Returns those examples of losses with one or two axes."""
    return table[..., columns]


@colocated
def sum_rows(block: Chunks) -> Numeric:
    """Returns each hypothesis's total loss."""
    return join_chunks(block).sum(1)


@colocated
def find_max_magnitudes(block: Chunks) -> Numeric:
    """Returns each hypothesis's largest absolute loss."""
    return abs(join_chunks(block)).max(1)


@colocated
def _weigh(block: Chunks, weights: HostArray, limits: Any) -> Numeric:
    return weights @ join_chunks(block, limits)


def _split_rows(chunks: Chunks) -> list[slice]:
    block_size = _HOST_BLOCK if find_resident_array(chunks) is None else _DEVICE_BLOCK
    step = math.ceil(block_size / sum(chunk.shape[1] for chunk in chunks))
    return [slice(start, start + step) for start in range(0, len(chunks[0]), step)]


def _apply(function: Callable[..., Any], chunks: Chunks, rows: slice, *arguments: Any) -> Any:
    block = [take_rows(chunk, rows) for chunk in chunks]
    reference = find_resident_array(block)
    block = [move_beside(x, reference) for x in block]
    return jax.tree.map(whole_on_host, function(block, *arguments))
