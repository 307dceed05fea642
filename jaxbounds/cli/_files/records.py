"""Formats with a record for each row: JSON, JSON Lines and Inspect's logs."""

import contextlib
import hashlib
import itertools
import json
import re
import zipfile
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from jaxbounds._tables.producers import INSPECT_GRADES, INSPECT_SCORE_PREFIX, is_harness
from jaxbounds.cli._files.cells import NESTED, Cells, cells_of, is_text
from jaxbounds.cli._files.numbers import missing
from jaxbounds.cli._files.source import Limit
from jaxbounds.cli._files.table import Table, asked_for, require_column_count

JSON = re.compile(
    rb'(\s*(//|```).*\n)*\s*(\[\s*([\[{"\]]|(-?\d[\d.eE+-]*|true|false|null|NaN)\s*[,\]])|\{\s*["}])'
)
_CONTENT = re.compile(r"\S")
_MAX_ADDED_FIELDS, _MAX_NESTED_FIELDS, _MAX_SPARSITY, _BATCH_SIZE = 1000, 100, 20, 2**9
Record = dict[str, Any]


def read_json(text: str, options: Namespace, limit: Limit) -> Table:
    """Reads one JSON document that holds a table, or a sequence of documents that are its rows."""
    documents = _iter_documents(text)
    head = list(itertools.islice(documents, 2))
    paths = [x for name in asked_for(options) for x in name.split(",") if "." in x]
    first = head[0][1]
    if not head[1:]:
        if isinstance(first, dict) and isinstance(first.get("eval"), dict) and "status" in first:
            return _read_inspect_log(first, first.get("samples") or [], limit)
        head = list(enumerate(_list_rows(first), 1))
    if head and isinstance(names := head[0][1], list) and set(map(type, names)) == {str}:
        rows = itertools.chain(head[1:], documents)
        records = (
            (i, dict(zip(names, _as_record(i, x, names).values(), strict=True))) for i, x in rows
        )
        if len(set(names)) < len(names):
            raise ValueError(f"its header {names!r:.80} has duplicate names")
        return _build_table(records, paths, limit)
    return _build_table(itertools.chain(head, documents), paths, limit)


def read_inspect_archive(archive: zipfile.ZipFile, limit: Limit) -> Table:
    """Reads an `.eval` file. Of several members with one name, the last is current."""
    names = (x for x in dict.fromkeys(archive.namelist()) if re.fullmatch(r"samples/.*\.json", x))
    samples = (json.loads(archive.read(name)) for name in names)
    return _read_inspect_log(json.loads(archive.read("header.json")), samples, limit)


def _iter_documents(text: str) -> Iterator[tuple[int, Any]]:
    """Yields each JSON value with the number of its first line."""
    decode, line, start, end = json.JSONDecoder().raw_decode, 1, 0, 0
    while content := _CONTENT.search(text, end):
        line += text.count("\n", start, content.start())
        start = content.start()
        try:
            document, end = decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = "nested too deeply" if isinstance(error, RecursionError) else error
            raise ValueError(f"row {line} of its JSON is unreadable ({cause})") from None
        yield line, document


@contextlib.contextmanager
def _report_malformed(expected: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"its JSON is malformed ({error!r}), expected {expected}") from None


@_report_malformed("a table")
def _list_rows(document: Any) -> list[Any]:
    """Returns the rows of a table that is an array, or an object keyed by example or by model."""
    if isinstance(document, list):
        return [x if type(x) in NESTED else [x] for x in document]
    values = list(document.values())
    if document.keys() == {"columns", "index", "data"}:  # pandas' orient="split"
        rows = zip(document["index"], document["data"], strict=True)
        return [
            {"": i, **dict(zip(map(str, document["columns"]), x, strict=True))} for i, x in rows
        ]
    arrays = [x for x in values if isinstance(x, list)]
    if len(tables := [x for x in arrays if x and isinstance(x[0], dict)]) == 1:
        return tables[0]
    if tables and len(tables) == len(values):
        return [{"model": model, **row} for model, rows in document.items() for row in rows]
    if len(arrays) == len(values):
        if len(lengths := set(map(len, arrays))) > 1:
            raise ValueError(
                f"its arrays have {min(lengths)} to {max(lengths)} values, expected one length"
            )
        return [dict(zip(document, row, strict=True)) for row in zip(*arrays, strict=True)]
    if not all(isinstance(x, dict) for x in values):
        return [document]
    inner = dict.fromkeys(itertools.chain(*values))
    if len(inner) * len(document) > _MAX_SPARSITY * sum(map(len, values)):
        raise ValueError(
            f"its objects hold under 1 in {_MAX_SPARSITY} of their {len(inner):,} keys"
        )
    if len(inner) > 2 * len(document):
        if all(isinstance(row, dict) for rows in values for row in rows.values()):
            pairs = ((model, item) for model, rows in document.items() for item in rows.items())
            return [{**row, "model": model, "id": key} for model, (key, row) in pairs]
        return [{"": key, **{name: x.get(key) for name, x in document.items()}} for key in inner]
    if len(document) > 2 * len(inner):
        return [{"": key, **row} for key, row in document.items()]
    if len(document) > 1:
        raise ValueError(
            "its outer or its inner keys could be the examples: give an array of records"
        )
    return [document]


@_report_malformed("an Inspect log")
def _read_inspect_log(header: Record, samples: Iterable[Record], limit: Limit) -> Table:
    if (status := header.get("status")) != "success":
        raise ValueError(
            f"the Inspect log has status {status!r}, expected 'success': samples may be missing"
        )
    words = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}

    def flatten_sample(sample: Record) -> Record:
        record = {x: header["eval"].get(x) for x in ("model", "task")}
        record |= {x: sample.get(x) for x in ("id", "epoch")}
        for scorer, score in (sample.get("scores") or {}).items():
            values = score["value"] if isinstance(score["value"], dict) else {"": score["value"]}
            for key, x in values.items():
                value = INSPECT_GRADES.get(x, words.get(x.lower(), x)) if isinstance(x, str) else x
                record[f"{INSPECT_SCORE_PREFIX}{scorer}{key and '_'}{key}"] = value
        return {name: value for name, value in record.items() if value is not None}

    table = _build_table(enumerate(map(flatten_sample, samples), 1), [], limit)
    table.origin = "inspect"
    return table


def _build_table(numbered: Iterator[tuple[int, Any]], paths: list[str], limit: Limit) -> Table:
    """Makes a column of each top-level field, of `paths` and of `_list_nested_paths`."""
    fields: dict[Any, list[Cells]] = {}
    rows, nested, first = list[int](), list[str](), None
    for batch in itertools.batched(numbered, _BATCH_SIZE):
        if first is None:
            first = batch[0][1]
            nested = [] if is_harness(_as_record(*batch[0], first)) else _list_nested_paths(first)
        records = [_as_record(row, item, first) for row, item in batch]
        keys = dict.fromkeys(itertools.chain(fields, *records, nested, paths))
        require_column_count(len(keys))
        if len(keys) > len(first) + len(nested) + len(paths) + _MAX_ADDED_FIELDS:
            raise ValueError(
                f"by row {batch[-1][0]}, the fields that its first record lacks are over the limit "
                f"of {_MAX_ADDED_FIELDS:,}: store IDs as values, not as field names"
            )
        limit.require_cells((len(rows) + len(batch)) * len(keys))
        for key in keys:
            get: Any = _follow if key in paths or key in nested else dict.get
            cells = cells_of(list(map(get, records, itertools.repeat(key))))
            fields.setdefault(key, [pa.nulls(len(rows))]).append(cells)
        rows += (row for row, _ in batch)
    columns = {key: _joined(chunks) for key, chunks in fields.items()}
    columns = {key: x for key, x in columns.items() if key not in paths or x.null_count < len(x)}
    titles = list(columns) if isinstance(first, dict) else None
    table = Table(titles, list(columns.values()), np.array(rows))
    for column, (key, cells) in enumerate(zip(columns, table.columns, strict=True)):
        if key in nested or (is_text(cells) and missing(cells, {"", *NESTED.values()}).all()):
            table.reasons[column] = "nested" if cells.null_count < len(cells) else "empty"
    return table


def _as_record(row: int, item: Any, first: Any) -> dict[Any, Any]:
    if isinstance(item, list) and isinstance(first, list) and len(item) == len(first):
        return dict(enumerate(item))
    if not (isinstance(item, dict) and isinstance(first, dict)):
        expected = f"an array of {len(first)} values" if isinstance(first, list) else "an object"
        raise ValueError(f"row {row} of its JSON is {item!r:.60}, expected {expected}")
    if is_harness(item):
        if "doc" in item and "doc_hash" not in item:  # the harness hashes this serialisation
            content = json.dumps(item["doc"], indent=2, ensure_ascii=False)
            item["doc_hash"] = hashlib.sha256(content.encode(errors="replace")).hexdigest()
        if "metrics" in item:
            item["metrics"] = str(item["metrics"])
    return item


def _joined(chunks: list[Cells]) -> Cells:
    if len(types := {x.type for x in chunks} - {pa.null()}) == 1:
        return pa.chunked_array([x.cast(*types) for x in chunks])
    return cells_of([cell for x in chunks for cell in x.to_pylist()])


def _list_nested_paths(record: Any) -> list[str]:
    """Returns the paths of the scalars one level down, which may name a model or an example."""
    objects = [x for x in record.items() if type(x[1]) is dict] if type(record) is dict else []
    paths = [f"{key}.{x}" for key, inner in objects for x in inner if type(inner[x]) not in NESTED]
    return paths[:_MAX_NESTED_FIELDS]


def _follow(value: Any, path: str) -> Any:
    fields = {str(i): x for i, x in enumerate(value)} if isinstance(value, list) else value
    if not isinstance(fields, dict) or path in fields:
        return fields[path] if isinstance(fields, dict) else None
    key, dot, rest = path.partition(".")
    return _follow(fields.get(key), rest) if dot else None
