"""The C-bounds, which put confidence intervals into Chebyshev-Cantelli at its best offset."""

from jax import Array

from jaxbounds._numerics.arrays import jit, xp
from jaxbounds._numerics.floats import Numeric, Toward, nudge
from jaxbounds.distributions import Categorical
from jaxbounds.vote._intervals import intervals, on_intervals
from jaxbounds.vote._statistics import Statistics


@on_intervals("C-bound by tandem risk", "gibbs_risk", "tandem_risk")
def c_bound_tandem_upper(
    stats: Statistics,
    posterior: Categorical | Numeric,
    *,
    prior: Categorical | Numeric | None = None,
    delta: Numeric,
    xi: bool = False,
) -> Array:
    """Bounds the risk of a vote by the C-bound (Lacasse et al. 2006; Germain et al. 2015).

        L(vote) ≤ (T⁺ − (G⁻)²)/(T⁻ − G⁺ + ¼),  if G⁺ < ½ and the denominator is positive

    T and G are the kl bounds on the tandem and Gibbs risks, at δ/2 each. Where that says nothing,
    it returns 1 plus its distance from saying something, so as to have a gradient. The arguments
    are those of `tandem_upper`.

    Example:
        >>> stats = jb.vote.statistics(jnp.arange(1000) % 10 == jnp.c_[0:5], jnp.zeros(1000))
        >>> print(f"{jb.vote.c_bound_tandem_upper(stats, [0.2] * 5, delta=0.05):.4f}")
        0.3320
    """
    gibbs, tandem = intervals(stats, posterior, prior, delta, "gibbs_risk", "tandem_risk", xi=xi)
    return _by_tandem(gibbs.low, gibbs.high, tandem.low, tandem.high)


@on_intervals("C-bound by disagreement", "gibbs_risk", "disagreement")
def c_bound_disagreement_upper(
    stats: Statistics,
    posterior: Categorical | Numeric,
    *,
    prior: Categorical | Numeric | None = None,
    delta: Numeric,
    xi: bool = False,
) -> Array:
    """Bounds the risk of a vote on two classes by the C-bound (Germain et al. 2015).

        L(vote) ≤ 1 − (1 − 2·G⁺)²/(1 − 2·D⁻),  if G⁺ < ½ and D⁻ < ½

    G and D are the kl bounds of `disagreement_upper`. Otherwise it is at least 1, with a gradient.
    The published form has `xi=True`. The arguments are those of `tandem_upper`.

    Raises:
        ValueError: If there are more than two classes.

    Example:
        >>> stats = jb.vote.statistics(jnp.arange(1000) % 10 == jnp.c_[0:5], jnp.zeros(1000))
        >>> print(f"{jb.vote.c_bound_disagreement_upper(stats, [0.2] * 5, delta=0.05):.4f}")
        0.3282
    """
    gibbs, disagreement = intervals(
        stats, posterior, prior, delta, "gibbs_risk", "disagreement", xi=xi
    )
    return _by_disagreement(gibbs.high, disagreement.low)


@jit
def _by_tandem(gibbs_low: Array, gibbs_high: Array, tandem_low: Array, tandem_high: Array) -> Array:
    variance = nudge(tandem_high - gibbs_low**2, Toward.UP, 2, tandem_high + gibbs_low**2)
    moment = nudge(tandem_low - gibbs_high + 0.25, Toward.DOWN, 2, tandem_low + gibbs_high + 0.25)
    return _ratio(variance, moment, gibbs_high)


@jit
def _by_disagreement(gibbs: Array, disagreement: Array) -> Array:
    excess = nudge(
        4 * gibbs * (1 - gibbs) - 2 * disagreement, Toward.UP, 2, 4 * gibbs + disagreement
    )
    # Past ½ the parabola turns back, and would lead a descent to ever worse voters.
    excess = xp.where(gibbs < 0.5, excess, 1 - 2 * disagreement)
    return _ratio(excess, nudge(1 - 2 * disagreement, Toward.DOWN, 1), gibbs)


def _ratio(top: Array, bottom: Array, gibbs: Array) -> Array:
    informative = (gibbs < 0.5) & (bottom > 0) & (top < bottom)
    distance = xp.maximum(top - bottom, 0) + xp.maximum(gibbs - 0.5, 0)
    ratio = nudge(top / xp.where(informative, bottom, 1), Toward.UP, 2)
    return xp.where(informative, ratio, 1 + distance)
