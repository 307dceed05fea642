"""A test of two arms that may be looked at any time."""

import copy
import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, IN_RANGE, RANGE
from jaxbounds._inputs.order import looks_sorted
from jaxbounds._inputs.pytrees import set_fields
from jaxbounds._inputs.text import printable
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._storage import archives
from jaxbounds.certificate import Certificate, TwoEnded, rounded_outward
from jaxbounds.online import _ab_pairing
from jaxbounds.online._ab_betting import Bets
from jaxbounds.online._ab_checks import SeenUnits, check_split
from jaxbounds.online._ab_pairing import Rows

FORMAT = archives.Format("jaxbounds.ab_test", 2)
_CROSSED = (
    "The ends of the interval have crossed, so the difference has probably changed over time, or "
    "the outcomes were out of order. Nothing is certified."
)


class _Counts(NamedTuple):
    """Counts of rows.

    Attributes:
        arms: Those of A and of B since `ratio` was declared.
        closed: Those in complete blocks.
        paired: Those in pairs.
        index_paired: Those that format version 1 paired by their index within each arm.
    """

    arms: HostArray
    closed: int = 0
    paired: int = 0
    index_paired: int = 0


@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class ABTest(TwoEnded):
    """An interval for the mean of B less that of A, which holds however often it is looked at.

    It pairs the arms at random within blocks of consecutive rows, and bets on the pairs'
    differences with a mixture of stakes. Each row must be one unit that was assigned at random,
    with the same probabilities throughout a block. The difference of the means must be constant,
    but their common level may change in any way.

    It never changes: `update` and `update_rows` return the next test.

    Args:
        delta: The probability that any interval, at any time, misses the difference.
        range: (low, high) of an outcome.
        planned_pairs: The number of pairs near which it is tightest. It holds at every number.
            There is about one pair for each row of the smaller arm.
        ratio: The split between A and B, such as (9, 1) if A gets 90% of the rows. Arm sizes that
            contradict it raise a `ValueError`. None, for a split that is unknown or changes, turns
            that check off, so that rows lost from one arm go unnoticed.
        epsilon: A difference of at most this size counts as "equivalent".
        names: Of A and B.

    Example:
        >>> rng, test = np.random.default_rng(0), jb.online.ABTest(delta=0.05)
        >>> while test.verdict is None:
        ...     test = test.update(a=rng.random(100) < 0.1, b=rng.random(100) < 0.2)
        >>> print(test.verdict, test.lower < 0.1 < test.upper)
        b True
    """

    _settings: dict[str, Any]
    _bets: Bets
    _waiting: Rows
    _counts: _Counts
    _seen: SeenUnits
    _source: dict[str, Any]  # what the command has read

    def __init__(
        self,
        *,
        delta: float,
        range: Numeric = (0, 1),
        planned_pairs: int = 10_000,
        ratio: tuple[int, int] | None = (1, 1),
        epsilon: float = 0.0,
        names: tuple[str, str] = ("A", "B"),
    ) -> None:
        require_concrete("betting_sequence", delta, range, epsilon)
        checks.check_scalar("delta", delta, DELTA)
        checks.check_scalar("epsilon", epsilon, FINITE_NON_NEGATIVE)
        _check_pair("names", names)
        low, high = map(float, checks.vector("range", range, RANGE))
        checks.check_scalar("the width of range", high - low, FINITE_NON_NEGATIVE)
        settings = {
            "delta": float(delta),
            "range": (low, high),
            "planned_pairs": checks.whole_number("planned_pairs", planned_pairs, 1, 2**53),
            "ratio": _validate_ratio(ratio),
            "epsilon": float(epsilon),
            "names": tuple(map(str, names)),
        }
        set_fields(
            self,
            _settings=settings,
            _bets=Bets.create(),
            _waiting=Rows(np.zeros(0, bool), np.zeros(0)),
            _counts=_Counts(np.zeros(2, np.int64)),
            _seen=SeenUnits.create(),
            _source={},
        )

    def update(self, *, a: Numeric | None = None, b: Numeric | None = None) -> "ABTest":
        """Returns the test after all outcomes of one period, in any order within each arm.

        The period is one block, so the split must be constant during it. Calls with under 100
        outcomes may be merged into one block. A call with several outcomes of only one arm waits
        for the other arm's outcomes of the same period.

        Raises:
            ValueError: If the arms' sizes contradict `ratio`.
        """
        rows = Rows.from_arms(
            self._validate_outcomes("a", () if a is None else a),
            self._validate_outcomes("b", () if b is None else b),
        )
        block_size = _ab_pairing.get_block_size(self._counts.closed)
        # A single outcome is a row of a stream, unless it extends one arm's half of a period.
        is_one_arm = a is None or b is None
        is_half = is_one_arm and (rows.size > 1 or self._waiting.size >= block_size)
        is_own_block = not is_half and rows.size >= block_size
        test = (self._close_waiting() if is_own_block else self)._append(rows)
        if test._waiting.size < block_size or (is_half and test._waiting.is_b[0] == (a is None)):
            return test
        test._check_split(test._counts.arms[None])
        return test._close_waiting()

    def update_rows(
        self, arms: Any, outcomes: Numeric, *, ids: Iterable[object] | None = None
    ) -> "ABTest":
        """Returns the test after further rows, in the order in which they were assigned.

        Blocks have at most 100 rows, and the result does not depend on how the rows are divided
        among calls.

        Args:
            arms: Each row's arm: one of `names`, or 0 or False for A and 1 or True for B.
            outcomes: Each row's outcome.
            ids: Each row's unit, such as a user. A row that an earlier call added is skipped.

        Raises:
            ValueError: If the arms' sizes contradict `ratio`, an arm's outcomes are sorted, an ID
                repeats within the call, or an earlier call gave an ID another arm or outcome.

        Example:
            >>> test = jb.online.ABTest(delta=0.05, names=("old", "new"))
            >>> test.update_rows(["old", "new", "new", "old"], [0, 1, 0, 0]).estimate
            0.5
        """
        return self._update_rows(arms, outcomes, ids)[0]

    def with_ratio(self, ratio: tuple[int, int] | None) -> "ABTest":
        """Returns the test with another `ratio` for the rows to come, as when traffic is ramped."""
        settings = self._settings | {"ratio": _validate_ratio(ratio)}
        if settings == self._settings:
            return self
        test = self._close_waiting()
        counts = test._counts._replace(arms=np.zeros(2, np.int64))
        return test._replace(_settings=settings, _counts=counts)

    @property
    def num_pairs(self) -> int:
        """How many pairs the interval rests on."""
        return self._bets.n

    @property
    def num_rows(self) -> int:
        """How many outcomes have been added."""
        return self._counts.closed + self._waiting.size

    @property
    def num_waiting(self) -> tuple[int, int]:
        """How many outcomes of A and of B are in a block that is not complete yet."""
        a_count, b_count = self._waiting.count_arms().tolist()
        return a_count, b_count

    @property
    def estimate(self) -> float:
        """The mean of B less that of A, over the pairs. NaN if there are none."""
        return self._width * self._bets.total / self._bets.n if self._bets.n else math.nan

    @property
    def verdict(self) -> Literal["a", "b", "equivalent"] | None:
        """The arm whose mean is higher, or else whether they are within ε, or None to go on."""
        lower, upper = self._interval
        if lower > 0 or upper < 0:
            return "b" if lower > 0 else "a"
        return "equivalent" if max(-lower, upper) <= self._settings["epsilon"] else None

    @property
    def certificates(self) -> tuple[Certificate, Certificate]:  # type: ignore[override]
        """The lower and the upper end of the intersection of all intervals so far."""
        (lower, upper), delta = self._interval, self._settings["delta"]
        a, b = map(printable, self._settings["names"])
        method = "a confidence sequence on paired outcomes"
        if self._counts.index_paired:
            method += f", assuming no drift in the first {self._counts.index_paired:,}"
        first = Certificate(
            value=lower,
            side="lower",
            range=(-self._width, self._width),
            delta=delta,
            n=self._counts.paired,
            method=method,
            quantity=f"mean of {b} less that of {a}",
            terms={"estimate": self.estimate} if self.num_pairs else {},
            delta_spent={"lower end": delta / 2, "upper end": delta / 2},
            note=_CROSSED * self._bets.have_crossed(),
        )
        return first, dataclasses.replace(first, value=upper, side="upper")

    def __str__(self) -> str:
        (a, b), lower, upper = map(printable, self._settings["names"]), *self.certificates
        conclusion = {
            "a": f"{a} has the higher mean.",
            "b": f"{b} has the higher mean.",
            "equivalent": f"They differ by at most {self._settings['epsilon']:g}.",
            None: lower.note or "There is no verdict yet.",
        }[self.verdict]
        return (
            f"After {self.num_pairs:,} pairs, the {lower.quantity} is in "
            f"[{rounded_outward(lower)}, {rounded_outward(upper)}], at delta {lower.delta:g} over "
            f"all looks. {conclusion}"
        )

    def __repr__(self) -> str:
        return f"ABTest({self.num_pairs:,} pairs, verdict {self.verdict!r})"

    def save(self, path: archives.PathLike) -> None:
        """Writes a versioned `.npz` file, whole or not at all."""
        trees = {"settings": self._settings, "bets": self._bets, "source": self._source}
        for name in "waiting", "counts", "seen":
            trees[name] = getattr(self, f"_{name}")._asdict()
        archives.save(path, FORMAT, trees)

    @classmethod
    def load(cls, path: archives.PathLike) -> "ABTest":
        """Reads a test that goes on as the saved one would have. The file holds no code."""
        with Path(path).open("rb") as file:
            likes = {"settings": None, "bets": Bets.create(), "waiting": None, "source": None}
            stored = archives.read(file, path, FORMAT, likes)
            test = cls(**stored["settings"])._replace(
                _bets=stored["bets"], _source=stored["source"]
            )
            if isinstance(stored["waiting"], tuple):  # version 1 has a queue for each arm
                return test._migrate_version_1(Rows.from_arms(*stored["waiting"]))
            file.seek(0)
            stored |= archives.read(file, path, FORMAT, {"counts": None, "seen": None})
        return test._replace(
            _waiting=Rows(**stored["waiting"]),
            _counts=_Counts(**stored["counts"]),
            _seen=SeenUnits(**stored["seen"]),
        )

    def _update_rows(
        self, arms: Any, outcomes: Numeric, ids: Iterable[object] | None
    ) -> tuple["ABTest", HostArray]:
        """Returns the result of `update_rows`, and whether each row was new."""
        require_same_order(arms=arms, outcomes=outcomes, ids=ids)
        values = self._validate_outcomes("outcomes", outcomes)
        rows = Rows(self._validate_arms(arms), values)
        if len(rows.outcomes) != rows.size:
            raise ValueError(
                f"outcomes has {len(rows.outcomes):,} values; expected {rows.size:,}, as in arms"
            )
        for index, name in enumerate(self._settings["names"]):
            if looks_sorted(rows.outcomes[rows.is_b == index]):
                raise ValueError(
                    f"the outcomes of {name!r} are sorted; expected rows in order of assignment"
                )
        seen, is_new = self._seen, np.ones(rows.size, bool)
        if ids is not None:
            seen, is_new = seen.add(ids, rows)
            rows = rows.select(is_new)
        self._check_split(self._counts.arms + np.stack([~rows.is_b, rows.is_b], 1).cumsum(0))
        test = self._append(rows)._replace(_seen=seen)
        block_sizes = _ab_pairing.split_into_blocks(test._counts.closed, test._waiting.size)
        return test._close_blocks(block_sizes, is_ordered=True), is_new

    def _migrate_version_1(self, waiting: Rows) -> "ABTest":
        """Derives the counts, from pairs that each had exactly `ratio` rows."""
        arms = self.num_pairs * np.array(self._settings["ratio"], np.int64)
        total = int(arms.sum())
        counts = _Counts(arms, closed=total, paired=total, index_paired=total)
        return self._replace(_counts=counts)._append(waiting)

    @property
    def _interval(self) -> tuple[float, float]:
        lower, upper = self._bets.get_interval()
        return lower * self._width, upper * self._width

    @property
    def _width(self) -> float:
        return float(self._settings["range"][1] - self._settings["range"][0])

    def _replace(self, **fields: Any) -> "ABTest":
        test = copy.copy(self)
        set_fields(test, **fields)
        return test

    def _append(self, rows: Rows) -> "ABTest":
        counts = self._counts._replace(arms=self._counts.arms + rows.count_arms())
        return self._replace(_waiting=self._waiting.append(rows), _counts=counts)

    def _close_waiting(self) -> "ABTest":
        return self._close_blocks([self._waiting.size], is_ordered=False)

    def _close_blocks(self, block_sizes: list[int], *, is_ordered: bool) -> "ABTest":
        """Bets on the pairs of the first waiting rows."""
        row_count, counts = sum(block_sizes), self._counts
        if not row_count:
            return self
        is_b, outcomes = self._waiting.select(slice(row_count))
        scaled = Rows(is_b, (outcomes - self._settings["range"][0]) / self._width)
        differences, paired_count = _ab_pairing.compute_pair_differences(
            scaled, block_sizes, counts.closed
        )
        level = math.log(2) - math.log(self._settings["delta"])
        # A new test on longer arrays permutes them differently. Looks inside such a block would
        # give each of those tests new opportunities for an error.
        bets = self._bets.update(
            differences, level, self._settings["planned_pairs"], every_prefix=is_ordered
        )
        counts = counts._replace(
            closed=counts.closed + row_count, paired=counts.paired + paired_count
        )
        waiting = self._waiting.select(slice(row_count, None))
        return self._replace(_bets=bets, _counts=counts, _waiting=waiting)

    def _check_split(self, cumulative_counts: HostArray) -> None:
        if self._settings["ratio"] is not None:
            check_split(cumulative_counts, self._settings["ratio"], self._settings["names"])

    def _validate_outcomes(self, name: str, values: Numeric) -> HostArray:
        require_concrete("betting_sequence", values)
        outcomes = np.atleast_1d(checks.as_real(name, values))
        if outcomes.ndim != 1:
            raise ValueError(f"{name} must have one axis, but has shape {outcomes.shape}")
        checks.check(name, outcomes, IN_RANGE, np.array(self._settings["range"]))
        return outcomes.astype(np.float64).clip(*self._settings["range"])

    def _validate_arms(self, arms: Any) -> HostArray:
        """Returns whether each is B. If `names` are numbers, numbers are read as names."""
        values, names = np.atleast_1d(np.asarray(arms)), self._settings["names"]
        if values.ndim != 1:
            raise ValueError(f"arms must have one axis, but has shape {values.shape}")
        labels: tuple[Any, Any] = 0, 1
        if values.dtype.kind not in "biuf":
            values, labels = values.astype(str), names
        elif values.dtype.kind != "b" and all(map(str.isdecimal, names)):
            labels = int(names[0]), int(names[1])
        is_valid = np.isin(values, labels)
        if not is_valid.all():
            index = int(is_valid.argmin())
            value = values[index].item()
            raise ValueError(f"arms[{index}] is {value!r}; expected {labels[0]!r} or {labels[1]!r}")
        return values == labels[1]


def _check_pair(name: str, value: Any) -> None:
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be a pair, for A and B, but is {value!r}")


def _validate_ratio(ratio: tuple[int, int] | None) -> tuple[int, ...] | None:
    if ratio is None:
        return None
    _check_pair("ratio", ratio)
    sizes = [checks.whole_number("ratio", size, 1, 10**6) for size in ratio]
    return tuple(size // math.gcd(*sizes) for size in sizes)
