"""Rounded propensities, and the tests of a log's assumptions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbounds import offline, online
from jaxbounds.offline import Log, evaluate, improvement
from tests.offline.logs import contextual_log, fixed_log
from tests.optional import pd

KEY = jax.random.key(0)


def replace_columns(log, rows=slice(None), **changes):
    columns = {name: getattr(log, name)[rows] for name in ("actions", "rewards", "propensities")}
    return Log(**columns | changes)


@pytest.mark.parametrize("logging", ["adaptive", "iid"])
@pytest.mark.parametrize(
    ("probs", "logged"),
    [
        ([1 / 3] * 3, [0.33] * 3),
        ([1 / 3] * 3, [0.3] * 3),
        ([1 / 3] * 3, np.float32([0.333] * 3)),
        ([1 / 7] * 7, np.float32([0.14] * 7).astype(float)),
        ([1 / 3, 2 / 3], [0.33, 0.67]),
        ([1 / 3, 2 / 3], [0.3, 0.7]),
        ([1 / 3, 1 / 30, 19 / 30], [0.33, 0.033, 0.63]),
    ],
)
def test_improvement_certifies_no_gain_for_a_rounded_logger(probs, logged, logging, rng):
    log = fixed_log(rng, np.eye(len(probs))[0] * 0.9, 3000, probs)
    rounded = replace_columns(log, propensities=np.asarray(logged)[log.actions])
    gain = improvement(rounded, probs, delta=0.3, logging=logging)
    assert -0.15 < gain.value <= 0
    assert "propensity_error=0" in gain.note


@pytest.mark.parametrize("options", [{}, {"max_weight": 3}, {"max_weight": 3, "reward_model": 0.4}])
@pytest.mark.parametrize("logging", ["adaptive", "iid"])
def test_evaluate_covers_the_value_at_the_edge_of_a_rounding_interval(options, logging, rng):
    log = fixed_log(rng, [0.9, 0.2], 4000, [0.34, 0.66])
    for logged in ([0.3, 0.7], [0.38, 0.62]):
        rounded = replace_columns(
            log, propensities=np.take(logged, log.actions), propensity_error=0.04
        )
        value = evaluate(rounded, [1, 0], delta=0.05, logging=logging, **options)
        assert 0.6 < value.lower < 0.9 < value.upper


@pytest.mark.parametrize("probs", [[0.25] * 4, [0.9, 0.1], [0.5, 0.3, 0.2], [1 / 3, 2 / 3]])
def test_evaluate_treats_a_traffic_split_as_exact(probs, rng):
    log, target = fixed_log(rng, [0.5] * len(probs), 500, probs), np.eye(len(probs))[1]
    exact = replace_columns(log, propensity_error=0)
    assert evaluate(log, target, delta=0.05) == evaluate(exact, target, delta=0.05)


def test_certify_and_restrict_allow_for_rounded_propensities(rng):
    log = fixed_log(rng, [0.6, 0.3, 0.1], 2000, [0.334, 0.333, 0.333])
    rounded = replace_columns(log, propensities=np.full(2000, 0.33))
    worst = replace_columns(log, propensities=np.full(2000, 0.335), propensity_error=0)
    actual, expected = (offline.certify([1], x, [[1, 0, 0]], delta=0.05) for x in (rounded, worst))
    assert actual.value == pytest.approx(expected.value, rel=1e-12)
    assert "rounded by 0.0076" in improvement(rounded.restrict([0, 1]), [1, 0], delta=0.05).note


def test_certifiers_reject_a_mean_weight_above_one(rng):
    log = fixed_log(rng, [0.1] * 4, 300)
    for function in evaluate, improvement:
        with pytest.raises(ValueError, match=r"target policy have mean 3\.4 over 300 rows"):
            function(log, logged_probs=[0.85] * 300, delta=0.05)
    with pytest.raises(ValueError, match=r"average of policies have mean 3\.4 "):
        offline.certify([1], log, lambda _, actions: np.full((1, len(actions)), 0.85), delta=0.05)
    halved = replace_columns(log, propensities=log.propensities / 2, propensity_error=0)
    with pytest.raises(ValueError, match="uniform policy over 4 arms have mean 2 "):
        offline.maximize(halved, np.eye(4), delta=0.05)
    with pytest.raises(ValueError, match="uniform policy over 4 arms have mean 2 "):
        offline.learn(KEY, halved, delta=0.05)


def test_evaluate_rejects_arm_counts_that_contradict_the_propensities(rng):
    log = fixed_log(rng, [0.5, 0.5], 3000, [0.4, 0.6])
    log = replace_columns(log, propensities=np.full(3000, 0.5))
    with pytest.raises(ValueError, match=r"arm 1 .* contradicts its propensities"):
        evaluate(log, [1, 0], delta=0.05, logging="iid")
    with pytest.raises(ValueError, match="contradicts logging='uniform'"):
        evaluate(log, [1, 0], delta=0.05, logging="uniform")
    with pytest.raises(ValueError, match="contradicts rejection"):
        offline.replay(KEY, online.Uniform(), log, method="rejection")


@pytest.mark.parametrize("order", ["rewards", "actions", "daily rewards", "almost rewards"])
def test_evaluate_rejects_reordered_rows(order, rng):
    log, _ = contextual_log(rng, 2000, "adaptive")
    keys = {
        "rewards": -log.rewards,
        "actions": log.actions,
        "daily rewards": np.arange(2000) // 100 * 2 + log.rewards,
        "almost rewards": log.rewards + rng.normal(0, 0.5, 2000),
    }
    reordered = replace_columns(log, np.argsort(keys[order], kind="stable"))
    with pytest.raises(ValueError, match=f"row order .* by its {order.split()[-1]}.*logging='iid'"):
        evaluate(reordered, [0.2, 0.3, 0.5], delta=0.05)


def test_evaluate_accepts_monotone_columns_from_an_adaptive_logger():
    actions = np.arange(400) >= 200
    log = Log(actions=actions, rewards=actions, propensities=np.ones(400))
    with pytest.warns(UserWarning, match="weights average well below 1"):
        assert evaluate(log, [0, 1], delta=0.05).upper == 1


def test_evaluate_rejects_a_max_weight_that_unplayed_arms_exceed(rng):
    log = fixed_log(rng, [0.5, 0.5], 200)
    propensities = np.append(log.propensities[1:], 0.9999)
    with pytest.raises(ValueError, match="weight of unplayed arms, but row 199 has"):
        evaluate(
            replace_columns(log, propensities=propensities), [0.5, 0.5], delta=0.05, max_weight=20
        )


@pytest.mark.unoptimised
def test_from_runs_names_the_clipping_range_in_certificates():
    env = online.Bernoulli(rewards=[0.5, 0.3])
    runs = online.simulate(KEY, online.Uniform(), env, horizon=200, log=True)
    log = Log.from_runs(runs, range=(0, 0.5)).restrict([0, 1])
    for certificate in (
        *evaluate(log, [1, 0], delta=0.05).certificates,
        improvement(log, [1, 0], delta=0.05),
        offline.certify([1], log, [[1, 0]], delta=0.05),
    ):
        assert "rewards clipped to [0, 0.5]" in str(certificate)
    assert "clipped" not in str(improvement(Log.from_runs(runs), [1, 0], delta=0.05))


@pytest.mark.exhaustive
def test_improvement_accepts_valid_logs(rng):
    """An error in any of these logs would suggest a false-alarm rate above 0.001."""
    for index in range(200):
        log, logger_value = contextual_log(rng, 200, "adaptive" if index % 2 else "uniform")
        gain = improvement(log, [0.3, 0.4, 0.3], delta=1e-6, max_weight=4)
        assert gain.value < 0.465 - logger_value


@pytest.mark.unoptimised
def test_learn_matches_context_columns_by_name(rng):
    log, _ = contextual_log(rng, 400, "uniform")
    frame = pd.DataFrame({"signal": log.contexts, "noise": rng.normal(size=400)})
    learnt = offline.learn(KEY, replace_columns(log, contexts=frame), delta=0.05, num_steps=10)
    expected = learnt.probs(frame.to_numpy())
    np.testing.assert_array_equal(learnt.probs(frame[["noise", "signal"]]), expected)
    with pytest.raises(ValueError, match=r"lacks \['noise'\] and has unexpected \['other'\]"):
        learnt.probs(frame.rename(columns={"noise": "other"}))


@pytest.mark.unoptimised
def test_learn_reuses_compiled_code_for_similar_lengths(rng, caplog):
    log, _ = contextual_log(rng, 420, "uniform")
    options = {"policy": lambda params, x: params[x], "params": jnp.zeros((2, 3)), "num_steps": 5}

    def learn(row_count):
        rewards = np.arange(row_count) % 2
        subset = replace_columns(
            log, slice(row_count), rewards=rewards, contexts=log.contexts[:row_count]
        )
        offline.learn(KEY, subset, delta=0.05, holdout=0.25, logging="uniform", **options)

    with jax.log_compiles():
        learn(400)
        assert "Compiling" in caplog.text
        caplog.clear()
        for row_count in (403, 411, 420):
            learn(row_count)
    assert "Compiling" not in caplog.text
