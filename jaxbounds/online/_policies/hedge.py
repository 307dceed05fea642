"""Policies that see every arm's loss."""

import math
from typing import ClassVar, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields, static_field
from jaxbounds.online import _arms
from jaxbounds.online._policies.base import Tuned, as_float, scalar
from jaxbounds.online._protocols import Choice, Feedback, Round
from jaxbounds.online._tally import Tally


class Totals(NamedTuple):
    """Exact cumulative losses `[arms, *batch]`, and the least of them `[*batch]`."""

    losses: Tally
    least: Tally

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "Totals":
        """Returns the totals before any round."""
        return cls(Tally.zeros(shape), Tally.zeros(shape[1:]))

    def deficits(self) -> Array:
        """Returns how far each arm is behind the leader."""
        return self.losses.minus(self.least).value()

    def add(self, loss: Array) -> "Totals":
        """Adds a loss for each arm."""
        losses = self.losses.add(loss)
        return Totals(losses, losses.least())


class FullInformationPolicy:
    """Learns from every arm's loss."""

    feedback: ClassVar[Feedback] = "full"
    takes_integers: ClassVar[bool] = True

    def num_words(self, num_arms: int) -> int:
        """Returns 1, for the draw of an arm."""
        return 1

    def _read_loss(self, totals: Tally, loss: Array) -> Array:
        shape = totals.whole.shape
        if jnp.shape(loss) not in (shape, (shape[0], *[1] * len(shape[1:]))):
            raise ValueError(
                f"{type(self).__name__} needs every arm's loss, of shape {shape}, "
                f"but loss has shape {jnp.shape(loss)}"
            )
        return jnp.asarray(loss)


@pytree_dataclass
class FollowTheLeader(FullInformationPolicy):
    """Plays the arm of least loss so far.

    Its regret is bounded on i.i.d. rounds (`regret.follow_the_leader_upper`), and linear on
    `adversaries.against_follow_the_leader`.
    """

    def num_words(self, num_arms: int) -> int:
        """Returns 0: the only randomness is the order of ties."""
        return 0

    def init(self, bits: Array) -> Tally:
        """Gives the arms random handicaps below K·2⁻³⁰, which settle ties fairly."""
        handicaps = _arms.order(bits)
        return Tally(jnp.zeros_like(handicaps), handicaps)

    def act(self, state: Tally, round: Round) -> Choice:
        """Chooses an arm in each run."""
        return Choice(state.argmin())

    def update(self, state: Tally, round: Round, choice: Choice, loss: Array) -> Tally:
        """Adds the losses."""
        return state.add(self._read_loss(state, loss))


@pytree_dataclass
class Hedge(FullInformationPolicy, Tuned):
    """Draws from softmax(−η·L), where L holds the cumulative losses (Freund & Schapire 1997).

    With neither `rate` nor `horizon` it is anytime. `regret.hedge_upper` bounds each form.

    | `tuning` | η for a `horizon` T | anytime η |
    |---|---|---|
    | "simple" | √(2·ln K/T) | √(ln K/t) |
    | "tight" | √(8·ln K/T) | 2·√(ln K/t) |

    Attributes:
        rate: A constant η of your own.
        horizon: The number of rounds to tune a constant η for.
        tuning: Which analysis sets η.
    """

    rate: Array | None
    horizon: Array | None
    tuning: Literal["simple", "tight"] = static_field()

    def __init__(
        self,
        *,
        rate: float | Array | None = None,
        horizon: int | Array | None = None,
        tuning: Literal["simple", "tight"] = "tight",
    ) -> None:
        checks.check_choice("tuning", tuning, ("simple", "tight"))
        set_fields(self, tuning=tuning)
        self._tune(horizon, FINITE_NON_NEGATIVE, rate=rate)

    def init(self, bits: Array) -> Totals:
        """Starts from the uniform distribution."""
        return Totals.zeros(bits.shape)

    def act(self, state: Totals, round: Round) -> Choice:
        """Draws an arm in each run."""
        deficits = state.deficits()
        return _arms.draw(jnp.exp(-self._rate(len(deficits), round.t) * deficits), round.bits[0])

    def update(self, state: Totals, round: Round, choice: Choice, loss: Array) -> Totals:
        """Adds the losses."""
        return state.add(self._read_loss(state.losses, loss))

    def _rate(self, num_arms: int, t: Array) -> Array:
        if self.rate is not None:
            return scalar("rate", self.rate)
        length = as_float(t) if self.horizon is None else self._known_horizon() / 2
        return jnp.sqrt((4 if self.tuning == "tight" else 1) * math.log(num_arms) / length)
