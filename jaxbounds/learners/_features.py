"""Feature maps for linear models, none of which has an intercept of its own."""

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE
from jaxbounds._numerics.floats import Numeric
from jaxbounds.extend._formula import formula


@formula(x=FINITE.but(min_length=1))
def with_intercept(x: Numeric) -> Array:
    """Appends a feature that is always 1, making `[..., d]` into `[..., d + 1]`.

    Example:
        >>> print(jb.learners.with_intercept([[2, 3]]))
        [[2. 3. 1.]]
    """
    return jnp.concatenate([x, jnp.ones_like(x[..., :1])], -1)


def polynomial_features(x: Numeric, degree: int) -> Array:
    """Returns (xᵈ, …, x, 1) on a new last axis, in the order that `jnp.polyval` takes weights.

    Example:
        >>> print(jb.learners.polynomial_features([3], 2))
        [[9. 3. 1.]]
    """
    return _powers(x, checks.whole_number("degree", degree, 0))


@formula(x=FINITE)
def _powers(x: Numeric, degree: int) -> Array:
    return jnp.stack([x**power for power in range(degree, -1, -1)], -1)
