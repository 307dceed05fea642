"""Timing, tables and JSON, shared by the benchmark topics."""

import argparse
import dataclasses
import json
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxbounds
from jaxbounds._runtime.workers import num_cores

HostArray = np.ndarray[Any, np.dtype[Any]]
Row = dict[str, Any]
OURS = "jaxbounds"
FILE_HEADER = {"format": "jaxbounds.benchmark", "version": 1}


@dataclasses.dataclass(frozen=True)
class Contender:
    """A way to do a job.

    Attributes:
        run: Does it, and returns the result.
        work: How many units that is. A slow contender may be given fewer.
        target: How many times faster jaxbounds is meant to be.
    """

    run: Callable[[], Any]
    work: int
    target: float | None = None


class Report:
    """Reads the command line, prints each comparison as it ends, and saves them all."""

    def __init__(self, description: str | None, **options: Any) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
        parser.add_argument("--scale", type=float, default=1, help="multiply the sizes by this")
        parser.add_argument("--repeats", type=int, help="take the median of this many")
        parser.add_argument("--pause", type=float, help="seconds before each call")
        parser.add_argument("--brief", action="store_true", help="fewer repeats, shorter slow jobs")
        parser.add_argument(
            "--fill", type=int, help="multiply parallel work by this; 64 on an accelerator"
        )
        for name, settings in options.items():
            parser.add_argument(f"--{name}", **settings)
        self.options = parser.parse_args()
        defaults = {"repeats": self.pick(9, 1), "pause": self.pick(0.2, 0.1)}
        defaults["fill"] = 1 if jax.default_backend() == "cpu" else 64
        given = vars(self.options)
        given |= {name: value for name, value in defaults.items() if given[name] is None}
        if not (
            all(given[name] > 0 for name in ("scale", "repeats", "fill")) and given["pause"] >= 0
        ):
            parser.error("--scale, --repeats and --fill must be positive, and --pause at least 0")
        self.machine = describe_machine()
        self.tables: dict[str, list[Row]] = {}
        print(", ".join(f"{name}: {value}" for name, value in self.machine.items()))

    def scaled(self, size: int) -> int:
        """Applies `--scale`."""
        return max(1, round(size * self.options.scale))

    def filled(self, size: int) -> int:
        """Applies `--scale` and `--fill`, to work that a device can do in parallel."""
        return self.scaled(size) * self.options.fill

    def pick[Setting](self, full: Setting, brief: Setting) -> Setting:
        """Applies `--brief`."""
        return brief if self.options.brief else full

    def compare(self, title: str, unit: str, contenders: Mapping[str, Contender]) -> dict[str, Any]:
        """Prints what `measure` finds as a table, and returns the contenders' results."""
        rows, results = self.measure(unit, contenders, self.options.repeats)
        self.table(title, rows)
        return results

    def measure(
        self, unit: str, contenders: Mapping[str, Contender], repeats: int
    ) -> tuple[list[Row], dict[str, Any]]:
        """Times the contenders in turn, so that drift affects all alike."""
        first = {
            name: timed(contender.run, self.options.pause) for name, contender in contenders.items()
        }
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(min(repeats, self.options.repeats)):
            for name, contender in contenders.items():
                times[name].append(timed(contender.run, self.options.pause)[0])
        seconds = {name: statistics.median(times[name]) for name in contenders}
        rates = {name: contenders[name].work / seconds[name] for name in contenders}
        rows = [
            {
                "contender": name,
                "compile s": max(0, first[name][0] - seconds[name]),
                "run s": seconds[name],
                f"million {unit}/s": rates[name] / 1e6,
                "speed-up": None if name == OURS else rates[OURS] / rates[name],
                "target": contender.target,
                "met": contender.target and rates[OURS] >= contender.target * rates[name],
            }
            for name, contender in contenders.items()
        ]
        return rows, {name: result for name, (_, result) in first.items()}

    def table(self, title: str, rows: list[Row]) -> None:
        """Prints rows that share their keys, and keeps them."""
        self.tables[title] = rows
        print(f"\n{title}\n{format_table(rows)}", flush=True)

    def save(self) -> None:
        """Writes the JSON, if it was asked for."""
        if path := self.options.json:
            record = FILE_HEADER | {"machine": self.machine}
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(record | {"tables": self.tables}, indent=2) + "\n")


def format_table(rows: list[Row]) -> str:
    """Returns rows that share their keys as aligned text, under a header."""
    lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for label, *cells in lines
    )


def timed(run: Callable[[], Any], pause: float = 0.2) -> tuple[float, Any]:
    """Returns the seconds until the result is ready, and the result."""
    # BLAS and OpenMP threads spin after a call, and would slow the next contender.
    time.sleep(pause)
    start = time.perf_counter()
    result = jax.block_until_ready(run())
    return time.perf_counter() - start, result


def can_run(job: str, *packages: str) -> bool:
    """Returns whether the packages that a job needs are installed, and says so if not."""
    if missing := [name for name in packages if not find_spec(name)]:
        print(f"\nSkipped {job}, for lack of {' and '.join(missing)}.")
    return not missing


def float_types() -> list[str]:
    """Returns those that the device computes in."""
    return ["float32"] if jax.default_backend() == "tpu" else ["float32", "float64"]


def require_agreement(name: str, difference: float, tolerance: float) -> None:
    """Ends the benchmark unless a contender did the same job as jaxbounds."""
    if not difference <= tolerance:
        raise SystemExit(f"{name} disagrees by {difference:.3g}, with {tolerance:.3g} allowed")
    print(f"  {name} agrees: off by {difference:.2g}, with {tolerance:.2g} allowed")


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else value


def describe_machine() -> dict[str, Any]:
    """Returns the device, the processor and the versions. It starts JAX's back end."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.local_device_count(),
        "runtime": " ".join(jax.devices()[0].client.platform_version.split()),
        "cpu": models[0] if models else platform.processor(),
        "cores": num_cores(),
        "python": platform.python_version(),
        "jaxbounds": jaxbounds.__version__,
        **{
            x: metadata.version(x)
            for x in ("jax", "jaxlib", "numpy", "numba", "scipy")
            if find_spec(x)
        },
    }
