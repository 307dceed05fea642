"""Policies whose exploration does not depend on what they have seen."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, PROBABILITY, WHOLE, WHOLE_SIZE
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields
from jaxbounds._numerics.floats import Numeric
from jaxbounds.online import _arms, _streams
from jaxbounds.online._policies.base import BanditPolicy, as_float, scalar
from jaxbounds.online._policies.index import CountingPolicy, IndexState
from jaxbounds.online._protocols import Choice, Feedback, Round


@pytree_dataclass
class Uniform(BanditPolicy):
    """Plays every arm with the same probability, and learns nothing."""

    takes_any_scale: ClassVar[bool] = True

    def num_words(self, num_arms: int) -> int:
        """Returns 1, for the draw of an arm."""
        return 1

    def init(self, bits: Array) -> Array:
        """Returns an empty array, whose length is the number of arms."""
        return jnp.zeros((len(bits), 0, *bits.shape[1:]), jnp.int32)

    def act(self, state: Array, round: Round) -> Choice:
        """Draws an arm in each run."""
        arm = _streams.below(round.bits[0], len(state))
        return Choice(arm, jnp.full(arm.shape, 1 / len(state), jnp.float32))

    def update(self, state: Array, round: Round, choice: Choice, loss: Array) -> Array:
        """Returns the state as it was."""
        self._read_loss(choice, loss)
        return state


@pytree_dataclass
class EpsilonGreedy(CountingPolicy):
    """Plays a uniform arm with probability min(1, epsilon/t^decay), and otherwise the best so far.

    An arm that has not been played counts as the best.

    Attributes:
        epsilon: The probability of exploring. With a decay it may be above 1.
        decay: 0 explores at a constant rate, for linear regret. 1 is the schedule of Auer,
            Cesa-Bianchi & Fischer (2002).
    """

    epsilon: Array
    decay: Array
    takes_any_scale: ClassVar[bool] = True

    def __init__(self, epsilon: float | Array = 0.1, *, decay: float | Array = 0.0) -> None:
        decay = checks.checked("decay", decay, FINITE_NON_NEGATIVE)
        decays = checks.is_traced(decay) or bool((decay > 0).all())
        epsilon = checks.checked("epsilon", epsilon, FINITE_NON_NEGATIVE if decays else PROBABILITY)
        set_fields(self, epsilon=epsilon, decay=decay)

    def num_words(self, num_arms: int) -> int:
        """Returns 2: whether to explore, and where."""
        return 2

    def act(self, state: IndexState, round: Round) -> Choice:
        """Draws an arm in each run."""
        num_arms, greedy = len(state.arms), state.best(state.means())
        shrinkage = as_float(round.t) ** -scalar("decay", self.decay)
        chance = jnp.minimum(scalar("epsilon", self.epsilon) * shrinkage, 1)
        explores = _streams.uniform(round.bits[0]) < chance
        arm = jnp.where(explores, _streams.below(round.bits[1], num_arms), greedy)
        return Choice(arm, jnp.where(arm == greedy, 1 - chance, 0) + chance / num_arms)


class CommitState(NamedTuple):
    """What exploring has shown, and the arm to play once it is over."""

    trial: IndexState
    next_arm: Array


@pytree_dataclass
class ExploreThenCommit(BanditPolicy):
    """Plays the arms in rotation, and then keeps to the one that did best.

    Attributes:
        plays: How often each arm is played before the choice.

    Example:
        >>> print(jb.online.ExploreThenCommit.tuned(gap=0.1, horizon=10_000).plays)
        922.0
    """

    plays: Array
    takes_integers: ClassVar[bool] = True
    takes_any_scale: ClassVar[bool] = True

    def __init__(self, plays: int | Array) -> None:
        set_fields(self, plays=checks.checked("plays", plays, WHOLE))

    @classmethod
    def tuned(cls, *, gap: Numeric, horizon: Numeric) -> "ExploreThenCommit":
        """Returns the policy that suits two arms whose means are known to differ by `gap`.

        That is min(⌊T/2⌋, ⌈2·ln(TΔ²)/Δ²⌉), or 0 unless TΔ² > 1.
        """
        squared = checks.checked("gap", gap, PROBABILITY) ** 2
        horizon = checks.checked("horizon", horizon, WHOLE_SIZE)
        wanted = jnp.ceil(2 * jnp.log(horizon * squared) / squared)
        return cls(jnp.where(horizon * squared <= 1, 0, jnp.minimum(wanted, horizon // 2)))

    def num_words(self, num_arms: int) -> int:
        """Returns 0: the only randomness is the order of the arms."""
        return 0

    def init(self, bits: Array) -> CommitState:
        """Shuffles the arms of each run."""
        trial = IndexState.shuffled(bits)
        return CommitState(trial, trial.arms[0])

    def act(self, state: CommitState, round: Round) -> Choice:
        """Plays the arm whose turn it is, or after the exploring the best."""
        explores = round.t <= self._last_round(state)
        return Choice(jnp.where(explores, state.trial.in_rotation(round.t), state.next_arm))

    def update(self, state: CommitState, round: Round, choice: Choice, loss: Array) -> CommitState:
        """Counts the play and its loss, until it has chosen."""
        loss = self._read_loss(choice, loss)

        def explore() -> CommitState:
            trial = state.trial.add(loss, where=state.trial.arms == choice.arm)
            means = jnp.where(trial.counts == 0, -jnp.inf, trial.means())
            return CommitState(trial, _arms.best(means, trial.arms))

        return lax.cond(round.t <= self._last_round(state), explore, lambda: state)

    def _last_round(self, state: CommitState) -> Array:
        """Returns that of the exploring, as an integer: float32 confuses rounds beyond 2²⁴."""
        num_arms = len(state.trial.arms)
        plays = jnp.minimum(scalar("plays", self.plays), 2**30).astype(jnp.int32)
        return jnp.minimum(plays, (2**31 - 1) // num_arms) * num_arms


@pytree_dataclass
class Decoupled(CountingPolicy):
    """Observes the arms in rotation, and plays the best so far (setting of Avner et al. 2012).

    Exploring then costs nothing, and the regret stays bounded: see `regret.decoupled_upper`.
    """

    feedback: ClassVar[Feedback] = "decoupled"

    def observe(self, state: IndexState, round: Round) -> Array:
        """Returns the arm whose loss `update` takes."""
        return state.in_rotation(round.t)

    def act(self, state: IndexState, round: Round) -> Choice:
        """Chooses an arm in each run."""
        means = jnp.where(state.counts == 0, -1, state.means())
        return Choice(_arms.best(means, state.arms))

    def update(self, state: IndexState, round: Round, choice: Choice, loss: Array) -> IndexState:
        """Counts the observed arm's loss."""
        return state.add_play(self.observe(state, round), self._read_loss(choice, loss))
