"""Finite classes and decision trees, as priors for Occam's razor."""

import math
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import IN_RANGE, NON_NEGATIVE, RANGE, SAMPLE_SIZE, WHOLE
from jaxbounds._numerics.floats import Numeric, Toward, nudge, uncast
from jaxbounds._numerics.relaxations import in_range, pinsker
from jaxbounds.extend._formula import formula


def finite_class_upper(
    risks: Numeric, *, size: Numeric, n: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> Array:
    """Bounds the risk of every hypothesis in a finite class at once, by a union bound.

        L(h) ≤ risks(h) + (high − low)·√(ln(size/δ)/(2n))

    The data must be i.i.d., and the class chosen without them. `occam_kl_upper` with a
    `log_prior` of −ln(size) is never looser.

    Args:
        risks: The empirical risks, `[...]`.
        size: The number of hypotheses, `[...]`. A Python integer may have any size.
        n: The sample size, `[...]`.
        delta: The total failure probability, `[...]`. For both sides at once, give each half.
        range: The (low, high) of the loss, `[..., 2]`.

    Example:
        >>> print(f"{jb.selection.finite_class_upper(0.1, size=100, n=1000, delta=0.05):.4f}")
        0.1616
        >>> print(f"{jb.selection.finite_class_upper(0.1, size=2**5000, n=10**6, delta=0.05):.4f}")
        0.1416
    """
    return _finite_class(risks, _log(size), n, delta, range, Toward.UP)


def finite_class_lower(
    risks: Numeric, *, size: Numeric, n: Numeric, delta: Numeric, range: Numeric = (0, 1)
) -> Array:
    """Mirrors `finite_class_upper`. Each side takes its own delta.

    Example:
        >>> print(f"{jb.selection.finite_class_lower(0.1, size=100, n=1000, delta=0.05):.4f}")
        0.0384
    """
    return _finite_class(risks, _log(size), n, delta, range, Toward.DOWN)


@formula(depth=WHOLE, num_tests=SAMPLE_SIZE.up)
def tree_log_prior(
    depth: Numeric,
    *,
    num_tests: Numeric = 1,
    decay: Literal["geometric", "polynomial"] = "geometric",
) -> Array:
    """Returns the `log_prior` of one binary decision tree, for the Occam bounds, rounded down.

        ln(1/π) = 2^depth·ln 2 + (2^depth − 1)·ln(num_tests) + ln(1/share of this depth)

    Args:
        depth: From 0, `[...]`.
        num_tests: How many fixed tests each inner node chooses from, `[...]`. The default of 1 is
            for splits that were fixed beforehand, so that only the leaves' labels are learnt.
        decay: Whether depth d has the share 2^−(d + 1), or 1/((d + 1)(d + 2)).

    Example:
        >>> print(f"{jb.selection.tree_log_prior(5):.2f}")
        -26.34
    """
    # exp2 is computed through exp, and errs in proportion to its argument.
    leaves = nudge(jnp.exp2(depth), Toward.UP, 1, jnp.exp2(depth) * depth)
    share = (
        (depth + 1) * math.log(2) if decay == "geometric" else jnp.log((depth + 1) * (depth + 2))
    )
    tests = jnp.where(num_tests > 1, leaves - 1, 0) * jnp.log(num_tests)
    return nudge(-(leaves * math.log(2) + tests + share), Toward.DOWN, 6)


def _log(size: Numeric) -> Numeric:
    """Returns ln size, also of an integer that would overflow a float."""
    if isinstance(size, int) and size >= 1:
        return math.log(size)
    if checks.is_traced(size):
        return jnp.log(checks.checked("size", size, SAMPLE_SIZE))
    x = checks.as_real("size", size)
    checks.check("size", x, SAMPLE_SIZE)
    return np.log(np.asarray(x, np.float64))


@formula(
    risks=IN_RANGE,
    size=NON_NEGATIVE.up.but(sets_dtype=False),
    n=SAMPLE_SIZE,
    delta=DELTA,
    range=RANGE,
)
def _finite_class(
    risks: Numeric, size: Numeric, n: Numeric, delta: Numeric, range: Numeric, side: Toward
) -> Array:
    """Returns either side's bound. `size` holds a logarithm, and is named for error messages."""
    return in_range(pinsker, uncast(risks, side), delta.budget(n, size), range, side)
