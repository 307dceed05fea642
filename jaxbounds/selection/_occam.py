"""Occam's razor: bounds for a countable class, each hypothesis taking its prior's share of δ."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import (
    DISTRIBUTION,
    IN_RANGE,
    RANGE,
    SAMPLE_SIZE,
    SAMPLES_IN_RANGE,
    Domain,
    Total,
)
from jaxbounds._numerics.floats import Numeric, Toward
from jaxbounds._numerics.ranges import clip_rounding, kl_inverse_in_range
from jaxbounds._numerics.relaxations import in_range, pinsker, refined_pinsker
from jaxbounds._numerics.samples import Sample
from jaxbounds.distributions import Categorical
from jaxbounds.extend._formula import formula

_MASS = Total(
    "the sum over the last axis of exp of",
    Domain("at most 1", lambda x: x <= 1.001),
    term=lambda x: math.e**x,
)
_LOG_PRIOR = Domain("at most 0", lambda x: x <= 0, Toward.DOWN, total=_MASS, sets_dtype=False)
_SETTING = {"log_prior": _LOG_PRIOR, "n": SAMPLE_SIZE, "delta": DELTA, "range": RANGE}


@formula(risks=IN_RANGE.up, **_SETTING)
def occam_kl_upper(
    risks: Numeric, *, log_prior: Numeric, n: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> Array:
    """Bounds the risk of every hypothesis at once, by Occam's razor with kl (Langford 2005).

        L(h) ≤ kl_inverse_upper(risks(h), ε),  ε = ln(1/(π(h)·δ))/n

    It holds with probability at least 1 − delta, for i.i.d. data and weights π that were chosen
    without them and sum to at most 1 over the class. You may pass any part of the class. The last
    axis of `log_prior` runs over hypotheses and its sum is checked, so put alternative priors on
    an earlier axis. A single number is taken to be that of a single hypothesis, whatever the
    shape of `risks`.

    Args:
        risks: The empirical risks, `[...]`.
        log_prior: ln π(h), possibly −∞, `[...]`.
        n: The sample size, `[...]`.
        delta: The total failure probability, `[...]`.
        range: The (low, high) of the loss, `[..., 2]`. The formula applies after scaling to [0, 1].

    Example:
        >>> bounds = jb.selection.occam_kl_upper(
        ...     [0.12, 0.1], log_prior=jnp.log(jnp.array([0.5, 0.001])), n=1000, delta=0.05
        ... )
        >>> print(f"{bounds[0]:.4f} {bounds[1]:.4f}")
        0.1498 0.1474
    """
    return kl_inverse_in_range(risks, _budget(log_prior, n, delta), range, Toward.UP)


@formula(risks=IN_RANGE.down, **_SETTING)
def occam_kl_lower(
    risks: Numeric, *, log_prior: Numeric, n: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> Array:
    """Mirrors `occam_kl_upper`. Each side takes its own delta.

    Example:
        >>> print(f"{jb.selection.occam_kl_lower(0.1, log_prior=-7, n=1000, delta=0.05):.4f}")
        0.0629
    """
    return kl_inverse_in_range(risks, _budget(log_prior, n, delta), range, Toward.DOWN)


@formula(risks=IN_RANGE.up, **_SETTING)
def occam_hoeffding_upper(
    risks: Numeric, *, log_prior: Numeric, n: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> Array:
    """Relaxes `occam_kl_upper` to L(h) ≤ risks(h) + √(ε/2) (Blumer et al. 1987).

    Example:
        >>> bound = jb.selection.occam_hoeffding_upper(0.1, log_prior=-7, n=1000, delta=0.05)
        >>> print(f"{bound:.4f}")
        0.1707
    """
    return in_range(pinsker, risks, _budget(log_prior, n, delta), range, Toward.UP)


@formula(risks=IN_RANGE.down, **_SETTING)
def occam_hoeffding_lower(
    risks: Numeric, *, log_prior: Numeric, n: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> Array:
    """Relaxes `occam_kl_lower` to L(h) ≥ risks(h) − √(ε/2).

    Example:
        >>> bound = jb.selection.occam_hoeffding_lower(0.1, log_prior=-7, n=1000, delta=0.05)
        >>> print(f"{bound:.4f}")
        0.0293
    """
    return in_range(pinsker, risks, _budget(log_prior, n, delta), range, Toward.DOWN)


@formula(risks=IN_RANGE.up, **_SETTING)
def occam_fast_rate_upper(
    risks: Numeric, *, log_prior: Numeric, n: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> Array:
    """Relaxes `occam_kl_upper` to L(h) ≤ risks(h) + √(2·risks(h)·ε) + 2ε.

    At a risk of 0 that falls as 1/n, where Hoeffding's form falls as 1/√n.

    Example:
        >>> bound = jb.selection.occam_fast_rate_upper(0, log_prior=-7, n=1000, delta=0.05)
        >>> print(f"{bound:.4f}")
        0.0200
    """
    return in_range(refined_pinsker, risks, _budget(log_prior, n, delta), range, Toward.UP)


@formula(risks=IN_RANGE.down, **_SETTING)
def occam_fast_rate_lower(
    risks: Numeric, *, log_prior: Numeric, n: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> Array:
    """Relaxes `occam_kl_lower` to L(h) ≥ risks(h) − √(2·risks(h)·ε).

    Example:
        >>> bound = jb.selection.occam_fast_rate_lower(0.1, log_prior=-7, n=1000, delta=0.05)
        >>> print(f"{bound:.4f}")
        0.0553
    """
    return in_range(refined_pinsker, risks, _budget(log_prior, n, delta), range, Toward.DOWN)


def occam_soft_upper(
    risks: Numeric,
    *,
    posterior: Categorical | Numeric,
    log_prior: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
) -> Array:
    """Bounds the Gibbs risk of all posteriors at once, on the event of `occam_kl_upper`.

        L(ρ) ≤ kl_inverse_upper(E_ρ risks, (E_ρ ln(1/π) + ln(1/δ))/n)

    Against `pacbayes.kl_upper`, this soft selection saves ln(2√n) and pays the entropy of ρ.

    Args:
        risks: The empirical risks, `[..., M]`.
        posterior: A `Categorical`, or probabilities `[..., M]`.
        log_prior: ln π(h), `[..., M]`.
        n: The sample size, `[...]`.
        delta: The total failure probability, `[...]`.
        range: The (low, high) of the loss, `[..., 2]`.

    Example:
        >>> log_prior = jnp.log(jnp.array([0.5, 0.25, 0.125]))
        >>> bound = jb.selection.occam_soft_upper(
        ...     [0.1, 0.12, 0.3], posterior=[0.6, 0.3, 0.1], log_prior=log_prior, n=1000, delta=0.05
        ... )
        >>> print(f"{bound:.4f}")
        0.1578
    """
    return _soft(risks, _probs(posterior), log_prior, n, delta, range, Toward.UP)


def occam_soft_lower(
    risks: Numeric,
    *,
    posterior: Categorical | Numeric,
    log_prior: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
) -> Array:
    """Mirrors `occam_soft_upper`, on the event of `occam_kl_lower`.

    Example:
        >>> bound = jb.selection.occam_soft_lower(
        ...     [0.1, 0.1], posterior=[0.5, 0.5], log_prior=[-7, -7], n=1000, delta=0.05
        ... )
        >>> print(f"{bound:.4f}")
        0.0629
    """
    return _soft(risks, _probs(posterior), log_prior, n, delta, range, Toward.DOWN)


def _probs(posterior: Categorical | Numeric) -> Numeric:
    return posterior.probs if isinstance(posterior, Categorical) else posterior


_PER_HYPOTHESIS = {
    "risks": SAMPLES_IN_RANGE.but(axis="hypothesis"),
    "posterior": DISTRIBUTION.but(axis="hypothesis"),
    "log_prior": _LOG_PRIOR.but(min_length=1, axis="hypothesis"),
}


@formula(**_SETTING | _PER_HYPOTHESIS)
def _soft(
    risks: Numeric,
    posterior: Numeric,
    log_prior: Numeric,
    n: Numeric,
    delta: Numeric,
    range: Numeric,
    side: Toward,
) -> Array:
    weighted = Sample(risks, posterior)
    costs = jnp.where((posterior == 0) & jnp.isinf(log_prior), 0, _cost(log_prior))
    budget = delta.budget(n, weighted.average(costs, Toward.UP))
    risk = clip_rounding(weighted.mean(side), range[..., 0], range[..., 1])
    return kl_inverse_in_range(risk, budget, range, side)


def _budget(log_prior: Array, n: Array, delta: Delta) -> Array:
    return delta.budget(n, _cost(log_prior))


def _cost(log_prior: Array) -> Array:
    """Returns ln(1/π), with π scaled down if its sum is above 1 by what the check lets pass."""
    excess = lax.stop_gradient(jnp.log(jnp.maximum(_MASS.of(log_prior), 1)))
    return (excess[..., None] if log_prior.ndim else excess) - log_prior
