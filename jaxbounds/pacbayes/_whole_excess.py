"""The excess loss of a finite class, for the bounds that take more than a mean of each segment.

A hypothesis's excess loss on an example is its own loss less γ times the prior's average loss
there. Given the earlier chunks that is a fixed function of the example, so any PAC-Bayes bound
applies to it. For a loss in [low, high] it lies in [low − γ·high, high − γ·low].
"""

import functools
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import HostArray, Numeric, own_rounding
from jaxbounds.distributions import Categorical
from jaxbounds.extend._bound import Bound
from jaxbounds.pacbayes import _loss_blocks
from jaxbounds.pacbayes._averages import probabilities
from jaxbounds.pacbayes._excess import rounded_up
from jaxbounds.pacbayes._problem import SEGMENTS, VARIANCE

_SUM_ERROR = 256 * math.ulp(1)  # of a difference and a pairwise mean, as a share of the top loss
_LEAST_SEGMENT = 1e-5  # as a share of the range, so that float32 keeps the knots apart


class WholeExcess(NamedTuple):
    """The arguments of the same names for `certify`, with each statistic rounded up."""

    risks: Any
    bound: Bound
    range: tuple[float, float] | None


def whole_excess(
    chunks: _loss_blocks.Chunks,
    prior: Categorical,
    gamma: float,
    bound: Bound,
    limits: tuple[float, float],
) -> WholeExcess:
    """Summarises the excess loss on chunks of checked losses `[M, size]`, as the bound needs."""
    low, high = _excess_limits(limits, gamma)
    if gamma:
        bound = bound._without("at_most")  # which limits the loss, and not the excess
    if bound.statistics == SEGMENTS:
        bound = bound._given(knots=_excess_knots(bound.options["knots"], gamma, low, high))
    weights, error = probabilities(prior)
    earlier = gamma and gamma * _loss_blocks.average_rows(weights, chunks)
    summation_error = _loss_blocks.get_summation_error(chunks)
    error = gamma * (error + len(weights) * math.ulp(1))  # a sum in any order
    # A deviation is at most 4 times the largest loss.
    error += 2 * max(map(own_rounding, chunks)) + _SUM_ERROR + 4 * summation_error
    error *= float(_loss_blocks.reduce_rows(_loss_blocks.find_max_magnitudes, chunks).max())
    error += 2 * _loss_blocks.get_flush_error(chunks)
    if bound.statistics == SEGMENTS:
        knots = np.asarray(bound.options["knots"], np.float64)
        means = _loss_blocks.reduce_rows(_average_segments, chunks, earlier, error, knots)
        risks = np.minimum(means * (1 + summation_error), 1)
    else:
        summarise = functools.partial(_compute_moments, is_centred=bound.statistics == VARIANCE)
        risks = _loss_blocks.reduce_rows(summarise, chunks, earlier, error, low, high)
    return WholeExcess(risks, bound, (low, high) if low > -math.inf else None)


def _excess_limits(limits: tuple[float, float], gamma: float) -> tuple[float, float]:
    if not gamma:
        return limits
    low, high, share = map(Fraction, (*limits, gamma))
    return -rounded_up(share * high - low), rounded_up(high - share * low)


def _excess_knots(knots: Any, gamma: float, low: float, high: float) -> HostArray:
    """Returns the ends, and the excess loss wherever both stages' losses are at one knot."""
    kept, least = [low], _LEAST_SEGMENT * (high - low)
    for knot in (1 - gamma) * np.asarray(knots, np.float64):
        if kept[-1] + least < knot < high - least:
            kept.append(knot)
    return np.array([*kept, high])


@colocated
def _average_segments(
    block: _loss_blocks.Chunks, earlier: Numeric, error: float, knots: Numeric
) -> Numeric:
    """Returns each row's segment means, where each excess loss may be too low by `error`."""
    upper = _loss_blocks.join_chunks(block) - earlier + error
    pairs = zip(knots, xp.diff(knots), strict=False)
    return xp.stack([xp.clip((upper - x) / width, 0, 1).mean(1) for x, width in pairs], 1)


@functools.partial(colocated, static_argnames="is_centred")
def _compute_moments(
    block: _loss_blocks.Chunks,
    earlier: Numeric,
    error: float,
    low: float,
    high: float,
    *,
    is_centred: bool,
) -> dict[str, Numeric]:
    """Returns each row's moments, where each excess loss may be off by `error`."""
    excess = _loss_blocks.join_chunks(block) - earlier
    risk = xp.clip(excess.mean(1) + error, low, high)
    if is_centred:
        deviation = excess.std(1, ddof=min(excess.shape[1] - 1, 1))
        return {"risk": risk, "variance": (deviation + 2 * error) ** 2}
    return {"risk": risk, "second_moment": (xp.sqrt((excess**2).mean(1)) + error) ** 2}
