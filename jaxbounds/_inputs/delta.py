"""Failure probabilities, held as logarithms so that 1e-50 survives float32."""

import numpy as np
from jax import Array

from jaxbounds._inputs.checks import as_real, check, is_traced
from jaxbounds._inputs.domains import FRACTION
from jaxbounds._inputs.pytrees import pytree_dataclass
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric, Toward, cast, float_dtype, nudge

DELTA = FRACTION.but()  # a copy, which `formula` knows by its identity


@pytree_dataclass
class Delta:
    """What the body of a formula receives for `delta`.

    Attributes:
        log_inverse: ln(1/δ).
    """

    log_inverse: Numeric

    @classmethod
    def of(cls, delta: Numeric) -> "Delta":
        """Checks a concrete failure probability and takes its logarithm in float64."""
        if isinstance(delta, Delta):
            return delta
        delta = as_real("delta", delta)
        if is_traced(delta):
            return cls(-xp.log(cast(delta, float_dtype(delta), Toward.NEAREST)))
        check("delta", delta, DELTA)
        return cls(-np.log(np.asarray(delta, np.float64)))

    @property
    def confidence(self) -> Array:
        """1 − δ."""
        return -xp.expm1(-self.log_inverse)

    def __truediv__(self, num_shares: Array | int) -> "Delta":
        """Splits the failure probability into equal shares."""
        return Delta(self.log_inverse + xp.log(xp.asarray(num_shares, self.log_inverse.dtype)))

    def budget(self, n: Array, kl: Array | float = 0) -> Array:
        """Returns (kl + ln(1/δ))/n, rounded up."""
        return nudge((kl + self.log_inverse) / n, Toward.UP, 6)
