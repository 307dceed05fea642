"""From counts to a posterior's empirical rates and KL, each with a bound on its rounding error."""

import functools
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxbounds._inputs.checks import nan_unless
from jaxbounds._numerics.arrays import jit, lax, xp
from jaxbounds._numerics.floats import Numeric, num_levels, total
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds._numerics.special import positive
from jaxbounds.distributions import Categorical, divergence, normalise, read_distribution
from jaxbounds.vote import _tallies
from jaxbounds.vote._tallies import VOTERS_PER_PRODUCT, Tally


class Counts(NamedTuple):
    """The arrays of a `Statistics`.

    Attributes:
        errors: Each voter's errors, `[M]`.
        held_out: The points that it held out, `[M]`.
        unlabelled: The number of unlabelled points.
        tally: How the voters err together.
        valid: False after bad traced input, or once a count has overflowed.
    """

    errors: Array
    held_out: Array
    unlabelled: Array
    tally: Tally
    valid: Array

    @staticmethod
    @jit
    def of(tally: Tally, num_unlabelled: Numeric, valid: Numeric) -> "Counts":
        """Reads each voter's own counts off a tally."""
        errors, overlap = tally.num_errors(), tally.overlap
        held_out = xp.diagonal(overlap) if overlap.ndim else xp.full_like(errors, overlap)
        return Counts(errors, held_out, xp.int32(num_unlabelled), tally, valid)

    def merge(self, other: "Counts") -> "Counts":
        """Joins the counts of two sets of points."""
        errors, held_out, unlabelled = map(xp.add, self[:3], other[:3])
        fits = ((held_out | unlabelled | (held_out + unlabelled)) >= 0).all()
        tally = _tallies.merge(self.tally, other.tally)
        return Counts(errors, held_out, unlabelled, tally, self.valid & other.valid & fits)

    def risks(self, dtype: Any) -> Array:
        """Returns each voter's error rate, or 1 if it held out nothing."""
        rates = self.errors.astype(dtype) / xp.maximum(self.held_out, 1).astype(dtype)
        return nan_unless(self.valid[..., None], xp.where(self.held_out > 0, rates, 1))


class Rate(NamedTuple):
    """An empirical rate, with what a PAC-Bayes bound on it needs.

    Attributes:
        value: The posterior's average, rounded to nearest.
        least: No more than the exact average.
        most: No less than it.
        kl: The divergence for as many voters as the rate draws, rounded up.
        n: The fewest points behind any entry that was averaged.
    """

    value: Array
    least: Array
    most: Array
    kl: Array
    n: Array


class Rates(NamedTuple):
    """How often one voter errs; both, one or neither of a pair errs; and a pair disagrees."""

    gibbs_risk: Rate
    tandem_risk: Rate
    split_rate: Rate
    clean_rate: Rate
    disagreement: Rate
    kl: Array


RATES = Rates._fields[:-1]


def read_voters(name: str, value: Categorical | Numeric, size: int) -> Categorical:
    """Checks and returns one distribution over the voters, or a batch of them."""
    return read_distribution(name, value, size, "voters", batched=True)


@functools.partial(jit, static_argnames="names")
def summarise(
    counts: Counts,
    posterior: Categorical,
    prior: Categorical | None,
    *,
    names: tuple[str, ...] = RATES,
) -> Rates:
    """Returns the rates for distributions `[..., M]`, with None for those not in `names`.

    A prior of None is uniform.
    """
    if prior is None:
        size = posterior.logits.shape[-1]
        arrays = xp.zeros(size, posterior.logits.dtype), xp.ones(size, bool)
        prior = jax.tree.unflatten(jax.tree.structure(posterior), arrays)
    dtype = xp.result_type(posterior.logits, prior.logits)
    batch = xp.broadcast_shapes(posterior.logits.shape, prior.logits.shape)[:-1]

    def aligned(x: Array) -> Array:
        x = x.reshape((1,) * (len(batch) + 1 - x.ndim) + x.shape)
        return x if x.dtype in (bool, dtype) else x.astype(dtype)

    posterior, prior = jax.tree.map(aligned, (posterior, prior))
    rates = _summarise(counts, posterior, prior, names)
    return jax.tree.map(lambda x: x if x.shape == batch else xp.full(batch, x), rates)


def _summarise(
    counts: Counts, posterior: Categorical, prior: Categorical, names: tuple[str, ...]
) -> Rates:
    probs, log_probs = normalise(posterior, total)
    probs, log_prior = nan_unless(counts.valid, probs), normalise(prior, total)[1]
    pairs = counts.tally.rates(probs, counts.unlabelled)
    tandem, split, disagreement, cancelled = map(functools.cache, pairs)
    kl = divergence(total(probs * (log_probs - log_prior)), posterior, prior)
    most_kl = kl + lax.stop_gradient(_kl_error(probs, log_probs, log_prior))

    def rate(value: Array, scale: Array, draws: int, n: Array, more: float = 0) -> Rate:
        error = lax.stop_gradient(_average_error(scale, draws, num_levels(probs))) + more
        nearest, least, most = (clip_rounding(value + side * error, 0, 1) for side in (0, -1, 1))
        return Rate(nearest, least, most, draws * most_kl, n)

    @functools.cache
    def gibbs() -> Array:
        return total(probs * xp.expand_dims(counts.risks(probs.dtype), range(probs.ndim - 1)))

    overlap, eps = counts.tally.overlap.min(), float(xp.finfo(probs.dtype).eps)
    makers = {
        "gibbs_risk": lambda: rate(gibbs(), gibbs(), 1, counts.held_out.min()),
        "tandem_risk": lambda: rate(tandem(), tandem(), 2, overlap),
        "split_rate": lambda: rate(split(), split() + tandem(), 2, overlap),
        "clean_rate": lambda: rate(
            1 - tandem() - split(), 2 * tandem() + split(), 2, overlap, more=2 * eps
        ),
        "disagreement": lambda: rate(
            disagreement(), disagreement() + cancelled(), 2, overlap + counts.unlabelled
        ),
    }
    rates: dict[str, Any] = {name: makers[name]() if name in names else None for name in RATES}
    return Rates(kl=kl, **rates)


def _average_error(scale: Array, draws: int, levels: int) -> Array:
    """Bounds the rounding of an average of terms in [0, 1] that add up to `scale` unsigned.

    Rounding a logit moves its weight w by eps·ln(1/w), and within the average that is at most
    eps·ln(M/scale). Each drawn voter adds a normalisation and a sum, and a pair adds a matrix
    product and a mean over points.
    """
    per_voter = 2.5 * levels + 4 + abs(xp.log(positive(scale)))
    per_pair = VOTERS_PER_PRODUCT / 2 + 12 if draws == 2 else 0
    return scale * (draws * per_voter + per_pair) * xp.finfo(scale.dtype).eps


def _kl_error(probs: Array, log_probs: Array, log_prior: Array) -> Array:
    """Bounds the rounding of each term's two logarithms, and of its weight."""
    info, fixed = xp.finfo(probs.dtype), 3 * num_levels(probs) + 6
    logs = fixed + 2 * abs(log_probs) + 2 * abs(log_prior)
    weights = probs * abs(log_probs - log_prior) * (fixed + abs(log_probs))
    # Beside a prior logit near the largest float, even a weight that underflows counts.
    underflow = probs.shape[-1] * (info.tiny * abs(log_prior).max(-1))
    return info.eps * (probs * logs + weights).sum(-1) + underflow
