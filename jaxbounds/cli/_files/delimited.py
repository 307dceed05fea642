"""Text with a delimiter between its cells."""

import csv
import io
import re
from argparse import Namespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from jaxbounds._numerics.floats import HostArray
from jaxbounds._runtime import extras
from jaxbounds.cli._files.cells import Cells
from jaxbounds.cli._files.layout import SAMPLE_ROWS, Layout, find_layout
from jaxbounds.cli._files.source import Limit
from jaxbounds.cli._files.table import Table
from jaxbounds.cli._report import counted

# On a tie the earlier wins, since a comma or a space may also stand within a number.
_DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
_LONGEST_LINE, _SAMPLE_BYTES = 2**24, 2**20
# A name above numbers, whose decimal commas would look like delimiters.
_ONE_COLUMN = re.compile(r"(?:.*\n)*?(?=.*[^\d\s])[^,\n]*\n((?: *[+-]?\d+(?:,\d+)? *%? *\n)+)")


def read_delimited(data: bytes, options: Namespace, limit: Limit) -> Table:
    """Finds the delimiter and the header in the first lines, and leaves the rest to Arrow."""
    if declared := re.match(rb'"?sep=([\t;|,])"?\n', data):  # a hint for Excel
        data = data[declared.end() :]
    delimiter = _DELIMITERS.get(options.delimiter, declared[1].decode() if declared else "")
    delimiter = delimiter or _find_delimiter(_first_lines(data), options.decimal)
    if delimiter == " ":
        data = data.replace(b"\t", b" ")
        while b"  " in data:
            data = data.replace(b"  ", b" ")
        data = data.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")
    limit.require_cells(data.count(delimiter.encode()) + data.count(b"\n"))
    lines = _first_lines(data)
    csv.field_size_limit(_LONGEST_LINE)
    tidied = [re.sub("^# ", "#", line) for line in lines]  # as NumPy writes a header
    reader = csv.reader(tidied, delimiter=delimiter, skipinitialspace=True)
    rows = [(row, reader.line_num) for row in reader]
    layout = find_layout([row for row, _ in rows], options)
    above = rows[layout.start - 1][1] if layout.start else 0
    if layout.width == 1 and not options.delimiter and "," in "".join(lines[above:]):
        layout.notes.append("Read one column with decimal commas; --delimiter comma reads two.")
    if delimiter == "," and not options.delimiter and not layout.titles:
        _reject_split_decimals(lines[above:])
    return _parse(data, len("".join(lines[:above]).encode()), delimiter, layout)


def _first_lines(data: bytes) -> list[str]:
    lines: list[str] = []
    stream, filled = io.BytesIO(data), 0
    while filled < (SAMPLE_ROWS if stream.tell() < _SAMPLE_BYTES else 10):
        if len(line := stream.readline(_LONGEST_LINE)) == _LONGEST_LINE:
            raise ValueError(f"line {len(lines) + 1} is longer than {_LONGEST_LINE:,} bytes")
        if not line or len(lines) > _SAMPLE_BYTES:
            break
        lines.append(line.decode())
        filled += bool(line.strip())
    return lines


def _find_delimiter(lines: list[str], decimal: str | None) -> str:
    """Returns that of the lines. For one column, it returns one that is absent."""
    # Neither what is quoted nor how it is aligned says anything of the delimiter.
    text = re.sub(" +", " ", re.sub(r'("[^"]*("|\Z))+', '"x"', "".join(lines)))
    sample = "".join(line[:1000].strip(" ") + "\n" for line in text.split("\n") if line.strip())
    if (lone := _ONE_COLUMN.fullmatch(sample)) and re.fullmatch(r"(\d+,[01]\n)+", lone[1]):
        advice = "say --delimiter semicolon for one, or --delimiter comma for two"
        raise ValueError(f"{lone[1].split()[0]!r} could be one number or two: {advice}")
    body = sample[sample.rfind("\n", 0, len(sample) * 3 // 4) + 1 :]  # below any title
    barred = "," if decimal == "comma" and '"' not in sample else ""
    if len(allowed := [x for x in _DELIMITERS.values() if x in body and x != barred]) < 2 or lone:
        return allowed[0] if allowed and not lone else ";"
    extras.require("clevercsv", "cli", "finding a delimiter")
    import clevercsv  # slow to import

    dialect = clevercsv.Detector().detect(sample, allowed)
    return dialect.delimiter or ";" if dialect else allowed[0]


def _reject_split_decimals(lines: list[str]) -> None:
    """Raises if another delimiter is on every line, and each comma could be a decimal mark."""
    rows = [re.split(r"[\s;|]+", line.strip()) for line in lines if line.strip()]
    cells = [cell for row in rows for cell in row if "," in cell]
    if (
        cells
        and all(row[1:] for row in rows)
        and all(re.fullmatch(r"[+-]?\d+,\d+%?", x) for x in cells)
    ):
        raise ValueError(f"{cells[0]!r} could be one number or two: pass --delimiter")


def _is_quoting_valid(body: bytes, delimiter: str) -> bool:
    """Returns whether every cell that starts with a quotation mark ends with one (RFC 4180)."""
    start = rf'(?m)(?<![^\n{delimiter}])"'
    unquoted = re.sub(rf'{start}[^"]*+(?:""[^"]*+)*+" *(?![^\n{delimiter}])'.encode(), b"", body)
    return not re.search(start.encode(), unquoted)


def _parse(data: bytes, offset: int, delimiter: str, layout: Layout) -> Table:
    tail = data[-_SAMPLE_BYTES:]
    if offset >= (end := len(data) - len(tail) + len(tail.rstrip(b"\n "))):
        return Table(None, [], np.arange(0))
    body, lines = pa.py_buffer(data).slice(offset, end - offset), data.count(b"\n", offset, end) + 1
    columns, rows, count = _columns(body, delimiter, layout, b'"' in data)
    if count < lines and not _is_quoting_valid(data[offset:end], delimiter):
        if delimiter != "\t":
            raise ValueError("a quotation mark is never closed, so some rows would run together")
        columns, rows, count = _columns(body, delimiter, layout, False)  # TSV need not quote
    if layout.one_column and len(rows) < count:
        row = np.setdiff1d(layout.start + 1 + np.arange(count), rows)[0]
        raise ValueError(f"row {row}: the value is missing")

    blank = np.full(len(rows), not layout.one_column)
    for column in columns:
        blank &= blank.any() and pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
    empty_rows = rows[blank]
    if blank.any():
        # Arrow also gives cells to an empty line, which has no delimiter and so is no row.
        records = csv.reader(io.StringIO(data[offset:end].decode()), delimiter=delimiter)
        empty_lines = [layout.start + i for i, row in enumerate(records, 1) if not row]
        empty_rows = np.setdiff1d(empty_rows, empty_lines)
        columns, rows = [column.filter(~blank) for column in columns], rows[~blank]
    quoted = f"Quoted cells hold {counted(lines - count, 'line break')}." * (count < lines)
    table = layout.table(columns, rows, count, quoted)
    table.empty_rows = empty_rows
    return table


def _columns(
    body: Any, delimiter: str, layout: Layout, quoted: bool
) -> tuple[list[Cells], HostArray, int]:
    """Returns the columns, each row's number, and the count of rows with skipped blank ones."""
    misfits: list[Any] = []

    def skip_if_blank(row: Any) -> str:
        misfits.append(row)
        return "error" if row.text.replace(delimiter, "").strip() else "skip"

    names = list(map(str, range(layout.width)))
    # With threads, Arrow could not tell the number of a row.
    reading = ReadOptions(use_threads=False, block_size=_LONGEST_LINE, column_names=names)
    parsing = ParseOptions(delimiter=delimiter, quote_char=quoted and '"')
    parsing.newlines_in_values = quoted
    parsing.ignore_empty_lines, parsing.invalid_row_handler = False, skip_if_blank
    types = ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string()))
    try:
        columns = read_csv(body, reading, parsing, types).columns
    except pa.ArrowInvalid as error:
        if not misfits or skip_if_blank(row := misfits[-1]) == "skip":
            raise ValueError(f"it cannot be read as a table ({error})") from None
        lacking = (layout.titles or [])[row.actual_columns :]
        cause = f", so column {lacking[0]!r} is missing" if lacking else ""
        cells = f"{counted(row.actual_columns, 'cell')} where the others have {layout.width}{cause}"
        raise ValueError(f"row {layout.start + row.number} has {cells}: {row.text!r:.80}") from None
    count, skipped = len(columns[0]) + len(misfits), [row.number - 1 for row in misfits]
    return columns, np.delete(layout.start + 1 + np.arange(count), skipped), count
