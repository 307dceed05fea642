"""One sheet of an xlsx workbook."""

import io
import re
import zipfile
from argparse import Namespace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from jaxbounds._runtime import extras
from jaxbounds._tables.table import folded
from jaxbounds.cli._files.cells import as_text, cells_of
from jaxbounds.cli._files.layout import SAMPLE_ROWS, find_layout
from jaxbounds.cli._files.source import Limit
from jaxbounds.cli._files.table import Table

_ROW = re.compile(rb'<(?:\w+:)?row [^>]*?\br="(\d+)"')
_FAR_COLUMN = re.compile(rb' r="([A-Z]{2,3})\d')
_CELL = rb'<(?:\w+:)?c (?=[^>]*?\br="([A-Z]+)(\d+)")'
_FORMULA = rb"<(?:\w+:)?f\b[^>]*?(?:/>|>[^<]*</(?:\w+:)?f>)"
_VALUE = rb"(?:<(?:\w+:)?v>([^<]*))?"
_ERROR_CELL = re.compile(_CELL + rb'[^>]*t="e"[^>]*>(?:' + _FORMULA + rb")?" + _VALUE)
_FORMULA_CELL = re.compile(_CELL + rb'(?![^>]*t="str")[^>]*>' + _FORMULA + _VALUE)
_UNCALCULATED = "a formula that was never calculated: open and save the workbook in a spreadsheet"
Defects = dict[tuple[int, int], str]  # by row and column, from 1


def read_workbook(archive: zipfile.ZipFile, data: bytes, options: Namespace, limit: Limit) -> Table:
    """Reads the values that were last calculated, and runs no formula."""
    extras.require("python_calamine", "cli", "reading a workbook")
    from python_calamine import CalamineError, CalamineWorkbook

    defects = {x: _survey(archive, part, limit) for x, part in _sheets(archive).items()}
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        name = _choose(book, options.sheet)
        rows: list[list[Any]] = _sheet(book, name).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise ValueError(f"it is a damaged or truncated workbook ({error})") from None
    # Calamine reads an error as an empty cell, which it is only under --missing.
    messages: dict[int, str] = {}
    for (row, column), defect in sorted(defects[name].items()):
        message = f"row {row}, column {column} holds {defect}"
        if row > len(rows) or not any(map(as_text, rows[row - 1])):
            raise ValueError(message)
        if defect == _UNCALCULATED or vars(options).get("missing") not in ("skip", "worst"):
            messages.setdefault(column - 1, message)

    layout = find_layout([list(map(as_text, row)) for row in rows[: 2 * SAMPLE_ROWS]], options)
    kept = [i for i in range(layout.start, len(rows)) if any(str(x).strip() for x in rows[i])]
    count = kept[-1] + 1 - layout.start if kept else 0
    kept = list(range(layout.start, layout.start + count)) if layout.one_column else kept
    layout.notes.insert(0, f"Read the sheet {name!r}." * (len(book.sheet_names) > 1))
    columns = list(map(cells_of, zip(*(rows[i] for i in kept), strict=True)))
    table = layout.table(columns, np.array(kept, int) + 1, count)
    table.defects = messages
    table.empty_rows = np.setdiff1d(layout.start + 1 + np.arange(count), table.rows)
    return table


def _sheets(archive: zipfile.ZipFile) -> dict[str, str]:
    """Returns the part of the archive that holds each sheet."""
    parts = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
    book, links = (ElementTree.fromstring(archive.read(part)) for part in parts)
    targets = {x.get("Id"): re.sub("^(/?xl/)?", "xl/", x.attrib["Target"]) for x in links}
    sheets = [x.attrib for x in book.iterfind(".//{*}sheet")]
    return {x["name"]: targets[x[key]] for x in sheets for key in x if key.endswith("}id")}


def _survey(archive: zipfile.ZipFile, part: str, limit: Limit) -> Defects:
    """Enforces the limit on a sheet's extent, and returns the cells that have no valid value."""
    height, width, errors, formulas, tail = 0, 26, [], [], b""
    with archive.open(part) as stream:
        for chunk in limit.chunks(stream):
            text, _, tail = (tail + chunk).rpartition(b"row>")  # scans only whole rows
            height = max([height, *map(int, _ROW.findall(text))])
            width = max([width, *map(_column_number, set(_FAR_COLUMN.findall(text)))])
            errors += _ERROR_CELL.findall(text) if b't="e"' in text else []
            formulas += _FORMULA_CELL.findall(text) if b"f>" in text else []
    limit.require_cells(height * width if width > 26 else 0)
    # A writer that cannot calculate saves 0 or nothing, and requests a calculation on load.
    is_requested = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    is_stale = is_requested and all(value in (b"", b"0") for *_, value in formulas)
    found = [(x, y, _UNCALCULATED) for x, y, value in formulas if is_stale or not value]
    found += [(x, y, f"an error, {value.decode()}") for x, y, value in errors]
    return {(int(row), _column_number(letters)): defect for letters, row, defect in found}


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _sheet(book: Any, name: str) -> Any:
    # Merged ranges are not used, and finding them would scan the sheet a second time.
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _choose(book: Any, sheet: str | None) -> str:
    names = book.sheet_names
    if sheet is not None:
        found = [x for x in names if x == sheet] or [x for x in names if folded(x) == folded(sheet)]
    elif len(found := names) > 1:
        found = [x for x in names if _sheet(book, x).height] or names[:1]
    if len(found) != 1:
        raise ValueError(f"--sheet must name one of its sheets: {', '.join(map(repr, names))}")
    return found[0]
