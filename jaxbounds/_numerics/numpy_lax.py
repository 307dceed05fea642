"""The operations of `jax.lax` that the package uses, on NumPy arrays and without derivatives."""

import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_Step = Callable[..., Any]
_SCALAR_CHOICES = {
    (np.bool_, *pair)
    for other in (np.float64, float, int)
    for pair in ((np.float64, other), (other, np.float64))
}


def _where(condition: Any, x: Any, y: Any) -> Any:
    """Keeps a NumPy scalar a scalar, whose arithmetic is ten times as fast as an array's."""
    if (type(condition), type(x), type(y)) in _SCALAR_CHOICES:
        return np.float64(x if condition else y)
    return np.where(condition, x, y)[()]


# NumPy, with the signatures of `jax.numpy`, and without the overheads that dwarf a small job.
NUMPY = types.SimpleNamespace(**vars(np))
vars(NUMPY).update(
    where=_where,
    clip=lambda x, low, high: np.minimum(np.maximum(x, low), high),
    expand_dims=lambda x, axes: np.expand_dims(x, axes if isinstance(axes, int) else tuple(axes)),
    matmul=lambda a, b, precision=None: a @ b,
)
population_count = np.bitwise_count


def stop_gradient(x: Any) -> Any:
    """Returns its argument."""
    return x


optimization_barrier = stop_gradient


def bitcast_convert_type(x: Any, dtype: Any) -> Any:
    """Returns the same bits as another dtype."""
    return x.view(dtype)


def complex(real: Any, imaginary: Any) -> Any:
    """Returns the complex numbers with these parts."""
    return real + 1j * imaginary


def rsqrt(x: Any) -> Any:
    """Returns 1/√x."""
    return 1 / np.sqrt(x)


def top_k(x: Any, k: int) -> tuple[Any, Any]:
    """Returns the k largest entries of a vector, and their indices."""
    indices = np.argsort(-x, kind="stable")[:k]
    return x[indices], indices


def dynamic_slice_in_dim(x: Any, start: Any, size: int, axis: int = 0) -> Any:
    """Returns `size` entries along an axis, which must have them."""
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, start + size),)]


def cond(predicate: Any, if_true: _Step, if_false: _Step) -> Any:
    """Calls one of the two."""
    return if_true() if predicate else if_false()


def platform_dependent(*, default: _Step, **others: _Step) -> Any:
    """Returns `default()`, since NumPy runs on the host."""
    return default()


def while_loop(condition: _Step, body: _Step, state: Any) -> Any:
    """Loops. A condition for each entry of the last axis holds the rest still, as under vmap."""
    while (going := condition(state)).any():
        new = body(state)
        state = new if going.all() else jax.tree.map(lambda *x: np.where(going, *x), new, state)
    return state


def fori_loop(start: int, stop: int, body: _Step, state: Any) -> Any:
    """Applies `body(i, state)` for each i in turn."""
    for i in range(start, stop):
        state = body(i, state)
    return state


def scan(
    step: _Step, state: Any, xs: Any = None, length: int = 0, reverse: bool = False, unroll: int = 1
) -> Any:
    """Returns the last state and the stacked outputs, over an array or a tuple of arrays."""
    rows = [None] * length if xs is None else zip(*xs, strict=True) if type(xs) is tuple else xs
    order, outputs = slice(None, None, -1 if reverse else 1), []
    for row in list(rows)[order]:
        state, output = step(state, row)
        outputs.append(output)
    return state, _stacked(outputs[order]) if outputs else None


def map(function: _Step, xs: Any) -> Any:
    """Stacks the results for each row."""
    return _stacked([function(x) for x in xs])


def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


def associative_scan(combine: _Step, x: Any, axis: int) -> Any:
    """Returns running results along an axis, each from a tree of logarithmic depth."""
    x = np.moveaxis(x, axis, -1).copy()
    for level in range((x.shape[-1] - 1).bit_length()):
        x[..., 2**level :] = combine(x[..., : -(2**level)], x[..., 2**level :])
    return np.moveaxis(x, -1, axis)


def custom_root(
    function: _Step, guess: Any, solve: _Step, tangent_solve: _Step, has_aux: bool = False
) -> Any:
    """Returns what the solver finds."""
    return solve(function, guess)
