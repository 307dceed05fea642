"""Detects rows of means or totals among the examples."""

import re

import numpy as np

from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.column_types import names_an_id
from jaxbounds._tables.table import BaseTable

_SUMMARY = re.compile(
    r"(\w+ )?(totals?|sum|mean|average|avg|median|std|overall|mittelwert|summe|gesamt|moyenne)"
    r"( \w+)?:?",
    re.IGNORECASE,
)
_ROWS_AT_AN_END, _COINCIDENCE = 10, 1e-3


def reject_summary_rows(table: BaseTable, results: list[int]) -> None:
    """Raises for a row near either end that the other columns mark as a total or the like."""
    size = len(table.rows)
    ends = np.unique(np.r_[:_ROWS_AT_AN_END, size - _ROWS_AT_AN_END : size].clip(0, size - 1))
    for column in () if table.origin else sorted({*range(len(table.names))}.difference(results)):
        cells = [table.get_cell(column, int(row)) for row in ends]
        if not any(isinstance(cell, str) for cell in cells):
            continue
        texts = ["" if cell is None else str(cell).strip() for cell in cells]
        # In any language, such a row has no number among numbered examples.
        numbered = names_an_id(table.titles[column] if table.titles else "") and size > 3
        firsts = texts[: max(len(texts) - 4, 3)]
        numbered = numbered and len(set(filter(str.isdecimal, firsts))) == len(firsts)
        max_count = size if table.roles[column] == "id" else 1  # in long form, one for each model
        for row, text in zip(ends, texts, strict=True):
            codes = table.encode(column).codes if _SUMMARY.fullmatch(text) else None
            named = codes is not None and (codes == codes[row]).sum() <= max_count
            if named or (numbered and not re.search(r"\d", text)):
                advice = "delete the row, or rename it if it is an example"
                table.refuse(column, np.arange(size) == row, f"{{}} looks like a summary: {advice}")


def ends_with_mean(columns: list[HostArray]) -> bool:
    """Returns whether the last row is the others' mean, too closely for that to be by chance."""
    digits = next((d for d in range(7) if all(round(x[-1], d) == x[-1] for x in columns)), 6)
    step, chance, alike = 10.0**-digits, 1.0, np.ones(len(columns[0]) - 1, bool)
    for values in columns:
        others, last = values[:-1][np.isfinite(values[:-1])], values[-1]
        if not len(others) or not (gap := abs(others.mean() - last)) <= 0.501 * step:
            return False
        alike &= abs(values[:-1] - last) <= step / 2
        if not (share := (others == last).mean()):
            # Good and Turing's chance of a new value, and that of its falling so near to the mean.
            new = (1 + (np.unique(others, return_counts=True)[1] == 1).sum()) / len(others)
            chance *= min(new * 2 * (gap + step / len(others)) / (others.std() + step), 1)
        elif share < 0.05:  # common values go together, as on an example that all models get right
            chance *= share
    return chance < _COINCIDENCE and not alike.any()
