"""Frozen dataclasses that are pytrees."""

import dataclasses
from collections.abc import Callable, Sized
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._numerics.floats import is_floating

_ARRAY_TYPES = jax.Array | np.ndarray | np.number | float


def static_field(**options: Any) -> Any:
    """Marks a field as part of the tree's structure, so that a new value recompiles."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static_field,))
def pytree_dataclass[T](cls: type[T]) -> type[T]:
    """Makes a frozen dataclass whose constructor may check and convert its arguments.

    JAX and optax rebuild trees with gradients, axis numbers or None for leaves, so rebuilding
    bypasses the constructor.
    """
    cls = dataclasses.dataclass(frozen=True, eq=False)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    static = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in static]

    def flatten(node: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in leaves]
        return children, tuple(getattr(node, name) for name in static)

    def unflatten(structure: Any, children: Any) -> T:
        values = zip([*static, *leaves], [*structure, *children], strict=True)
        return assemble(cls, **dict(values))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def assemble[T](cls: type[T], **fields: Any) -> T:
    """Builds an instance from fields that need no checks."""
    node = object.__new__(cls)
    set_fields(node, **fields)
    return node


def set_fields(node: Any, **fields: Any) -> None:
    """Sets the fields of a frozen instance, from its constructor."""
    vars(node).update(fields)


def floating_part(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Returns the tree with None for its other leaves, and a function that puts them back.

    The structure is kept so that optax masks and labels can refer to it.
    """
    leaves, structure = jax.tree.flatten(tree)
    floating = [is_floating(x) for x in leaves]

    def rebuild(params: Any) -> Any:
        new = iter(jax.tree.leaves(params))
        merged = [next(new) if f else x for x, f in zip(leaves, floating, strict=True)]
        return jax.tree.unflatten(structure, merged)

    pairs = zip(leaves, floating, strict=True)
    params = [jnp.asarray(x, jnp.result_type(x)) if f else None for x, f in pairs]
    return jax.tree.unflatten(structure, params), rebuild


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """Maps over a pytree of user data, where a list, or a tuple of numbers, is one array."""

    def is_array(node: Any) -> bool:
        return isinstance(node, list) or (type(node) is tuple and not any(map(_has_axes, node)))

    return jax.tree.map(function, tree, is_leaf=lambda node: node is None or is_array(node))


def _has_axes(node: Any) -> bool:
    return isinstance(node, Sized) and getattr(node, "ndim", 1) > 0


@jax.tree_util.register_static
class Opaque:
    """Carries any object into a jitted function.

    Two wrappers are never equal, so code is not reused for an object that may have changed since.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    @classmethod
    def wrap(cls, tree: Any) -> Any:
        """Wraps each leaf that is neither an array nor a float."""
        return jax.tree.map(lambda x: x if isinstance(x, _ARRAY_TYPES) else cls(x), tree)

    @classmethod
    def unwrap(cls, tree: Any) -> Any:
        """Undoes `wrap`."""
        return jax.tree.map(
            lambda x: x.value if isinstance(x, cls) else x,
            tree,
            is_leaf=lambda x: isinstance(x, cls),
        )
