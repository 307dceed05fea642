"""Confidence sequences that need only running sums."""

import math

from jax import Array

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import RANGE, SAMPLE_SIZE, SEQUENCE
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric, Toward, nudge, num_levels
from jaxbounds._numerics.kl_derivatives import kl_inverse
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds._numerics.special import log_remainder
from jaxbounds.concentration._stakes import Forecasts, running_sum, scaled, unscaled
from jaxbounds.extend._formula import formula


@formula(samples=SEQUENCE, delta=DELTA, range=RANGE, horizon=SAMPLE_SIZE)
def empirical_bernstein_sequence(
    samples: Numeric,
    *,
    delta: Numeric,
    range: Numeric = (0, 1),
    horizon: Numeric | None = None,
    intersect: bool = False,
) -> tuple[Array, Array]:
    """Returns an interval after each sample, all valid at once (Waudby-Smith & Ramdas 2024).

    So you may watch the intervals, and stop whenever you like. After scaling the range to [0, 1],

        |μ − Σ λᵢXᵢ/Σ λᵢ| ≤ [ln(2/δ) + Σ (Xᵢ − mᵢ)²·(−ln(1 − λᵢ) − λᵢ)]/Σ λᵢ,
        λᵢ = min(½, √(2·ln(2/δ)/(sᵢ·i·ln(1 + i)))),

    where mᵢ and sᵢ estimate the mean and variance from the samples before Xᵢ. Each sample must
    have expectation μ given those before it. They must be in the order drawn: sorting voids it.

    Args:
        samples: `[..., n]`.
        delta: The total failure probability, over both sides and all times, `[...]`.
        range: (low, high), `[..., 2]`.
        horizon: A time fixed beforehand at which to be tightest, `[...]`. It replaces i·ln(1 + i).
        intersect: Whether each interval is cut down by all the earlier ones. That is free, but
            can leave lower above upper, with probability at most delta.

    Returns:
        The lower and the upper bounds, each `[..., n]`.

    Example:
        >>> samples = jnp.tile(jnp.array([1, 0, 0, 0]), 250)
        >>> lower, upper = jb.concentration.empirical_bernstein_sequence(samples, delta=0.05)
        >>> print(f"{lower[99]:.3f} {upper[99]:.3f}, then {lower[-1]:.3f} {upper[-1]:.3f}")
        0.100 0.405, then 0.198 0.305
    """
    means, stakes = Forecasts.of(samples, range, delta / 2, horizon)
    stakes = xp.minimum(stakes, 0.5)
    total_stake, level = running_sum(stakes), (delta / 2).log_inverse[..., None]

    def bound(side: Toward) -> Array:
        x = scaled(samples, range, side)
        gains = running_sum(stakes * x + int(side) * (x - means) ** 2 * log_remainder(stakes))
        value = (gains + int(side) * level) / total_stake
        # The penalty for each sample is less than its stake times (x − mean)².
        magnitude = (xp.cumsum(stakes * (x + (x - means) ** 2), -1) + level) / total_stake
        shares = nudge(value, side, 2 * num_levels(x) + 8, magnitude)
        return unscaled(shares, range, side, intersect)

    return bound(Toward.DOWN), bound(Toward.UP)


@formula(samples=SEQUENCE, delta=DELTA, range=RANGE)
def kl_sequence(
    samples: Numeric, *, delta: Numeric, range: Numeric = (0, 1), intersect: bool = False
) -> tuple[Array, Array]:
    """Returns a kl interval after each sample, all valid at once (Robbins 1970).

        kl(meanₜ‖μ) ≤ ln(r(t)/δ)/t,  r(t) = √π·Γ(t + 1)/Γ(t + ½) ≤ 2√t,

    after scaling the range to [0, 1]. r(t) is the regret of Krichevsky and Trofimov's mixture, and
    is rounded up by under 0.1%. The assumptions, arguments and results are those of
    `empirical_bernstein_sequence`. This has nothing to tune, and suits samples of 0 and 1.

    Example:
        >>> samples = jnp.tile(jnp.array([1, 0, 0, 0]), 250)
        >>> lower, upper = jb.concentration.kl_sequence(samples, delta=0.05)
        >>> print(f"{lower[99]:.3f} {upper[99]:.3f}, then {lower[-1]:.3f} {upper[-1]:.3f}")
        0.124 0.414, then 0.201 0.303
    """
    times = xp.arange(1, samples.shape[-1] + 1).astype(samples.dtype)
    t = xp.broadcast_to(times, (*delta.log_inverse.shape, len(times)))
    regret = xp.sqrt(math.pi * (t + 1 / 4 + 1 / (32 * t + 8)))  # Boyd's (1967) bound on r(t)
    budget = (Delta(delta.log_inverse[..., None]) / regret).budget(t)

    def bound(side: Toward) -> Array:
        sums = running_sum(scaled(samples, range, side))
        means = nudge(sums / xp.broadcast_to(times, sums.shape), side, num_levels(sums) + 3)
        means, budgets = xp.broadcast_arrays(clip_rounding(means, 0, 1), budget)
        shares = kl_inverse(means, budgets, side)
        values = unscaled(shares, range, side, intersect)
        return clip_rounding(values, range[..., :1], range[..., 1:])

    return bound(Toward.DOWN), bound(Toward.UP)
