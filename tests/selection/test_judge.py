import jax
import numpy as np
import pytest

from jaxbounds.concentration import gaffke_lower, gaffke_upper
from jaxbounds.selection import certify_judged
from tests.optional import pd
from tests.oracles import clopper_pearson, within_delta

pytestmark = pytest.mark.unoptimised
KEY = jax.random.key(0)


def study(rng, accuracy, rows=10_000, labelled=300):
    truth = rng.random(rows) < 0.7
    return truth ^ (rng.random(rows) > accuracy), np.where(
        np.arange(rows) < labelled, truth, np.nan
    )


def test_a_good_judge_narrows_the_interval_and_a_poor_one_widens_it(rng):
    judged, labels = study(rng, 0.95)
    alone = clopper_pearson(labels[:300], 0.025) + clopper_pearson(1 - labels[:300], 0.025) - 1
    found = certify_judged(KEY, judged, labels, delta=0.05)
    assert found.width_ratio == pytest.approx((found.upper - found.lower) / alone)
    assert found.width_ratio < 0.7
    assert f"{found.width_ratio:.2f} times as wide as the 300 labels" in str(found)
    assert certify_judged(KEY, judged, labels, delta=0.05, weight=0).width_ratio == pytest.approx(1)
    assert certify_judged(KEY, *study(rng, 0.5), delta=0.05).width_ratio > 1


@pytest.mark.exhaustive
def test_it_is_gaffkes_bound_on_the_corrected_labels(rng, x64):
    """The judge gives all unlabelled rows a 3, so it does not matter how they are dealt."""
    judged, labels = rng.uniform(1, 5, (2, 20))
    z = labels + 0.5 * ((judged + 9) / 4 - judged)
    rest = pd.Series([*labels, *[None] * 60], dtype="Float64")
    found = certify_judged(KEY, [*judged, *[3] * 60], rest, delta=0.1, range=(1, 5), weight=0.5)
    ends = [float(f(z, delta=0.05, range=(-0.5, 6.5))) for f in (gaffke_lower, gaffke_upper)]
    assert [found.lower, found.upper, found.estimate] == pytest.approx([*ends, z.mean()], 1e-6)


def test_certify_judged_rejects_labels_not_picked_at_random(rng):
    judged, labels = study(rng, 0.9)
    with pytest.raises(ValueError, match="picked at random"):
        certify_judged(KEY, np.sort(judged), labels, delta=0.05)


@pytest.mark.parametrize(
    ("judged", "labels", "setting", "message"),
    [
        ([0, 1], [1], {}, "with NaN where it is not known"),
        ([0, 1], [None, None], {}, "all are missing"),
        ([0, np.nan], [1, 1], {}, r"judged\[1\] is nan"),
        ([0, 1], [np.nan, 3], {}, "labels must be within range"),
        ([0, 7], [1, 1], {}, "judged must be within range"),
        ([0, 1], [1, 1], {"weight": 2}, "weight must be"),
    ],
)
def test_bad_input_is_named(judged, labels, setting, message):
    with pytest.raises(ValueError, match=message):
        certify_judged(KEY, judged, labels, delta=0.05, **setting)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("accuracy", "rows"), [(0.9, 150), (0.5, 400)])
def test_the_interval_holds_with_a_biased_judge_and_sorted_rows(accuracy, rows, rng):
    def fails(seed):
        judged, labels = study(rng, accuracy, rows, 100)
        order = np.argsort(judged)
        key = np.array([0, seed], np.uint32)
        found = certify_judged(key, judged[order], labels[order], delta=0.3)
        return not found.lower <= 0.7 <= found.upper

    failures = list(map(fails, range(120)))
    assert any(failures)
    assert within_delta(failures, 0.3)
