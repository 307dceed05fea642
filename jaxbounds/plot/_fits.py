"""What a minimisation or a recursion found."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxbounds._inputs import checks
from jaxbounds._numerics.floats import Numeric
from jaxbounds.distributions import Categorical, read_distribution
from jaxbounds.optimize import History
from jaxbounds.pacbayes import RecursiveFit
from jaxbounds.plot._axes import axes_for, draw_repeats, finished, plain


def history(history: History | Numeric, *, name: str | None = None, ax: Axes | None = None) -> Axes:
    """Draws the objective at each step of a minimisation.

    Args:
        history: Such as `fit.history`.
        name: For the legend.
        ax: Where to draw.

    Example:
        >>> fit = jb.pacbayes.minimize([0.1, 0.2], n=1000, delta=0.05)
        >>> jb.plot.history(fit.history).get_xlabel()
        'step'
    """
    values = np.asarray(checks.as_real("history", history))
    if values.ndim != 1:
        raise ValueError(f"history must be of one minimisation, but has shape {values.shape}")
    ax = axes_for(ax)
    draw_repeats(ax, np.arange(len(values)), values, name, None, marker="." * (len(values) < 30))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return finished(ax, xlabel="step", ylabel="objective")


def posterior(
    posterior: Categorical | Numeric,
    *,
    names: Sequence[str] | None = None,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draws the heaviest weights as bars, and the sum of all others as one more.

    Args:
        posterior: A `Categorical`, or probabilities `[M]`.
        names: Of the M hypotheses. By default, their numbers.
        top: How many get a bar of their own.
        ax: Where to draw.

    Example:
        >>> ax = jb.plot.posterior([0.1, 0.7, 0.2], names=["a", "b", "c"], top=1)
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['b', '2 others']
    """
    given: Any = posterior.logits if isinstance(posterior, Categorical) else posterior
    probs = np.asarray(read_distribution("posterior", posterior, np.size(given), "weights").probs)
    labels = range(len(probs)) if names is None else list(names)
    if len(labels) != len(probs):
        raise ValueError(f"names must name the {len(probs):,} hypotheses, but has {len(labels):,}")
    top = checks.whole_number("top", top, 1)
    heavy, rest = np.split(np.argsort(-probs, kind="stable"), [top + (len(probs) == top + 1)])
    ax = axes_for(ax)
    ax.barh(np.arange(len(heavy)), probs[heavy], color="C0")
    ticks = [plain(labels[i]) for i in heavy]
    if rest.size:
        ax.barh(len(heavy), probs[rest].sum(dtype=float), color="0.7")
        ticks.append(f"{rest.size:,} others")
    ax.set_yticks(np.arange(len(ticks)), ticks)
    return finished(ax, xlabel="weight", ylim=(len(ticks) - 0.4, -0.6))


def stages(fit: RecursiveFit[Any], *, ax: Axes | None = None) -> Axes:
    """Draws the bound and the measured risk at each stage of Recursive PAC-Bayes.

    Args:
        fit: From `pacbayes.recursive` or `neural.recursive`.
        ax: Where to draw.

    Example:
        >>> losses = jnp.arange(500) % 10 < jnp.c_[1:3]
        >>> fit = jb.pacbayes.recursive(jax.random.key(0), losses, num_stages=2, delta=0.05)
        >>> jb.plot.stages(fit).get_xticks().tolist()
        [1, 2]
    """
    if not isinstance(fit, RecursiveFit):
        raise ValueError(f"fit must come from recursive, but is a {type(fit).__name__}")
    ax, numbers = axes_for(ax), np.arange(1, len(fit.stages) + 1)
    ax.plot(numbers, [x.bound for x in fit.stages], "v-", color="C3", label="bound")
    ax.plot(numbers, [x.empirical_risk for x in fit.stages], "o-", color="C0", label="measured")
    return finished(ax, xticks=numbers, xlabel="stage", ylabel="Gibbs risk")
