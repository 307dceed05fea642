import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import jaxbounds as jb
from tests.optional import pd
from tests.oracles import clopper_pearson, gaffke_upper, within_delta

pytestmark = pytest.mark.unoptimised

KEY = jax.random.key(0)


def draw(rng, n=200):
    x = rng.normal(size=(n, 3))
    return x, np.where(x[:, 0] + 0.3 * rng.normal(size=n) > 0, "yes", "no")


def as_text(x):
    return [f"word{round(3 * value) + 50}" for value in x[:, 0]]


def as_frame(x):
    return pd.DataFrame({"sign": np.where(x[:, 0] > 0, "+", "-"), "noise": x[:, 1]})


@pytest.mark.parametrize(
    ("form", "steps"),
    [
        (np.asarray, []),
        (np.ndarray.tolist, []),
        (sparse.csr_array, []),
        (as_text, [CountVectorizer()]),
        (as_frame, [make_column_transformer((OneHotEncoder(), ["sign"]))]),
    ],
)
def test_any_pipeline_is_certified_on_held_out_or_unlabelled_rows(form, steps, rng):
    (x, y), (new, truths) = draw(rng, 400), draw(rng)
    x, new = form(x), form(new)
    model = make_pipeline(*steps, LogisticRegression()).fit(x, y)
    errors = model.predict(new) != truths
    found = jb.sklearn.certify_model(model, new, truths, delta=0.05)
    assert found.value == pytest.approx(clopper_pearson(errors, 0.05))

    refit = jb.sklearn.certify_refit(KEY, model, x, y, unlabelled=new, delta=0.05)
    assert errors.mean() < refit.value < 0.3
    assert (refit.n, refit.delta_spent) == (100, {"stand_in": 0.025, "disagreement": 0.025})
    np.testing.assert_array_equal(model.predict(new) != truths, errors)


def test_each_class_gets_a_certificate(rng):
    model, (x, y) = LogisticRegression().fit(*draw(rng)), draw(rng)
    found = jb.sklearn.certify_model(model, x, y, subgroups=y, delta=0.05)
    for label in "yes", "no":
        errors = model.predict(x[y == label]) != label
        assert found[label].value == pytest.approx(clopper_pearson(errors, 0.025))


def test_one_model_is_a_vote_of_one(rng):
    model, held = LogisticRegression().fit(*draw(rng)), draw(rng)
    vote = jb.sklearn.certify_hold_out(model, *held, delta=0.05)
    assert vote.certificate.value == jb.sklearn.certify_model(model, *held, delta=0.05).value


@pytest.mark.parametrize(("loss", "power"), [("absolute", 1), ("squared", 2)])
@pytest.mark.exhaustive
def test_a_regressor_is_certified_for_its_clipped_error(loss, power, rng):
    x, new = rng.normal(size=(400, 3)), rng.normal(size=(100, 3))
    y, truths = (z[:, 0] + rng.normal(size=len(z)) for z in (x, new))
    model, setting = LinearRegression().fit(x, y), {"delta": 0.05, "range": (0, 2)}

    def own(predictions, y):
        return np.minimum(abs(predictions - y) ** power, 2)

    truth = 2 * gaffke_upper(own(model.predict(new), truths) / 2, 0.05)
    for given in loss, own:
        found = jb.sklearn.certify_model(model, new, truths, loss=given, **setting)
        assert 0 <= found.value - truth < 1e-5

    # The deployed model is then moved away from what its clone learns.
    model.intercept_ += 0.5
    refit = jb.sklearn.certify_refit(KEY, model, x, y, unlabelled=new, loss=loss, **setting)
    errors = np.linspace(-3, 3, 6001)
    worst = (own(errors + 0.5, 0) - own(errors, 0)).max()
    assert refit.terms["disagreement"] == pytest.approx(worst, rel=0.15)


@pytest.mark.exhaustive
def test_coverage_of_a_refit_that_memorises_noise(rng):
    def fails(key):
        x, y = rng.normal(size=(80, 1)), rng.integers(2, size=80)
        model = DecisionTreeClassifier().fit(x, y)
        setting = {"unlabelled": rng.normal(size=(200, 1)), "delta": 0.4}
        return jb.sklearn.certify_refit(key, model, x, y, **setting).value < 0.5

    assert within_delta(list(map(fails, jax.random.split(KEY, 60))), 0.4)


def test_what_would_void_it_is_refused(rng):
    (x, y), (new, truths) = draw(rng), draw(rng)
    tree, near = DecisionTreeClassifier().fit(x, y), KNeighborsClassifier(1).fit(x, y)
    centred = SimpleNamespace(predict=lambda x: np.where(x[:, 0] > x[:, 0].mean(), "yes", "no"))
    with pytest.raises(ValueError, match="its trees grew from these rows"):
        jb.sklearn.certify_model(tree, x, y, delta=0.05)
    with pytest.raises(ValueError, match="the model's predict"):
        jb.sklearn.certify_model(centred, new, truths, delta=0.05)
    with pytest.raises(ValueError, match="unlabelled must be new"):
        jb.sklearn.certify_refit(KEY, near, x, y, unlabelled=x, delta=0.05)
    with pytest.raises(ValueError, match="no frozen step"):
        jb.sklearn.certify_refit(KEY, FrozenEstimator(near), x, y, unlabelled=new, delta=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": None}, "must have a predict method"),
        ({"model": LinearRegression()}, "a regressor needs a loss"),
        ({"y": ["yes"]}, "the same rows"),
        ({"y": [0, 1]}, "y must hold the model's classes"),
        ({"y": ["yes", None]}, "y[1] is None"),
        ({"x": np.zeros((0, 3)), "y": []}, "one or more rows"),
        ({"loss": "hinge"}, "must be 'zero_one'"),
        ({"loss": "squared"}, "range must be (0, high)"),
        ({"loss": lambda predictions, y: np.full(len(y), 2)}, "loss must be within range"),
        ({"loss": lambda predictions, y: 0.5}, "a number for each of 2 rows"),
    ],
)
def test_bad_input_is_named(arguments, message, rng):
    good = {"model": LogisticRegression().fit(*draw(rng)), "x": np.eye(2, 3), "y": ["yes", "no"]}
    with pytest.raises(ValueError, match=re.escape(message)):
        jb.sklearn.certify_model(**good | arguments, delta=0.05)
