"""Quick jobs that succeed or fail in each way that the GPU command must survive."""

import os
import resource
import signal
import time
from functools import partial
from pathlib import Path

from benchmarks.gpu.measurement import Estimate, Job, Measurement


def return_after(seconds, value=1.0):
    time.sleep(seconds)
    return value


def raise_error():
    raise ValueError("num_arms=0 is invalid")


def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


def hang():
    time.sleep(600)


def measure(name, run, **fields):
    return Measurement(
        name, run, 100, "100 units", estimate=partial(Estimate, tolerance=0.1), **fields
    )


def generate_comparison(scale):
    yield measure("slow floor", partial(return_after, 0.04), role="floor")
    yield measure("fast floor", partial(return_after, 0.02), role="floor")
    yield measure("baseline", partial(return_after, 0.06), role="baseline")
    yield measure("ours", partial(return_after, 0.03, 1.1))
    yield measure("other group", partial(return_after, 0, 5.0), group="other")


def generate_results(values, scale):
    for index, value in enumerate(values):
        yield measure(str(index), partial(return_after, 0, value))


def generate_failure(fail, failing_call, scale):
    """The middle row fails in its first call (0), or in its first timed call (1)."""
    calls = iter([partial(return_after, 0)] * failing_call + [fail])
    yield measure("before", partial(return_after, 0))
    yield measure("failing", lambda: next(calls)())
    yield measure("after", partial(return_after, 0))


def generate_setup_failure(scale):
    yield measure("before", partial(return_after, 0))
    raise_error()


def generate_logged_calls(log_path, scale):
    """Appends its process ID, and the start and the end of each call, to `log_path`."""

    def run():
        start = time.monotonic()
        time.sleep(0.1)
        with Path(log_path).open("a") as file:
            print(os.getpid(), start, time.monotonic(), file=file)
        return 1.0

    yield measure("logged", run)


def generate_copying(source, destination, scale):
    """Copies the command's JSON file while the command is running."""
    yield measure("copy", lambda: Path(destination).write_bytes(Path(source).read_bytes()))


def make_job(generate, *arguments, **fields):
    return Job(partial(generate, *arguments), **fields)
