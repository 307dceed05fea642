"""The bounds on a vote that come from the Chebyshev-Cantelli inequality with an offset."""

import jax
from jax import Array

from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FINITE, SAMPLE_SIZE
from jaxbounds._numerics.arrays import jit, xp
from jaxbounds._numerics.floats import Numeric, Toward, deviate, nudge
from jaxbounds.concentration._unexpected_radius import unexpected_radius
from jaxbounds.distributions import Categorical
from jaxbounds.extend._bound import BuiltIn
from jaxbounds.extend._formula import formula
from jaxbounds.vote._intervals import intervals, measure, on_intervals
from jaxbounds.vote._oracles import OFFSET, cantelli
from jaxbounds.vote._statistics import Statistics

OUTCOMES = "tandem_risk", "split_rate", "clean_rate"


@on_intervals("Cantelli bound", "gibbs_risk", "tandem_risk")
def cantelli_upper(
    stats: Statistics,
    posterior: Categorical | Numeric,
    *,
    prior: Categorical | Numeric | None = None,
    delta: Numeric,
    offset: Numeric | None = None,
    xi: bool = False,
) -> Array:
    """Bounds the risk of a vote by Chebyshev-Cantelli (Wu, Masegosa, Lorenzen, Igel & Seldin 2021).

        L(vote) ≤ (T − 2c·G + c²)/(½ − c)²

    T is the upper kl bound on the tandem risk. G is the lower one on the Gibbs risk for c ≥ 0, and
    the upper one for c < 0. Each takes δ/2. This holds for all offsets c < ½ at once, so the best
    one is free, and is the default. The other arguments are those of `tandem_upper`.

    Example:
        >>> stats = jb.vote.statistics(jnp.arange(1000) % 10 == jnp.c_[0:5], jnp.zeros(1000))
        >>> print(f"{jb.vote.cantelli_upper(stats, [0.2] * 5, delta=0.05):.4f}")
        0.1711
    """
    gibbs, tandem = intervals(stats, posterior, prior, delta, "gibbs_risk", "tandem_risk", xi=xi)
    return cantelli(tandem.high, gibbs.low, gibbs.high, offset)


@on_intervals("Cantelli with split-kl", *OUTCOMES)
def cantelli_split_kl_upper(
    stats: Statistics,
    posterior: Categorical | Numeric,
    *,
    prior: Categorical | Numeric | None = None,
    delta: Numeric,
    offset: Numeric | None = None,
    xi: bool = False,
) -> Array:
    """Bounds the risk of a vote by Chebyshev-Cantelli with split-kl (Wu & Seldin 2022).

    With kl bounds at δ/3 on how often both of a pair err (T, upper), exactly one does (X, lower)
    and neither does (C, lower), it is `cantelli_upper` with G = T + X/2 for c ≥ 0, and
    G = (1 + T − C)/2 for c < 0. The arguments are the same, and the best offset is free here too.

    Example:
        >>> stats = jb.vote.statistics(jnp.arange(1000) % 10 == jnp.c_[0:5], jnp.zeros(1000))
        >>> print(f"{jb.vote.cantelli_split_kl_upper(stats, [0.2] * 5, delta=0.05):.4f}")
        0.1728
    """
    tandem, split, clean = intervals(stats, posterior, prior, delta, *OUTCOMES, xi=xi)
    both = tandem.high
    low, high = _gibbs_range(both, split.low, clean.low)
    return cantelli(both, low, high, offset)


@jit
def _gibbs_range(tandem: Array, split: Array, clean: Array) -> tuple[Array, Array]:
    return nudge(tandem + split / 2, Toward.DOWN, 1), nudge((1 - clean + tandem) / 2, Toward.UP, 2)


@BuiltIn.named("Cantelli with unexpected Bernstein", statistics=OUTCOMES)
def cantelli_unexpected_bernstein_upper(
    stats: Statistics,
    posterior: Categorical | Numeric,
    *,
    prior: Categorical | Numeric | None = None,
    delta: Numeric,
    offset: Numeric = 0,
) -> Array:
    """Bounds the risk of a vote by Chebyshev-Cantelli with unexpected Bernstein (Wu & Seldin 2022).

        L(vote) ≤ E[(ℓ − c)(ℓ' − c)]/(½ − c)²

    The mean is over the losses of a pair of voters, and is bounded as in
    `pacbayes.unexpected_bernstein_upper`. Here the offset c < ½ is not free: fix one before seeing
    the data, or give a grid `[..., J]`, whose best is returned at δ/J. The other arguments are
    those of `tandem_upper`.

    Example:
        >>> stats = jb.vote.statistics(jnp.arange(1000) % 10 == jnp.c_[0:5], jnp.zeros(1000))
        >>> bound = jb.vote.cantelli_unexpected_bernstein_upper
        >>> print(f"{bound(stats, [0.2] * 5, delta=0.05, offset=[0, 0.05, 0.1]):.4f}")
        0.1432
    """
    tandem, split, clean = measure(stats, posterior, prior, OUTCOMES)
    return _bernstein(tandem.most, split.most, clean.most, tandem.kl, tandem.n, delta, offset)


@formula(
    **dict.fromkeys(("tandem", "split", "clean", "kl"), FINITE),
    n=SAMPLE_SIZE,
    delta=DELTA,
    offset=OFFSET.but(min_length=1, scalar_ok=True),
)
def _bernstein(
    tandem: Array, split: Array, clean: Array, kl: Array, n: Array, delta: Numeric, offset: Numeric
) -> Array:
    """Returns the bound, given an upper limit on each rate. By rounding, they may sum to over 1."""
    tandem, split, clean, kl, n, share = jax.tree.map(
        lambda x: x[..., None], (tandem, split, clean, kl, n, delta / offset.shape[-1])
    )
    top, ratio = nudge((1 - offset) ** 2, Toward.UP, 2), offset / (1 - offset)
    # Where the split's value is negative, its least is what the others leave.
    split_rate = xp.where(offset > 0, 1 - tandem - clean, split)
    mean = top * (tandem - ratio * split_rate + ratio**2 * clean)
    spread = nudge(tandem + ratio**2 * split + ratio**4 * clean, Toward.UP, 8)
    radius = unexpected_radius(spread, top, kl, n, share, None, False)
    value = deviate(nudge(mean, Toward.UP, 8, top * (tandem + abs(ratio))), radius, Toward.UP)
    return nudge(value / (0.5 - offset) ** 2, Toward.UP, 3).min(-1)
