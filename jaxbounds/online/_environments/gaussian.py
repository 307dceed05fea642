"""Arms with normal outcomes, on their own scale."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.domains import MODERATE
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields
from jaxbounds._numerics.floats import Numeric
from jaxbounds.online import _arms, _normal
from jaxbounds.online._environments import base
from jaxbounds.online._protocols import Round


@pytree_dataclass
class Gaussian:
    """Arms with normal outcomes, which need not lie in [0, 1]. A reward is still 1 less the loss.

    Args:
        rewards: The mean rewards, `[arms]`.
        losses: The mean losses instead.
        sigma: The standard deviation, for all arms or for each.

    Example:
        >>> print(jb.online.Gaussian(rewards=[100, 97.5], sigma=15).gaps)
        [0.  2.5]
    """

    _losses: Array
    sigma: Array
    has_own_scale: ClassVar[bool] = True

    def __init__(
        self, *, rewards: Numeric | None = None, losses: Numeric | None = None, sigma: Numeric = 1.0
    ) -> None:
        means = base.read(rewards, losses, ("arms",), domain=MODERATE)
        sigma = base.read_sigma(sigma, len(means), abs(means).max())
        set_fields(self, _losses=1 - means if losses is None else means, sigma=sigma)

    @property
    def num_arms(self) -> int:
        """The number of arms."""
        return self._losses.shape[-1]

    @property
    def gaps(self) -> Array:
        """How far each arm's mean falls short of the best, `[arms]`."""
        return base.gaps_of(self._losses)

    def num_words(self, num_arms: int) -> int:
        """Returns one word for each arm drawn."""
        return num_arms

    def draw(self, round: Round) -> Array:
        """Returns a loss for every arm."""
        mean, sigma = (base.shared(x, round) for x in self._parameters())
        return mean + sigma * _normal.from_words(round.bits)

    def pull(self, round: Round, arm: Array) -> Array:
        """Returns a loss for the played arm."""
        mean, sigma = (_arms.pick(x, arm) for x in self._parameters())
        return mean + sigma * _normal.from_words(round.bits[0])

    def _parameters(self) -> tuple[Array, Array]:
        return self._losses.astype(jnp.float32), self.sigma.astype(jnp.float32)
