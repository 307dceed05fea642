import itertools

import numpy as np
import pytest
from scipy import stats

from jaxbounds.selection import certify, rank
from tests.optional import pd
from tests.oracles import clopper_pearson, within_delta

pytestmark = pytest.mark.unoptimised


@pytest.fixture
def errors(rng):
    return rng.random(500) + 0.2 * rng.random((8, 500)) < np.linspace(0.3, 0.5, 8)[:, None]


def test_right_or_wrong_gets_clopper_and_pearsons_intervals_and_mcnemars_test(errors):
    ranking = rank(errors, delta=0.1)
    np.testing.assert_allclose(ranking.upper, clopper_pearson(errors, 0.1 / 32), rtol=1e-9)
    np.testing.assert_allclose(ranking.lower, 1 - clopper_pearson(~errors, 0.1 / 32), rtol=1e-9)
    behind = (errors[:, None] & ~errors).sum(-1)
    beats = stats.binom.cdf(behind, behind + behind.T, 0.5) <= 0.05 / 56
    assert 0 < beats.sum() < 28
    np.testing.assert_array_equal(ranking.beats, beats)
    assert ranking.ranks.tolist() == np.c_[1 + beats.sum(0), 8 - beats.sum(1)].tolist()
    assert ranking.contenders == tuple(f"model {i}" for i in ranking.order if not beats[:, i].any())
    assert sum(ranking.certificates[0][0].delta_spent.values()) == 0.1
    mirrored = rank(5 - 4 * errors, delta=0.1, scores=True, range=(1, 5))
    np.testing.assert_array_equal(mirrored.beats, beats)
    np.testing.assert_allclose(mirrored.lower, 5 - 4 * ranking.upper)


@pytest.mark.parametrize("scores", [False, True])
def test_a_win_is_a_certified_difference_with_groups_and_missing_cells(scores, rng, dtype):
    x = (rng.random(300) + rng.random((7, 300)) + np.linspace(0, 0.35, 7)[:, None]).astype(dtype)
    mask, groups = rng.random(x.shape) < 0.9, np.arange(300) % 200
    setting = {"delta": 0.1, "range": (0, 2.5)}
    ranking = rank(np.where(mask, x, np.nan), id=groups, missing="skip", scores=scores, **setting)
    members = groups[:, None] == np.arange(200)
    counts = mask * 1.0 @ members
    means = np.float64(x * mask) @ members / np.maximum(counts, 1)
    both = certify(
        means, mask=counts > 0, differences=True, side="lower" if scores else "upper", **setting
    )
    assert 0 < ranking.beats.sum() < 21
    for i, j in itertools.combinations(ranking.order.tolist(), 2):
        gap = both.difference(i, j).value
        assert ranking.beats[i, j] == (gap > 0 if scores else gap < 0)
    assert ranking.difference(i, j).value == pytest.approx(gap, abs=1e-5)


def test_a_data_frame_may_be_wide_or_long(errors):
    wide = pd.DataFrame(errors.T, columns=list("abcdefgh")).assign(doc_id=range(500), label=1)
    long = wide.melt(["doc_id", "label"], var_name="model").sample(frac=1, random_state=0)
    expected = rank(errors, names=["a", "b", "c", "d", "e", "f", "g", "h"], delta=0.05)
    renamed = long.set_axis(["q", "y", "system", "loss"], axis=1)
    for found in (
        rank(wide, delta=0.05),
        rank(wide.to_dict("list"), delta=0.05),
        rank(long, delta=0.05),
        rank(long.set_index(["model", "doc_id"]), delta=0.05),
        rank(renamed, model="system", id="q", columns="loss", delta=0.05),
    ):
        assert (found.records(), str(found)) == (expected.records(), str(expected))
    twice = rank(pd.concat([long, long]), delta=0.05)
    np.testing.assert_allclose(twice.upper, expected.upper, rtol=1e-4)
    np.testing.assert_array_equal(twice.beats, expected.beats)
    doubled = pd.concat([wide, wide]).drop(columns="doc_id")
    with pytest.raises(ValueError, match="id='the index', or pass id=False"):
        rank(doubled, delta=0.05)
    assert rank(doubled, id="the index", delta=0.05).records()[0]["n"] == 500


def test_a_model_may_be_named_like_an_id_or_by_a_number():
    wide = {"llama_index": [0, 1, 1, 1], "target": [0.5, 0, 0, 1], "seed": [0, 0, 0, 0]}
    assert rank(wide, delta=0.05).names == ("llama_index", "target")
    long = {"model": [0, 1] * 4, "id": list("kkllmmnn"), "loss": [0, 1] * 4}
    assert rank(long, delta=0.05).means.tolist() == [0, 1]


def test_without_an_id_only_intervals_that_part_are_wins(errors):
    long = {"model": np.repeat(list("abcdefgh"), 500), "loss": np.sort(errors).ravel()}
    ranking = rank(long, delta=0.1)
    np.testing.assert_allclose(ranking.upper, clopper_pearson(errors, 0.1 / 16), rtol=1e-9)
    np.testing.assert_array_equal(ranking.beats, ranking.upper[:, None] < ranking.lower)
    assert ranking.more_examples > 500
    with pytest.raises(ValueError, match="pass id="):
        ranking.difference("a", "b")


def test_a_missing_row_is_an_error_or_skipped_or_the_worst():
    long = {"model": list("aab"), "id": [7, 8, 8], "score": [1, 1, 1]}
    with pytest.raises(ValueError, match="'b' has no row for the ID '7': pass missing="):
        rank(long, delta=0.05)
    for missing, row in ("skip", (1, 1)), ("worst", (2, 0.5)):
        ranking = rank(long, delta=0.05, scores=True, missing=missing)
        assert (ranking.records()[1]["n"], ranking.means[1]) == row
        for certificate in ranking.certificates[1][0], ranking.difference(0, 1):
            assert ("counts as the worst" in certificate.note) == (missing == "worst")


def test_sorted_repeats_of_unequal_number_show_no_difference():
    long = {"model": list("abb") * 300, "id": np.arange(900) // 3, "loss": [0.5, 0, 1] * 300}
    ranking = rank(long, delta=0.05)
    assert ranking.difference("b", "a").value > 0 < ranking.difference("a", "b").value


@pytest.mark.parametrize(("ahead", "behind"), [(2, 0), (12, 8), (60, 50)])
def test_the_examples_asked_for_settle_the_top_two_and_far_fewer_do_not(ahead, behind):
    def results(times):
        counts = np.round(np.array([ahead, behind, 1000 - ahead - behind]) * times).astype(int)
        return rank(np.repeat([[0, 1, 0], [1, 0, 0]], counts, 1), delta=0.05)

    times = 1 + results(1).more_examples / 1000
    assert results(1.25 * times).more_examples == 0 < results(0.6 * times).more_examples
    assert rank([[0, 1], [1, 0]], delta=0.05).more_examples is None
    huge = rank([[0, 1e200], [0, 0]], delta=0.05, range=(0, 1e200))
    assert huge.more_examples == rank([[0, 1], [0, 0]], delta=0.05).more_examples


@pytest.mark.parametrize(
    ("results", "setting", "message"),
    [
        ([[0, np.nan]], {}, r"results\[0, 1\] is missing"),
        ([[0, 2]], {}, "within range"),
        (np.zeros((1001, 2)), {}, "at most 1,000 models"),
        ({"a": [0], "b": [0, 1]}, {}, "columns of one length"),
        ({"a": np.array([0, "timeout"], object), "b": [0, 1]}, {}, "holds text"),
        ({"a": [0] * 40 + [1] * 20 + [1 / 3]}, {}, "the mean of the others"),
        ({"model": list("ab"), "x": [0, 1], "y": [0, 1]}, {}, "the one column"),
        ({"a": ["1", "0"], "b": [0, 1]}, {}, "must be an array of real numbers"),
        ({"a": [0]}, {"id": "q"}, "no column 'q'"),
        ([[0]], {"model": "m"}, "need a DataFrame"),
        ([[0]], {"missing": "drop"}, "missing must be"),
        ([[0]], {"scores": "yes"}, "scores must be"),
    ],
)
def test_bad_input_is_named(results, setting, message):
    with pytest.raises(ValueError, match=message):
        rank(results, delta=0.05, **setting)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("binary", "repeats"), [(True, 200), (False, 100)])
def test_all_claims_about_equal_models_hold_together(binary, repeats, rng):
    def fails():
        x = rng.random((4, 200))
        ranking = rank(x < 0.5 if binary else x, delta=0.3)
        return ranking.beats.any() or (ranking.lower > 0.5).any() or (ranking.upper < 0.5).any()

    failures = [fails() for _ in range(repeats)]
    assert any(failures)
    assert within_delta(failures, 0.3)
