"""What a simulation returns, and its summary."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import PROBABILITY
from jaxbounds._inputs.pytrees import pytree_dataclass, static_field
from jaxbounds._numerics.floats import Numeric, float_dtype


class RunLog(NamedTuple):
    """Every round of every run, `[runs, rounds]`. `offline.Log.from_runs` takes one run of it.

    Attributes:
        actions: The arm played.
        rewards: 1 less its loss.
        propensities: The chance that it had, given the policy's state. That is 1 for a policy that
            draws nothing, and NaN for one of your own that draws and does not tell.
    """

    actions: Array
    rewards: Array
    propensities: Array


@pytree_dataclass
class Runs:
    """The results of a simulation. Each run is a row. A sweep puts `[policies, envs]` in front.

    `runs[policy, env]` picks one pair of a sweep, by name or by place, as if it had been simulated
    alone. The environment may be left out if there is only one.

    Attributes:
        rounds: The rounds at which regret was recorded, the last being the horizon, `[records]`.
        pseudo_regret: The sum of the gaps of the arms played so far, `[runs, records]`. None if
            the environment has no gaps.
        regret: The loss so far less that of the arm, or expert, which is best up to that round,
            `[runs, records]`, or with contexts that of each context's best arm. None unless every
            arm was drawn.
        counts: How often each arm was played by the horizon, `[runs, arms]`. In a sweep, it is 0
            for an arm that only another environment has.
        log: Each round's action, reward and propensity. None unless it was asked for.
        contexts: Each round's context, `[runs, rounds, ...]`, if there is a log. In a sweep, None
            unless all environments have contexts of one shape.
        policy_names: The keys of a sweep's dict of policies, or None.
        env_names: The same for its environments.
    """

    rounds: Array
    pseudo_regret: Array | None
    regret: Array | None
    counts: Array
    log: RunLog | None = None
    contexts: Any = None
    policy_names: tuple[Any, ...] | None = static_field(default=None)
    env_names: tuple[Any, ...] | None = static_field(default=None)
    _num_arms: tuple[int, ...] | None = static_field(default=None, repr=False)  # if they differ

    __iter__ = None  # which `__getitem__` would otherwise supply

    def __getitem__(self, pair: Any) -> "Runs":
        if self.counts.ndim != 4:
            raise ValueError("only the result of a sweep can be indexed by policy and environment")
        policy, env = pair if isinstance(pair, tuple) else (pair, None)
        if env is None and self.counts.shape[1] > 1:
            raise ValueError(f"env must pick one of {self.counts.shape[1]} environments")
        i = place_in_sweep("policy", policy, self.policy_names, self.counts.shape[0])
        j = 0 if env is None else place_in_sweep("env", env, self.env_names, self.counts.shape[1])
        pseudo_regret, regret, counts, log, contexts = jax.tree.map(
            lambda x: x[i, j],
            (self.pseudo_regret, self.regret, self.counts, self.log, self.contexts),
        )
        counts = counts[:, : self._num_arms[j]] if self._num_arms else counts
        return Runs(self.rounds, pseudo_regret, regret, counts, log, contexts)


def place_in_sweep(noun: str, key: Any, names: tuple[Any, ...] | None, count: int) -> int:
    """Returns where a policy or an environment stands in a sweep. A name is tried first."""
    if names and key in names:
        return names.index(key)
    if isinstance(key, str | slice):
        raise ValueError(f"{noun} must be one of {list(names or range(count))}, but is {key!r}")
    return checks.whole_number(noun, key, 0, count - 1)


class Summary(NamedTuple):
    """Statistics over runs. Each has the shape of the values without their axis of runs.

    Attributes:
        mean: The average run.
        std: The standard deviation between runs. NaN for one run.
        standard_error: That of the mean.
        quantiles: With the levels along a new first axis.
    """

    mean: Array
    std: Array
    standard_error: Array
    quantiles: Array


def summarize(
    values: Numeric, *, quantiles: Numeric = (0.05, 0.5, 0.95), axis: int | None = None
) -> Summary:
    """Summarises regrets or counts over the runs.

    Policies that share a key meet the same outcomes, so summarise the difference of their regrets
    to compare them.

    Args:
        values: `[..., runs, records]`, `[..., runs, arms]`, or just `[runs]`.
        quantiles: The levels wanted.
        axis: That of the runs, if it is not the last but one. Give −1 for a sweep's last record.

    Example:
        >>> summary = jb.online.summarize([[1, 10], [3, 30]], quantiles=[0, 1])
        >>> print(summary.mean, summary.standard_error.round(3), summary.quantiles[-1])
        [ 2. 20.] [ 1. 10.] [ 3. 30.]
    """
    if values is None:
        raise ValueError("values must be an array, but is None: that result was not recorded")
    x = jnp.asarray(checks.as_real("values", values), float_dtype(values))
    if not x.ndim or not x.size:
        raise ValueError(f"values must have one or more runs, but has shape {x.shape}")
    levels = checks.checked("quantiles", quantiles, PROBABILITY).astype(x.dtype)
    axis = checks.whole_number(
        "axis", max(x.ndim - 2, 0) if axis is None else axis, -x.ndim, x.ndim - 1
    )
    std = x.std(axis, ddof=1)
    return Summary(x.mean(axis), std, std / math.sqrt(x.shape[axis]), jnp.quantile(x, levels, axis))
