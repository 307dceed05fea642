"""Long loops, cut into chunks so that they can show progress and stop on Ctrl-C."""

__lazy_modules__ = ["tqdm.auto"]

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from tqdm.auto import tqdm

_CHUNK_SECONDS = 0.5
_GROUP = 32  # steps


class _NoBar(contextlib.AbstractContextManager["_NoBar"]):
    def __exit__(self, *error: object) -> None:
        pass

    def update(self, amount: int) -> None:
        pass


def progress_bar(total: int | None, description: str, show: bool | None) -> Any:
    """Returns a tqdm bar. By default it shows after a second, on a terminal or in a notebook."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if show is None else show):
        return _NoBar()  # even a disabled bar would be much of a short job
    return tqdm(
        desc=description,
        total=total,
        unit=" steps",
        unit_scale=True,
        leave=False,
        delay=0 if show else 1,
    )


def paced(total: int, first: int = 1, start: int = 0) -> Iterator[tuple[int, int]]:
    """Yields (start, stop) up to `total`, sized so that the caller is busy briefly with each."""
    size = first
    while start < total:
        stop, began = min(start + size, total), time.perf_counter()
        yield start, stop
        seconds = max(time.perf_counter() - began, 1e-6)
        start, size = stop, max(1, int(size * min(16, _CHUNK_SECONDS / seconds)))


def in_groups[Carry](
    start: Array,
    stop: Array,
    step: Callable[[Array, Carry], Carry],
    carry: Carry,
    unroll: int = 1,
) -> Carry:
    """Runs `lax.fori_loop` in loops of known length, since a GPU asks the host to test others."""

    def group(number: Array, carry: Carry) -> Carry:
        steps = start + number * _GROUP + jnp.arange(_GROUP, dtype=jnp.int32)
        return lax.scan(lambda x, i: (step(i, x), None), carry, steps, unroll=unroll)[0]

    num_groups = (stop - start) // _GROUP
    carry = lax.fori_loop(0, num_groups, group, carry)
    return lax.fori_loop(start + num_groups * _GROUP, stop, step, carry)
