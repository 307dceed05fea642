"""A DataFrame or a dict of columns as a table."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.table import BaseTable, Encoded, Options

_NULLS = {"nan", "None", "<NA>", "NaT"}


class FrameTable(BaseTable):
    """The columns of `frame`, including its index if that has a name or duplicates."""

    def __init__(self, name: str, frame: Any) -> None:
        if any(x is not None for x in getattr(getattr(frame, "index", None), "names", ())):
            frame = frame.reset_index()
        labels = list(frame if isinstance(frame, Mapping) else frame.columns)
        titles, self.columns = list(map(str, labels)), [frame[label] for label in labels]
        require_same_order(**{name: self.columns})
        shapes = set(map(np.shape, self.columns))
        if len(shapes) != 1 or len(shape := next(iter(shapes))) != 1 or not shape[0]:
            raise ValueError(f"{name} must have distinct columns of one length, but has {shapes}")
        if not getattr(getattr(frame, "index", None), "is_unique", True):
            titles.append("the index")
            self.columns.append(frame.index)
        super().__init__(titles, len(titles), np.arange(shape[0]))
        self.name = name
        if len(titles) > len(labels):
            self.roles[-1], self.reasons[len(labels)] = "index", "the index"

    def get_cell(self, column: int, row: int) -> Any:
        return np.asarray(self.columns[column])[row : row + 1].tolist()[0]

    def encode(self, column: int) -> Encoded:
        cells = np.asarray(self.columns[column])
        if cells.dtype.kind in "biuf":
            distinct, codes = np.unique(cells, return_inverse=True)
            return Encoded([_format_cell(x) for x in distinct.tolist()], codes)
        texts = list(map(_format_cell, cells))
        indices = {text: i for i, text in enumerate(sorted(set(texts)))}
        return Encoded(list(indices), np.array([indices[text] for text in texts]))

    def parse_numbers(self, column: int) -> HostArray:
        if (cells := np.asarray(self.columns[column])).dtype.kind in "biuf":
            return cells.astype(float)
        texts, codes = self.encode(column)
        numbers = np.full(len(texts), np.nan)
        for code, text in enumerate(texts):
            with contextlib.suppress(ValueError):
                numbers[code] = float({"True": "1", "False": "0"}.get(text, text.removesuffix("%")))
        return numbers[codes]

    def validate_values(self, column: int, values: HostArray, options: Options) -> HostArray:
        name = f"{self.name}[{self.names[column]!r}]"
        are_grades = np.isfinite(values).sum() > np.isfinite(self.parse_numbers(column)).sum()
        return validate_array(name, values if are_grades else self.columns[column], options)

    def drop_mean_row(self) -> None:
        raise self.error("the last row is the mean of the others: drop it")


def validate_array(name: str, cells: Any, options: Options) -> HostArray:
    """Returns `as_floats(name, cells)`, or raises for NaN if `options.missing` is "error"."""
    values = as_floats(name, cells)
    if options.missing == "error" and (is_missing := np.isnan(values)).any():
        index = np.argwhere(is_missing)[0].tolist()
        raise ValueError(f"{name}{index} is missing: {options.format_missing_advice()}")
    return values


def as_floats(name: str, cells: Any) -> HostArray:
    """Returns an array of floats, with NaN for whatever stands for a missing value."""
    if isinstance(cells, np.ma.MaskedArray):
        cells = np.where(cells.mask, np.nan, cells.data)
    elif hasattr(cells, "isna") and cells.isna().to_numpy().any():
        cells = cells.astype(object).to_numpy(na_value=np.nan)
    return np.asarray(checks.as_real(name, cells))


def _format_cell(cell: object) -> str:
    text = str(cell).strip()
    return "" if text in _NULLS and not isinstance(cell, str) else text
