"""Each policy's logged moves, against its definition."""

import functools

import jax
import numpy as np
import pytest

from jaxbounds import online
from jaxbounds.online import Round, _beta
from jaxbounds.online._policies import tsallis
from tests.online import definitions as defined
from tests.online.policies import NUM_EXPERTS, POLICIES, environment, sequence

pytestmark = pytest.mark.exhaustive

KEY, T, K = jax.random.key(0), 200, 4
bind = functools.partial


def play(policy, losses, advice=None):
    runs = online.simulate(KEY, policy, environment(losses, advice), horizon=len(losses), log=True)
    arms, rewards, propensities = (np.asarray(column[0]) for column in runs.log)
    np.testing.assert_allclose(rewards, 1 - losses[np.arange(len(losses)), arms], atol=1e-7)
    assert runs.counts[0].tolist() == np.bincount(arms, minlength=losses.shape[1]).tolist()
    return arms, propensities


INDICES = {
    "KLUCB-proven": defined.klucb(lambda t: np.log(1 + t * np.log(t) ** 2)),
    "MOSS": defined.moss(T),
    "ExploreThenCommit": bind(defined.explore_then_commit, plays=7),
    "OneKnownArm": bind(defined.one_known_arm, known=0.9),
    "FollowTheLeader": defined.follow_the_leader,
}


@pytest.mark.parametrize(
    ("name", "num_arms"), [*((name, K) for name in INDICES), ("FollowTheLeader", 40)]
)
def test_a_deterministic_policy_plays_its_highest_index(name, num_arms):
    losses, _ = sequence(name, T, num_arms)
    arms, propensities = play(POLICIES[name], losses)
    indices = np.array(list(INDICES[name](losses.astype(float), arms)))
    assert (indices[np.arange(T), arms] >= indices.max(1) - 1e-6).all()
    assert len(set(arms)) > 1
    assert (propensities == 1).all()


def constant(rate):
    return lambda t: rate


LOG_K = np.log(K)
DISTRIBUTIONS = {
    "hedge": (online.Hedge(), bind(defined.hedge, rate=lambda t: 2 * np.sqrt(LOG_K / t))),
    "hedge-simple": (
        online.Hedge(tuning="simple"),
        bind(defined.hedge, rate=lambda t: np.sqrt(LOG_K / t)),
    ),
    "hedge-fixed": (
        online.Hedge(horizon=500),
        bind(defined.hedge, rate=constant(np.sqrt(8 * LOG_K / 500))),
    ),
    "hedge-fixed-simple": (
        online.Hedge(horizon=500, tuning="simple"),
        bind(defined.hedge, rate=constant(np.sqrt(2 * LOG_K / 500))),
    ),
    "hedge-overflowing": (online.Hedge(rate=800), bind(defined.hedge, rate=constant(800))),
    "doubling": (POLICIES["Doubling"], defined.doubling_hedge),
    "adahedge": (online.AdaHedge(), defined.adahedge),
    "exp3-fixed": (
        online.Exp3(horizon=500),
        bind(defined.exp3, rate=constant(np.sqrt(2 * LOG_K / (K * 500)))),
    ),
    "exp3-ix": (
        online.Exp3IX(),
        bind(defined.exp3, rate=constant(np.sqrt(2 * np.log(K + 1) / (K * T))), implicit=True),
    ),
    "exp3-rewards": (
        online.Exp3Rewards(),
        bind(defined.exp3_rewards, gamma=np.sqrt(K * LOG_K / ((np.e - 1) * T))),
    ),
    "tsallis": (online.TsallisInf(), bind(defined.tsallis_inf, reduced=False)),
    "tsallis-reduced": (POLICIES["TsallisInf-reduced"], bind(defined.tsallis_inf, reduced=True)),
    "uniform": (online.Uniform(), lambda losses, arms: np.full(losses.shape, 1 / K)),
}


def assert_drawn_from(distributions, arms, propensities):
    expected = np.array(list(distributions))[np.arange(len(arms)), arms]
    np.testing.assert_allclose(propensities, expected, rtol=5e-4)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_random_policy_logs_the_probability_of_its_definition(name):
    (policy, definition), (losses, _) = DISTRIBUTIONS[name], sequence(name, T)
    arms, propensities = play(policy, losses)
    assert_drawn_from(definition(losses.astype(float), arms), arms, propensities)


def test_exp4_follows_its_definition():
    losses, advice = sequence("Exp4", T)
    arms, propensities = play(POLICIES["Exp4"], losses, advice)
    rate = np.sqrt(2 * np.log(NUM_EXPERTS) / (K * T))
    assert_drawn_from(defined.exp4(losses, arms, advice, rate), arms, propensities)


def test_epsilon_greedy_follows_its_definition():
    losses, _ = sequence("EpsilonGreedy", T)
    arms, propensities = play(POLICIES["EpsilonGreedy"], losses)
    means = np.array(list(defined.by_index(lambda mean, n, t: mean)(losses.astype(float), arms)))
    epsilon = np.minimum(2 / np.sqrt(np.arange(1, T + 1)), 1)
    expected = (1 - epsilon) * (arms == means.argmax(1)) + epsilon / K
    np.testing.assert_allclose(propensities[20:], expected[20:], rtol=1e-5)


@pytest.mark.parametrize("scale", [1, 1e-3])
def test_adahedge_follows_its_definition_at_high_rates(scale):
    losses, _ = sequence("AdaHedge", T)
    losses[:3], losses[100:] = 0.25, losses[100:, ::-1]
    losses[:50] *= scale
    arms, propensities = play(online.AdaHedge(), losses)
    assert_drawn_from(defined.adahedge(losses.astype(float), arms), arms, propensities)


def test_adahedge_matches_a_worked_example():
    agent, expected_losses = online.Agent(KEY, online.AdaHedge(), num_arms=2), []
    for loss in np.array([(1, 0), (1, 0), (0, 1), (1, 0)]):
        expected_losses.append(agent.state.weights @ loss / agent.state.weights.sum())
        agent = agent.update(agent.act(), loss=loss)
    assert expected_losses == pytest.approx([0.5, 0.2, 0.915197322965, 0.255115634981], rel=1e-5)
    assert sum(expected_losses) - 1 <= 2 * agent.state.gaps.value()


@pytest.mark.parametrize("num_arms", [1, 2, 10, 100, 1000])
def test_tsallis_weights_sum_to_one_however_the_arms_are_spread(num_arms, rng):
    scales = np.geomspace(1e-2, 1e5, 200)
    deficits = np.hstack([np.ones((num_arms, 1)) * scales, rng.random((num_arms, 200)) * scales])
    deficits[0] = 0
    normaliser = jax.jit(tsallis._normaliser)(deficits.astype(np.float32))
    np.testing.assert_allclose(((np.asarray(normaliser) + deficits) ** -2).sum(0), 1, atol=2e-5)


def test_thompson_logs_the_chance_that_its_arm_drew_highest():
    losses = (sequence("Thompson", T)[0] > 0.35).astype(np.float32)
    arms, propensities = play(online.Thompson(), losses)
    for t in (0, 1, 5, 30, 199):
        failures = np.bincount(arms[:t], losses[np.arange(t), arms[:t]], K)
        successes = np.bincount(arms[:t], minlength=K) - failures
        expected = defined.chance_of_largest(1 + successes, 1 + failures, arms[t])
        assert propensities[t] == pytest.approx(expected, abs=2e-5)


def test_the_chance_of_the_largest_holds_for_narrow_and_skewed_arms():
    cases = np.float32([
        [(1, 1e7, 3), (1, 1e7, 2)],
        [(1, 1, 2), (1e6, 10, 1e5)],
        [(1e7, 1e7, 5e3), (1, 2, 1)],
        [(1e6, 1e6 + 900, 400), (3e6, 3e6, 1200)],
    ])  # fmt: skip
    shapes = np.repeat(cases.transpose(1, 2, 0)[..., None], 3, -1)
    chosen = np.broadcast_to(np.eye(3, dtype=bool)[:, None], shapes.shape[1:])
    expected = [
        [defined.chance_of_largest(*case.astype(float), a) for a in range(3)] for case in cases
    ]
    np.testing.assert_allclose(
        jax.jit(_beta.chance_of_largest)(shapes, chosen), expected, atol=5e-5
    )


def test_decoupled_observes_in_rotation_and_plays_the_best_mean():
    losses, _ = sequence("Decoupled", 40)
    agent, seen = online.Agent(KEY, online.Decoupled(), num_arms=K), [[] for _ in range(K)]
    for row in losses:
        choice, observed = agent.act(), int(agent.observe())
        means = [np.mean(outcomes) if outcomes else 9 for outcomes in seen]
        assert means[choice.arm] <= min(means) + 1e-6
        assert len(seen[observed]) == min(map(len, seen))
        seen[observed].append(row[observed])
        agent = agent.update(choice, loss=row[observed])


@pytest.mark.parametrize(
    ("name", "loss", "message"),
    [
        ("Hedge", 0.5, "Hedge needs every arm's loss"),
        ("FollowTheLeader", 0.5, "needs every arm's loss"),
        ("AdaHedge", np.zeros(K + 1), "needs every arm's loss"),
        *((name, np.zeros(K), "takes one arm's loss") for name in ("UCB1", "Exp3", "Uniform")),
    ],
)
def test_update_refuses_the_wrong_feedback(name, loss, message):
    policy, bits = POLICIES[name], np.arange(K, dtype=np.uint32)
    choice = online.Choice(np.int32(0), np.float32(0.25))
    with pytest.raises(ValueError, match=message):
        policy.update(policy.init(bits), Round(1, bits), choice, loss)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: online.Hedge(rate=0.1, horizon=9), "at most one of rate= and horizon="),
        (lambda: online.Hedge(tuning="best"), "tuning must be 'simple' or 'tight'"),
        (lambda: online.Exp3(rate=-1), "rate must be"),
        (lambda: online.Exp3Rewards(gamma=2), "gamma must be in"),
        (lambda: online.Exp4(0), "num_experts must be"),
        (lambda: online.MOSS(0.5), "horizon must be a whole number"),
        (lambda: online.KLUCB(exploration="log"), "exploration must be"),
        (lambda: online.TsallisInf(estimator="rv"), "estimator must be"),
        (lambda: online.EpsilonGreedy(1.5), "epsilon must be in"),
        (lambda: online.ExploreThenCommit(2.5), "plays must be a whole number"),
        (lambda: online.OneKnownArm(known_reward=np.nan), "known_reward must be"),
        (lambda: online.Doubling(online.Hedge), "policy must be an instance"),
    ],
)
def test_bad_parameters_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
