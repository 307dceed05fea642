"""Decides whether a job runs at once on NumPy, or is worth compiling."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Allowance:
    """The most work of one kind that is given to NumPy."""

    limit: float

    def covers(self, work: float) -> bool:
        """Returns whether a job is small enough."""
        return work <= self.limit

    def still_covers(self, work: float, arguments: Any) -> bool:
        """Adds the earlier work on arguments of these shapes, so a recurring job is compiled."""
        leaves, structure = jax.tree.flatten(arguments)
        spent = ledger((self, structure, *map(np.shape, leaves)))
        spent[0] += work
        return self.covers(spent[0])


@functools.lru_cache(256)
def ledger(signature: Hashable) -> list[float]:
    """Returns a list whose one entry is the work done under this signature."""
    return [0]
