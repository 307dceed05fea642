"""The unexpected Bernstein inequality."""

from jax import Array

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import FINITE, SAMPLES, counts_domain
from jaxbounds._numerics.floats import Numeric, Toward, deviate, nudge
from jaxbounds._numerics.samples import Sample
from jaxbounds.concentration._grids import GRID
from jaxbounds.concentration._unexpected_radius import unexpected_radius
from jaxbounds.extend._formula import formula

_CONSTANT = FINITE.but(sets_dtype=False)


@formula(
    samples=SAMPLES.given("no more than at_most", lambda x, top: x <= top[..., None], "at_most"),
    delta=DELTA,
    at_most=_CONSTANT.up.given("finite and above center", lambda top, c: top > c, "center"),
    center=_CONSTANT,
    lam=GRID.given(
        "between 0 and 1/(at_most − center)",
        lambda lam, top, c: lam * (top - c)[..., None] < 1,
        "at_most",
        "center",
    ),
    counts=counts_domain(1),
)
def unexpected_bernstein_upper(
    samples: Numeric,
    *,
    delta: Numeric,
    at_most: Numeric = 1,
    center: Numeric = 0,
    lam: Numeric | None = None,
    simple: bool = False,
    counts: Numeric | None = None,
) -> Array:
    """Bounds an expectation from above, tightly if the samples are near `center`.

    With b = at_most − center and s the mean of (X − center)² (Mhammedi, Grünwald & Guedj 2019;
    Wu & Seldin 2022):

        μ ≤ mean + min over k values of λ of [c(λ)·s + ln(k/δ)/(λn)],
        c(λ) = (−λb − ln(1 − λb))/(λb²).

    The samples must be i.i.d., and may be unbounded below. The centre and the grid must be chosen
    without them: centring at the sample mean voids the bound.

    Args:
        samples: `[..., n]`.
        delta: The total failure probability, `[...]`. The function splits it over the grid.
        at_most: The most that a sample can be, `[...]`.
        center: A guess at the mean, `[...]`.
        lam: One λ in (0, 1/b), or a grid `[..., k]`. By default, 1/(2ⁱ·b) for i = 1 … k, with
            k = ⌈log₂(½·√(n/ln(1/δ)))⌉ and at least 1.
        simple: Whether to replace c(λ) by λ where that is larger, as it is up to 1/(2b).
        counts: How often each of `samples` was seen, `[..., n]`. By default, once.

    Example:
        >>> samples = [0] * 5 + [0.5] * 90 + [1] * 5
        >>> for center in (0, 0.5):
        ...     bound = jb.concentration.unexpected_bernstein_upper(
        ...         samples, center=center, delta=0.05
        ...     )
        ...     print(f"{bound:.4f}")
        0.6800
        0.5562
    """
    return _bound(Sample(samples, counts), delta, at_most, center, lam, simple, Toward.UP)


@formula(
    samples=SAMPLES.given("no less than at_least", lambda x, low: x >= low[..., None], "at_least"),
    delta=DELTA,
    at_least=_CONSTANT.down.given("finite and below center", lambda low, c: low < c, "center"),
    center=_CONSTANT,
    lam=GRID.given(
        "between 0 and 1/(center − at_least)",
        lambda lam, low, c: lam * (c - low)[..., None] < 1,
        "at_least",
        "center",
    ),
    counts=counts_domain(1),
)
def unexpected_bernstein_lower(
    samples: Numeric,
    *,
    delta: Numeric,
    at_least: Numeric = -1,
    center: Numeric = 0,
    lam: Numeric | None = None,
    simple: bool = False,
    counts: Numeric | None = None,
) -> Array:
    """Mirrors `unexpected_bernstein_upper`, with b = center − at_least.

    The samples may be unbounded above.

    Example:
        >>> samples = [0] * 5 + [0.5] * 90 + [1] * 5
        >>> bound = jb.concentration.unexpected_bernstein_lower(
        ...     samples, at_least=0, center=0.5, delta=0.05
        ... )
        >>> print(f"{bound:.4f}")
        0.4438
    """
    return _bound(Sample(samples, counts), delta, at_least, center, lam, simple, Toward.DOWN)


def _bound(
    sample: Sample,
    delta: Delta,
    limit: Array,
    center: Array,
    lam: Array | None,
    simple: bool,
    side: Toward,
) -> Array:
    scale = nudge(abs(limit - center), Toward.UP, 1, abs(limit - center) + abs(center))
    second_moment = sample.spread(center, scale) ** 2
    radius = unexpected_radius(second_moment, scale, 0, sample.size, delta, lam, simple)
    return deviate(sample.mean(side), radius, side)
