"""An A/B test on a file of outcomes, which may be run again whenever there are more."""

import functools
from argparse import Namespace
from typing import Any

import numpy as np

import jaxbounds as jb
from jaxbounds._inputs.text import format_name_list
from jaxbounds._tables.table import folded
from jaxbounds.cli import _ab_history
from jaxbounds.cli._ab_units import find_id_column
from jaxbounds.cli._files.formats import read_table
from jaxbounds.cli._files.logs import Trial, read_trial
from jaxbounds.cli._files.table import Table
from jaxbounds.cli._report import Report, counted, prose
from jaxbounds.online import ABTest
from jaxbounds.online._ab_checks import IdError, SplitError

_PLAN = "delta", "range", "planned_pairs", "epsilon"


def run(options: Namespace) -> Report:
    """Saves the state only if everything else could be saved. The caller holds its lock."""
    table = read_table(options)
    trial = read_trial(table, options)
    previous = _open_test(table, trial, options)
    test = _add_rows(previous, table, trial, options)
    names, noun = test._settings["names"], trial.noun

    source, higher = table.summary(), {"a": 0, "b": 1}.get(test.verdict or "")
    better = None if higher is None else names[higher if noun == "reward" else 1 - higher]
    verdict = "winner" if better is not None else test.verdict or "undecided"
    row = {"control": names[0], "treatment": names[1], "verdict": verdict, "winner": better}
    row |= {name: getattr(test, name) for name in ("num_pairs", "estimate", "lower", "upper")}
    by_arm = {name: trial.outcomes[trial.is_second == i] for i, name in enumerate(trial.arms)}
    sizes = (f"{len(x):,} of {name} (mean {x.mean():.4g})" for name, x in by_arm.items())
    seen_count, waiting_count = (
        source.rows - test.num_rows + previous.num_rows,
        sum(test.num_waiting),
    )
    text = [
        prose(
            f"{source.name}: {counted(source.rows, 'row')}: {' and '.join(sizes)}.",
            *source.remarks(),
            seen_count
            and f"Skipped {counted(seen_count, 'row')} that {options.state} has already.",
        ),
        prose(
            test,
            better is not None and f"You may stop: {better} is better.",
            waiting_count and f"Waiting for a complete block: {counted(waiting_count, 'row')}.",
            "This needs one row per unit, in time order, and arms that were assigned at random.",
        ),
    ]
    record = {"input": source.record(), "outcome": noun, "ratio": test._settings["ratio"]}
    record |= {name: getattr(options, name) for name in _PLAN} | row
    record |= {"num_rows": test.num_rows, "num_seen": seen_count, "num_waiting": test.num_waiting}
    record["certificates"] = test.certificates

    def draw(ax: Any) -> None:
        name = f"{names[1]} less {names[0]}"
        jb.plot.certificates({name: test.certificates}, measured={name: test.estimate}, ax=ax)
        ax.axvline(0, color="0.6", linewidth=1)
        ax.set(title=f"At δ = {options.delta:g} over all looks", xlabel=f"difference in {noun}")

    keep = functools.partial(test.save, options.state) if options.state else None
    return Report(text, record, [row], [draw], keep)


def _open_test(table: Table, trial: Trial, options: Namespace) -> ABTest:
    """Returns the stored test or a new one, with the split that `options` declares."""
    plan = {name: getattr(options, name) for name in _PLAN}
    if options.state and options.state.exists():
        test = ABTest.load(options.state)
        names = test._settings["names"]
        if strays := [name for name in trial.arms if name not in names]:
            raise table.error(
                f"{options.state} compares {format_name_list([*names])}, "
                f"and not {format_name_list(strays)}"
            )
        asked = ABTest(**plan, ratio=test._settings["ratio"], names=names)
        _require_same_plan(options, test, asked)
        _require_same_outcome(table, trial, test._source, options)
    else:
        test = ABTest(**plan, names=_names(table, trial.arms, options.control))
    return test if options.ratio is None else test.with_ratio(options.ratio or None)


def _add_rows(test: ABTest, table: Table, trial: Trial, options: Namespace) -> ABTest:
    """Adds the rows that `test` has not seen, and records them for the next run."""
    source, settings = test._source, test._settings
    is_b = (np.array(trial.arms) == settings["names"][1])[trial.is_second.astype(int)]
    id_column = find_id_column(table, trial, options.id, source.get("id"))
    id_name = None if id_column is None else table.names[id_column]
    ids = None if id_column is None else table.columns[id_column].to_pylist()
    codes = _ab_history.encode_rows(is_b, trial.outcomes, settings["range"])
    history, digests = source.get("history", codes[:0]), source.get("digests", [])
    digest = _ab_history.identify_file(options.files[0], codes)
    if digest in digests:
        return test

    start = 0
    _ab_history.reject_version_1_files(table, codes, source, options.state)
    if ids is None or id_name != source.get("id") or len(test._seen.digests) < len(history):
        start = _ab_history.count_overlap(table, codes, history, options)
    try:
        updated, is_new = test._update_rows(
            is_b[start:], trial.outcomes[start:], ids and ids[start:]
        )
    except SplitError as error:
        raise table.error(
            f"{error.evidence}. If no rows were lost or reordered, pass the true split as "
            "--ratio N N, or --no-ratio if it is unknown or changes"
        ) from None
    except IdError as error:
        advice = "Pass --id for another column, or --no-id if each row is a separate unit"
        raise table.error(f"column {id_name!r}: {error}. {advice}") from None
    except ValueError as error:
        raise table.error(str(error)) from None
    return updated._replace(
        _source=source
        | {
            "outcome": trial.noun,
            "outcome_column": trial.outcome_column,
            "id": id_name,
            "history": np.append(history, codes[start:][is_new]),
            "digests": [*digests, digest] if digest else digests,
        }
    )


def _names(table: Table, arms: list[str], control: str | None) -> tuple[str, str]:
    """Returns the control and the other arm."""
    if len(arms) < 2:
        raise table.error(f"an A/B test needs two arms, but it has only {format_name_list(arms)}")
    if control is not None and control.strip() not in arms:
        raise ValueError(f"--control must be one of {format_name_list(arms)}, but is {control!r}")
    first = arms[1].lower() == "control" if control is None else arms.index(control.strip())
    return arms[first], arms[1 - first]


def _require_same_plan(options: Namespace, resumed: ABTest, asked: ABTest) -> None:
    stored = resumed._settings | {"control": resumed._settings["names"][0]}
    given = asked._settings | {"control": (options.control or stored["control"]).strip()}
    for name in (name for name in stored if stored[name] != given[name]):
        shown = " ".join(x if isinstance(x, str) else f"{x:g}" for x in np.ravel(stored[name]))
        flag = f"--{name.replace('_', '-')} {shown}"
        raise ValueError(f"{options.state} was started with {flag}, which cannot change: give that")


def _require_same_outcome(
    table: Table, trial: Trial, source: dict[str, Any], options: Namespace
) -> None:
    if (noun := source.get("outcome", trial.noun)) != trial.noun:
        raise table.error(f"its outcome is a {trial.noun}, but {options.state} holds {noun}s")
    column = source.get("outcome_column", trial.outcome_column)
    if folded(column) != folded(trial.outcome_column):
        raise table.error(
            f"its outcome column is {trial.outcome_column!r}; expected {column!r}, as in "
            f"{options.state}: pass --{noun}"
        )
