"""Classes and arms, which may be numbers or words."""

import unicodedata

import numpy as np

from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.reshape import Part
from jaxbounds._tables.schema import build_part, iter_candidates, select_keys
from jaxbounds._tables.table import MISSING, Options
from jaxbounds.cli._files.numbers import parse
from jaxbounds.cli._files.table import Table

Label = float | str
_ABSENT = MISSING - {"none", "-", "missing"}  # those could be classes


def read_labels(table: Table, column: int, strict: bool = True) -> tuple[list[Label], HostArray]:
    """Returns the distinct labels, and each row's index among them. 1, 1.0 and TRUE are one."""
    encoded = table.columns[column].combine_chunks().dictionary_encode(null_encoding="encode")
    spellings, codes = list(map(_word, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()
    absent = np.array([strict and x.lower() in _ABSENT for x in spellings])
    table.refuse(column, absent[codes], "the value is missing")
    labels, firsts = parse(table, encoded.dictionary).tolist(), dict[Label, str]()
    for code, text in enumerate(spellings):
        long_id = text.isdecimal() and 15 < len(text) < 100  # which a float would round
        label = int(text) if long_id else labels[code] if np.isfinite(labels[code]) else text
        other = firsts.setdefault(label.casefold() if isinstance(label, str) else label, text)
        if other != text and text.lower() not in ("true", "false"):
            problem = f"{{}} may or may not be the same as {other!r}: spell them alike or apart"
            table.refuse(column, codes == code, problem)
        if table.titles and text == table.titles[column] and not text.isdecimal():
            row = [_word(x[int((codes == code).argmax())].as_py()) for x in table.columns]
            table.refuse(column, (codes == code) & (row == table.titles), "{} repeats the header")
        labels[code] = label
    return labels, codes


def read_votes(
    table: Table, label_name: str, options: Options, known: dict[Label, int]
) -> tuple[Part, HostArray]:
    """Returns the predictions and the labels as indices into `known`, which gains their classes."""

    def indices(labels: list[Label], codes: HostArray) -> HostArray:
        return np.array([known.setdefault(x, len(known)) for x in labels], np.int32)[codes]

    label, chosen = table.use(label_name, "--label"), table.use_all(options.columns, "--columns")
    truths, codes = read_labels(table, label, strict=False)
    classes, labels = set(truths), indices(truths, codes)
    words = {x.casefold(): x for x in classes if isinstance(x, str)}

    def are_votes(column: int) -> bool:
        cells = table.columns[column].unique()
        texts = {_word(x).casefold() for x in cells.to_pylist()} - _ABSENT
        return not (texts and texts.isdisjoint(words) and np.isnan(parse(table, cells)).all())

    (model, key), found = select_keys(table, options, are_votes), {}
    for column, _ in iter_candidates(table, chosen):
        if not chosen and not are_votes(column):
            table.reasons[column] = "text with none of the classes"
            continue
        votes, codes = read_labels(table, table.mark_used(column), strict=False)
        for code, vote in enumerate(votes):
            if vote not in classes and (problem := _misfit(vote, words, options.missing)):
                table.refuse(column, codes == code, problem)
        problem = "{} is never a label, nor is anything in this column: see --columns"
        table.refuse(column, np.array([classes.isdisjoint(votes)]), problem)
        found[column] = indices(votes, codes)
    if not found:
        raise table.error(f"it has no column of predictions, only {table.listed()}")
    if (model is not None or options.has_several_files) and len(found) > 1 and not chosen:
        raise table.error(f"pick its predictions among {table.listed([*found])} with --columns")
    predictions = np.stack(list(found.values()))
    # Among words, "NA" is a class if the voters get it right at times and wrong at others.
    for word in (x for key, x in words.items() if key in _ABSENT):
        true, said = labels == known[word], predictions == known[word]
        at_times = (true & said).any() and (true != said).any()
        if not (word and at_times and len(words) == len(classes)):
            table.refuse(label, true, "the value is missing")
    return build_part(table, options, model, key, [*found], predictions), labels


def _word(cell: object) -> str:
    return unicodedata.normalize("NFC", "" if cell is None else str(cell).strip())


def _misfit(vote: Label, words: dict[str, str], missing: str) -> str | None:
    """Says why a prediction that is never a label cannot just count as wrong."""
    if isinstance(vote, str) and vote.lower() in _ABSENT:
        return None if missing == "worst" else "the value is missing: see --missing worst"
    if isinstance(vote, str) and vote.casefold() in words:
        return f"{{}} differs only in case from the label {words[vote.casefold()]!r}"
    if not isinstance(vote, str) and vote % 1 and missing != "worst":
        return "{} is a score and no class: see --columns, or --missing worst"
    return None
