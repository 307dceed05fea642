"""Recursive PAC-Bayes over a finite set of hypotheses, whose Gibbs losses are exact sums."""

import functools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import Axes, require_model_rows, require_same_order
from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._runtime.devices import Devices
from jaxbounds._storage.archives import PathLike
from jaxbounds._storage.checkpoints import Checkpoint
from jaxbounds.distributions import Categorical, read_distribution
from jaxbounds.extend._bound import BoundLike
from jaxbounds.pacbayes import _loss_blocks
from jaxbounds.pacbayes._averages import probabilities, summarise
from jaxbounds.pacbayes._bounds import kl_upper, split_kl_upper
from jaxbounds.pacbayes._certify import certify
from jaxbounds.pacbayes._excess import Losses, scaling_error, segment_weights, segments
from jaxbounds.pacbayes._minimize import optimal_posterior
from jaxbounds.pacbayes._recursion import ALTERNATIVE, BaseRecursion
from jaxbounds.pacbayes._schedule import GammaRule, Schedule, TrainingSize, split
from jaxbounds.pacbayes._stages import Measured, RecursiveFit
from jaxbounds.pacbayes._whole_excess import whole_excess

_RESERVE = 0.01


def recursive(
    key: Array,
    losses: Numeric,
    *,
    delta: float,
    num_stages: int | None = None,
    sizes: Sequence[int] | None = None,
    gamma: Numeric | GammaRule | None = None,
    gamma_grid: Numeric | None = None,
    prior: Categorical | Numeric | None = None,
    bound: BoundLike = kl_upper,
    range: tuple[float, float] | None = None,
    training_size: TrainingSize = "validation",
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
) -> RecursiveFit[Categorical]:
    """Learns a posterior in stages, each the prior of the next, and certifies it on all the data.

    This is Recursive PAC-Bayes (Wu, Zhang, Chérief-Abdellatif & Seldin 2024). The examples are
    shuffled and cut into T chunks. Stage t minimises a PAC-Bayes bound E_t on the excess risk
    L(π_t) − γ_t·L(π_{t−1}) over its own chunk, and is certified on that and all later ones:

        L(π_t) ≤ B_t = E_t + γ_t·B_{t−1}

    Every stage but the last keeps 1% of its mass on the first prior, so that a hypothesis can
    recover from an unlucky chunk. The hypotheses and every setting must be chosen without the
    sample. `Recursion` takes chunks that arrive one after another.

    Args:
        key: For the shuffle.
        losses: Each hypothesis's loss on each of n i.i.d. examples, in any order, `[M, n]`.
        delta: The total failure probability, of which each stage takes an equal share.
        num_stages: T. Each chunk is half of the next, and the first two are equal. By default, as
            many as leave 25 examples in the first, up to 8.
        sizes: The size of each chunk, in place of `num_stages`.
        gamma: One number in [0, 1], or one for each stage after the first. By default the stages
            train for 0 and are certified with the best in [0, 1], at no more δ than ½ takes. A
            γ of 0 or 1 leaves out segments of the excess loss, and their δ. A function
            `gamma(posterior, chunks)` learns it: it is given the last posterior and the losses
            `[M, size]` on each earlier chunk, and must look at no other data.
        gamma_grid: Values to certify with the best of, at δ divided by their number, as published.
            The stages still train for `gamma`.
        prior: A `Categorical`, or probabilities `[M]`. By default, uniform.
        bound: Any upper bound that `certify` takes. One on a mean loss is applied to each segment
            of the excess loss, in [0, 1], and where γ > 0 a stage still trains for PAC-Bayes-kl.
            Split-kl and the Bernstein bounds take the excess loss whole. For them γ is not free,
            and is 0 by default.
        range: As in `certify`. With none, `unexpected_bernstein_upper` needs only an upper limit,
            its `at_most`, and γ must then be 0.
        training_size: The n in the bound that a stage trains for. That of its "validation" set is
            the one that it is certified with. That of its own "chunk" is usually worse.
        mesh: As in `minimize`.
        checkpoint: A file in which to keep the finished stages. The same call resumes from it.

    Example:
        >>> key, risks = jax.random.key(0), jnp.linspace(0.1, 0.5, 100)
        >>> losses = jax.random.bernoulli(key, risks[:, None], (100, 4000))
        >>> fit = jb.pacbayes.recursive(key, losses, num_stages=3, delta=0.05)
        >>> [stage.n for stage in fit.stages], 0.1 < fit.certificate.value < 0.15
        ([4000, 3000, 2000], True)
    """
    require_concrete(ALTERNATIVE, key, losses, delta, prior)
    require_same_order(losses=losses, prior=prior)
    require_model_rows("losses", losses)
    table = checks.as_losses("losses", losses)
    if table.ndim == 1:
        table = _loss_blocks.copy_as_table(table)
    parts = split(key, table.shape[1], num_stages, sizes)
    recursion = Recursion(
        Categorical.uniform(len(table))
        if prior is None
        else read_distribution("prior", prior, len(table), "hypotheses of losses"),
        sizes=list(map(len, parts)),
        delta=delta,
        gamma=gamma,
        gamma_grid=gamma_grid,
        bound=bound,
        range=range,
        training_size=training_size,
        mesh=mesh,
        checkpoint=checkpoint,
    )
    checks.check_in_range("losses", table, recursion._schedule.range)
    take = functools.partial(_loss_blocks.take_columns, table)
    recursion._update_all({"losses": table}, parts, take)
    return recursion.certify()


class Recursion(BaseRecursion[Categorical, Numeric]):
    """Runs `recursive` on chunks that arrive one after another, with their sizes declared first.

    `update` takes the losses `[M, size]` on the next chunk, and `certify` follows the last.
    Nothing is shuffled, so the chunks must be i.i.d. as they come. To resume from a checkpoint,
    give the same chunks again.

    Example:
        >>> recursion = jb.pacbayes.Recursion([0.5, 0.5], sizes=[100, 400], delta=0.05)
        >>> for size in 100, 400:
        ...     posterior = recursion.update(jnp.arange(size) % 10 < jnp.c_[1:3])
        >>> print(f"{recursion.certify().certificate.value:.2f}")
        0.17
    """

    def __init__(
        self,
        prior: Categorical | Numeric,
        *,
        sizes: Sequence[int],
        delta: float,
        gamma: Numeric | GammaRule | None = None,
        gamma_grid: Numeric | None = None,
        bound: BoundLike = kl_upper,
        range: tuple[float, float] | None = None,
        training_size: TrainingSize = "validation",
        mesh: Mesh | None = None,
        checkpoint: PathLike | None = None,
    ) -> None:
        require_concrete(ALTERNATIVE, prior, delta)
        schedule = Schedule.read(sizes, delta, gamma, gamma_grid, range, bound, training_size)
        self._labels = require_same_order(prior=prior)
        weights = prior.logits if isinstance(prior, Categorical) else checks.as_real("prior", prior)
        prior = read_distribution("prior", prior, weights.size, "hypotheses")
        call = {"function": "pacbayes.recursive"}
        super().__init__(prior, schedule, Devices.read(mesh), checkpoint, call)
        self._mesh = mesh

    def _read(self, chunk: Numeric) -> tuple[Numeric, int]:
        losses = checks.as_losses("chunk", chunk)
        checks.check_in_range("chunk", losses, self._schedule.range)
        table = _loss_blocks.copy_as_table(losses)
        if len(table) != len(self._prior.logits):
            raise ValueError(
                f"chunk must have a row for each of the prior's {len(self._prior.logits)} "
                f"hypotheses, but has shape {table.shape}"
            )
        hypotheses = Axes(tuple(getattr(chunk, "axes", ())[:1]))
        self._labels = require_same_order(hypotheses=self._labels, chunk=hypotheses)
        return table, table.shape[1]

    def _summarise_examples(self, chunk: Numeric) -> tuple[str, HostArray]:
        return "mean loss", _loss_blocks.average_rows(np.ones(len(chunk)), [chunk]) / len(chunk)

    def _require_code(self, chunk: Numeric) -> None:
        # Only posteriors are stored, and any posterior can be certified.
        if not self._schedule.bound._built_in:
            self._checkpoint["certificate"].require_code("bound", lambda: self._schedule.bound)

    def _train(self, stage: int, chunk: Numeric, checkpoint: Checkpoint) -> Categorical:
        if (stored := checkpoint.restore(self._prior)) is not None:
            return jax.tree.map(jnp.asarray, stored)
        checkpoint.put(posterior := self._posterior(stage, chunk))
        return posterior

    def _posterior(self, stage: int, chunk: Numeric) -> Categorical:
        schedule = self._schedule
        problem = self._by_segments if schedule.by_segments else self._as_a_whole
        posterior = optimal_posterior(
            **problem(stage, chunk),
            n=schedule.objective_size(stage),
            prior=self._prior_of(stage),
            mesh=self._mesh,
        )
        if stage + 1 == len(schedule.sizes):
            return posterior
        # A small chunk can rule the best hypothesis out, at a KL that no later stage could repay.
        ours, original = (probabilities(rho).value for rho in (posterior, self._prior))
        return Categorical.from_probs((1 - _RESERVE) * ours + _RESERVE * original)

    def _by_segments(self, stage: int, chunk: Numeric) -> dict[str, Any]:
        """Returns the risks, bound, range and δ that a stage minimises, on the scale [0, 1]."""
        schedule, prior = self._schedule, self._prior_of(stage)
        gamma = round(schedule.gammas[stage], 4)  # so that float32 keeps the knots apart
        weights = np.array(segment_weights(gamma))
        used = weights > 0
        previous = self._gibbs_losses(prior, [chunk]).values if gamma else 0
        means = _loss_blocks.reduce_rows(_average_segments, [chunk], previous, schedule.range)
        means = np.clip(means[:, used], 0, 1)
        delta = min(schedule.event_delta(stage) * means.shape[1], schedule.delta)
        if not gamma:
            return {"risks": means[:, 0], "bound": schedule.bound, "range": (0, 1), "delta": delta}
        split_kl = functools.partial(split_kl_upper, knots=np.cumsum([-gamma, *weights[used]]))
        return {"risks": means, "bound": split_kl, "delta": delta}

    def _as_a_whole(self, stage: int, chunk: Numeric) -> dict[str, Any]:
        """Returns the same for a bound that takes the excess loss whole, on the loss's scale."""
        problem = self._whole_excess(stage, [chunk], round(self._schedule.gammas[stage], 4))
        # The bound names what is wrong with its options or n, where a search would only fail.
        certify(self._prior, n=self._schedule.objective_size(stage), prior=self._prior, **problem)
        return problem

    def _whole_excess(
        self, stage: int, chunks: _loss_blocks.Chunks, gamma: float
    ) -> dict[str, Any]:
        schedule = self._schedule
        excess = whole_excess(chunks, self._prior_of(stage), gamma, schedule.bound, schedule.range)
        return excess._asdict() | {"delta": schedule.event_delta(stage)}

    def _measure(self) -> Iterator[Measured]:
        schedule = self._schedule
        if schedule.by_segments:
            yield from super()._measure()
            return
        for stage, posterior in enumerate(self._posteriors):
            prior, unseen = self._prior_of(stage), self._chunks[stage:]
            n = schedule.validation_size(stage)
            sums = _loss_blocks.reduce_rows(_loss_blocks.sum_rows, unseen)
            (risk,), kl = summarise(posterior, prior, [sums / n])
            excesses = {}
            for gamma in schedule.choices[stage]:
                problem = self._whole_excess(stage, unseen, gamma)
                excesses[Fraction(gamma)] = Fraction(
                    certify(posterior, n=n, prior=prior, **problem).value
                )
            yield Measured(n, float(kl.value + kl.error), float(risk.value), None, (), excesses)

    def _evaluate(self) -> list[tuple[Losses, float]]:
        results = []
        for stage, posterior in enumerate(self._posteriors):
            _, kl = summarise(posterior, self._prior_of(stage), [])
            losses = self._gibbs_losses(posterior, self._chunks[stage:])
            results.append((losses, float(kl.value + kl.error)))
        return results

    def _gibbs_losses(self, posterior: Categorical, chunks: _loss_blocks.Chunks) -> Losses:
        weights, error = probabilities(posterior)
        low, high = limits = self._schedule.range
        values = [_loss_blocks.average_rows(weights, [chunk], limits) for chunk in chunks]
        error += len(weights) * math.ulp(1)  # a sum in any order
        error += max(scaling_error(chunk, limits) for chunk in chunks)
        error += _loss_blocks.get_flush_error(chunks) / (high - low)
        return Losses(np.clip(np.concatenate(values), 0, 1), error)


@colocated
def _average_segments(block: _loss_blocks.Chunks, previous: Numeric, limits: Any) -> Numeric:
    """Returns the means of the three segments of the excess loss, `[rows, 3]`."""
    losses = _loss_blocks.join_chunks(block, limits)
    return xp.stack([x.mean(1) for x in segments(losses, previous)], 1)
