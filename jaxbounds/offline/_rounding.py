"""The interval of true probabilities that a logged decimal propensity stands for."""

from typing import NamedTuple

import numpy as np

from jaxbounds._inputs.device_arrays import colocated, take_rows
from jaxbounds._numerics.arrays import with_entry, xp
from jaxbounds._numerics.floats import Numeric, own_rounding

_HEAD_ROWS = 8
_MAX_DECIMALS = 20
_TINY = 1e-300
_SPLIT_STEP = 0.025  # traffic splits such as 90/10 are multiples of this


class Rounding(NamedTuple):
    """The maximum error of a propensity: the larger of a fixed-point and a floating-point one.

    Attributes:
        absolute: Half of the last decimal of the column.
        significand: Half of the last significant digit, for a significand in [1, 10).
    """

    absolute: float = 0.0
    significand: float = 0.0


EXACT = Rounding()


def infer_rounding(propensities: Numeric) -> Rounding:
    """Returns the coarsest decimal precision that represents every value of the column."""
    head = np.asarray(take_rows(propensities, slice(_HEAD_ROWS)))
    # A float64 column may have passed through float32, whose 0.33 is 0.33000001.
    is_single = bool((head.astype(np.float32) == head).all())
    tolerance = max(own_rounding(head), 2.0**-23 if is_single else 2.0**-50)

    def find_error(max_decimals: int, of_significand: bool) -> float:
        for decimals in range(0 if of_significand else 1, max_decimals + 1):
            arguments = 10.0**decimals, tolerance, of_significand
            if _is_rounded(head, *arguments) and _is_rounded(propensities, *arguments):
                return 0.5 * 10.0**-decimals
        return 0.0

    significand = find_error(5 if is_single else 11, True)
    return Rounding(find_error(_MAX_DECIMALS, False), significand) if significand else EXACT


def compute_range(propensities: Numeric, rounding: Rounding) -> tuple[Numeric, Numeric]:
    """Returns the minimum and maximum true probability of each row."""
    if rounding == EXACT:
        return propensities, propensities
    return _compute_range(propensities, *rounding)


def describe_rounding(rounding: Rounding) -> str:
    """Returns a sentence for a certificate's note, unless the error is negligible."""
    if rounding.absolute < 1e-5:
        return ""
    return (
        f"The bound allows for propensities rounded by {rounding.absolute:.2g}; if they are exact, "
        "pass propensity_error=0 (--propensity-error 0)."
    )


def is_fixed_distribution(actions: Numeric, propensities: Numeric, num_arms: int) -> bool:
    """Returns whether each arm has a single propensity, and these sum to 1."""
    if num_arms > len(actions):
        return False
    return bool(_is_fixed_distribution(actions, propensities, np.zeros(num_arms)))


def is_traffic_split(actions: Numeric, propensities: Numeric, num_arms: int) -> bool:
    """Returns whether the column is a fixed or ε-greedy distribution in steps of 0.025."""
    if not _is_rounded(propensities, 1 / _SPLIT_STEP, 2.0**-22, False):
        return False
    return bool(_is_epsilon_greedy(propensities, num_arms)) or is_fixed_distribution(
        actions, propensities, num_arms
    )


def _compute_decade(x: Numeric) -> Numeric:
    """Returns the power of ten of the first digit. A 1 has the precision of 0.99."""
    return 10.0 ** xp.clip(xp.floor(xp.log10(x) + 1e-7), -300, -1)


def _test_rounded(x: Numeric, scale: float, tolerance: float, of_significand: bool) -> Numeric:
    x = x.astype(np.float64)
    scaled = x * scale / (_compute_decade(x) if of_significand else 1)
    return (abs(scaled - xp.round(scaled)) <= tolerance * scaled).all()


_is_rounded = colocated(_test_rounded, static_argnums=3)


@colocated
def _compute_range(x: Numeric, absolute: float, significand: float) -> tuple[Numeric, Numeric]:
    x = x.astype(np.float64)
    error = xp.maximum(absolute, significand * _compute_decade(x))
    return xp.maximum(x - error, _TINY), xp.minimum(x + error, 1)


@colocated
def _is_fixed_distribution(actions: Numeric, propensities: Numeric, zeros: Numeric) -> Numeric:
    x = propensities.astype(np.float64)
    by_arm = with_entry(zeros, actions, x)
    return (by_arm[actions] == x).all() & (abs(by_arm.sum() - 1) < 1e-6)


@colocated
def _is_epsilon_greedy(propensities: Numeric, num_arms: int) -> Numeric:
    x = propensities.astype(np.float64)
    low, high = x.min(), x.max()
    return ((x == low) | (x == high)).all() & (abs(high + (num_arms - 1) * low - 1) < 1e-6)
