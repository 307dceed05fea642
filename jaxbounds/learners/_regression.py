"""Linear regression with Gaussian noise, solved by QR so as not to square the condition number."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE
from jaxbounds._inputs.feature_names import FeatureNames, align_features, get_feature_names
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import Numeric
from jaxbounds.learners._examples import Examples, read_features, read_scale

_RANK_EPSILONS = 16


def least_squares(x: Numeric, y: Numeric, *, mask: Numeric = None) -> Array:
    """Returns the weights `[d]` with the least ‖y − x·w‖².

    Args:
        x: Features, `[n, d]`. See `with_intercept` and `polynomial_features`.
        y: Targets, `[n]`.
        mask: The rows to learn from, `[n]`.

    Raises:
        ValueError: If the columns are dependent, to within rounding, so that no answer is unique.

    Example:
        >>> x = jb.learners.polynomial_features([0, 1, 2, 4], 1)
        >>> slope, intercept = jb.learners.least_squares(x, [0.5, 1, 2.5, 3.5])
        >>> print(f"{slope:.4f} {intercept:.4f}")
        0.7857 0.5000
    """
    examples = Examples.read(x, y, mask, FINITE)
    if len(examples.x) < examples.x.shape[1]:
        raise ValueError(f"x needs as many rows as columns, but has {examples.x.shape}: use ridge")
    weights, independent = _least_squares(examples)
    if not checks.is_traced(independent) and not independent:
        raise ValueError(
            f"x must have independent columns, but they are dependent in {weights.dtype}: "
            "drop one, or use ridge"
        )
    return weights


def ridge(
    x: Numeric, y: Numeric, *, noise_std: Numeric, prior_std: Numeric, mask: Numeric = None
) -> Array:
    """Returns the likeliest weights under a Gaussian prior, which is their posterior mean.

    They minimise ‖y − x·w‖² + (noise_std/prior_std)²·‖w‖². The arguments are those of
    `bayesian_regression`.

    Example:
        >>> x = jb.learners.polynomial_features([0, 1, 2, 4], 1)
        >>> slope, intercept = jb.learners.ridge(x, [0.5, 1, 2.5, 3.5], noise_std=0.5, prior_std=2)
        >>> print(f"{slope:.4f} {intercept:.4f}")
        0.7862 0.4914
    """
    return bayesian_regression(x, y, noise_std=noise_std, prior_std=prior_std, mask=mask).mean


class RegressionPosterior(NamedTuple):
    """The Gaussian law of the weights, given the data.

    Attributes:
        mean: `[d]`.
        factor: A matrix F whose F·Fᵀ is the covariance, `[d, d]`.
        noise_std: That of the model.
    """

    mean: Array
    factor: Array
    noise_std: Array

    @property
    def cov(self) -> Array:
        """The covariance of the weights, `[d, d]`."""
        return jnp.matmul(self.factor, self.factor.mT, precision="highest")

    def predictive(self, x: Numeric) -> tuple[Array, Array]:
        """Returns the mean and the variance of a new target at each row of `x`, noise included."""
        rows = read_features("x", x, self.mean.shape[-1])
        spread = jnp.matmul(rows, self.factor, precision="highest")
        variance = self.noise_std[..., None] ** 2 + (spread**2).sum(-1)
        return jnp.inner(self.mean, rows, precision="highest"), variance


class _NamedRegressionPosterior(RegressionPosterior):
    """One that was fitted on a DataFrame. The names are no field, so it unpacks as three arrays."""

    feature_names: FeatureNames = None

    def predictive(self, x: Numeric) -> tuple[Array, Array]:
        return super().predictive(align_features("x", x, self.feature_names))


def _restore_named_posterior(names: FeatureNames, arrays: Any) -> _NamedRegressionPosterior:
    posterior = _NamedRegressionPosterior(*arrays)
    posterior.feature_names = names
    return posterior


jax.tree_util.register_pytree_node(
    _NamedRegressionPosterior, lambda x: (tuple(x), x.feature_names), _restore_named_posterior
)


def bayesian_regression(
    x: Numeric, y: Numeric, *, noise_std: Numeric, prior_std: Numeric, mask: Numeric = None
) -> RegressionPosterior:
    """Returns the posterior of w, for y = x·w + N(0, noise_std²) and w ~ N(0, prior_std²·I).

        cov = (xᵀx/noise_std² + I/prior_std²)⁻¹,  mean = cov·xᵀy/noise_std²

    Its intervals are right if that model is, and are no certificate otherwise.

    Args:
        x: Features, `[n, d]`. An intercept is a feature, and has the same prior.
        y: Targets, `[n]`.
        noise_std: One positive number.
        prior_std: One positive number.
        mask: The rows to learn from, `[n]`.

    Example:
        >>> x, y = jb.learners.polynomial_features([0, 1, 2, 4], 1), [0.5, 1, 2.5, 3.5]
        >>> posterior = jb.learners.bayesian_regression(x, y, noise_std=0.5, prior_std=2)
        >>> mean, variance = posterior.predictive([[3, 1]])
        >>> print(f"{mean[0]:.4f} {variance[0]:.4f}")
        2.8501 0.3568
    """
    examples = Examples.read(x, y, mask, FINITE)
    noise = read_scale("noise_std", noise_std, examples.x)
    posterior = _posterior(examples, noise, read_scale("prior_std", prior_std, examples.x))
    names = get_feature_names(x)
    return posterior if names is None else _restore_named_posterior(names, posterior)


@bounded_jit
def _least_squares(examples: Examples) -> tuple[Array, Array]:
    x, y = examples.masked()
    weights, triangle = _solve(x, y)
    independent = _has_independent_columns(*lax.stop_gradient((x, triangle)))
    return checks.nan_unless(independent, weights), independent


def _has_independent_columns(x: Array, triangle: Array) -> Array:
    """Returns whether the least singular value of x is above rounding.

    The triangle's own error grows with the rows, by an amount that depends on the BLAS. So its
    weakest direction is refined by one step of least squares, and then measured on x itself.
    """
    matmul = functools.partial(jnp.matmul, precision="highest")
    # Scaled, so that a column's units do not make it look negligible.
    largest = abs(triangle).max(0, keepdims=True)
    x, triangle = (a / jnp.where(largest > 0, largest, 1) for a in (x, triangle))
    _, sizes, directions = jnp.linalg.svd(triangle)
    others, weakest = directions[:-1], directions[-1]
    overlaps = matmul(matmul(x, weakest), matmul(x, others.T))
    weakest -= matmul(overlaps / sizes[:-1] ** 2, others)
    least = jnp.minimum(jnp.linalg.norm(matmul(x, weakest)), sizes[-1])
    return least > _RANK_EPSILONS * jnp.finfo(sizes.dtype).eps * sizes[0]


@bounded_jit
def _posterior(examples: Examples, noise_std: Array, prior_std: Array) -> RegressionPosterior:
    x, y = examples.masked()
    identity = jnp.eye(x.shape[1], dtype=x.dtype)
    # The prior acts as one more observation of each weight.
    rows = jnp.vstack([x, identity * (noise_std / prior_std)])
    mean, triangle = _solve(rows, jnp.pad(y, (0, len(identity))))
    return RegressionPosterior(mean, noise_std * solve_triangular(triangle, identity), noise_std)


def _solve(x: Array, y: Array) -> tuple[Array, Array]:
    """Returns the least-squares solution, and the triangle of x."""
    basis, triangle = jnp.linalg.qr(x)
    return solve_triangular(triangle, jnp.matmul(y, basis, precision="highest")), triangle
