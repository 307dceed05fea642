"""Linear policies with 8 features and 10 arms, against NumPy and MABWiser."""

import functools

import jax
import numpy as np

from benchmarks._harness import OURS, Contender, HostArray, Report, can_run, require_agreement
from jaxbounds import online

KEY, FEATURES, ARMS, SIGMA = jax.random.key(0), 8, 10, 0.5
WEIGHTS = np.random.default_rng(0).standard_normal((ARMS, FEATURES), np.float32) / 2
bind = functools.partial


def cube(rng: np.random.Generator, *shape: int) -> HostArray:
    return (rng.random((*shape, FEATURES), np.float32) * 2 - 1) * np.float32(FEATURES**-0.5)


def linear_numpy(shared: bool, draws: bool, horizon: int, num_runs: int) -> HostArray:
    """Keeps V⁻¹ in float32 by Sherman and Morrison's update, and returns each run's regret."""
    rng, runs, regret = np.random.default_rng(0), np.arange(num_runs), np.zeros(num_runs)
    models = 1 if shared else ARMS
    inverses = np.tile(np.eye(FEATURES, dtype=np.float32), (num_runs, models, 1, 1))
    weights = np.zeros((num_runs, models, FEATURES), np.float32)
    for _ in range(horizon):
        if shared:
            x = cube(rng, num_runs, ARMS)
            means, gains = x @ WEIGHTS[0], x @ inverses[:, 0]
            scores, variances = (x @ weights.mT)[..., 0], np.einsum("rad,rad->ra", gains, x)
        else:
            x = cube(rng, num_runs)[..., None]
            gains = (inverses.reshape(num_runs, -1, FEATURES) @ x).reshape(weights.shape)
            means, scores, variances = (
                x[..., 0] @ WEIGHTS.T,
                (weights @ x)[..., 0],
                (gains @ x)[..., 0],
            )
        bonus = SIGMA * rng.standard_normal(scores.shape, np.float32) if draws else 1
        arm = (scores + bonus * np.sqrt(variances)).argmax(1)
        played, model = (runs, arm), (runs, arm % models)
        regret += means.max(1) - means[played]
        error = means[played] + SIGMA * rng.standard_normal(num_runs, np.float32) - scores[played]
        gain = gains[played]
        step = gain / (1 + variances[played])[:, None]
        weights[model] += step * error[:, None]
        inverses[(slice(None), 0) if shared else model] -= step[:, :, None] * gain[:, None]
    return regret


def linucb_mabwiser(horizon: int, num_runs: int) -> HostArray:
    """Plays one run after another, since it has no batch of runs."""
    from mabwiser.mab import MAB, LearningPolicy

    rng, regret = np.random.default_rng(0), np.zeros(num_runs)
    for run in range(num_runs):
        policy = MAB(list(range(ARMS)), LearningPolicy.LinUCB(alpha=1))
        policy.fit([0], [0], np.zeros((1, FEATURES)))  # it must be fitted before it predicts
        for x in cube(rng, horizon, 1):
            arm, means = policy.predict(x), WEIGHTS @ x[0]
            policy.partial_fit([arm], [rng.normal(means[arm], SIGMA)], x)
            regret[run] += means.max() - means[arm]
    return regret


def main() -> None:
    report = Report(__doc__)
    num_runs, horizon = max(report.scaled(1024), 16), max(report.scaled(report.pick(1000, 300)), 50)
    many = num_runs * report.options.fill
    jobs = {"LinUCB, disjoint": (False, False)}
    jobs |= report.pick({"LinUCB, shared": (True, False), "Thompson, disjoint": (False, True)}, {})
    for name, (shared, draws) in jobs.items():
        env = online.Linear(WEIGHTS[0] if shared else WEIGHTS, num_arms=ARMS, sigma=SIGMA)
        policy = online.LinearThompson(SIGMA) if draws else online.LinUCB()
        play = bind(online.simulate, KEY, policy, env, horizon=horizon, num_runs=many)
        baseline = bind(linear_numpy, shared, draws, horizon, num_runs)
        contenders = {
            OURS: Contender(lambda play=play: play().pseudo_regret[:, -1], horizon * many),
            "NumPy": Contender(baseline, horizon * num_runs, None if draws else 6),
        }
        if not (shared or draws) and can_run("LinUCB in MABWiser", "mabwiser"):
            contenders["MABWiser"] = Contender(bind(linucb_mabwiser, horizon, 4), horizon * 4)
        regrets = report.compare(
            f"{name}, {many:,} runs of {horizon:,} rounds", "steps", contenders
        )
        ours = np.asarray(regrets.pop(OURS))
        for baseline_name, theirs in regrets.items():
            error = ours.std() * np.sqrt(1 / len(ours) + 1 / len(theirs))
            require_agreement(baseline_name, abs(ours.mean() - theirs.mean()), 4 * error)
    report.save()


if __name__ == "__main__":
    main()
