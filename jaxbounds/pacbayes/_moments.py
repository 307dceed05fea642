"""The statistics of each hypothesis that the Bernstein bounds take."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs.domains import SAMPLES
from jaxbounds._numerics.floats import Numeric, Toward, nudge
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds._numerics.samples import Sample
from jaxbounds.extend._formula import formula


@formula(losses=SAMPLES.but(min_length=2))
def moments(losses: Numeric) -> dict[str, Array]:
    """Returns the "risk", "second_moment" and "variance" of each hypothesis's losses, rounded up.

    The second moment is not centred, and the variance has the divisor n − 1. Pass the result to
    `minimize` or `certify`, or its `posterior.expect` to a Bernstein bound. It also holds their
    "min" and "max", so that a certifier can refuse losses outside its range.

    Args:
        losses: `[..., n]`, usually `[M, n]`.

    Example:
        >>> moments = jb.pacbayes.moments([0, 0.5, 1])
        >>> print(f"{moments['second_moment']:.3f} {moments['variance']:.3f}")
        0.417 0.250
    """
    sample, n = Sample(losses), losses.shape[-1]
    least, most = lax.stop_gradient((losses.min(-1), losses.max(-1)))
    largest = jnp.maximum(-least, most)
    unit, tiny = jnp.where(largest > 0, largest, 1), jnp.finfo(losses.dtype).tiny

    def mean_square(center: Array, factor: float) -> Array:
        value = (unit * sample.spread(center, unit)) ** 2 * factor
        return nudge(value, Toward.UP, 3) + jnp.where(largest > 0, tiny, 0)

    return {
        "risk": clip_rounding(sample.mean(Toward.UP), least, most),
        "second_moment": mean_square(jnp.zeros_like(unit), 1),
        "variance": mean_square(sample.mean(Toward.NEAREST), n / (n - 1)),
        "min": least,
        "max": most,
    }


def pick(moments: Any, name: str, second: str) -> tuple[Numeric, Numeric]:
    """Returns the risk and the statistic `second` from the argument called `name`."""
    if not isinstance(moments, Mapping) or not {"risk", second} <= moments.keys():
        given = f"keys {list(moments)}" if isinstance(moments, Mapping) else type(moments).__name__
        raise ValueError(
            f"{name} must be a dict with the keys 'risk' and {second!r}, "
            f"such as pacbayes.moments makes, but got {given}"
        )
    return moments["risk"], moments[second]
