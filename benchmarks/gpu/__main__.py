"""Times the jobs that a GPU is for, beside their floors and plain-JAX baselines.

Jobs compile in parallel processes and are timed one at a time. A job that raises, crashes or hangs
loses only its own rows, and makes the exit status 1. On a CPU, pass --scale 0.00001.
"""

import argparse
import dataclasses
import math
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks.gpu.jobs import JOBS, MACHINE_JOB
from benchmarks.gpu.measurement import Job, Settings
from benchmarks.gpu.results import Results
from benchmarks.gpu.runner import Limits, run_jobs
from jaxbounds._runtime.workers import num_cores

_MAX_CPU_SCALE = 0.01
_HOST_BYTES_PER_PROCESS = 3e9


def parse_options(job_names: list[str], arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=job_names, metavar="NAME", help="all by default: %(choices)s")
    add("--json", type=Path, default=Path("results/gpu.json"), metavar="FILE")
    add("--scale", type=float, default=1, help="multiply the sizes by this")
    add("--timeout", type=float, default=450, help="seconds for the command (%(default)s)")
    add("--prepare-timeout", type=float, default=120, help="for a job's first calls (%(default)s)")
    add("--turn-timeout", type=float, default=45, help="for a job's timed calls (%(default)s)")
    add("--processes", type=int, default=num_cores(), help="jobs that compile at once")
    add("--profile", action="store_true", help="add a cProfile summary to each row of the JSON")
    add("--repeats", type=int, default=Settings.repeats, help="maximum timed calls for each row")
    add("--brief", action="store_const", const=1, dest="repeats", help="same as --repeats 1")
    add("--pause", type=float, default=0, help="seconds before each timed call")
    add("--fill", help=argparse.SUPPRESS)  # `python -m benchmarks` passes it to every topic
    options = parser.parse_args(arguments)
    for name in "scale", "timeout", "prepare_timeout", "turn_timeout", "processes", "repeats":
        value = getattr(options, name)
        if not 0 < value < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be positive and finite, got {value}")
    if not options.pause >= 0:
        parser.error(f"--pause must be at least 0, got {options.pause}")
    return options


def main(jobs: Mapping[str, Job] = JOBS, arguments: list[str] | None = None) -> None:
    options = parse_options(list(jobs), arguments)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the processes share one GPU
    settings = Settings(options.scale, options.repeats, options.pause, options.profile)
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = Limits(
        max_preparing=options.processes,
        max_alive=max(1, min(4 * options.processes, int(host_bytes / _HOST_BYTES_PER_PROCESS))),
        device_gb=math.inf,
        timeout=options.timeout,
        prepare_timeout=options.prepare_timeout,
        turn_timeout=options.turn_timeout,
    )
    results = Results(options.json, options.scale)

    # A child describes the device, because this process must not hold memory on it.
    run_jobs({"machine": MACHINE_JOB}, settings, limits, lambda _, row: results.machine.update(row))
    del results.machine["name"]
    if "error" in results.machine:
        sys.exit(f"JAX failed to start: {results.machine['error']}")
    if results.machine["platform"] != "gpu" and options.scale > _MAX_CPU_SCALE:
        sys.exit(f"JAX finds no GPU, so --scale must be at most {_MAX_CPU_SCALE}; try 0.00001.")

    limits = dataclasses.replace(
        limits,
        device_gb=results.machine["usable_device_gb"] or math.inf,
        timeout=options.timeout - results.elapsed_seconds,
    )
    selected_jobs = {name: jobs[name] for name in options.jobs or jobs}
    run_jobs(selected_jobs, settings, limits, results.record)
    print(f"\n{results.format_summary()}")
    print(f"\nWrote {options.json} after {results.elapsed_seconds:.0f} s.", flush=True)
    if results.failed_jobs:
        sys.exit(f"Failed: {', '.join(results.failed_jobs)}")


if __name__ == "__main__":
    main()
