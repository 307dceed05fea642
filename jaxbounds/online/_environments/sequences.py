"""Losses and advice that are fixed in advance."""

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.domains import DISTRIBUTION
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields
from jaxbounds._numerics.floats import Numeric
from jaxbounds._runtime.fusion import once
from jaxbounds.online import _arms, _members
from jaxbounds.online._environments import base
from jaxbounds.online._protocols import Environment, Round


@pytree_dataclass
class LossMatrix:
    """A sequence fixed in advance and shared by all runs: an oblivious adversary.

    Give the `rewards` or the `losses`, `[rounds, arms]`, in [0, 1]. A reward is 1 less the loss.

    Attributes:
        losses: `[rounds, arms]`, in float32.

    Example:
        >>> env = jb.online.LossMatrix(losses=[[0, 1]] * 100)
        >>> runs = jb.online.simulate(jax.random.key(0), jb.online.KLUCB(), env, horizon=100)
        >>> print(runs.regret[0, -1])
        1.0
    """

    losses: Array

    def __init__(self, *, rewards: Numeric | None = None, losses: Numeric | None = None) -> None:
        values = base.read(rewards, losses, ("rounds", "arms"))
        set_fields(self, losses=(1 - values if losses is None else values).astype(jnp.float32))

    @property
    def num_arms(self) -> int:
        """The number of arms."""
        return self.losses.shape[-1]

    @property
    def num_rounds(self) -> int:
        """The number of rows."""
        return self.losses.shape[-2]

    def num_words(self, num_arms: int) -> int:
        """Returns 0."""
        return 0

    def draw(self, round: Round) -> Array:
        """Returns the row of this round."""
        return base.shared(self.losses[round.t - 1], round)


@pytree_dataclass
class Experts:
    """An environment in which experts advise. Regret is measured against the best expert.

    Attributes:
        env: The source of the losses.
        advice: Each expert's distribution over the arms: `[experts, arms]` for all rounds, or
            `[rounds, experts, arms]`.

    Example:
        >>> arms = jb.online.Bernoulli(rewards=[0.5, 0.4, 0.1])
        >>> env = jb.online.Experts(arms, advice=[[1, 0, 0], [0, 0.5, 0.5]])
        >>> policy = jb.online.Exp4(env.num_experts)
    """

    env: Environment
    advice: Array

    def __init__(self, env: Environment, *, advice: Numeric) -> None:
        _members.check_env(env, draws_because="experts are compared")
        if _members.has_own_scale(env) or _members.has(env, "gaps_given"):
            raise ValueError(f"env must have losses in [0, 1] and no contexts, but is {env!r:.40}")
        layout = ("rounds", "experts", "arms")
        advice = base.laid_out("advice", advice, DISTRIBUTION, layout[1:], layout)
        if advice.shape[-1] != env.num_arms:
            raise ValueError(
                f"advice must cover the {env.num_arms} arms on its last axis, "
                f"but has shape {advice.shape}"
            )
        advice = (advice / advice.sum(-1, keepdims=True)).astype(jnp.float32)
        set_fields(self, env=env, advice=advice)

    @property
    def num_arms(self) -> int:
        """The number of arms."""
        return self.advice.shape[-1]

    @property
    def num_experts(self) -> int:
        """The number of experts."""
        return self.advice.shape[-2]

    @property
    def num_rounds(self) -> int | None:
        """How long both the losses and the advice last."""
        lengths = getattr(self.env, "num_rounds", None), *self.advice.shape[:-2]
        return min(filter(None, lengths), default=None)

    def num_words(self, num_arms: int) -> int:
        """Returns what the losses need."""
        return self.env.num_words(num_arms)

    def advise(self, round: Round) -> Array:
        """Returns the advice of this round, `[experts, arms, *batch]`."""
        return base.shared(self.advice[round.t - 1] if self.advice.ndim > 2 else self.advice, round)

    def draw(self, round: Round) -> Array:
        """Returns a loss for every arm."""
        return self.env.draw(round)

    def expert_losses(self, round: Round, losses: Array) -> Array:
        """Returns the expected loss of following each expert."""
        by_arm = once(round.t, lambda: self.advise(round).swapaxes(0, 1))
        terms = by_arm * losses[:, None].astype(jnp.float32)
        return jnp.minimum(_arms.fold(jnp.add, terms), 1)
