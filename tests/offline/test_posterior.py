import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special, stats

from jaxbounds.offline import Log, _capped, certify, maximize
from tests.offline.logs import MEANS as BY_CONTEXT
from tests.offline.logs import contextual_log, fixed_log
from tests.oracles import within_delta

pytestmark = pytest.mark.unoptimised

ROWS, SIZE = 500, 64
MEANS, LOGGER = np.array([0.2, 0.5, 0.8]), np.array([0.6, 0.3, 0.1])


def oracle(posterior, log, logged_probs, cap, delta):
    mean = posterior @ (np.minimum(logged_probs / log.propensities, cap) @ log.rewards) / cap / ROWS
    budget = (stats.entropy(posterior, np.ones(SIZE)) + np.log(2 * np.sqrt(ROWS) / delta)) / ROWS

    def excess(q):
        return special.rel_entr([mean, 1 - mean], [q, 1 - q]).sum() - budget

    return cap * optimize.brentq(excess, 1e-300, mean, xtol=1e-17)


@pytest.fixture
def problem(rng):
    return fixed_log(rng, MEANS, ROWS, LOGGER), rng.dirichlet([1, 1, 1], SIZE)


def test_a_certificate_is_the_capped_kl_bound_and_pays_for_its_grid(problem, rng, dtype):
    (log, policies), posterior = problem, rng.dirichlet(np.ones(SIZE))
    logged = policies[:, log.actions]
    fixed = certify(posterior, log, policies, delta=0.05, cap=3)
    assert 0 < oracle(posterior, log, logged, 3, 0.05) - fixed.value < 1e-9
    assert fixed.delta_spent == pytest.approx({"this cap": 0.05})
    tuned = certify(posterior, log, policies, delta=0.05)
    best = max(oracle(posterior, log, logged, 2**power, 0.05 / 9) for power in range(9))
    assert 0 < best - tuned.value < 1e-9
    assert (tuned.side, tuned.delta, tuned.n) == ("lower", 0.05, ROWS)
    assert tuned.delta_spent == pytest.approx({"this cap": 0.05 / 9, "other caps": 0.4 / 9})


def test_every_form_of_the_policies_gives_one_result(problem, rng, monkeypatch):
    monkeypatch.setattr(_capped, "_BLOCK_CELLS", 1000)
    log, posterior = problem[0], rng.dirichlet(np.ones(SIZE))
    columns = {name: getattr(log, name) for name in ("actions", "propensities")}
    log = Log(**columns, rewards=rng.random(ROWS) * log.rewards, contexts=np.arange(ROWS))
    per_row = rng.dirichlet([1, 1, 1], (SIZE, ROWS))
    logged = per_row[:, np.arange(ROWS), log.actions]
    for policies, chances in [
        (problem[1], problem[1][:, log.actions]),
        (per_row, logged),
        (lambda rows, actions: jnp.asarray(per_row[:, rows, actions]), logged),
    ]:
        value = certify(posterior, log, policies, delta=0.05, cap=4).value
        assert 0 < oracle(posterior, log, chances, 4, 0.05) - value < 1e-6


@pytest.mark.parametrize("optimizer", [None, optax.adam(0.1)])
@pytest.mark.exhaustive
def test_the_best_posterior_is_found(problem, optimizer):
    log, policies = problem
    logged, fit = (
        policies[:, log.actions],
        maximize(*problem, delta=0.05, cap=8, optimizer=optimizer),
    )
    values = np.minimum(logged / log.propensities, 8) @ log.rewards
    gibbs = (special.softmax(rate * values) for rate in np.geomspace(1e-3, 10, 200))
    best = max(oracle(posterior, log, logged, 8, 0.05) for posterior in gibbs)
    assert fit.certificate.value == pytest.approx(best, abs=2e-4)
    assert fit.history.values.max() == pytest.approx(best, abs=2e-4)
    assert fit.certificate == certify(fit.posterior, *problem, delta=0.05, cap=8)


@pytest.mark.exhaustive
@pytest.mark.usefixtures("compiled")
def test_the_certified_value_covers_where_the_best_estimate_does_not(rng):
    """Contexts are noise, so each policy is worth ½, and the best-looking one is only lucky."""
    rules, naive, certified = rng.integers(2, size=(SIZE, 20)), [], []
    for _ in range(100):
        log, contexts = fixed_log(rng, [0.5, 0.5], ROWS), rng.integers(20, size=ROWS)
        chances = rules[:, contexts, None] == np.arange(2)
        certified.append(maximize(log, chances, delta=0.5).certificate.value)
        naive.append((2 * (rules[:, contexts] == log.actions) @ log.rewards).max() / ROWS)
    assert np.mean(np.array(naive) > 0.5) > 0.9
    assert np.mean(np.array(certified) > 0.5) <= 0.5
    assert np.median(certified) > 0.33


@pytest.mark.exhaustive
def test_it_covers_under_a_logger_that_adapts_and_says_if_it_is_no_better(rng):
    policies, slack, notes = rng.dirichlet([1, 1, 1], SIZE), [], set()
    for _ in range(60):
        fit = maximize(contextual_log(rng, ROWS, "adaptive")[0], policies, delta=0.5, cap=4)
        slack.append(fit.posterior.expect(policies @ BY_CONTEXT.mean(0)) - fit.certificate.value)
        notes.add(fit.certificate.note.partition(",")[0])
    assert within_delta(np.array(slack) < 0, 0.5)
    assert np.median(slack) < 0.2
    assert notes == {"That is no better than the logging policy"}
    assert not maximize(fixed_log(rng, MEANS, 5000, LOGGER), policies, delta=0.05).certificate.note


def test_an_impossible_value_is_reported(problem):
    log = Log(actions=[0] * ROWS, rewards=[1] * ROWS, propensities=[0.1] * ROWS, num_arms=3)
    with pytest.raises(ValueError, match="expected at most 1"):
        maximize(log, problem[1], delta=0.05)
    short = Log(actions=[0] * 12, rewards=[1] * 12, propensities=[0.5] * 12, num_arms=2)
    with pytest.warns(UserWarning, match="propensities are probably wrong"):
        certificate = certify([1], short, [[1, 0]], delta=0.05, cap=2)
    assert (certificate.value, "probably wrong" in certificate.note) == (0, True)


def test_a_log_without_rewards_is_vacuous(problem, rng):
    assert maximize(fixed_log(rng, [0, 0, 0], ROWS), problem[1], delta=0.05).certificate.vacuous


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ([0.2, 0.3, 0.5], "policies must be a function or have shape"),
        ([[0.2, 0.3, 0.6]], "the sum of policies"),
        ([[0.5, 0.5]], "covers 2 arms"),
        (lambda contexts, actions: actions, r"must have shape \[policies, rows\]"),
        (lambda contexts, actions: [actions], r"policy 0 has 2.0 in row \d"),
    ],
)
def test_bad_policies_are_refused(policies, message, problem):
    with pytest.raises(ValueError, match=message):
        maximize(problem[0], policies, delta=0.05)
