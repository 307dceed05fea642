"""Rejects values that look like scores if the caller has not said whether higher is better."""

import re

import numpy as np

from jaxbounds._numerics.floats import HostArray
from jaxbounds._tables.reshape import Part
from jaxbounds._tables.table import Options

_SCORE = re.compile(
    r"(?i)(?<![a-z])(acc(uracy)?|correct|f1|match|pass(ed)?|reward|scores?|success|wins?)(?![a-z])"
)
_LOSS = re.compile(r"(?i)(?<![a-z])(loss(es)?|err(ors?)?|wrong|risk|cost)(?![a-z])")
_MAX_PLAUSIBLE_LOSS = 0.6  # as a fraction of the range, for the best model


def require_direction(parts: list[Part], values: HostArray, options: Options) -> None:
    """Raises if `options.scores` is None and the format, names or `values` suggest scores."""
    if options.scores is not None:
        return
    names, (low, high) = [name for part in parts for name in part.names], options.range
    losses = [name for name in names if _LOSS.search(name)]
    scores = [name for name in names if _SCORE.search(name) and name not in losses]
    scores += [part.names[0] for part in parts if part.are_scores]
    minimum = np.nanmean(values, -1).min()
    if scores or (minimum > low + _MAX_PLAUSIBLE_LOSS * (high - low) and not losses):
        evidence = repr(scores[0]) if scores else f"a mean of {minimum:.3g} or more for every model"
        as_losses = "--losses" if options.is_command else "scores=False"
        raise ValueError(
            f"{evidence} looks like a score, but values are losses by default: pass "
            f"{options.format('scores')} if higher is better, or {as_losses} if lower is"
        )
