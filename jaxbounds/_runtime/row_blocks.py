"""Float64 reductions over the rows of arrays `[M, ...]`, on the host or where they are stored."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._numerics.arrays import lax, numpy_mode, xp
from jaxbounds._numerics.floats import HostArray, Numeric, blocked_sum
from jaxbounds._runtime import workers
from jaxbounds._runtime.backend import Backend, find_resident_array
from jaxbounds._runtime.resharding import align_rows
from jaxbounds._runtime.shardings import whole_on_host

_NUMPY_BLOCK_SIZE, _XLA_BLOCK_SIZE = 2**16, 2**14  # rows, which fit the cache of a CPU
_MIN_BLOCKS_PER_THREAD = 16


class Block(NamedTuple):
    """Consecutive rows of the arrays.

    Attributes:
        arrays: A pytree of arrays `[rows, ...]`.
        is_new: False for the rows that an earlier block also had, `[rows]`; or None if no row was.
        num_shards: The number of equal parts that are on different devices.
    """

    arrays: Any
    is_new: Numeric | None
    num_shards: int

    def exclude_repeats(self, mask: Numeric) -> Numeric:
        """Returns `mask` without the rows that an earlier block had."""
        return mask if self.is_new is None else mask & self.is_new

    def sum(self, x: Numeric) -> Numeric:
        """Returns `blocked_sum` of an array `[..., rows]`, with each shard summed in place."""
        if self.num_shards > 1:
            x = blocked_sum(x.reshape(*x.shape[:-1], self.num_shards, -1))
        return blocked_sum(x)


class _Layout(NamedTuple):
    block_size: int
    num_shards: int


def apply_in_threads(function: np.ufunc, x: HostArray) -> HostArray:
    """Returns `function(x)` for a float64 array, computed on every core."""
    if x.size <= 2 * _NUMPY_BLOCK_SIZE:
        return function(x)
    # JAX on a CPU uses a buffer without copying it if it is aligned to 64 bytes.
    buffer = np.empty(x.size + 8)
    result = buffer[-buffer.ctypes.data % 64 // 8 :][: x.size]
    pairs = zip(*(np.array_split(y, workers.num_cores()) for y in (x.ravel(), result)), strict=True)
    workers.map_in_threads(lambda pair, _: function(pair[0], out=pair[1]), list(pairs))
    return result.reshape(x.shape)


class RowBlocks:
    """Concrete arrays `[M, ...]`: one block on a GPU or a mesh, and many on a CPU.

    If no array stays on its devices, the blocks are NumPy's and nothing is compiled.
    """

    def __init__(self, arrays: Any) -> None:
        reference = find_resident_array(arrays)
        self.uses_jax = reference is not None
        self._row_count = len(jax.tree.leaves(arrays)[0])
        self._block_size = self._row_count
        is_on_cpu = reference is None or (
            Backend.of(reference).is_cpu and len(reference.sharding.device_set) == 1
        )
        if is_on_cpu:
            self._block_size = min(
                self._row_count, _XLA_BLOCK_SIZE if self.uses_jax else _NUMPY_BLOCK_SIZE
            )
        self._arrays, self._num_shards = align_rows(arrays, reference)

    def map(self, function: Callable[..., Any], *constants: Any) -> Any:
        """Stacks `function(block, *constants)` along a new last axis, in NumPy.

        The function uses `xp`, and is compiled once for each shape, so it must not be a closure.
        """
        layout = _Layout(self._block_size, self._num_shards)
        starts = range(0, self._row_count, layout.block_size)
        if self.uses_jax:
            return self._map_in_jax(function, constants, layout, len(starts))

        def run(start: int, _: workers.Report) -> Any:
            arrays = jax.tree.map(lambda x: x[start : start + layout.block_size], self._arrays)
            with numpy_mode():
                return function(Block(arrays, None, 1), *constants)

        results = workers.map_in_threads(run, starts)
        return jax.tree.map(lambda *x: np.stack(x, -1), *results)

    def _map_in_jax(
        self, function: Callable[..., Any], constants: Any, layout: _Layout, block_count: int
    ) -> Any:
        """Gives each thread an equal number of blocks. Those past the end have no new rows."""
        thread_count = min(math.ceil(block_count / _MIN_BLOCKS_PER_THREAD), workers.num_cores())
        indices = np.arange(block_count + -block_count % thread_count).reshape(thread_count, -1)

        def run(starts: Numeric, _: workers.Report) -> Any:
            results = _map_blocks(self._arrays, constants, starts, function=function, layout=layout)
            return jax.tree.map(whole_on_host, results)

        results = workers.map_in_threads(run, list(indices * layout.block_size))
        return jax.tree.map(lambda *x: np.moveaxis(np.concatenate(x), 0, -1).copy(), *results)


@functools.partial(colocated, static_argnames=("function", "layout"))
def _map_blocks(
    arrays: Any, constants: Any, starts: Numeric, function: Callable[..., Any], layout: _Layout
) -> Any:
    row_count, size = len(jax.tree.leaves(arrays)[0]), layout.block_size
    if size == row_count:
        result = function(Block(arrays, None, layout.num_shards), *constants)
        return jax.tree.map(lambda x: xp.asarray(x)[None], result)

    def run(start: Numeric) -> Any:
        first = xp.minimum(start, row_count - size)  # so that the last block has the same shape
        rows = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first, size), arrays)
        is_new = xp.arange(size) >= start - first
        return function(Block(rows, is_new, 1), *constants)

    return lax.map(run, starts)
