"""Weighted votes: a forest against a loop over pairs, and the memory of very large ensembles."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy import special
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

import jaxbounds as jb
from benchmarks._harness import OURS, Contender, HostArray, Report, Row, require_agreement, timed
from benchmarks._memory import in_new_process, peak_memory
from benchmarks._problems import make_votes
from benchmarks.posterior import kl_inverse

DELTA = 0.05
LOOP, PRODUCTS = "NumPy, a loop over pairs", "NumPy, matrix products"
Forest = tuple[HostArray, HostArray, HostArray]


def loop_over_pairs(predictions: HostArray, labels: HostArray, mask: HostArray) -> float:
    errors = (predictions != labels) & mask
    tandem, overlap = np.empty((2, len(mask), len(mask)))
    for i in range(len(mask)):
        for j in range(i + 1):
            tandem[i, j] = tandem[j, i] = np.count_nonzero(errors[i] & errors[j])
            overlap[i, j] = overlap[j, i] = np.count_nonzero(mask[i] & mask[j])
    return alternate(tandem / overlap, overlap.min())


def matrix_products(predictions: HostArray, labels: HostArray, mask: HostArray) -> float:
    errors, held_out = ((predictions != labels) & mask).astype(np.float32), mask.astype(np.float32)
    overlap = (held_out @ held_out.T).astype(float)
    return alternate(errors @ errors.T / overlap, overlap.min())


def alternate(tandem: HostArray, n: float) -> float:
    """Alternates λ with Rprop on the logits (Masegosa et al. 2020), and returns the kl form."""
    size, fixed = len(tandem), math.log(2 * math.sqrt(n) / DELTA)
    logits, previous = np.zeros(size), math.inf
    while True:
        rho = special.softmax(logits)
        risk = rho @ tandem @ rho
        budget = (2 * special.rel_entr(rho, 1 / size).sum() + fixed) / n
        lam = 2 / (math.sqrt(2 * risk / budget + 1) + 1)
        bound = (risk + budget / lam) / (1 - lam / 2)
        if previous - bound < 1e-9:
            return 4 * kl_inverse(risk, budget)
        logits, previous = rprop(logits, tandem, 2 / (lam * n)), bound


def rprop(logits: HostArray, tandem: HostArray, weight: float) -> HostArray:
    """Minimises ρᵀTρ + weight·KL, until ten steps in a row gain less than 1e-9."""
    steps, signs = np.full(len(logits), 0.1), np.zeros(len(logits))
    best, least, idle = logits, math.inf, 0
    while idle < 10:
        log_rho = logits - logits.max()
        log_rho -= math.log(np.exp(log_rho).sum())
        rho = np.exp(log_rho)
        pull = tandem @ rho
        value = rho @ (pull + weight * log_rho)
        idle = 0 if value < least - 1e-9 else idle + 1
        best, least = (logits, value) if value < least else (best, least)
        slopes = 2 * pull + weight * log_rho
        new = np.sign(slopes - rho @ slopes)
        steps *= np.where(new * signs > 0, 1.1, np.where(new * signs < 0, 0.5, 1))
        signs = np.where(new * signs < 0, 0, new)
        logits = logits - signs * steps
    return best


def certified(predictions: HostArray, labels: HostArray, mask: HostArray | None) -> float:
    stats = jb.vote.statistics(predictions, labels, mask=mask)
    return jb.vote.minimize(stats, delta=DELTA).certificate.value


def grow_forest(size: int, n: int) -> Forest:
    x, y = make_classification(n, 16, n_informative=12, n_classes=10, class_sep=3, random_state=0)
    forest = RandomForestClassifier(size, random_state=0).fit(x, y)
    mask = [np.bincount(rows, minlength=n) == 0 for rows in forest.estimators_samples_]
    predictions = [tree.predict(x) for tree in forest.estimators_]
    return np.array(predictions, np.int8), y.astype(np.int8), np.array(mask)


def compare(report: Report, name: str, forest: Forest) -> None:
    work = forest[0].size
    for _ in range(2):  # these run on NumPy, and the next is compiled
        certified(*forest)
    contenders = {
        OURS: Contender(lambda: certified(*forest), work),
        LOOP: Contender(lambda: loop_over_pairs(*forest), work, 10),
        PRODUCTS: Contender(lambda: matrix_products(*forest), work),
    }
    title = "Statistics and tandem weights, {}, {} trees × {:,} points".format(
        name, *forest[0].shape
    )
    values = report.compare(title, "votes", contenders)
    for baseline in (LOOP, PRODUCTS):
        if not values[OURS] <= values[baseline] + 1e-6:
            raise SystemExit(f"jaxbounds is looser than {baseline}")
        require_agreement(baseline, min(values[baseline], 1) - values[OURS], 1e-2)


def tightness(arrays: Mapping[str, HostArray]) -> list[Row]:
    stats = jb.vote.statistics(arrays["predictions"], arrays["labels"], mask=arrays["oob"])
    rows = []
    for name in jb.vote.__all__:
        if name.endswith("_upper") and (stats.binary or "disagreement" not in name):
            fit = jb.vote.minimize(stats, bound=getattr(jb.vote, name), delta=DELTA)
            wrong = (
                jb.vote.predict(arrays["test_predictions"], fit.posterior) != arrays["test_labels"]
            )
            rows.append(
                {"bound": name, "at most": fit.certificate.value, "test error": wrong.mean()}
            )
    return rows


def measure(size: int, n: int, masked: bool) -> Row:
    predictions, labels, mask = make_votes(size, n, masked)
    counting, stats = timed(lambda: jb.vote.statistics(predictions, labels, mask=mask))
    fitting, fit = timed(lambda: jb.vote.minimize(stats, delta=DELTA))
    return {
        "voters × points": f"{size:,} × {n:,}, {'masked' if masked else 'no mask'}",
        "statistics s": counting,
        "minimize s": fitting,
        "evaluations": len(fit.history),
        "from": float(fit.history[0]),
        "to": fit.certificate.value,
    } | peak_memory()


def main() -> None:
    forest = {"type": Path, "metavar": "FILE", "help": "an .npz of predictions, labels and oob"}
    report = Report(__doc__, forest=forest)
    if path := report.options.forest:
        with np.load(path) as arrays:
            compare(report, path.stem, (arrays["predictions"], arrays["labels"], arrays["oob"]))
            if "test_labels" in arrays:
                report.table("Each bound, minimised", tightness(arrays))
    else:
        compare(report, "synthetic", grow_forest(max(report.scaled(100), 2), 8793))
    few, many = max(report.scaled(2000), 2), report.scaled(report.pick(100_000, 20_000))
    jobs = [(few, many, True), (many, few, False)]
    rows = [
        in_new_process(measure, *job, large=few * many >= 10**8)
        for job in report.pick(jobs, jobs[:1])
    ]
    report.table("Large ensembles, compilation included, with a target of 4 GB", rows)
    report.save()


if __name__ == "__main__":
    main()
