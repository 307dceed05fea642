"""The hash of a traced program, for checkpoints, hosts and the reuse of compiled code.

No parameter of a primitive is skipped for being unknown: it is either hashed or reported as opaque.
"""

import dataclasses
import enum
import sys
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, PartitionSpec, Sharding

from jaxbounds._inputs.checks import is_traced
from jaxbounds._runtime.fingerprints import compute_digest, describe

_HAS_EXACT_REPR = (
    bool | int | float | complex | str | bytes | slice | None | np.dtype | enum.Enum | PartitionSpec
)
_EXTERNAL_CALLS = {"pure_callback", "io_callback", "buffer_callback", "ffi_call"}
# Their other parameters are derivative rules, which are new objects in each trace.
_CUSTOM_DERIVATIVES = {"custom_jvp_call", "custom_vjp_call"}
# Objects that do not affect the results, or whose effect the rest of the equation determines.
_REDUNDANT_PARAMETERS = {
    "debug_callback": {"callback"},
    "debug_print": {"in_tree"},
    "random_seed": {"impl"},
    "random_wrap": {"impl"},
    "reduce": {"computation"},
    "remat2": {"policy"},
}


@dataclasses.dataclass(frozen=True)
class JaxprHash:
    """Within a process, programs with equal hashes can share compiled code.

    Attributes:
        digest: The same in every process with the same `fingerprints.toolchain()`.
        references: What can be compared only within a process, such as devices and callbacks.
        primitives: Those that the program uses.
        is_opaque: Whether a result depends on an object that `digest` does not describe.
    """

    digest: str
    references: tuple[Hashable, ...]
    primitives: frozenset[Any]
    is_opaque: bool

    def is_conclusive(self) -> bool:
        """Returns whether an equal `digest` in another process implies the same computation."""
        modules = [module for name, module in sys.modules.copy().items() if name.startswith("jax.")]
        defined_by_jax = {id(x) for module in modules for x in vars(module).copy().values()}
        return not self.is_opaque and all(id(x) in defined_by_jax for x in self.primitives)


class _Reference(NamedTuple):
    value: Any
    is_opaque: bool = False


type _Part = str | _Reference | JaxprHash
_hashes: weakref.WeakKeyDictionary[Any, JaxprHash] = weakref.WeakKeyDictionary()


def hash_program(program: Any) -> JaxprHash:
    """Hashes a jaxpr, or a list or tuple of them, with the values of their constants."""
    return _combine_parts(_iter_parameter_parts(program))


def hash_equations(jaxpr: Any) -> JaxprHash:
    """Hashes a jaxpr whose constants are passed as arguments."""
    if (known := _hashes.get(jaxpr)) is None:
        primitives = [equation.primitive for equation in jaxpr.eqns]
        _hashes[jaxpr] = known = _combine_parts(_iter_jaxpr_parts(jaxpr), primitives)
    return known


def _combine_parts(parts: Iterable[_Part], primitives: Iterable[Any] = ()) -> JaxprHash:
    texts: list[str] = []
    references: list[Hashable] = []
    all_primitives, is_opaque = set(primitives), False
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
            continue
        is_opaque |= part.is_opaque
        if isinstance(part, JaxprHash):
            texts.append(part.digest)
            references.append(part.references)
            all_primitives |= part.primitives
        else:
            references.append(_as_hashable(part.value))
    return JaxprHash(compute_digest(texts), tuple(references), frozenset(all_primitives), is_opaque)


def _as_hashable(value: Any) -> Hashable:
    try:
        hash(value)
    except TypeError:
        return object()  # equal to no other, so compiled code is not shared
    return value


def _iter_jaxpr_parts(jaxpr: Any) -> Iterator[_Part]:
    """Yields what defines a jaxpr. Its printed form has addresses, and lacks inner constants."""
    indices: dict[int, int] = {}

    def iter_variable_parts(*groups: Any) -> Iterator[_Part]:
        for group in groups:
            yield f"{len(group)} variables"
            yield _Reference(tuple(variable.aval for variable in group))  # with their shardings
            for variable in group:
                aval = variable.aval
                yield f"{getattr(aval, 'dtype', '')!r} {getattr(aval, 'shape', '')}"
                if hasattr(variable, "val"):
                    yield _describe_constant(variable.val)
                else:
                    yield str(indices.setdefault(id(variable), len(indices)))

    yield from iter_variable_parts(jaxpr.constvars, jaxpr.invars)
    for equation in jaxpr.eqns:
        primitive = equation.primitive.name
        yield primitive
        yield _Reference(equation.ctx, is_opaque=primitive in _EXTERNAL_CALLS)
        yield from iter_variable_parts(equation.invars, equation.outvars)
        for name in ["call_jaxpr"] if primitive in _CUSTOM_DERIVATIVES else sorted(equation.params):
            if name in _REDUNDANT_PARAMETERS.get(primitive, ()):
                yield _Reference(equation.params[name])
            else:
                yield name
                yield from _iter_parameter_parts(equation.params[name])
    yield from iter_variable_parts(jaxpr.outvars)


def _iter_parameter_parts(value: Any) -> Iterator[_Part]:
    type_name, is_from_jax = type(value).__name__, type(value).__module__.startswith("jax.")
    if isinstance(value, _HAS_EXACT_REPR):
        yield repr(value)
    elif hasattr(value, "eqns"):
        yield hash_equations(getattr(value, "jaxpr", value))
        yield from map(_describe_constant, getattr(value, "consts", ()))
    elif isinstance(value, list | tuple):
        yield f"{type_name} of {len(value)}"
        for item in value:
            yield from _iter_parameter_parts(item)
    elif isinstance(value, dict):
        yield from _iter_parameter_parts(list(value.items()))
    elif isinstance(value, set | frozenset):
        yield from _iter_parameter_parts(sorted(value, key=repr))
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        yield _describe_constant(value)
    elif isinstance(value, Sharding | Mesh | AbstractMesh) or type_name == "UnspecifiedValue":
        yield _Reference(value)  # a job may resume on other devices
    elif is_from_jax and hasattr(value, "expand"):  # a high-level primitive, such as searchsorted
        yield type_name
        yield from _iter_parameter_parts(value.params)
    else:
        yield type_name
        yield _Reference(value, is_opaque=True)


def _describe_constant(value: Any) -> _Part:
    """Unlike ==, the description distinguishes 0.0 from −0.0, and matches NaN."""
    is_readable = not is_traced(value) and getattr(value, "is_fully_addressable", True)
    if is_readable and (isinstance(value, _HAS_EXACT_REPR) or hasattr(value, "__array__")):
        return describe(value)
    return _Reference(object(), is_opaque=True)
