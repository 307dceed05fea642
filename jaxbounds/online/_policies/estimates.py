"""Cumulative losses that are estimated by importance weighting."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbounds.online import _arms
from jaxbounds.online._policies.base import BanditPolicy, as_float
from jaxbounds.online._protocols import Choice, Round

_FAR_BEHIND, _COARSE_SHIFT = 2**16, 64


class Estimates(NamedTuple):
    """Estimated cumulative losses, less a shift that keeps the leader's near 0, and so precise.

    Attributes:
        losses: `[arms, *batch]`.
        least: Their minimum, `[*batch]`.
    """

    losses: Array
    least: Array

    @classmethod
    def of(cls, losses: Array) -> "Estimates":
        """Finds the minimum."""
        return cls(losses, _arms.fold(jnp.minimum, losses))

    def shifted(self) -> Array:
        """Returns the losses, moved back toward 0."""
        # In a long run an arm may be millions behind, where only a round shift is exact.
        coarse = jnp.floor(self.least / _COARSE_SHIFT) * _COARSE_SHIFT
        close = _arms.fold(jnp.maximum, self.losses) < _FAR_BEHIND
        return self.losses - jnp.where(close, self.least, coarse)

    def charge(self, arm: Array, estimate: Array) -> "Estimates":
        """Adds an estimate to one arm in each run."""
        played = _arms.one_hot(arm, len(self.losses))
        return self.of(self.shifted() + jnp.where(played, estimate, 0))

    def weights(self, rate: Array) -> Array:
        """Returns exp(−rate·L), scaled so that the leader has 1."""
        return jnp.exp(rate * (self.least - self.losses))


class EstimatingPolicy(BanditPolicy):
    """Draws an arm, and charges it its loss divided by the probability that it had."""

    weights_losses: ClassVar[bool] = True

    def num_words(self, num_arms: int) -> int:
        """Returns 1, for the draw of an arm."""
        return 1

    def _read(self, choice: Choice, loss: Array) -> tuple[Array, Array]:
        """Returns the loss and the probability."""
        if choice.probability is None:
            raise ValueError(f"{type(self).__name__} needs choice.probability, but it is None")
        return as_float(self._read_loss(choice, loss)), as_float(choice.probability)


class ArmEstimatingPolicy(EstimatingPolicy):
    """Keeps nothing but an estimate for each arm."""

    def init(self, bits: Array) -> Estimates:
        """Starts from the uniform distribution."""
        return Estimates.of(jnp.zeros(bits.shape, jnp.float32))

    def update(self, state: Estimates, round: Round, choice: Choice, loss: Array) -> Estimates:
        """Charges the played arm its estimate."""
        estimate = self._estimate(*self._read(choice, loss), len(state.losses))
        return state.charge(choice.arm, estimate)

    def _estimate(self, loss: Array, probability: Array, num_arms: int) -> Array:
        return loss / probability
