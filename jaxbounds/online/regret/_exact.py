"""Expected regret that needs no simulation."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE
from jaxbounds._numerics.floats import Numeric, total
from jaxbounds.online._environments import base


def hedge_exact(
    *,
    losses: Numeric | None = None,
    rewards: Numeric | None = None,
    rate: Numeric,
    decay: Numeric = 0.0,
) -> Array:
    """Returns the expected regret of `Hedge` on a sequence: Σ⟨pₜ, ℓₜ⟩ less the best arm's loss.

    Hedge's weights do not depend on its draws, so this is exact, and differentiable in the rate and
    the losses. It describes this sequence only: a rate tuned on it has no promise for the next.

    Args:
        losses: In [0, 1], `[rounds, arms]`.
        rewards: 1 less the losses, instead.
        rate: η. The result has its shape.
        decay: Round t has the rate η/t^decay. The anytime forms of Hedge have ½.

    Example:
        >>> losses = jb.online.adversaries.against_follow_the_leader(horizon=2000).losses
        >>> def regret(rate):
        ...     return jb.online.regret.hedge_exact(losses=losses, rate=rate)
        >>> print(f"{regret(0.05):.2f} {jax.grad(regret)(0.05):.1f}")
        12.74 249.8
    """
    checks.check_scalar("decay", decay, FINITE_NON_NEGATIVE)
    values = base.read(rewards, losses, ("rounds", "arms"))
    rate = checks.checked("rate", rate, FINITE_NON_NEGATIVE).astype(values.dtype)
    decay = checks.checked("decay", decay, FINITE_NON_NEGATIVE).astype(values.dtype)
    return _regret(-values if losses is None else values, rate, decay)


@jax.jit
def _regret(losses: Array, rate: Array, decay: Array) -> Array:
    # Measured from the best arm, the totals that carry weight stay small, and so precise.
    best = total((losses - losses[:, :1]).T).argmin()
    excess = losses - losses[:, best, None]
    before = jnp.pad(lax.associative_scan(jnp.add, excess)[:-1], [(1, 0), (0, 0)])
    t = jnp.arange(1, len(losses) + 1, dtype=losses.dtype)[:, None]
    weights = jax.nn.softmax(-rate[..., None, None] * t**-decay * before)
    return total((weights * excess).sum(-1))
