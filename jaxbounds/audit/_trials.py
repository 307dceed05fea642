"""Draws and judges simulated samples, a block at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._runtime import workers
from jaxbounds._runtime.backend import ONE_CORE
from jaxbounds._runtime.devices import Devices
from jaxbounds._runtime.fusion import once
from jaxbounds._runtime.loops import progress_bar
from jaxbounds._runtime.programs import Program
from jaxbounds._runtime.unrolled_keys import unrolled
from jaxbounds.audit._claims import Claims, Reading
from jaxbounds.audit._subject import NUM_PROBES, Subject

Draw = Callable[[Array], Array]
_BLOCKS_IN_A_CALL = 32  # on the CPU, where a block fits the cache and is as brief as a dispatch
_LEAST_CALLS = 16  # so that the cores have about equal shares


class _Tally(NamedTuple):
    failures: Numeric
    slack: Numeric
    undefined: Numeric  # for each trial


class _Constants(NamedTuple):
    """The constants of both programs. `origin` is a 0 that keeps the work on their device."""

    origin: Numeric
    drawing: list[Any]
    judging: list[Any]


@dataclasses.dataclass(frozen=True)
class Trials:
    """`total` samples, in blocks of `size` that are named by their first trial."""

    subject: Subject
    draw: Draw
    truth: Numeric
    total: int
    size: int
    devices: Devices

    def run(self, key: Array, progress: bool | None) -> tuple[Numeric, Numeric, Reading]:
        """Returns the number of failures, the mean slack, and how the bound was read."""
        drawing, drawing_key = self._trace_drawing(key)
        offsets = self.size * np.arange(self._blocks_in_a_call, dtype=np.int32)

        def judge_blocks(origin: Array, start: Array) -> tuple[_Tally, Claims]:
            return lax.map(lambda x: self._judge(drawing_key, x), origin + start + offsets)

        try:
            judging = self._trace(judge_blocks, np.int32(0), 0)
        except Exception:  # a Python loop may yet run it
            if is_transformed(key, self.truth, drawing.constants):
                raise
            return self._dispatch(key, drawing, None, progress)
        if not is_transformed(key, self.truth, drawing.constants, judging.constants):
            return self._dispatch(key, drawing, judging, progress)
        starts, devices = jnp.arange(0, self.total, self.size, jnp.int32), self.devices
        tally = lax.map(lambda x: self._judge(key, x, devices.when_traced().split)[0], starts)
        return tally.failures.sum(), tally.slack.sum() / self.total, judging.outputs[1].reading

    @property
    def _blocks_in_a_call(self) -> int:
        count = math.ceil(self.total / self.size)
        calls = math.ceil(count / _BLOCKS_IN_A_CALL) if self.devices.backend.is_cpu else count
        return math.ceil(count / self.devices.padded(max(calls, _LEAST_CALLS)))

    def _dispatch(
        self, key: Array, drawing: Program, judging: Program | None, progress: bool | None
    ) -> tuple[int, float, Reading]:
        """Runs the blocks from the host, each process taking a share of them."""
        hosts = self.devices.hosts
        setting = {"num_trials": self.total, "n": drawing.outputs.shape[-1], "truth": self.truth}
        hosts.require_same(lambda: setting | {"key": key} | self.subject.bound.keywords)
        hosts.require_same_code("draw or bound", lambda: [x.jaxpr for x in (drawing, judging) if x])
        constants = _Constants(np.int32(0), drawing.constants, judging.constants if judging else [])
        constants = jax.device_put(constants)

        def draw(copy: _Constants, start: int) -> HostArray:
            return np.asarray(drawing.call(copy.drawing, copy.origin, start))

        def tally(copy: _Constants, start: int) -> _Tally:
            if judging:
                return judging.call(copy.judging, copy.origin, start)[0]
            claims = self.subject.host_claims(self.subject.argument(np, draw(copy, start)))
            return self._tally(np, start, claims)

        def work(starts: range, copy: _Constants, report: workers.Report) -> HostArray:
            sums = np.zeros(2)
            for start in starts:
                sums += self._checked(tally(copy, start), start, functools.partial(draw, copy))
                report(min(stride, self.total - start))
            return sums

        with hosts.together():
            first = self.devices.on_first(constants)
            judging, reading = self._choose_judge(judging, first, lambda: draw(first, 0))
            # A user's Python may not be safe in two threads.
            num_workers = self.devices.num_workers if judging else 1
            stride = self.size * (self._blocks_in_a_call if judging else 1)
            starts = range(0, self.total, stride)
            share = hosts.share(len(starts))
            ours = starts[share.start : share.stop]
            shares = [ours[i::num_workers] for i in range(min(num_workers, len(ours)))]
            with progress_bar(self.total // len(hosts), "audit", progress) as bar:
                totals = sum(self.devices.map(work, shares, constants, bar.update), np.zeros(2))
        count, slack = hosts.sum(totals)
        return int(count), float(slack) / self.total, reading

    def _choose_judge(
        self, judging: Program | None, constants: _Constants, draw: Callable[[], HostArray]
    ) -> tuple[Program | None, Reading]:
        """Returns the program, or None if the bound must be called in a Python loop."""
        if judging and self.subject.built_in:
            return judging, judging.outputs[1].reading
        probes = self.subject.argument(np, draw()[:NUM_PROBES])

        def traced(program: Program) -> Claims:
            claims = jax.device_get(program.call(constants.judging, constants.origin, 0)[1])
            return jax.tree.map(lambda x: x[0], claims)

        if judging and self.subject.prefers_jax(probes, functools.partial(traced, judging)):
            return judging, judging.outputs[1].reading
        return None, self.subject.host_claims(probes).reading

    def _checked(
        self, tally: _Tally, start: int, draw: Callable[[int], HostArray]
    ) -> tuple[float, float]:
        """Returns the failures and the slack of the blocks from `start`, unless a claim is NaN."""
        failures, slack, undefined = jax.device_get(tally)
        if undefined.any():
            block, row = divmod(int(undefined.argmax()), self.size)
            sample = jnp.asarray(draw(start + block * self.size)[row])
            self.subject.refuse_nan(np.asarray(self.subject.argument(jnp, sample)))
        return failures.sum(), slack.sum(dtype=np.float64)

    def _trace(self, function: Callable[..., Any], *inputs: Any) -> Program:
        return Program.trace(function, *inputs, **(ONE_CORE if self.devices.backend.is_cpu else {}))

    def _trace_drawing(self, key: Array) -> tuple[Program, Array]:
        """Returns the program, and the form of the key that it uses."""

        def trace(key: Array) -> tuple[Program, Array]:
            return self._trace(lambda a, b: self._samples(key, a + b), np.int32(0), 0), key

        try:
            return trace(unrolled(key) if self.devices.backend.is_cpu else key)
        except NotImplementedError:  # `jax.random.poisson` takes only JAX's own keys
            return trace(key)

    def _samples(self, key: Array, start: Numeric) -> Array:
        def one(trial: Array) -> Array:
            return self.draw(jax.random.fold_in(key, trial))

        return jax.vmap(one)(start + jnp.arange(self.size, dtype=jnp.int32))

    def _judge(
        self, key: Array, start: Array, place: Callable[[Array], Array] = lambda x: x
    ) -> tuple[_Tally, Claims]:
        """Returns the totals of a block, and the claims on its first few samples."""
        samples = once(start + 1, lambda: place(self._samples(key, start)))
        claims = self.subject.claims(self.subject.argument(jnp, samples))
        return self._tally(jnp, start, claims), jax.tree.map(lambda x: x[:NUM_PROBES], claims)

    def _tally(self, xp: Any, start: Numeric, claims: Claims) -> _Tally:
        fails, slack = claims.judge(xp, self.truth[None])
        real = start + xp.arange(self.size, dtype=np.int32) < self.total
        total_slack = xp.where(real, slack[0], 0).sum()
        return _Tally((fails[0] & real).sum(), total_slack, claims.undefined & real)
