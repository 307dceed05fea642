"""The split of a variable at knots b₀ < … < b_K, as X = b₀ + Σ (b_j − b_{j−1})·X|j."""

from jax import Array

from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Toward, nudge
from jaxbounds._numerics.kl_derivatives import kl_inverse
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds._numerics.samples import Sample


def segment_means(sample: Sample, knots: Array, toward: Toward) -> Array:
    """Returns the mean of each X|j: [..., n] and [..., K + 1] give [..., K]."""
    shares = (sample.values[..., None, :] - knots[..., :-1, None]) / xp.diff(knots)[..., None]
    counts = None if sample.counts is None else sample.counts[..., None, :]
    # A sample on an inner knot gets half of its derivative from each side.
    means = Sample(shares, counts).average(xp.clip(shares, 0, 1), toward)
    return clip_rounding(nudge(means, toward, 3), 0, 1)


def split_kl(means: Array, knots: Array, budget: Array, side: Toward) -> Array:
    """Inverts kl for each of the K segment means, and adds the segments up again."""
    if means.shape[-1] != knots.shape[-1] - 1:
        raise ValueError(
            f"{knots.shape[-1]} knots make {knots.shape[-1] - 1} segments, "
            f"but the last axis of the segment means has length {means.shape[-1]}"
        )
    shares = kl_inverse(means, budget[..., None], side)
    value = knots[..., 0] + (xp.diff(knots) * shares).sum(axis=-1)
    # Covers the sum, and the rounding of the knots to this dtype.
    sizes = xp.abs(knots)
    scale = sizes[..., 0] + (xp.maximum(sizes[..., 1:], sizes[..., :-1]) * shares).sum(axis=-1)
    return nudge(value, side, 3 + means.shape[-1], scale)
