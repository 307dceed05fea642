"""PAC-Bayes bounds, and the posteriors that minimise them."""

from jaxbounds.pacbayes._bounds import (
    kl_lower,
    kl_upper,
    lambda_lower,
    lambda_upper,
    split_kl_lower,
    split_kl_upper,
)
from jaxbounds.pacbayes._certify import certify
from jaxbounds.pacbayes._change_of_measure import (
    change_of_measure_lower,
    change_of_measure_upper,
    markov_upper,
)
from jaxbounds.pacbayes._empirical_bernstein import (
    empirical_bernstein_lower,
    empirical_bernstein_upper,
)
from jaxbounds.pacbayes._finite_recursion import Recursion, recursive
from jaxbounds.pacbayes._gibbs import gibbs_posterior
from jaxbounds.pacbayes._minimize import Fit, alternate, minimize, optimal_posterior
from jaxbounds.pacbayes._moments import moments
from jaxbounds.pacbayes._monte_carlo import monte_carlo_lower, monte_carlo_upper
from jaxbounds.pacbayes._relaxations import (
    mcallester_lower,
    mcallester_upper,
    pinsker_lower,
    pinsker_upper,
    quadratic_upper,
    refined_pinsker_lower,
    refined_pinsker_upper,
)
from jaxbounds.pacbayes._stages import RecursiveFit, Stage
from jaxbounds.pacbayes._terms import certify_terms
from jaxbounds.pacbayes._tuned import catoni_lower, catoni_upper, hoeffding_lower, hoeffding_upper
from jaxbounds.pacbayes._unexpected_bernstein import (
    unexpected_bernstein_lower,
    unexpected_bernstein_upper,
)

__all__ = [
    "Fit",
    "Recursion",
    "RecursiveFit",
    "Stage",
    "alternate",
    "catoni_lower",
    "catoni_upper",
    "certify",
    "certify_terms",
    "change_of_measure_lower",
    "change_of_measure_upper",
    "empirical_bernstein_lower",
    "empirical_bernstein_upper",
    "gibbs_posterior",
    "hoeffding_lower",
    "hoeffding_upper",
    "kl_lower",
    "kl_upper",
    "lambda_lower",
    "lambda_upper",
    "markov_upper",
    "mcallester_lower",
    "mcallester_upper",
    "minimize",
    "moments",
    "monte_carlo_lower",
    "monte_carlo_upper",
    "optimal_posterior",
    "pinsker_lower",
    "pinsker_upper",
    "quadratic_upper",
    "recursive",
    "refined_pinsker_lower",
    "refined_pinsker_upper",
    "split_kl_lower",
    "split_kl_upper",
    "unexpected_bernstein_lower",
    "unexpected_bernstein_upper",
]
