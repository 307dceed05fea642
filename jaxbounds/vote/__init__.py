"""Bounds on the risk of a weighted majority vote, and the weights that minimise them."""

from jaxbounds.vote._bounds import disagreement_upper, first_order_upper, tandem_upper
from jaxbounds.vote._c_bounds import c_bound_disagreement_upper, c_bound_tandem_upper
from jaxbounds.vote._cantelli import (
    cantelli_split_kl_upper,
    cantelli_unexpected_bernstein_upper,
    cantelli_upper,
)
from jaxbounds.vote._certify import certify
from jaxbounds.vote._compare import Comparison, compare
from jaxbounds.vote._minimize import minimize, optimal_posterior
from jaxbounds.vote._oracles import (
    cantelli_oracle,
    disagreement_oracle,
    first_order_oracle,
    tandem_oracle,
)
from jaxbounds.vote._predict import predict
from jaxbounds.vote._select import select
from jaxbounds.vote._statistics import Statistics, statistics

__all__ = [
    "Comparison",
    "Statistics",
    "c_bound_disagreement_upper",
    "c_bound_tandem_upper",
    "cantelli_oracle",
    "cantelli_split_kl_upper",
    "cantelli_unexpected_bernstein_upper",
    "cantelli_upper",
    "certify",
    "compare",
    "disagreement_oracle",
    "disagreement_upper",
    "first_order_oracle",
    "first_order_upper",
    "minimize",
    "optimal_posterior",
    "predict",
    "select",
    "statistics",
    "tandem_oracle",
    "tandem_upper",
]
