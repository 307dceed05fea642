"""Voters that each err 30% of the time, whose vote cancels those errors or amplifies them."""

import itertools

import numpy as np
from _figures import command_line, panels
from scipy import special, stats

import jaxbounds as jb

RISK, SIZES = 0.3, (1, 3, 5, 7, 9)


def laws(size: int) -> dict[str, np.ndarray]:
    """Returns the chances that 0, 1, … `size` of the voters err at a point."""
    counts, majority = np.arange(size + 1), size // 2 + 1

    def all_or_none(count: int) -> np.ndarray:
        chance = RISK * size / count
        return chance * (counts == count) + (1 - chance) * (counts == 0)

    return {
        "taking turns": np.maximum(1 - abs(counts - RISK * size), 0),
        "independent": stats.binom.pmf(counts, size, RISK),
        "identical": all_or_none(size),
        "in bare majorities": all_or_none(majority),
    }


def true_risks(size: int, law: np.ndarray) -> tuple[float, float]:
    """Returns the risk of the vote and the tandem risk, over every pattern of errors."""
    errors = np.array(list(itertools.product((0, 1), repeat=size))).T
    chances = law[errors.sum(0)] / special.comb(size, errors.sum(0))
    return chances @ jb.vote.predict(errors), chances @ errors.mean(0) ** 2


def main() -> None:
    with panels(command_line(__file__, __doc__).plot, 2) as (votes, oracles):
        first_order = jb.vote.first_order_oracle(gibbs_risk=RISK)
        print(f"Whatever the voters do, the first-order oracle is {first_order:.3f}.")
        for name in laws(1):
            risks, tandems = np.transpose([true_risks(size, laws(size)[name]) for size in SIZES])
            cantelli = jb.vote.cantelli_oracle(gibbs_risk=RISK, tandem_risk=tandems)
            votes.plot(SIZES, risks, "o-", label=name)
            oracles.plot(SIZES, cantelli, "o-")
            print(
                f"Five voters {name}: the vote errs {risks[2]:.3f}, the tandem oracle is "
                f"{jb.vote.tandem_oracle(tandem_risk=tandems[2]):.3f}, "
                f"Cantelli's {cantelli[2]:.3f}."
            )
        oracles.axhline(first_order, color="grey", linestyle="--", label="first-order oracle")
        votes.set(title="Risk of the vote", xlabel="voters", xticks=SIZES, ylim=(-0.03, 0.9))
        oracles.set(title="Cantelli oracle", xlabel="voters", xticks=SIZES, ylim=(-0.03, 0.9))


if __name__ == "__main__":
    main()
