"""Short descriptions of settings and data, which are equal in every process."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxbounds._inputs.checks import is_typed_key
from jaxbounds._inputs.pytrees import Opaque
from jaxbounds._runtime.backend import Backend

Settings = dict[str, Any]
DIGEST = "sha256:"
_PLAIN = bool | int | float | str | None
_BYTES_AT_A_TIME = 2**24


def describe(value: Any) -> str:
    """Returns a number or a word as it is, and a digest of any other pytree.

    Of a function, or an object that is no pytree, only the name counts. See `jaxpr_hash`.
    """
    return repr(value) if isinstance(value, _PLAIN) else compute_digest(_parts(value))


def describe_all(settings: Settings) -> dict[str, str]:
    """Describes each."""
    return {name: describe(value) for name, value in settings.items()}


def is_fully_described(value: Any) -> bool:
    """Returns whether a pytree holds only data and this package's classes, and no custom code."""
    for node, children in _iter_nodes(value):
        is_data = isinstance(node, _PLAIN) or (children is None and _is_array(node))
        is_container = children is not None and (
            type(node) in (list, tuple, dict) or type(node).__module__.startswith("jaxbounds.")
        )
        if not (is_data or is_container):
            return False
    return True


def toolchain() -> str:
    """Describes what a traced program depends on, besides the user's code."""
    versions = [metadata.version(name) for name in ("jax", "optax")]
    return describe((versions, Backend.default().platform, _own_source()))


@functools.cache
def _own_source() -> str:
    return compute_digest(
        path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))
    )


def compute_digest(parts: Iterable[Any]) -> str:
    """Returns the SHA-256 digest of strings and bytes."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(f"{part}\0".encode(errors="replace") if isinstance(part, str) else part)
    return DIGEST + digest.hexdigest()


def _iter_nodes(value: Any) -> Iterator[tuple[Any, list[Any] | None]]:
    """Yields each node of a pytree with its children, which are None for a leaf."""
    if isinstance(value, Opaque):
        yield from _iter_nodes(value.value)
    elif isinstance(value, _PLAIN) or jax.tree_util.all_leaves([value]):
        yield value, None
    else:
        if dataclasses.is_dataclass(value):  # its static fields count too
            children = [getattr(value, field.name) for field in dataclasses.fields(value)]
        else:
            children = jax.tree.leaves(value, is_leaf=lambda node: node is not value)
        yield value, children
        for child in children:
            yield from _iter_nodes(child)


def _is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "__array__")


def _parts(value: Any) -> Iterator[Any]:
    for node, children in _iter_nodes(value):
        if children is not None:
            yield f"{type(node).__name__} of {len(children)}"
        elif isinstance(node, _PLAIN):
            yield repr(node)
        elif _is_array(node):
            yield from _array_parts(node)
        else:
            yield getattr(node, "__name__", type(node).__name__)


def _array_parts(value: Any) -> Iterator[Any]:
    if is_typed_key(value):
        value = jax.random.key_data(value)
    if not getattr(value, "is_fully_addressable", True):  # it is shared, and so the same
        return
    x = np.atleast_1d(np.asarray(value))
    yield f"{x.dtype} {x.shape}"
    step = max(_BYTES_AT_A_TIME // max(math.prod(x.shape[1:]) * x.itemsize, 1), 1)
    for start in range(0, len(x), step):
        rows = x[start : start + step]
        yield repr(rows.tolist()) if x.dtype.hasobject else rows.tobytes()
