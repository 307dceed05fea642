"""Reuses compiled code for users' functions, which may have changed since their last call.

Each call traces them again, and only a trace that is equal to an earlier one shares its code.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax

from jaxbounds._inputs.checks import is_traced
from jaxbounds._runtime.jaxpr_hash import JaxprHash, hash_equations

REMEMBERED = 32


@dataclasses.dataclass(frozen=True)
class Code:
    """A jaxpr, equal to any other that computes the same. It must not be differentiated."""

    jaxpr_hash: JaxprHash
    jaxpr: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, jaxpr: Any) -> "Code":
        """Reads a jaxpr that has no constants of its own."""
        return cls(hash_equations(jaxpr), jaxpr)


class Program(NamedTuple):
    """A traced `call(constants, *inputs)`, since XLA is slow to compile large constants."""

    call: Callable[..., Any]
    constants: list[Any]
    outputs: Any
    jaxpr: Any

    @classmethod
    def trace(cls, function: Callable[..., Any], *inputs: Any, **options: Any) -> "Program":
        """Traces it now, and compiles at the first call unless an equal program has.

        The `options` are for the compiler.
        """
        # JAX would reuse its trace of a function that it has seen.
        closed, outputs = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*inputs)
        run, structure = _jitted(Code.of(closed.jaxpr), **options), jax.tree.structure(outputs)

        def call(constants: list[Any], *inputs: Any) -> Any:
            return jax.tree.unflatten(structure, run(constants, *jax.tree.leaves(inputs)))

        return cls(call, list(closed.consts), outputs, closed)


def jit_afresh(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the like of a new `jax.jit(function)`, which compiles only if the trace is new."""
    programs: dict[Hashable, Program] = {}

    def call(*inputs: Any) -> Any:
        if is_traced(inputs):
            return function(*inputs)
        leaves, structure = jax.tree.flatten(inputs)
        if (signature := (structure, *map(jax.typeof, leaves))) not in programs:
            program = Program.trace(function, *inputs)
            programs[signature] = program._replace(constants=list(map(_free, program.constants)))
        return programs[signature].call(programs[signature].constants, *inputs)

    return call


def _free(constant: Any) -> Any:
    """Returns an array that follows the inputs to any device."""
    return jax.device_put(
        jax.device_get(constant) if getattr(constant, "committed", False) else constant
    )


@functools.lru_cache(REMEMBERED)
def _jitted(code: Code, **options: Any) -> Callable[..., Any]:
    def program(constants: list[Any], *inputs: Any) -> Any:
        return jax.core.eval_jaxpr(code.jaxpr, constants, *inputs)

    return jax.jit(program, compiler_options=options or None)
