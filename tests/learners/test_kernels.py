"""The linear classifier in a kernel's feature space."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.metrics.pairwise import rbf_kernel

import jaxbounds as jb
from tests import oracles

pytestmark = pytest.mark.unoptimised

learners, N = jb.learners, 120


def rbf(a, b):
    return jnp.exp(-((a - b) ** 2).sum() / 2)


def rings(rng, n=N, noise=0.0):
    y, angles = rng.choice([-1, 1], n), rng.uniform(0, 2 * np.pi, n)
    x = np.where(y > 0, 0.3, 2.5)[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    return x + rng.normal(0, 0.2, x.shape), np.where(rng.random(n) < noise, -y, y)


def exact_bound(alpha, gram, y):
    risk = special.ndtr(-y * (gram @ alpha) / np.sqrt(np.diag(gram))).mean()
    return oracles.scipy_pac_bayes_kl(risk, alpha @ gram @ alpha / 2, len(y), 0.05)


@pytest.mark.exhaustive
def test_a_polynomial_kernel_bounds_as_its_features_do(rng, dtype):
    (x, y), alpha = rings(rng), rng.normal(0, 0.02, N)
    x[0] = 0  # a row of no length is an error
    features = np.c_[x**2, np.sqrt(2) * x.prod(1)]

    def by_kernel(alpha):
        return learners.linear_upper(
            alpha, x, y, delta=0.05, kernel=lambda a, b: (a * b).sum() ** 2
        )

    def by_features(alpha):
        return learners.linear_upper(alpha @ features, features, y, delta=0.05)

    (ours, slopes), (theirs, expected) = (
        jax.jit(jax.value_and_grad(f))(alpha) for f in (by_kernel, by_features)
    )
    np.testing.assert_allclose(ours, theirs, 5000 * np.finfo(dtype).eps)
    np.testing.assert_allclose(slopes, expected, atol=5000 * np.finfo(dtype).eps)


@pytest.mark.exhaustive
def test_the_rbf_classifier_reaches_scipys_minimum(rng):
    (x, y), (new_x, new_y) = rings(rng), rings(rng, 500)
    x[1] = x[0]  # so that the Gram matrix is singular
    fit, gram = learners.linear_classifier(x, y, delta=0.05, kernel=rbf), rbf_kernel(x, gamma=0.5)
    alpha = np.asarray(fit.weights, float)
    assert 0 <= fit.gibbs_certificate.value - exact_bound(alpha, gram, y) < 1e-9
    least = optimize.minimize(exact_bound, y / 10, (gram, y), method="L-BFGS-B").fun
    assert fit.gibbs_certificate.value < least + 1e-4
    assert fit.certificate.value == 2 * fit.gibbs_certificate.value

    expected = np.sign(rbf_kernel(new_x, x, gamma=0.5) @ alpha)
    x[:] = 0  # the caller reuses their buffer
    np.testing.assert_array_equal([fit.predict(new_x), jax.jit(fit.predict)(new_x)], [expected] * 2)
    assert np.mean(expected != new_y) == 0


@pytest.mark.parametrize("noise", [0.5, 0.1])
@pytest.mark.exhaustive
def test_the_optimised_bound_covers_the_true_gibbs_risk(noise, rng):
    def narrow(a, b):  # it can fit any labels
        return rbf(4 * a, 4 * b)

    @jax.jit
    def train(x, y):
        alpha = learners.optimal_weights(x, y, delta=0.3, kernel=narrow)
        return alpha, learners.linear_upper(alpha, x, y, delta=0.3, kernel=narrow)

    (new_x, new_y), failures, flattered = rings(rng, 5000, noise), 0, 0
    for _ in range(30):
        x, y = rings(rng, noise=noise)
        alpha, bound = map(np.asarray, train(x, y))
        risk = special.ndtr(-new_y * (rbf_kernel(new_x, x, gamma=8) @ alpha)).mean()
        failures += not bound >= risk
        flattered += special.ndtr(-y * (rbf_kernel(x, gamma=8) @ alpha)).mean() < risk
    assert failures <= stats.binom.ppf(0.9, 30, 0.3) < flattered
    assert np.isnan(train(x * np.nan, y)[1])


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda a, b: jnp.tanh((a * b).sum() + 1), "positive semidefinite"),
        (lambda a, b: -rbf(a, b), "positive semidefinite"),
        (lambda a, b: rbf(a, b) + 1e-3 * a[0], "symmetric"),
        (lambda a, b: a * b, r"one number for two rows, but returns shape \(2,\)"),
        (lambda a, b: jnp.log((a * b).sum()), r"kernel\(x, x\) must be finite"),
        ("rbf", "kernel must be a function of two rows"),
    ],
)
def test_what_is_no_kernel_is_refused(kernel, message, rng):
    for function in (
        learners.linear_classifier,
        functools.partial(learners.linear_upper, np.ones(20)),
    ):
        with pytest.raises(ValueError, match=message):
            function(*rings(rng, 20), delta=0.05, kernel=kernel)


def test_a_row_whose_length_underflows_still_pays_its_kl():
    x, y = np.float32([[1e-21]] + [[1]] * 99), np.ones(100)
    alpha = np.float32([3e21] + [0] * 99)
    by_kernel = learners.linear_upper(alpha, x, y, delta=0.05, kernel=jnp.dot)
    assert by_kernel >= learners.linear_upper(alpha @ x, x, y, delta=0.05)


@pytest.mark.exhaustive
def test_the_scale_of_a_kernel_changes_no_certificate(rng):
    x, y = rings(rng)
    plain, small, large = (
        learners.linear_classifier(x, y, delta=0.05, kernel=lambda a, b, s=s: s * rbf(a, b))
        for s in (1, 1e-44, 1e44)
    )
    values = [fit.certificate.value for fit in (small, large)]
    np.testing.assert_allclose(values, plain.certificate.value, 1e-4)


def test_a_gram_matrix_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="a kernel on 1,000,000 rows"):
        learners.optimal_weights(np.ones((10**6, 1)), np.ones(10**6), delta=0.05, kernel=rbf)


def test_linear_upper_is_nan_for_an_indefinite_kernel_under_jit(rng):
    x, y, weights = rng.normal(size=(20, 2)), np.resize([1, -1], 20), np.full(20, 0.1)

    @jax.jit
    def compute_bound(offset):
        def kernel(a, b):
            return rbf(a, b) - offset

        return jb.learners.linear_upper(weights, x, y, delta=0.05, kernel=kernel)

    assert 0 < compute_bound(0.0) <= 1
    assert np.isnan(compute_bound(0.9))
