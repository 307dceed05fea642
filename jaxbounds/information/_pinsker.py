"""Pinsker's inequality and its refinements, as bounds on kl and on its inverses."""

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.domains import DISTRIBUTION, NON_NEGATIVE, PROBABILITY
from jaxbounds._numerics import relaxations
from jaxbounds._numerics.floats import Numeric, Toward, nudge, num_levels, pairwise_sum
from jaxbounds._numerics.special import positive
from jaxbounds.extend._formula import formula
from jaxbounds.information._discrete import normalised


@formula(p=DISTRIBUTION, q=DISTRIBUTION)
def discrete_kl_lower(p: Numeric, q: Numeric) -> Array:
    """Returns ½·‖p − q‖₁² ≤ KL(p‖q) (Pinsker 1964), for probabilities `[..., K]`.

    Example:
        >>> print(f"{jb.information.discrete_kl_lower([0.75, 0.25, 0], [0.25, 0.25, 0.5]):.2f}")
        0.50
    """
    p, q = normalised(p), normalised(q)
    distance = nudge(pairwise_sum(jnp.abs(p - q)), Toward.DOWN, 2 * num_levels(p) + 4, p.sum(-1))
    return jnp.maximum(distance, 0) ** 2 / 2


@formula(p=PROBABILITY, q=PROBABILITY)
def binary_kl_lower(p: Numeric, q: Numeric, *, refined: bool = False) -> Array:
    """Bounds `binary_kl` from below (Pinsker 1964; Marton 1996; Samson 2000).

        kl(p‖q) ≥ 2·(p − q)²
        kl(p‖q) ≥ (p − q)²/(2·max(p, q)) + (p − q)²/(2·max(1 − p, 1 − q)),  if `refined`.

    The refinement is the better near 0 and 1.

    Example:
        >>> print(f"{jb.information.binary_kl_lower(0.01, 0.03):.4f}")
        0.0008
        >>> print(f"{jb.information.binary_kl_lower(0.01, 0.03, refined=True):.4f}")
        0.0069
    """
    gap = jnp.maximum(nudge(jnp.abs(p - q), Toward.DOWN, 4, p + q), 0)
    if not refined:
        return 2 * gap**2
    larger, larger_rest = positive(jnp.maximum(p, q)), positive(1 - jnp.minimum(p, q))
    return gap * (gap / larger + gap / larger_rest) / 2


@formula(p=PROBABILITY.up, budget=NON_NEGATIVE.up)
def pinsker_upper(p: Numeric, budget: Numeric) -> Array:
    """Returns p + √(budget/2) ≥ `kl_inverse_upper(p, budget)` (Pinsker 1964).

    Example:
        >>> print(f"{jb.information.pinsker_upper(0.1, 0.05):.4f}")
        0.2581
    """
    return relaxations.pinsker(p, budget, Toward.UP)


@formula(p=PROBABILITY.down, budget=NON_NEGATIVE.up)
def pinsker_lower(p: Numeric, budget: Numeric) -> Array:
    """Returns p − √(budget/2) ≤ `kl_inverse_lower(p, budget)`.

    Example:
        >>> print(f"{jb.information.pinsker_lower(0.5, 0.01):.4f}")
        0.4293
    """
    return relaxations.pinsker(p, budget, Toward.DOWN)


@formula(p=PROBABILITY.up, budget=NON_NEGATIVE.up)
def refined_pinsker_upper(p: Numeric, budget: Numeric) -> Array:
    """Returns p + √(2·p·budget) + 2·budget ≥ `kl_inverse_upper(p, budget)` (Samson 2000).

    It beats `pinsker_upper` for small p. At p = 0, the root's derivative is taken as 0.

    Example:
        >>> print(f"{jb.information.refined_pinsker_upper(0.1, 0.05):.4f}")
        0.3000
    """
    return relaxations.refined_pinsker(p, budget, Toward.UP)


@formula(p=PROBABILITY.down, budget=NON_NEGATIVE.up)
def refined_pinsker_lower(p: Numeric, budget: Numeric) -> Array:
    """Returns p − √(2·p·budget) ≤ `kl_inverse_lower(p, budget)`.

    Example:
        >>> print(f"{jb.information.refined_pinsker_lower(0.5, 0.01):.4f}")
        0.4000
    """
    return relaxations.refined_pinsker(p, budget, Toward.DOWN)


@formula(p=PROBABILITY.up, budget=NON_NEGATIVE.up)
def quadratic_upper(p: Numeric, budget: Numeric) -> Array:
    """Returns p + budget + √(2·p·budget + budget²) ≥ `kl_inverse_upper(p, budget)`.

    It is never looser than `refined_pinsker_upper`. Its lower form is `refined_pinsker_lower`.

    Example:
        >>> print(f"{jb.information.quadratic_upper(0.1, 0.05):.4f}")
        0.2618
    """
    return relaxations.quadratic(p, budget, Toward.UP)
