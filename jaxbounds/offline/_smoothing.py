"""A lower bound on a policy's value that can be maximised by gradient descent."""

from jax import Array

from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, POSITIVE, counts_domain
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric, Toward, nudge, num_levels, pairwise_sum
from jaxbounds._numerics.special import log1p
from jaxbounds.extend._formula import formula


@formula(
    weighted_rewards=FINITE_NON_NEGATIVE.but(min_length=1, axis="sample").down,
    rate=POSITIVE,
    delta=DELTA,
    counts=counts_domain(1),
)
def smoothed_lower(
    weighted_rewards: Numeric, *, rate: Numeric, delta: Numeric, counts: Numeric | None = None
) -> Array:
    """Bounds a policy's value by logarithmic smoothing (Sakhi, Aouali, Alquier & Chopin 2024).

        value ≥ mean of ln(1 + λ·w·r)/λ − ln(1/δ)/(λ·n)

    It needs no limit on the weights, and holds even if the logging policy adapted. The policy and
    λ must be chosen without these rows. So a policy that was trained on it needs a certificate from
    other rows, which `learn` gives.

    Args:
        weighted_rewards: w·r for each row, `[..., n]`.
        rate: λ, `[...]`. The best is about √(2·ln(1/δ)/Σ(w·r)²).
        delta: The failure probability, `[...]`.
        counts: How many rows each value stands for, `[..., n]`. By default, one.

    Example:
        >>> bound = jb.offline.smoothed_lower([0, 2], counts=[750, 250], rate=0.1, delta=0.05)
        >>> print(f"{bound:.3f}")
        0.426
    """
    ones = xp.ones(weighted_rewards.shape[-1], weighted_rewards.dtype)
    terms, counts = xp.broadcast_arrays(
        log1p(rate[..., None] * weighted_rewards), ones if counts is None else counts
    )
    n, epsilons = pairwise_sum(counts), 2 * num_levels(terms) + 8
    gain = nudge(pairwise_sum(counts * terms) / (n * rate), Toward.DOWN, epsilons)
    return nudge(gain - nudge(delta.budget(n) / rate, Toward.UP, epsilons), Toward.DOWN, 1)
