"""Weights in a kernel's feature space, held as coefficients α of the examples: w = Σ αᵢ·φ(xᵢ)."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import HostArray, Toward, nudge, num_levels, total
from jaxbounds._runtime import memory
from jaxbounds.learners._examples import Pairwise, for_each_query

# The rounding allowed in k(a, b), in epsilons of √(k(a, a)·k(b, b)).
_KERNEL_EPSILONS = 64
_COPIES = 6  # of the Gram matrix, at the peak of an eigendecomposition


def gram_matrix(kernel: Pairwise, x: Array) -> Array:
    """Returns the kernel's value on each pair of rows, `[n, n]`, in its own precision.

    One that is not a matrix of inner products is an error, or NaN if it is traced.
    """
    size = _COPIES * x.dtype.itemsize * len(x) ** 2
    memory.require(f"a kernel on {len(x):,} rows", "use fewer rows", host=size, device=size)
    gram = checks.checked("kernel(x, x)", for_each_query("kernel", kernel, x, x), FINITE)
    if checks.is_traced(gram):
        fixed = lax.stop_gradient(gram)
        norms, _ = _norms(abs(fixed))
        cosines = fixed / norms[:, None] / norms[None]
        return checks.nan_unless(_is_semidefinite(cosines, jnp, gram.dtype), gram)
    if not _is_semidefinite(cosines_and_norms(gram)[0], np, gram.dtype):
        raise ValueError(
            "kernel must be symmetric and positive semidefinite, but is not on these rows. If it "
            "is in exact arithmetic, compute it from differences, in the dtype of its arguments."
        )
    return gram


def cosines_and_norms(gram: Array) -> tuple[HostArray, HostArray]:
    """Returns the Gram matrix of the φ(xᵢ)/‖φ(xᵢ)‖, and those norms with 1 for 0, in float64."""
    wide = np.asarray(gram, np.float64)
    norms = np.sqrt(abs(np.where(wide.diagonal() == 0, 1, wide.diagonal())))
    with np.errstate(over="ignore"):
        return wide / norms[:, None] / norms, norms


def _is_semidefinite(cosines: Any, array_module: Any, dtype: Any) -> Any:
    """Attempts a Cholesky factorisation, which fails by raising in NumPy and with NaN in JAX."""
    tolerance = _KERNEL_EPSILONS * float(jnp.finfo(dtype).eps)
    ridge = len(cosines) * tolerance * array_module.eye(len(cosines), dtype=cosines.dtype)
    try:
        factor = array_module.linalg.cholesky(cosines + ridge)
    except np.linalg.LinAlgError:
        return False
    return array_module.isfinite(factor).all() & (abs(cosines - cosines.T) <= 2 * tolerance).all()


@bounded_jit
def margins_and_kl(coefficients: Array, gram: Array, y: Array) -> tuple[Array, Array]:
    """Returns each y·⟨w, φ(x)⟩/‖φ(x)‖, rounded down, and ½·αᵀKα, rounded up."""
    epsilons = _KERNEL_EPSILONS + 2 * num_levels(y) + 8
    norms, has_length = _norms(gram)
    magnitude = total(abs(coefficients) * jnp.where(has_length, norms, 0))
    scores = total(gram * coefficients[None])
    # Any entry may also have lost as much as the least normal float, by underflow.
    least_norm = math.sqrt(jnp.finfo(gram.dtype).tiny)
    lost = lax.stop_gradient(least_norm * total(abs(coefficients)))
    margins = nudge(y * scores / norms, Toward.DOWN, 2 * epsilons, magnitude + lost)
    margins -= lost * lax.stop_gradient(least_norm / norms)
    kl = total(coefficients * scores) / 2 + lost**2
    kl = nudge(kl, Toward.UP, epsilons, (magnitude + lost) ** 2 / 2)
    return jnp.where(has_length | jnp.isnan(margins), margins, -jnp.inf), kl


def coordinates(gram: Array) -> tuple[Array, Callable[[Array], Array]]:
    """Returns each φ(xᵢ)/‖φ(xᵢ)‖ in an orthonormal basis, and the map from weights there to α.

    A search in that basis is as well conditioned as one with no kernel, which a search over α is
    not. Directions whose eigenvalue is lost in rounding are left out.
    """
    norms, _ = _norms(gram)
    values, vectors = jnp.linalg.eigh(gram / norms[:, None] / norms[None])
    kept = values > jnp.finfo(gram.dtype).eps * values[-1]
    roots = jnp.sqrt(jnp.where(kept, values, 1))
    vectors *= kept[None].astype(gram.dtype)

    def to_coefficients(weights: Array) -> Array:
        return jnp.matmul(vectors, weights / roots, precision="highest") / norms

    return vectors * roots[None], to_coefficients


def _norms(gram: Array) -> tuple[Array, Array]:
    """Returns each ‖φ(xᵢ)‖, with 1 in place of 0, and whether it is not 0."""
    has_length = jnp.diagonal(gram) != 0
    return jnp.sqrt(jnp.where(has_length, jnp.diagonal(gram), 1)), has_length
