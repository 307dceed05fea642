"""An interval for the value of one fixed policy, or its certified gain, from a log."""

import dataclasses
from argparse import Namespace
from typing import Any

import numpy as np

import jaxbounds as jb
from jaxbounds._inputs.text import format_name_list, grid
from jaxbounds.certificate import Certificate, rounded_outward
from jaxbounds.cli._files.formats import read_table
from jaxbounds.cli._files.logs import read_log
from jaxbounds.cli._files.numbers import read_numbers
from jaxbounds.cli._files.table import Table
from jaxbounds.cli._report import Report, counted, prose
from jaxbounds.cli._units import Units
from jaxbounds.offline._improvement import SHIP
from jaxbounds.offline._log import get_metadata, get_propensity_range
from jaxbounds.offline._rounding import EXACT, describe_rounding
from jaxbounds.offline._weights import exceed, read_target


def run(options: Namespace) -> Report:
    """Spends half of δ on each end of the value, or all of it on the gain."""
    if options.gain and options.cap:
        raise ValueError("--cap is for the estimates of a value, and --gain takes none")
    table = read_table(options)
    log, arms, units = read_log(table, options)
    name, target = _target(table, options, arms)
    source = table.summary()
    target["logging"] = "uniform" if options.uniform else "iid" if options.iid else "adaptive"
    target |= {"delta": options.delta, "max_weight": options.max_weight}
    _refuse_heavy_rows(table, log, target)
    if options.gain:
        report = _gain(name, jb.offline.improvement(log, **target), units)
    else:
        value = jb.offline.evaluate(log, cap=options.cap, **target)
        rounding = EXACT if options.uniform else get_metadata(log).rounding
        report = _value(name, value, units, describe_rounding(rounding))

    sizes = f"{counted(len(log), 'row')}, {counted(len(arms), 'arm')}"
    mean = f"mean {units.noun} {units.outcome(log.rewards.mean()):.4g}"
    needs = [
        "true propensities",
        "independent rows" if options.uniform or options.iid else "rows in time order",
    ]
    needs += ["a true --max-weight"] * bool(options.max_weight)
    text = [prose(f"{source.name}: {sizes}, {mean}.", *source.remarks()), *report.text]
    text[-1] += "\n" + prose(
        f"This needs {', '.join(needs)}, and a policy that was chosen without this log."
    )
    record = {"input": source.record(), "arms": arms, **report.record, "outcome": units.noun}
    return dataclasses.replace(report, text=text, record=record)


def _refuse_heavy_rows(table: Table, log: "jb.offline.Log", target: dict[str, Any]) -> None:
    """Names the file's own row, where the library would count from 0."""
    if limit := target["max_weight"]:
        chances = read_target(log, target.get("target_probs"), target.get("logged_probs"))
        if (heavy := exceed(weights := chances.values / get_propensity_range(log)[1], limit)).any():
            row, weight = table.rows[heavy.argmax()], weights[heavy.argmax()]
            raise table.error(f"row {row} has weight {weight:.6g}, above --max-weight {limit:g}")


def _gain(name: str, certificate: Certificate, units: Units) -> Report:
    gain = units.gain(certificate)
    estimate = (certificate.terms["ips"] - certificate.terms["logger_mean"]) * gain.range[1]
    row = {"target": name, "gain": gain.value, "estimate": estimate, "ship": SHIP in gain.note}

    def draw(ax: Any) -> None:
        jb.plot.certificates({name: gain}, measured={name: estimate}, ax=ax)
        ax.axvline(0, color="0.6", linewidth=1)
        ax.set(title=f"At δ = {gain.delta:g}", xlabel=gain.quantity)

    text = prose(f"The {gain.quantity} is estimated at {estimate:.4g} for {name!r}.", gain)
    return Report([text], row | {"certificate": gain}, [row], [draw])


def _value(name: str, value: "jb.offline.Evaluation", units: Units, rounding_note: str) -> Report:
    certificates = units.interval(*value.certificates)
    ips, snips = units.outcome(value.ips), units.outcome(value.snips)
    lower, upper = (dataclasses.replace(x, note="") for x in certificates)
    row = {"target": name, "lower": lower.value, "upper": upper.value, "ips": ips, "snips": snips}
    row["effective_sample_size"] = value.effective_sample_size
    cells = [name, rounded_outward(lower), rounded_outward(upper)]
    cells += [f"{ips:.4g}", f"{snips:.4g}", f"{value.effective_sample_size:,.0f}"]
    text = [
        grid(("policy", "at least", "at most", "IPS", "SNIPS", "effective rows"), [cells]),
        prose(lower, upper, f"Both hold together, at half of delta = {lower.delta:g} each."),
    ]
    if rounding_note:
        text[-1] += "\n" + prose(rounding_note)

    def draw(ax: Any) -> None:
        ends = {"lower end": lower, "upper end": upper}
        jb.plot.certificates(ends, measured=dict.fromkeys(ends, ips), ax=ax)
        ax.set(title=f"The policy's value, at δ = {lower.delta:g}", xlabel=f"mean {units.noun}")

    return Report(text, row | {"certificates": certificates}, [row], [draw])


def _target(table: Table, options: Namespace, arms: list[str | None]) -> tuple[str, dict[str, Any]]:
    """Returns the policy's name, and its argument for `offline.evaluate`."""
    if options.target_column is not None:
        column = table.use(options.target_column, "--target-column")
        return table.names[column], {"logged_probs": read_numbers(table, column, (0, 1))}
    if options.target_arm is not None:
        probs = np.array([arm == options.target_arm.strip() for arm in arms], float)
        if not probs.any():
            known = format_name_list(list(filter(None, arms)))
            raise ValueError(f"--target-arm must be one of {known}, but is {options.target_arm!r}")
        return f"always {options.target_arm}", {"target_probs": probs}
    if (probs := options.target_probs) is None:
        return "uniform", {"target_probs": np.full(len(arms), 1 / len(arms))}
    if len(probs) != len(arms):
        raise ValueError(
            f"--target-probs must have one for each of {len(arms):,} arms, but has {len(probs)}"
        )
    return "as given", {"target_probs": probs}
