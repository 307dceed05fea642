"""Float dtypes, bit patterns and outward rounding."""

from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._numerics.arrays import custom_jvp, lax, uses_numpy, xp

# A number, list, NumPy or JAX array, or pandas object: whatever converts to an array of reals.
type Numeric = Any
type DType = np.dtype[Any]
type HostArray = np.ndarray[Any, DType]

_FIRST_FAN_IN, _FAN_IN = 256, 32


class Toward(IntEnum):
    """A direction of rounding."""

    DOWN = -1
    NEAREST = 0
    UP = 1


def default_float() -> DType:
    """Returns float64 if JAX's x64 mode is on, and float32 otherwise."""
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


def float_dtype(*values: Numeric) -> DType:
    """Returns the dtype to compute in: the widest among the float arrays, at least float32."""
    if uses_numpy():
        return np.dtype(np.float64)
    sizes = [
        value.dtype.itemsize
        for value in values
        if isinstance(getattr(value, "dtype", None), np.dtype)
        and jnp.issubdtype(value.dtype, jnp.floating)
        and not getattr(value, "weak_type", False)
    ]
    return np.dtype(np.float32) if sizes and max(sizes) <= 4 else default_float()


def is_floating(leaf: Any) -> bool:
    """Returns whether a leaf of a pytree is a float or an array of them."""
    dtype = getattr(leaf, "dtype", None)
    return isinstance(leaf, float) or (dtype is not None and jnp.issubdtype(dtype, jnp.floating))


def own_rounding(x: Numeric) -> float:
    """Returns the relative error of the caller's values from being held in their dtype."""
    return float(jnp.finfo(x.dtype).eps) if jnp.issubdtype(x.dtype, jnp.floating) else 0


def to_bits(x: Array) -> Array:
    """Returns bit patterns, which for non-negative floats are ordered and one ulp apart."""
    return lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")


def from_bits(bits: Array) -> Array:
    """Inverts `to_bits`."""
    return lax.bitcast_convert_type(bits, f"float{8 * bits.dtype.itemsize}")


def quotient(numerator: Array | float, denominator: Array) -> Array:
    """Returns the ratio in a form that XLA fuses: it writes a reused division out to memory."""
    return numerator * (1 / denominator)


def cast(x: Numeric, dtype: DType, toward: Toward | tuple[Toward, ...]) -> Numeric:
    """Casts a host or device array, never moving a value against `toward`.

    A tuple gives one direction for each index of the last axis.
    """
    if x.dtype == dtype and not isinstance(x, Array):
        return x
    with np.errstate(all="ignore"):
        nearest = x.astype(dtype, copy=False)
        narrowed = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize > dtype.itemsize
        if toward == Toward.NEAREST or not narrowed:
            return nearest
        sign = np.array(toward, dtype)
        # Without the barrier, the GPU compiler cancels the two casts, and the test is x − x < 0.
        rounded = lax.optimization_barrier(nearest) if isinstance(x, Array) else nearest
        wrong_side = (rounded.astype(x.dtype) - x) * sign.astype(x.dtype) < 0
        if not isinstance(x, Array):
            return np.where(wrong_side, np.nextafter(nearest, sign * np.inf), nearest)
    neighbour = xp.nextafter(lax.stop_gradient(nearest), sign * np.inf)
    return xp.where(wrong_side, with_derivatives_of(nearest, neighbour), nearest)


def nudge(value: Array, toward: Toward, epsilons: float, scale: Array | None = None) -> Array:
    """Moves `value` past its rounding error, leaving its derivatives alone.

    Args:
        value: A computed result.
        toward: The safe side.
        epsilons: A bound on the error, in machine epsilons of `scale`.
        scale: The sum of the magnitudes of the terms, where they may have cancelled.
            By default, the magnitude of `value`.
    """
    info = xp.finfo(value.dtype)
    scale = lax.stop_gradient(xp.minimum(xp.abs(value if scale is None else scale), info.max))
    # The margin must not be denormal, or the device flushes it to zero.
    margin = xp.where(scale > 0, xp.maximum(scale * (epsilons * float(info.eps)), info.tiny), 0)
    return value + int(toward) * margin


def uncast(x: Array, toward: Toward) -> Array:
    """Moves `x` past any float64 value that it may have been rounded from."""
    return nudge(x, toward, 1) if x.dtype == xp.float32 else x


def count_rounding(total: Array) -> Array:
    """Bounds the error in a difference of whole numbers up to `total`, held as floats."""
    error = lax.stop_gradient(total) * float(xp.finfo(total.dtype).eps)
    return xp.where(error < 2, 0, error)


def deviate(centre: Array, radius: Array, side: Toward) -> Array:
    """Returns centre ± radius, rounded outward. The radius may be off by a few epsilons."""
    return nudge(centre + int(side) * radius, side, 2, xp.abs(centre) + 4 * radius)


def with_derivatives_of(source: Array, value: Array) -> Array:
    """Returns `value`, differentiated as if it were the finite array `source`."""
    return lax.stop_gradient(value) + (source - lax.stop_gradient(source))


def ceiling(x: Array, at_least: Array | float) -> Array:
    """Rounds up to a whole number, keeping the derivatives of `x`."""
    whole = xp.maximum(xp.ceil(x), at_least)
    return with_derivatives_of(xp.where(xp.isinf(x), 0, x), whole)


def outward_mean(x: Array, toward: Toward) -> Array:
    """Returns the mean of non-negative values over the last axis, rounded `toward`."""
    return nudge(pairwise_sum(x) / x.shape[-1], toward, num_levels(x) / 2 + 3)


def num_levels(x: Array) -> int:
    """Returns the depth of a binary tree over the last axis."""
    return (x.shape[-1] - 1).bit_length()


@custom_jvp
def total(x: Array) -> Array:
    """Returns `pairwise_sum(x)`, with the cheaper derivative of a plain sum."""
    return pairwise_sum(x)


@total.defjvp
def _total_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return total(*primals), tangents[0].sum(-1)


def pairwise_sum(x: Array) -> Array:
    """Sums over the last axis, to half an epsilon of the magnitudes' sum for each level.

    XLA does not promise an order of summation, and the worst order loses n/2 epsilons.
    """
    for _ in range(num_levels(x)):
        half, odd = divmod(x.shape[-1], 2)
        rest = x[..., half + odd :]
        x = x[..., : half + odd] + (padded(rest, 1) if odd else rest)
    return x[..., 0]


def blocked_sum(x: Numeric) -> Numeric:
    """Sums over the last axis in a shallow tree, so with few kernel launches.

    In whatever order XLA adds a node's children, a term passes through at most 255 additions on
    the first level and 31 on each other. NumPy sums a contiguous axis pairwise, with fewer.
    """
    if uses_numpy():
        return np.ascontiguousarray(x).sum(-1)
    fan_in = _FIRST_FAN_IN
    while x.shape[-1] > fan_in:
        blocks = padded(x, -x.shape[-1] % fan_in).reshape(*x.shape[:-1], -1, fan_in)
        x, fan_in = lax.optimization_barrier(blocks.sum(-1)), _FAN_IN  # or XLA merges the levels
    return lax.optimization_barrier(x.sum(-1))


def padded(x: Array, extra: int) -> Array:
    """Appends zeros to the last axis."""
    if uses_numpy():  # whose own `pad` takes ten times as long
        return xp.concatenate([x, xp.zeros((*x.shape[:-1], extra), x.dtype)], -1)
    return xp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, extra)])
