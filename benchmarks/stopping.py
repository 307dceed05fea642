"""How soon best-arm identification and the A/B test stop, and how often they are wrong."""

import functools

import jax
import numpy as np

from benchmarks._harness import Report, require_agreement, timed
from jaxbounds import online

KEY, DELTA = jax.random.key(0), 0.05
SPREAD = np.linspace(0.1, 0.9, 10)
# Every rival is just too poor to count as ε-best, so each is as likely a mistake as it can be.
CLOSE, EPSILON = np.array([0.5, 0.399, 0.399]), 0.1
ROWS_PER_LOOK = 200
TIME = np.linspace(0, 1, 20_000)
SCENARIOS = {  # B's probability, the rate of both arms, and the declared split
    "constant 1%": (0.5, 0.01, (1, 1)),
    "constant 10%": (0.5, 0.1, (1, 1)),
    "step from 5% to 80%": (0.5, np.where(TIME < 0.5, 0.05, 0.8), (1, 1)),
    "drift from 10% to 14%, split 9:1": (0.1, 0.1 + 0.04 * TIME, (9, 1)),
    "drift from 10% to 50%, B ramped from 10% to 50%": (0.1 + 0.4 * TIME, 0.1 + 0.4 * TIME, None),
}


def identification(report: Report) -> None:
    num_runs, rows = max(report.scaled(report.pick(10_000, 1000)), 16), []
    for method in report.pick(("lucb", "top_two", "elimination", "uniform"), ("lucb", "uniform")):
        find = functools.partial(
            online.identify, KEY, delta=DELTA, method=method, num_runs=num_runs
        )
        seconds, found = timed(functools.partial(find, online.Bernoulli(rewards=SPREAD)), 0)
        row = {"method": method, "mean samples": float(found.num_samples.mean())}
        row |= {"wrong": float((found.arm != SPREAD.argmax()).mean()), "s": seconds}
        if not report.options.brief:
            close = find(online.Bernoulli(rewards=CLOSE), epsilon=EPSILON)
            row["wrong among close rivals"] = float((close.arm != 0).mean())
        rows.append(row)
    for row in rows:
        row["share of uniform's samples"] = row["mean samples"] / rows[-1]["mean samples"]
    report.table(f"The best of ten arms, in {num_runs:,} runs", rows)
    require_agreement("The true best arm", max(row["wrong"] for row in rows), DELTA)


def count_rows_to_verdict(rng: np.random.Generator, planned_pairs: int, is_ordered: bool) -> int:
    """Compares rates of 10% and 12%, with arms assigned at random."""
    test = online.ABTest(delta=DELTA, planned_pairs=planned_pairs, ratio=None)
    while test.verdict is None:
        is_b = rng.random(ROWS_PER_LOOK) < 0.5
        outcomes = rng.random(ROWS_PER_LOOK) < 0.1 + 0.02 * is_b
        if is_ordered:
            test = test.update_rows(is_b, outcomes)
        else:
            test = test.update(a=outcomes[~is_b], b=outcomes[is_b])
    return test.num_rows


def detect_false_alarms(rng: np.random.Generator, scenario: str) -> tuple[bool, bool]:
    """Returns whether the test, and a z-test, ever separate equal arms if they see every row."""
    probability, rate, ratio = SCENARIOS[scenario]
    is_b, outcomes = rng.random(len(TIME)) < probability, rng.random(len(TIME)) < rate
    try:  # It intersects all its intervals.
        test = online.ABTest(delta=DELTA, ratio=ratio).update_rows(is_b, outcomes)
        is_alarm = test.verdict is not None or bool(test.certificates[0].note)
    except ValueError:  # from the test of the split
        is_alarm = True
    counts = np.cumsum([~is_b, is_b], 1).clip(1)
    sums = np.cumsum([outcomes & ~is_b, outcomes & is_b], 1)
    pooled = sums.sum(0) / counts.sum(0)
    error = np.sqrt(pooled * (1 - pooled) * (1 / counts).sum(0))
    return is_alarm, bool((abs(np.diff(sums / counts, axis=0)) > 1.96 * error).any())


def ab_tests(report: Report) -> None:
    rng, num_runs, rows = np.random.default_rng(0), report.scaled(report.pick(500, 50)), []
    for is_ordered, planned in report.pick(
        ((True, 10_000), (False, 10_000), (True, 1000), (True, 100_000)), ((True, 10_000),)
    ):
        counts = [count_rows_to_verdict(rng, planned, is_ordered) for _ in range(num_runs)]
        quantiles = np.quantile(counts, [0.1, 0.5, 0.9]).tolist()
        row = {"call": "update_rows" if is_ordered else "update", "planned": planned}
        rows.append(row | dict(zip(("10%", "median", "90%"), quantiles, strict=True)))
    report.table(f"Rows to tell 10% from 12%, in {num_runs:,} tests", rows)

    rows = []
    for scenario in report.pick(tuple(SCENARIOS), ("step from 5% to 80%",)):
        ours, naive = np.mean([detect_false_alarms(rng, scenario) for _ in range(num_runs)], 0)
        rows.append({"rate": scenario, "ABTest": ours, "z-test": naive})
    report.table(f"False alarms in looking after each of {len(TIME):,} rows", rows)


def main() -> None:
    report = Report(__doc__)
    identification(report)
    ab_tests(report)
    report.save()


if __name__ == "__main__":
    main()
