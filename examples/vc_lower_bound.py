"""Simulates why no bound can help once a class shatters twice as many points as the sample has.

Inputs are uniform over those 2n points, whose labels are fair coins. A learner can fit the sample
perfectly, but knows nothing of the points that it has not seen, which are half or more.
"""

import numpy as np
from _figures import command_line, panels

import jaxbounds as jb

SIZES, RUNS = [1, 2, 5, 10, 20, 50, 100, 200, 500], 5000


def gaps(rng: np.random.Generator, n: int) -> np.ndarray:
    """Returns each run's true risk less its empirical risk, for a learner that memorises."""
    labels = rng.random((RUNS, 2 * n)) < 0.5
    runs, sample = np.arange(RUNS)[:, None], rng.integers(0, 2 * n, (RUNS, n))
    predictions = np.zeros_like(labels)
    predictions[runs, sample] = labels[runs, sample]
    errors = predictions != labels
    return errors.mean(1) - errors[runs, sample].mean(1)


def main() -> None:
    rng, sizes = np.random.default_rng(0), np.array(SIZES)
    results = np.array([gaps(rng, n) for n in SIZES])
    shares = (results >= 1 / 8).mean(1)
    radii = jb.selection.vc_upper(0, vc_dim=2 * sizes, n=sizes, delta=0.05, growth="sauer")

    with panels(command_line(__file__, __doc__).plot, 2) as (left, right):
        means = results.mean(1)
        jb.plot.bounds(sizes, {"simulated mean": results.T}, ax=left)
        left.axhline(1 / 4, color="C3", linestyle="--", label="lower bound, 1/4")
        left.set(title="The gap does not shrink", ylabel="true risk − empirical risk")
        right.plot(sizes, shares, label="simulated")
        right.axhline(1 / 8, color="C3", linestyle="--", label="lower bound, 1/8")
        right.set(title="It is seldom small", ylabel="P(gap ≥ 1/8)")
        for axes in (left, right):
            axes.set(xscale="log", xlabel="sample size n, with VC dimension 2n")
            axes.set_ylim(bottom=0)
        print(f"The mean gap is {means[0]:.2f} at n = 1, and tends to {means[-1]:.2f}.")
        print(f"It is 1/8 or more in at least {shares.min():.0%} of runs.")
        print(f"The VC bound is rightly vacuous: its radius is at least {radii.min():.1f}.")


if __name__ == "__main__":
    main()
