"""Exponential weights over experts who advise on a bandit."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import DISTRIBUTION, FINITE_NON_NEGATIVE, NEAR_ONE
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields, static_field
from jaxbounds.online import _arms
from jaxbounds.online._policies.base import Tuned, as_float, scalar
from jaxbounds.online._policies.estimates import Estimates, EstimatingPolicy
from jaxbounds.online._protocols import Choice, Round


class Exp4State(NamedTuple):
    """The experts' estimates, and what rounding has left out of them, `[experts, *batch]`."""

    estimates: Estimates
    residues: Array


@pytree_dataclass
class Exp4(EstimatingPolicy, Tuned):
    """Follows a mixture of experts, weighted by softmax(−η·L) (Auer et al. 2002).

    The advice is a distribution over arms from each expert, `[experts, arms, *batch]`, such as
    `Experts` gives. Each expert's L grows by the loss, times the expert's probability of the played
    arm, divided by the mixture's. See `regret.exp4_upper`.

    Attributes:
        num_experts: N.
        rate: A constant η of your own.
        horizon: T, for η = √(2·ln N/(KT)). By default, that of the simulation.
    """

    num_experts: int = static_field()
    rate: Array | None
    horizon: Array | None

    def __init__(
        self,
        num_experts: int,
        *,
        rate: float | Array | None = None,
        horizon: int | Array | None = None,
    ) -> None:
        set_fields(self, num_experts=checks.whole_number("num_experts", num_experts, 1))
        self._tune(horizon, FINITE_NON_NEGATIVE, rate=rate)

    @property
    def needs_horizon(self) -> bool:
        """Whether it has neither a horizon nor a rate."""
        return self.horizon is None and self.rate is None

    def check_advice(self, advice: Array | None, num_arms: int) -> None:
        """Raises unless the advice is a distribution over the arms from each expert."""
        shape = getattr(advice, "shape", ())
        if advice is None or shape[:2] != (self.num_experts, num_arms):
            raise ValueError(
                f"Exp4 needs advice of shape [experts, arms] = {self.num_experts, num_arms}, such "
                f"as Experts gives, but has {f'shape {shape[:2]}' if shape else advice}"
            )
        if not checks.is_traced(advice):
            checks.check("advice", advice.swapaxes(1, -1), DISTRIBUTION)

    def init(self, bits: Array) -> Exp4State:
        """Starts with equal trust in all experts."""
        zeros = jnp.zeros((self.num_experts, *bits.shape[1:]), jnp.float32)
        return Exp4State(Estimates.of(zeros), jnp.zeros_like(zeros))

    def act(self, state: Exp4State, round: Round) -> Choice:
        """Draws an arm in each run."""
        advice = self._advice(state, round)
        trust = state.estimates.weights(self._rate(advice.shape[1]))
        mixture = _arms.fold(jnp.add, trust[:, None] * advice)
        arm, probability = _arms.draw(mixture, round.bits[0])
        return Choice(jnp.where(_are_distributions(advice), arm, -1), probability)

    def update(self, state: Exp4State, round: Round, choice: Choice, loss: Array) -> Exp4State:
        """Charges each expert its share of the estimate."""
        loss, probability = self._read(choice, loss)
        shares = jax.vmap(_arms.pick, (0, None))(self._advice(state, round), choice.arm)
        charges = shares * (loss / probability) + state.residues
        # An expert who is far behind still gets small charges, so the sum is compensated.
        before = state.estimates.shifted()
        after = before + charges
        return Exp4State(Estimates.of(after), charges - (after - before))

    def _advice(self, state: Exp4State, round: Round) -> Array:
        if jnp.ndim(round.advice) != state.residues.ndim + 1:
            raise ValueError("Exp4 needs round.advice of shape [experts, arms, *batch]")
        return as_float(round.advice)

    def _rate(self, num_arms: int) -> Array:
        if self.rate is not None:
            return scalar("rate", self.rate)
        return jnp.sqrt(2 * math.log(self.num_experts) / num_arms / self._known_horizon())


def _are_distributions(advice: Array) -> Array:
    return (advice >= 0).all((0, 1)) & NEAR_ONE.holds(advice.sum(1)).all(0)
