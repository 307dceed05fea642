"""One statement of the mathematics for both JAX and NumPy.

Code that is written with `xp`, `lax` and the transformations below runs on JAX. Within `numpy_mode`
it runs on NumPy in float64 instead, so a small job needs no tracing and no compiling.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._numerics import numpy_lax
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.placement import put_on_cpu


class _Mode(threading.local):
    numpy = False
    within_jit = False


_mode = _Mode()


def uses_numpy() -> bool:
    """Returns whether this thread is within `numpy_mode`."""
    return _mode.numpy


def stands_for_traced() -> bool:
    """Returns whether NumPy is running a `jit` function, where bad values give NaN and no error."""
    return _mode.within_jit


@contextlib.contextmanager
def numpy_mode(enabled: bool = True) -> Iterator[None]:
    """Runs this package's own code on NumPy. No tracer and no user's function may enter."""
    previous = _mode.numpy
    _switch(enabled)
    try:
        with np.errstate(all="ignore" if enabled else None):  # as in JAX
            yield
    finally:
        _switch(previous)


def _switch(numpy: bool) -> None:
    _mode.numpy = numpy
    vars(xp).clear()
    vars(lax).clear()


class _Namespace(threading.local):
    """One of two modules. Each thread remembers the names that it has used since it switched."""

    __slots__ = ("_modules",)

    def __init__(self, on_jax: Any, on_numpy: Any) -> None:
        self._modules = on_jax, on_numpy

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        vars(self)[name] = found = getattr(self._modules[_mode.numpy], name)
        return found


if TYPE_CHECKING:
    import jax.numpy as xp
    from jax import lax
else:
    xp, lax = _Namespace(jnp, numpy_lax.NUMPY), _Namespace(jax.lax, numpy_lax)

__all__ = ["lax", "xp"]


def jit[Result](function: Callable[..., Result], **options: Any) -> Callable[..., Result]:
    """Returns `bounded_jit(function)`, which in `numpy_mode` is the function on NumPy arrays."""
    compiled = bounded_jit(function, **options)

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if not _mode.numpy:
            return compiled(*args, **keywords)
        if _mode.within_jit:
            return function(*args, **keywords)
        _mode.within_jit = True
        try:
            return function(*jax.tree.map(_widened, args), **keywords)
        finally:
            _mode.within_jit = False

    return call


def _widened(leaf: Any) -> Any:
    """Returns a NumPy array with floats in float64, which like JAX's cannot be changed in place."""
    x = np.asarray(leaf)
    x = x.view() if x.dtype.kind in "biu" else x.astype(np.float64, copy=False).view()
    x.flags.writeable = False
    return x[()]


class custom_jvp(jax.custom_jvp[Any]):
    """A `jax.custom_jvp` that in `numpy_mode` is the plain function."""

    def __call__(self, *args: Any) -> Any:
        """Evaluates the function."""
        return self.fun(*args) if _mode.numpy else super().__call__(*args)


def for_each_row(function: Callable[..., Any], *arrays: Any, ndims: tuple[int, ...]) -> Any:
    """Maps a function of scalars and vectors, of these `ndims`, that returns a scalar.

    NumPy is given all the rows at once, along a further last axis. So the function must reduce
    only over its first axis, and broadcast.
    """
    if not _mode.numpy:
        inputs = ",".join(f"(n{i})" if ndim else "()" for i, ndim in enumerate(ndims))
        return jnp.vectorize(function, signature=f"{inputs}->()")(*arrays)
    cuts = [x.ndim - ndim for x, ndim in zip(arrays, ndims, strict=True)]
    batch = np.broadcast_shapes(*(x.shape[:cut] for x, cut in zip(arrays, cuts, strict=True)))
    columns = [
        np.broadcast_to(x, batch + x.shape[cut:]).reshape(-1, *x.shape[cut:]).T
        for x, cut in zip(arrays, cuts, strict=True)
    ]
    return function(*columns).reshape(batch)


def value_and_grad(
    function: Callable[[Any], Any], x: Any, steps: Any, needed: Any = True
) -> tuple[Any, Any]:
    """Returns the value and the gradient at a vector, for a search and never for a certificate.

    NumPy takes differences over `steps`, all in one call. So there the function must take a batch.
    It returns zeros for a gradient that is not `needed`.
    """
    if not _mode.numpy:
        return jax.value_and_grad(function)(x)
    if not needed:
        return function(x), np.zeros_like(x)
    values = function(x + np.eye(len(x) + 1, len(x), -1) * steps)
    return values[0], (values[1:] - values[0]) / steps


def with_entry(x: Any, index: Any, value: Any) -> Any:
    """Returns a copy of an array with `value` at `index`."""
    if not _mode.numpy:
        return x.at[index].set(value)
    x = x.copy()
    x[index] = value
    return x


def on_device(tree: Any, dtype: Any) -> Any:
    """Returns NumPy's results as JAX arrays on the CPU, with floats in `dtype`."""
    with np.errstate(over="ignore"):
        narrowed = jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, tree)
    return put_on_cpu(narrowed)


def along_first(vector: Any, like: Any) -> Any:
    """Returns a vector that broadcasts along the first axis of arrays of rank `like.ndim`."""
    return vector.reshape(-1, *[1] * (like.ndim - 1))


def checkpoint[Function: Callable[..., Any]](function: Function) -> Function:
    """Returns `jax.checkpoint(function)`, or in `numpy_mode` the function."""
    return function if _mode.numpy else cast(Function, jax.checkpoint(function))
