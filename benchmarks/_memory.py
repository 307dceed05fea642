"""The peak memory of a job, measured in a process of its own."""

import contextlib
import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax


def in_new_process(job: Callable[..., Any], *arguments: Any, large: bool) -> Any:
    """Returns the job's result. Within it, `peak_memory` is then its own."""
    # A TPU serves one process at a time, and a small job's peak is that of the imports.
    if jax.default_backend() == "tpu" or not large:
        return job(*arguments)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def forget_peak() -> None:
    """Lowers the host's peak to what this process holds now, on Linux."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory() -> dict[str, float | None]:
    """Returns the most that this process has held, on Linux and on any accelerator."""
    status, device = Path("/proc/self/status"), jax.local_devices()[0].memory_stats() or {}
    host = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    peaks = {"peak GB": int(host[1]) * 1024 / 1e9 if host else None}
    return peaks | ({"device GB": device["peak_bytes_in_use"] / 1e9} if device else {})
