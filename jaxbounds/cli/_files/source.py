"""The bytes of a file or of standard input, decompressed, within a limit."""

import contextlib
import importlib
import io
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

_CHUNK, _KEPT_UNCOUNTED = 2**22, 2**28
_COMPRESSORS = {  # by module, which is imported on use since Python 3.12 has no zstd
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "lzma": rb"\xfd7zXZ\x00",
    "compression.zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
_MARGIN = 1.5  # for a size that is judged from how well the start was compressed


class Limit(NamedTuple):
    """The most that an input may hold."""

    gigabytes: float

    def require(self, size: float, measure: str = " once decompressed") -> None:
        """Raises if that many bytes are too many."""
        if size > self.gigabytes * 1e9:
            limit = f"{self.gigabytes:g} GB{measure}"
            raise ValueError(f"it is over the limit of {limit}, which --max-size raises")

    def require_cells(self, count: int) -> None:
        """Raises if that many cells would take too much as numbers."""
        self.require(8 * count, " at 8 bytes a cell")

    def chunks(self, stream: Any, measure: str = " once decompressed") -> Iterator[bytes]:
        """Reads to the end, or raises at the limit."""
        size = 0
        while chunk := stream.read(_CHUNK):
            self.require(size := size + len(chunk), measure)
            yield chunk


def read_bytes(path: str, limit: Limit) -> bytes:
    """Returns the contents of a file, or of standard input for "-"."""
    with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
        limit.require(0 if path == "-" else os.fstat(stream.fileno()).st_size, "")
        (packed := io.BytesIO()).writelines(limit.chunks(stream, ""))
    data = packed.getvalue()
    name = next((x for x, signature in _COMPRESSORS.items() if re.match(signature, data)), None)
    if name is None:
        return data
    module = importlib.import_module(name)
    try:  # A large content is measured before any is kept, so that a refusal takes little memory.
        with module.open(packed := io.BytesIO(data)) as stream:
            limit.require(len(head := stream.read(_KEPT_UNCOUNTED)))
            if len(head) < _KEPT_UNCOUNTED:
                return head
            limit.require(len(head) * len(data) / packed.tell() / _MARGIN)
            limit.require(size := len(head) + sum(map(len, limit.chunks(stream))))
            stream.seek(0)
            return stream.read(size)
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # each module has its own classes
        raise ValueError(f"it is a damaged or truncated {name} file ({error})") from None
