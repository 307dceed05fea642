"""Counts the bytes of JAX arrays that the host reads.

`jax.transfer_guard` ignores CPU arrays, which NumPy reads through the buffer protocol.
"""

import contextlib
import threading

import jax
import pytest
from jax._src.array import ArrayImpl


class TransferCounter:
    """The shape and size of each array read so far. An array that is read twice counts twice."""

    def __init__(self):
        self.reads = []
        self._lock = threading.Lock()

    @property
    def byte_count(self):
        return sum(byte_count for _, byte_count in self.reads)

    def record(self, array):
        with self._lock:
            self.reads.append((array.shape, array.nbytes))

    def __repr__(self):
        largest = sorted(self.reads, key=lambda read: -read[1])[:5]
        return f"{self.byte_count:,} bytes in {len(self.reads)} reads, the largest being {largest}"


@contextlib.contextmanager
def count_host_transfers():
    """Yields a `TransferCounter` of the reads in all threads."""
    counter = TransferCounter()

    def count_calls(method):
        def call(array, *args, **kwargs):
            # NumPy tries the buffer protocol first, which raises for a GPU or sharded array.
            result = method(array, *args, **kwargs)
            counter.record(array)
            return result

        return call

    def device_put(tree, *args, **kwargs):
        result = original_device_put(tree, *args, **kwargs)
        for source, target in zip(jax.tree.leaves(tree), jax.tree.leaves(result), strict=True):
            if _get_platform(source) not in (None, "cpu") and _get_platform(target) == "cpu":
                counter.record(source)
        return result

    original_device_put = jax.device_put
    with pytest.MonkeyPatch.context() as patch:
        # `_value` serves __array__, device_get, float, int, bool, item, tolist and printing.
        patch.setattr(ArrayImpl, "_value", property(count_calls(ArrayImpl._value.fget)))
        for name in "__buffer__", "__dlpack__":
            patch.setattr(ArrayImpl, name, count_calls(getattr(ArrayImpl, name)))
        patch.setattr(jax, "device_put", device_put)
        yield counter


def _get_platform(x):
    return next(iter(x.sharding.device_set)).platform if isinstance(x, ArrayImpl) else None
