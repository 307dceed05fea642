"""Moments of a sample over its last axis, rounded outward."""

from typing import NamedTuple

from jax import Array

from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Toward, nudge, num_levels, outward_mean, pairwise_sum
from jaxbounds._numerics.special import root

# How far a mean can be from the exact one, relative to its magnitudes, for up to 2³⁸ samples.
MAX_MEAN_EPSILONS = 64


class Sample(NamedTuple):
    """Values `[..., n]`, and how often each was seen. By default, once.

    The values may have been rounded to their dtype, and each moment pays for that.
    """

    values: Array
    counts: Array | None = None

    @property
    def size(self) -> Array:
        """The number of observations."""
        if self.counts is None:
            return xp.asarray(self.values.shape[-1], self.values.dtype)
        return nudge(pairwise_sum(self.counts), Toward.DOWN, num_levels(self.counts) / 2)

    def average(self, x: Array, toward: Toward) -> Array:
        """Returns the average of non-negative numbers, one for each value."""
        if self.counts is None:
            return outward_mean(x, toward)
        return nudge(self._weighted(x), toward, num_levels(x) + 3)

    def mean(self, toward: Toward) -> Array:
        """Returns the mean of the values, which may have either sign."""
        magnitude = self._weighted(xp.abs(self.values))
        return nudge(self._weighted(self.values), toward, num_levels(self.values) + 3, magnitude)

    def spread(self, center: Array, unit: Array) -> Array:
        """Returns the root mean square of (values − center)/unit, rounded up.

        The unit keeps the squares from overflowing or vanishing.
        """
        deviations = (self.values - center[..., None]) / unit[..., None]
        value = root(self.average(deviations**2, Toward.UP))
        return nudge(value, Toward.UP, 1, 3 * value + xp.abs(center) / unit)

    def _weighted(self, x: Array) -> Array:
        if self.counts is None:
            return pairwise_sum(x) / x.shape[-1]
        return pairwise_sum(x * self.counts) / pairwise_sum(self.counts)
