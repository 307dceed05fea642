"""A Gaussian over the weights of a linear classifier, trained on its PAC-Bayes bound.

Its coordinates are the principal axes of the rows. An isotropic prior looks the same in any basis,
so they cost nothing, and a little KL then quiets the few axes that carry most of the noise.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.special import log_ndtr
from scipy import linalg

from jaxbounds import pacbayes
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds._numerics.special import exp_remainder
from jaxbounds.optimize._descend import Descent

_MAX_AXES, _BATCH_SIZE, _RATE = 1024, 500, 0.06
_FIRST_POWER, _RAMP_SHARE = 0.1, 0.5
_SUM_ERROR = 1e-12  # of a log ratio, relative to its terms; it covers the axes' rounding too


class Weights(NamedTuple):
    """A Gaussian over weights `[d, classes]`, in float64 on the host.

    Attributes:
        mean: `[d, classes]`.
        axes: Orthonormal columns `[d, k]`. Across them, the standard deviation is 1.
        std: The standard deviations along them, `[k, classes]`.
    """

    mean: HostArray
    axes: HostArray
    std: HostArray

    @classmethod
    def isotropic(cls, mean: HostArray, x: HostArray) -> "Weights":
        """Returns N(mean, I), with the principal axes of the rows' directions."""
        size, directions = x.shape[1], _directions(x)
        leading = [max(size - _MAX_AXES, 0), size - 1]
        axes = linalg.eigh(directions.T @ directions, subset_by_index=leading)[1]
        return cls(mean, axes, np.ones((axes.shape[1], mean.shape[1])))

    def draw(self, rng: np.random.Generator) -> HostArray:
        """Returns one set of weights."""
        noise = rng.standard_normal(self.mean.shape)
        return self.mean + noise + self.axes @ ((self.std - 1) * (self.axes.T @ noise))

    def log_ratio(self, prior: "Weights", weights: HostArray) -> float:
        """Returns ln(self(weights)/prior(weights)), rounded up. Both must have the same axes."""
        terms = np.stack([self._surprise(weights), prior._surprise(weights)])
        return float((terms[1] - terms[0]).sum() + _SUM_ERROR * abs(terms).sum())

    def _surprise(self, weights: HostArray) -> HostArray:
        """Returns the terms of the negative log density, less a constant."""
        along = self.axes.T @ (offsets := weights - self.mean)
        across = offsets - self.axes @ along
        return np.concatenate([(along / self.std) ** 2 / 2 + np.log(self.std), across**2 / 2])


class _Problem(NamedTuple):
    """Rows of length 1: their `coordinates` on the axes, and the square of the `rest`."""

    key: Array
    coordinates: Numeric
    rest: Numeric
    prior_scores: Numeric
    prior_std: Numeric
    classes: Numeric
    kl_weight: Numeric


def train(
    key: Array,
    prior: Weights,
    data: tuple[HostArray, HostArray],
    *,
    delta: float,
    num_steps: int,
    progress: bool | None,
    kl_weight: float = 1,
) -> Weights:
    """Descends PAC-Bayes-kl from the prior, on rows and their classes numbered from 0."""
    directions, n = _directions(data[0]), len(data[0])
    coordinates = directions @ prior.axes
    rest = np.maximum(1 - (coordinates**2).sum(1), 0)
    arrays = coordinates, rest, directions @ prior.mean, prior.std, data[1], kl_weight
    problem = _Problem(key, *(jnp.asarray(x, jnp.float32) for x in arrays))
    start = (jnp.zeros(prior.std.shape, jnp.float32),) * 2
    offsets, _ = _descent(n, delta, num_steps, progress).run(start, problem, "probe")
    shift, log_scale = (np.asarray(x, np.float64) for x in offsets)
    if not np.isfinite([shift, log_scale]).all():
        raise ValueError("the training diverged: the prior's mean may be too large for its std")
    mean = prior.mean + prior.axes @ (prior.std * shift)
    return Weights(mean, prior.axes, prior.std * np.exp(log_scale))


@functools.lru_cache(maxsize=8)
def _descent(n: int, delta: float, num_steps: int, progress: bool | None) -> Descent:
    """Returns the loop, which is kept so that a second probe of this size does not compile."""

    def bound(offsets: tuple[Array, Array], step: Array, problem: _Problem) -> Array:
        shift, log_scale = offsets
        rows = jax.random.randint(jax.random.fold_in(problem.key, step), (_BATCH_SIZE,), 0, n)
        # At a power of 1 this is about the Gibbs risk, but a class far behind has no gradient.
        ramp = jnp.minimum(step.astype(jnp.float32) / (_RAMP_SHARE * num_steps), 1)
        log_right = _log_chance_right(problem, rows, shift, log_scale)
        risk = -jnp.expm1((_FIRST_POWER + (1 - _FIRST_POWER) * ramp) * log_right).mean()
        kl = problem.kl_weight * (exp_remainder(2 * log_scale) + shift**2).sum() / 2
        return pacbayes.kl_upper(clip_rounding(risk, 0, 1), kl=kl, n=n, delta=delta)

    adam = optax.adam(optax.cosine_decay_schedule(_RATE, num_steps), b2=0.99, eps=1e-12)
    return Descent(bound, adam, num_steps, progress, noisy=True)


def _log_chance_right(problem: _Problem, rows: Array, shift: Array, log_scale: Array) -> Array:
    """Treats the true class's contests with the others as independent, which understates it."""
    x, std = problem.coordinates[rows], problem.prior_std
    scores = problem.prior_scores[rows] + x @ (std * shift)
    variances = problem.rest[rows][:, None] + x**2 @ (std * jnp.exp(log_scale)) ** 2
    true = jax.nn.one_hot(problem.classes[rows].astype(jnp.int32), std.shape[1], dtype=x.dtype)
    own_score, own_variance = ((true * y).sum(1, keepdims=True) for y in (scores, variances))
    margins = (own_score - scores) * jax.lax.rsqrt(own_variance + variances)
    return ((1 - true) * log_ndtr(margins)).sum(1)


def _directions(x: HostArray) -> HostArray:
    """Scales each row to length 1, which changes no prediction. A row of zeros stays."""
    largest = abs(x).max(1, keepdims=True)  # so that no square overflows
    x = x / np.where(largest > 0, largest, 1)
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1)
