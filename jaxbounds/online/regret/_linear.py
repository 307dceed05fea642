"""The regret of LinUCB."""

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, POSITIVE, size_from
from jaxbounds._numerics.floats import Numeric
from jaxbounds.extend._formula import formula
from jaxbounds.online.regret._terms import HORIZON, up


@formula(
    num_features=size_from(1),
    horizon=HORIZON,
    sigma=FINITE_NON_NEGATIVE,
    weight_norm=FINITE_NON_NEGATIVE,
    delta=DELTA,
    ridge=POSITIVE,
    feature_norm=POSITIVE,
    num_models=size_from(1),
)
def linucb_upper(
    *,
    num_features: Numeric,
    horizon: Numeric,
    sigma: Numeric,
    weight_norm: Numeric,
    delta: Numeric,
    ridge: Numeric = 1.0,
    feature_norm: Numeric = 1.0,
    num_models: Numeric = 1,
) -> Array:
    """Bounds the pseudo-regret of `LinUCB.proven` (Abbasi-Yadkori, Pál & Szepesvári 2011).

    For σ-sub-Gaussian noise, ‖θ‖ ≤ S, ‖x‖ ≤ L and M models of d features, a run stays below

        max(β, LS)·√(8·T·M·d·ln(1 + TL²/(Mdλ))),  β = σ·√(2·ln(M/δ) + d·ln(1 + TL²/(dλ))) + √λ·S,

    at every T at once, with probability 1 − δ. M is 1 if the arms share a model, and else K.

    Example:
        >>> setting = {"sigma": 0.1, "weight_norm": 1, "delta": 0.05}
        >>> print(f"{jb.online.regret.linucb_upper(num_features=3, horizon=1000, **setting):.0f}")
        554
    """
    growth = horizon * feature_norm**2 / (num_features * ridge)
    level = 2 * (delta / num_models).log_inverse + num_features * jnp.log1p(growth)
    radius = sigma * jnp.sqrt(level) + jnp.sqrt(ridge) * weight_norm
    information = num_models * num_features * jnp.log1p(growth / num_models)
    return up(jnp.maximum(radius, feature_norm * weight_norm) * jnp.sqrt(8 * horizon * information))
