"""Confidence intervals for a posterior's rates, which every bound on the vote combines."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, get_args

from jax import Array

from jaxbounds import pacbayes
from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import Delta
from jaxbounds._numerics.arrays import jit, xp
from jaxbounds._numerics.floats import Numeric, Toward, cast
from jaxbounds.extend._bound import BoundLike, BuiltIn
from jaxbounds.vote._rates import Rate, Rates
from jaxbounds.vote._statistics import Statistics, read_statistics

Form = Literal["kl", "lambda"]
_INVERSES: dict[str, tuple[Callable[..., Array], Callable[..., Array]]] = {
    "kl": (pacbayes.kl_lower, pacbayes.kl_upper),
    "lambda": (pacbayes.lambda_lower, pacbayes.lambda_upper),
}


@dataclasses.dataclass(frozen=True)
class Interval:
    """The two ends of PAC-Bayes-kl for one true rate, which hold on one event."""

    rate: Rate
    delta: Delta
    form: Form
    xi: bool

    @property
    def low(self) -> Array:
        """The least that the rate can be."""
        return self._invert(_INVERSES[self.form][0], self.rate.least)

    @property
    def high(self) -> Array:
        """The most that the rate can be."""
        return self._invert(_INVERSES[self.form][1], self.rate.most)

    def _invert(self, inverse: Callable[..., Array], value: Array) -> Array:
        return inverse(value, kl=self.rate.kl, n=self.rate.n, delta=self.delta, xi=self.xi)


def on_intervals[Function: BoundLike](name: str, *rates: str) -> Callable[[Function], Function]:
    """Declares a built-in bound that combines the `intervals` of these rates."""
    return BuiltIn.named(name, statistics=rates, events=rates)


def measure(
    stats: Statistics | Rates, posterior: Any, prior: Any, names: tuple[str, ...]
) -> tuple[Rate, ...]:
    """Returns the named rates. If one has no points or no finite KL, each is only in [0, 1]."""
    rates = stats  # a certifier has them already
    if not isinstance(rates, Rates):
        if "disagreement" in names:
            read_statistics(rates)._require_binary()
        rates = read_statistics(rates)._rates(posterior, prior, names)
    return _usable(tuple(getattr(rates, name) for name in names))


def intervals(
    stats: Statistics,
    posterior: Any,
    prior: Any,
    delta: Numeric,
    *names: str,
    form: Form = "kl",
    xi: bool = False,
) -> list[Interval]:
    """Returns an interval for each named rate, with an equal share of delta."""
    checks.check_choice("form", form, get_args(Form))
    rates = measure(stats, posterior, prior, names)
    share = Delta.of(delta)
    if len(names) > 1:
        share = Delta(cast(share.log_inverse, rates[0].value.dtype, Toward.UP)) / len(names)
    return [Interval(rate, share, form, xi) for rate in rates]


@jit
def _usable(rates: tuple[Rate, ...]) -> tuple[Rate, ...]:
    unknown = xp.stack([(rate.n == 0) | (rate.kl == xp.inf) for rate in rates]).any(0)

    def unless_unknown(x: Array, otherwise: int) -> Array:
        return xp.where(unknown & (x == x), otherwise, x)

    return tuple(Rate(*map(unless_unknown, rate, (1, 0, 1, 0, 1))) for rate in rates)
