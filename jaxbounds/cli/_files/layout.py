"""Finds the title, the header and the first row of data, in the first rows of a sheet or text."""

import re
import statistics
from argparse import Namespace
from typing import NamedTuple

import numpy as np

from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.column_types import names_an_id
from jaxbounds._tables.table import MISSING, NUMERAL, folded
from jaxbounds.cli._files.cells import Cells
from jaxbounds.cli._files.table import Table, asked_for, require_column_count
from jaxbounds.cli._report import counted

Rows = list[list[str]]
SAMPLE_ROWS, _MOST_HEADER_ROWS = 200, 4
_ENOUGH_ROWS = 8  # to tell that a row is unlike the rest
_BINARY = re.compile(r"[01]([.,]0*)?|true|false", re.IGNORECASE)
_VALUE = re.compile(f"{NUMERAL}|true|false|[+-]?inf(inity)?", re.IGNORECASE)


class Layout(NamedTuple):
    """Where a table stands: its header if any, and the index of the row where the data start."""

    titles: list[str] | None
    width: int
    start: int
    one_column: bool  # with content, so that a blank row could be a missing value
    notes: list[str]

    def table(self, columns: list[Cells], kept: HostArray, count: int, note: str = "") -> Table:
        """Makes the table, given the numbers of the rows that were kept of the first `count`."""
        if len(kept) < count:
            first = np.setdiff1d(self.start + 1 + np.arange(count), kept, assume_unique=True)[0]
            blanks = counted(count - len(kept), "blank row")
            self.notes.append(f"Skipped {blanks}, from row {first}.")
        table = Table(self.titles if columns else None, columns, kept)
        table.notes = [*self.notes, note]
        return table


def find_layout(rows: Rows, options: Namespace) -> Layout:
    """Finds the header and the body. A title lies above a header, or has no value in it."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if not (filled := [i for i, row in enumerate(rows) if any(row)]):
        raise ValueError("it is empty")
    width = statistics.mode(len(rows[i]) for i in reversed(filled))  # the later on a tie
    require_column_count(width)
    body = [rows[i] for i in filled if len(rows[i]) == width]
    used = [i for i, column in enumerate(zip(*body, strict=True)) if any(column)]
    after = dict(zip(filled, [*(rows[i] for i in filled[1:]), []], strict=True))
    firsts = [row[0] for row in body]
    keyed = len(set(firsts)) == len(firsts) and all(x.isdecimal() or _is_word(x) for x in firsts)
    if not (full := [i for i in filled if _is_full(rows[i], after[i], used, keyed)]):
        raise ValueError("most of its cells are empty")
    wanted = {folded(name) for name in asked_for(options) if _is_word(name)}
    asked = [i for i in full[:_MOST_HEADER_ROWS] if wanted.intersection(map(folded, rows[i]))]
    first = full[0] if options.header is False else [*asked, _lowest_header(rows, full, width)][0]
    later = [i for i in filled if i > first and len(rows[i]) == width]
    top, below = _fitted(rows[first], width, used), [rows[i] for i in later]
    if (named := options.header) is None:
        named = bool(asked) or (_of_numbers if any(map(_is_value, top)) else _of_words)(top, below)
        upper = rows[first - 1] if first and len(rows[first - 1]) == width else []
        pair = (top, below) if named else (upper, [top, *below])
        if named is None or _is_second_header(*pair):
            row = later[0] if named else first
            doubt = f"row {row + 1} could be names or data ({', '.join(rows[row])!r:.80})"
            advice = "keep one header, or say --header" if named else "say --header or --no-header"
            raise ValueError(f"{doubt}: {advice}")
    if named and len(top) != width:
        raise ValueError(f"its header, row {first + 1}, has {len(top)} names for {width} columns")

    above = [i for i in filled if i < first]
    thin = (i for i in above if options.header is False or _is_example(rows[i], width))
    start = first + 1 if named else next(thin, first)
    titles, notes = [" ".join(filter(None, rows[i])) for i in above if i < start], []
    if titles:
        notes.append(f"Skipped {counted(len(titles), 'title row')}: {' / '.join(titles)!r:.200}.")
    if not named:
        notes.append("There is no header, so the columns are numbered from 1.")
    elif options.header is None and any(map(_is_value, top)):
        notes.append(f"Took the numbers in row {first + 1} for names; --no-header reads them.")
    alone = sum(map(any, zip(top, *below, strict=False))) == 1
    return Layout(top if named else None, width, start, alone, notes)


def _is_example(row: list[str], width: int) -> bool:
    """Returns whether a thin row is one with cells missing, and no title."""
    cells = list(filter(None, row))
    values = any(map(_is_value, cells if len(row) == width else cells[:1]))
    return values or not any(map(_is_word, cells))


def _is_full(row: list[str], following: list[str], used: list[int], keyed: bool) -> bool:
    above_values, last, filled = any(map(_is_value, following)), used[-1], sum(map(bool, row))
    if re.match("#.", row[0]):  # a comment, unless it names the columns
        return above_values and len(row) > last and not any(row[last + 1 :])
    if len(row) <= last:  # R leaves the first column without a name
        return keyed and above_values and len(row) == filled == last > 1
    return 2 * (filled + (not row[used[0]])) > len(used)


def _lowest_header(rows: Rows, full: list[int], width: int) -> int:
    """Returns the last of several rows of distinct words that lie above numbers."""
    later = [rows[i] for i in full[1:] if len(rows[i]) == width]
    first = full[0]
    for skipped, index in enumerate(full[1:_MOST_HEADER_ROWS], 1):
        numeric = _numeric_columns(later[skipped:])
        names = [cell for cell, wanted in zip(rows[index], numeric, strict=False) if wanted]
        words = all(map(_is_word, names[1:] if names[:1] == [""] else names))
        if any(map(_is_value, rows[first])) or not (any(names) and words):
            break
        # Words below the name of an ID, and errors such as #DIV/0!, are an example that failed.
        if any(map(names_an_id, filter(None, rows[first]))) or names[-1].startswith("#"):
            break
        if len(set(names)) == len(names) and len(rows[index]) == width:
            first = index
    return first


def _fitted(row: list[str], width: int, used: list[int]) -> list[str]:
    """Allows for a delimiter that ends only some lines, for R's row names, and for NumPy's #."""
    row = ["", *row] if len(row) == used[-1] else row
    if not any(row[width:]):
        row = (row + [""] * width)[:width]
    return [re.sub(r"^#\s*(?=\S)", "", row[0]), *row[1:]]


def _of_words(top: list[str], below: Rows) -> bool | None:
    numeric = [cell for cell, x in zip(top, _numeric_columns(below), strict=False) if x]
    if any(map(_is_word, numeric)) or any(cell and names_an_id(cell) for cell in top):
        return True
    if any(numeric) or not any(map(_is_word, top)):
        return False
    # Among classes, a name is a word that does not come again.
    columns = (x for x in zip(top, *below, strict=False) if x[0] and len(set(x)) < len(x))
    recurs = {cell in others for cell, *others in columns}
    return None if len(recurs) > 1 else True not in recurs


def _of_numbers(top: list[str], below: Rows) -> bool | None:
    """Judges whether a row with numbers is a header, as is the 0, 1, 2, ... that pandas writes."""
    values = list(filter(_is_value, top))
    first = 1 if values[0] == "1" and len(values) > 2 else 0
    counts = values == [str(first + i) for i in range(len(values))]
    numeric = _numeric_columns(below)
    named = any(_is_word(x) and (y or names_an_id(x)) for x, y in zip(top, numeric, strict=False))
    indexed = not top[0] and len({row[0] for row in below}) == len(below) > 2
    if named or indexed:
        return True if counts and (len(values) > 1 or indexed) else None
    cells = {x.lower() for row in below for x, y in zip(row, top, strict=False) if _is_value(y)}
    if not counts or not below:  # such as learning rates above errors of 0 and 1
        is_unlike = all(map(_BINARY.fullmatch, cells)) and not any(map(_BINARY.fullmatch, values))
        return None if is_unlike and len(below) >= _ENOUGH_ROWS else False
    if not any(map(str.isdecimal, cells)):  # the row is spelt unlike any other
        whole = any(re.fullmatch(r"true|false|\d+[.,]0+", x) for x in cells)
        return True if whole or len(values) > 2 else None
    if len(values) < 3:
        return False
    small = all(re.match(r"[01](\D|$)|[.,]", x) for x in cells)
    return True if small and len(below) >= _ENOUGH_ROWS else None


def _is_second_header(top: list[str], below: Rows) -> bool:
    """Returns whether names repeat or span columns, and the next row tells the columns apart."""
    names = [x or before for x, before in zip(top, ["", *top], strict=False) if x or before]
    if len(below) < _ENOUGH_ROWS or len(set(names)) == len(names):
        return False
    columns = [x for x in zip(*below, strict=True) if any(x)]
    novel = [x for x in columns if _is_value(x[0]) and x[0] not in x[1:]]
    few_values = sum(len(set(x)) * 4 <= len(x) for x in novel) * 2 >= len(columns)
    return few_values or len({x[0] for x in novel}) * 2 <= len(novel) > 0


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return not _is_value(cell) and cell.lower() not in MISSING


def _numeric_columns(rows: Rows) -> list[bool]:
    return [2 * sum(map(_is_value, column)) > len(column) for column in zip(*rows, strict=True)]
