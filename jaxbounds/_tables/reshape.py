"""Turns long form, with a row for each model and example, into a table of models by examples."""

import collections
import dataclasses
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._runtime import memory
from jaxbounds._tables.table import Encoded, Options
from jaxbounds.certificate import Certificate

AS_WORST = "A missing result counts as the worst."
_BYTES_A_CELL = 40  # with the copies that certifying makes


class Results(NamedTuple):
    """Each model's loss or score on each example.

    Attributes:
        names: Of the models, if they have any.
        values: `[models, columns]`, with NaN where there is none. A JAX array has no NaN.
        groups: The example of each column, if any example has several.
        paired: Whether a column is the same example for all models.
        lacking: Which model has no row for which example, in words, if any has none.
        as_worst: Whether a missing value counts as the worst.
    """

    names: Any
    values: Numeric
    groups: Any = None
    paired: bool = True
    lacking: str = ""
    as_worst: bool = False

    @property
    def mask(self) -> HostArray | None:
        """Which cells have a value, if not all."""
        if isinstance(self.values, Array):
            return None
        return ~empty if (empty := np.isnan(self.values)).any() else None

    def noted(self, certificate: Certificate) -> Certificate:
        """Adds what a reader must know of how missing values were counted."""
        note = f"{certificate.note} {AS_WORST}".strip() if self.as_worst else certificate.note
        return dataclasses.replace(certificate, note=note)


class Part(NamedTuple):
    """The values `[columns, rows]` of one table, with each row's model and key.

    `contents` are the columns that must agree between tables for one value of the first of `ids`.
    """

    source: str
    names: list[str]
    values: HostArray
    models: Encoded | None
    ids: dict[str, Encoded]
    contents: dict[str, Encoded]
    are_scores: bool = False

    @property
    def examples(self) -> Encoded | None:
        """The columns of the key as one."""
        return merge_encoded(list(self.ids.values())) if self.ids else None


def join_values(parts: list[Part], options: Options) -> Results:
    """Joins losses or scores, and applies `options.missing` to the rows that a model lacks."""
    as_worst = options.missing == "worst"
    results = join_parts(parts, options.worst if as_worst else np.nan)
    if results.lacking and options.missing == "error":
        raise ValueError(f"{results.lacking}: {options.format_missing_advice()}")
    if (is_empty := np.isnan(results.values).all(1)).any():
        raise ValueError(f"{results.names[is_empty.argmax()]!r} has no results")
    return results._replace(as_worst=as_worst)


def join_parts(parts: list[Part], absent: float) -> Results:
    """Makes one table of all parts, in which a model has `absent` where it has no row."""
    keys = [part.examples for part in parts]
    if len(parts) == 1 and parts[0].models is None:
        return Results(parts[0].names, parts[0].values, as_groups(keys[0] and keys[0].codes))
    for part in parts[1:]:
        _require_same_examples(parts[0], part)
    names, owners, ids = list[tuple[str, str]](), [], []
    files = _shorten_paths([part.source for part in parts])
    for part, file, key in zip(parts, files, keys, strict=True):
        texts, codes = part.models or ([file], np.zeros(part.values.shape[1], int))
        for column in part.names:
            owners.append(len(names) + codes)
            names += [(file, f"{x}: {column}" if part.names[1:] else x) for x in texts]
            ids += [key] if key else []
    counts = collections.Counter(name for _, name in names)
    labels = [name if counts[name] == 1 else f"{file}: {name}" for file, name in names]
    examples = concatenate_encoded(ids) if all(keys) else None
    values = np.concatenate([part.values.ravel() for part in parts])
    return _widen(Encoded(labels, np.concatenate(owners)), examples, values, absent)


def combine_codes(*columns: HostArray) -> HostArray:
    """Returns each row's index among the distinct rows of some columns of codes."""
    codes = columns[0]
    for column in columns[1:]:
        pairs = codes.astype(np.int64) * (int(column.max()) + 1) + column
        codes = np.unique(pairs, return_inverse=True)[1] if codes.any() else column
    return codes


def merge_encoded(columns: list[Encoded]) -> Encoded:
    """Returns several columns as one, with a code for each distinct row."""
    if len(columns) == 1:
        return columns[0]
    codes = combine_codes(*(x.codes for x in columns))
    rows = np.unique(codes, return_index=True)[1]
    fields = [[texts[i] for i in column[rows]] for texts, column in columns]
    return Encoded(list(map(str, zip(*fields, strict=True))), codes)


def concatenate_encoded(columns: list[Encoded]) -> Encoded:
    """Returns the columns end to end, with one code for each distinct text."""
    indices: dict[str, int] = {}
    codes = [
        np.array([indices.setdefault(x, len(indices)) for x in y.texts])[y.codes] for y in columns
    ]
    return Encoded(list(indices), np.concatenate(codes))


def as_groups(examples: HostArray | None) -> HostArray | None:
    """Returns each column's example, given as a code from 0, if any example has several."""
    return examples if examples is not None and examples.max() + 1 < len(examples) else None


def _widen(
    models: Encoded,
    examples: Encoded | None,
    values: HostArray,
    absent: float,
) -> Results:
    """Gives an example a column for each time that any one model was scored on it.

    Args:
        models: Their names, and each row's index among them.
        examples: The same for their IDs. Without them, each row is an example of its own.
        values: Of each row.
        absent: The value of a model that has no row for an example.
    """
    names, owners = models
    codes = _count_earlier(owners) if examples is None else examples.codes
    repeats = _count_earlier(codes.astype(np.int64) * len(names) + owners)
    widths = np.zeros(codes.max() + 1, int)
    np.maximum.at(widths, codes, repeats + 1)
    memory.require(
        f"{len(names):,} models on {len(widths):,} examples",
        "check which columns name the models and the examples",
        host=_BYTES_A_CELL * len(names) * float(widths.sum()),
    )
    shape, starts, lacking = (len(names), widths.sum()), widths.cumsum() - widths, ""
    table = np.full(shape, np.nan, np.result_type(values, np.float32))
    if examples is not None:
        table[:, starts] = absent
        unscored = np.ones((len(names), len(widths)), bool)
        unscored[owners, codes] = False
        if count := int(unscored.sum()):
            model, example = divmod(int(unscored.argmax()), len(widths))
            lacking = f"{names[model]!r} has no row for the ID {examples.texts[example]!r}"
            lacking += f", one of {count:,} that are missing" * (count > 1)
    table[owners, starts[codes] + repeats] = values
    groups = as_groups(np.repeat(np.arange(len(widths)), widths))
    return Results(names, table, groups, examples is not None, lacking)


def _count_earlier(codes: HostArray) -> HostArray:
    """Returns how many earlier rows have the same code."""
    order = np.argsort(codes, kind="stable")
    counts = np.empty(len(codes), int)
    counts[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return counts


def _require_same_examples(first: Part, second: Part) -> None:
    """Raises if an ID that both parts have stands for different content."""
    for name in first.contents.keys() & second.contents.keys():
        size = first.values.shape[1]
        ids = concatenate_encoded([next(iter(part.ids.values())) for part in (first, second)])
        contents = concatenate_encoded([first.contents[name], second.contents[name]])
        keys = combine_codes(ids.codes, contents.codes)
        matched = ids.codes[:size][np.isin(keys[:size], keys[size:])]
        conflicts = np.setdiff1d(np.intersect1d(ids.codes[:size], ids.codes[size:]), matched)
        if len(conflicts):
            id_name = next(iter(first.ids))
            raise ValueError(
                f"{first.source} and {second.source} hold different examples: {name!r} differs for "
                f"{id_name} {ids.texts[conflicts[0]]}. Pass the files of one task, or "
                f"--id {id_name} if the examples are the same"
            )


def _shorten_paths(paths: list[str]) -> list[str]:
    """Returns each file's stem, or its directory: lm-evaluation-harness has one for each model."""
    suffixes = r"(\.[a-zA-Z]\w*)?(\.(gz|bz2|xz|zst))?$"
    stems = [re.sub(suffixes, "", Path(x).name, count=1) for x in paths]
    parents = [Path(x).absolute().parent.name for x in paths]
    choices = (parents, stems) if all(x.startswith("samples_") for x in stems) else (stems, parents)
    return next((names for names in choices if len(set(names)) == len(paths)), paths)
