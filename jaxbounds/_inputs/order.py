"""Notices data that has been sorted, which voids any bound that needs the order of arrival."""

import math

import numpy as np

from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric


def looks_sorted(column: Numeric) -> bool:
    """Returns whether it is in order, which a shuffle of it would be under once in a million."""
    if not _is_monotone(column):
        return False
    counts = np.unique(np.asarray(column), return_counts=True)[1]
    orders = math.lgamma(len(column) + 1) - sum(map(math.lgamma, counts + 1))
    return orders > math.log(2e6)


@colocated
def _is_monotone(column: Numeric) -> Numeric:
    """Returns whether it rises or falls, but not both."""
    steps = xp.diff(column)
    return (steps > 0).any() != (steps < 0).any()
