"""Compares kl with split-kl on a variable in {0, ½, 1}, as its mass gathers at ½."""

import numpy as np
from _figures import command_line, panels

import jaxbounds as jb

N, DELTA, REPEATS = 100, 0.05, 200
CHANCES = np.linspace(0, 1, 101)


def ternary_samples() -> np.ndarray:
    """Returns `[chances, repeats, n]` draws that are ½ with each chance, and else 0 or 1."""
    rng, shape = np.random.default_rng(0), (len(CHANCES), REPEATS, N)
    return np.where(rng.random(shape) < CHANCES[:, None, None], 0.5, rng.integers(0, 2, shape))


def main() -> None:
    samples = ternary_samples()
    means = samples.mean(-1)
    kl = jb.concentration.kl_upper(means, n=N, delta=DELTA)
    split = jb.concentration.split_kl_upper(samples, knots=[0, 0.5, 1], delta=DELTA)

    with panels(command_line(__file__, __doc__).plot, 1) as (axes,):
        gaps = {"kl": (kl - means).T, "split-kl": (split - means).T}
        jb.plot.bounds(CHANCES, gaps, ax=axes)
        kl_gap, split_gap = (np.mean(x, 0) for x in gaps.values())
        axes.set(title=f"n = {N}, δ = {DELTA}", xlabel="P(X = ½)", ylabel="bound − sample mean")
        print(f"kl stays within {kl_gap.min():.3f} to {kl_gap.max():.3f} of the mean.")
        print(f"split-kl falls from {split_gap[0]:.3f} to {split_gap[-1]:.3f}.")
        print(f"It is the tighter from a chance of {CHANCES[split_gap < kl_gap][0]:.2f}.")


if __name__ == "__main__":
    main()
