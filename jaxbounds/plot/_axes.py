"""What the plots share: their axes, safe names, and a line with a band."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import PROBABILITY
from jaxbounds._inputs.text import printable
from jaxbounds._numerics.floats import HostArray, Numeric

BAND = (0.1, 0.9)
_LONGEST_NAME = 48


def axes_for(ax: Axes | None) -> Axes:
    """Returns those given, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot  # it picks a window system, which given axes do not need

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise ValueError(f"ax must be matplotlib axes, but is a {type(ax).__name__}")
    return ax


def plain(name: object) -> str:
    """Escapes a name. Dollars would start mathtext, and a legend hides a leading underscore."""
    text = printable(name)
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME // 2]}…{text[1 - _LONGEST_NAME // 2 :]}"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def named(argument: str, values: Any) -> dict[Any, Any]:
    """Raises unless it maps one or more names to values."""
    if not isinstance(values, Mapping) or not values:
        raise ValueError(f"{argument} must be a dict of one or more by name, but is {values!r:.80}")
    return dict(values)


def draw_repeats(
    ax: Axes,
    x: Numeric,
    values: Numeric,
    name: object,
    band: Sequence[float] | str | None,
    **style: Any,
) -> Any:
    """Draws a curve `[x]`, or the mean of `[repeats, x]` and a band. Returns the colour."""
    rows = np.atleast_2d(np.asarray(values, float))
    if rows.ndim != 2 or rows.shape[1:] != np.shape(x):
        raise ValueError(
            f"{printable(name)} must have a value for each of {np.size(x)} points on its last "
            f"axis, but has shape {np.shape(values)}"
        )
    (line,) = ax.plot(x, rows.mean(0), label=None if name is None else plain(name), **style)
    if band is not None and len(rows) > 1:
        ax.fill_between(x, *_edges(rows, band), color=line.get_color(), alpha=0.2, linewidth=0)
    return line.get_color()


def _edges(rows: HostArray, band: Sequence[float] | str) -> HostArray:
    """Returns the lower and the upper edge of a band."""
    if isinstance(band, str) and band == "standard_error":
        return rows.mean(0) + np.outer([-1, 1], rows.std(0, ddof=1) / np.sqrt(len(rows)))
    if isinstance(band, str) or len(checks.vector("band", band, PROBABILITY)) != 2:
        raise ValueError(f"band must be two quantiles or 'standard_error', but is {band!r}")
    return np.quantile(rows, band, axis=0)


def finished(ax: Axes, **labels: Any) -> Axes:
    """Sets the labels, and a legend if anything is named."""
    ax.set(**labels)
    if ax.get_legend_handles_labels()[1]:
        ax.legend(fontsize="small")
    return ax
