"""Columns of cells as Arrow arrays."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

type Cells = Any  # an Arrow array of text, numbers or booleans
NESTED: dict[type, str] = {list: "[...]", dict: "{...}"}


def is_text(cells: Cells) -> bool:
    """Returns whether the cells still have to be parsed."""
    return bool(cells.type == pa.large_string())


def cells_of(values: Sequence[Any]) -> Cells:
    """Makes a column of Python values: numbers or booleans if all are, and otherwise text."""
    if (kinds := set(map(type, values)) - {type(None)}) <= {float, int} or kinds in ({str}, {bool}):
        with contextlib.suppress(OverflowError, UnicodeEncodeError, pa.ArrowInvalid):
            return pa.array(values)
    # JSON allows a lone surrogate, and UTF-8 does not.
    return pa.array([as_text(x).encode(errors="backslashreplace") for x in values], pa.string())


def as_text(cell: Any) -> str:
    """Returns a value as text. A fourth decimal keeps 1.234 from being read as thousands."""
    if not isinstance(cell, float):
        return "" if cell is None else NESTED.get(type(cell)) or str(cell)
    return re.sub(r"^(-?[1-9]\d{0,2}\.\d{3})$", r"\g<1>0", repr(cell).removesuffix(".0"))


def simplify_cells(cells: Cells) -> Cells:
    """Leaves numbers and booleans, and makes text of all else."""
    cells = cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
    if isinstance(cells.type, pa.UuidType) or pa.types.is_fixed_size_binary(cells.type):
        cells = pa.array(
            [x and str(x.hex() if isinstance(x, bytes) else x) for x in cells.to_pylist()]
        )
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    if not any(is_kind(cells.type) for is_kind in kinds):
        try:
            cells = cells.cast(pa.large_string())
        except pa.ArrowException:  # such as lists or images
            cells = pa.repeat(pa.scalar(f"<{cells.type}>", pa.large_string()), len(cells))
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
