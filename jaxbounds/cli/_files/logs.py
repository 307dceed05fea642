"""A log of actions, their rewards or costs, and propensities."""

from argparse import Namespace
from typing import NamedTuple

import numpy as np

import jaxbounds as jb
from jaxbounds._inputs.text import format_name_list
from jaxbounds._numerics.floats import HostArray
from jaxbounds._runtime import memory
from jaxbounds._tables.summary_rows import reject_summary_rows
from jaxbounds.cli._files.labels import read_labels
from jaxbounds.cli._files.numbers import parse, read_numbers
from jaxbounds.cli._files.table import Table
from jaxbounds.cli._report import spelt
from jaxbounds.cli._units import Units
from jaxbounds.offline._assumptions import check_uniform_counts
from jaxbounds.offline._log import is_uniform

_USUAL_NAMES = {
    "action": ("action", "actions", "arm", "item_id"),
    "arm": ("arm", "action", "variant", "variation", "group"),
    "reward": ("reward", "rewards", "click"),
    "propensity": ("propensity", "propensities", "propensity_score", "pscore"),
    "cost": ("cost", "costs"),
}
_LAST_RESORTS = {"propensity": ["probability"], "reward": ["converted", "conversion", "outcome"]}
_ENOUGH_TO_COUNT_ARMS = 10  # rows of the rarest


def read_log(
    table: Table, options: Namespace, uniform_for: str | None = None
) -> tuple["jb.offline.Log", list[str | None], Units]:
    """Returns the log, each arm's name and the units. `uniform_for` is what needs it uniform."""
    columns, units = _columns(table, options, "action", *["propensity"] * (not options.uniform))
    arms, actions = _arms(table, columns[0], options.num_arms)
    rewards = units.rewards(_outcomes(table, columns[1], units))
    if options.uniform:
        chances = _uniform(table, actions, len(arms), inferred=options.num_arms is None)
    else:
        chances = read_numbers(table, columns[2])
        problem = "{} is no propensity, which is above 0 and at most 1"
        table.refuse(columns[2], (chances <= 0) | (chances > 1), problem)
        problem = f"{{}} is not 1/{len(arms)}, as {uniform_for} needs: see --num-arms"
        table.refuse(columns[2], bool(uniform_for) & ~is_uniform(chances, len(arms)), problem)
    log = jb.offline.Log(
        actions=actions,
        rewards=rewards,
        propensities=chances,
        num_arms=len(arms),
        propensity_error=options.propensity_error,
    )
    return log, arms, units


class Trial(NamedTuple):
    """An experiment's rows in file order. `arms` are sorted, and `noun` is "reward" or "cost"."""

    arms: list[str]
    is_second: HostArray
    outcomes: HostArray
    outcome_column: str
    noun: str


def read_trial(table: Table, options: Namespace) -> Trial:
    """Reads the arm and the outcome of each row."""
    (arm, outcome), units = _columns(table, options, "arm")
    labels, codes = read_labels(table, arm)
    if len(arms := sorted(set(labels), key=lambda x: (isinstance(x, str), x))) > 2:
        rarest = np.bincount(codes).argmin()
        raise table.error(
            f"an A/B test needs two arms, but it has {len(arms):,}: "
            f"{format_name_list([*map(spelt, arms)])}. "
            f"The rarest is first in row {table.rows[(codes == rarest).argmax()]}"
        )
    is_second = np.array([label != arms[0] for label in labels])[codes]
    outcomes = _outcomes(table, outcome, units)
    return Trial([*map(spelt, arms)], is_second, outcomes, table.names[outcome], units.noun)


def _columns(table: Table, options: Namespace, arm: str, *others: str) -> tuple[list[int], Units]:
    """Finds those of the arm, the reward or cost, and any other roles."""
    rewarded = options.reward or _usual(table, "reward") or not _usual(table, "cost")
    units = Units("reward" if rewarded and not options.cost else "cost", *options.range)
    roles = [arm, units.noun, *others]
    columns = [_column(table, role, i, getattr(options, role)) for i, role in enumerate(roles)]
    read = (f"{table.names[i]} as the {role}" for role, i in zip(roles, columns, strict=True))
    table.notes.append(f"Read {', '.join(read)}.")
    reject_summary_rows(table, columns[1:])
    return columns, units


def _outcomes(table: Table, column: int, units: Units) -> HostArray:
    advice = f": say what a {units.noun} can be, with --range LOW HIGH"
    return read_numbers(table, column, (units.low, units.high), advice)


def _usual(table: Table, role: str) -> list[int]:
    return [i for name in _USUAL_NAMES[role] for i in table.matches(name)]


def _column(table: Table, role: str, place: int, given: str | None) -> int:
    if given is not None:
        return table.use(given, f"--{role}")
    found = _usual(table, role) or [
        i for x in _LAST_RESORTS.get(role, ()) for i in table.matches(x)
    ]
    # In a wider file without a header, the third column is more likely a feature.
    if table.titles is None and place < len(table.names) and (place < 2 or len(table.names) == 3):
        found = [place]
    if len(found) != 1:
        other = ["", " or --cost", ", or say --uniform if all arms had the same chance"][place]
        problem = f"name the column of the {role} with --{role}{other}"
        raise table.error(f"{problem}; it could be {table.listed(found)}")
    return table.use(table.names[found[0]], f"--{role}")


def _arms(table: Table, column: int, num_arms: int | None) -> tuple[list[str | None], HostArray]:
    """Sorts the actions that occur. With `num_arms`, numbers that fit it stay as they are."""
    labels, codes = read_labels(table, column)
    words = np.array([isinstance(label, str) for label in labels])
    odd = words if 2 * words[codes].sum() < len(codes) else np.zeros_like(words)
    odd |= [not isinstance(label, str) and label % 1 != 0 for label in labels]
    table.refuse(column, odd[codes], "{} is no arm: those are whole numbers, or names")
    arms, first = sorted(set(labels), key=lambda x: (isinstance(x, str), x)), table.origin == "vw"
    if num_arms is None:
        table.notes.append(f"The arms are the {len(arms):,} that occur; --num-arms adds others.")
    elif num_arms < len(arms):
        raise table.error(f"--num-arms is {num_arms:,}, but it has {len(arms):,} different actions")
    else:
        memory.require(f"{num_arms:,} arms", "reduce --num-arms", host=200 * num_arms)
        if all(not isinstance(arm, str) and 0 <= arm - first < num_arms for arm in arms):
            arms = list(map(float, range(first, first + num_arms)))
    places = {arm: place for place, arm in enumerate(arms)}
    names = [*map(spelt, arms), *[None] * ((num_arms or 0) - len(arms))]
    return names, np.array([places[label] for label in labels])[codes]


def _uniform(table: Table, actions: HostArray, num_arms: int, inferred: bool) -> HostArray:
    for column in _usual(table, "propensity") + [2] * (table.origin == "vw"):
        if not is_uniform(parse(table, table.columns[column]), num_arms).all():
            raise table.error(f"--uniform means 1/{num_arms}, which {table.names[column]!r} is not")
    if inferred and np.bincount(actions).min() < _ENOUGH_TO_COUNT_ARMS:
        raise table.error("some arms are so rare that others may have no row: give --num-arms")
    check_uniform_counts(actions, num_arms, "--uniform")
    return np.full(len(actions), 1 / num_arms)
