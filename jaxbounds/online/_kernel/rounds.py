"""Simulates many rounds, and records their regret, in one launch of the kernel."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._runtime.threefry import Words
from jaxbounds.online._game import Game, Play
from jaxbounds.online._kernel import arrays, storage, threads
from jaxbounds.online._kernel.arrays import Coordinate, LazyArray, UpdatedArray
from jaxbounds.online._kernel.operations import UnsupportedError
from jaxbounds.online._kernel.plan import KernelPlan
from jaxbounds.online._kernel.scalars import ScalarInterpreter, group_scalars
from jaxbounds.online._kernel.storage import Location
from jaxbounds.online._kernel.threads import Buffer, Memory, Thread


def simulate_rounds(
    game: Game,
    keys: tuple[Words, Words],
    state: tuple[Play, Any],
    rounds: Array,
    done: Array,
    stop: Array,
) -> tuple[Play, Any]:
    """Returns the state after round `stop`, given the state after round `done`.

    The state is the play, and the regrets at each of `rounds`, `[records, runs]`.
    """
    play, records = state
    run_count = len(keys[0][0])
    plan = KernelPlan(game, keys, [rounds, (rounds <= done).sum(dtype=jnp.int32), done, stop])
    leaves, record_leaves = jax.tree.leaves(play), jax.tree.leaves(records)
    inputs = [x[None] for x in jax.tree.leaves(keys)]
    inputs += [storage.to_columns(leaves[i], plan.types[i], run_count) for i in plan.loaded]
    outputs = [*(plan.types[i] for i in plan.written), *(x[:, 0] for x in record_leaves)]
    outputs += [plan.types[i] for i in plan.global_caches]
    kernel = threads.Kernel(
        lambda thread, memory: _RunSimulator(plan, thread, memory).simulate(),
        outputs=[jax.ShapeDtypeStruct((x.size,), x.dtype) for x in outputs],
        scratch=plan.get_scratch_types(),
        lane_count=plan.lane_count,
    )
    try:
        results = iter(threads.launch(kernel, inputs, plan.constants.buffers))
    except RecursionError:
        raise UnsupportedError("cannot run such a long chain of array operations") from None
    for i in plan.written:
        leaves[i] = storage.from_columns(next(results), leaves[i])
    is_new = ((rounds > done) & (rounds <= stop))[:, None]
    records = jax.tree.map(lambda old: jnp.where(is_new, next(results), old), records)
    return jax.tree.unflatten(jax.tree.structure(play), leaves), records


class _RunSimulator:
    """Emits the code of one run: a loop over records, pairs of rounds, and rounds."""

    def __init__(self, plan: KernelPlan, thread: Thread, memory: Memory) -> None:
        self._plan, self._thread, self._interpreter = plan, thread, ScalarInterpreter(thread)
        self._load_constant = functools.partial(plan.constants.make_array, memory.constants)
        self._preloaded = [self._load_constant(i) for i in range(len(plan.constants))]
        key_count = len(memory.inputs) - len(plan.loaded)
        self._keys = [LazyArray.from_scalars((1,), [x.load(0)]) for x in memory.inputs[:key_count]]
        self._inputs = dict(zip(plan.loaded, memory.inputs[key_count:], strict=True))
        outputs = iter(memory.outputs)
        self._outputs = {i: next(outputs) for i in plan.written}
        self._records = [next(outputs) for _ in plan.record.outvars]
        buffers = self._inputs | self._outputs | dict(zip(plan.global_caches, outputs, strict=True))
        buffers |= zip(itertools.chain(*plan.shared_groups), memory.scratch, strict=True)
        self._tables = {
            i: x for i, x in buffers.items() if plan.locations[i] is not Location.REGISTERS
        }
        self._in_registers = [i for i in range(plan.leaf_count) if i not in self._tables]

    def simulate(self) -> None:
        """Loads the state, simulates the rounds, and stores the state."""
        types = self._plan.types
        self._copy_tables(self._inputs, self._tables)
        registers = [
            self._inputs[i].load(j) for i in self._in_registers for j in range(types[i].size)
        ]
        for number in range(self._plan.leaf_count, len(types)):
            self._thread.run_for_each(
                types[number].size, functools.partial(self._fill_cache, number)
            )

        rounds, first_record, done, stop = self._get_constants("schedule")

        def simulate_record(carry: tuple[Array, Array, list[Array]]) -> Any:
            done, record, registers = carry
            until = lax.min(rounds.read([record]), stop.read())
            registers = _loop_until(until, self._simulate_pair, done, registers)
            leaves = self._get_arrays(registers)[: self._plan.leaf_count]
            inputs = [*self._get_constants("record"), *leaves]
            regrets = self._interpreter.evaluate(self._plan.record, inputs)
            for buffer, regret in zip(self._records, regrets, strict=True):
                buffer.store(record, *regret.read_all())
            return until, record + 1, registers

        start = jnp.asarray(done.read()), jnp.asarray(first_record.read()), registers
        *_, registers = lax.while_loop(lambda carry: carry[0] < stop.read(), simulate_record, start)

        self._copy_tables(self._tables, self._outputs)
        state = self._get_arrays(registers)
        for i in set(self._in_registers) & self._outputs.keys():
            for offset, value in enumerate(state[i].read_all()):
                self._outputs[i].store(offset, value)

    def _simulate_pair(self, done: Array, until: Array, registers: list[Array]) -> Any:
        """Simulates up to two rounds on one block of the generator, which serves both."""
        inputs = [*self._get_constants("draw"), *self._keys, LazyArray.from_scalars((), [done + 1])]
        words = self._interpreter.evaluate(self._plan.draw, inputs)
        last = lax.min((done + 1) | 1, until)
        simulate_round = functools.partial(self._simulate_round, words)
        return last, _loop_until(last, simulate_round, done, registers)

    def _simulate_round(
        self, words: list[LazyArray], done: Array, _: Array, registers: list[Array]
    ) -> Any:
        plan, t = self._plan, done + 1
        state = self._get_arrays(registers)
        leaves, caches = state[: plan.leaf_count], state[plan.leaf_count :]
        inputs = [*self._get_constants("step"), *leaves, LazyArray.from_scalars((), [t])]
        outputs = self._interpreter.evaluate(plan.step, [*inputs, *words, *caches])
        registers = [x for i in self._in_registers for x in outputs[i].read_all()]

        self._thread.synchronize()  # every lane must have read the old entries
        changed: dict[Any, Any] = {}
        for i, output in enumerate(outputs):
            if i in self._tables and isinstance(output, UpdatedArray):
                for index, value in output.writes:
                    self._tables[i].store(arrays.ravel(index, output.shape), value)
                    if i in plan.cache_sources:
                        changed[output.shape, arrays.get_index_key(index)] = output.shape, index
        self._thread.synchronize()  # a slower lane may still repeat a write that was superseded
        for number, cache in self._compute_caches().items():
            for shape, index in changed.values():
                if shape == cache.shape:
                    self._tables[number].store(arrays.ravel(index, shape), cache.read(index))
        return t, registers

    def _fill_cache(self, number: int, offset: Coordinate) -> None:
        cache = self._compute_caches()[number]
        self._tables[number].store(offset, cache.read(arrays.unravel(offset, cache.shape)))

    def _compute_caches(self) -> dict[int, LazyArray]:
        """Returns the cached values as functions of what the tables hold at this point."""
        plan = self._plan
        inputs: list[Any] = [
            *self._get_constants("step"),
            *self._get_arrays(None)[: plan.leaf_count],
        ]
        inputs += [None] * (len(plan.refresh.invars) - len(inputs))
        interpreter = ScalarInterpreter(self._thread, reads_single_entries=True)
        return dict(enumerate(interpreter.evaluate(plan.refresh, inputs), plan.leaf_count))

    def _get_constants(self, program_name: str) -> list[LazyArray]:
        """Small constants are loaded before the loops. Large ones would hold too many registers."""
        return [
            self._preloaded[i]
            if self._preloaded[i].size <= storage.MAX_PRELOADED
            else self._load_constant(i)
            for i in self._plan.constant_numbers[program_name]
        ]

    def _get_arrays(self, registers: list[Array] | None) -> list[LazyArray]:
        """Returns every array of the run, with the tables as they are at this point."""
        shapes = [x.shape for x in self._plan.types]
        held = group_scalars(registers or [], (shapes[i] for i in self._in_registers))
        found = dict(zip(self._in_registers, held, strict=True))
        found |= {i: LazyArray.from_flat_reader(shapes[i], x.load) for i, x in self._tables.items()}
        for group in self._plan.shared_groups:
            if len(group) > 1:
                found |= zip(group, _read_together([found[i] for i in group]), strict=True)
        return [found[i] for i in range(len(shapes))]

    def _copy_tables(self, sources: dict[int, Buffer], targets: dict[int, Buffer]) -> None:
        """Copies the tables that are in both dicts. Those of one size share a loop."""
        by_size: dict[int, list[int]] = {}
        for i in sorted(self._tables.keys() & sources.keys() & targets.keys()):
            if sources[i] is not targets[i]:
                by_size.setdefault(self._plan.types[i].size, []).append(i)

        def copy_entry(numbers: list[int], offset: Coordinate) -> None:
            for i, value in [(i, sources[i].load(offset)) for i in numbers]:
                targets[i].store(offset, value)

        for size, numbers in by_size.items():
            self._thread.run_for_each(size, functools.partial(copy_entry, numbers))


def _read_together(group: list[LazyArray]) -> list[LazyArray]:
    """Returns arrays whose loads of an entry are consecutive, so that the compiler merges them."""

    def read_entry(member: int, index: Any) -> Any:
        return [x.read(index) for x in group][member]

    return [LazyArray(x.shape, functools.partial(read_entry, i)) for i, x in enumerate(group)]


def _loop_until(until: Array, advance: Callable[..., Any], done: Array, registers: Any) -> Any:
    """Returns the registers after repeating `advance`, which also returns the last round done."""
    return lax.while_loop(
        lambda carry: carry[0] < until,
        lambda carry: advance(carry[0], until, carry[1]),
        (done, registers),
    )[1]
