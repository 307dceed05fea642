"""The record of what a logging policy did."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxbounds._inputs import checks, device_arrays
from jaxbounds._inputs.containers import Axes, has_masked_entries, require_same_order
from jaxbounds._inputs.device_arrays import colocated, convert, move_beside, stays_on_device
from jaxbounds._inputs.domains import PROBABILITY, PROPENSITY, RANGE, WHOLE, Domain
from jaxbounds._inputs.feature_names import get_tree_feature_names
from jaxbounds._inputs.pytrees import map_arrays, set_fields
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds.offline._rounding import (
    EXACT,
    Rounding,
    compute_range,
    infer_rounding,
    is_traffic_split,
)
from jaxbounds.offline._rows import keep_or_copy, make_read_only, read_column, require
from jaxbounds.online import Runs

_MAX_ARMS = 2**31 - 1
# Files hold propensities to a few digits.
_TOLERANCE = 0.01


class Columns(NamedTuple):
    """The arrays of a `Log` where they are stored: in NumPy, or on their devices if large."""

    actions: Numeric
    rewards: Numeric
    propensities: Numeric
    contexts: Any


class Metadata(NamedTuple):
    """What a subset of a log's rows inherits from it.

    Attributes:
        rounding: The error of the propensities that certificates allow for.
        split_rounding: The error that a traffic split would have if it were not exact.
        feature_names: The column names of each array of the contexts.
        clip_range: The range to which the rewards were clipped, or None.
    """

    rounding: Rounding
    split_rounding: Rounding
    feature_names: tuple[Any, ...]
    clip_range: tuple[float, float] | None = None


@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class Log:
    """Rows of bandit feedback, in the order in which they happened.

    The attributes are NumPy copies. A large JAX array is kept on its devices, where `evaluate`,
    `improvement`, `maximize`, `certify` and `learn` read it, and is copied when first accessed.

    A propensity with few decimal digits, such as 0.33, stands for the interval of half the column's
    last digit, and certificates hold for all of it. Two kinds of column count as exact: 1/K
    throughout, and a fixed or ε-greedy distribution in multiples of 0.025 that sums to 1.
    `propensity_error=` gives the maximum absolute error instead, and 0 declares exact values.

    Attributes:
        actions: The arm that was played, from 0, `[rows]`.
        rewards: What it earned, in [0, 1].
        propensities: The probability that the logging policy gave that arm, at that time.
        num_arms: The number of arms. By default, one more than the highest action.
        contexts: What was known before each action, `[rows, ...]` or a pytree of such, or None.

    Example:
        >>> jb.offline.Log(actions=[0, 2, 1], rewards=[1, 0, 0], propensities=[0.5, 0.25, 0.25])
        Log(3 rows, 3 arms)
    """

    actions: HostArray
    rewards: HostArray
    propensities: HostArray
    num_arms: int
    contexts: Any

    def __init__(
        self,
        *,
        actions: Numeric,
        rewards: Numeric,
        propensities: Numeric,
        num_arms: int | None = None,
        contexts: Any = None,
        propensity_error: float | None = None,
    ) -> None:
        labels = require_same_order(
            actions=actions, rewards=rewards, propensities=propensities, contexts=contexts
        )
        if has_masked_entries(contexts):
            raise ValueError("contexts must have no masked entries, but has some")
        given = num_arms is not None
        limit = checks.whole_number("num_arms", num_arms, 1, _MAX_ARMS) if given else _MAX_ARMS
        actions = convert(read_column("actions", actions, _get_arm_domain(limit, given)), np.int32)
        columns = {
            "actions": make_read_only(actions),
            "rewards": read_column("rewards", rewards, PROBABILITY),
            "propensities": read_column("propensities", propensities, PROPENSITY),
            "contexts": None if contexts is None else map_arrays(keep_or_copy, contexts),
        }
        for name, tree in columns.items():
            if shapes := [x.shape for x in jax.tree.leaves(tree) if x.shape[:1] != actions.shape]:
                raise ValueError(
                    f"{name} must have the {len(actions):,} rows of actions, "
                    f"but has shape {shapes[0]}"
                )
        reference = next(filter(stays_on_device, jax.tree.leaves(columns)), None)
        if reference is None:
            set_fields(self, **columns)
        else:
            columns = jax.tree.map(lambda x: move_beside(x, reference), columns)
        num_arms = limit if given else int(_find_maximum(actions)) + 1
        set_fields(self, num_arms=num_arms, _columns=Columns(**columns))
        set_fields(self, _arms_given=given, _labels=labels)
        rounding = _read_rounding(Columns(**columns), num_arms, propensity_error)
        set_fields(self, _metadata=Metadata(*rounding, get_tree_feature_names(contexts)))

    if not TYPE_CHECKING:  # which would then accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name not in Columns._fields or "_columns" not in vars(self):
                raise AttributeError(f"'Log' object has no attribute {name!r}")
            set_fields(self, **{name: jax.tree.map(np.asarray, getattr(get_columns(self), name))})
            return vars(self)[name]

    @classmethod
    def from_runs(
        cls, runs: Runs, run: int | tuple[int, ...] = 0, *, range: Numeric | None = None
    ) -> "Log":
        """Builds one from a run simulated with `log=True`. In a sweep, give (policy, env, run).

        Rewards on their own scale need a `range`, to which they are clipped, and which is then
        mapped to [0, 1]. Certificates on the log then name that range.
        """
        if runs.log is None:
            raise ValueError("runs must come from a simulation with log=True, but have no log")
        index, shape = np.atleast_1d(run), runs.counts.shape[:-1]
        if index.shape != (len(shape),) or not ((index >= 0) & (index < shape)).all():
            raise ValueError(f"run must be an index below {shape}, but is {run!r}")
        columns = {name: x[tuple(index)] for name, x in runs.log._asdict().items()}
        if range is not None:
            ends = np.asarray(checks.vector("range", range, RANGE), np.float64)
            columns["rewards"] = _rescale(device_arrays.as_resident(columns["rewards"]), ends)
        contexts = jax.tree.map(lambda x: x[tuple(index)], runs.contexts)
        alone = runs[index[0], index[1]] if len(index) == 3 else runs
        log = cls(**columns, num_arms=alone.counts.shape[-1], contexts=contexts, propensity_error=0)
        clip_range = None if range is None else (float(ends[0]), float(ends[1]))
        return _set_metadata(log, get_metadata(log)._replace(clip_range=clip_range))

    def __len__(self) -> int:
        return len(get_columns(self).actions)

    def __repr__(self) -> str:
        return f"Log({len(self):,} rows, {self.num_arms:,} arms)"

    def restrict(self, arms: Numeric) -> "Log":
        """Keeps the rows of some arms, which are numbered 0, 1, … in the order given.

        Each propensity is divided by the total of the kept arms. A log shows that total only if the
        logging policy was fixed, so each arm must have one propensity throughout. A bound on the
        smaller log holds if the arms were chosen without looking at the rewards.

        Example:
            >>> log = jb.offline.Log(actions=[0, 1, 3], rewards=[1, 0, 1], propensities=[0.25] * 3)
            >>> pair = log.restrict([3, 1])
            >>> print(pair.actions, pair.propensities)
            [1 0] [0.5 0.5]
        """
        listed = np.asarray(checks.vector("arms", arms, WHOLE.but(min_length=1)))
        if listed.max() >= self.num_arms or len(np.unique(listed)) < len(listed):
            raise ValueError(f"arms must be distinct and below {self.num_arms}, but are {arms}")
        seen, first_rows, places = np.unique(self.actions, return_index=True, return_inverse=True)
        if missing := np.setdiff1d(listed, seen).astype(int).tolist():
            raise ValueError(f"arms must each have a row in the log, but {missing} have none")
        chances = self.propensities[first_rows].astype(np.float64)
        rule = "to be restricted, a log must give each arm one propensity throughout"
        require(np.isclose(self.propensities, chances[places], 1e-6, 0), rule, self.propensities)
        if chances.sum() > 1 + _TOLERANCE:
            raise ValueError(f"{rule}, and they must add up to 1, but give {chances.sum():.4g}")

        kept = np.searchsorted(seen, listed)
        numbers = np.full(len(seen), -1)
        numbers[kept] = np.arange(len(kept))
        rows = numbers[places] >= 0
        shares = (chances / chances[kept].sum()).astype(self.propensities.dtype)
        low, high = (x[kept] for x in compute_range(chances, get_metadata(self).rounding))
        extremes = np.stack([x / (x + (y.sum() - y)) for x, y in ((low, high), (high, low))])
        is_exact = get_metadata(self).rounding == EXACT
        rounding = EXACT if is_exact else Rounding(float(abs(extremes - shares[kept]).max()))
        restricted = Log(
            actions=numbers[places[rows]],
            rewards=self.rewards[rows],
            propensities=shares[places[rows]],
            num_arms=len(kept),
            contexts=jax.tree.map(lambda x: x[rows], self.contexts),
            propensity_error=0,
        )
        metadata = get_metadata(self)._replace(rounding=rounding, split_rounding=EXACT)
        return _set_metadata(restricted, metadata)


def _read_rounding(
    columns: Columns, num_arms: int, propensity_error: float | None
) -> tuple[Rounding, Rounding]:
    """Returns `Metadata.rounding` and `Metadata.split_rounding`."""
    if propensity_error is not None:
        checks.check_scalar("propensity_error", propensity_error, PROBABILITY)
        return Rounding(float(propensity_error)), EXACT
    if _is_reciprocal(columns.propensities, num_arms):
        return EXACT, EXACT
    rounding = infer_rounding(columns.propensities)
    if rounding != EXACT and is_traffic_split(columns.actions, columns.propensities, num_arms):
        return EXACT, rounding
    return rounding, EXACT


@colocated
def _is_reciprocal(propensities: Numeric, num_arms: int) -> Numeric:
    return (propensities == xp.asarray(1 / num_arms).astype(propensities.dtype)).all()


def _set_metadata(log: Log, metadata: Metadata) -> Log:
    set_fields(log, _metadata=metadata)
    return log


def get_metadata(log: Log) -> Metadata:
    """Returns what is known of the log beyond its columns."""
    return vars(log)["_metadata"]


def get_propensity_range(log: Log) -> tuple[Numeric, Numeric]:
    """Returns the minimum and maximum true propensity of each row, where the column is stored."""
    return compute_range(get_columns(log).propensities, get_metadata(log).rounding)


def describe_quantity(log: Log, quantity: str) -> str:
    """Returns a certificate's quantity, with the clipping range of the rewards if they have one."""
    if (limits := get_metadata(log).clip_range) is None:
        return quantity
    return f"{quantity} (rewards clipped to [{limits[0]:g}, {limits[1]:g}] and scaled to [0, 1])"


@functools.lru_cache(256)
def _get_arm_domain(limit: int, is_given: bool) -> Domain:
    return Domain(
        f"arm numbers from 0 to {limit - 1}" if is_given else "arm numbers from 0",
        lambda x: WHOLE.holds(x) & (x.astype(np.float64) < limit),
    )


@colocated
def _rescale(rewards: Numeric, ends: HostArray) -> Numeric:
    unit = xp.interp(rewards.astype(np.float64), ends, np.array([0.0, 1.0]))
    return xp.clip(unit, 0, 1)


@colocated
def _find_maximum(actions: Numeric) -> Numeric:
    return actions.max()


def get_columns(log: Log) -> Columns:
    """Returns the arrays without copying any to the host."""
    return vars(log).get("_columns") or Columns(*(vars(log)[name] for name in Columns._fields))


def check_log(log: Any) -> None:
    """Raises unless it is a `Log`."""
    if not isinstance(log, Log):
        raise ValueError(f"log must be a Log, but is a {type(log).__name__}")


def take_rows(log: Log, rows: HostArray, contexts: Any) -> Log:
    """Returns a log of some rows, with those rows of the given contexts."""
    columns = get_columns(log)._replace(contexts=contexts)
    taken = jax.tree.map(lambda x: device_arrays.take_rows(x, rows), columns)
    subset = Log(**taken._asdict(), num_arms=log.num_arms, propensity_error=0)
    return _set_metadata(subset, get_metadata(log))


def require_order_of(log: Log, **arguments: Any) -> None:
    """Raises if pandas labels are in another order than the log's rows, or its arm numbers."""
    require_same_order(log=vars(log)["_labels"], arms=Axes((range(log.num_arms),)), **arguments)


def may_have_arms(log: Log, count: int) -> bool:
    """Returns whether that many fit. Unless the number was given, some may have no rows."""
    return count == log.num_arms or (count > log.num_arms and not vars(log)["_arms_given"])


@colocated
def is_uniform(propensities: Numeric, num_arms: int) -> Numeric:
    """Returns which are 1/K, and as the first is."""
    x = propensities.astype(np.float64)
    return (abs(x * num_arms - 1) <= _TOLERANCE) & xp.isclose(x, x[0], 1e-6, 0)
