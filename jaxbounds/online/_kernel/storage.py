"""Decides where the kernel keeps each array: in registers, shared memory or global memory."""

import enum
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs.checks import is_traced
from jaxbounds.online._kernel import arrays, threads
from jaxbounds.online._kernel.arrays import MAX_UNROLLED, Index, LazyArray
from jaxbounds.online._kernel.operations import UnsupportedError
from jaxbounds.online._kernel.partition import Program
from jaxbounds.online._kernel.scalars import make_constant
from jaxbounds.online._kernel.threads import Buffer

_MAX_REGISTERS = 1024  # for each run. A thread has about 230, and the compiler spills the rest.
_MAX_SHARED_BYTES = 112 * 1024  # for each block, so that two fit on a multiprocessor of an H100
MAX_PRELOADED = 64  # entries of a constant. A larger one is loaded again in each round.


class Location(enum.Enum):
    """Where an array of a run is during a launch. Only memory can be indexed at run time."""

    REGISTERS = enum.auto()
    SHARED_MEMORY = enum.auto()
    GLOBAL_MEMORY = enum.auto()


def choose_lane_count(step: Program) -> int:
    """Returns how many threads share a run: a power of two that gives each 32 rows to search.

    The lanes repeat all other work, so a round without a long search has one.
    """
    searches = (x for x in step.eqns if x.primitive.name == "highest_row")
    row_count = max([MAX_UNROLLED, *(x.invars[0].aval.shape[0] for x in searches)])
    return min(2 ** math.ceil(math.log2(row_count / MAX_UNROLLED)), threads.WARP_SIZE)


def choose_locations(
    types: Sequence[Any], is_table: Sequence[bool], priority: Sequence[int], lane_count: int
) -> list[Location]:
    """Puts the tables listed in `priority` in shared memory, in that order, while they fit."""
    locations = [Location.GLOBAL_MEMORY if x else Location.REGISTERS for x in is_table]
    register_count = sum(x.size for x, table in zip(types, is_table, strict=True) if not table)
    if register_count > _MAX_REGISTERS:
        raise UnsupportedError(
            f"holds at most {_MAX_REGISTERS:,} numbers that all change in every round, "
            f"but each run has {register_count:,}"
        )
    free_bytes = _MAX_SHARED_BYTES
    for i in priority:
        entry_bytes = threads.get_storage_dtype(types[i].dtype).itemsize
        block_bytes = types[i].size * entry_bytes * threads.BLOCK_SIZE // lane_count
        if block_bytes <= free_bytes:
            locations[i], free_bytes = Location.SHARED_MEMORY, free_bytes - block_bytes
    return locations


def to_columns(x: Array, one_run: Any, run_count: int) -> Array:
    """Returns an array as `[entries, runs]`, given its type in a single run."""
    if not any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise UnsupportedError(f"cannot hold a state of type {x.dtype}")
    if x.shape != one_run.shape and (*x.shape[:-1], 1) != one_run.shape:
        raise UnsupportedError(f"needs the runs on the last axis of a state, got shape {x.shape}")
    return jnp.broadcast_to(x.reshape(one_run.size, -1), (one_run.size, run_count))


def from_columns(columns: Array, like: Array) -> Array:
    """Inverts `to_columns`, which copied an array without an axis of runs to each run."""
    return columns[:, : like.size // len(columns)].reshape(like.shape)


class Constants:
    """The arrays that all runs read.

    Attributes:
        buffers: The flat arrays to pass to the kernel. Small ones of one type are joined, so that
            XLA prepares them in one launch.
    """

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = values
        groups: dict[Any, list[Any]] = {}
        self._addresses: dict[int, tuple[int, int]] = {}
        for i, x in enumerate(values):
            if x.size > 1 or (x.size and is_traced(x)):
                key = x.dtype if x.size <= MAX_PRELOADED else i
                group = groups.setdefault(key, [])
                self._addresses[i] = list(groups).index(key), sum(y.size for y in group)
                group.append(jnp.ravel(x))
        self.buffers = [jnp.concatenate(group) for group in groups.values()]

    def __len__(self) -> int:
        return len(self._values)

    def make_array(self, buffers: Sequence[Buffer], number: int) -> LazyArray:
        """Returns a constant in a thread, whose entries are loaded at this point of its code."""
        value = self._values[number]
        if number not in self._addresses:
            return make_constant(value if value.size else np.zeros(value.shape), value.dtype)
        buffer_index, start = self._addresses[number]
        entries = None if is_traced(value) else np.asarray(value)

        def read(index: Index) -> Any:
            if entries is not None and all(isinstance(i, int) for i in index):
                return entries[index]
            offset = arrays.add_offset(arrays.ravel(index, value.shape), start)
            return buffers[buffer_index].load(offset)

        return LazyArray(value.shape, read)
