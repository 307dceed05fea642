"""Fitted classifiers as the rows of a table of predictions."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxbounds._inputs.labels import as_labels, check_labels, encode
from jaxbounds._inputs.rows import as_if_alone, take_rows
from jaxbounds._numerics.floats import HostArray

ENSEMBLES = RandomForestClassifier, ExtraTreesClassifier, BaggingClassifier


class Poll(NamedTuple):
    """Predictions, as indices into the sorted classes."""

    classes: HostArray
    codes: HostArray


@dataclasses.dataclass(frozen=True)
class Members:
    """The members of a fitted forest or bagging ensemble, which predict indices into its classes.

    Attributes:
        ensemble: A copy that a later `fit` of the original leaves alone.
        steps: The transformers before it in a pipeline.
        categories: For each member, the values of each categorical column in its bag, or None.
    """

    ensemble: Any
    steps: tuple[Any, ...]
    categories: tuple[dict[int, set[Any]], ...] | None = None

    @classmethod
    def of(cls, model: Any) -> "Members":
        """Returns the voters of an ensemble, or of a pipeline that ends in one."""
        *steps, ensemble = flattened(model)
        if not isinstance(ensemble, ENSEMBLES):
            names = ", ".join(kind.__name__ for kind in ENSEMBLES)
            raise ValueError(f"model must be one of {names}, but is a {type(ensemble).__name__}")
        check_is_fitted(ensemble)
        if getattr(ensemble, "n_outputs_", 1) != 1:
            raise ValueError(f"model must have one output, but has {ensemble.n_outputs_}")
        ensemble = copy.copy(ensemble)
        ensemble.estimators_ = list(ensemble.estimators_)  # a warm start extends the list
        return cls(ensemble, tuple(copy.deepcopy(steps)))

    @property
    def classes(self) -> HostArray:
        """The ensemble's classes."""
        return self.ensemble.classes_

    @property
    def parts(self) -> list[Any]:
        """Every estimator that a prediction passes through."""
        return [*self.steps, *self.ensemble.estimators_]

    @property
    def input_options(self) -> dict[str, bool]:
        """The keywords with which a member's `predict` or `apply` takes the rows from `inputs`."""
        is_encoded = getattr(self.ensemble, "is_categorical_", None) is not None
        return {"check_input": False} if is_encoded else {}

    def inputs(self, x: Any) -> Iterator[tuple[Any, Any]]:
        """Yields each member with the columns that it takes."""
        for step in self.steps:
            x = step.transform(x)
        bagged = isinstance(self.ensemble, BaggingClassifier)
        options = {"accept_sparse": "csr", "dtype": None if bagged else np.float32}
        if self.input_options:  # the forest encodes categorical features once, for all its trees
            x = self.ensemble._validate_X_predict(x)
        else:
            x = validate_data(self.ensemble, x, reset=False, ensure_all_finite=False, **options)
        everything = np.arange(x.shape[1])
        for index, member in enumerate(self.ensemble.estimators_):
            columns = self.ensemble.estimators_features_[index] if bagged else everything
            rows = x if np.array_equal(columns, everything) else x[:, columns]
            yield member, _mask_unknown(rows, self.categories[index]) if self.categories else rows

    def restrict_categories(self, x: Any) -> "Members":
        """Returns trees that treat a category outside their bag of the training rows as missing.

        scikit-learn encodes the categories of the held-out rows too, and reads only the others as
        missing. A held-out row and a new one would otherwise take different branches.
        """
        owner = self.ensemble if self.input_options else self.ensemble.estimators_[0]
        if getattr(owner, "is_categorical_", None) is None:
            return self
        columns = np.flatnonzero(owner.is_categorical_).tolist()
        categories = tuple(
            {column: set(rows[bag, column].tolist()) for column in columns}
            for (_, rows), bag in zip(
                self.inputs(x), self.ensemble.estimators_samples_, strict=True
            )
        )
        return dataclasses.replace(self, categories=categories)

    def poll(self, x: Any) -> Poll:
        """Returns each member's prediction for each row."""
        dtype = np.min_scalar_type(-len(self.classes))
        codes = [
            member.predict(rows, **self.input_options).astype(dtype)
            for member, rows in self.inputs(x)
        ]
        return Poll(self.classes, np.stack(codes))


@dataclasses.dataclass(frozen=True)
class Classifiers:
    """Any fitted classifiers, which predict labels."""

    members: Sequence[Any]

    def poll(self, x: Any) -> Poll:
        """Returns each one's prediction for each row."""
        rows = [
            _compact(read_labels(f"the prediction of classifier {index}", member.predict(x)))
            for index, member in enumerate(self.members)
        ]
        known = [getattr(member, "classes_", []) for member in self.members]
        named = [np.asarray(part).tolist() for part in [*known, *(row.classes for row in rows)]]
        distinct = np.fromiter({label for part in named for label in part}, object)
        classes = as_labels("classes", encode(distinct)[0].tolist(), 1)
        return Poll(classes, np.stack([index_in(classes, own)[codes] for own, codes in rows]))


def poll_rows_alone(voters: Members | Classifiers, x: Any) -> Poll:
    """Polls the voters, and makes sure that no prediction depends on the other rows."""
    classes, codes = voters.poll(x)
    members = voters.members if isinstance(voters, Classifiers) else voters.parts
    if all(type(member) in (DecisionTreeClassifier, ExtraTreeClassifier) for member in members):
        return Poll(classes, codes)

    def evaluate(rows: HostArray) -> HostArray:
        found = voters.poll(take_rows(x, rows))
        return index_in(classes, found.classes)[found.codes].T

    return Poll(classes, as_if_alone("each voter's predict", evaluate, codes.T).T)


def _mask_unknown(rows: HostArray, categories: dict[int, set[Any]]) -> HostArray:
    masked = rows.astype(
        np.result_type(rows.dtype, np.float32) if rows.dtype.kind in "biuf" else object
    )
    for column, known in categories.items():
        masked[[value not in known for value in rows[:, column].tolist()], column] = np.nan
    return masked


def _compact(labels: HostArray) -> Poll:
    """Holds text in a byte or two for each row."""
    classes, codes = encode(labels)
    return Poll(classes, codes.astype(np.min_scalar_type(len(classes))))


def read_labels(name: str, y: Any) -> HostArray:
    """Returns checked labels `[n]`. A single column counts as that."""
    labels = as_labels(name, y, 1)
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"{name} must have one label for each row, but has shape {labels.shape}")
    check_labels(name, labels)
    return labels


def index_in(classes: HostArray, labels: HostArray) -> HostArray:
    """Returns each label's index in `classes`. Other labels get new indices after those."""
    places = {label: index for index, label in enumerate(classes.tolist())}
    distinct, codes = encode(labels)
    table = [places.setdefault(label, len(places)) for label in distinct.tolist()]
    return np.array(table, np.min_scalar_type(-len(places)))[codes]


def require_learner(estimator: Any) -> None:
    """Raises for a base estimator that ignores the rows that it is given."""
    if isinstance(flattened(estimator)[-1], FrozenEstimator):
        raise ValueError(
            "a frozen estimator was fitted elsewhere, perhaps on these rows: "
            "use certify_hold_out with rows that it has not seen"
        )


def flattened(model: Any) -> list[Any]:
    """Returns the steps of a pipeline, or the model alone."""
    if not isinstance(model, Pipeline):
        return [model]
    steps = (step for _, step in model.steps if step not in (None, "passthrough"))
    return [inner for step in steps for inner in flattened(step)]
