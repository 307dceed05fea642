import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxbounds import Categorical


@pytest.mark.gpu
def test_it_matches_scipy_over_a_batch(dtype, rng):
    rho, pi = rng.dirichlet(np.ones(7), (2, 3))
    values, close = rng.normal(size=(7, 2)), {"atol": 20 * np.finfo(dtype).eps}
    posterior, prior = Categorical(np.log(rho) + 50), Categorical.from_probs(pi)
    assert posterior.probs.dtype == dtype
    np.testing.assert_allclose(posterior.probs, rho, **close)
    np.testing.assert_allclose(prior.log_probs, np.log(pi), **close)
    np.testing.assert_allclose(posterior.expect({"x": values})["x"], rho @ values, **close)
    np.testing.assert_allclose(posterior.kl(prior), special.rel_entr(rho, pi).sum(1), **close)


def test_large_logits_do_not_overflow():
    probs = Categorical([-800, -801]).probs
    assert np.asarray(probs) == pytest.approx([0.73105858, 0.26894142])


@pytest.mark.exhaustive
def test_zeros_are_outside_the_support_and_have_zero_gradient():
    prior = Categorical([0, -np.inf, 0])
    assert prior.support.tolist() == [True, False, True]
    assert np.isfinite(prior.logits).all()
    assert prior.log_probs[1] == -np.inf

    def divergence(logits):
        return Categorical(logits, prior.support).kl(prior)

    slope = 0.75 * 0.25 * np.log(3)
    gradient = jax.grad(divergence)(jnp.log(jnp.array([3.0, 9, 1])))
    np.testing.assert_allclose(gradient, [slope, 0, -slope], rtol=1e-5)
    assert Categorical.uniform(3).kl(prior) == np.inf


@pytest.mark.gpu
def test_a_tiny_probability_stays_in_the_support():
    assert Categorical.from_probs([1, 1e-60]).log_probs[1] == pytest.approx(np.log(1e-60))


@pytest.mark.exhaustive
@pytest.mark.gpu
def test_rounding_leaves_no_average_or_divergence_out_of_range(rng):
    logits = rng.normal(size=(500, 30))
    rho = Categorical(logits)
    assert (rho.expect(np.ones(30)) == 1).all()
    assert (rho.kl(Categorical(logits + 1e-5 * rng.normal(size=30))) >= 0).all()


@pytest.mark.parametrize("probs", [[0.1, 0, 0.25, 0.6, 0.05], [0, 0.5, 0.5]])
def test_draws_follow_the_probabilities(probs):
    draws = Categorical.from_probs(probs).sample(jax.random.key(0), 100_000)
    counts, inside = np.bincount(draws, minlength=len(probs)), np.greater(probs, 0)
    assert not counts[~inside].any()
    assert stats.chisquare(counts[inside], 100_000 * np.array(probs)[inside]).pvalue > 0.001


def test_draws_have_the_shape_asked_for():
    key = jax.random.key(0)
    assert Categorical.uniform(1).sample(key).tolist() == 0
    assert Categorical.from_probs(np.eye(3)).sample(key, (2,)).tolist() == [[0, 1, 2]] * 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Categorical([0, np.nan]), r"logits\[1\] is nan"),
        (lambda: Categorical([0, np.inf]), "finite or -inf"),
        (lambda: Categorical([-np.inf]), "positive probability"),
        (lambda: Categorical(0), "1 or more entries"),
        (lambda: Categorical([0, 0], [True]), "support must have the shape"),
        (lambda: Categorical.uniform(0), "size must be"),
        (lambda: Categorical.from_probs([1, 1]), "sum of probs"),
        (lambda: Categorical.from_probs([1.5, -0.5]), r"probs\[0\] is 1.5"),
        (lambda: Categorical.uniform(2).expect([1]), "2 entries on its first axis"),
        (lambda: Categorical.uniform(2).expect([1, np.nan]), r"values\[1\] is nan"),
        (lambda: Categorical.uniform(2).kl(Categorical.uniform(1)), "over 2 hypotheses"),
        (lambda: Categorical.uniform(2).kl([0.5, 0.5]), "other must be a Categorical"),
        (lambda: Categorical.uniform(2).sample(0), "key must be"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("size", [2, 5000])
@pytest.mark.parametrize(
    ("make", "bad"),
    [(Categorical, np.nan), (Categorical, np.inf), (Categorical.from_probs, -0.1)],
)
def test_bad_traced_input_gives_nan(make, bad, size):
    def summary(x):
        return make(x).expect(np.arange(size)), make(x).kl(Categorical.uniform(size))

    assert np.isnan(jax.jit(summary)(jnp.full(size, 1 / size).at[-1].set(bad))).all()


@pytest.mark.gpu
def test_a_bad_row_is_still_nan_after_exp(dtype):
    def weights(probs):
        return jnp.exp(Categorical.from_probs(probs).logits)

    batch = jax.jit(jax.vmap(weights))(jnp.full((3, 20), 0.05).at[2].set(0.06))
    assert np.isnan(batch).mean(1).tolist() == [0, 0, 1]


def test_a_bad_traced_row_draws_no_hypothesis():
    draw = jax.jit(lambda logits: Categorical(logits).sample(jax.random.key(0)))
    assert draw(jnp.array([[0, 99, 0, 0], [0, jnp.nan, 0, 0]])).tolist() == [1, -1]


@pytest.mark.unoptimised
def test_log_prob_reads_what_sample_draws(dtype):
    probs = np.array([[0.7, 0.3, 0], [0.1, 0.1, 0.8]])
    rho = Categorical.from_probs(probs)
    drawn = np.asarray(rho.sample(jax.random.key(0), 5))
    np.testing.assert_allclose(rho.log_prob(drawn), np.log(probs[[0, 1], drawn]), rtol=1e-6)
    assert (rho.log_prob(2)[0], rho.log_prob(2).dtype) == (-np.inf, dtype)
    slopes = jax.jit(jax.grad(lambda x: Categorical(x).log_prob(1)))(np.log(probs[1]))
    np.testing.assert_allclose(slopes, [-0.1, 0.9, -0.8], rtol=1e-5)
    assert np.isnan(jax.jit(jax.vmap(rho.log_prob))(np.array([-1, 3]))).all()
    with pytest.raises(ValueError, match="indices must be a whole number from 0 to 2"):
        rho.log_prob(3)


def test_expect_maps_over_a_numpy_table_inside_jit(rng):
    table = rng.random((3, 4))
    means = jax.jit(lambda: jax.vmap(Categorical.uniform(4).expect)(table))()
    np.testing.assert_allclose(means, table.mean(1), rtol=1e-6)
