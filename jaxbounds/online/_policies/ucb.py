"""Policies that play the arm with the highest upper confidence bound on its mean reward."""

from typing import ClassVar, Literal

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, PROBABILITY, WHOLE_SIZE
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields, static_field
from jaxbounds._runtime.fusion import FOR_KERNEL
from jaxbounds.online import _elementary
from jaxbounds.online._policies import kl_index
from jaxbounds.online._policies.base import Tuned, as_float, optional, scalar
from jaxbounds.online._policies.index import (
    CountingPolicy,
    IndexPolicy,
    IndexState,
    ranks_unplayed_first,
)
from jaxbounds.online._protocols import Choice, Round


@pytree_dataclass
class UCB1(IndexPolicy):
    """Plays the arm of highest mean + √(c·ln t/N) (Auer, Cesa-Bianchi & Fischer 2002).

    Here the mean is that of the arm's N rewards so far. Each arm is first played once.

    Attributes:
        c: The original is 2, the standard 3/2 and the improved 1. `regret.ucb1_upper` holds down
            to 1, which explores least.

    Example:
        >>> env = jb.online.Bernoulli(rewards=[0.5, 0.4])
        >>> policy = jb.online.UCB1(c=1.0)
        >>> runs = jb.online.simulate(jax.random.key(0), policy, env, horizon=2000, num_runs=1000)
        >>> print(f"{runs.pseudo_regret[:, -1].mean():.0f}")
        28
    """

    c: Array

    def __init__(self, c: float | Array = 2.0) -> None:
        set_fields(self, c=checks.checked("c", c, FINITE_NON_NEGATIVE))

    @ranks_unplayed_first
    def index(self, state: IndexState, t: Array) -> Array:
        """Returns each arm's upper confidence bound."""
        return upper_confidence(state.rewards(), state.counts, scalar("c", self.c), t)


@pytree_dataclass
class KLUCB(IndexPolicy):
    """Plays the arm of highest kl_inverse_upper(mean, g(t)/N) (Cappé et al. 2013).

    Here the mean is that of the arm's N rewards so far. Each arm is first played once.

    Attributes:
        exploration: "practical" for g = ln t, or "proven" for g = ln(1 + t·ln²t), which explores
            more and has `regret.klucb_upper`.

    Example:
        >>> env = jb.online.Bernoulli(rewards=[0.5, 0.4])
        >>> policy = jb.online.KLUCB()
        >>> runs = jb.online.simulate(jax.random.key(0), policy, env, horizon=2000, num_runs=1000)
        >>> print(f"{runs.pseudo_regret[:, -1].mean():.0f}")
        18
    """

    exploration: Literal["practical", "proven"] = static_field(default="practical", kw_only=True)
    takes_any_scale: ClassVar[bool] = False

    def __init__(self, *, exploration: Literal["practical", "proven"] = "practical") -> None:
        checks.check_choice("exploration", exploration, ("practical", "proven"))
        set_fields(self, exploration=exploration)

    @ranks_unplayed_first
    def index(self, state: IndexState, t: Array) -> Array:
        """Returns each arm's upper confidence bound, or what ranks the arms alike."""
        level = _log(t) if self.exploration == "practical" else _log(1 + as_float(t) * _log(t) ** 2)
        odds = kl_index.upper_odds(state.rewards(), state.losses.value(), level)
        return jnp.where(state.counts == 0, jnp.inf, odds)


@pytree_dataclass
class MOSS(IndexPolicy, Tuned):
    """Plays the arm of highest mean + √(max(0, ln(T/(KN)))/N) (Audibert & Bubeck 2009).

    Each arm is first played once. Its worst regret has the best order: see `regret.moss_upper`.

    Attributes:
        horizon: T. By default, that of the simulation.
    """

    horizon: Array | None

    def __init__(self, horizon: int | Array | None = None) -> None:
        set_fields(self, horizon=optional("horizon", horizon, WHOLE_SIZE))

    @property
    def needs_horizon(self) -> bool:
        """Whether it has none yet."""
        return self.horizon is None

    @ranks_unplayed_first
    def index(self, state: IndexState, t: Array) -> Array:
        """Returns each arm's upper confidence bound, or what ranks the arms alike."""
        counts = as_float(state.counts)
        level = jnp.maximum(_log(self._known_horizon() / len(counts)) - jnp.log(counts), 0)
        bounds = (state.rewards() + jnp.sqrt(level * counts)) / counts
        return jnp.where(state.counts == 0, jnp.inf, bounds)


@pytree_dataclass
class OneKnownArm(CountingPolicy):
    """Tries a new arm, 1, against an old arm, 0, whose mean reward is known.

    It plays the new arm first, and then whenever its mean + √(3·ln t/(2N)) reaches the old one's.
    If the new arm is better, the regret stays bounded: see `regret.one_known_arm_upper`.

    Attributes:
        known_reward: The mean reward of arm 0.
    """

    known_reward: Array

    def __init__(self, *, known_reward: float | Array = 0.5) -> None:
        set_fields(self, known_reward=checks.checked("known_reward", known_reward, PROBABILITY))

    def init(self, bits: Array) -> IndexState:
        """Keeps a row for the new arm alone."""
        if len(bits) != 2:
            raise ValueError(f"OneKnownArm needs 2 arms, but has {len(bits)}")
        state = super().init(bits[1:])
        return state._replace(arms=state.arms + 1)

    def act(self, state: IndexState, round: Round) -> Choice:
        """Chooses an arm in each run."""
        counts = as_float(state.counts[0])
        hope = state.rewards()[0] + jnp.sqrt(1.5 * _log(round.t) * counts)
        return Choice(
            (hope >= scalar("known_reward", self.known_reward) * counts).astype(jnp.int32)
        )


def upper_confidence(rewards: Array, counts: Array, c: Array, t: Array) -> Array:
    """Returns mean + √(c·ln t/N), from the sum of N rewards, or infinity where N is 0."""
    counts = as_float(counts)
    if not FOR_KERNEL.value:  # one root and one division, which is fastest for all arms at once
        return jnp.where(counts == 0, jnp.inf, (rewards + jnp.sqrt(c * _log(t) * counts)) / counts)
    # The mean and the width do not depend on t, so the kernel recomputes only the played arm's.
    means = jnp.where(counts == 0, jnp.inf, rewards / counts)
    widths = jnp.where(counts == 0, 0, lax.rsqrt(counts))
    return means + jnp.sqrt(c * _elementary.log(as_float(t))) * widths


def _log(t: Array) -> Array:
    return jnp.log(as_float(t))
