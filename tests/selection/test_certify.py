import itertools
import re
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbounds as jb
from jaxbounds.selection import certify
from tests.optional import pd
from tests.oracles import scipy_kl_upper

N = 200


@pytest.fixture
def errors(rng):
    return rng.random((3, N)) < [[0.3], [0.1], [0.2]]


def test_every_claim_takes_its_share_of_delta(errors):
    selection = certify(errors, delta=0.05, differences=True, method="kl")
    truths = [scipy_kl_upper(risk, np.log(2 * 3 / 0.05) / N) for risk in errors.mean(1)]
    assert (selection.bounds >= truths).all()
    np.testing.assert_allclose(selection.bounds, truths, rtol=1e-12)
    np.testing.assert_array_equal(selection.risks, errors.mean(1))
    assert selection.best == 1
    assert selection.certificate == selection.certificates[1]
    assert selection.certificate.delta_spent == {"models": 0.025, "differences": 0.025}
    assert "the risk of model 1 is at most" in str(selection)

    budget = np.log(2 * 2 * 3 * 2 / 0.05) / N  # kinds of claim, segments and ordered pairs
    worse, better = (errors[1] > errors[0]).mean(), (errors[1] < errors[0]).mean()
    difference = selection.difference(1, 0)
    truth = scipy_kl_upper(worse, budget) + scipy_kl_upper(1 - better, budget) - 1
    assert 0 <= difference.value - truth < 1e-12
    assert difference.range == (-1, 1)
    assert jb.Certificate.from_json(difference.to_json()) == difference


@pytest.mark.exhaustive
def test_without_differences_the_models_get_all_of_delta(errors):
    selection = certify(errors, delta=0.05, method="binomial")
    counts = errors.sum(1)
    np.testing.assert_allclose(selection.bounds, stats.beta.isf(0.05 / 3, counts + 1, N - counts))
    with pytest.raises(ValueError, match="differences=True"):
        selection.difference(0, 1)
    assert certify(errors[0], delta=0.05).certificate.delta_spent == {"models": 0.05}


@pytest.mark.parametrize("method", ["gaffke", "kl", "binomial", "empirical_bernstein"])
@pytest.mark.exhaustive
def test_scores_in_a_range_mirror_losses(method, errors):
    losses = certify(errors, delta=0.05, differences=True, method=method)
    scores = certify(
        5 - 4 * errors, delta=0.05, differences=True, method=method, range=(1, 5), side="lower"
    )
    np.testing.assert_allclose(scores.bounds, 5 - 4 * losses.bounds, rtol=1e-12)
    assert scores.best == losses.best
    assert scores.difference(1, 2).value == pytest.approx(-4 * losses.difference(1, 2).value)
    assert "the mean score of model 1 is at least" in str(scores)


@pytest.mark.exhaustive
def test_pairing_separates_models_that_their_own_bounds_cannot(rng):
    shared = rng.uniform(0, 0.9, 5000)
    selection = certify(
        [shared, shared + 0.01], delta=0.05, differences=True, method="empirical_bernstein"
    )
    assert selection.bounds[0] > selection.risks[1]
    assert selection.difference(0, 1).value == pytest.approx(-0.01 + 14 / 3 * np.log(160) / 4999)


@pytest.mark.parametrize("biases", [(0.5, 0.5), (0.1, 0.25), (0.02, 0.9)])
@pytest.mark.exhaustive
def test_all_claims_hold_together(biases):
    """Enumerates every sample of two independent models."""
    n, delta, failure, (p, q) = 7, 0.6, 0, biases
    kinds = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])
    chances = [(1 - p) * (1 - q), (1 - p) * q, p * (1 - q), p * q]
    for draws in itertools.combinations_with_replacement(range(4), n):
        selection = certify(kinds[:, draws], delta=delta, differences=True, method="binomial")
        claims = [*selection.bounds, *(selection.difference(i, 1 - i).value for i in (0, 1))]
        if (np.array(claims) < [p, q, p - q, q - p]).any():
            failure += stats.multinomial.pmf(np.bincount(draws, minlength=4), n, chances)
    assert 0 < failure <= delta


@pytest.mark.parametrize(
    "label",
    [
        lambda ids: ids,
        lambda ids: [f"question {i}" for i in ids],
        lambda ids: [(i // 2, i % 2) for i in ids],
        lambda ids: [str(i // 2) if i % 2 else i // 2 for i in ids.tolist()],
        lambda ids: pd.Series(ids.astype(str), dtype="category"),
        jnp.array,
    ],
)
def test_groups_are_averaged_and_counted(label, rng):
    ids = rng.permutation(np.repeat(np.arange(N), rng.integers(1, 6, N)))
    losses = rng.random((3, len(ids)))
    averages = pd.DataFrame(losses.T).groupby(ids).mean().T
    grouped, expected = (
        certify(losses, delta=0.05, differences=True, groups=label(ids)),
        certify(averages, delta=0.05, differences=True),
    )
    np.testing.assert_allclose(grouped.bounds, expected.bounds, rtol=1e-12)
    assert grouped.difference(0, 2).value == pytest.approx(expected.difference(0, 2).value)
    assert grouped.certificate.n == N
    assert f"n counts groups, of {len(ids)} examples" in str(grouped)


def test_float32_losses_are_rounded_outward(rng):
    losses = rng.uniform(0, 0.1, (3, N))
    losses[0] = 0.1  # which float32 rounds out of the range
    setting = {"delta": 0.05, "range": (0, 0.1)}
    wide, narrow = (
        certify(losses, differences=True, **setting),
        certify(jnp.array(losses), differences=True, **setting),
    )
    assert (narrow.bounds >= wide.bounds).all()
    assert 0 <= narrow.difference(1, 2).value - wide.difference(1, 2).value < 1e-6
    assert narrow.certificates[0].vacuous


def test_a_table_of_many_blocks(rng):
    errors = rng.random((3, 600_000)) < [[0.3], [0.1], [0.2]]
    truths = [scipy_kl_upper(risk, np.log(6 / 0.05) / 600_000) for risk in errors.mean(1)]
    np.testing.assert_allclose(
        certify(errors, delta=0.05, differences=True, method="kl").bounds, truths, rtol=1e-12
    )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3, 900_001), (70_001, 3), (130, 1100)])
@pytest.mark.exhaustive
def test_every_entry_is_summed_checked_and_kept_however_it_is_stored(shape, order, rng):
    losses = np.asarray(rng.uniform(-1, 1, shape), order=order)
    losses[:, : shape[1] // 2] **= 2
    setting = {"delta": 0.05, "range": (-1, 1), "method": "kl"}
    found, means = jb.selection.certify(losses, differences=True, **setting), losses.mean(1)
    np.testing.assert_allclose(found.risks, means, atol=1e-13)
    for bad in np.nan, -1.5, 1.5:
        losses[-1, -1] = bad
        with pytest.raises(ValueError, match=rf"losses\[{shape[0] - 1}, {shape[1] - 1}\] is {bad}"):
            jb.selection.certify(losses, differences=True, **setting)
    gap = found.difference(shape[0] - 1, 0).terms["empirical_difference"]
    assert gap == pytest.approx(means[-1] - means[0], abs=1e-13)


@pytest.mark.exhaustive
def test_a_wide_table_of_few_groups_is_converted_a_block_at_a_time(rng):
    losses, groups = rng.random((100, 100_000)) < 0.3, np.arange(100_000) % 20
    tracemalloc.start()
    try:
        certify(losses, delta=0.05, groups=groups, differences=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * losses.size, "that is as much as the whole table in float64"


def test_later_changes_to_the_losses_change_nothing(errors):
    selection = certify(errors, delta=0.05, differences=True)
    before = selection.difference(0, 1)
    errors[:] = False
    assert selection.difference(0, 1) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"losses": [[0, 1], [0, np.nan]]}, "within range [0.0, 1.0], but losses[1, 1] is nan"),
        ({"losses": np.array([[0, 2]])}, "losses[0, 1] is 2"),
        ({"losses": [[]]}, "losses must have shape [models, examples]"),
        ({"losses": np.zeros((2, 2, 2))}, "losses must have shape"),
        ({"losses": [["0", "1"]]}, "losses must be an array of real numbers"),
        ({"delta": 5}, "delta must be strictly between 0 and 1"),
        ({"range": (1, 0)}, "range must be a finite pair"),
        ({"method": "best"}, "method must be 'gaffke', 'kl', 'binomial', 'empirical_bernstein' or"),
        ({"side": "both"}, "side must be 'upper' or 'lower'"),
        ({"losses": [[0, 1], [1, 0.5]], "method": "binomial"}, "losses[1, 1] is 0.5"),
        ({"method": "binomial", "groups": [0, 1]}, "cannot take groups"),
        ({"method": "empirical_bernstein", "groups": [0, 0]}, "two or more"),
        ({"groups": [0]}, "a label for each of the 2 examples"),
        ({"groups": ["a", None]}, "groups[1] is None"),
        ({"groups": np.array([np.nan, 1])}, "groups[0] is nan"),
        ({"groups": pd.Series(["a", pd.NA], dtype="string")}, "no missing label"),
        ({"groups": [[0], [1]]}, "hashable"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        certify(**{"losses": [[0, 1], [1, 1]], "delta": 0.05} | arguments)


@pytest.mark.parametrize("pair", [(0, 0), (0, 3), (-1, 0), (0.5, 1)])
def test_a_bad_pair_is_refused(pair, errors):
    with pytest.raises(ValueError, match=r"(first|second) must be"):
        certify(errors, delta=0.05, differences=True).difference(*pair)


def test_it_is_refused_under_jit(errors):
    with pytest.raises(ValueError, match="cannot be made under jit"):
        jax.jit(lambda x: certify(x, delta=0.05).bounds)(errors)
