"""Collects rows into a JSON file as they arrive, and formats the summary and the targets."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks._harness import FILE_HEADER, OURS, Row, format_table

_MAX_ERROR_LENGTH, _MAX_ERRORS_LENGTH = 160, 1500


class Target(NamedTuple):
    """A minimum or a maximum for one field of one row."""

    description: str
    job: str
    name: str
    field: str
    limit: float
    is_maximum: bool = False


TARGETS = [
    *(
        Target(f"{policy}, {name}: speed / {reference}", policy.lower(), name, field, limit)
        for policy in ("UCB1", "Thompson")
        for name in ("default", "num_records=1")
        for reference, field, limit in [
            ("hand-written CUDA", "vs_floor", 0.6),
            ("vmap of scan", "vs_baseline", 20.0),
        ]
    ),
    Target("kl inverse: speed / unrolled bisection", "kl_inverse", "jit", "vs_baseline", 2.0),
    Target("kl inverse: gradient's speed / value's", "kl_inverse", "gradient", "vs_value", 0.5),
    Target("pacbayes.minimize at 1e8: s", "posterior", "minimize, large", "s", 0.05, True),
    Target("selection.certify at 1e9: s", "selection", "default", "s", 0.01, True),
    Target("descent step at 1e8: fraction of bandwidth", "descent", "step", "vs_floor", 0.5),
]


class Results:
    """The rows so far. Every update rewrites `path`, so an interrupted command loses none."""

    def __init__(self, path: Path, scale: float) -> None:
        self.path, self.scale = path, scale
        self.machine: dict[str, Any] = {}
        self.rows: dict[tuple[str, str], Row] = {}
        self.start_time = time.monotonic()
        path.parent.mkdir(parents=True, exist_ok=True)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    @property
    def failed_jobs(self) -> list[str]:
        return sorted({row["job"] for row in self.rows.values() if "error" in row})

    def record(self, job: str, fields: Row) -> None:
        """Updates the row that `fields["name"]` identifies, and prints it if it has ended."""
        row = self.rows.setdefault((job, fields["name"]), {"job": job})
        row |= fields
        self.save()
        if fields.keys() & {"s", "error", "skipped", "unsound"}:
            print(f"[{self.elapsed_seconds:3.0f} s] {_format_row(row)}", flush=True)

    def save(self) -> None:
        """Replaces the JSON file atomically."""
        tables = {"GPU jobs": list(self.rows.values()), "GPU targets": self.evaluate_targets()}
        content = {"machine": self.machine, "scale": self.scale, "seconds": self.elapsed_seconds}
        content |= {"failed": self.failed_jobs, "tables": tables}
        temporary_path = self.path.with_name(f"{self.path.name}.tmp")
        temporary_path.write_text(json.dumps(FILE_HEADER | content, indent=1) + "\n")
        temporary_path.replace(self.path)

    def evaluate_targets(self) -> list[Row]:
        """Returns each target beside its measurement. Only a GPU at full scale gets a verdict."""
        is_comparable = self.machine.get("platform") == "gpu" and self.scale == 1
        rows = []
        for target in TARGETS:
            measured, is_met = self._get_measured(target), None
            if measured is not None and is_comparable:
                is_met = measured <= target.limit if target.is_maximum else measured >= target.limit
            limit = f"{'<=' if target.is_maximum else '>='} {target.limit:g}"
            rows.append(
                {"target": target.description, "measured": measured, "limit": limit, "met": is_met}
            )
        return rows

    def format_summary(self) -> str:
        """Returns the rows of jaxbounds, the soundness totals, the errors and the targets."""
        sections = [", ".join(f"{name}: {value}" for name, value in self.machine.items())]
        timed_rows = self._select_rows(lambda row: "s" in row and row["role"] == OURS)
        if timed_rows:
            sections.append(format_table([_summarize_row(row) for row in timed_rows]))
        if checks := self._select_rows(lambda row: "unsound" in row):
            unsound, inputs = (sum(row[key] for row in checks) for key in ("unsound", "inputs"))
            sections.append(f"Soundness: {unsound} unsound results in {inputs:,}.")
        if skipped := self._select_rows(lambda row: "skipped" in row):
            reasons = "; ".join(sorted({row["skipped"] for row in skipped}))
            sections.append(f"Skipped {len(skipped)} rows: {reasons}.")
        if failures := self._select_rows(lambda row: "error" in row):
            errors = "\n".join(map(_format_row, failures))[:_MAX_ERRORS_LENGTH]
            sections.append(f"{len(failures)} errors, in full in the JSON file:\n{errors}")
        sections.append(format_table(self.evaluate_targets()))
        return "\n\n".join(sections)

    def _select_rows(self, predicate: Callable[[Row], bool]) -> list[Row]:
        return sorted(filter(predicate, self.rows.values()), key=lambda row: row["job"])

    def _get_measured(self, target: Target) -> float | None:
        row = self.rows.get((target.job, target.name), {})
        if "error" in row:
            return None
        if target.field != "vs_value":
            return row.get(target.field)
        value_rate = self.rows.get((target.job, "jit"), {}).get("rate")
        return row["rate"] / value_rate if value_rate and row.get("rate") else None


def _summarize_row(row: Row) -> Row:
    return {
        "job: row": f"{row['job']}: {row['name']}",
        "first s": row["first_s"],
        "s": row["s"],
        "rate/s": f"{row['rate']:.2e}" if row["rate"] else None,
        "x floor": row.get("vs_floor"),
        "x base": row.get("vs_baseline"),
        "agrees": "error" not in row if "checked_against" in row else None,
    }


def _format_row(row: Row) -> str:
    label = f"{row['job']}: {row['name']}"
    if "error" in row:
        lines = row["error"].strip().splitlines()
        # In a traceback, the exception is on the first unindented line after the last frame.
        frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
        lines = lines[max(frames, default=0) :]
        message = next((line for line in lines if not line.startswith(" ")), lines[-1])
        return f"{label} FAILED: {message[:_MAX_ERROR_LENGTH]}"
    if "skipped" in row:
        return f"{label} skipped: {row['skipped']}"
    keys = "first_s", "s", "rate", "vs_floor", "vs_baseline", "value", "inputs", "unsound"
    figures = ", ".join(f"{key} {row[key]:.4g}" for key in keys if row.get(key) is not None)
    return f"{label} ({row['size']}): {figures}" if "size" in row else f"{label}: {figures}"
