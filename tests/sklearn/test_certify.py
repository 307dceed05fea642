import numpy as np
import pytest
import sklearn
from scipy import sparse, special
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import jaxbounds as jb
from tests.optional import pd
from tests.vote.ensembles import DELTA, Ensemble

pytestmark = pytest.mark.unoptimised

SIZE = 8
SETTINGS = {"n_estimators": SIZE, "random_state": 0}


def draw(rng, n=1000):
    x = rng.normal(size=(n, 5))
    return x, np.where(x[:, 0] + x[:, 1] + 0.1 * rng.normal(size=n) > 0.5, "yes", "no")


def forest(**options):
    return RandomForestClassifier(**SETTINGS | options)


def bagging(estimator=None, **options):
    return BaggingClassifier(estimator, **SETTINGS | options)


def out_of_bag(model, x, y, **options):
    return jb.sklearn.certify_out_of_bag(model, x, y, delta=DELTA, **options)


MODELS = {
    "forest": forest(),
    "shallow, balanced": forest(max_depth=4, class_weight="balanced_subsample", max_samples=0.5),
    "pruned, monotonic": forest(ccp_alpha=0.001, monotonic_cst=[1, 1, 0, 0, 0]),
    "extra trees": ExtraTreesClassifier(bootstrap=True, **SETTINGS),
    "random patches": bagging(max_features=4, bootstrap_features=True),
    "pasting": bagging(bootstrap=False, max_samples=0.5),
    "weighted trees": bagging(DecisionTreeClassifier(max_depth=4, class_weight={0: 1, 1: 3})),
    "logistic": bagging(LogisticRegression()),
    "neighbours": bagging(KNeighborsClassifier()),
    "scaled SVM": bagging(make_pipeline(StandardScaler(), SVC())),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.exhaustive
def test_an_ensemble_is_certified_on_its_training_set_and_on_no_other(name, rng):
    (x, y), (new_x, new_y) = draw(rng), draw(rng)
    model = MODELS[name].fit(x, y)
    vote = out_of_bag(model, x, y)

    def votes(x):
        columns = getattr(model, "estimators_features_", [slice(None)] * SIZE)
        members = zip(model.estimators_, columns, strict=True)
        return model.classes_[[member.predict(x[:, c]).astype(int) for member, c in members]]

    mask = np.array([~np.isin(np.arange(len(y)), rows) for rows in model.estimators_samples_])
    rho = special.softmax(np.asarray(vote.posterior.logits, float))
    exact = Ensemble(votes(x), y, mask).bound("tandem_upper", rho)
    assert vote.certificate.value == pytest.approx(min(exact, 1))
    expected = np.where(rho @ (votes(new_x) == "yes") > 0.5, "yes", "no")
    np.testing.assert_array_equal(vote.predict(new_x), expected)
    assert vote.score(new_x, new_y) == np.mean(expected == new_y) > 1 - vote.certificate.value

    order = rng.permutation(len(y))
    others = [(new_x, new_y), (x[order], y[order]), (x[:-1], y[:-1]), (2 * x, y), (x, y[order])]
    for other in others:
        with pytest.raises(ValueError, match="must be the model's training set"):
            out_of_bag(model, *other)


@pytest.mark.parametrize("form", ["frame", "sparse", "missing values", "pipeline", "equal weights"])
def test_other_forms_of_data(form, rng):
    (x, y), model, options = draw(rng), forest(), {}
    match form:
        case "frame":
            x, y = pd.DataFrame(x, columns=list("abcde")), pd.Series(y, dtype="category")
        case "sparse":
            x = sparse.csc_array(x * (abs(x) > 0.2))
        case "missing values":
            x[rng.random(x.shape) < 0.05] = np.nan
        case "pipeline":
            model = make_pipeline(StandardScaler(), "passthrough", model)
        case "equal weights":
            options = {"sample_weight": np.full(len(y), 2.0)}
    vote = out_of_bag(
        model.fit(x, y, **options), x, y, bound=jb.vote.first_order_upper, reweight=False
    )
    assert vote.certificate.terms["kl"] == 0
    assert vote.certificate.value < 0.5
    assert np.mean(vote.predict(x) == model.predict(x)) > 0.99


class Resampling(RandomForestClassifier):
    def fit(self, x, y):
        return super().fit(x, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (forest(bootstrap=False), "no held-out points"),
        (ExtraTreesClassifier(**SETTINGS), "no held-out points"),
        (bagging(bootstrap=False), "no held-out points"),
        (forest(class_weight="balanced"), "class_weight steers"),
        (forest(class_weight={"yes": 5, "no": 1}), "class_weight steers"),
        (bagging(DecisionTreeClassifier(class_weight="balanced")), "held-out labels too"),
        (bagging(SVC()), "SVC learns from rows of zero weight"),
        (make_pipeline(PCA(), forest()), "PCA was fitted on the held-out rows"),
        (make_pipeline(StandardScaler(), bagging(KNeighborsClassifier())), "StandardScaler was"),
        (Resampling(**SETTINGS), "may sample by the data"),
        (SVC(), "model must be one of"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_void_guarantee_is_refused(model, message, rng):
    x, y = draw(rng)
    with pytest.raises(ValueError, match=message):
        out_of_bag(model.fit(x, y), x, y)


def test_other_refusals(rng):
    x, y = draw(rng)
    grown = bagging(warm_start=True).fit(x, y).set_params(n_estimators=SIZE + 2).fit(x, y)
    for model, message in (
        (forest().fit(x, y, sample_weight=1 + (y == "yes")), "sample_weight"),
        (bagging().fit(x, y, sample_weight=1 + (y == "yes")), "sample_weight"),
        (forest(class_weight="balanced").fit(x, y).set_params(class_weight=None), "sample_weight"),
        (forest().fit(x, np.c_[y, y]), "one output"),
        (RandomForestRegressor(2).fit(x, x[:, 0]), "model must be one of"),
        (grown, "warm start"),
        (bagging(FrozenEstimator(SVC().fit(x, y))).fit(x, y), "frozen estimator"),
        (forest(), "not fitted"),
    ):
        with pytest.raises(ValueError, match=message):
            out_of_bag(model, x, y)


def test_a_small_sample_gives_a_vacuous_certificate_that_says_why(rng):
    x, y = draw(rng, 40)
    vote = out_of_bag(bagging(n_estimators=100).fit(x, y), x, y, reweight=False)
    assert vote.certificate.vacuous
    assert "overlap is empty" in str(vote)


@pytest.mark.exhaustive
def test_any_classifiers_are_certified_on_a_hold_out_set(rng):
    (x, y), (held_x, held_y), (more_x, _) = draw(rng), draw(rng), draw(rng)
    kinds = SVC, LogisticRegression, DecisionTreeClassifier, lambda: forest(class_weight="balanced")
    models = [kind().fit(x, y) for kind in kinds * 2]
    options = {"delta": DELTA, "bound": jb.vote.disagreement_upper, "reweight": False}
    vote = jb.sklearn.certify_hold_out(models, held_x, held_y, unlabelled=more_x, **options)
    held, more = (np.array([m.predict(rows) for m in models]) for rows in (held_x, more_x))
    exact = Ensemble(held, held_y, None, more).bound("disagreement_upper", np.full(8, 1 / 8))
    assert vote.certificate.value == pytest.approx(exact)
    np.testing.assert_array_equal(vote.predictions(held_x), held)

    whole = jb.sklearn.certify_hold_out(models[3], held_x, held_y, delta=DELTA, reweight=False)
    assert 1 - whole.score(held_x, held_y) < whole.certificate.value < 0.3
    for given, rows, labels, message in (
        (models, held_x[:0], held_y[:0], "held-out points"),
        (models, held_x, held_y[:5], "the same rows"),
        (models, held_x, held_y == "yes", "holds none of them"),
        (models[3].estimators_, held_x, held_y, "holds none of them"),
        (models[3], held_x, held_y == "yes", "holds none of them"),
        ([], held_x, held_y, "one or more"),
    ):
        with pytest.raises(ValueError, match=message):
            jb.sklearn.certify_hold_out(given, rows, labels, delta=DELTA)

    before = vote.predict(held_x), whole.predict(held_x)
    for model in models:
        model.fit(-x, y)
    np.testing.assert_array_equal(before, (vote.predict(held_x), whole.predict(held_x)))


class Rounding:
    """A classifier that does not say what its classes are."""

    def predict(self, x):
        return x[:, 0].round().astype(int)


def test_a_class_that_appears_late_is_predicted_and_counted():
    x, y, late = np.tile([[0.0], [1]], (500, 1)), np.tile([0, 1], 500), np.array([[-7.0]])
    options = {"delta": DELTA, "reweight": False}
    vote = jb.sklearn.certify_hold_out([Rounding()] * SIZE, x, y, **options)
    assert (vote.statistics.binary, vote.predict(late).tolist()) == (True, [-7])
    vote = jb.sklearn.certify_hold_out([Rounding()] * SIZE, x, y, unlabelled=late, **options)
    assert not vote.statistics.binary


def test_trees_give_their_training_set_away(rng):
    def refused(model, x):
        try:
            jb.sklearn.certify_hold_out(
                model, x, np.arange(len(x)) % 2, delta=DELTA, reweight=False
            )
        except ValueError as error:
            return "trees grew from these rows" in str(error)
        return False

    x, y, new = rng.normal(size=(1000, 5)), rng.integers(2, size=1000), rng.normal(size=(50_000, 5))
    deep, shallow = forest().fit(x, y), forest(max_depth=3).fit(x, y)
    tree = make_pipeline(StandardScaler(), DecisionTreeClassifier()).fit(x, y)
    tuned = GridSearchCV(DecisionTreeClassifier(), {"max_depth": [5]}, cv=2).fit(x, y)
    for model in (
        deep,
        [deep],
        deep.estimators_,
        [tree],
        [FrozenEstimator(tree)],
        [tuned],
        shallow,
    ):
        assert refused(model, x)
        assert refused(model, x[::-1]) == (model is not shallow)
        assert not any(refused(model, new[:size]) for size in (10, 1000, 3000, 50_000))
    assert refused(deep, np.vstack([new[:300], x]))


@pytest.mark.parametrize("base", [None, SVC()], ids=str)
def test_metadata_routing_gives_members_their_own_rows(base, rng):
    x, y = draw(rng)
    with sklearn.config_context(enable_metadata_routing=True):
        # Unless it declines them, scikit-learn 1.10 gives an SVC weights, and so all the rows.
        base = base and sklearn.clone(base).set_fit_request(sample_weight=False)
        assert not out_of_bag(bagging(base).fit(x, y), x, y).certificate.vacuous
