"""Bandit simulation: every policy against NumPy, three against compiled loops, and growth."""

import functools
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import _numpy_policies as numpy
from benchmarks import _ucb1_baselines as compiled
from benchmarks._harness import (
    OURS,
    Contender,
    HostArray,
    Report,
    can_run,
    require_agreement,
    timed,
)
from jaxbounds import online

KEY, NUM_EXPERTS, EXPERT_ROUNDS = jax.random.key(0), 10, 2000
FAMILIES = ["UCB1", "Thompson", "Hedge", "EXP3", "Tsallis-INF"]
bind = functools.partial


class Entry(NamedTuple):
    """A policy, the same in NumPy, and enough rounds to outlast the cost of a call."""

    policy: online.Policy
    baseline: Callable[..., HostArray]
    horizon: int
    target: float = 5


def means_of(num_arms: int) -> HostArray:
    return np.array([0.5] + [0.4] * (num_arms - 1))


def advice_on(num_arms: int) -> HostArray:
    """Returns advice in which each expert favours one arm, with fresh noise in every round."""
    noise = np.random.default_rng(0).dirichlet(np.ones(num_arms), (EXPERT_ROUNDS, NUM_EXPERTS))
    return (noise + np.eye(num_arms)[np.arange(NUM_EXPERTS) % num_arms]) / 2


POLICIES = {
    "UCB1": Entry(online.UCB1(), numpy.ucb1, 4000),
    "kl-UCB": Entry(online.KLUCB(), numpy.klucb, 500),
    "MOSS": Entry(online.MOSS(), numpy.moss, 4000),
    "Thompson": Entry(online.Thompson(), numpy.thompson, 1000, target=2),
    "ε-greedy": Entry(online.EpsilonGreedy(0.1), bind(numpy.epsilon_greedy, epsilon=0.1), 4000),
    "uniform": Entry(online.Uniform(), numpy.uniform, 20_000),
    "explore, commit": Entry(
        online.ExploreThenCommit(200), bind(numpy.explore_then_commit, plays=200), 20_000
    ),
    "decoupled": Entry(online.Decoupled(), numpy.decoupled, 8000),
    "one known arm": Entry(online.OneKnownArm(), numpy.one_known_arm, 40_000),
    "follow the leader": Entry(online.FollowTheLeader(), numpy.follow_the_leader, 8000),
    "Hedge": Entry(online.Hedge(), numpy.hedge, 2000),
    "doubling Hedge": Entry(
        online.Doubling(online.Hedge()), bind(numpy.hedge, doubling=True), 2000
    ),
    "AdaHedge": Entry(online.AdaHedge(), numpy.adahedge, 2000),
    "EXP3": Entry(online.Exp3(), numpy.exp3, 2000),
    "EXP3-IX": Entry(online.Exp3IX(), bind(numpy.exp3, implicit=True), 2000),
    "EXP3, rewards": Entry(online.Exp3Rewards(), numpy.exp3_rewards, 2000),
    "EXP4": Entry(online.Exp4(NUM_EXPERTS), bind(numpy.exp4, advice=advice_on(10)), EXPERT_ROUNDS),
    "Tsallis-INF": Entry(online.TsallisInf(), numpy.tsallis_inf, 2000),
    "Tsallis-INF, reduced": Entry(
        online.TsallisInf(estimator="reduced_variance"), bind(numpy.tsallis_inf, reduced=True), 2000
    ),
}


def simulation(name: str, num_arms: int, horizon: int, num_runs: int, **options: Any) -> Contender:
    env: online.Environment = online.Bernoulli(rewards=means_of(num_arms))
    if name == "EXP4":
        env = online.Experts(env, advice=advice_on(num_arms))
    play = bind(
        online.simulate, KEY, POLICIES[name].policy, env, horizon=horizon, num_runs=num_runs
    )
    return Contender(lambda: play(**options).counts, horizon * num_runs)


def require_same_regret(title: str, counts: dict[str, Any]) -> None:
    regrets = {name: 0.1 * np.asarray(x)[:, 1:].sum(1) for name, x in counts.items()}
    ours = regrets.pop(OURS)
    for name, theirs in regrets.items():
        error = np.sqrt(theirs.var() / len(theirs) + ours.var() / len(ours))
        require_agreement(f"{title} in {name}", abs(theirs.mean() - ours.mean()), 4 * error)


def against_compiled_loops(report: Report, num_runs: int) -> None:
    horizon, means = report.pick(10_000, 4000), means_of(10)
    many = num_runs * report.options.fill
    others = {
        "vmap of scan": (bind(compiled.ucb1_vmap_of_scan, jnp.asarray(means)), many, 5),
    }
    if can_run("UCB1 in numba", "numba"):
        from benchmarks._numba_baselines import ucb1_numba

        others["numba"] = bind(ucb1_numba, means), num_runs, 4
    contenders = {OURS: simulation("UCB1", 10, horizon, many)} | {
        name: Contender(bind(play, 2.0, horizon, runs), horizon * runs, target)
        for name, (play, runs, target) in others.items()
    }
    title = f"UCB1, {many:,} runs of {horizon:,} rounds"
    require_same_regret("UCB1", report.compare(title, "steps", contenders))


def against_numba(report: Report, names: list[str], num_runs: int) -> None:
    if not names or not can_run(" and ".join(names) + " in numba", "numba"):
        return
    from benchmarks._numba_baselines import klucb_numba, thompson_numba

    horizon, many = max(report.scaled(report.pick(2000, 500)), 100), num_runs * report.options.fill
    for name in names:
        loop = bind({"Thompson": thompson_numba, "kl-UCB": klucb_numba}[name], means_of(10))
        contenders = {
            OURS: simulation(name, 10, horizon, many),
            "numba": Contender(bind(loop, horizon, num_runs), horizon * num_runs),
        }
        title = f"{name}, {many:,} runs of {horizon:,} rounds"
        require_same_regret(name, report.compare(title, "steps", contenders))


def cost_of_a_call(report: Report, sizes: list[int]) -> None:
    rows = []
    for num_runs in sizes:
        run = simulation("UCB1", 10, 1, num_runs).run
        timed(run, report.options.pause)
        seconds = statistics.median(timed(run, 0)[0] for _ in range(101))
        rows.append({"runs": f"{num_runs:,}", "ms": 1000 * seconds})
    report.table("A call that plays one round", rows)


def against_numpy(report: Report, names: list[str], num_runs: int) -> None:
    rows, many = [], num_runs * report.options.fill
    for name in names:
        entry, num_arms = POLICIES[name], 2 if name == "one known arm" else 10
        horizon = max(report.scaled(entry.horizon // report.pick(1, 3)), 100)
        baseline = bind(entry.baseline, means_of(num_arms), horizon, num_runs)
        contenders = {
            OURS: simulation(name, num_arms, horizon, many),
            "NumPy": Contender(baseline, horizon * num_runs, entry.target),
        }
        (ours, theirs), counts = report.measure("steps", contenders, repeats=3)
        require_same_regret(name, counts)
        rows.append(
            {"policy": name, "rounds": horizon}
            | {column: ours[column] for column in ("compile s", "million steps/s")}
            | {"NumPy": theirs["million steps/s"]}
            | {column: theirs[column] for column in ("speed-up", "target", "met")}
        )
    report.table(f"Against NumPy, {many:,} runs", rows)


def growth_with_arms(report: Report, names: list[str], num_runs: int) -> None:
    rows = []
    for name in names:
        row: dict[str, Any] = {"policy": name}
        for num_arms in report.options.arms or report.pick([2, 10, 100, 1000], [100]):
            horizon = report.scaled(POLICIES[name].horizon * 100 // max(num_arms, 10))
            jax.clear_caches()
            contender = simulation(name, num_arms, max(horizon, 100), num_runs)
            (found,), _ = report.measure("steps", {OURS: contender}, repeats=1)
            row[f"K = {num_arms}: ns/arm"] = 1000 / found["million steps/s"] / num_arms
            row[f"{num_arms}: compile s"] = found["compile s"]
        rows.append(row)
    report.table(f"Growth with the arms, {num_runs:,} runs", rows)


def one_long_run(report: Report, names: list[str]) -> None:
    """Times one run on constant losses, whose regret can be checked from the counts."""
    # One run has no parallel work, so an accelerator is far slower at it.
    horizon, rows = report.scaled(20_000_000 // report.options.fill), []
    env = online.Discrete(losses=[[0.3], [0.4]])
    for name in names:
        play = bind(
            online.simulate, KEY, POLICIES[name].policy, env, horizon=horizon, hindsight=True
        )
        seconds, runs = timed(play)
        good, bad = runs.counts[0].tolist()
        error = abs(float(runs.regret[0, -1]) / (0.1 * bad) - 1)
        require_agreement(f"{name}'s count", abs(good + bad - horizon), 0)
        require_agreement(f"{name}'s regret", error, 1e-6)
        rows.append(
            {"policy": name, "s": seconds, "worse arm's plays": bad, "error in regret": error}
        )
    report.table(f"One run of {horizon:,} rounds, compilation included", rows)


def main() -> None:
    report = Report(
        __doc__,
        policies={"nargs": "+", "choices": POLICIES, "metavar": "NAME"},
        grow={"nargs": "+", "choices": POLICIES.keys() - {"one known arm"}, "metavar": "NAME"},
        arms={"nargs": "+", "type": int},
    )
    num_runs = max(report.scaled(4096), 32)
    families = report.options.grow or report.pick(FAMILIES, FAMILIES[:1])
    against_compiled_loops(report, num_runs)
    names = report.options.policies or report.pick(list(POLICIES), [*FAMILIES, "kl-UCB"])
    against_numba(report, [x for x in names if x in ("Thompson", "kl-UCB")], num_runs)
    cost_of_a_call(report, report.pick([1, num_runs], [num_runs]))
    against_numpy(report, names, num_runs)
    growth_with_arms(report, families, max(num_runs // 8, 32) * report.options.fill)
    one_long_run(report, [name for name in families if name != "EXP4"])
    report.save()


if __name__ == "__main__":
    main()
