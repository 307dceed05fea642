"""Feedback that comes late, or in batches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields, static_field
from jaxbounds.online import _members
from jaxbounds.online._policies.wrapper import Wrapper
from jaxbounds.online._protocols import Choice, Policy, Round

_MOST_ROUNDS = 2**24


class Played(NamedTuple):
    """All that the update of one round needs."""

    bits: Array
    advice: Any
    arm: Array
    probability: Array
    loss: Array


class DelayedState(NamedTuple):
    """The wrapped policy's state, and a ring of the latest rounds along the first axis."""

    current: Any
    waiting: Played


@pytree_dataclass
class Delayed(Wrapper):
    """Holds a policy's feedback back, for a fixed delay, until a batch is full, or both.

    The policy acts on the feedback that has arrived, and learns from each round with the context
    and the probability of that round (Joulani, György & Szepesvári 2013).

    Attributes:
        delay: How many further rounds are played before a loss can arrive.
        batch: Losses arrive only after rounds that are multiples of this.

    Example:
        >>> late = jb.online.Delayed(jb.online.Exp3(), delay=100)
        >>> nightly = jb.online.Delayed(jb.online.Thompson(), batch=500)
    """

    policy: Policy
    delay: int = static_field()
    batch: int = static_field()

    def __init__(self, policy: Policy, delay: int = 0, *, batch: int = 1) -> None:
        _members.check_policy(policy)
        checks.check_choice("policy.feedback", policy.feedback, ("bandit", "full"))
        set_fields(self, policy=policy, delay=checks.whole_number("delay", delay, 0, _MOST_ROUNDS))
        set_fields(self, batch=checks.whole_number("batch", batch, 1, _MOST_ROUNDS))

    @property
    def needs_horizon(self) -> bool:
        """Whether the wrapped policy needs a horizon."""
        return getattr(self.policy, "needs_horizon", False)

    def with_horizon(self, horizon: int | Array) -> "Delayed":
        """Tunes the wrapped policy, if it can be tuned."""
        tune = getattr(self.policy, "with_horizon", None)
        return Delayed(tune(horizon), self.delay, batch=self.batch) if tune else self

    def init_with_advice(self, bits: Array, advice: Any) -> DelayedState:
        """Starts the wrapped policy, with no feedback waiting."""
        runs, size = bits.shape[1:], self.delay + self.batch
        blank = Played(
            jnp.zeros((self.num_words(len(bits)), *runs), jnp.uint32),
            advice,
            jnp.zeros(runs, jnp.int32),
            jnp.zeros(runs, jnp.float32),
            jnp.zeros(bits.shape if self.feedback == "full" else runs, jnp.float32),
        )
        waiting = jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), blank)
        return DelayedState(_members.init(self.policy, bits, advice), waiting)

    def act(self, state: DelayedState, round: Round) -> Choice:
        """Chooses an arm in each run."""
        return self.policy.act(state.current, round)

    def propensity(self, state: DelayedState, round: Round, choice: Choice) -> Array | None:
        """Returns the chance that the choice had."""
        return _members.propensity(self.policy, state.current, round, choice)

    def update(
        self, state: DelayedState, round: Round, choice: Choice, loss: Array
    ) -> DelayedState:
        """Keeps this round's feedback, and hands over what is due, the oldest first."""
        size, has_probability = self.delay + self.batch, choice.probability is not None
        probability = choice.probability if has_probability else 1
        played = Played(round.bits, round.advice, choice.arm, jnp.asarray(probability), loss)
        waiting = jax.tree.map(
            lambda ring, x: ring.at[round.t % size].set(jnp.asarray(x, ring.dtype)),
            state.waiting,
            played,
        )

        def learn(t: Array, current: Any) -> Any:
            due = jax.tree.map(lambda ring: ring[t % size], waiting)
            choice = Choice(due.arm, due.probability if has_probability else None)
            then = Round(t, due.bits, due.advice)
            return _members.update(self.policy, current, then, choice, due.loss)

        stop = jnp.where(round.t % self.batch == 0, round.t - self.delay + 1, 0)
        current = lax.fori_loop(jnp.maximum(stop - self.batch, 1), stop, learn, state.current)
        return DelayedState(current, waiting)
