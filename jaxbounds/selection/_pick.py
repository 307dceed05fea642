"""Picks one of many models and certifies that one alone, for less than a union bound costs."""

__lazy_modules__ = ["scipy.special"]

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, Literal

import jax
import numpy as np
from jax import Array
from scipy.special import betainccinv

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FRACTION
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray, Numeric, Toward
from jaxbounds.certificate import Certificate
from jaxbounds.selection._inequalities import Method, Side
from jaxbounds.selection._plan import Plan
from jaxbounds.selection._table import Table

_STREAM = 0x5EED0020  # keeps these draws apart from others that the caller makes with the key
_TYPICAL_RISK = 0.2
# Choosing on m examples typically loses this many times √(2·ln M) standard errors at size m, and
# the least of M measured risks is typically too low by this many at the full size.
_REGRET, _OPTIMISM = 0.1, 0.25


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pick:
    """One model, with its guarantee. Nothing is claimed of the others.

    Attributes:
        best: Its position among the models.
        name: What its certificate calls it.
        certificate: The bound on its risk.
    """

    best: int
    name: str
    certificate: Certificate

    def __str__(self) -> str:
        return str(self.certificate)


def select_then_test(
    key: Array,
    losses: Numeric,
    *,
    delta: float,
    share: float | None = None,
    range: tuple[float, float] = (0, 1),
    groups: Any = None,
    method: Method = "gaffke",
    side: Side = "upper",
    names: Iterable[Any] | None = None,
    mask: Numeric | None = None,
) -> Pick:
    """Picks the best model on a random part of the examples, and certifies it on the others.

    The test takes all of delta, however many models there are. Use one key: keeping the best of k
    tries needs delta/k.

    `share` is the fraction of the examples to choose on. By default it is a fifth for 2 models, a
    third for 10,000, and nothing for one. The other arguments are those of `certify`, and groups
    are kept whole.

    Example:
        >>> key, risks = jax.random.key(0), jnp.linspace(0.1, 0.5, 1000)[:, None]
        >>> errors = jax.random.uniform(key, (2000,))[None] < risks
        >>> pick = jb.selection.select_then_test(key, errors, delta=0.05)
        >>> print(pick.best, pick.certificate.value < 0.13)
        0 True
    """
    rng, plan = generator(key), Plan.read(losses, delta, range, groups, method, side, names, mask)
    table, size = plan.table, len(plan.table.losses)
    if share is not None:
        checks.check_scalar("share", share, FRACTION)
    if size > 1 and table.n < 2:
        raise ValueError("losses must have two or more examples or groups to split, but has one")
    chooses = rng.permutation(table.n) < _num_to_choose_on(size, table.n, share)
    chooses = chooses if table.groups is None else chooses[table.groups.codes]
    best = int(_ranking(table.take(slice(None), chooses), plan)[0]) if size > 1 else 0
    how = f", after choosing among {size:,} models on other examples" * (size > 1)
    return _pick(plan, best, table.take([best], ~chooses), 1, how)


def draw_from_best(
    key: Array,
    losses: Numeric,
    *,
    k: int,
    delta: float,
    range: tuple[float, float] = (0, 1),
    groups: Any = None,
    method: Method = "gaffke",
    side: Side = "upper",
    names: Iterable[Any] | None = None,
    mask: Numeric | None = None,
) -> Pick:
    """Certifies one draw among the k best of M models, at delta·k/M (Blanchard & Fleuret 2007).

    Every example counts, and the cost is ln(M/k) where the union bound pays ln M. It wins where you
    know beforehand that k models are about as good as the best, as in a dense sweep. The guarantee
    is over the draw too, so fix k and the key first. The other arguments are those of `certify`.

    Example:
        >>> key, risks = jax.random.key(0), jnp.linspace(0.1, 0.15, 1000)[:, None]
        >>> errors = jax.random.uniform(key, (2000,))[None] < risks
        >>> pick = jb.selection.draw_from_best(key, errors, k=50, delta=0.05)
        >>> union = jb.selection.certify(errors, delta=0.05)
        >>> pick.certificate.value < union.certificate.value
        True
    """
    rng, plan = generator(key), Plan.read(losses, delta, range, groups, method, side, names, mask)
    size = len(plan.table.losses)
    k = checks.whole_number("k", k, 1, size)
    best = int(_ranking(plan.table, plan)[rng.integers(k)])
    how = f", for one draw among the best {k:,} of {size:,} models"
    note = "The probability is over that draw too."
    return _pick(plan, best, plan.table.take([best]), size / k, how, note)


def advise(num_models: int, *, n: int, delta: float) -> Literal["certify", "select_then_test"]:
    """Names the function that is likely to give the lower bound for the model that it picks.

    It uses only the sizes, so following it costs no delta, whereas trying both costs half. It
    compares their margins for classifiers that err a fifth of the time, mostly on the same
    examples. `draw_from_best` is never named, since sizes cannot tell how many models are good.

    Example:
        >>> [jb.selection.advise(size, n=2000, delta=0.05) for size in (5, 10_000)]
        ['certify', 'select_then_test']
    """
    size, n = checks.whole_number("num_models", num_models, 1), checks.whole_number("n", n, 1)
    checks.check_scalar("delta", delta, DELTA)
    if size == 1 or n == 1:
        return "certify"

    def bound(m: int, level: float) -> float:
        return betainccinv(_TYPICAL_RISK * m + 1, (1 - _TYPICAL_RISK) * m, level)

    spread = math.sqrt(2 * math.log(size) * _TYPICAL_RISK * (1 - _TYPICAL_RISK))
    chosen_on = _num_to_choose_on(size, n, None)
    split = bound(n - chosen_on, float(delta)) + _REGRET * spread / math.sqrt(chosen_on)
    union = bound(n, float(delta) / size) - _OPTIMISM * spread / math.sqrt(n)
    return "select_then_test" if split < union else "certify"


def generator(key: Array | HostArray) -> np.random.Generator:
    """Returns a generator on the host whose draws depend on the key alone."""
    require_concrete("a bound such as gaffke_upper", key)
    checks.check_key(key)
    words = jax.random.key_data(key) if checks.is_typed_key(key) else key
    return np.random.default_rng([_STREAM, *np.asarray(words).tolist()])


def _num_to_choose_on(num_models: int, n: int, share: float | None) -> int:
    """Balances the loss from choosing on few examples against the margin of testing on few."""
    if num_models == 1:
        return 0
    odds = (_REGRET * math.sqrt(2 * math.log(num_models))) ** (2 / 3)
    return min(max(round(n * (odds / (1 + odds) if share is None else float(share))), 1), n - 1)


def _ranking(table: Table, plan: Plan) -> HostArray:
    """Returns the models from best to worst. Those with no example come last."""
    return np.argsort(plan.inequality.toward * table.means(Toward.NEAREST), kind="stable")


def _pick(plan: Plan, best: int, tested: Table, cost: float, how: str, note: str = "") -> Pick:
    """Certifies the one model in `tested`, at delta/cost."""
    name = plan.table.name(best)
    table = dataclasses.replace(tested, names=(name,))
    alone = Plan(table, plan.delta, plan.inequality, log_prior=np.array([-math.log(cost)]))
    found = alone.certificate(0, float(table.means(Toward.NEAREST)[0]), float(alone.bounds()[0]))
    note = f"{found.note} {note}".strip()
    certificate = dataclasses.replace(found, method=found.method + how, note=note)
    return Pick(best=best, name=name, certificate=certificate)
