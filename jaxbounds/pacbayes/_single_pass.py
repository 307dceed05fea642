"""`GibbsFamily.summarise` and its derivatives from one pass over the hypotheses.

Automatic differentiation needs three: for the largest logit, the sums, and the tilt's gradient.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds.pacbayes._gibbs import GibbsFamily


def summarise_in_one_pass(family: GibbsFamily, tilt: Array, offsets: Array) -> tuple[Array, Array]:
    """Returns `family.summarise(tilt, offsets)` for one statistic. `family` has no derivative."""
    mean_excess, kl = _summarise(family.log_prior, family.excess[0], tilt[0], offsets)
    return mean_excess[None], clip_rounding(kl, 0, jnp.inf)


@jax.custom_jvp
def _summarise(log_prior: Array, excess: Array, tilt: Array, offsets: Array) -> tuple[Array, Array]:
    primals = log_prior, excess, tilt, offsets
    return _summarise_jvp(primals, jax.tree.map(jnp.zeros_like, primals))[0]


@_summarise.defjvp
def _summarise_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Uses d E[excess] = Cov(excess, d log_ratio) and d KL = Cov(log_ratio, d log_ratio)."""
    log_prior, excess, tilt, offsets = primals
    _, _, tilt_tangent, offsets_tangent = tangents
    log_ratio = offsets - tilt * excess
    logits = log_prior + log_ratio
    terms = jnp.ones_like(excess), excess, log_ratio, excess * excess, log_ratio * excess
    max_logit, total, *sums = sum_exponentially_weighted(logits, terms)
    mean_excess, mean_log_ratio, mean_square, mean_product = (x / total for x in sums)
    # Negated, so that XLA recomputes it in the optimiser's pass instead of storing `log_ratio`.
    penalty = tilt * excess - offsets
    weighted_tangent = jnp.exp(log_prior - penalty - max_logit) * (offsets_tangent * (1 / total))

    def differentiate(values: Array, mean: Array, mean_times_excess: Array) -> Array:
        covariance = mean_times_excess - mean * mean_excess
        return ((values - mean) * weighted_tangent).sum() - covariance * tilt_tangent

    kl = mean_log_ratio - max_logit - jnp.log(total)
    return (mean_excess, kl), (
        differentiate(excess, mean_excess, mean_square),
        differentiate(-penalty, mean_log_ratio, mean_product),
    )


def sum_exponentially_weighted(logits: Array, terms: tuple[Array, ...]) -> tuple[Array, ...]:
    """Returns the largest logit, then the sum of exp(logits − largest)·term for each term.

    Partial sums are rescaled as they are combined (the online softmax). XLA on a CPU would run
    this reduction sequentially, which is slow and inaccurate.
    """

    def combine(left: tuple[Array, ...], right: tuple[Array, ...]) -> tuple[Array, ...]:
        max_logit = lax.max(left[0], right[0])
        left_scale, right_scale = jnp.exp(left[0] - max_logit), jnp.exp(right[0] - max_logit)
        pairs = zip(left[1:], right[1:], strict=True)
        return max_logit, *(x * left_scale + y * right_scale for x, y in pairs)

    # A finite initial value avoids ∞ − ∞ where a logit is −∞.
    lowest, zero = jnp.finfo(logits.dtype).min, logits.dtype.type(0)
    operands = jnp.maximum(logits, lowest), *terms
    return lax.reduce(operands, (lowest, *[zero] * len(terms)), combine, (0,))
