"""Recognises a tree's training rows by how many of them it recorded in each leaf."""

import itertools
import math
from typing import Any

import numpy as np
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.tree import BaseDecisionTree, DecisionTreeClassifier

from jaxbounds._numerics.floats import HostArray
from jaxbounds.sklearn._voters import ENSEMBLES, Members, flattened

_OTHER_FORESTS = RandomForestRegressor, ExtraTreesRegressor
_NUM_TREES = 16
_LOG_BY_CHANCE = math.log(1e-9)


def fills_leaves(tree: Any, nodes: HostArray, repeats: HostArray) -> bool:
    """Returns whether rows that reach `nodes` are those recorded, counted once or with repeats."""
    return any(np.array_equal(*_counts(tree, nodes, weights)) for weights in (None, repeats))


def has_seen(model: Any, x: Any) -> bool:
    """Returns whether trees within a fitted model evidently grew from these rows."""
    *steps, last = flattened(model)
    inner = (
        last.estimator
        if isinstance(last, FrozenEstimator)
        else getattr(last, "best_estimator_", None)
    )
    if inner is None and not isinstance(last, (BaseDecisionTree, *ENSEMBLES, *_OTHER_FORESTS)):
        return False
    for step in steps:
        x = step.transform(x)
    if inner is not None:
        return has_seen(inner, x)
    if isinstance(last, BaseDecisionTree):
        return _covers(last, last.apply(x))
    if isinstance(last, _OTHER_FORESTS) or getattr(last, "n_outputs_", 1) > 1:
        return any(map(_covers, last.estimators_[:_NUM_TREES], last.apply(x).T))
    if not isinstance(last.estimator_, DecisionTreeClassifier):
        return False
    members = Members.of(last)
    inputs = itertools.islice(members.inputs(x), _NUM_TREES)
    trees = [(tree, tree.apply(rows, **members.input_options)) for tree, rows in inputs]
    return _fills_bags(last, trees) or any(itertools.starmap(_covers, trees))


def _covers(tree: Any, nodes: HostArray) -> bool:
    """Returns whether every leaf gets as many rows as it recorded, where new rows would not."""
    found, recorded = _counts(tree, nodes)
    if (found < recorded).any():
        return False
    if found.sum() == recorded.sum():
        return stats.multinomial.logpmf(found, found.sum(), found / found.sum()) < _LOG_BY_CHANCE
    expected = recorded * found.sum() / recorded.sum()
    return stats.poisson.logsf(recorded - 1, expected).sum() < _LOG_BY_CHANCE


def _fills_bags(ensemble: Any, trees: list[tuple[Any, HostArray]]) -> bool:
    """Tells even for shallow trees, if the rows are in their first order."""
    if len(trees[0][1]) != ensemble._n_samples:
        return False
    bags = (np.unique(bag, return_counts=True) for bag in ensemble.estimators_samples_)
    return sum(tree.get_n_leaves() - 1 for tree, _ in trees) >= _NUM_TREES and all(
        fills_leaves(tree, nodes[rows], repeats)
        for (tree, nodes), (rows, repeats) in zip(trees, bags, strict=False)
    )


def _counts(
    tree: Any, nodes: HostArray, weights: HostArray | None = None
) -> tuple[HostArray, HostArray]:
    leaves = tree.tree_.children_left < 0
    return np.bincount(nodes, weights, len(leaves))[leaves], tree.tree_.n_node_samples[leaves]
