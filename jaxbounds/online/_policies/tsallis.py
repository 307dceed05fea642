"""Online mirror descent with the Tsallis entropy."""

import math
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields, static_field
from jaxbounds._numerics.floats import quotient
from jaxbounds.online import _arms
from jaxbounds.online._policies.base import as_float
from jaxbounds.online._policies.estimates import Estimates, EstimatingPolicy
from jaxbounds.online._protocols import Choice, Round

Estimator = Literal["importance_weighted", "reduced_variance"]


class TsallisState(NamedTuple):
    """The estimates, and the y at which 1/(y + η·(L − min L)/2)² sums to 1 in the next round."""

    estimates: Estimates
    normaliser: Array


@pytree_dataclass
class TsallisInf(EstimatingPolicy):
    """Plays with regret of optimal order on i.i.d. and adversarial losses (Zimmert & Seldin 2021).

    It draws from p = 4/(η·(L − x))², where L holds the estimated cumulative losses and x makes p
    sum to 1. See `regret.tsallis_inf_upper`.

    Attributes:
        estimator: "importance_weighted" has η = 2/√t and the estimates of `Exp3`.
            "reduced_variance" has η = 4/√t, and weights the loss less ½ wherever p ≥ η².
    """

    estimator: Estimator = static_field()

    def __init__(self, *, estimator: Estimator = "importance_weighted") -> None:
        checks.check_choice("estimator", estimator, ("importance_weighted", "reduced_variance"))
        set_fields(self, estimator=estimator)

    def init(self, bits: Array) -> TsallisState:
        """Starts from the uniform distribution."""
        normaliser = jnp.full(bits.shape[1:], math.sqrt(len(bits)), jnp.float32)
        return TsallisState(Estimates.of(jnp.zeros(bits.shape, jnp.float32)), normaliser)

    def act(self, state: TsallisState, round: Round) -> Choice:
        """Draws an arm in each run."""
        heights = state.normaliser + self._deficits(state.estimates, as_float(round.t))
        return _arms.draw(quotient(1, heights) ** 2, round.bits[0])

    def update(
        self, state: TsallisState, round: Round, choice: Choice, loss: Array
    ) -> TsallisState:
        """Adds the estimates, and normalises the next distribution."""
        (loss, probability), t = self._read(choice, loss), as_float(round.t)
        if self.estimator == "importance_weighted":
            estimates = state.estimates.charge(choice.arm, loss / probability)
        else:
            heights = state.normaliser + self._deficits(state.estimates, t)
            baselines = jnp.where(heights * self._rate(t) <= 1, jnp.float32(0.5), 0)
            played = _arms.one_hot(choice.arm, len(heights))
            charges = baselines + jnp.where(played, quotient(loss - baselines, probability), 0)
            estimates = Estimates.of(state.estimates.shifted() + charges)
        return TsallisState(estimates, _normaliser(self._deficits(estimates, t + 1)))

    def _rate(self, t: Array) -> Array:
        return (2 if self.estimator == "importance_weighted" else 4) * lax.rsqrt(t)

    def _deficits(self, estimates: Estimates, t: Array) -> Array:
        return self._rate(t) / 2 * (estimates.losses - estimates.least)


def _normaliser(deficits: Array) -> Array:
    """Solves Σ 1/(y + deficit)² = 1, by Newton's method on that sum to the power −½.

    That is concave and nearly linear in y, so the steps rise from 1 without overshooting.
    """

    def improve(_: Array, y: Array) -> Array:
        roots = quotient(1, y + deficits)
        mass = _arms.fold(jnp.add, roots**2)
        return y + mass * (jnp.sqrt(mass) - 1) / _arms.fold(jnp.add, roots**3)

    steps = 3 + math.ceil(math.log10(len(deficits)))
    return lax.fori_loop(0, steps, improve, jnp.ones_like(deficits[0]))
