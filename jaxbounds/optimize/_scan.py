"""A scan that runs in chunks, so that it can show progress, stop on Ctrl-C and be resumed."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._runtime.devices import Devices
from jaxbounds._runtime.hosts import Hosts
from jaxbounds._runtime.loops import in_groups, paced, progress_bar
from jaxbounds._runtime.programs import REMEMBERED, Code
from jaxbounds._runtime.shardings import place, shardings_beside
from jaxbounds._storage.checkpoints import NOWHERE, Checkpoint

_STEPS_IN_UNISON = 16


class Scan[State]:
    """A `lax.scan` of `step(state, number, context)`, run in chunks unless it is being traced.

    A later run with the same shapes reuses the trace, and any scan with an equal trace the code.
    """

    def __init__(
        self,
        step: Callable[[State, Array, Any], tuple[State, Array]],
        length: int,
        progress: bool | None,
    ) -> None:
        self._step, self._length, self._progress = step, length, progress
        self._programs: dict[Any, tuple[Any, Any, Any]] = {}

    def __call__(
        self,
        initialise: Callable[[], State],
        context: Any,
        description: str,
        checkpoint: Checkpoint = NOWHERE,
    ) -> tuple[State, Array]:
        """Runs it. It makes the first state itself, so that no caller keeps a second copy."""
        state = initialise()
        inputs, structure = jax.tree.flatten((state, context))
        signature = structure, *map(jax.typeof, inputs)
        del inputs
        program, output, jitted = self._programs.get(signature) or self._trace(state, context)
        if is_transformed(state, context, program.consts):
            numbers = jnp.arange(self._length, dtype=jnp.int32)
            return lax.scan(lambda state, i: self._step(state, i, context), state, numbers)
        self._programs[signature] = program, output, jitted

        leaves, structure = jax.tree.flatten(state)
        del state
        for i in range(len(leaves)):  # they are donated, and may be shared with the caller
            leaves[i] = jnp.array(leaves[i]).block_until_ready()
        fixed = jax.tree.map(jnp.asarray, (program.consts, jax.tree.leaves(context)))
        carry = leaves, jnp.zeros((self._length, *output.shape), output.dtype)
        del leaves
        shardings = shardings_beside(carry, fixed)
        carry, done = checkpoint.restore((carry, np.int32(0))) or (carry, np.int32(0))
        on_cpu = Devices.default().backend.is_cpu
        if shardings is None:
            carry = jax.tree.map(jnp.array, carry) if done else carry
            advance = jitted(on_cpu, None)
        else:
            hosts = Hosts(list(shardings[1].mesh.devices.flat))
            hosts.require_same(lambda: {"num_steps": self._length})
            hosts.require_same_code("the objective or the optimizer", lambda: program)
            carry = jax.tree.map(place, carry, shardings)
            fixed = jax.tree.map(place, fixed, shardings_beside(fixed, carry))
            advance = jitted(on_cpu, tuple(jax.tree.leaves(shardings)))
        carry = advance(*fixed, carry, done, done)  # so that compiling sets no pace
        with progress_bar(self._length, description, self._progress) as bar:
            bar.update(int(done))
            for start, stop in self._chunks(int(done), carry[1].is_fully_addressable):
                carry = advance(*fixed, carry, np.int32(start), np.int32(stop))
                checkpoint.offer((jax.block_until_ready(carry), np.int32(stop)))
                bar.update(stop - start)
        return jax.tree.unflatten(structure, carry[0]), carry[1]

    def _chunks(self, done: int, alone: bool) -> Iterator[tuple[int, int]]:
        if alone:
            return paced(self._length, start=done)
        # Each host's clock would set another pace.
        return itertools.pairwise([*range(done, self._length, _STEPS_IN_UNISON), self._length])

    def _trace(self, state: State, context: Any) -> tuple[Any, Any, Any]:
        trace = jax.make_jaxpr(self._step, return_shape=True)
        program, (_, output) = trace(state, np.int32(0), context)
        return program, output, functools.partial(_chunk_runner, Code.of(program.jaxpr))


@functools.lru_cache(REMEMBERED)
def _chunk_runner(step: Code, on_cpu: bool, shardings: tuple[Any, ...] | None) -> Any:
    """Jits a chunk with the layout of its result fixed, as another would compile again."""

    # Arrays that `step` closes over become arguments: XLA is slow to compile large constants.
    def advance(constants: Any, context: Any, carry: Any, start: Array, stop: Array) -> Any:
        def body(i: Array, carry: Any) -> Any:
            *new, value = jax.core.eval_jaxpr(step.jaxpr, constants, *carry[0], i, *context)
            return new, carry[1].at[i].set(value)

        return (lax.fori_loop if on_cpu else in_groups)(start, stop, body, carry)

    if shardings is None:
        return jax.jit(advance, donate_argnums=2)
    return jax.jit(advance, donate_argnums=2, out_shardings=(list(shardings[:-1]), shardings[-1]))
