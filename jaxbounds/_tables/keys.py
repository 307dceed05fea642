"""Finds the columns that identify an example, and rejects a table that has two readings.

A name only proposes a key. The values decide whether another column contradicts it.
"""

from typing import NamedTuple

import numpy as np

from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.producers import KEY_FIELDS
from jaxbounds._tables.reshape import combine_codes
from jaxbounds._tables.table import BaseTable, Options

_MAX_CATEGORIES = 10  # a column with more distinct values may identify examples


class _Column(NamedTuple):
    """A column that holds no results. `counts` has the number of rows of each distinct value."""

    role: str | None
    codes: HostArray
    counts: HostArray
    is_text: bool
    is_fractional: bool
    is_complete: bool


def infer_key(table: BaseTable, models: HostArray, options: Options) -> list[int]:
    """Returns the unused columns that identify an example, given each row's model code."""
    unused = (i for i in range(len(table.names)) if i not in table.used)
    columns = {i: _describe_column(table, i) for i in unused}
    fields = KEY_FIELDS.get(table.origin, ())
    defined = [i for name in fields for i in columns if table.names[i] == name]
    is_defined = any(table.names[i] in fields[:1] for i in defined)
    key = defined if is_defined else _select_named_id(table, columns, models, options)
    key_codes = [columns.pop(i).codes for i in key] or [np.arange(len(models))]
    units = combine_codes(models, *key_codes)
    contents = (x.codes for x in columns.values() if x.role == "content")
    has_key = bool(key) or any(_count_distinct(models, x) == len(models) for x in contents)
    for index, column in columns.items():
        name, key_names = table.names[index], [table.names[i] for i in key]
        if _is_factor(column, units, models):
            raise table.error(
                f"rows that share their {table.listed(key)} differ in {name!r}. Pass "
                f"{options.format('id', [*key_names, name])} if they are different examples, "
                f"{options.format('model', name)} if they are different models, or "
                f"{options.format('id', key_names)} to average them"
            )
        if not is_defined and _may_identify_examples(column, units, models, has_key):
            example = options.format("id", None if column.role == "repeat" else name)
            raise table.error(
                f"{name!r} has only {len(column.counts):,} distinct values in {len(units):,} rows, "
                "so examples may be repeated. Name the column of the example with "
                f"{example}, or pass {options.format('id', key_names or False)} "
                "if the examples are independent"
            )
    return key


def _describe_column(table: BaseTable, index: int) -> _Column:
    texts, codes = table.encode(index)
    numbers = table.parse_numbers(index)
    numbers = numbers[np.isfinite(numbers)]
    is_text = 2 * len(numbers) < len(codes)
    is_fractional = not is_text and bool((numbers % 1).any())
    counts = np.bincount(codes)
    return _Column(table.roles[index], codes, counts, is_text, is_fractional, "" not in texts)


def _select_named_id(
    table: BaseTable, columns: dict[int, _Column], models: HostArray, options: Options
) -> list[int]:
    """Selects by priority of name. Among equals, duplicates win, since they give the smaller n."""
    row_count = len(models)
    max_count = row_count - 1 if models.any() else row_count  # a row's own ID pairs no models
    for role in "id", "key", "counter":
        named = {i: x for i, x in columns.items() if x.role == role and x.is_complete}
        named = {i: x for i, x in named.items() if 1 < len(x.counts) <= max_count}
        unique = [i for i, x in named.items() if _count_distinct(models, x.codes) == row_count]
        min_count = 0 if role == "id" and not unique else _MAX_CATEGORIES
        repeated = [i for i, x in named.items() if i not in unique and len(x.counts) > min_count]
        if len(repeated) > 1:
            first, second = (table.names[i] for i in repeated[:2])
            raise table.error(
                f"{first!r} or {second!r} could name the example: pass "
                f"{options.format('id', first)}, {options.format('id', second)} or "
                f"{options.format('id', [first, second])}"
            )
        if repeated or unique:
            return (repeated or unique)[:1]
    return []


def _is_factor(column: _Column, units: HostArray, models: HostArray) -> bool:
    """Returns whether it splits the rows of an ID by design, as a task or a model would."""
    unit_count, level_count = units.max() + 1, len(column.counts)
    is_repeat = column.role == "repeat" or (column.role == "counter" and not column.is_text)
    if is_repeat or unit_count == len(units) or 2 * level_count > len(units):
        return False
    sizes = np.bincount(combine_codes(units, column.codes))
    # An output of the model, such as its answer, splits them unevenly and in no order.
    return len(sizes) > unit_count and (_is_blocked(column, models) or not np.ptp(sizes))


def _may_identify_examples(
    column: _Column, units: HostArray, models: HostArray, has_key: bool
) -> bool:
    """Returns whether its duplicates look more like repeated examples than like categories."""
    if column.role in ("label", "model") or column.is_fractional or len(column.counts) == 1:
        return False
    # The number of presumed examples that share each value, within a model.
    values = combine_codes(models, column.codes)
    first_rows = np.unique(combine_codes(units, column.codes), return_index=True)[1]
    sizes = np.bincount(values[first_rows])
    if len(sizes) == len(first_rows):
        return False
    if column.role in ("repeat", "index", "counter"):
        return not has_key
    if len(sizes) >= units.max() + 1:  # it gives no smaller n
        return False
    value_count, mean_size = len(column.counts), float(sizes.mean())
    if column.role in ("id", "key") or (column.role == "content" and mean_size > 1.1):
        return True
    if value_count <= _MAX_CATEGORIES:
        return False
    is_even = int(np.bincount(sizes)[2:].max()) >= 0.9 * len(sizes)
    is_sparse = value_count > mean_size  # categories are few and large
    if has_key:
        return is_sparse and (
            is_even or (column.is_text and mean_size <= 5 and float(np.median(sizes)) > 1)
        )
    is_label = column.is_text or _is_blocked(column, models)  # unlike a measurement
    return is_even or (is_label and is_sparse and mean_size > 1.1)


def _is_blocked(column: _Column, models: HostArray) -> bool:
    """Returns whether equal values are on adjacent rows, in at most one run for each model."""
    run_count = 1 + np.count_nonzero(np.diff(column.codes))
    return bool(run_count <= len(column.counts) * (models.max() + 1))


def _count_distinct(*codes: HostArray) -> int:
    return int(combine_codes(*codes).max()) + 1
