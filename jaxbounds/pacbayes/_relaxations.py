"""Closed-form relaxations of PAC-Bayes-kl."""

from typing import Literal

from jax import Array

from jaxbounds._inputs.delta import Delta
from jaxbounds._inputs.domains import IN_RANGE, RANGE
from jaxbounds._numerics.floats import Numeric, Toward
from jaxbounds._numerics.ranges import kl_inverse_in_range
from jaxbounds._numerics.relaxations import in_range, pinsker, quadratic, refined_pinsker
from jaxbounds.extend._formula import formula
from jaxbounds.pacbayes._bounds import SETTING, budget, pac_bayes

Form = Literal["pinsker", "refined_pinsker", "kl"]


@pac_bayes("Pinsker", "upper")
@formula(risk=IN_RANGE.up, **SETTING, range=RANGE)
def pinsker_upper(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    xi: bool = False,
) -> Array:
    """Relaxes `kl_upper` by Pinsker's inequality, with the same ε, arguments and event.

        L(ρ) ≤ risk + √(ε/2)

    Since all relaxations hold on the event of `kl_upper`, choosing among them costs no delta.

    Example:
        >>> print(f"{jb.pacbayes.pinsker_upper(0.1, kl=5, n=1000, delta=0.05):.4f}")
        0.1779
    """
    return in_range(pinsker, risk, budget(kl, n, delta, xi), range, Toward.UP)


@pac_bayes("Pinsker", "lower")
@formula(risk=IN_RANGE.down, **SETTING, range=RANGE)
def pinsker_lower(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    xi: bool = False,
) -> Array:
    """Relaxes `kl_lower` to L(ρ) ≥ risk − √(ε/2).

    Example:
        >>> print(f"{jb.pacbayes.pinsker_lower(0.1, kl=5, n=1000, delta=0.05):.4f}")
        0.0221
    """
    return in_range(pinsker, risk, budget(kl, n, delta, xi), range, Toward.DOWN)


@pac_bayes("refined-Pinsker", "upper")
@formula(risk=IN_RANGE.up, **SETTING, range=RANGE)
def refined_pinsker_upper(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    xi: bool = False,
) -> Array:
    """Relaxes `kl_upper` by the refined Pinsker inequality (McAllester 2003).

        L(ρ) ≤ risk + √(2·risk·ε) + 2ε

    It beats `pinsker_upper` for small risks. At risk 0, the root's derivative is taken as 0.

    Example:
        >>> print(f"{jb.pacbayes.refined_pinsker_upper(0.1, kl=5, n=1000, delta=0.05):.4f}")
        0.1736
    """
    return in_range(refined_pinsker, risk, budget(kl, n, delta, xi), range, Toward.UP)


@pac_bayes("refined-Pinsker", "lower")
@formula(risk=IN_RANGE.down, **SETTING, range=RANGE)
def refined_pinsker_lower(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    xi: bool = False,
) -> Array:
    """Relaxes `kl_lower` to L(ρ) ≥ risk − √(2·risk·ε).

    Example:
        >>> print(f"{jb.pacbayes.refined_pinsker_lower(0.1, kl=5, n=1000, delta=0.05):.4f}")
        0.0507
    """
    return in_range(refined_pinsker, risk, budget(kl, n, delta, xi), range, Toward.DOWN)


@pac_bayes("quadratic", "upper")
@formula(risk=IN_RANGE.up, **SETTING, range=RANGE)
def quadratic_upper(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    xi: bool = False,
) -> Array:
    """Relaxes `kl_upper` to its quadratic form (Rivasplata, Tankasali & Szepesvári 2019).

        L(ρ) ≤ (√(risk + ε/2) + √(ε/2))²

    It equals `lambda_upper` at its best λ, and is never looser than `refined_pinsker_upper`. Its
    lower form is `refined_pinsker_lower`.

    Example:
        >>> print(f"{jb.pacbayes.quadratic_upper(0.1, kl=5, n=1000, delta=0.05):.4f}")
        0.1629
    """
    return in_range(quadratic, risk, budget(kl, n, delta, xi), range, Toward.UP)


@pac_bayes("McAllester", "upper")
@formula(risk=IN_RANGE.up, **SETTING, range=RANGE)
def mcallester_upper(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    form: Form = "pinsker",
) -> Array:
    """Bounds the Gibbs risk in the classic form (McAllester 2003; Langford 2005).

    With x = (kl + ln((n + 1)/δ))/n and the other arguments as in `kl_upper`, L(ρ) is at most

        risk + √(x/2)                  in the "pinsker" form;
        risk + √(2·risk·x) + 2x        in the "refined_pinsker" form;
        kl_inverse_upper(risk, x)      in the "kl" form.

    Each is looser than the bound of its name, which pays 2√n where this pays n + 1.

    Example:
        >>> print(f"{jb.pacbayes.mcallester_upper(0.1, kl=5, n=1000, delta=0.05):.4f}")
        0.1863
    """
    return _mcallester(form, risk, kl, n, delta, range, Toward.UP)


@pac_bayes("McAllester", "lower")
@formula(risk=IN_RANGE.down, **SETTING, range=RANGE)
def mcallester_lower(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    form: Form = "pinsker",
) -> Array:
    """Mirrors `mcallester_upper`, on the same event. The refined form is risk − √(2·risk·x).

    Example:
        >>> print(f"{jb.pacbayes.mcallester_lower(0.1, kl=5, n=1000, delta=0.05):.4f}")
        0.0137
    """
    return _mcallester(form, risk, kl, n, delta, range, Toward.DOWN)


def _mcallester(
    form: Form, risk: Array, kl: Array, n: Array, delta: Delta, limits: Array, side: Toward
) -> Array:
    epsilon = (delta / (n + 1)).budget(n, kl)
    if form == "kl":
        return kl_inverse_in_range(risk, epsilon, limits, side)
    return in_range(pinsker if form == "pinsker" else refined_pinsker, risk, epsilon, limits, side)
