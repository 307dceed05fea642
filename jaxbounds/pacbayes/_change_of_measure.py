"""The two steps that every PAC-Bayes bound is built from."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FINITE, LOGITS, NON_NEGATIVE
from jaxbounds._numerics.floats import Numeric, Toward, deviate, nudge, num_levels, pairwise_sum
from jaxbounds.distributions import Categorical
from jaxbounds.extend._formula import formula

_PRIOR = LOGITS.but(axis="hypothesis", sets_dtype=False)


def change_of_measure_upper(
    values: Numeric, *, kl: Numeric, prior: Categorical | Numeric | None = None
) -> Array:
    """Bounds the average of `values` under any posterior within `kl` (Donsker & Varadhan 1975).

        E_ρ f ≤ kl + ln E_π exp(f)

    No chance is involved. Equality holds at ρ ∝ π·exp(f), which is `gibbs_posterior(-f, beta=1)`.

    Args:
        values: f, `[..., M]`.
        kl: KL(posterior‖prior), possibly infinite, `[...]`.
        prior: A `Categorical`, or probabilities `[..., M]`. By default, uniform.

    Example:
        >>> print(f"{jb.pacbayes.change_of_measure_upper([0, 1], kl=0.1):.4f}")
        0.7201
    """
    return _change_of_measure(values, kl, Toward.UP, _logits(prior, values))


def change_of_measure_lower(
    values: Numeric, *, kl: Numeric, prior: Categorical | Numeric | None = None
) -> Array:
    """Mirrors `change_of_measure_upper`: E_ρ f ≥ −kl − ln E_π exp(−f).

    Example:
        >>> print(f"{jb.pacbayes.change_of_measure_lower([0, 1], kl=0.1):.4f}")
        0.2799
    """
    return _change_of_measure(values, kl, Toward.DOWN, _logits(prior, values))


@formula(log_moment=FINITE.up, kl=NON_NEGATIVE.up, delta=DELTA)
def markov_upper(log_moment: Numeric, *, kl: Numeric, delta: Numeric) -> Array:
    """Follows the change of measure with Markov's inequality, to make a bound of your own.

        E_ρ f(h, sample) ≤ kl + log_moment + ln(1/δ)

    It holds for all posteriors at once with probability at least 1 − delta. With
    f = n·kl(risk‖true risk), the moment is at most `information.xi(n)`, which gives `kl_upper`.

    Args:
        log_moment: ln E_π E_sample exp(f), or more, `[...]`. The prior π must not use the sample.
        kl: KL(posterior‖prior), possibly infinite, `[...]`.
        delta: The failure probability, `[...]`.

    Example:
        >>> budget = jb.pacbayes.markov_upper(jnp.log(jb.information.xi(1000)), kl=5, delta=0.05)
        >>> print(f"{jb.kl_inverse_upper(0.1, budget / 1000):.4f}")
        0.1520
    """
    return deviate(log_moment, kl + delta.log_inverse, Toward.UP)


def _logits(prior: Categorical | Numeric | None, values: Numeric) -> Numeric:
    require_same_order(values=values, prior=prior)
    if prior is None:
        return None
    if not isinstance(prior, Categorical):
        try:
            prior = Categorical.from_probs(prior)
        except ValueError as error:
            raise ValueError(f"prior must be a Categorical or probabilities: {error}") from None
    return jnp.where(prior.support, prior.logits, -math.inf)


@formula(values=FINITE.but(min_length=1, axis="hypothesis"), prior=_PRIOR, kl=NON_NEGATIVE.up)
def _change_of_measure(values: Numeric, kl: Numeric, side: Toward, prior: Numeric = None) -> Array:
    values, logits = jnp.broadcast_arrays(
        int(side) * values, jnp.zeros_like(values) if prior is None else prior
    )
    tilted = _log_sum_exp(logits, values, Toward.UP)
    total = _log_sum_exp(logits, jnp.zeros_like(values), Toward.DOWN)
    return int(side) * deviate(nudge(tilted - total, Toward.UP, 1), kl, Toward.UP)


def _log_sum_exp(logits: Array, values: Array, toward: Toward) -> Array:
    top = lax.stop_gradient((logits + values).max(-1))
    weights = jnp.exp(logits + values - top[..., None])
    total = pairwise_sum(weights)
    magnitudes = jnp.where(weights > 0, weights * (jnp.abs(logits) + jnp.abs(values)), 0)
    error_scale = magnitudes.sum(-1) / total + jnp.abs(top) + num_levels(weights) + 1
    return nudge(top + jnp.log(total), toward, 3, error_scale)
