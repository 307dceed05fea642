"""Evaluates traced programs one equation at a time, so that each can be rewritten."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

Apply = Callable[[Any, list[Any]], Sequence[Any]]


def bind(equation: Any, inputs: list[Any]) -> list[Any]:
    """Returns the outputs of an equation as it stands."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def is_literal(variable: Any) -> bool:
    """Returns whether an input of an equation is a number written into the program."""
    return hasattr(variable, "val")


def evaluate(
    program: Any,
    inputs: Sequence[Any],
    apply: Apply,
    constant: Callable[[Any, Any], Any] = lambda value, dtype: value,
) -> list[Any]:
    """Returns the outputs of a jaxpr, with `apply(equation, inputs)` in place of each equation."""
    jaxpr = getattr(program, "jaxpr", program)
    constants = zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True)
    values = {name: constant(value, name.aval.dtype) for name, value in constants}
    values |= zip(jaxpr.invars, inputs, strict=True)

    def read(name: Any) -> Any:
        return constant(name.val, name.aval.dtype) if is_literal(name) else values[name]

    for equation in jaxpr.eqns:
        outputs = apply(equation, list(map(read, equation.invars)))
        values |= zip(equation.outvars, outputs, strict=True)
    return list(map(read, jaxpr.outvars))


def trace_flat(function: Callable[..., Any], *inputs: Any) -> Any:
    """Returns a function's jaxpr, with the jitted functions that it calls written out in it."""

    def inline(equation: Any, inputs: list[Any]) -> list[Any]:
        if equation.primitive.name == "jit":
            return evaluate(equation.params["jaxpr"], inputs, inline)
        return bind(equation, inputs)

    traced = jax.make_jaxpr(function)(*inputs)
    # The `lojax` form has no operations that JAX would expand only as it lowers them.
    run = jax.jit(lambda constants, *x: jax.core.eval_jaxpr(traced.jaxpr, constants, *x))
    nested = run.trace(traced.consts, *jax.tree.leaves(inputs)).lojax.jaxpr

    def flat(*x: Any) -> list[Any]:
        return evaluate(nested, [*traced.consts, *jax.tree.leaves(x)], inline)

    return jax.make_jaxpr(flat)(*inputs)
