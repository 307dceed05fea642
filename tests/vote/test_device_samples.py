"""Predictions in JAX arrays are checked and counted on their devices."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxbounds import vote
from jaxbounds.vote import _tallies

M, N = 4, 40_000
MAX_BYTES = 2000  # far below one voter's predictions
WEIGHTS = np.array([0.4, 0.3, 0.2, 0.1])


def draw_sample(rng, num_classes=2):
    labels = rng.integers(0, num_classes, N)
    guesses = rng.integers(0, num_classes, (M, N))
    return np.where(rng.random((M, N)) < 0.4, guesses, labels), labels


def assert_counts_match(stats, predictions, labels, mask):
    errors = ((predictions != labels) & mask).astype(int)
    overlap = mask.astype(int) @ mask.T
    np.testing.assert_array_equal(stats.num_errors, errors.sum(1))
    assert stats.min_overlap == overlap.min()
    expected = WEIGHTS @ (errors @ errors.T / overlap) @ WEIGHTS
    terms = vote.certify(stats, WEIGHTS, delta=0.05).terms
    assert terms["tandem_risk"] == pytest.approx(expected, rel=1e-13)


@pytest.mark.gpu
@pytest.mark.parametrize(("array_dtype", "num_classes"), [("int8", 2), ("float32", 3)])
@pytest.mark.parametrize("has_mask", [False, True])
def test_statistics_counts_on_the_device(
    host_transfers, monkeypatch, rng, array_dtype, num_classes, has_mask
):
    for name in "_CPU_BLOCK", "_ACCELERATOR_BLOCK":
        monkeypatch.setattr(_tallies, name, M * N // 2)
    predictions, labels = draw_sample(rng, num_classes)
    mask = rng.random((M, N)) < (0.6 if has_mask else 1)
    arrays = [jnp.asarray(x, array_dtype) for x in (predictions, labels, mask)]
    with host_transfers() as transfers:
        stats = vote.statistics(*arrays[:2], mask=arrays[2] if has_mask else None)
    assert transfers.byte_count < MAX_BYTES, transfers
    assert stats.binary == (num_classes == 2)
    assert_counts_match(stats, predictions, labels, mask)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_statistics_counts_shards(host_transfers, rng, axis_type):
    mesh = Mesh(np.array(jax.devices("cpu")), ("devices",), (axis_type,))
    predictions, labels = draw_sample(rng)
    mask = rng.random((M, N)) < 0.6
    columns = NamedSharding(mesh, PartitionSpec(None, "devices"))
    sharded, sharded_mask = jax.device_put((predictions, mask), columns)
    with host_transfers() as transfers:
        stats = vote.statistics(sharded, labels, mask=sharded_mask, unlabelled=sharded)
    assert transfers.byte_count < MAX_BYTES, transfers
    assert_counts_match(stats, predictions, labels, mask)
    expected = vote.statistics(predictions, labels, mask=mask, unlabelled=predictions)
    assert stats.disagreement(WEIGHTS) == expected.disagreement(WEIGHTS)
    assert (stats + expected).min_overlap == 2 * stats.min_overlap


@pytest.mark.gpu
@pytest.mark.exhaustive
def test_certify_reduces_the_errors_of_many_voters_on_the_device(host_transfers, rng, request):
    errors = rng.random((100, 500)) < 0.1
    expected = vote.certify(vote.statistics(errors, np.zeros(500, bool)), delta=0.05)
    request.getfixturevalue("compiled")
    on_device = jnp.asarray(errors)
    with host_transfers() as transfers:
        certificate = vote.certify(vote.statistics(on_device, np.zeros(500, bool)), delta=0.05)
    assert transfers.byte_count < MAX_BYTES, transfers
    assert certificate.value == pytest.approx(expected.value, rel=1e-12)


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "but predictions[2, 77] is nan"), (0.25, "not scores, but holds 0.25")],
)
def test_statistics_names_an_invalid_device_prediction(host_transfers, value, message):
    predictions, labels = jnp.zeros((M, N)).at[2, 77].set(value), jnp.zeros(N, int)
    with host_transfers() as transfers, pytest.raises(ValueError, match=re.escape(message)):
        vote.statistics(predictions, labels)
    assert transfers.byte_count < MAX_BYTES, transfers


def test_statistics_finds_a_third_class_in_one_cell():
    predictions = jnp.zeros((M, N), int).at[3, -1].set(2)
    assert not vote.statistics(predictions, jnp.ones(N, int)).binary


def test_statistics_compares_large_integers_with_floats_exactly():
    stats = vote.statistics(jnp.full((M, N), 2.0**24), np.full(N, 2**24 + 1))
    np.testing.assert_array_equal(stats.num_errors, N)


@pytest.mark.gpu
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_predict_breaks_ties_as_on_the_host(host_transfers, rng, weights):
    predictions = rng.integers(-1, 3, (M, N), np.int8)
    on_device = jnp.asarray(predictions)
    with host_transfers() as transfers:
        winners = vote.predict(on_device, weights)
    assert transfers.byte_count < N + MAX_BYTES, transfers
    np.testing.assert_array_equal(winners, vote.predict(predictions, weights), strict=True)


@pytest.mark.gpu
@pytest.mark.exhaustive
def test_select_and_compare_keep_predictions_on_the_device(host_transfers, device_path, rng):
    sample = draw_sample(rng, 3)

    def certify_both(predictions, labels):
        stats, bounds = vote.statistics(predictions, labels), [vote.tandem_upper]
        test = predictions, labels
        comparison = vote.compare(stats, WEIGHTS, delta=0.05, bounds=bounds, test=test)
        return vote.select(predictions, labels, delta=0.05), comparison

    on_device = jax.device_put(sample)
    with host_transfers() as transfers:
        selected, comparison = certify_both(*on_device)
    assert transfers.byte_count < N // 4, transfers
    expected, expected_comparison = certify_both(*sample)
    assert comparison.test_errors == expected_comparison.test_errors
    for name, certificate in expected.certificates.items():
        assert selected.certificates[name].value == certificate.value
        assert selected.certificates[name].terms == pytest.approx(certificate.terms, rel=1e-12)
