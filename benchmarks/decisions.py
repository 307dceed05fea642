"""Leaderboards, thresholds and judges: their speed, coverage and width, beside work by hand."""

import itertools

import numpy as np
from scipy import stats

import jaxbounds as jb
from benchmarks._harness import OURS, Contender, HostArray, Report, Row, require_agreement, timed

DELTA, RISK = 0.05, 0.05


def wins_by_hand(errors: HostArray) -> HostArray:
    """Runs McNemar's exact test on each ordered pair."""
    size = len(errors)
    wins = np.zeros((size, size), bool)
    for i, j in itertools.permutations(range(size), 2):
        behind, differing = (errors[i] & ~errors[j]).sum(), (errors[i] ^ errors[j]).sum()
        wins[i, j] = stats.binom.cdf(behind, differing, 0.5) <= DELTA / (2 * size * (size - 1))
    return wins


def speed(report: Report, rng: np.random.Generator) -> None:
    """Takes models so close that many pairs need the exact bound."""
    size, n = report.pick(50, 10), report.scaled(10**4)
    losses = rng.random((size, n)) * np.linspace(0.93, 1, size)[:, None]
    errors, pairs = losses > 0.7, size * (size - 1)
    contenders = {
        OURS: Contender(lambda: jb.selection.rank(errors, delta=DELTA).beats, pairs),
        "SciPy, pair by pair": Contender(lambda: wins_by_hand(errors), pairs),
    }
    ours, theirs = report.compare(f"Ranking {size} models on {n:,}", "pairs", contenders).values()
    require_agreement("SciPy", float((ours != theirs).sum()), 0)
    seconds, _ = timed(lambda: jb.selection.rank(losses, delta=DELTA).beats, 0)
    report.table("The same with real losses", [{"call": "the first", "s": seconds}])


def coverage(rng: np.random.Generator, size: int, repeats: int) -> Row:
    """Counts the leaderboards of equal models that make any false claim."""
    false = np.zeros((repeats, 2), bool)
    for claims in false:
        found = jb.selection.rank(rng.random((size, 1000)) < 0.3, delta=DELTA)
        claims[:] = ((found.lower > 0.3) | (found.upper < 0.3)).any(), found.beats.any()
    rates = {"an interval": false[:, 0].mean(), "a win": false[:, 1].mean()}
    return {"models": str(size), "repeats": repeats, **rates, "either": false.any(1).mean()}


def threshold(rng: np.random.Generator, n: int, repeats: int) -> Row:
    """Takes errors with the chance (1 − confidence)²/2, so that 0.548 could be accepted."""
    found = []
    for _ in range(repeats):
        confidence = rng.random(n)
        errors = rng.random(n) < (1 - confidence) ** 2 / 2
        grid = confidence >= np.arange(100)[:, None] / 100
        passes = stats.binom.cdf((grid & errors).sum(1), grid.sum(1), RISK) <= DELTA / 100
        ours = jb.selection.threshold(confidence, errors, risk=RISK, delta=DELTA).coverage
        found.append((ours, grid[passes].mean(1).max(initial=0)))
    ours, by_hand = np.mean(found, 0)
    return {"n": f"{n:,}", OURS: ours, "union bound on 100": by_hand}


def judge(rng: np.random.Generator, accuracy: float, repeats: int) -> Row:
    """Takes 300 labels among 10⁴ rows, and a judge that errs at random."""
    row: Row = {"judge is right": f"{accuracy:.0%}"}
    for mean in 0.5, 0.7, 0.9:
        ratios = []
        for seed in range(repeats):
            truth = rng.random(10**4) < mean
            judged = truth ^ (rng.random(10**4) > accuracy)
            labels = np.where(np.arange(10**4) < 300, truth, np.nan)
            key = np.array([0, seed], np.uint32)
            ratios.append(jb.selection.certify_judged(key, judged, labels, delta=DELTA).width_ratio)
        row[f"true mean {mean}"] = float(np.mean(ratios))
    return row


def main() -> None:
    report, rng = Report(__doc__), np.random.default_rng(0)
    speed(report, rng)
    many, some = (report.scaled(report.pick(x, x // 20)) for x in (2000, 100))
    report.table("False claims", [coverage(rng, size, many) for size in (2, 10, 50)])
    report.table("Accepted", [threshold(rng, n, some) for n in (1000, 5000, 20_000)])
    accuracies = 0.99, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7
    report.table("Width over the labels' own", [judge(rng, x, some) for x in accuracies])
    report.save()


if __name__ == "__main__":
    main()
