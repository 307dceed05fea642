"""From an empirical risk and a KL to a certificate. Every PAC-Bayes certifier ends here."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxbounds import concentration
from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import NON_NEGATIVE
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import HostArray, Numeric, own_rounding
from jaxbounds._numerics.samples import MAX_MEAN_EPSILONS
from jaxbounds._runtime.backend import host_float64
from jaxbounds.certificate import Certificate
from jaxbounds.extend._bound import BoundLike
from jaxbounds.pacbayes._averages import Estimate
from jaxbounds.pacbayes._bounds import kl_upper
from jaxbounds.pacbayes._monte_carlo import DEFAULT_SHARE
from jaxbounds.pacbayes._problem import SEGMENTS, VARIANCE, Problem


def certify_terms(
    risk: Any,
    *,
    kl: float,
    n: int,
    delta: float,
    bound: BoundLike = kl_upper,
    range: tuple[float, float] | None = None,
    num_draws: int | None = None,
) -> Certificate:
    """Certifies the Gibbs risk of a posterior of any family, from its empirical risk and KL.

    The value is computed in float64 on the host and rounded outward. The terms are taken on trust,
    so compute them in float64 if you can. The prior, the bound and the range must have been chosen
    without the sample.

    Args:
        risk: The posterior's average of the mean loss on n i.i.d. examples, or of whatever
            statistics the bound takes, as in `certify`.
        kl: KL(posterior‖prior), exact or too large, and possibly infinite.
        n: The sample size.
        delta: The total failure probability.
        bound: As in `certify`.
        range: As in `certify`.
        num_draws: If `risk` is a Monte Carlo estimate, the number of independent draws behind it.
            They take a quarter of delta. `monte_carlo_upper` says which estimates will do.

    Example:
        >>> certificate = jb.pacbayes.certify_terms(0.1, kl=5, n=1000, delta=0.05, num_draws=10_000)
        >>> print(certificate)  # doctest: +NORMALIZE_WHITESPACE
        With probability at least 95% over the sample (n = 1,000), the Gibbs risk is at most 0.1647
        (PAC-Bayes-kl with Monte Carlo).
    """
    require_concrete("a bound such as kl_upper", risk, kl, n, delta)
    problem = Problem.of_averages(risk, bound, checks.whole_number("n", n, 1), delta, range)
    checks.check_scalar("kl", kl, NON_NEGATIVE)
    leaves = jax.tree.leaves(problem.risks)
    terms = name_terms(problem, leaves, float(kl))
    safe = outward(problem, list(map(_as_estimate, leaves)))
    most_kl = sum(_as_estimate(checks.as_real("kl", kl)))
    pays_for_draws = problem.bound._built_in and "num_draws" in problem.bound._parameters
    if num_draws is None:
        if pays_for_draws and "num_draws" not in problem.bound.options:
            raise ValueError("a Monte Carlo bound needs num_draws, but that is None")
        return _certify(problem, safe, most_kl, terms)

    terms["num_draws"] = num_draws = checks.whole_number("num_draws", num_draws, 1)
    if not problem.is_plain:
        raise ValueError("num_draws needs a bound that takes a mean loss, such as kl_upper")
    if pays_for_draws:
        bound = problem.bound._given(num_draws=num_draws)
        return _certify(problem._replace(bound=bound), safe, most_kl, terms)
    for_draws = DEFAULT_SHARE * float(delta)
    invert = concentration.kl_upper if problem.bound.side == "upper" else concentration.kl_lower
    with host_float64(numpy=True):
        safe = np.asarray(invert(safe, n=num_draws, delta=for_draws, range=problem.range))
    problem = problem._replace(delta=float(delta) - for_draws)
    found = _certify(problem, safe, most_kl, terms, "with Monte Carlo")
    spent = {**found.delta_spent, "draws": for_draws}
    return dataclasses.replace(found, delta=float(delta), delta_spent=spent)


def outward(problem: Problem, means: list[Estimate]) -> Any:
    """Returns the statistics, each moved past its rounding error the way that loosens the bound."""
    risks, statistics = problem.risks, problem.bound.statistics
    most = jax.tree.unflatten(jax.tree.structure(risks), [x.value + x.error for x in means])
    least = jax.tree.unflatten(jax.tree.structure(risks), [x.value - x.error for x in means])
    upper, limits = problem.bound.side == "upper", np.asarray(problem.range, float)
    # `segment_means` and `moments` round up, which is the wrong way for a lower bound.
    if statistics == SEGMENTS:
        shrinkage = 1 - MAX_MEAN_EPSILONS * own_rounding(risks)
        return np.clip(most if upper else least * shrinkage, 0, 1)
    if len(statistics) == 2:
        magnitude = abs(limits).max() if statistics == VARIANCE else math.sqrt(most[statistics[1]])
        lowered = least["risk"] - MAX_MEAN_EPSILONS * own_rounding(risks["risk"]) * magnitude
        return most | {"risk": np.clip(most["risk"] if upper else lowered, *limits)}
    risk = most if upper else least
    return np.clip(risk, *limits) if problem.is_plain else risk


def name_terms(problem: Problem, means: list[Numeric], kl: float) -> dict[str, float]:
    """Returns the terms that a certificate lists, given the average of each statistic."""
    risk = jax.tree.unflatten(jax.tree.structure(problem.risks), means)
    if len(problem.bound.statistics) == 2:
        return {f"empirical_{name}": float(x) for name, x in risk.items()} | {"kl": kl}
    return {
        f"empirical_risk{jax.tree_util.keystr(path)}{list(index) or ''}": float(value)
        for path, leaf in jax.tree.leaves_with_path(risk)
        for index, value in np.ndenumerate(leaf)
    } | {"kl": kl}


def _as_estimate(x: Numeric) -> Estimate:
    """Allows for a value that was rounded to less than float64."""
    wide = np.asarray(x, np.float64)
    return Estimate(wide, own_rounding(x) * abs(wide) if x.dtype.itemsize < 8 else 0)


def _certify(
    problem: Problem, risk: Any, kl: float, terms: dict[str, float], variant: str = ""
) -> Certificate:
    bound, (low, high) = problem.in_full, map(float, problem.range)
    notes = ["The posterior has mass where the prior has none."] * math.isinf(kl)
    if not bound._built_in and problem.is_plain and (low, high) != (0, 1):
        untold = "range" not in {*bound.options, *bound._parameters}
        notes += [f"The bound was not given the range [{low:g}, {high:g}]."] * untold
    claim = {"n": problem.n, "quantity": "Gibbs risk", "note": " ".join(notes)}
    certificate = bound._certificate(
        _evaluate(problem, risk, kl), (low, high), terms, variant, **claim
    )
    if not bound._built_in and not certificate.vacuous:
        _refuse_if_evidently_false(problem, risk, kl)
    return certificate


def _evaluate(problem: Problem, risk: Any, kl: float) -> HostArray:
    with host_float64(numpy=problem.bound._built_in):
        return np.asarray(problem.in_full(jax.tree.map(xp.asarray, risk), kl=xp.asarray(kl)))


def _refuse_if_evidently_false(problem: Problem, risk: Any, kl: float) -> None:
    """Tries a user's bound elsewhere, since a wrapper may hide a lower bound, or drop the range."""
    side, (low, high) = problem.bound.side, map(float, problem.range)
    sign = 1 if side == "upper" else -1

    def value_at(risk: Any, kl: float) -> float:
        try:
            with np.errstate(all="ignore"):
                return float(_evaluate(problem, risk, kl))
        except (ArithmeticError, ValueError):
            return math.nan

    if problem.is_plain:
        step = (high - low) / 64
        values = {x: value_at(x, kl) for x in (float(risk), low + step, high - step)}
        if (low, high) != (0, 1) and any(map(math.isnan, values.values())):
            raise ValueError(
                f"bound must hold on the whole range [{low:g}, {high:g}], but fails within it: "
                "give it a parameter called range, and use that"
            )
        wrong = any(sign * (value - x) < -1e-4 * step for x, value in values.items())
    else:
        wrong = sign * (value_at(risk, kl + problem.n) - value_at(risk, kl)) < 0
    if wrong:
        raise ValueError(
            f"bound is taken for the {side} side, but lies on the other side of the empirical "
            "risk. Declare its side with jb.extend.Bound, and check that it allows for the range."
        )
