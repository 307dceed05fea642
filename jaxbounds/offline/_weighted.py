"""UCB1 and EXP3 as they learn from an importance-weighted uniform log, and their regret."""

import math

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.pytrees import pytree_dataclass
from jaxbounds._numerics.floats import Numeric
from jaxbounds.extend._formula import formula
from jaxbounds.online import UCB1, Exp3
from jaxbounds.online.regret import hedge_upper, ucb1_upper
from jaxbounds.online.regret._terms import ARM_VALUES, HORIZON, NUM_CHOICES, count_arms, up


@pytree_dataclass
class WeightedUCB1(UCB1):
    """Under `replay`, plays the arm of highest mean + K·√(ln t/N).

    The mean is that of the rewards K·r·1[match], and N counts every row, matched or not. Since
    `replay` divides those rewards by K, this is `UCB1(c=1)`.
    """

    def __init__(self) -> None:
        super().__init__(c=1.0)


@pytree_dataclass
class WeightedExp3(Exp3):
    """Under `replay`, is EXP3 on the losses K·(1 − r)·1[match], with η = √(ln K/t)/K.

    That is 1/√K of the usual rate, since only one row in K matches.

    Attributes:
        horizon: The number of rows T, for the constant η = √(2·ln K/T)/K.
    """

    def __init__(self, *, horizon: int | Array | None = None) -> None:
        super().__init__(horizon=horizon)

    def _rate(self, num_arms: int, t: Array) -> Array:
        return math.sqrt(num_arms) * super()._rate(num_arms, t)  # for losses divided by K


@formula(gaps=ARM_VALUES, horizon=HORIZON)
def weighted_ucb1_upper(gaps: Numeric, *, horizon: Numeric) -> Array:
    """Bounds `WeightedUCB1` on T i.i.d. uniform rows by Σ 4K²·ln T/Δ + (2·ln T + 3)·Δ.

    It is a bound on the expected pseudo-regret, and takes `gaps` as `online.regret` does.
    """
    num_arms = count_arms(gaps)
    return up(
        num_arms[..., 0] * ucb1_upper(gaps / num_arms, horizon=horizon, c=jnp.ones_like(horizon))
    )


@formula(num_arms=NUM_CHOICES, horizon=HORIZON)
def weighted_exp3_upper(*, num_arms: Numeric, horizon: Numeric, anytime: bool = True) -> Array:
    """Bounds the expected regret of `WeightedExp3()` on T uniform rows by 2K·√(T·ln K).

    For `WeightedExp3(horizon=T)` give `anytime=False`, for K·√(2T·ln K).
    """
    scaled = hedge_upper(num_arms=num_arms, horizon=horizon, tuning="simple", anytime=anytime)
    return up(num_arms * scaled)
