"""What learning policies would have earned on a log."""

import dataclasses
from argparse import Namespace
from typing import Any

import jax
import numpy as np

import jaxbounds as jb
from jaxbounds._inputs.text import grid
from jaxbounds.cli._commands.simulate import HEADER, regret_cells, regret_row
from jaxbounds.cli._files.formats import read_table
from jaxbounds.cli._files.logs import read_log
from jaxbounds.cli._policies import read_policies
from jaxbounds.cli._report import Report, Row, counted, prose
from jaxbounds.cli._units import Units
from jaxbounds.offline import Replay


def run(options: Namespace) -> Report:
    """Gives every policy the same key."""
    rejects = options.method == "rejection"
    usual = ["ucb1", "exp3"] if rejects else ["weighted-ucb1", "weighted-exp3"]
    policies, table = read_policies(options.policies or [*usual, "uniform"]), read_table(options)
    log, arms, units = read_log(table, options, "--method rejection" if rejects else None)
    source, key = table.summary(), jax.random.key(options.seed)
    setting = {"method": options.method.replace("-", "_"), "num_runs": options.runs}
    results = {
        name: jb.offline.replay(key, policy, log, cap=options.cap, **setting)
        for name, policy in policies.items()
    }
    width, mean = units.high - units.low, f"mean_{units.noun}"
    results = {name: dataclasses.replace(x, regret=x.regret * width) for name, x in results.items()}

    rows = [_row(name, played, units) for name, played in results.items()]
    cells = [[*regret_cells(x), f"{x['rounds']:,.0f}", f"{x[mean]:.4g}"] for x in rows]
    title = f"{counted(len(log), 'row')}, {counted(len(arms), 'arm')}"
    text = [
        prose(f"{source.name}: {title}, {counted(options.runs, 'run')}.", *source.remarks()),
        grid((*HEADER, "rounds", f"mean {units.noun}"), cells),
        prose(
            "Regret is against the arm that does best on this log. The runs share the log, so "
            "their spread leaves out its noise. These are estimates, and not guarantees."
        ),
    ]
    record = {"input": source.record(), "arms": arms, "seed": options.seed, "policies": rows}

    def draw(ax: Any) -> None:
        jb.plot.regret(results, ax=ax).set(title=f"{title}: mean and middle 80%")

    return Report(text, setting | record, rows, [draw])


def _row(name: str, played: Replay, units: Units) -> Row:
    rounds, rewards = played.rounds[:, -1].mean(), played.rewards[:, -1].mean()
    mean = units.outcome(rewards / rounds) if rounds else np.nan
    return regret_row(name, played.regret) | {"rounds": rounds, f"mean_{units.noun}": mean}
