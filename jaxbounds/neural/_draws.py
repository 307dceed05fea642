"""A posterior's losses, estimated with a fresh network for every example in every pass."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.pytrees import floating_part
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import HostArray
from jaxbounds._runtime import loops, workers
from jaxbounds._runtime.devices import Devices
from jaxbounds._runtime.programs import jit_afresh
from jaxbounds._runtime.shardings import place_with
from jaxbounds._storage.checkpoints import NOWHERE, Checkpoint
from jaxbounds.gaussian import Gaussian
from jaxbounds.neural._examples import Examples
from jaxbounds.neural._mlp import MLP
from jaxbounds.neural._task import Task
from jaxbounds.pacbayes._excess import Losses, scaling_error

_MAX_ROWS, _NORMALS_AT_A_TIME = 256, 2**21  # in a block, which has a key of its own
_MAX_BLOCKS, _ACCELERATOR_NORMALS = 64, 2**26  # in a call
_LEAST_NORMALS = 2**25  # for each device
_PASSES_AT_A_TIME = 64  # few enough to add up in float32
_DEFAULT_NORMALS, _MAX_DEFAULT_PASSES = 2**29, 64


class _Sums(NamedTuple):
    """For each group of rows: their losses so far, over how many passes, and the rounding error."""

    totals: HostArray
    passes: HostArray
    errors: HostArray

    def record(self, group: int, totals: HostArray, passes: int, error: float) -> None:
        self.passes[group] = 0  # so that a change cut short by Ctrl-C counts no draw twice
        self.totals[group], self.errors[group] = totals, error
        self.passes[group] = passes


class Estimator:
    """Compiles once, for any posterior of the task and any number of examples."""

    def __init__(
        self, task: Task, num_draws: int | None, devices: Devices, progress: bool | None
    ) -> None:
        self._task, self._devices, self._progress = task, devices, progress
        self._num_draws = None
        if num_draws is not None:
            self._num_draws = checks.whole_number("num_draws", num_draws, 1, 2**40)
        self._rows = _block_rows(task)
        activation = getattr(task.model, "activation", None)
        from_jax = str(getattr(activation, "__module__", "")).startswith("jax.")
        if task.draws_outputs and task.loss is None and from_jax:
            self._total: Callable[..., Any] = functools.partial(_total_errors, task.model)
        else:  # a user's code may have changed since any earlier call, so it is traced afresh
            self._total = jit_afresh(functools.partial(_in_blocks, task))

    def num_passes(self, n: int) -> int:
        """Returns how often to go over n examples. It depends on no value in them."""
        if self._num_draws is not None:
            return math.ceil(self._num_draws / n)
        affordable = _DEFAULT_NORMALS // (n * self._task.normals_per_draw)
        return min(max(affordable, 1), _MAX_DEFAULT_PASSES)

    def losses(
        self,
        key: Array,
        posterior: Any,
        examples: Examples,
        description: str,
        checkpoint: Checkpoint = NOWHERE,
        most_passes: float = math.inf,
    ) -> Losses:
        """Returns each example's mean loss, over `num_passes` networks of its own."""
        passes = int(min(self.num_passes(examples.size), most_passes))
        return self._average(key, posterior, examples, passes, description, checkpoint)

    def rough_risk(self, key: Array, posterior: Gaussian, examples: Examples) -> float:
        """Estimates the scaled risk from a few examples, to tell whether the training works."""
        few = examples.take(slice(_MAX_ROWS))
        losses = self._average(key, posterior, few, math.ceil(_MAX_ROWS / few.size), "")
        return float(losses.values.mean())

    def trace(self, key: Array, examples: Examples) -> Any:
        """Returns the jaxpr of one block's losses."""
        arrays = floating_part(self._task.template)[0]
        block = place_with(examples.take(slice(self._rows)), (key, arrays)).padded(self._rows)
        return jax.make_jaxpr(self._total)(key, arrays, block, np.zeros(3, np.uint32))

    def _average(
        self,
        key: Array,
        posterior: Any,
        examples: Examples,
        passes: int,
        description: str,
        checkpoint: Checkpoint = NOWHERE,
    ) -> Losses:
        arrays, num_draws = floating_part(posterior)[0], passes * examples.size
        devices = self._devices.enough_for(num_draws * self._task.normals_per_draw, _LEAST_NORMALS)
        devices.for_call({"key": key, "posterior": arrays, "data": examples, "num_draws": passes})
        devices.hosts.require_same_code("model, loss or range", lambda: self.trace(key, examples))
        width = np.array(self._width(examples.size, devices))
        checkpoint["width"].track(width)  # other devices must resume the same groups
        count = math.ceil(examples.size / width)
        sums = _Sums(np.zeros((count, width)), np.zeros(count, np.int64), np.zeros(count))
        checkpoint["sums"].track(sums)

        def work(group: int, copy: tuple[Array, Any], report: workers.Report) -> None:
            start, done = group * int(width), int(sums.passes[group])
            rows = place_with(examples.take(slice(start, start + int(width))), copy)
            padded = rows.padded(int(width))
            totals = sums.totals[group].copy() if done else np.zeros(width)
            report(rows.size * done)
            for first in range(done, passes, _PASSES_AT_A_TIME):
                stop = min(first + _PASSES_AT_A_TIME, passes)
                places = np.array([start // self._rows, first, stop], np.uint32)
                total, offenders = map(np.asarray, self._total(*copy, padded, places))
                self._task.check_losses(offenders[: rows.size])
                totals += total
                with checkpoint.editing():
                    sums.record(group, totals, stop, self._rounding(total, passes))
                report(rows.size * (stop - first))

        hosts, show = devices.hosts, self._progress if description else False
        bar = loops.progress_bar(num_draws // len(hosts), description, show)
        with hosts.together(), devices.platform(), bar:
            devices.map(work, hosts.share(count), (key, arrays), bar.update)
        with checkpoint.editing():
            for array in sums.totals, sums.errors, sums.passes:
                hosts.complete(array)
        values = sums.totals.reshape(-1)[: examples.size] / passes
        return Losses(values, float(sums.errors.max()), num_draws)

    def _width(self, n: int, devices: Devices) -> int:
        """Returns the rows in a call: a block on the CPU, and enough to fill an accelerator."""
        if devices.backend.is_cpu:
            return self._rows
        affordable = _ACCELERATOR_NORMALS // (self._rows * self._task.normals_per_draw)
        wanted = 2 ** (math.ceil(n / (self._rows * len(devices))) - 1).bit_length()
        return self._rows * max(min(wanted, affordable, _MAX_BLOCKS), 1)

    def _rounding(self, total: HostArray, passes: int) -> float:
        summing = passes * math.ulp(1) + _PASSES_AT_A_TIME * float(np.finfo(total.dtype).eps)
        return summing + 2 * scaling_error(total, self._task.range)


def _block_rows(task: Task) -> int:
    return min(max(_NORMALS_AT_A_TIME // task.normals_per_draw, 1), _MAX_ROWS)


def _in_blocks(
    task: Task, key: Array, arrays: Any, rows: Examples, places: Array
) -> tuple[Array, Array]:
    """Returns each row's sum on the scale [0, 1], and any loss that it had out of range.

    `places` holds the number of the first block, and the first and the end of the passes.
    """

    def total(number: Array, block: Examples) -> tuple[Array, Array]:
        return _total_loss(task, jax.random.fold_in(key, number), arrays, block, places)

    if (count := rows.size // _block_rows(task)) == 1:
        return total(places[0], rows)
    blocks = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), rows)
    totals, offenders = jax.vmap(total)(places[0] + jnp.arange(count, dtype=jnp.uint32), blocks)
    return totals.reshape(-1), offenders.reshape(-1)


def _total_loss(
    task: Task, key: Array, arrays: Any, block: Examples, places: Array
) -> tuple[Array, Array]:
    (low, high), y = task.range, jnp.asarray(block.y)
    with jax.default_matmul_precision("highest"):
        sample = task.sampler(floating_part(task.template)[1](arrays), jnp.asarray(block.x))

        def losses(number: Array) -> Array:
            return task.losses(sample(jax.random.fold_in(key, number)), y)

        def add(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            loss = losses(number)
            total = carry[0] + jnp.clip((loss - low) / (high - low), 0, 1)
            return total, jnp.where((low <= loss) & (loss <= high), carry[1], loss)

        zeros = jnp.zeros_like(jax.eval_shape(losses, places[1]))
        return lax.fori_loop(places[1], places[2], add, (zeros, zeros + low))


@bounded_jit
def _total_errors(
    model: MLP, key: Array, posterior: Gaussian, block: Examples, places: Array
) -> tuple[Array, Array]:
    return _in_blocks(Task(model, None, (0, 1), posterior), key, posterior, block, places)
