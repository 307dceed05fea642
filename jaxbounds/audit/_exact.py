"""The failure probability of a bound, summed over every possible sample."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import DISTRIBUTION, FINITE
from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._runtime.loops import progress_bar
from jaxbounds._runtime.programs import jit_afresh
from jaxbounds.audit._claims import Claims, agree
from jaxbounds.audit._outcomes import Outcomes, few_sequences, lattice
from jaxbounds.audit._subject import NUM_PROBES, Side, Statistic, Subject

_BLOCK = 2**18  # entries
_MAX_DRAWS, _MAX_VALUES = 2**30, 64
_ALWAYS_ORDERED = 2**10
_MAX_JUMPS = 1000
_TOLERANCE = 1e-7  # relative, for the rounding of the probabilities


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Enumeration:
    """The exact failure probability of a bound, under each of G distributions.

    Attributes:
        probs: The distributions, `[G, K]`.
        failures: The probability under each that some claim of the bound is false, `[G]`.
        slacks: The expected distance from the truth to the bound, or an interval's width, `[G]`.
        slack: Their mean over the given distributions, or the evenly spaced ones. Less is tighter.
        delta: The failure probability that the bound promises.
        subject: What the bound's result was taken to be, in words.
    """

    probs: HostArray = dataclasses.field(repr=False)
    failures: HostArray = dataclasses.field(repr=False)
    slacks: HostArray = dataclasses.field(repr=False)
    slack: float
    delta: float
    subject: str = dataclasses.field(repr=False)

    @property
    def failure(self) -> float:
        """The greatest failure probability."""
        return float(self.failures.max())

    @property
    def worst(self) -> HostArray:
        """The distribution that has it, `[K]`."""
        return self.probs[self.failures.argmax()]

    @property
    def violated(self) -> bool:
        """Whether that is above delta, which proves the bound invalid."""
        return self.failure > self.delta * (1 + _TOLERANCE)

    def __str__(self) -> str:
        where = ", ".join(f"{p:.4g}" for p in self.worst)
        among = f", the worst of {len(self.probs):,}" if len(self.probs) > 1 else ""
        verdict = "INVALID: above" if self.violated else "That is within"
        if self.violated and self.failure < 1.001 * self.delta:
            verdict = "INVALID, by no more than rounding would explain: above"
        return (
            f"{self.subject} fails with probability {self.failure:.4g} "
            f"under the distribution ({where}){among}. "
            f"{verdict} delta = {self.delta:g}. Mean slack: {self.slack:.4g}."
        )


def exact(
    bound: Callable[..., Any],
    *,
    n: int,
    delta: float,
    values: Numeric = (0, 1),
    probs: Numeric | None = None,
    statistic: Statistic | None = None,
    side: Side | None = None,
    posterior: Callable[[Numeric], Any] | None = None,
    progress: bool | None = None,
) -> Enumeration:
    """Finds how often a bound on the mean of a discrete variable fails, by enumeration.

    A bound that depends on the order of its samples is noticed, and is run on every sequence.
    There may be up to 2²⁰ outcomes. The bound runs in JAX's precision, and the probabilities are
    summed in float64 on the host, so this cannot run under jit.

    Args:
        bound: Takes the statistic of one sample, and the keywords `n` and `delta` if it has them.
            It returns a bound, or a tuple (lower, upper). It may return many of them along further
            axes, such as time, and fails if any is false. It need not be written in JAX.
        n: The sample size.
        delta: The failure probability that the bound promises.
        values: What the variable can be, `[K]`. Or the losses of M hypotheses on K kinds of
            example, `[M, K]`: samples are then `[M, n]`, and the bound returns `[M, ...]`.
        probs: A distribution `[K]`, or several `[G, K]`. By default, an even grid. For two values
            it also has the means just past those that the bound returns, where failure peaks.
        statistic: "mean", "count" (the sum) or "samples". By default, what the name of the bound's
            first argument says.
        side: Whether a single bound is "upper" or "lower". By default, what its name says, or
            else "upper".
        posterior: For a bound on a Gibbs risk: takes the same statistic, and returns the
            `Categorical` or probabilities `[M]` that the bound is about.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Example:
        >>> print(jb.audit.exact(jb.concentration.kl_upper, n=20, delta=0.05).violated)
        False
        >>> def wald_upper(mean, *, n, delta):
        ...     return mean + jax.scipy.special.ndtri(1 - delta) * jnp.sqrt(mean * (1 - mean) / n)
        >>> print(f"{jb.audit.exact(wald_upper, n=20, delta=0.05, probs=[0.9, 0.1]).failure:.4f}")
        0.1216
    """
    if is_transformed(values, probs, delta):
        raise ValueError("audit.exact cannot run under jit, vmap or grad: audit.simulate can")
    n, values = checks.whole_number("n", n, 1), _read_values(values)
    grid = lattice(values.shape[-1]) if probs is None else _read_probs(probs, values.shape[-1])
    subject = Subject.of(
        bound, {"n": n, "delta": delta}, statistic, side, posterior, values.shape[:-1]
    )
    outcomes, claims = _enumerate(subject, values, n, progress)
    num_even = len(grid)
    if probs is None and values.shape == (2,):
        grid = np.concatenate([grid, _just_past(claims, values)])
    failures, slacks = _weigh(outcomes, claims, grid, values, progress)
    slack = float(slacks[:num_even].mean())
    return Enumeration(
        probs=grid,
        failures=failures,
        slacks=slacks,
        slack=slack,
        delta=float(delta),
        subject=str(claims.reading),
    )


def _read_values(values: Numeric) -> HostArray:
    x = np.asarray(checks.as_real("values", values), np.float64)
    checks.check("values", x, FINITE)
    if x.ndim not in (1, 2) or not x.size or not 2 <= x.shape[-1] <= _MAX_VALUES:
        raise ValueError(
            f"values must be [K] or [M, K] with K from 2 to {_MAX_VALUES}, but has shape {x.shape}"
        )
    return x


def _read_probs(probs: Numeric, size: int) -> HostArray:
    x = np.asarray(checks.as_real("probs", probs), np.float64)
    if x.ndim not in (1, 2) or x.shape[-1] != size or not x.size:
        raise ValueError(
            f"probs must have an entry for each of the {size} values, but has shape {x.shape}"
        )
    checks.check("probs", x, DISTRIBUTION)
    return np.atleast_2d(x / x.sum(-1, keepdims=True))


def _enumerate(
    subject: Subject, values: HostArray, n: int, progress: bool | None
) -> tuple[Outcomes, Claims]:
    """Returns the fewest outcomes that the bound can tell apart, and its claims on each."""
    size, evaluate = values.shape[-1], _Evaluator(subject, values, progress)
    takes_samples = subject.statistic == "samples"
    if not (takes_samples and few_sequences(n, size, _ALWAYS_ORDERED)):
        outcomes = Outcomes.unordered(n, size)
        claims = evaluate(outcomes)
        if not takes_samples or agree(
            claims, evaluate(outcomes, shuffle=True), 1e-4, np.ptp(values)
        ):
            return outcomes, claims
    outcomes = Outcomes.sequences(n, size)
    return outcomes, evaluate(outcomes)


class _Evaluator:
    """Runs a bound on outcomes, in blocks of one shape."""

    def __init__(self, subject: Subject, values: HostArray, progress: bool | None) -> None:
        self.subject, self.values, self.progress = subject, values, progress
        self.compiled = jit_afresh(subject.claims)
        self.rng = np.random.default_rng(0)

    def __call__(self, outcomes: Outcomes, shuffle: bool = False) -> Claims:
        total, n = len(outcomes.counts), int(outcomes.counts[0].sum())
        entries = self.values[..., 0].size * (n if self.subject.statistic == "samples" else 1)
        if total * entries > _MAX_DRAWS:
            raise ValueError(
                f"the {total:,} outcomes hold more than {_MAX_DRAWS:,} values in all: "
                "lower n, or use audit.simulate"
            )
        size = min(total, math.ceil(_BLOCK / entries))
        run, blocks = self._choose_run(outcomes, size, shuffle), []
        with progress_bar(total, "enumerate", self.progress) as bar:
            for start in range(0, total, size):
                arguments = self._arguments(
                    outcomes, np.arange(start, start + size) % total, shuffle
                )
                blocks.append(jax.device_get(run(arguments)))
                if blocks[-1].undefined.any():
                    self.subject.refuse_nan(arguments[blocks[-1].undefined.argmax()])
                bar.update(min(size, total - start))
        return jax.tree.map(lambda *x: np.concatenate(x)[:total], *blocks)

    def _choose_run(self, outcomes: Outcomes, size: int, shuffle: bool) -> Callable[..., Claims]:
        rows = np.linspace(0, len(outcomes.counts) - 1, min(size, NUM_PROBES)).astype(int)
        probes = self._arguments(outcomes, rows, shuffle)

        def traced() -> Claims:
            block = self.compiled(probes[np.arange(size) % len(probes)])
            return jax.tree.map(lambda x: x[: len(probes)], jax.device_get(block))

        return (
            self.compiled if self.subject.prefers_jax(probes, traced) else self.subject.host_claims
        )

    def _arguments(self, outcomes: Outcomes, rows: HostArray, shuffle: bool) -> HostArray:
        values, statistic = self.values, self.subject.statistic
        if statistic == "samples":
            draws = outcomes.draws(rows)
            draws = self.rng.permuted(draws, axis=1) if shuffle else draws
            return np.moveaxis(values[..., draws], -2, 0)
        sums = outcomes.counts[rows] @ values.T
        if statistic == "count":
            return sums.astype(np.int64) if np.isin(values, (0, 1)).all() else sums
        return np.clip(sums / outcomes.counts[0].sum(), values.min(-1), values.max(-1))


def _just_past(claims: Claims, values: HostArray) -> HostArray:
    """Returns the distributions over two values whose mean a bound just misses."""
    gap = 4 * np.spacing(np.abs(values).max())
    ends = (claims.lower, -gap), (claims.upper, gap)
    means = np.concatenate([x.astype(np.float64) + step for x, step in ends if x is not None])
    means = np.unique(means[(values.min() < means) & (means < values.max())])
    if len(means) > _MAX_JUMPS:  # denser toward the ends, where bounds fail most
        ranks = np.sin(np.linspace(0, np.pi / 2, _MAX_JUMPS)) ** 2 * (len(means) - 1)
        means = means[np.unique(ranks.round().astype(int))]
    p = (means - values[0]) / (values[1] - values[0])
    return np.column_stack([1 - p, p])


def _weigh(
    outcomes: Outcomes, claims: Claims, grid: HostArray, values: HostArray, progress: bool | None
) -> tuple[HostArray, HostArray]:
    """Returns the probability of failure and the expected slack under each distribution."""
    # A bound that is clipped to the values as float32 holds them has not failed.
    seen = values.astype(claims.reach.dtype).astype(np.float64)
    means = np.clip(grid @ values.T, seen.min(-1), seen.max(-1))
    claims = jax.tree.map(lambda x: x if x.dtype == bool else x.astype(np.float64), claims)
    failures, slacks = np.zeros((2, len(grid)))
    with progress_bar(len(outcomes.counts), "weigh", progress) as bar:
        for rows in outcomes.blocks(math.ceil(_BLOCK / means.size)):
            live, chances = outcomes.chances(grid, rows)
            fails, slack = jax.tree.map(operator.itemgetter(rows), claims).judge(np, means[live])
            failures[live] += (chances * fails).sum(1)
            slacks[live] += (chances * np.where(chances > 0, slack, 0)).sum(1)
            bar.update(chances.shape[1])
    return np.minimum(failures, 1), slacks
