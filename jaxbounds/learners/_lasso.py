"""The lasso, by coordinate descent."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import Numeric, with_derivatives_of
from jaxbounds.learners._examples import Examples, read_scale, warn_unless

_SWEEPS_PER_JUMP = 16


def lasso(
    x: Numeric,
    y: Numeric,
    *,
    noise_std: Numeric,
    prior_scale: Numeric,
    mask: Numeric = None,
    max_sweeps: int = 100_000,
) -> Array:
    """Returns the likeliest weights `[d]` under a Laplace prior, many of them exactly 0.

    They minimise ‖y − x·w‖² + (2·noise_std²/prior_scale)·‖w‖₁ (Tibshirani 1996). They are
    differentiable in every argument, with the set of zeros held fixed.

    Args:
        x: Features, `[n, d]`. An intercept is a feature, and has the same prior.
        y: Targets, `[n]`.
        noise_std: One positive number.
        prior_scale: One positive number.
        mask: The rows to learn from, `[n]`.
        max_sweeps: The most passes over the weights. If they are too few it warns, or under a
            transformation returns NaN.

    Example:
        >>> print(jb.learners.lasso([[1, 0], [0, 1]], [3, 0.5], noise_std=1, prior_scale=1))
        [2. 0.]
    """
    examples = Examples.read(x, y, mask, FINITE)
    noise = read_scale("noise_std", noise_std, examples.x)
    threshold = noise**2 / read_scale("prior_scale", prior_scale, examples.x)
    max_sweeps = checks.whole_number("max_sweeps", max_sweeps, 1, 2**31 - 1)
    weights, settled = _lasso(examples, threshold, max_sweeps)
    warn_unless(settled, f"The lasso did not converge in {max_sweeps:,} sweeps.")
    return checks.nan_unless(settled, weights) if checks.is_traced(settled) else weights


@bounded_jit
def _lasso(examples: Examples, threshold: Array, max_sweeps: Array) -> tuple[Array, Array]:
    x, y = examples.masked()
    with jax.default_matmul_precision("highest"):
        basis, triangle = jnp.linalg.qr(lax.stop_gradient(x))
        problem = lax.stop_gradient(_Problem(triangle.T, y @ basis, threshold))
        weights, settled = problem.solve(max_sweeps)
        # The non-zero weights solve a linear system, whose derivatives are theirs.
        inverse = problem.inverse(weights)
        residual = (y - x @ weights) @ x - threshold * jnp.sign(weights)
        weights = with_derivatives_of(inverse @ (residual @ inverse), weights)
    return checks.nan_unless(examples.valid & ~jnp.isnan(threshold), weights), settled


class _Problem(NamedTuple):
    """The lasso on the triangle of x, which has the same minimum and at most d rows."""

    columns: Array
    target: Array
    threshold: Array

    def value(self, weights: Array) -> Array:
        errors = self.target - weights @ self.columns
        return errors @ errors + 2 * self.threshold * abs(weights).sum()

    def solve(self, max_sweeps: Array) -> tuple[Array, Array]:
        """Sweeps find which weights are 0, and jumps settle the rest, however correlated."""

        def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            before, _, left = state
            sweeps = jnp.minimum(left, _SWEEPS_PER_JUMP)
            swept = lax.fori_loop(0, sweeps, lambda _, w: self.sweep(w), before)
            after, _ = lax.while_loop(lambda s: s[1], lambda s: self.jump(s[0]), (swept, True))
            return after, self.value(after) < self.value(before), left - sweeps

        start = jnp.zeros_like(self.columns[:, 0]), jnp.array(True), jnp.int32(max_sweeps)
        weights, moving, _ = lax.while_loop(lambda s: s[1] & (s[2] > 0), improve, start)
        return weights, ~moving

    def sweep(self, weights: Array) -> Array:
        """Minimises over each weight in turn."""

        def update(errors: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
            column, weight = item
            curvature = column @ column
            pull = column @ errors + curvature * weight
            shrunk = pull - jnp.clip(pull, -self.threshold, self.threshold)
            new = shrunk / jnp.where(curvature > 0, curvature, 1)
            return errors - (new - weight) * column, new

        return lax.scan(update, self.target - weights @ self.columns, (self.columns, weights))[1]

    def jump(self, weights: Array) -> tuple[Array, Any]:
        """Heads for the minimum with the present signs. Says if a weight reached 0 on the way."""
        inverse, errors = self.inverse(weights), self.target - weights @ self.columns
        step = inverse @ (errors - self.threshold * jnp.sign(weights) @ inverse)
        room = jnp.where(step * weights < 0, -weights / step, jnp.inf)
        length = jnp.minimum(room.min(), 1)
        moved = jnp.where(room <= length, 0, weights + length * step)
        rounding = 4 * jnp.finfo(weights.dtype).eps
        lower = self.value(moved) <= (1 + rounding) * self.value(weights)
        return jnp.where(lower, moved, weights), lower & (length < 1)

    def inverse(self, weights: Array) -> Array:
        """Returns the pseudo-inverse of the columns in use, with zero rows for the others."""
        sizes = jnp.linalg.norm(self.columns, axis=1)
        scale = jnp.where(weights != 0, 1 / sizes, 0)[:, None]
        rtol = 16 * float(jnp.finfo(weights.dtype).eps)
        return scale * jnp.linalg.pinv(scale * self.columns, rtol=rtol).T
