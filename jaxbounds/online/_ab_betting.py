"""A confidence sequence for the common conditional mean of differences in [−1, 1]."""

from typing import NamedTuple

import numpy as np

from jaxbounds._numerics.floats import HostArray
from jaxbounds.concentration import _mixtures

_CHUNK_SIZE = 2**13
_SIDES = np.array([1.0, -1.0])  # The upper end is the lower end of the negated differences.


class Bets(NamedTuple):
    """All that is kept of the differences so far.

    Attributes:
        n: Their number.
        total: Their sum.
        squares: The sum of the squared errors of the running mean, as a forecast of the next.
        log_wealth: For each side and stake, `[2, stakes]`.
        staked: The sum of each stake, `[stakes]`.
        ends: The highest lower end so far, for each side.
    """

    n: int
    total: float
    squares: float
    log_wealth: HostArray
    staked: HostArray
    ends: HostArray

    @classmethod
    def create(cls) -> "Bets":
        """Returns the state before the first difference."""
        count = len(_mixtures.MULTIPLES)
        return cls(0, 0.0, 0.0, np.zeros((2, count)), np.zeros(count), np.full(2, -1.0))

    def have_crossed(self) -> bool:
        """Returns whether the lower end is above the upper, so that one of them is false."""
        return bool(self.ends.sum() > 0)

    def get_interval(self) -> tuple[float, float]:
        """Returns the intersection of the intervals so far, or [−1, 1] if it is empty."""
        return (-1.0, 1.0) if self.have_crossed() else (float(self.ends[0]), -float(self.ends[1]))

    def update(
        self, differences: HostArray, level: float, planned_count: int, *, every_prefix: bool
    ) -> "Bets":
        """Bets on each difference, and intersects the interval after each, or after the last."""
        bets = self
        for start in range(0, len(differences), _CHUNK_SIZE):
            chunk = differences[start : start + _CHUNK_SIZE]
            is_last = start + _CHUNK_SIZE >= len(differences)
            look_count = len(chunk) if every_prefix else int(is_last)
            bets = bets._update_chunk(chunk, level, planned_count, look_count)
        return bets

    def _update_chunk(
        self, differences: HostArray, level: float, planned_count: int, look_count: int
    ) -> "Bets":
        """Uses stakes that depend only on earlier differences, and the last `look_count` looks."""
        times, n = self.n + 1 + np.arange(len(differences)), self.n + len(differences)
        totals = np.cumsum(np.append(self.total, differences))
        means = totals[:-1] / times
        squares = np.cumsum(np.append(self.squares, (differences - means) ** 2))
        best = np.sqrt(2 * level * times / (planned_count * (0.5 + squares[:-1])))
        max_stakes = _mixtures.MOST_AT_RISK / (1 + abs(means))
        stakes = np.minimum(_mixtures.MULTIPLES[:, None] * best, max_stakes)

        # Betting on the error of the running mean makes the variance count, and not the mean.
        signed = _SIDES[:, None, None] * stakes
        returns = np.log1p(signed * (differences - means)) + signed * means
        log_wealth = self.log_wealth[..., None] + returns.cumsum(-1)
        staked = self.staked[:, None] + stakes.cumsum(-1)
        looks = slice(len(differences) - look_count, None)
        ends = [
            _mixtures.mean_lower(side[:, looks], staked[:, looks], level, n).max(initial=end)
            for side, end in zip(log_wealth, self.ends, strict=True)
        ]
        latest = log_wealth[..., -1].copy(), staked[:, -1].copy()
        return Bets(n, float(totals[-1]), float(squares[-1]), *latest, np.array(ends))
