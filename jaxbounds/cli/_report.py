"""What a command found, as text, JSON and CSV. Names from a file stay plain text in each."""

import collections
import csv
import dataclasses
import io
import json
import math
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbounds._inputs.text import printable
from jaxbounds.certificate import Certificate

_FORMAT, _VERSION = "jaxbounds.report", 1
_WIDTH = 100
_STARTS_A_FORMULA = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Report:
    """The result of a command.

    Attributes:
        text: Blocks for a terminal, from `prose` and `grid`.
        record: For JSON. It may hold certificates and arrays.
        rows: The main table, for CSV.
        panels: Each draws on the axes that it is given.
        keep: Saves what a later run goes on from, if there is any such thing.
    """

    text: list[str]
    record: Row
    rows: list[Row]
    panels: list[Callable[[Any], Any]]
    keep: Callable[[], None] | None = None

    def __str__(self) -> str:
        return "\n\n".join(filter(None, self.text))

    def as_json(self, command: str, warnings: list[str]) -> str:
        """Returns strict JSON, with null for a number that is not defined."""
        head = {"format": _FORMAT, "version": _VERSION, "command": command}
        record = _plain(head | self.record | {"warnings": warnings})
        return json.dumps(record, indent=2, allow_nan=False)

    def as_csv(self) -> bytes:
        """Starts with a byte-order mark only if it needs one, for a spreadsheet to see UTF-8."""
        buffer = io.StringIO()
        writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(self.rows[0])
        writer.writerows(map(_inert, _plain(row).values()) for row in self.rows)
        text = buffer.getvalue()
        return text.encode("utf-8" if text.isascii() else "utf-8-sig")


@dataclasses.dataclass(frozen=True)
class Source:
    """What was read, and for each column that was ignored the reason."""

    name: str
    rows: int
    ignored: dict[str, str]
    notes: list[str]

    @classmethod
    def of(cls, files: list["Source"]) -> "Source":
        """Merges those of several files. A note that is not true of all says which it is about."""
        name = ", ".join(x.name for x in files) if len(files) < 4 else counted(len(files), "file")
        uses = collections.Counter(note for x in files for note in x.notes)
        notes = (
            f"{x.name}: " * (uses[note] < len(files)) + note for x in files for note in x.notes
        )
        ignored = {column: why for x in files for column, why in x.ignored.items()}
        return cls(name, sum(x.rows for x in files), ignored, list(dict.fromkeys(notes)))

    def remarks(self) -> list[str]:
        """Returns sentences for the reader of a result."""
        by_reason = collections.defaultdict(list)
        for name, reason in self.ignored.items():
            by_reason[reason].append(name)
        listed = "; ".join(f"{', '.join(names)} ({why})" for why, names in by_reason.items())
        ignored = f"Ignored {counted(len(self.ignored), 'column')}: {listed}."
        return [*self.notes, ignored] if listed else self.notes

    def record(self) -> Row:
        """Returns the same for JSON."""
        ignored = [{"name": name, "reason": reason} for name, reason in self.ignored.items()]
        return {
            "file": self.name,
            "rows": self.rows,
            "ignored_columns": ignored,
            "notes": self.notes,
        }


def prose(*paragraphs: object) -> str:
    """Wraps each, and starts it on a new line."""
    lines = (textwrap.fill(printable(x), _WIDTH, break_on_hyphens=False) for x in paragraphs if x)
    return "\n".join(lines)


def counted(count: int, noun: str) -> str:
    """Returns, for instance, "1,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spelt(label: float | str) -> str:
    """Writes a class or an arm, and a whole number without a point."""
    return label if isinstance(label, str) else str(int(label) if label % 1 == 0 else label)


def _plain(value: Any) -> Any:
    if isinstance(value, Certificate):
        return json.loads(value.to_json())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if hasattr(value, "__array__"):
        return _plain(np.asarray(value).tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_STARTS_A_FORMULA) else text
