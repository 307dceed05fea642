import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import jaxbounds as jb
from tests import oracles
from tests.optional import pd

pytestmark = pytest.mark.unoptimised


def aggregate(estimator=None, **options):
    settings = {"delta": 0.05, "n_estimators": 8, "random_state": 0}
    return jb.sklearn.PACBayesClassifier(estimator, **settings | options)


@pytest.mark.parametrize("base", [None, LogisticRegression()], ids=str)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.exhaustive
def test_it_passes_scikit_learns_checks(base):
    results = check_estimator(aggregate(base), on_fail=None)
    assert len(results) > 50
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.exhaustive
def test_first_order_weights_minimise_the_gibbs_bound_on_the_other_rows(rng):
    x = rng.normal(size=(600, 3))
    y = x[:, 0] > 0
    model = aggregate(SVC(), subset_size=35, bound=jb.vote.first_order_upper).fit(x, y)
    risks = [
        np.delete(SVC().fit(x[rows], y[rows]).predict(x) != y, rows).mean()
        for rows in model.estimators_samples_
    ]
    least = oracles.gibbs_minimum(
        risks, np.full(8, 1 / 8), lambda risk, kl: oracles.scipy_pac_bayes_kl(risk, kl, 565, 0.05)
    )
    assert (model.certificate_.n, model.certificate_.value) == (565, pytest.approx(2 * least, 1e-5))


@pytest.mark.exhaustive
def test_frames_text_and_string_labels_in_pipelines(rng):
    frame = pd.DataFrame(
        {"colour": rng.choice(["red", "green", "blue"], 600), "size": rng.random(600)}
    )
    y = pd.Series(np.where(frame["colour"] == "red", "stop", "go"), dtype="string")
    encode = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    model = make_pipeline(
        FunctionTransformer(), aggregate(make_pipeline(encode, LogisticRegression()))
    )
    assert model.fit(frame, y).predict(frame).tolist() == y.tolist()
    assert model[-1].certificate_.value < 0.1
    assert model[-1].feature_names_in_.tolist() == ["colour", "size"]

    text, base = frame["colour"].tolist(), make_pipeline(CountVectorizer(), LogisticRegression())
    assert aggregate(base, n_jobs=1).fit(text, y).predict(["red", "blue"]).tolist() == [
        "stop",
        "go",
    ]


def test_subsets_ignore_the_labels_even_where_they_hold_one_class(rng):
    x = rng.normal(size=(600, 2))
    common, rare = (aggregate(SVC(), subset_size=10).fit(x, x[:, 0] > cut) for cut in (0, 2))
    np.testing.assert_array_equal(common.estimators_samples_, rare.estimators_samples_)
    assert {type(member).__name__ for member in rare.estimators_} == {"SVC", "DummyClassifier"}


class Memoriser(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.seen_ = dict(zip(x[:, 0], y, strict=True))
        return self

    def predict(self, x):
        return np.array([self.seen_.get(value, 0) for value in x[:, 0]])


def test_memorising_random_labels_certifies_nothing(rng):
    model = aggregate(Memoriser(), subset_size=0.8).fit(
        rng.random((600, 1)), rng.integers(2, size=600)
    )
    assert model.certificate_.vacuous


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subset_size": 20}, "subset_size must be a whole number from 1 to 19"),
        ({"subset_size": 1.0}, "subset_size must be strictly between"),
        ({"n_estimators": 0}, "n_estimators must be"),
        ({"delta": 0}, "delta must be"),
        ({"estimator": SVC(kernel="precomputed")}, "precomputed kernel"),
    ],
    ids=str,
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        aggregate(**options).fit(np.eye(20), np.arange(20) % 2)
