"""Recursive PAC-Bayes for networks."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import optax
from jax import Array
from jax.sharding import Mesh

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import PROBABILITY
from jaxbounds._inputs.pytrees import floating_part
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._runtime.devices import Devices
from jaxbounds._runtime.fingerprints import describe
from jaxbounds._runtime.shardings import whole_on_host
from jaxbounds._storage.archives import PathLike
from jaxbounds._storage.checkpoints import Checkpoint
from jaxbounds.extend._bound import BoundLike
from jaxbounds.gaussian import Gaussian, certified_kl
from jaxbounds.neural._certify import ALTERNATIVE
from jaxbounds.neural._draws import Estimator
from jaxbounds.neural._examples import Counted, Examples
from jaxbounds.neural._objectives import Goal
from jaxbounds.neural._preprocessing import (
    FittedTransform,
    Preprocess,
    Transform,
    fit_transform,
    unchanged,
)
from jaxbounds.neural._task import Loss, Model, Task, Use, read_bound
from jaxbounds.neural._training import Trainer
from jaxbounds.pacbayes import _stages
from jaxbounds.pacbayes._bounds import kl_upper
from jaxbounds.pacbayes._excess import Losses
from jaxbounds.pacbayes._recursion import BaseRecursion
from jaxbounds.pacbayes._schedule import GammaRule, Schedule, TrainingSize, split

_LEAST_KL_WEIGHT = 0.05
_TRAINING_PASSES = 4


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RecursiveFit(_stages.RecursiveFit[Gaussian]):
    """A `pacbayes.RecursiveFit` that predicts by `model(posterior.sample(key), preprocess(x))`.

    Pass it to `certify_draw` for one deterministic network with a certificate of its own.

    Attributes:
        preprocess: The fitted change of the inputs, which by default does nothing.
    """

    preprocess: Transform = dataclasses.field(repr=False)
    _counted: Counted | None = dataclasses.field(default=None, repr=False)


def recursive(
    key: Array,
    model: Model,
    prior: Gaussian,
    data: Any,
    *,
    delta: float,
    num_stages: int | None = None,
    sizes: Sequence[int] | None = None,
    preprocess: Preprocess | None = None,
    **options: Any,
) -> RecursiveFit:
    """Trains a network in stages, each the prior of the next, and certifies it on all the data.

    This is `pacbayes.recursive`, with the Gibbs losses estimated as in `certify`. The draws take a
    quarter of delta. The prior and every setting must be chosen without the data.

    Args:
        key: For the shuffle, the training and the draws.
        model: An `MLP`, or any `model(params, x)` written in JAX.
        prior: Such as `model.prior(key)` or `Gaussian.around(params, std=0.01)`.
        data: A pair (x, y), with a row for each i.i.d. example, in any order.
        delta: The total failure probability.
        num_stages: As in `pacbayes.recursive`.
        sizes: As in `pacbayes.recursive`.
        preprocess: Takes the inputs of the first chunk and returns a function to apply to all
            inputs, as `standardise` does. That chunk then counts in no bound: the first posterior
            is certified on the others, with no KL.
        **options: `gamma`, `gamma_grid`, `kl_weight`, `loss`, `range`, `surrogate`, `bound`,
            `certificate_bound`, `training_size`, `optimizer`, `num_steps`, `batch_size`,
            `num_draws`, `mesh`, `checkpoint` and `progress`, as in `Recursion`.

    Raises:
        ValueError: For bad input, a checkpoint that is damaged or from another call, or if the
            optimiser diverges.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 1000)[:, None]
        >>> model, data = jb.neural.MLP((1, 2)), (x, x[:, 0] > 0)
        >>> fit = jb.neural.recursive(
        ...     key, model, model.prior(key), data, num_stages=3, delta=0.05, num_steps=300
        ... )
        >>> len(fit.stages), fit.certificate.value < 0.1
        (3, True)
    """
    require_concrete(ALTERNATIVE, key, prior, data, delta)
    examples = Examples.read("data", data)
    parts = split(key, examples.size, num_stages, sizes)
    if preprocess is not None and len(parts) == 1 and num_stages is None and sizes is None:
        parts = split(key, examples.size, 2, None)
    transform = fit_transform(preprocess, examples.take(parts[0]).x)
    recursion = Recursion(
        key,
        model,
        prior,
        sizes=list(map(len, parts)),
        delta=delta,
        preprocess=None if preprocess is None else FittedTransform(transform),
        **options,
    )
    recursion._task.check_labels(examples.prepared(transform))  # before any training
    recursion._update_all({"data": examples}, parts, examples.take)
    return recursion.certify()


class Recursion(BaseRecursion[Gaussian, Examples]):
    """Runs `recursive` on chunks that arrive one after another, with their sizes declared first.

    `update((x, y))` trains on the next chunk and returns its posterior, and `certify` follows the
    last. Nothing is shuffled, so the chunks must be i.i.d. as they come. All are kept until then.

    Args:
        key: For the training and the draws.
        model: As in `recursive`.
        prior: As in `recursive`.
        sizes: The number of examples in each chunk.
        delta: The total failure probability.
        gamma: As in `pacbayes.recursive`. A function is given each earlier chunk as a pair (x, y),
            after `preprocess`.
        gamma_grid: As in `pacbayes.recursive`.
        kl_weight: The fraction of its KL that a stage before the last counts while it trains. The
            next stage inherits all of its risk but only γ of its bound, so the default is that γ,
            and at least 0.05. A γ that is still to be learnt counts as 0 here. The published method
            has 1. Certificates count all of it.
        preprocess: As in `recursive`.
        loss: As in `certify`.
        range: As in `certify`.
        surrogate: As in `minimize`.
        bound: As in `minimize`. It is applied to each segment of the excess loss in training.
        certificate_bound: The bound on a mean loss that certifies each segment.
        training_size: As in `pacbayes.recursive`.
        optimizer: As in `minimize`. It starts afresh in each stage.
        num_steps: The number of updates in each stage.
        batch_size: As in `minimize`.
        num_draws: As in `certify`, for each stage.
        mesh: As in `minimize`.
        checkpoint: A file in which to keep the progress. The same call resumes from it, once it
            is given the same chunks again.
        progress: Whether to show a bar for each stage. By default, on a terminal or in a notebook.

    Attributes:
        preprocess: The fitted change of the inputs, once the first chunk has been given.

    Example:
        >>> key, x = jax.random.key(0), jax.random.normal(jax.random.key(1), (1000, 1))
        >>> model = jb.neural.MLP((1, 2))
        >>> recursion = jb.neural.Recursion(
        ...     key, model, model.prior(key), sizes=[500, 500], delta=0.05, num_steps=300
        ... )
        >>> for chunk in x[:500], x[500:]:
        ...     posterior = recursion.update((chunk, chunk[:, 0] > 0))
        >>> recursion.certify().certificate.value < 0.1
        True
    """

    def __init__(
        self,
        key: Array,
        model: Model,
        prior: Gaussian,
        *,
        sizes: Sequence[int],
        delta: float,
        gamma: Numeric | GammaRule | None = None,
        gamma_grid: Numeric | None = None,
        kl_weight: float | None = None,
        preprocess: Preprocess | None = None,
        loss: Loss | None = None,
        range: tuple[float, float] = (0, 1),
        surrogate: Loss | None = None,
        bound: BoundLike = kl_upper,
        certificate_bound: BoundLike = kl_upper,
        training_size: TrainingSize = "validation",
        optimizer: optax.GradientTransformation | None = None,
        num_steps: int = 1200,
        batch_size: int = 250,
        num_draws: int | None = None,
        mesh: Mesh | None = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
    ) -> None:
        require_concrete(ALTERNATIVE, key, prior, delta)
        checks.check_key(key)
        schedule = Schedule.read(
            sizes, delta, gamma, gamma_grid, range, read_bound(certificate_bound), training_size
        )
        devices = Devices.read(mesh)
        if preprocess is not None and len(schedule.sizes) < 2:
            raise ValueError("preprocess needs two or more stages, since it spends the first chunk")
        if kl_weight is not None:
            checks.check_scalar("kl_weight", kl_weight, PROBABILITY)
        self._key, self._kl_weight = key, kl_weight
        self._fit_transform = preprocess
        self.preprocess: Transform = unchanged
        self._task = Task.for_training(model, prior, loss, range)
        self._estimator = Estimator(self._task, num_draws, devices, progress)
        self._trainer = Trainer(
            self._task,
            self._estimator,
            capacity=max(schedule.sizes),
            n=schedule.validation_size(0),
            surrogate=surrogate,
            bound=bound,
            optimizer=optimizer,
            num_steps=num_steps,
            batch_size=batch_size,
            devices=devices,
            progress=progress,
        )
        settings = {
            "function": "neural.recursive",
            "key": jax.random.key_data(key),
            "kl_weight": None if kl_weight is None else float(kl_weight),
            "preprocess": preprocess is not None,
            "num_steps": int(num_steps),
            "batch_size": int(batch_size),
            "num_draws": None if num_draws is None else int(num_draws),
        }
        super().__init__(prior, schedule, devices, checkpoint, settings)

    def certify(self) -> RecursiveFit:
        """Certifies every stage, once all chunks have been given."""
        fit = super().certify()
        last = Counted.of(
            self._prior_of(len(fit.stages) - 1), fit.stages[-1].rows, self._chunks[-1]
        )
        return RecursiveFit(**vars(fit), preprocess=self.preprocess, _counted=last)

    def _read(self, chunk: Any) -> tuple[Examples, int]:
        given = Examples.read("chunk", chunk)
        if not self._chunks:
            self.preprocess = fit_transform(self._fit_transform, given.x)
        examples = given.prepared(self.preprocess)
        for name, first, rows in zip("xy", (*self._chunks, examples)[0], examples, strict=True):
            if rows.shape[1:] != first.shape[1:]:
                raise ValueError(
                    f"{name} must have rows of shape {first.shape[1:]}, as in the first chunk, "
                    f"but has shape {rows.shape}"
                )
        self._task.check_labels(examples)
        return examples, examples.size

    def _summarise_examples(self, chunk: Examples) -> tuple[str, HostArray]:
        return "y", whole_on_host(chunk.y).reshape(chunk.size, -1)[:, :1].sum(1)

    def _require_code(self, chunk: Examples) -> None:
        def trace() -> Any:
            return self._trainer.trace(self._key, chunk), self._estimator.trace(self._key, chunk)

        # Any posterior can be certified, so only the measured losses depend on the code.
        name = "model, loss, surrogate, bound or optimizer"
        self._checkpoint["certificate"].require_code(name, trace)

    def _train(self, stage: int, chunk: Examples, checkpoint: Checkpoint) -> Gaussian:
        schedule, prior = self._schedule, self._prior_of(stage)
        key, name = Use.PREVIOUS_LOSSES.of(self._key, stage), self._name(stage)
        previous = None
        if schedule.gammas[stage]:
            slot = checkpoint["previous losses"]
            previous = self._estimator.losses(
                key, prior, chunk, name, slot, _TRAINING_PASSES
            ).values
        last, kl_weight = stage + 1 == len(schedule.sizes), self._kl_weight
        if last:
            kl_weight = 1
        elif kl_weight is None:
            kl_weight = max(schedule.gammas[stage + 1], _LEAST_KL_WEIGHT)
        goal = Goal(
            n=schedule.objective_size(stage),
            delta=schedule.event_delta(stage),
            gamma=schedule.gammas[stage],
            kl_weight=float(kl_weight),
            last=last,
        )
        key, slot = Use.TRAINING.of(self._key, stage), checkpoint["training"]
        return self._trainer.posterior(key, prior, chunk, goal, name, previous, slot)[0]

    def _evaluate(self) -> list[tuple[Losses, float]]:
        examples, results = Examples.join(self._chunks), []
        for stage, posterior in enumerate(self._posteriors):
            start, kl = self._schedule.start(stage), certified_kl(posterior, self._prior_of(stage))
            if not stage and self._fit_transform is not None:
                # Even the prior has seen the first chunk, so the posterior stands in for it.
                start, kl = self._schedule.start(1), 0.0
            key, unseen = Use.CERTIFICATE.of(self._key, stage), examples.take(slice(start, None))
            name = f"certifying {self._name(stage)}"
            # Stored losses count only for the very posterior that they were drawn from.
            slot = self._checkpoint["certificate"][stage + 1][describe(floating_part(posterior)[0])]
            results.append((self._estimator.losses(key, posterior, unseen, name, slot), kl))
        return results

    def _name(self, stage: int) -> str:
        return f"stage {stage + 1} of {len(self._schedule.sizes)}"
