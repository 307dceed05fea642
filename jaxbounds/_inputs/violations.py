"""Finds the first entry of an array that is outside a domain, on the host or on its devices."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._inputs.device_arrays import eager_float64, stays_on_device, with_auto_axes
from jaxbounds._inputs.domains import Domain
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import Numeric, is_floating


class Violation(NamedTuple):
    """An entry outside a domain, and its index in the array."""

    indices: tuple[int, ...]
    value: Numeric


def find_violation(
    x: Numeric, domain: Domain, others: tuple[Numeric, ...]
) -> tuple[Violation | None, Numeric | None]:
    """Returns the first violation or None, and the float64 sums that `domain.total` constrains."""
    resident = next(filter(stays_on_device, (x, *others)), None)
    if resident is None:
        with np.errstate(all="ignore"):
            is_valid, totals = _test_entries(x, domain, others)
            return None if is_valid else _as_violation(*_locate(x, domain, others)), totals
    # The wording is not part of the compiled function.
    static_domain = domain.but(allowed="")
    with eager_float64(resident):
        x, others = jax.tree.map(with_auto_axes, (x, others))
        is_valid, totals = _test_entries_on_device(x, static_domain, others)
        if is_valid:
            return None, totals
        violation = _as_violation(*jax.device_get(_locate_on_device(x, static_domain, others)))
    if 0 < abs(float(violation.value)) < float(jnp.finfo(violation.value.dtype).tiny):
        # XLA on a CPU compares a subnormal number as zero, so NumPy decides.
        return find_violation(np.asarray(x), domain, tuple(map(np.asarray, others)))
    return violation, totals


def _as_floats(x: Numeric) -> Numeric:
    """Also widens float8, some of whose formats have no infinity to compare with."""
    return x if is_floating(x) and x.dtype.itemsize > 1 else x.astype(np.float64)


def _compute_validity(x: Numeric, domain: Domain, others: tuple[Numeric, ...]) -> Numeric:
    return domain.holds(_as_floats(x), *map(_as_floats, others))


def _test_entries(
    x: Numeric, domain: Domain, others: tuple[Numeric, ...]
) -> tuple[Numeric, Numeric | None]:
    totals = domain.total.of(x.astype(np.float64, copy=False)) if domain.total else None
    return np.all(_compute_validity(x, domain, others)), totals


def _locate(
    x: Numeric, domain: Domain, others: tuple[Numeric, ...]
) -> tuple[tuple[Numeric, ...], Numeric]:
    namespace = x.__array_namespace__()
    validity = namespace.asarray(_compute_validity(x, domain, others))
    index = namespace.unravel_index(validity.argmin(), validity.shape)
    value = namespace.broadcast_to(_as_floats(x), validity.shape)[index]
    return index[validity.ndim - x.ndim :], value


def _as_violation(index: tuple[Numeric, ...], value: Numeric) -> Violation:
    return Violation(tuple(map(int, index)), value[()])


_jit_with_static_domain = functools.partial(bounded_jit, static_argnames="domain")
_test_entries_on_device = _jit_with_static_domain(_test_entries)
_locate_on_device = _jit_with_static_domain(_locate)
