"""PAC-Bayes bounds with a parameter that must be fixed, or tuned on a grid that is paid for."""

import math

from jax import Array

from jaxbounds._inputs.delta import Delta
from jaxbounds._inputs.domains import IN_RANGE, RANGE
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric, Toward, deviate, nudge
from jaxbounds._numerics.ranges import from_unit, to_unit
from jaxbounds.concentration._grids import GRID, Grid
from jaxbounds.extend._formula import formula
from jaxbounds.pacbayes._bounds import SETTING, pac_bayes

_RATIO = 1.5  # the best point is then within 2% of the best radius
_MAX_SIZE = 48


@pac_bayes("Hoeffding", "upper")
@formula(risk=IN_RANGE.up, **SETTING, lam=GRID, range=RANGE)
def hoeffding_upper(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    lam: Numeric | None = None,
    range: Numeric = (0, 1),
) -> Array:
    """Bounds the Gibbs risk by PAC-Bayes-Hoeffding (Seldin et al. 2012).

        L(ρ) ≤ risk + min over k values of λ of [λ/8 + (kl + ln(k/δ))/(λn)]

    `lam` is one λ > 0, or a grid `[..., k]`, chosen without the data; the function pays for the
    grid. The default grid falls from 4 by factors of 1.5, until it passes √(8·ln(1/δ)/n), the best
    λ at a KL of 0. The assumptions and the other arguments are those of `kl_upper`.

    Example:
        >>> for lam in (0.25, None):
        ...     print(f"{jb.pacbayes.hoeffding_upper(0.1, kl=5, n=1000, delta=0.05, lam=lam):.4f}")
        0.1632
        0.1732
    """
    return _hoeffding(risk, kl, n, delta, lam, range, Toward.UP)


@pac_bayes("Hoeffding", "lower")
@formula(risk=IN_RANGE.down, **SETTING, lam=GRID, range=RANGE)
def hoeffding_lower(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    lam: Numeric | None = None,
    range: Numeric = (0, 1),
) -> Array:
    """Mirrors `hoeffding_upper`. Each side takes its own delta.

    Example:
        >>> print(f"{jb.pacbayes.hoeffding_lower(0.1, kl=5, n=1000, delta=0.05, lam=0.25):.4f}")
        0.0368
    """
    return _hoeffding(risk, kl, n, delta, lam, range, Toward.DOWN)


@pac_bayes("Catoni", "upper")
@formula(risk=IN_RANGE.up, **SETTING, c=GRID, range=RANGE)
def catoni_upper(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    c: Numeric | None = None,
    range: Numeric = (0, 1),
) -> Array:
    """Bounds the Gibbs risk by Catoni's inequality (2007).

        L(ρ) ≤ min over k values of C of (1 − exp(−C·risk − (kl + ln(k/δ))/n))/(1 − exp(−C))

    `c` is one C > 0, or a grid `[..., k]`, chosen without the data; the function pays for the grid.
    The default grid falls from 8 by factors of 1.5, until it passes √(8·ln(1/δ)/n). Paying ln k in
    place of ln(2√n) makes this the tighter where KL is small, and `kl_upper` is the tighter where
    it is large. The assumptions and the other arguments are those of `kl_upper`.

    Example:
        >>> for c in (0.4, None):
        ...     print(f"{jb.pacbayes.catoni_upper(0.1, kl=5, n=1000, delta=0.05, c=c):.4f}")
        0.1421
        0.1487
    """
    share = to_unit(risk, range, Toward.UP)
    return from_unit(_catoni(share, kl, n, delta, c), range, Toward.UP)


@pac_bayes("Catoni", "lower")
@formula(risk=IN_RANGE.down, **SETTING, c=GRID, range=RANGE)
def catoni_lower(
    risk: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    delta: Numeric,
    c: Numeric | None = None,
    range: Numeric = (0, 1),
) -> Array:
    """Bounds the risk below, by `catoni_upper` on 1 − loss. Each side takes its own delta.

    Example:
        >>> print(f"{jb.pacbayes.catoni_lower(0.9, kl=5, n=1000, delta=0.05, c=0.4):.4f}")
        0.8579
    """
    complement = nudge(1 - to_unit(risk, range, Toward.DOWN), Toward.UP, 1)
    value = nudge(1 - _catoni(complement, kl, n, delta, c), Toward.DOWN, 1)
    return from_unit(value, range, Toward.DOWN)


def _hoeffding(
    risk: Array, kl: Array, n: Array, delta: Delta, lam: Array | None, limits: Array, side: Toward
) -> Array:
    radius = _grid(lam, 4, n, delta).least(lambda lam, cost: lam / 8 + cost / lam, kl, n, delta)
    return from_unit(deviate(to_unit(risk, limits, side), radius, side), limits, side)


def _catoni(risk: Array, kl: Array, n: Array, delta: Delta, c: Array | None) -> Array:
    def bound(c: Array, cost: Array) -> Array:
        return xp.expm1(-c * risk[..., None] - cost) / xp.expm1(-c)

    return nudge(_grid(c, 8, n, delta).least(bound, kl, n, delta), Toward.UP, 10)


def _grid(given: Array | None, largest: float, n: Array, delta: Delta) -> Grid:
    if given is not None:
        return Grid.of(given)
    smallest = xp.sqrt(8 * delta.log_inverse / n)
    size = 1 + xp.log(largest / smallest) / math.log(_RATIO)
    return Grid.geometric(largest, 1 / _RATIO, size, _MAX_SIZE)
