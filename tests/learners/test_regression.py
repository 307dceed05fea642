import functools

import jax
import numpy as np
import pytest
from scipy import sparse
from sklearn import gaussian_process, linear_model, preprocessing

import jaxbounds as jb

pytestmark = pytest.mark.unoptimised

learners = jb.learners
FITS = {
    "least_squares": (learners.least_squares, lambda n: linear_model.LinearRegression()),
    "ridge": (
        functools.partial(learners.ridge, noise_std=3, prior_std=0.5),
        lambda n: linear_model.Ridge(36),
    ),
    "lasso": (
        functools.partial(learners.lasso, noise_std=3, prior_scale=0.5),
        lambda n: linear_model.Lasso(18 / n, tol=1e-14, max_iter=10**5),
    ),
}


@pytest.fixture
def data(rng):
    x = rng.normal(size=(60, 6)) + rng.normal(size=(60, 1))
    return x, x @ [2, -1, 0, 0, 0.1, 0] + rng.normal(size=60)


def by_sklearn(name, x, y):
    return FITS[name][1](len(y)).set_params(fit_intercept=False).fit(x, y).coef_


@pytest.mark.parametrize("name", FITS)
def test_weights_match_scikit_learn(name, data, dtype):
    weights, expected = FITS[name][0](*data), by_sklearn(name, *data)
    assert weights.dtype == dtype
    np.testing.assert_allclose(weights, expected, atol=200 * np.finfo(dtype).eps)
    assert (weights == 0).tolist() == (expected == 0).tolist()
    assert (expected == 0).any() == (name == "lasso")


@pytest.mark.parametrize("name", FITS)
def test_folds_fit_at_once_with_gradients_and_nan_for_bad_input(name, data, rng, x64):
    (x, y), direction = data, rng.normal(size=data[0].shape)
    masks = np.vstack([~learners.folds(jax.random.key(0), 60, 2), np.zeros(60), np.full(60, 0.5)])

    def total(x, mask):
        return FITS[name][0](x, y, mask=mask).sum()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total), (None, 0)))(x, masks)
    for value, slope, rows in zip(values[:2], slopes, masks == 1, strict=False):
        at = [by_sklearn(name, (x + h * direction)[rows], y[rows]).sum() for h in (0, 1e-6, -1e-6)]
        assert value == pytest.approx(at[0])
        assert (slope * direction).sum() == pytest.approx((at[1] - at[2]) / 2e-6, rel=1e-5)
    assert np.isnan(values[2:]).all()


def test_reference_values(x64):
    x, y = [[1, 0], [1, 1], [1, 2], [1, 4]], [0.5, 1, 2.5, 3.5]
    np.testing.assert_allclose(learners.least_squares(x, y), [0.5, 0.7857142857142857])
    posterior = learners.bayesian_regression(x, y, noise_std=0.5, prior_std=2)
    np.testing.assert_allclose(posterior.mean, [0.4914004914004914, 0.7862407862407862])
    cov = [0.14400170921910052, -0.047858134814656554, -0.047858134814656554, 0.027774810383506036]
    np.testing.assert_allclose(posterior.cov.ravel(), cov)
    np.testing.assert_allclose(
        posterior.predictive([[1, 3]]), [[2.85012285012285], [0.35682619378]]
    )


def test_the_predictive_law_is_that_of_a_gaussian_process(data, rng, x64):
    kernels, queries = gaussian_process.kernels, rng.normal(size=(4, 6))
    kernel = 0.25 * kernels.DotProduct(1e-9) + kernels.WhiteKernel(9)
    process = gaussian_process.GaussianProcessRegressor(kernel, optimizer=None).fit(*data)
    mean, std = process.predict(queries, return_std=True)
    posterior = learners.bayesian_regression(*data, noise_std=3, prior_std=0.5)
    np.testing.assert_allclose(posterior.predictive(queries), [mean, std**2])


def test_features_match_scikit_learn():
    x = np.array([-2, 0, 0.5, 3])
    expected = preprocessing.PolynomialFeatures(3).fit_transform(x[:, None])[:, ::-1]
    np.testing.assert_array_equal(learners.polynomial_features(x, 3), expected)
    np.testing.assert_array_equal(learners.with_intercept(x[:, None]), expected[:, 2:])
    assert jax.grad(lambda x: learners.polynomial_features(x, 2).sum())(0.0) == 1


def test_least_squares_refuses_dependent_columns_but_not_unequal_units(data, rng):
    (x, y), units = data, np.logspace(-9, 9, 6)
    np.testing.assert_allclose(
        learners.least_squares(x * units, y) * units, by_sklearn("least_squares", x, y), atol=1e-5
    )
    for size in (60, 100_000):
        dummies = learners.with_intercept(np.eye(5)[rng.integers(5, size=size)])
        with pytest.raises(ValueError, match="independent columns"):
            learners.least_squares(dummies, rng.normal(size=size))
    with pytest.raises(ValueError, match="as many rows as columns"):
        learners.least_squares(x[:3], y[:3])


def test_the_lasso_takes_repeated_and_empty_columns_and_reports_a_short_run(data):
    (x, y), lasso = data, FITS["lasso"][0]
    x[:, 4], x[:, 5] = x[:, 0], 0
    np.testing.assert_allclose(x @ lasso(x, y), x @ by_sklearn("lasso", x, y), atol=1e-4)
    with pytest.warns(RuntimeWarning, match="did not converge in 1 sweeps"):
        lasso(x, y, max_sweeps=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [1, 2]}, r"x must have shape \[rows, features\]"),
        ({"x": [[1], [np.inf]]}, r"x\[1, 0\] is inf"),
        ({"x": [[1], [1e300]]}, "finite in float32"),
        ({"x": sparse.eye_array(2)}, "it is sparse"),
        ({"y": [[1], [2]]}, "y must have an entry for each of the 2 rows"),
        ({"y": ["a", "b"]}, "y must be an array of real numbers"),
        ({"mask": [0, 0]}, "keeps none"),
        ({"mask": [0, 2]}, r"mask\[1\] is 2"),
        ({"noise_std": 0}, "noise_std must be finite and above 0"),
        ({"prior_std": [1, 2]}, "prior_std must be a single number"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        learners.ridge(**{"x": [[1], [2]], "y": [1, 2], "noise_std": 1, "prior_std": 1} | change)


@pytest.mark.parametrize("shape", ["far from the origin", "years", "wide"])
@pytest.mark.exhaustive
def test_the_lasso_on_correlated_columns(shape, rng):
    z = rng.normal(size=(30, 100) if shape == "wide" else (500, 3))
    y = z[:, 0] - z[:, 1]
    x = {
        "far from the origin": z + 1000,
        "years": np.c_[2000 + 10 * z[:, 0], z[:, 1], 1 + 0 * y],
    }.get(shape, z)

    def objective(weights):
        return ((y - x @ np.asarray(weights, float)) ** 2).sum() + 0.2 * abs(weights).sum()

    lasso = functools.partial(learners.lasso, x, noise_std=1, prior_scale=10)
    theirs = linear_model.LassoLars(0.1 / len(y), fit_intercept=False).fit(x, y).coef_
    assert objective(lasso(y)) <= objective(theirs) * (1 + 1e-4)
    assert np.isnan(jax.jit(functools.partial(lasso, max_sweeps=1))(y)).all()
