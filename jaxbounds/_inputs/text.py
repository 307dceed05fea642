"""Keeps a user's names as plain text wherever they are shown."""

from collections.abc import Sequence


def printable(text: object) -> str:
    """Spells out control characters, such as a line break or a terminal's escape code."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def grid(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Aligns a table, with its first column to the left."""
    cells = [list(map(printable, row)) for row in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ([name.ljust(first), *map(str.rjust, rest, widths)] for name, *rest in cells)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def format_name_list(names: Sequence[str], limit: int = 12) -> str:
    """Quotes the first `limit` names."""
    return ", ".join(map(repr, names[:limit])) + ", ..." * (len(names) > limit)
