"""Every sample of n draws from K values, and grids of distributions over those values."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxbounds._numerics.floats import HostArray

MAX_OUTCOMES = 2**20
_LATTICE_SIZE, _FINEST = 1000, 200
_UNDERFLOW = -746
_IMPOSSIBLE = -1e7  # stands for ln 0, which a count of 0 must cancel


class Outcomes(NamedTuple):
    """N samples that between them have all the probability.

    Attributes:
        counts: How often each value is drawn, `[N, K]`.
        log_ways: The logarithm of how many sequences each outcome stands for, `[N]`.
        ordered: Whether each is one sequence, numbered in base K.
    """

    counts: HostArray
    log_ways: HostArray
    ordered: bool

    @classmethod
    def unordered(cls, n: int, size: int) -> "Outcomes":
        """Lists the multisets."""
        if math.comb(n + size - 1, size - 1) > MAX_OUTCOMES:
            raise ValueError(
                f"{n:,} draws from {size:,} values have more than {MAX_OUTCOMES:,} outcomes: "
                "lower n, or use audit.simulate"
            )
        counts = compositions(n, size)
        return cls(counts, special.gammaln(n + 1) - special.gammaln(counts + 1).sum(1), False)

    @classmethod
    def sequences(cls, n: int, size: int) -> "Outcomes":
        """Lists the sequences."""
        if not few_sequences(n, size, MAX_OUTCOMES):
            raise ValueError(
                f"bound depends on the order of the samples, and {n:,} draws from {size} values "
                f"have more than {MAX_OUTCOMES:,} orders: lower n, or use audit.simulate"
            )
        counts = np.zeros((1, size), np.int32)
        for _ in range(n):
            counts = (counts[:, None] + np.eye(size, dtype=np.int32)).reshape(-1, size)
        return cls(counts, np.zeros(len(counts)), True)

    def draws(self, rows: HostArray) -> HostArray:
        """Returns the index of each draw's value, `[rows, n]`. A multiset comes sorted."""
        counts = self.counts[rows]
        n, size = counts[0].sum(), counts.shape[1]
        if self.ordered:
            return rows[:, None] // size ** np.arange(n) % size
        return np.repeat(np.tile(np.arange(size), len(rows)), counts.ravel()).reshape(-1, n)

    def chances(self, probs: HostArray, rows: slice) -> tuple[HostArray, HostArray]:
        """Returns which distributions can give some outcomes, and their chances of doing so."""
        logs = np.log(probs, out=np.full_like(probs, _IMPOSSIBLE), where=probs > 0)
        logs = logs @ self.counts[rows].T.astype(np.float64) + self.log_ways[rows]
        live = logs.max(1) > _UNDERFLOW
        return live, np.exp(logs[live])

    def blocks(self, size: int) -> Iterator[slice]:
        """Yields runs of at most `size` outcomes."""
        return (slice(start, start + size) for start in range(0, len(self.counts), size))


def few_sequences(n: int, size: int, limit: int) -> bool:
    """Returns whether sizeⁿ is at most `limit`."""
    return n <= limit.bit_length() and size**n <= limit


def compositions(total: int, parts: int) -> HostArray:
    """Returns every way to write `total` as an ordered sum of `parts` counts."""
    rows = np.array([[total]], np.int32)
    for _ in range(parts - 1):
        ways = rows[:, 0] + 1
        taken = np.arange(ways.sum()) - np.repeat(ways.cumsum() - ways, ways)
        rows = np.repeat(rows, ways, axis=0)
        rows = np.column_stack([rows[:, 0] - taken, rows[:, 1:], taken]).astype(np.int32)
    return rows


def lattice(size: int) -> HostArray:
    """Returns evenly spaced distributions over `size` values, the edges of the simplex included."""
    fitting = (m for m in range(_FINEST, 2, -1) if math.comb(m + size - 1, m) <= _LATTICE_SIZE)
    steps = next(fitting, 2)
    return compositions(steps, size) / steps
