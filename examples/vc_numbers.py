"""What the VC, margin and finite-class bounds come to in numbers."""

import functools

import numpy as np
from _figures import command_line, panels

import jaxbounds as jb

DELTA, N = 0.01, 100_000


def main() -> None:
    with panels(command_line(__file__, __doc__).plot, 3) as (left, middle, right):
        halfspaces = functools.partial(jb.selection.vc_upper, 0, vc_dim=11, delta=DELTA)
        needed, sizes = jb.sample_size(halfspaces, 0.01), np.geomspace(1e3, 1e9, 100)
        print(f"Halfspaces in 10 dimensions need n = {needed:,} for a radius of 0.01.")
        left.loglog(sizes, halfspaces(n=sizes), label="VC dimension 11")
        left.plot(needed, 0.01, "o", label=f"n = {needed:,}")
        left.set(title=f"Halfspaces, δ = {DELTA}", xlabel="sample size n", ylabel="radius")

        norms = np.arange(1, 41)
        for form, name in (("vc", "VC"), ("rademacher", "Rademacher")):
            bounds = jb.selection.margin_upper(
                0.01, weight_norm=norms, radius=1, n=N, delta=DELTA, form=form
            )
            print(f"At a margin of 0.1, the {name} form gives {bounds[norms == 10][0]:.3f}.")
            middle.plot(norms, bounds, label=f"{name} form")
        middle.set(title=f"Margin risk 0.01, n = {N:,}", xlabel="‖w‖ = 1/margin")
        middle.set(ylabel="bound on the risk")

        bits = np.arange(1, 101)
        finite = jb.selection.finite_class_upper(0, size=2.0**bits, n=N, delta=DELTA)
        vc = jb.selection.vc_upper(0, vc_dim=bits, n=N, delta=DELTA)
        print(f"VC's radius is at least {(vc / finite).min():.1f} times the finite class's.")
        right.plot(bits, vc, label="VC bound at d = log₂ M")
        right.plot(bits, finite, label="finite class")
        right.set(title=f"M hypotheses, n = {N:,}", xlabel="log₂ M", ylabel="radius")


if __name__ == "__main__":
    main()
