"""What a bound's results claim, and whether that is true."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbounds._inputs.domains import NEAR_ONE
from jaxbounds._numerics.floats import Numeric, Toward, cast, float_dtype


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Reading:
    """How a bound's result was understood. Reports say it, so that a misreading shows."""

    kind: str
    count: int

    def __str__(self) -> str:
        return f"The {self.kind}" if self.count == 1 else f"One of the {self.count:,} {self.kind}s"


class Claims(NamedTuple):
    """What a bound says of each sample in a batch. `[...]` is the shape of what it bounds.

    Attributes:
        lower: The greatest of its lower bounds, `[batch, ...]`, or None.
        upper: The least of its upper bounds, `[batch, ...]`, or None.
        reach: The mean of its upper bounds less that of its lower ones, `[batch]`.
        undefined: Whether any of them is NaN, `[batch]`.
        weights: The posterior, `[batch, M]`, or None.
        reading: What kind of claims these were taken to be.
    """

    lower: Numeric | None
    upper: Numeric | None
    reach: Numeric
    undefined: Numeric
    weights: Numeric | None
    reading: Reading

    def judge(self, xp: Any, means: Numeric) -> tuple[Numeric, Numeric]:
        """Returns whether each sample fails, and its slack, `[G, batch]`, at means `[G, ...]`."""
        if self.weights is None:
            truth = means[:, None]
        else:
            extremes = means.min(1, keepdims=True), means.max(1, keepdims=True)
            truth = xp.clip((means[:, None] * self.weights[None]).sum(-1), *extremes)
        axes = tuple(range(2, truth.ndim))
        fails, sides = self.undefined[None], 0
        # Rounded so that each comparison is that with the exact mean.
        if self.upper is not None:
            misses = self.upper[None] < cast(truth, self.upper.dtype, Toward.UP)
            fails, sides = fails | misses.any(axes), sides + 1
        if self.lower is not None:
            misses = self.lower[None] > cast(truth, self.lower.dtype, Toward.DOWN)
            fails, sides = fails | misses.any(axes), sides - 1
        return fails, self.reach[None] - sides * truth.mean(axes).astype(self.reach.dtype)


def read(
    xp: Any, shape: tuple[int, ...], lower: Numeric, upper: Numeric, weights: Numeric
) -> Claims:
    """Reads a batch of results about true means of `shape`. Any of the three may be None."""
    if lower is None and upper is None:
        raise ValueError("bound must return a number, but returns None")
    kind = "upper bound" if lower is None else "lower bound" if upper is None else "interval"
    reach, undefined, ends = 0, False, []
    if weights is not None:
        weights = _array(xp, "posterior", weights, shape)[..., 0]
        undefined = ~((weights >= 0).all(-1) & NEAR_ONE.holds(weights.sum(-1)))
    for sign, end in ((-1, lower), (1, upper)):
        if end is not None:
            end = _array(xp, "bound", end, shape if weights is None else ())
            flat = end.reshape(len(end), -1)
            reach, undefined = reach + sign * flat.mean(1), undefined | xp.isnan(flat).any(1)
            end = end.min(-1) if sign > 0 else end.max(-1)
        ends.append(end)
    return Claims(ends[0], ends[1], reach, undefined, weights, Reading(kind, flat.shape[1]))


def agree(first: Claims, second: Claims, tolerance: float, scale: float) -> bool:
    """Returns whether two evaluations are the same, to a tolerance relative to `scale` and them."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return first.reading == second.reading and all(
        np.allclose(x, y, tolerance, tolerance * scale, equal_nan=True) for x, y in pairs
    )


def _array(xp: Any, name: str, x: Numeric, shape: tuple[int, ...]) -> Numeric:
    """Returns `[batch, *shape, claims]`."""
    if not hasattr(x, "shape") or x.shape[1 : 1 + len(shape)] != shape:
        given = x.shape[1:] if hasattr(x, "shape") else type(x).__name__
        raise ValueError(
            f"{name} must return an array whose shape starts with {shape}, that of the true "
            f"means, but returns {given}"
        )
    x = x if xp is np else x.astype(float_dtype(x))
    return x.reshape(len(x), *shape, math.prod(x.shape[1 + len(shape) :]))
