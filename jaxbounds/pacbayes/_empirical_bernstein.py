"""The PAC-Bayes-empirical-Bernstein bound."""

import math
from collections.abc import Mapping

from jax import Array

from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, IN_RANGE, RANGE, Domain, size_from
from jaxbounds._numerics.arrays import lax, xp
from jaxbounds._numerics.floats import Numeric, Toward, deviate, nudge
from jaxbounds._numerics.ranges import width
from jaxbounds._numerics.special import over_square, root
from jaxbounds.extend._formula import formula
from jaxbounds.pacbayes._bounds import SETTING, pac_bayes
from jaxbounds.pacbayes._moments import pick

_MOMENTS = "risk", "variance"
_RATIO = Domain("finite and above 1", lambda x: (x > 1) & (x < math.inf), sets_dtype=False)


@pac_bayes("empirical-Bernstein", "upper", statistics=_MOMENTS, events=_MOMENTS)
def empirical_bernstein_upper(
    moments: Mapping[str, Numeric],
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    c1: Numeric = 1.15,
    c2: Numeric = 1.15,
) -> Array:
    """Bounds the Gibbs risk, tightly if each hypothesis's loss varies little.

    After scaling the range to [0, 1] (Tolstikhin & Seldin 2013):

        L(ρ) ≤ risk + (1 + c1)·√((e − 2)·V·A/n)  if A ≤ (e − 2)·V·n,  and else risk + 2A/n,
        V = min(¼, variance + (1 + c2)·√(variance·B/(2(n − 1))) + 2·c2·B/(n − 1)),
        A = kl + ln(2ν₁/δ),  ν₁ = max(1, ⌈ln √((e − 2)·n/(4·ln(2/δ)))/ln c1⌉ + 1),
        B = kl + ln(2ν₂/δ),  ν₂ = max(1, ⌈ln(½·√((n − 1)/ln(2/δ) + 1) + ½)/ln c2⌉).

    The ν pay for two geometric grids. The variance is the average of each hypothesis's own, not
    that of the averaged loss. At variance 0, the root's derivative is taken as 0.

    Args:
        moments: The posterior's averages of the "risk" and "variance" of `moments`, `[...]`.
        kl: KL(posterior‖prior), possibly infinite, `[...]`.
        n: The size of the i.i.d. sample, at least 2, `[...]`.
        delta: The total failure probability, `[...]`.
        range: The (low, high) of the loss, `[..., 2]`.
        c1: The ratio of the grid for the risk, above 1 and chosen without the data, `[...]`.
        c2: That of the grid for the variance, `[...]`.

    Example:
        >>> moments = {"risk": 0.3, "variance": 0.01}
        >>> print(f"{jb.pacbayes.empirical_bernstein_upper(moments, kl=5, n=1000, delta=0.05):.4f}")
        0.3446
    """
    return _bound(*pick(moments, "moments", "variance"), kl, n, delta, range, c1, c2, Toward.UP)


@pac_bayes("empirical-Bernstein", "lower", statistics=_MOMENTS, events=_MOMENTS)
def empirical_bernstein_lower(
    moments: Mapping[str, Numeric],
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    c1: Numeric = 1.15,
    c2: Numeric = 1.15,
) -> Array:
    """Mirrors `empirical_bernstein_upper`. Each side takes its own delta.

    Example:
        >>> moments = {"risk": 0.3, "variance": 0.01}
        >>> print(f"{jb.pacbayes.empirical_bernstein_lower(moments, kl=5, n=1000, delta=0.05):.4f}")
        0.2554
    """
    return _bound(*pick(moments, "moments", "variance"), kl, n, delta, range, c1, c2, Toward.DOWN)


def _is_possible(variance: Numeric, limits: Numeric, n: Numeric) -> Numeric:
    rounding = 1e-5 * (abs(limits[..., 0]) + abs(limits[..., 1]))  # of float32 `moments`
    return (variance * (1 - 1 / n)) ** 0.5 <= width(limits) / 2 + rounding


@formula(
    risk=IN_RANGE,
    variance=FINITE_NON_NEGATIVE.up.given(
        "possible for n losses within range", _is_possible, "range", "n"
    ),
    **SETTING | {"n": size_from(2)},
    range=RANGE,
    c1=_RATIO,
    c2=_RATIO,
)
def _bound(
    risk: Numeric,
    variance: Numeric,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric,
    c1: Numeric,
    c2: Numeric,
    side: Toward,
) -> Array:
    half, variance = delta / 2, over_square(variance, width(range))
    spans = (
        c1 * xp.sqrt((math.e - 2) * n / (4 * half.log_inverse)),
        (xp.sqrt((n - 1) / half.log_inverse + 1) + 1) / 2,
    )
    a = (half / _grid_size(spans[0], c1)).budget(n, kl)
    b = xp.minimum((half / _grid_size(spans[1], c2)).budget(n - 1, kl), 1)  # V is capped by then
    most_variance = xp.minimum(variance + (1 + c2) * root(variance * b / 2) + 2 * c2 * b, 0.25)
    limit = nudge((math.e - 2) * most_variance, Toward.UP, 8)
    # The bound drops where the cases meet, so a tie within rounding goes to the first.
    small = a <= nudge(limit, Toward.UP, 16)
    radius = xp.where(small, (1 + c1) * xp.sqrt(limit * xp.minimum(a, 1)), 2 * a)
    return deviate(risk, width(range) * radius, side)


def _grid_size(span: Array, ratio: Array) -> Array:
    size = lax.stop_gradient(xp.log(span) / xp.log(ratio))
    return xp.maximum(xp.ceil(nudge(size, Toward.UP, 8)), 1)
