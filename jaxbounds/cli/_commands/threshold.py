"""The most permissive threshold whose risk is certified."""

import dataclasses
import math
import re
from argparse import Namespace
from typing import Any

import numpy as np

import jaxbounds as jb
from jaxbounds._numerics.floats import HostArray
from jaxbounds.cli._files.losses import read_beside, read_losses, require_direction_flag
from jaxbounds.cli._report import Report, Source, counted, prose

_MOST_PLOTTED = 2000


def run(options: Namespace) -> Report:
    """Thresholds a column of confidences, or else picks among columns of losses."""
    (low, high), setting = options.range, {"risk": options.risk, "delta": options.delta}
    setting["range"] = (0, high - low) if options.scores else (low, high)
    if options.confidence:
        keys, part, source = read_beside(options, "confidence", bounded=False)
        parts, values = [part], part.values[0]
    else:
        options.header = options.header is not False  # thresholds are often named by numbers
        results, source, parts = read_losses(options)
        if named := [
            x for x in parts[0].names if re.match("(?i)conf(idence)?$|prob(ability)?$", x)
        ]:
            raise ValueError(f"{source.name}: to threshold {named[0]!r}, give it to --confidence")
        if results.mask is not None or not results.paired:
            raise ValueError(f"{source.name}: every threshold needs a loss on every example")
        keys, values, names = np.arange(len(results.values)), results.values, results.names
        setting["groups"] = results.groups
    require_direction_flag(options, parts, values)
    losses = high - values if options.scores else values
    found = jb.selection.threshold(keys, losses, **setting)

    chosen: float | str | None = found.threshold if found.certificate else None
    if found.certificate and not options.confidence:
        chosen = names[int(found.threshold)]
        renamed = dataclasses.replace(found.certificate, quantity=f"risk at threshold {chosen}")
        found = dataclasses.replace(found, certificate=renamed)
    row = {
        "certified": found.certificate is not None,
        "threshold": "-inf" if chosen == -math.inf else chosen,
        "coverage": found.coverage,
    } | {"risk": options.risk, "delta": options.delta}

    def draw(ax: Any) -> None:
        _draw(ax, keys, losses, found)
        ax.axhline(options.risk, color="0.5", linestyle=":")

    record = {"input": source.record(), **row, "certificate": found.certificate}
    return Report(_text(source, found, high if options.scores else None), record, [row], [draw])


def _text(source: Source, found: "jb.selection.Threshold", best: float | None) -> list[str]:
    meaning = (
        best is not None and f"The risk is by how much the mean score falls short of {best:g}."
    )
    needs = "The bound needs independent examples that the model was not built or tuned on."
    return [
        prose(f"{source.name}: {counted(source.rows, 'row')}.", *source.remarks()),
        prose(found, meaning, found.certificate and needs),
    ]


def _draw(ax: Any, keys: HostArray, losses: HostArray, found: "jb.selection.Threshold") -> None:
    if losses.ndim == 2:
        x, y, chosen, label = keys + 1, losses.mean(1), found.threshold + 1, "column"
    else:
        counts, step = np.arange(1, len(keys) + 1), 1 + len(keys) // _MOST_PLOTTED
        means = losses[np.argsort(-keys, kind="stable")].cumsum() / counts
        x, y, chosen, label = counts[::step] / len(keys), means[::step], found.coverage, "coverage"
    jb.plot.bounds(x, {"measured": y}, ax=ax)
    if found.certificate:
        ax.axvline(chosen, color="C3", label="certified")
    ax.set(xlabel=label, ylabel="risk")
    ax.legend(fontsize="small")
