"""Exponential weights on importance-weighted losses or rewards."""

import dataclasses
import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, PROBABILITY
from jaxbounds._inputs.pytrees import pytree_dataclass
from jaxbounds._numerics.floats import quotient
from jaxbounds.online import _arms
from jaxbounds.online._policies.base import Tuned, as_float, scalar
from jaxbounds.online._policies.estimates import ArmEstimatingPolicy, Estimates
from jaxbounds.online._protocols import Choice, Round


@pytree_dataclass
class Exp3(ArmEstimatingPolicy, Tuned):
    """EXP3 with losses (Auer et al. 2002; Bubeck & Cesa-Bianchi 2012).

    It draws from softmax(−η·L), and adds the loss, divided by the arm's probability, to that arm's
    L. By default η is the anytime √(ln K/(Kt)). `regret.exp3_upper` holds on any sequence.

    Attributes:
        rate: A constant η of your own.
        horizon: The number of rounds T, for the constant η = √(2·ln K/(KT)).

    Example:
        >>> env = jb.online.Bernoulli(rewards=[0.5, 0.4])
        >>> policy = jb.online.Exp3()
        >>> runs = jb.online.simulate(jax.random.key(0), policy, env, horizon=2000, num_runs=8000)
        >>> print(f"{runs.pseudo_regret[:, -1].mean():.0f}")
        42
    """

    # With defaults, for subclasses that have a constructor of their own.
    rate: Array | None = dataclasses.field(default=None, kw_only=True)
    horizon: Array | None = dataclasses.field(default=None, kw_only=True)

    def __init__(
        self, *, rate: float | Array | None = None, horizon: int | Array | None = None
    ) -> None:
        self._tune(horizon, FINITE_NON_NEGATIVE, rate=rate)

    def act(self, state: Estimates, round: Round) -> Choice:
        """Draws an arm in each run."""
        return _arms.draw(state.weights(self._rate(len(state.losses), round.t)), round.bits[0])

    def _rate(self, num_arms: int, t: Array) -> Array:
        if self.rate is not None:
            return scalar("rate", self.rate)
        length = as_float(t) if self.horizon is None else self._known_horizon() / 2
        return jnp.sqrt(math.log(num_arms) / num_arms / length)


@pytree_dataclass
class Exp3IX(ArmEstimatingPolicy, Tuned):
    """EXP3 with implicit exploration: it divides the loss by the probability plus η/2 (Neu 2015).

    Its regret is small with high probability, not only on average: see `regret.exp3_ix_upper`.

    Attributes:
        rate: A constant η of your own.
        horizon: T, for η = √(2·ln(K + 1)/(KT)). By default, that of the simulation.
    """

    rate: Array | None
    horizon: Array | None

    def __init__(
        self, *, rate: float | Array | None = None, horizon: int | Array | None = None
    ) -> None:
        self._tune(horizon, FINITE_NON_NEGATIVE, rate=rate)

    @property
    def needs_horizon(self) -> bool:
        """Whether it has neither a horizon nor a rate."""
        return self.horizon is None and self.rate is None

    def act(self, state: Estimates, round: Round) -> Choice:
        """Draws an arm in each run."""
        return _arms.draw(state.weights(self._rate(len(state.losses))), round.bits[0])

    def _estimate(self, loss: Array, probability: Array, num_arms: int) -> Array:
        return loss / (probability + self._rate(num_arms) / 2)

    def _rate(self, num_arms: int) -> Array:
        if self.rate is not None:
            return scalar("rate", self.rate)
        return jnp.sqrt(2 * math.log(num_arms + 1) / num_arms / self._known_horizon())


@pytree_dataclass
class Exp3Rewards(ArmEstimatingPolicy, Tuned):
    """The original EXP3, with rewards and forced exploration (Auer et al. 2002).

    It draws from (1 − γ)·softmax(γG/K) + γ/K, and adds the reward, divided by the arm's
    probability, to that arm's G. See `regret.exp3_rewards_upper`.

    Attributes:
        gamma: A γ of your own.
        horizon: T, for γ = min(1, √(K·ln K/((e − 1)T))). By default, that of the simulation.
    """

    gamma: Array | None
    horizon: Array | None
    weights_losses: ClassVar[bool] = False

    def __init__(
        self, *, gamma: float | Array | None = None, horizon: int | Array | None = None
    ) -> None:
        self._tune(horizon, PROBABILITY, gamma=gamma)

    @property
    def needs_horizon(self) -> bool:
        """Whether it has neither a horizon nor a γ."""
        return self.horizon is None and self.gamma is None

    def act(self, state: Estimates, round: Round) -> Choice:
        """Draws an arm in each run."""
        num_arms = len(state.losses)
        gamma = self._gamma(num_arms)
        weights = state.weights(gamma / num_arms)
        scale = quotient(1 - gamma, _arms.fold(jnp.add, weights))
        return _arms.draw(scale * weights + gamma / num_arms, round.bits[0])

    def _estimate(self, loss: Array, probability: Array, num_arms: int) -> Array:
        return (loss - 1) / probability

    def _gamma(self, num_arms: int) -> Array:
        if self.gamma is not None:
            return scalar("gamma", self.gamma)
        squared = num_arms * math.log(num_arms) / (math.e - 1) / self._known_horizon()
        return jnp.minimum(jnp.sqrt(squared), 1)
