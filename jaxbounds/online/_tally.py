"""Running sums that do not stop growing at 2²⁴, as a float32 does."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbounds._numerics.floats import is_floating
from jaxbounds.online import _arms

_BITS = 30


class Tally(NamedTuple):
    """A fixed-point sum of values in [0, 1], each rounded down to a multiple of 2⁻³⁰.

    With float32 fields it takes values of any size, and `fraction` is what rounding has left out
    of `whole` (Kahan 1965).
    """

    whole: Array
    fraction: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...], any_scale: bool = False) -> "Tally":
        """Returns empty sums."""
        dtype = jnp.float32 if any_scale else jnp.int32
        return cls(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype))

    def add(self, value: Array, where: Array | bool = True) -> "Tally":
        """Adds values. In fixed point, integers leave the fraction alone, which is faster."""
        if is_floating(self.whole):
            step = jnp.where(where, value.astype(jnp.float32), 0) + self.fraction
            return Tally(self.whole + step, step - ((self.whole + step) - self.whole))
        if jnp.issubdtype(value.dtype, jnp.integer):
            return Tally(self.whole + jnp.where(where, value.astype(jnp.int32), 0), self.fraction)
        units = (value.astype(jnp.float32) * 2.0**_BITS).astype(jnp.int32)
        fraction = self.fraction + jnp.where(where, units, 0)
        return Tally(self.whole + (fraction >> _BITS), fraction & (2**_BITS - 1))

    def minus(self, other: "Tally") -> "Tally":
        """Returns the difference, which in fixed point is exact."""
        if is_floating(self.whole):
            return self.add(-other.whole).add(-other.fraction)
        fraction = self.fraction - other.fraction
        return Tally(self.whole - other.whole + (fraction >> _BITS), fraction & (2**_BITS - 1))

    def least(self) -> "Tally":
        """Returns the least fixed-point sum along the first axis."""
        whole, fractions = self._contenders()
        return Tally(whole, _arms.fold(jnp.minimum, fractions))

    def argmin(self) -> Array:
        """Returns where the least fixed-point sum is along the first axis."""
        _, fractions = self._contenders()
        rows = _arms.indices(len(fractions), fractions.ndim - 1)
        return _arms.best(-fractions, jnp.broadcast_to(rows, fractions.shape))

    def _contenders(self) -> tuple[Array, Array]:
        """Returns the least whole part, and the fractions, raised to 1 where the part is higher."""
        whole = _arms.fold(jnp.minimum, self.whole)
        return whole, jnp.where(self.whole == whole, self.fraction, 2**_BITS)

    def value(self, dtype: DTypeLike = jnp.float32) -> Array:
        """Returns the sum, rounded to a float."""
        return self.whole.astype(dtype) + self.get_remainder(dtype)

    def get_remainder(self, dtype: DTypeLike = jnp.float32) -> Array:
        """Returns the part of the sum that is not in `whole`."""
        return self.fraction.astype(dtype) * (1 if is_floating(self.whole) else 2.0**-_BITS)


def for_any_scale(state: Any) -> Any:
    """Returns a first state whose empty tallies take values of any size."""

    def widen(node: Any) -> Any:
        return Tally.zeros(node.whole.shape, any_scale=True) if _is_tally(node) else node

    return jax.tree.map(widen, state, is_leaf=_is_tally)


def has_fixed_point(state: Any) -> bool:
    """Returns whether a state has a tally that takes only values in [0, 1]."""
    nodes = jax.tree.leaves(state, is_leaf=_is_tally)
    return any(_is_tally(node) and not is_floating(node.whole) for node in nodes)


def _is_tally(node: Any) -> bool:
    return isinstance(node, Tally)
