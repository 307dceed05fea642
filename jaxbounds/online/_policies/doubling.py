"""The doubling trick."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields
from jaxbounds.online import _members
from jaxbounds.online._policies.wrapper import Wrapper
from jaxbounds.online._protocols import Choice, Policy, Round


class DoublingState(NamedTuple):
    """The wrapped policy's state, and the words that it starts each period from."""

    current: Any
    bits: Array


@pytree_dataclass
class Doubling(Wrapper):
    """Restarts a policy in rounds 1, 2, 4, 8, …, so that it needs no horizon.

    Each period has its own clock. A policy that has `with_horizon` is tuned for the period's
    length. `regret.doubling_upper` turns its bound into one for the whole run.

    Example:
        >>> policy = jb.online.Doubling(jb.online.Hedge())
    """

    policy: Policy

    def __init__(self, policy: Policy) -> None:
        _members.check_policy(policy)
        set_fields(self, policy=policy)

    @property
    def takes_integers(self) -> bool:
        """Whether the wrapped policy takes integer losses."""
        return getattr(self.policy, "takes_integers", False)

    def init_with_advice(self, bits: Array, advice: Any) -> DoublingState:
        """Starts the first period."""
        return DoublingState(_members.init(self._tuned(jnp.int32(1)), bits, advice), bits)

    def act(self, state: DoublingState, round: Round) -> Choice:
        """Chooses an arm in each run."""
        policy, round = self._period(round)
        return policy.act(state.current, round)

    def observe(self, state: DoublingState, round: Round) -> Array:
        """Returns the arm that a decoupled policy observes."""
        policy, round = self._period(round)
        return policy.observe(state.current, round)

    def propensity(self, state: DoublingState, round: Round, choice: Choice) -> Array | None:
        """Returns the chance that the choice had."""
        policy, round = self._period(round)
        return _members.propensity(policy, state.current, round, choice)

    def update(
        self, state: DoublingState, round: Round, choice: Choice, loss: Array
    ) -> DoublingState:
        """Updates the wrapped policy, or restarts it at the end of a period."""
        policy, local = self._period(round)

        def restart() -> Any:
            fresh = _members.init(self._tuned(jnp.int32(round.t + 1)), state.bits, round.advice)
            # The simulator may have given the first period's tallies another dtype.
            return jax.tree.map(_cast_like, fresh, state.current)

        current = lax.cond(
            round.t & (round.t + 1) == 0,
            restart,
            lambda: _members.update(policy, state.current, local, choice, loss),
        )
        return DoublingState(current, state.bits)

    def _period(self, round: Round) -> tuple[Any, Round]:
        t = jnp.asarray(round.t, jnp.int32)
        start = 1 << (31 - lax.clz(t))  # which is also the period's length
        return self._tuned(start), round._replace(t=t - start + 1)

    def _tuned(self, length: Array) -> Any:
        tune = getattr(self.policy, "with_horizon", None)
        return tune(length) if tune else self.policy


def _cast_like(new: Any, old: Any) -> Any:
    return new.astype(old.dtype) if isinstance(new, Array) and new.dtype != old.dtype else new
