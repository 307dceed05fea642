"""Runs a learning policy on a log, as if it had been live."""

import warnings
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._runtime import loops, memory
from jaxbounds.offline import _assumptions, _weights
from jaxbounds.offline._ledger import Ledger, Replay
from jaxbounds.offline._log import Log, check_log
from jaxbounds.offline._replayer import Replayer, Rows
from jaxbounds.offline._rows import require, require_finite_contexts
from jaxbounds.offline._weighted_rows import check_logging, enter_float64
from jaxbounds.online import Policy, _members
from jaxbounds.online._schedule import count_records, rounds_to_record

Method = Literal["importance_weighted", "rejection"]
# A chunk of rows has at most this many values, and this much work before Ctrl-C is heard.
_CHUNK_CELLS, _CHUNK_ROWS = 2**22, 2**15


def replay(
    key: Array,
    policy: Policy,
    log: Log,
    *,
    method: Method = "importance_weighted",
    cap: float | None = None,
    num_runs: int = 1,
    num_records: int | None = None,
    record_at: Numeric | None = None,
    progress: bool | None = None,
) -> Replay:
    """Plays a bandit policy against a log. The runs share the log, and differ in their draws.

    With importance weighting every row is a round. If the policy picks the logged action it is
    credited r/u, for the propensity u, and otherwise 0. It learns from that, with 1/u limited to
    `cap` and divided by it to stay in [0, 1]. One that has `weights_losses`, such as `Exp3`, learns
    from (1 − r)/u in the same way. So the larger the cap, the more slowly it learns.

    With rejection (Li et al. 2011) a row counts only if the policy picks the logged action, and
    otherwise leaves its state and clock alone. On i.i.d. rows from a uniform logger, the rounds
    that survive are distributed as a live run.

    Args:
        key: A JAX random key.
        policy: Any with bandit feedback. Contexts that are numbers reach it as `round.advice`.
        log: The data.
        method: "importance_weighted" or "rejection".
        cap: For importance weighting. By default the log's largest 1/u, which is K if it is
            uniform. A lower cap undervalues rarely logged arms in learning, but not in the results.
        num_runs: The number of runs.
        num_records: After how many evenly spaced rows to record. By default, 100.
        record_at: The numbers of rows to record after instead. The last is added.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Raises:
        ValueError: For bad input, or a log that contradicts its propensities or is out of order.

    Warns:
        UserWarning: If the default cap is above 10K, or some arms were seldom or never logged.

    Example:
        >>> key, env = jax.random.key(0), jb.online.Bernoulli(rewards=[0.9, 0.1])
        >>> runs = jb.online.simulate(key, jb.online.Uniform(), env, horizon=9000, log=True)
        >>> log = jb.offline.Log.from_runs(runs)
        >>> played = jb.offline.replay(key, jb.online.UCB1(), log, method="rejection")
        >>> print(f"{played.rewards[0, -1] / played.rounds[0, -1]:.1f}")
        0.9
    """
    if is_transformed(key, policy):
        raise ValueError("replay cannot run under jit, vmap or grad: call it in a Python loop")
    checks.check_key(key)
    check_log(log)
    checks.check_choice("method", method, ("importance_weighted", "rejection"))
    rejects = method == "rejection"
    if rejects:
        _assumptions.check_uniform(log, "rejection")
        if cap is not None:
            raise ValueError("cap is for importance weighting, but method is 'rejection'")
    contexts = _numeric(log.contexts)
    policy = _read_policy(policy, log, contexts, rejects)
    num_runs = checks.whole_number("num_runs", num_runs, 1, 2**31 - 1)
    _require_memory(num_runs, count_records(len(log), num_records, record_at), log.num_arms)
    ledger = Ledger(log, rounds_to_record(len(log), num_records, record_at), num_runs, rejects)

    scales = 1.0 if rejects else _scaled_weights(log, cap)
    with enter_float64(log):
        check_logging(log, "adaptive")  # a learner depends on the order, whatever the logger
    rows = _rows(log, contexts, scales, getattr(policy, "weights_losses", False))
    width = max(num_runs * log.num_arms, sum(x[0].size for x in jax.tree.leaves(rows)))
    size = min(max(_CHUNK_CELLS // width, 1), _CHUNK_ROWS)
    padded_runs = num_runs + (-num_runs % 8 if num_runs > 4 else 0)  # whole vectors are faster
    replayer = Replayer.start(key, policy, log.num_arms, padded_runs, rejects, contexts)
    with loops.progress_bar(len(log) * num_runs, "replay", progress) as bar:
        for first in range(0, len(log), size):
            count = min(size, len(log) - first)
            replayer, arms = replayer.play(_chunk(rows, first, size), first, count)
            ledger.enter(first, np.asarray(arms)[:count, :num_runs])
            bar.update(count * num_runs)
    return ledger.result()


def _require_memory(num_runs: int, num_records: int, num_arms: int) -> None:
    memory.require(
        f"{num_runs:,} runs with {num_records:,} records and {num_arms:,} arms",
        "reduce num_runs or num_records",
        host=40 * num_runs * (num_records + num_arms) + 16 * num_records * num_arms,
    )


def _read_policy(policy: Any, log: Log, contexts: Any, rejects: bool) -> Any:
    _members.check_policy(policy)
    if policy.feedback != "bandit":
        raise ValueError(
            f"a log has bandit feedback, but {type(policy).__name__} needs {policy.feedback}"
        )
    rows_last = jax.tree.map(lambda x: np.moveaxis(x, 0, -1), contexts)
    try:
        _members.check_advice(policy, rows_last, log.num_arms)
    except ValueError:
        require_finite_contexts(contexts)  # whose error would name the row
        raise
    return _members.tuned(policy, max(len(log) // log.num_arms, 1) if rejects else len(log))


def _numeric(contexts: Any) -> Any:
    try:
        return jax.tree.map(
            lambda x: x if x.dtype.kind in "biuf" else checks.as_real("contexts", x), contexts
        )
    except ValueError:  # text, which most policies would ignore
        return None


def _scaled_weights(log: Log, cap: float | None) -> HostArray:
    rule = "propensities must be above 1e-100"
    require(log.propensities.astype(np.float64) > 1e-100, rule, log.propensities)
    weights = 1 / log.propensities.astype(np.float64)
    if _weights.fall_short(weights / log.num_arms):
        doubt = "The logger seldom or never played some arms, so the replay undervalues them."
        warnings.warn(doubt, stacklevel=3)
    if cap is None and weights.max() > 10 * log.num_arms:
        doubt = f"Row {weights.argmax()} has weight {weights.max():.3g}, which slows all learning"
        warnings.warn(f"{doubt}: consider cap=.", stacklevel=3)
    return np.minimum(weights / (weights.max() if cap is None else _weights.read_cap(cap)), 1)


def _rows(log: Log, contexts: Any, scales: HostArray | float, weights_losses: bool) -> Rows:
    rewards = log.rewards.astype(np.float64)
    hit = (1 - rewards) * scales if weights_losses else 1 - rewards * scales
    miss = np.full(len(log), not weights_losses, np.float32)
    return Rows(log.actions, hit.astype(np.float32), miss, contexts)


def _chunk(rows: Rows, first: int, size: int) -> Rows:
    """Returns `size` rows, the last repeated as needed, so that one compilation serves any log."""
    return jax.tree.map(lambda x: x.take(np.arange(first, first + size), 0, mode="clip"), rows)
