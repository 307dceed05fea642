"""Gaffke's bound, which extends the exact binomial bound to any bounded samples."""

from jax import Array

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import RANGE, SAMPLES_IN_RANGE, WHOLE, counts_domain
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric, Toward, uncast
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds.concentration._dirichlet import upper_quantile
from jaxbounds.extend._formula import formula

_COUNTS = counts_domain(1).but(allowed=WHOLE.allowed, contains=WHOLE.contains, multiplicity=True)
_DOMAINS = {"delta": DELTA, "range": RANGE, "counts": _COUNTS}


@formula(samples=SAMPLES_IN_RANGE, **_DOMAINS)
def gaffke_upper(
    samples: Numeric, *, delta: Numeric, range: Numeric = (0, 1), counts: Numeric | None = None
) -> Array:
    """Bounds the mean of any bounded samples from above, nearly as tightly as a t-interval does.

        μ ≤ the (1 − δ)-quantile of Σ Dᵢ·Xᵢ + Dₙ₊₁·high,  D ~ Dirichlet(1, …, 1)

    It equals `binomial_upper` where every sample is low or high, and is never looser than
    `kl_upper`. Gaffke (2005) proposed it, and Learned-Miller & Thomas (2019) studied it. Its proof
    is recent, and is in a preprint (Vlassis & Thomas 2026, arXiv:2607.08415).

    It assumes more than `kl_upper`: the samples must be independent and have one common mean, so it
    is not for unequal means or for draws without replacement. Their number must be fixed
    beforehand. The quantile is found by quadrature, and rounded outward by about 1e-4 of its
    distance from the mean in float32, and 1e-5 in float64.

    Args:
        samples: `[..., n]`, in any order.
        delta: The failure probability, `[...]`.
        range: (low, high), `[..., 2]`. The bound depends on `high` alone.
        counts: How often each value was seen, `[..., n]`. By default, once.

    Example:
        >>> samples = [0.1, 0.2, 0.2, 0.5, 0.9, 0, 0.3, 0.4, 0.05, 0.6]
        >>> print(f"{jb.concentration.gaffke_upper(samples, delta=0.05):.4f}")
        0.5484
        >>> print(f"{jb.concentration.gaffke_upper([0, 1], counts=[17, 3], delta=0.05):.4f}")
        0.3437
    """
    return _bound(samples, counts, delta, range, Toward.UP)


@formula(samples=SAMPLES_IN_RANGE, **_DOMAINS)
def gaffke_lower(
    samples: Numeric, *, delta: Numeric, range: Numeric = (0, 1), counts: Numeric | None = None
) -> Array:
    """Bounds a mean from below; the mirror image of `gaffke_upper`. It depends on `low` alone.

    Example:
        >>> stars, counts = [1, 2, 3, 4, 5], [10, 20, 60, 120, 90]
        >>> bound = jb.concentration.gaffke_lower(stars, counts=counts, range=(1, 5), delta=0.05)
        >>> print(f"{bound:.3f}")
        3.757
    """
    return _bound(samples, counts, delta, range, Toward.DOWN)


def _bound(
    samples: Array, counts: Array | None, delta: Delta, limits: Array, side: Toward
) -> Array:
    low, high = limits[..., :1], limits[..., 1:]
    x, end, weights = xp.broadcast_arrays(
        clip_rounding(uncast(samples, side), low, high),
        high if side == Toward.UP else low,
        xp.ones(samples.shape[-1], samples.dtype) if counts is None else counts,
    )
    x = xp.concatenate([x, end[..., :1]], -1)
    weights = xp.concatenate([weights, xp.ones_like(weights[..., :1])], -1)
    return int(side) * upper_quantile(int(side) * x, weights, delta.log_inverse) + 0.0
