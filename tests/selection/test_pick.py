import re
from functools import partial

import jax
import numpy as np
import pytest

from jaxbounds.selection import advise, certify, draw_from_best, select_then_test
from tests.oracles import clopper_pearson, within_delta

pytestmark = pytest.mark.unoptimised

KEY = jax.random.key(0)


def test_the_test_takes_all_of_delta_on_the_other_examples():
    errors = np.array([[1], [0], [1]]) * np.ones(100)
    pick = select_then_test(KEY, errors, delta=0.05, share=0.3, names=list("abc"))
    assert (pick.best, pick.name, pick.certificate.n) == (1, "b", 70)
    assert pick.certificate.value == pytest.approx(1 - 0.05 ** (1 / 70))
    scores = select_then_test(KEY, 1 - errors, delta=0.05, share=0.3, side="lower")
    assert scores.certificate.value == pytest.approx(0.05 ** (1 / 70))
    assert select_then_test(KEY, errors[1], delta=0.05).certificate.n == 100


def test_a_group_is_never_on_both_sides():
    groups = np.arange(100) % 20
    pick = select_then_test(KEY, np.zeros((2, 100)), delta=0.05, share=0.25, groups=groups)
    assert pick.certificate.n == 15
    assert "of 75 examples in all" in str(pick)


def test_a_draw_is_among_the_best_and_pays_for_their_share():
    errors = np.arange(100) < np.arange(20, 0, -1)[:, None]
    picks = [draw_from_best(key, errors, k=4, delta=0.05) for key in jax.random.split(KEY, 30)]
    assert {pick.best for pick in picks} == {16, 17, 18, 19}
    for pick in picks:
        assert pick.certificate.value == pytest.approx(clopper_pearson(errors[pick.best], 0.01))
        assert pick.certificate.delta == 0.05


@pytest.mark.parametrize(
    "pick",
    [select_then_test, partial(draw_from_best, k=1), partial(draw_from_best, k=200)],
    ids=["split", "best", "draw"],
)
@pytest.mark.exhaustive
def test_coverage_among_thousands_of_coins(pick, rng):
    def fails(key):
        return pick(key, rng.random((2000, 100)) < 0.5, delta=0.4).certificate.value < 0.5

    failures = list(map(fails, jax.random.split(KEY, 400)))
    assert within_delta(failures, 0.4)
    assert np.mean(failures) > 0.1


@pytest.mark.parametrize(("size", "trials"), [(3, 400), (2000, 20)])
@pytest.mark.exhaustive
def test_the_advice_is_right_for_models_that_mostly_err_together(size, trials, rng):
    found = {"certify": 0, "select_then_test": 0}
    for key in jax.random.split(KEY, trials):
        ease = np.where(rng.random(500) < 0.8, rng.random(500), rng.random((size, 500)))
        errors = ease < rng.uniform(0.2, 0.25, (size, 1))
        found["certify"] += certify(errors, delta=0.05, differences=False).certificate.value
        found["select_then_test"] += select_then_test(key, errors, delta=0.05).certificate.value
    assert advise(size, n=500, delta=0.05) == min(found, key=found.get)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(select_then_test, 0, np.eye(2)), "key must"),
        (partial(select_then_test, KEY, np.eye(2), share=1), "share must"),
        (partial(select_then_test, KEY, [[0], [1]]), "two or more examples"),
        (partial(draw_from_best, KEY, np.eye(2), k=3), "k must"),
        (partial(advise, 0, n=10), "num_models must"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call(delta=0.05)
