"""Logs and policies in JAX arrays are checked and reduced on their devices."""

import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

from jaxbounds import offline
from jaxbounds.offline import _capped
from jaxbounds.selection import _inequalities

N, ARMS = 2000, 4
MAX_BYTES = 1500  # below one byte for each row

pytestmark = pytest.mark.usefixtures("device_path")


@pytest.fixture
def columns(rng):
    contexts = rng.normal(size=(N, 2)).astype(np.float32)
    actions = rng.integers(0, ARMS, N, np.int32)
    rewards = rng.random(N) < np.where((actions == 0) == (contexts[:, 0] > 0), 0.7, 0.2)
    propensities = np.full(N, 1 / ARMS, np.float32)
    return {
        "actions": actions,
        "rewards": rewards,
        "propensities": propensities,
        "contexts": contexts,
    }


@pytest.fixture
def target(rng):
    return rng.dirichlet(np.ones(ARMS), N).astype(np.float32)


def assert_same_certificate(actual, expected, tolerance=1e-9):
    assert actual.value == pytest.approx(expected.value, rel=tolerance)
    assert actual.terms == pytest.approx(expected.terms, rel=tolerance)
    assert (actual.n, actual.method, actual.note) == (expected.n, expected.method, expected.note)


@pytest.mark.gpu
@pytest.mark.exhaustive
def test_evaluate_keeps_the_rows_on_the_device(host_transfers, columns, target, dtype):
    on_device, target_on_device = jax.device_put((columns, target))
    with host_transfers() as transfers:
        value = offline.evaluate(offline.Log(**on_device), target_on_device, delta=0.05)
    assert transfers.byte_count < MAX_BYTES, transfers
    probs = target.astype(float) / target.sum(1, float, keepdims=True)
    ips = (probs[np.arange(N), columns["actions"]] * ARMS * columns["rewards"]).mean()
    assert value.ips == pytest.approx(ips, rel=1e-13)
    expected = offline.evaluate(offline.Log(**columns), target, delta=0.05)
    for ends in zip(value.certificates, expected.certificates, strict=True):
        assert_same_certificate(*ends)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "options",
    [
        {"max_weight": ARMS},
        {"logging": "uniform"},
        {"logging": "iid", "max_weight": ARMS, "reward_model": [0.4, 0.5, 0.5, 0.4], "cap": 3},
    ],
)
def test_evaluate_applies_options_on_the_device(host_transfers, columns, target, request, options):
    expected = offline.evaluate(offline.Log(**columns), target, delta=0.05, **options)
    request.getfixturevalue("compiled")
    request.getfixturevalue("monkeypatch").setattr(_inequalities, "_BLOCK", N)
    log = offline.Log(**jax.device_put(columns))
    with host_transfers() as transfers:
        value = offline.evaluate(log, target, delta=0.05, **options)
    assert transfers.byte_count < MAX_BYTES, transfers
    for ends in zip(value.certificates, expected.certificates, strict=True):
        assert_same_certificate(*ends, tolerance=1e-5)  # that of the root search


@pytest.mark.parametrize("is_sharded", [pytest.param(False, marks=pytest.mark.gpu), True])
@pytest.mark.exhaustive
def test_improvement_keeps_the_rows_on_the_device(host_transfers, mesh_of, columns, is_sharded):
    sharding = NamedSharding(mesh_of(4), PartitionSpec("devices")) if is_sharded else None
    on_device, target = jax.device_put(columns, sharding), [0.1, 0.2, 0.3, 0.4]
    with host_transfers() as transfers:
        gain = offline.improvement(offline.Log(**on_device), target, delta=0.05)
    assert transfers.byte_count < MAX_BYTES, transfers
    assert_same_certificate(gain, offline.improvement(offline.Log(**columns), target, delta=0.05))


@pytest.mark.parametrize("form", [pytest.param("rows", marks=pytest.mark.gpu), "arms", "function"])
@pytest.mark.exhaustive
def test_certify_sums_policies_on_the_device(host_transfers, monkeypatch, rng, columns, form):
    monkeypatch.setattr(_capped, "_BLOCK_CELLS", 300)
    table = rng.dirichlet(np.ones(ARMS), (3, N) if form == "rows" else 3).astype(np.float32)
    on_device, table_on_device = jax.device_put((columns, table))

    def certify(columns, table):
        policies = (lambda _, actions: table[:, actions]) if form == "function" else table
        return offline.certify([0.5, 0.3, 0.2], offline.Log(**columns), policies, delta=0.05)

    with host_transfers() as transfers:
        certificate = certify(on_device, table_on_device)
    # A function's first block is compared on the host with smaller batches.
    assert transfers.byte_count < MAX_BYTES * (3 if form == "function" else 1), transfers
    assert_same_certificate(certificate, certify(columns, table), 1e-12)


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_custom", [False, True])
def test_learn_keeps_the_rows_on_the_device(host_transfers, columns, is_custom):
    key, options = jax.random.key(0), {"delta": 0.05, "num_steps": 20}
    if is_custom:
        options |= {"policy": lambda params, x: x @ params, "params": jnp.zeros((2, ARMS))}
    on_device = jax.device_put(columns)
    with host_transfers() as transfers:
        learnt = offline.learn(key, offline.Log(**on_device), **options)
    assert transfers.byte_count < MAX_BYTES, transfers
    expected = offline.learn(key, offline.Log(**columns), **options)
    assert learnt.certificate.value == pytest.approx(expected.certificate.value, abs=1e-5)
    probs = learnt.probs(on_device["contexts"])
    np.testing.assert_allclose(probs, expected.probs(columns["contexts"]), atol=1e-5, strict=True)


def test_log_copies_a_device_column_when_it_is_accessed(columns):
    log, expected = offline.Log(**jax.device_put(columns)), offline.Log(**columns)
    for name in columns:
        assert type(getattr(log, name)) is np.ndarray
        np.testing.assert_array_equal(getattr(log, name), getattr(expected, name), strict=True)
    assert not log.rewards.flags.writeable
    assert repr(pickle.loads(pickle.dumps(log))) == repr(expected)


@pytest.mark.parametrize(("name", "value"), [("propensities", 0), ("actions", -1)])
def test_log_names_an_invalid_device_row(host_transfers, columns, name, value):
    columns[name][[7, 9]] = value
    on_device = jax.device_put(columns)
    message = re.escape(f"but row 7 has {value} (1 more row does not fit)")
    with host_transfers() as transfers, pytest.raises(ValueError, match=message):
        offline.Log(**on_device)
    assert transfers.byte_count < MAX_BYTES, transfers
