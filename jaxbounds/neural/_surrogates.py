"""Smooth stand-ins for the zero-one loss. They steer training, and never enter a certificate."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.domains import FINITE, FRACTION, WHOLE
from jaxbounds._numerics.floats import Numeric
from jaxbounds._numerics.special import root
from jaxbounds.extend._formula import formula

# The standard deviation of a Gumbel variable: under Gumbel noise, a softmax would be exact.
_SHARPNESS = 1.28
_DRAWN_SHARPNESS = 3.0
_LABEL = WHOLE.but(sets_dtype=False).given(
    "a whole number below the number of logits", lambda y, x: y < x.shape[-1], "logits"
)


@formula(logits=FINITE.but(min_length=2), labels=_LABEL, floor=FRACTION)
def bounded_cross_entropy(logits: Numeric, labels: Numeric, *, floor: Numeric = 1e-4) -> Array:
    """Returns a cross-entropy that lies in [0, 1] (Dziugaite & Roy 2018; Pérez-Ortiz et al. 2021).

        ln(floor + (1 − floor)·p)/ln(floor),  with p the softmax of the logits at the label.

    Mixing in the floor, rather than clipping at it, leaves a gradient at confident mistakes.

    Args:
        logits: `[..., classes]`.
        labels: Classes numbered from 0, `[...]`.
        floor: The least probability, `[...]`.

    Example:
        >>> print(jb.neural.bounded_cross_entropy([[0, 0], [50, 0]], [0, 1]).round(3))
        [0.075 1.   ]
    """
    log_floor = jnp.log(floor)
    mixed = jnp.logaddexp(log_floor, jnp.log1p(-floor) + log_likelihood(logits, labels))
    return jnp.clip(mixed / log_floor, 0, 1)


def log_likelihood(logits: Array, labels: Numeric) -> Array:
    """Returns the logarithm of the softmax at each label."""
    shape = jnp.broadcast_shapes(logits.shape[:-1], labels.shape)
    log_probs = jnp.broadcast_to(jax.nn.log_softmax(logits), (*shape, logits.shape[-1]))
    index = jnp.broadcast_to(labels, shape).astype(jnp.int32)[..., None]
    return jnp.take_along_axis(log_probs, index, -1)[..., 0]


def in_units_of_noise(mean: Array, std: Array) -> Array:
    """Returns logits whose softmax is about the chance that each Gaussian output is the largest."""
    return _SHARPNESS * mean / _positive_root((std**2).mean(-1, keepdims=True))


def in_units_of_spread(logits: Array) -> Array:
    """Rescales a batch of drawn logits, so that no KL is spent on merely making them larger."""
    centred = logits - logits.mean(-1, keepdims=True)
    return _DRAWN_SHARPNESS * centred / _positive_root((centred**2).mean())


def _positive_root(x: Array) -> Array:
    return jnp.where(x == 0, 1, root(x))
