"""Bounds for every model in a table, and for the best mixture of them."""

import dataclasses
import math
from argparse import Namespace
from typing import Any

import numpy as np

import jaxbounds as jb
from jaxbounds._inputs.text import grid
from jaxbounds.certificate import Certificate, rounded_outward
from jaxbounds.cli._files.losses import read_losses, require_direction_flag
from jaxbounds.cli._report import Report, counted, prose
from jaxbounds.pacbayes._averages import probabilities
from jaxbounds.selection import Selection

_MOST_PLOTTED = 15


def run(options: Namespace) -> Report:
    """Shares δ between the models and a mixture of them, by the sizes and the flags alone."""
    results, source, parts = read_losses(options)
    require_direction_flag(options, parts, np.asarray(results.values))
    limits, method = options.range, options.method.replace("-", "_")
    names, values, mask = results.names, results.values, results.mask
    n = values.shape[1] if results.groups is None else int(results.groups.max()) + 1
    if method == "binomial" and results.groups is not None:
        raise ValueError("--method binomial cannot take the averages of rows that share an ID")

    size, noun = len(names), "score" if options.scores else "loss"
    # These are never looser than kl, so PAC-Bayes-kl cannot beat them among 2√n models or fewer.
    mixes = size > 1 and (method not in ("gaffke", "binomial") or size**2 > 4 * n)
    mixes &= mask is None  # it needs one n for all
    share = options.delta / (1 + mixes)
    spent = {"models": share} | ({"posterior": share * mixes} if size > 1 else {})
    selection = jb.selection.certify(
        values,
        delta=share,
        range=limits,
        method=method,
        side="lower" if options.scores else "upper",
        groups=results.groups,
        mask=mask,
    )

    def among_all(certificate: Certificate, subject: str) -> Certificate:
        quantity = f"expected {noun} of {subject}"
        return dataclasses.replace(
            results.noted(certificate), delta=options.delta, delta_spent=spent, quantity=quantity
        )

    certificates = list(map(among_all, selection.certificates, names))
    weights, mixture = (np.arange(size) == selection.best).astype(float), None
    if mixes:
        weights, mixture = _best_mixture(selection, share)
    elif size > 1:
        mixture = selection.certificate
        mixture = dataclasses.replace(mixture, terms={**mixture.terms, "kl": math.log(size)})
    mixture = mixture and among_all(mixture, "a model drawn by these weights for each example")

    rows = [
        {"name": name, "mean": mean, "bound": certificate.value, "weight": weight}
        for name, mean, certificate, weight in zip(
            names, selection.risks, certificates, weights, strict=True
        )
    ]
    sizes, best = [x.n for x in certificates], selection.best
    uneven = min(sizes) < max(sizes)
    order = np.argsort(-selection.bounds if options.scores else selection.bounds, kind="stable")
    # A narrow range far from 0 needs more digits.
    digits = 3 + len(str(int(max(map(abs, limits)) / (limits[1] - limits[0]))))
    shown = [
        (
            names[i],
            f"{rows[i]['mean']:.{digits}g}",
            rounded_outward(certificates[i]),
            f"{weights[i]:.3f}",
            *[f"{sizes[i]:,}"] * uneven,
        )
        for i in order
    ]
    examples = f"{min(sizes):,} to " * uneven + counted(max(sizes), "example")
    header = "model", f"mean {noun}", "at least" if options.scores else "at most", "weight"
    models = [row | {"n": count} for row, count in zip(rows, sizes, strict=True)]
    text = [
        prose(f"{source.name}: {examples}, {counted(size, 'model')}.", *source.remarks()),
        grid((*header, *["n"] * uneven), shown),
        prose(f"Best model: {names[best]}.", certificates[best]),
        prose("Optimised posterior:", mixture) if mixes else "",
        prose(_split(options.delta, share, size, mask is None)),
    ]
    record = {
        "input": source.record(),
        "delta": options.delta,
        "delta_spent": spent,
        "models": models,
        "best": {"name": names[best], "certificate": certificates[best]},
        "posterior": mixture and {"certificate": mixture},
    }

    def draw(ax: Any) -> None:
        leaders = {names[i]: certificates[i] for i in order[:_MOST_PLOTTED]}
        leaders |= {" (posterior)": mixture} if mixes and mixture else {}
        title = f"All hold together, at δ = {options.delta:g}"
        jb.plot.certificates(leaders, ax=ax).set(title=title, xlabel=f"expected {noun}")

    return Report(text, record, models if uneven else rows, [draw])


def _best_mixture(selection: Selection, delta: float) -> tuple[Any, Certificate]:
    plan = selection._plan
    means, (low, high) = plan.table.means(plan.inequality.toward), plan.table.range
    upper = plan.inequality.side == "upper"
    setting: dict[str, Any] = {"n": plan.table.n, "delta": delta}
    losses = (means - low if upper else high - means) / (high - low)
    weights = probabilities(jb.pacbayes.optimal_posterior(np.clip(losses, 0, 1), **setting)).value
    bound = jb.pacbayes.kl_upper if upper else jb.pacbayes.kl_lower
    return weights, jb.pacbayes.certify(weights, means, bound=bound, range=(low, high), **setting)


def _split(delta: float, share: float, size: int, complete: bool) -> str:
    split = f"All of delta = {delta:g} went to the one model."
    if size > 1 and share == delta:
        split = (
            f"All of these bounds hold together, and the {size:,} models share delta = {delta:g} "
            "equally."
        ) + " No mixture of so few could beat the best, which has all the weight." * complete
    elif size > 1:
        split = (
            f"All of these bounds hold together. Of delta = {delta:g}, the {size:,} models share "
            f"{share:g} equally and the posterior takes {share:g}."
        )
    return f"{split} The bounds need independent examples that no model was built or tuned on."
