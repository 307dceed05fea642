"""Evaluates a jaxpr on lazy arrays, which rewrites it as the scalar arithmetic of one thread."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._runtime import jaxprs
from jaxbounds.online._kernel import arrays, operations
from jaxbounds.online._kernel.arrays import MAX_UNROLLED, Coordinate, Index, LazyArray, Shape
from jaxbounds.online._kernel.operations import UnsupportedError
from jaxbounds.online._kernel.threads import Thread

MAX_OPERATIONS = jax.make_user_context(50_000)  # in a kernel, which would take minutes to compile
_MAX_UNROLLED_OPERATIONS = 32  # for each entry of a long reduction
_CALLS = {
    **dict.fromkeys(("jit", "remat2"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
type _Partial = tuple[Any, ...]  # the scalars that a reduction carries
type _Combine = Callable[[_Partial, _Partial], _Partial]


class ScalarInterpreter:
    """Emits the operations of one thread.

    Args:
        thread: The thread.
        reads_single_entries: Whether only a few entries of each elementwise result are read, so
            that computing one at run-time coordinates is cheaper than selecting among all.
    """

    def __init__(self, thread: Thread, *, reads_single_entries: bool = False) -> None:
        self._thread, self._reads_single_entries = thread, reads_single_entries
        self._operation_count = 0
        self._is_split = False  # whether the lanes of a run are reading different entries
        self._clamped: dict[Any, tuple[Any, Coordinate]] = {}

    def evaluate(self, program: Any, inputs: Sequence[LazyArray]) -> list[LazyArray]:
        """Returns the outputs of a jaxpr."""
        return jaxprs.evaluate(program, inputs, self._apply, make_constant)

    def _apply(self, equation: Any, inputs: list[LazyArray]) -> Sequence[LazyArray]:
        name, parameters = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.evaluate(parameters[_CALLS[name]], inputs)
        if name in arrays.MULTIPLE_VIEWS:
            return arrays.MULTIPLE_VIEWS[name](*inputs, **parameters)
        if name in arrays.VIEWS:
            outputs = [arrays.VIEWS[name](_get_shape(equation), *inputs, **parameters)]
        elif name in _RULES:
            result = _RULES[name](self, equation, *inputs)
            outputs = result if equation.primitive.multiple_results else [result]
        else:
            raise UnsupportedError(
                f"cannot run the operation {name}, which the policy or the environment uses"
            )
        for output in outputs:
            if output.size == 1:  # evaluating scalars in order limits the depth of recursion
                output.read_all()
        return outputs

    def _count_operations(self, count: int) -> None:
        self._operation_count += count
        limit = MAX_OPERATIONS.value
        if self._operation_count > limit:
            raise UnsupportedError(f"cannot run a round of more than {limit:,} operations")

    def _read_scalars(self, values: Iterable[LazyArray]) -> list[Any]:
        values = list(values)
        self._count_operations(sum(x.size for x in values))
        return [scalar for x in values for scalar in x.read_all()]

    def _map_entries(self, equation: Any, *inputs: LazyArray) -> LazyArray:
        name, shape = equation.primitive.name, _get_shape(equation)
        if name == "bitcast_convert_type" and shape != inputs[0].shape:
            raise UnsupportedError("cannot reinterpret a number as one of another width")

        def compute(index: Index) -> Any:
            entries = [x.read(index if x.shape else ()) for x in inputs]
            self._count_operations(1)
            if name not in operations.REWRITTEN:
                return self._thread.emit(equation, entries)
            if name == "convert_element_type" and entries[0].dtype == equation.params["new_dtype"]:
                return entries[0]
            return operations.REWRITTEN[name](*map(jnp.asarray, entries), **equation.params)

        make_array = LazyArray if self._reads_single_entries else LazyArray.from_computation
        return make_array(shape, compute, inputs)

    def _make_iota(self, equation: Any) -> LazyArray:
        axis, dtype = equation.params["dimension"], equation.params["dtype"]
        return LazyArray(_get_shape(equation), lambda index: _to_scalar(index[axis], dtype))

    def _reduce_entries(
        self,
        source: LazyArray,
        length: int,
        read: Callable[[Coordinate], _Partial],
        combine: _Combine,
        merge: _Combine,
    ) -> _Partial:
        """Reduces `read(0)` to `read(length - 1)`. A long reduction is shared by a run's lanes.

        `combine` takes a later entry second. `merge` takes two lanes' results in either order.
        """
        if not length:
            raise UnsupportedError("cannot reduce an empty array")
        if length <= MAX_UNROLLED or not source.is_loopable:
            self._count_operations(length)
            return functools.reduce(combine, (read(i) for i in range(length)))

        was_split, thread = self._is_split, self._thread
        lane_count, lane = (1, 0) if was_split else (thread.lane_count, thread.lane)
        slot_count = -(-length // lane_count)

        def add_slot(slot: Coordinate, total: _Partial) -> _Partial:
            position = arrays.add_offset(slot * lane_count, lane)
            is_full = isinstance(slot, int) and (slot + 1) * lane_count <= length
            if is_full or length % lane_count == 0:
                return combine(total, read(position))
            combined = combine(total, read(arrays.clamp(position, length - 1)))
            return tuple(map(functools.partial(arrays.select, position < length), combined, total))

        self._is_split, initial_count = was_split or lane_count > 1, self._operation_count
        total = read(lane)
        is_cheap = self._operation_count - initial_count <= _MAX_UNROLLED_OPERATIONS
        if is_cheap and slot_count <= MAX_UNROLLED:
            for slot in range(1, slot_count):
                total = add_slot(slot, total)
        else:
            total = lax.fori_loop(jnp.int32(1), jnp.int32(slot_count), add_slot, total)
        self._is_split = was_split
        if lane_count == 1:
            return total
        for level in range(lane_count.bit_length() - 1):
            total = merge(total, tuple(thread.shuffle(x, lane ^ (1 << level)) for x in total))
        return tuple(thread.shuffle(x, 0) for x in total)  # with a NaN, the lanes would disagree

    def _reduce(self, equation: Any, x: LazyArray) -> LazyArray:
        combiner, axes = operations.COMBINERS[equation.primitive.name], equation.params["axes"]
        sizes = [x.shape[axis] for axis in axes]

        def combine(first: _Partial, second: _Partial) -> _Partial:
            return (combiner(first[0], second[0]),)

        def compute(index: Index) -> Any:
            def read(position: Coordinate) -> _Partial:
                return (x.read(_insert_axes(index, axes, arrays.unravel(position, sizes))),)

            return self._reduce_entries(x, math.prod(sizes), read, combine, combine)[0]

        return LazyArray.from_computation(_get_shape(equation), compute, [x])

    def _search_axis(
        self, x: LazyArray, axis: int, is_better: Callable[[Any, Any], Any], dtype: Any
    ) -> LazyArray:
        """Returns the first coordinate of the best entry along an axis."""

        def combine(best: _Partial, entry: _Partial) -> _Partial:
            return tuple(
                map(functools.partial(lax.select, is_better(entry[0], best[0])), entry, best)
            )

        def merge(best: _Partial, entry: _Partial) -> _Partial:
            wins_tie = ~is_better(best[0], entry[0]) & (entry[1] < best[1])
            wins = is_better(entry[0], best[0]) | wins_tie
            return tuple(map(functools.partial(lax.select, wins), entry, best))

        def compute(index: Index) -> Any:
            def read(position: Coordinate) -> _Partial:
                return x.read(_insert_axes(index, [axis], [position])), _to_scalar(position, dtype)

            found = self._reduce_entries(x, x.shape[axis], read, combine, merge)[1]
            if dtype == np.int32:
                self._clamped[id(found), x.shape[axis] - 1, arrays.get_current_trace()] = (
                    found,
                    found,
                )
            return found

        return LazyArray.from_computation((*x.shape[:axis], *x.shape[axis + 1 :]), compute, [x])

    def _find_extreme(self, equation: Any, x: LazyArray) -> LazyArray:
        compare = lax.gt if equation.primitive.name == "argmax" else lax.lt

        def is_better(value: Any, best: Any) -> Any:
            return compare(value, best) | (lax.ne(value, value) & lax.eq(best, best))  # NaN wins

        (axis,) = equation.params["axes"]
        return self._search_axis(x, axis, is_better, equation.params["index_dtype"])

    def _find_highest_row(self, equation: Any, scores: LazyArray) -> list[LazyArray]:
        return [self._search_axis(scores, 0, lax.gt, np.int32)]

    def _find_label_row(self, equation: Any, labels: LazyArray, label: LazyArray) -> Any:
        if label.size == 1 and (source := labels.find_read_index(*label.read_all())):
            results = _to_scalar(source[0], np.int32), np.True_
            return [LazyArray.from_scalars(label.shape, [x]) for x in results]

        def is_match(index: Index) -> Any:
            return lax.eq(labels.read(index), label.read(index[1:]))

        matches = LazyArray(labels.shape, is_match, [labels, label])
        rows = self._search_axis(matches, 0, lambda match, best: match & ~best, np.int32)
        is_found = LazyArray(
            label.shape, lambda index: is_match((rows.read(index), *index)), [rows]
        )
        return [rows, is_found]

    def _accumulate(self, equation: Any, x: LazyArray) -> LazyArray:
        combine, axis = operations.COMBINERS[equation.primitive.name], equation.params["axis"]
        totals: dict[Any, Any] = {}
        self._count_operations(x.size)
        step = -1 if equation.params["reverse"] else 1
        for index in list(np.ndindex(x.shape))[::step]:
            previous = totals.get(arrays.replace(index, axis, index[axis] - step))
            totals[index] = x.read(index) if previous is None else combine(previous, x.read(index))
        return LazyArray(x.shape, totals.__getitem__, is_addressable=False)

    def _multiply_matrices(self, equation: Any, *operands: LazyArray) -> LazyArray:
        summed_axes, batch_axes = equation.params["dimension_numbers"]
        dtype, batch_rank = equation.outvars[0].aval.dtype, len(batch_axes[0])
        sizes = [operands[0].shape[axis] for axis in summed_axes[0]]
        split = len(operands[0].shape) - len(sizes)

        def compute(index: Index) -> Any:
            def read_factor(side: int, position: Index) -> Array:
                free = index[split:] if side else index[batch_rank:split]
                axes = *batch_axes[side], *summed_axes[side]
                source = _insert_axes(free, axes, (*index[:batch_rank], *position))
                return jnp.asarray(operands[side].read(source), dtype)

            self._count_operations(2 * math.prod(sizes))
            products = (read_factor(0, i) * read_factor(1, i) for i in np.ndindex(*sizes))
            return functools.reduce(lax.add, products)

        return LazyArray.from_computation(_get_shape(equation), compute, operands)

    def _clamp_start(self, start: Any, maximum: int) -> Coordinate:
        """Clamps each scalar once, so that reads and writes at it have the same coordinate."""
        if isinstance(start, np.generic):
            return arrays.clamp(int(start), maximum)
        key = id(start), maximum, arrays.get_current_trace()
        if key not in self._clamped:
            self._clamped[key] = start, arrays.clamp(start.astype(jnp.int32), maximum)
        return self._clamped[key][1]

    def _locate_window_entry(
        self, equation: Any, shape: Shape, layout: Shape, starts: Sequence[LazyArray], index: Index
    ) -> tuple[Index, bool | Array]:
        """Returns the operand's index for an entry of a gather's result or a scatter's updates.

        `shape` is the operand's and `layout` the entry's array's. The second result is False where
        the window is out of bounds and the mode drops it.
        """
        numbers = equation.params.get("dimension_numbers")
        if numbers is None:  # a dynamic slice
            window_axes = indexed_axes = kept_axes = list(range(len(shape)))
            start_values, source = [x.read() for x in starts], {}
        else:  # the five fields have different names for a gather and a scatter
            window_axes, collapsed_axes, indexed_axes, batch_axes, start_batch_axes = numbers
            kept_axes = [i for i in range(len(shape)) if i not in (*collapsed_axes, *batch_axes)]
            start_index = [i for axis, i in enumerate(index) if axis not in window_axes]
            start_values = [starts[0].read((*start_index, i)) for i in range(len(indexed_axes))]
            source = {x: start_index[i] for x, i in zip(batch_axes, start_batch_axes, strict=True)}
        window = dict(zip(kept_axes, window_axes, strict=True))
        source |= {axis: index[layout_axis] for axis, layout_axis in window.items()}
        drops, conditions = equation.params.get("mode") == lax.GatherScatterMode.FILL_OR_DROP, []
        for axis, start in zip(indexed_axes, start_values, strict=True):
            maximum = shape[axis] - (layout[window[axis]] if axis in window else 1)
            source[axis] = arrays.add_offset(self._clamp_start(start, maximum), source.get(axis, 0))
            if drops:
                conditions.append(jnp.asarray((start >= 0) & (start <= maximum)))
        source_index = tuple(source.get(axis, 0) for axis in range(len(shape)))
        return source_index, arrays.combine_conditions(conditions)

    def _gather(self, equation: Any, x: LazyArray, *starts: LazyArray) -> LazyArray:
        shape = _get_shape(equation)

        def compute(index: Index) -> Any:
            self._count_operations(1 if x.is_loopable else x.size // math.prod(shape))
            source, is_inside = self._locate_window_entry(equation, x.shape, shape, starts, index)
            value = x.read(source)
            if is_inside is True:
                return value
            return lax.select(
                is_inside, value, np.asarray(equation.params["fill_value"], value.dtype)
            )

        return LazyArray.from_computation(shape, compute, [x, *starts])

    def _scatter(self, equation: Any, x: LazyArray, *operands: LazyArray) -> LazyArray:
        name = equation.primitive.name
        if name == "scatter" and equation.params["update_jaxpr"] is not None:
            raise UnsupportedError("cannot run the operation at[...].apply")
        updates, *starts = operands if name == "dynamic_update_slice" else operands[::-1]
        # Entries of different windows may coincide, and then must see each other's writes.
        has_one_window = name == "dynamic_update_slice" or starts[0].size == starts[0].shape[-1]
        result = x
        self._count_operations(updates.size)
        for index in np.ndindex(updates.shape):
            target, is_inside = self._locate_window_entry(
                equation, x.shape, updates.shape, starts, index
            )
            value = updates.read(index)
            if name.startswith("scatter-") or is_inside is not True:
                old = (x if has_one_window else result).read(target)
                value = arrays.select(is_inside, operations.COMBINERS[name](old, value), old)
            result = arrays.UpdatedArray(result, target, value)
        return result

    def _get_platform_index(self, equation: Any) -> LazyArray:
        branch = operations.branch_for(self._thread.platform, **equation.params)
        return make_constant(branch, np.int32)

    def _run_cond(self, equation: Any, index: LazyArray, *inputs: LazyArray) -> list[LazyArray]:
        branches, branch_index = equation.params["branches"], index.read()
        if isinstance(branch_index, np.generic):
            return self.evaluate(branches[branch_index], inputs)

        def run_branch(branch: Any) -> list[Any]:
            return self._read_scalars(self.evaluate(branch, inputs))

        scalars = lax.switch(branch_index, [functools.partial(run_branch, x) for x in branches])
        return group_scalars(scalars, (x.aval.shape for x in equation.outvars))

    def _run_while(self, equation: Any, *inputs: LazyArray) -> list[LazyArray]:
        """Loops in each thread for as long as its own run needs."""
        parameters, shapes = equation.params, [x.aval.shape for x in equation.outvars]
        first, last = parameters["cond_nconsts"], len(inputs) - len(shapes)

        def run_jaxpr(name: str, constants: Sequence[LazyArray], carry: list[Any]) -> list[Any]:
            arguments = [*constants, *group_scalars(map(self._thread.hide_counter, carry), shapes)]
            return self._read_scalars(self.evaluate(parameters[name], arguments))

        scalars = lax.while_loop(
            lambda carry: functools.reduce(lax.max, run_jaxpr("cond_jaxpr", inputs[:first], carry)),
            functools.partial(run_jaxpr, "body_jaxpr", inputs[first:last]),
            self._read_scalars(inputs[last:]),
        )
        return group_scalars(scalars, shapes)

    def _run_scan(self, equation: Any, *inputs: LazyArray) -> list[LazyArray]:
        """Unrolls the loop. What it scans over or stacks has an axis more than in its body."""
        body, step = equation.params["jaxpr"], -1 if equation.params["reverse"] else 1
        first_scanned = sum(x.shape == y.shape for x, y in zip(inputs, body.in_avals, strict=True))
        shapes = [x.aval.shape for x in equation.outvars]
        carry_count = sum(x == y.shape for x, y in zip(shapes, body.out_avals, strict=True))
        constants = inputs[: first_scanned - carry_count]
        carry = list(inputs[len(constants) : first_scanned])
        scanned, rows = [arrays.unstack(x, 0) for x in inputs[first_scanned:]], []
        for i in range(equation.params["length"])[::step]:
            outputs = self.evaluate(body, [*constants, *carry, *(x[i] for x in scanned)])
            scalars = self._read_scalars(outputs[:carry_count])
            carry = group_scalars(scalars, shapes[:carry_count])
            rows.append(outputs[carry_count:])
        stacks = (
            arrays.stack(shape, *(row[i] for row in rows[::step]), axis=0)
            for i, shape in enumerate(shapes[carry_count:])
        )
        return [*carry, *stacks]


def make_constant(value: Any, dtype: Any) -> LazyArray:
    """Returns an array whose entries are written into the kernel's code."""
    entries = np.asarray(value, dtype)
    return LazyArray(entries.shape, entries.__getitem__, is_addressable=False)


def group_scalars(scalars: Iterable[Any], shapes: Iterable[Shape]) -> list[LazyArray]:
    """Returns consecutive scalars as arrays of registers."""
    remaining = iter(scalars)
    return [LazyArray.from_scalars(shape, remaining) for shape in shapes]


def _get_shape(equation: Any) -> Shape:
    return equation.outvars[0].aval.shape


def _to_scalar(coordinate: Coordinate, dtype: Any) -> Any:
    if isinstance(coordinate, int):
        return np.dtype(dtype).type(coordinate)
    return coordinate if coordinate.dtype == dtype else coordinate.astype(dtype)


def _insert_axes(index: Index, axes: Sequence[int], coordinates: Sequence[Coordinate]) -> Index:
    """Returns an index that has `coordinates` on `axes`, and `index` on the other axes."""
    inserted, remaining = dict(zip(axes, coordinates, strict=True)), iter(index)
    rank = len(index) + len(inserted)
    return tuple(inserted[axis] if axis in inserted else next(remaining) for axis in range(rank))


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(operations.ELEMENTWISE, ScalarInterpreter._map_entries),
    **dict.fromkeys(operations.SCATTERS, ScalarInterpreter._scatter),
    **{x: ScalarInterpreter._reduce for x in operations.COMBINERS if x.startswith("reduce")},
    **{x: ScalarInterpreter._accumulate for x in operations.COMBINERS if x.startswith("cum")},
    **dict.fromkeys(("argmax", "argmin"), ScalarInterpreter._find_extreme),
    **dict.fromkeys(("gather", "dynamic_slice"), ScalarInterpreter._gather),
    "highest_row": ScalarInterpreter._find_highest_row,
    "label_row": ScalarInterpreter._find_label_row,
    "iota": ScalarInterpreter._make_iota,
    "dot_general": ScalarInterpreter._multiply_matrices,
    "platform_index": ScalarInterpreter._get_platform_index,
    "cond": ScalarInterpreter._run_cond,
    "while": ScalarInterpreter._run_while,
    "scan": ScalarInterpreter._run_scan,
}
