"""Tells a file's format by its content, and reads the formats that need no guessing."""

import io
import tokenize
import zipfile
import zlib
from argparse import Namespace

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes

from jaxbounds.cli._files import records
from jaxbounds.cli._files.delimited import read_delimited
from jaxbounds.cli._files.source import Limit, read_bytes
from jaxbounds.cli._files.table import Table, require_column_count
from jaxbounds.cli._files.vowpal_wabbit import is_vowpal_wabbit, read_vowpal_wabbit
from jaxbounds.cli._files.workbooks import read_workbook

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
_MAX_HEADER_BYTES = 2**22  # of a .npy file, whose header lists its fields


def read_table(options: Namespace, path: str | None = None) -> Table:
    """Reads one of `options.files`, by default the first."""
    path, limit = path or options.files[0], Limit(options.max_size)
    name = "standard input" if path == "-" else path
    try:
        data = read_bytes(path, limit)
        if data.startswith(b"PK\x03\x04"):
            table = _read_zip(data, options, limit)
        elif options.sheet is not None:
            raise ValueError("--sheet is for an xlsx workbook, which this is not")
        elif data.startswith(b"\x93NUMPY"):
            table = _read_array(data, limit)
        elif data.startswith(b"PAR1") and b"\0" in data[:4096] + data[-8:]:
            table = _read_parquet(data, limit)
        elif records.JSON.match(data := _as_utf8(data)):
            table = records.read_json(data.decode(), options, limit)
        elif is_vowpal_wabbit(data):
            table = read_vowpal_wabbit(data)
        else:
            table = read_delimited(data, options, limit)
        if not len(table.rows) or not table.columns:
            raise ValueError("it has no rows of data")
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    table.name, table.decimal = name, options.decimal
    return table


def _as_utf8(data: bytes) -> bytes:
    """Returns text as UTF-8 with one line ending."""
    readings = from_bytes(data, threshold=1, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    # `readings.best()` takes valid UTF-8 with many symbols, such as minus signs, for cp1252.
    text = max(readings, key=lambda x: x.encoding == "utf_8" and b"\0" not in data, default=None)
    if text is None or b"\0" in (data := text.output()):
        raise ValueError("it is not intact text, xlsx, Parquet or .npy, nor a compressed one")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _read_zip(data: bytes, options: Namespace, limit: Limit) -> Table:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            limit.require(sum(x.file_size for x in archive.infolist()))
            if "xl/workbook.xml" in archive.namelist():
                return read_workbook(archive, data, options, limit)
            if "header.json" in archive.namelist():
                return records.read_inspect_archive(archive, limit)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, SyntaxError) as error:
        raise ValueError(f"it is a damaged or truncated workbook or archive ({error})") from None
    raise ValueError("it is a zip archive and no xlsx workbook or finished Inspect log: unpack it")


def _read_array(data: bytes, limit: Limit) -> Table:
    try:
        x = np.load(io.BytesIO(data), allow_pickle=False, max_header_size=_MAX_HEADER_BYTES)
    except (ValueError, EOFError, MemoryError, SyntaxError, tokenize.TokenError):
        raise ValueError("it is damaged, or holds Python objects, which are never loaded") from None
    names, x = x.dtype.names, np.atleast_1d(x)
    if x.ndim > (1 if names else 2):
        raise ValueError(f"it must have the shape [examples, columns], but has {x.shape}")
    require_column_count(len(names) if names else x[:1].size)
    limit.require_cells(x.size * len(names or "1"))
    columns = [x[name] for name in names] if names else list(np.atleast_2d(x.T)) if len(x) else []
    if odd := [c for c in columns if c.dtype.kind not in "biufUS" or c.ndim > 1]:
        raise ValueError(f"it must hold real numbers or text, but holds {odd[0].dtype}")
    types = [{"f": "f8", "S": "U"}.get(c.dtype.kind, c.dtype.newbyteorder("=")) for c in columns]
    cells = [pa.array(c.astype(native)) for c, native in zip(columns, types, strict=True)]
    return Table(list(names) if names else None, cells, 1 + np.arange(len(x)))


def _read_parquet(data: bytes, limit: Limit) -> Table:
    from pyarrow import parquet  # slow to import

    try:
        file = parquet.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        metadata, batches, size = file.metadata, [], 0
        require_column_count(metadata.num_columns)
        limit.require_cells(metadata.num_rows * metadata.num_columns)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        limit.require(sum(group.total_byte_size for group in groups))
        for batch in file.iter_batches(2**14):  # repeated text is stored only once
            limit.require(size := size + batch.nbytes)
            batches.append(batch)
        whole = pa.Table.from_batches(batches, file.schema_arrow)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it is a damaged or truncated Parquet file ({error})") from None
    index = (whole.schema.pandas_metadata or {}).get("index_columns", [])
    table = Table(whole.column_names, whole.columns, 1 + np.arange(whole.num_rows))
    table.reasons = {i: "the index" for i, name in enumerate(whole.column_names) if name in index}
    return table
