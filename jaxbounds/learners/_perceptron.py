"""The perceptron."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import Numeric
from jaxbounds.learners._examples import SIGN, Examples, warn_unless

_State = tuple[Array, Array, Array, Array]


class Separator(NamedTuple):
    """What the perceptron found.

    Attributes:
        weights: `[d]`. The class of x is the sign of `x @ weights`.
        num_updates: How many mistakes it corrected.
        separates: Whether it is right on every example. If not, it ran out of updates.
    """

    weights: Array
    num_updates: Array
    separates: Array


def perceptron(
    x: Numeric,
    y: Numeric,
    *,
    max_updates: int = 10_000,
    key: Array | None = None,
    mask: Numeric = None,
) -> Separator:
    """Adds y·x of a misclassified example to the weights until there is none (Rosenblatt 1958).

    If ‖x‖ ≤ R and a unit vector separates the classes by a margin γ, that takes at most (R/γ)²
    updates (Novikoff 1962). If it does not end in time, it warns, and `separates` is false.

    Args:
        x: Features, `[n, d]`. See `with_intercept`.
        y: Classes, −1 or 1, `[n]`.
        max_updates: When to give up.
        key: If given, each mistake is drawn at random. By default it cycles through the rows.
        mask: The rows to learn from, `[n]`.

    Example:
        >>> found = jb.learners.perceptron([[0, 1], [2, 1], [3, 1]], [-1, 1, 1])
        >>> print(found.weights, found.num_updates, found.separates)
        [ 2. -1.] 3 True
    """
    max_updates = checks.whole_number("max_updates", max_updates, 0, 2**31 - 1)
    if key is not None:
        checks.check_key(key)
    found = _correct(Examples.read(x, y, mask, SIGN), max_updates, key)
    warn_unless(
        found.separates,
        f"The perceptron still errs after {max_updates:,} updates: the data are not linearly "
        "separable through the origin, or only by a narrow margin.",
    )
    return found


@bounded_jit
def _correct(examples: Examples, max_updates: Array, key: Array | None) -> Separator:
    x, y = examples.masked()
    signed, size = x * y[:, None], len(x)
    rows = jnp.arange(size, dtype=jnp.int32)

    def update(state: _State) -> _State:
        weights, wrong, count, last = state
        if key is None:
            rank = (rows - last - 1) % size
        else:
            rank = jax.random.randint(jax.random.fold_in(key, count), (size,), 0, 2**30, jnp.int32)
        row = rows[jnp.where(wrong, rank, 2**31 - 1).argmin()]
        weights += signed[row]
        margins = jnp.matmul(signed, weights, precision="highest")
        return weights, examples.mask & ~(margins > 0), count + 1, row

    weights, wrong, count, _ = lax.while_loop(
        lambda state: state[1].any() & (state[2] < max_updates) & examples.valid,
        update,
        (jnp.zeros_like(x[0]), examples.mask, jnp.int32(0), jnp.int32(-1)),
    )
    valid = examples.valid
    return Separator(checks.nan_unless(valid, weights), count, valid & ~wrong.any())
