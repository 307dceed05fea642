"""Alternating minimisation of PAC-Bayes-λ."""

import jax
from jax import Array

from jaxbounds._inputs.delta import Delta
from jaxbounds._numerics.arrays import jit, lax, with_entry, xp
from jaxbounds.distributions import Categorical
from jaxbounds.pacbayes._bounds import budget
from jaxbounds.pacbayes._gibbs import GibbsFamily

_MAX_ROUNDS = 1000
_Round = tuple[Array, Array, Array, Array]


@jit
def alternation(
    family: GibbsFamily, lam: Array, n: Array, delta: Delta, limits: Array
) -> tuple[Categorical, Array]:
    """Returns the last posterior, and `family.value` after each round, padded with infinities."""
    dtype = family.excess.dtype
    lam, n, delta, limits = jax.tree.map(lambda x: x.astype(dtype), (lam, n, delta, limits))
    width = limits[1] - limits[0]
    offset, spread = (family.least - limits[0]) / width, (family.most - family.least) / width

    def update(state: _Round) -> _Round:
        _, lam, values, count = state
        mean_excess, kl = family.summarise(lam * n * spread)
        risk = (offset + spread * mean_excess)[0]
        best_lam = 2 / (xp.sqrt(2 * risk / budget(kl, n, delta) + 1) + 1)
        return lam, best_lam, with_entry(values, count, family.value(mean_excess, kl)), count + 1

    def moving(state: _Round) -> Array:
        previous, lam, _, count = state
        return (abs(lam - previous) > float(xp.finfo(dtype).eps) ** 0.75 * lam) & (
            count < _MAX_ROUNDS
        )

    start = (-lam, lam, xp.full(_MAX_ROUNDS, xp.inf, dtype), xp.int32(0))
    lam, _, values, _ = lax.while_loop(moving, update, start)
    return family.posterior(lam * n * spread), values
