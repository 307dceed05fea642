"""The record of a recursion."""

import dataclasses
import math
from fractions import Fraction
from typing import NamedTuple

from jaxbounds._numerics.floats import HostArray
from jaxbounds.certificate import Certificate


class Measured(NamedTuple):
    """The terms of a `Stage` before its γ is picked. `excesses` has E_t for each γ on offer."""

    n: int
    kl: float
    empirical_risk: float
    num_draws: int | None
    segment_means: tuple[float, ...]
    excesses: dict[Fraction, Fraction]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Stage[Posterior]:
    """One stage t of Recursive PAC-Bayes. The bounds of all stages hold at once.

    Attributes:
        posterior: π_t, which has seen the chunks up to this one.
        rows: Where its chunk's examples stand in the data as given.
        n: How many examples it is certified on.
        kl: KL(π_t‖π_{t−1}), rounded up.
        empirical_risk: The Gibbs risk on those examples, or its estimate from the draws.
        num_draws: How many hypotheses were drawn for that, or None if it is exact.
        segment_means: The means of the excess loss's three segments. The first stage has none,
            and nor has a bound that takes the excess loss whole.
        gamma: γ_t, which is 0 in the first stage.
        excess: E_t, a bound on L(π_t) − γ_t·L(π_{t−1}). It may be negative.
        bound: B_t = E_t + γ_t·B_{t−1}, a bound on L(π_t).
    """

    posterior: Posterior = dataclasses.field(repr=False)
    rows: HostArray = dataclasses.field(repr=False)
    n: int
    kl: float
    empirical_risk: float
    num_draws: int | None
    segment_means: tuple[float, ...]
    gamma: float
    excess: float
    bound: float


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RecursiveFit[Posterior]:
    """The outcome of Recursive PAC-Bayes. It prints as a table of stages and the certificate.

    Attributes:
        posterior: That of the last stage.
        certificate: Its guarantee.
        stages: Each stage's posterior, bounds and terms.
    """

    posterior: Posterior = dataclasses.field(repr=False)
    certificate: Certificate
    stages: tuple[Stage[Posterior], ...]

    def __str__(self) -> str:
        rows = [("stage", "chunk", "n", "risk", "KL", "gamma", "E_t", "B_t")]
        rows += [
            (
                str(number),
                f"{len(stage.rows):,}",
                f"{stage.n:,}",
                f"{stage.empirical_risk:.4f}",
                f"{stage.kl:,.1f}",
                f"{stage.gamma:.3g}",
                _upward(stage.excess),
                _upward(stage.bound),
            )
            for number, stage in enumerate(self.stages, 1)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
        return "\n".join([*lines, str(self.certificate)])


def _upward(bound: float) -> str:
    return f"{math.ceil(bound * 10_000) / 10_000:.4f}"
