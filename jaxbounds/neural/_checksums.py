"""A checksum of examples that their device computes, and that NumPy reproduces."""

import math

import numpy as np

from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._numerics.arrays import uses_numpy, xp
from jaxbounds._numerics.floats import Numeric
from jaxbounds._numerics.reductions import reduce_together

_HOST_BLOCK = 2**16  # entries
# The increment and the multipliers of the SplitMix64 generator.
_INCREMENT, *_MULTIPLIERS = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def compute_checksum(x: Numeric) -> str:
    """Returns 64 bits that depend on each entry and its index, with the dtype and the shape."""
    row_size = math.prod(x.shape[1:])
    step = max(_HOST_BLOCK // row_size, 1) if isinstance(x, np.ndarray) else len(x)
    total = 0
    for start in range(0, len(x), step):
        block = x if step >= len(x) else x[start : start + step]
        total += int(_sum_hashes(block, np.uint64(start * row_size)))
    return f"{x.dtype} {x.shape} {total % 2**64:016x}"


@colocated
def _sum_hashes(x: Numeric, first_index: Numeric) -> Numeric:
    bits = x if x.dtype == bool else x.view(f"u{x.dtype.itemsize}")
    indices = first_index + xp.arange(x.size, dtype=np.uint64).reshape(x.shape)
    hashes = _mix(_mix(indices * _INCREMENT) ^ bits.astype(np.uint64)).reshape(len(x), -1)
    if uses_numpy():
        return hashes.sum()
    # Two sums make the reduction variadic, so that a CPU does not write the hashes out.
    low, high = reduce_together([("sum", hashes & 0xFFFFFFFF), ("sum", hashes >> 32)])
    return (low + (high << 32)).sum()


def _mix(words: Numeric) -> Numeric:
    for shift, multiplier in zip((30, 27), _MULTIPLIERS, strict=True):
        words = (words ^ (words >> shift)) * multiplier
    return words ^ (words >> 31)
