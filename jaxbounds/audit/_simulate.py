"""The failure probability of a bound, estimated from simulated samples."""

import contextlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxbounds._inputs import checks
from jaxbounds._inputs.contracts import uses_key
from jaxbounds._inputs.domains import FINITE, FRACTION
from jaxbounds._inputs.pytrees import pytree_dataclass, static_field
from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._numerics.floats import Numeric, default_float
from jaxbounds._runtime import memory
from jaxbounds._runtime.backend import host_float64
from jaxbounds._runtime.devices import Devices
from jaxbounds.audit._subject import Side, Statistic, Subject
from jaxbounds.audit._trials import Draw, Trials
from jaxbounds.concentration import binomial_interval

_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**17, 2**25  # sampled values
_LEAST_VALUES = 2**25  # for each device
_MAX_TRIALS = 2**30


@pytree_dataclass
class Simulation:
    """The estimated failure probability of a bound. Under a transformation, the numbers are arrays.

    Attributes:
        num_failures: On how many samples some claim of the bound was false.
        num_trials: How many samples there were.
        interval: The exact binomial interval (lower, upper) for the failure probability.
        confidence: That of the interval.
        slack: The mean distance from the truth to the bound, or an interval's width.
        delta: The failure probability that the bound promises.
        subject: What the bound's result was taken to be, in words.
    """

    num_failures: Numeric
    num_trials: int = static_field()
    interval: tuple[Numeric, Numeric]
    confidence: Numeric
    slack: Numeric
    delta: Numeric
    subject: str = static_field()

    @property
    def failure(self) -> Numeric:
        """The share of samples on which the bound failed."""
        return self.num_failures / self.num_trials

    @property
    def violated(self) -> Numeric:
        """Whether the whole interval is above delta, which shows the bound invalid."""
        return self.interval[0] > self.delta

    def __str__(self) -> str:
        if np.ndim(self.num_failures) or checks.is_traced(self):
            return repr(self)
        lower, upper = self.interval
        verdict = "That is within" if upper <= self.delta else "That is consistent with"
        return (
            f"{self.subject} failed on {self.num_failures:,} of {self.num_trials:,} samples: "
            f"a probability of {lower:.3g} to {upper:.3g}, "
            f"with {100 * self.confidence:g}% confidence. "
            f"{'INVALID: above' if self.violated else verdict} delta = {self.delta:g}. "
            f"Mean slack: {self.slack:.4g}."
        )


def simulate(
    key: Array,
    bound: Callable[..., Any],
    draw: Callable[..., Array],
    *,
    truth: Numeric,
    n: int,
    delta: Numeric,
    num_trials: int = 100_000,
    confidence: float = 0.999,
    statistic: Statistic | None = None,
    side: Side | None = None,
    posterior: Callable[[Numeric], Any] | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Simulation:
    """Estimates how often a bound fails, on samples from any distribution.

    Trials run in blocks, so memory does not grow with their number. Trial i draws from
    `jax.random.fold_in(key, i)`. It works under jit and vmap, with the same draws; a bound that is
    NaN then counts as failed, where otherwise it is an error.

    Args:
        key: A JAX random key.
        bound: As in `exact`. One that JAX cannot trace is called in a Python loop.
        draw: `draw(key, shape=(n,))` returns one sample `[n]`, in JAX, as `jax.random.uniform`
            does. Or it returns the losses `[M, n]` of M hypotheses.
        truth: The true mean, or that of each hypothesis, `[M]`.
        n: The sample size.
        delta: The failure probability that the bound promises.
        num_trials: How many samples to draw.
        confidence: That of the interval for the failure probability.
        statistic: As in `exact`.
        side: As in `exact`.
        posterior: As in `exact`.
        mesh: The devices to share the trials among, on one host or several. By default, all local
            ones. The draws do not depend on it.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Example:
        >>> result = jb.audit.simulate(
        ...     jax.random.key(0),
        ...     jb.concentration.hoeffding_upper,
        ...     jax.random.uniform,
        ...     truth=0.5,
        ...     n=100,
        ...     delta=0.05,
        ... )
        >>> print(f"{result.violated} {result.slack:.2f}")
        False 0.12
    """
    checks.check_key(key)
    checks.check_scalar("confidence", confidence, FRACTION)
    n = checks.whole_number("n", n, 1)
    num_trials = checks.whole_number("num_trials", num_trials, 1, _MAX_TRIALS)
    truth = checks.as_real("truth", truth)
    checks.check("truth", truth, FINITE)
    sample = _checked_draw(draw, key, (*truth.shape, n))
    subject = Subject.of(bound, {"n": n, "delta": delta}, statistic, side, posterior, truth.shape)
    devices = Devices.read(mesh).enough_for(num_trials * truth.size * n, _LEAST_VALUES)
    with devices.platform():
        size = _block_size(num_trials, truth.size * n, devices)
        trials = Trials(subject, sample, truth, num_trials, size, devices)
        count, slack, reading = trials.run(key, progress)

    traced = is_transformed(count, slack, delta)
    with contextlib.nullcontext() if traced else host_float64(numpy=True):
        interval: Any = binomial_interval(count, n=num_trials, delta=1 - confidence)
    if not traced:
        interval, delta = tuple(map(float, interval)), float(delta)
    return Simulation(count, num_trials, interval, confidence, slack, delta, str(reading))


def _block_size(num_trials: int, num_values: int, devices: Devices) -> int:
    """Returns how many trials to draw at a time, given the values in each."""
    one_trial = 3 * default_float().itemsize * num_values  # with its bits, and a copy to judge
    memory.require(
        f"a sample of {num_values:,} values",
        "reduce n, or the number of hypotheses",
        host=one_trial * min(devices.num_workers, num_trials),
        device=one_trial,
    )
    most = math.ceil((_CPU_BLOCK if devices.backend.is_cpu else _ACCELERATOR_BLOCK) / num_values)
    return math.ceil(num_trials / devices.padded(math.ceil(num_trials / most)))


def _checked_draw(draw: Callable[..., Array], key: Array, shape: tuple[int, ...]) -> Draw:
    if not callable(draw):
        raise ValueError(f"draw must be a function such as jax.random.uniform, but is {draw!r}")
    if 0 in shape:
        raise ValueError(f"truth must hold one or more means, but has shape {shape[:-1]}")
    by_name = "shape" in inspect.signature(draw).parameters  # bernoulli's second argument is p

    def sample(key: Array) -> Array:
        return draw(key, shape=shape[-1:]) if by_name else draw(key, shape[-1:])

    try:
        program, drawn = jax.make_jaxpr(sample, return_shape=True)(key)
    except TypeError as error:
        raise ValueError(f"draw must be a JAX function of (key, shape), but: {error}") from error
    if getattr(drawn, "shape", None) != shape:
        raise ValueError(
            f"draw must return samples of shape {shape}, that of truth and then n, "
            f"but returns shape {getattr(drawn, 'shape', None)}"
        )
    if not uses_key(program):
        raise ValueError(
            "draw must take its randomness from its key, through jax.random: "
            "this one ignores the key, so every trial would get the same sample"
        )
    return sample
