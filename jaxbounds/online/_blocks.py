"""Plays rollouts as blocks spread over cores, devices and hosts, or as one loop when traced."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.tracing import forbid_derivative, is_transformed
from jaxbounds._numerics.floats import is_floating
from jaxbounds._runtime import loops, workers
from jaxbounds._runtime.devices import Devices
from jaxbounds._runtime.fingerprints import Settings
from jaxbounds._runtime.hosts import Hosts
from jaxbounds._storage.archives import PathLike
from jaxbounds._storage.checkpoints import NOWHERE, Checkpoint
from jaxbounds.online import _tiling
from jaxbounds.online._assembly import DeviceResults, HostResults
from jaxbounds.online._rollout import Block, Outcome, Rollout

_LEAST_STEPS = 2**24  # for each device
# The size of the first launch, in numbers of state times rounds, and its limit in rounds. It takes
# some tens of milliseconds on an accelerator. Later launches are sized by their measured time.
_FIRST_LAUNCH = {"cpu": (2**24, 2**21), "accelerator": (2**32, 2**11), "kernel": (2**38, 2**17)}
_MIN_FIRST_ROUNDS = 16
_NO_DERIVATIVE = (
    "a simulation cannot be differentiated in the parameters of policy or env, because its choices "
    "are discrete: compare parameter values with sweep, or pass them through jax.lax.stop_gradient"
)
_OWN_STREAMS = "a stream for each env"  # a setting of checkpoints


def play(
    rollouts: list[Rollout],
    kernel_errors: list[str | None],
    num_runs: int,
    devices: Devices,
    settings: Settings,
    path: PathLike | None,
    progress: bool | None,
) -> list[Outcome]:
    """Plays one rollout after another. Hosts and the checkpoint must agree on the `settings`.

    Broken rules and `kernel_errors` raise an error, or give NaN and −1 when traced.
    """
    with devices.platform():
        hosts, traced = devices.for_call(settings).hosts, is_transformed(rollouts)
        if not traced:
            hosts.require_same_code("policy or env", lambda: _trace(rollouts))
        checkpoint = NOWHERE
        if path is not None:
            checkpoint, rollouts = _open(path, rollouts, hosts, settings)
        results = []
        with checkpoint.running():
            for i, (rollout, error) in enumerate(zip(rollouts, kernel_errors, strict=True)):
                if error and not traced:
                    raise RuntimeError(error)
                outcome = None
                if not traced:
                    outcome = _in_blocks(rollout, num_runs, devices, checkpoint[i], progress)
                if outcome is None:
                    forbid_derivative(_NO_DERIVATIVE, functools.partial(_trace_one_run, rollout))
                    outcome = _masked(rollout.run(num_runs, devices.when_traced()), not error)
                else:
                    _require_valid(outcome)
                results.append(outcome)
        return results


def _trace(rollouts: list[Rollout]) -> Any:
    return jax.make_jaxpr(lambda games: [_trace_one_run(x) for x in games])(rollouts)


def _trace_one_run(rollout: Rollout) -> Outcome:
    """Uses XLA's loop even for the kernel, so that either can resume the other's checkpoint."""
    return dataclasses.replace(rollout, fused=False).run(1, Devices.default())


def _open(
    path: PathLike, rollouts: list[Rollout], hosts: Hosts, settings: Settings
) -> tuple[Checkpoint, list[Rollout]]:
    """Returns the checkpoint, and the rollouts with the random streams that it began with."""
    if is_transformed(rollouts, _trace(rollouts).consts):
        raise ValueError("checkpoint cannot be used under jit, vmap or grad: use sweep outside")
    checkpoint = Checkpoint.open(path, hosts, shared=False)
    if checkpoint.predates(_OWN_STREAMS):
        rollouts = [dataclasses.replace(x, root=settings["key"]) for x in rollouts]
    else:
        settings = {**settings, _OWN_STREAMS: True}
    with hosts.together():
        alone = "identify" if rollouts[0].rules.stops else "simulate"
        call = {"function": "sweep" if rollouts[0].grid else alone, "layout": str(hosts)}
        checkpoint.require(lambda: call | settings)
        checkpoint.require_code("policy or env", lambda: _trace(rollouts), settings)
    with hosts.together():
        checkpoint.create()
    return checkpoint, rollouts


def _in_blocks(
    rollout: Rollout, num_runs: int, devices: Devices, checkpoint: Checkpoint, progress: bool | None
) -> Outcome | None:
    """Returns the results, or None if the policy or the environment turns out to be traced."""
    whole, horizon = (*rollout.grid, num_runs), int(np.asarray(rollout.rounds)[-1])
    devices = devices.enough_for(horizon * math.prod(whole), _LEAST_STEPS)
    hosts, longest = devices.hosts, int(np.argmax(whole))
    share = [hosts.share(n) if axis == longest else range(n) for axis, n in enumerate(whole)]

    def run(number: int, rollout: Rollout, report: workers.Report) -> None:
        slot, region = checkpoint[f"block {number}"], regions[number]
        corner, run_count = tuple(x.start for x in region), _count_runs(region)
        tile = _tiling.tile(rollout, corner, shape)
        block, done = tile.start(corner[-1], shape[-1]), 0
        if (stored := slot.restore(block)) is not None:
            block, done = jax.tree.map(jnp.array, stored), int(stored.t)
            report(run_count * done)
        for start, stop in loops.paced(horizon, _count_first_rounds(tile, block), done):
            block = jax.block_until_ready(tile.advance(block, stop))
            slot.offer(block)
            report(run_count * max(int(block.t) - start, 0))
        outcome = jax.block_until_ready(tile.finish(block))
        with checkpoint.editing():
            results.write(region, outcome)
            finished[number] = True
            slot.clear()

    with hosts.together():
        extent = tuple(max(len(axis), 1) for axis in share)
        chosen = np.array(_tiling.block_shape(rollout, extent, devices.num_workers))
        checkpoint["block shape"].track(chosen)  # other devices must resume the same blocks
        shape = tuple(chosen.tolist())
        regions = _tiling.regions(share, shape)
        first_tile = _tiling.tile(devices.on_first(rollout), (0, 0), shape)
        if (types := _prepare_block(first_tile, shape[-1], len(regions) > 1)) is None:
            return None
        results: DeviceResults | HostResults = DeviceResults(whole)
        if checkpoint.is_active or len(hosts) > 1:
            results = HostResults(whole, types, hosts, longest)
            checkpoint["results"].track(results.view([slice(x.start, x.stop) for x in share]))
        checkpoint["finished"].track(finished := np.zeros(len(regions), bool))
        pending = np.flatnonzero(~finished).tolist()
        steps = horizon * sum(_count_runs(regions[i]) for i in pending)
        total, name = (None, "identify") if rollout.rules.stops else (steps, "simulate")
        with loops.progress_bar(total, name, progress) as bar:
            devices.map(run, pending, rollout, bar.update)
    return results.collect()


def _count_runs(region: tuple[slice, ...]) -> int:
    return math.prod(x.stop - x.start for x in region)


def _count_first_rounds(tile: Rollout, block: Block) -> int:
    kind = "cpu" if tile.backend.is_cpu else "kernel" if tile.fused else "accelerator"
    work, max_rounds = _FIRST_LAUNCH[kind]
    state_size = sum(x.size for x in jax.tree.leaves((block.play.policy_state, block.play.counts)))
    return min(max(work // state_size, _MIN_FIRST_ROUNDS), max_rounds)


def _prepare_block(tile: Rollout, size: int, has_several_blocks: bool) -> Outcome | None:
    """Returns the types of a block's results, or None if it would be traced."""
    block = Rollout.start.eval_shape(tile, 0, size)
    if tile.closes_over_tracers(block):
        return None
    if has_several_blocks:  # otherwise each thread would compile for itself
        tile.finish(tile.advance(tile.start(0, size), 0))
    return Rollout.finish.eval_shape(tile, block)


def _require_valid(outcome: Outcome) -> None:
    flags = outcome.parameters_valid, outcome.arms_valid, outcome.losses_valid
    parameters_valid, arms_valid, losses_valid = _reduce_flags(flags).tolist()
    if not parameters_valid:
        raise ValueError("policy and env must hold no NaN, but do")
    if arms_valid and losses_valid:
        return
    valid = outcome.arms_valid
    rule = f"policy must choose arms from 0 to {outcome.counts.shape[-1] - 1}"
    if arms_valid:
        valid = outcome.losses_valid
        rule = "env must give losses in [0, 1], or finite ones if it has_own_scale"
    hint = "" if arms_valid else " (a policy that ranks arms chooses −1 if a score or index is NaN)"
    raise ValueError(f"{rule}, but did not in run {valid.argmin() % valid.shape[-1]}{hint}")


@jax.jit
def _reduce_flags(flags: tuple[jax.Array, ...]) -> jax.Array:
    return jnp.stack([x.all() for x in flags])


def _masked(outcome: Outcome, trusted: bool) -> Outcome:
    valid = trusted & outcome.parameters_valid & outcome.arms_valid & outcome.losses_valid

    def mask(x: jax.Array) -> jax.Array:
        kept = valid.reshape(valid.shape + (1,) * (x.ndim - valid.ndim))
        if is_floating(x):
            return checks.nan_unless(kept, x)
        return x & kept if x.dtype == bool else jnp.where(kept, x, -1)

    names = "pseudo_regret", "regret", "counts", "log", "findings"
    return outcome._replace(**{name: jax.tree.map(mask, getattr(outcome, name)) for name in names})
