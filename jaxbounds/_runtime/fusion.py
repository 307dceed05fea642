"""Stops XLA on the CPU from repeating work, which it does in each use of a value that it fuses."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs.checks import is_traced
from jaxbounds._runtime import jaxprs

# Whether the trace is for the GPU kernel, which can index a run's rows and repeats no work.
FOR_KERNEL = jax.make_user_context(False)
_ROWS = {"slice", "unstack"}
_VIEWS = {*_ROWS, "reshape", "squeeze", "broadcast_in_dim", "convert_element_type"}
# Their outputs can be larger than an input whose entries they read only once.
_ASSEMBLERS = {"concatenate", "stack", "pad", "gather", "dynamic_slice", "dynamic_update_slice"}
_UNFUSED = {"cond", "while", "scan"}
_LEAST_COST = 3  # operations. Fewer are cheaper to repeat than to store.
_LEAST_COST_OF_ROWS = 200  # XLA writes this out for each row, and then no longer vectorises it.


def once[T](t: Array, compute: Callable[[], T]) -> T:
    """Returns `compute()`, kept apart from what uses it. The traced number t must be positive.

    XLA fuses across an optimisation barrier in JAX 0.10, but never across a conditional.
    """
    if FOR_KERNEL.value or not is_traced(t):
        return compute()
    traced = jax.jit(compute)  # so that Python runs it only once
    zeros = functools.partial(jax.tree.map, jnp.zeros_like, jax.eval_shape(traced))
    return lax.platform_dependent(cpu=lambda: lax.cond(t > 0, traced, zeros), default=traced)


def without_repeats[T](t: Array, compute: Callable[[], T]) -> T:
    """Returns `compute()`, in which each costly value that is broadcast is computed `once`.

    So a sum over the arms is not taken again for each arm that it divides.
    """
    if FOR_KERNEL.value or not is_traced(t):
        return compute()
    outputs: list[Any] = []

    def flat() -> list[Any]:
        leaves, structure = jax.tree.flatten(compute())
        outputs.extend((leaves, structure))
        return [x for x in leaves if is_traced(x)]

    program = jax.make_jaxpr(flat)()
    kept = _broadcast_values(program.jaxpr)

    def apply(equation: Any, inputs: list[Any]) -> list[Any]:
        compute = functools.partial(jaxprs.bind, equation, inputs)
        return once(t, compute) if equation.outvars and equation.outvars[0] in kept else compute()

    (leaves, structure), results = outputs, iter(jaxprs.evaluate(program, [], apply))
    return jax.tree.unflatten(structure, [next(results) if is_traced(x) else x for x in leaves])


def _broadcast_values(jaxpr: Any) -> set[Any]:
    """Returns the variables whose entries take some work, and are each read many times."""
    origins: dict[Any, Any] = {}
    costs: dict[Any, int] = {}
    kept = set()
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in _UNFUSED or not equation.outvars:
            continue
        inputs = [x for x in equation.invars if not jaxprs.is_literal(x)]
        output = equation.outvars[0]
        if name not in _ASSEMBLERS:
            spread = (origins.get(x, x) for x in inputs if x.aval.size < output.aval.size)
            kept |= {x for x in spread if costs.get(x, 0) >= _LEAST_COST}
        sources = [origins.get(x, x) for x in inputs]
        if name in _ROWS:
            kept |= {x for x in sources if costs.get(x, 0) >= _LEAST_COST_OF_ROWS}
        if name in _VIEWS and sources:
            origins |= dict.fromkeys(equation.outvars, sources[0])
        else:
            costs[output] = 1 + sum(costs.get(x, 0) for x in sources if x not in kept)
    return kept
