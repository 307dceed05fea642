"""Reads the arguments of `rank`: an array, a dict of columns or a DataFrame."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.device_arrays import stays_on_device
from jaxbounds._inputs.domains import NOT_NAN
from jaxbounds._inputs.violations import find_violation
from jaxbounds._tables.direction import require_direction
from jaxbounds._tables.frames import FrameTable, validate_array
from jaxbounds._tables.reshape import Results, join_values
from jaxbounds._tables.schema import read_values
from jaxbounds._tables.table import Options

Missing = Literal["error", "skip", "worst"]


def read_results(
    results: Any,
    model: Any,
    id: Any,
    columns: Any,
    missing: Missing,
    limits: tuple[float, float],
    scores: bool | None,
) -> Results:
    """Returns `results` as models by examples."""
    checks.check_choice("missing", missing, get_args(Missing))
    options = Options(None, None, [], missing, limits, scores)
    if not isinstance(results, Mapping) and not hasattr(results, "columns"):
        if model is not None or columns is not None:
            raise ValueError("model= and columns= need a DataFrame or a dict of columns")
        if not stays_on_device(results) or find_violation(results, NOT_NAN, ())[0] is not None:
            results = validate_array("results", results, options)
            if missing == "worst":
                results = np.where(np.isnan(results), options.worst, results)
        return Results(None, results, None if id is False else id, as_worst=missing == "worst")

    table = FrameTable("results", results)

    def list_names(labels: Any) -> list[str]:
        is_list = (
            np.iterable(labels) and str(labels) not in table.names and not isinstance(labels, str)
        )
        names = [] if labels is False else list(map(str, labels if is_list else [labels]))
        if unknown := [name for name in names if not table.matches(name)]:
            raise table.error(f"it has no column {unknown[0]!r:.80}, only {table.listed()}")
        return names

    options = options._replace(
        model=None if model is None else ",".join(list_names(model)),
        id=None if id is None else list_names(id),
        columns=[] if columns is None else list_names(columns),
    )
    parts = [read_values(table, options)]
    found = join_values(parts, options)
    require_direction(parts, np.asarray(found.values), options)
    return found
