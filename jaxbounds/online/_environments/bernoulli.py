"""Arms that toss coins."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import increasing_rounds
from jaxbounds._inputs.pytrees import assemble, pytree_dataclass, set_fields, static_field
from jaxbounds._numerics.floats import Numeric
from jaxbounds._runtime.fusion import once
from jaxbounds.online import _arms
from jaxbounds.online._environments import base
from jaxbounds.online._protocols import Round


@pytree_dataclass
class Bernoulli:
    """Arms whose outcomes are independent coin tosses, with probabilities resolved to 2⁻³¹.

    Give the mean `rewards` or the mean `losses`, `[arms]`. A reward is 1 less the loss.

    Example:
        >>> print(jb.online.Bernoulli(rewards=[0.5, 0.25]).gaps)
        [0.   0.25]
    """

    # As given, since 1 − x would lose a small x.
    _means: Array
    _are_rewards: bool = static_field()

    def __init__(self, *, rewards: Numeric | None = None, losses: Numeric | None = None) -> None:
        set_fields(self, _means=base.read(rewards, losses, ("arms",)), _are_rewards=losses is None)

    def __repr__(self) -> str:
        return f"Bernoulli({'rewards' if self._are_rewards else 'losses'}={self._means})"

    @property
    def num_arms(self) -> int:
        """The number of arms."""
        return self._means.shape[-1]

    @property
    def gaps(self) -> Array:
        """How far each arm's mean falls short of the best, `[arms]`."""
        return base.gaps_of(-self._means if self._are_rewards else self._means)

    def num_words(self, num_arms: int) -> int:
        """Returns one word for each arm drawn."""
        return num_arms

    def draw(self, round: Round) -> Array:
        """Returns a loss for every arm."""
        return (round.bits >> 1 >= base.shared(self._thresholds(), round)).astype(jnp.int32)

    def pull(self, round: Round, arm: Array) -> Array:
        """Returns a loss for the played arm."""
        return (round.bits[0] >> 1 >= _arms.pick(self._thresholds(), arm)).astype(jnp.int32)

    def _thresholds(self) -> Array:
        """Returns how many of the 2³¹ values of a draw give a reward."""
        scaled = base.thresholds(self._means)
        return scaled if self._are_rewards else jnp.uint32(2**31) - scaled


@pytree_dataclass
class Changing:
    """Bernoulli arms whose means change over time.

    Its pseudo-regret is dynamic: each round is compared with the arm that is best in that round.

    Args:
        rewards: The mean rewards in each phase, `[phases, arms]`.
        losses: The mean losses instead.
        starts: The first round of each phase, from 1. The last phase never ends. By default, each
            phase is one round, and the last ends the sequence.
        gradual: Whether the means move in a straight line from one start to the next.

    Example:
        >>> env = jb.online.Changing(rewards=[[1, 0], [0, 0.5]], starts=[1, 501])
        >>> print(env.gaps_at(500), env.gaps_at(501))
        [0. 1.] [0.5 0. ]
    """

    _means: Array
    _starts: Array | None
    _are_rewards: bool = static_field()
    _gradual: bool = static_field()

    def __init__(
        self,
        *,
        rewards: Numeric | None = None,
        losses: Numeric | None = None,
        starts: Numeric | None = None,
        gradual: bool = False,
    ) -> None:
        means = base.read(rewards, losses, ("phases", "arms"))
        starts = None if starts is None else _read_starts(starts, len(means))
        set_fields(
            self, _means=means, _starts=starts, _are_rewards=losses is None, _gradual=bool(gradual)
        )

    @property
    def num_arms(self) -> int:
        """The number of arms."""
        return self._means.shape[-1]

    @property
    def num_rounds(self) -> int | None:
        """The number of rows, if each is one round."""
        return self._means.shape[-2] if self._starts is None else None

    def gaps_at(self, t: Array) -> Array:
        """Returns how far each arm's mean falls short of the best in round t, `[arms]`."""
        return self._at(t).gaps

    def num_words(self, num_arms: int) -> int:
        """Returns one word for each arm drawn."""
        return num_arms

    def draw(self, round: Round) -> Array:
        """Returns a loss for every arm."""
        return self._at(round.t).draw(round)

    def pull(self, round: Round, arm: Array) -> Array:
        """Returns a loss for the played arm."""
        return self._at(round.t).pull(round, arm)

    def _at(self, t: Array) -> Bernoulli:
        means = once(t, lambda: self._means_at(t))
        return assemble(Bernoulli, _means=means, _are_rewards=self._are_rewards)

    def _means_at(self, t: Array) -> Array:
        if self._starts is None:
            return self._means[t - 1]
        phase = jnp.searchsorted(self._starts, t, side="right", method="scan_unrolled") - 1
        if not self._gradual:
            return self._means[phase]
        pair = jnp.minimum(phase + jnp.arange(2), len(self._starts) - 1)
        (start, stop), (first, last) = self._starts[pair], self._means[pair]
        share = (t - start).astype(first.dtype) / jnp.maximum(stop - start, 1).astype(first.dtype)
        return first + share * (last - first)


def _read_starts(starts: Numeric, num_phases: int) -> Array:
    if checks.is_traced(starts):
        raise ValueError("starts must be concrete, but is traced")
    rounds = np.asarray(checks.as_real("starts", starts), np.float64)
    if rounds.shape != (num_phases,) or rounds[0] != 1:
        raise ValueError(
            f"starts must give the first round of each of the {num_phases} phases, "
            f"beginning with 1, but is {rounds}"
        )
    checks.check("starts", rounds, increasing_rounds(2**31 - 1, "2³¹ − 1"))
    return jnp.asarray(rounds.astype(np.int32))
