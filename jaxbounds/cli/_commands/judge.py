"""An interval for a true score, from a cheap judge on every row and labels on a few."""

from argparse import Namespace
from typing import Any

import numpy as np

import jaxbounds as jb
from jaxbounds.cli._files.losses import read_beside
from jaxbounds.cli._report import Report, counted, prose


def run(options: Namespace) -> Report:
    """Takes a row with an empty label for one that was only judged."""
    options.columns = [options.label]
    judged, part, source = read_beside(options, "judge", bounded=True)
    key, labels = np.array([0, options.seed], np.uint32), part.values[0]
    setting = {"delta": options.delta, "weight": options.weight}
    found = jb.selection.certify_judged(key, judged, labels, range=options.range, **setting)

    row = {name: getattr(found, name) for name in ("estimate", "lower", "upper", "width_ratio")}
    sizes = f"{counted(len(judged), 'judged row')}, {found.certificates[0].n:,} of them labelled"
    text = [
        prose(f"{source.name}: {sizes}.", *source.remarks()),
        prose(
            f"The judge's mean is {judged.mean():.4g}, and the corrected one {found.estimate:.4g}.",
            found,
            "The judge does not pay: next time, fix a lower --weight." * (found.width_ratio > 1),
            "The interval needs independent rows, of which those to label were picked at random.",
        ),
    ]
    record = {"input": source.record(), **setting, "seed": options.seed, **row}

    def draw(ax: Any) -> None:
        name = options.label
        jb.plot.certificates({name: found.certificates}, measured={name: found.estimate}, ax=ax)
        ax.set(title=f"With a judge, at δ = {options.delta:g}", xlabel="expected true score")

    return Report(text, record | {"certificates": found.certificates}, [row], [draw])
