"""Calls a function of a test module in a process of its own."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

PATIENCE = 240  # seconds, on the busiest machine


@contextlib.contextmanager
def started(function, *arguments, devices=1):
    call = f"{function.__name__}(*{tuple(map(str, arguments))})"
    module = Path(function.__code__.co_filename).stem
    with subprocess.Popen(
        [sys.executable, "-c", f"from tests.scaling import {module}; {module}.{call}"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    output, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, output
    return output


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)
