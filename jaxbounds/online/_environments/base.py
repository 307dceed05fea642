"""What environments share."""

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, MODERATE, PROBABILITY, Domain
from jaxbounds._numerics.floats import Numeric
from jaxbounds.online._protocols import Round

_LEAST_NOISE = 2.0**-16  # as a share of a loss, whose own rounding in float32 is 2⁻²⁴


def read(
    rewards: Numeric | None,
    losses: Numeric | None,
    *layouts: tuple[str, ...],
    domain: Domain = PROBABILITY,
) -> Array:
    """Returns whichever is given, as it is. Each layout names the axes that it may have."""
    if (rewards is None) == (losses is None):
        raise ValueError("give exactly one of rewards= and losses=")
    name, given = ("rewards", rewards) if losses is None else ("losses", losses)
    return laid_out(name, given, domain, *layouts)


def laid_out(name: str, given: Numeric, domain: Domain, *layouts: tuple[str, ...]) -> Array:
    """Returns a checked array that is not empty and has the axes of one of the layouts."""
    values = checks.checked(name, given, domain)
    if values.ndim not in map(len, layouts) or not values.size:
        shapes = " or ".join(f"[{', '.join(axes)}]" for axes in layouts)
        raise ValueError(
            f"{name} must have shape {shapes} and not be empty, but has shape {values.shape}"
        )
    return values


def read_contexts(name: str, given: Numeric, *layouts: tuple[str, ...]) -> Array:
    """Returns a table of contexts in float32."""
    return laid_out(name, given, MODERATE, *layouts).astype(jnp.float32)


def read_sigma(sigma: Numeric, num_arms: int, largest_mean: Numeric) -> Array:
    """Returns each arm's standard deviation, and raises if float32 would round its noise away."""
    values = checks.checked("sigma", sigma, FINITE_NON_NEGATIVE)
    if values.shape not in ((), (num_arms,)):
        raise ValueError(
            f"sigma must be one number or one for each of the {num_arms} arms, "
            f"but has shape {values.shape}"
        )
    if not checks.is_traced(values, largest_mean):
        least = _LEAST_NOISE * max(float(largest_mean), 1)
        wording = f"0 or at least {least:.2g}, for float32 to resolve it (rescale the outcomes)"
        checks.check("sigma", values, Domain(wording, lambda x: (x == 0) | (x >= least)))
    return jnp.broadcast_to(values, (num_arms,))


def gaps_of(mean_losses: Array) -> Array:
    """Returns how far each is above the least."""
    return mean_losses - mean_losses.min(-1, keepdims=True)


def shared(x: Array, round: Round) -> Array:
    """Appends a batch axis of length 1 for each of the round's."""
    return x.reshape(x.shape + (1,) * (round.bits.ndim - 1))


def thresholds(probabilities: Array) -> Array:
    """Returns how many of the 2³¹ values of `word >> 1` make up each probability."""
    return jnp.round(probabilities * 2.0**31).astype(jnp.uint32)
