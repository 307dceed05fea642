"""Cuts the runs of a rollout, and a sweep's grid of pairs, into blocks of one shape."""

import dataclasses
import itertools
import math
from typing import Any

import jax
import numpy as np

from jaxbounds._numerics.floats import default_float
from jaxbounds._runtime import memory
from jaxbounds.online import _members
from jaxbounds.online._rollout import Rollout
from jaxbounds.online._rules import Rules

Shape = tuple[int, ...]
# Runs times arms in a block. On the CPU, its state then stays in a core's own cache. An accelerator
# needs millions of cells in each operation to hide the cost of launching it.
_CPU_CELLS, _ACCELERATOR_CELLS = 10_400, 2**24
_CPU_BYTES, _ACCELERATOR_BYTES = 2**26, 2**31  # of results and states in a block
_CACHED_BYTES = 2**19  # of a contextual policy's states, all of which each round reads


def bytes_per_logged_round(env: Any) -> int:
    """Returns the size of an action, a reward, a propensity and any context."""
    return 12 + _size(_members.advice_shapes(env, 1) if _members.has(env, "gaps_given") else None)


def _size(shapes: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def bytes_per_run(num_arms: int, num_records: int, logged_bytes: int, rules: Rules) -> int:
    """Returns the most that one run's results can take."""
    records = (1 + rules.hindsight) * num_records * default_float().itemsize
    return 4 * num_arms + records + logged_bytes * rules.log_length


def block_shape(rollout: Rollout, whole: Shape, num_workers: int) -> Shape:
    """Returns one shape for all blocks, so that they share a compilation and the workers evenly."""
    cells, room = (
        (_CPU_CELLS, _CPU_BYTES)
        if rollout.backend.is_cpu
        else (_ACCELERATOR_CELLS, _ACCELERATOR_BYTES)
    )
    game, pairs = rollout.first_game(), math.prod(rollout.grid)
    one_run = Rollout.start.eval_shape(rollout, 0, 1)
    capacity = cells // game.env.num_arms
    if rollout.backend.is_cpu and _members.has(game.env, "gaps_given"):
        capacity = min(capacity, _CACHED_BYTES * pairs // (_size(one_run.play.policy_state) + 1))
    capacity = min(max(capacity, 64), max(room * pairs // _size(one_run), 1))
    *grid, num_runs = whole
    turns = num_workers // math.gcd(num_workers, math.prod(grid))
    size = math.ceil(num_runs / (turns * math.ceil(num_runs / (turns * capacity))))
    if capacity >= 16:  # whole vectors are faster
        lanes = 16 if size > 128 else 8
        size = num_runs if num_runs <= 16 else lanes * math.ceil(size / lanes)
    shape, capacity = [size], min(capacity, math.prod(whole) // num_workers)
    for length in reversed(grid):
        parts = math.ceil(length / max(capacity // math.prod(shape), 1))
        shape.insert(0, math.ceil(length / parts))
    return tuple(shape)


def regions(share: list[range], shape: Shape) -> list[tuple[slice, ...]]:
    """Returns the part of the results that each block fills. Those at an edge are smaller."""
    axes = (
        [slice(start, min(start + size, axis.stop)) for start in axis[::size]]
        for axis, size in zip(share, shape, strict=True)
    )
    return list(itertools.product(*axes))


def tile(rollout: Rollout, corner: Shape, shape: Shape) -> Rollout:
    """Returns the part of the grid that a block plays. The last entry fills any spare places."""
    if not rollout.grid:
        return rollout
    policies, envs = (
        np.minimum(first + np.arange(count), length - 1)
        for first, count, length in zip(corner, shape, rollout.grid, strict=False)
    )
    policy, env = _taken(rollout.policy, policies), _taken(rollout.env, envs)
    root = rollout.root if rollout.root.ndim == 1 else _taken(rollout.root, envs)
    return dataclasses.replace(rollout, root=root, policy=policy, env=env, grid=shape[:-1])


@jax.jit
def _taken(stacked: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], stacked)


def require_memory(
    num_runs: int,
    num_pairs: int,
    num_arms: int,
    num_records: int,
    logged_bytes: int,
    rules: Rules,
    num_workers: int,
) -> None:
    """Raises unless the results fit, with the copies that assembling and rearranging them take."""
    each = bytes_per_run(num_arms, num_records, logged_bytes, rules)
    results = num_pairs * num_runs * each
    in_flight = min(results, num_workers * each)
    reducible = ["num_runs"] * (num_runs > 1) + ["the sweep"] * (num_pairs > 1)
    reducible += ["num_records"] * (num_records > 1) + ["horizon"] * bool(rules.log_length)
    advice = "reduce " + " or ".join(reducible or ["the number of arms"])
    copies = 2 if num_pairs == 1 else 4
    memory.require(
        f"{num_pairs * num_runs:,} runs with {num_records:,} records and {num_arms:,} arms"
        + (f", and a log of {rules.log_length:,} rounds," if rules.log_length else ""),
        advice + (", or leave out log=True" if rules.log_length else ""),
        host=copies * results + in_flight + 16 * num_records,
        device=copies // 2 * results,
    )
