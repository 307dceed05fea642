"""The regret of policies on Bernoulli arms."""

from argparse import Namespace
from typing import Any

import jax
import numpy as np

import jaxbounds as jb
from jaxbounds._inputs.text import grid
from jaxbounds.cli._policies import read_policies
from jaxbounds.cli._report import Report, Row, counted, prose

HEADER = "policy", "regret", "standard error", "10% of runs below", "10% above"


def run(options: Namespace) -> Report:
    """Gives every policy the same key."""
    policies = read_policies(options.policies or ["ucb1", "thompson", "exp3"])
    arms = {"rewards": options.rewards} if options.rewards else {"losses": options.losses}
    key, env = jax.random.key(options.seed), jb.online.Bernoulli(**arms)
    sizes = {"horizon": options.horizon, "num_runs": options.runs}
    results = {name: jb.online.simulate(key, x, env, **sizes) for name, x in policies.items()}
    rows = [regret_row(name, runs.pseudo_regret) for name, runs in results.items()]
    title = (
        f"{counted(env.num_arms, 'arm')}, "
        f"{counted(options.runs, 'run')} of {counted(options.horizon, 'round')}"
    )
    text = [
        prose(f"{title}. Regret is the expected reward lost by not always playing the best arm."),
        grid(HEADER, list(map(regret_cells, rows))),
    ]

    def draw(ax: Any) -> None:
        jb.plot.regret(results, ax=ax).set(title=f"{title}: mean and middle 80%")

    return Report(text, arms | sizes | {"seed": options.seed, "policies": rows}, rows, [draw])


def regret_row(name: str, regrets: Any) -> Row:
    """Summarises the last record of `[runs, records]`."""
    final = jb.online.summarize(regrets[:, -1], quantiles=(0.1, 0.9))
    low, high = np.asarray(final.quantiles).tolist()
    row = {"name": name, "regret": float(final.mean), "standard_error": float(final.standard_error)}
    return row | {"quantile_10": low, "quantile_90": high}


def regret_cells(row: Row) -> list[str]:
    """Returns those under `HEADER`."""
    values = (row[key] for key in ("regret", "standard_error", "quantile_10", "quantile_90"))
    return [row["name"], *("" if np.isnan(x) else f"{x:,.1f}" for x in values)]
