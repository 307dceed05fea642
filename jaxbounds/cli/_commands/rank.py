"""A leaderboard whose intervals, ranks and wins all hold together."""

from argparse import Namespace
from typing import Any

import numpy as np

import jaxbounds as jb
from jaxbounds.certificate import rounded_outward
from jaxbounds.cli._files.losses import read_losses, require_direction_flag
from jaxbounds.cli._report import Report, counted, prose
from jaxbounds.selection import Ranking
from jaxbounds.selection._rank import ranking_of

_MOST_PLOTTED = 60


def run(options: Namespace) -> Report:
    """Ranks the models as `selection.rank` does."""
    results, source, parts = read_losses(options)
    require_direction_flag(options, parts, np.asarray(results.values))
    ranking = ranking_of(results, options.delta, bool(options.scores), options.range)
    noun, size = "score" if options.scores else "loss", len(ranking.names)
    top = ranking.order[:2].tolist()
    lead = ranking.difference(*top) if results.paired and size > 1 else None
    models = ranking.records()
    text = [
        prose(f"{source.name}: {counted(size, 'model')}, by mean {noun}.", *source.remarks()),
        str(ranking),
        prose(
            _verdict(ranking),
            f"The expected {noun} of {models[0]['name']} less that of {models[1]['name']} is at "
            f"{'least' if options.scores else 'most'} {rounded_outward(lead)}."
            if lead
            else "",
            f"All intervals, ranks and wins hold together, at delta = {options.delta:g}. They need "
            "independent examples that no model was built or tuned on.",
        ),
    ]
    certificates = [ranking.certificates[i] for i in ranking.order]
    record = {
        "input": source.record(),
        "delta": options.delta,
        "delta_spent": dict(certificates[0][0].delta_spent),
        "paired": results.paired,
        "models": [x | {"certificates": y} for x, y in zip(models, certificates, strict=True)],
        "contenders": ranking.contenders,
        "more_examples": ranking.more_examples,
        "lead": lead,
    }

    def draw(ax: Any) -> None:
        shown = {x["name"]: y for x, y in zip(models[:_MOST_PLOTTED], certificates, strict=False)}
        ax.figure.set_size_inches(7, max(1.5 + len(shown) / 4, 3))
        title = f"All hold together, at δ = {options.delta:g}"
        jb.plot.certificates(shown, ax=ax).set(title=title, xlabel=f"expected {noun}")

    return Report(text, record, [x | {"beats": "; ".join(x["beats"])} for x in models], [draw])


def _verdict(ranking: Ranking) -> str:
    contenders, more = ranking.contenders, ranking.more_examples
    if ranking.beats.sum(1).max() == len(ranking.names) - 1:
        return f"The best is {contenders[0]}, which beats every other." * (len(ranking.names) > 1)
    verdict = f"Could still be the best: {', '.join(contenders)}."
    if more is None:
        return f"{verdict} The top two tie, so no number of examples is sure to settle it."
    if not more:
        return verdict
    needed = f"Roughly {counted(more, 'more example')} would settle the top two"
    return f"{verdict} {needed}, if their gap stayed as it is."
