"""The most permissive threshold whose risk is certified, by tests in a fixed sequence.

Thresholds on a confidence are tested in chains, from strict to permissive. Each chain belongs to a
quantile of the confidence's true distribution, so the first threshold beyond it whose risk is too
high is fixed, whatever the sample. That quantile is unknown, but a binomial tail places it between
two ranks. A chain starts before the first and counts only after the second, so it cannot report a
false threshold without passing that fixed one. A chain that reaches the next hands its δ on.
"""

import bisect
import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from jaxbounds import concentration
from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.domains import FINITE, NOT_NAN
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray, Numeric, Toward
from jaxbounds._runtime.backend import host_float64
from jaxbounds.certificate import Certificate
from jaxbounds.selection._pairs import binomial_tail_below
from jaxbounds.selection._plan import Plan
from jaxbounds.selection._table import Table

_MOST_CHAINS, _LAST_START = 7, 0.8
_FOR_PLACING = 0.1  # of a chain's δ


@dataclasses.dataclass(frozen=True, kw_only=True)
class Threshold:
    """A threshold whose risk is certified, or the finding that there is none.

    Attributes:
        threshold: Accept a prediction if its confidence is at least this. It is −inf to accept all,
            and inf if none is certified. For a table it is the chosen setting, or NaN.
        coverage: The share of these examples that it accepts. For a table it is NaN.
        certificate: That its risk is at most the one asked for, or None.
    """

    threshold: float
    coverage: float
    certificate: Certificate | None

    def __str__(self) -> str:
        if self.certificate is None:
            return "No threshold can be certified. That needs more examples, or a higher risk."
        if math.isnan(self.coverage):
            return str(self.certificate)
        return f"{self.certificate} That accepts {self.coverage:.1%} of these examples."


def threshold(
    confidence: Numeric,
    losses: Numeric,
    *,
    risk: float,
    delta: float,
    range: tuple[float, float] = (0, 1),
    groups: Any = None,
) -> Threshold:
    """Finds the most permissive threshold whose mean loss among accepted predictions is ≤ `risk`.

    With probability at least 1 − delta, it returns no threshold whose true risk is higher (Bates et
    al. 2021; Angelopoulos et al. 2021). The examples must be i.i.d., and unseen by the model. Only
    the order of the confidences matters, and the risk need not fall as they rise.

    For any other rule with a setting, such as the size of a prediction set, pass a table of losses.
    Its rows are tested in turn at the whole of delta, until one fails.

    Args:
        confidence: Of each prediction, `[examples]`. With a table, its settings `[thresholds]`,
            safest first and chosen without these examples.
        losses: Of each prediction, `[examples]`, or a table `[thresholds, examples]`.
        risk: The most that the mean loss may be.
        delta: The total failure probability.
        range: The (low, high) that a loss can take.
        groups: For a table, as in `certify`.

    Example:
        >>> confidence = jnp.linspace(0, 1, 2000)
        >>> errors = (confidence < 0.4) & (jnp.arange(2000) % 2 == 0)
        >>> found = jb.selection.threshold(confidence, errors, risk=0.05, delta=0.1)
        >>> print(f"{found.threshold:.2f} {found.coverage:.2f}")
        0.35 0.65
    """
    require_concrete("a bound such as gaffke_upper", confidence, risk)
    require_same_order(confidence=confidence, losses=losses)
    plan = Plan.read(losses, delta, range, groups)
    table, keys = plan.table, np.asarray(checks.vector("confidence", confidence, NOT_NAN))
    checks.check_scalar("risk", risk, FINITE)
    if not table.range[0] < (risk := float(risk)) < table.range[1]:
        raise ValueError(f"risk must be strictly within range {table.range}, but is {risk}")
    risk = math.nextafter(risk, -math.inf)  # so that 0.05 is not rounded up to 0.05001 in print
    tabled = np.ndim(losses) == 2
    if len(keys) != table.losses.shape[not tabled]:
        raise ValueError(
            f"confidence must have an entry for each {'row' if tabled else 'entry'} of losses, "
            f"of shape {np.shape(losses)}, but has {len(keys):,}"
        )
    if tabled and table.losses.shape[1] == 1 < len(keys):
        raise ValueError("losses must be [examples] or [thresholds, examples], but is one column")
    if not tabled and groups is not None:
        raise ValueError("groups needs a table of losses: keep one example of each group instead")
    return _among_settings(plan, keys, risk) if tabled else _on_confidence(plan, keys, risk)


def _among_settings(plan: Plan, settings: HostArray, risk: float) -> Threshold:
    table, levels = plan.table, np.full(len(settings), -math.log(plan.delta))
    passed = int(np.append(plan.inequality.on_models(table, levels) <= risk, False).argmin())
    if not passed:
        return Threshold(threshold=math.nan, coverage=math.nan, certificate=None)
    setting = float(settings[passed - 1])
    certificate = dataclasses.replace(
        plan.certificate(passed - 1, float(table.means(Toward.NEAREST)[passed - 1]), risk),
        method=f"Gaffke, on {len(settings):,} thresholds in a fixed sequence",
        quantity=f"risk at threshold {setting!r}",
        delta_spent={"tests": plan.delta},
    )
    return Threshold(threshold=setting, coverage=math.nan, certificate=certificate)


def _on_confidence(plan: Plan, confidence: HostArray, risk: float) -> Threshold:
    order, n = np.argsort(-confidence, kind="stable"), len(confidence)
    table, ranked = plan.table.copy_to_host().take([0], order), confidence[order]
    tests = _Tests(table, 1 + np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True)), risk)
    starts = _starts(n, tests.unit_risk, plan.delta)
    share = plan.delta / (len(starts) + 1)  # accepting all is a fixed test, with a share of its own
    placing = _FOR_PLACING * share
    count = n
    if not tests.passing(n, n + 1, share)[0]:
        count = _walk(tests, [_ranks(x, n, placing) for x in starts], share - placing)
    if not count:
        return Threshold(threshold=math.inf, coverage=0.0, certificate=None)

    cut = -math.inf if count == n else float(ranked[count - 1])
    accepted = "all predictions" if count == n else f"predictions with confidence at least {cut!r}"
    measured = float(table.losses[0, :count].mean(dtype=np.float64))
    certificate = Certificate(
        value=risk,
        side="upper",
        range=table.range,
        delta=plan.delta,
        n=n,
        method="Gaffke, on thresholds in a fixed sequence",
        quantity=f"risk among {accepted}",
        terms={"empirical_risk": measured, "threshold": cut, "num_accepted": count},
        delta_spent={
            "tests": plan.delta - placing * len(starts),
            "starting_places": placing * len(starts),
        },
    )
    return Threshold(threshold=cut, coverage=count / n, certificate=certificate)


def _starts(n: int, unit_risk: float, delta: float) -> list[float]:
    """Returns the coverage at which each chain starts, from a few more rows than could pass."""
    without_error = (math.log(_MOST_CHAINS) - math.log(delta)) / max(unit_risk, 1e-300)
    least = min((without_error + 3 * math.sqrt(without_error)) / n, 1)
    count = min(1 + math.ceil(math.log2(_LAST_START / least)), _MOST_CHAINS)
    return np.geomspace(least, _LAST_START, count).tolist() if least < _LAST_START else []


def _ranks(coverage: float, n: int, delta: float) -> tuple[int, int]:
    """Returns the fewest and the most rows that the quantile of this coverage accepts."""

    def fewest(p: float) -> int:
        def plausible(count: int) -> bool:
            return not binomial_tail_below(np.array(count), np.array(n), p, delta / 2)

        return bisect.bisect_left(range(n + 1), True, key=plausible)

    return fewest(coverage), n - fewest(1 - coverage)


def _walk(tests: "_Tests", chains: list[tuple[int, int]], share: float) -> int:
    """Returns the most rows that any chain certifies."""
    cuts = {tests.table.n + 1}.union(*((fewest, most + 1) for fewest, most in chains))
    best, alive = 0, []
    for begin, end in itertools.pairwise(sorted(cuts)):
        alive += [most for fewest, most in chains if fewest == begin]
        if alive:
            counting = sum(most < begin for most in alive)
            reached, unbroken = tests.passing(begin, end, max(counting, 1) * share)
            best, alive = max(best, reached if counting else 0), alive if unbroken else []
    return best


@dataclasses.dataclass(frozen=True)
class _Tests:
    """Tests of whether the risk of the most confident rows is low enough.

    Attributes:
        table: The losses, most confident first.
        sizes: Each number of rows that some threshold accepts, rising.
        risk: The most that is allowed.
    """

    table: Table
    sizes: HostArray
    risk: float

    @property
    def unit_risk(self) -> float:
        low, high = self.table.range
        return (self.risk - low) / (high - low)

    def passing(self, begin: int, end: int, delta: float) -> tuple[int, bool]:
        """Tests the sizes in [begin, end) in turn. Returns the last passed or 0, and if all did."""
        sizes = self.sizes[slice(*np.searchsorted(self.sizes, [begin, end]))]
        if self.table.first_between():
            count = self._count_passing(sizes, delta)
        else:
            errors = (self.table.losses[0] > self.table.middle).cumsum()[sizes - 1]
            passes = binomial_tail_below(errors, sizes, self.unit_risk, delta)
            count = int(np.append(passes, False).argmin())
        return int(sizes[count - 1]) if count else 0, count == len(sizes)

    def _count_passing(self, sizes: HostArray, delta: float) -> int:
        """Tests runs of sizes at once, by the first with only the worse of the rows that follow."""
        x, count, step = self.table.rows([0], Toward.UP)[0], 0, 1
        while count < len(sizes) and step:
            run = sizes[count : count + step]
            later = x[run[0] : run[-1]]
            worst = np.append(x[: run[0]], later[later > self.risk])
            values, counts = np.unique(worst, return_counts=True)
            with host_float64(numpy=True):
                setting = {"counts": counts, "delta": delta, "range": self.table.range}
                passes = concentration.gaffke_upper(values, **setting) <= self.risk
            count, step = (count + len(run), 2 * len(run)) if passes else (count, len(run) // 2)
        return count
