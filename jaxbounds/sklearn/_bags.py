"""Recovers which rows each member of an ensemble held out, and refuses where that is not so."""

from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import has_fit_parameter

from jaxbounds._numerics.floats import HostArray
from jaxbounds.sklearn._leaves import fills_leaves
from jaxbounds.sklearn._voters import ENSEMBLES, Members, index_in, require_learner

# Affine in each feature, which changes no tree's predictions.
_SCALERS = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)
_NUM_REFITS = 3
_USE_HOLD_OUT = "or use certify_hold_out with rows that the model has not seen"


def out_of_bag(members: Members, x: Any, y: HostArray) -> HostArray:
    """Returns the mask `[members, rows]`, if the members are independent of what it keeps."""
    ensemble = members.ensemble
    _require_blind_sampling(members)
    if len(y) != ensemble._n_samples:
        raise _not_training_set(f"it had {ensemble._n_samples} rows and this has {len(y)}")
    codes = index_in(members.classes, y)
    if (codes >= len(members.classes)).any():
        raise _not_training_set("y has a class that it has not")

    bags = ensemble.estimators_samples_
    if len(bags) != len(ensemble.estimators_):
        raise ValueError(f"a warm start has lost the earlier members' rows: refit, {_USE_HOLD_OUT}")
    mask = np.ones((len(bags), len(y)), bool)
    for index, (member, rows) in enumerate(members.inputs(x)):
        if rows.shape[0] != len(y):
            raise ValueError(f"x and y must have the same rows, but have {rows.shape[0]}, {len(y)}")
        mask[index, bags[index]] = False
        if not mask[index].any():
            raise ValueError(
                f"member {index} has no held-out points: fit with bootstrap=True or a lower "
                f"max_samples, {_USE_HOLD_OUT}"
            )
        if isinstance(member, DecisionTreeClassifier):
            balanced = getattr(ensemble, "class_weight", None) == "balanced_subsample"
            if not _grew_from(member, rows, codes, bags[index], balanced, members.input_options):
                raise _not_training_set(f"tree {index} did not grow from its share of these rows")
        elif index < _NUM_REFITS:
            _require_refit(member, rows, codes, bags[index])
    return mask


def _require_blind_sampling(members: Members) -> None:
    ensemble = members.ensemble
    if not any(type(ensemble).fit is kind.fit for kind in ENSEMBLES):
        raise ValueError(
            f"{type(ensemble).__name__} may sample by the data: use its base class, {_USE_HOLD_OUT}"
        )
    weights = getattr(ensemble, "_sample_weight", None)
    base = ensemble.estimator_
    require_learner(base)
    trees = isinstance(base, DecisionTreeClassifier)
    if getattr(ensemble, "class_weight", None) not in (None, "balanced_subsample"):
        raise ValueError(
            "class_weight steers the bootstrap by the labels, which voids the guarantee: "
            f"fit with class_weight='balanced_subsample' or None, {_USE_HOLD_OUT}"
        )
    if weights is not None and np.ptp(weights) > 0:
        raise ValueError(
            "sample_weight steered the bootstrap, which voids the guarantee: "
            f"fit without it, {_USE_HOLD_OUT}"
        )
    if trees and base.class_weight == "balanced":
        raise ValueError(
            "the trees' class_weight='balanced' comes from the held-out labels too, which voids "
            f"the guarantee: fit without it, {_USE_HOLD_OUT}"
        )
    for step in members.steps:
        if not (trees and type(step) in _SCALERS):
            raise ValueError(
                f"{type(step).__name__} was fitted on the held-out rows too, which voids the "
                f"guarantee: put it within each member of a BaggingClassifier, {_USE_HOLD_OUT}"
            )


def _grew_from(
    tree: Any, x: Any, codes: HostArray, bag: HostArray, balanced: bool, options: dict[str, bool]
) -> bool:
    """Returns whether the rows in `bag` give the nodes the rows and classes that they recorded."""
    rows, weights = np.unique(bag, return_counts=True)
    nodes, labels, size = tree.apply(x[rows], **options), codes[rows], tree.n_classes_
    if not fills_leaves(tree, nodes, weights):
        return False
    if balanced:
        weights = weights / np.bincount(labels, weights)[labels]
    elif isinstance(tree.class_weight, dict):
        weights = weights * np.array([tree.class_weight.get(c, 1) for c in range(size)])[labels]
    recorded = tree.tree_.value[:, 0]
    masses = np.bincount(nodes * size + labels, weights, recorded.size).reshape(recorded.shape)
    masses[0] = masses.sum(0)  # the root shows weights on the classes, which pure leaves do not
    if tree.monotonic_cst is not None:  # a constraint clips the shares at every other node
        masses, recorded = masses[:1], recorded[:1]
    return np.allclose(masses, recorded * masses.sum(1, keepdims=True))


def _require_refit(member: Any, x: Any, codes: HostArray, bag: HostArray) -> None:
    """Fits a member again without its held-out rows, which must give the same classifier.

    Bagging hands all rows to an estimator that takes weights, with zeros for those held out, and
    some still use them, as for a kernel's width.
    """
    counts = np.bincount(bag, minlength=len(codes))

    def reproduces(rows: HostArray, labels: HostArray, **weights: HostArray) -> bool:
        scores = _scores(clone(member).fit(x[rows], labels, **weights), x)
        return scores.shape == expected.shape and np.allclose(scores, expected)

    expected, everything = _scores(member, x), np.arange(len(codes))
    weighted = has_fit_parameter(member, "sample_weight")
    stand_ins = np.where(counts > 0, everything, bag[0])
    # A class that is only held out stays, so that the scores keep their shape.
    labels = np.where(np.isin(codes, codes[bag]), codes[stand_ins], codes)
    if (weighted and reproduces(stand_ins, labels, sample_weight=counts)) or reproduces(
        bag, codes[bag]
    ):
        return
    if weighted and reproduces(everything, codes, sample_weight=counts):
        name = type(member).__name__
        raise ValueError(
            f"{name} learns from rows of zero weight, so it has seen its held-out points: "
            f"bag make_pipeline({name}(...)), which is given only its own rows, {_USE_HOLD_OUT}"
        )
    raise _not_training_set("a member comes out differently when it is fitted on these rows")


def _scores(member: Any, x: Any) -> HostArray:
    methods = "decision_function", "predict_proba", "predict"
    return np.ravel(next(getattr(member, name) for name in methods if hasattr(member, name))(x))


def _not_training_set(evidence: str) -> ValueError:
    return ValueError(
        f"x and y must be the model's training set, in order and without sample_weight, but "
        f"{evidence}. Pass that, {_USE_HOLD_OUT}"
    )
