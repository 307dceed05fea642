"""A posterior's averages and KL in float64, each with a bound on its rounding error.

Large JAX arrays are reduced on their devices, and the host reads only the sums.
"""

import math
import sys
from typing import NamedTuple

import jax
import numpy as np

from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._numerics.arrays import uses_numpy, xp
from jaxbounds._numerics.floats import Numeric, is_floating, own_rounding
from jaxbounds._runtime.backend import find_resident_array
from jaxbounds._runtime.resharding import align_rows
from jaxbounds._runtime.row_blocks import Block, RowBlocks
from jaxbounds.distributions import Categorical

_UNDERFLOW = -746
_NEGLIGIBLE = -1500  # the weight of this logit underflows even when multiplied by 1e308
# A logit of up to 746 errs by at most 768 epsilons, as a logarithm and when shifted, and exp makes
# that a relative error on both sides of a fraction. The rest covers exp, products and two sums of
# at most 500 successive additions, which covers 2³² rows on each of 100 devices.
_RELATIVE_ERROR = 2048 * math.ulp(1)


class Estimate(NamedTuple):
    """A computed value that is within `error` of the exact one."""

    value: Numeric
    error: Numeric


class _Sums(NamedTuple):
    """Sums over the hypotheses. Each distribution's logits are shifted to a maximum of 0."""

    total: Numeric  # of the posterior's weights, by which all but the last field are weighted
    logit: Numeric
    statistics: list[Numeric]
    magnitudes: list[Numeric]
    prior_logit: Numeric | None
    prior_total: Numeric | None


class _Extremes(NamedTuple):
    """Maxima over the hypotheses, in float64."""

    logit: Numeric
    prior_logit: Numeric | None
    exceeds_prior_support: Numeric | None


def summarise(
    posterior: Categorical, prior: Categorical | None, statistics: list[Numeric]
) -> tuple[list[Estimate], Estimate]:
    """Returns the average of each array `[M, ...]`, and KL. A prior of None is uniform."""
    blocks = RowBlocks((posterior, prior, statistics))
    extremes = jax.tree.map(np.max, blocks.map(_find_extremes))
    sums, spreads = blocks.map(_compute_sums, extremes)
    sums = jax.tree.map(lambda x: x.sum(-1), sums)
    averages = []
    for x, signed, magnitude in zip(statistics, sums.statistics, sums.magnitudes, strict=True):
        error = (_RELATIVE_ERROR + own_rounding(x)) * (magnitude / sums.total)
        flush_error = _get_flush_error(x) if blocks.uses_jax else 0
        averages.append(Estimate(signed / sums.total, error + flush_error))
    if extremes.exceeds_prior_support:
        return averages, Estimate(math.inf, 0.0)

    size = len(posterior.logits)
    terms = [float(sums.logit / sums.total), -math.log(sums.total)]
    if prior is None:
        terms.append(math.log(size))
    else:
        terms += [-float(sums.prior_logit / sums.total), math.log(sums.prior_total)]
    # A weight that underflows is lost in any outward rounding, except beside a logit of −1e308.
    lost_weight = size * (sys.float_info.min if blocks.uses_jax else math.ulp(0))
    error = _RELATIVE_ERROR * (1 + sum(map(abs, terms))) + lost_weight * float(spreads.max())
    return averages, Estimate(max(sum(terms), 0.0), error)


def probabilities(distribution: Categorical, beside: Numeric | None = None) -> Estimate:
    """Returns the weights `[M]`, whose errors add up to at most the estimate's.

    They are a NumPy array, or in float64 on the devices of `beside` if that stays on them.
    """
    aligned, _ = align_rows(distribution, find_resident_array(beside))
    blocks = RowBlocks((aligned, None, []))
    extremes = jax.tree.map(np.max, blocks.map(_find_extremes))
    total = blocks.map(_compute_sums, extremes)[0].total.sum()
    return Estimate(_normalise(aligned, extremes.logit, total), _RELATIVE_ERROR)


def _find_extremes(block: Block) -> _Extremes:
    posterior, prior, _ = block.arrays
    if prior is None:
        return _Extremes(_find_max_logit(posterior), None, None)
    exceeds_prior_support = (posterior.support > prior.support).any()
    return _Extremes(_find_max_logit(posterior), _find_max_logit(prior), exceeds_prior_support)


def _compute_sums(block: Block, extremes: _Extremes) -> tuple[_Sums, Numeric]:
    """Also returns how far the prior's logit can be below its maximum where a weight underflows."""
    posterior, prior, statistics = block.arrays
    all_logits = _shift(posterior, extremes.logit)
    weights, logits, is_included = _exponentiate(
        all_logits, block.exclude_repeats(posterior.support)
    )

    def apply_weights(x: Numeric) -> Numeric:
        rows_last = xp.moveaxis(x, 0, -1) if x.ndim > 1 else x
        return weights * _select(is_included, rows_last, 0).astype(np.float64, copy=False)

    products = list(map(apply_weights, statistics))
    sums = _Sums(
        total=block.sum(weights),
        logit=block.sum(weights * logits),
        statistics=[block.sum(x) for x in products],
        magnitudes=[block.sum(abs(x)) for x in products],
        prior_logit=None,
        prior_total=None,
    )
    if prior is None:
        return sums, 0.0
    prior_logits = _shift(prior, extremes.prior_logit)
    prior_weights, _, _ = _exponentiate(prior_logits, block.exclude_repeats(prior.support))
    sums = sums._replace(
        prior_logit=block.sum(apply_weights(prior_logits)), prior_total=block.sum(prior_weights)
    )
    is_relevant = posterior.support & (all_logits > _NEGLIGIBLE)
    return sums, -_select(is_relevant, prior_logits, 0).min(initial=0)


@colocated
def _normalise(distribution: Categorical, max_logit: Numeric, total: Numeric) -> Numeric:
    return xp.where(distribution.support, xp.exp(_shift(distribution, max_logit)), 0) / total


def _exponentiate(logits: Numeric, support: Numeric) -> tuple[Numeric, Numeric, Numeric]:
    """Returns the weights and the logits of the rows that have mass, and the mask of those rows."""
    is_included = support & (logits > _UNDERFLOW)
    logits = _select(is_included, logits, _UNDERFLOW)
    return xp.exp(logits), logits, is_included


def _shift(distribution: Categorical, max_logit: Numeric) -> Numeric:
    return distribution.logits.astype(np.float64, copy=False) - max_logit


def _find_max_logit(distribution: Categorical) -> Numeric:
    logits = _select(distribution.support, distribution.logits, -math.inf)
    return logits.max(initial=-math.inf).astype(np.float64)


def _select(mask: Numeric, x: Numeric, fill_value: float) -> Numeric:
    """Excludes entries of the last axis: NumPy removes them, and JAX writes `fill_value`."""
    if uses_numpy():
        return x if mask.all() else x.compress(mask, -1)
    return xp.where(mask, x, fill_value)


def _get_flush_error(x: Numeric) -> float:
    """Bounds the error from XLA on a CPU reading a subnormal entry as 0."""
    is_narrow = is_floating(x) and x.dtype.itemsize < 8
    return float(np.finfo(np.float32 if is_narrow else np.float64).tiny)
