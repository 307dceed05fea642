"""Finds the ID column of an A/B test, and rejects rows that are not one randomised unit each."""

__lazy_modules__ = ["scipy.special"]

import re

import numpy as np
from scipy.special import bdtrc

from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.table import folded
from jaxbounds.cli._files.logs import Trial
from jaxbounds.cli._files.numbers import missing
from jaxbounds.cli._files.table import Table

_UNIT_NAME = re.compile("(user|visitor|customer|participant|subject|distinct)(id)?|id|uuid")
_KEY_NAME = re.compile(r"(.*[\W_])?(?i:id|uuid|email)|.*[a-z]I[dD]")
_COUNT_NAME = re.compile("n|count|freq|frequency|users|visitors|trials|impressions")
# A column that only describes the arm has two values. Coincidences are rarer than 2⁻²⁰.
_MIN_UNIT_COUNT, _MIN_EVIDENCE_BITS = 3, 20
_NO_ID = "Pass --no-id if each row is a separate unit"


def find_id_column(
    table: Table, trial: Trial, declared: str | None, stored: str | None
) -> int | None:
    """Returns the column that `declared` names, none if that is "", or else `stored` or a guess.

    Raises:
        ValueError: If nothing is declared, and the rows are totals or repeat a unit.
    """
    if declared is not None:
        return table.use(declared, "--id") if declared else None
    codes = {i: _encode(table, i) for i in range(len(table.names)) if i not in table.used}
    _reject_totals(table, trial, codes)
    for column, values in codes.items():
        if _has_repeated_units(values, trial.is_second):
            raise table.error(
                f"rows with the same {table.names[column]!r} have the same arm, so "
                f"{len(values):,} rows are only {values.max() + 1:,} randomised units; expected "
                f"one row per unit, so aggregate each unit's rows into one outcome. {_NO_ID}"
            )
    if stored is not None:
        return table.use(stored, "--id")
    candidates = [i for i in codes if _UNIT_NAME.fullmatch(folded(table.names[i]))]
    # A plain "id" may number the events of a user.
    candidates.sort(key=lambda i: folded(table.names[i]) in ("id", "uuid"))
    candidates += [
        i
        for i, values in codes.items()
        if _KEY_NAME.fullmatch(table.names[i]) and values.max() + 1 == len(values) > 1
    ]
    return table.use(table.names[candidates[0]], "--id") if candidates else None


def _encode(table: Table, column: int) -> HostArray:
    """Returns each cell's index among the distinct cells. Missing cells are all distinct."""
    codes = table.encode(column).codes
    codes = np.where(missing(table.columns[column]), -1 - np.arange(len(codes)), codes)
    return np.unique(codes, return_inverse=True)[1]


def _has_repeated_units(codes: HostArray, arms: HostArray) -> bool:
    """Returns whether rows with equal codes share their arm far more than random rows would."""
    sizes, second_counts = np.bincount(codes), np.bincount(codes, arms)
    is_repeated = sizes > 1
    is_pure = (second_counts == 0) | (second_counts == sizes)
    # Some units may have been exposed to both arms, for instance on two devices.
    if is_repeated.sum() < _MIN_UNIT_COUNT or is_pure[is_repeated].mean() < 0.9:
        return False
    # Under any one split, a value that was in the smaller arm returns to it with probability p.
    p = min(arms.mean(), 1 - arms.mean())
    first_arms = arms[np.unique(codes, return_index=True)[1]]
    starts_in_smaller = first_arms == (arms.mean() < 0.5)
    repeat_count = (sizes - 1)[starts_in_smaller].sum()
    smaller_counts = second_counts if arms.mean() < 0.5 else sizes - second_counts
    return_count = (smaller_counts - 1)[starts_in_smaller].sum()
    if return_count <= p * repeat_count:
        return False
    return bool(bdtrc(return_count - 1, repeat_count, p) < 2.0**-_MIN_EVIDENCE_BITS)


def _reject_totals(table: Table, trial: Trial, codes: dict[int, HostArray]) -> None:
    """Raises if a column of whole numbers counts the units of each key, arm and outcome."""
    for column, values in reversed(codes.items()):  # keys usually precede counts
        numbers = table.parse_numbers(column)
        if not ((numbers >= 0) & (numbers == np.floor(numbers))).all() or numbers.max() <= 1:
            continue
        is_named = _COUNT_NAME.fullmatch(folded(table.names[column]))
        keys = [other for other in codes.values() if other is not values]
        if is_named or _is_contingency_table(keys, trial):
            raise table.error(
                f"its rows are totals, with their sizes in {table.names[column]!r}; expected one "
                f"row per unit, in order of assignment. {_NO_ID}"
            )


def _is_contingency_table(keys: list[HostArray], trial: Trial) -> bool:
    """Returns whether the rows list each value of a binary outcome once per key and arm."""
    if not keys or len(np.unique(trial.outcomes)) != 2:
        return False
    groups = trial.is_second.astype(np.int64)
    for key in keys:
        groups = np.unique(groups * len(key) + key, return_inverse=True)[1]
    cells = 2 * groups + (trial.outcomes == trial.outcomes.max())
    # Two independent binary outcomes differ with probability at most 1/2.
    complete_count = len(cells) - groups.max() - 1
    return bool(np.bincount(cells).max() == 1 and complete_count >= _MIN_EVIDENCE_BITS)
