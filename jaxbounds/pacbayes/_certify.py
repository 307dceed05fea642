"""The certificate of a posterior, recomputed in float64 with every rounding error paid for."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import Numeric
from jaxbounds.certificate import Certificate
from jaxbounds.distributions import Categorical, read_distribution
from jaxbounds.extend._bound import BoundLike
from jaxbounds.pacbayes._averages import summarise
from jaxbounds.pacbayes._bounds import kl_upper
from jaxbounds.pacbayes._problem import HYPOTHESES, Problem
from jaxbounds.pacbayes._terms import certify_terms, name_terms, outward

ALTERNATIVE = "optimal_posterior or a bound such as kl_upper"


def certify(
    posterior: Categorical | Numeric,
    risks: Any,
    *,
    n: int,
    delta: float,
    prior: Categorical | Numeric | None = None,
    bound: BoundLike = kl_upper,
    range: tuple[float, float] | None = None,
) -> Certificate:
    """Certifies the Gibbs risk of any posterior, however it was chosen.

    The value is computed in float64, whatever JAX's precision, and rounded outward. Large JAX
    arrays are checked and summed on their devices, except on a TPU. The prior, the bound and the
    range must have been chosen without the sample.

    Args:
        posterior: A `Categorical`, or probabilities `[M]`.
        risks: Each hypothesis's mean loss on the same n i.i.d. examples, `[M]`. For split-kl,
            the `concentration.segment_means` of its losses, `[M, K]`. For a Bernstein bound,
            their `moments`. For a bound of your own, any pytree of statistics `[M, ...]` in which
            the bound increases.
        n: The sample size.
        delta: The total failure probability.
        prior: A `Categorical`, or probabilities `[M]`. By default, uniform.
        bound: `bound(risk, *, kl, n, delta)`, given the posterior's average of `risks`. Set any
            other keyword with `functools.partial`. Your own is taken for an upper bound, unless
            it is an `extend.Bound`.
        range: The (low, high) of the loss. By default, what the bound's `range`, `knots`,
            `at_most` or `at_least` says. Failing that, (0, 1) for risks `[M]`, else unlimited.
            Your own bound is given it if it has a parameter `range`, and must allow for it anyway.

    Example:
        >>> certificate = jb.pacbayes.certify([0.8, 0.2], [0.1, 0.2], n=1000, delta=0.05)
        >>> print(certificate)  # doctest: +NORMALIZE_WHITESPACE
        With probability at least 95% over the sample (n = 1,000), the Gibbs risk is at most
        0.1631 (PAC-Bayes-kl).
    """
    require_concrete(ALTERNATIVE, posterior, risks, n, delta, prior)
    require_same_order(posterior=posterior, risks=risks, prior=prior)
    n = checks.whole_number("n", n, 1)
    problem = Problem.of_hypotheses(risks, prior, bound, n, delta, range)
    posterior = read_distribution(
        "posterior", posterior, problem.size, HYPOTHESES, keep_on_device=True
    )
    return certificate_of(posterior, problem)


def certificate_of(posterior: Categorical, problem: Problem) -> Certificate:
    """Certifies a checked posterior, paying for the rounding of its averages."""
    with np.errstate(all="ignore"):
        means, kl = summarise(posterior, problem.prior, jax.tree.leaves(problem.risks))
    certificate = certify_terms(
        outward(problem, means),
        kl=kl.value + kl.error,
        n=problem.n,
        delta=problem.delta,
        bound=problem.bound,
        range=problem.range if np.isfinite(problem.range).all() else None,
    )
    terms = name_terms(problem, [mean.value for mean in means], float(kl.value))
    return dataclasses.replace(certificate, terms=terms)
