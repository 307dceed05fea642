"""First calls and new sizes, each in a new process, against S: the time to start JAX and add."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks._harness import Report, Row, timed

ROOT = Path(__file__).parents[1]
START = "import jax.numpy as jnp; (jnp.ones(()) + 1).block_until_ready()"
COMMANDS = (
    "certify examples/data/errors.csv",
    "vote examples/data/predictions.csv --label truth",
    "evaluate examples/data/clicks.txt --uniform --num-arms 3 --target-arm 2",
)
# Each job with the targets, in S, for its first call and for the median of its later ones.
JOBS = {
    "pacbayes.minimize": (1, 0.05),
    "vote.minimize": (1, 0.05),
    "selection.certify, errors": (None, 0.05),
    "selection.certify, any losses": (None, 0.05),
    "kl_sequence": (None, 0.05),
    "empirical_bernstein_sequence": (None, 0.05),
    "betting_sequence": (None, 0.05),
    "audit.simulate": (None, None),
    "audit.exact": (None, None),
    "pacbayes.recursive": (None, None),
    "neural.recursive": (None, None),
}


def run(*arguments: str) -> tuple[float, str]:
    """Returns the seconds and the output of a Python process that has no compilation cache."""
    settings = {name: x for name, x in os.environ.items() if "COMPILATION_CACHE" not in name}
    command = [sys.executable, *arguments]
    seconds, output = timed(
        lambda: subprocess.check_output(command, cwd=ROOT, env=settings, text=True), 0
    )
    return seconds, output


def compare_commands(report: Report) -> tuple[float, list[Row]]:
    """Takes turns with the start of JAX, so that drift affects all alike. Returns S too."""
    commands = report.pick(COMMANDS, COMMANDS[:1])
    jobs = [("-c", START), *(("-m", "jaxbounds", *line.split()) for line in commands)]
    rounds = [[run(*job)[0] for job in jobs] for _ in range(report.options.repeats)]
    start, *times = map(statistics.median, zip(*rounds, strict=True))
    return start, [
        {"command": line.split()[0], "s": s, "S": s / start, "target": 1.5, "met": s <= 1.5 * start}
        for line, s in zip(commands, times, strict=True)
    ]


def compare_calls(job: str, start: float) -> Row:
    found, targets = json.loads(run("-m", "benchmarks._small_jobs", job)[1]), JOBS[job]
    first, *later = (seconds / start for seconds in found["seconds"])
    shares, compiled = (first, statistics.median(later)), sum(found["compilations"][1:])
    met = all(x <= target for x, target in zip(shares, targets, strict=True) if target)
    return {
        "job": job,
        "first, S": first,
        "later, S": shares[1],
        "slowest later, S": max(later),
        "compiled at first": found["compilations"][0],
        "compiled later": compiled,
        "met": met and (any(targets) or not compiled),
    }


def main() -> None:
    report = Report(__doc__)
    start, rows = compare_commands(report)
    report.table(f"Commands on the example files, with S = {start:.2f} s", rows)
    jobs = report.pick(list(JOBS), list(JOBS)[:2])
    title = "Calls: later ones are at new sizes, except for audits and recursions"
    report.table(title, [compare_calls(job, start) for job in jobs])
    report.save()


if __name__ == "__main__":
    main()
