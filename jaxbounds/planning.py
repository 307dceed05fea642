"""How much data a guarantee needs."""

import bisect
import functools
import math
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE
from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._numerics import roots
from jaxbounds._numerics.floats import Numeric, default_float
from jaxbounds._runtime.backend import host_float64

__all__ = ["sample_size"]

_LARGEST = 10**15  # float64 still holds every whole number
_PROBE = 1024  # how much farther a bound that starts at its target is looked at


def sample_size(
    bound: Callable[..., Numeric],
    target: Numeric,
    *,
    side: Literal["upper", "lower"] = "upper",
    at_least: int = 1,
    at_most: int = _LARGEST,
) -> Numeric:
    """Returns the smallest n at which `bound(n=n)` reaches `target`.

    It doubles n and then bisects, so the bound should improve with n. Where it has small steps
    the other way, from a grid or a whole count, the result reaches the target and the size before
    it does not, though a smaller one might.

    A plan is no guarantee: it assumes the empirical values that you put in `bound`.

    Args:
        bound: Takes one number as the keyword `n`, and returns a bound or an array `[...]`. It need
            not be written in JAX, unless this call is traced.
        target: `[...]`.
        side: Whether the bound must fall to the target ("upper") or rise to it ("lower").
        at_least: The smallest n to try.
        at_most: The largest n to try.

    Returns:
        An int, or an array of them `[...]`, found in float64 whatever JAX's precision. Under jit,
        vmap or grad, whole floats in JAX's precision, with NaN where the target is not reached and
        the derivatives of the real n at which the bound equals the target.

    Raises:
        ValueError: If the target is not reached by `at_most`, or the bound moves away from it.

    Example:
        >>> jb.sample_size(lambda n: jb.selection.vc_upper(0, vc_dim=11, n=n, delta=0.01), 0.01)
        15609626
    """
    if not callable(bound):
        raise ValueError(f"bound must be a function of n, but is {bound!r}")
    checks.check_choice("side", side, ("upper", "lower"))
    first = checks.whole_number("at_least", at_least, 1, _LARGEST)
    last = checks.whole_number("at_most", at_most, first, _LARGEST)
    target, sign = checks.as_real("target", target), 1 if side == "upper" else -1
    checks.check("target", target, FINITE)

    def shortfalls(n: Numeric) -> Numeric:
        try:
            value = bound(n=n)
        except ValueError as error:
            hint = "If that n is outside its domain, set at_least or at_most."
            raise ValueError(f"bound fails at n = {n}: {error}. {hint}") from error
        if isinstance(value, tuple):
            raise ValueError("bound must return one side, or a width, but returns a pair")
        if checks.is_traced(value, target):
            return sign * (value - target)
        return sign * (np.asarray(value, np.float64) - np.asarray(target, np.float64))

    # Under vmap and grad, only a call shows whether the bound holds something traced.
    initial = shortfalls(first)
    if is_transformed(initial):

        def search(entry: Array) -> Array:
            return _traced_search(lambda n: shortfalls(n).ravel()[entry], first, last)

        return jax.vmap(search)(jnp.arange(initial.size)).reshape(initial.shape)

    recent = functools.lru_cache(128)(shortfalls)  # all entries try the same doublings
    with host_float64():
        sizes = [
            _host_search(lambda n, entry=entry: recent(n).flat[entry], first, last, side)
            for entry in range(initial.size)
        ]
    return np.array(sizes, np.int64).reshape(initial.shape) if initial.ndim else sizes[0]


def _host_search(shortfall: Callable[..., float], first: int, last: int, side: str) -> int:
    def reaches(n: int) -> bool:
        if math.isnan(shortfall(n)):
            raise ValueError(f"bound must return a number, but is NaN at n = {n:,}")
        return shortfall(n) <= 0

    other = (
        "a lower bound, pass side='lower'" if side == "upper" else "an upper bound, leave side out"
    )
    if reaches(first):
        if shortfall(min(_PROBE * first, last)) > shortfall(first):
            raise ValueError(
                f"bound meets the target at n = {first}, but then gets worse. If it is {other}."
            )
        return first
    low = high = first
    while not reaches(high):
        if high == last:
            short = f"bound is still {shortfall(last):.3g} short of the target at n = {last:,}"
            raise ValueError(f"{short}. If it is {other}.")
        low, high = high, min(2 * high, last)
    return low + bisect.bisect_left(range(low, high), True, key=reaches)


def _traced_search(shortfall: Callable[[Array], Array], first: int, last: int) -> Array:
    dtype = default_float()
    smallest, probe, largest = (
        jnp.asarray(float(n), dtype) for n in (first, min(_PROBE * first, last), last)
    )

    def solve(function: Callable[[Array], Array], start: Array) -> Array:
        high = lax.while_loop(
            lambda n: (function(n) > 0) & (n < largest),
            lambda n: jnp.minimum(2 * n, largest),
            start,
        )
        return jnp.ceil(roots.bisect(lambda n: function(jnp.ceil(n)) <= 0, start, high, ulps=1))

    size = lax.custom_root(
        lambda n: shortfall(n).astype(dtype), smallest, solve, roots.divide_by_slope
    )
    at_first, at_size = shortfall(smallest), shortfall(size)
    valid = (at_size <= 0) & ((at_first > 0) | (shortfall(probe) <= at_first))
    return checks.nan_unless(valid, jnp.where(at_first <= 0, smallest, size))
