"""The command: reading tables of 20 columns, refusing a huge one, and starting up."""

import gzip
import json
import statistics
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks._harness import Report, Row, can_run, require_agreement, timed
from benchmarks._memory import forget_peak, in_new_process, peak_memory
from jaxbounds.cli._parser import make_parser

JSON = "JSON Lines", "JSON array", "JSON Lines in long form"
FORMS = "CSV", "semicolons and decimal commas", "gzip", "Parquet", *JSON, "xlsx"


def write(path: Path, form: str, rows: int) -> float:
    """Saves losses of six decimals, and returns their mean."""
    losses = np.random.default_rng(0).random((20, rows)).round(6)
    table = pa.table({f"model {i}": column for i, column in enumerate(losses)})
    if form == "Parquet":
        pyarrow.parquet.write_table(table, path)
    elif form in JSON:
        return write_json(path, form, losses)
    elif form == "xlsx":
        write_workbook(path, losses)
    else:
        pyarrow.csv.write_csv(table, path)
    if form == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes(), 1))
    elif form == FORMS[1]:
        path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))
    return float(losses.mean())


def write_json(path: Path, form: str, losses: np.ndarray) -> float:
    """Saves a record for each row. Long form has one loss in each, of one of 20 models."""
    records = (json.dumps({f"m{i}": x for i, x in enumerate(row.tolist())}) for row in losses.T)
    if form == JSON[2]:
        losses = losses[:, : max(losses.shape[1] // 20, 1)]
        cells = np.ndenumerate(losses)
        records = (json.dumps({"model": f"m{i}", "id": f"q{j}", "loss": x}) for (i, j), x in cells)
    path.write_text(f"[{', '.join(records)}]" if form == JSON[1] else "\n".join(records))
    return float(losses.mean())


def write_workbook(path: Path, losses: np.ndarray) -> None:
    """Fills an empty workbook's sheet directly, which openpyxl would take minutes over."""
    import openpyxl

    openpyxl.Workbook().save(empty := path.with_suffix(".xlsx"))
    cells = "".join(f'<c r="{chr(65 + i)}{{0}}"><v>{{{i + 1}}}</v></c>' for i in range(20))
    line, sheet = f'<row r="{{0}}">{cells}</row>', "xl/worksheets/sheet1.xml"
    with (
        zipfile.ZipFile(empty) as old,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, True, 1) as new,
    ):
        for name in set(old.namelist()) - {sheet}:
            new.writestr(name, old.read(name))
        with new.open(sheet, "w") as file:
            file.write(b"<worksheet><sheetData>")
            for number, row in enumerate(losses.T, 1):
                file.write(line.format(number, *row.tolist()).encode())
            file.write(b"</sheetData></worksheet>")


def reading(path: Path) -> Row:
    from jaxbounds.cli._files.losses import read_losses

    options = make_parser().parse_args(["certify", str(path)])
    forget_peak()
    seconds, x = timed(lambda: read_losses(options)[0].values, 0)
    return {"reading s": seconds, "mean": float(x.mean())} | peak_memory()


def seconds_of(*arguments: object, status: int = 0) -> float:
    command = [sys.executable, *map(str, arguments)]
    seconds, done = timed(lambda: subprocess.run(command, capture_output=True, text=True), 0)
    if done.returncode != status:
        raise SystemExit(done.stderr)
    return seconds


def start_up(report: Report, path: Path) -> list[Row]:
    program = "import jax, optax, time; t = time.time(); {}; print(time.time() - t)"
    rows = []
    for line in report.pick(["import jaxbounds", "from jaxbounds import *"], ["import jaxbounds"]):
        command = [sys.executable, "-c", program.format(line)]
        times = [float(subprocess.check_output(command)) for _ in range(report.options.repeats)]
        rows.append({"job": f"{line}, after jax and optax", "s": statistics.median(times)})
    rows.append({"job": "jaxbounds --help", "s": seconds_of("-m", "jaxbounds", "--help")})
    if not report.options.brief:
        for size in 100, report.scaled(10**6):
            write(path, "CSV", size)
            seconds = seconds_of("-m", "jaxbounds", "certify", path)
            rows.append({"job": f"jaxbounds certify, {size:,} rows", "s": seconds})
        path.write_bytes(gzip.compress(b"0.5\n" * 2**22) * 600)
        seconds = seconds_of("-m", "jaxbounds", "certify", path, status=1)
        rows.append({"job": "refusing 10 GB within a gzip", "s": seconds})
    return rows


def main() -> None:
    report, rows = Report(__doc__), []
    if not can_run("the command", "charset_normalizer", "clevercsv"):
        report.save()
        return
    size = report.scaled(report.pick(10**6, 20_000))
    forms = FORMS if can_run("xlsx", "openpyxl", "python_calamine") else FORMS[:-1]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table")
        for form, count in [*((form, size) for form in forms), ("CSV", 10 * size)]:
            mean = write(path, form, count)
            found = in_new_process(reading, path, large=not report.options.brief)
            require_agreement(form, abs(found.pop("mean") - mean), 1e-12)
            rows.append({"form": form, "rows": count, "MB": path.stat().st_size / 1e6} | found)
        report.table("Reading 20 columns", rows)
        report.table("Starting up", start_up(report, path))
    report.save()


if __name__ == "__main__":
    main()
