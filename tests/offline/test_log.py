import jax
import numpy as np
import pytest

from jaxbounds import online
from jaxbounds.offline import Log
from tests.offline.logs import fixed_log
from tests.optional import pd

pytestmark = pytest.mark.unoptimised

GOOD = {"actions": [0, 2, 1], "rewards": [1, 0, 0.5], "propensities": [0.5, 0.25, 0.25]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"propensities": [0.5, 0, 0.5]}, "above 0 and at most 1, but row 1 has 0$"),
        ({"propensities": [0.5, 0.5, np.nan]}, "row 2 has nan"),
        ({"propensities": [2, 2, 2]}, r"row 0 has 2 \(2 more rows do not fit\)"),
        ({"propensities": pd.Series([0.5, None, 0.5], dtype="Float64")}, "row 1 has"),
        ({"propensities": np.ma.array([0.5] * 3, mask=[0, 0, 1])}, "row 2 has no value"),
        ({"propensities": [0.5, 0.5]}, "propensities must have the 3 rows of actions"),
        ({"actions": [0, -1, 1]}, "arm numbers from 0, but row 1 has -1"),
        ({"actions": [0, 1, 1.5]}, "row 2 has 1.5"),
        ({"actions": [0, 2**32, 1]}, "row 1 has 4294967296"),
        ({"actions": [0, "left", 1]}, "actions must be numbers, but row 1 has 'left'"),
        ({"num_arms": 2}, "arm numbers from 0 to 1, but row 1 has 2"),
        ({"rewards": [1, 0, 3]}, r"rewards must be in \[0, 1\], but row 2 has 3"),
        ({"rewards": [[1], [0], [0]]}, r"but has shape \(3, 1\)"),
        ({"actions": []}, "one or more rows"),
        ({"contexts": {"age": [1, 2]}}, "contexts must have the 3 rows"),
    ],
)
def test_a_bad_log_is_refused_by_row(changes, message):
    with pytest.raises(ValueError, match=message):
        Log(**GOOD | changes)


def test_a_log_takes_any_container_and_keeps_its_own_copy():
    table, rewards = pd.DataFrame(GOOD, index=[7, 5, 3]), np.array([1.0, 0, 0])
    log = Log(
        actions=table.actions, rewards=rewards, propensities=table.propensities, contexts=table
    )
    rewards[0] = 9
    assert (len(log), log.num_arms, log.contexts.shape) == (3, 3, (3, 3))
    assert log.rewards.tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="read-only"):
        log.propensities[0] = 0


def test_a_restricted_log_is_a_log_of_the_subset(rng):
    means, probs = np.array([0.1, 0.2, 0.6, 0.9]), np.array([0.1, 0.2, 0.3, 0.4])
    whole = fixed_log(rng, means, 40_000, probs)
    columns = {name: getattr(whole, name) for name in GOOD}
    log = Log(**columns, contexts={"row": np.arange(40_000)}).restrict([3, 0])
    rows = np.flatnonzero(np.isin(whole.actions, [0, 3]))
    np.testing.assert_array_equal(log.contexts["row"], rows)
    np.testing.assert_array_equal(np.array([3, 0])[log.actions], whole.actions[rows])
    estimates = np.bincount(log.actions, log.rewards / log.propensities) / len(log)
    assert log.num_arms == 2
    assert estimates == pytest.approx([0.9, 0.1], abs=0.015)


@pytest.mark.parametrize(
    ("changes", "arms", "message"),
    [
        ({}, [0, 0], "distinct and below 3"),
        ({}, [3], "distinct and below 3"),
        ({}, [], "1 or more entries"),
        ({"num_arms": 4}, [0, 3], r"\[3\] have none"),
        ({"actions": [0, 1, 0]}, [0, 1], "one propensity throughout, but row 2 has 0.25"),
        ({"propensities": [0.5] * 3}, [0, 1], "must add up to 1, but give 1.5"),
    ],
)
def test_a_bad_restriction_is_refused(changes, arms, message):
    with pytest.raises(ValueError, match=message):
        Log(**GOOD | changes).restrict(arms)


def test_a_simulated_run_is_a_log():
    env, key = online.Bernoulli(rewards=[1, 0, 0]), jax.random.key(0)
    runs = online.sweep(key, [online.Uniform()], [env], horizon=9, num_runs=2, log=True)
    log = Log.from_runs(runs, (0, 0, 1))
    assert np.bincount(log.actions, minlength=3).tolist() == runs.counts[0, 0, 1].tolist()
    assert log.rewards.tolist() == (log.actions == 0).tolist()
    for run in (0, (0, 0, 2)):
        with pytest.raises(ValueError, match=r"run must be an index below \(1, 1, 2\)"):
            Log.from_runs(runs, run)
    with pytest.raises(ValueError, match="log=True"):
        Log.from_runs(online.Runs(runs.rounds, None, None, runs.counts))
