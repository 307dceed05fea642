import itertools

import jax
import numpy as np
import pytest

import jaxbounds as jb
from tests.oracles import clopper_pearson, within_delta

pytestmark = pytest.mark.unoptimised


def voters(rng, risks, n=3000):
    labels = rng.integers(2, size=n)
    return labels ^ (rng.random((len(risks), n)) < np.c_[risks]), labels


def true_risk(risks, posterior):
    wrong = np.array(list(itertools.product([0, 1], repeat=len(risks)))).T
    chances = np.where(wrong, np.c_[risks], 1 - np.c_[risks]).prod(0)
    return np.mean([chances @ (jb.vote.predict(y ^ wrong, posterior) != y) for y in (0, 1)])


@pytest.mark.parametrize(
    ("risks", "suited"),
    [
        ([0.2] * 9, "plain vote"),
        ([0.01] + [0.45] * 8, "best voter"),
        ([0.1] * 3 + [0.6] * 6, "reweighted vote"),
    ],
)
def test_each_candidate_suits_some_voters_and_takes_its_share(risks, suited, rng):
    predictions, labels = voters(rng, risks)
    found = jb.vote.select(predictions, labels, delta=0.05)
    assert true_risk(risks, found.posterior) < found.certificate.value
    assert found.certificate.value <= found.certificates[suited].value < 0.05
    plain, single, reweighted = found.certificates.values()
    errors = predictions != labels
    assert plain.value == pytest.approx(clopper_pearson(errors.mean(0) > 0.5, 0.025))
    assert single.value == pytest.approx(clopper_pearson(errors, 0.0125 / 9).min())
    assert reweighted.n == 2000
    tested = np.arange(2000) < round(2000 * reweighted.terms["empirical_risk"])
    assert reweighted.value == pytest.approx(clopper_pearson(tested, 0.0125))


@pytest.mark.parametrize(("size", "reweight"), [(1, True), (9, False)])
def test_a_vote_with_no_rival_gets_all_of_delta(size, reweight, rng):
    predictions, labels = voters(rng, [0.2] * size)
    found = jb.vote.select(predictions, labels, delta=0.05, reweight=reweight)
    wrong = (predictions != labels).mean(0) > 0.5
    assert found.certificate.value == pytest.approx(clopper_pearson(wrong, 0.05))


@pytest.mark.exhaustive
def test_coverage_on_noise(rng):
    """With more voters than points, weights that saw the tested points would fit them."""

    def fails(key):
        found = jb.vote.select(*voters(rng, [0.5] * 300, n=60), delta=0.4, key=key)
        return found.certificate.value < 0.5

    assert within_delta(list(map(fails, jax.random.split(jax.random.key(0), 100))), 0.4)


@pytest.mark.parametrize(
    "arguments", [{"delta": 1}, {"labels": [0]}, {"prior": [1.0]}, {"reweight": "no"}, {"key": 0}]
)
def test_bad_input_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        jb.vote.select(**{"predictions": np.eye(2), "labels": [0, 1], "delta": 0.05} | arguments)


def test_copies_of_a_point_count_once(rng):
    votes, labels = voters(rng, [0.1, 0.2, 0.3], n=300)
    once = jb.vote.select(votes, labels, delta=0.05).certificates
    groups = np.tile(np.arange(300), 3)
    thrice = jb.vote.select(
        votes[:, groups], labels[groups], delta=0.05, groups=groups
    ).certificates
    assert [x.n for x in thrice.values()] == [x.n for x in once.values()] == [300, 300, 200]
    for name in "plain vote", "best voter":
        assert thrice[name].value == pytest.approx(once[name].value, 1e-4)
