"""Pytrees in versioned `.npz` files that hold no code.

The member `manifest` is JSON. It gives the format and its version, and for each named tree its
nesting and a record of each leaf. Every array is a further member.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs.checks import is_traced, is_typed_key
from jaxbounds._numerics.floats import HostArray
from jaxbounds._storage.files import replacing

PathLike = str | os.PathLike[str]
_SCALARS = bool, int, float, str


class Format(NamedTuple):
    """What a file holds, and the version of its layout. Every earlier version is read too."""

    name: str
    version: int


def save(path: PathLike, format: Format, trees: dict[str, Any]) -> None:
    """Writes the whole file or nothing."""
    if is_traced(trees):
        raise ValueError("nothing can be saved under jit, vmap or grad")
    arrays: dict[str, Any] = {}
    records = {
        name: {
            "nesting": _nesting(tree),
            "leaves": {where: _record(leaf, arrays) for where, leaf in _leaves(tree).items()},
        }
        for name, tree in trees.items()
    }
    manifest = {"format": format.name, "version": format.version, "trees": records}
    with replacing(Path(path)) as file:
        encoded = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
        np.savez(file, manifest=encoded, allow_pickle=False, **arrays)


def is_extension_dtype(dtype: Any) -> bool:
    """Returns whether `.npy` has no code for a dtype of JAX's, such as bfloat16 or float8."""
    return bool(dtype.type.__module__ == "ml_dtypes")


def load(path: PathLike, format: Format, likes: dict[str, Any]) -> dict[str, Any]:
    """Reads the named trees. Each takes the structure of its entry in `likes`, unless that is None.

    Raises:
        ValueError: If the file is of another format or version, damaged, or unlike an entry.
    """
    with Path(path).open("rb") as file:
        return read(file, path, format, likes)


def read(file: IO[bytes], path: PathLike, format: Format, likes: dict[str, Any]) -> dict[str, Any]:
    """Returns the trees of an archive that is open already.

    Repeated calls read the same snapshot, even if a writer has replaced `path` since.
    """
    file.seek(0)
    with _damage_reported(path, format):
        if (start := file.read(2)) != b"PK":
            hint = ", and may be truncated" if b"PK".startswith(start) else ""
            raise _Refusal(f"it is not an .npz archive{hint}")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            manifest = json.loads(archive["manifest"].tobytes()) if "manifest" in archive else {}
            if manifest.get("format") != format.name:
                raise _Refusal(f"its format is {manifest.get('format', 'not given')!r}")
            if manifest["version"] not in range(1, format.version + 1):
                raise _Refusal(
                    f"it has format version {manifest['version']!r}, "
                    f"and this release of jaxbounds reads {'up to ' * (format.version > 1)}version "
                    f"{format.version}"
                )
            trees = manifest["trees"]
            return {name: _tree(trees[name], archive, like) for name, like in likes.items()}


class _Refusal(Exception):
    """The reason why an intact file cannot be read."""


@contextlib.contextmanager
def _damage_reported(path: PathLike, format: Format) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, zlib, NumPy and JSON each have their own
        reason = error if isinstance(error, _Refusal) else f"it is damaged or truncated ({error!r})"
        raise ValueError(f"{path} cannot be read as {format.name}: {reason}") from None


def _leaves(tree: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _nesting(node: Any) -> Any:
    """Describes dicts, lists and tuples. Any other container is given by name only."""
    if node is None:
        return None
    if type(node) in (list, tuple):
        return {type(node).__name__: list(map(_nesting, node))}
    if type(node) is dict and all(type(key) in (str, int) for key in node):
        return {"dict": [[key, _nesting(node[key])] for key in sorted(node)]}
    return "leaf" if jax.tree_util.all_leaves([node]) else {"class": type(node).__name__}


def _nest(nesting: Any) -> Any:
    """Undoes `_nesting`, with 0 for each leaf."""
    match nesting:
        case None:
            return None
        case "leaf":
            return 0
        case {"list": children}:
            return list(map(_nest, children))
        case {"tuple": children}:
            return tuple(map(_nest, children))
        case {"dict": items}:
            return {key: _nest(child) for key, child in items}
    raise _Refusal(f"it was saved from a {nesting['class']!r}, so like= must give an example")


def _record(leaf: Any, arrays: dict[str, HostArray]) -> dict[str, Any]:
    if type(leaf) in _SCALARS:
        return {"value": leaf}
    if not isinstance(leaf, Array | np.ndarray | np.generic):
        return {"object": _name(leaf)}
    record: dict[str, Any] = {"jax": isinstance(leaf, Array)}
    if is_typed_key(leaf):
        record["key"], leaf = str(jax.random.key_impl(leaf)), jax.random.key_data(leaf)
    array, member = np.asarray(leaf), f"array_{len(arrays)}"
    if is_extension_dtype(array.dtype):
        arrays[member] = array.view(f"u{array.itemsize}")
        return record | {"bits": member, "dtype": array.dtype.name}
    if array.dtype == np.dtypes.StringDType():
        return record | {"strings": array.ravel().tolist(), "shape": array.shape}
    if array.dtype.kind in "OVT":
        raise ValueError(
            f"an array of dtype {array.dtype} cannot be saved; expected numbers, booleans, dates, "
            "or strings with no missing-value object"
        )
    arrays[member] = array
    return record | {"member": member}


def _tree(stored: dict[str, Any], archive: Any, like: Any) -> Any:
    template = _nest(stored["nesting"]) if like is None else like
    examples, records = _leaves(template), stored["leaves"]
    if unshared := sorted(examples.keys() ^ records.keys()):
        raise _Refusal(f"it must have the leaves of like, but only one has {unshared[0]}")
    leaves = []
    for where, example in examples.items():
        record = records[where]
        if "object" in record:
            if like is None or _name(example) != record["object"]:
                raise _Refusal(f"like= must give the {record['object']!r} that it had at {where}")
            leaf = example
        else:
            leaf = record["value"] if "value" in record else _array(record, archive)
        if like is not None and np.shape(leaf) != np.shape(example):
            raise _Refusal(f"{where} has shape {np.shape(leaf)}, and {np.shape(example)} in like")
        leaves.append(leaf)
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _array(record: dict[str, Any], archive: Any) -> Any:
    if "bits" in record:
        x = archive[record["bits"]].view(jnp.dtype(record["dtype"]))
    elif "strings" in record:
        x = np.array(record["strings"], np.dtypes.StringDType()).reshape(record["shape"])
    else:
        x = archive[record["member"]]
    if "key" in record:
        return jax.random.wrap_key_data(x, impl=record["key"])
    if record["jax"] and jax.dtypes.canonicalize_dtype(x.dtype) != x.dtype:
        raise _Refusal(f"it holds {x.dtype}, which would be rounded unless jax_enable_x64 is set")
    return jnp.asarray(x) if record["jax"] else x


def _name(thing: Any) -> str:
    return getattr(thing, "__name__", type(thing).__name__)
