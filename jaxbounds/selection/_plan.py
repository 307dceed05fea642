"""Shares δ among the claims about a table of losses, and words their certificates."""

import dataclasses
import functools
import math
from typing import Any, get_args

import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import Axes, require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray, Numeric, Toward
from jaxbounds.certificate import Certificate
from jaxbounds.distributions import read_distribution
from jaxbounds.selection import _observations
from jaxbounds.selection._inequalities import Inequality, Method, Side
from jaxbounds.selection._table import Table

_SUBJECTS = {"upper": "risk", "lower": "mean score"}
_LOG_ERROR = 64 * math.ulp(1)  # of a normalised logarithm, relative to 1 + its size


@dataclasses.dataclass(frozen=True)
class Plan:
    """The data, and the claims to be made of them.

    Attributes:
        table: The losses.
        delta: The total failure probability.
        inequality: That of every claim.
        log_prior: The logarithm of each model's share, if the shares are not equal.
        paired: Whether half of the table's delta is kept for the differences.
        subgroup: The label of these examples, if they are a subgroup.
        num_subgroups: How many subgroups share delta.
        whole_groups: Whether a pair compares each model's own mean on a group that both have, since
            the examples within a group do not correspond.
    """

    table: Table
    delta: float
    inequality: Inequality
    log_prior: HostArray | None = None
    paired: bool = False
    subgroup: str | None = None
    num_subgroups: int = 1
    whole_groups: bool = False

    @classmethod
    def read(
        cls,
        losses: Numeric,
        delta: float,
        range: Numeric = (0, 1),
        groups: Any = None,
        method: Method = "gaffke",
        side: Side = "upper",
        names: Any = None,
        mask: Numeric | None = None,
        prior: Any = None,
        keep: bool = False,
    ) -> "Plan":
        """Checks the arguments of `certify`. `keep` is as in `Table.read`."""
        require_concrete("a bound such as gaffke_upper", losses, delta, range, mask, prior)
        checks.check_scalar("delta", delta, DELTA)
        checks.check_choice("method", method, get_args(Method))
        checks.check_choice("side", side, get_args(Side))
        table = Table.read(losses, range, groups, mask, names, keep)
        inequality = Inequality(method, side)
        inequality.check(table)
        if prior is None:
            return cls(table, float(delta), inequality)
        require_same_order(losses=Axes(tuple(getattr(losses, "axes", ())[:1])), prior=prior)
        shares = read_distribution("prior", prior, len(table.losses), "models")
        logits = np.where(shares.support, np.asarray(shares.logits, np.float64), -np.inf)
        logits -= logits.max()
        log_prior = (logits - _log_sum(logits)) * (1 + _LOG_ERROR) - _LOG_ERROR
        return cls(table, float(delta), inequality, log_prior)

    def bounds(self) -> HostArray:
        """Returns the bound on each model."""
        size = len(self.table.losses)
        costs = np.full(size, math.log(size)) if self.log_prior is None else -self.log_prior
        return self.inequality.on_models(self.table, self._level + costs)

    def certificate(self, model: int, risk: float, bound: float) -> Certificate:
        """Returns the certificate of one model."""
        size = len(self.table.losses)
        return self._certificate(
            value=bound,
            range=self.table.range,
            n=int(self.table.sizes[model]),
            method=self.inequality.name + f", for all {size:,} models at once" * (size > 1),
            subject=self.table.name(model),
            terms={"empirical_risk": risk},
        )

    def difference(self, first: int, second: int) -> Certificate:
        """Certifies the risk of one model less that of another, where both were scored."""
        pair, (low, high) = self.table.take([first, second]), self.table.range
        if pair.mask is not None:
            groups = pair.groups if self.whole_groups else None
            pair = dataclasses.replace(pair, mask=_observations.intersect_masks(pair.mask, groups))
        rounded_down = math.fsum([high - low, low, -high]) < 0
        width = math.nextafter(high - low, math.inf) if rounded_down else high - low
        toward = self.inequality.toward
        both = None if pair.mask is None else pair.scored([0])
        rows = pair.rows([0], toward), pair.rows([1], Toward(-toward))
        differences = _observations.subtract_rows(*rows, both, width, int(toward))
        gaps = Table(differences, (-width, width), mask=both)
        level = self._level + self._cost_of_pair(first, second)
        return self._certificate(
            value=self.inequality.on_differences(gaps, level),
            range=(-width, width),
            n=int(gaps.sizes[0]),
            method=f"paired {self.inequality.paired_name}, for all pairs at once",
            subject=f"{self.table.name(first)} less that of {self.table.name(second)}",
            terms={"empirical_difference": float(np.subtract(*pair.means(Toward.NEAREST)))},
        )

    @property
    def _level(self) -> float:
        """ln(1/δ) for one kind of claim."""
        return math.log((1 + self.paired) * self.num_subgroups) - math.log(self.delta)

    def _cost_of_pair(self, first: int, second: int) -> float:
        size = len(self.table.losses)
        if self.log_prior is None:
            return math.log(size * (size - 1))
        product = float(self.log_prior[first] + self.log_prior[second])
        return math.inf if math.isinf(product) else self._log_all_pairs - product * (1 + _LOG_ERROR)

    @functools.cached_property
    def _log_all_pairs(self) -> float:
        """Ln Σ π(i)·π(j) over i ≠ j, rounded up. As 1 − Σ π(i)² it would cancel."""
        assert self.log_prior is not None
        earlier = np.logaddexp.accumulate(self.log_prior)[:-1]
        total = math.log(2) + _log_sum(self.log_prior[1:] + earlier)
        return total + len(earlier) * _LOG_ERROR

    def _certificate(
        self, *, method: str, subject: str, terms: dict[str, float], **claim: Any
    ) -> Certificate:
        kinds = ("models", "differences") if self.paired else ("models",)
        own = self.delta / self.num_subgroups
        spent = dict.fromkeys(kinds, own / len(kinds))
        if self.num_subgroups > 1:
            spent["other_subgroups"] = self.delta - own
            method += f", for all {self.num_subgroups:,} subgroups at once"
        if self.subgroup is not None:
            subject += f" in subgroup {self.subgroup}"
        table, notes = self.table, []
        if table.groups is not None:
            total = f"{table.losses.shape[1]:,} examples in all"
            notes.append(f"Groups weigh equally, and n counts groups, of {total}.")
        if claim["n"] < table.n:
            notes.append("It is about examples like those that were scored.")
        return Certificate(
            **claim,
            side=self.inequality.side,
            delta=self.delta,
            method=method,
            quantity=f"{_SUBJECTS[self.inequality.side]} of {subject}",
            terms=terms if claim["n"] else {},
            delta_spent=spent,
            note=" ".join(notes),
        )


def _log_sum(logs: HostArray) -> float:
    """Returns ln Σ exp(logs), given one that is finite. SciPy's would take 0.1 s to import."""
    return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))
