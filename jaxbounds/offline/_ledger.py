"""The results of a replay, added up in float64 on the host."""

import dataclasses

import numpy as np

from jaxbounds._numerics.floats import HostArray
from jaxbounds.offline._log import Log


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Replay:
    """The results of a replay, as NumPy arrays. Each run is a row.

    Attributes:
        rows: After how many rows of the log each record was taken, `[records]`.
        rounds: How many rounds the policy had played by then, `[runs, records]`. That is `rows`
            for importance weighting, and about 1/K of it for rejection.
        rewards: The reward credited to it by then. Divide by `rounds` for its mean reward.
        regret: The reward credited to the arm that is best up to that row, less `rewards`.
        counts: How many of its rounds went to each arm, `[runs, arms]`.
    """

    rows: HostArray
    rounds: HostArray
    rewards: HostArray
    regret: HostArray
    counts: HostArray


class Ledger:
    """Adds up what each run is credited between one record and the next."""

    def __init__(self, log: Log, records: HostArray, num_runs: int, rejects: bool) -> None:
        self.log, self.records, self.rejects = log, records, rejects
        self.credits = log.rewards.astype(np.float64) / (1 if rejects else log.propensities)
        self.periods = np.searchsorted(records, np.arange(len(log)), side="right")
        self.rewards = np.zeros((len(records), num_runs))
        self.rounds = np.zeros((len(records), num_runs), np.int64)
        self.counts = np.zeros((num_runs, log.num_arms), np.int64)

    def enter(self, first: int, arms: HostArray) -> None:
        """Records the arms `[rows, runs]` that were picked from row `first` on."""
        num_runs, num_arms = self.counts.shape
        if (outside := (arms < 0) | (arms >= num_arms)).any():
            raise ValueError(
                f"policy must choose arms from 0 to {num_arms - 1}, "
                f"but did not in row {first + outside.any(1).argmax()}"
            )
        rows = slice(first, first + len(arms))
        matched = arms == self.log.actions[rows, None]
        counted = matched if self.rejects else np.ones_like(matched)
        periods, starts = np.unique(self.periods[rows], return_index=True)
        self.rewards[periods] += np.add.reduceat(matched * self.credits[rows, None], starts)
        self.rounds[periods] += np.add.reduceat(counted, starts, dtype=np.int64)
        cells = (arms + num_arms * np.arange(num_runs))[counted]
        self.counts += np.bincount(cells, minlength=self.counts.size).reshape(self.counts.shape)

    def result(self) -> Replay:
        """Returns the running totals."""
        by_arm = np.zeros((len(self.records), self.log.num_arms))
        np.add.at(by_arm, (self.periods, self.log.actions), self.credits)
        rewards = self.rewards.cumsum(0).T
        return Replay(
            rows=self.records,
            rounds=self.rounds.cumsum(0).T,
            rewards=rewards,
            regret=by_arm.cumsum(0).max(1) - rewards,
            counts=self.counts,
        )
