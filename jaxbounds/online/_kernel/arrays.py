"""Arrays whose entries are scalars, computed when they are read, and views that rearrange them."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import set_current_trace, take_current_trace

type Coordinate = int | Array  # an array is an int32 scalar that is known only at run time
type Index = tuple[Coordinate, ...]
type Shape = tuple[int, ...]
MAX_UNROLLED = 32  # entries of a reduction


class LazyArray:
    """An array defined by a function from an index to a scalar. Each entry is computed once.

    Args:
        shape: The shape.
        compute: Returns the entry at an index that is within bounds.
        inputs: The arrays that `compute` reads.
        is_addressable: Whether `compute` takes run-time coordinates. If not, the entries are
            registers, and such a read selects among them.

    Attributes:
        is_loopable: Whether a read at run-time coordinates is cheap enough for a loop over the
            entries, which it is unless it selects among many registers.
    """

    def __init__(
        self,
        shape: Sequence[int],
        compute: Callable[[Index], Any],
        inputs: Iterable["LazyArray"] = (),
        *,
        is_addressable: bool = True,
    ) -> None:
        self.shape, self.size = tuple(shape), math.prod(shape)
        has_loopable_inputs = all(x.is_loopable for x in inputs)
        self.is_loopable: bool = (
            has_loopable_inputs if is_addressable else self.size <= MAX_UNROLLED
        )
        self._compute, self._is_addressable = compute, is_addressable
        self._trace = get_current_trace()
        self._entries: dict[Any, tuple[Index, Any]] = {}

    @classmethod
    def from_scalars(cls, shape: Shape, scalars: Iterable[Any]) -> "LazyArray":
        """Returns an array of registers, consuming as many `scalars` as it has entries."""
        values = list(itertools.islice(scalars, math.prod(shape)))
        return cls(shape, lambda index: values[ravel(index, shape)], is_addressable=False)

    @classmethod
    def from_flat_reader(cls, shape: Shape, read: Callable[[Coordinate], Any]) -> "LazyArray":
        """Returns an array in memory, given a function that loads the entry at a flat offset."""
        return cls(shape, lambda index: read(ravel(index, shape)))

    @classmethod
    def from_computation(
        cls, shape: Shape, compute: Callable[[Index], Any], inputs: Sequence["LazyArray"]
    ) -> "LazyArray":
        """Returns an array of results. A small one is not recomputed at run-time coordinates."""
        is_addressable = math.prod(shape) > MAX_UNROLLED and all(x.is_loopable for x in inputs)
        return cls(shape, compute, inputs, is_addressable=is_addressable)

    def read(self, index: Iterable[Coordinate] = ()) -> Any:
        """Returns the entry at an index. Axes of length 1 broadcast."""
        index = tuple(0 if size == 1 else i for i, size in zip(index, self.shape, strict=True))
        is_static = all(isinstance(i, int) for i in index)
        # A static entry is emitted where the array was defined, outside any loop entered since.
        trace = self._trace if is_static else get_current_trace()
        key = get_index_key(index), trace
        if key not in self._entries:
            with set_current_trace(trace):
                is_direct = is_static or self._is_addressable
                self._entries[key] = (
                    index,
                    self._compute(index) if is_direct else self._select(index),
                )
        return self._entries[key][1]

    def read_all(self) -> list[Any]:
        """Returns the entries in row-major order."""
        return [self.read(index) for index in np.ndindex(self.shape)]

    def find_read_index(self, scalar: Any) -> Index | None:
        """Returns the index of the earlier read that returned this very object, if there is one."""
        return next((index for index, x in self._entries.values() if x is scalar), None)

    def _select(self, index: Index) -> Any:
        axis = next(axis for axis, i in enumerate(index) if not isinstance(i, int))
        candidates = (self.read(replace(index, axis, i)) for i in range(self.shape[axis]))
        value = next(candidates)
        for i, candidate in enumerate(candidates, 1):
            value = lax.select(index[axis] == i, candidate, value)
        return value


class UpdatedArray(LazyArray):
    """An array with some entries replaced. If `base` is in memory, so are the writes, later.

    Attributes:
        base: The array before the writes.
        writes: The index and the new value of each write, in order.
    """

    def __init__(self, array: LazyArray, index: Index, value: Any) -> None:
        is_updated = isinstance(array, UpdatedArray)
        self.base: LazyArray = array.base if is_updated else array  # type: ignore[attr-defined]
        self.writes: list[tuple[Index, Any]] = [*getattr(array, "writes", ()), (index, value)]
        super().__init__(array.shape, self._apply_writes, [array])

    def _apply_writes(self, index: Index) -> Any:
        value = self.base.read(index)
        for written_index, written in self.writes:
            matches = [i is j or i == j for i, j in zip(index, written_index, strict=True)]
            value = select(combine_conditions(matches), written, value)
        return value


def get_current_trace() -> Any:
    """Returns the JAX trace into which operations are being recorded."""
    with take_current_trace() as trace:
        return trace


def get_index_key(index: Index) -> tuple[Any, ...]:
    """Returns a hashable key, which is valid while the caller keeps `index` alive."""
    return tuple(i if isinstance(i, int) else (id(i),) for i in index)


def replace(index: Index, axis: int, coordinate: Coordinate) -> Index:
    """Returns the index with another coordinate on one axis."""
    return (*index[:axis], coordinate, *index[axis + 1 :])


def select(condition: bool | Array, if_true: Any, if_false: Any) -> Any:
    """Returns one of two scalars, and emits nothing if the condition is static."""
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return lax.select(condition, if_true, if_false)


def combine_conditions(conditions: Iterable[bool | Array]) -> bool | Array:
    """Returns the conjunction, as a Python bool if the static conditions decide it."""
    result: bool | Array = True
    for condition in conditions:
        if condition is False:
            return False
        if condition is not True:
            result = condition if result is True else result & condition
    return result


def clamp(coordinate: Coordinate, maximum: int) -> Coordinate:
    """Limits a coordinate to [0, maximum]."""
    if isinstance(coordinate, int):
        return min(max(coordinate, 0), maximum)
    return lax.min(lax.max(coordinate, np.int32(0)), np.int32(maximum)) if maximum else 0


def add_offset(coordinate: Coordinate, offset: Coordinate) -> Coordinate:
    """Returns the sum. Adding a static 0 returns the same object, so its reads are shared."""
    if isinstance(coordinate, int) and coordinate == 0:
        return offset
    return coordinate if isinstance(offset, int) and offset == 0 else coordinate + offset


def ravel(index: Index, shape: Sequence[int]) -> Any:
    """Returns the row-major offset of an index."""
    offset: Coordinate = 0
    for coordinate, size in zip(index, shape, strict=True):
        offset = add_offset(offset if size == 1 else offset * size, coordinate)
    return offset


def unravel(offset: Coordinate, shape: Sequence[int]) -> Index:
    """Inverts `ravel`."""
    index: list[Coordinate] = []
    for axis, size in enumerate(shape):
        stride = math.prod(shape[axis + 1 :])
        coordinate, offset = (0, offset) if size == 1 else _divide_offset(offset, stride)
        index.append(coordinate)
    return tuple(index)


def _divide_offset(offset: Coordinate, divisor: int) -> tuple[Coordinate, Coordinate]:
    """Returns the quotient and the remainder of a non-negative offset."""
    if divisor == 1:
        return offset, 0
    if isinstance(offset, int):
        return divmod(offset, divisor)
    quotient = lax.div(offset.astype(jnp.uint32), np.uint32(divisor)).astype(jnp.int32)
    return quotient, offset - quotient * divisor


def _make_view(x: LazyArray, shape: Shape, locate: Callable[[Index], Any]) -> LazyArray:
    return LazyArray(shape, lambda index: x.read(locate(index)), [x])


def _broadcast_array(
    shape: Shape, x: LazyArray, /, broadcast_dimensions: Any, **_: Any
) -> LazyArray:
    return _make_view(x, shape, lambda index: [index[axis] for axis in broadcast_dimensions])


def _transpose_array(shape: Shape, x: LazyArray, permutation: Any) -> LazyArray:
    return _make_view(x, shape, lambda index: [index[axis] for axis in np.argsort(permutation)])


def _reshape_array(shape: Shape, x: LazyArray) -> LazyArray:
    def locate(index: Index) -> Any:
        if [size for size in shape if size != 1] != [size for size in x.shape if size != 1]:
            return unravel(ravel(index, shape), x.shape)
        coordinates = (i for i, size in zip(index, shape, strict=True) if size != 1)
        return [0 if size == 1 else next(coordinates) for size in x.shape]

    return _make_view(x, shape, locate)


def _permute_and_reshape(shape: Shape, x: LazyArray, dimensions: Any, **_: Any) -> LazyArray:
    if dimensions is not None:
        x = _transpose_array(tuple(x.shape[axis] for axis in dimensions), x, dimensions)
    return _reshape_array(shape, x)


def _slice_array(
    shape: Shape, x: LazyArray, start_indices: Any, strides: Any, **_: Any
) -> LazyArray:
    def locate(index: Index) -> Any:
        triples = zip(index, start_indices, strides or [1] * len(shape), strict=True)
        return [add_offset(i if step == 1 else i * step, int(start)) for i, start, step in triples]

    return _make_view(x, shape, locate)


def _reverse_array(shape: Shape, x: LazyArray, dimensions: Any) -> LazyArray:
    def locate(index: Index) -> Any:
        return [shape[axis] - 1 - i if axis in dimensions else i for axis, i in enumerate(index)]

    return _make_view(x, shape, locate)


def _tile_array(shape: Shape, x: LazyArray, **_: Any) -> LazyArray:
    def locate(index: Index) -> Any:
        return [_divide_offset(i, size)[1] for i, size in zip(index, x.shape, strict=True)]

    return _make_view(x, shape, locate)


def _pad_array(shape: Shape, x: LazyArray, filler: LazyArray, padding_config: Any) -> LazyArray:
    def compute(index: Index) -> Any:
        source, conditions = [], []
        for i, size, (low, high, interior) in zip(index, x.shape, padding_config, strict=True):
            if low or high or interior:
                offset = i - int(low)
                clamped = clamp(offset, max(size - 1, 0) * (interior + 1))
                i, remainder = _divide_offset(clamped, interior + 1)
                conditions += [size > 0, offset == clamped, remainder == 0]
            source.append(i)
        is_inside = combine_conditions(conditions)
        padding = filler.read()
        return padding if is_inside is False else select(is_inside, x.read(source), padding)

    return LazyArray(shape, compute, [x])


def _concatenate_arrays(shape: Shape, *parts: LazyArray, dimension: int) -> LazyArray:
    def compute(index: Index) -> Any:
        value, start = None, 0
        for part in parts:
            size, offset = part.shape[dimension], add_offset(index[dimension], -start)
            start += size
            if size and (not isinstance(offset, int) or 0 <= offset < size):
                entry = part.read(replace(index, dimension, clamp(offset, size - 1)))
                value = entry if value is None else select(offset >= 0, entry, value)
        return value

    return LazyArray(shape, compute, parts, is_addressable=len(parts) <= MAX_UNROLLED)


def stack(shape: Shape, *parts: LazyArray, axis: int) -> LazyArray:
    """Joins arrays along a new axis."""
    part_shape = (*shape[:axis], 1, *shape[axis + 1 :])
    return _concatenate_arrays(
        shape, *(_reshape_array(part_shape, x) for x in parts), dimension=axis
    )


def unstack(x: LazyArray, axis: int) -> list[LazyArray]:
    """Inverts `stack`."""
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    return [_reshape_array(shape, part) for part in _split_array(x, [1] * x.shape[axis], axis)]


def _split_array(x: LazyArray, sizes: Sequence[int], axis: int) -> list[LazyArray]:
    parts, starts = [], [0] * len(x.shape)
    for size in sizes:
        shape = (*x.shape[:axis], int(size), *x.shape[axis + 1 :])
        parts.append(_slice_array(shape, x, tuple(starts), None))
        starts[axis] += size
    return parts


# These primitives only rearrange entries. Each rule takes the output's shape first.
VIEWS: dict[str, Callable[..., LazyArray]] = {
    **dict.fromkeys(("copy", "stop_gradient", "name", "reshard"), lambda shape, x, **_: x),
    "broadcast_in_dim": _broadcast_array,
    "concatenate": _concatenate_arrays,
    "pad": _pad_array,
    "reshape": _permute_and_reshape,
    "rev": _reverse_array,
    "slice": _slice_array,
    "squeeze": lambda shape, x, dimensions: _reshape_array(shape, x),
    "stack": stack,
    "tile": _tile_array,
    "transpose": _transpose_array,
}
MULTIPLE_VIEWS: dict[str, Callable[..., Sequence[LazyArray]]] = {
    "optimization_barrier": lambda *xs: xs,
    "split": _split_array,
    "unstack": unstack,
}
