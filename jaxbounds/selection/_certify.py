"""Certificates for every model in a table of losses, and for the difference between any two."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._numerics.floats import HostArray, Numeric, Toward
from jaxbounds.certificate import Certificate
from jaxbounds.distributions import Categorical
from jaxbounds.selection._inequalities import Method, Side
from jaxbounds.selection._plan import Plan
from jaxbounds.selection._table import read_partition


def certify(
    losses: Numeric,
    *,
    delta: float,
    range: tuple[float, float] = (0, 1),
    groups: Any = None,
    method: Method = "gaffke",
    side: Side = "upper",
    differences: bool = False,
    prior: Categorical | Numeric | None = None,
    names: Iterable[Any] | None = None,
    mask: Numeric | None = None,
) -> "Selection":
    """Certifies the risk of all models at once, so that you may pick among them by their losses.

    With probability at least 1 − delta, every model's bound holds, and with `differences=True` so
    does every `difference`. The examples must be i.i.d., and the models and every other argument
    chosen without their losses. The values are computed in float64, whatever JAX's precision, and
    rounded outward. A large JAX array is checked and reduced on its device or mesh, and is not
    copied.

    Args:
        losses: `[models, examples]`. For a table with a row for each example, pass its transpose.
        delta: The total failure probability.
        range: The (low, high) that a loss can take.
        groups: A label for each example, where examples depend on each other, such as several
            answers to one question. Each group's losses are averaged, and the groups must be
            i.i.d. They count as n, and weigh the same whatever their size.
        method: "gaffke" is the tightest, and equals "binomial" for a loss that is only low or high.
            "kl" also holds for examples drawn without replacement. "betting" needs the examples in
            the order drawn. "empirical_bernstein" is tighter than "kl" if losses vary little.
        side: "lower" for scores, where higher is better.
        differences: True reserves half of delta for `Selection.difference`.
        prior: Each model's share of delta, as a `Categorical` or probabilities `[models]`. A pair's
            share is in proportion to their product. By default, equal shares.
        names: One for each model. By default, the index of a DataFrame unless it is of numbers.
        mask: True where a model was scored on an example, in the shape of `losses`. Other cells may
            hold NaN. Each model has its own n, and a pair has the examples that both were scored
            on. Whether a cell is missing must not depend on its loss.

    Example:
        >>> errors = jnp.arange(1000) < jnp.array([[150], [100], [110]])
        >>> names = ["old", "new", "small"]
        >>> selection = jb.selection.certify(errors, delta=0.05, names=names, differences=True)
        >>> print(selection.certificate)  # doctest: +NORMALIZE_WHITESPACE
        With probability at least 95% over the sample (n = 1,000), the risk of new is at most
        0.1250 (Gaffke, for all 3 models at once).
        >>> print(f"{selection.difference('new', 'old').value:.4f}")
        -0.0323
    """
    checks.check_choice("differences", differences, (True, False))
    # `difference` reads the losses later, when the caller may have changed them.
    plan = Plan.read(losses, delta, range, groups, method, side, names, mask, prior, differences)
    return _selection(plan, differences)


def certify_subgroups(
    losses: Numeric, subgroups: Any, *, delta: float, differences: bool = False, **options: Any
) -> dict[Any, "Selection"]:
    """Certifies the risk within each class, site or other subgroup, all at once.

    Each of the G subgroups that occur gets delta/G and its own n. They must have been defined
    without the losses. The result holds a `Selection` for each label, in sorted order.

    Args:
        losses: `[examples]` for one model, or `[models, examples]`.
        subgroups: A label for each example. For a certificate for each class, pass the classes.
        delta: The total failure probability.
        differences: True also certifies the pairs of models within each subgroup.
        **options: Any other argument of `certify`.

    Example:
        >>> errors, sites = jnp.arange(1000) % 10 == 0, ["north"] * 900 + ["south"] * 100
        >>> for site, found in jb.selection.certify_subgroups(errors, sites, delta=0.05).items():
        ...     print(site, found.certificate.n, f"{found.certificate.value:.3f}")
        north 900 0.121
        south 100 0.176
    """
    checks.check_choice("differences", differences, (True, False))
    require_same_order(losses=losses, subgroups=subgroups)
    plan = Plan.read(losses, delta, **options)
    labels, codes = read_partition("subgroups", subgroups, plan.table.losses.shape[1])
    members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return {
        label: _selection(
            dataclasses.replace(
                plan,
                table=plan.table.take(slice(None), examples),
                subgroup=str(label),
                num_subgroups=len(labels),
            ),
            differences,
        )
        for label, examples in zip(labels.tolist(), members, strict=True)
    }


def _selection(plan: Plan, differences: bool) -> "Selection":
    plan = dataclasses.replace(plan, paired=bool(differences) and len(plan.table.losses) > 1)
    risks, bounds = plan.table.means(Toward.NEAREST), plan.bounds()
    risks.flags.writeable = bounds.flags.writeable = False
    return Selection(risks=risks, bounds=bounds, _plan=plan)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Selection:
    """The guarantees for a set of models, all of which hold together.

    Attributes:
        risks: Each model's mean loss, `[models]`.
        bounds: The bound on each model's true risk, `[models]`.
    """

    risks: HostArray
    bounds: HostArray
    _plan: Plan = dataclasses.field(repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        """What each model is called in its certificate."""
        return tuple(map(self._plan.table.name, range(len(self.risks))))

    @property
    def best(self) -> int:
        """The model with the least upper bound, or the greatest lower bound."""
        return int((self._plan.inequality.toward * self.bounds).argmin())

    @property
    def certificate(self) -> Certificate:
        """The certificate of the best model."""
        return self._certificate(self.best)

    @functools.cached_property
    def certificates(self) -> tuple[Certificate, ...]:
        """The certificate of each model."""
        return tuple(map(self._certificate, range(len(self.risks))))

    def difference(self, first: int | str, second: int | str) -> Certificate:
        """Certifies the risk of `first` less that of `second`, from their paired losses.

        Each is a position or a name, and the pair may be picked after seeing the losses. An upper
        bound below 0, or a lower bound above 0, shows that `first` is the better. Swap the two for
        the other side. The methods "kl" and "binomial" use split-kl here, with a knot at 0.
        """
        first, second = self._position("first", first), self._position("second", second)
        if first == second:
            raise ValueError(f"first and second must be different models, but are both {first}")
        if not self._plan.paired:
            raise ValueError(
                "Selection.difference requires certify(..., differences=True), "
                "got differences=False"
            )
        return self._plan.difference(first, second)

    def __str__(self) -> str:
        return str(self.certificate)

    def _certificate(self, model: int) -> Certificate:
        return self._plan.certificate(model, float(self.risks[model]), float(self.bounds[model]))

    def _position(self, name: str, model: int | str) -> int:
        if not isinstance(model, str):
            return checks.whole_number(name, model, 0, len(self.risks) - 1)
        if model not in (names := self.names):
            raise ValueError(
                f"{name} must be a model's name, such as {names[0]!r}, but is {model!r}"
            )
        return names.index(model)
