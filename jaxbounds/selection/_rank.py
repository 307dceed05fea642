"""A leaderboard whose intervals, ranks and wins all hold together."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import RANGE
from jaxbounds._inputs.text import grid
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray, Toward
from jaxbounds._tables.reshape import AS_WORST, Results
from jaxbounds.certificate import Certificate, rounded_outward
from jaxbounds.selection._certify import Selection
from jaxbounds.selection._inequalities import Inequality
from jaxbounds.selection._pairs import ONCE, paired_wins
from jaxbounds.selection._plan import Plan
from jaxbounds.selection._results import Missing, read_results

_MOST_MODELS = 1000


def rank(
    results: Any,
    *,
    delta: float,
    scores: bool | None = None,
    range: tuple[float, float] = (0, 1),
    model: Any = None,
    id: Any = None,
    columns: Any = None,
    missing: Missing = "error",
    names: Iterable[Any] | None = None,
) -> "Ranking":
    """Ranks up to 1,000 models, and says which differences between them are certain.

    With probability at least 1 − delta, every interval holds its model's true mean, every win is
    real, and so every true rank lies in its range. Half of delta is shared by the ends of the
    intervals, and half by the ordered pairs. All use Gaffke's bound, which on a pair of models that
    are right or wrong is McNemar's exact test. The examples must be i.i.d., and the models and
    every other argument chosen without their results.

    Args:
        results: A DataFrame or a dict of columns: wide, with a column for each model, or long,
            with a row for each model and example. An array is `[models, examples]`.
        delta: The total failure probability.
        scores: True if higher is better, and False if lower is. By default the values are losses,
            and columns that look like scores are an error.
        range: The (low, high) that a value can take.
        model: The column that names the model, in long form. By default, text named "model",
            and none if False.
        id: The column that names the example, or a list of columns that do so together. By default,
            one with a name such as "id" or "doc_id", and none if False. Rows of one model that
            share an ID are averaged. Long form without one is not paired: the intervals get all of
            delta, and decide the wins. For an array, a label for each example.
        columns: Those of the values. By default, all but text, IDs and bookkeeping such as "seed".
        missing: For a missing value or row: "skip" gives each model its own n, and "worst" counts
            it as the worst value. Skip only if being missing does not depend on the value.
        names: For the models, in place of those in `results`.

    Example:
        >>> right = jnp.arange(1000) < jnp.array([[700], [850], [848]])
        >>> names = ["old", "new", "small"]
        >>> ranking = jb.selection.rank(right, scores=True, names=names, delta=0.05)
        >>> ranking.contenders, ranking.ranks.tolist()
        (('new', 'small'), [[3, 3], [1, 2], [1, 2]])
    """
    require_concrete("a bound such as gaffke_upper", results, delta, range)
    checks.check_choice("scores", scores, (True, False, None))
    low, high = map(float, checks.vector("range", range, RANGE))
    found = read_results(results, model, id, columns, missing, (low, high), scores)
    found = found if names is None else found._replace(names=names)
    return ranking_of(found, delta, bool(scores), range)


def ranking_of(
    results: Results, delta: float, scores: bool, limits: tuple[float, float]
) -> "Ranking":
    """Ranks results that have been read."""
    if results.values.ndim == 2 and len(results.values) > _MOST_MODELS:
        raise ValueError(
            f"rank takes at most {_MOST_MODELS:,} models, but has {len(results.values):,}: check "
            "which are the models and which the examples, or use certify"
        )
    setting = {"groups": results.groups, "names": results.names, "mask": results.mask}
    plan = Plan.read(results.values, delta, limits, keep=True, **setting)
    table, size = plan.table, len(plan.table.losses)
    paired, means = results.paired and size > 1, table.means(Toward.NEAREST)
    spent = dict.fromkeys(("lower_ends", "upper_ends"), plan.delta / (2 + 2 * paired))
    spent |= {"differences": plan.delta / 2} if paired else {}

    ends = []
    for inequality in Inequality("gaffke", "lower", ONCE), Inequality("gaffke", "upper", ONCE):
        end = Plan(table, spent["lower_ends"], inequality)
        ends.append(Selection(risks=means, bounds=end.bounds(), _plan=end))
    lower, upper = (end.bounds for end in ends)
    beats = lower[:, None] > upper if scores else upper[:, None] < lower
    if paired:
        beats |= paired_wins(table, scores, math.log(2 * size * (size - 1)) - math.log(plan.delta))
        beats &= ~beats.T  # only if cells are not missing at random

    def as_a_whole(certificate: Certificate, name: str) -> Certificate:
        quantity = f"expected {'score' if scores else 'loss'} of {name}"
        return dataclasses.replace(
            results.noted(certificate), delta=plan.delta, delta_spent=spent, quantity=quantity
        )

    names, worst = ends[0].names, ends[not scores]
    lowers, uppers = (map(as_a_whole, end.certificates, names) for end in ends)
    pairs = Plan(table, plan.delta, worst._plan.inequality, paired=paired, whole_groups=True)
    return Ranking(
        names=names,
        means=means,
        lower=lower,
        upper=upper,
        beats=beats,
        order=np.argsort(-means if scores else means, kind="stable"),
        certificates=tuple(zip(lowers, uppers, strict=True)),
        _pairs=dataclasses.replace(worst, _plan=pairs),
    )


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Ranking:
    """A leaderboard, all of whose claims hold together. The models keep the order of `names`.

    Attributes:
        names: What each model is called.
        means: Each model's measured mean, `[models]`.
        lower: The lower end of the interval for its true mean.
        upper: The upper end.
        beats: Whether model i is certainly better than model j, `[models, models]`.
        order: The models from the best measured mean to the worst.
        certificates: Those of the lower and the upper end, for each model.
    """

    names: tuple[str, ...]
    means: HostArray
    lower: HostArray
    upper: HostArray
    beats: HostArray
    order: HostArray
    certificates: tuple[tuple[Certificate, Certificate], ...]
    _pairs: Selection = dataclasses.field(repr=False)

    @property
    def ranks(self) -> HostArray:
        """The best and the worst rank that each model may hold, from 1, `[models, 2]`."""
        return np.stack([1 + self.beats.sum(0), len(self.names) - self.beats.sum(1)], 1)

    @property
    def contenders(self) -> tuple[str, ...]:
        """The models that could still be the best, since none certainly beats them."""
        return tuple(self.names[i] for i in self.order if not self.beats[:, i].any())

    @property
    def more_examples(self) -> int | None:
        """Roughly how many more would settle the top two, if their gap stayed as measured.

        It is 0 if they are settled, and None if they tie. It is a normal approximation, with about
        an even chance of being enough, and no guarantee.
        """
        if len(self.names) == 1 or self.beats[self.order[0], self.order[1]]:
            return 0
        top, plan = self.order[:2].tolist(), self._pairs._plan
        x = np.asarray(plan.table.rows(top, Toward.NEAREST))
        scored = plan.table.scored(top).all(0)
        (low, high), paired = plan.table.range, plan.paired and scored.any()
        gaps = (x[0] - x[1])[scored] / (high - low)
        gap = abs(gaps.mean() if paired else np.subtract(*self.means[top]) / (high - low))
        if gap <= 64 * math.ulp(max(abs(low), abs(high))) / (high - low):
            return None
        if paired:
            # The n at which (n·gap − 1)² = z²·(n·mean square + 1), in units of the range.
            size, n = len(self.names), len(gaps)
            z = statistics.NormalDist().inv_cdf(max(plan.delta / (2 * size * (size - 1)), 1e-300))
            half = gap + z**2 * np.mean(gaps**2) / 2
            needed = (half + math.sqrt(half**2 + gap**2 * (z**2 - 1))) / gap**2
        else:
            n = int(plan.table.sizes[top].min())
            needed = n * ((self.upper - self.lower)[top].mean() / (high - low) / gap) ** 2
        return max(int(float(f"{needed - n:.2g}")), 1)

    def difference(self, first: int | str, second: int | str) -> Certificate:
        """Certifies by how much `first` is the better, at no further cost in delta.

        It bounds the mean of `first` less that of `second`: from below for scores, and from above
        for losses. Each is a position or a name. Swap the two for the other side.
        """
        if not self._pairs._plan.paired:
            raise ValueError("a difference needs two models on the same examples: pass id=")
        found, end = self._pairs.difference(first, second), self.certificates[0][0]
        note = f"{found.note} {AS_WORST}".strip() if AS_WORST in end.note else found.note
        return dataclasses.replace(found, delta_spent=end.delta_spent, note=note)

    def records(self) -> list[dict[str, Any]]:
        """Returns a row for each model from best to worst, as `pandas.DataFrame` takes them."""
        ranks = self.ranks.tolist()
        return [
            {
                "name": self.names[i],
                "n": self.certificates[i][0].n,
                "mean": float(self.means[i]),
                "lower": float(self.lower[i]),
                "upper": float(self.upper[i]),
                "best_rank": ranks[i][0],
                "worst_rank": ranks[i][1],
                "beats": [self.names[j] for j in self.order[self.beats[i, self.order]]],
            }
            for i in self.order
        ]

    def __str__(self) -> str:
        ranks, rows = self.ranks, []
        for place, i in enumerate(self.order, 1):
            ends, beaten = self.certificates[i], 1 + np.flatnonzero(self.beats[i, self.order])
            name = f"{place:>{len(str(len(ranks)))}} {self.names[i]}"
            cells = f"{ends[0].n:,}", f"{self.means[i]:.4g}", *map(rounded_outward, ends)
            rows.append((name, *cells, _spans(np.arange(*ranks[i] + [0, 1])), _spans(beaten)))
        return grid(("model", "n", "mean", "at least", "at most", "rank", "beats"), rows)


def _spans(numbers: HostArray) -> str:
    """Writes rising whole numbers briefly, as in "2, 4-7"."""
    runs = itertools.groupby(enumerate(numbers.tolist()), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{x[0]}-{x[-1]}" if len(x) > 1 else str(x[0]) for x in spans)
