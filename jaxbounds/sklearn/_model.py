"""Certifies the `predict` of any fitted model, from held-out rows or from unlabelled ones."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jax import Array
from scipy import sparse, stats
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from jaxbounds import selection
from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FRACTION
from jaxbounds._inputs.feature_names import align_features, get_feature_names
from jaxbounds._inputs.labels import as_labels, check_labels, encode
from jaxbounds._inputs.rows import as_if_alone, take_rows
from jaxbounds._numerics.floats import HostArray
from jaxbounds.certificate import Certificate
from jaxbounds.selection._pick import generator
from jaxbounds.selection._transfer import Excess
from jaxbounds.sklearn._leaves import has_seen
from jaxbounds.sklearn._losses import Loss, Scoring

_BY_CHANCE = 1e-9
_PREDICT = "the model's predict"


def certify_model(
    model: Any,
    x: Any,
    y: Any,
    *,
    delta: float,
    loss: Loss | None = None,
    range: tuple[float, float] | None = None,
    groups: Any = None,
    subgroups: Any = None,
) -> Any:
    """Certifies the risk of `model.predict`, from i.i.d. rows that had no part in making it.

    This is Gaffke's bound at the whole of delta, which for a classifier is the exact binomial
    bound. Neither the model nor its settings may have been chosen on these rows. To choose among
    several, pass their losses to `selection.certify`.

    Args:
        model: A fitted classifier, regressor or pipeline, or any object with a `predict`.
        x: The held-out rows, in any form that the model takes.
        y: Their labels or targets.
        delta: The total failure probability.
        loss: "zero_one", which is a classifier's default; "absolute" or "squared", each clipped to
            `range`; or `loss(predictions, y)`, which returns a value within `range` for each row.
        range: The (low, high) of the loss, fixed beforehand. By default (0, 1), except that
            "absolute" and "squared" need one, from 0.
        groups: A label for each row, where rows depend on each other, as in `selection.certify`.
        subgroups: A label for each row, such as `y`, to certify the risk within each at once.

    Returns:
        A `Certificate`. With `subgroups`, a dict of them by label.

    Raises:
        ValueError: For bad input, or if trees show that they grew from these very rows.

    Example:
        >>> from sklearn import datasets, svm
        >>> x, y = datasets.load_digits(return_X_y=True)
        >>> model = svm.SVC().fit(x[::2], y[::2])
        >>> print(f"{jb.sklearn.certify_model(model, x[1::2], y[1::2], delta=0.05).value:.3f}")
        0.035
    """
    checks.check_scalar("delta", delta, DELTA)
    require_same_order(x=_rows_of(x), y=y, groups=groups, subgroups=subgroups)
    scoring, targets = Scoring.read(model, loss, range), _read_targets(x, y)
    predictions = _predict(model, x, "x", "or use certify_refit")
    losses = scoring.losses(model, predictions, targets)
    setting: dict[str, Any] = {"delta": delta, "range": scoring.range, "groups": groups}

    def named(found: selection.Selection) -> Certificate:
        certificate = found.certificate
        quantity = scoring.quantity + certificate.quantity.removeprefix("risk")
        return dataclasses.replace(certificate, quantity=quantity)

    setting["names"] = ["the model"]
    if subgroups is None:
        return named(selection.certify(losses, **setting))
    parts = selection.certify_subgroups(losses, subgroups, **setting)
    return {label: named(found) for label, found in parts.items()}


def certify_refit(
    key: Array,
    model: Any,
    x: Any,
    y: Any,
    *,
    unlabelled: Any,
    delta: float,
    loss: Loss | None = None,
    range: tuple[float, float] | None = None,
    excess: Excess | None = None,
    share: float = 0.25,
) -> Certificate:
    """Certifies the `predict` of a model that was fitted on all the labelled rows.

    A clone is fitted on a random part of the rows and certified on the others, at half of delta.
    `selection.transfer` then adds how much the two disagree on the unlabelled inputs. So it is
    tight for a learner whose predictions change little with its training set. The model is left as
    it is. Its settings must not have been tuned on these rows, unless by a search that is part of
    the model and so is run again in the clone. Preprocessing belongs in its pipeline too.

    Args:
        key: For the split. Trying k keys needs delta/k.
        model: A fitted scikit-learn estimator.
        x: The i.i.d. rows that it was fitted on.
        y: Their labels or targets.
        unlabelled: Further inputs from the same source, which the model has not seen.
        delta: The total failure probability.
        loss: As in `certify_model`.
        range: As in `certify_model`.
        excess: As in `selection.transfer`, for a regressor with a loss of your own.
        share: The fraction of the rows that the clone holds out.

    Raises:
        ValueError: For bad input, a frozen step, or unlabelled inputs that are training rows.

    Example:
        >>> from sklearn import datasets, svm
        >>> x, y = datasets.load_digits(return_X_y=True)
        >>> x, y, others = x[::2], y[::2], x[1::2]
        >>> model, key = svm.SVC().fit(x, y), jax.random.key(0)
        >>> found = jb.sklearn.certify_refit(key, model, x, y, unlabelled=others, delta=0.05)
        >>> print(f"{found.value:.2f}")
        0.08
    """
    checks.check_scalar("delta", delta, DELTA)
    checks.check_scalar("share", share, FRACTION)
    require_same_order(x=_rows_of(x), y=y)
    scoring, targets = Scoring.read(model, loss, range), _read_targets(x, y)
    excess = scoring.excess(model) if excess is None else excess
    _require_refittable(model)
    if not 0 < (size := round(float(share) * len(targets))) < len(targets):
        raise ValueError(
            f"share must leave rows on both sides, but {share} of {len(targets)} does not"
        )
    held, kept = map(np.sort, np.split(generator(key).permutation(len(targets)), [size]))
    unlabelled = align_features("unlabelled", unlabelled, get_feature_names(x))
    deployed = _predict(model, unlabelled, "unlabelled", "which need no labels")
    _require_new_inputs(take_rows(x, kept), take_rows(x, held), unlabelled)

    stand_in = clone(model).fit(take_rows(x, kept), take_rows(y, kept))
    tested = _predict(stand_in, take_rows(x, held), "x", "with each row only once")
    losses = scoring.losses(model, tested, targets[held])
    found = selection.certify(losses, delta=float(delta) / 2, range=scoring.range).certificate
    certified = _predict(stand_in, unlabelled, "unlabelled", "which need no labels")
    moved = selection.transfer(found, certified, deployed, delta=delta, excess=excess)
    return dataclasses.replace(moved, quantity=f"{scoring.quantity} of the model")


def _rows_of(x: Any) -> Any:
    """Returns what carries the pandas labels of the rows, since columns are never paired."""
    return x.index.to_series() if hasattr(x, "iloc") else None


def _count_rows(name: str, x: Any) -> int:
    if isinstance(x, dict) and x:
        return _count_rows(name, next(iter(x.values())))
    shape = getattr(x, "shape", (len(x),) if isinstance(x, list | tuple) else ())
    if not shape or not shape[0]:
        raise ValueError(f"{name} must have one or more rows, but is {type(x).__name__} {shape}")
    return int(shape[0])


def _read_targets(x: Any, y: Any) -> HostArray:
    targets = _as_rows("y", y)
    if len(targets) != (size := _count_rows("x", x)):
        raise ValueError(f"x and y must have the same rows, but have {size} and {len(targets)}")
    return targets


def _as_rows(name: str, value: Any) -> HostArray:
    """Returns checked labels or numbers `[n]`, or `[n, outputs]` if there are two or more."""
    nested = isinstance(value, list) and any(isinstance(x, list | np.ndarray) for x in value[:1])
    rows = as_labels(name, value, 1 + nested)
    if not rows.ndim:
        raise ValueError(f"{name} must have an entry for each row, but is {value!r}")
    check_labels(name, rows)
    return rows[:, 0] if rows.shape[1:] == (1,) else rows


def _predict(model: Any, x: Any, name: str, advice: str) -> HostArray:
    """Returns the predictions for unseen rows, each as if it had been given alone."""
    if not callable(getattr(model, "predict", None)):
        raise ValueError(f"model must have a predict method, but is a {type(model).__name__}")
    size, read = _count_rows(name, x), functools.partial(_as_rows, "the model's predictions")
    if len(together := read(model.predict(x))) != size:
        raise ValueError(
            f"model must predict for each of {size} rows, but does for {len(together)}"
        )
    if has_seen(model, x):
        raise ValueError(
            f"{name} must be new to the model, but its trees grew from these rows: "
            f"pass rows that it has not seen, {advice}"
        )

    if together.dtype.kind == "f":
        return as_if_alone(_PREDICT, lambda rows: read(model.predict(take_rows(x, rows))), together)
    numbers: dict[Any, int] = {}

    def numbered(labels: HostArray) -> HostArray:
        distinct, codes = encode(labels)
        return np.array([numbers.setdefault(c, len(numbers)) for c in distinct.tolist()])[codes]

    def evaluate(rows: HostArray) -> HostArray:
        return numbered(read(model.predict(take_rows(x, rows))))

    codes = as_if_alone(_PREDICT, evaluate, numbered(together))
    return as_labels("classes", list(numbers), 1)[codes]


def _require_refittable(model: Any) -> None:
    if not isinstance(model, BaseEstimator):
        raise ValueError(
            f"model must be a scikit-learn estimator, but is a {type(model).__name__}. "
            "For any other, fit a stand-in yourself and use selection.transfer."
        )
    check_is_fitted(model)
    if any(isinstance(part, FrozenEstimator) for part in (model, *model.get_params().values())):
        raise ValueError(
            "model must have no frozen step, since that may have seen the rows that the clone "
            "holds out. If it has not, fit a stand-in yourself and use selection.transfer."
        )


def _require_new_inputs(kept: Any, held: Any, unlabelled: Any) -> None:
    """Raises if the unlabelled inputs repeat the clone's rows far more often than new ones do."""
    known = set(_identities(kept))
    repeats = [[row in known for row in _identities(part)] for part in (unlabelled, held)]
    table = [[sum(flags), len(flags) - sum(flags)] for flags in repeats]
    if stats.fisher_exact(table, alternative="greater").pvalue < _BY_CHANCE:
        raise ValueError(
            f"unlabelled must be new to the model, but {table[0][0]:,} of its rows are rows of x "
            "that the clone would be fitted on"
        )


def _identities(x: Any) -> list[int]:
    """Returns a hash of each row."""
    if sparse.issparse(x):
        table = sparse.lil_array(x)
        return [hash((*map(tuple, row),)) for row in zip(table.rows, table.data, strict=True)]
    if isinstance(x, dict):
        return list(map(hash, zip(*map(_identities, x.values()), strict=True)))
    rows = x if isinstance(x, list | tuple) else np.asarray(x)
    if isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf":
        return [hash(row.astype(np.float32).tobytes()) for row in rows]
    return [hash(repr(np.asarray(row).tolist())) for row in rows]
