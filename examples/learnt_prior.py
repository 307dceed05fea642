"""Learns a prior across tasks, by differentiating through `pacbayes.optimal_posterior`.

Each task is to find a noisy threshold on [0, 1] from 30 examples. The thresholds of all tasks lie
near 0.7. The prior is trained so that the posterior which it leads to does well on other examples
of the same task. It has not seen a new task's examples, so that task's certificate is valid.
"""

import jax
import numpy as np
import optax
from _figures import command_line, panels
from jax import Array

import jaxbounds as jb

N, DELTA, NUM_TASKS = 30, 0.05, 64
THRESHOLDS = np.linspace(0, 1, 200)


def empirical_risks(rng: np.random.Generator, truths: np.ndarray) -> np.ndarray:
    """Returns every threshold's error on a fresh sample of each task, `[tasks, thresholds]`."""
    x = rng.random((len(truths), 1, N))
    y = (x > truths[:, None, None]) ^ (rng.random(x.shape) < 0.05)
    return ((x > THRESHOLDS[:, None]) != y).mean(-1)


def main() -> None:
    options, rng = command_line(__file__, __doc__), np.random.default_rng(0)
    truths, new_truths = rng.normal(0.7, 0.02, (2, NUM_TASKS))
    training, validation = empirical_risks(rng, truths), empirical_risks(rng, truths)

    def validation_risk(prior: jb.Categorical) -> Array:
        def of_task(risks: Array, other_risks: Array) -> Array:
            posterior = jb.pacbayes.optimal_posterior(risks, n=N, delta=DELTA, prior=prior)
            return posterior.expect(other_risks)

        return jax.vmap(of_task)(training, validation).mean()

    uniform = jb.Categorical.uniform(len(THRESHOLDS))
    learnt, history = jb.optimize.descend(
        validation_risk, uniform, optimizer=optax.adam(0.1), num_steps=30
    )
    print(f"The validation risk falls from {history[0]:.2f} to {history[-1]:.2f}.")
    new_tasks = empirical_risks(rng, new_truths)
    for name, prior in ("uniform", uniform), ("learnt", learnt):
        fits = [jb.pacbayes.minimize(risks, n=N, delta=DELTA, prior=prior) for risks in new_tasks]
        mean = np.mean([fit.certificate.value for fit in fits])
        print(f"With the {name} prior, new tasks are certified at {mean:.2f} on average.")

    with panels(options.plot, 1) as (axes,):
        axes.plot(THRESHOLDS, learnt.probs, label="learnt")
        axes.plot(THRESHOLDS, uniform.probs, label="uniform")
        axes.set(title="A prior from 64 tasks", xlabel="threshold", ylabel="probability")


if __name__ == "__main__":
    main()
