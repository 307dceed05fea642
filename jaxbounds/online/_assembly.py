"""Assembles the results of a simulation from those of its blocks."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbounds._runtime.devices import move_to_default_device
from jaxbounds._runtime.hosts import Hosts
from jaxbounds.online._rollout import Outcome
from jaxbounds.online._tiling import Shape


class DeviceResults:
    """Results on the default device, whose leading axes have the shape `whole`."""

    def __init__(self, whole: Shape) -> None:
        self._whole, self._lock = whole, threading.Lock()
        self._arrays: Any = None

    def write(self, region: Sequence[slice], block: Outcome) -> None:
        """Copies a block to its region. A block at an edge is larger than its region."""
        block = move_to_default_device(block)
        with self._lock:
            if self._arrays is None and block.arms_valid.shape == self._whole:
                self._arrays = block
                return
            if self._arrays is None:
                self._arrays = _allocate_results(block, self._whole)
            corner = np.array([x.start for x in region], np.int32)
            shape = tuple(x.stop - x.start for x in region)
            self._arrays = _insert_block(self._arrays, block, corner, shape)

    def collect(self) -> Outcome:
        """Returns the whole results."""
        return jax.block_until_ready(self._arrays)


class HostResults:
    """Results in NumPy arrays, which a checkpoint can write and processes can exchange.

    Args:
        whole: The shape of the leading axes.
        block_types: The types of one block's results.
        hosts: The processes that share the blocks.
        shared_axis: The axis along which they do.
    """

    def __init__(self, whole: Shape, block_types: Outcome, hosts: Hosts, shared_axis: int) -> None:
        self._hosts, self._shared_axis = hosts, shared_axis
        self._arrays = jax.tree.map(
            lambda x: np.zeros(whole + x.shape[len(whole) :], x.dtype), block_types
        )

    def view(self, region: Sequence[slice]) -> Outcome:
        """Returns a region of the arrays, without copying it."""
        return jax.tree.map(lambda x: x[tuple(region)], self._arrays)

    def write(self, region: Sequence[slice], block: Outcome) -> None:
        """Copies a block to its region. A block at an edge is larger than its region."""
        used = tuple(slice(x.stop - x.start) for x in region)
        jax.tree.map(lambda x, new: np.copyto(x, np.asarray(new)[used]), self.view(region), block)

    def collect(self) -> Outcome:
        """Returns the whole results, on the default device."""
        for array in jax.tree.leaves(self._arrays):
            self._hosts.complete(array, self._shared_axis)
        return jax.device_put(self._arrays)


@functools.partial(jax.jit, static_argnames="whole")
def _allocate_results(block: Outcome, whole: Shape) -> Outcome:
    return jax.tree.map(lambda x: jnp.zeros(whole + x.shape[len(whole) :], x.dtype), block)


@functools.partial(jax.jit, static_argnames="shape", donate_argnames="arrays")
def _insert_block(arrays: Outcome, block: Outcome, corner: jax.Array, shape: Shape) -> Outcome:
    def insert(array: jax.Array, new: jax.Array) -> jax.Array:
        starts = [*corner, *np.zeros(array.ndim - len(shape), np.int32)]
        return lax.dynamic_update_slice(array, new[tuple(map(slice, shape))], starts)

    return jax.tree.map(insert, arrays, block)
