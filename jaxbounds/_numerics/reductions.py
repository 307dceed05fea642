"""Reductions of large arrays in one pass, without a widened copy of the input."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._numerics.arrays import uses_numpy, xp
from jaxbounds._numerics.floats import DType, Numeric

_OPERATIONS = {"sum": jax.lax.add, "min": jax.lax.min, "max": jax.lax.max}


def reduce_together(operands: Sequence[tuple[str, Numeric]], axis: int = -1) -> list[Numeric]:
    """Applies "sum", "min" or "max" to JAX arrays of one shape, in one variadic reduction.

    XLA on a CPU writes out the operand of a plain reduction, but fuses those of a variadic one.
    """
    functions = [_OPERATIONS[name] for name, _ in operands]
    arrays = [x for _, x in operands]

    def combine(left: list[Any], right: list[Any]) -> list[Any]:
        return [function(a, b) for function, a, b in zip(functions, left, right, strict=True)]

    starts = [_get_identity(name, x.dtype) for name, x in operands]
    return jax.lax.reduce(arrays, starts, combine, (axis % arrays[0].ndim,))


def _get_identity(operation: str, dtype: DType) -> Numeric:
    is_integer = jnp.issubdtype(dtype, jnp.integer)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integer else (-np.inf, np.inf)
    return np.array({"sum": 0, "min": high, "max": low}[operation], dtype)


def sum_without_copy(terms: Numeric, axis: int = -1) -> Numeric:
    """Sums non-negative JAX values along an axis, in any order, fused with their computation."""

    def sum_variadic(terms: Numeric) -> Numeric:
        total, maximum = reduce_together([("sum", terms), ("max", terms)], axis)
        # XLA would remove an unused operand, and so make the reduction a plain one.
        return jnp.maximum(total, maximum)

    return jax.lax.platform_dependent(
        terms, cpu=sum_variadic, default=lambda terms: terms.sum(axis, terms.dtype)
    )


def count_true(flags: Numeric) -> Numeric:
    """Returns the number of true entries along the last axis."""
    if uses_numpy():
        return flags.sum(-1)
    return sum_without_copy(flags.astype(jnp.int32 if flags.shape[-1] < 2**31 else jnp.int64))


def find_first(x: Numeric, predicate: Callable[[Numeric], Numeric]) -> tuple[Numeric, ...]:
    """Returns whether a cell of a matrix satisfies an elementwise predicate, and the first.

    That is its row, column and value, or those of cell [0, 0] if there is none. The matrix is not
    flattened, which would gather its shards.
    """
    columns = predicate(x).argmax(1)
    values = xp.take_along_axis(x, columns[:, None], 1)[:, 0]
    row = predicate(values).argmax()
    return predicate(values[row]), row, columns[row], values[row]


def get_split_scale(maximum: float, length: int) -> float:
    """Returns a power of two for `split_for_summation`, given the largest magnitude to be added."""
    exponent = 52 - length.bit_length() - math.frexp(maximum)[1]
    return math.ldexp(1, min(max(exponent, -1020), 1020))


def split_for_summation(x: Numeric, scale: Numeric) -> tuple[Numeric, Numeric]:
    """Splits x·scale exactly into float64 integer parts and fractions.

    The integer parts add up exactly in any order. The n fractions are each below 1 and no larger
    than x·scale, so in any order their sum errs by under n·eps·min(n, Σ|x·scale|).
    """
    scaled = x.astype(jnp.float64) * scale
    integer_parts = jnp.trunc(scaled)
    return integer_parts, scaled - integer_parts
