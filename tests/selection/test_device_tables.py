"""Tables in JAX arrays are checked and reduced on their devices."""

import math
import re
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from scipy import stats

import jaxbounds as jb
from jaxbounds._inputs import device_arrays
from jaxbounds.selection import certify

N = 20_000
MAX_BYTES = 1500  # far below one row of booleans


def draw_errors(rng):
    return rng.random((4, N)) < np.array([[0.2], [0.1], [0.15], [0.3]])


def assert_same_certificates(actual, expected, tolerance=1e-11):
    np.testing.assert_allclose(actual.risks, expected.risks, rtol=1e-13)
    np.testing.assert_allclose(actual.bounds, expected.bounds, rtol=tolerance)
    assert actual.certificate.n == expected.certificate.n


def assert_same_difference(actual, expected):
    assert actual.value == pytest.approx(expected.value, rel=1e-9)
    assert actual.terms == pytest.approx(expected.terms, abs=1e-14)
    assert actual.n == expected.n


@pytest.mark.gpu
@pytest.mark.parametrize("array_dtype", ["bool", "int8", "bfloat16", "float32"])
def test_certify_counts_errors_on_the_device(host_transfers, rng, array_dtype):
    errors = draw_errors(rng)
    on_device = jnp.asarray(errors, array_dtype)
    with host_transfers() as transfers:
        selection = certify(on_device, delta=0.05, differences=True)
        difference = selection.difference(1, 0)
    assert transfers.byte_count < MAX_BYTES, transfers
    counts = errors.sum(1)
    exact = stats.beta.isf(0.05 / 8, counts + 1, N - counts)
    np.testing.assert_array_equal(selection.risks, counts / N)
    assert (exact <= selection.bounds).all()
    np.testing.assert_allclose(selection.bounds, exact, rtol=1e-11)
    assert_same_difference(
        difference, certify(np.asarray(on_device), delta=0.05, differences=True).difference(1, 0)
    )


@pytest.mark.gpu
@pytest.mark.exhaustive
def test_certify_bounds_many_models_on_the_device(rng, compiled):
    errors = rng.random((100, 1000)) < np.linspace(0, 0.9, 100)[:, None]
    bounds, counts = (
        certify(jnp.asarray(errors), delta=0.05, differences=True).bounds,
        errors.sum(1),
    )
    exact = stats.beta.isf(0.05 / 200, counts + 1, 1000 - counts)
    assert (exact <= bounds).all()
    np.testing.assert_allclose(bounds, exact, rtol=1e-11)


@pytest.mark.gpu
@pytest.mark.parametrize("limits", [(0, 1), (-3e7, 5e7)])
def test_certify_sums_real_losses_to_float64_accuracy(host_transfers, rng, dtype, limits):
    losses = (limits[0] + np.ptp(limits) * rng.beta(0.3, 0.5, (2, N))).astype(dtype)
    losses[1] *= 1e-12
    on_device = jnp.asarray(losses)
    with host_transfers() as transfers:
        selection = certify(on_device, delta=0.05, method="kl", range=limits)
    assert transfers.byte_count < MAX_BYTES, transfers
    for row, risk in zip(losses.astype(np.float64), selection.risks, strict=True):
        error = abs(Fraction(risk) - Fraction(math.fsum(row)) / N)
        assert error <= 64 * math.ulp(1) * abs(row).mean()
    assert_same_certificates(selection, certify(losses, delta=0.05, method="kl", range=limits))


@pytest.mark.parametrize(
    "method",
    [
        pytest.param("gaffke", marks=[pytest.mark.gpu, pytest.mark.exhaustive]),
        pytest.param("betting", marks=pytest.mark.exhaustive),
        "empirical_bernstein",
        pytest.param("kl", marks=pytest.mark.exhaustive),
    ],
)
def test_certify_applies_a_bound_to_rows_on_the_device(host_transfers, rng, request, method):
    losses = rng.beta(2, 5, (2, 2 * N)).astype(np.float32)
    expected, on_device = (
        certify(losses, delta=0.05, differences=True, method=method),
        jnp.asarray(losses),
    )
    expected_difference = expected.difference(0, 1)
    request.getfixturevalue("compiled")
    with host_transfers() as transfers:
        selection = certify(on_device, delta=0.05, differences=True, method=method)
        difference = selection.difference(0, 1)
    assert transfers.byte_count < MAX_BYTES, transfers
    assert_same_certificates(selection, expected, 1e-9)
    assert difference.value == pytest.approx(expected_difference.value, abs=1e-9)


@pytest.mark.parametrize("has_groups", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("side", ["upper", "lower"])
def test_certify_applies_masks_and_groups_on_the_device(host_transfers, rng, has_groups, side):
    mask = rng.random((4, N)) < 0.7
    losses = np.where(mask, 1 + 2 * draw_errors(rng), np.nan).astype(np.float32)
    groups = rng.integers(0, 50, N) if has_groups else None
    options = {"delta": 0.05, "range": (1, 3), "side": side, "groups": groups}
    on_device = jnp.asarray(losses), jnp.asarray(mask)
    with host_transfers() as transfers:
        selection = certify(on_device[0], mask=on_device[1], differences=True, **options)
        difference = selection.difference(3, 1)
    assert transfers.byte_count < N, transfers
    expected = certify(losses, mask=mask, differences=True, **options)
    assert_same_certificates(selection, expected)
    assert_same_difference(difference, expected.difference(3, 1))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("spec", [("devices", None), (None, "devices")])
def test_certify_reduces_shards(host_transfers, rng, axis_type, spec):
    mesh = Mesh(np.array(jax.devices("cpu")), ("devices",), (axis_type,))
    losses = draw_errors(rng).astype(np.float32)
    sharded = jax.device_put(losses, NamedSharding(mesh, PartitionSpec(*spec)))
    with jax.set_mesh(mesh), host_transfers() as transfers:
        selection = certify(sharded, delta=0.05, differences=True)
        difference = selection.difference(1, 2)
    assert transfers.byte_count < MAX_BYTES, transfers
    expected = certify(losses, delta=0.05, differences=True)
    np.testing.assert_array_equal(selection.bounds, expected.bounds)
    assert difference == expected.difference(1, 2)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (np.nan, {}, "within range [0.0, 1.0], but losses[2, 77] is nan"),
        (np.inf, {}, "losses[2, 77] is inf"),
        (-0.5, {}, "losses[2, 77] is -0.5"),
        (0.5, {"method": "binomial"}, "for method 'binomial', but losses[2, 77] is 0.5"),
    ],
)
def test_certify_names_an_invalid_device_loss(host_transfers, value, options, message):
    losses = jnp.zeros((4, N)).at[2, 77].set(value)
    with host_transfers() as transfers, pytest.raises(ValueError, match=re.escape(message)):
        certify(losses, delta=0.05, **options)
    assert transfers.byte_count < MAX_BYTES, transfers


def test_certify_rejects_booleans_outside_the_range():
    errors = jnp.ones((4, N), bool).at[3, 5].set(False)
    with pytest.raises(ValueError, match=re.escape("losses[3, 5] is 0.0")):
        certify(errors, delta=0.05, range=(0.5, 1))


def test_certify_counts_subnormal_losses():
    losses = np.full(2 * N, 1e-40, np.float32)
    selection = certify(jnp.asarray(losses), delta=0.05, range=(0, 1e-39), method="kl")
    assert selection.bounds[0] > selection.risks[0] == pytest.approx(float(losses[0]), abs=0)


def test_other_certifiers_accept_device_tables(host_transfers, rng):
    errors = np.tile(draw_errors(rng), 4)
    subgroups, key = np.arange(4 * N) % 2, jax.random.key(0)

    def certify_all(x):
        parts = jb.selection.certify_subgroups(x, subgroups, delta=0.05)
        return [
            *(part.certificate for part in parts.values()),
            jb.selection.select_then_test(key, x, delta=0.05).certificate,
            jb.selection.draw_from_best(key, x, k=2, delta=0.05).certificate,
            jb.selection.threshold([1, 2, 3, 4], x, risk=0.25, delta=0.05).certificate,
        ]

    on_device = jnp.asarray(errors)
    with host_transfers() as transfers:
        certificates = certify_all(on_device)
    assert transfers.byte_count < MAX_BYTES, transfers
    assert certificates == certify_all(errors)


@pytest.mark.parametrize("scores", [False, True])
def test_rank_compares_errors_on_the_device(host_transfers, rng, scores):
    errors = draw_errors(rng)
    errors[2] = np.roll(errors[1], 1)
    on_device = jnp.asarray(errors)
    with host_transfers() as transfers:
        ranking = jb.selection.rank(on_device, delta=0.05, scores=scores)
    assert transfers.byte_count < MAX_BYTES, transfers
    expected = jb.selection.rank(errors, delta=0.05, scores=scores)
    ranks = [[2, 2], [3, 4], [3, 4], [1, 1]] if scores else [[3, 3], [1, 2], [1, 2], [4, 4]]
    assert ranking.ranks.tolist() == ranks
    assert ranking.certificates == expected.certificates
    assert ranking.more_examples == expected.more_examples


@pytest.mark.exhaustive
def test_rank_accepts_real_device_losses(rng):
    losses = rng.uniform(0.1, 0.8, N) + rng.normal([[0], [0], [0.0005], [0.01]], 0.01, (4, N))
    losses = losses.astype(np.float32)
    ranking, expected = (jb.selection.rank(x, delta=0.05) for x in (jnp.asarray(losses), losses))
    assert ranking.beats[:3, 3].all()
    np.testing.assert_array_equal(ranking.beats, expected.beats)
    np.testing.assert_allclose(ranking.upper, expected.upper, rtol=1e-11)


def test_certify_copies_a_table_from_a_tpu(host_transfers, monkeypatch, rng):
    monkeypatch.setattr(device_arrays, "_get_platform", lambda x: "tpu")
    errors = draw_errors(rng)
    on_device = jnp.asarray(errors)
    with host_transfers() as transfers:
        selection = certify(on_device, delta=0.05)
    assert transfers.byte_count >= errors.nbytes
    np.testing.assert_array_equal(selection.bounds, certify(errors, delta=0.05).bounds)
