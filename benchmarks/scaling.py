"""Time and memory of each main job at two sizes and over many input lengths; checkpoints' cost."""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxbounds as jb
from benchmarks._harness import Report, Row, require_agreement, timed
from benchmarks._memory import forget_peak, in_new_process, peak_memory
from benchmarks._problems import click_log, clusters, make_risks, make_votes
from jaxbounds._storage import checkpoints

bind, DELTA = functools.partial, 0.05
Job = Callable[[], Any]


def simulation(num_runs: int, horizon: int, **options: Any) -> Job:
    env = jb.online.Bernoulli(rewards=[0.5] + [0.4] * 9)
    options |= {"horizon": horizon, "num_runs": num_runs, "num_records": 10}
    return bind(jb.online.simulate, jax.random.key(0), jb.online.UCB1(), env, **options)


def audit(size: int) -> Job:
    setting = {"truth": 0.5, "n": 100, "delta": DELTA, "num_trials": size}
    bound = jb.concentration.hoeffding_upper
    return bind(jb.audit.simulate, jax.random.key(0), bound, jax.random.uniform, **setting)


def posterior(size: int) -> Job:
    return bind(jb.pacbayes.minimize, make_risks(size), n=1000, delta=DELTA)


def votes(size: int) -> Job:
    predictions, labels, mask = make_votes(100, size, masked=True)
    return bind(jb.vote.statistics, predictions, labels, mask=mask)


def network(size: int, trains: bool) -> Job:
    key, model, data = jax.random.key(0), jb.neural.MLP((64, 100, 10)), clusters(size, 64)
    prior, setting = model.prior(key), {"delta": DELTA, "num_draws": 4 * size}
    if trains:
        setting |= {"num_stages": 2, "num_steps": 100, "bound": jb.pacbayes.quadratic_upper}
        return bind(jb.neural.recursive, key, model, prior, data, **setting)
    return bind(jb.neural.certify, key, model, prior, data, prior=prior, **setting)


def replay(size: int) -> Job:
    key, policy = jax.random.key(0), jb.offline.WeightedExp3()
    return bind(jb.offline.replay, key, policy, click_log(size), method="importance_weighted")


# Each with its usual size, and whether that is of work which a device can do in parallel.
JOBS: dict[str, tuple[Callable[[int], Job], int, bool]] = {
    "UCB1 on 10 arms: runs of 200 rounds": (bind(simulation, horizon=200), 10**5, True),
    "the same: rounds of 4,096 runs": (bind(simulation, 4096), 5000, False),
    "audit: samples of 100": (audit, 10**5, True),
    "best posterior: hypotheses": (posterior, 10**6, True),
    "statistics of 100 voters: points": (votes, 10**5, True),
    "certifying a network: examples": (bind(network, trains=False), 20_000, True),
    "training one in 2 stages: examples": (bind(network, trains=True), 10_000, True),
    "replay: rows": (replay, 20_000, False),
}


def measure(name: str, usual: int, repeats: int) -> list[Row]:
    rows = []
    for size in usual, 10 * usual:
        forget_peak()
        job = JOBS[name][0](size)
        first, *rest = (timed(job, pause=0)[0] for _ in range(1 + repeats))
        later = float(np.median(rest)) if rest else None
        rows.append({"job": name, "size": size, "first s": first, "later s": later} | peak_memory())
    return rows


def measure_lengths(name: str, length_count: int) -> list[Row]:
    """Calls a formula on consecutive sample sizes, and records the memory after each quarter."""
    formula, rng, rows = getattr(jb.concentration, name), np.random.default_rng(0), []
    reported_counts = {1, *(length_count * quarter // 4 for quarter in range(1, 5))}
    forget_peak()
    for count in range(1, length_count + 1):
        formula(rng.random(100 + count), delta=DELTA).block_until_ready()
        if count in reported_counts:
            executables = len(jax.devices()[0].client.live_executables())
            row = {"formula": name, "lengths": count, "executables": executables}
            rows.append(row | peak_memory())
    return rows


def cost_of_checkpoints(num_runs: int, horizon: int) -> Row:
    """Times the writes themselves, since two whole runs differ by more than they cost."""
    writes, write = [], checkpoints._File.write

    def timed_write(file: Any) -> None:
        began = time.perf_counter()
        write(file)
        writes.append(time.perf_counter() - began)

    checkpoints._File.write = timed_write
    with tempfile.TemporaryDirectory() as folder:
        job = simulation(num_runs, horizon, checkpoint=(path := Path(folder, "progress")))
        (seconds, runs), count, spent = timed(job), len(writes), sum(writes)
        require_agreement("the resumed run", abs(job().counts - runs.counts).max(), 0)
        row = {"runs × rounds": f"{num_runs:,} × {horizon:,}", "MB": path.stat().st_size / 1e6}
    checkpoints._File.write = write
    return row | {"s": seconds, "writes": count, "% spent writing": 100 * spent / seconds}


def main() -> None:
    report = Report(__doc__)
    repeats, rows = report.pick(min(report.options.repeats, 3), 0), []
    for name, (_, usual, parallel) in JOBS.items():
        # The largest of these sizes must still fit the host's memory.
        size = report.scaled(usual) * (min(report.options.fill, 8) if parallel else 1)
        rows += in_new_process(measure, name, max(size, 2), repeats, large=not report.options.brief)
    report.table("Each job at its usual size, and at ten times it", rows)
    # Gaffke's bound is padded. The other compiles for each length, and its code is evicted.
    counts = {"gaffke_upper": 1000, "empirical_bernstein_upper": 200}
    rows = []
    for name, count in report.pick(counts, {"gaffke_upper": 100}).items():
        large = not report.options.brief
        rows += in_new_process(measure_lengths, name, report.scaled(count), large=large)
    report.table("Memory after many input lengths", rows)
    sizes = report.pick([(4096, 10**6), (10**6, 4000)], [(4096, 50_000)])
    rows = [cost_of_checkpoints(*map(report.scaled, size)) for size in sizes]
    report.table("Checkpoints of UCB1, with a target of 5%", rows)
    report.save()


if __name__ == "__main__":
    main()
