"""Runs the descents of a network, and refuses what a failed one leaves."""

import dataclasses
import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.pytrees import floating_part
from jaxbounds._numerics.floats import HostArray, default_float
from jaxbounds._runtime import memory
from jaxbounds._runtime.devices import Devices
from jaxbounds._runtime.shardings import place_with
from jaxbounds._storage.checkpoints import NOWHERE, Checkpoint
from jaxbounds.divergences import binary_kl
from jaxbounds.extend._bound import BoundLike
from jaxbounds.gaussian import Gaussian, certified_kl
from jaxbounds.neural._draws import Estimator
from jaxbounds.neural._examples import Examples
from jaxbounds.neural._objectives import Context, Goal, Objectives
from jaxbounds.neural._offsets import Offsets
from jaxbounds.neural._task import Loss, Task, Use, is_built_in, read_bound
from jaxbounds.optimize._descend import Descent, History

_RATE = 0.1
_HOPELESS = 4  # nats of KL for each example, at which a bound is above 0.98 whatever the risk
_SETBACK = 0.2  # over four standard errors of the difference between two rough risks
_NEAR_WORST = 0.93  # from here, a rough risk cannot tell a setback
_PRIOR_SHRINKAGE = 0.1
_LEAST_ROWS = 1024  # of a minibatch, for each device


class Trainer:
    """Compiles once, for up to `capacity` examples and any prior of the task."""

    def __init__(
        self,
        task: Task,
        estimator: Estimator,
        *,
        capacity: int,
        n: int,
        surrogate: Loss | None,
        bound: BoundLike,
        optimizer: optax.GradientTransformation | None,
        num_steps: int,
        batch_size: int,
        devices: Devices,
        progress: bool | None,
    ) -> None:
        if surrogate is not None and not callable(surrogate):
            raise ValueError(f"surrogate must be a function of outputs and y, but is {surrogate!r}")
        if (bound := read_bound(bound)).side != "upper":
            raise ValueError(f"bound must be an upper bound to be minimised, but is {bound}")
        num_steps = checks.whole_number("num_steps", num_steps, 0, 2**31 - 2)
        batch_size = checks.whole_number("batch_size", batch_size, 1, 2**31 - 1)
        self._devices = devices = devices.enough_for(batch_size, _LEAST_ROWS)
        objectives = Objectives(task, surrogate, bound, batch_size, num_steps, devices)
        unsharded = dataclasses.replace(objectives, devices=Devices.default())
        # Adam moves every offset by the rate, which few examples cannot pay for in KL.
        rate = _RATE * min(math.sqrt(16 * n / task.num_random), 1)
        self._on_bound, self._unsharded, self._on_loss = (
            Descent(objective, optimizer or _adam(r, num_steps), num_steps, progress, noisy=True)
            for objective, r in (
                (objectives.excess_bound, rate),
                (unsharded.excess_bound, rate),
                (objectives.mean_loss, _RATE),
            )
        )
        self._task, self._estimator = task, estimator
        self._knows_bound = bound._built_in
        self._capacity, self._num_steps, self._batch_size = capacity, num_steps, batch_size

    def posterior(
        self,
        key: Array,
        prior: Gaussian,
        examples: Examples,
        goal: Goal,
        description: str,
        previous: HostArray | None = None,
        checkpoint: Checkpoint = NOWHERE,
    ) -> tuple[Gaussian, History]:
        """Descends from the prior, whose own losses `previous` matter if the goal has a γ."""
        context = self._context(key, prior, examples, previous, goal)
        offsets, posterior, history = self._descend(
            self._on_bound, context, prior, examples, description, checkpoint
        )
        if self._num_steps and not any(np.any(x) for x in jax.tree.leaves(offsets.mean)):
            warnings.warn(
                f"In {description}, the loss had no gradient, so no mean has moved. "
                "Give a smooth surrogate.",
                RuntimeWarning,
                stacklevel=3,
            )
        return posterior, history

    def prior(self, key: Array, start: Gaussian, examples: Examples) -> Gaussian:
        """Learns the means with the noise of `start` as a regulariser, and then cuts the noise."""
        context = self._context(key, start, examples, None, None)
        _, learnt, _ = self._descend(self._on_loss, context, start, examples, "the prior")
        log_std = jax.tree.map(lambda x: x + math.log(_PRIOR_SHRINKAGE), learnt.log_std)
        return dataclasses.replace(learnt, log_std=log_std)

    def trace(self, key: Array, examples: Examples) -> Any:
        """Returns the jaxpr of a step of `posterior`, which is the same on any devices."""
        prior = self._task.template
        context = self._context(key, prior, examples, None, Goal(n=1, delta=0.5))
        return self._unsharded.trace(tuple(Offsets.zero(prior)), context)

    def _descend(
        self,
        descent: Descent,
        context: Context,
        prior: Gaussian,
        examples: Examples,
        name: str,
        checkpoint: Checkpoint = NOWHERE,
    ) -> tuple[Offsets, Gaussian, History]:
        """Raises if the model does not work, or the result is clearly worse than the start."""
        key, goal = Use.CHECK.of(context.key), context.goal
        before = self._estimator.rough_risk(key, prior, examples)
        # A plain pair, so that an optax mask can be written for it.
        pair, history = self._run(descent, tuple(Offsets.zero(prior)), context, name, checkpoint)
        _check_history(np.asarray(history), name, may_rise=goal is not None)
        offsets = Offsets(pair[0], pair[1] if goal else None)
        posterior = offsets.added_to(prior)
        try:
            self._task.check_distribution("posterior", posterior)
            risk = self._estimator.rough_risk(key, posterior, examples)
        except ValueError as error:
            raise ValueError(_diverged(name, f"at its end, {str(error).rstrip('.')}")) from None
        kl = certified_kl(posterior, prior)
        budget = float(goal.kl_weight * kl / goal.n) if goal else 0.0
        paid = budget if self._knows_bound else 0  # a user's own may trade KL differently
        if not budget <= _HOPELESS or (before < _NEAR_WORST and _is_setback(before, risk, paid)):
            symptom = f"the scaled risk went from {before:.2g} to {risk:.2g}, at a KL of {kl:.3g}"
            raise ValueError(_diverged(name, symptom))
        return offsets, posterior, history

    def _run(
        self, descent: Descent, start: Any, context: Context, name: str, checkpoint: Checkpoint
    ) -> tuple[Any, History]:
        like = start, History(jnp.zeros(self._num_steps + 1))
        if (stored := checkpoint.restore(like)) is not None:
            return jax.tree.map(jnp.asarray, stored)
        devices = self._devices.for_call(
            {"key": context.key, "prior": context.prior, "data": context.examples}
        )
        self._require_memory(context.examples)
        with devices.platform():
            if devices.is_default:  # host examples would be sent again for each chunk of steps
                examples = place_with(context.examples, (context.key, context.prior))
                context = context._replace(examples=jax.device_put(examples))
            found = descent.run(start, devices.replicate(context), name, checkpoint["descent"])
        checkpoint.put(found := devices.collect(found))
        return found

    def _require_memory(self, examples: Examples) -> None:
        """Counts the examples, a minibatch and its draws, and about ten copies of the weights."""
        task, itemsize = self._task, default_float().itemsize
        data = examples.x.nbytes + examples.y.nbytes
        row = data / examples.size + 4 * itemsize * task.normals_per_draw * is_built_in(task.model)
        memory.require_on(
            self._devices,
            f"training {task.num_random:,} parameters in batches of {self._batch_size:,}",
            "reduce batch_size, the model or the largest chunk",
            each=data
            + row * self._batch_size / len(self._devices)
            + 10 * itemsize * task.num_random,
        )

    def _context(
        self,
        key: Array,
        prior: Gaussian,
        examples: Examples,
        previous: HostArray | None,
        goal: Goal | None,
    ) -> Context:
        losses = np.zeros(self._capacity, default_float())
        losses[: examples.size] = 0 if previous is None else previous
        if goal is not None:
            # Below this, δ would vanish in float32. It only steers the training.
            goal = Goal(*np.array(goal._replace(delta=max(goal.delta, 1e-30)), losses.dtype))
        padded = examples.padded(self._capacity)
        return Context(key, floating_part(prior)[0], padded, losses, np.int32(examples.size), goal)


def _adam(rate: float, num_steps: int) -> optax.GradientTransformation:
    # The gradient of KL/n is about 1/n, which the usual eps would swamp.
    return optax.adam(optax.cosine_decay_schedule(rate, max(num_steps, 1)), eps=1e-12)


def _check_history(values: HostArray, name: str, may_rise: bool) -> None:
    """Raises if a descent diverged. Only a bound may rise, as its surrogate's power does."""
    if not np.isfinite(values[0]):
        raise ValueError(
            f"the objective must be a number at the start of {name}, but is {values[0]}: "
            "check the model, the loss, the surrogate and the bound"
        )
    if step := np.isfinite(values).argmin():
        raise ValueError(_diverged(name, f"the objective is {values[step]} at step {step}"))
    if not may_rise and (end := values[-20:].mean()) > 2 * abs(values[0]) + 1:
        raise ValueError(_diverged(name, f"the loss rose from {values[0]:.3g} to {end:.3g}"))


def _is_setback(before: float, risk: float, budget: float) -> bool:
    """Returns whether kl_inverse_upper(risk, budget) is clearly above the risk at the start."""
    level = min(before + _SETBACK, 0.99)
    return risk > level or float(binary_kl(risk, level)) < budget


def _diverged(description: str, symptom: str) -> str:
    return (
        f"the optimizer diverged in {description}: {symptom}. Try a smaller learning rate, "
        "and check that the loss has a finite gradient."
    )
