"""The weights of a majority vote, and a bound on its error."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

import jaxbounds as jb
from jaxbounds._inputs.text import format_name_list, grid
from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.reshape import (
    Part,
    Results,
    as_groups,
    combine_codes,
    concatenate_encoded,
    join_parts,
    merge_encoded,
)
from jaxbounds._tables.table import Encoded
from jaxbounds.certificate import rounded_outward
from jaxbounds.cli._files.formats import read_table
from jaxbounds.cli._files.labels import Label, read_votes
from jaxbounds.cli._files.losses import parse_options, summarize_join
from jaxbounds.cli._files.table import Table
from jaxbounds.cli._report import Report, Source, counted, prose, spelt
from jaxbounds.pacbayes._averages import probabilities

_UNANSWERED = -1


def run(options: Namespace) -> Report:
    """Chooses among three kinds of vote, or spends all of δ on the bound that was asked for."""
    results, labels, classes, source = _read(options)
    names, predictions, groups = results.names, results.values.astype(np.int32), results.groups
    num_classes = options.num_classes or len(classes)
    if options.bound and groups is not None:
        shuffled = np.random.default_rng(0).permutation(len(groups))  # the file may be sorted
        drawn, groups = shuffled[np.unique(groups[shuffled], return_index=True)[1]], None
        predictions, labels = predictions[:, drawn], labels[drawn]
        source.notes.append("--bound cannot average, so one row of each ID was drawn at random.")
    if num_classes < len(classes):
        raise ValueError(f"--num-classes is {num_classes}, but the file has {len(classes):,}")
    if num_classes > 2 and "disagreement" in (options.bound or ""):
        raise ValueError(f"--bound {options.bound} is only for two classes, not {num_classes:,}")
    # The classes are numbered as they occur, but how a tie is broken must not depend on the data.
    order = sorted(range(len(classes)), key=lambda i: (isinstance(classes[i], str), classes[i]))
    ranks = np.argsort(order).astype(predictions.dtype)
    predictions, labels = ranks[predictions], ranks[labels]
    fit: jb.pacbayes.Fit | jb.vote.Comparison
    if options.bound:
        stats = jb.vote.statistics(predictions, labels, num_classes=num_classes)
        bound = getattr(jb.vote, f"{options.bound.replace('-', '_')}_upper")
        fit, candidates = jb.vote.minimize(stats, bound=bound, delta=options.delta), {}
    else:
        fit = jb.vote.select(predictions, labels, delta=options.delta, groups=groups)
        candidates = dict(fit.certificates)
    shares = None if groups is None else 1 / np.bincount(groups)[groups]
    weights, votes = probabilities(fit.posterior).value, jb.vote.predict(predictions, fit.posterior)
    errors, error = (np.average(x != labels, -1, shares) for x in (predictions, np.asarray(votes)))
    n = len(labels) if groups is None else groups.max() + 1

    rows = [
        {"name": name, "error": wrong, "weight": weight}
        for name, wrong, weight in zip(names, errors, weights, strict=True)
    ]
    shown = [
        (names[i], f"{errors[i]:.4f}", f"{weights[i]:.4f}")
        for i in np.argsort(-weights, kind="stable")
    ]
    compared = [(name, rounded_outward(found)) for name, found in candidates.items()]
    sizes = f"{counted(n, 'example')}, {counted(len(names), 'voter')}"
    text = [
        prose(f"{source.name}: {sizes}.", *source.remarks()),
        grid(("voter", "error", "weight"), shown),
        grid(("candidate", "error at most"), compared) if len(compared) > 1 else "",
        prose(
            fit.certificate,
            f"On these examples the vote errs {error:.4f}, which choosing the weights flatters. "
            "A tie goes to the class that sorts first. "
            "The bound needs independent examples that no voter was built or tuned on.",
        ),
    ]
    record = {
        "input": source.record(),
        "num_classes": num_classes,
        "voters": rows,
        "vote_error": error,
        "certificate": fit.certificate,
        "candidates": candidates,
    }

    def draw(ax: Any) -> None:
        jb.plot.posterior(fit.posterior, names=names, ax=ax).set(title="The weights of the vote")

    return Report(text, record, rows, [draw])


def _read(options: Namespace) -> tuple[Results, HostArray, list[Label], Source]:
    """Returns a vote of every voter and one label in each column, as indices of the classes."""
    classes: dict[Label, int] = {}
    files, repeats, sources = [], [], []
    for path in options.files:
        table = read_table(options, path)
        files.append(read_votes(table, options.label, parse_options(options), classes))
        repeats.append(_encode_repeats(table))
        sources.append(table.summary())
    parts, truths_by_part = zip(*files, strict=True)
    orders = _order_repeats(list(parts), repeats, options.match_repeats)
    found = _join_rows(parts, [part.values for part in parts], orders, _UNANSWERED)
    source = summarize_join(sources, list(parts), found)
    if not found.paired:
        raise ValueError(f"{source.name}: name the column that pairs the voters' rows with --id")
    if found.lacking and options.missing != "worst":
        raise ValueError(f"{source.name}: {found.lacking}: --missing worst counts those as wrong")
    truths = _join_rows(parts, truths_by_part, orders, np.nan).values
    if ((labels := np.nanmax(truths, 0)) != np.nanmin(truths, 0)).any():
        raise ValueError(f"{source.name}: rows that share an ID differ in {options.label!r}")
    if found.lacking:
        lacks = found.values == _UNANSWERED
        found.values[lacks] = classes.setdefault("", len(classes))
    if not (shared := ~np.isnan(found.values).any(0)).all():
        source.notes.append("Each ID has only as many rows as the voter with the fewest.")
        groups, labels = as_groups(found.groups[shared]), labels[shared]
        found = found._replace(values=found.values[:, shared], groups=groups)
    names, known = list(map(spelt, classes)), np.isin(np.arange(len(classes)), labels)
    source.notes.append(
        f"The classes are {format_name_list([names[i] for i in np.flatnonzero(known)])}."
    )
    if strays := [names[i] for i in np.flatnonzero(~known)]:
        source.notes.append(f"Never a label, and so always wrong: {format_name_list(strays)}.")
    return found, labels.astype(np.int32), list(classes), source


def _encode_repeats(table: Table) -> Encoded:
    """Returns each row's values in the unused columns that number repeats, such as `epoch`."""
    numbering = (i for i, role in enumerate(table.roles) if role in ("repeat", "counter"))
    columns = [table.encode(i) for i in numbering if i not in table.used]
    return merge_encoded(columns) if columns else Encoded([""], np.zeros(len(table.rows), int))


def _order_repeats(parts: list[Part], repeats: list[Encoded], match: str | None) -> list[HostArray]:
    """Returns an order of each part's rows in which the voters' repeats of an ID correspond."""
    sizes = [len(x.codes) for x in repeats]
    if match == "order" or not (parts[1:] or parts[0].models):
        return list(map(np.arange, sizes))
    if match == "random":
        return list(map(np.random.default_rng(0).permutation, sizes))
    codes = np.split(concatenate_encoded(repeats).codes, np.cumsum(sizes)[:-1])
    orders = [np.argsort(x, kind="stable") for x in codes]
    numbers = _join_rows(parts, codes, orders, np.nan)
    if numbers.groups is not None:
        is_unique = all(
            combine_codes(x, *(y.codes for y in (part.models, part.examples) if y)).max() + 1
            == len(x)
            for part, x in zip(parts, codes, strict=True)
        )
        if not is_unique or (np.nanmin(numbers.values, 0) != np.nanmax(numbers.values, 0)).any():
            raise ValueError(
                "a voter has several rows for one ID, and no column such as 'trial' matches them "
                "with the other voters' rows. Pass --match-repeats random if the voters were "
                "sampled independently, or --match-repeats order if the file order matches them"
            )
    return orders


def _join_rows(
    parts: Sequence[Part], values: Sequence[HostArray], orders: list[HostArray], absent: float
) -> Results:
    """Joins `parts` with `values` in place of their own, and their rows in `orders`."""
    reordered = []
    for part, x, order in zip(parts, values, orders, strict=True):
        models = part.models and Encoded(part.models.texts, part.models.codes[order])
        ids, contents = (
            {name: Encoded(y.texts, y.codes[order]) for name, y in fields.items()}
            for fields in (part.ids, part.contents)
        )
        columns = np.broadcast_to(x, part.values.shape)[:, order]
        reordered.append(part._replace(values=columns, models=models, ids=ids, contents=contents))
    return join_parts(reordered, absent)
