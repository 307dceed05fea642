"""Numbers as people write them: with a decimal comma, a per cent sign, or as TRUE and FALSE."""

import contextlib
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.table import MISSING
from jaxbounds.cli._files.cells import Cells, is_text

if TYPE_CHECKING:
    from jaxbounds.cli._files.table import Table

_PLAIN = r"^-?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_MARKS = {"point": ".", "comma": ","}
_SPELLINGS = {"true": "1", "false": "0", "−": "-", "\xa0%": "%", "\u202f%": "%", " %": "%"}
_IN_DOUBT = "{} could be a decimal or thousands: say --decimal point or --decimal comma"
_EVIDENCE_ROWS = 200
Limits = tuple[float, float] | None
Advice = tuple[str, str | None]  # for a cell out of range, and a missing one unless that is allowed


def read_numbers(table: "Table", column: int, limits: Limits = None, advice: str = "") -> HostArray:
    """Returns a column in float64, or raises for its first bad cell. It may say yes and no."""
    values = parse(table, cells := table.columns[column], True)
    if is_text(cells) and np.isnan(values).all():
        answers = [matching(cells, rf"(?i)^\s*{word}\s*$") for word in ("y(es)?", "no?")]
        values = np.select(answers, [1.0, 0.0], values)
    return checked(table, column, values, limits, (advice, ""))


def checked(
    table: "Table", column: int, values: HostArray, limits: Limits, say: Advice
) -> HostArray:
    """Returns a parsed column, or raises at its first bad cell."""
    cells, (low, high) = table.columns[column], limits or (-np.inf, np.inf)
    if_outside, if_missing = say
    if (bad := np.isnan(values)).any():
        absent = missing(cells)
        if absent.all() and len(absent) > 2:
            if_missing = ", as all are: leave the column out with --columns"
        if if_missing is not None and absent[bad.argmax()]:
            table.refuse(column, absent, f"the value is missing{if_missing}")
        if (bad := bad & ~absent).any():
            grouped = matching(cells.slice(bad.argmax(), 1), rf"^\s*{_grouped('[.,]')}%?\s*$")[0]
            table.refuse(column, bad, _IN_DOUBT if grouped else "{} is not a number")
    outside = (values < low) | (values > high) | np.isinf(values)
    table.refuse(column, outside, f"{{}} is outside [{low:g}, {high:g}]{if_outside}")
    # A range that is wide enough for another reading of the cells puts this one in doubt.
    if is_text(cells) and limits and (reach := max(-low, high)) > 1:
        scaled = f"{{}} counts as a fraction, which --range {low:g} {high:g} does not suggest"
        doubts = [("%", 100, f"{scaled}: divide the range by 100, or drop the per cent signs")]
        if reach >= 1000 and not _marks(table) and not _evidence(cells):
            doubts.append((rf"^\s*{_grouped('[.]')}\s*$", 1000, _IN_DOUBT))
        for pattern, factor, problem in doubts:
            if (abs(values[found := matching(cells, pattern)]) <= reach / factor).all():
                table.refuse(column, found, problem)
    return values


def missing(cells: Cells, spellings: set[str] = MISSING) -> HostArray:
    """Returns which cells are empty, or say that they are."""
    empty = np.asarray(pc.is_null(cells, nan_is_null=True))
    if not is_text(cells):
        return empty
    words = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    return empty | np.asarray(pc.is_in(words, pa.array(spellings, cells.type)))


def parse(table: "Table", cells: Cells, letters: bool = False) -> HostArray:
    """Returns NaN for a cell that is missing, no number or in doubt. `letters` allows T and F."""
    if not is_text(cells):
        return _floats(cells)
    with contextlib.suppress(pa.ArrowInvalid):
        plain = _floats(cells)
        # Only from 1 up could a point separate thousands.
        if not ((abs(plain) >= 1).any() and "comma" in _marks(table)):
            return plain
    text = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
    if letters and pc.all(pc.is_in(text, pa.array(["t", "f", *MISSING], text.type))).as_py():
        return np.where(missing(text), np.nan, matching(text, "t"))
    content = b"".join(x.buffers()[2] or b"" for x in getattr(text, "chunks", [text]))
    for spelling, usual in _SPELLINGS.items():
        if spelling.encode()[:1] not in content:  # one byte is far quicker to rule out
            continue
        if spelling.isalpha():
            text = pc.if_else(pc.equal(text, spelling), pa.scalar(usual, text.type), text)
        else:
            text = pc.replace_substring(text, spelling, usual)
    text = pc.utf8_trim(text, '"') if b'"' in content else text  # Arrow keeps them after a space
    text = _with_points(table, text, content)
    if b"%" in content:  # an exponent rounds as the plain number would, which dividing does not
        text = pc.if_else(pc.ends_with(text, "%"), pc.replace_substring(text, "%", "e-2"), text)
    with contextlib.suppress(pa.ArrowInvalid):
        return _floats(text)
    text = pc.replace_substring_regex(text, r"^\+([\d.])", r"\1")
    return _floats(pc.if_else(matching(text, _PLAIN), text, None))


def _floats(cells: Cells) -> HostArray:
    pc.cast(cells[:_EVIDENCE_ROWS], pa.float64(), safe=False)  # Arrow is slow to fail on many
    return np.asarray(pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def matching(cells: Cells, pattern: str) -> HostArray:
    """Returns which cells of text have the pattern."""
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def _grouped(separator: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+"


def _evidence(cells: Cells) -> set[str]:
    """Returns the marks that some cell uses in a way that could not be for thousands."""
    found = set()
    for name, mark in _MARKS.items():
        decimal = matching(cells, rf"^\s*[+-]?[\d.,]*[{mark}]\d+([eE][+-]?\d+)?\s?%?\s*$")
        grouped = matching(cells, rf"^\s*{_grouped(f'[{mark}]')}\s?%?\s*$|[{mark}].*[{mark}]")
        found |= {name} if (decimal & ~grouped).any() else set()
    return found


def _marks(table: "Table") -> set[str]:
    if table.marks is None:
        firsts = [x[:_EVIDENCE_ROWS].to_pylist() for x in table.columns[:1000] if is_text(x)]
        table.marks = _evidence(pa.array([cell for x in firsts for cell in x], pa.large_string()))
    return {table.decimal} if table.decimal else table.marks


def _with_points(table: "Table", text: Cells, content: bytes) -> Cells:
    """Drops separators of thousands, and empties a cell that is in doubt."""
    for name, mark in _MARKS.items():
        if mark.encode() not in content or _marks(table) == {name}:
            continue
        grouped = matching(text, rf"^{_grouped(f'[{mark}]')}([^\d{mark}]\d*)?%?$")
        # Only its own column, or the user, can show that a mark is for thousands.
        own = {table.decimal} if table.decimal else _evidence(text) if grouped.any() else {name}
        if own == {name} or (name == "point" and not own and not _marks(table)):
            continue
        plain = pc.replace_substring(text, mark, "") if len(own) == 1 else None
        text = pc.if_else(grouped, plain, text)
    return pc.replace_substring(text, ",", ".") if b"," in content else text
