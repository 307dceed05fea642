"""What a job yields, and how its process compiles, checks and times it."""

import cProfile
import dataclasses
import io
import math
import pstats
import statistics
import traceback
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from benchmarks._harness import OURS, Row, timed

_MIN_REPEATS, _MIN_TOTAL_SECONDS, _MAX_TOTAL_SECONDS = 3, 0.2, 1.5


class Estimate(NamedTuple):
    """A result, and its tolerance. Two agree within the root sum of squares of the tolerances."""

    value: Any
    tolerance: float


@dataclasses.dataclass(frozen=True)
class Measurement:
    """A call to time.

    Attributes:
        name: Identifies the row within its job, at any scale.
        run: Makes the call, and returns arrays or numbers.
        work: The number of units that one call processes. Rows are compared by work per second.
        size: The problem size, as text.
        role: A "jaxbounds" row is compared with the fastest "floor" and the fastest "baseline"
            among the earlier rows of its group. An "oracle" only supplies an estimate.
        group: Separates the unrelated comparisons of one job.
        estimate: Reduces the result of `run` to what is checked for agreement.
        problem: The estimates of a group that have the same `problem` must agree.
        overhead: A shorter call whose time is subtracted from that of `run`.
    """

    name: str
    run: Callable[[], Any]
    work: float
    size: str
    role: Literal["jaxbounds", "floor", "baseline", "oracle"] = OURS
    group: Hashable = None
    estimate: Callable[[Any], Estimate] | None = None
    problem: Hashable = None
    overhead: Callable[[], Any] | None = None


@dataclasses.dataclass(frozen=True)
class Job:
    """The work of one process.

    Attributes:
        generate: Takes the scale. Yields measurements, and finished rows that need no timing.
        device_gb: An allowance for its peak device memory, which JAX keeps until the process ends.
    """

    generate: Callable[[float], Iterable[Measurement | Row]]
    device_gb: float = 1.5


@dataclasses.dataclass(frozen=True)
class Settings:
    """The command's options that apply within a job's process."""

    scale: float = 1
    repeats: int = 15
    pause: float = 0
    profile: bool = False


Send = Callable[[Row], None]


def scale_size(size: int, scale: float, minimum: int = 64, multiple: int = 1) -> int:
    """Returns `size * scale`, at least `minimum`, rounded up to a multiple of `multiple`."""
    return math.ceil(max(round(size * scale), minimum) / multiple) * multiple


def scale_width(width: int, scale: float, minimum: int) -> int:
    """Reduces a dimension that sets the compile time, but only at a `scale` below 0.01."""
    return scale_size(width, min(100 * scale, 1), minimum)


def prepare_measurements(job: Job, settings: Settings, send: Send) -> list[Measurement]:
    """Makes each first call, sends its time and its agreement, and returns those that ran."""
    prepared: list[Measurement] = []
    references: dict[Hashable, tuple[str, Estimate]] = {}
    try:
        for item in job.generate(settings.scale):
            if not isinstance(item, Measurement):
                send(item)
                continue
            send({"name": item.name, "role": item.role, "size": item.size})
            try:
                send({"name": item.name} | _make_first_call(item, references))
                prepared.append(item)
            except Exception:
                send({"name": item.name, "error": traceback.format_exc()})
    except Exception:
        send({"name": "(setup)", "error": traceback.format_exc()})
    return prepared


def time_measurements(measurements: list[Measurement], settings: Settings, send: Send) -> None:
    """Sends each one's median time, its rate, and its speed relative to its references."""
    best_rates: dict[tuple[Hashable, str], float] = {}
    for item in measurements:
        try:
            row = _time_measurement(item, settings)
        except Exception:
            row = {"error": traceback.format_exc()}
        rate = row.get("rate")
        if rate and item.role != OURS:
            key = item.group, item.role
            best_rates[key] = max(rate, best_rates.get(key, 0))
        elif rate:
            for role in "floor", "baseline":
                if (item.group, role) in best_rates:
                    row[f"vs_{role}"] = rate / best_rates[item.group, role]
        send({"name": item.name} | row)


def _make_first_call(item: Measurement, references: dict[Hashable, tuple[str, Estimate]]) -> Row:
    seconds, result = timed(item.run, 0)
    row: Row = {"first_s": seconds}
    if item.overhead:
        timed(item.overhead, 0)
    if item.estimate is None:
        return row
    estimate = item.estimate(result)
    value = np.asarray(estimate.value, np.float64)
    if not np.isfinite(value).all():
        return row | {"error": f"the result is not finite: {value}"}
    row["value"] = float(value.mean())
    name, reference = references.setdefault((item.group, item.problem), (item.name, estimate))
    if name != item.name:
        difference = float(abs(value - np.asarray(reference.value, np.float64)).max())
        tolerance = math.hypot(estimate.tolerance, reference.tolerance)
        row |= {"checked_against": name, "difference": difference, "tolerance": tolerance}
        if difference > tolerance:
            row["error"] = f"differs from {name} by {difference:.3g}; tolerance is {tolerance:.3g}"
    return row


def _time_measurement(item: Measurement, settings: Settings) -> Row:
    times = _collect_times(item.run, settings)
    seconds = statistics.median(times)
    if item.overhead:
        seconds -= statistics.median(_collect_times(item.overhead, settings))
    # At a small scale, noise can exceed the difference of the two calls.
    rate = item.work / seconds if seconds > 0 else None
    row = {"s": seconds, "rate": rate, "work": item.work, "times": times}
    if settings.profile:
        row["profile"] = _profile_call(item.run)
    return row


def _collect_times(run: Callable[[], Any], settings: Settings) -> list[float]:
    times: list[float] = []
    while len(times) < settings.repeats and sum(times) < _MAX_TOTAL_SECONDS:
        times.append(timed(run, settings.pause)[0])
        if len(times) >= _MIN_REPEATS and sum(times) >= _MIN_TOTAL_SECONDS:
            break
    return times


def _profile_call(run: Callable[[], Any]) -> str:
    profiler, stream = cProfile.Profile(), io.StringIO()
    profiler.runcall(timed, run, 0)
    pstats.Stats(profiler, stream=stream).strip_dirs().sort_stats("cumtime").print_stats(30)
    return stream.getvalue()
