"""Splits a traced round into what is constant, what changes in one row, and the rest."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxbounds._runtime import jaxprs
from jaxbounds.online._kernel import operations, primitives

# These cost the kernel nothing, whereas their results would take memory or registers.
_NEVER_STORED = {"broadcast_in_dim", "iota"}
_KERNEL_ONLY = {"platform_index", *primitives.NAMES}
# A value is cached if it takes one of these. Otherwise it is as cheap to recompute as to load.
_COSTLY = {"div", "sqrt", "rsqrt", "exp", "exp2", "log", "log2", "log1p", "expm1", "pow"}


class Program(NamedTuple):
    """The parts of a jaxpr that `jaxprs.evaluate` reads."""

    invars: list[Any]
    eqns: list[Any]
    outvars: list[Any]
    constvars: Sequence[Any] = ()

    @classmethod
    def from_outputs(cls, invars: list[Any], equations: Sequence[Any], outvars: Any) -> "Program":
        """Keeps only the equations that compute `outvars` from `invars`."""
        available, needed, kept = set(invars), set(_filter_variables(outvars)), []
        for equation in reversed(equations):
            if any(x in needed and x not in available for x in equation.outvars):
                kept.append(equation)
                needed.update(_filter_variables(equation.invars))
        return cls(invars, kept[::-1], list(outvars))

    def find_used_variables(self) -> set[Any]:
        """Returns the variables that an equation reads or that the program returns."""
        operands = itertools.chain(*(equation.invars for equation in self.eqns), self.outvars)
        return set(_filter_variables(operands))


def hoist_constants(traced: Any) -> tuple[Program, list[Any]]:
    """Computes what is the same in every run and round, outside the kernel.

    Returns:
        The rest of the program, and the computed values, which are its first inputs.
    """
    jaxpr = traced.jaxpr
    values = dict(zip(jaxpr.constvars, traced.consts, strict=True))
    stored = list(values)
    for equation in jaxpr.eqns:
        is_constant = all(x in values for x in _filter_variables(equation.invars))
        if is_constant and equation.primitive.name not in _KERNEL_ONLY:
            inputs = [x.val if jaxprs.is_literal(x) else values[x] for x in equation.invars]
            with jax.ensure_compile_time_eval():
                values |= zip(equation.outvars, jaxprs.bind(equation, inputs), strict=True)
            if equation.primitive.name not in _NEVER_STORED:
                stored += equation.outvars
    program = Program.from_outputs([*stored, *jaxpr.invars], jaxpr.eqns, jaxpr.outvars)
    used = program.find_used_variables()
    constants = [x for x in stored if x in used]
    return program._replace(invars=[*constants, *jaxpr.invars]), [values[x] for x in constants]


def is_updated_in_place(program: Program, variable: Any, result: Any) -> bool:
    """Returns whether `result` is `variable` after any number of scatters."""
    scatters = (x for x in program.eqns if x.primitive.name in operations.SCATTERS)
    operands = {equation.outvars[0]: equation.invars[0] for equation in scatters}
    while not jaxprs.is_literal(result) and result in operands:
        result = operands[result]
    return result is variable


def extract_row_caches(
    program: Program, constants: Collection[Any], tables: Collection[Any]
) -> tuple[Program, Program]:
    """Separates the costly values that depend entry by entry on `tables` and `constants` alone.

    A round writes few entries of a table, so only those entries of such a value change.

    Returns:
        A program that computes the cached values from the inputs of `program`, and `program` with
        those values as its last inputs.
    """
    is_costly = dict.fromkeys(tables, False)
    invariant, used_elsewhere = set(constants), list(_filter_variables(program.outvars))
    for equation in program.eqns:
        name, operands = equation.primitive.name, list(_filter_variables(equation.invars))
        varying = [x for x in operands if x not in invariant]
        if not varying and name in _NEVER_STORED:
            invariant.update(equation.outvars)
        elif name in operations.ELEMENTWISE and _is_entrywise(equation, varying, is_costly):
            is_conversion = name == "convert_element_type" and _is_conversion_to_float(equation)
            is_costly[equation.outvars[0]] = (
                name in _COSTLY or is_conversion or any(is_costly[x] for x in varying)
            )
        else:
            used_elsewhere += varying
    cached = [x for x in dict.fromkeys(used_elsewhere) if is_costly.get(x)]
    return (
        Program.from_outputs(program.invars, program.eqns, cached),
        Program.from_outputs([*program.invars, *cached], program.eqns, program.outvars),
    )


def _is_entrywise(equation: Any, operands: Sequence[Any], sources: Collection[Any]) -> bool:
    shape = equation.outvars[0].aval.shape
    return bool(operands) and all(x in sources and x.aval.shape == shape for x in operands)


def _is_conversion_to_float(equation: Any) -> bool:
    dtypes = equation.invars[0].aval.dtype, equation.outvars[0].aval.dtype
    return [bool(jnp.issubdtype(x, jnp.floating)) for x in dtypes] == [False, True]


def _filter_variables(operands: Iterable[Any]) -> Iterable[Any]:
    return (x for x in operands if not jaxprs.is_literal(x))
