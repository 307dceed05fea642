"""The standard and the improved UCB1 on two Bernoulli arms, for three gaps."""

import jax
from _figures import command_line, panels

import jaxbounds as jb

GAPS, CONSTANTS, HORIZON, RUNS = (1 / 4, 1 / 8, 1 / 16), (1.5, 1.0), 100_000, 20


def main() -> None:
    options = command_line(__file__, __doc__)
    policies = [jb.online.UCB1(c=c) for c in CONSTANTS]
    envs = [jb.online.Bernoulli(rewards=[0.5 + gap / 2, 0.5 - gap / 2]) for gap in GAPS]
    runs = jb.online.sweep(jax.random.key(0), policies, envs, horizon=HORIZON, num_runs=RUNS)
    regrets = runs.pseudo_regret

    with panels(options.plot, len(GAPS)) as row:
        for j, (axes, env) in enumerate(zip(row, envs, strict=True)):
            title = f"Gap 1/{1 / GAPS[j]:.0f}"
            bounds = {
                f"c = {c:g}": jb.online.regret.ucb1_upper(env.gaps, horizon=runs.rounds, c=c)
                for c in CONSTANTS
            }
            jb.plot.regret(runs, names=list(bounds), env=j, bounds=bounds, ax=axes).set(title=title)
            for (name, bound), regret in zip(bounds.items(), regrets[:, j, :, -1], strict=True):
                print(f"{title}, {name}: regret {regret.mean():.0f}, bound {bound[-1]:.0f}")
            gain = jb.online.summarize(regrets[0, j, :, -1] - regrets[1, j, :, -1])
            print(f"  c = 1 gains {gain.mean:.0f}, with standard error {gain.standard_error:.0f}")


if __name__ == "__main__":
    main()
