"""What training descends, on one random minibatch a step."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.pytrees import floating_part
from jaxbounds._numerics.floats import Numeric
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds._runtime.devices import Devices
from jaxbounds._runtime.unrolled_keys import unrolled
from jaxbounds.extend._bound import BoundLike
from jaxbounds.gaussian import Gaussian
from jaxbounds.neural._examples import Examples
from jaxbounds.neural._mlp import output_moments, output_sampler
from jaxbounds.neural._offsets import Offsets
from jaxbounds.neural._surrogates import in_units_of_noise, in_units_of_spread, log_likelihood
from jaxbounds.neural._task import Loss, Task, is_built_in, score_rows
from jaxbounds.pacbayes._bounds import lambda_upper
from jaxbounds.pacbayes._excess import segment_weights, segments

_SATURATED = 1 - 1e-3
_FIRST_POWER, _RAMP_SHARE = 0.25, 0.3


class Goal(NamedTuple):
    """A bound on L(posterior) − gamma·L(prior) to minimise.

    Attributes:
        n: The sample size in its complexity term.
        delta: The share of δ for each mean that it bounds.
        gamma: 0 for the risk itself.
        kl_weight: How much of the KL counts.
        last: Whether no later stage builds on this posterior.
    """

    n: Numeric
    delta: Numeric
    gamma: Numeric = 0.0
    kl_weight: Numeric = 1.0
    last: Numeric = True


class Context(NamedTuple):
    """All that differs from stage to stage, as arrays whose shapes do not.

    Attributes:
        key: For the minibatches and the networks.
        prior: Its floating leaves.
        examples: Padded beyond `size`.
        previous: The prior's loss on each, on the scale [0, 1].
        size: How many are real.
        goal: What to minimise.
    """

    key: Array
    prior: Any
    examples: Examples
    previous: Numeric
    size: Numeric
    goal: Goal | None


@dataclasses.dataclass(frozen=True)
class Objectives:
    """Each takes the fields of `Offsets`, the step's number and the context."""

    task: Task
    surrogate: Loss | None
    bound: BoundLike
    batch_size: int
    num_steps: int
    devices: Devices

    def excess_bound(self, pair: tuple[Any, Any], step: Array, context: Context) -> Array:
        """Returns the bound that a stage minimises, on a minibatch and with a surrogate loss."""
        offsets = Offsets(*pair)
        key, posterior, rows = self._minibatch(offsets, step, context)
        goal, (x, y) = context.goal, context.examples.take(rows)
        assert goal is not None
        if self.surrogate or self.task.loss:
            losses = self._given_losses(key, posterior, x, y)
        else:
            log_p = log_likelihood(self._logits(key, posterior, x), y)
            losses = 1 - jnp.exp(self._power(step, goal) * log_p)
        means = jnp.stack([part.mean() for part in segments(losses, context.previous[rows])])
        means, kl = clip_rounding(means, 0, 1), goal.kl_weight * offsets.kl()
        setting = {"kl": kl, "n": goal.n, "delta": goal.delta}
        uppers = jax.vmap(lambda mean: self.bound(mean, **setting))(means)
        rescue = jnp.where(uppers[1] > _SATURATED, lambda_upper(means[1], **setting), 0)
        return (jnp.stack(segment_weights(goal.gamma)) * uppers).sum() - goal.gamma + rescue

    def mean_loss(self, pair: tuple[Any, Any], step: Array, context: Context) -> Array:
        """Returns the plain training loss that a prior is learnt by, under the weights' noise."""
        key, posterior, rows = self._minibatch(Offsets(pair[0], None), step, context)
        x, y = context.examples.take(rows)
        if self.surrogate or self.task.loss:
            return self._given_losses(key, posterior, x, y).mean()
        return -log_likelihood(self._outputs(key, posterior, x), y).mean()

    def _power(self, step: Array, goal: Goal) -> Array:
        """Returns the q of the surrogate 1 − p^q, where p is the chance of the right class.

        At q = 1 it is the Gibbs loss, but a class that is far behind has no gradient and is never
        learnt. So q starts low, and rises to 1 in the last stage and to ½ in those before.
        """
        ramp = jnp.minimum(step / max(_RAMP_SHARE * self.num_steps, 1), 1)
        return _FIRST_POWER + ramp * ((1 + goal.last) / 2 - _FIRST_POWER)

    def _minibatch(
        self, offsets: Offsets, step: Array, context: Context
    ) -> tuple[Array, Gaussian, Any]:
        for_rows, for_networks = jax.random.split(jax.random.fold_in(context.key, step))
        rows = jax.random.randint(for_rows, (self.batch_size,), 0, context.size, jnp.int32)
        prior = floating_part(self.task.template)[1](context.prior)
        return for_networks, offsets.added_to(prior), self.devices.split(rows)

    def _outputs(self, key: Array, posterior: Gaussian, x: Numeric) -> Any:
        if is_built_in(self.task.model):
            return output_sampler(self.task.model, posterior, x, None)(key)
        return self.task.model(posterior.sample(unrolled(key)), x)  # the rows share a network

    def _logits(self, key: Array, posterior: Gaussian, x: Numeric) -> Array:
        if is_built_in(self.task.model) and posterior.log_std[-1]["weight"] is not None:
            return in_units_of_noise(*output_moments(self.task.model, posterior, x, None)(key))
        return in_units_of_spread(self._outputs(key, posterior, x))

    def _given_losses(self, key: Array, posterior: Gaussian, x: Numeric, y: Numeric) -> Array:
        name, loss = ("surrogate", self.surrogate) if self.surrogate else ("loss", self.task.loss)
        assert loss is not None
        low, high = self.task.range
        return (score_rows(name, loss, self._outputs(key, posterior, x), y) - low) / (high - low)
