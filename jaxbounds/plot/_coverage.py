"""How often audited bounds fail."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from jaxbounds.audit import Enumeration, Simulation
from jaxbounds.plot._axes import axes_for, draw_repeats, finished, named, plain

Audit = Enumeration | Simulation


def coverage(audits: Audit | Mapping[str, Audit], *, ax: Axes | None = None) -> Axes:
    """Draws failure probabilities against δ. A valid bound is never above the dashed line.

    Exact audits of a two-valued variable are curves over its distribution. Any others are points:
    the worst case of an exact audit, and a simulated estimate with its interval.

    Args:
        audits: A result of `audit.exact` or `audit.simulate`, or a dict of results by name.
        ax: Where to draw.

    Example:
        >>> audit = jb.audit.exact(jb.concentration.kl_upper, n=20, delta=0.05)
        >>> jb.plot.coverage({"kl": audit}).get_ylabel()
        'probability of failure'
    """
    results = named("audits", audits) if isinstance(audits, Mapping) else {None: audits}
    if strays := [x for x in results.values() if not isinstance(x, Audit)]:
        raise ValueError(f"audits must come from jaxbounds.audit, but one is {strays[0]!r:.80}")
    ax = axes_for(ax)
    curves = {name: x for name, x in results.items() if isinstance(x, Enumeration) and _is_curve(x)}
    if len(curves) == len(results):
        for name, curve in curves.items():
            order = curve.probs[:, 1].argsort()
            draw_repeats(ax, curve.probs[order, 1], curve.failures[order], name, None, linewidth=1)
        ax.set(xlabel="true probability of the second value")
    else:
        for place, x in enumerate(results.values()):
            if isinstance(x, Simulation):
                ax.vlines(place, *x.interval, "C0")
            ax.plot(place, x.failure, "o", color="C3" if x.violated else "C0")
        ax.set_xticks(np.arange(len(results)), ["" if x is None else plain(x) for x in results])
        ax.set(xlabel="bound", xlim=(-0.5, len(results) - 0.5))
    for delta in {float(x.delta) for x in results.values()}:
        ax.axhline(delta, color="k", linestyle="--", linewidth=1, label=f"δ = {delta:g}")
    ax.set_ylim(bottom=0)
    return finished(ax, ylabel="probability of failure")


def _is_curve(audit: Enumeration) -> bool:
    return audit.probs.shape[1] == 2 and len(audit.probs) > 1
