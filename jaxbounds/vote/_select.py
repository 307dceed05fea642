"""The best of the plain vote, a single voter and a reweighted vote, each tested as one model."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbounds import selection
from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.device_arrays import colocated, take_cells, take_rows
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.arrays import uses_numpy
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._numerics.placement import get_host_platform
from jaxbounds._numerics.reductions import sum_without_copy
from jaxbounds.certificate import Certificate
from jaxbounds.distributions import Categorical, read_distribution
from jaxbounds.pacbayes._averages import probabilities, summarise
from jaxbounds.selection._pick import generator
from jaxbounds.selection._table import read_partition
from jaxbounds.vote._certify import ALTERNATIVE
from jaxbounds.vote._classes import find_mismatches
from jaxbounds.vote._compare import Comparison
from jaxbounds.vote._minimize import optimal_posterior
from jaxbounds.vote._predict import find_vote_errors
from jaxbounds.vote._sample import Sample
from jaxbounds.vote._statistics import statistics

_PLAIN, _SINGLE, _REWEIGHTED = "plain vote", "best voter", "reweighted vote"
_LEARNING_SHARE = 1 / 3


def select(
    predictions: Any,
    labels: Any,
    *,
    delta: float,
    prior: Categorical | Numeric | None = None,
    reweight: bool = True,
    key: Array | None = None,
    groups: Any = None,
) -> Comparison:
    """Finds the weights whose vote has the least certificate, on points that no voter has seen.

    Weights that were fixed beforehand make one classifier, so the exact binomial bound applies
    with no factor of 2 or 4. The plain vote takes half of delta, and the single voters share a
    quarter. The last quarter tests, on two thirds of the points, the weights that minimise the
    tandem bound on the other third. Two voters have no such weights, and one has no rival.

    The certificates cover `predict`, in which the least class wins a tie.

    Args:
        predictions: Each voter's class for each of n i.i.d. points, `[M, n]`.
        labels: The true classes, `[n]`.
        delta: The total failure probability.
        prior: The weights of the plain vote, and the single voters' shares. By default, uniform.
        reweight: False gives all of delta to the plain vote.
        key: For the split. By default, a fixed one. Trying k keys needs delta/k.
        groups: A label for each point, where points depend on each other. Each
            group's errors are averaged, and the groups count as n.

    Example:
        >>> errors = jnp.arange(1000) % 10 == jnp.c_[0:5]
        >>> found = jb.vote.select(errors, jnp.zeros(1000), delta=0.05)
        >>> print(found.best, f"{found.certificate.value:.4f}")
        plain vote 0.0037
    """
    require_concrete(ALTERNATIVE, predictions, labels, delta, prior)
    checks.check_scalar("delta", delta, DELTA)
    checks.check_choice("reweight", reweight, (True, False))
    require_same_order(predictions=predictions, prior=prior, groups=groups)
    sample, rng = (
        Sample.read(predictions, labels, None, None),
        generator(np.zeros(2, np.uint32) if key is None else key),
    )
    sample.check()
    votes, truths, (size, n) = sample.predictions, sample.labels, sample.predictions.shape
    codes = None if groups is None else read_partition("groups", groups, n)[1]
    n = n if codes is None else int(codes.max()) + 1
    uniform = np.full(size, 1 / size)
    prior = read_distribution("prior", uniform if prior is None else prior, size, "voters")
    spent = {name: share * float(delta) for name, share in _shares(size, n, reweight).items()}
    errors = find_mismatches(votes, truths)

    def test(name: str, weights: Categorical, points: HostArray | slice) -> Certificate:
        is_whole = isinstance(points, slice)
        tested = votes if is_whole else take_cells(votes, slice(None), points)
        wrong = find_vote_errors(tested, take_rows(truths, points), weights)
        among = None if codes is None else codes[points]
        return selection.certify(wrong, delta=spent[name], groups=among).certificate

    found = {_PLAIN: (prior, test(_PLAIN, prior, slice(None)))}
    if _SINGLE in spent:
        voters = selection.certify(errors, delta=spent[_SINGLE], prior=prior, groups=codes)
        with jax.default_device(get_host_platform()):
            point_mass = Categorical.from_probs(np.arange(size) == voters.best)
        found[_SINGLE] = point_mass, voters.certificate
    if _REWEIGHTED in spent:
        learns = rng.permutation(n) < round(_LEARNING_SHARE * n)
        learns = learns if codes is None else learns[codes]
        stats = statistics(take_cells(errors, slice(None), learns), np.zeros(learns.sum(), bool))
        weights = optimal_posterior(stats, delta=spent[_REWEIGHTED], prior=prior)
        found[_REWEIGHTED] = weights, test(_REWEIGHTED, weights, ~learns)

    among = f", one of {len(found)} compared" * (len(found) > 1)
    inequality = "exact binomial" if codes is None else "Gaffke"
    certificates = {
        name: dataclasses.replace(
            certificate,
            delta=float(delta),
            method=f"{inequality}, for the {name}{among}",
            quantity="risk of the weighted vote",
            terms={**certificate.terms, **_describe(weights, prior, errors, n)},
            delta_spent={other.replace(" ", "_"): share for other, share in spent.items()},
        )
        for name, (weights, certificate) in found.items()
    }
    posteriors = {name: weights for name, (weights, _) in found.items()}
    return Comparison(certificates=certificates, posteriors=posteriors, test_errors={})


def _shares(num_voters: int, n: int, reweight: bool) -> dict[str, float]:
    if num_voters == 1 or not reweight:
        return {_PLAIN: 1}
    if num_voters == 2 or n == 1:
        return {_PLAIN: 1 / 2, _SINGLE: 1 / 2}
    return {_PLAIN: 1 / 2, _SINGLE: 1 / 4, _REWEIGHTED: 1 / 4}


def _describe(
    posterior: Categorical, prior: Categorical, errors: Numeric, n: int
) -> dict[str, float]:
    """Returns the terms that the tandem bound lists, for programs that read either kind."""
    weights = np.asarray(probabilities(posterior).value)
    return {
        "tandem_risk": float(_compute_tandem_risk(weights, errors)),
        "kl": float(summarise(posterior, prior, [])[1].value),
        "min_held_out": float(n),
        "min_overlap": float(n),
    }


@colocated
def _compute_tandem_risk(weights: HostArray, errors: Numeric) -> Numeric:
    if uses_numpy():
        return np.mean(np.einsum("v,vp->p", weights, errors) ** 2)
    # A matrix product would first widen the whole table.
    return (sum_without_copy(weights[:, None] * errors, axis=0) ** 2).mean()
