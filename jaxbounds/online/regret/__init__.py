"""Bounds on regret, as differentiable formulas.

Each bounds an expectation over runs, unless it takes `delta`: a single run may exceed it. One that
is true only in the limit has `asymptotic` in its name, and is no floor at any finite horizon.
"""

from jaxbounds.online.regret._adversarial import (
    adahedge_upper,
    bandit_lower,
    doubling_upper,
    exp3_ix_upper,
    exp3_rewards_upper,
    exp3_upper,
    exp4_upper,
    full_information_asymptotic_lower,
    hedge_upper,
    tsallis_inf_upper,
)
from jaxbounds.online.regret._exact import hedge_exact
from jaxbounds.online.regret._linear import linucb_upper
from jaxbounds.online.regret._stochastic import (
    decoupled_upper,
    explore_then_commit_upper,
    follow_the_leader_upper,
    klucb_upper,
    lai_robbins_asymptotic_lower,
    moss_upper,
    one_known_arm_upper,
    ucb1_upper,
)

__all__ = [
    "adahedge_upper",
    "bandit_lower",
    "decoupled_upper",
    "doubling_upper",
    "exp3_ix_upper",
    "exp3_rewards_upper",
    "exp3_upper",
    "exp4_upper",
    "explore_then_commit_upper",
    "follow_the_leader_upper",
    "full_information_asymptotic_lower",
    "hedge_exact",
    "hedge_upper",
    "klucb_upper",
    "lai_robbins_asymptotic_lower",
    "linucb_upper",
    "moss_upper",
    "one_known_arm_upper",
    "tsallis_inf_upper",
    "ucb1_upper",
]
