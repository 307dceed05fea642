"""Policies for arms whose rewards have a known spread, and no limits."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, POSITIVE
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields
from jaxbounds.online import _arms, _normal, _tally
from jaxbounds.online._policies.base import as_float, scalar
from jaxbounds.online._policies.index import (
    CountingPolicy,
    IndexPolicy,
    IndexState,
    ranks_unplayed_first,
)
from jaxbounds.online._policies.ucb import upper_confidence
from jaxbounds.online._protocols import Choice, Round


@pytree_dataclass
class GaussianUCB(IndexPolicy):
    """Plays the arm of highest mean + 2σ·√(c·ln t/N), which is `UCB1` for σ-sub-Gaussian rewards.

    Attributes:
        sigma: σ.
        c: As in `UCB1`, to which σ = ½ reduces it. With ½ it is asymptotically optimal.
    """

    sigma: Array
    c: Array

    def __init__(self, sigma: float | Array = 1.0, *, c: float | Array = 1.0) -> None:
        sigma = checks.checked("sigma", sigma, POSITIVE)
        set_fields(self, sigma=sigma, c=checks.checked("c", c, FINITE_NON_NEGATIVE))

    def init(self, bits: Array) -> IndexState:
        """Shuffles the arms of each run."""
        return _tally.for_any_scale(super().init(bits))

    @ranks_unplayed_first
    def index(self, state: IndexState, t: Array) -> Array:
        """Returns each arm's upper confidence bound."""
        c = 4 * scalar("sigma", self.sigma) ** 2 * scalar("c", self.c)
        return upper_confidence(state.rewards(), state.counts, c, t)


@pytree_dataclass
class GaussianThompson(CountingPolicy):
    """Plays at random among the arms with no reward yet, then the largest draw from N(mean, σ²/N).

    A logged propensity is the arm's share of 256 such draws, the played one among them. An arm may
    win none, so no `max_weight` holds for such a log.

    Attributes:
        sigma: σ, the standard deviation of a reward.
    """

    sigma: Array
    takes_any_scale: ClassVar[bool] = True

    def __init__(self, sigma: float | Array = 1.0) -> None:
        set_fields(self, sigma=checks.checked("sigma", sigma, POSITIVE))

    def num_words(self, num_arms: int) -> int:
        """Returns those of a key for the draws."""
        return _normal.NUM_WORDS

    def init(self, bits: Array) -> IndexState:
        """Shuffles the arms of each run."""
        return _tally.for_any_scale(super().init(bits))

    def act(self, state: IndexState, round: Round) -> Choice:
        """Draws an arm in each run."""
        return Choice(self._winner(state, round, jnp.uint32(0)))

    def propensity(self, state: IndexState, round: Round, choice: Choice) -> Array:
        """Returns the chance that the choice had."""
        return _normal.share_of_draws(lambda number: self._winner(state, round, number), choice.arm)

    def _winner(self, state: IndexState, round: Round, number: Array) -> Array:
        noise = _normal.draw(round.bits, state.arms.shape[:1], number)
        spread = scalar("sigma", self.sigma) / jnp.sqrt(as_float(state.counts))
        unseen = state.counts == 0
        scores = jnp.where(
            _arms.fold(jnp.logical_or, unseen),
            jnp.where(unseen, noise, -jnp.inf),
            state.means() + spread * noise,
        )
        return _arms.best(scores, state.arms)
