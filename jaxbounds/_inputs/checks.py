"""Input checks: an error for a bad concrete value, NaN for a bad traced one."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from jaxbounds._inputs.containers import has_masked_entries
from jaxbounds._inputs.device_arrays import as_resident, stays_on_device
from jaxbounds._inputs.domains import IN_RANGE, KNOTS, Domain
from jaxbounds._inputs.violations import find_violation
from jaxbounds._numerics.arrays import custom_jvp, lax, stands_for_traced, uses_numpy, xp
from jaxbounds._numerics.floats import HostArray, Numeric, cast, float_dtype, to_bits


def is_traced(*trees: Any) -> bool:
    """Returns whether any leaf is being traced by a JAX transformation."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def is_typed_key(x: Any) -> TypeGuard[Array]:
    """Returns whether it is an array from `jax.random.key`, which NumPy cannot hold."""
    return isinstance(x, Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def as_real(name: str, value: Numeric) -> Numeric:
    """Returns a JAX array as it is, and anything else as a NumPy array of floats."""
    if type(value) in (np.ndarray, np.float64) and value.dtype.kind == "f":
        return np.asarray(value)
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    if isinstance(value, Array) and not jnp.iscomplexobj(value) and not uses_numpy():
        return value
    try:
        return _to_host_floats(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of real numbers, but {error}") from None


def _to_host_floats(value: Numeric) -> HostArray:
    if hasattr(value, "toarray"):
        raise TypeError("it is sparse")
    if isinstance(value, Mapping):
        raise TypeError("it is a dict: pass a list of its values")
    if has_masked_entries(value):
        raise ValueError("it has masked entries")
    x = np.asarray(value)
    if x.dtype.kind in "TUSMmc":
        raise TypeError(f"it has dtype {x.dtype}")
    for place, item in enumerate(x.flat if x.dtype.kind == "O" else ()):
        if (text := isinstance(item, str | bytes)) or not (
            item is None or hasattr(item, "__float__")
        ):
            where = ", ".join(map(str, np.unravel_index(place, x.shape)))
            raise TypeError(f"it holds {'text, ' * text}{item!r:.40} at [{where}]")
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(np.float64)


def check_length(name: str, x: Numeric, domain: Domain) -> None:
    """Raises if the last axis of `x` is missing or has a length that `domain` does not allow."""
    length = x.shape[-1] if x.ndim else 0
    if isinstance(domain.toward, tuple) and length != len(domain.toward):
        raise ValueError(f"{name} must be {domain.allowed}, but has shape {x.shape}")
    if length < domain.min_length:
        raise ValueError(
            f"{name} must have {domain.min_length} or more entries on its last axis, "
            f"but has shape {x.shape}"
        )


def check(name: str, x: Numeric, domain: Domain, *others: Numeric | None) -> None:
    """Raises a ValueError that names the first entry outside `domain`. Skips traced values.

    A large JAX array is tested on its devices, in one pass.
    """
    if stands_for_traced() or is_traced(x):
        return
    x = _as_checkable(x)
    known = not is_traced(others) and all(other is not None for other in others)
    others = tuple(map(_as_checkable, others)) if known else ()
    violation, totals = find_violation(x, domain, others)
    if violation is None:
        if total := domain.total:
            check(f"{total.wording} {name}", totals, total.domain)
        return
    allowed = domain.allowed + "".join(map(_shown, domain.others, others))
    if domain.contains is KNOTS.contains:
        raise ValueError(f"{name} must be {allowed}, but is {x.tolist()}")
    where = f"{name}[{', '.join(map(str, violation.indices))}] " if x.ndim else ""
    raise ValueError(f"{name} must be {allowed}, but {where}is {violation.value!s}")


def _as_checkable(x: Numeric) -> Numeric:
    return x if stays_on_device(x) and not jnp.iscomplexobj(x) else _to_host_floats(x)


def _shown(name: str, other: Numeric) -> str:
    if name in ("range", "knots"):
        return f" [{other[0]!s}, {other[-1]!s}]" if other.ndim == 1 else ""
    return "" if other.ndim else f" ({name} = {other!s})"


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Raises unless `value` is one of `choices`."""
    *first, last = choices
    if not isinstance(value, Hashable) or value not in (*first, last):
        listed = f"{', '.join(map(repr, first))} or {last!r}"
        raise ValueError(f"{name} must be {listed}, but is {value!r}")


def check_scalar(name: str, value: Numeric, domain: Domain) -> None:
    """Raises unless `value` is a single number, and in `domain` if it is concrete."""
    x = as_real(name, value)
    if x.ndim:
        raise ValueError(f"{name} must be a single number, but has shape {x.shape}")
    check(name, x, domain)


def vector(name: str, value: Numeric, domain: Domain) -> Numeric:
    """Returns a checked array with one axis, in its own precision."""
    x = as_real(name, value)
    check_length(name, x, domain)
    check(name, x, domain)
    if x.ndim != 1:
        raise ValueError(f"{name} must have one axis, but has shape {x.shape}")
    return x


def as_losses(name: str, losses: Numeric) -> Numeric:
    """Returns losses with one or two axes in their own dtype, whose values are not yet checked.

    The result is a NumPy array, unless `stays_on_device(losses)`.
    """
    compact = type(losses) is np.ndarray and losses.dtype.kind in "biu"
    x = losses if compact else as_resident(as_real(name, losses))
    if x.ndim not in (1, 2) or not x.size:
        raise ValueError(f"{name} must have shape [models, examples], but has shape {x.shape}")
    return x


def check_in_range(
    name: str, x: Numeric, range: Numeric, extremes: HostArray | None = None
) -> None:
    """Does what `check` does for one range, but faster, as it tests only the `extremes` of `x`."""
    limits = np.asarray(range, np.float64)
    if extremes is None and not stays_on_device(x):
        extremes = np.array([x.min(), x.max()])
    if extremes is None or not IN_RANGE.holds(as_real(name, extremes), limits).all():
        check(name, x, IN_RANGE, limits)


def checked(name: str, value: Numeric, domain: Domain) -> Array:
    """Returns `value` as a JAX array of floats, with NaN for traced entries outside `domain`."""
    x = as_real(name, value)
    check_length(name, x, domain)
    check(name, x, domain)
    converted = cast(x, float_dtype(value), domain.toward)
    if converted.dtype.itemsize < x.dtype.itemsize:  # it may have overflowed or vanished
        check(name, converted, domain.but(allowed=f"{domain.allowed} in {converted.dtype}"))
    if not is_traced(x):
        return xp.asarray(converted)
    # Under vmap a tracer can hold a NumPy array of float64, on which a custom derivative fails.
    converted = xp.array(converted)
    return nan_unless(domain.holds(converted), converted)


def whole_number(name: str, value: Numeric, minimum: int, maximum: float = math.inf) -> int:
    """Returns a concrete count as an int. Whole floats such as 1e6 are accepted."""
    if is_traced(value):
        raise ValueError(f"{name} must be a concrete whole number, but is traced")
    x = np.asarray(as_real(name, value))
    if x.ndim or not minimum <= x <= maximum or not float(x).is_integer():
        limits = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise ValueError(f"{name} must be a whole number {limits}, but is {value!r}")
    return int(value)


def sample_shape(shape: int | tuple[int, ...]) -> tuple[int, ...]:
    """Returns a checked shape, given one or a number of draws."""
    return tuple(whole_number("shape", size, 0) for size in np.atleast_1d(shape).tolist())


def check_key(key: Any) -> None:
    """Raises unless `key` is one JAX random key, typed or raw."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", ())
    typed = is_typed_key(key)
    if not (shape == () if typed else dtype == np.uint32 and shape in ((2,), (4,))):
        given = f"has shape {shape}" if shape else f"is {key!r}"
        raise ValueError(f"key must be a JAX random key such as jax.random.key(0), but {given}")


@custom_jvp
def nan_unless(valid: Array, x: Array) -> Array:
    """Returns `x` where valid. Elsewhere the value and its derivatives are NaN."""
    if uses_numpy():
        return xp.where(valid, x, xp.nan)
    # Made from x, because the CPU compiler can turn exp of a constant NaN into a plausible number.
    x = xp.asarray(x)
    nan = lax.bitcast_convert_type(to_bits(x) | to_bits(xp.array(xp.nan, x.dtype)), x.dtype)
    return xp.where(valid, x, nan)


@nan_unless.defjvp
def _nan_unless_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # The derivative of `where` alone would be a plausible zero.
    valid, x = primals
    return nan_unless(valid, x), tangents[1] * nan_unless(valid, xp.ones_like(x))
