import math

import numpy as np
import pytest
from scipy import stats

from jaxbounds.concentration import gaffke_upper
from jaxbounds.selection import threshold
from tests.oracles import clopper_pearson, within_delta

pytestmark = pytest.mark.unoptimised


@pytest.fixture
def sample(rng):
    confidence = rng.random(5000)
    return confidence, rng.random(5000) < 0.5 * (1 - confidence) ** 2


def test_it_lies_between_one_test_and_a_union_bound_over_a_hundred(sample):
    confidence, errors = sample
    found = threshold(confidence, errors, risk=0.05, delta=0.1)
    accepted = confidence >= found.threshold
    assert found.coverage == accepted.mean()
    assert clopper_pearson(errors[accepted], 0.1) <= 0.05
    grid = confidence >= np.linspace(0, 1, 100)[:, None]
    passes = stats.binom.cdf((grid & errors).sum(1), grid.sum(1), 0.05) <= 0.1 / 100
    assert found.coverage > grid[passes].mean(1).max()
    assert "is at most 0.05000" in str(found)
    assert sum(found.certificate.delta_spent.values()) == pytest.approx(0.1)


def test_only_the_order_of_the_confidences_matters(sample, rng):
    confidence, errors = sample[0].round(2), sample[1]
    found, order = threshold(confidence, errors, risk=0.05, delta=0.1), rng.permutation(5000)
    assert found.coverage == (confidence >= found.threshold).mean() > 0.4
    other = threshold(
        np.exp(9 * confidence[order]) - 50, 1 + 2 * errors[order], risk=1.1, delta=0.1, range=(1, 3)
    )
    assert other.coverage == found.coverage


def test_losses_between_the_ends_take_the_same_walk(sample):
    confidence, errors = (x[:1500] for x in sample)
    binary, nearly = (
        threshold(confidence, x, risk=0.05, delta=0.1) for x in (errors, errors * (1 - 1e-9))
    )
    assert nearly.threshold == binary.threshold < 1


def test_confident_errors_do_not_end_the_search(sample):
    confidence, errors = sample
    assert threshold(confidence, errors | (confidence > 0.998), risk=0.05, delta=0.1).coverage > 0.3


def test_all_or_none_may_be_accepted():
    """A risk of 0.05 at delta 0.1 takes 45 examples without an error."""
    every, none = (threshold(np.arange(n), np.zeros(n), risk=0.05, delta=0.1) for n in (45, 44))
    assert (every.threshold, every.coverage) == (-math.inf, 1)
    assert (none.threshold, none.coverage, none.certificate) == (math.inf, 0, None)
    assert str(none).startswith("No threshold can be certified")


def test_a_table_stops_at_its_first_failure(rng):
    losses = rng.random((1, 200)) * np.array([[0.1], [0.3], [0.9], [0.1]])
    edge = float(gaffke_upper(losses[1], delta=0.1))
    for risk, chosen in (edge + 1e-3, 8), (edge - 1e-3, 9), (0.01, np.nan):
        np.testing.assert_equal(
            threshold([9, 8, 7, 6], losses, risk=risk, delta=0.1).threshold, chosen
        )
    grouped = threshold([9, 8, 7, 6], losses, risk=0.3, delta=0.1, groups=np.arange(200) % 50)
    assert grouped.certificate.n == 50


@pytest.mark.parametrize(
    ("confidence", "losses", "setting", "message"),
    [
        ([0, np.nan], [0, 1], {}, r"confidence\[1\] is nan"),
        ([0], [0, 1], {}, "for each entry of losses"),
        ([0, 1], [[0, 1]], {}, "for each row of losses"),
        ([0, 1], [[0], [1]], {}, "is one column"),
        ([0, 1], [0, 2], {}, "within range"),
        ([0, 1], [0, 1], {"risk": 5}, "risk must be strictly within"),
        ([0, 1], [0, 1], {"groups": [0, 0]}, "groups needs a table"),
    ],
)
def test_bad_input_is_named(confidence, losses, setting, message):
    with pytest.raises(ValueError, match=message):
        threshold(confidence, losses, **{"risk": 0.1, "delta": 0.1} | setting)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "rates",
    [[0.2001] * 8, np.linspace(0.1, 0.4, 8), [0.15, 0.27, 0.13, 0.27, 0.13, 0.27, 0.15, 0.3]],
    ids=["noise", "rising", "waves"],
)
def test_a_threshold_with_too_high_a_risk_is_rare(rates, rng):
    """The rates are those of eight equal steps of the confidence, from the highest down."""

    def fails():
        depth = rng.random(1000)
        errors = rng.random(1000) < np.take(rates, (8 * depth).astype(int))
        found = threshold(-depth, errors, risk=0.2, delta=0.3)
        accepted = np.clip(-8 * found.threshold - np.arange(8), 0, 1)
        return accepted @ rates > 0.2 * accepted.sum()

    failures = [fails() for _ in range(500)]
    assert any(failures)
    assert within_delta(failures, 0.3)
