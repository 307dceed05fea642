"""What `ab --state` has read, so that no row counts twice even without an ID."""

__lazy_modules__ = ["scipy.special"]

import hashlib
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import entr

from jaxbounds._numerics.floats import HostArray
from jaxbounds.cli._files.table import Table

# Bits of evidence beyond the choice of a position: for an error, and to skip rows without one.
_SUSPECT_BITS, _CERTAIN_BITS = 11, 30
_MAX_LEVEL = 127


def encode_rows(is_b: HostArray, outcomes: HostArray, range: tuple[float, float]) -> HostArray:
    """Returns a byte for each row, of its arm and its rounded outcome, in any file format."""
    low, high = range
    # The offset keeps round numbers away from the boundaries between levels.
    levels = np.floor((outcomes - low) / (high - low) * _MAX_LEVEL + 1 / math.pi)
    return (2 * levels.clip(0, _MAX_LEVEL) + is_b).astype(np.uint8)


def identify_file(path: str, codes: HostArray) -> str | None:
    """Returns a digest of the location, modification time and rows of a regular file."""
    if path == "-" or not Path(path).is_file():
        return None
    metadata = ascii((str(Path(path).resolve()), Path(path).stat().st_mtime_ns))
    return hashlib.sha256(metadata.encode() + codes.tobytes()).hexdigest()


def count_overlap(table: Table, codes: HostArray, history: HostArray, options: Namespace) -> int:
    """Returns how many of the first rows repeat a run of `history`, which they end or extend.

    Raises:
        ValueError: If their outcomes have changed, or the match could be a coincidence.
    """
    position_bits = math.log2(len(history) + 1)
    row_count = _match_prefix(codes, history)
    bits = _estimate_bits(codes[:row_count]) - position_bits
    if bits >= _CERTAIN_BITS:
        return row_count
    arm_count = _match_prefix(codes & 1, history & 1)
    if _estimate_bits(codes[:arm_count] & 1) - position_bits >= _CERTAIN_BITS:
        raise table.error(
            f"its first {arm_count:,} rows have the arms of rows in {options.state}, but other "
            "outcomes; expected one final outcome per unit, so remove those rows"
        )
    if bits >= _SUSPECT_BITS and options.id != "":
        raise table.error(
            f"its first {row_count:,} rows equal rows in {options.state}, and must not count "
            "twice. Remove them, or pass --no-id if they are new"
        )
    return 0


def reject_version_1_files(
    table: Table, codes: HostArray, source: dict[str, Any], state: Path
) -> None:
    """Raises if the table starts as a file did, of which format version 1 kept only a digest."""
    for row_count, digest in source.get("files", ()):
        cells = [column[:row_count].to_pylist() for column in table.columns]
        is_equal = hashlib.sha256(ascii(cells).encode()).hexdigest() == digest
        if is_equal and _estimate_bits(codes[:row_count]) >= _SUSPECT_BITS:
            raise table.error(
                f"its first {row_count:,} rows have been added to {state} already, and must not "
                "count twice; expected only new rows"
            )


def _match_prefix(codes: HostArray, history: HostArray) -> int:
    """Returns the length of `codes` if `history` contains it, or else of their longest overlap."""
    new, old = codes.tobytes(), history.tobytes()
    if new in old:
        return len(new)
    view = memoryview(new)
    return next(n for n in range(min(len(new), len(old)), -1, -1) if old.endswith(view[:n]))


def _estimate_bits(codes: HostArray) -> float:
    """Returns the empirical entropy of the rows, which is near 0 if they could recur by chance.

    Each arm is conditioned on the three before it, since arms may alternate or come in blocks.
    """
    if len(codes) < 4:
        return 0.0
    arms = np.convolve(codes & 1, [1, 2, 4, 8], "valid")
    return (
        _sum_entropy(arms) - _sum_entropy(arms >> 1) + _sum_entropy(codes) - _sum_entropy(codes & 1)
    )


def _sum_entropy(symbols: HostArray) -> float:
    return float(len(symbols) * entr(np.bincount(symbols) / len(symbols)).sum() / np.log(2))
