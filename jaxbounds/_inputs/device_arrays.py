"""Decides which JAX arrays are checked and reduced on their devices instead of on the host."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.core import Tracer
from jax.sharding import AxisType, NamedSharding

from jaxbounds._numerics.arrays import numpy_mode, xp
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.reductions import count_true

# Copying a smaller array to the host takes less time than compiling a reduction over it.
MIN_DEVICE_SIZE = 2**15 + 1


def stays_on_device(x: Any) -> bool:
    """Returns whether `x` is a large concrete JAX array on a platform with true float64."""
    return (
        isinstance(x, jax.Array)
        and not isinstance(x, Tracer)
        and (x.size >= MIN_DEVICE_SIZE or not (x.is_fully_addressable or x.is_fully_replicated))
        and _get_platform(x) != "tpu"
    )


def _get_platform(x: Any) -> str:
    return next(iter(x.sharding.device_set)).platform


@contextlib.contextmanager
def eager_float64(array: Any) -> Iterator[None]:
    """Runs JAX immediately, with x64, beside `array`. It ignores any trace, mesh or NumPy mode."""
    device = min(array.sharding.addressable_devices, key=lambda device: device.id)
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.core.eval_context())
        stack.enter_context(jax.enable_x64(True))
        stack.enter_context(jax.default_device(device))
        stack.enter_context(numpy_mode(False))
        if not jax.sharding.get_abstract_mesh().empty:
            stack.enter_context(jax.set_mesh(None))
        yield


def as_resident(x: Any) -> Any:
    """Returns `x` for `colocated` functions: on its devices if it stays there, or else in NumPy."""
    return with_auto_axes(x) if stays_on_device(x) else np.asarray(x)


def move_beside(x: Any, reference: Any) -> Any:
    """Returns `x` so that a `colocated` call with the resident `reference` runs where that is."""
    if isinstance(reference, jax.Array) and isinstance(x, jax.Array):
        is_movable = not x.committed or x.sharding.device_set == reference.sharding.device_set
        if is_movable:
            return with_auto_axes(x)
    return np.asarray(x)


def colocated[Result](function: Callable[..., Result], **options: Any) -> Callable[..., Result]:
    """Runs a function of `xp` where its arguments are: jitted with x64, or else on NumPy.

    Arguments keep their dtypes. A float64 JAX result must only be passed to `np.asarray` or to
    another such function, because an operation without x64 would round it to float32.
    """
    compiled = bounded_jit(function, **options)

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Result:
        arrays = [x for x in jax.tree.leaves((args, keywords)) if isinstance(x, jax.Array)]
        if not arrays:
            with numpy_mode():
                return function(*args, **keywords)
        if any(isinstance(x, Tracer) for x in arrays):
            return function(*args, **keywords)
        with eager_float64(max(arrays, key=lambda x: x.size)):
            return compiled(*args, **keywords)

    return call


def with_auto_axes(x: Any) -> Any:
    """Returns the same shards on a mesh with automatic axes. Other values are returned unchanged.

    With explicit axes, indexing and reshaping require an `out_sharding` argument.
    """
    sharding = getattr(x, "sharding", None)
    if not isinstance(sharding, NamedSharding) or AxisType.Explicit not in sharding.mesh.axis_types:
        return x
    mesh = sharding.mesh
    auto_mesh = jax.sharding.Mesh(
        mesh.devices, mesh.axis_names, (AxisType.Auto,) * mesh.devices.ndim
    )
    shards = [shard.data for shard in x.addressable_shards]
    auto_sharding = NamedSharding(auto_mesh, sharding.spec)
    return jax.make_array_from_single_device_arrays(x.shape, auto_sharding, shards)


def take_cells(x: Any, rows: Any, columns: Any = slice(None)) -> Any:
    """Returns `x[rows][:, columns]` of a resident matrix. A small result is a NumPy array."""
    if not isinstance(x, jax.Array):
        return x[rows][:, columns]
    rows = np.arange(len(x))[rows]
    if isinstance(columns, slice) and columns == slice(None):
        return as_resident(take_rows(x, rows))
    columns = np.arange(x.shape[1])[columns]
    if len(rows) * len(columns) >= MIN_DEVICE_SIZE:
        return _gather_cells(x, rows, columns)
    # Padding to a power of two lets the many small subgroups of a table share compiled code.
    padded = np.pad(columns, (0, 2 ** len(columns).bit_length() - len(columns)))
    return np.asarray(_gather_cells(x, rows, padded))[:, : len(columns)]


def take_rows(x: Any, rows: Any) -> Any:
    """Returns `x[rows]` for a slice, indices or a host mask, where the resident array `x` is."""
    if not isinstance(x, jax.Array) or isinstance(x, Tracer):
        return x[rows]
    if not isinstance(rows, slice) or rows.step is not None:
        return _gather_rows(x, rows if isinstance(rows, jax.Array) else np.arange(len(x))[rows])
    start, stop, _ = rows.indices(len(x))
    if is_sharded(x) and x.is_fully_addressable and stop - start < len(x):
        return _slice_shards(x, start, stop)
    return slice_axis(x, rows, 0)


def _slice_shards(x: Any, start: int, stop: int) -> jax.Array:
    """Assembles `x[start:stop]` on one device. XLA would gather all of `x` first."""
    shards = [shard for shard in x.addressable_shards if shard.replica_id == 0]
    device = shards[0].device
    with eager_float64(x):
        result = jax.numpy.zeros((stop - start, *x.shape[1:]), x.dtype, device=device)
        for shard in shards:
            first, *offsets = (index.start or 0 for index in shard.index)
            overlap = slice(max(start - first, 0), min(stop - first, len(shard.data)))
            if overlap.start < overlap.stop:
                part = jax.device_put(slice_axis(shard.data, overlap, 0), device)
                corner = first + overlap.start - start, *offsets
                result = jax.lax.dynamic_update_slice(result, part, corner)
    return result


def slice_axis(x: Any, block: slice, axis: int) -> Any:
    """Returns consecutive entries along an axis. Blocks of one length share compiled code."""
    if not isinstance(x, jax.Array):
        return x[(slice(None),) * (axis % x.ndim) + (block,)]
    start, stop, _ = block.indices(x.shape[axis])
    if stop - start == x.shape[axis]:
        return x
    return _slice(x, start, slice_size=max(stop - start, 0), axis=axis % x.ndim)


def is_sharded(x: Any) -> bool:
    """Returns whether `x` is a concrete JAX array on several devices."""
    return isinstance(x, jax.Array) and not isinstance(x, Tracer) and len(x.devices()) > 1


@functools.partial(colocated, static_argnums=1)
def convert(x: Any, dtype: Any) -> Any:
    """Returns `x` in another dtype, which may be float64 whatever JAX's precision."""
    return x.astype(dtype, copy=False)


@colocated
def compute_standardisation(x: Any) -> tuple[Any, Any]:
    """Returns each column's float64 mean and standard deviation, which is 1 if it is constant."""
    x = x.astype(np.float64, copy=False)
    return x.mean(0), xp.where(xp.ptp(x, axis=0) > 0, x.std(0), 1)


@colocated
def _gather_rows(x: Any, rows: Any) -> Any:
    return x[rows]


@colocated
def _gather_cells(x: Any, rows: Any, columns: Any) -> Any:
    return x[rows[:, None], columns]


count_flags = colocated(count_true)
_slice = colocated(jax.lax.dynamic_slice_in_dim, static_argnames=("slice_size", "axis"))
