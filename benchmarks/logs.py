"""Replay, evaluation and PAC-Bayes optimisation on a uniform click log with 16 arms."""

import functools

import jax
import numpy as np

from benchmarks._harness import OURS, Contender, HostArray, Report, require_agreement
from benchmarks._problems import click_log
from jaxbounds import offline, online

KEY, RUNS = jax.random.key(0), 10
bind = functools.partial


def weighted_exp3_numpy(log: offline.Log) -> HostArray:
    """Replays EXP3, vectorised over the runs, and returns each one's credited reward."""
    rng, num_arms = np.random.default_rng(0), log.num_arms
    losses, clicks = np.zeros((num_arms, RUNS)), np.zeros(RUNS)
    rates = np.sqrt(np.log(num_arms) / np.arange(1, len(log) + 1))
    for rate, action, reward in zip(rates, log.actions, log.rewards, strict=True):
        weights = np.exp(rate * (losses.min(0) - losses))
        chances = weights[action] / weights.sum(0)
        matched = rng.random(RUNS) < chances
        losses[action] += matched * (1 - reward) / chances
        clicks += matched * reward
    return num_arms * clicks


def main() -> None:
    report = Report(__doc__)
    log = click_log(report.scaled(report.pick(700_000, 50_000)))
    num_runs = RUNS * report.options.fill

    def replay(policy: online.Policy, method: str = "importance_weighted") -> HostArray:
        return offline.replay(KEY, policy, log, method=method, num_runs=num_runs).rewards[:, -1]

    contenders = {
        OURS: Contender(bind(replay, offline.WeightedExp3()), len(log) * num_runs),
        "NumPy": Contender(bind(weighted_exp3_numpy, log), len(log) * RUNS),
    }
    rows, rewards = report.measure("steps", contenders, repeats=1)
    report.table(f"Weighted EXP3 on {len(log):,} rows, {num_runs} runs", rows)
    error = np.sqrt(sum(x.var(ddof=1) / len(x) for x in rewards.values()))
    require_agreement("NumPy", abs(rewards[OURS].mean() - rewards["NumPy"].mean()), 5 * error)

    policies = np.random.default_rng(1).dirichlet(
        np.full(16, 0.3), report.scaled(report.pick(10**6, 10**5))
    )
    jobs = {
        "replay weighted UCB1": bind(replay, offline.WeightedUCB1()),
        "replay UCB1 by rejection": bind(replay, online.UCB1(), "rejection"),
        "replay Thompson by rejection": bind(replay, online.Thompson(), "rejection"),
        "evaluate one policy": bind(offline.evaluate, log, np.full(16, 1 / 16), delta=0.05),
        f"maximize over {len(policies):,} policies": bind(
            offline.maximize, log, policies, delta=0.05
        ),
    }
    rows = []
    for name, job in jobs.items():
        (found,), _ = report.measure("rows", {OURS: Contender(job, len(log))}, repeats=1)
        rows.append({"job": name, "compile s": found["compile s"], "run s": found["run s"]})
    report.table("Other jobs on that log", rows)
    report.save()


if __name__ == "__main__":
    main()
