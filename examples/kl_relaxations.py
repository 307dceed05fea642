"""Compares the kl inequality with Hoeffding's, and with its own relaxations."""

import numpy as np
from _figures import command_line, panels

import jaxbounds as jb

N, DELTA = 1000, 0.01


def main() -> None:
    means, budget = np.linspace(0, 1, 2001), np.log(1 / DELTA) / N
    setting = {"n": N, "delta": DELTA}
    uppers = {
        "Hoeffding": jb.concentration.hoeffding_upper(means, **setting),
        "Pinsker": jb.information.pinsker_upper(means, budget),
        "refined Pinsker": jb.information.refined_pinsker_upper(means, budget),
        "kl": jb.concentration.kl_upper(means, **setting),
    }
    lowers = {
        "Hoeffding": jb.concentration.hoeffding_lower(means, **setting),
        "kl": jb.concentration.kl_lower(means, **setting),
    }

    with panels(command_line(__file__, __doc__).plot, 3) as (whole, zoom, below):
        hoeffding, pinsker, refined, kl = map(np.asarray, uppers.values())
        print(f"Pinsker and Hoeffding differ by at most {abs(pinsker - hoeffding).max():.4f}.")
        tightest = (kl <= np.minimum(hoeffding, refined)).mean()
        print(f"kl is the tightest at {tightest:.0%} of the means.")
        print(
            f"Refined Pinsker beats Hoeffding up to a mean of {means[refined < hoeffding][-1]:.3f}."
        )

        for axes, bounds in ((whole, uppers), (zoom, uppers), (below, lowers)):
            jb.plot.bounds(means, {name: np.clip(x, 0, 1) for name, x in bounds.items()}, ax=axes)
            axes.plot(means, means, ":", color="grey", label="the sample mean")
            axes.set(xlabel="sample mean", ylabel="bound on the expectation")
        for axes in whole, zoom:
            axes.lines[1].set_linestyle("--")  # Pinsker lies on top of Hoeffding
        below.lines[1].set_color(whole.lines[3].get_color())
        whole.set(title=f"Upper bounds, n = {N}, δ = {DELTA}")
        zoom.set(title="Upper bounds near 0", xlim=(0, 0.1), ylim=(0, 0.16))
        below.set(title="Lower bounds")


if __name__ == "__main__":
    main()
