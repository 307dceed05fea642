"""The importance-weighted values of many policies, a few rows at a time."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxbounds._inputs.device_arrays import colocated, slice_axis, stays_on_device, take_rows
from jaxbounds._inputs.domains import PROBABILITY
from jaxbounds._inputs.rows import is_row_wise
from jaxbounds._inputs.violations import find_violation
from jaxbounds._numerics.arrays import uses_numpy, xp
from jaxbounds._numerics.floats import HostArray, Numeric, own_rounding
from jaxbounds._runtime.backend import Backend
from jaxbounds.offline import _assumptions, _weights
from jaxbounds.offline._log import Log, get_columns, get_propensity_range
from jaxbounds.offline._weighted_rows import enter_float64
from jaxbounds.offline._weights import Chances

type Policies = Numeric | Callable[[Any, Numeric], Numeric]
# The policies' chances in some rows, `[M, rows]`, with the rows' maximum propensities and rewards.
_Block = tuple[Chances, Numeric, Numeric]
_BLOCK_CELLS, _ACCELERATOR_CELLS = 2**21, 2**26


def capped_values(log: Log, policies: Policies, caps: list[float]) -> dict[float, HostArray]:
    """Returns, for rising caps W, each policy's mean of min(w, W)·r/W, rounded down, `[M]`.

    Caps beyond the first that no weight reaches are left out, since they only loosen a bound.
    """
    columns = get_columns(log)
    num_rewarded, min_propensity = jax.device_get(_summarise_rewarded(*columns[1:3]))
    caps = caps[: np.searchsorted(caps, 1 / max(float(min_propensity), 1e-300)) + 1]
    blocks = _function_blocks if callable(policies) else _table_blocks
    sums: Any = 0.0
    for chances, propensities, rewards in blocks(log, policies):
        shrinkage = _weights.shrinkage(log, chances)
        sums = _add_capped(sums, chances.values, propensities, rewards, caps, shrinkage)
    # In any order of summation, a sum of non-negative terms errs by under an ulp for each.
    means = np.asarray(sums) * (1 - (int(num_rewarded) + 8) * math.ulp(1)) / len(log)
    return {cap: mean / cap for cap, mean in zip(caps, means, strict=True)}


@colocated
def _summarise_rewarded(rewards: Numeric, propensities: Numeric) -> tuple[Numeric, Numeric]:
    return xp.count_nonzero(rewards), xp.where(rewards != 0, propensities, 1).min()


@colocated
def _add_capped(
    sums: Numeric,
    chances: Numeric,
    propensities: Numeric,
    rewards: Numeric,
    caps: list[float],
    shrinkage: float,
) -> Numeric:
    rewards = rewards.astype(np.float64)
    if not uses_numpy():  # a subnormal propensity may be flushed to 0, which would raise its weight
        propensities = xp.maximum(propensities, xp.finfo(propensities.dtype).tiny)
    weights = chances.astype(np.float64, copy=False) / propensities
    return sums + xp.stack([xp.minimum(weights, cap) @ rewards for cap in caps]) * shrinkage


def _get_block_size(num_policies: int, *arrays: Any) -> int:
    """Returns how many rows a block has, given the arrays that decide where it is computed."""
    resident = filter(stays_on_device, jax.tree.leaves(arrays))
    is_accelerated = any(not Backend.of(x).is_cpu for x in resident)
    return max((_ACCELERATOR_CELLS if is_accelerated else _BLOCK_CELLS) // num_policies, 1)


def _table_blocks(log: Log, policies: Numeric) -> Iterator[_Block]:
    probs = _read_distributions(log, policies)
    with enter_float64(log):
        actions, rewards = map(xp.asarray, get_columns(log)[:2])
        propensities = xp.asarray(get_propensity_range(log)[1])
        # Rows without a reward add nothing. One is kept regardless, so that there is a block.
        rows = xp.flatnonzero(rewards) if rewards.any() else xp.zeros(1, int)
        rewards = rewards[rows].astype(np.float64)
        if probs.ndim == 2:  # rows that share an action and a propensity then share their weights
            order = xp.lexsort((propensities[rows], actions[rows]))
            rows, rewards = rows[order], rewards[order]
            changes = (xp.diff(actions[rows]) != 0) | (xp.diff(propensities[rows]) != 0)
            is_first = xp.append(True, changes)
            rows, rewards = (
                rows[xp.flatnonzero(is_first)],
                xp.bincount(is_first.cumsum() - 1, rewards),
            )
        kept = rows, actions[rows], propensities[rows], rewards
    size = _get_block_size(len(probs), probs, actions)
    totals = _weights.sum_over_arms(probs)
    for first in range(0, len(rows), size):
        block, actions, *outcomes = (slice_axis(x, slice(first, first + size), 0) for x in kept)
        found = _weights.pick(probs, totals, block if probs.ndim == 3 else None, actions)
        yield found, outcomes[0], outcomes[1]


def _function_blocks(log: Log, policies: Callable[[Any, Numeric], Numeric]) -> Iterator[_Block]:
    """Shows the function every row, since being shown a row must not tell that it has a reward."""
    call, columns = functools.partial(_call, policies, log), get_columns(log)
    num_policies = len(call(np.zeros(1, int)))
    probes = np.linspace(0, len(log) - 1, min(_get_block_size(num_policies), len(log))).astype(int)

    def probe(rows: HostArray | slice) -> HostArray:
        return np.asarray(call(probes[rows])).T

    is_batched = is_row_wise("policies", probe, probe(slice(None)))
    size = _get_block_size(num_policies, columns) if is_batched else 1
    max_propensities, mean_probs = get_propensity_range(log)[1], []
    for first in range(0, len(log), size):
        rows = np.arange(first, min(first + size, len(log)))
        if len(probs := call(rows)) != num_policies:
            raise ValueError("policies must give the same number of policies for all rows")
        mean_probs.append(_average_policies(probs))
        propensities, rewards = (take_rows(x, rows) for x in (max_propensities, columns.rewards))
        if isinstance(probs, np.ndarray) and isinstance(rewards, np.ndarray):
            kept = np.flatnonzero(rewards)  # JAX would compile for each number of them
            probs, propensities, rewards = (
                probs[:, kept],
                take_rows(propensities, kept),
                rewards[kept],
            )
        yield Chances(probs, own_rounding(probs)), propensities, rewards
    # Unlike a table, a function cannot be checked to sum to 1 over the arms.
    with enter_float64(log):
        weights = xp.concatenate([xp.asarray(x) for x in mean_probs]) / max_propensities
        _assumptions.check_mean_weight(weights, "the average of policies")


@colocated
def _average_policies(probs: Numeric) -> Numeric:
    return probs.mean(0, np.float64)


def _read_distributions(log: Log, policies: Numeric) -> Numeric:
    probs = _weights.read_beside(log, "policies", policies)
    if probs.ndim < 2 or probs.shape[1:-1] not in ((), (len(log),)) or not probs.size:
        raise ValueError(
            "policies must be a function or have shape [policies, arms] or [policies, rows, arms], "
            f"for {len(log):,} rows and {log.num_arms} arms, but has shape {probs.shape}"
        )
    _weights.check_distributions("policies", log, probs)
    return probs


def _call(policies: Callable[[Any, Numeric], Numeric], log: Log, rows: HostArray) -> Numeric:
    name, columns = "policies(contexts, actions)", get_columns(log)
    arguments = jax.tree.map(lambda x: take_rows(x, rows), (columns.contexts, columns.actions))
    probs = _weights.read_beside(log, name, policies(*arguments))
    if probs.shape[1:] != rows.shape or not probs.size:
        raise ValueError(
            f"{name} must have shape [policies, rows], for {len(rows)} rows, "
            f"but has shape {probs.shape}"
        )
    violation, _ = find_violation(probs, PROBABILITY, ())
    if violation is not None:
        policy, column = violation.indices
        raise ValueError(
            f"{name} must be in [0, 1], but policy {policy} has {violation.value} "
            f"in row {rows[column]}"
        )
    return probs
