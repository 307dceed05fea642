"""Puts arrays on a row of devices, which may span hosts, and fetches them back."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxbounds._inputs.checks import is_traced, is_typed_key
from jaxbounds._numerics.floats import HostArray

_AXIS = "shards"


def sharding_over(devices: Sequence[Any], axis: int | None) -> NamedSharding:
    """Splits that axis of an array among the devices, or for None gives each all of it."""
    # Under explicit axes, every operation would have to say where its result goes.
    mesh = Mesh(np.array(devices), _AXIS, axis_types=(AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec(*([] if axis is None else [None] * axis + [_AXIS])))


def whole_on_host(x: Any) -> HostArray:
    """Returns a NumPy array. If other processes hold shards of it, they must call this too."""
    if isinstance(x, jax.Array) and not (x.is_fully_addressable or x.is_fully_replicated):
        x = jax.jit(_identity, out_shardings=_replicated_beside(x))(x)
    return np.asarray(x)


def place(x: Any, sharding: Any) -> jax.Array:
    """Puts an array on devices, also under a trace, and without sending it between hosts."""
    if is_traced(x):
        return jax.lax.with_sharding_constraint(x, sharding)
    if sharding.is_fully_addressable or not getattr(x, "is_fully_addressable", True):
        return jax.device_put(x, sharding)
    if is_typed_key(x):
        words = place(jax.random.key_data(x), sharding)
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(x))
    whole = np.asarray(x, jax.typeof(x).dtype)
    return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)


def place_with(tree: Any, others: Any) -> Any:
    """Puts arrays whole where a jitted call on `others` runs, without passing through the host."""
    if not any(isinstance(x, jax.Array) for x in jax.tree.leaves(tree)):
        return tree
    committed = (x for x in jax.tree.leaves(others) if getattr(x, "committed", False))
    reference = next(committed, None)
    if reference is None:
        target = jax.device_put(np.False_).sharding  # that of the default device
    elif isinstance(reference.sharding, NamedSharding):
        target = _replicated_beside(reference)
    else:
        target = reference.sharding

    def move(x: Any) -> Any:
        is_elsewhere = isinstance(x, jax.Array) and x.sharding.device_set != target.device_set
        return jax.device_put(x, target) if is_elsewhere else x

    return jax.tree.map(move, tree)


def shardings_beside(tree: Any, others: Any) -> Any:
    """Returns where to keep each array so that it can meet the others, or None if none has a mesh.

    One that is not yet on that mesh is to be replicated.
    """

    def on_mesh(x: jax.Array) -> bool:
        return isinstance(x.sharding, NamedSharding)

    if (first := next(filter(on_mesh, jax.tree.leaves((tree, others))), None)) is None:
        return None
    replicated = _replicated_beside(first)
    return jax.tree.map(lambda x: x.sharding if on_mesh(x) else replicated, tree)


def _replicated_beside(x: Any) -> NamedSharding:
    return NamedSharding(x.sharding.mesh, PartitionSpec())


def _identity(x: jax.Array) -> jax.Array:
    return x
