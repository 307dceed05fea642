"""The default inequality, and priors, names, missing cells and subgroups."""

import re

import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds.selection import certify, certify_subgroups
from tests.optional import pd
from tests.oracles import clopper_pearson, gaffke_upper, within_delta

pytestmark = pytest.mark.unoptimised

N, NAMES = 200, ["old", "new", "small"]


@pytest.fixture
def errors(rng):
    return rng.random((3, N)) < [[0.3], [0.1], [0.2]]


def test_by_default_errors_get_the_binomial_bound_and_their_differences_gaffkes(errors):
    found = certify(errors, delta=0.05, differences=True, names=NAMES)
    np.testing.assert_allclose(found.bounds, clopper_pearson(errors, 0.025 / 3), rtol=1e-12)
    truth = 2 * gaffke_upper((1 + 1.0 * errors[1] - errors[0]) / 2, 0.025 / 6) - 1
    assert 0 <= found.difference("new", "old").value - truth < 1e-5
    assert found.difference("new", "old") == found.difference(1, 0)
    assert "risk of new is at most" in str(found)


@pytest.mark.parametrize("method", ["gaffke", "kl", "empirical_bernstein", "betting"])
@pytest.mark.exhaustive
def test_a_missing_cell_is_as_if_the_example_were_absent(method, rng):
    losses, mask = rng.beta(2, 8, (2, 40)), np.array([np.arange(40) % 4 != i for i in (0, 1)])
    found = certify(
        np.where(mask, losses, np.nan), mask=mask, delta=0.2, differences=True, method=method
    )
    alone = certify(losses[mask].reshape(2, 30), delta=0.2, differences=True, method=method)
    np.testing.assert_allclose(found.bounds, alone.bounds, rtol=1e-6)
    assert (found.certificate.n, found.difference(0, 1).n) == (30, 20)
    if method == "gaffke":
        assert 0 <= found.bounds[0] - gaffke_upper(losses[0, mask[0]], 0.05) < 1e-5


def test_a_prior_shares_delta_among_models_and_pairs(errors):
    found = certify(errors, delta=0.05, differences=True, prior=[0.75, 0.25, 0])
    expected = clopper_pearson(errors[:2], 0.025 * np.array([0.75, 0.25]))
    np.testing.assert_allclose(found.bounds, [*expected, 1], rtol=1e-6)
    pair = certify(errors[:2], delta=0.05, differences=True).difference(1, 0)
    assert found.difference(1, 0).value == pytest.approx(pair.value, abs=1e-6)
    assert found.difference(2, 0).vacuous


def test_a_data_frame_brings_its_names(errors):
    assert certify(pd.DataFrame(errors, NAMES), delta=0.05).names == tuple(NAMES)
    assert certify(pd.DataFrame(errors), delta=0.05).names[1] == "model 1"


def test_each_subgroup_has_its_own_n_and_a_share_of_delta(errors, rng):
    sites = rng.choice(["north", "south"], N, p=[0.8, 0.2])
    found = certify_subgroups(errors, sites, delta=0.05, names=NAMES)
    assert list(found) == ["north", "south"]
    for site, part in found.items():
        expected = clopper_pearson(errors[:, sites == site], 0.05 / 6)
        np.testing.assert_allclose(part.bounds, expected, rtol=1e-12)
        assert (part.certificate.n, part.certificate.delta) == ((sites == site).sum(), 0.05)
        assert f"in subgroup {site}" in str(part)
        assert jb.Certificate.from_json(part.certificate.to_json()) == part.certificate


@pytest.mark.exhaustive
def test_certify_betting_rejects_sorted_losses(rng):
    with pytest.raises(ValueError, match="as if sorted"):
        certify(np.sort(rng.random(N)), delta=0.05, method="betting")


@pytest.mark.exhaustive
def test_coverage_of_subgroups_with_missing_cells(rng):
    """Twenty equal models, whose rare large loss a t-interval would miss."""
    failures = []
    for _ in range(200):
        losses = np.where(rng.random((20, 60)) < 0.1, 1, 0.1 * rng.random((20, 60)))
        mask = rng.random((20, 60)) < 0.8
        found = certify_subgroups(losses, np.arange(60) % 2, mask=mask, delta=0.4)
        failures.append(any(part.certificate.value < 0.145 for part in found.values()))
    assert within_delta(failures, 0.4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"names": ["a", "a"]}, "a distinct name for each of the 2 rows"),
        ({"names": "ab"}, "names must be a list"),
        ({"prior": [0.5, 0.6]}, "prior must"),
        ({"prior": [1.0]}, "2 models"),
        ({"mask": [[1, 1], [0, 0]]}, "keeps none for model 1"),
        ({"mask": [1, 1, 1]}, "mask must have the shape (2, 2)"),
        ({"mask": [1, 0.5]}, "mask[1] is 0.5"),
        ({"losses": [[0, np.nan], [1, 1]], "mask": [0, 1]}, "losses[0, 1] is nan"),
        ({"subgroups": [0]}, "a label for each of the 2 examples"),
        ({"subgroups": ["a", None]}, "subgroups[1] is None"),
    ],
)
def test_bad_input_is_named(arguments, message):
    good = {"losses": [[0, 1], [1, 1]], "subgroups": [0, 0], "delta": 0.05}
    with pytest.raises(ValueError, match=re.escape(message)):
        certify_subgroups(**good | arguments)
