"""Reads the arguments of a PAC-Bayes certifier: statistics, a prior, and a bound with its range."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.device_arrays import as_resident
from jaxbounds._inputs.domains import (
    FINITE,
    FINITE_NON_NEGATIVE,
    IN_RANGE,
    KNOTS,
    PROBABILITY,
    RANGE,
    SAMPLE_SIZE,
    Domain,
)
from jaxbounds._inputs.pytrees import map_arrays
from jaxbounds._numerics.floats import Numeric
from jaxbounds.distributions import Categorical, read_distribution
from jaxbounds.extend._bound import Bound, BoundLike
from jaxbounds.pacbayes._moments import pick
from jaxbounds.pacbayes._unexpected_bernstein import AT_LEAST, AT_MOST

HYPOTHESES = "hypotheses of risks"
RISK, SEGMENTS = ("risk",), ("segments",)
VARIANCE, SECOND_MOMENT = ("risk", "variance"), ("risk", "second_moment")


class Problem(NamedTuple):
    """Checked arguments, for M hypotheses or for the averages of one posterior.

    Attributes:
        risks: The statistics that the bound uses: a pytree of arrays `[M, ...]`, or `[...]`.
        bound: With every keyword set but `kl`, `n` and `delta`.
        n: The sample size.
        delta: The total failure probability.
        range: The (low, high) of the loss, which may be infinite.
        size: M, or 0 for averages.
        prior: None stands for the uniform prior, which needs no memory.
    """

    risks: Any
    bound: Bound
    n: Numeric
    delta: Numeric
    range: Numeric
    size: int = 0
    prior: Categorical | None = None

    @classmethod
    def of_hypotheses(
        cls, risks: Any, prior: Any, bound: BoundLike, n: Numeric, delta: Numeric, range: Numeric
    ) -> "Problem":
        """Checks the arguments of `certify` and `minimize`."""
        risks, size, prior = read_hypotheses(risks, prior)
        return cls(risks, Bound.of(bound), n, delta, range, size, prior)._checked()

    @classmethod
    def of_averages(
        cls, risk: Any, bound: BoundLike, n: Numeric, delta: Numeric, range: Numeric
    ) -> "Problem":
        """Checks the arguments of `certify_terms`."""
        risk = map_arrays(lambda x: np.asarray(checks.as_real("risk", x)), risk)
        return cls(risk, Bound.of(bound), n, delta, range)._checked()

    @property
    def in_full(self) -> Bound:
        """The bound as a function of the risk and `kl` alone."""
        return self.bound._given(n=self.n, delta=self.delta)

    @property
    def is_plain(self) -> bool:
        """Whether the only statistic is the empirical risk."""
        return self.bound.statistics in ((), RISK) and self._entry_shape(self.risks) == ()

    def domains(self) -> list[tuple[str, Numeric, Domain]]:
        """Returns the name, values and domain of each statistic, or raises for a wrong shape."""
        risks, statistics = self.risks, self.bound.statistics
        name, first = ("risks", "hypotheses") if self.size else ("risk", "")
        if self.is_plain:
            return [(name, risks, IN_RANGE)]
        if not statistics:
            leaves = jax.tree.leaves_with_path(risks)
            return [(name + jax.tree_util.keystr(path), x, FINITE) for path, x in leaves]
        if statistics == RISK:
            shape = f"[{first}], with a mean loss"
        elif statistics == SEGMENTS:
            count = len(self.bound.options["knots"]) - 1
            if self._entry_shape(risks) == (count,):
                return [(name, risks, PROBABILITY)]
            shape = f"[{first and first + ', '}{count}], with a column for each segment"
        elif all(self._entry_shape(x) == () for x in risks.values()):
            pairs = zip(statistics, (IN_RANGE, FINITE_NON_NEGATIVE), strict=True)
            return [(f"{name}[{key!r}]", risks[key], domain) for key, domain in pairs]
        else:
            shape = f"[{first}] for each statistic"
        actual = jax.tree.map(lambda x: x.shape, risks)
        raise ValueError(f"{name} must have shape {shape}, but has shape {actual}")

    def _entry_shape(self, x: Any) -> tuple[int, ...] | None:
        return x.shape[bool(self.size) :] if hasattr(x, "shape") else None

    def _checked(self) -> "Problem":
        bound, risks, extremes = read_bound(self.bound), self.risks, {}
        checks.check_scalar("n", self.n, SAMPLE_SIZE)
        checks.check_scalar("delta", self.delta, DELTA)
        name = "risks" if self.size else "risk"
        if len(bound.statistics) == 2:
            picked = pick(risks, name, bound.statistics[1])
            extremes = {key: risks[key] for key in ("min", "max") if key in risks}
            risks = dict(zip(bound.statistics, picked, strict=True))
        bound, limits = with_limits(bound, self.range, self.is_plain)
        problem = self._replace(risks=risks, bound=bound, range=limits)
        for label, x, domain in problem.domains():
            if domain is IN_RANGE and not checks.is_traced(x, limits):
                checks.check_in_range(label, as_resident(x), limits)
            else:
                checks.check(label, x, domain, limits)
        for key, x in extremes.items():
            checks.check(f"{name}[{key!r}]", x, IN_RANGE, limits)
        return problem


def read_hypotheses(risks: Any, prior: Any) -> tuple[Any, int, Categorical | None]:
    """Returns a pytree of unchecked arrays `[M, ...]`, M, and the prior if there is one."""
    require_same_order(risks=risks, prior=prior)
    risks = map_arrays(lambda x: checks.as_real("risks", x), risks)
    shapes = [x.shape for x in jax.tree.leaves(risks)]
    if len({shape[:1] for shape in shapes}) != 1 or any(not s or 0 in s for s in shapes):
        raise ValueError(
            "risks must have one or more hypotheses on its first axis, "
            f"but has shape {', '.join(map(str, shapes))}"
        )
    size = shapes[0][0]
    if prior is not None:
        prior = read_distribution("prior", prior, size, HYPOTHESES, keep_on_device=True)
    return risks, size, prior


def read_bound(bound: BoundLike) -> Bound:
    """Checks that it is a PAC-Bayes bound, which leaves `kl`, `n` and `delta` open."""
    found = Bound.of(bound)._leaving_open("kl", "n", "delta")
    if found.statistics not in ((), RISK, SEGMENTS, VARIANCE, SECOND_MOMENT):
        raise ValueError(f"bound must be a PAC-Bayes bound such as kl_upper, but is {found}")
    return found


def with_limits(bound: Bound, range: Numeric, is_plain: bool) -> tuple[Bound, Numeric]:
    """Returns the bound with the limits of the loss set, and those, which may be infinite."""
    given = None if range is None else checks.vector("range", range, RANGE)
    if {"at_most", "at_least"} & bound._parameters.keys() and bound.statistics == SECOND_MOMENT:
        return _with_one_limit(bound, given)
    return _with_range(bound, given, is_plain)


def _with_range(bound: Bound, given: Numeric, is_plain: bool) -> tuple[Bound, Numeric]:
    """Returns the range that the caller and the bound agree on, and the bound with it set."""
    stated, parameter = [] if given is None else [given], bound._parameters.get("range")
    if bound.statistics == SEGMENTS:
        if "knots" not in bound.options:
            raise ValueError("a split-kl bound needs knots: functools.partial(bound, knots=...)")
        knots = checks.vector("knots", bound.options["knots"], KNOTS)
        stated.append(knots[:: len(knots) - 1])
    elif "range" in bound.options:
        stated.append(checks.vector("range", bound.options["range"], RANGE))
    elif given is None and parameter and np.shape(parameter.default) == (2,):
        stated.append(np.array(parameter.default, float))
    if not stated:
        # A user's other statistics do not tell the range, and clipping to a guess is unsound.
        stated.append(np.array([0.0, 1.0] if is_plain else [-math.inf, math.inf]))
    limits = stated[0]
    if not checks.is_traced(stated) and not np.array_equal(limits, stated[-1]):
        raise ValueError(f"range is {limits.tolist()}, but the bound's is {stated[-1].tolist()}")
    if parameter and (bound._built_in or given is not None or parameter.default is parameter.empty):
        bound = bound._given(range=limits)
    return bound, limits


def _with_one_limit(bound: Bound, limits: Numeric) -> tuple[Bound, Numeric]:
    """Returns the range for a bound that limits the loss on one side, and sets that limit."""
    name, domain, sign = (
        ("at_most", AT_MOST, 1) if bound.side == "upper" else ("at_least", AT_LEAST, -1)
    )
    xp = jnp if checks.is_traced(limits, bound.options) else np
    if limits is None:
        checks.check_scalar(name, limit := bound.options.get(name, sign), domain)
        return bound._given(**{name: limit}), xp.sort(xp.array([-sign * math.inf, limit], float))
    end = limits[int(sign > 0)]
    # The inequality needs a limit beyond 0, so a range that stops short of 0 lends its width.
    limit = bound.options.get(name, xp.where(sign * end > 0, end, sign * (limits[1] - limits[0])))
    checks.check_scalar(name, limit, domain)
    if xp is np and sign * end > sign * limit:
        raise ValueError(f"range is {limits.tolist()}, but the bound has {name} = {limit}")
    return bound._given(**{name: limit}), limits
