"""An interval for a true score, from a cheap judge on many rows and true labels on a few."""

import dataclasses
import math

import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FINITE, PROBABILITY, RANGE
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray, Numeric, own_rounding
from jaxbounds._tables.frames import as_floats
from jaxbounds.certificate import Certificate, TwoEnded, rounded_outward
from jaxbounds.selection._inequalities import Inequality
from jaxbounds.selection._pick import generator
from jaxbounds.selection._table import Table

_FALSE_ALARM_RATE = 1e-4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Interval(TwoEnded):
    """An estimate of a mean, and an interval that holds it.

    Attributes:
        estimate: An unbiased one.
        width_ratio: The interval's width over that which the labels alone would give. The judge
            pays if it is below 1. Use it to plan the next study, and not to choose for this one.
        certificates: The lower and the upper end. Both hold together with probability 1 − δ.
    """

    estimate: float
    width_ratio: float
    certificates: tuple[Certificate, Certificate]

    def __str__(self) -> str:
        (lower, upper), one = map(rounded_outward, self.certificates), self.certificates[0]
        return (
            f"The {one.quantity} is in [{lower}, {upper}] at delta {one.delta:g}. That is "
            f"{self.width_ratio:.2f} times as wide as the {one.n:,} labels alone would give."
        )


def certify_judged(
    key: Array | HostArray,
    judged: Numeric,
    labels: Numeric,
    *,
    delta: float,
    range: tuple[float, float] = (0, 1),
    weight: float = 0.7,
) -> Interval:
    """Bounds the mean of a true score from both sides, helped by a judge that may be biased.

    The unlabelled rows are dealt at random among the labelled ones. With the label Y and the
    judge's score f of each, and the judge's mean f̄ over it and its share of the others,

        Z = Y + weight·(f̄ − f)

    are independent and have the true mean, so Gaffke's bound applies to them. This is
    prediction-powered inference (Angelopoulos et al. 2023) with one bound for both of its terms.
    The rows must be i.i.d., the labelled ones picked at random, and the judge built without them.

    Args:
        key: For dealing the rows. Trying k keys needs delta/k.
        judged: The judge's score of each row, `[rows]`.
        labels: The true score of each row, with NaN or None where it is not known, `[rows]`.
        delta: The total failure probability.
        range: The (low, high) that either score can take.
        weight: From 0 to 1, chosen without these labels. The best is about the slope of the labels
            on the judge's scores, and 0 ignores the judge.

    Example:
        >>> truth = jnp.arange(10_000) % 10 < 7
        >>> judged = truth ^ (jnp.arange(10_000) % 19 == 0)
        >>> labels = jnp.where(jnp.arange(10_000) < 300, truth, jnp.nan)
        >>> found = jb.selection.certify_judged(jax.random.key(0), judged, labels, delta=0.05)
        >>> print(f"{found.lower:.2f} {found.upper:.2f} {found.width_ratio:.1f}")
        0.66 0.73 0.6
    """
    require_concrete("a bound such as gaffke_upper", judged, labels, delta, range, weight)
    require_same_order(judged=judged, labels=labels)
    checks.check_scalar("delta", delta, DELTA)
    checks.check_scalar("weight", weight, PROBABILITY)
    rng, (low, high) = generator(key), map(float, checks.vector("range", range, RANGE))
    f, y = np.asarray(checks.vector("judged", judged, FINITE)), as_floats("labels", labels)
    if y.shape != f.shape:
        raise ValueError(
            f"labels must have an entry for each of the {len(f):,} judged rows, with NaN where it "
            f"is not known, but has shape {y.shape}"
        )
    if not (known := ~np.isnan(y)).any():
        raise ValueError("labels must have one or more that are known, but all are missing")
    checks.check_in_range("judged", f, (low, high))
    checks.check_in_range("labels", np.where(known, y, y[known][0]), (low, high))
    rounding, f, y = own_rounding(y), f.astype(np.float64), y.astype(np.float64)
    _require_random_labelling(f, known)

    rows = np.append(*(rng.permutation(np.flatnonzero(x)) for x in (known, ~known)))
    n, owners = int(known.sum()), np.arange(len(f)) % known.sum()
    sizes, labelled = np.bincount(owners), rows[:n]
    z = y[labelled] + float(weight) * (np.bincount(owners, f[rows]) / sizes - f[labelled])
    reach = float(weight) * (high - low) * (1 - 1 / int(sizes.max()))
    margin = (rounding + (int(sizes.max()) + 16) * math.ulp(1)) * max(abs(low), abs(high))
    ends = _interval(z, low - reach, high + reach, float(delta)) + np.array([-margin, margin])
    (lower, upper), alone = ends.clip(low, high).tolist(), _interval(y[known], low, high, delta)
    terms = {"estimate": float(z.mean()), "num_judged": len(f), "weight": float(weight)}
    certificate = Certificate(
        value=lower,
        side="lower",
        range=(low, high),
        delta=float(delta),
        n=n,
        method=f"Gaffke, with a judge on {len(f):,} rows",
        quantity="expected true score",
        terms=terms,
        delta_spent=dict.fromkeys(("lower end", "upper end"), float(delta) / 2),
    )
    return Interval(
        estimate=terms["estimate"],
        width_ratio=(upper - lower) / float(alone[1] - alone[0]),
        certificates=(certificate, dataclasses.replace(certificate, value=upper, side="upper")),
    )


def _interval(x: HostArray, low: float, high: float, delta: float) -> HostArray:
    table, level = Table(x.clip(low, high)[None], (low, high)), math.log(2) - math.log(delta)
    sides = Inequality("gaffke", "lower"), Inequality("gaffke", "upper")
    return np.concatenate([side.on_models(table, np.array([level])) for side in sides])


def _require_random_labelling(judged: HostArray, is_labelled: HostArray) -> None:
    """Applies Bernstein's inequality, which also holds for rows drawn without replacement."""
    subset = min(judged[is_labelled], judged[~is_labelled], key=len)
    if not len(subset):
        return
    level = math.log(2 / _FALSE_ALARM_RATE) / len(subset)
    linear_term = np.abs(judged - judged.mean()).max() * level / 3
    radius = linear_term + math.hypot(linear_term, judged.std() * math.sqrt(2 * level))
    if abs(subset.mean() - judged.mean()) > radius + 1e-9 * np.abs(judged).max():
        raise ValueError(
            f"the judge's mean is {judged[is_labelled].mean():.3g} on the labelled rows and "
            f"{judged[~is_labelled].mean():.3g} on the others, so the rows to label were not "
            "picked at random: label a random sample, and leave the other labels empty"
        )
