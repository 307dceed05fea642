"""Parameters that are tuned on a fixed grid, each point of which takes an equal share of δ."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxbounds._inputs.delta import Delta
from jaxbounds._inputs.domains import POSITIVE
from jaxbounds._numerics.arrays import lax, xp

GRID = POSITIVE.but(min_length=1, scalar_ok=True, sets_dtype=False)


class Grid(NamedTuple):
    """The first `size` `[...]` of `points` `[..., k]`. The size may be traced."""

    points: Array
    size: Array

    @classmethod
    def of(cls, points: Array) -> "Grid":
        """Returns the grid of all the given points."""
        return cls(points, xp.asarray(points.shape[-1], points.dtype))

    @classmethod
    def geometric(cls, first: float, ratio: float, size: Array, max_size: int) -> "Grid":
        """Returns the grid first·ratioⁱ, with `size` rounded up and kept from 1 to `max_size`."""
        points = xp.array([first * ratio**i for i in range(max_size)], size.dtype)
        return cls(points, xp.clip(xp.ceil(lax.stop_gradient(size)), 1, max_size))

    def least(
        self, bound: Callable[[Array, Array], Array], kl: Array | float, n: Array, delta: Delta
    ) -> Array:
        """Returns the least `bound(points, budget)`, with budget (kl + ln(size/δ))/n `[..., 1]`."""
        values = bound(self.points, (delta / self.size).budget(n, kl)[..., None])
        paid = xp.arange(self.points.shape[-1], dtype=self.size.dtype) < self.size[..., None]
        return xp.where(paid, values, xp.inf).min(-1)
