"""The kl inverse as an index: right to a few float32 epsilons, but on either side, and so cheaper.

With S rewards and F losses in N plays, the bound q is written q/(1 − q) = (S + wN)/F. As in
`kl_solver`, the unknown is w.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbounds.online._elementary import log1p

_LEAST_LEVEL = 1e-2  # Rounding would swamp a much smaller one. A policy's is at least 0.6.
_MOST_LEVEL = 60  # for each loss. Beyond it 1 − q is below 10⁻²⁶, and all such arms tie.
_LEAST_REWARD = 2.0**-31
_TERMS = 5  # of the series below. Four would leave 16 epsilons.


def upper_odds(rewards: Array, losses: Array, level: Array) -> Array:
    """Returns q/(1 − q) for the q ≥ S/N at which N·kl(S/N‖q) = level.

    The odds rank arms as q does, and do not round to 1.
    """
    level = jnp.maximum(level, _LEAST_LEVEL)
    w = _first_guess(rewards, losses, level)
    rise = w * losses / ((1 + w) * jnp.maximum(rewards, _LEAST_REWARD))  # q/(S/N) − 1
    excess = (losses * log1p(w) - rewards * log1p(rise) - level) / losses

    # Multiplying 1 − q by 1 + g adds −ln(1 + g) − (S/F)·ln(1 − g·F/(S + wN)) to the excess. One
    # step of Householder's method on that power series finds the g that cancels it.
    gain = w * (rewards + losses)
    scale = 1 / (rewards + gain)
    terms = [gain * scale] + [
        ((-excess) ** n - rewards * scale * (losses * scale * excess) ** n) / (n + 1)
        for n in range(1, _TERMS)
    ]
    series: list[Any] = [1, terms[0]]
    for _ in terms[1:]:
        series.append(sum(a * b for a, b in zip(terms, reversed(series), strict=False)))
    step, unit = excess * series[-2], series[-1]
    odds = ((rewards + gain) * unit - losses * step) / (losses * (unit + step))
    return jnp.where(level < _MOST_LEVEL * losses, odds, jnp.finfo(jnp.float32).max)


def _first_guess(rewards: Array, losses: Array, level: Array) -> Array:
    """Returns w to within about a tenth."""
    plays = rewards + losses
    # At a low level, kl is about (q − p)²/(2v), with v the variance two thirds of the way to q.
    a, b = (plays + 8 / 9 * level) * losses, 2 / 3 * level * (losses - rewards)
    # At a high one, q is near 1, and −p·ln p is about (1 − p)·√p. One root serves both cases.
    low = level < 0.4 * losses
    root = jnp.sqrt(jnp.where(low, b * b + 2 * a * rewards * level, rewards * plays))
    growth = jnp.exp((level * plays + root * losses) / (losses * plays))
    high = (growth - 1) * plays - rewards
    return jnp.where(low, b + root, high) / jnp.where(low, a - b - root, plays)
