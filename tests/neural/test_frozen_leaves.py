"""A certificate covers the model with the caller's own frozen weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb

pytestmark = pytest.mark.unoptimised
KEY = jax.random.key(0)


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn", "float32"])
def test_around_keeps_frozen_leaf(name):
    frozen = jnp.asarray(np.array([0.5, -3], jnp.dtype(name)))
    params = {"frozen": frozen, "host": np.asarray(frozen), "random": np.asarray(frozen)}
    prior = jb.Gaussian.around(params, std={"frozen": None, "host": None, "random": 1})
    drawn = prior.sample(KEY)
    assert prior.mean["frozen"] is frozen
    assert drawn["frozen"].unsafe_buffer_pointer() == frozen.unsafe_buffer_pointer()
    assert [x.dtype for x in drawn.values()] == [frozen.dtype, frozen.dtype, np.float32]
    assert prior.kl(prior) == 0
    assert prior.log_prob(prior.mean) == pytest.approx(-np.log(2 * np.pi))


def test_around_rejects_frozen_nan():
    with pytest.raises(ValueError, match=r"mean\[0\] must be finite"):
        jb.Gaussian.around([jnp.bfloat16(np.nan), 1.0], std=[None, 1])


@pytest.mark.exhaustive
def test_certifiers_cover_model_with_bfloat16_weights():
    def model(params, x):
        rounded = x.astype(params["scale"].dtype) * params["scale"]
        return jnp.c_[0 * x, 1e4 * (rounded - 1) - 5] + params["bias"]

    # In bfloat16, 1.001 is 1, so a third of the rows are misclassified. In float32, none is.
    x = np.tile(np.float32([0.5, 1.001, 2]), 200)[:, None]
    data, params = (x, x[:, 0] > 1), {"scale": jnp.ones(1, jnp.bfloat16), "bias": jnp.zeros(2)}
    assert np.mean(model(params, jnp.asarray(x)).argmax(1) != data[1]) == pytest.approx(1 / 3)
    prior = jb.Gaussian.around(params, std={"scale": None, "bias": 0.01})
    fit = jb.neural.minimize(KEY, model, prior, data, delta=0.05, num_steps=1)
    drawn = jb.neural.certify_draw(KEY, model, fit, data, delta=0.05)
    assert fit.posterior.mean["scale"] is params["scale"]
    assert drawn.params["scale"].dtype == jnp.bfloat16
    for certificate in fit.certificate, drawn.certificate:
        assert certificate.terms["empirical_risk"] == pytest.approx(1 / 3)


@pytest.mark.exhaustive
def test_certify_covers_mlp_with_bfloat16_layer():
    model, x = jb.neural.MLP((1, 1, 2)), np.full((50, 1), 1, np.float32)
    # 1 + 2⁻⁹ is 1 in bfloat16.
    first = {"weight": jnp.ones((1, 1), jnp.bfloat16), "bias": jnp.full(1, 2**-9, jnp.bfloat16)}
    last = {"weight": jnp.array([[0, 1024.0]]), "bias": jnp.array([0, -1025.0])}
    prior = jb.Gaussian.around([first, last], std=[None, 1e-4])
    risk = np.mean(jax.jit(model)(prior.sample(KEY), x).argmax(1) != 1)
    certificate = jb.neural.certify(KEY, model, prior, (x, x[:, 0]), prior=prior, delta=0.05)
    assert certificate.terms["empirical_risk"] == risk == 1
