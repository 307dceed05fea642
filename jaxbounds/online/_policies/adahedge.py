"""Hedge with a rate that is learnt."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.pytrees import pytree_dataclass
from jaxbounds._numerics.floats import quotient
from jaxbounds.online import _arms
from jaxbounds.online._policies.base import as_float
from jaxbounds.online._policies.hedge import FullInformationPolicy, Totals
from jaxbounds.online._protocols import Choice, Round
from jaxbounds.online._tally import Tally

# Stands for an infinite rate: totals that differ at all differ by 2⁻³⁰, and exp(−2¹⁰) is 0.
_HIGHEST_RATE = 2.0**40


class AdaHedgeState(NamedTuple):
    """The totals, the sum G of the mixability gaps, and the weights of the next round."""

    totals: Totals
    gaps: Tally
    weights: Array


@pytree_dataclass
class AdaHedge(FullInformationPolicy):
    """Hedge with a rate that adapts to the losses (de Rooij et al. 2014).

    The rate is ln K/G, where G sums how far the expected loss exceeded the mix loss. The expected
    regret is at most 2G, which is small on easy sequences, and at most `regret.adahedge_upper`.
    """

    def init(self, bits: Array) -> AdaHedgeState:
        """Starts with an infinite rate, which is uniform over the leaders."""
        weights = jnp.ones(bits.shape, jnp.float32)
        return AdaHedgeState(Totals.zeros(bits.shape), Tally.zeros(bits.shape[1:]), weights)

    def act(self, state: AdaHedgeState, round: Round) -> Choice:
        """Draws an arm in each run."""
        return _arms.draw(state.weights, round.bits[0])

    def update(
        self, state: AdaHedgeState, round: Round, choice: Choice, loss: Array
    ) -> AdaHedgeState:
        """Adds the losses and the mixability gap."""
        totals = state.totals.add(self._read_loss(state.totals.losses, loss))
        deficits, num_arms = totals.deficits(), len(state.weights)
        # The gap is the same for the losses less any constant. This one keeps the leader at 1.
        rise = totals.least.minus(state.totals.least).value()
        rate = _rate(state.gaps, num_arms)
        gap = _mixability_gap(rate, state.weights, jnp.exp(-rate * deficits), as_float(loss) - rise)
        gaps = state.gaps.add(jnp.clip(gap, 0, 1))
        return AdaHedgeState(totals, gaps, jnp.exp(-_rate(gaps, num_arms) * deficits))


def _rate(gaps: Tally, num_arms: int) -> Array:
    return jnp.minimum(quotient(math.log(max(num_arms, 2)), gaps.value()), _HIGHEST_RATE)


def _mixability_gap(rate: Array, before: Array, after: Array, losses: Array) -> Array:
    """Returns ⟨p, ℓ⟩ + ln⟨p, exp(−ηℓ)⟩/η, given the weights before and after the losses."""
    total = functools.partial(_arms.fold, jnp.add)
    # At a low rate the weights barely change, and their difference would be mostly rounding.
    x = -rate * losses
    expm1 = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x / 120))))
    changes = jnp.where(abs(x) < 0.125, before * expm1, after - before)
    mass = total(before)
    return quotient(total(before * losses), mass) + jnp.log1p(quotient(total(changes), mass)) / rate
