"""What float32 would lose in 2·10⁷ rounds. Most tests start from the state of such a run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbounds import online
from jaxbounds.online import Choice, Round, _arms
from jaxbounds.online._policies.estimates import Estimates
from jaxbounds.online._policies.hedge import Totals
from jaxbounds.online._tally import Tally

pytestmark = pytest.mark.exhaustive

LATE, STEPS = 20_000_000, 10_000


def updated(policy, state, choice, loss, advice=None):
    def step(i, state):
        round = Round(LATE + i, jnp.zeros(3, jnp.uint32), advice)
        return policy.update(state, round, choice, jnp.asarray(loss, jnp.float32))

    return lax.fori_loop(0, STEPS, step, state)


def started(policy):
    return policy.init(jnp.arange(2, dtype=jnp.uint32))


def test_a_whole_run_keeps_exact_counts_and_accurate_sums():
    env = online.Discrete(losses=[[0.3], [0.4]])
    runs = online.simulate(jax.random.key(0), online.Exp3(), env, horizon=LATE, hindsight=True)
    good, bad = runs.counts[0].tolist()
    assert good + bad == LATE
    assert 2**24 < good < LATE - 100
    assert [runs.regret[0, -1], runs.pseudo_regret[0, -1]] == pytest.approx([0.1 * bad] * 2, 1e-5)


def test_a_vanishing_weight_gives_a_finite_estimate():
    choice = _arms.draw(jnp.array([2e-38, 1, 1]), jnp.uint32(0))
    assert (choice.arm, choice.probability) == (0, 2.0**-24)


@pytest.mark.parametrize("policy", [online.Exp3(), online.TsallisInf(), online.Exp4(2, rate=1e-4)])
def test_a_leader_still_loses_ground_to_an_arm_far_behind(policy):
    state, estimates = started(policy), Estimates.of(jnp.array([0, 1e7]))
    state = estimates if isinstance(state, Estimates) else state._replace(estimates=estimates)
    state = updated(policy, state, Choice(0, 1.0), 0.3, advice=jnp.eye(2))
    losses = np.asarray(getattr(state, "estimates", state).losses, float)
    assert 1e7 - (losses[1] - losses[0]) == pytest.approx(0.3 * STEPS, rel=1e-3)


def test_an_expert_far_behind_is_still_charged():
    policy = online.Exp4(2, rate=1e-4)
    state = started(policy)._replace(estimates=Estimates.of(jnp.array([0, 1e7])))
    state = updated(policy, state, Choice(0, 1.0), 0.3, advice=jnp.array([[0, 1], [0.5, 0.5]]))
    assert state.estimates.losses[1] - 1e7 == pytest.approx(0.15 * STEPS, rel=1e-3)


def test_adahedge_still_adds_its_small_gaps():
    level = Tally(jnp.full(2, LATE // 2), jnp.zeros(2, jnp.int32))
    state = started(online.AdaHedge())._replace(
        totals=Totals(level, level.least()), gaps=Tally(jnp.int32(4000), jnp.int32(0))
    )
    state = updated(online.AdaHedge(), state, Choice(0), [0.3, 0.6])
    rate = np.log(2) / 4000
    p = 1 / (1 + np.exp(0.3 * rate * np.arange(STEPS)))
    gaps = 0.3 * p + np.log1p(p * np.expm1(-0.3 * rate)) / rate
    assert state.gaps.minus(Tally(4000, 0)).value() == pytest.approx(gaps.sum(), rel=0.01)
    assert state.totals.deficits().tolist() == pytest.approx([0, 0.3 * STEPS])


def test_exploration_ends_in_the_right_round():
    policy = online.ExploreThenCommit(LATE // 2 + 1)
    assert updated(policy, started(policy), Choice(0), 0).trial.counts.sum() == 3
