"""Confidence bounds on an expectation, and bounds on the probability of a deviation."""

from jaxbounds.concentration._bernstein import bernstein_lower, bernstein_upper
from jaxbounds.concentration._betting import betting_interval, betting_sequence
from jaxbounds.concentration._binomial import binomial_interval, binomial_lower, binomial_upper
from jaxbounds.concentration._empirical_bernstein import (
    empirical_bernstein_interval,
    empirical_bernstein_lower,
    empirical_bernstein_upper,
    paired_bernstein_lower,
    paired_bernstein_upper,
)
from jaxbounds.concentration._gaffke import gaffke_lower, gaffke_upper
from jaxbounds.concentration._hoeffding import (
    effective_width,
    hoeffding_interval,
    hoeffding_lower,
    hoeffding_radius,
    hoeffding_sample_size,
    hoeffding_tail,
    hoeffding_upper,
)
from jaxbounds.concentration._kl import kl_interval, kl_lower, kl_upper
from jaxbounds.concentration._markov import (
    cantelli_lower,
    cantelli_tail,
    cantelli_upper,
    chebyshev_interval,
    chebyshev_tail,
    markov_tail,
)
from jaxbounds.concentration._sequences import empirical_bernstein_sequence, kl_sequence
from jaxbounds.concentration._serfling import serfling_lower, serfling_upper
from jaxbounds.concentration._split_kl import (
    segment_means,
    split_kl_lower,
    split_kl_upper,
    ternary_split_kl_lower,
    ternary_split_kl_upper,
)
from jaxbounds.concentration._unexpected_bernstein import (
    unexpected_bernstein_lower,
    unexpected_bernstein_upper,
)

__all__ = [
    "bernstein_lower",
    "bernstein_upper",
    "betting_interval",
    "betting_sequence",
    "binomial_interval",
    "binomial_lower",
    "binomial_upper",
    "cantelli_lower",
    "cantelli_tail",
    "cantelli_upper",
    "chebyshev_interval",
    "chebyshev_tail",
    "effective_width",
    "empirical_bernstein_interval",
    "empirical_bernstein_lower",
    "empirical_bernstein_sequence",
    "empirical_bernstein_upper",
    "gaffke_lower",
    "gaffke_upper",
    "hoeffding_interval",
    "hoeffding_lower",
    "hoeffding_radius",
    "hoeffding_sample_size",
    "hoeffding_tail",
    "hoeffding_upper",
    "kl_interval",
    "kl_lower",
    "kl_sequence",
    "kl_upper",
    "markov_tail",
    "paired_bernstein_lower",
    "paired_bernstein_upper",
    "segment_means",
    "serfling_lower",
    "serfling_upper",
    "split_kl_lower",
    "split_kl_upper",
    "ternary_split_kl_lower",
    "ternary_split_kl_upper",
    "unexpected_bernstein_lower",
    "unexpected_bernstein_upper",
]
