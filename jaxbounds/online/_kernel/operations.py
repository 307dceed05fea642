"""The operations that a kernel can run, by the names of JAX's primitives."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics.floats import to_bits
from jaxbounds.online._elementary import evaluate_polynomial

# Giles's (2010) polynomials for erf⁻¹(x)/x in w = −ln(1 − x²), from the highest power down.
_ERF_INV_CENTRE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_ERF_INV_TAIL = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)


class UnsupportedError(ValueError):
    """The kernel cannot run this simulation, but XLA may."""

    def __init__(self, cause: str) -> None:
        super().__init__(f'backend="kernel" {cause}: use backend="xla"')


def branch_for(platform: str, platforms: Sequence[Any]) -> np.int32:
    """Decides a `lax.platform_dependent`, so that only one of its branches is rewritten."""
    return np.int32([names is None or platform in names for names in platforms].index(True))


# Mosaic GPU has a rule for these.
NATIVE = {
    *("add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "clamp", "square"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "clz"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic", "bitcast_convert_type"),
    *("sqrt", "rsqrt", "exp", "exp2", "log", "log2", "sin", "cos", "tanh", "erf", "atan2"),
}
# It has none for these, which call CUDA's library under their names in MLIR's math dialect.
FROM_LIBRARY = {
    **{name: name for name in ("floor", "ceil", "log1p", "expm1", "tan", "atan")},
    **{"pow": "powf", "population_count": "ctpop"},
}


def _convert(x: Array, new_dtype: Any, **_: Any) -> Array:
    return x != 0 if new_dtype == np.bool_ else lax.convert_element_type(x, new_dtype)


def _select(which: Array, first: Array, *others: Array) -> Array:
    for number, other in enumerate(others, 1):
        first = lax.select(which if which.dtype == bool else which >= number, other, first)
    return first


def _integer_pow(x: Array, y: int) -> Array:
    power = lax.integer_pow(x, abs(y)) if abs(y) > 1 else x if y else jnp.ones_like(x)
    return power if y >= 0 else 1 / power


def _remainder(x: Array, y: Array) -> Array:
    if jnp.issubdtype(x.dtype, jnp.floating):
        raise UnsupportedError("cannot take the remainder of a float")
    return lax.rem(x, y)


def _round_to_even(x: Array, rounding_method: lax.RoundingMethod) -> Array:
    if rounding_method != lax.RoundingMethod.TO_NEAREST_EVEN:
        raise UnsupportedError("can round halves only to even numbers")
    return lax.round(x, rounding_method)


def _invert_erf(x: Array) -> Array:
    if x.dtype != jnp.float32:
        raise UnsupportedError(f"supports erf_inv only in float32, got {x.dtype}")

    w = -lax.log((1 - x) * (1 + x))
    centre = evaluate_polynomial(_ERF_INV_CENTRE[::-1], w - 2.5)
    tail = evaluate_polynomial(_ERF_INV_TAIL[::-1], lax.sqrt(w) - 3)
    return x * lax.select(w < 5, centre, lax.select(abs(x) == 1, w, tail))


def _in_total_order(x: Array) -> Array:
    """Returns an integer that sorts as x does in `searchsorted`."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    bits = to_bits(x)
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


# Its rules cover these in part or not at all, so they are written in terms of others.
REWRITTEN: dict[str, Callable[..., Array]] = {
    "convert_element_type": _convert,
    "select_n": _select,
    "integer_pow": _integer_pow,
    "rem": _remainder,
    "lt_to": lambda *xs: lax.lt(*map(_in_total_order, xs)),
    "le_to": lambda *xs: lax.le(*map(_in_total_order, xs)),
    "add_any": lax.add,
    "is_finite": lambda x: abs(x) < np.inf,
    "logistic": lambda x, **_: 1 / (1 + lax.exp(-x)),
    "round": _round_to_even,
    "erf_inv": _invert_erf,
}
ELEMENTWISE = frozenset({*NATIVE, *FROM_LIBRARY, *REWRITTEN})

# How a reduction, a cumulative reduction or a scatter combines two entries.
COMBINERS: dict[str, Callable[[Array, Array], Array]] = {
    **dict.fromkeys(("reduce_sum", "cumsum", "scatter-add"), lax.add),
    **dict.fromkeys(("reduce_prod", "cumprod", "scatter-mul"), lax.mul),
    **dict.fromkeys(("reduce_max", "cummax", "scatter-max"), lax.max),
    **dict.fromkeys(("reduce_min", "cummin", "scatter-min"), lax.min),
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
    "scatter-sub": lax.sub,
    **dict.fromkeys(("scatter", "dynamic_update_slice"), lambda old, new: new),
}
SCATTERS = frozenset(name for name in COMBINERS if name.startswith(("scatter", "dynamic")))
