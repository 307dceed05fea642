"""The Gibbs family ρ ∝ π·exp(−tilt·statistics), which holds the minimiser of every bound.

Among posteriors with given average statistics, one of these has the least KL (Donsker & Varadhan
1975). So a bound that increases in both need only be searched along the family.
"""

import functools
import itertools
import math
from typing import Any

import jax
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE, FINITE_NON_NEGATIVE
from jaxbounds._inputs.pytrees import assemble, pytree_dataclass
from jaxbounds._numerics.arrays import jit, lax, uses_numpy, value_and_grad, xp
from jaxbounds._numerics.floats import Numeric, float_dtype
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds.distributions import Categorical, to_default_precision
from jaxbounds.extend._bound import BoundLike
from jaxbounds.pacbayes._problem import read_hypotheses

LARGEST_TILT = 2.0**80  # stands for infinity, and keeps logits finite
_FLAT = 24  # nats
_STEP = 1e-6  # relative, of a finite difference


def gibbs_posterior(
    risks: Numeric, *, beta: Numeric, prior: Categorical | Numeric | None = None
) -> Categorical:
    """Returns ρ ∝ prior·exp(−beta·risks), which minimises beta·risk + KL (Gibbs 1902).

    Args:
        risks: `[M]`.
        beta: The inverse temperature, at least 0. For `lambda_upper` the best is lam·n.
        prior: A `Categorical`, or probabilities `[M]`. By default, uniform.

    Example:
        >>> posterior = jb.pacbayes.gibbs_posterior([800, 801], beta=1)
        >>> print(f"{posterior.probs[0]:.5f}")
        0.73106
    """
    risks, size, prior = read_hypotheses(risks, prior)
    if getattr(risks, "ndim", None) != 1:
        raise ValueError("risks must have one empirical risk for each hypothesis")
    checks.check_scalar("beta", beta, FINITE_NON_NEGATIVE)
    risks = checks.checked("risks", risks, FINITE)
    prior = Categorical.uniform(size) if prior is None else to_default_precision(prior)
    excess = risks - lax.stop_gradient(xp.where(prior.support, risks, xp.inf).min())
    penalty = checks.checked("beta", beta, FINITE_NON_NEGATIVE).astype(risks.dtype) * excess
    return Categorical(prior.logits.astype(risks.dtype) - penalty, prior.support)


@pytree_dataclass
class GibbsFamily:
    """A minimisation problem, with each of its S statistics scaled to [0, 1] over the support.

    Attributes:
        log_prior: Normalised, and −∞ outside the support, `[M]`; or `[1]` if it is uniform.
        log_prior_ends: The least and the greatest of those within the support, `[2]`.
        excess: The scaled statistics, `[S, M]`.
        least: The statistics at a scaled value of 0, `[S]`.
        most: Those at a scaled value of 1, `[S]`.
        example: One hypothesis's statistics, in the structure that the bound takes.
        bound: `bound(risk, kl=kl)`, as a pytree.
    """

    log_prior: Array
    log_prior_ends: Array
    excess: Array
    least: Array
    most: Array
    example: Any
    bound: BoundLike

    @staticmethod
    @functools.partial(jit, static_argnames="has_full_support")
    def of(
        risks: Any, prior: Categorical | None, bound: BoundLike, has_full_support: bool = False
    ) -> "GibbsFamily":
        """Scales a pytree of statistics `[M, ...]`. With `has_full_support`, nothing is masked."""
        if prior is not None and has_full_support:
            prior = assemble(Categorical, logits=prior.logits, support=xp.ones_like(prior.support))
        dtype = float_dtype(*jax.tree.leaves(risks))
        risks = jax.tree.map(lambda x: x.astype(dtype), risks)
        rows = xp.concatenate([x.reshape(len(x), -1).T for x in jax.tree.leaves(risks)])
        uniform = xp.full(1, -math.log(rows.shape[1]), dtype)
        log_prior = uniform if prior is None else prior.log_probs.astype(dtype)
        support = True if prior is None else prior.support
        least = xp.where(support, rows, xp.inf).min(1, keepdims=True)
        most = xp.where(support, rows, -xp.inf).max(1, keepdims=True)
        least, most = lax.stop_gradient((least, most))  # they are only units
        excess = xp.where(support, (rows - least) / xp.where(most > least, most - least, 1), 0)
        example = jax.tree.map(lambda x: x[0], risks)
        ends = lax.stop_gradient(xp.stack([xp.where(support, log_prior, 0).min(), log_prior.max()]))
        return GibbsFamily(log_prior, ends, excess, least[:, 0], most[:, 0], example, bound)

    def value(self, mean_excess: Array, kl: Array) -> Array:
        """Returns the bound at averages `[..., S]` of the scaled statistics, and KL `[...]`."""
        if kl.ndim and not uses_numpy():  # a user's bound may not broadcast
            return jax.vmap(self.value)(mean_excess, kl)
        flat = self.least + (self.most - self.least) * mean_excess
        risk = self._unravel(clip_rounding(flat, self.least, self.most))
        value = xp.asarray(self.bound(risk, kl=kl), flat.dtype)
        if value.shape != kl.shape:
            raise ValueError(f"bound must return one number, but returns shape {value.shape}")
        return value

    def linearise(self, mean_excess: Array, kl: Array) -> tuple[Array, Array]:
        """Returns the bound, and the tilt that minimises its tangent plane: NaN if that is flat."""

        def value_at(x: Array) -> Array:
            return self.value(x[..., :-1], x[..., -1])

        point, size = xp.append(mean_excess, kl), abs(self.least) / (self.most - self.least)
        inward = xp.where(mean_excess < 0.5, 1, -1).astype(kl.dtype)
        steps = inward * xp.fmin(_STEP * (mean_excess + size + _STEP**2), 0.5)
        try:
            value, slopes = value_and_grad(value_at, point, xp.append(steps, _STEP * (10 + kl)))
        except ValueError:  # a user's bound with a while loop has only forward derivatives
            value, slopes = value_at(point), jax.jacfwd(value_at)(point)
        return value, xp.clip(slopes[:-1] / slopes[-1], 0, LARGEST_TILT)

    def summarise(self, tilt: Array, offsets: Array | float = 0) -> tuple[Array, Array]:
        """Returns the average excess `[S]` and the KL of `posterior(tilt, offsets)`."""
        logits = self.log_prior + self._log_ratio(tilt, offsets)
        if len(tilt) == 1 and not xp.ndim(offsets):
            # The least risk keeps its prior logit, so for a flat enough prior no pass is needed.
            lowest, highest = self.log_prior_ends
            top = lax.cond(
                highest - lowest < _FLAT,
                lambda: highest + offsets,
                lambda: (self.log_prior + self._log_ratio(tilt, offsets)).max(),
            )
        else:
            top = logits.max()
        top = lax.stop_gradient(top)
        weights = xp.exp(logits - top)
        total = weights.sum()
        # On the CPU, XLA reduces one long row five times faster as a vector than as a matrix.
        rows = self.excess[0] if len(tilt) == 1 else self.excess
        mean_excess = (weights * rows).sum(-1).reshape(-1) / total
        mean_offset = (weights * offsets).sum() / total if xp.ndim(offsets) else offsets
        kl = mean_offset - (tilt * mean_excess).sum() - top - xp.log(total)
        return mean_excess, clip_rounding(kl, 0, xp.inf)

    def posterior(self, tilt: Array, offsets: Array | float = 0) -> Categorical:
        """Returns ρ ∝ π·exp(offsets − tilt·excess)."""
        support = self.log_prior != -xp.inf
        logits = xp.where(support, self.log_prior + self._log_ratio(tilt, offsets), 0)
        return assemble(Categorical, logits=logits, support=xp.broadcast_to(support, logits.shape))

    def _log_ratio(self, tilt: Array, offsets: Array | float) -> Array:
        # Row by row: on the CPU, a matrix here makes the gradient in the tilt fifteen times slower.
        terms = (tilt[i] * self.excess[i] for i in range(len(tilt)))
        return offsets - functools.reduce(xp.add, terms)

    def _unravel(self, flat: Array) -> Any:
        """Returns statistics `[..., S]` in the structure of the example."""
        leaves, structure = jax.tree.flatten(self.example)
        ends = itertools.accumulate(x.size for x in leaves)
        parts = [
            flat[..., end - x.size : end].reshape(flat.shape[:-1] + x.shape)
            for x, end in zip(leaves, ends, strict=True)
        ]
        return jax.tree.unflatten(structure, parts)
