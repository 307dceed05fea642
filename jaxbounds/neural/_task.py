"""A model with its loss: how to draw its outputs, and how to score them."""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any, TypeGuard, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import RANGE, classes_below
from jaxbounds._numerics.floats import HostArray, Numeric, default_float, is_floating
from jaxbounds._runtime.unrolled_keys import unrolled
from jaxbounds.extend._bound import Bound, BoundLike
from jaxbounds.gaussian import Gaussian
from jaxbounds.neural._examples import Examples
from jaxbounds.neural._families import check_family, drawn_shapes
from jaxbounds.neural._mlp import MLP, check_posterior, output_sampler

Model = Callable[[Any, Array], Any]
Loss = Callable[[Any, Array], Array]


class Use(enum.IntEnum):
    """Independent streams of one key. The numbers are none that a caller would fold in."""

    TRAINING = 0x5EED0010
    PRIOR = enum.auto()
    PREVIOUS_LOSSES = enum.auto()
    CERTIFICATE = enum.auto()
    CHECK = enum.auto()
    DRAW = enum.auto()

    def of(self, key: Array, stage: int = 0) -> Array:
        """Returns the key for this use in a stage."""
        return jax.random.fold_in(jax.random.fold_in(key, int(self)), stage)


@dataclasses.dataclass(frozen=True)
class Task:
    """Checked arguments.

    Attributes:
        model: `model(params, x)`.
        loss: `loss(outputs, y)`, or None for the zero-one loss of the largest logit.
        range: The (low, high) of the loss.
        template: A distribution with the structure, and the frozen leaves, of all that follow.
    """

    model: Model
    loss: Loss | None
    range: tuple[float, float]
    template: Any

    @classmethod
    def read(cls, model: Model, template: Any, loss: Loss | None, range: Numeric) -> "Task":
        """Checks the arguments of the same names."""
        if not callable(model):
            raise ValueError(f"model must be a function of params and x, but is {model!r}")
        if loss is not None and not callable(loss):
            raise ValueError(f"loss must be a function of outputs and y, but is {loss!r}")
        low, high = map(float, checks.vector("range", range, RANGE))
        if loss is None and (low, high) != (0, 1):
            raise ValueError(f"range must be (0, 1) unless a loss is given, but is {range!r}")
        return cls(model, loss, (low, high), template)

    @classmethod
    def for_training(
        cls, model: Model, prior: Gaussian, loss: Loss | None, range: Numeric
    ) -> "Task":
        """Returns the task, having also checked that the prior is a Gaussian."""
        task = cls.read(model, prior, loss, range)
        if not isinstance(prior, Gaussian):
            raise ValueError(f"prior must be a Gaussian, but is a {type(prior).__name__}")
        task.check_distribution("prior", prior)
        return task

    @property
    def draws_outputs(self) -> bool:
        """Whether pre-activations may be drawn in place of weights, having the same law."""
        if not is_built_in(self.model) or type(self.template) is not Gaussian:
            return False
        # A frozen leaf narrower than float32 rounds the pre-activations, which changes their law.
        leaves = filter(is_floating, jax.tree.leaves(self.template.mean))
        return all(jnp.result_type(leaf).itemsize >= 4 for leaf in leaves)

    def check_distribution(self, name: str, distribution: Any) -> None:
        """Repeats the constructor's checks, which optimisers and tree maps bypass."""
        check_family(name, distribution)
        if self.draws_outputs:
            check_posterior(cast(MLP, self.model), name, distribution)

    def check_labels(self, examples: Examples) -> None:
        """Raises if the loss is zero-one and the model lacks a logit for some label."""
        if self.loss is not None:
            return
        row = jax.ShapeDtypeStruct((1, *examples.x.shape[1:]), examples.x.dtype)
        outputs = jax.eval_shape(
            lambda x: self.model(self.template.sample(jax.random.key(0)), x), row
        )
        shape: tuple[int, ...] = getattr(outputs, "shape", ())
        if len(shape) != 2 or shape[0] != 1 or shape[1] < 2:
            raise ValueError(
                "model must return logits [rows, classes] for two or more classes, unless a loss "
                f"is given, but for one row returns {shape or outputs}"
            )
        if examples.y.ndim != 1:
            raise ValueError(f"y must have one label in each row, but has shape {examples.y.shape}")
        checks.check("y", examples.y, classes_below(shape[1], "class"))

    @functools.cached_property
    def num_random(self) -> int:
        """How many parameters are drawn."""
        gaussian = type(self.template) is Gaussian
        leaves = self.template.log_std if gaussian else drawn_shapes(self.template)
        return max(sum(leaf.size for leaf in jax.tree.leaves(leaves)), 1)

    @property
    def normals_per_draw(self) -> int:
        """How many random numbers `sampler` needs for each row."""
        return sum(cast(MLP, self.model).sizes[1:]) if self.draws_outputs else self.num_random

    def sampler(self, posterior: Any, x: Array) -> Callable[[Array], Any]:
        """Returns a function of a key that runs each row through a network of its own."""
        if self.draws_outputs:
            return output_sampler(cast(MLP, self.model), posterior, x, "highest")

        def run(key: Array, row: Array) -> Any:
            return self.run_row(posterior.sample(key), row)

        # Some samplers, such as `jax.random.poisson`, take only JAX's own keys.
        prepare = unrolled if type(posterior) is Gaussian else lambda key: key
        return lambda key: jax.vmap(run)(jax.random.split(prepare(key), len(x)), x)

    def run_row(self, params: Any, row: Array) -> Any:
        """Shows the model one row, so that it cannot mix examples as batch normalisation would."""
        return jax.tree.map(_only_row, self.model(params, row[None]))

    def check_losses(self, losses: HostArray) -> None:
        """Raises for a NaN, or a loss outside the range."""
        low, high = self.range
        if np.isnan(losses).any():
            raise ValueError(
                "the model's outputs and the loss must be numbers, but one is nan. The inputs may "
                "be too large, or a leaf that must stay positive may need to be frozen."
            )
        if (outside := losses[(losses < low) | (losses > high)]).size:
            raise ValueError(
                f"loss must be within range [{low:g}, {high:g}] for every network and example, "
                f"but is {outside[0]!s} for one. Clip it, or widen the range beforehand."
            )

    def losses(self, outputs: Any, y: Array) -> Array:
        """Returns each row's loss, which is NaN if its outputs hold one."""
        values = score_rows("loss", self.loss or _zero_one, outputs, y)
        for leaf in jax.tree.leaves(outputs):
            values = checks.nan_unless(~jnp.isnan(leaf).reshape(len(y), -1).any(1), values)
        return values


def read_bound(bound: BoundLike) -> Bound:
    """Checks a bound that will be given a mean loss on the scale [0, 1]."""
    found = Bound.of(bound)._leaving_open("kl", "n", "delta", "range")
    if found.statistics not in ((), ("risk",)):
        raise ValueError(
            f"bound must be one that takes a mean loss, such as pacbayes.kl_upper, but is {found}"
        )
    return found


def is_built_in(model: Model) -> TypeGuard[MLP]:
    """Returns whether the model is a plain `MLP`. A subclass might use a weight twice."""
    return type(model) is MLP


def score_rows(name: str, loss: Loss, outputs: Any, y: Array) -> Array:
    """Calls `loss` on one row at a time, so that no broadcast can pair two examples."""

    def score(outputs: Any, y: Array) -> Array:
        value = jnp.asarray(loss(*jax.tree.map(lambda x: x[None], (outputs, y))))
        if value.size != 1:
            raise ValueError(
                f"{name} must return one number for each row, but for one row has {value.shape}"
            )
        return value.reshape(())

    values = jax.vmap(score)(outputs, y)
    return values if values.dtype in (jnp.float32, jnp.float64) else values.astype(default_float())


def _zero_one(logits: Array, y: Array) -> Array:
    return logits.argmax(-1) != y.astype(jnp.int32)


def _only_row(output: Array) -> Array:
    if output.shape[:1] != (1,):
        raise ValueError(
            f"model must return a row for each row of x, but for one row has {output.shape}"
        )
    return output[0]
