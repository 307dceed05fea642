"""Aligns the rows of arrays `[M, ...]` on devices, without routing them through the host."""

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from jaxbounds._inputs.device_arrays import eager_float64, with_auto_axes
from jaxbounds._numerics.floats import Numeric
from jaxbounds._runtime.shardings import place


def get_row_sharding(x: jax.Array) -> Sharding:
    """Returns the sharding that divides the first axis of any array as that of `x` is divided."""
    if not isinstance(x.sharding, NamedSharding):
        return x.sharding
    return NamedSharding(x.sharding.mesh, PartitionSpec(*tuple(x.sharding.spec)[:1]))


def align_rows(tree: Any, reference: jax.Array | None) -> tuple[Any, int]:
    """Returns the arrays on the devices of `reference`, and the number of shards of their rows.

    If `reference` is None, they are NumPy arrays. Every array keeps its dtype.
    """
    if reference is None:
        return jax.tree.map(np.asarray, tree), 1
    sharding = get_row_sharding(with_auto_axes(reference))

    def align(x: Numeric) -> jax.Array:
        x = with_auto_axes(x)
        is_aligned = isinstance(x, jax.Array) and get_row_sharding(x) == sharding
        return x if is_aligned else reshard(x, sharding)

    with eager_float64(reference):
        aligned = jax.tree.map(align, tree)
    return aligned, len(reference) // sharding.shard_shape(reference.shape)[0]


def reshard(x: Numeric, sharding: Sharding) -> jax.Array:
    """Returns `place(x, sharding)`, which alone would copy differing shards through the host."""
    if isinstance(x, jax.Array) and isinstance(x.sharding, NamedSharding):
        x = with_auto_axes(x)
        mesh = x.sharding.mesh
        if isinstance(sharding, NamedSharding) and _have_same_devices(sharding.mesh, mesh):
            auto_mesh = jax.sharding.Mesh(sharding.mesh.devices, sharding.mesh.axis_names)
            x = _redistribute(x, NamedSharding(auto_mesh, sharding.spec))
        else:
            x = _redistribute(x, NamedSharding(mesh, PartitionSpec())).addressable_data(0)
    return place(x, sharding)


def _have_same_devices(first: Any, second: Any) -> bool:
    return list(first.devices.flat) == list(second.devices.flat)


def _redistribute(x: jax.Array, sharding: NamedSharding) -> jax.Array:
    if x.sharding.is_equivalent_to(sharding, x.ndim):
        return x
    with eager_float64(x):
        return _constrain(x, sharding)


@functools.partial(jax.jit, static_argnums=1)
def _constrain(x: jax.Array, sharding: NamedSharding) -> jax.Array:
    return jax.lax.with_sharding_constraint(x, sharding)
