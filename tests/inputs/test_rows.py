"""A user's function that mixes rows cannot get a false certificate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import dummy, ensemble, linear_model, pipeline, preprocessing

import jaxbounds as jb

pytestmark = pytest.mark.unoptimised

KEY, REFUSAL = jax.random.key(0), "treats each row by itself"


def centred(x):
    return x - x.mean(0)


def test_an_activation_sees_one_row(rng):
    """Centring on the batch would classify perfectly. A row alone is centred to 0: a coin toss."""
    model, x = jb.neural.MLP((1, 1, 2), activation=centred), rng.normal(size=(2000, 1))
    layers = [[[1.0]], [[-1.0, 1.0]]]
    params = [{"weight": jnp.array(w), "bias": jnp.zeros(len(w[0]))} for w in layers]
    posterior = jb.Gaussian.around(params, std=0.01)
    found = jb.neural.certify(KEY, model, posterior, (x, x[:, 0] > 0), prior=posterior, delta=0.05)
    assert 0.5 < found.value < 0.6
    np.testing.assert_array_equal(model(params, x), np.zeros((2000, 2)))


@pytest.mark.exhaustive
def test_an_activation_that_has_changed_is_traced_again(rng):
    factor, x = [1], rng.normal(size=(300, 1))
    model = jb.neural.MLP((1, 1, 2), activation=lambda h: factor[0] * h)
    params = [{"weight": w, "bias": 0 * w[0]} for w in (np.ones((1, 1)), np.array([[-1.0, 1]]))]
    rho, risks = jb.Gaussian.around(params, std=0.001), []
    for factor[0] in 1, -1:
        found = jb.neural.certify(KEY, model, rho, (x, x[:, 0] > 0), prior=rho, delta=0.05)
        risks.append(round(found.terms["empirical_risk"]))
    assert risks == [0, 1]


def clicks(rng, rewarded=lambda c, a: (c > 0) & (a == 1)):
    c, a = rng.normal(size=2000), rng.integers(2, size=2000)
    return jb.offline.Log(actions=a, rewards=rewarded(c, a), propensities=[0.5] * 2000, contexts=c)


@pytest.mark.parametrize(
    "call", [jb.offline.maximize, lambda *a, **k: jb.offline.certify([1], *a, **k)]
)
def test_a_policy_that_mixes_rows_is_refused(call, rng):
    with pytest.raises(ValueError, match=REFUSAL):
        call(clicks(rng), lambda c, a: [(c - c.mean() < 0) == (a == 1)], delta=0.05, cap=2)


def test_what_a_policy_is_shown_does_not_depend_on_the_rewards():
    def shown(rewarded):
        def policy(c, a):
            calls.append(c.tolist())
            return [(c > 0) == (a == 1)]

        calls = []
        jb.offline.certify([1], clicks(np.random.default_rng(0), rewarded), policy, delta=0.05)
        return calls

    assert shown(lambda c, a: c > 0) == shown(lambda c, a: a == 0) == shown(lambda c, a: 0 * c)


def test_a_policy_that_mixes_a_few_rows_is_called_on_each_alone(rng):
    log = clicks(rng, lambda c, a: a == 1)

    def policy(c, a):
        return [(c > np.quantile(c, 0.95)) * (a == 1)]

    with pytest.warns(UserWarning, match="one row at a time"):
        assert jb.offline.certify([1], log, policy, delta=0.05, cap=2).terms["ips"] == 0


@pytest.mark.parametrize(
    ("predict", "loss"),
    [
        (lambda x: centred(x) > 0, np.not_equal),
        (lambda x: x > 0, lambda p, y: (p != y) * (1 - np.std(y))),
    ],
    ids=["predictor", "loss"],
)
def test_validation_refuses_a_function_that_mixes_rows(predict, loss, rng):
    x = rng.normal(5, 1, 400)
    with pytest.raises(ValueError, match=REFUSAL):
        jb.learners.validate(KEY, lambda *_: predict, [0], (x, x > 5), loss=loss, delta=0.05)


def test_a_predictor_may_squeeze_its_result(rng):
    x, learn = rng.normal(size=(400, 1)), lambda *_: lambda x: x.squeeze() > 0
    choice = jb.learners.validate(
        KEY,
        learn,
        [0],
        (x, x[:, 0] > 0),
        loss=lambda p, y: p != y[0 if p.ndim == 0 else ...],
        delta=0.05,
    )
    assert choice.risks.tolist() == [0]


@pytest.mark.parametrize("listed", [True, False], ids=["classifiers", "ensemble"])
def test_a_pipeline_that_mixes_rows_is_refused(listed, rng):
    x = rng.normal(size=(400, 1))
    last = linear_model.LogisticRegression() if listed else ensemble.RandomForestClassifier(3)
    model = pipeline.make_pipeline(preprocessing.FunctionTransformer(centred), last)
    model.fit(x[:200], x[:200, 0] > 0)
    with pytest.raises(ValueError, match=REFUSAL):
        jb.sklearn.certify_hold_out(
            [model] if listed else model, x[200:], x[200:, 0] > 0, delta=0.05
        )


def test_a_voter_may_be_random():
    x, y = np.zeros((200, 1)), np.arange(200) % 2
    voter = dummy.DummyClassifier(strategy="uniform", random_state=np.random.RandomState(0))
    found = jb.sklearn.certify_hold_out([voter.fit(x, y)], x, y, delta=0.05, reweight=False)
    assert 0.4 < found.statistics.risks[0] < 0.6
