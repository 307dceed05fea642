"""Compares kl with the unexpected Bernstein inequality, and shows what centring it gains."""

import functools

from _figures import command_line, panels
from split_kl import CHANCES, DELTA, N, ternary_samples

import jaxbounds as jb


def main() -> None:
    samples = ternary_samples()
    means = samples.mean(-1)
    unexpected = functools.partial(jb.concentration.unexpected_bernstein_upper, delta=DELTA)
    bounds = {
        "kl": jb.concentration.kl_upper(means, n=N, delta=DELTA),
        "simple unexpected Bernstein": unexpected(samples, lam=[0.5, 0.25], simple=True),
        "unexpected Bernstein centred at ½": unexpected(samples, center=0.5),
    }

    with panels(command_line(__file__, __doc__).plot, 1) as (axes,):
        gaps = {name: (values - means).T for name, values in bounds.items()}
        jb.plot.bounds(CHANCES, gaps, ax=axes)
        for name, gap in gaps.items():
            print(f"{name}: from {gap[:, 0].mean():.3f} to {gap[:, -1].mean():.3f} above the mean")
        axes.set(title=f"n = {N}, δ = {DELTA}", xlabel="P(X = ½)", ylabel="bound − sample mean")
        axes.set_ylim(0, 0.37)


if __name__ == "__main__":
    main()
