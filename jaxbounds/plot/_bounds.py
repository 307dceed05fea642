"""Bounds compared, as curves or as certificates side by side."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from jaxbounds._numerics.floats import Numeric
from jaxbounds.certificate import Certificate, rounded_outward
from jaxbounds.plot._axes import BAND, axes_for, draw_repeats, finished, named, plain


def bounds(
    x: Numeric,
    curves: Mapping[str, Numeric],
    *,
    band: tuple[float, float] | None = BAND,
    ax: Axes | None = None,
) -> Axes:
    """Draws bounds against a setting that varies, such as n or the sample mean.

    Args:
        x: The setting, `[points]`.
        curves: Each bound by name, `[points]`. For `[repeats, points]`, the mean is drawn.
        band: The quantiles of the repeats to shade between, or None.
        ax: Where to draw.

    Example:
        >>> n = jnp.arange(10, 1000)
        >>> curves = {"kl": jb.concentration.kl_upper(0.1, n=n, delta=0.05)}
        >>> len(jb.plot.bounds(n, curves).lines)
        1
    """
    curves, ax = named("curves", curves), axes_for(ax)
    for name, values in curves.items():
        draw_repeats(ax, x, values, name, band)
    return finished(ax, ylabel="bound")


def certificates(
    certificates: Mapping[str, Certificate | tuple[Certificate, Certificate]],
    *,
    measured: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draws a row for each certificate, with a line from what was measured to what is certified.

    Args:
        certificates: By name, as in `Comparison.certificates`. A pair is an interval's two ends.
        measured: Values to mark, by the same names. By default, each one's empirical risk.
        ax: Where to draw.

    Example:
        >>> fits = {n: jb.pacbayes.certify([1], [0.1], n=n, delta=0.05) for n in (100, 1000)}
        >>> len(jb.plot.certificates(fits).get_yticks())
        2
    """
    rows = named("certificates", certificates)
    groups = [x if isinstance(x, tuple) and x else (x,) for x in rows.values()]
    ends = [x for group in groups for x in group]
    if strays := [x for x in ends if not isinstance(x, Certificate)]:
        raise ValueError(f"certificates must hold certificates, but holds {strays[0]!r:.80}")
    ax, places = axes_for(ax), np.repeat(np.arange(len(rows)), list(map(len, groups)))
    values = np.array([x.value for x in ends])
    marks = np.array([x.terms.get("empirical_risk", np.nan) for x in ends])
    if measured is not None:
        marks = np.array([measured.get(name, np.nan) for name in rows], float)[places]
    ax.hlines(places, marks, values, "0.8", linewidth=3)
    if not np.isnan(marks).all():
        ax.plot(marks, places, "o", color="C0", label="measured")
    for side, marker, relation in ("upper", "<", "at most"), ("lower", ">", "at least"):
        if (shown := np.array([x.side == side for x in ends])).any():
            ax.plot(values[shown], places[shown], marker, color="C3", label=f"certified {relation}")
    for place, x in zip(places, ends, strict=True):
        offset, align = (7, "left") if x.side == "upper" else (-7, "right")
        style = {"textcoords": "offset points", "ha": align, "va": "center", "fontsize": "small"}
        ax.annotate(rounded_outward(x), (x.value, place), (offset, 0), **style)  # type: ignore[arg-type]
    ax.set_yticks(np.arange(len(rows)), list(map(plain, rows)))
    ax.margins(x=0.25)
    ax.set(ylim=(1.15 * len(rows) - 0.3, -0.6), xlabel="risk")  # with room for the legend
    ax.legend(loc="lower center", ncols=3, fontsize="small", columnspacing=1, handletextpad=0)
    return ax
