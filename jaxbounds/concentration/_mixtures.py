"""Betting with many stakes at once, in float64 on the host (Robbins 1970).

If x has conditional mean m and λ·x > −1, then (1 + λ·x)·exp(−λ·m) has a conditional mean of at
most 1. So a product of such factors, averaged over λ, reaches 1/δ with probability at most δ. Since
m enters only through Σλ·m, two sums for each stake stand for the whole sample.
"""

import math

import numpy as np

from jaxbounds._numerics.floats import HostArray

# Multiples of the stake that is expected to be best. Their weights follow a half-Cauchy law, so a
# guess that is wrong by a factor f costs only about ln f of the ln(1/δ) to be won.
MULTIPLES = 2.0 ** np.arange(-9, 7)
MOST_AT_RISK = 0.9  # of the wealth, in one bet
_WEIGHTS = MULTIPLES / (1 + MULTIPLES**2)
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum())[:, None]
_NEWTON_STEPS = 2


def mean_lower(log_wealth: HostArray, staked: HostArray, level: float, n: int) -> HostArray:
    """Returns a lower bound on m for each column, which fails with probability exp(−level).

    Args:
        log_wealth: Σ ln(1 + λ·x) for each multiple, `[multiples, columns]`.
        staked: Σλ, of the same shape.
        level: ln(1/δ).
        n: The most terms in a sum.
    """
    surplus = log_wealth + _LOG_WEIGHTS - level
    bound = (surplus / staked).max(0)
    # The mixture's logarithm is convex in m, so Newton's method never passes its root.
    for _ in range(_NEWTON_STEPS):
        wealths = np.exp(surplus - staked * bound)
        total = wealths.sum(0)
        bound = bound + np.log(total) * total / (wealths * staked).sum(0)
    return bound - 16 * (n + 64) * math.ulp(1) * (1 + abs(bound))
