"""Prepares jobs in parallel processes, then times them one at a time on an otherwise idle machine.

Only the parent grants a turn, and each process has its own pipe, so a process that dies holds no
lock and corrupts no queue.
"""

import contextlib
import dataclasses
import enum
import faulthandler
import multiprocessing
import sys
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import jax

from benchmarks._harness import Row
from benchmarks.gpu.measurement import Job, Settings, prepare_measurements, time_measurements

_EXIT_TIMEOUT = 5
# Each process is forked from a server that has made these imports, and has started no back end.
_PRELOADED_MODULES = ["benchmarks.gpu.jobs", __name__]


@dataclasses.dataclass(frozen=True)
class Limits:
    """The resources and the time that the jobs may use.

    Attributes:
        max_preparing: The number of processes that may compile at once.
        max_alive: The number that may exist at once, including those that wait for a turn.
        device_gb: The limit on the sum of their `Job.device_gb`. One job always fits.
        timeout: Seconds for all jobs. The last quarter is reserved for timing the prepared ones.
        prepare_timeout: Seconds for one job's first calls.
        turn_timeout: Seconds for one job's timed calls.
    """

    max_preparing: int
    max_alive: int
    device_gb: float
    timeout: float
    prepare_timeout: float
    turn_timeout: float


class _Phase(enum.Enum):
    PREPARING = "preparing"
    READY = "waiting for its turn"
    TIMING = "being timed"
    DONE = "done"


@dataclasses.dataclass
class _Worker:
    name: str
    device_gb: float
    process: BaseProcess
    connection: Connection
    deadline: float
    phase: _Phase = _Phase.PREPARING


def run_jobs(
    jobs: Mapping[str, Job], settings: Settings, limits: Limits, record: Callable[[str, Row], None]
) -> None:
    """Runs the jobs in order, and calls `record(job_name, fields)` for each update of a row.

    A crash or a timeout is recorded as a row named "(process)" that has an "error".
    """
    scheduler = _Scheduler(jobs, settings, limits, record)
    try:
        scheduler.run()
    finally:
        for worker in list(scheduler.workers):
            scheduler.stop_worker(worker)


def _run_worker(job: Job, settings: Settings, connection: Connection) -> None:
    faulthandler.enable()
    # First calls must include compilation, and JAX's cache is not safe for concurrent writers.
    jax.config.update("jax_enable_compilation_cache", False)
    measurements = prepare_measurements(job, settings, connection.send)
    sys.stdout.flush()
    if measurements:
        connection.send(_Phase.READY)
        connection.recv()
        time_measurements(measurements, settings, connection.send)
        sys.stdout.flush()
    connection.send(_Phase.DONE)


class _Scheduler:
    def __init__(
        self,
        jobs: Mapping[str, Job],
        settings: Settings,
        limits: Limits,
        record: Callable[[str, Row], None],
    ) -> None:
        self.pending, self.settings, self.limits, self.record = dict(jobs), settings, limits, record
        self.workers: list[_Worker] = []
        self.deadline = time.monotonic() + limits.timeout
        self.prepare_deadline = self.deadline - limits.timeout / 4
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(_PRELOADED_MODULES)

    def run(self) -> None:
        while self.pending and time.monotonic() < self.prepare_deadline:
            self.start_workers()
            while self.get_workers(_Phase.PREPARING):
                self.process_events()
                self.start_workers()
            while self.workers:
                self.time_worker(self.workers[0])
        for name in self.pending:
            self.record_failure(name, "not started before the timeout")

    def get_workers(self, phase: _Phase) -> list[_Worker]:
        return [worker for worker in self.workers if worker.phase is phase]

    def can_start(self, job: Job) -> bool:
        device_gb = job.device_gb + sum(worker.device_gb for worker in self.workers)
        return (
            time.monotonic() < self.prepare_deadline
            and len(self.get_workers(_Phase.PREPARING)) < self.limits.max_preparing
            and len(self.workers) < self.limits.max_alive
            and (device_gb <= self.limits.device_gb or not self.workers)
        )

    def start_workers(self) -> None:
        for name, job in list(self.pending.items()):
            if not self.can_start(job):
                continue
            del self.pending[name]
            connection, child_connection = self.context.Pipe()
            arguments = job, self.settings, child_connection
            process = self.context.Process(target=_run_worker, args=arguments, daemon=True)
            process.start()
            child_connection.close()  # so that the child's death is seen as the end of the pipe
            deadline = min(time.monotonic() + self.limits.prepare_timeout, self.prepare_deadline)
            self.workers.append(_Worker(name, job.device_gb, process, connection, deadline))

    def time_worker(self, worker: _Worker) -> None:
        worker.phase = _Phase.TIMING
        worker.deadline = min(time.monotonic() + self.limits.turn_timeout, self.deadline)
        with contextlib.suppress(OSError):  # `receive_message` reports a dead process
            worker.connection.send(_Phase.TIMING)
        while worker.phase is _Phase.TIMING:
            self.process_events()

    def process_events(self) -> None:
        """Waits for a message or a deadline, and handles whatever is due."""
        timeout = min(worker.deadline for worker in self.workers) - time.monotonic()
        readable = wait([worker.connection for worker in self.workers], max(timeout, 0))
        for worker in list(self.workers):
            if worker.connection in readable:
                self.receive_message(worker)
            if worker.phase is not _Phase.DONE and time.monotonic() >= worker.deadline:
                self.record_failure(worker.name, f"timed out while {worker.phase.value}")
                self.stop_worker(worker)

    def receive_message(self, worker: _Worker) -> None:
        try:
            message = worker.connection.recv()
        except (EOFError, OSError):
            worker.process.join(_EXIT_TIMEOUT)
            error = f"exited with code {worker.process.exitcode} while {worker.phase.value}"
            self.record_failure(worker.name, error)
            message = _Phase.DONE
        if message is _Phase.DONE:
            self.stop_worker(worker)
        elif message is _Phase.READY:
            worker.phase, worker.deadline = _Phase.READY, self.deadline
        else:
            self.record(worker.name, message)

    def stop_worker(self, worker: _Worker) -> None:
        """Ends the process, and waits so that its device memory is free before the next turn."""
        worker.process.kill()
        worker.process.join(min(_EXIT_TIMEOUT, max(self.deadline - time.monotonic(), 0.1)))
        worker.connection.close()
        worker.phase = _Phase.DONE
        self.workers.remove(worker)

    def record_failure(self, name: str, error: str) -> None:
        self.record(name, {"name": "(process)", "error": error})
