"""An estimator that learns an ensemble and its certificate from the same rows."""

import numbers
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxbounds import vote
from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FRACTION
from jaxbounds._numerics.floats import HostArray
from jaxbounds.extend._bound import BoundLike
from jaxbounds.sklearn._certify import certified
from jaxbounds.sklearn._voters import Classifiers, require_learner


class PACBayesClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A certified vote of classifiers that each learn from a few rows (Thiemann et al. 2017).

    Each member is fitted on its own random subset and scored on all other rows, and the weights
    minimise a bound on the vote. So no rows are set aside, and there is nothing to cross-validate.

    The certificate is void if anything before this estimator was fitted on the same rows, as an
    earlier step of a `Pipeline` is. Put such steps within `estimator`, which is given rows of x as
    they came, in a DataFrame too. Choosing among k fits by their certificates costs delta/k each.

    Args:
        estimator: Any classifier. By default, a decision tree. Each member gets its own
            `random_state`. A subset of one class gives a member that always predicts it.
        delta: The total failure probability.
        n_estimators: The number of members.
        subset_size: The rows for each member, as a count or a fraction.
        bound: As in `vote.certify`. By default, `vote.tandem_upper`. With `vote.first_order_upper`
            the weights are those that minimise PAC-Bayes-kl on the Gibbs risk.
        random_state: For the subsets and the members.
        n_jobs: How many members to fit at a time.

    Attributes:
        certificate_: The bound on the risk of `predict`.
        posterior_: The members' weights.
        statistics_: Their counts.
        estimators_: The members.
        estimators_samples_: The rows of each, `[n_estimators, subset_size]`.
        classes_: The classes.

    Example:
        >>> from sklearn import datasets, svm
        >>> x, y = datasets.load_digits(return_X_y=True)
        >>> model = jb.sklearn.PACBayesClassifier(
        ...     svm.SVC(), delta=0.05, n_estimators=5, random_state=0
        ... )
        >>> print(model.fit(x, y).certificate_.value < 0.3, model.predict(x[:3]))
        True [0 1 2]
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        delta: float,
        n_estimators: int = 100,
        subset_size: int | float = 0.25,
        bound: BoundLike | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.delta = delta
        self.n_estimators = n_estimators
        self.subset_size = subset_size
        self.bound = bound
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> "PACBayesClassifier":
        """Fits the members, weights them and certifies their vote."""
        checks.check_scalar("delta", self.delta, DELTA)
        require_learner(self._base)
        require_same_order(X=X, y=y)
        count = checks.whole_number("n_estimators", self.n_estimators, 1)
        labels = validate_data(self, y=y)  # first, since it resets the feature names
        rows = self._rows(X, reset=True)
        check_classification_targets(labels)
        rows, labels = indexable(rows, labels)

        rng, size = check_random_state(self.random_state), self._subset_size(len(labels))
        subsets = np.array([rng.choice(len(labels), size, replace=False) for _ in range(count)])
        members = Parallel(self.n_jobs)(
            delayed(_fit)(_seeded(self._base, rng), _safe_indexing(rows, subset), labels[subset])
            for subset in subsets
        )
        mask = np.ones((count, len(labels)), bool)
        np.put_along_axis(mask, subsets, False, 1)
        bound = vote.tandem_upper if self.bound is None else self.bound
        self._vote = certified(Classifiers(members), rows, labels, mask, self.delta, bound)

        self.estimators_, self.estimators_samples_ = members, subsets
        self.classes_ = np.unique(labels)
        self.certificate_, self.posterior_ = self._vote.certificate, self._vote.posterior
        self.statistics_ = self._vote.statistics
        return self

    def predict(self, X: Any) -> HostArray:
        """Returns the class with the most weight for each row."""
        check_is_fitted(self, "certificate_")
        predicted = self._vote.predict(self._rows(X, reset=False))
        return predicted.astype(self.classes_.dtype)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._base).input_tags
        return tags

    @property
    def _base(self) -> Any:
        return DecisionTreeClassifier() if self.estimator is None else self.estimator

    def _rows(self, x: Any, reset: bool) -> Any:
        """Checks a table of numbers. Frames and lists of text are left to the members."""
        tags = get_tags(self._base).input_tags
        if tags.pairwise:
            raise ValueError("estimator must take features, but takes a precomputed kernel")
        if hasattr(x, "columns") or _is_text(x):
            return validate_data(self, x, reset=reset, skip_check_array=True)
        options = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}
        return validate_data(self, x, reset=reset, allow_nd=True, **options)

    def _subset_size(self, n: int) -> int:
        if n < 2:
            raise ValueError(f"X must have rows to hold out, but has only n_samples={n}")
        if isinstance(self.subset_size, numbers.Integral):
            return checks.whole_number("subset_size", self.subset_size, 1, n - 1)
        checks.check_scalar("subset_size", self.subset_size, FRACTION)
        return max(1, int(self.subset_size * n))


def _is_text(x: Any) -> bool:
    listed = isinstance(x, list | tuple) or getattr(x, "ndim", None) == 1
    return listed and isinstance(next(iter(x), None), str | dict)


def _seeded(estimator: Any, rng: np.random.RandomState) -> Any:
    names = sorted(name for name in estimator.get_params() if name.endswith("random_state"))
    return clone(estimator).set_params(**{name: rng.randint(2**31 - 1) for name in names})


def _fit(estimator: Any, x: Any, y: HostArray) -> Any:
    # Drawing again until there are two classes would make the subsets depend on the data.
    return (estimator if (y != y[0]).any() else DummyClassifier()).fit(x, y)
