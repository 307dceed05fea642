"""Contextual environments, and linear policies beside ridge regression in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import stats

from jaxbounds import offline, online
from jaxbounds.online import Agent, Classification, Linear, LinearThompson, LinUCB, simulate
from tests.optional import pd

pytestmark = pytest.mark.unoptimised

KEY, T = jax.random.key(0), 150
WEIGHTS = np.array([[0.8, 0], [0, 0.6], [-0.5, -0.5]])
DISJOINT, SHARED = Linear(WEIGHTS, sigma=0.3), Linear(WEIGHTS[2], num_arms=3, sigma=0.3)
PROVEN = {"sigma": 0.3, "weight_norm": 0.8, "delta": 0.1, "ridge": 2}


def history(runs, run=0):
    """Returns each round's features `[arms, features]`, action and reward."""
    contexts = np.float64(runs.contexts[run])
    features = contexts if contexts.ndim == 3 else np.repeat(contexts[:, None], 3, 1)
    return features, np.asarray(runs.log.actions[run]), np.float64(runs.log.rewards[run])


def upper_bounds(features, actions, rewards, models, radius, ridge):
    """Yields the arms' scores before each round, solving the normal equations afresh."""
    grams, moments = np.tile(ridge * np.eye(2), (models, 1, 1)), np.zeros((models, 2, 1))
    for x, arm, reward in zip(features, actions, rewards, strict=True):
        inverse = np.linalg.inv(grams)
        width = np.sqrt(x[:, None] @ inverse @ x[..., None]).ravel()
        yield (x[:, None] @ inverse @ moments).ravel() + radius(grams) * width
        grams[arm % models] += np.outer(x[arm], x[arm])
        moments[arm % models, :, 0] += reward * x[arm]


def proven_radius(grams):
    return 0.3 * np.sqrt(np.log(np.linalg.det(grams / 2) * (len(grams) / 0.1) ** 2)) + 0.8 * 2**0.5


@pytest.mark.parametrize(
    ("policy", "env", "models", "radius"),
    [
        (LinUCB(0.7, ridge=2), DISJOINT, 3, lambda grams: 0.7),
        pytest.param(
            LinUCB.proven(**PROVEN), SHARED, 1, proven_radius, marks=pytest.mark.exhaustive
        ),
        pytest.param(
            LinUCB.proven(**PROVEN, shared=False),
            SHARED,
            3,
            proven_radius,
            marks=pytest.mark.exhaustive,
        ),
    ],
    ids=["disjoint", "shared", "disjoint on the features of each arm"],
)
def test_linucb_plays_as_its_float64_twin_and_pays_each_contexts_gap(policy, env, models, radius):
    runs = simulate(KEY, policy, env, horizon=T, num_runs=2, num_records=T, log=True)
    for run in range(2):
        features, actions, rewards = history(runs, run)
        scores = np.array(list(upper_bounds(features, actions, rewards, models, radius, 2)))
        assert (scores.max(1) - scores[np.arange(T), actions]).max() < 1e-5
        means = (features * np.asarray(env.weights)).sum(-1)
        played = means[np.arange(T), actions]
        np.testing.assert_allclose(
            runs.pseudo_regret[run], (means.max(1) - played).cumsum(), atol=1e-4
        )
        assert stats.kstest(rewards - played, stats.norm(0, 0.3).cdf).pvalue > 0.001
        assert (
            stats.kstest(features[:, 0].ravel() * 2**0.5, stats.uniform(-1, 2).cdf).pvalue > 0.001
        )


@pytest.mark.exhaustive
def test_the_regret_on_labelled_data_is_the_number_of_mistakes(dtype):
    env = Classification(pd.DataFrame(np.eye(3)[[0, 1, 2, 0]]), pd.Series(list("bacb")))
    runs = simulate(KEY, LinUCB(), env, horizon=T, num_records=T, log=True, hindsight=True)
    right = np.array([1, 0, 2])[runs.contexts[0].argmax(1)]
    mistakes = np.cumsum(runs.log.actions[0] != right)
    assert env.classes == ("a", "b", "c")
    assert runs.pseudo_regret[0].tolist() == runs.regret[0].tolist() == mistakes.tolist()
    assert 0 < mistakes[-1] <= 6
    assert stats.chisquare(np.bincount(right), np.array([1, 2, 1]) * T / 4).pvalue > 0.001

    agent, seen = Agent(KEY, LinUCB(), num_arms=3), zip(runs.contexts[0], right[:20], strict=False)
    for (context, label), expected in zip(seen, runs.log.actions[0], strict=False):
        agent, decision = agent.serve(context)
        agent = agent.update(decision, reward=decision.arm == label)
        assert decision.arm == expected


@pytest.mark.exhaustive
def test_the_proven_policy_stays_below_its_bound_and_learns():
    runs = simulate(KEY, LinUCB.proven(**PROVEN), SHARED, horizon=3000, num_runs=16, num_records=3)
    bound = online.regret.linucb_upper(num_features=2, horizon=runs.rounds, **PROVEN)
    first, _, last = np.diff(runs.pseudo_regret.mean(0), prepend=0)
    assert (runs.pseudo_regret < bound).all()
    assert 0 < last < first / 3


@pytest.mark.parametrize(
    "context", [[1.0, 0.5], [[1.0, 0.5], [0.2, 1]]], ids=["disjoint", "shared"]
)
@pytest.mark.exhaustive
def test_linear_thompson_draws_from_the_posterior_and_says_how_likely_that_was(context):
    context = np.float32(context)

    @jax.jit
    @jax.vmap
    def choose(key):
        agent = Agent(key, LinearThompson(2.0), num_arms=2)
        return agent.update(online.Choice(0), reward=3, advice=context).act(context)

    first, second = np.broadcast_to(context, (2, 2))
    inverse = np.linalg.inv(np.eye(2) + np.outer(first, first))
    lead = first - second * (context.ndim - 1)
    variance = lead @ inverse @ lead + second @ second * (2 - context.ndim)
    chance = stats.norm.cdf(3 * lead @ inverse @ first / (2 * np.sqrt(variance)))
    arms, propensities = map(np.asarray, choose(jax.random.split(KEY, 2000)))
    assert stats.binomtest((arms == 0).sum(), 2000, chance).pvalue > 0.001
    assert propensities[arms == 0].mean() == pytest.approx(chance, abs=0.005)
    assert np.mean((arms == 1) / propensities) == pytest.approx(1, abs=0.12)


@pytest.mark.exhaustive
def test_a_log_of_contexts_is_replayed_and_evaluated():
    env = Classification(np.eye(3), [0, 1, 2])
    runs = online.sweep(KEY, [online.Uniform()], [env], horizon=900, log=True)
    log = offline.Log.from_runs(runs, (0, 0, 0))
    played = offline.replay(KEY, online.Delayed(LinUCB(), 2), log, method="rejection", num_runs=2)
    assert (played.rounds[:, -1] - played.rewards[:, -1] < 15).all()
    assert played.rounds[:, -1].min() > 250
    assert offline.evaluate(log, log.contexts, delta=0.05).lower > 0.85


def test_memory_does_not_grow_with_the_horizon():
    def scratch(horizon):
        def play(key):
            return simulate(key, LinUCB(), DISJOINT, horizon=horizon, num_records=2)

        return jax.jit(play).lower(KEY).compile().memory_analysis().temp_size_in_bytes

    assert scratch(10**9) <= 2 * scratch(100)


@pytest.mark.exhaustive
def test_a_million_nearly_collinear_rounds_leave_the_regression_accurate(rng):
    """Here a float32 update of V⁻¹ itself would lose its least eigenvalue."""
    x = (1 + 0.01 * rng.standard_normal((10**6, 3))).astype(np.float32)
    rewards = (x @ [1, -2, 0.5] + 0.1 * rng.standard_normal(len(x))).astype(np.float32)

    def step(agent, row):
        return agent.update(online.Choice(0), reward=row[1], advice=row[0]), None

    state = lax.scan(step, Agent(KEY, LinUCB(), num_arms=1, advice=x[0]), (x, rewards))[0].state
    x, root = np.float64(x), np.float64(state.root[..., 0])
    gram = np.eye(3) + x.T @ x
    *others, widest = np.linalg.eigvalsh(root.T @ gram @ root)
    np.testing.assert_allclose(others, 1, atol=0.01)
    assert widest < 1.2  # the least updates are lost to rounding, which only widens the bound
    error = state.weights[:, 0] - np.linalg.solve(gram, x.T @ rewards)
    assert np.sqrt(error @ gram @ error) < 0.1  # which is the noise in one direction
    assert state.information.value() == pytest.approx(np.linalg.slogdet(gram)[1], rel=0.002)


def bad_log(value):
    contexts = [[0, 1], [value, 1]]
    return offline.Log(actions=[0, 1], rewards=[0, 1], propensities=[0.5] * 2, contexts=contexts)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Classification([[0, 1], [np.nan, 1]], [0, 1]), r"x\[1, 0\] is nan"),
        (lambda: Classification(np.eye(2), [0, 1, 1]), "a label for each of the 2 rows"),
        (lambda: Classification(np.eye(2), [0, np.nan]), r"y\[1\]"),
        (lambda: Linear([1, 2]), "must give one number of arms, but give none"),
        (lambda: Linear(WEIGHTS, num_arms=2), "but give 2 and 3"),
        (lambda: Linear(WEIGHTS, contexts=np.eye(3)), "the 2 features of weights"),
        (lambda: LinUCB(ridge=0), "ridge must be"),
        (lambda: simulate(KEY, LinUCB(), online.Bernoulli(rewards=[1]), horizon=1), "a context"),
        (lambda: simulate(KEY, LinUCB(shared=True), DISJOINT, horizon=1), "shared=True needs"),
        (lambda: simulate(KEY, online.Exp3(), DISJOINT, horizon=1), "has its own scale"),
        (lambda: offline.replay(KEY, LinUCB(), bad_log(np.inf)), "row 1 has inf"),
        (lambda: Agent(KEY, LinUCB(), num_arms=2).act([0, np.nan]), r"context\[1\] is nan"),
        (lambda: Agent(KEY, LinUCB(), num_arms=2).act(np.eye(3)), "for 2 arms"),
        (lambda: Agent(KEY, LinUCB(), num_arms=2, advice=[1, 2]).act([1]), "its 2 features"),
    ],
)
def test_bad_contexts_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_bad_traced_context_gives_no_arm():
    assert jax.jit(Agent(KEY, LinUCB(), num_arms=2).act)(jnp.array([0, jnp.nan])).arm == -1


def test_a_row_of_mixed_types_is_a_context():
    assert Agent(KEY, LinUCB(), num_arms=2).serve(np.array([0.5, True], object))[1].advice[1] == 1
