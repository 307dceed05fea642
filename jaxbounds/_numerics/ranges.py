"""Moves values between a range [low, high] and [0, 1], rounding outward."""

from jax import Array

from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Toward, nudge, with_derivatives_of
from jaxbounds._numerics.kl_derivatives import kl_inverse


def kl_inverse_in_range(mean: Array, budget: Array, limits: Array, side: Toward) -> Array:
    """Inverts kl for the mean of a variable in a range."""
    share = kl_inverse(to_unit(mean, limits, side), budget, side)
    return clip_rounding(from_unit(share, limits, side), limits[..., 0], limits[..., 1])


def width(limits: Array) -> Array:
    """Returns high − low."""
    return limits[..., 1] - limits[..., 0]


def to_unit(x: Array, limits: Array, toward: Toward) -> Array:
    """Returns (x − low)/(high − low)."""
    low, high = limits[..., 0], limits[..., 1]
    share = (x - low) / (high - low)
    # A GPU does not promise that even x/1 is exact.
    rounded = xp.where(_is_unit(limits), x, nudge(share, toward, 4))
    return with_derivatives_of(share, xp.where(x >= high, 1, xp.clip(rounded, 0, 1)))


def from_unit(share: Array, limits: Array, toward: Toward) -> Array:
    """Returns low + (high − low)·share."""
    low, high = limits[..., 0], limits[..., 1]
    offset = (high - low) * share
    error_scale = xp.where(_is_unit(limits), 0, xp.abs(low) + xp.abs(offset))
    return nudge(low + offset, toward, 3, error_scale)


def clip_rounding(x: Array, low: Array | float, high: Array | float) -> Array:
    """Clips a value that only rounding can have pushed past its limits, keeping its derivatives."""
    return with_derivatives_of(x, xp.clip(x, low, high))


def _is_unit(limits: Array) -> Array:
    return (limits[..., 0] == 0) & (limits[..., 1] == 1)
