"""A file's table, with its columns in Arrow arrays."""

from argparse import Namespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.table import BaseTable, Encoded, Options
from jaxbounds.cli._files.cells import Cells, simplify_cells
from jaxbounds.cli._files.numbers import checked, parse
from jaxbounds.cli._report import Source

MAX_COLUMNS = 100_000
_FLAGS = "label model id arm action reward cost propensity target_column confidence judge"


class Table(BaseTable):
    """A file's columns. `rows` are numbered as a spreadsheet would show them.

    Attributes:
        decimal: "point" or "comma", if the user has said.
        marks: The decimal marks that its first rows show, once they have been looked for.
    """

    def __init__(self, titles: list[str] | None, columns: list[Cells], rows: HostArray) -> None:
        super().__init__(titles, len(columns), rows)
        self.columns = list(map(simplify_cells, columns))
        self.decimal: str | None = None
        self.marks: set[str] | None = None

    def get_cell(self, column: int, row: int) -> Any:
        return self.columns[column][row].as_py()

    def encode(self, column: int) -> Encoded:
        raw = self.columns[column].combine_chunks().dictionary_encode(null_encoding="encode")
        texts = pc.utf8_trim_whitespace(raw.dictionary.cast(pa.large_string()))
        trimmed = texts.fill_null("").dictionary_encode()
        codes = np.asarray(trimmed.indices, np.int64)[raw.indices.to_numpy()]
        return Encoded(trimmed.dictionary.to_pylist(), codes)

    def parse_numbers(self, column: int) -> HostArray:
        return parse(self, self.columns[column], letters=True)

    def validate_values(self, column: int, values: HostArray, options: Options) -> HostArray:
        if_missing = f": {options.format_missing_advice()}" if options.missing == "error" else None
        if_outside = ": set --range, or pick the models with --columns"
        return checked(self, column, values, options.range, (if_outside, if_missing))

    def drop_mean_row(self) -> None:
        self.notes.append(f"Row {self.rows[-1]} is the mean of the others, and is not counted.")
        self.columns, self.rows = [x[:-1] for x in self.columns], self.rows[:-1]

    def summary(self) -> Source:
        """Accounts for the whole file, once every column that is wanted has been used."""
        unused = (i for i in range(len(self.names)) if i not in self.used)
        ignored = {self.names[i]: self.reasons.get(i, "not asked for") for i in unused}
        return Source(self.name, len(self.rows), ignored, list(filter(None, self.notes)))


def asked_for(options: Namespace) -> list[str]:
    """Returns the columns that the command line names."""
    given = vars(options)
    return [*filter(None, map(given.get, _FLAGS.split())), *(given.get("columns") or ())]


def require_column_count(count: int) -> None:
    """Raises if `count` exceeds `MAX_COLUMNS`."""
    if count > MAX_COLUMNS:
        raise ValueError(f"it has {count:,} columns, which is over the limit of {MAX_COLUMNS:,}")
