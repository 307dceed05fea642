import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbounds import online
from jaxbounds.online import Agent
from tests.online.policies import FURTHER, environment, every_name, make, sequence

KEY, T, SAVED_AFTER = jax.random.key(0), 200, 40
POLICIES = make(T)
SAMPLES = Path(__file__).parents[1] / "samples" / "agent-v1"


def play(agent, losses, advice):
    """Returns the next agent, and its choices."""

    def step(agent, row):
        losses, advice = row
        choice = agent.act(advice)
        seen = agent.observe() if agent.policy.feedback == "decoupled" else choice.arm
        loss = losses if agent.policy.feedback == "full" else losses[seen]
        return agent.update(choice, loss=loss, advice=advice), choice

    return lax.scan(step, agent, (losses, advice))


@pytest.mark.unoptimised
def test_a_stored_thompson_agent_goes_on_from_its_own_history():
    """The sample's arms were drawn by another sampler, so no simulation passes through it."""
    losses, _ = sequence("Thompson", T)
    taught = Agent(KEY, POLICIES["Thompson"], num_arms=4)
    for arm, row in zip(map(int, "2102100021101111111000300100010000110100"), losses, strict=False):
        taught = taught.update(online.Choice(arm), loss=row[arm])
    stored = Agent.load(SAMPLES / "Thompson.npz", POLICIES["Thompson"])
    jax.tree.map(np.testing.assert_array_equal, stored, taught)
    assert play(stored, losses[SAVED_AFTER:], None)[0].t == T + 1


@pytest.mark.unoptimised
@every_name
def test_a_stored_agent_goes_on_as_the_simulation_does(name, tmp_path):
    rows = losses, advice = sequence(name, T)
    log = online.simulate(KEY, POLICIES[name], environment(*rows), horizon=T, log=True).log
    stored = Agent.load(SAMPLES / f"{name}.npz", POLICIES[name])
    if name == "Thompson":
        stored, _ = play(Agent(KEY, POLICIES[name], num_arms=4), losses[:SAVED_AFTER], None)
    stored.save(tmp_path / "again.npz")
    agent = Agent.load(tmp_path / "again.npz", POLICIES[name])
    assert (agent.t, agent.num_arms) == (SAVED_AFTER + 1, losses.shape[1])
    agent, choices = play(agent, *jax.tree.map(lambda x: x[SAVED_AFTER:], (losses, advice)))
    np.testing.assert_array_equal(choices.arm, log.actions[0, SAVED_AFTER:])
    np.testing.assert_allclose(choices.probability, log.propensities[0, SAVED_AFTER:], rtol=1e-3)
    assert agent.t == T + 1


@pytest.mark.exhaustive
def test_a_python_loop_plays_the_first_run_and_compiles_once(compilations, dtype):
    losses, _ = sequence("Exp3", 30)
    log = online.simulate(KEY, online.Exp3(), environment(losses, None), horizon=30, log=True).log

    def step(agent, t):
        choice = agent.act()
        assert choice.arm == log.actions[0, t] == agent.act().arm
        return agent.update(choice, reward=1 - float(losses[t, choice.arm]))

    agent = step(Agent(KEY, online.Exp3(), num_arms=4), 0)
    with compilations() as count:
        for t in range(1, 30):
            agent = step(agent, t)
    assert count() == 0


def test_served_decisions_are_learnt_from_once_each_and_in_any_order(tmp_path):
    agent, contexts = Agent(KEY, online.LinUCB(), num_arms=2), np.array([[1, 0], [1, 2], [0, 3.0]])
    decisions = []
    for context in contexts:
        agent, decision = agent.serve(context)
        decisions.append(decision)
    agent = agent.update(decisions[2], reward=-4)
    agent.save(tmp_path / "agent")
    for path in tmp_path / "agent", SAMPLES.with_name("agent-v2") / "pending.npz":
        agent = Agent.load(path, online.LinUCB())
        assert (agent.t, agent.pending.tolist()) == (4, [1, 2])
        with pytest.raises(ValueError, match="round 3 has been reported already"):
            agent.update(decisions[2], reward=1)
        with pytest.raises(ValueError, match="round 4 was not served"):
            agent.update(online.Decision(4, 0), reward=1)
        agent = agent.update(decisions[0], reward=7).update(decisions[1], reward=0.5)
        assert (agent.t, len(agent.pending)) == (4, 0)
        for arm in range(2):
            x = contexts * [[decision.arm == arm] for decision in decisions]
            expected = np.linalg.solve(np.eye(2) + x.T @ x, x.T @ [7, 0.5, -4])
            np.testing.assert_allclose(agent.state.weights[:, arm], expected, atol=1e-5)


@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_rewards_that_come_late_give_the_simulation_of_that_delay():
    losses, _ = sequence("Exp3", 40)
    late = online.Delayed(online.Exp3(), 3)
    log = online.simulate(KEY, late, environment(losses, None), horizon=40, log=True).log
    agent, served = Agent(KEY, online.Exp3(), num_arms=4), []
    for t in range(40):
        agent, decision = agent.serve()
        served.append(decision)
        if t >= 3:
            agent = agent.update(served[t - 3], loss=losses[t - 3, served[t - 3].arm])
    assert [x.arm for x in served] == log.actions[0].tolist()
    np.testing.assert_allclose([x.probability for x in served], log.propensities[0], rtol=1e-5)


@pytest.mark.unoptimised
@pytest.mark.parametrize("name", FURTHER)
@pytest.mark.exhaustive
def test_an_agent_stored_with_a_context_or_on_its_own_scale_goes_on(name):
    policy, env = FURTHER[name]
    runs = online.simulate(KEY, policy, env, horizon=2 * SAVED_AFTER, log=True)
    actions, rewards, chances, contexts = jax.tree.map(
        lambda x: x[0, SAVED_AFTER:], (*runs.log, runs.contexts)
    )
    agent = Agent.load(SAMPLES.with_name("agent-v2") / f"{name}.npz", policy)
    _, choices = play(agent, np.tile(1 - rewards[:, None], 3), contexts)
    np.testing.assert_array_equal(choices.arm, actions)
    np.testing.assert_allclose(choices.probability, chances, atol=0.005)


class Stubborn:
    """Is no pytree, and sums its losses in a dict."""

    feedback = "bandit"

    def __init__(self, arm=1):
        self.arm = arm

    def num_words(self, num_arms):
        return 0

    def init(self, bits):
        return {"losses": jnp.zeros(())}

    def act(self, state, round):
        return online.Choice(jnp.int32(self.arm))

    def update(self, state, round, choice, loss):
        return {"losses": state["losses"] + loss}


def test_your_own_policy_can_be_saved(tmp_path):
    agent = Agent(KEY, Stubborn(), num_arms=2)
    agent.update(agent.act(), loss=0.25).save(tmp_path / "agent")
    assert Agent.load(tmp_path / "agent", Stubborn()).state == {"losses": 0.25}
    with pytest.raises(ValueError, match="was saved with the policy"):
        Agent.load(tmp_path / "agent", Stubborn(arm=0))


def test_doubling_starts_each_period_from_a_tuned_policy():
    class Timed(Stubborn):
        def with_horizon(self, horizon):
            return Timed(horizon)

        def init(self, bits):
            return {"losses": jnp.float32(self.arm)}

        def act(self, state, round):
            return online.Choice(jnp.int32(0), 1 / state["losses"])

    _, choices = play(Agent(KEY, online.Doubling(Timed()), num_arms=1), np.zeros((8, 1)), None)
    assert (1 / choices.probability).tolist() == [1, 2, 2, 4, 4, 4, 4, 8]


@pytest.mark.parametrize(
    "other", [online.UCB1(c=2), online.KLUCB(), online.Doubling(POLICIES["UCB1"])]
)
def test_another_policy_is_refused(other):
    with pytest.raises(ValueError, match=r'was saved with the policy \{"UCB1": \{"c": 1.5'):
        Agent.load(SAMPLES / "UCB1.npz", other)


def test_a_damaged_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "agent.npz"
    path.write_bytes((SAMPLES / "UCB1.npz").read_bytes()[:-40])
    with pytest.raises(ValueError, match="damaged"):
        Agent.load(path, POLICIES["UCB1"])
    members = dict(np.load(SAMPLES / "UCB1.npz"))
    manifest = json.loads(members["manifest"].tobytes()) | {"version": 4}
    np.savez(path, **members | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})
    with pytest.raises(ValueError, match="format version 4"):
        Agent.load(path, POLICIES["UCB1"])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("UCB1", {}, "exactly one of reward= and loss="),
        ("UCB1", {"reward": 1.5}, r"reward must be in \[0, 1\], but is 1.5"),
        ("UCB1", {"loss": np.nan}, "loss must be in"),
        ("UCB1", {"loss": [0, 1]}, "loss must be one number for bandit feedback"),
        ("Hedge", {"loss": 0}, "that of each of the 2 arms for full feedback"),
        ("UCB1", {"loss": 0, "choice": 1}, "choice must be the Choice"),
        ("UCB1", {"loss": 0, "choice": online.Choice(2)}, "choice.arm must be"),
        ("Exp3", {"loss": 0, "choice": online.Choice(1, 0.0)}, "choice.probability must be"),
        ("Exp3", {"loss": 0, "choice": online.Choice(1)}, "needs choice.probability"),
        ("Exp4", {"loss": 0}, "Exp4 needs advice"),
        ("Exp4", {"loss": 0, "advice": [[0.5, 0.2]] * 3}, "the sum of advice"),
    ],
)
def test_bad_feedback_is_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        Agent(KEY, POLICIES[name], num_arms=2).update(
            **{"choice": online.Choice(0, 0.5)} | arguments
        )


def test_a_policy_that_needs_a_horizon_asks_for_it():
    with pytest.raises(ValueError, match="MOSS needs horizon="):
        Agent(KEY, online.MOSS(), num_arms=2)


def test_bad_traced_parameters_or_advice_give_no_arm():
    assert jax.jit(lambda c: Agent(KEY, online.UCB1(c), num_arms=2).act().arm)(-1.0) == -1
    act = jax.jit(Agent(KEY, online.Exp4(1, rate=1), num_arms=2).act)
    assert [act(jnp.array([q])).arm for q in ([0.0, 1], [-1.0, 2], [0.0, 2])] == [1, -1, -1]


def test_a_bad_traced_loss_spoils_every_later_choice():
    losses = np.array([[0, 0], [2, 2], [0, 0], [0, 0]], np.float32)
    _, choices = play(Agent(KEY, online.UCB1(), num_arms=2), losses, None)
    assert (choices.arm < 0).tolist() == np.isnan(choices.probability).tolist() == [0, 0, 1, 1]
