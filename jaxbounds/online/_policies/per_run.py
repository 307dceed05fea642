"""An adapter for policies that are written for one run."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds.online import _members
from jaxbounds.online._policies.wrapper import Wrapper
from jaxbounds.online._protocols import Choice, Policy, Round


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PerRun(Wrapper):
    """Makes a `Policy` of one whose methods handle only an empty batch, by vmapping them.

    That is easier to write than a batch-native policy, and usually slower.

    Example:
        >>> class Greedy:
        ...     feedback = "full"
        ...     def num_words(self, num_arms): return 0
        ...     def init(self, bits): return jnp.zeros(len(bits))
        ...     def act(self, totals, round): return jb.online.Choice(totals.argmin())
        ...     def update(self, totals, round, choice, loss): return totals + loss
        >>> env = jb.online.LossMatrix(losses=[[1, 0]] * 10)
        >>> policy = jb.online.PerRun(Greedy())
        >>> print(jb.online.simulate(jax.random.key(0), policy, env, horizon=10).counts)
        [[1 9]]
    """

    policy: Policy

    @property
    def needs_horizon(self) -> bool:
        """Whether the wrapped policy needs a horizon."""
        return getattr(self.policy, "needs_horizon", False)

    def with_horizon(self, horizon: int | Array) -> "PerRun":
        """Tunes the wrapped policy, if it can be tuned."""
        tune = getattr(self.policy, "with_horizon", None)
        return PerRun(tune(horizon)) if tune else self

    def init_with_advice(self, bits: Array, advice: Any) -> Any:
        """Starts each run."""
        _members.check_policy(self.policy)
        return _vmapped(functools.partial(_members.init, self.policy), -1, bits)(bits, advice)

    def act(self, state: Any, round: Round) -> Choice:
        """Chooses an arm in each run."""
        return _over_runs(self.policy.act, state, round)

    def observe(self, state: Any, round: Round) -> Array:
        """Returns the arm that a decoupled policy observes in each run."""
        return _over_runs(self.policy.observe, state, round)  # type: ignore[attr-defined]

    def propensity(self, state: Any, round: Round, choice: Choice) -> Array | None:
        """Returns the chance that each run's choice had."""
        return _over_runs(functools.partial(_members.propensity, self.policy), state, round, choice)

    def update(self, state: Any, round: Round, choice: Choice, loss: Array) -> Any:
        """Updates each run."""
        return _over_runs(self.policy.update, state, round, choice, loss)


def _over_runs(method: Callable[..., Any], state: Any, round: Round, *rest: Any) -> Any:
    batch = round.bits.shape[1:]

    def for_each_run(advice: Array) -> Array:
        return jnp.broadcast_to(advice, advice.shape[: advice.ndim - len(batch)] + batch)

    round = round._replace(advice=jax.tree.map(for_each_run, round.advice))
    axes = (-1, Round(t=None, bits=-1, advice=-1), *[-1] * len(rest))  # type: ignore[arg-type]
    return _vmapped(method, axes, round.bits)(state, round, *rest)


def _vmapped(method: Callable[..., Any], axes: Any, bits: Array) -> Callable[..., Any]:
    for _ in bits.shape[1:]:
        method = jax.vmap(method, axes, -1)
    return method
