"""KL divergence between Gaussians, as sums of non-negative terms."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE, POSITIVE
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import Numeric, float_dtype, pairwise_sum
from jaxbounds._numerics.special import exp_remainder, log_ratio
from jaxbounds.extend._formula import formula

_MEAN = FINITE.but(min_length=1, axis="dimension", scalar_ok=True)
_STD = POSITIVE.but(min_length=1, axis="dimension", scalar_ok=True)


@formula(mean=_MEAN, std=_STD, prior_mean=_MEAN, prior_std=_STD)
def gaussian_kl(mean: Numeric, std: Numeric, *, prior_mean: Numeric, prior_std: Numeric) -> Array:
    """Returns the KL divergence of one Gaussian with independent coordinates from another.

        KL(N(μ, σ²)‖N(μ₀, σ₀²)) = Σᵢ [ln(σ₀ᵢ/σᵢ) + (σᵢ² + (μᵢ − μ₀ᵢ)²)/(2σ₀ᵢ²) − ½]

    It keeps its relative accuracy where the two are close. Each argument is `[..., d]`, or one
    number for all coordinates.

    Example:
        >>> kl = jb.information.gaussian_kl([0.1, 0.2], [0.1, 0.2], prior_mean=0, prior_std=1)
        >>> print(f"{kl:.4f}")
        2.9620
    """
    return pairwise_sum(_scale_term(std, prior_std) + ((mean - prior_mean) / prior_std) ** 2) / 2


def full_gaussian_kl(
    mean: Numeric, cov: Numeric, *, prior_mean: Numeric, prior_cov: Numeric
) -> Array:
    """Returns the KL divergence of one Gaussian from another, from their covariance matrices.

        KL(N(μ, Σ)‖N(μ₀, Σ₀)) = ½·[tr(Σ₀⁻¹Σ) + (μ − μ₀)ᵀΣ₀⁻¹(μ − μ₀) − d + ln(det Σ₀/det Σ)]

    It goes through Cholesky factors, so its error grows with the matrices' condition numbers.

    Args:
        mean: `[..., d]`.
        cov: Symmetric and positive definite, `[..., d, d]`.
        prior_mean: `[..., d]`.
        prior_cov: Symmetric and positive definite, `[..., d, d]`.

    Example:
        >>> kl = jb.information.full_gaussian_kl(
        ...     [1, -1], [[2, 0.5], [0.5, 1]], prior_mean=[0, 0.5], prior_cov=[[1, -0.3], [-0.3, 3]]
        ... )
        >>> print(f"{kl:.4f}")
        1.2560
    """
    given = {"mean": mean, "cov": cov, "prior_mean": prior_mean, "prior_cov": prior_cov}
    dtype = float_dtype(*given.values())
    arrays = {name: checks.checked(name, x, FINITE).astype(dtype) for name, x in given.items()}
    _check_shapes(arrays)
    factors = [_cholesky(name, arrays[name]) for name in ("cov", "prior_cov")]
    return _kl_of_factors(arrays["mean"] - arrays["prior_mean"], *factors)


def _scale_term(std: Array, prior_std: Array) -> Array:
    """Returns r² − 1 − 2·ln r for the ratio r of the two."""
    return exp_remainder(2 * log_ratio(*jnp.broadcast_arrays(std, prior_std, std - prior_std)))


def _check_shapes(arrays: dict[str, Array]) -> None:
    shapes = {name: x.shape for name, x in arrays.items()}
    size, ranks = shapes["mean"][-1:], (1, 2, 1, 2)
    pairs = list(zip(shapes.values(), ranks, strict=True))
    try:
        np.broadcast_shapes(*(shape[:-rank] for shape, rank in pairs))
        fits = size > (0,) and all(shape[-rank:] == size * rank for shape, rank in pairs)
    except ValueError:
        fits = False
    if not fits:
        raise ValueError(
            f"the means must be [..., d] and the covariances [..., d, d], but have shapes {shapes}"
        )


def _cholesky(name: str, cov: Array) -> Array:
    factor, valid = _factor(cov)
    if not checks.is_traced(valid) and not valid.all():
        raise ValueError(f"{name} must be symmetric and positive definite, but is {cov}")
    return factor


@bounded_jit
def _factor(cov: Array) -> tuple[Array, Array]:
    factor = jnp.linalg.cholesky(cov)
    sizes = jnp.sqrt(jnp.linalg.diagonal(cov))
    symmetric = abs(cov - cov.mT) <= 1e-3 * sizes[..., None] * sizes[..., None, :]
    valid = symmetric.all((-2, -1)) & (jnp.linalg.diagonal(factor) > 0).all(-1)
    return checks.nan_unless(valid[..., None, None], factor), valid


@bounded_jit
@functools.partial(jnp.vectorize, signature="(d),(d,d),(d,d)->()")
def _kl_of_factors(shift: Array, factor: Array, prior_factor: Array) -> Array:
    whitened = lax.linalg.triangular_solve(
        prior_factor, jnp.column_stack([factor, shift]), left_side=True, lower=True
    )
    scales = _scale_term(jnp.diagonal(factor), jnp.diagonal(prior_factor))
    shears, shifts = jnp.tril(whitened[:, :-1], -1), whitened[:, -1]
    return (scales + (shears**2).sum(-1) + shifts**2).sum() / 2
