"""UCB policies that forget, for arms that change (Garivier & Moulines 2011)."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, FRACTION
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields, static_field
from jaxbounds.online import _arms, _tally
from jaxbounds.online._policies.base import BanditPolicy, scalar
from jaxbounds.online._policies.index import IndexState
from jaxbounds.online._policies.ucb import upper_confidence
from jaxbounds.online._protocols import Choice, Round


class _Forgetful(BanditPolicy):
    takes_any_scale: ClassVar[bool] = True

    def num_words(self, num_arms: int) -> int:
        """Returns 0: the only randomness is the order of the arms."""
        return 0


class DiscountedState(NamedTuple):
    """The arm that each row stands for, and its discounted plays and rewards, `[arms, *batch]`."""

    arms: Array
    counts: Array
    rewards: Array


@pytree_dataclass
class DiscountedUCB(_Forgetful):
    """Is `UCB1` on plays and rewards that shrink by γ in every round, with ln ΣN for ln t.

    Attributes:
        discount: γ, strictly between 0 and 1. It remembers about 1/(1 − γ) rounds.
        c: As in `UCB1`.
    """

    discount: Array
    c: Array

    def __init__(self, discount: float | Array, *, c: float | Array = 2.0) -> None:
        discount = checks.checked("discount", discount, FRACTION)
        set_fields(self, discount=discount, c=checks.checked("c", c, FINITE_NON_NEGATIVE))

    def init(self, bits: Array) -> DiscountedState:
        """Shuffles the arms of each run."""
        return DiscountedState(_arms.order(bits), *jnp.zeros((2, *bits.shape), jnp.float32))

    def act(self, state: DiscountedState, round: Round) -> Choice:
        """Chooses an arm in each run."""
        total = jnp.maximum(_arms.fold(jnp.add, state.counts), 1)
        index = upper_confidence(state.rewards, state.counts, scalar("c", self.c), total)
        return Choice(_arms.best(index, state.arms))

    def update(
        self, state: DiscountedState, round: Round, choice: Choice, loss: Array
    ) -> DiscountedState:
        """Discounts the past, and counts the play and its reward."""
        played, discount = state.arms == choice.arm, scalar("discount", self.discount)
        return DiscountedState(
            state.arms,
            discount * state.counts + played.astype(jnp.float32),
            discount * state.rewards + jnp.where(played, 1 - self._read_loss(choice, loss), 0),
        )


class WindowState(NamedTuple):
    """The totals within the window, and its arms and losses in a ring, `[window, *batch]`.

    The arm and loss that leave the window next are also held apart. Reading them only after the
    ring has been written lets XLA change it in place.
    """

    totals: IndexState
    ring: tuple[Array, Array]
    oldest: tuple[Array, Array]


@pytree_dataclass
class SlidingWindowUCB(_Forgetful):
    """Is `UCB1` on the last τ rounds alone, with ln min(t, τ) for ln t.

    Attributes:
        window: τ. Each run keeps that many rounds, at 8 bytes each.
        c: As in `UCB1`.
    """

    window: int = static_field()
    c: Array

    def __init__(self, window: int, *, c: float | Array = 2.0) -> None:
        window = checks.whole_number("window", window, 1, 2**24)
        set_fields(self, window=window, c=checks.checked("c", c, FINITE_NON_NEGATIVE))

    def init(self, bits: Array) -> WindowState:
        """Shuffles the arms of each run, and fills the window with plays of no arm."""
        shape = (self.window, *bits.shape[1:])
        arms, losses = jnp.full(shape, -1, jnp.int32), jnp.zeros(shape, jnp.float32)
        totals = _tally.for_any_scale(IndexState.shuffled(bits))
        return WindowState(totals, (arms, losses), (arms[0], losses[0]))

    def act(self, state: WindowState, round: Round) -> Choice:
        """Chooses an arm in each run."""
        totals, t = state.totals, jnp.minimum(round.t, self.window)
        index = upper_confidence(totals.rewards(), totals.counts, scalar("c", self.c), t)
        return Choice(_arms.best(index, totals.arms))

    def update(self, state: WindowState, round: Round, choice: Choice, loss: Array) -> WindowState:
        """Replaces the oldest round of the window by this one."""
        loss, (old_arm, old_loss) = self._read_loss(choice, loss), state.oldest
        totals = state.totals.add(loss, where=state.totals.arms == choice.arm)
        totals = totals.remove(old_loss, where=totals.arms == old_arm)
        slot, following = (round.t - 1) % self.window, round.t % self.window
        arms = state.ring[0].at[slot].set(jnp.asarray(choice.arm, jnp.int32))
        losses = state.ring[1].at[slot].set(loss)
        return WindowState(totals, (arms, losses), (arms[following], losses[following]))
