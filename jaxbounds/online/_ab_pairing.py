"""Turns blocks of consecutive rows into pairs that are unbiased under a drifting common mean.

If the assignments within a block are exchangeable, then so is a random partition of its rows into
groups with fixed numbers of each arm. Given the partition, each group's assignment is uniform and
independent of the others'. So its difference of means has the arms' difference as its conditional
mean, whatever the rows' common means are. Pairing by index instead compares different times.
"""

from typing import NamedTuple

import numpy as np

from jaxbounds._numerics.floats import HostArray

# Longer blocks have more equal arms, and so less variance. Shorter ones follow a changing split.
MIN_BLOCK_SIZE, MAX_BLOCK_SIZE = 4, 100
# Part of the stored format. A small seed could be the one that generated a user's simulated data.
_PERMUTATION_SEED = 0x8C3F_51D7_2A96_E04B_B7E1_5162_8AED_2A6A


class Rows(NamedTuple):
    """Whether each row was assigned to B, and its outcome."""

    is_b: HostArray
    outcomes: HostArray

    @classmethod
    def from_arms(cls, a: HostArray, b: HostArray) -> "Rows":
        """Returns the outcomes of A, followed by those of B."""
        return cls(np.repeat([False, True], [len(a), len(b)]), np.concatenate([a, b]))

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.is_b)

    def count_arms(self) -> HostArray:
        """Returns the numbers of rows of A and of B."""
        return np.bincount(self.is_b, minlength=2)

    def append(self, other: "Rows") -> "Rows":
        """Returns these rows, followed by `other`."""
        return Rows(*map(np.concatenate, zip(self, other, strict=True)))

    def select(self, index: HostArray | slice) -> "Rows":
        """Returns a copy of the rows at `index`."""
        return Rows(self.is_b[index].copy(), self.outcomes[index].copy())


def get_block_size(first_row: int) -> int:
    """Returns the size of the block at `first_row`. Early ones are short, for small experiments."""
    return min(max(first_row // 4, MIN_BLOCK_SIZE), MAX_BLOCK_SIZE)


def split_into_blocks(first_row: int, row_count: int) -> list[int]:
    """Returns the sizes of the complete blocks in `row_count` rows that start at `first_row`."""
    sizes, end = [], first_row + row_count
    while first_row + (size := get_block_size(first_row)) <= end:
        sizes.append(size)
        first_row += size
    return sizes


def compute_pair_differences(
    rows: Rows, block_sizes: list[int], first_row: int
) -> tuple[HostArray, int]:
    """Returns each pair's mean of B minus its mean of A, and the number of rows in all pairs.

    A block has one pair for each row of its smaller arm, and the rows of its larger arm are
    distributed evenly among them. So a block that lacks an arm has none.
    """
    cells = 2 * np.repeat(np.arange(len(block_sizes)), block_sizes) + rows.is_b
    cell_sizes = np.bincount(cells, minlength=2 * len(block_sizes))
    pair_counts = cell_sizes.reshape(-1, 2).min(1)

    # Keys depend only on the row index, so a file that grows keeps its earlier pairs.
    generator = np.random.Generator(np.random.PCG64(_PERMUTATION_SEED).advance(first_row))
    order = np.lexsort((generator.random(rows.size), cells))
    ranks = np.arange(rows.size) - np.repeat(cell_sizes.cumsum() - cell_sizes, cell_sizes)
    is_paired = pair_counts[cells[order] // 2] > 0
    order, ranks = order[is_paired], ranks[is_paired]

    blocks = cells[order] // 2
    pairs = (pair_counts.cumsum() - pair_counts)[blocks] + ranks % pair_counts[blocks]
    pair_cells = 2 * pairs + rows.is_b[order]
    means = np.bincount(pair_cells, rows.outcomes[order]) / np.bincount(pair_cells)
    return means[1::2] - means[::2], len(order)
