"""Tests the assumptions of an A/B test that its input can contradict: the split and the IDs."""

__lazy_modules__ = ["scipy.special"]

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from jaxbounds._numerics.floats import HostArray
from jaxbounds.online._ab_pairing import Rows

_FALSE_ALARM_RATE = 0.0005
_OUTCOME_TOLERANCE = 1e-6  # relative, since one file format may store float32 and another text
_INTEGER = re.compile(r"0*(\d+)(?:\.0*)?")
_UUID = re.compile(r"(?:[\da-fA-F]{4}-?){8}")


class SplitError(ValueError):
    """The arms' sizes contradict the declared split. `evidence` names no argument."""

    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"{evidence}. If no rows were lost or reordered, pass the true split as ratio=, or "
            "ratio=None if it is unknown or changes; ABTest.with_ratio changes it in a running test"
        )
        self.evidence = evidence


class IdError(ValueError):
    """An ID is missing, repeats, or has another arm or outcome than it had before."""


def check_split(counts: HostArray, ratio: tuple[int, int], names: tuple[str, str]) -> None:
    """Raises if any of the cumulative `counts`, `[looks, 2]`, contradicts `ratio`.

    The statistic is the likelihood ratio of the Krichevsky-Trofimov mixture, a martingale if the
    split is as declared, so the false-alarm rate holds over all looks together.
    """
    log_mixture = betaln(*(counts.T + 0.5)) - np.log(np.pi)
    log_declared = counts @ np.log(np.divide(ratio, sum(ratio)))
    log_evidence = log_mixture - log_declared
    if log_evidence.max(initial=0) > -np.log(_FALSE_ALARM_RATE):
        a_count, b_count = counts[log_evidence.argmax()]
        raise SplitError(
            f"{a_count + b_count:,} consecutive rows have {a_count:,} of {names[0]!r} and "
            f"{b_count:,} of {names[1]!r}, which contradicts the split {ratio[0]}:{ratio[1]}"
        )


class SeenUnits(NamedTuple):
    """The sorted 64-bit digests of the IDs so far, with the arm and the outcome of each."""

    digests: HostArray
    is_b: HostArray
    outcomes: HostArray

    @classmethod
    def create(cls) -> "SeenUnits":
        """Returns the state before the first ID."""
        return cls(np.zeros(0, np.uint64), np.zeros(0, bool), np.zeros(0))

    def add(self, ids: Iterable[object], rows: Rows) -> tuple["SeenUnits", HostArray]:
        """Returns the next state, and whether each row is new."""
        texts = [_normalize_id(value) for value in ids]
        if len(texts) != rows.size:
            raise ValueError(f"ids has {len(texts):,} values; expected {rows.size:,}, one per row")
        if "" in texts:
            raise IdError(f"the ID at index {texts.index(''):,} is missing; expected one per row")
        digests = np.frombuffer(b"".join(map(_hash_id, texts)), "<u8")
        order = digests.argsort(kind="stable")
        repeats = order[1:][np.diff(digests[order]) == 0]
        if len(repeats):
            raise IdError(
                f"{len(repeats):,} rows repeat an ID, first {texts[repeats.min()]!r}; expected one "
                "row per randomised unit, so aggregate each unit's rows into one outcome"
            )

        positions = self.digests.searchsorted(digests)
        is_new = positions == self.digests.searchsorted(digests, side="right")
        (seen,) = np.nonzero(~is_new)
        has_changed = self.is_b[positions[seen]] != rows.is_b[seen]
        has_changed |= ~np.isclose(
            self.outcomes[positions[seen]], rows.outcomes[seen], rtol=_OUTCOME_TOLERANCE, atol=0
        )
        if has_changed.any():
            raise IdError(
                f"{has_changed.sum():,} IDs were added before with another arm or outcome, first "
                f"{texts[seen[has_changed][0]]!r}; expected one final outcome per unit"
            )
        added = order[is_new[order]]
        columns = zip(self, (digests, *rows), strict=True)
        merged = (np.insert(old, positions[added], new[added]) for old, new in columns)
        return SeenUnits(*merged), is_new


def _normalize_id(value: object) -> str:
    """Returns one text for each spelling of an integer or a UUID, and "" for a missing value."""
    text = str(value).strip()
    if not isinstance(value, str) and text in ("None", "nan", "<NA>"):
        return ""
    if _UUID.fullmatch(text):
        return text.replace("-", "").lower()
    return integer[1] if (integer := _INTEGER.fullmatch(text)) else text


def _hash_id(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
