"""The PAC-Bayes-kl bound on the Gibbs risk, with its λ and split forms."""

from collections.abc import Callable, Mapping
from typing import Any

from jax import Array

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import (
    IN_RANGE,
    KNOTS,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    RANGE,
    SAMPLE_SIZE,
    Domain,
)
from jaxbounds._numerics import segments
from jaxbounds._numerics.counting import kl_moment
from jaxbounds._numerics.floats import Numeric, Toward, deviate, nudge
from jaxbounds._numerics.ranges import from_unit, kl_inverse_in_range, to_unit
from jaxbounds._numerics.relaxations import quadratic
from jaxbounds.extend._bound import BoundLike, BuiltIn, Side
from jaxbounds.extend._formula import formula

SETTING = {"kl": NON_NEGATIVE.up, "n": SAMPLE_SIZE, "delta": DELTA}
LAMBDA = Domain("strictly between 0 and 2", lambda x: (x > 0) & (x < 2))
_SEGMENT_RISKS = PROBABILITY.but(min_length=1)


def pac_bayes[Function: BoundLike](
    name: str, side: Side, **description: Any
) -> Callable[[Function], Function]:
    """Declares a built-in PAC-Bayes bound, which by default takes the empirical risk."""
    return BuiltIn.named(f"PAC-Bayes-{name}", side=side, **{"statistics": ("risk",)} | description)


def _segment_shares(delta: float, options: Mapping[str, Any]) -> dict[str, float]:
    count = len(options["knots"]) - 1
    return {f"segment[{j}]": delta / count for j in range(count)}


@pac_bayes("kl", "upper")
@formula(risk=IN_RANGE.up, **SETTING, range=RANGE)
def kl_upper(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    xi: bool = False,
) -> Array:
    """Bounds the Gibbs risk of all posteriors at once, by PAC-Bayes-kl (Seeger 2002; Maurer 2004).

        L(ρ) ≤ kl_inverse_upper(risk, ε),  ε = (kl + ln(2√n/δ))/n

    It holds with probability at least 1 − delta, for i.i.d. data and a prior and range chosen
    without them. The Gibbs risk L(ρ) is the expected loss of a hypothesis drawn from the
    posterior ρ, not that of ρ's mean or vote.

    Args:
        risk: The posterior's average of the empirical risks, `[...]`.
        kl: KL(posterior‖prior), possibly infinite, `[...]`.
        n: The sample size, `[...]`.
        delta: The failure probability, `[...]`.
        range: The (low, high) of the loss, `[..., 2]`. The formula applies after scaling to [0, 1].
        xi: Whether to replace 2√n by the smaller `information.xi(n)`, which costs nothing.

    Example:
        >>> print(f"{jb.pacbayes.kl_upper(0.1, kl=5, n=1000, delta=0.05):.4f}")
        0.1531
    """
    return kl_inverse_in_range(risk, budget(kl, n, delta, xi), range, Toward.UP)


@pac_bayes("kl", "lower")
@formula(risk=IN_RANGE.down, **SETTING, range=RANGE)
def kl_lower(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    xi: bool = False,
) -> Array:
    """Mirrors `kl_upper`. The two hold on the same event, so together they cost one delta.

    Example:
        >>> print(f"{jb.pacbayes.kl_lower(0.1, kl=5, n=1000, delta=0.05):.4f}")
        0.0597
    """
    return kl_inverse_in_range(risk, budget(kl, n, delta, xi), range, Toward.DOWN)


@pac_bayes("lambda", "upper")
@formula(risk=IN_RANGE.up, **SETTING, lam=LAMBDA, range=RANGE)
def lambda_upper(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    lam: Numeric | None = None,
    range: Numeric = (0, 1),
    xi: bool = False,
) -> Array:
    """Bounds the Gibbs risk by PAC-Bayes-λ (Thiemann, Igel, Wintenberger & Seldin 2017).

        L(ρ) ≤ (risk + ε/λ)/(1 − λ/2),  with ε and the other arguments as in `kl_upper`.

    It holds on the event of `kl_upper` for all `lam` in (0, 2) at once, so `lam` may be tuned for
    free. By default it is the best one, which gives risk + ε + √(2·risk·ε + ε²). That is looser
    than `kl_upper`, but does not saturate, so it has a gradient wherever `kl` is finite.

    Example:
        >>> print(f"{jb.pacbayes.lambda_upper(0.1, kl=5, n=1000, delta=0.05):.4f}")
        0.1629
    """
    share, epsilon = to_unit(risk, range, Toward.UP), budget(kl, n, delta, xi)
    if lam is None:
        return from_unit(quadratic(share, epsilon, Toward.UP), range, Toward.UP)
    value = (share + epsilon / lam) / (1 - lam / 2)
    # The denominator magnifies the rounding of lam to this dtype.
    return from_unit(nudge(value, Toward.UP, 4, value / (1 - lam / 2)), range, Toward.UP)


@pac_bayes("lambda", "lower")
@formula(risk=IN_RANGE.down, **SETTING, gamma=POSITIVE, range=RANGE)
def lambda_lower(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    gamma: Numeric | None = None,
    range: Numeric = (0, 1),
    xi: bool = False,
) -> Array:
    """Bounds the Gibbs risk from below (Masegosa, Lorenzen, Igel & Seldin 2020).

        L(ρ) ≥ (1 − γ/2)·risk − ε/γ,  with ε and the other arguments as in `kl_upper`.

    It holds on the event of `kl_upper` for all `gamma` > 0 at once. By default it is the best
    one, which gives risk − √(2·risk·ε); at risk 0, the root's derivative is taken as 0.

    Example:
        >>> print(f"{jb.pacbayes.lambda_lower(0.1, kl=5, n=1000, delta=0.05):.4f}")
        0.0507
    """
    share, epsilon = to_unit(risk, range, Toward.DOWN), budget(kl, n, delta, xi)
    if gamma is None:
        return from_unit(quadratic(share, epsilon, Toward.DOWN), range, Toward.DOWN)
    slack = gamma / 2 * share + epsilon / gamma
    return from_unit(deviate(share, slack, Toward.DOWN), range, Toward.DOWN)


@pac_bayes("split-kl", "upper", statistics=("segments",), events=_segment_shares)
@formula(segment_risks=_SEGMENT_RISKS.up, knots=KNOTS, **SETTING)
def split_kl_upper(
    segment_risks: Numeric,
    *,
    knots: Numeric,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    xi: bool = False,
) -> Array:
    """Bounds the Gibbs risk by PAC-Bayes-split-kl (Wu & Seldin 2022; Wu et al. 2024).

        L(ρ) ≤ b₀ + Σ_j (b_j − b_{j−1})·kl_inverse_upper(segment_risks_j, ε)

    Here ε = (kl + ln(2K√n/δ))/n, and the loss lies between the outer of the knots b₀ < … < b_K.
    This beats `kl_upper` when losses gather at an inner knot. Its assumptions are the same, and
    the knots too must be chosen without the data.

    Args:
        segment_risks: The posterior's average of `concentration.segment_means`, `[..., K]`.
        knots: `[..., K + 1]`.
        kl: KL(posterior‖prior), possibly infinite, `[...]`.
        n: The sample size, `[...]`.
        delta: The total failure probability, `[...]`.
        xi: As in `kl_upper`.

    Example:
        >>> bound = jb.pacbayes.split_kl_upper(
        ...     [0.9, 0.1], knots=[0, 0.5, 1], kl=5, n=1000, delta=0.05
        ... )
        >>> print(f"{bound:.4f}")
        0.5480
    """
    epsilon = budget(kl, n, delta / segment_risks.shape[-1], xi)
    return segments.split_kl(segment_risks, knots, epsilon, Toward.UP)


@pac_bayes("split-kl", "lower", statistics=("segments",), events=_segment_shares)
@formula(segment_risks=_SEGMENT_RISKS.down, knots=KNOTS, **SETTING)
def split_kl_lower(
    segment_risks: Numeric,
    *,
    knots: Numeric,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    xi: bool = False,
) -> Array:
    """Mirrors `split_kl_upper`. The two hold on the same event, so together they cost one delta.

    Example:
        >>> bound = jb.pacbayes.split_kl_lower(
        ...     [0.9, 0.1], knots=[0, 0.5, 1], kl=5, n=1000, delta=0.05
        ... )
        >>> print(f"{bound:.4f}")
        0.4520
    """
    epsilon = budget(kl, n, delta / segment_risks.shape[-1], xi)
    return segments.split_kl(segment_risks, knots, epsilon, Toward.DOWN)


def budget(kl: Array, n: Array, delta: Delta, xi: bool = False) -> Array:
    """Returns ε = (kl + ln(2√n/δ))/n, or that with ξ(n) for 2√n, rounded up."""
    return (delta / kl_moment(n, xi)).budget(n, kl)
