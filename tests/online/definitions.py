"""The policies as their papers define them, in float64.

Each takes the losses `[rounds, arms]` and the arms that were played, and yields what the policy
must have done in each round: its distribution, or for an index policy its indices.
"""

import numpy as np
from scipy import integrate, optimize, special, stats

from tests import oracles


def by_index(index):
    def definition(losses, arms):
        plays, rewards = np.zeros((2, losses.shape[1]))
        for t, (row, arm) in enumerate(zip(losses, arms, strict=True), 1):
            yield index(rewards / plays, plays, t) if plays.all() else 1.0 * (plays == 0)
            plays[arm] += 1
            rewards[arm] += 1 - row[arm]

    return definition


def klucb(level):
    return by_index(lambda mean, n, t: np.vectorize(oracles.scipy_kl_upper)(mean, level(t) / n))


def moss(horizon):
    return by_index(lambda mean, n, t: mean + np.sqrt(np.log(horizon / len(n) / n).clip(0) / n))


def explore_then_commit(losses, arms, plays):
    num_arms = losses.shape[1]
    trial = np.arange(plays * num_arms)
    for t in range(len(arms)):
        if t < len(trial):
            yield -np.bincount(arms[:t], minlength=num_arms)
        else:
            yield -np.bincount(arms[trial], losses[trial, arms[trial]])


def one_known_arm(losses, arms, known):
    for t in range(1, len(arms) + 1):
        tried = 1 - losses[: t - 1][arms[: t - 1] == 1, 1]
        hope = tried.mean() + np.sqrt(3 * np.log(t) / (2 * len(tried))) if len(tried) else 9
        yield np.array([known, hope])


def follow_the_leader(losses, arms):
    return losses - losses.cumsum(0)


def hedge(losses, arms, rate):
    t = np.arange(1, len(losses) + 1)[:, None]
    return special.softmax(rate(t) * (losses - losses.cumsum(0)), 1)


def doubling_hedge(losses, arms):
    for t in range(1, len(losses) + 1):
        start = 2 ** (t.bit_length() - 1)
        rate = np.sqrt(8 * np.log(losses.shape[1]) / start)
        yield special.softmax(-rate * losses[start - 1 : t - 1].sum(0))


def adahedge(losses, arms):
    totals, gaps = np.zeros(losses.shape[1]), 0
    for row in losses:
        if gaps:
            rate = np.log(len(row)) / gaps
            log_p = special.log_softmax(-rate * totals)
            p, mix = np.exp(log_p), -special.logsumexp(log_p - rate * row) / rate
        else:
            p = (totals == totals.min()) / (totals == totals.min()).sum()
            mix = (totals + row).min() - totals.min()
        yield p
        totals, gaps = totals + row, gaps + max(p @ row - mix, 0)


def exp3(losses, arms, rate, implicit=False):
    estimates = np.zeros(losses.shape[1])
    for t, (row, arm) in enumerate(zip(losses, arms, strict=True), 1):
        yield (p := special.softmax(-rate(t) * estimates))
        estimates[arm] += row[arm] / (p[arm] + implicit * rate(t) / 2)


def exp3_rewards(losses, arms, gamma):
    gains = np.zeros(num_arms := losses.shape[1])
    for row, arm in zip(losses, arms, strict=True):
        yield (p := (1 - gamma) * special.softmax(gamma / num_arms * gains) + gamma / num_arms)
        gains[arm] += (1 - row[arm]) / p[arm]


def exp4(losses, arms, advice, rate):
    estimates = np.zeros(advice.shape[1])
    for row, arm, q in zip(losses, arms, advice, strict=True):
        yield (p := special.softmax(-rate * estimates) @ q)
        estimates += q[:, arm] * row[arm] / p[arm]


def tsallis_weights(estimates, rate):
    def weights(x):
        return 4 / (rate * (estimates - estimates.min() + x)) ** 2

    return weights(optimize.brentq(lambda x: weights(x).sum() - 1, 1 / rate, 1e3 / rate))


def tsallis_inf(losses, arms, reduced):
    estimates = np.zeros(losses.shape[1])
    for t, (row, arm) in enumerate(zip(losses, arms, strict=True), 1):
        rate = (4 if reduced else 2) / np.sqrt(t)
        yield (p := tsallis_weights(estimates, rate))
        baselines = reduced * (p >= rate**2) / 2
        estimates += baselines
        estimates[arm] += (row[arm] - baselines[arm]) / p[arm]


def chance_of_largest(a, b, arm):
    def others_below(quantile):
        x = stats.beta.ppf(quantile, a[arm], b[arm])
        return np.delete(special.betainc(a, b, x), arm).prod()

    breaks = special.betainc(a[arm], b[arm], stats.beta.ppf([[1e-6], [0.5], [1 - 1e-6]], a, b))
    points = np.unique(breaks[(breaks > 1e-9) & (breaks < 1 - 1e-9)].round(12))
    return integrate.quad(others_below, 0, 1, points=points, limit=200, epsabs=1e-7)[0]
