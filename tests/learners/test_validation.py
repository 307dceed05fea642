import jax
import numpy as np
import pytest
from scipy import stats
from sklearn import linear_model, model_selection

import jaxbounds as jb
from tests import oracles
from tests.optional import pd

pytestmark = pytest.mark.unoptimised

learners, KEY = jb.learners, jax.random.key(0)


def test_splits_are_partitions_of_the_stated_sizes():
    parts = learners.hold_out(KEY, 101, [0.5, 0.3, 0.2])
    assert [len(part) for part in parts] == [50, 31, 20]
    assert sorted(np.concatenate(parts)) == list(range(101)) != np.concatenate(parts).tolist()
    expected = [rows.tolist() for _, rows in model_selection.KFold(4).split(range(14))]
    assert [np.flatnonzero(fold).tolist() for fold in learners.folds(None, 14, 4)] == expected

    masks = jax.jit(jax.vmap(lambda key: learners.folds(key, 14, 4)))(jax.random.split(KEY, 2000))
    assert (masks.sum(1) == 1).all()
    assert (masks.sum(2) == np.array([4, 4, 3, 3])).all()
    np.testing.assert_allclose(masks.mean(0)[0], 4 / 14, atol=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: learners.hold_out(KEY, 10, [0.5, 0.3]), "sum of shares"),
        (lambda: learners.hold_out(KEY, 3, [0.9, 0.1]), "no part empty"),
        (lambda: learners.hold_out(0, 10, [0.5, 0.5]), "key must be"),
        (lambda: learners.folds(KEY, 3, 4), "num_folds must be a whole number from 2 to 3"),
    ],
)
def test_bad_splits_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_cross_validation_matches_a_grid_search(rng, x64):
    x = rng.normal(size=(33, 20))
    y, penalties = x[:, 0] + rng.normal(size=33), [0.1, 10, 1000]

    def learn(penalty, x, y):
        weights = learners.ridge(x, y, noise_std=penalty**0.5, prior_std=1)
        return lambda x: x @ weights

    choice = learners.cross_validate(None, learn, penalties, (x, y), loss=learners.squared_loss)
    search = model_selection.GridSearchCV(
        linear_model.Ridge(fit_intercept=False),
        {"alpha": penalties},
        scoring="neg_mean_squared_error",
    ).fit(x, y)
    np.testing.assert_allclose(choice.risks, -search.cv_results_["mean_test_score"])
    np.testing.assert_allclose(choice.predict(x), search.predict(x))
    assert (choice.setting, choice.certificate) == (search.best_params_["alpha"], None)


def guess(column, x, y):
    return lambda x: np.asarray(x)[:, column]


def wrong(predictions, labels):
    return predictions != np.asarray(labels)


def test_validation_pays_for_the_choice(rng):
    failures, unpaid = 0, 0
    for key in jax.random.split(KEY, 60):
        x, y = rng.random((400, 50)) < 0.3, np.zeros(400, bool)
        choice = learners.validate(key, guess, range(50), (x, y), loss=wrong, delta=0.2)
        least = choice.risks[choice.setting]
        assert least == choice.risks.min()
        paid = oracles.clopper_pearson(np.arange(100) < round(100 * least), 0.2 / 50)
        assert choice.certificate.value == pytest.approx(paid, rel=1e-12)
        failures += choice.certificate.value < 0.3
        unpaid += oracles.scipy_kl_upper(least, np.log(1 / 0.2) / 100) < 0.3
    assert failures <= stats.binom.ppf(0.999, 60, 0.2) < unpaid


def test_no_row_is_both_learnt_from_and_scored():
    frame = pd.DataFrame({"row": np.arange(40)}, index=np.arange(40)[::-1])

    def remember(setting, x, y):
        assert x["row"].tolist() == y.tolist()
        return lambda queries: np.where(queries["row"].isin(x["row"]), queries["row"], -1)

    choice = learners.validate(KEY, remember, [0], (frame, frame["row"]), loss=wrong, delta=0.05)
    assert (choice.risks.tolist(), choice.certificate.n) == ([1], 10)


def refit_one_model(column, x, y, model={}):  # noqa: B006
    model["column"] = column
    return lambda x: x[:, model["column"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"settings": []}, "one or more values"),
        ({"data": (np.zeros((8, 2)), np.zeros(7))}, "the same rows"),
        ({"data": np.zeros((2, 2))}, r"a pair \(x, y\)"),
        ({"loss": lambda p, y: np.mean(p != y)}, "a number for each of 2 rows"),
        ({"loss": lambda p, y: 2 * p}, "loss with setting 1 must be within range"),
        ({"learn": lambda *_: 3}, "must return a function"),
        ({"learn": refit_one_model}, "stays as it is"),
        ({"validation_share": 1}, "validation_share must be"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_input_is_named(change, message):
    data = np.tile([0, 1], (8, 1)), np.zeros(8)
    good = {"learn": guess, "settings": [0, 1], "data": data, "loss": wrong, "delta": 0.05}
    with pytest.raises(ValueError, match=message):
        learners.validate(KEY, **good | change)
