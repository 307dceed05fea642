"""Each model's loss or score on each example, from one or more files."""

from argparse import Namespace

import numpy as np

from jaxbounds._inputs.text import format_name_list
from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.direction import require_direction
from jaxbounds._tables.reshape import Part, Results, join_values
from jaxbounds._tables.schema import read_values
from jaxbounds._tables.table import Options
from jaxbounds.cli._files.formats import read_table
from jaxbounds.cli._files.numbers import read_numbers
from jaxbounds.cli._files.table import Table
from jaxbounds.cli._report import Source, counted


def parse_options(flags: Namespace) -> Options:
    """Returns the flags that the schema depends on."""
    key = None if flags.id is None else [flags.id] * bool(flags.id)
    limits, scores = getattr(flags, "range", (0, 1)), getattr(flags, "scores", None)
    has_several_files = len(flags.files) > 1
    return Options(
        flags.model,
        key,
        flags.columns or [],
        flags.missing,
        limits,
        scores,
        has_several_files,
        True,
    )


def read_losses(flags: Namespace) -> tuple[Results, Source, list[Part]]:
    """Returns the results in all files, what was read, and the part of each file."""
    options, parts, sources = parse_options(flags), [], []
    for path in flags.files:
        table = read_table(flags, path)
        part = read_values(table, options)
        if vars(flags).get("method") == "binomial":
            low, high = options.range
            problem = f"{{}} is neither {low:g} nor {high:g}, as --method binomial needs"
            for name, x in zip(part.names, part.values, strict=True):
                table.refuse(table.names.index(name), (low < x) & (x < high), problem)
        parts.append(_restore_empty_rows(table, part, options))
        sources.append(table.summary())
    results = join_values(parts, options)
    return results, summarize_join(sources, parts, results), parts


def read_beside(flags: Namespace, flag: str, bounded: bool) -> tuple[HostArray, Part, Source]:
    """Returns the column of a flag, and one model's results on rows that are each an example."""
    table = read_table(flags)
    column = table.use(vars(flags)[flag], f"--{flag}")
    part = read_values(table, parse_options(flags))
    if (part.models and len(part.models.texts) > 1) or len(part.names) > 1:
        raise table.error(f"--{flag} needs one model's rows only, and one column of results")
    if part.examples and len(part.examples.texts) < len(table.rows):
        raise table.error(f"--{flag} needs one row for each ID: keep one of each, or pass --no-id")
    return read_numbers(table, column, flags.range if bounded else None), part, table.summary()


def require_direction_flag(flags: Namespace, parts: list[Part], values: HostArray) -> None:
    """Raises if `values` look like scores and neither `--scores` nor `--losses` was passed."""
    require_direction(parts, values, parse_options(flags))


def summarize_join(sources: list[Source], parts: list[Part], results: Results) -> Source:
    """Merges `sources`, with notes on how their models were paired."""
    source = Source.of(sources)
    if parts[1:] or parts[0].models:
        names = format_name_list(list(dict.fromkeys(x for part in parts for x in part.names)))
        source.notes.append(
            f"Compared {names}{'' if results.paired else ' without pairing: see --id'}."
        )
    source.notes.extend([f"{results.lacking}."] * bool(results.lacking))
    return source


def _restore_empty_rows(table: Table, part: Part, options: Options) -> Part:
    """In a table of only values, a row of empty cells may be an example on which all failed."""
    has_other_columns = part.models or part.ids or set(table.reasons.values()) - {"empty"}
    if has_other_columns or not len(table.empty_rows) or options.missing == "skip":
        return part
    indices = np.searchsorted(table.rows, table.empty_rows)
    if options.missing == "worst":
        table.notes[:] = [note for note in table.notes if "blank row" not in note]
        table.notes.append(f"Found {counted(len(indices), 'empty row')} for --missing worst.")
        return part._replace(values=np.insert(part.values, indices, options.worst, axis=1))
    if len(interior := table.empty_rows[(indices > 0) & (indices < len(table.rows))]):
        raise table.error(
            f"row {interior[0]} is empty, and may be an example whose values are all missing: pass "
            "--missing worst if so, and otherwise delete the empty rows or pass --missing skip"
        )
    return part
