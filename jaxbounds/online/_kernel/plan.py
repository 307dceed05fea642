"""Traces a simulation for one run, and decides where the kernel keeps each of its arrays."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxbounds._runtime import jaxprs
from jaxbounds._runtime.fusion import FOR_KERNEL
from jaxbounds._runtime.threefry import Words
from jaxbounds.online import _streams
from jaxbounds.online._game import Game, Play
from jaxbounds.online._kernel import partition, storage
from jaxbounds.online._kernel.storage import Location


class KernelPlan:
    """The traced programs of a simulation, and the location of each array of a run.

    Arrays are numbered: first the leaves of the play, then the cached values.

    Attributes:
        draw: From the keys and a round, to the words of that pair of rounds.
        refresh: From the inputs of `step` before the caches, to the cached values.
        step: From the leaves, the round, its pair's words and the caches, to the new leaves.
        record: From the leaves to the regrets.
        constants: The schedule, followed by the first inputs of `draw`, `step` and `record`.
        constant_numbers: Which of them belong to each of those four.
        types: The shape and dtype of each array in one run.
        locations: Where each array is.
        loaded: The leaves that the kernel reads from its inputs.
        written: The leaves that it changes.
        cache_sources: The leaves that cached values depend on.
        shared_groups: The arrays in shared memory. Those of a group are interleaved.
        global_caches: The cached values that do not fit there.
    """

    def __init__(self, game: Game, keys: tuple[Words, Words], schedule: list[Array]) -> None:
        def draw_words(keys: tuple[Words, Words], t: Array) -> list[Words]:
            counts = game.num_words()
            return [_streams.draw_pair(key, t, n) for key, n in zip(keys, counts, strict=True)]

        def simulate_round(play: Play, t: Array, words: list[Words]) -> Play:
            reads = (functools.partial(_streams.select_words, pair) for pair in words)
            return game.play_round(play, t, *reads)

        one_key, t = jax.tree.map(lambda x: x[:1], keys), schedule[-1]
        one_run = jax.eval_shape(game.start, one_key[1])
        words = jax.eval_shape(draw_words, one_key, t)
        self.draw, draw_constants = _trace_program(draw_words, one_key, t)
        step, step_constants = _trace_program(simulate_round, one_run, t, words)
        self.record, record_constants = _trace_program(game.regrets, one_run)
        groups = {
            "schedule": schedule,
            "draw": draw_constants,
            "step": step_constants,
            "record": record_constants,
        }
        numbers = itertools.count()
        self.constant_numbers = {name: [next(numbers) for _ in x] for name, x in groups.items()}
        self.constants = storage.Constants([x for group in groups.values() for x in group])

        self.leaf_count = len(step.outvars)
        constants = step.invars[: len(step_constants)]
        leaves = step.invars[len(constants) :][: self.leaf_count]
        pairs = list(zip(leaves, step.outvars, strict=True))
        is_table = [x.aval.size > 1 and partition.is_updated_in_place(step, x, y) for x, y in pairs]
        tables = [x for x, table in zip(leaves, is_table, strict=True) if table]
        self.refresh, self.step = partition.extract_row_caches(step, constants, tables)
        self.types = [*jax.tree.leaves(one_run), *(x.aval for x in self.refresh.outvars)]
        caches = range(self.leaf_count, len(self.types))

        cached_from = self.refresh.find_used_variables()
        self.cache_sources = {i for i, x in enumerate(leaves) if x in cached_from}
        self.loaded = [i for i, x in enumerate(leaves) if x.aval.size]
        self.written = [i for i in self.loaded if pairs[i][0] is not pairs[i][1]]
        # A log is only written, so it stays in global memory.
        read = {x for eqn in step.eqns for x in eqn.invars if not jaxprs.is_literal(x)}
        log_start = len(jax.tree.leaves(one_run._replace(log=None, contexts=None)))
        candidates = [i for i in range(log_start) if is_table[i] and leaves[i] in read]
        priority = [*caches, *sorted(candidates, key=lambda i: self.types[i].size)]
        self.lane_count = storage.choose_lane_count(step)
        is_table += [True] * len(caches)
        self.locations = storage.choose_locations(self.types, is_table, priority, self.lane_count)
        shared = [i for i, x in enumerate(self.locations) if x is Location.SHARED_MEMORY]
        self.global_caches = [i for i in caches if i not in shared]
        self.shared_groups: list[tuple[int, ...]] = [(i,) for i in shared if i not in caches]
        # A round reads all caches of a row together, and one instruction loads two adjacent values.
        shared_caches = (i for i in shared if i in caches)
        for _, group in itertools.groupby(shared_caches, lambda i: self.types[i].str_short()):
            self.shared_groups += itertools.batched(group, 2)

    def get_scratch_types(self) -> list[jax.ShapeDtypeStruct]:
        """Returns the type of each group in shared memory, `[entries, members]`."""
        firsts = ((self.types[group[0]], len(group)) for group in self.shared_groups)
        return [jax.ShapeDtypeStruct((x.size, count), x.dtype) for x, count in firsts]


def _trace_program(function: Callable[..., Any], *inputs: Any) -> tuple[Any, list[Any]]:
    with FOR_KERNEL(True):
        return partition.hoist_constants(jaxprs.trace_flat(function, *inputs))
