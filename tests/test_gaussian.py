import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import jaxbounds as jb
from tests.oracles import exact, mp

pytestmark = pytest.mark.unoptimised

KEY = jax.random.key(0)


def test_reference_values(x64):
    kl = jb.Gaussian.around(0.0, std=1).kl(jb.Gaussian.around(1.0, std=2))
    assert kl == pytest.approx(0.4431471805599453, rel=1e-15)
    posterior = jb.Gaussian.around(np.array([0.1, 0.2]), std=[0.1, 0.2])
    assert posterior.kl(jb.Gaussian.around(np.zeros(2), std=1)) == pytest.approx(2.9620230054281462)


@pytest.mark.parametrize("distance", [1e-5, 1e-2, 3])
@pytest.mark.gpu
def test_kl_keeps_its_relative_accuracy(distance, dtype, rng):
    prior = rng.normal(size=(2, 50)).astype(dtype)
    posterior = (prior + distance * rng.normal(size=(2, 50))).astype(dtype)

    def tree(mean, log_std):
        return jb.Gaussian(*({"a": x[:40].reshape(5, 8), "b": [x[40:]]} for x in (mean, log_std)))

    def term(m, s, m0, s0):
        return s0 - s + (mp.exp(2 * s) + (m - m0) ** 2) / (2 * mp.exp(2 * s0)) - 0.5

    truth = sum(term(*map(exact, column)) for column in np.vstack([posterior, prior]).T)
    value = tree(*posterior).kl(tree(*prior))
    assert value.dtype == dtype
    assert value == pytest.approx(float(truth), rel=16 * float(np.finfo(dtype).eps), abs=0)


def test_draws_are_independent_gaussians():
    params = {"a": jnp.array([1.0, -2]), "b": jnp.array([0.0, 0])}
    draws = jb.Gaussian.around(params, std={"a": [0.5, 3], "b": 2}).sample(KEY, np.int64(20_000))
    noise = (np.hstack([draws["a"], draws["b"]]) - [1, -2, 0, 0]) / [0.5, 3, 2, 2]
    assert all(stats.kstest(column, "norm").pvalue > 1e-3 for column in noise.T)
    np.testing.assert_allclose(np.corrcoef(noise.T), np.eye(4), atol=0.03)


def test_descent_reaches_the_conjugate_posterior_and_leaves_frozen_leaves():
    params = {"w": jnp.zeros(2), "scale": jnp.ones(2), "act": jnp.tanh, "steps": np.arange(2)}
    prior = jb.Gaussian.around(params, std={"w": 1, "scale": None, "act": 1, "steps": 1})

    def negative_elbo(rho, key):
        draws = rho.sample(key, 256)
        assert (draws["act"], draws["steps"].shape) == (jnp.tanh, (256, 2))
        return 3 * ((draws["scale"] * draws["w"] - 2) ** 2).mean(0).sum() / 2 + rho.kl(prior)

    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 500))
    rho, _ = jb.optimize.descend(negative_elbo, prior, optimizer=optimizer, num_steps=500, key=KEY)
    np.testing.assert_allclose([rho.mean["w"], rho.std["w"]], [[1.5] * 2, [0.5] * 2], rtol=0.02)
    assert rho.mean["scale"].tolist() == [1, 1]


def test_frozen_leaves_must_agree():
    def gaussian(b, std):
        return jb.Gaussian.around({"a": 0.0, "b": b}, std={"a": 1, "b": std})

    assert gaussian(1.0, None).kl(gaussian(1.0, None)) == 0
    for first, second in [((1.0, None), (2.0, None)), ((1.0, None), (1.0, 1)), ((1, 1), (2, 1))]:
        assert gaussian(*first).kl(gaussian(*second)) == np.inf
        assert gaussian(*second).kl(gaussian(*first)) == np.inf


def test_under_jit_and_vmap_a_bad_std_gives_nan():
    def kl(std):
        return jb.Gaussian.around(jnp.zeros(3), std=std).kl(jb.Gaussian.around(jnp.zeros(3), std=1))

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(kl)))(jnp.array([2.0, 0, -1]))
    np.testing.assert_allclose(values, [3 * (1.5 - np.log(2)), np.nan, np.nan], rtol=1e-6)
    np.testing.assert_allclose(slopes, [4.5, np.nan, np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("params", "std", "message"),
    [
        ({"w": np.array([0, np.nan])}, 1, r"mean\['w'\]\[1\] is nan"),
        ({"w": np.zeros(2)}, 0, r"std\['w'\] must be finite and above 0"),
        ({"w": np.zeros(2)}, {"w": np.ones(3)}, r"must broadcast to the shape \(2,\)"),
        ({"w": np.zeros(2)}, {"v": 1}, "the structure of the parameters"),
        ({"w": np.zeros(2, int)}, 1, "needs a floating leaf"),
        ({"w": np.zeros(2)}, None, "needs a floating leaf"),
    ],
    ids=str,
)
def test_bad_input_is_named(params, std, message):
    with pytest.raises(ValueError, match=message):
        jb.Gaussian.around(params, std=std)


def test_kl_needs_the_same_leaves():
    with pytest.raises(ValueError, match="must be over the leaves"):
        jb.Gaussian.around(np.zeros(2), std=1).kl(jb.Gaussian.around(np.zeros(1), std=1))
    with pytest.raises(ValueError, match="must be a Gaussian"):
        jb.Gaussian.around(0.0, std=1).kl(jb.Categorical.uniform(1))


@pytest.mark.exhaustive
def test_log_prob_is_the_density_of_the_random_leaves(dtype, rng):
    params = {"w": rng.normal(size=(3, 2)), "frozen": np.ones(2), "name": "text"}
    rho = jb.Gaussian.around(params, std={"w": [0.5, 2], "frozen": None, "name": None})
    drawn = rho.sample(jax.random.key(0), 4)
    expected = stats.norm.logpdf(drawn["w"], params["w"], [0.5, 2]).sum((1, 2))
    np.testing.assert_allclose(rho.log_prob(drawn), expected, rtol=64 * np.finfo(dtype).eps)
    assert rho.log_prob(drawn).dtype == dtype
    assert rho.log_prob(params | {"frozen": np.zeros(2)}) == -np.inf
    slopes = jax.jit(jax.vmap(jax.grad(lambda w: rho.log_prob(params | {"w": w}))))(drawn["w"])
    np.testing.assert_allclose(slopes, (params["w"] - drawn["w"]) / np.array([0.25, 4]), atol=1e-5)
    with pytest.raises(ValueError, match=r"params\['w'\] must end in the shape \(3, 2\)"):
        rho.log_prob(params | {"w": np.zeros(2)})
