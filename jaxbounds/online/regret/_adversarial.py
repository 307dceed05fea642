"""Bounds on the regret for any sequence of losses in [0, 1] that is fixed in advance.

The options have the names and defaults that they have in the policy.
"""

import math
from typing import Literal

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import PROPENSITY
from jaxbounds._numerics.floats import Numeric
from jaxbounds.extend._formula import formula
from jaxbounds.online.regret._terms import HORIZON, NUM_CHOICES, RATE, down, up


@formula(num_arms=NUM_CHOICES, horizon=HORIZON, rate=RATE)
def hedge_upper(
    *,
    num_arms: Numeric,
    horizon: Numeric,
    rate: Numeric | None = None,
    tuning: Literal["simple", "tight"] = "tight",
    anytime: bool = True,
) -> Array:
    """Bounds the expected regret of `Hedge` (Cesa-Bianchi & Lugosi 2006).

    | Policy | Arguments | "simple" | "tight" |
    |---|---|---|---|
    | `Hedge()` | | 2·√(T·ln K) | √(T·ln K) |
    | `Hedge(horizon=T)` | `anytime=False` | √(2T·ln K) | √(T·ln K/2) |
    | `Hedge(rate=η)` | `rate=η` | ln K/η + ηT/2 | ln K/η + ηT/8 |

    A `rate` is constant, whatever `anytime` says.

    Example:
        >>> print(f"{jb.online.regret.hedge_upper(num_arms=2, horizon=2000):.2f}")
        37.23
    """
    variance = horizon / 4 if tuning == "tight" else horizon
    return _exponential_weights(num_arms, variance, rate, anytime)


@formula(num_arms=NUM_CHOICES, horizon=HORIZON, rate=RATE)
def exp3_upper(
    *, num_arms: Numeric, horizon: Numeric, rate: Numeric | None = None, anytime: bool = True
) -> Array:
    """Bounds the expected regret of `Exp3()` by 2·√(KT·ln K) (Bubeck & Cesa-Bianchi 2012).

    For `Exp3(horizon=T)` give `anytime=False`, for √(2KT·ln K). For `Exp3(rate=η)` give the rate,
    for ln K/η + ηKT/2.
    """
    return _exponential_weights(num_arms, num_arms * horizon, rate, anytime)


@formula(num_arms=NUM_CHOICES, num_experts=NUM_CHOICES, horizon=HORIZON, rate=RATE)
def exp4_upper(
    *, num_arms: Numeric, num_experts: Numeric, horizon: Numeric, rate: Numeric | None = None
) -> Array:
    """Bounds `Exp4` against the best of N experts by √(2KT·ln N), or ln N/η + ηKT/2 for a rate η.

    No policy can do better in order than √(KT·ln N/ln K) (Seldin & Lugosi 2016).
    """
    return _exponential_weights(num_experts, num_arms * horizon, rate, anytime=False)


def _exponential_weights(size: Array, variance: Array, rate: Array | None, anytime: bool) -> Array:
    """Returns ln size/η + η·variance/2, at the given rate or the tuned one."""
    if rate is not None:
        return up(jnp.log(size) / rate + rate * variance / 2)
    return up(jnp.sqrt((4 if anytime else 2) * jnp.log(size)) * jnp.sqrt(variance))


@formula(tuned_bound=RATE.up)
def doubling_upper(tuned_bound: Numeric) -> Array:
    """Bounds `Doubling(policy)` by √2/(√2 − 1) times the bound of the policy tuned for T.

    That bound must be a multiple of √T, as those of Hedge, EXP3 and EXP4 are.

    Example:
        >>> tuned = jb.online.regret.hedge_upper(num_arms=2, horizon=2000, anytime=False)
        >>> print(f"{jb.online.regret.doubling_upper(tuned):.2f}")
        89.89
    """
    return up((2 + math.sqrt(2)) * tuned_bound)


@formula(num_arms=NUM_CHOICES, horizon=HORIZON)
def adahedge_upper(*, num_arms: Numeric, horizon: Numeric) -> Array:
    """Bounds `AdaHedge` by √(T·ln K) + 4·ln K/3 + 2 (de Rooij et al. 2014)."""
    return up(jnp.sqrt(horizon * jnp.log(num_arms)) + 4 / 3 * jnp.log(num_arms) + 2)


@formula(num_arms=NUM_CHOICES, horizon=HORIZON, gamma=PROPENSITY)
def exp3_rewards_upper(
    *, num_arms: Numeric, horizon: Numeric, gamma: Numeric | None = None
) -> Array:
    """Bounds the expected regret of `Exp3Rewards` by 2·√((e − 1)·KT·ln K) (Auer et al. 2002).

    For a given `gamma` it is (e − 1)·γT + K·ln K/γ.
    """
    exploring, learning = (math.e - 1) * horizon, num_arms * jnp.log(num_arms)
    if gamma is None:
        return up(2 * jnp.sqrt(exploring * learning))
    return up(gamma * exploring + learning / gamma)


@formula(num_arms=NUM_CHOICES, horizon=HORIZON, delta=DELTA)
def exp3_ix_upper(*, num_arms: Numeric, horizon: Numeric, delta: Numeric) -> Array:
    """Bounds the regret of one run of `Exp3IX` at its horizon, with probability 1 − δ (Neu 2015).

    With L = ln(K + 1), it is √(8TK·L) + √(TK/(2L))·ln(1/δ) + L + ln(1/δ).
    """
    level, root = jnp.log1p(num_arms), jnp.sqrt(horizon * num_arms)
    deviation = (root / jnp.sqrt(2 * level) + 1) * delta.log_inverse
    return up(root * jnp.sqrt(8 * level) + level + deviation)


@formula(num_arms=NUM_CHOICES, horizon=HORIZON)
def tsallis_inf_upper(
    *,
    num_arms: Numeric,
    horizon: Numeric,
    estimator: Literal["importance_weighted", "reduced_variance"] = "importance_weighted",
) -> Array:
    """Bounds the expected regret of `TsallisInf` by 4·√(KT) + 1 (Zimmert & Seldin 2021).

    With the reduced-variance estimator it is 2·√(KT) + 14K·ln T + 16.
    """
    root = jnp.sqrt(num_arms * horizon)
    if estimator == "importance_weighted":
        return up(4 * root + 1)
    return up(2 * root + 14 * num_arms * jnp.log(horizon) + 16)


@formula(num_arms=NUM_CHOICES, horizon=HORIZON)
def bandit_lower(*, num_arms: Numeric, horizon: Numeric) -> Array:
    """Returns min(√(KT), T)/20, which every bandit policy suffers somewhere (Auer et al. 2002).

    It holds at every horizon, on `adversaries.hidden_best_arm`.
    """
    return down(jnp.minimum(jnp.sqrt(num_arms * horizon), horizon) / 20)


@formula(num_arms=NUM_CHOICES, horizon=HORIZON)
def full_information_asymptotic_lower(*, num_arms: Numeric, horizon: Numeric) -> Array:
    """Returns √(T·ln K/2), which every policy's regret on `adversaries.fair_coins` tends to.

    It is asymptotic: the ratio tends to 1 as T → ∞ and then K → ∞, from below.
    """
    return down(jnp.sqrt(horizon * jnp.log(num_arms) / 2))
