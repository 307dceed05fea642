"""Audits three upper bounds on the bias of a coin. The normal approximation fails far too often."""

import jax
from _figures import command_line, panels

import jaxbounds as jb

N, DELTA = 50, 0.05


def normal_upper(mean: jax.Array, *, n: int, delta: float) -> jax.Array:
    return mean + jax.scipy.special.ndtri(1 - delta) * (mean * (1 - mean) / n) ** 0.5


BOUNDS = {
    "normal approximation": normal_upper,
    "exact binomial": jb.concentration.binomial_upper,
    "kl": jb.concentration.kl_upper,
}


def main() -> None:
    options = command_line(__file__, __doc__)
    audits = {name: jb.audit.exact(bound, n=N, delta=DELTA) for name, bound in BOUNDS.items()}
    for name, audit in audits.items():
        print(f"{name}: fails at worst {audit.failure:.3f}, with mean slack {audit.slack:.3f}")
    with panels(options.plot, 1) as (ax,):
        jb.plot.coverage(audits, ax=ax)
        ax.set(title=f"Upper bounds from {N} tosses", xlabel="the coin's bias", ylim=(0, 0.3))


if __name__ == "__main__":
    main()
