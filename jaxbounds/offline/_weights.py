"""Importance weights: a target's probability of each logged action, over its propensity."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.device_arrays import as_resident, colocated, move_beside, stays_on_device
from jaxbounds._inputs.domains import DISTRIBUTION, NEAR_ONE, POSITIVE, PROBABILITY
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric, own_rounding
from jaxbounds.offline._log import Log, get_columns, may_have_arms, require_order_of
from jaxbounds.offline._rows import read_column, require


class Chances(NamedTuple):
    """A target's probabilities of logged actions in float64, and their relative error.

    `distributions` are those of a single target as it gave them, `[rows or 1, arms]`, if it did.
    """

    values: Numeric
    error: float
    distributions: Numeric | None = None


def pick(probs: Numeric, totals: Numeric, rows: Numeric | None, actions: Numeric) -> Chances:
    """Picks from distributions `[..., rows, arms]`, or `[..., arms]` without rows, renormalised."""
    picked = _pick_renormalised(probs, totals, rows, actions)
    return Chances(picked, 2 * own_rounding(probs) + probs.shape[-1] * math.ulp(1))


@colocated
def _pick_renormalised(
    probs: Numeric, totals: Numeric, rows: Numeric | None, actions: Numeric
) -> Numeric:
    if rows is None:
        return probs[..., actions] / totals[..., None]
    return probs[..., rows, actions] / totals[..., rows]


@colocated
def sum_over_arms(probs: Numeric) -> Numeric:
    """Returns the total of each distribution, in float64."""
    return probs.sum(-1, np.float64)


def read_beside(log: Log, name: str, value: Numeric) -> Numeric:
    """Returns a real array in NumPy, or if it is large on devices that suit the log's."""
    x = as_resident(checks.as_real(name, value))
    reference = next(filter(stays_on_device, jax.tree.leaves(get_columns(log))), x)
    return move_beside(x, reference)


def read_target(log: Log, target_probs: Numeric | None, logged_probs: Numeric | None) -> Chances:
    """Reads one policy, in any of the forms that `evaluate` takes, within `enter_float64`."""
    if (target_probs is None) == (logged_probs is None):
        raise ValueError("give exactly one of target_probs and logged_probs=")
    require_order_of(log, target_probs=target_probs, logged_probs=logged_probs)
    name = "logged_probs" if target_probs is None else "target_probs"
    probs = read_beside(log, name, logged_probs if target_probs is None else target_probs)
    if target_probs is None or _is_one_for_each_row(log, probs):
        column = read_column(name, probs, PROBABILITY)
        if len(column) != len(log):
            raise ValueError(
                f"{name} must have the log's {len(log):,} rows, but has {len(column):,}"
            )
        return Chances(column.astype(np.float64), own_rounding(column))
    if probs.shape[:-1] not in ((), (len(log),)) or not probs.ndim:
        raise ValueError(
            f"{name} must have shape [arms], [rows, arms] or [rows], for {len(log):,} rows and "
            f"{log.num_arms} arms, but has shape {probs.shape}"
        )
    check_distributions(name, log, probs)
    rows = xp.arange(len(log)) if probs.ndim == 2 else None
    picked = pick(probs, sum_over_arms(probs), rows, get_columns(log).actions)
    return picked._replace(distributions=xp.atleast_2d(probs))


def _is_one_for_each_row(log: Log, probs: Numeric) -> bool:
    if probs.shape != (len(log),) or len(log) == log.num_arms:
        return False
    if may_have_arms(log, len(log)) and NEAR_ONE.holds(probs.sum()):
        raise ValueError(
            f"target_probs could be over {len(log):,} arms or over as many rows: "
            "give the log its num_arms=, or use logged_probs="
        )
    return True


def check_distributions(name: str, log: Log, probs: Numeric) -> None:
    """Raises unless the last axis holds a distribution over the log's arms."""
    count = probs.shape[-1]
    rule = f"{name} covers {count} arms, so actions must be below {count}"
    if count < log.num_arms:
        actions = get_columns(log).actions
        require(actions < count, rule, actions)
    if not may_have_arms(log, count):
        raise ValueError(f"{name} must cover the log's {log.num_arms} arms, but covers {count}")
    checks.check(name, probs, DISTRIBUTION)


def read_cap(cap: float) -> float:
    """Checks a limit on the weights."""
    checks.check_scalar("cap", cap, POSITIVE)
    return float(cap)


def exceed(weights: Numeric, limit: float) -> Numeric:
    """Returns which are above the limit, by more than a file's rounding of the propensities."""
    return weights > limit * (1 + 1e-4)


def fall_short(weights: Numeric) -> bool:
    """Returns whether their mean is clearly below the 1 that a logger of every arm gives."""
    return bool(weights.mean() + 4 * weights.std() / math.sqrt(len(weights)) < 0.9)


def shrinkage(log: Log, chances: Chances) -> float:
    """Returns a factor that puts a computed weight, times a reward, below the exact one."""
    columns = get_columns(log)
    inputs = own_rounding(columns.propensities) + own_rounding(columns.rewards) + chances.error
    return 1 - inputs - 8 * math.ulp(1)
