"""Binomial coefficients in logarithms, and the constant ξ(n) that they add up to."""

import math
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import SAMPLE_SIZE, UP_TO_N, WHOLE_SIZE
from jaxbounds._numerics import counting
from jaxbounds._numerics.floats import Numeric, Toward, count_rounding, float_dtype, nudge
from jaxbounds.extend._formula import formula


def log_binomial(k: Numeric, *, n: Numeric) -> Array:
    """Returns ln C(n, k), to a few epsilons at any size, where log-gamma functions would cancel.

    Example:
        >>> print(f"{jb.information.log_binomial(3, n=10**12):.3f}")
        81.101
    """
    return _log_binomial(_fewer(k, n), n)


def log_binomial_upper(
    k: Numeric, *, n: Numeric, form: Literal["tight", "simple"] = "tight"
) -> Array:
    """Bounds ln C(n, k) from above by the entropy (Wozencraft & Reiffen 1961; Cover & Thomas 2006).

        C(n, k) ≤ A                        in the simple form, with A = exp(n·H(k/n));
        C(n, k) ≤ A·√(n/(2πk(n − k)))      in the tight form, which is exact at k = 0 and k = n.

    Example:
        >>> print(f"{jb.information.log_binomial_upper(3, n=10):.3f}")
        4.819
    """
    return _bound(_fewer(k, n), n, form, Toward.UP)


def log_binomial_lower(
    k: Numeric, *, n: Numeric, form: Literal["tight", "simple"] = "tight"
) -> Array:
    """Bounds ln C(n, k) from below, with the A of `log_binomial_upper`.

        C(n, k) ≥ A/(n + 1)                in the simple form;
        C(n, k) ≥ A·√(n/(8k(n − k)))       in the tight form, which is exact at k = 0 and k = n.

    Example:
        >>> print(f"{jb.information.log_binomial_lower(3, n=10):.3f}")
        4.698
    """
    return _bound(_fewer(k, n), n, form, Toward.DOWN)


@formula(n=SAMPLE_SIZE.up.but(sets_dtype=True))
def xi(n: Numeric) -> Array:
    """Returns the most that E exp(n·kl(mean‖μ)) can be, for n i.i.d. samples (Maurer 2004).

        ξ(n) = Σₖ C(n, k)·(k/n)ᵏ·(1 − k/n)ⁿ⁻ᵏ,  which lies between √n and 2√n.

    It is rounded up, and its cost does not depend on n. The PAC-Bayes bounds that pay ln(2√n)
    take `xi=True` to pay ln ξ(n), which is up to 0.47 less.

    Example:
        >>> print(f"{jb.information.xi(1000):.3f}")
        40.303
    """
    return counting.xi(n)


def _fewer(k: Numeric, n: Numeric) -> Numeric:
    """Returns the lesser of k and n − k, while both are still exact."""
    if checks.is_traced(k, n):
        return k
    x, size = checks.as_real("k", k), np.asarray(checks.as_real("n", n), np.float64)
    rest = size - np.asarray(x, np.float64)
    if not (np.isfinite(rest) & (rest >= 0) & (rest == rest.round())).all():
        return k  # for the formula to refuse
    return np.minimum(np.asarray(x, np.float64), rest).astype(float_dtype(k))


@formula(k=UP_TO_N, n=WHOLE_SIZE)
def _log_binomial(k: Numeric, n: Numeric) -> Array:
    return counting.log_binomial(k, n - k)


@formula(k=UP_TO_N, n=WHOLE_SIZE)
def _bound(k: Numeric, n: Numeric, form: Literal["tight", "simple"], side: Toward) -> Array:
    rest = jnp.maximum(n - k + int(side) * count_rounding(n), 0)
    inner = (k > 0) & (rest > 0)
    k, rest = jnp.where(inner, k, 1), jnp.where(inner, rest, 1)
    entropy = jnp.where(inner, counting.total_entropy(k, rest), 0)
    if form == "simple":
        factor = -jnp.log1p(n) if side == Toward.DOWN else jnp.zeros_like(n)
    else:
        constant = 2 * math.pi if side == Toward.UP else 8
        factor = jnp.where(inner, jnp.log((1 / k + 1 / rest) / constant) / 2, 0)
    return nudge(entropy + factor, side, 6, entropy - factor)
