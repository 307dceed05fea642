"""Splits of a sample that do not look at its values."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FRACTION, NEAR_ONE


def hold_out(key: Array | None, n: int, shares: Sequence[float]) -> tuple[Array, ...]:
    """Cuts the rows 0 … n − 1 into parts, such as for training, validation and testing.

    Args:
        key: To shuffle with. None keeps the order, as for a time series.
        n: The number of rows.
        shares: The fraction in each part. They sum to 1, and no part may come out empty.

    Example:
        >>> train, validation, test = jb.learners.hold_out(None, 10, [0.6, 0.2, 0.2])
        >>> print(train, validation, test)
        [0 1 2 3 4 5] [6 7] [8 9]
    """
    n = checks.whole_number("n", n, 1, 2**31 - 1)
    fractions = checks.vector("shares", shares, FRACTION.but(min_length=2)).tolist()
    checks.check("the sum of shares", whole := math.fsum(fractions), NEAR_ONE)
    ends = [0, *(round(n * end / whole) for end in itertools.accumulate(fractions))]
    if len(set(ends)) < len(ends):
        raise ValueError(f"shares must leave no part empty, but {fractions} of {n} rows do")
    return tuple(jnp.split(_order(key, n), ends[1:-1]))


def folds(key: Array | None, n: int, num_folds: int) -> Array:
    """Returns which rows each fold validates on, `[num_folds, n]`. Sizes differ by at most 1.

    A learner's `mask` takes the complement, so that `vmap` fits all folds at once. With a `key` of
    None, each fold is a run of consecutive rows.

    Example:
        >>> print(jb.learners.folds(None, 5, 2).astype(int))
        [[1 1 1 0 0]
         [0 0 0 1 1]]
    """
    n = checks.whole_number("n", n, 2, 2**31 - 1)
    size, extra = divmod(n, checks.whole_number("num_folds", num_folds, 2, n))
    starts = jnp.array([i * size + min(i, extra) for i in range(int(num_folds) + 1)], jnp.int32)
    places = _order(key, n)[None]
    return (starts[:-1, None] <= places) & (places < starts[1:, None])


def _order(key: Array | None, n: int) -> Array:
    rows = jnp.arange(n, dtype=jnp.int32)
    if key is None:
        return rows
    checks.check_key(key)
    return jax.random.permutation(key, rows)
