"""Finds the best arm, in many runs that each stop when they can."""

import warnings
from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, POSITIVE
from jaxbounds._numerics.floats import Numeric, Toward, cast
from jaxbounds._storage.archives import PathLike
from jaxbounds.online import _members
from jaxbounds.online._environments import base
from jaxbounds.online._environments.bernoulli import Bernoulli
from jaxbounds.online._environments.gaussian import Gaussian
from jaxbounds.online._identification import (
    FixedConfidence,
    Identified,
    Sampling,
    SequentialHalving,
)
from jaxbounds.online._job import Job
from jaxbounds.online._protocols import Environment
from jaxbounds.online._rules import MAX_COUNT

_DEFAULT_LIMIT = 10**6


def identify(
    key: Array,
    env: Environment,
    *,
    delta: float | Array | None = None,
    budget: int | None = None,
    epsilon: float | Array = 0.0,
    method: Sampling | Literal["halving"] | None = None,
    sigma: Numeric | None = None,
    num_runs: int = 1,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Identified:
    """Samples the arms until it can name one whose mean is within ε of the best.

    With `delta`, each arm has a confidence sequence at δ/K, and a run stops once one lower end is
    within ε of every other upper end. The chance that it stops with a wrong answer is then at most
    δ, by any method. With `budget` alone it spends that on sequential halving, and promises
    nothing. The draws, devices and transformations are those of `simulate`.

    Args:
        key: A JAX random key.
        env: Arms whose means do not change.
        delta: The failure probability of each run.
        budget: The most samples that a run may take. With `delta` it is 10⁶ by default.
        epsilon: ε. With 0, a run cannot be expected to stop if the best two arms are equal.
        method: "lucb", the default, samples the best mean and the highest other upper end in turn
            (Kalyanakrishnan et al. 2012). "top_two" puts the winner of a Thompson draw in place of
            the best mean (Russo 2016). "elimination" samples all arms that may yet be best
            (Even-Dar et al. 2006), and "uniform" all arms. Without `delta` it is "halving".
        sigma: Declares that the outcomes are σ-sub-Gaussian, for all arms or for each. It is needed
            if they may lie outside [0, 1], except that a `Gaussian` knows its own.
        num_runs: The number of runs.
        mesh: The devices to share the runs among.
        checkpoint: A file in which to keep the progress. The same call resumes from it.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Warns:
        UserWarning: If a run reaches the default budget without stopping.

    Example:
        >>> env = jb.online.Bernoulli(rewards=[0.2, 0.7, 0.4])
        >>> found = jb.online.identify(jax.random.key(0), env, delta=0.05, num_runs=100)
        >>> print((found.arm == 1).all(), found.stopped.all(), found.num_samples.mean() < 600)
        True True True
    """
    _members.check_env(env, draws_because=None)
    if any(_members.has(env, member) for member in ("gaps_at", "num_rounds")):
        raise ValueError(f"env must have fixed means, but a {type(env).__name__} changes over time")
    if _members.has(env, "gaps_given"):
        raise ValueError(f"env must have one best arm, but a {type(env).__name__} has contexts")
    checks.check_scalar("epsilon", epsilon, FINITE_NON_NEGATIVE)
    if method is not None:
        checks.check_choice("method", method, (*get_args(Sampling), "halving"))
    limit = checks.whole_number(
        "budget", _DEFAULT_LIMIT if budget is None else budget, 1, MAX_COUNT
    )
    policy: Any
    if delta is not None and method != "halving":
        policy = _fixed_confidence(env, delta, epsilon, sigma, method or "lucb")
    elif delta is None and budget is not None and method in (None, "halving"):
        if checks.is_traced(epsilon) or epsilon or sigma is not None:
            raise ValueError("epsilon and sigma are for stopping at a confidence: give delta=")
        policy = _halving(env.num_arms, limit)
    else:
        raise ValueError("give budget= and no delta= for 'halving', or delta= for any other method")

    job = Job(key, [policy], [env], limit, num_runs, num_records=1, mesh=mesh, stops=True)
    found = job.play_alone(checkpoint, progress).findings
    if budget is None and not checks.is_traced(found) and not found.stopped.all():
        warnings.warn(
            f"{int((~found.stopped).sum()):,} of {len(found.stopped):,} runs had not stopped after "
            f"{limit:,} samples, so their answers are guesses. Raise epsilon= or budget=.",
            stacklevel=2,
        )
    return found


def _fixed_confidence(
    env: Any, delta: Numeric, epsilon: Numeric, sigma: Numeric | None, sampling: Sampling
) -> FixedConfidence:
    checks.check_scalar("delta", delta, DELTA)
    if sigma is not None:
        sigma = _validate_sigma(env, base.read_sigma(sigma, env.num_arms, 0))
    elif isinstance(env, Gaussian):
        sigma = env.sigma
    elif _members.has_own_scale(env):
        raise ValueError(
            f"give sigma=, since the outcomes of a {type(env).__name__} have no limits"
        )
    level = checks.checked("delta", Delta.of(delta).log_inverse, POSITIVE)
    slack = checks.checked("epsilon", epsilon, FINITE_NON_NEGATIVE.down)
    return FixedConfidence(
        level.astype(jnp.float32),
        cast(slack, np.dtype(np.float32), Toward.DOWN),
        None if sigma is None else sigma.astype(jnp.float32),
        sampling,
    )


def _validate_sigma(env: Any, sigma: Array) -> Array:
    """Rejects a σ for which the arms of a `Gaussian` or a `Bernoulli` are not σ-sub-Gaussian."""
    if checks.is_traced(env, sigma) or not isinstance(env, Gaussian | Bernoulli):
        return sigma
    if isinstance(env, Gaussian):
        minimum = np.asarray(env.sigma, np.float64)
    else:  # Kearns & Saul's constant, which is the smallest
        bias = np.clip(abs(1 - 2 * np.asarray(env._means, np.float64)), 1e-9, 1)
        with np.errstate(divide="ignore"):
            minimum = np.sqrt(bias / np.arctanh(bias)) / 2
    is_too_small = np.asarray(sigma) < minimum * (1 - 1e-6)
    if is_too_small.any():
        arm = int(is_too_small.argmax())
        raise ValueError(
            f"sigma is {float(sigma[arm]):g} for arm {arm}; expected at least {minimum[arm]:.7g}, "
            f"the sub-Gaussian parameter of that arm of the {type(env).__name__}, or no sigma"
        )
    return sigma


def _halving(num_arms: int, budget: int) -> SequentialHalving:
    num_phases = max((num_arms - 1).bit_length(), 1)
    if budget < num_phases * num_arms:
        raise ValueError(
            f"budget must be at least {num_phases * num_arms:,}, for each of {num_phases} phases "
            f"to sample {num_arms:,} arms, but is {budget:,}"
        )
    ends = np.arange(1, num_phases + 1) * budget // num_phases
    return SequentialHalving(jnp.asarray(ends, jnp.int32))
