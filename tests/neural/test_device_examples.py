"""Examples and parameters in JAX arrays stay on their devices."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import jaxbounds as jb
from jaxbounds import neural

N, FEATURES = 200, 200
DATA_BYTES = 4 * N * FEATURES
TRAINING = {"delta": 0.05, "num_steps": 3, "batch_size": 20, "num_draws": N}


@pytest.fixture
def data(rng):
    x = rng.normal(size=(N, FEATURES)).astype(np.float32)
    return x, (x[:, 0] > 0).astype(np.int32)


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def model():
    return neural.MLP((FEATURES, 2))


@pytest.mark.gpu
@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.exhaustive
def test_certify_keeps_examples_on_the_device(
    host_transfers, mesh_of, key, model, data, is_sharded
):
    prior, data = model.prior(key), tuple(np.concatenate([x, x[::-1], x]) for x in data)
    options = {"prior": prior, "delta": 0.05, "num_draws": N}
    sharding = NamedSharding(mesh_of(4), PartitionSpec("devices")) if is_sharded else None
    on_device = jax.device_put(data, sharding)
    with host_transfers() as transfers:
        certificate = neural.certify(key, model, prior, on_device, **options)
    assert transfers.byte_count < DATA_BYTES / 4, transfers
    assert certificate == neural.certify(key, model, prior, data, **options)


def test_certify_names_an_invalid_device_example(key, model, data):
    x, prior = jnp.asarray(data[0]).at[3, 5].set(np.inf), model.prior(key)
    with pytest.raises(ValueError, match=r"x\[3, 5\] is inf"):
        neural.certify(key, model, prior, (x, data[1]), prior=prior, delta=0.05)


@pytest.mark.gpu
@pytest.mark.exhaustive
def test_certify_computes_the_kl_on_the_device(host_transfers, rng, key, dtype):
    size = 50_000
    means, log_stds = rng.normal(0, 0.01, (2, 2, size)).astype(dtype)
    prior, posterior = map(jb.Gaussian, means, log_stds)
    sample = np.zeros((2, 1)), np.zeros(2)
    options = {"prior": prior, "delta": 0.05, "loss": lambda outputs, y: outputs > 0}

    def model(params, x):
        return x * params[0]

    with host_transfers() as transfers:
        kl = neural.certify(key, model, posterior, sample, num_draws=2, **options).terms["kl"]
        draw = neural.certify_draw(key, model, posterior, sample, **options)
    assert transfers.byte_count < 2000, transfers
    means, stds = means.astype(np.longdouble), np.exp(log_stds.astype(np.longdouble))
    squares = (stds[1] ** 2 + (means[1] - means[0]) ** 2) / stds[0] ** 2
    expected = (np.log(stds[0] / stds[1]) + (squares - 1) / 2).sum()
    assert expected <= kl <= expected * (1 + 1e-9)
    log_densities = -np.log(stds) - ((np.asarray(draw.params) - means) / stds) ** 2 / 2
    log_ratio = (log_densities[1] - log_densities[0]).sum()
    assert log_ratio <= draw.certificate.terms["log_ratio"] <= log_ratio + 1e-7


def test_certify_counts_subnormal_means_in_the_kl(key):
    size, shift, log_std = 50_000, np.float32(1e-39), -85.0
    prior, posterior = (jb.Gaussian(np.full(size, x, np.float32), log_std) for x in (0, shift))
    sample, options = (np.zeros((1, 1)), np.zeros(1)), {"delta": 0.05, "loss": lambda x, y: y}
    certificate = neural.certify(key, lambda _, x: x, posterior, sample, prior=prior, **options)
    assert certificate.terms["kl"] == pytest.approx(
        size * (float(shift) / math.exp(log_std)) ** 2 / 2
    )


@pytest.mark.gpu
@pytest.mark.exhaustive
def test_minimize_keeps_examples_on_the_device(host_transfers, device_path, key, model, data):
    prior, on_device = model.prior(key), jax.device_put(data)
    options = TRAINING | {"prior_share": 0.5, "preprocess": neural.standardise}
    with host_transfers() as transfers:
        fit = neural.minimize(key, model, prior, on_device, **options)
        draw = neural.certify_draw(key, model, fit, on_device, delta=0.05)
    assert transfers.byte_count < DATA_BYTES / 4, transfers
    expected = neural.minimize(key, model, prior, data, **options)
    np.testing.assert_allclose(fit.preprocess.scale, expected.preprocess.scale, rtol=1e-13)
    assert fit.certificate.value == pytest.approx(expected.certificate.value, rel=1e-4)
    assert neural.certify_draw(key, model, fit, data, delta=0.05).certificate == draw.certificate
    x, y = on_device
    for changed in x.at[fit.rows[7], 9].add(1e-3), x.at[fit.rows[:2]].set(x[fit.rows[1::-1]]):
        with pytest.raises(ValueError, match="the examples that the fit was given"):
            neural.certify_draw(key, model, fit, (changed, y), delta=0.05)


@pytest.mark.exhaustive
def test_recursive_keeps_examples_on_the_device(host_transfers, device_path, key, model, data):
    prior, options = model.prior(key), TRAINING | {"sizes": [100, 100]}
    on_device = jax.device_put(data)
    with host_transfers() as transfers:
        fit = neural.recursive(key, model, prior, on_device, **options)
    assert transfers.byte_count < DATA_BYTES / 4, transfers
    expected = neural.recursive(key, model, prior, data, **options)
    assert fit.certificate.value == pytest.approx(expected.certificate.value, rel=1e-9)
    assert fit.stages[-1].kl == pytest.approx(expected.stages[-1].kl, rel=1e-9)
