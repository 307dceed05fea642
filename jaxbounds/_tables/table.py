"""Named columns in any storage, and a record of how each was used."""

import abc
import collections
import difflib
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxbounds._inputs.text import format_name_list
from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.column_types import role_of

MISSING = {"", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing"}
NUMERAL = r"[+\-−]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?\s?%?"


class Encoded(NamedTuple):
    """The distinct cells of a column as text, with "" for an empty cell, and each row's index."""

    texts: list[str]
    codes: HostArray


class Options(NamedTuple):
    """The caller's declarations. `model` and `id` are inferred if None, and absent if empty."""

    model: str | None
    id: list[str] | None
    columns: list[str]
    missing: str
    range: tuple[float, float] = (0, 1)
    scores: bool | None = None
    has_several_files: bool = False
    is_command: bool = False

    @property
    def worst(self) -> float:
        """The worst value in `range`."""
        return self.range[not self.scores]

    def format(self, name: str, value: Any = True) -> str:
        """Returns an option as the caller writes it: `--no-id` or `id=False`, for example."""
        if not self.is_command:
            return f"{name}=" if value is None else f"{name}={value!r}"
        if isinstance(value, bool | None):
            return f"--no-{name}" if value is False else f"--{name}"
        text = ",".join(value) if isinstance(value, list) else value
        return f"--{name} {text!r}" if " " in text else f"--{name} {text}"

    def format_missing_advice(self) -> str:
        """Returns the options that accept a missing value."""
        skip, worst = (self.format("missing", x) for x in ("skip", "worst"))
        return f"pass {skip} to give each model its own n, or {worst}"


class BaseTable(abc.ABC):
    """Columns with distinct `names`. One without a title is named like "column 3".

    Attributes:
        titles: The header, or None without one.
        rows: The number of each row, for messages.
        empty_rows: The numbers of the omitted rows that have cells, all of them empty.
        notes: What was skipped or assumed in reading.
        reasons: Why some columns were ignored.
        used: The columns that have been selected.
        defects: The error that selecting a column raises.
        origin: The program that wrote the table, if known: "harness", "inspect" or "vw".
    """

    def __init__(self, titles: list[str] | None, column_count: int, rows: HostArray) -> None:
        self.titles, self.rows = titles and [title.strip() for title in titles], rows
        counts = collections.Counter(self.titles)
        self.names = [
            f"column {i}" if not x else f"{x} (column {i})" if counts[x] > 1 else x
            for i, x in enumerate(self.titles or [""] * column_count, 1)
        ]
        self.roles = list(map(role_of, self.titles or self.names))
        self.name, self.origin, self.empty_rows = "", "", rows[:0]
        self.notes: list[str] = []
        self.reasons: dict[int, str] = {}
        self.defects: dict[int, str] = {}
        self.used: set[int] = set()

    @abc.abstractmethod
    def get_cell(self, column: int, row: int) -> Any:
        """Returns one cell as a Python value."""

    @abc.abstractmethod
    def encode(self, column: int) -> Encoded:
        """Returns the dictionary encoding of a column."""

    @abc.abstractmethod
    def parse_numbers(self, column: int) -> HostArray:
        """Returns a column as floats, with NaN for each cell that is not a number."""

    @abc.abstractmethod
    def validate_values(self, column: int, values: HostArray, options: Options) -> HostArray:
        """Returns a parsed column of losses or scores, or raises for its first invalid cell."""

    @abc.abstractmethod
    def drop_mean_row(self) -> None:
        """Removes the last row, which is the mean of the others, or raises."""

    def matches(self, name: str) -> list[int]:
        """Returns the columns of that name, or else of a name that differs in case or spacing."""
        if name.strip() in self.names:
            return [self.names.index(name.strip())]
        return [i for i, x in enumerate(self.titles or ()) if x and folded(x) == folded(name)]

    def use(self, name: str, flag: str) -> int:
        """Finds a column by its name, or else by its number from 1, and marks it as used."""
        found = self.matches(name)
        if not found and name.isdecimal() and 1 <= int(name) <= len(self.names):
            found = [int(name) - 1]
        if len(found) > 1:
            raise self.error(f"{flag} {name!r} could mean {self.listed(found)}: give its number")
        if not found:
            close = difflib.get_close_matches(name, self.names, 1)
            hint = f"; did you mean {close[0]!r}?" if close else f", only {self.listed()}"
            raise self.error(f"it has no column {name!r} for {flag}{hint}")
        if found[0] in self.used:
            raise self.error(f"{self.listed(found)} is asked for twice, the second time by {flag}")
        return self.mark_used(found[0])

    def use_all(self, names: Sequence[str], flag: str) -> list[int]:
        """Calls `use` for each name. A name that matches no column is split at its commas."""
        lists = ([name] if self.matches(name) else name.split(",") for name in names)
        return [self.use(name, flag) for parts in lists for name in parts if name]

    def mark_used(self, column: int) -> int:
        """Adds `column` to `used` and returns it, or raises if it is in `defects`."""
        if column in self.defects:
            raise self.error(self.defects[column])
        self.used.add(column)
        return column

    def listed(self, columns: Sequence[int] = ()) -> str:
        """Quotes the first few names of some columns, or of all."""
        return format_name_list([self.names[i] for i in columns] or self.names)

    def error(self, message: str) -> ValueError:
        """Returns a `ValueError` with `message` prefixed by the table's name."""
        return ValueError(f"{self.name}: {message}")

    def refuse(self, column: int, bad: HostArray, problem: str) -> None:
        """Raises for the first bad cell, if any. `{}` in the problem stands for its content."""
        if bad.any():
            row, others = int(bad.argmax()), int(bad.sum()) - 1
            cell, name = self.get_cell(column, row), self.names[column]
            where = name if name == f"column {column + 1}" else f"column {name!r}"
            shown = "" if cell is None else cell.strip() if isinstance(cell, str) else cell
            problem = problem.replace("{}", f"{shown!r:.60}", 1)
            more = f" (and {others:,} more in this column)" * bool(others)
            raise self.error(f"row {self.rows[row]}, {where}: {problem}{more}")


def folded(name: str) -> str:
    """Leaves out case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())
