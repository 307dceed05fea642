"""The split-kl inequality."""

from jax import Array

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import (
    FINITE_NON_NEGATIVE,
    IN_KNOTS,
    KNOTS,
    SAMPLE_SIZE,
    counts_domain,
)
from jaxbounds._numerics import segments
from jaxbounds._numerics.arrays import with_entry, xp
from jaxbounds._numerics.floats import Numeric, Toward, nudge
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds._numerics.samples import Sample
from jaxbounds.extend._formula import formula

_SAMPLE = {"samples": IN_KNOTS, "knots": KNOTS, "delta": DELTA, "counts": counts_domain(1)}


def _is_possible(below: Numeric, above: Numeric, knots: Numeric) -> Numeric:
    fall, rise = knots[..., 1] - knots[..., 0], knots[..., -1] - knots[..., -2]
    rounding = 1e-6 * (abs(knots[..., 0]) + abs(knots[..., -1])) * (1 / fall + 1 / rise)
    return below / fall + above / rise <= 1 + rounding


_TERNARY = {
    "above": FINITE_NON_NEGATIVE,
    "below": FINITE_NON_NEGATIVE.given(
        "at least 0, with above/(b − c) + below/(c − a) at most 1", _is_possible, "above", "knots"
    ),
    "knots": KNOTS,
    "n": SAMPLE_SIZE,
    "delta": DELTA,
}


@formula(**_SAMPLE)
def split_kl_upper(
    samples: Numeric, *, knots: Numeric, delta: Numeric, counts: Numeric | None = None
) -> Array:
    """Bounds an expectation from above with probability at least 1 − delta (Wu et al. 2024).

        μ ≤ b₀ + Σ_j (b_j − b_{j−1})·kl_inverse_upper(mean of X|j, ln(K/δ)/n)

    The knots b₀ < … < b_K make K segments, and X|j = clip((X − b_{j−1})/(b_j − b_{j−1}), 0, 1)
    is the part of segment j below X. This beats `kl_upper` when the samples gather at an inner
    knot. The samples must be i.i.d. and lie between the outer knots. Knots read off the sample
    void the bound.

    Args:
        samples: `[..., n]`.
        knots: `[..., K + 1]`.
        delta: The failure probability, `[...]`.
        counts: How often each of `samples` was seen, `[..., n]`. By default, once.

    Example:
        >>> samples = [0] * 10 + [0.5] * 80 + [1] * 10
        >>> bound = jb.concentration.split_kl_upper(samples, knots=[0, 0.5, 1], delta=0.05)
        >>> print(f"{bound:.4f}")
        0.5812
    """
    return _split_kl(Sample(samples, counts), knots, delta, Toward.UP)


@formula(**_SAMPLE)
def split_kl_lower(
    samples: Numeric, *, knots: Numeric, delta: Numeric, counts: Numeric | None = None
) -> Array:
    """Bounds an expectation from below; the mirror image of `split_kl_upper`.

    Example:
        >>> samples = [0] * 10 + [0.5] * 80 + [1] * 10
        >>> bound = jb.concentration.split_kl_lower(samples, knots=[0, 0.5, 1], delta=0.05)
        >>> print(f"{bound:.4f}")
        0.4188
    """
    return _split_kl(Sample(samples, counts), knots, delta, Toward.DOWN)


@formula(samples=IN_KNOTS, knots=KNOTS)
def segment_means(samples: Numeric, *, knots: Numeric) -> Array:
    """Returns the sample mean of each segment X|j of `split_kl_upper`, rounded up.

    Applied to each hypothesis's losses, it gives the risks for `pacbayes.split_kl_upper`.

    Args:
        samples: `[..., n]`.
        knots: `[..., K + 1]`.

    Returns:
        `[..., K]`.

    Example:
        >>> means = jb.concentration.segment_means([0, 0.5, 0.5, 1], knots=[0, 0.5, 1])
        >>> print(f"{means[0]:.2f} {means[1]:.2f}")
        0.75 0.25
    """
    return segments.segment_means(Sample(samples), knots, Toward.UP)


@formula(**_TERNARY)
def ternary_split_kl_upper(
    above: Numeric, below: Numeric, *, knots: Numeric, n: Numeric, delta: Numeric
) -> Array:
    """Returns `split_kl_upper` for three knots (a, c, b), in its first form (Wu & Seldin 2022).

        μ ≤ c + (b − c)·kl_inverse_upper(above/(b − c), ε)
              − (c − a)·kl_inverse_lower(below/(c − a), ε),  ε = ln(2/δ)/n

    For the difference of two zero-one losses, the knots are (−1, 0, 1), and `above` and `below`
    are the rates at which only the first and only the second errs.

    Args:
        above: The sample mean of max(0, X − c), `[...]`.
        below: The sample mean of max(0, c − X), `[...]`.
        knots: (a, c, b), `[..., 3]`.
        n: The sample size, `[...]`.
        delta: The failure probability, `[...]`.

    Example:
        >>> bound = jb.concentration.ternary_split_kl_upper(
        ...     0.02, 0.06, knots=[-1, 0, 1], n=1000, delta=0.05
        ... )
        >>> print(f"{bound:.4f}")
        -0.0073
    """
    return _ternary(above, below, knots, n, delta, Toward.UP)


@formula(**_TERNARY)
def ternary_split_kl_lower(
    above: Numeric, below: Numeric, *, knots: Numeric, n: Numeric, delta: Numeric
) -> Array:
    """Bounds an expectation from below; the mirror image of `ternary_split_kl_upper`.

    Example:
        >>> bound = jb.concentration.ternary_split_kl_lower(
        ...     0.06, 0.02, knots=[-1, 0, 1], n=1000, delta=0.05
        ... )
        >>> print(f"{bound:.4f}")
        0.0073
    """
    return _ternary(above, below, knots, n, delta, Toward.DOWN)


def _split_kl(sample: Sample, knots: Array, delta: Delta, side: Toward) -> Array:
    budget = (delta / (knots.shape[-1] - 1)).budget(sample.size)
    return segments.split_kl(segments.segment_means(sample, knots, side), knots, budget, side)


def _ternary(
    above: Array, below: Array, knots: Array, n: Array, delta: Delta, side: Toward
) -> Array:
    if knots.shape[-1] != 3:
        raise ValueError(f"knots must be three numbers (a, c, b), but has shape {knots.shape}")
    widths = xp.diff(knots)
    shares = xp.stack(xp.broadcast_arrays(below / widths[..., 0], above / widths[..., 1]), -1)
    # The rounding of the knots to this dtype is magnified in their differences.
    error_scale = shares * (1 + (xp.abs(knots[..., 1:]) + xp.abs(knots[..., :-1])) / widths)
    means = with_entry(shares, (..., 0), 1 - shares[..., 0])
    means = clip_rounding(nudge(means, side, 2, error_scale + means), 0, 1)
    return segments.split_kl(means, knots, (delta / 2).budget(n), side)
