"""Recursive PAC-Bayes (Wu, Zhang, Chérief-Abdellatif & Seldin 2024), for any kind of posterior."""

import abc
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray
from jaxbounds._runtime.devices import Devices
from jaxbounds._runtime.fingerprints import Settings
from jaxbounds._storage.archives import PathLike
from jaxbounds._storage.checkpoints import Checkpoint, RefusalError
from jaxbounds.certificate import UNCHECKED, Certificate
from jaxbounds.pacbayes._excess import (
    Losses,
    certify_losses,
    excess_upper,
    rounded_up,
    segment_losses,
)
from jaxbounds.pacbayes._monte_carlo import DEFAULT_SHARE
from jaxbounds.pacbayes._schedule import Schedule
from jaxbounds.pacbayes._stages import Measured, RecursiveFit, Stage

ALTERNATIVE = "optimize.descend on a bound such as split_kl_upper"
_FALSE_ALARM_RATE = 0.001


class BaseRecursion[Posterior, Chunk](abc.ABC):
    """Hands each stage its own chunk and no later one, and does the accounting at the end."""

    def __init__(
        self,
        prior: Posterior,
        schedule: Schedule,
        devices: Devices,
        checkpoint: PathLike | None,
        settings: Settings,
    ) -> None:
        self._prior, self._schedule, self._devices = prior, schedule, devices
        self._checkpoint = Checkpoint.open(checkpoint, devices.hosts, shared=True)
        self._require(settings | {"jax_enable_x64": jax.enable_x64.value, "prior": prior})
        self._require(schedule.settings())
        self._chunks: list[Chunk] = []
        self._posteriors: list[Posterior] = []
        self._rows = np.arange(sum(schedule.sizes))
        self._last_learnt = 0  # the last stage whose γ a rule has given

    def update(self, chunk: Any) -> Posterior:
        """Trains the next stage on its chunk, and returns its posterior.

        After an error, nothing has changed, and the chunk can be given again.
        """
        require_concrete(ALTERNATIVE, chunk)
        with self._checkpoint.running():
            return self._update(chunk, is_shuffled=False)

    def certify(self) -> RecursiveFit[Posterior]:
        """Certifies every stage, once all chunks have been given."""
        require_concrete(ALTERNATIVE)
        schedule = self._schedule
        if len(self._chunks) < len(schedule.sizes):
            raise ValueError(
                f"the certificate needs all {len(schedule.sizes)} chunks that sizes declared, "
                f"but {len(self._chunks)} have been given"
            )
        stages: list[Stage[Posterior]] = []
        bound = Fraction()
        with self._checkpoint.running():
            measurements = list(self._measure())
        for stage, measured in enumerate(measurements):
            terms = measured._asdict()
            bounds = {g: x + g * bound for g, x in terms.pop("excesses").items()}
            gamma = min(bounds, key=bounds.__getitem__)
            bound = bounds[gamma]
            stages.append(
                Stage(
                    posterior=self._posteriors[stage],
                    rows=self._rows[schedule.start(stage) : schedule.start(stage + 1)],
                    gamma=float(gamma),
                    excess=rounded_up(measured.excesses[gamma]),
                    bound=rounded_up(bound),
                    **terms,
                )
            )
        return RecursiveFit(
            posterior=stages[-1].posterior,
            certificate=_certificate(schedule, stages),
            stages=tuple(stages),
        )

    def _prior_of(self, stage: int) -> Posterior:
        return self._posteriors[stage - 1] if stage else self._prior

    def _require(self, settings: Settings) -> None:
        """Raises if another host, or the checkpoint, has other values."""
        self._devices.hosts.require_same(lambda: settings)
        self._checkpoint.require(lambda: settings)

    def _update_all(
        self, data: Settings, parts: list[HostArray], take: Callable[[HostArray], Any]
    ) -> None:
        """Trains on `take(rows)` for each part of a whole sample, which `data` names."""
        self._rows = np.concatenate(parts)
        self._require(data | {"the shuffle that the key gives": self._rows})
        with self._checkpoint.running():
            for rows in parts:
                self._update(take(rows), is_shuffled=True)

    def _update(self, chunk: Any, *, is_shuffled: bool) -> Posterior:
        stage, sizes = len(self._chunks), self._schedule.sizes
        if stage == len(sizes):
            raise ValueError(f"sizes declared {stage} chunks, and all of them have been given")
        # Once, so that γ is not learnt again after a chunk has been seen and refused.
        if stage > self._last_learnt and (rule := self._schedule.gamma_rule):
            gamma = rule(self._posteriors[-1], jax.tree.map(np.array, tuple(self._chunks)))
            self._schedule = self._schedule.with_gamma(stage, gamma)
            self._last_learnt = stage
        if stage and self._schedule.gamma_rule:
            self._require({f"gamma of stage {stage + 1}": self._schedule.gammas[stage]})
        examples, size = self._read(chunk)
        name, slot = f"chunk {stage + 1}", self._checkpoint[f"stage {stage + 1}"]
        if size != sizes[stage]:
            raise ValueError(
                f"{name} must have the {sizes[stage]} examples that sizes declared, but has {size}"
            )
        if stage and not is_shuffled:
            self._check_same_distribution(name, examples)
        self._require({name: examples})
        if not stage:
            with self._devices.hosts.together():
                self._require_code(examples)
                self._checkpoint.create()
        try:
            posterior = self._train(stage, examples, slot)
        except ValueError as error:
            if not isinstance(error, RefusalError):  # another chunk may take its place
                self._checkpoint.forget(name)
                slot.clear()
            raise
        self._chunks.append(examples)
        self._posteriors.append(posterior)
        return posterior

    def _check_same_distribution(self, name: str, chunk: Chunk) -> None:
        """Raises if the chunk and the earlier ones lie in disjoint DKW confidence bands."""
        quantity, values = self._summarise_examples(chunk)
        earlier = np.concatenate([self._summarise_examples(x)[1] for x in self._chunks])
        # In float32, equal values tie whatever their dtype or order of summation.
        samples = [np.sort(x.astype(np.float32)) for x in (values, earlier)]
        points = np.concatenate(samples)
        new_cdf, old_cdf = (np.searchsorted(x, points, "right") / len(x) for x in samples)
        level = math.log(4 * (len(self._schedule.sizes) - 1) / _FALSE_ALARM_RATE)
        index = np.argmax(abs(new_cdf - old_cdf))
        if abs(new_cdf - old_cdf)[index] > sum(math.sqrt(level / (2 * len(x))) for x in samples):
            raise ValueError(
                f"{name} must have the distribution of the earlier chunks, but {quantity} is at "
                f"most {points[index]:g} in {new_cdf[index]:.1%} of its examples and "
                f"{old_cdf[index]:.1%} of theirs. Pass sorted data whole to `recursive`, which "
                "shuffles it."
            )

    def _measure(self) -> Iterator[Measured]:
        """Bounds each stage's excess loss through its segments."""
        schedule, previous = self._schedule, None
        low, high = map(Fraction, schedule.range)
        for stage, (losses, kl) in enumerate(self._evaluate()):
            # The first stage has γ = 0, so it uses only the segment that is the loss itself.
            parts = segment_losses(losses, losses if previous is None else previous)
            delta = schedule.event_delta(stage)
            uppers = [
                Fraction(certify_losses(part, kl, delta, schedule.bound).value if used else 1)
                for part, used in zip(parts, schedule.used_segments(stage), strict=True)
            ]
            yield Measured(
                n=len(losses.values),
                kl=kl,
                empirical_risk=float(low + (high - low) * losses.values.mean()),
                num_draws=losses.num_draws,
                segment_means=tuple(float(part.values.mean()) for part in parts if stage),
                excesses={
                    gamma: (1 - gamma) * low + (high - low) * excess_upper(uppers, gamma)
                    for gamma in map(Fraction, schedule.choices[stage])
                },
            )
            previous = losses

    @abc.abstractmethod
    def _read(self, chunk: Any) -> tuple[Chunk, int]:
        """Returns a checked copy of the next chunk, and its size."""

    @abc.abstractmethod
    def _summarise_examples(self, chunk: Chunk) -> tuple[str, HostArray]:
        """Returns the name of a fixed statistic of one example, and its value for each."""

    def _require_code(self, chunk: Chunk) -> None:  # noqa: B027 (an optional hook)
        """Raises if the checkpoint was made with other code of the user's."""

    @abc.abstractmethod
    def _train(self, stage: int, chunk: Chunk, checkpoint: Checkpoint) -> Posterior:
        """Returns the stage's posterior, resuming from its slot of the checkpoint."""

    @abc.abstractmethod
    def _evaluate(self) -> list[tuple[Losses, float]]:
        """Returns each stage's losses on all chunks that its prior has not seen, and its KL."""


def _certificate(schedule: Schedule, stages: list[Stage[Any]]) -> Certificate:
    last, (low, high), count = stages[-1], schedule.range, len(stages)
    for_draws = 0 if last.num_draws is None else DEFAULT_SHARE * schedule.delta
    spent = {f"stage_{t + 1}": (schedule.delta - for_draws) / count for t in range(count)}
    terms = {"empirical_risk": last.empirical_risk, "kl": last.kl}
    terms |= {"excess": last.excess, "gamma": last.gamma, "last_stage_n": last.n}
    method = f"Recursive PAC-Bayes in {count} stage{'s' * (count > 1)}"
    if not schedule.is_by_kl and schedule.bound.name:
        method += f" of {schedule.bound.name}"
    if last.num_draws is not None:
        spent["draws"], terms["num_draws"] = for_draws, last.num_draws
        method += ", with Monte Carlo"
    return Certificate(
        value=min(max(last.bound, low), high),
        side="upper",
        range=schedule.range,
        delta=schedule.delta,
        n=stages[0].n,
        method=method if schedule.bound._built_in else f"{method}: {UNCHECKED}",
        quantity="Gibbs risk",
        terms=terms,
        delta_spent=spent,
    )
