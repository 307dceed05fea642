"""Reweights and certifies classifiers that are already fitted."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbounds import vote
from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.feature_names import FeatureNames, align_features, get_feature_names
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds.certificate import Certificate
from jaxbounds.distributions import Categorical
from jaxbounds.extend._bound import BoundLike
from jaxbounds.sklearn._bags import out_of_bag
from jaxbounds.sklearn._leaves import has_seen
from jaxbounds.sklearn._voters import (
    ENSEMBLES,
    Classifiers,
    Members,
    flattened,
    index_in,
    poll_rows_alone,
    read_labels,
)
from jaxbounds.vote._certify import read_prior


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class CertifiedVote:
    """A weighted vote of classifiers, with its guarantee.

    The certificate covers this `predict`, and not that of a forest, which averages probabilities.

    Attributes:
        certificate: The bound on the risk of `predict`.
        posterior: The voters' weights.
        statistics: Their counts, for `vote.compare` or another bound.
    """

    certificate: Certificate
    posterior: Categorical
    statistics: vote.Statistics
    _voters: Members | Classifiers = dataclasses.field(repr=False)
    _feature_names: FeatureNames = dataclasses.field(default=None, repr=False)

    def predict(self, x: Any) -> HostArray:
        """Returns the class with the most weight for each row."""
        classes, codes = self._voters.poll(align_features("x", x, self._feature_names))
        return classes[vote.predict(codes, self.posterior)]

    def predictions(self, x: Any) -> HostArray:
        """Returns each voter's class for each row, `[voters, rows]`."""
        classes, codes = self._voters.poll(align_features("x", x, self._feature_names))
        return classes[codes]

    def score(self, x: Any, y: Any) -> float:
        """Returns the accuracy of `predict`."""
        require_same_order(x=x, y=y)
        predicted, labels = self.predict(x), read_labels("y", y)
        _require_same_rows(len(predicted), len(labels))
        return float(np.mean(predicted == labels))

    def __str__(self) -> str:
        return str(self.certificate)


def certify_out_of_bag(
    model: Any,
    x: Any,
    y: Any,
    *,
    delta: float,
    bound: BoundLike = vote.tandem_upper,
    prior: Categorical | Numeric | None = None,
    reweight: bool = True,
    unlabelled: Any = None,
) -> CertifiedVote:
    """Reweights and certifies a fitted ensemble, from the rows that each member left out.

    The model's settings and features must have been chosen without these rows, so tuning or
    preprocessing on them voids the guarantee. That cannot be seen, outside a pipeline.

    Args:
        model: A `RandomForestClassifier`, `ExtraTreesClassifier` or `BaggingClassifier`. One of
            trees may end a `Pipeline` whose other steps only scale each feature.
        x: The rows that it was fitted on, in the same order.
        y: Their labels.
        delta: The total failure probability.
        bound: As in `vote.certify`.
        prior: As in `vote.certify`.
        reweight: False certifies the vote of the prior, which by default is the plain majority.
        unlabelled: Further rows that the model has not seen, for the disagreement bounds.

    Raises:
        ValueError: If the guarantee would evidently be void: a member held out nothing or learnt
            from what it held out, weights steered the bootstrap, or the data are not the training
            set. Every tree is checked against the data. Of other members, three are fitted again.

    Example:
        >>> from sklearn import datasets, ensemble
        >>> x, y = datasets.load_digits(return_X_y=True)
        >>> forest = ensemble.RandomForestClassifier(50, random_state=0).fit(x, y)
        >>> vote = jb.sklearn.certify_out_of_bag(forest, x, y, delta=0.05)
        >>> print(vote.certificate.vacuous, vote.predict(x[:3]))
        False [0 1 2]
    """
    require_same_order(x=x, y=y)
    members, labels = Members.of(model), read_labels("y", y)
    mask = out_of_bag(members, x, labels)
    members = members.restrict_categories(x)
    return certified(members, x, labels, mask, delta, bound, prior, reweight, unlabelled)


def certify_hold_out(
    classifiers: Any,
    x: Any,
    y: Any,
    *,
    delta: float,
    bound: BoundLike | None = None,
    prior: Categorical | Numeric | None = None,
    reweight: bool = True,
    unlabelled: Any = None,
) -> CertifiedVote:
    """Weights and certifies any fitted classifiers, from i.i.d. rows that none of them has seen.

    `classifiers` is a list of objects with a `predict`, which are copied, or one such object. An
    ensemble as in `certify_out_of_bag` stands for its members, however it was fitted. The other
    arguments are the same, except that without a `bound` the weights are those of `vote.select`,
    whose certificate is usually several times tighter.

    Raises:
        ValueError: If there are no rows, or if trees show that they grew from these very rows.

    Example:
        >>> from sklearn import datasets, neighbors, svm
        >>> x, y = datasets.load_digits(return_X_y=True)
        >>> models = [m.fit(x[::2], y[::2]) for m in (svm.SVC(), neighbors.KNeighborsClassifier())]
        >>> vote = jb.sklearn.certify_hold_out(models, x[1::2], y[1::2], delta=0.05)
        >>> print(f"{vote.certificate.value:.2f}")
        0.04
    """
    require_same_order(x=x, y=y)
    labels = read_labels("y", y)
    if not len(labels):
        raise ValueError("x and y must have held-out points, but have no rows")
    voters: Members | Classifiers
    if hasattr(classifiers, "predict") and not isinstance(flattened(classifiers)[-1], ENSEMBLES):
        classifiers = [classifiers]
    if isinstance(classifiers, Sequence) and not isinstance(classifiers, str):
        if not classifiers or not all(hasattr(member, "predict") for member in classifiers):
            raise ValueError("classifiers must be one or more objects that have a predict method")
        voters = Classifiers(copy.deepcopy(list(classifiers)))
    else:
        voters = Members.of(classifiers)
    if any(has_seen(model, x) for model in getattr(voters, "members", [classifiers])):
        raise ValueError(
            "x and y must be held out, but the trees grew from these rows: "
            "pass rows that they have not seen, or use certify_out_of_bag"
        )
    return certified(voters, x, labels, None, delta, bound, prior, reweight, unlabelled)


def certified(
    voters: Members | Classifiers,
    x: Any,
    labels: HostArray,
    mask: HostArray | None,
    delta: float,
    bound: BoundLike | None,
    prior: Categorical | Numeric | None = None,
    reweight: bool = True,
    unlabelled: Any = None,
) -> CertifiedVote:
    """Certifies voters that are independent of the rows that `mask` keeps."""
    checks.check_choice("reweight", reweight, (True, False))
    classes, predictions = poll_rows_alone(voters, x)
    _require_same_rows(predictions.shape[1], len(labels))
    codes = index_in(classes, labels)
    if (codes >= len(classes)).all():
        raise ValueError(f"y must hold the voters' classes {classes}, but holds none of them")
    seen = {*classes.tolist(), *labels.tolist()}
    names = get_feature_names(x)
    unlabelled = align_features("unlabelled", unlabelled, names)
    more = None if unlabelled is None else poll_rows_alone(voters, unlabelled)
    if more is not None:
        seen.update(more.classes.tolist())
        unlabelled = index_in(classes, more.classes)[more.codes]
    stats = vote.statistics(
        predictions, codes, mask=mask, unlabelled=unlabelled, num_classes=len(seen)
    )
    if bound is None and mask is None:
        chosen = vote.select(predictions, codes, delta=delta, prior=prior, reweight=reweight)
        posterior, certificate = chosen.posterior, chosen.certificate
    elif bound is None:
        raise ValueError("bound must be given for out-of-bag rows, such as vote.tandem_upper")
    elif reweight:
        fit = vote.minimize(stats, delta=delta, prior=prior, bound=bound)
        posterior, certificate = fit.posterior, fit.certificate
    else:
        posterior = read_prior(prior, stats)
        certificate = vote.certify(stats, delta=delta, prior=prior, bound=bound)
    return CertifiedVote(
        certificate=certificate,
        posterior=posterior,
        statistics=stats,
        _voters=voters,
        _feature_names=names,
    )


def _require_same_rows(of_x: int, of_y: int) -> None:
    if of_x != of_y:
        raise ValueError(f"x and y must have the same rows, but have {of_x} and {of_y}")
