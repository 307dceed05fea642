"""A multiclass linear classifier on fixed features, with a certificate for one set of weights."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbounds import selection
from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FINITE, FRACTION
from jaxbounds._inputs.feature_names import FeatureNames, align_features, get_feature_names
from jaxbounds._inputs.labels import as_labels, check_labels, encode
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds.certificate import Certificate
from jaxbounds.gaussian import Gaussian
from jaxbounds.learners._probe_posterior import Weights, train
from jaxbounds.pacbayes._one_draw import certify_one_draw
from jaxbounds.selection._pick import generator

_NUM_DRAWS, _MAX_FEATURES, _MAX_CLASSES = 32, 2**14, 2**12
_PRIOR_SHARE, _PRIOR_KL_WEIGHT = 0.6, 0.3
_DRAWS_SHARE = 0.05  # of δ, beside a hold-out test. The draws' bound hardly feels it.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Probe:
    """One linear classifier, with its guarantee.

    Attributes:
        weights: `[features, classes]`, in float64.
        intercept: `[classes]`. It is 0 if the prior was given.
        classes: The label of each column.
        certificate: The bound on the risk of `predict`.
    """

    weights: HostArray = dataclasses.field(repr=False)
    intercept: HostArray = dataclasses.field(repr=False)
    classes: HostArray
    certificate: Certificate
    _feature_names: FeatureNames = dataclasses.field(default=None, repr=False)

    def predict(self, x: Numeric) -> HostArray:
        """Returns the class with the highest score in each row. The first wins a tie."""
        rows = _read_rows(align_features("x", x, self._feature_names), len(self.weights))
        return self.classes[(rows @ self.weights + self.intercept).argmax(1)]

    def __str__(self) -> str:
        return str(self.certificate)


def linear_probe(
    key: Array,
    x: Numeric,
    y: Any,
    *,
    delta: float,
    prior: Gaussian | None = None,
    prior_share: float | None = None,
    classes: Any = None,
    num_steps: int = 3000,
    progress: bool | None = None,
) -> Probe:
    """Trains a linear classifier by descending its PAC-Bayes bound, and certifies one draw of it.

    The best of 32 draws is kept, and paid for, as in `neural.certify_draw`. The rows must be
    i.i.d., and the features must not have been fitted to them.

    Without a `prior`, one is learnt on a random share of the rows, and only the others count. Its
    mean is then a candidate too, tested as a plain hold-out at 95% of delta. So the result is never
    much looser than a split by hand.

    Args:
        key: For the split, the training and the draws. Trying k keys needs delta/k.
        x: Features, `[n, d]`, with d up to 16,384.
        y: Labels `[n]`, which are anything hashable, of up to 4,096 classes.
        delta: The total failure probability.
        prior: A `Gaussian` over weights `[d, classes]`, chosen without the rows, so that all of
            them count. Its std may differ by feature, but not by class. For an intercept, use
            `with_intercept`.
        prior_share: The fraction of the rows to learn a prior on. By default, 0.6.
        classes: The label of each column. By default, those that occur, in sorted order. With a
            `prior`, give them unless it has a column for every label that can occur.
        num_steps: The number of updates, for the posterior and again for a learnt prior.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Example:
        >>> key, y = jax.random.key(0), np.arange(900) % 3
        >>> x = np.eye(3)[y] + 0.2 * jax.random.normal(key, (900, 3))
        >>> labels = np.array(["cat", "dog", "owl"])[y]
        >>> probe = jb.learners.linear_probe(key, x, labels, delta=0.05, num_steps=300)
        >>> print(probe.predict([[0, 1, 0]]), probe.certificate.value < 0.03)
        ['dog'] True
    """
    require_concrete("linear_upper", key, x, y, delta, prior)
    checks.check_scalar("delta", delta, DELTA)
    require_same_order(x=x, y=y)
    rng, rows, delta = generator(key), _read_rows(x), float(delta)
    labels = _read_labels("y", y)
    if len(labels) != len(rows):
        raise ValueError(f"x and y must have as many rows, but have {len(rows)} and {len(labels)}")
    if prior is not None and prior_share is not None:
        raise ValueError("prior_share is for learning a prior, so it cannot go with a given one")
    steps = checks.whole_number("num_steps", num_steps, 1, 2**31 - 2)
    descend = functools.partial(train, delta=delta, num_steps=steps, progress=progress)
    keys = jax.random.split(key)

    if prior is None:
        spent = rng.permutation(len(rows)) < _num_for_prior(len(rows), prior_share)
        names, codes = _number(labels, classes, labels[spent])
        coordinates = _Coordinates.standard(rows[spent])
        seen = coordinates.of(rows[spent]), codes[spent]
        start = Weights.isotropic(np.zeros((seen[0].shape[1], len(names))), seen[0])
        start = descend(keys[0], start, seen, kl_weight=_PRIOR_KL_WEIGHT)
        rows, codes = rows[~spent], codes[~spent]
    else:
        names, codes = _number(labels, classes, labels)
        mean, std = _read_prior(prior, (rows.shape[1], len(names)))
        coordinates = _Coordinates(1 / std, None)
        start = Weights.isotropic(mean / std[:, None], coordinates.of(rows))
    posterior = descend(keys[1], start, (coordinates.of(rows), codes))

    for_draws = delta * (_DRAWS_SHARE if prior is None else 1)

    def errors(weights: HostArray) -> HostArray:
        slopes, intercept = coordinates.undo(weights)
        return (rows @ slopes + intercept).argmax(1) != codes

    def draw(_: int) -> tuple[Certificate, HostArray]:
        weights = posterior.draw(rng)
        terms = errors(weights), posterior.log_ratio(start, weights)
        return certify_one_draw(*terms, delta=for_draws, num_draws=_NUM_DRAWS), weights

    found, weights = min(map(draw, range(_NUM_DRAWS)), key=lambda pair: pair[0].value)
    if prior is None:
        shares = {"draws": for_draws, "hold_out": delta - for_draws}
        tested = selection.certify(errors(start.mean), delta=shares["hold_out"]).certificate
        if tested.value <= found.value:
            method = "exact binomial, for the learnt prior's mean"
            found, weights = dataclasses.replace(tested, method=method), start.mean
        found = dataclasses.replace(found, delta=delta, delta_spent=shares)
    slopes, intercept = coordinates.undo(weights)
    certificate = dataclasses.replace(found, quantity="risk of the linear classifier")
    return Probe(
        weights=slopes,
        intercept=intercept,
        classes=names,
        certificate=certificate,
        _feature_names=get_feature_names(x),
    )


class _Coordinates(NamedTuple):
    """Features in which the first prior is isotropic: (x − shift)/scale, and a 1 if shifted."""

    scale: HostArray
    shift: HostArray | None

    @classmethod
    def standard(cls, x: HostArray) -> "_Coordinates":
        """Standardises, but does not magnify a feature that is constant in all but a few rows."""
        scale = np.maximum(x.std(0), np.ptp(x, axis=0) / 8)
        return cls(np.where(np.ptp(x, axis=0) > 0, scale, np.inf), x.mean(0))

    def of(self, x: HostArray) -> HostArray:
        if self.shift is None:
            return x / self.scale
        return np.column_stack([(x - self.shift) / self.scale, np.ones(len(x))])

    def undo(self, weights: HostArray) -> tuple[HostArray, HostArray]:
        """Returns the weights and the intercept that give the same scores from x itself."""
        slopes = weights[: len(self.scale)] / self.scale[:, None]
        if self.shift is None:
            return slopes, np.zeros(weights.shape[1])
        return slopes, weights[-1] - self.shift @ slopes


def _read_rows(x: Numeric, num_features: int | None = None) -> HostArray:
    rows = np.asarray(checks.as_real("x", x))
    if rows.ndim != 2 or not rows.size or num_features not in (None, rows.shape[1]):
        wanted = "features" if num_features is None else f"{num_features} features"
        raise ValueError(f"x must have shape [rows, {wanted}], but has shape {rows.shape}")
    checks.whole_number("the number of features", rows.shape[1], 1, _MAX_FEATURES)
    checks.check("x", rows, FINITE)
    return rows.astype(np.float64, copy=False)


def _read_labels(name: str, value: Any) -> HostArray:
    if (labels := as_labels(name, value, 1)).ndim != 1:
        raise ValueError(f"{name} must be a list of labels, but has shape {labels.shape}")
    check_labels(name, labels)
    return labels


def _number(labels: HostArray, classes: Any, seen: HostArray) -> tuple[HostArray, HostArray]:
    """Returns the classes, and each label's place among them. One that is not there gets −1."""
    names = encode(seen)[0] if classes is None else _read_labels("classes", classes)
    checks.whole_number("the number of classes to learn from", len(names), 2, _MAX_CLASSES)
    places = {name: place for place, name in enumerate(names.tolist())}
    distinct, codes = encode(labels)
    if len(places) < len(names):
        raise ValueError(f"classes must be distinct, but are {names.tolist()}")
    if classes is not None and (strays := [c for c in distinct.tolist() if c not in places]):
        raise ValueError(f"y must hold only the given classes, but holds {strays[0]!r}")
    return names, np.array([places.get(label, -1) for label in distinct.tolist()])[codes]


def _num_for_prior(n: int, share: float | None) -> int:
    share = _PRIOR_SHARE if share is None else share
    checks.check_scalar("prior_share", share, FRACTION)
    if not 0 < (size := round(n * float(share))) < n:
        raise ValueError(f"prior_share must leave rows on both sides, but {share} of {n} does not")
    return size


def _read_prior(prior: Gaussian, shape: tuple[int, int]) -> tuple[HostArray, HostArray]:
    """Returns its mean `[d, classes]`, and each feature's standard deviation."""
    if not isinstance(prior, Gaussian) or getattr(prior.mean, "shape", None) != shape:
        given = jax.tree.map(np.shape, prior.mean) if isinstance(prior, Gaussian) else type(prior)
        raise ValueError(
            f"prior must be a Gaussian over one array [features, classes] of shape {shape}, but is "
            f"{given}. If a class is missing from y, give classes."
        )
    mean, log_std = (np.asarray(x, np.float64) for x in (prior.mean, prior.log_std))
    checks.check("the prior's mean and log std", np.stack([mean, log_std]), FINITE)
    if (log_std != log_std[:, :1]).any():
        raise ValueError("prior must have the same std for every class, but it differs")
    return mean, np.exp(log_std[:, 0])
