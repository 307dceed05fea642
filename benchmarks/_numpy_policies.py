"""Every policy in NumPy, vectorised over runs, in float32.

Each takes the arms' mean rewards, the horizon and the number of runs, plays round by round, and
returns the counts `[runs, arms]`. They keep no regret, draw only the outcomes that the policy
needs, and break ties only where they matter, all of which saves them time.
"""

from collections.abc import Callable

import numpy as np

from benchmarks._harness import HostArray


class _Table:
    """The generator, the counts, and the draws that all policies share."""

    def __init__(self, means: HostArray, num_runs: int) -> None:
        self.means, self.num_arms = means.astype(np.float32), len(means)
        self.rng, self.runs = np.random.default_rng(0), np.arange(num_runs)
        self.counts = np.zeros((num_runs, len(means)), np.float32)

    def zeros(self) -> HostArray:
        """Returns `[arms, runs]`, the faster layout for sums and minima."""
        return np.zeros(self.counts.shape[::-1], np.float32)

    def handicaps(self) -> HostArray:
        """Returns small starting sums that break ties fairly, `[runs, arms]`."""
        return self.rng.random(self.counts.shape, np.float32) / 10

    def uniform(self) -> HostArray:
        return self.rng.random(len(self.runs), np.float32)

    def play(self, arm: HostArray | int) -> None:
        self.counts[self.runs, arm] += 1

    def reward(self, arm: HostArray | int) -> HostArray:
        return self.uniform() < self.means[arm]

    def all_losses(self) -> HostArray:
        return self.rng.random(self.counts.shape[::-1], np.float32) >= self.means[:, None]

    def draw(self, weights: HostArray) -> tuple[HostArray, HostArray]:
        """Plays in proportion to weights `[arms, runs]`. Returns the arm and the total weight."""
        cumulative = weights.cumsum(0)
        arm = (cumulative[:-1] <= self.uniform() * cumulative[-1]).sum(0)
        self.play(arm)
        return arm, cumulative[-1]

    def draw_and_lose(self, weights: HostArray) -> tuple[HostArray, HostArray, HostArray]:
        """Returns the arm, its loss and its probability."""
        arm, total = self.draw(weights)
        return arm, ~self.reward(arm), weights[arm, self.runs] / total


def _each_once_then(
    choose: Callable[[_Table, HostArray, int], HostArray],
    means: HostArray,
    horizon: int,
    num_runs: int,
) -> HostArray:
    table = _Table(means, num_runs)
    sums = np.zeros_like(table.counts)
    for t in range(1, horizon + 1):
        arm = t - 1 if t <= len(means) else choose(table, sums, t)
        table.play(arm)
        sums[table.runs, arm] += table.reward(arm)
    return table.counts


def ucb1(means: HostArray, horizon: int, num_runs: int, c: float = 2) -> HostArray:
    def choose(table: _Table, sums: HostArray, t: int) -> HostArray:
        return (sums / table.counts + np.sqrt(np.float32(c * np.log(t)) / table.counts)).argmax(1)

    return _each_once_then(choose, means, horizon, num_runs)


def klucb(means: HostArray, horizon: int, num_runs: int) -> HostArray:
    """Bisects to 1e-4 from Pinsker's bound, with the entropy taken out of the loop."""

    def choose(table: _Table, sums: HostArray, t: int) -> HostArray:
        p = (sums / table.counts).clip(1e-6, 1 - 1e-6)
        rest, budget = 1 - p, np.float32(np.log(t)) / table.counts
        least = p * np.log(p) + rest * np.log(rest) - budget
        low, width = p.copy(), np.minimum(np.sqrt(budget / 2), rest)
        while width.max() > 1e-4:
            width /= 2
            q = low + width
            low += width * (p * np.log(q) + rest * np.log(1 - q + 1e-30) > least)
        return low.argmax(1)

    return _each_once_then(choose, means, horizon, num_runs)


def moss(means: HostArray, horizon: int, num_runs: int) -> HostArray:
    def choose(table: _Table, sums: HostArray, t: int) -> HostArray:
        level = np.log(horizon / len(means) / table.counts).clip(0)
        return (sums / table.counts + np.sqrt(level / table.counts)).argmax(1)

    return _each_once_then(choose, means, horizon, num_runs)


def thompson(means: HostArray, horizon: int, num_runs: int) -> HostArray:
    table = _Table(means, num_runs)
    wins = np.zeros_like(table.counts)
    for _ in range(horizon):
        arm = table.rng.beta(1 + wins, 1 + table.counts - wins).argmax(1)
        table.play(arm)
        wins[table.runs, arm] += table.reward(arm)
    return table.counts


def epsilon_greedy(means: HostArray, horizon: int, num_runs: int, epsilon: float) -> HostArray:
    table = _Table(means, num_runs)
    sums, averages = table.handicaps() / 10, table.handicaps() + 2
    for _ in range(horizon):
        anywhere = table.rng.integers(len(means), size=num_runs)
        arm = np.where(table.uniform() < epsilon, anywhere, averages.argmax(1))
        table.play(arm)
        cell = table.runs, arm
        sums[cell] += table.reward(arm)
        averages[cell] = sums[cell] / table.counts[cell]
    return table.counts


def uniform(means: HostArray, horizon: int, num_runs: int) -> HostArray:
    table = _Table(means, num_runs)
    for _ in range(horizon):
        table.play(table.rng.integers(len(means), size=num_runs))
    return table.counts


def explore_then_commit(means: HostArray, horizon: int, num_runs: int, plays: int) -> HostArray:
    """Draws a reward in every round, as a simulator that takes any policy must."""
    table = _Table(means, num_runs)
    sums, exploring = table.handicaps(), min(plays * len(means), horizon)
    for t in range(exploring):
        table.play(t % len(means))
        sums[:, t % len(means)] += table.reward(t % len(means))
    arm = sums.argmax(1)
    for _ in range(exploring, horizon):
        table.play(arm)
        table.reward(arm)
    return table.counts


def decoupled(means: HostArray, horizon: int, num_runs: int) -> HostArray:
    table = _Table(means, num_runs)
    sums, averages = table.handicaps().T.copy() / 10, table.handicaps() - 1
    for t in range(horizon):
        table.play(averages.argmax(1))
        turns, observed = divmod(t, len(means))
        sums[observed] += table.reward(observed)
        averages[:, observed] = sums[observed] / (turns + 1)
    return table.counts


def one_known_arm(means: HostArray, horizon: int, num_runs: int) -> HostArray:
    table = _Table(means, num_runs)
    plays, sums = np.zeros((2, num_runs), np.float32)
    for t in range(1, horizon + 1):
        tries = sums + np.sqrt(np.float32(1.5 * np.log(t)) * plays) >= table.means[0] * plays
        plays += tries
        sums += tries & table.reward(1)
    return np.stack([horizon - plays, plays], 1)


def follow_the_leader(means: HostArray, horizon: int, num_runs: int) -> HostArray:
    table = _Table(means, num_runs)
    totals = table.handicaps()
    for _ in range(horizon):
        table.play(totals.argmin(1))
        totals += table.rng.random(totals.shape, np.float32) >= table.means
    return table.counts


def hedge(means: HostArray, horizon: int, num_runs: int, doubling: bool = False) -> HostArray:
    table, log_arms = _Table(means, num_runs), np.log(len(means))
    totals = table.zeros()
    for t in range(1, horizon + 1):
        if not doubling:
            rate = np.float32(2 * np.sqrt(log_arms / t))
        elif t & (t - 1) == 0:
            totals, rate = table.zeros(), np.float32(np.sqrt(8 * log_arms / t))
        table.draw(np.exp(rate * (totals.min(0) - totals)))
        totals += table.all_losses()
    return table.counts


def adahedge(means: HostArray, horizon: int, num_runs: int) -> HostArray:
    table = _Table(means, num_runs)
    totals, gaps = table.zeros(), np.full(num_runs, 1e-12, np.float32)
    least = totals.min(0)
    for _ in range(horizon):
        rate = np.float32(np.log(len(means))) / gaps
        weights = np.exp(rate * (least - totals))
        _, mass = table.draw(weights)
        losses, before = table.all_losses(), least
        totals += losses
        least = totals.min(0)
        mix_loss = least - before - np.log(np.exp(rate * (least - totals)).sum(0) / mass) / rate
        gaps += ((weights * losses).sum(0) / mass - mix_loss).clip(0)
    return table.counts


def exp3(means: HostArray, horizon: int, num_runs: int, implicit: bool = False) -> HostArray:
    table, num_arms = _Table(means, num_runs), len(means)
    losses, fixed = table.zeros(), np.sqrt(2 * np.log(num_arms + 1) / (num_arms * horizon))
    for t in range(1, horizon + 1):
        rate = np.float32(fixed if implicit else np.sqrt(np.log(num_arms) / (num_arms * t)))
        arm, loss, chance = table.draw_and_lose(np.exp(rate * (losses.min(0) - losses)))
        losses[arm, table.runs] += loss / (chance + rate / 2 if implicit else chance)
    return table.counts


def exp3_rewards(means: HostArray, horizon: int, num_runs: int) -> HostArray:
    table, num_arms = _Table(means, num_runs), len(means)
    gains = table.zeros()
    gamma = np.float32(min(1, np.sqrt(num_arms * np.log(num_arms) / ((np.e - 1) * horizon))))
    for _ in range(horizon):
        weights = np.exp(gamma / num_arms * (gains - gains.max(0)))
        mixed = weights * ((1 - gamma) / weights.sum(0)) + gamma / num_arms
        arm, loss, chance = table.draw_and_lose(mixed)
        gains[arm, table.runs] += ~loss / chance
    return table.counts


def exp4(means: HostArray, horizon: int, num_runs: int, advice: HostArray) -> HostArray:
    """Plays EXP4 on advice `[rounds, experts, arms]`."""
    table, (_, num_experts, num_arms) = _Table(means, num_runs), advice.shape
    losses = np.zeros((num_experts, num_runs), np.float32)
    rate = np.float32(np.sqrt(2 * np.log(num_experts) / (num_arms * horizon)))
    for today in advice[:horizon].astype(np.float32):
        arm, loss, chance = table.draw_and_lose(today.T @ np.exp(rate * (losses.min(0) - losses)))
        losses += today.take(arm, 1) * (loss / chance)
    return table.counts


def tsallis_inf(means: HostArray, horizon: int, num_runs: int, reduced: bool = False) -> HostArray:
    """Plays Tsallis-INF, with Newton steps until the weights sum to within 1e-4 of 1."""
    table = _Table(means, num_runs)
    losses, x = table.zeros(), np.zeros(num_runs, np.float32)
    for t in range(1, horizon + 1):
        rate = np.float32((4 if reduced else 2) / np.sqrt(t))
        highest = losses.min(0) - 2 / rate
        for _ in range(50):
            x = np.minimum(x, highest)
            roots = 2 / rate / (losses - x)
            weights = roots * roots
            excess = weights.sum(0) - 1
            if abs(excess).max() < 1e-4:
                break
            x -= excess / (rate * (weights * roots).sum(0))
        arm, loss, chance = table.draw_and_lose(weights)
        if reduced:
            baselines = (weights >= rate**2) * np.float32(0.5)
            losses += baselines
            loss = loss - baselines[arm, table.runs]
        losses[arm, table.runs] += loss / chance
    return table.counts
