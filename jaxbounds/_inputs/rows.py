"""Makes sure that a user's function of many rows gives each what it would give that row alone.

Losses are independent only then. A JAX function can be vmapped over single rows. Any other is
compared with its results on smaller batches, since a call for each row could take minutes.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxbounds._numerics.floats import HostArray

Evaluate = Callable[[HostArray], HostArray]  # from row numbers to a result for each
_NUM_ALONE, _NUM_IN_HALVES = 24, 4096
_ROUNDING, _CLEAR_CHANGE = 1e-4, 0.05  # relative to the size of a column of results
_TIES = 0.25


def take_rows(table: Any, rows: HostArray) -> Any:
    """Returns a copy of some rows of an array, list, sparse matrix, pandas object or dict."""
    if isinstance(table, Mapping):
        return {name: take_rows(column, rows) for name, column in table.items()}
    if isinstance(table, list | tuple):
        return [table[row] for row in rows]
    return table.tocsr()[rows] if hasattr(table, "tocsr") else getattr(table, "iloc", table)[rows]


def as_if_alone(
    name: str, evaluate: Evaluate, together: HostArray, ties: float = _TIES
) -> HostArray:
    """Returns the results of all rows: those found `together`, or else each row's own."""
    if is_row_wise(name, evaluate, together, ties):
        return together
    return _evaluate_in(np.arange(len(together))[:, None], evaluate, together)


def is_row_wise(name: str, evaluate: Evaluate, together: HostArray, ties: float = _TIES) -> bool:
    """Returns whether the results found `together` for all rows are those of smaller batches.

    It tries single rows, and the halves with the lower and the higher results, whose statistics
    differ most. It raises if more than the share `ties` of them clearly change, and otherwise warns
    of any change: a nearest neighbour, for one, may break ties by the size of the batch.
    """
    size = len(together)
    order = np.argsort(together.reshape(size, -1).mean(1), kind="stable")
    singles, halves = (
        order[np.linspace(0, size - 1, count).astype(int)].reshape(shape)
        for count, shape in [
            (min(size, _NUM_ALONE), (-1, 1)),
            (min(size + size % 2, _NUM_IN_HALVES), (2, -1)),
        ]
    )
    scale = np.abs(together[halves]).mean((0, 1), float) if together.dtype.kind == "f" else 0

    def changes(batches: HostArray) -> tuple[bool, bool]:
        """Returns whether any result changes, and whether many in one column clearly do."""
        found, expected = _evaluate_in(batches, evaluate, together), together[batches.ravel()]
        gaps = np.abs(np.subtract(found, expected, dtype=float))
        clear = ~(gaps <= _CLEAR_CHANGE * scale)
        return not (gaps <= _ROUNDING * scale).all(), bool(clear.mean(0).max() > ties)

    changed, clearly = np.any([changes(singles), changes(halves)], axis=0)
    if changed and not changes(np.arange(size)[None])[0]:  # a random function may differ freely
        if clearly:
            raise ValueError(
                f"{name} must be a function that treats each row by itself, but its result for a "
                "row depends on the other rows. Fit any statistic of the rows beforehand."
            )
        warnings.warn(
            f"The result of {name} for a row depends slightly on the other rows. It is called on "
            "one row at a time, and the certificate covers that use.",
            stacklevel=4,
        )
    return not changed


def _evaluate_in(batches: HostArray, evaluate: Evaluate, like: HostArray) -> HostArray:
    try:
        results = [np.reshape(evaluate(rows), (len(rows), *like.shape[1:])) for rows in batches]
    except Exception as error:
        error.add_note(f"This was a call on {batches.shape[1]} of the rows, to compare results.")
        raise
    return np.concatenate(results)
