"""Bounds on the risk of a vote from true rates, which no sample gives exactly."""

from jax import Array

from jaxbounds._inputs.domains import FINITE, PROBABILITY, Domain
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric, Toward, deviate, nudge
from jaxbounds.extend._formula import formula

OFFSET = Domain("from -1e6 to below ½", lambda x: (x >= -1e6) & (x < 0.5), sets_dtype=False)
_ROUNDING = 1.001  # how far past its limit a rate may have been rounded
_TANDEM = PROBABILITY.up.given(
    "from gibbs_risk² to gibbs_risk",
    lambda x, risk: (_ROUNDING * x >= risk**2) & (x <= _ROUNDING * risk),
    "gibbs_risk",
)
_DISAGREEMENT = PROBABILITY.down.given(
    "from 0 to 2·gibbs_risk·(1 − gibbs_risk), as it is for two classes",
    lambda x, risk: x <= 2 * risk * (_ROUNDING - risk),
    "gibbs_risk",
)


@formula(gibbs_risk=PROBABILITY.up)
def first_order_oracle(*, gibbs_risk: Numeric) -> Array:
    """Bounds the risk of a weighted vote by twice the true Gibbs risk, `[...]`.

    Where the vote errs, voters of at least half the weight err, so this is Markov's inequality.
    Like the other oracles, it takes true rates. On empirical ones it certifies nothing.

    Example:
        >>> print(f"{jb.vote.first_order_oracle(gibbs_risk=0.2):.2f}")
        0.40
    """
    return 2 * gibbs_risk


@formula(tandem_risk=PROBABILITY.up)
def tandem_oracle(*, tandem_risk: Numeric) -> Array:
    """Bounds it by four times the true chance that two voters both err (Masegosa et al. 2020).

    Example:
        >>> print(f"{jb.vote.tandem_oracle(tandem_risk=0.06):.2f}")
        0.24
    """
    return 4 * tandem_risk


@formula(gibbs_risk=PROBABILITY.up, disagreement=_DISAGREEMENT)
def disagreement_oracle(*, gibbs_risk: Numeric, disagreement: Numeric) -> Array:
    """Bounds it by 4·gibbs_risk − 2·disagreement, which for two classes is `tandem_oracle`.

    Example:
        >>> print(f"{jb.vote.disagreement_oracle(gibbs_risk=0.2, disagreement=0.28):.2f}")
        0.24
    """
    return deviate(-2 * disagreement, 4 * gibbs_risk, Toward.UP)


@formula(gibbs_risk=PROBABILITY, tandem_risk=_TANDEM, offset=OFFSET)
def cantelli_oracle(
    *, gibbs_risk: Numeric, tandem_risk: Numeric, offset: Numeric | None = None
) -> Array:
    """Bounds it by the Chebyshev-Cantelli inequality (Wu, Masegosa, Lorenzen, Igel & Seldin 2021).

        L(vote) ≤ (tandem_risk − 2c·gibbs_risk + c²)/(½ − c)²,  for any offset c < ½

    By default c is the best one. For a Gibbs risk below ½, that gives the C-bound of Lacasse et al.
    (2006). For any other, no offset gives less than 1, and c is 0.

    Example:
        >>> print(f"{jb.vote.cantelli_oracle(gibbs_risk=0.2, tandem_risk=0.06, offset=0.1):.4f}")
        0.1875
    """
    return cantelli(tandem_risk, gibbs_risk, gibbs_risk, offset)


@formula(tandem=FINITE, low=FINITE, high=FINITE, offset=OFFSET)
def cantelli(tandem: Numeric, low: Numeric, high: Numeric, offset: Numeric | None = None) -> Array:
    """Returns `cantelli_oracle` for a Gibbs risk that is only known to be from `low` to `high`."""

    def at(c: Array, gibbs: Array) -> Array:
        margin, scale = (0.5 - c) ** 2, tandem + 2 * abs(c) * gibbs + c**2
        return nudge((tandem - 2 * c * gibbs + c**2) / margin, Toward.UP, 6, scale / margin)

    def best(gibbs: Array) -> Array:
        c = (gibbs / 2 - tandem) / xp.where(gibbs < 0.5, 0.5 - gibbs, 1)
        return xp.where((gibbs < 0.5) & OFFSET.holds(c), c, 0)  # from ½ on, the bound is false

    if offset is not None:
        return at(offset, xp.where(offset < 0, high, low))
    above, below = best(low), best(high)
    return xp.minimum(
        at(xp.where(above > 0, above, 0), low), at(xp.where(below < 0, below, 0), high)
    )
