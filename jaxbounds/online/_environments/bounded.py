"""Arms whose outcomes lie anywhere in [0, 1]."""

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import DISTRIBUTION, FRACTION, POSITIVE
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields
from jaxbounds._numerics.floats import Numeric
from jaxbounds.online import _arms, _beta
from jaxbounds.online._environments import base
from jaxbounds.online._protocols import Round


@pytree_dataclass
class Discrete:
    """Arms that each draw from a finite list of outcomes, such as ratings or past measurements.

    Args:
        rewards: The outcomes, in [0, 1]: `[outcomes]` for all arms, or `[arms, outcomes]`.
        losses: The outcomes as losses instead.
        probs: Their probabilities, `[arms, outcomes]`. By default, equal.

    Example:
        >>> env = jb.online.Discrete(rewards=[0, 0.5, 1], probs=[[0, 1, 0], [0.25, 0, 0.75]])
        >>> print(env.gaps)
        [0.25 0.  ]
    """

    losses: Array
    probs: Array

    def __init__(
        self,
        *,
        rewards: Numeric | None = None,
        losses: Numeric | None = None,
        probs: Numeric | None = None,
    ) -> None:
        table = ("arms", "outcomes")
        values = base.read(rewards, losses, table, *[] if probs is None else [("outcomes",)])
        if probs is None:
            probs = jnp.ones_like(values)
        else:
            probs = base.laid_out("probs", probs, DISTRIBUTION, table)
        if values.shape != probs.shape[-values.ndim :]:
            raise ValueError(
                f"probs must have an entry for each outcome, but has shape {probs.shape} "
                f"for outcomes of shape {values.shape}"
            )
        values = jnp.broadcast_to(1 - values if losses is None else values, probs.shape)
        set_fields(self, losses=values, probs=probs / probs.sum(-1, keepdims=True))

    @property
    def num_arms(self) -> int:
        """The number of arms."""
        return self.probs.shape[-2]

    @property
    def gaps(self) -> Array:
        """How far each arm's mean falls short of the best, `[arms]`."""
        return base.gaps_of((self.probs * self.losses).sum(-1))

    def num_words(self, num_arms: int) -> int:
        """Returns one word for each arm drawn."""
        return num_arms

    def draw(self, round: Round) -> Array:
        """Returns a loss for every arm."""
        return self._loss(_arms.indices(self.num_arms, round.bits.ndim - 1), round.bits)

    def pull(self, round: Round, arm: Array) -> Array:
        """Returns a loss for the played arm."""
        return self._loss(arm, round.bits[0])

    def _loss(self, arm: Array, word: Array) -> Array:
        """Bisects for the first outcome whose cumulative probability is above the draw."""
        cumulative, last = self.probs.cumsum(-1), self.probs.shape[-1] - 1
        limits = base.thresholds(cumulative / cumulative[:, -1:]).at[:, -1].set(jnp.uint32(2**31))
        outcome = jnp.zeros(word.shape, jnp.int32)
        for level in reversed(range(last.bit_length())):
            passed = limits[arm, jnp.minimum(outcome + 2**level - 1, last)] <= word >> 1
            outcome += jnp.where(passed, jnp.int32(2**level), 0)
        return self.losses[arm, outcome].astype(jnp.float32)


@pytree_dataclass
class Beta:
    """Arms whose outcomes have Beta distributions.

    Args:
        rewards: The mean rewards, strictly between 0 and 1, `[arms]`.
        losses: The mean losses instead.
        concentration: The sum of the two shapes, for all arms or for each. An arm of mean μ has
            variance μ(1 − μ)/(concentration + 1).

    Example:
        >>> uniform_and_better = jb.online.Beta(rewards=[0.5, 0.75], concentration=2)
    """

    _shapes: Array  # of the loss, `[2, arms]`

    def __init__(
        self,
        *,
        rewards: Numeric | None = None,
        losses: Numeric | None = None,
        concentration: Numeric,
    ) -> None:
        means = base.read(rewards, losses, ("arms",), domain=FRACTION)
        total = checks.checked("concentration", concentration, POSITIVE)
        if total.shape not in ((), means.shape):
            raise ValueError(
                f"concentration must be one number or one for each of the {len(means)} arms, "
                f"but has shape {total.shape}"
            )
        shares = jnp.stack([1 - means, means] if losses is None else [means, 1 - means])
        set_fields(self, _shapes=shares * total)

    @property
    def num_arms(self) -> int:
        """The number of arms."""
        return self._shapes.shape[-1]

    @property
    def gaps(self) -> Array:
        """How far each arm's mean falls short of the best, `[arms]`."""
        return base.gaps_of(self._shapes[0] / self._shapes.sum(0))

    def num_words(self, num_arms: int) -> int:
        """Returns 2, a key for the draws."""
        return 2

    def draw(self, round: Round) -> Array:
        """Returns a loss for every arm."""
        shapes = base.shared(self._shapes.astype(jnp.float32), round)
        return _beta.betas(
            round.bits, jnp.broadcast_to(shapes, self._shapes.shape + round.bits.shape[1:])
        )

    def pull(self, round: Round, arm: Array) -> Array:
        """Returns a loss for the played arm."""
        return _beta.betas(round.bits, self._shapes.astype(jnp.float32)[:, arm])
