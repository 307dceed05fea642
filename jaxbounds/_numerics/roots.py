"""Root finding."""

from collections.abc import Callable

from jax import Array

from jaxbounds._numerics.arrays import lax, xp
from jaxbounds._numerics.floats import from_bits, to_bits


def bisect(is_outside: Callable[[Array], Array], inside: Array, outside: Array, ulps: int) -> Array:
    """Narrows brackets of non-negative floats to `ulps` and returns their outer ends.

    Halving the distance between bit patterns gives the same relative accuracy at every
    magnitude, in at most as many steps as the float has bits. A bracket that is narrow enough
    is left alone, so no result depends on the rest of its batch.
    """

    def is_wide(bracket: tuple[Array, Array]) -> Array:
        return xp.abs(bracket[1] - bracket[0]) > ulps

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        inner, outer = bracket
        middle = inner + (outer - inner) // 2
        wide, beyond = is_wide(bracket), is_outside(from_bits(middle))
        return xp.where(wide & ~beyond, middle, inner), xp.where(wide & beyond, middle, outer)

    start = (to_bits(inside), to_bits(outside))
    return from_bits(lax.while_loop(lambda bracket: is_wide(bracket).any(), halve, start)[1])


def divide_by_slope(linear: Callable[[Array], Array], y: Array) -> Array:
    """Solves an elementwise linear equation for `lax.custom_root`, staying finite if it is flat."""
    slope = linear(xp.ones_like(y))
    return y * xp.where(slope == 0, 0, 1 / xp.where(slope == 0, 1, slope))
