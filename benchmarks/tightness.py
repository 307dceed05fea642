"""The default certificates, beside what a hold-out set and SciPy give by hand."""

import contextlib
import io
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import stats
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

import jaxbounds as jb
from benchmarks._harness import HostArray, Report, Row, require_agreement
from jaxbounds import cli

DELTA = 0.05
EXAMPLES = Path(__file__).parents[1] / "examples" / "data"


def by_hand(errors: HostArray, delta: float = DELTA) -> float:
    """Returns the Clopper-Pearson bound."""
    return float(stats.beta.isf(delta, errors.sum() + 1, len(errors) - errors.sum()))


def command(*arguments: object) -> Any:
    with contextlib.redirect_stdout(output := io.StringIO()):
        if cli.main([*map(str, arguments), "--json"]):
            raise SystemExit(f"jaxbounds {arguments[0]} failed")
    return json.loads(output.getvalue())


def row(job: str, ours: float, hand: float, relaxed: float, target: float | None) -> Row:
    met = target and bool(round(ours, 4) <= round(target, 4))
    figures = {"jaxbounds": ours, "by hand": hand, "kl or tandem": relaxed, "target": target}
    return {"job": job} | {k: x and f"{x:.4f}" for k, x in figures.items()} | {"met": met}


def tables_of_losses() -> Iterator[Row]:
    path = EXAMPLES / "errors.csv"
    table = np.genfromtxt(path, delimiter=",", names=True)
    names = table.dtype.names[1:]
    errors = np.stack([table[name] for name in names])
    ours, relaxed = (
        command("certify", path, "--method", method)["best"]["certificate"]["value"]
        for method in ("gaffke", "kl")
    )
    hand = min(by_hand(x, DELTA / len(names)) for x in errors)
    require_agreement("Clopper-Pearson", abs(ours - hand), 1e-12)
    yield row("certify errors.csv, best model", ours, hand, relaxed, 0.1327)

    ours, relaxed = (
        jb.selection.certify(errors, delta=DELTA, differences=True, names=names, method=method)
        .difference("boosting", "logistic")
        .value
        for method in ("gaffke", "kl")
    )
    gaps, pairs = table["boosting"] - table["logistic"], len(names) * (len(names) - 1)
    hand = by_hand(gaps > 0, DELTA / pairs / 4) + by_hand(gaps >= 0, DELTA / pairs / 4) - 1
    yield row("boosting less logistic", ours, hand, relaxed, -0.056)

    losses = np.random.default_rng(0).beta(2, 8, 1000)
    ours, relaxed = (
        jb.selection.certify(losses, delta=DELTA, method=method).certificate.value - losses.mean()
        for method in ("gaffke", "kl")
    )
    hand = stats.t.isf(DELTA, len(losses) - 1) * stats.sem(losses)
    yield row("Beta(2, 8), less the mean (by hand: no guarantee)", ours, hand, relaxed, 0.0073)


def vote(job: str, path: Path, target: float | None) -> Row:
    labels, *predictions = np.loadtxt(path, str, delimiter=",", skiprows=1).T
    ours, relaxed = (
        command("vote", path, "--label", "truth", *flags)["certificate"]["value"]
        for flags in ((), ("--bound", "tandem"))
    )
    return row(job, ours, by_hand(jb.vote.predict(predictions) != labels), relaxed, target)


def forest_vote(path: Path) -> Row:
    with np.load(path) as arrays, tempfile.TemporaryDirectory() as folder:
        table = np.vstack([arrays["test_labels"], arrays["test_predictions"]]).T
        header = ",".join(["truth", *(f"tree{i}" for i in range(table.shape[1] - 1))])
        np.savetxt(file := Path(folder, "votes.csv"), table, "%d", ",", header=header, comments="")
        return vote(f"vote, {path.stem} forest", file, 0.015 if path.stem == "pendigits" else None)


def boosted_model() -> Row:
    x, y = make_classification(9000, n_informative=6, class_sep=2, flip_y=0.01, random_state=0)
    model = HistGradientBoostingClassifier(random_state=0).fit(x[3000:], y[3000:])
    held = x[:3000], y[:3000]
    ours = jb.sklearn.certify_model(model, *held, delta=DELTA).value
    tandem = jb.sklearn.certify_hold_out([model], *held, delta=DELTA, bound=jb.vote.tandem_upper)
    hand = by_hand(model.predict(held[0]) != held[1])
    return row("a boosted model, 3,000 held-out rows", ours, hand, tandem.certificate.value, hand)


def refitted_forest(path: Path | None, num_splits: int) -> Row:
    """Takes medians, since either figure moves by a sixth with the rows that are held out."""
    x, y = load_digits(return_X_y=True)
    if path:
        table = np.loadtxt(path, delimiter=",", skiprows=1)
        x, y = table[:, :-1], table[:, -1].astype(int)
    rng = np.random.default_rng(0)
    known, unlabelled = np.split(rng.permutation(len(y)), [int(0.8 * len(y))])
    x, y, others = x[known], y[known], x[unlabelled]
    forest = RandomForestClassifier(random_state=0).fit(x, y)
    ours, hand = [], []
    for key in jax.random.split(jax.random.key(0), num_splits):
        found = jb.sklearn.certify_refit(key, forest, x, y, unlabelled=others, delta=DELTA)
        ours.append(found.value)
        kept, held = np.split(rng.permutation(len(y)), [int(0.75 * len(y))])
        stand_in = RandomForestClassifier(random_state=0).fit(x[kept], y[kept])
        errors = stand_in.predict(x[held]) != y[held]
        disagreements = stand_in.predict(others) != forest.predict(others)
        hand.append(by_hand(errors, DELTA / 2) + by_hand(disagreements, DELTA / 2))
    tandem = jb.sklearn.certify_out_of_bag(forest, x, y, delta=DELTA).certificate.value
    job = f"a forest trained on all {len(y):,} {path.stem if path else 'digits'} rows"
    target = 0.02 if path and path.stem == "pendigits" else None
    return row(job, float(np.median(ours)), float(np.median(hand)), tandem, target)


def main() -> None:
    file = {"type": Path, "metavar": "FILE"}
    report = Report(
        __doc__,
        forest=file | {"help": "an .npz of test_predictions and test_labels"},
        table=file
        | {"help": "a CSV of numbers with a header and the label last (default: digits)"},
    )
    rows = [*tables_of_losses(), vote("vote predictions.csv", EXAMPLES / "predictions.csv", 0.02)]
    rows += [forest_vote(report.options.forest)] if report.options.forest else []
    rows += [boosted_model(), refitted_forest(report.options.table, report.pick(31, 1))]
    report.table(f"Certificates at delta = {DELTA}", rows)
    report.save()


if __name__ == "__main__":
    main()
