"""Reads the columns of a log. Errors name the row, counted from 0."""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.device_arrays import as_resident, colocated, convert, stays_on_device
from jaxbounds._inputs.domains import MODERATE, Domain
from jaxbounds._inputs.violations import find_violation
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric

_MODERATE_AS_FLOAT64 = MODERATE.but(
    contains=lambda x: MODERATE.contains(x.astype(np.float64, copy=False))
)


def read_column(name: str, given: Numeric, domain: Domain) -> Numeric:
    """Returns checked floats in their own precision: a read-only copy, or a large JAX array."""
    if checks.is_traced(given):
        raise ValueError(f"{name} must be concrete, but is traced")
    try:
        column = keep_or_copy(checks.as_real(name, given))
    except ValueError:
        _name_bad_cell(name, given)
        raise
    if column.ndim != 1 or not column.size:
        raise ValueError(
            f"{name} must have one entry for each of one or more rows, but has shape {column.shape}"
        )
    column = column if column.dtype.kind == "f" else convert(column, np.float64)
    require(_test_entries(column, domain), f"{name} must be {domain.allowed}", column)
    return make_read_only(column)


def keep_or_copy(x: Any) -> Numeric:
    """Returns an array that the caller cannot change: a large JAX array, or a NumPy copy."""
    return as_resident(x) if stays_on_device(x) else np.array(x)


def make_read_only(x: Numeric) -> Numeric:
    """Returns the same array, which can no longer be written to."""
    if isinstance(x, np.ndarray):
        x.flags.writeable = False
    return x


def require(holds: Numeric, rule: str, column: Numeric) -> None:
    """Raises for the first row that breaks the rule."""
    if _are_all_true(holds):
        return
    row, count, cell = jax.device_get(_find_failure(holds, column))
    others = count - 1
    more = f" ({others:,} more {'rows do' if others > 1 else 'row does'} not fit)"
    value = str(cell[()]).removesuffix(".0")
    raise ValueError(f"{rule}, but row {row} has {value}{more if others else ''}")


def require_cells(name: str, table: Numeric, domain: Domain) -> None:
    """Raises for the first row of a table `[rows, columns]` with a cell outside the domain."""
    if find_violation(table, domain, ())[0] is not None:
        holds, cells = _find_invalid_cells(table, domain)
        require(holds, f"{name} must be {domain.allowed}", cells)


def require_finite_contexts(contexts: Any) -> None:
    """Raises for the first row with a feature that no model could use."""
    for table in jax.tree.leaves(contexts):
        x = table if isinstance(table, Array) else np.asarray(table, np.float64)
        if find_violation(x, _MODERATE_AS_FLOAT64, ())[0] is not None:
            require_cells("contexts", _flatten_rows(x), MODERATE)


@functools.partial(colocated, static_argnums=1)
def _test_entries(column: Numeric, domain: Domain) -> Numeric:
    return domain.holds(column)


@colocated
def _are_all_true(flags: Numeric) -> Numeric:
    return flags.all()


@colocated
def _find_failure(holds: Numeric, column: Numeric) -> tuple[Numeric, ...]:
    row = holds.argmin()
    return row, (~holds).sum(), column[row]


@functools.partial(colocated, static_argnums=1)
def _find_invalid_cells(table: Numeric, domain: Domain) -> tuple[Numeric, Numeric]:
    """Returns which rows are valid, and the first invalid cell of each other row."""
    valid = domain.holds(table)
    return valid.all(1), table[xp.arange(len(table)), valid.argmin(1)]


@colocated
def _flatten_rows(x: Numeric) -> Numeric:
    return x.astype(np.float64, copy=False).reshape(len(x), -1)


def _name_bad_cell(name: str, given: Any) -> None:
    cells: Any = np.ma.asarray(given, object)
    for row, cell in enumerate(cells if cells.ndim == 1 else ()):
        if not isinstance(cell, int | float | np.number | np.bool_):
            shown = "no value" if cell is np.ma.masked else repr(cell)
            raise ValueError(f"{name} must be numbers, but row {row} has {shown}") from None
