import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxbounds as jb
from tests.neural.problems import KEY

pytestmark = pytest.mark.unoptimised

MODEL, DRAWS = jb.neural.MLP((3, 4, 4, 2)), 20_000
ROW = np.array([1.0, -2, 0.5])


@pytest.fixture
def params(rng):
    shapes = [(3, 4), (4, 4), (4, 2)]
    return [{"weight": rng.normal(size=s), "bias": rng.normal(size=s[1]) + 3} for s in shapes]


def with_drawn_weights(posterior, rng):
    """Runs `ROW` through many networks, in NumPy."""
    outputs = np.tile(ROW, (DRAWS, 1))
    for depth, (mean, std) in enumerate(zip(posterior.mean, posterior.std, strict=True)):
        weight, bias = (
            rng.normal(mean[k], 0 if std[k] is None else std[k], (DRAWS, *mean[k].shape))
            for k in ("weight", "bias")
        )
        outputs = (
            np.einsum("di,dio->do", np.maximum(outputs, 0) if depth else outputs, weight) + bias
        )
    return outputs


def assert_same_law(ours, theirs):
    for direction in [1, 0], [0, 1], [1, -1], [1, 1]:
        assert stats.ks_2samp(np.dot(ours, direction), theirs @ direction).pvalue > 1e-4


def test_drawing_pre_activations_has_the_law_of_drawing_weights(params, dtype, rng):
    std = jax.tree.map(lambda x: rng.uniform(0.1, 1, x.shape), params)
    posterior = jb.Gaussian.around(params, std=std)
    outputs = jax.jit(MODEL.sample_outputs)(KEY, posterior, np.tile(ROW, (DRAWS, 1)))
    assert outputs.dtype == dtype
    assert_same_law(outputs, with_drawn_weights(posterior, rng))
    assert abs(np.corrcoef(outputs[::2, 0], outputs[1::2, 0])[0, 1]) < 0.04


@pytest.mark.parametrize("part", ["weight", "bias"])
@pytest.mark.parametrize("depth", range(3))
@pytest.mark.exhaustive
def test_noise_in_each_leaf_alone_reaches_the_output(depth, part, params, rng):
    std = [
        {k: 1 if (d, k) == (depth, part) else None for k in ("weight", "bias")} for d in range(3)
    ]
    posterior = jb.Gaussian.around(params, std=std)
    ours = np.asarray(MODEL.sample_outputs(KEY, posterior, np.tile(ROW, (DRAWS, 1))), float)
    assert ours.std(0).min() > 0.1
    assert_same_law(ours.round(3), with_drawn_weights(posterior, rng).round(3))


def test_noise_survives_inputs_whose_squares_vanish():
    layer = {"weight": np.array([[1e-2, 0]]), "bias": np.zeros(2)}
    posterior = jb.Gaussian.around([layer], std=[{"weight": 1, "bias": None}])
    outputs = jb.neural.MLP((1, 2)).sample_outputs(KEY, posterior, np.full((DRAWS, 1), 1e-25))
    assert np.std(np.float64(outputs) * 1e25) == pytest.approx(1, abs=0.02)


@pytest.mark.exhaustive
def test_no_activation_hides_an_overflow():
    model = jb.neural.MLP((3, 4, 4, 2), lambda x: jnp.where(x > 0, 1.0, 0))
    outputs = model.sample_outputs(KEY, model.prior(KEY), np.stack([ROW, 1e25 * ROW]))
    assert np.isnan(outputs).tolist() == [[False, False], [True, True]]


def test_a_frozen_last_layer_is_not_zero():
    assert np.all(MODEL.prior(KEY, std=[1, 1, None]).mean[2]["weight"])


def test_one_network_on_images_bytes_and_single_rows(params):
    x = np.array([[200, 0, 17], [3, 255, 9]], np.uint8)
    truth = x
    for depth, layer in enumerate(params):
        truth = (np.maximum(truth, 0) if depth else truth) @ layer["weight"] + layer["bias"]
    np.testing.assert_allclose(MODEL(params, x[:, :, None]), truth, rtol=1e-5)
    np.testing.assert_allclose(jax.vmap(MODEL, (None, 0))(params, x), truth, rtol=1e-5)


def test_gradients_reach_random_leaves_and_stay_finite_at_zero_variance(params):
    posterior = jb.Gaussian.around(params, std=[{"weight": 1, "bias": None}, None, 0.5])
    x = np.outer(np.arange(20), ROW) / 10
    slope = jax.jit(jax.grad(lambda rho: (MODEL.sample_outputs(KEY, rho, x) ** 2).sum()))(posterior)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slope))
    assert all(np.any(leaf) for leaf in jax.tree.leaves(slope.log_std))
    assert not np.any(slope.mean[1]["weight"])


def test_the_prior_scales_with_the_width_and_shares_no_draws_with_the_key():
    prior = jb.neural.MLP((400, 100, 3)).prior(KEY)
    assert prior.mean[0]["weight"].std() == pytest.approx(1 / 20, rel=0.02)
    assert [layer["weight"].max() for layer in prior.std] == pytest.approx([0.025, 0.05])
    assert not np.any(prior.mean[1]["weight"])
    noise = prior.sample(KEY)[0]["weight"] - prior.mean[0]["weight"]
    assert abs(np.corrcoef(noise.ravel(), prior.mean[0]["weight"].ravel())[0, 1]) < 0.02


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: jb.neural.MLP((3,)), "sizes must have 2 or more"),
        (lambda p: jb.neural.MLP((3, 0)), r"sizes\[1\] is 0"),
        (lambda p: jb.neural.MLP((3, 2), "relu"), "activation must be a function"),
        (lambda p: MODEL(p, np.ones((2, 4))), "x must have 3 features"),
        (lambda p: MODEL(p, [[0, 1, np.nan]]), r"x\[0, 2\] is nan"),
        (lambda p: MODEL(p[1:], ROW), "params must have the shapes"),
        (lambda p: MODEL.sample_outputs(KEY, p, ROW), "posterior must be a Gaussian"),
        (lambda p: MODEL.sample_outputs(KEY, MODEL.prior(KEY), np.ones((2, 5, 3))), "one input"),
        (lambda p: MODEL.sample_outputs(KEY, MODEL.prior(KEY, std=1e-25), ROW), "between -27"),
    ],
)
def test_bad_input(call, message, params):
    with pytest.raises(ValueError, match=message):
        call(params)


def test_bounded_cross_entropy(dtype, rng):
    logits, labels = rng.normal(size=(6, 3)) * 8, np.array([0, 1, 2, 0, 1, 2])
    p = special.softmax(logits, 1)[np.arange(6), labels]
    value = jb.neural.bounded_cross_entropy(logits, labels, floor=0.01)
    np.testing.assert_allclose(value, np.log(0.01 + 0.99 * p) / np.log(0.01), atol=1e-6)
    assert value.dtype == dtype
    assert jax.grad(jb.neural.bounded_cross_entropy)(jnp.array([12.0, 0]), 1)[1] < 0
    assert np.isnan(jax.jit(jb.neural.bounded_cross_entropy)(logits, labels + 1)[2])
    with pytest.raises(ValueError, match=r"below the number of logits, but labels\[2\] is 3"):
        jb.neural.bounded_cross_entropy(logits, labels + 1)
