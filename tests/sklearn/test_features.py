"""Categorical and named features."""

import jax
import numpy as np
import pytest
from sklearn import ensemble, tree

import jaxbounds as jb
from tests.optional import pd

needs_categories = pytest.mark.skipif(
    "categorical_features" not in ensemble.RandomForestClassifier().get_params(),
    reason="needs scikit-learn 1.10",
)


def make_frame(rng, row_count):
    colours = rng.choice(["red", "green", "blue", "grey"], row_count)
    frame = pd.DataFrame({"noise": rng.random(row_count), "colour": pd.Categorical(colours)})
    return frame, np.isin(colours, ["red", "blue"]) ^ (rng.random(row_count) < 0.05)


@needs_categories
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")  # from the forest's fit
@pytest.mark.parametrize("name", ["RandomForestClassifier", "ExtraTreesClassifier"])
def test_certifiers_accept_categorical_features(name, rng):
    (x, y), (new_x, new_y) = make_frame(rng, 400), make_frame(rng, 400)
    options = {"categorical_features": "from_dtype", "bootstrap": True, "random_state": 0}
    forest = getattr(ensemble, name)(5, **options).fit(x, y)
    for vote in (
        jb.sklearn.certify_out_of_bag(forest, x, y, delta=0.05, reweight=False),
        jb.sklearn.certify_hold_out(forest, new_x, new_y, delta=0.05, reweight=False),
    ):
        assert 1 - vote.score(new_x, new_y) < min(vote.certificate.value, 0.15)
        np.testing.assert_array_equal(vote.predict(new_x[["colour", "noise"]]), vote.predict(new_x))
    certificate = jb.sklearn.certify_model(forest, new_x, new_y, delta=0.05)
    assert 1 - forest.score(new_x, new_y) < certificate.value < 0.2
    refit = jb.sklearn.certify_refit(jax.random.key(0), forest, x, y, unlabelled=new_x, delta=0.05)
    assert 1 - forest.score(new_x, new_y) < refit.value < 0.5
    with pytest.raises(ValueError, match="grew from these rows"):
        jb.sklearn.certify_model(forest, x, y, delta=0.05)


@needs_categories
@pytest.mark.parametrize("is_bagging", [False, True])
def test_certify_out_of_bag_treats_a_held_out_category_as_unknown(is_bagging, rng):
    """Categories 0 and 1 are common. Every other category has one row."""
    x = np.concatenate([np.zeros(400), np.ones(100), 2 + np.arange(50)])[:, None]
    y, options = x[:, 0] == 0, {"categorical_features": [0], "random_state": 0}
    model = ensemble.RandomForestClassifier(4, **options)
    if is_bagging:
        model = ensemble.BaggingClassifier(
            tree.DecisionTreeClassifier(**options), 4, random_state=0
        )
    vote = jb.sklearn.certify_out_of_bag(model.fit(x, y), x, y, delta=0.05, reweight=False)
    unknown = vote.predictions([[999.0]])[:, 0]
    for index, bag in enumerate(model.estimators_samples_):
        held_out = np.setdiff1d(np.arange(500, 550), bag)
        assert (vote.predictions(x[held_out])[index] == unknown[index]).all()
