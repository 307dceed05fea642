"""The PAC-Bayes-unexpected-Bernstein bound."""

from collections.abc import Mapping

from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE, FINITE_NON_NEGATIVE, POSITIVE, Domain
from jaxbounds._numerics.floats import Numeric, Toward, deviate
from jaxbounds._numerics.special import over_square
from jaxbounds.concentration._grids import GRID
from jaxbounds.concentration._unexpected_radius import unexpected_radius
from jaxbounds.extend._formula import formula
from jaxbounds.pacbayes._bounds import SETTING, pac_bayes
from jaxbounds.pacbayes._moments import pick

AT_MOST = POSITIVE.up.but(sets_dtype=False)
AT_LEAST = Domain(
    "finite and below 0", lambda x: POSITIVE.contains(-x), Toward.DOWN, sets_dtype=False
)
_UNCENTRED = FINITE_NON_NEGATIVE.given(
    "finite and at least risk², as it is not centred", lambda x, risk: 1.001 * x >= risk**2, "risk"
)


@pac_bayes("unexpected-Bernstein", "upper", statistics=("risk", "second_moment"))
def unexpected_bernstein_upper(
    moments: Mapping[str, Numeric],
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    at_most: Numeric = 1,
    lam: Numeric | None = None,
    simple: bool = False,
) -> Array:
    """Bounds the Gibbs risk, tightly if losses are near 0 (Mhammedi, Grünwald & Guedj 2019).

        L(ρ) ≤ risk + min over k values of λ of [c(λ)·second_moment + (kl + ln(k/δ))/(λn)]

    Here c, `lam` and `simple` are those of `concentration.unexpected_bernstein_upper`, with
    b = at_most, and the function pays for the grid. The loss may be unbounded below, so this suits
    an excess loss. Subtracting a constant from it helps, if that is chosen without the data.

    Args:
        moments: The posterior's averages of the "risk" and "second_moment" of `moments`, `[...]`.
        kl: KL(posterior‖prior), possibly infinite, `[...]`.
        n: The size of the i.i.d. sample, `[...]`.
        delta: The total failure probability, `[...]`.
        at_most: The most that a loss can be, above 0, `[...]`.
        lam: One λ in (0, 1/at_most), or a grid `[..., k]`.
        simple: Whether to use the simple version.

    Example:
        >>> moments = {"risk": 0.1, "second_moment": 0.02}
        >>> bound = jb.pacbayes.unexpected_bernstein_upper(moments, kl=5, n=1000, delta=0.05)
        >>> print(f"{bound:.4f}")
        0.1265
    """
    return _upper(*_uncentred(moments), kl, n, delta, at_most, simple, lam)


@pac_bayes("unexpected-Bernstein", "lower", statistics=("risk", "second_moment"))
def unexpected_bernstein_lower(
    moments: Mapping[str, Numeric],
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    at_least: Numeric = -1,
    lam: Numeric | None = None,
    simple: bool = False,
) -> Array:
    """Mirrors `unexpected_bernstein_upper`, with b = −at_least > 0. Each side takes its own delta.

    Example:
        >>> moments = {"risk": 0.1, "second_moment": 0.02}
        >>> bound = jb.pacbayes.unexpected_bernstein_lower(moments, kl=5, n=1000, delta=0.05)
        >>> print(f"{bound:.4f}")
        0.0735
    """
    return _lower(*_uncentred(moments), kl, n, delta, at_least, simple, lam)


def _uncentred(moments: Mapping[str, Numeric]) -> tuple[Numeric, Numeric]:
    """Refuses a concrete second moment that is evidently a variance.

    Traced ones pass, since a search also tries the least risk with the least second moment.
    """
    risk, second_moment = pick(moments, "moments", "second_moment")
    x, mean = checks.as_real("second_moment", second_moment), checks.as_real("risk", risk)
    checks.check("risk", mean, FINITE)
    checks.check("second_moment", x, _UNCENTRED, mean)
    return risk, second_moment


@formula(
    risk=FINITE.up.given("no more than at_most", lambda x, top: x <= top, "at_most"),
    second_moment=FINITE_NON_NEGATIVE.up,
    **SETTING,
    at_most=AT_MOST,
    lam=GRID.given("between 0 and 1/at_most", lambda lam, top: lam * top[..., None] < 1, "at_most"),
)
def _upper(
    risk: Numeric,
    second_moment: Numeric,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    at_most: Numeric,
    simple: bool,
    lam: Numeric = None,
) -> Array:
    spread = over_square(second_moment, at_most)
    return deviate(risk, unexpected_radius(spread, at_most, kl, n, delta, lam, simple), Toward.UP)


@formula(
    risk=FINITE.down.given("no less than at_least", lambda x, low: x >= low, "at_least"),
    second_moment=FINITE_NON_NEGATIVE.up,
    **SETTING,
    at_least=AT_LEAST,
    lam=GRID.given(
        "between 0 and −1/at_least", lambda lam, low: lam * low[..., None] > -1, "at_least"
    ),
)
def _lower(
    risk: Numeric,
    second_moment: Numeric,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    at_least: Numeric,
    simple: bool,
    lam: Numeric = None,
) -> Array:
    return -_upper(-risk, second_moment, kl, n, delta, -at_least, simple, lam)
