"""Launches the hand-written kernels of `kernels.cu` through CuPy."""

import functools
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks._harness import HostArray

BLOCK_SIZE, ROUNDS_PER_ITERATION = 128, 4
_WARP_SIZE, _MAX_ARMS_PER_THREAD = 32, 32


def get_skip_reason() -> str | None:
    """Returns why the kernels cannot run here, or None if they can."""
    if jax.default_backend() != "gpu":
        return "the hand-written kernels need a GPU"
    return None if find_spec("cupy") else "the hand-written kernels need CuPy"


def get_kernel_names(policy_name: str, num_arms: int) -> list[str]:
    """Returns the kernels that simulate "UCB1" or "Thompson" on `num_arms` arms."""
    if policy_name == "Thompson":
        return ["thompson"]
    return ["ucb1_direct", "ucb1_cached"] if num_arms <= _MAX_ARMS_PER_THREAD else ["ucb1_warp"]


def run_kernel(name: str, means: HostArray, horizon: int, num_runs: int) -> Any:
    """Waits for the kernel, and returns its counts `[arms, runs]` as a CuPy array."""
    import cupy

    kernel, thresholds = _load_kernel(name, tuple(means))
    counts = cupy.empty((len(means), num_runs), np.float32)
    num_threads = num_runs * (_WARP_SIZE if name == "ucb1_warp" else 1)
    arguments = thresholds, np.int32(horizon), np.int32(num_runs), counts
    kernel((num_threads // BLOCK_SIZE,), (BLOCK_SIZE,), arguments)
    cupy.cuda.Device().synchronize()
    return counts


@functools.cache
def _load_kernel(name: str, means: tuple[float, ...]) -> tuple[Any, Any]:
    import cupy

    source = f"#define K {len(means)}\n" + Path(__file__).with_name("kernels.cu").read_text()
    kernel = cupy.RawKernel(source, name, options=("--use_fast_math",))
    return kernel, cupy.asarray((np.array(means) * 2**32).astype(np.uint32))
