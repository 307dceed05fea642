"""Lower bounds on a policy's value, and on its gain over the logging policy.

The mean of w·r is at most the value. If no weight exceeds W, then for any predictions q the doubly
robust term q(π) + w·(r − q(a)) has the value as its mean, may vary far less, and is at least −W
(Dudík, Langford & Li 2011). Subtracting r from either term gives one for the gain. Where both
terms are known, each takes a share of δ, so that a poor limit or model costs little.
"""

__lazy_modules__ = ["scipy.optimize"]

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from jaxbounds._inputs.delta import Delta
from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._numerics.arrays import uses_numpy, xp
from jaxbounds._numerics.floats import Numeric
from jaxbounds._numerics.special import log1p
from jaxbounds._runtime.allowance import Allowance
from jaxbounds._runtime.backend import host_float64
from jaxbounds.concentration import _mixtures
from jaxbounds.concentration._betting import floored_lower
from jaxbounds.offline._weighted_rows import WeightedRows
from jaxbounds.selection._inequalities import Inequality
from jaxbounds.selection._table import Table

_NUMPY = Allowance(2**15)  # rows
_USUAL_VARIANCE = 0.3  # of a term for the gain


class _Terms(NamedTuple):
    """A term for each row, with what is known of it before that row.

    Attributes:
        values: `[rows]`.
        floors: The term is at least minus this.
        variances: A forecast, if there is a better one than the terms' running variance.
    """

    values: Numeric
    floors: Any
    variances: Numeric | None = None

    @classmethod
    def of(cls, values: Numeric, floors: Any, variances: Numeric | None = None) -> "_Terms":
        """Undoes any rounding below the floors."""
        return cls(xp.maximum(values, -floors), floors, variances)

    def for_gain(self, rows: WeightedRows) -> "_Terms":
        """Subtracts the logger's own rewards."""
        return self.of(self.values - rows.rewards * (1 + rows.error), xp.maximum(self.floors, 1))


def value_lower(rows: WeightedRows, level: float) -> float:
    """Bounds the value, with failure probability exp(−level)."""
    bound, plain = _bet if rows.logging == "adaptive" else _gaffke, _plain(rows)
    if (limit := rows.max_weight) is None:
        return bound(plain, level)
    if rows.is_attained and rows.model is None:
        return _self_normalised(rows, limit, level)
    most, rest = _shares(rows, limit, level)
    if rows.logging != "adaptive" and rows.model is None:
        return max(_self_normalised(rows, limit, most), bound(plain, rest))
    return max(bound(_doubly_robust(rows, limit), most), bound(plain, rest))


def gain_lower(rows: WeightedRows, level: float) -> float:
    """Bounds the value less the logging policy's, which is averaged over the rows if it changed."""
    adaptive, plain = rows.logging == "adaptive", _plain(rows).for_gain(rows)

    def bound(terms: _Terms, level: float) -> float:
        return _bet_evenly(terms, plain, level) if adaptive else _gaffke(terms, level)

    if rows.max_weight is None or (rows.model is None and not adaptive):
        return bound(plain, level)
    most, rest = _shares(rows, rows.max_weight, level)
    return max(
        bound(_doubly_robust(rows, rows.max_weight).for_gain(rows), most), bound(plain, rest)
    )


def _shares(rows: WeightedRows, max_weight: float, level: float) -> tuple[float, float]:
    """Returns the levels of the doubly robust terms, whose floor costs about W/n, and of w·r."""
    plain = min(max(20 * max_weight / len(rows), 0.01 if rows.model is None else 0.2), 0.5)
    return level - math.log1p(-plain), level - math.log(plain)


def _plain(rows: WeightedRows) -> _Terms:
    return _Terms(rows.weighted_rewards(), 0.0)


def _doubly_robust(rows: WeightedRows, max_weight: float) -> _Terms:
    """Takes q from the reward model, or else as the weighted mean of the earlier rewards."""
    if rows.model is not None:
        return _Terms.of(rows.doubly_robust(*rows.model), max_weight)

    def before(x: Numeric) -> Numeric:
        return xp.cumsum(xp.append(0, x[:-1]))

    w, gains = rows.weights, rows.weights * rows.rewards
    q = (0.5 + before(gains)) / (1 + before(w))
    squares = before(gains**2) - 2 * q * before(w * gains) + q**2 * before(w**2)
    variances = (0.25 + xp.maximum(squares, 0)) / xp.arange(1, len(w) + 1)
    return _Terms.of(rows.doubly_robust(q, q), (max_weight - 1) * q, variances)


def _bet(terms: _Terms, level: float) -> float:
    """Bounds a number in [0, 1] that no term's mean, given the earlier terms, exceeds."""
    with host_float64(_NUMPY.covers(len(terms.values))) if uses_numpy() else nullcontext():
        return float(floored_lower(*terms, Delta(level)))


def _bet_evenly(terms: _Terms, safe: _Terms, level: float) -> float:
    """Bounds the average of the terms' means, each given the earlier terms.

    A stake that varied would weight the rows unequally, and so might compare the target with the
    logger's poor beginnings. So this mixes constant stakes. Where one could lose everything on a
    term, it takes the `safe` term instead, which is at least −1.
    """
    n = len(terms.values)
    usual = math.sqrt(2 * level / (n * _USUAL_VARIANCE))
    stakes = np.minimum(_mixtures.MULTIPLES * usual, _mixtures.MOST_AT_RISK)

    wealths = np.array([[float(_sum_log_returns(terms, safe.values, stake))] for stake in stakes])
    return float(_mixtures.mean_lower(wealths, n * stakes[:, None], level, n)[0])


@colocated
def _sum_log_returns(terms: _Terms, safe_values: Numeric, stake: float) -> Numeric:
    """Returns the log wealth. `mean_lower` allows for any order of summation."""
    affordable = stake * terms.floors <= _mixtures.MOST_AT_RISK
    returns = stake * xp.where(affordable, terms.values, safe_values)
    return (np.log1p(returns) if uses_numpy() else log1p(returns)).sum()


def _gaffke(terms: _Terms, level: float) -> float:
    """Bounds the mean of i.i.d. terms. Gaffke's lower bound does not depend on an upper limit."""
    floor = float(terms.floors)
    if not (shifted := terms.values + floor).any():
        return 0.0 - floor
    table = Table(shifted[None], (0, float(shifted.max())))
    bound = float(Inequality("gaffke", "lower").on_models(table, np.array([level]))[0])
    return bound - floor - (4 * math.ulp(bound + floor) if floor else 0)


def _self_normalised(rows: WeightedRows, max_weight: float, level: float) -> float:
    """Returns the highest u at which Gaffke's bound shows that w·(r − u) has a positive mean.

    That mean is the value less u, and the terms are at least −W·u. Rows of weight 0 do not affect
    the test, so if all others have weight W, it is the bound on their own rewards.
    """
    played = xp.flatnonzero(rows.weights > 0)
    weights, gains = rows.max_weights[played], rows.weighted_rewards()[played]
    if not gains.any() or (rows.is_attained and weights.min() >= max_weight * (1 - 4 * rows.error)):
        return _gaffke(_Terms(rows.rewards[played], 0.0), level)
    refuted = [0.0]

    def margin(u: float) -> float:
        bound = _gaffke(_Terms.of(gains - weights * (1 + rows.error) * u, max_weight * u), level)
        refuted.extend([u] * (bound >= 0))
        return bound

    brentq(margin, 0, float(gains.sum() / weights.sum()), xtol=1e-300, rtol=1e-6, disp=False)
    return max(refuted)
