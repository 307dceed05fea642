"""Assigns the columns of a table to the model, the example ID and the values."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.column_types import BOOKKEEPING, names_an_id, role_of
from jaxbounds._tables.keys import infer_key
from jaxbounds._tables.producers import INSPECT_GRADES, KEY_FIELDS, apply_producer_schema
from jaxbounds._tables.reshape import Part, combine_codes
from jaxbounds._tables.summary_rows import ends_with_mean, reject_summary_rows
from jaxbounds._tables.table import MISSING, NUMERAL, BaseTable, Encoded, Options

_MIN_TRANSPOSED_COLUMNS = 10
_AMBIGUOUS_NUMERAL = re.compile(rf"(?!\d+\.\d\d?\.){NUMERAL}")  # but not a date or a version


def read_values(table: BaseTable, options: Options) -> Part:
    """Returns the losses or scores of a table, with each row's model and example."""

    def holds_values(column: int) -> bool:
        x, (low, high) = table.parse_numbers(column), options.range
        return (
            table.names[column].lower() == "model"
            and float(((low <= x) & (x <= high)).mean()) > 0.9
        )

    apply_producer_schema(table)
    chosen = table.use_all(options.columns, options.format("columns", None))
    model, key = select_keys(table, options, holds_values)
    parsed, are_grades = _find_value_columns(table, chosen, options)
    if ends_with_mean(list(parsed.values())):
        table.drop_mean_row()
        parsed, are_grades = _find_value_columns(table, chosen, options)
    columns = list(parsed)
    if (model is not None or options.has_several_files) and columns[1:] and not chosen:
        if table.origin != "harness":
            flag = options.format("columns", None)
            raise table.error(
                f"pick the one column of results among {table.listed(columns)} with {flag}"
            )
        columns.sort(key=table.names.__getitem__)
        table.reasons |= dict.fromkeys(columns[1:], "another metric, for --columns")
        del columns[1:]
    is_wide = len(columns) > max(2 * len(table.rows), _MIN_TRANSPOSED_COLUMNS)
    if is_wide and not chosen and options.model is None:
        raise table.error(
            f"it has {len(columns):,} columns of results and {len(table.rows):,} rows. Transpose "
            f"it if each row is a model, or pass {options.format('model', False)} if each column is"
        )

    values = np.stack(
        [table.validate_values(table.mark_used(i), parsed.pop(i), options) for i in columns]
    )
    if options.missing in ("skip", "worst") and (count := np.isnan(values).sum()):
        cells = f"{count:,} empty cell{'s' * int(count > 1)}"
        table.notes.append(f"Found {cells} for --missing {options.missing}.")
    if options.missing == "worst":
        values = np.where(np.isnan(values), options.worst, values)
    part = build_part(table, options, model, key, columns, values)
    return part._replace(are_scores=are_grades or table.origin in KEY_FIELDS)


def select_keys(
    table: BaseTable, options: Options, holds_values: Callable[[int], bool]
) -> tuple[int | None, list[int]]:
    """Returns the column of the model, if there is one, and the columns of `options.id`."""
    key = table.use_all(options.id or (), options.format("id", None))
    if options.model is not None:
        return table.use(
            options.model, options.format("model", None)
        ) if options.model else None, key
    unused = [i for i in range(len(table.names)) if i not in table.used]
    ids = key or [i for i in unused if table.roles[i] == "id"]
    for column in (i for i in unused if table.roles[i] == "model"):
        codes = table.encode(column).codes
        is_crossed = any(_are_crossed(table.encode(i).codes, codes) for i in ids)
        if (codes.any() or options.has_several_files) and (is_crossed or not holds_values(column)):
            return table.mark_used(column), key
    # The harness scores every document once for each filter.
    filters = [i for i in unused if table.origin == "harness" and table.names[i] == "filter"]
    return next((table.mark_used(i) for i in filters if table.encode(i).codes.any()), None), key


def iter_candidates(table: BaseTable, chosen: list[int]) -> Iterator[tuple[int, HostArray]]:
    """Yields the chosen columns parsed, or else those that are not IDs or bookkeeping."""
    excluded = table.used | table.reasons.keys()
    for column in chosen or [i for i in range(len(table.names)) if i not in excluded]:
        values = table.parse_numbers(column)
        title = table.titles[column] if table.titles else None
        reason = _get_ignore_reason(table.names[column] if title is None else title, values)
        if np.isnan(values).all() and all(x.lower() in MISSING for x in table.encode(column).texts):
            reason = None if title else "empty"
        if reason and not chosen:
            table.reasons[column] = reason
        else:
            yield column, values


def build_part(
    table: BaseTable,
    options: Options,
    model: int | None,
    key: list[int],
    columns: list[int],
    values: HostArray,
) -> Part:
    """Attaches each row's model and example to `values`, and infers the key if none was given."""
    table.used.update(columns)
    reject_summary_rows(table, sorted(table.used - {model, *key}))
    models = None if model is None else _encode_complete(table, model)
    owners = np.zeros(len(table.rows), int) if models is None else models.codes
    key = infer_key(table, owners, options) if options.id is None else key
    ids = {table.names[i]: _encode_complete(table, i) for i in key}
    if key:
        has_repeats = combine_codes(owners, *(x.codes for x in ids.values())).max() + 1 < len(
            owners
        )
        if has_repeats or models or options.has_several_files or options.id:
            table.used.update(key)
            averaged = " Rows that share one are averaged; see --model and --no-id otherwise."
            table.notes.append(f"The ID is {table.listed(key)}.{averaged * bool(has_repeats)}")
    names = [table.names[i] for i in columns]
    contents = [*key[1:], *(i for i, role in enumerate(table.roles) if role == "content")]
    is_checked = key and options.id is None and options.has_several_files
    encoded = {table.names[i]: table.encode(i) for i in contents if is_checked}
    return Part(table.name, names, values, models, ids, encoded)


def _find_value_columns(
    table: BaseTable, chosen: list[int], options: Options
) -> tuple[dict[int, HostArray], bool]:
    """Returns the parsed columns of losses or scores, and whether any holds Inspect's grades."""
    numeric, graded = {}, {}
    for column, values in iter_candidates(table, chosen):
        encoded = table.encode(column) if np.isnan(values).any() else None
        words = _get_words(encoded, values) if encoded else set()
        if encoded and words & {"C", "I"} and words <= INSPECT_GRADES.keys():
            grades = np.array([INSPECT_GRADES.get(x, np.nan) for x in encoded.texts])
            graded[column] = np.where(np.isnan(values), grades[encoded.codes], values)
        elif encoded and words and not chosen and _is_free_text(encoded, words):
            table.reasons[column] = "text"
        else:
            numeric[column] = values
    if not numeric and not graded:
        is_nested = "nested" in table.reasons.values()
        hint = "; a record is a row, and --columns takes a path" if is_nested else ""
        raise table.error(f"it has no column of losses or scores, only {table.listed()}{hint}")
    if graded and numeric and not chosen and table.origin != "inspect":
        raise table.error(
            f"it has grades in {table.listed([*graded])} and numbers in "
            f"{table.listed([*numeric])}: name the results with {options.format('columns', None)}"
        )
    found = numeric | graded
    return {i: found[i] for i in chosen or sorted(found)}, bool(graded)


def _get_words(encoded: Encoded, values: HostArray) -> set[str]:
    """Returns the distinct cells that are neither numbers nor missing."""
    texts = (encoded.texts[i] for i in np.unique(encoded.codes[np.isnan(values)]))
    return {x for x in texts if x.lower() not in MISSING}


def _is_free_text(encoded: Encoded, words: set[str]) -> bool:
    """Returns whether numbers are absent, or rare among varied text such as a model's responses."""
    # A numeral that was not parsed, such as 1,234, is ambiguous and must be reported.
    words = {word for word in words if not _AMBIGUOUS_NUMERAL.fullmatch(word)}
    is_value = np.array([x not in words and x.lower() not in MISSING for x in encoded.texts])
    fraction = is_value[encoded.codes].mean()
    return not fraction or (fraction < 0.25 and len(words) > 2 * is_value.sum())


def _get_ignore_reason(name: str, values: HostArray) -> str | None:
    """Returns why a column holds no results, given its name and its numbers, with NaN for text."""
    numbers = values[np.isfinite(values)]
    if len(numbers) == len(values) > 2 and numbers[0] % 1 == 0 and (np.diff(numbers) == 1).all():
        return "counts the rows"
    # A model may have such a name too, but then its values are fractions, or for an ID 0 and 1.
    is_text = 2 * numbers.size < len(values)
    if role_of(name) in BOOKKEEPING:
        return "bookkeeping" if is_text or not (numbers % 1).any() else None
    if not names_an_id(name):
        return None
    is_whole = not (numbers % 1).any() and (len(values) <= 2 or numbers.max(initial=0) > 1)
    return "an ID" if is_text or is_whole else None


def _are_crossed(first: HostArray, second: HostArray) -> bool:
    """Returns whether each of many codes occurs with each of another column's, as in long form."""
    pair_count = combine_codes(first, second).max() + 1
    return first.max() > 2 and pair_count == (first.max() + 1) * (second.max() + 1)


def _encode_complete(table: BaseTable, column: int) -> Encoded:
    encoded = table.encode(column)
    if "" in encoded.texts:
        table.refuse(column, encoded.codes == encoded.texts.index(""), "the value is missing")
    return encoded
