"""Policies that rank arms by their plays and rewards so far."""

import abc
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbounds.online import _arms
from jaxbounds.online._policies.base import BanditPolicy, as_float
from jaxbounds.online._protocols import Choice, Round
from jaxbounds.online._tally import Tally


class IndexState(NamedTuple):
    """Each run holds the arms in a random order of its own, so the first of a tie is a fair pick.

    Attributes:
        arms: The arm that each row stands for, `[arms, *batch]`.
        counts: How often it was played.
        losses: The sum of its losses.
    """

    arms: Array
    counts: Array
    losses: Tally

    @classmethod
    def shuffled(cls, bits: Array) -> "IndexState":
        """Returns the state before any play, given a random word for each arm."""
        order = _arms.order(bits)
        return cls(order, jnp.zeros_like(order), Tally.zeros(bits.shape))

    def rewards(self) -> Array:
        """Returns the sum of each arm's rewards, subtracted before it is rounded."""
        whole = self.losses.whole
        return as_float(self.counts.astype(whole.dtype) - whole) - self.losses.get_remainder()

    def means(self) -> Array:
        """Returns each arm's mean reward."""
        return self.rewards() / as_float(self.counts)

    def best(self, scores: Array) -> Array:
        """Returns an arm that has not been played, or else the one of highest score."""
        return _arms.best(jnp.where(self.counts == 0, jnp.inf, scores), self.arms)

    def add(self, loss: Array, where: Array) -> "IndexState":
        """Counts a play and its loss in the given rows."""
        counts = self.counts + where.astype(jnp.int32)
        return IndexState(self.arms, counts, self.losses.add(loss, where=where))

    def add_play(self, arm: Array, loss: Array) -> "IndexState":
        """Counts a play of `arm` and its loss in each run."""
        return _arms.update_row(
            lambda rows, is_played: rows.add(loss, is_played), self, arm, len(self.arms), self.arms
        )

    def remove(self, loss: Array, where: Array) -> "IndexState":
        """Undoes `add`."""
        removed = Tally(*map(jnp.zeros_like, self.losses)).add(loss, where=where)
        counts = self.counts - where.astype(jnp.int32)
        return IndexState(self.arms, counts, self.losses.minus(removed))

    def in_rotation(self, t: Array) -> Array:
        """Returns the arm whose turn it is in round t."""
        return self.arms[(t - 1) % len(self.arms)]


class CountingPolicy(BanditPolicy):
    """Keeps each arm's plays and losses."""

    takes_integers: ClassVar[bool] = True

    def num_words(self, num_arms: int) -> int:
        """Returns 0: the only randomness is the order of the arms."""
        return 0

    def init(self, bits: Array) -> IndexState:
        """Shuffles the arms of each run."""
        return IndexState.shuffled(bits)

    def update(self, state: IndexState, round: Round, choice: Choice, loss: Array) -> IndexState:
        """Counts the play and its loss."""
        return state.add_play(choice.arm, self._read_loss(choice, loss))


class IndexPolicy(CountingPolicy, abc.ABC):
    """Plays each arm once, and then the arm of highest `index`, which a subclass must give.

    Example:
        >>> class Optimist(jb.online.IndexPolicy):
        ...     def index(self, state, t):
        ...         return (state.rewards() + 5) / (state.counts + 5)
        >>> env = jb.online.Bernoulli(rewards=[0.1, 0.9])
        >>> runs = jb.online.simulate(jax.random.key(0), Optimist(), env, horizon=100)
        >>> print(runs.counts.argmax())
        1
    """

    takes_any_scale: ClassVar[bool] = True

    @abc.abstractmethod
    def index(self, state: IndexState, t: Array) -> Array:
        """Returns a score for each row of the state in round t.

        The state has the plays `counts`, the total `rewards()`, and the `arms` that its rows
        stand for, each `[arms, *batch]`. The scores are ignored until every arm has been played.
        After that, a NaN is an error.
        """

    def act(self, state: IndexState, round: Round) -> Choice:
        """Chooses an arm in each run."""
        scores = self.index(state, round.t)
        if getattr(self.index, "ranks_unplayed_first", False):
            return Choice(_arms.best(scores, state.arms))
        # While an arm has no plays, an index that compares arms may be NaN for all of them.
        is_unplayed = state.counts == 0
        scores = jnp.where(_arms.fold(jnp.logical_or, is_unplayed), is_unplayed, scores)
        has_nan = _arms.fold(jnp.logical_or, jnp.isnan(scores))
        return Choice(jnp.where(has_nan, -1, _arms.best(scores, state.arms)))


def ranks_unplayed_first[Method](index: Method) -> Method:
    """Marks an `index` that is never NaN, and infinite just for unplayed arms: `act` tests none."""
    index.ranks_unplayed_first = True  # type: ignore[attr-defined]
    return index
