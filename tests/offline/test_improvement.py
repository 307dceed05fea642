"""Gains, declared largest weights and reward models."""

import numpy as np
import pytest

from jaxbounds import Certificate
from jaxbounds.offline import Log, evaluate, improvement
from tests.offline.logs import MEANS, contextual_log, fixed_log
from tests.optional import pd
from tests.oracles import clopper_pearson, within_delta

TARGET = np.array([[0.8, 0.1, 0.1], [0, 0.3, 0.7]])
VALUE = (TARGET * MEANS).sum(1).mean()
MODELS = {"no model": None, "true model": MEANS, "wrong model": 1 - MEANS}


def arguments(log, model):
    return {
        "target_probs": TARGET[log.contexts],
        "reward_model": None if model is None else model[log.contexts],
    }


def test_the_doubly_robust_estimate_is_that_of_the_open_bandit_pipeline(rng):
    log, _ = contextual_log(rng, 300, "adaptive")
    given, rows = arguments(log, rng.random((2, 3))), np.arange(300)
    target, model = given.values()
    weights = target[rows, log.actions] / log.propensities
    for cap in None, 2:
        correction = weights.clip(0, cap) * (log.rewards - model[rows, log.actions])
        value = evaluate(log, delta=0.05, cap=cap, **given)
        expected = (np.average(model, weights=target, axis=1) + correction).mean()
        assert value.doubly_robust == pytest.approx(expected, rel=1e-12)
    assert "only if max_weight= is given" in value.certificates[0].note
    assert evaluate(log, target, delta=0.05).doubly_robust is None


@pytest.mark.filterwarnings("ignore:The two ends cross")
@pytest.mark.parametrize(
    ("logging", "model"),
    [*(("adaptive", x) for x in MODELS), ("iid", "no model"), ("uniform", "wrong model")],
)
@pytest.mark.exhaustive
def test_both_ends_and_the_gain_are_covered(logging, model, rng):
    excess = []
    for _ in range(100 if logging == "adaptive" else 50):
        log, logger_value = contextual_log(rng, 300, logging)
        given = arguments(log, MODELS[model]) | {"logging": logging, "max_weight": 8}
        value, gain = evaluate(log, delta=0.6, **given), improvement(log, delta=0.3, **given)
        excess.append([value.lower - VALUE, VALUE - value.upper, gain.value - VALUE + logger_value])
    for failures in np.transpose(excess) > 0:
        assert within_delta(failures, 0.3)
    assert np.median(excess, 0).min() > -0.16


def test_a_logger_that_improved_is_not_judged_by_its_beginning(rng):
    """The target beats the first 200 rows by 0.32, and loses as much on each of the rest."""
    first, later = (fixed_log(rng, [0.1, 0.9], n, [p, 1 - p]) for n, p in ((200, 0.9), (400, 0.1)))
    names = "actions", "rewards", "propensities"
    log = Log(**{x: np.append(getattr(first, x), getattr(later, x)) for x in names})
    for max_weight in None, 5:
        gain = improvement(log, [0.5, 0.5], delta=0.05, max_weight=max_weight)
        assert -0.25 < gain.value < -0.32 / 3
        assert gain.note.startswith("Do not ship it")


def test_a_gain_is_certified_where_two_intervals_overlap(rng):
    log = fixed_log(rng, [0.3, 0.7], 2000)
    gain, value = (f(log, [0.46, 0.54], delta=0.05) for f in (improvement, evaluate))
    assert value.lower < log.rewards.mean()
    assert 0 < gain.value < improvement(log, [0.46, 0.54], delta=0.05, logging="iid").value < 0.016
    assert "Ship it" in str(gain)
    assert Certificate.from_json(gain.to_json()) == gain
    assert improvement(log, [0.5, 0.5], delta=0.05, logging="iid").value <= 0


@pytest.mark.parametrize("logging", ["adaptive", "iid"])
def test_a_good_model_narrows_the_interval(logging, rng):
    actions, contexts = rng.integers(3, size=3000), rng.integers(2, size=3000)
    columns = {"rewards": MEANS[contexts, actions], "propensities": np.full(3000, 1 / 3)}
    log = Log(actions=actions, contexts=contexts, **columns)
    given = {"delta": 0.05, "logging": logging, "max_weight": 2.4}
    plain, modelled = (evaluate(log, **arguments(log, x), **given) for x in (None, MEANS))
    assert modelled.lower < VALUE < modelled.upper
    assert modelled.upper - modelled.lower < 0.75 * (plain.upper - plain.lower)


def test_a_largest_weight_narrows_the_upper_end_on_real_clicks(data_file):
    table = pd.read_csv(data_file("logs/obd_random_all.csv"))
    log = Log(actions=table.item_id, rewards=table.click, propensities=table.propensity_score)
    target, rows = (np.arange(80) < 10) / 10, log.rewards[log.actions < 10]
    free, limited = (evaluate(log, target, delta=0.05, max_weight=x) for x in (None, 8))
    assert limited.upper < free.upper / 2.5
    exact = evaluate(log, target, delta=0.05, logging="uniform")
    assert exact.upper == pytest.approx(clopper_pearson(rows, 0.025))


@pytest.mark.parametrize("function", [evaluate, improvement])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_weight": 1.5}, "at most max_weight=1.5, but row 1 has 2"),
        ({"max_weight": 0.5}, "max_weight must be"),
        ({"target_probs": [0, 0, 1], "max_weight": 2}, "max_weight=2 cannot be true"),
        ({"reward_model": [[0, 0]] * 99 + [[0, np.nan]]}, "row 99 has nan"),
        ({"reward_model": [0.5] * 100}, "reward_model must be a number, or have shape"),
        ({"target_probs": [0.5] * 100, "reward_model": 0.5}, "distribution over all arms"),
        ({"logging": "fixed"}, "logging must be"),
    ],
)
def test_bad_declarations_are_refused(function, options, message):
    log = Log(actions=[0, 1] * 50, rewards=[1, 0] * 50, propensities=[0.5] * 100)
    with pytest.raises(ValueError, match=message):
        function(log, delta=0.05, **{"target_probs": [0, 1]} | options)


def test_a_uniform_logger_is_not_beaten_by_rounding_or_on_arms_that_it_lacked(rng):
    columns = {"actions": rng.integers(3, size=10**4), "rewards": rng.random(10**4) < 0.5}
    log, uniform = Log(**columns, propensities=[0.333] * 10**4), {"logging": "uniform"}
    assert -0.001 < improvement(log, [1 / 3] * 3, delta=0.05, **uniform).value <= 0
    with pytest.raises(ValueError, match="plays others among its 4"):
        evaluate(log, [0.33, 0.33, 0.33, 0.01], delta=0.05, **uniform)
    with pytest.raises(ValueError, match="'uniform' cannot be true"):
        evaluate(log, logged_probs=[0.25] * 10**4, delta=0.05, **uniform)


def test_wrong_propensities_certify_no_gain(rng):
    log = Log(actions=rng.integers(2, size=500), rewards=[1] * 500, propensities=[0.1] * 500)
    with pytest.raises(ValueError, match="expected at most 1"):
        improvement(log, [0.5, 0.5], delta=0.05)
    log = Log(actions=log.actions, rewards=rng.random(500) < 0.9, propensities=[0.4] * 500)
    with pytest.raises(ValueError, match="expected at most 1"):
        improvement(log, [0.5, 0.5], delta=0.05, logging="iid")
    short = Log(actions=[0, 1] * 20, rewards=[1] * 40, propensities=[3 / 7] * 40)
    with pytest.warns(UserWarning, match="propensities are probably wrong"):  # no gain is possible
        assert improvement(short, [0.5, 0.5], delta=0.05, logging="iid").vacuous
