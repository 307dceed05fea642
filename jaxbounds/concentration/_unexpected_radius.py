"""The unexpected Bernstein inequality, shared by its concentration and PAC-Bayes forms."""

from jax import Array

from jaxbounds._inputs.delta import Delta
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Toward, nudge
from jaxbounds._numerics.special import log_remainder
from jaxbounds.concentration._grids import Grid

_MAX_SIZE = 32


def unexpected_radius(
    spread: Array,
    scale: Array,
    kl: Array | float,
    n: Array,
    delta: Delta,
    lam: Array | None,
    simple: bool,
) -> Array:
    """Returns the least c(λ)·ŝ + (kl + ln(k/δ))/(λn) over a grid of k values, rounded up.

    Args:
        spread: ŝ/scale².
        scale: The limit b.
        kl: The divergence from the prior.
        n: The sample size.
        delta: The failure probability.
        lam: The grid, within (0, 1/b). By default, 1/(2ⁱ·b) for i = 1 … k.
        simple: Whether c(λ) is replaced by λ wherever that is larger, as it is up to 1/(2b).
    """
    if lam is None:
        grid = Grid.geometric(0.5, 0.5, xp.log2(n / delta.log_inverse) / 2 - 1, _MAX_SIZE)
    else:
        grid = Grid.of(lam * scale[..., None])

    def radius(stake: Array, budget: Array) -> Array:
        # Near 1, the logarithm magnifies the rounding of the stake.
        top = xp.minimum(nudge(stake, Toward.UP, 3), 1)
        cost = log_remainder(xp.where(top < 1, top, 0)) / stake
        cost = xp.maximum(cost, stake) if simple else cost
        return xp.where(top < 1, cost * spread[..., None] + budget / stake, xp.inf)

    return nudge(scale * grid.least(radius, kl, n, delta), Toward.UP, 8)
