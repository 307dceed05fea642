"""What the confidence sequences share: samples scaled to [0, 1], and stakes set from their past."""

from typing import NamedTuple

from jax import Array

from jaxbounds._inputs.delta import Delta
from jaxbounds._numerics.arrays import lax, xp
from jaxbounds._numerics.floats import Toward, uncast
from jaxbounds._numerics.ranges import from_unit, to_unit


class Forecasts(NamedTuple):
    """What is known before each sample `[..., n]`. Any such values give a valid bound.

    Attributes:
        means: The running mean, started at ½.
        stakes: The λ that would be best for the running variance, before any cap.
    """

    means: Array
    stakes: Array

    @classmethod
    def of(cls, samples: Array, limits: Array, delta: Delta, horizon: Array | None) -> "Forecasts":
        """Tunes the stakes for time `horizon`, or for all times. `delta` is that of one side."""
        return cls.in_unit(to_unit(samples, limits[..., None, :], Toward.NEAREST), delta, horizon)

    @classmethod
    def in_unit(cls, x: Array, delta: Delta, horizon: Array | None) -> "Forecasts":
        """Returns the forecasts for samples whose mean is known to lie in [0, 1]."""
        t = positions(x).astype(x.dtype) + 1
        means = (0.5 + running_sum(x)) / (t + 1)
        variances = _delayed((0.25 + running_sum((x - means) ** 2)) / (t + 1), 0.25)
        length = t * xp.log1p(t) if horizon is None else horizon[..., None]
        stakes = xp.sqrt(2 * delta.log_inverse[..., None] / (variances * length))
        return cls(_delayed(means, 0.5), stakes)


def scaled(samples: Array, limits: Array, side: Toward) -> Array:
    """Returns the samples in [0, 1], rounded toward the side that is being bounded."""
    return to_unit(uncast(samples, side), limits[..., None, :], side)


def unscaled(shares: Array, limits: Array, side: Toward, intersect: bool) -> Array:
    """Returns bounds `[..., n]` in the samples' range, if asked each the best so far."""
    if intersect:
        best = xp.minimum if side == Toward.UP else xp.maximum
        shares = lax.associative_scan(best, shares, axis=shares.ndim - 1)
    return from_unit(shares, limits[..., None, :], side)


def positions(x: Array) -> Array:
    """Returns each entry's index along the last axis."""
    return xp.broadcast_to(xp.arange(x.shape[-1], dtype=xp.int32), x.shape)


def running_sum(x: Array) -> Array:
    """Sums along the last axis in a tree, to an epsilon of the magnitudes' sum for each level."""
    return lax.associative_scan(xp.add, x, axis=x.ndim - 1)


def _delayed(x: Array, first: float) -> Array:
    return xp.concatenate([xp.full_like(x[..., :1], first), x[..., :-1]], axis=-1)
