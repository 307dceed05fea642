import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxbounds import offline, online
from jaxbounds.offline import Log, WeightedExp3, WeightedUCB1, _replay, replay
from tests.offline.logs import fixed_log
from tests.online.policies import POLICIES
from tests.online.test_simulate import Scripted

pytestmark = pytest.mark.unoptimised

KEY, MEANS = jax.random.key(0), np.array([0.8, 0.5, 0.2])


def picks(policy, log, **options):
    """Returns the arms that one run picked, and the losses that it was told."""
    told = []

    class Spy:
        def __getattr__(self, name):
            return getattr(policy, name)

        def update(self, state, round, choice, loss):
            jax.debug.callback(lambda *x: told.append(x), choice, loss, ordered=True)
            return policy.update(state, round, choice, loss)

    replay(KEY, Spy(), log, **options)
    return jax.tree.map(lambda *xs: np.concatenate(xs), *told)


def test_importance_weighted_results_are_the_sums_of_their_definition(rng, monkeypatch):
    monkeypatch.setattr(_replay, "_CHUNK_ROWS", 64)
    log = fixed_log(rng, MEANS[::-1], 300, [0.7, 0.2, 0.1])
    played = replay(
        KEY, Scripted(lambda t: t * t % 3), log, num_runs=2, record_at=[1, 2, 64, 65, 200]
    )
    credits = np.eye(3)[log.actions] * (log.rewards / log.propensities)[:, None]
    arms, records = np.arange(1, 301) ** 2 % 3, np.array([1, 2, 64, 65, 200, 300]) - 1
    own = credits[np.arange(300), arms].cumsum()[records]
    assert played.rounds.tolist() == [played.rows.tolist()] * 2 == [(records + 1).tolist()] * 2
    np.testing.assert_allclose(played.rewards, [own] * 2)
    np.testing.assert_allclose(played.regret[1], credits.cumsum(0).max(1)[records] - own, atol=1e-9)
    assert played.counts.tolist() == [[100, 200, 0]] * 2


def test_rejection_stops_the_clock_on_a_miss(rng):
    log = fixed_log(rng, MEANS, 300)
    played = replay(KEY, Scripted(lambda t: t % 3), log, method="rejection", num_records=300)
    rounds, rewards = [0], [0]
    for action, reward in zip(log.actions, log.rewards, strict=True):
        matched = (rounds[-1] + 1) % 3 == action
        rounds.append(rounds[-1] + matched)
        rewards.append(rewards[-1] + matched * reward)
    assert played.rounds[0].tolist() == rounds[1:]
    assert played.rewards[0].tolist() == rewards[1:]
    assert played.counts.sum() == rounds[-1]
    assert played.regret[0, -1] == np.bincount(log.actions, log.rewards).max() - rewards[-1]


def test_weighted_ucb1_plays_its_index(rng):
    log = fixed_log(rng, MEANS, 300)
    choices, _ = picks(WeightedUCB1(), log)
    plays, sums = np.zeros((2, 3))
    for t, (arm, action, reward) in enumerate(
        zip(choices.arm, log.actions, log.rewards, strict=True), 1
    ):
        if plays.all():
            indices = sums / plays + 3 * np.sqrt(np.log(t) / plays)
            assert indices[arm] >= indices.max() - 1e-5
        plays[arm] += 1
        sums[arm] += 3 * reward * (arm == action)


@pytest.mark.parametrize("horizon", [None, 300])
def test_weighted_exp3_draws_from_its_softmax(horizon, rng):
    log = fixed_log(rng, MEANS, 300)
    choices, _ = picks(WeightedExp3(horizon=horizon), log)
    estimates = np.zeros(3)
    for t, (arm, probability) in enumerate(zip(*choices, strict=True), 1):
        rate = np.sqrt(2 * np.log(3) / horizon if horizon else np.log(3) / t) / 3
        assert probability == pytest.approx(special.softmax(-rate * estimates)[arm], rel=1e-4)
        estimates[arm] += 3 * (1 - log.rewards[t - 1]) * (arm == log.actions[t - 1]) / probability


@pytest.mark.parametrize("cap", [None, 4])
def test_feedback_from_a_skewed_log_is_scaled_by_the_cap(cap, rng):
    log = fixed_log(rng, MEANS, 100, [0.7, 0.2, 0.1])
    choices, losses = picks(online.Uniform(), log, cap=cap)
    scales = np.minimum(1 / log.propensities / (cap or 10), 1)
    np.testing.assert_allclose(
        1 - losses, log.rewards * (choices.arm == log.actions) * scales, atol=1e-7
    )


@pytest.mark.parametrize(
    ("propensities", "message"),
    [([1, 1, 1], "seldom or never played some arms"), ([0.5, 1e-4, 0.5], "Row 1 has weight 1e.04")],
)
def test_a_log_that_would_mislead_a_replay_is_noticed(propensities, message):
    log = Log(actions=[0, 1, 0], rewards=[1, 0, 1], propensities=propensities, contexts=list("abc"))
    with pytest.warns(UserWarning, match=message):
        replay(KEY, online.Uniform(), log)


@pytest.mark.parametrize(
    ("policy", "bound"),
    [
        (WeightedUCB1(), offline.weighted_ucb1_upper([0, 0.3, 0.6], horizon=50_000)),
        (WeightedExp3(), offline.weighted_exp3_upper(num_arms=3, horizon=50_000)),
    ],
)
@pytest.mark.exhaustive
def test_the_weighted_policies_are_under_their_bounds(policy, bound, rng):
    runs = [replay(KEY, policy, fixed_log(rng, MEANS, 50_000), num_runs=4) for _ in range(5)]
    pseudo_regret = np.mean([played.counts @ (0.8 - MEANS) for played in runs])
    assert 0 < pseudo_regret <= bound < 0.3 * 50_000


@pytest.mark.parametrize("name", ["UCB1", "Exp3", "Thompson"])
@pytest.mark.exhaustive
def test_rejection_is_distributed_as_a_live_run(name, rng):
    rewards = []
    for key in jax.random.split(KEY, 300):
        log = fixed_log(rng, MEANS, 450)
        played = replay(key, POLICIES[name], log, method="rejection", num_records=450)
        rewards.append(played.rewards[0, (played.rounds[0] == 100).argmax()])
    env = online.Bernoulli(rewards=MEANS)
    live = online.simulate(KEY, POLICIES[name], env, horizon=100, num_runs=4000).pseudo_regret
    assert abs(80 - np.mean(rewards) - live[:, -1].mean()) < 4 * np.std(rewards) / np.sqrt(300)


@pytest.mark.parametrize("method", ["importance_weighted", "rejection"])
def test_contexts_reach_the_policy_as_advice(method, rng):
    best, actions = rng.integers(2, size=(2, 4000))
    advice = np.eye(2)[np.stack([1 - best, best], 1)]
    log = Log(actions=actions, rewards=actions == best, propensities=[0.5] * 4000, contexts=advice)
    played = replay(KEY, online.Exp4(2), log, method=method, num_runs=3)
    assert (played.rewards[:, -1] / played.rounds[:, -1] > 0.9).all()
    assert (played.regret[:, -1] < 0).all()


SKEWED = Log(actions=[0, 1, 1], rewards=[1, 0, 1], propensities=[0.5, 0.5, 0.25])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "rejection"}, "every propensity 1/2, but row 2 has 0.25"),
        ({"method": "ips"}, "method must be"),
        ({"policy": online.Hedge()}, "a log has bandit feedback, but Hedge needs full"),
        ({"policy": online.Decoupled()}, "Decoupled needs decoupled"),
        ({"policy": online.Exp4(2)}, "Exp4 needs advice"),
        ({"policy": Scripted(lambda t: t)}, "arms from 0 to 1, but did not in row 1"),
        ({"num_runs": 0}, "num_runs must be"),
        ({"key": 3}, "key must be"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        replay(**{"key": KEY, "policy": online.UCB1(), "log": SKEWED} | changes)


def test_replay_says_that_it_cannot_be_traced():
    with pytest.raises(ValueError, match="cannot run under jit, vmap or grad"):
        jax.vmap(lambda c: replay(KEY, online.UCB1(c), SKEWED))(jnp.ones(2))
