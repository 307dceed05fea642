"""Regret over the rounds of a simulation, or the rows of a replay."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds.offline import Replay
from jaxbounds.online import Runs
from jaxbounds.online._results import place_in_sweep
from jaxbounds.plot._axes import BAND, axes_for, draw_repeats, finished, named


def regret(
    runs: Runs | Replay | Mapping[str, Runs | Replay],
    *,
    names: Sequence[str] | None = None,
    env: int | str | None = None,
    bounds: Mapping[str, Numeric] | None = None,
    band: tuple[float, float] | Literal["standard_error"] | None = BAND,
    ax: Axes | None = None,
) -> Axes:
    """Draws each policy's mean regret, with a band over its runs. Pseudo-regret is preferred.

    Args:
        runs: The result of `simulate`, `sweep` or `replay`, or a dict of results by name.
        names: Of the policies in one result. By default, those that a sweep was given.
        env: Which environment of a sweep to show, if it has several: its name or its place.
        bounds: Dashed curves by name, with a value for each record. One that is named like a
            policy takes its colour.
        band: The quantiles of the runs to shade between, "standard_error" for one of those on
            either side of the mean, or None.
        ax: Where to draw.

    Example:
        >>> key, env = jax.random.key(0), jb.online.Bernoulli(rewards=[0.5, 0.2])
        >>> runs = jb.online.simulate(key, jb.online.UCB1(), env, horizon=1000, num_runs=50)
        >>> bound = jb.online.regret.ucb1_upper(env.gaps, horizon=runs.rounds)
        >>> jb.plot.regret({"UCB1": runs}, bounds={"UCB1": bound}).get_ylabel()
        'pseudo-regret'
    """
    results: dict[Any, Any] = named("runs", runs) if isinstance(runs, Mapping) else {None: runs}
    if strays := [x for x in results.values() if not isinstance(x, Runs | Replay)]:
        raise ValueError(f"runs must be of a simulation or a replay, but is {strays[0]!r:.80}")
    if isinstance(runs, Runs) and names is None:
        names = runs.policy_names
    pseudo = all(getattr(x, "pseudo_regret", None) is not None for x in results.values())
    curves = [
        (name, x.rows if isinstance(x, Replay) else x.rounds, values)
        for name, x in results.items()
        for values in _by_policy(x, x.pseudo_regret if pseudo else x.regret, env)
    ]
    if names is None:
        numbered = len(curves) > len(results)
        names = [f"{x[0] or 'policy'} {i}" if numbered else x[0] for i, x in enumerate(curves)]
    if len(names := list(names)) != len(curves):
        raise ValueError(f"names must name the {len(curves)} policies, but has {len(names)}")

    ax, colours = axes_for(ax), {}
    for name, (_, rounds, values) in zip(names, curves, strict=True):
        colours[name] = draw_repeats(ax, rounds, values, name, band)
    for name, values in (bounds or {}).items():
        label = f"bound for {name}" if name in colours else name
        draw_repeats(ax, rounds, values, label, None, linestyle="--", color=colours.get(name, "k"))
    replayed = isinstance(next(iter(results.values())), Replay)
    ax.locator_params(axis="x", nbins=5)
    measure = "pseudo-regret" if pseudo else "regret"
    return finished(ax, xlabel="row of the log" if replayed else "round", ylabel=measure)


def _by_policy(runs: Any, values: Any, env: int | str | None) -> list[HostArray]:
    """Returns `[runs, records]` for each policy."""
    if values is None:
        raise ValueError("runs must all have recorded regret, or all pseudo-regret")
    if (x := np.asarray(values)).ndim == 2 and env is None:
        return [x]
    if x.ndim != 4:
        raise ValueError(f"runs must be of one simulation, or a sweep with env, not {x.shape}")
    if env is None and x.shape[1] > 1:
        raise ValueError(f"env must pick one of the sweep's {x.shape[1]} environments")
    return list(x[:, place_in_sweep("env", 0 if env is None else env, runs.env_names, x.shape[1])])
