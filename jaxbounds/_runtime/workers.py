"""Threads that keep every core busy with small JAX computations."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed

import jax

from jaxbounds._numerics.arrays import numpy_mode, uses_numpy

Report = Callable[[int], None]


def num_cores() -> int:
    """Returns how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads[Item, Result](
    task: Callable[[Item, Report], Result],
    items: Sequence[Item],
    on_progress: Report = lambda amount: None,
    num_threads: int | None = None,
) -> list[Result]:
    """Returns `task(item, report)` for each item, under the caller's x64 and device settings.

    A task calls `report(amount)` often. After Ctrl-C or another task's error, that call ends it.
    """
    if len(items) == 1:
        return [task(items[0], on_progress)]
    x64, device, numpy = jax.enable_x64.value, jax.default_device.value, uses_numpy()
    stopped, lock = threading.Event(), threading.Lock()

    def report(amount: int) -> None:
        if stopped.is_set():
            raise CancelledError
        with lock:
            on_progress(amount)

    def work(item: Item) -> Result:
        with jax.enable_x64(x64), jax.default_device(device), numpy_mode(numpy):
            return task(item, report)

    pool = ThreadPoolExecutor(num_threads or num_cores())
    try:
        futures = [pool.submit(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
