import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbounds.offline import Log, improvement, learn, smoothed_lower
from tests import cases
from tests.offline.logs import MEANS, contextual_log
from tests.oracles import mp, within_delta

pytestmark = pytest.mark.unoptimised

KEY = jax.random.key(0)


def smoothed(weighted_rewards, rate, delta, counts):
    gains = [mp.log1p(rate * x) for x in weighted_rewards]
    return (mp.fdot(gains, counts) + mp.log(delta)) / (rate * sum(counts))


DRAWS = {
    "weighted_rewards": lambda draw: draw.unit_samples * draw.decades(-2, 6)[:, None],
    "rate": lambda draw: draw.decades(-5, 1),
    "counts": None,
}
CASES = [cases.Case(smoothed_lower, smoothed, -1, DRAWS)]


@cases.each(CASES)
def test_the_smoothed_bound_is_its_formula_rounded_down(case, rng, dtype):
    (cases.check_float32 if dtype == np.float32 else cases.check_float64)(case, rng)


def test_the_smoothed_bound_covers_exactly_under_a_logger_that_adapts():
    """The logger plays the target's arm less often after each of its wins."""
    wins = np.array(list(itertools.product([0, 1], repeat=12)))
    propensities = 0.8 / (1 + wins.cumsum(1) - wins)
    chances = np.where(wins, 0.5 * propensities, 1 - 0.5 * propensities).prod(1)
    bounds = smoothed_lower(wins / propensities, rate=0.5, delta=0.4)
    assert 0.01 < chances @ (bounds > 0.5) <= 0.4


def with_contexts(log, contexts, rewards=None):
    columns = {"actions": log.actions, "propensities": log.propensities}
    return Log(**columns, rewards=log.rewards if rewards is None else rewards, contexts=contexts)


def test_a_learnt_policy_is_certified_on_the_last_rows_alone(rng):
    log, logger_value = contextual_log(rng, 2000, "adaptive")
    log = with_contexts(log, 5e4 + 1e3 * log.contexts[:, None])
    learnt = learn(KEY, log, delta=0.05, num_steps=100)
    value = (learnt.probs([[5e4], [5.1e4]]) * MEANS).sum(1).mean()
    assert 0.05 < learnt.certificate.value < value - logger_value
    assert value > 0.84
    assert learnt.certificate.quantity.endswith("policy on the last 600 rows")
    assert learnt.history.values[-1] > learnt.history.values[0] + 0.2

    last = Log(**{x: getattr(log, x)[1400:] for x in ("actions", "rewards", "propensities")})
    by_hand = improvement(last, learnt.probs(log.contexts[1400:]), delta=0.05)
    assert (learnt.certificate.value, learnt.certificate.n) == (by_hand.value, 600)
    spoilt = with_contexts(log, log.contexts, np.append(log.rewards[:1400], 1 - last.rewards))
    again = learn(KEY, spoilt, delta=0.05, num_steps=100)
    jax.tree.map(np.testing.assert_array_equal, again.params, learnt.params)
    assert again.certificate.note.startswith("Do not ship")


def table(params, context):
    return params[context]


@pytest.mark.parametrize(("logging", "quantity"), [("adaptive", "gain"), ("iid", "value")])
@pytest.mark.exhaustive
def test_on_noise_the_certificate_holds_where_the_training_rows_mislead(logging, quantity, rng):
    options = {"policy": table, "params": jnp.zeros((30, 3)), "num_steps": 150, "holdout": 0.5}
    options |= {"logging": logging, "quantity": quantity, "delta": 0.4}
    truth, failures, trained = 0.5 * (quantity == "value"), [], []
    for _ in range(25):
        log = with_contexts(
            contextual_log(rng, 200, logging)[0], rng.integers(30, size=200), rng.random(200) < 0.5
        )
        learnt = learn(KEY, log, rate=0.1, **options)
        failures.append(learnt.certificate.value > truth)
        trained.append(learnt.history.values[-1])
    assert np.median(trained) > 0.6
    assert within_delta(failures, 0.4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": table}, "give both of a function policy= and its params="),
        ({"policy": lambda p, x: p, "params": np.zeros(3)}, "logits for the 2 arms"),
        ({"policy": lambda p, x: p, "params": np.array([0, np.nan])}, "the policy's logits"),
        ({"holdout": 0.01}, "must leave both parts some of the 4 rows"),
        ({"rate": 0}, "rate must be"),
        ({"quantity": "regret"}, "quantity must be"),
        ({"contexts": [0, 1, np.nan, 1]}, "row 2 has nan"),
    ],
)
def test_bad_requests_are_refused(options, message):
    options, columns = dict(options), {"rewards": [1, 0, 0, 1], "propensities": [0.5] * 4}
    log = Log(actions=[0, 1, 0, 1], **columns, contexts=options.pop("contexts", None))
    with pytest.raises(ValueError, match=message):
        learn(KEY, log, delta=0.05, **options)
