"""Runs a policy in an environment many times over."""

from typing import Literal

from jax import Array
from jax.sharding import Mesh

from jaxbounds._numerics.floats import Numeric
from jaxbounds._storage.archives import PathLike
from jaxbounds.online._job import Job
from jaxbounds.online._protocols import Environment, Policy
from jaxbounds.online._results import Runs


def simulate(
    key: Array,
    policy: Policy,
    env: Environment,
    *,
    horizon: int,
    num_runs: int = 1,
    num_records: int | None = None,
    record_at: Numeric | None = None,
    hindsight: bool = False,
    log: bool = False,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    backend: Literal["auto", "xla", "kernel"] = "xla",
) -> Runs:
    """Plays independent runs of `horizon` rounds, on every core and device.

    A run's draws depend only on the key, its index and the round. So policies given one key meet
    the same outcomes, and adding runs or rounds leaves the earlier ones as they were, unless the
    policy takes its horizon from here. Without a log, memory does not grow with the horizon. Under
    jit or vmap it is one pure loop with the same draws.

    Args:
        key: A JAX random key.
        policy: Such as `UCB1()`, `Thompson()`, `Hedge()` or your own `Policy`.
        env: Such as `Bernoulli(rewards=...)`, `LossMatrix(losses=...)` or your own `Environment`.
        horizon: The number of rounds, below 2³¹.
        num_runs: The number of runs.
        num_records: At how many evenly spaced rounds to record regret. By default, 100.
        record_at: The rounds to record instead, in increasing order. The horizon is added.
        hindsight: Whether to draw every arm and record `regret` where one arm would do. Loss
            matrices, experts and policies with full feedback always record it.
        log: Whether to keep each round's action, reward and propensity, at 12 bytes a round,
            and its context.
        mesh: The devices to share the runs among, on one host or several. By default, all local
            ones. The results do not depend on it.
        checkpoint: A file in which to keep the progress. The same call resumes from it.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.
        backend: "kernel" for one fused GPU kernel, or "xla" for XLA's loop. "auto" takes the
            kernel where a GPU can run it and it passes a check against XLA. A CPU runs the
            kernel's code slowly, as a test.

    Raises:
        ValueError: For bad input, results that could not fit in memory, a checkpoint that is
            damaged or from another call, or what the kernel cannot run.
        RuntimeError: If backend="kernel" disagrees with XLA in the check that a GPU runs first.

    Example:
        >>> key, env = jax.random.key(0), jb.online.Bernoulli(rewards=[0.5, 0.4])
        >>> runs = jb.online.simulate(key, jb.online.UCB1(), env, horizon=1000, num_runs=50)
        >>> runs.rounds[:3].tolist(), runs.pseudo_regret.shape, runs.counts.shape
        ([10, 20, 30], (50, 100), (50, 2))
    """
    options = num_records, record_at, hindsight, log, mesh, backend
    job = Job(key, [policy], [env], horizon, num_runs, *options)
    return job.runs(job.play_alone(checkpoint, progress))
