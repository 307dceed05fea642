import functools
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbounds import online
from jaxbounds.online import UCB1, Bernoulli, _tiling, simulate, summarize, sweep
from tests.online.test_simulate import Scripted, assert_same
from tests.scaling.test_checkpoints import SAMPLES

KEY, SIZES = jax.random.key(0), {"horizon": 100, "num_runs": 20, "num_records": 4}
ENVS = [Bernoulli(rewards=[0.5, 0.5 - gap, 0.1]) for gap in (0.1, 0.2, 0.3)]


def get_env_key(index):
    return jax.random.fold_in(KEY, index) if index else KEY


def pair(runs, i, j):
    return jax.tree.map(lambda x: x[i, j], results(runs))


def results(runs):
    return runs.pseudo_regret, runs.regret, runs.counts, runs.log


@pytest.mark.exhaustive
def test_a_grid_holds_what_each_pair_gives_alone(monkeypatch):
    policies = [UCB1(c) for c in (0.1, 0.5, 1, 2, 4)]
    runs = sweep(KEY, policies, ENVS, **SIZES, log=True)
    for i, j in np.ndindex(5, 3):
        alone = simulate(get_env_key(j), policies[i], ENVS[j], **SIZES, log=True)
        assert_same(pair(runs, i, j), results(alone))
    assert len(np.unique(runs.pseudo_regret[..., -1].mean(-1))) == 15
    monkeypatch.setattr(_tiling, "_CPU_CELLS", 150)  # blocks of two pairs, with some to spare
    assert_same(sweep(KEY, policies, ENVS, **SIZES, log=True), runs)


@pytest.mark.exhaustive
def test_a_grid_is_one_program_and_works_under_jit(compilations):
    def regrets(cs):
        return sweep(KEY, map(UCB1, cs), ENVS, **SIZES).pseudo_regret

    eager = regrets([0.5, 1.0])
    with compilations() as count:
        regrets([3.0, 4.0])
    assert count() == 0
    traced = jax.jit(regrets)
    np.testing.assert_allclose(traced([0.5, 1.0]), eager, rtol=1e-6)
    assert np.isnan(traced([0.5, -1.0])).all((1, 2, 3)).tolist() == [False, True]


@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_unlike_players_keep_their_order_and_meet_the_same_outcomes():
    policies = [UCB1(1), online.FollowTheLeader(), Scripted(lambda t: 0), UCB1(2)]
    envs = [ENVS[0], online.LossMatrix(losses=[[1, 0, 1]] * 100), ENVS[1]]
    runs = sweep(KEY, policies, envs, **SIZES, log=True)
    assert runs.pseudo_regret is None
    assert runs.regret[2, 1, 0].tolist() == [25, 50, 75, 100]
    alone = simulate(get_env_key(2), UCB1(2), ENVS[1], **SIZES, hindsight=True)
    assert_same(runs.regret[3, 2], alone.regret)
    actions, rewards, _ = (np.asarray(column[:, 0]) for column in runs.log)
    agree = actions == actions[0]
    assert agree.mean((1, 2)).min() > 0.2
    assert (rewards == rewards[0])[agree].all()


@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_named_environments_may_differ_in_their_arms():
    envs = {"two": Bernoulli(rewards=[0.2, 0.6]), "three": ENVS[0]}
    runs = sweep(KEY, {"shy": UCB1(0.5), "bold": UCB1(2)}, envs, **SIZES)
    assert (runs.policy_names, runs.env_names) == (("shy", "bold"), ("two", "three"))
    assert_same(runs["bold", "two"], simulate(KEY, UCB1(2), envs["two"], **SIZES))
    assert runs.counts[..., 2].any((0, 2)).tolist() == [False, True]
    with pytest.raises(ValueError, match=r"policy must be one of \['shy', 'bold'\]"):
        runs["brave", 0]


@pytest.mark.parametrize(
    ("policies", "envs", "message"),
    [
        (UCB1(), ENVS, "policies must be a list"),
        ([UCB1()], [], "envs must be a list of one or more"),
    ],
)
def test_bad_grids_are_refused(policies, envs, message):
    with pytest.raises(ValueError, match=message):
        sweep(KEY, policies, envs, horizon=10)


@pytest.mark.exhaustive
def test_a_log_leaves_the_runs_as_they_were():
    run = functools.partial(simulate, KEY, online.Decoupled(), ENVS[0], **SIZES)
    assert run().log is None
    assert_same(run(log=True).counts, run().counts)


@pytest.mark.unoptimised
def test_an_unknown_propensity_is_nan():
    class Secretive(Scripted):
        def num_words(self, num_arms):
            return 1

    runs = simulate(KEY, Secretive(lambda t: 0), ENVS[0], horizon=3, log=True)
    assert np.isnan(runs.log.propensities).all()


@pytest.mark.parametrize(("shape", "axis"), [((9,), 0), ((9, 4), 0), ((2, 3, 9, 4), 2)])
@pytest.mark.exhaustive
def test_summaries_are_over_the_runs(shape, axis, rng, dtype):
    values = rng.integers(100, size=shape)
    mean, std, error, quantiles = summarize(jnp.asarray(values), quantiles=[0.1, 0.5])
    np.testing.assert_allclose(mean, values.mean(axis), rtol=1e-6)
    np.testing.assert_allclose([std, 3 * error], [values.std(axis, ddof=1)] * 2, rtol=1e-5)
    np.testing.assert_allclose(quantiles, np.quantile(values, [0.1, 0.5], axis), rtol=1e-5)


def test_a_result_that_was_not_recorded_has_no_summary():
    with pytest.raises(ValueError, match="was not recorded"):
        summarize(None)


@pytest.mark.unoptimised
def test_sweep_environments_are_independent_and_policies_share_outcomes():
    runs = sweep(KEY, [UCB1()] * 2, [ENVS[0]] * 40, horizon=50, num_runs=30, num_records=1)
    regrets = np.asarray(runs.pseudo_regret[..., -1])
    np.testing.assert_array_equal(regrets[0], regrets[1])
    # The variance of a mean over independent environments is 1/40 of that in one.
    assert 0.4 < 40 * regrets[0].mean(0).var(ddof=1) / regrets[0].var(ddof=1) < 2


@pytest.mark.unoptimised
@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:Resuming from")
def test_sweep_resumes_checkpoint_with_shared_stream(tmp_path):
    path = shutil.copy(SAMPLES / "checkpoint-v1-sweep.npz", tmp_path)
    expected = [simulate(KEY, UCB1(), env, horizon=90, num_runs=3).counts for env in ENVS[:2]]
    for _ in range(2):  # the second call reads what the first has written
        runs = sweep(KEY, [UCB1()], ENVS[:2], horizon=90, num_runs=3, checkpoint=path)
        np.testing.assert_array_equal(runs.counts[0], expected)
