"""The relaxed, tuned and Bernstein bounds against mpmath, and against published values."""

import functools
import math
import re

import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds import pacbayes as pb
from jaxbounds.extend import Bound
from tests import cases, oracles
from tests.cases import SIZE, Case, each, ranged, sides
from tests.oracles import exact, mp

SETTING = {"kl": 5, "n": 1000, "delta": 0.05}


def relaxed(form, risk, kl, n, delta, side):
    return oracles.relaxed(form, risk, oracles.pac_bayes_budget(kl, n, delta), side)


def mcallester(risk, kl, n, delta, side, form="pinsker"):
    return oracles.relaxed(form, risk, (kl + mp.log((n + 1) / delta)) / n, side)


def default_grid(largest, n, delta):
    grid = [mp.mpf(largest)]
    while grid[-1] > mp.sqrt(8 * mp.log(1 / delta) / n):
        grid.append(grid[-1] / 1.5)
    return grid


def hoeffding(risk, kl, n, delta, side, lam=None):
    lam = default_grid(4, n, delta) if lam is None else lam
    return risk + side * min(x / 8 + (kl + mp.log(len(lam) / delta)) / (x * n) for x in lam)


def catoni(risk, kl, n, delta, side, c=None):
    if side < 0:
        return 1 - catoni(1 - risk, kl, n, delta, 1, c)
    c = default_grid(8, n, delta) if c is None else c
    budget = (kl + mp.log(len(c) / delta)) / n
    return min((1 - mp.exp(-x * risk - budget)) / (1 - mp.exp(-x)) for x in c)


def empirical_bernstein(risk, variance, kl, n, delta, side):
    level, c = mp.log(2 / delta), exact(1.15)
    first = max(1, mp.ceil(mp.log(mp.sqrt((mp.e - 2) * n / (4 * level)), c)) + 1)
    second = max(1, mp.ceil(mp.log(mp.sqrt((n - 1) / level + 1) / 2 + 0.5, c)))
    a, b = kl + mp.log(2 * first / delta), kl + mp.log(2 * second / delta)
    v = min(0.25, variance + (1 + c) * mp.sqrt(variance * b / (2 * (n - 1))) + 2 * c * b / (n - 1))
    small = a <= (mp.e - 2) * v * n
    return risk + side * ((1 + c) * mp.sqrt((mp.e - 2) * v * a / n) if small else 2 * a / n)


def unexpected_bernstein(risk, second_moment, kl, n, delta, side, lam=None, **limit):
    (b,) = map(abs, limit.values())
    return risk + side * oracles.unexpected_radius(second_moment, b, kl, n, delta, lam)


def monte_carlo(estimate, kl, n, num_draws, delta, side):
    risk = oracles.kl_inverse(estimate, mp.log(4 / delta) / num_draws, side)
    return relaxed("kl", risk, kl, n, 0.75 * delta, side)


def change_of_measure(values, kl, side, prior=None):
    weights = np.ones(len(values)) if prior is None else prior
    return side * (kl + mp.log(weights @ [mp.exp(side * x) for x in values] / sum(weights)))


class Unpacked:
    """The Bernstein bounds, with each moment as an argument of its own."""

    def empirical_upper(risk, variance, kl, n, delta, range):
        moments = {"risk": risk, "variance": variance}
        return pb.empirical_bernstein_upper(moments, kl=kl, n=n, delta=delta, range=range)

    def empirical_lower(risk, variance, kl, n, delta, range):
        moments = {"risk": risk, "variance": variance}
        return pb.empirical_bernstein_lower(moments, kl=kl, n=n, delta=delta, range=range)

    def unexpected_upper(risk, second_moment, kl, n, delta, at_most):
        moments = {"risk": risk, "second_moment": second_moment}
        return pb.unexpected_bernstein_upper(moments, kl=kl, n=n, delta=delta, at_most=at_most)

    def unexpected_lower(risk, second_moment, kl, n, delta, at_least, lam):
        moments, setting = {"risk": risk, "second_moment": second_moment}, {"n": n, "delta": delta}
        return pb.unexpected_bernstein_lower(moments, kl=kl, at_least=at_least, lam=lam, **setting)


def grid(draw):
    return draw.decades(-4, -0.4, shape=(SIZE, 3))


SIGNED = {
    "risk": lambda draw: draw.p - 0.5,
    "second_moment": lambda draw: draw.q + (draw.p - 0.5) ** 2,
}
VALUES = {"values": lambda draw: 100 * draw.samples}
PRIOR = {"prior": lambda draw: draw.counts / draw.counts.sum(1, keepdims=True)}
CASES = [
    *sides(pb, "pinsker", functools.partial(relaxed, "pinsker"), "risk"),
    *sides(pb, "refined_pinsker", functools.partial(relaxed, "refined"), "risk"),
    Case(pb.quadratic_upper, ranged(functools.partial(relaxed, "quadratic", side=1), "risk"), 1),
    *sides(pb, "mcallester", mcallester, "risk"),
    sides(pb, "mcallester", mcallester, "risk", options={"form": "kl"}, epsilons=128)[0],
    sides(pb, "mcallester", mcallester, "risk", options={"form": "refined_pinsker"})[1],
    sides(pb, "hoeffding", hoeffding, "risk")[0],
    sides(pb, "hoeffding", hoeffding, "risk", draws={"lam": grid})[1],
    sides(pb, "catoni", catoni, "risk")[0],
    sides(pb, "catoni", catoni, "risk", draws={"c": grid})[1],
    *sides(Unpacked, "empirical", empirical_bernstein, "risk"),
    sides(
        Unpacked,
        "unexpected",
        unexpected_bernstein,
        draws=SIGNED | {"at_most": lambda draw: 0.5 + draw.q},
    )[0],
    sides(
        Unpacked,
        "unexpected",
        unexpected_bernstein,
        draws=SIGNED | {"at_least": lambda draw: -0.5 - draw.q, "lam": grid},
    )[1],
    *sides(
        pb,
        "monte_carlo",
        monte_carlo,
        "estimate",
        draws={"num_draws": lambda draw: draw.n[::-1]},
        epsilons=256,
    ),
    sides(pb, "change_of_measure", change_of_measure, draws=VALUES, epsilons=128)[0],
    sides(pb, "change_of_measure", change_of_measure, draws=VALUES | PRIOR, epsilons=256)[1],
    Case(
        pb.markov_upper,
        lambda log_moment, kl, delta: log_moment + kl - mp.log(delta),
        1,
        {"log_moment": lambda draw: draw.mean},
    ),
]


@each(CASES)
def test_in_float32(case, rng):
    cases.check_float32(case, rng)


@each([case for case in CASES if isinstance(case.function, Bound)])
def test_on_numpy(case, rng):
    cases.check_numpy(case, rng)


@each(CASES)
@pytest.mark.exhaustive
def test_in_float64_with_derivatives(case, x64, rng):
    cases.check_float64(case, rng)


@pytest.mark.exhaustive
def test_reference_values(x64):
    excess = {"risk": -0.01, "second_moment": 0.05}, {"kl": 20, "n": 30000, "delta": 0.025}
    draws = {"kl": 3000, "n": 60000, "num_draws": 10000, "delta": 0.035, "draws_share": 2 / 7}
    variances = {"risk": [0.3, 0.3, 0.1], "variance": [0.01, 0.24, 0]}
    sizes = {"kl": [5, 5, 30], "n": [1000, 10000, 100], "delta": 0.05}
    for value, expected in [
        (pb.mcallester_upper(0.1, **SETTING), 0.18632637792954485),
        (pb.hoeffding_upper(0.1, **SETTING, lam=0.25), 0.16323292909421597),
        (pb.catoni_upper(0.1, **SETTING, c=0.4), 0.1421443573867143),
        (pb.unexpected_bernstein_upper(excess[0], **excess[1]), 0.00020739409603358027),
        (pb.unexpected_bernstein_upper(excess[0], **excess[1], simple=True), 0.003044837046224531),
        (
            pb.empirical_bernstein_upper(variances, **sizes),
            [0.3446445787009577, 0.3313852183482996, 0.812695792063385],
        ),
        (pb.monte_carlo_upper(0.02, **draws), 0.10718180384297318),
    ]:
        np.testing.assert_allclose(value, expected, rtol=1e-12)


@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_xi_replaces_the_root(x64):
    saving = float(mp.log(2 * mp.sqrt(1000) / oracles.xi(1000)))
    split = functools.partial(pb.split_kl_lower, knots=[0, 1])
    for bound in (pb.kl_upper, pb.lambda_lower, pb.pinsker_upper, split):
        expected = bound([0.1], **SETTING | {"kl": 5 - saving})
        np.testing.assert_allclose(bound([0.1], **SETTING, xi=True), expected, rtol=1e-13)
    upper = jb.concentration.kl_interval(0.1, n=1000, delta=0.05, form="xi")[1]
    np.testing.assert_allclose(upper, pb.kl_upper([0.1], **SETTING | {"kl": 0}, xi=True)[0], 1e-13)


def test_a_fine_catoni_grid_is_kl_after_paying_for_its_size(x64):
    value = pb.catoni_upper(0.1, **SETTING, c=np.geomspace(0.1, 2, 5000))
    expected = oracles.scipy_kl_upper(0.1, (5 + np.log(5000 / 0.05)) / 1000)
    assert 0 <= value - expected < 1e-8


def test_catoni_wins_at_a_small_kl_and_loses_at_a_large_one():
    setting = {"kl": [1, 3000], "n": 60000, "delta": 0.05}
    gains = pb.kl_upper(0.1, **setting) - pb.catoni_upper(0.1, **setting)
    assert gains[0] > 0 > gains[1]


def test_the_change_of_measure_is_exact_at_the_gibbs_posterior(x64):
    values, prior = np.array([0.3, -2, 900, 1]), jb.Categorical.from_probs([0.2, 0.3, 0, 0.5])
    posterior = pb.gibbs_posterior(-values, beta=1, prior=prior)
    bound = pb.change_of_measure_upper(values, kl=posterior.kl(prior), prior=prior)
    assert 0 <= bound - posterior.expect(values) < 1e-13


@pytest.mark.exhaustive
def test_moments_are_rounded_up(dtype, rng):
    losses = np.array([rng.uniform(-3, 1, 101), np.ones(101), np.zeros(101), 100 + rng.random(101)])
    moments = pb.moments(losses)
    assert moments["risk"][1:3].tolist() == [1, 0]
    for i, row in enumerate(np.vectorize(exact)(losses)):
        mean, scale = sum(row) / 101, max(abs(row))
        truths = {
            "risk": mean,
            "second_moment": row @ row / 101,
            "variance": sum((row - mean) ** 2) / 100,
        }
        for name, truth in truths.items():
            oracles.assert_outward(np.asarray(moments[name])[i], truth, 1, 64, max(scale, truth))


def test_an_infinite_kl_is_vacuous():
    moments, setting = (
        {"risk": 0.3, "variance": 0, "second_moment": 0.1},
        SETTING | {"kl": math.inf},
    )
    assert pb.empirical_bernstein_upper(moments, **setting) == math.inf
    assert pb.unexpected_bernstein_upper(moments, **setting) == math.inf
    assert pb.refined_pinsker_upper(0, **setting) == math.inf
    assert pb.hoeffding_lower(0.3, **setting) == -math.inf
    assert pb.catoni_upper(0.3, **setting) >= 1


MOMENTS = {"risk": 0.1, "second_moment": 0.1, "variance": 0.1}


@pytest.mark.parametrize(
    ("bound", "first", "changes", "message"),
    [
        (
            pb.mcallester_upper,
            0.1,
            {"form": "x"},
            "form must be 'pinsker', 'refined_pinsker' or 'kl'",
        ),
        (pb.kl_upper, 0.1, {"xi": 40.3}, "xi must be True or False"),
        (pb.hoeffding_upper, 0.1, {"lam": [1, 0]}, "lam[1] is 0"),
        (pb.catoni_upper, 0.1, {"c": []}, "c must have 1 or more entries"),
        (pb.monte_carlo_upper, 0.1, {"num_draws": 9, "draws_share": 1}, "draws_share must be"),
        (pb.empirical_bernstein_upper, 0.1, {}, "keys 'risk' and 'variance'"),
        (
            pb.empirical_bernstein_upper,
            MOMENTS | {"variance": 0.26},
            {},
            "variance must be possible",
        ),
        (pb.unexpected_bernstein_upper, MOMENTS | {"risk": 0.5}, {}, "at least risk²"),
        (pb.empirical_bernstein_upper, MOMENTS, {"n": 1}, "n must be finite and at least 2"),
        (pb.empirical_bernstein_upper, MOMENTS, {"c1": 1}, "c1 must be finite and above 1"),
        (pb.unexpected_bernstein_upper, {"risk": 0, "variance": 0}, {}, "and 'second_moment'"),
        (pb.unexpected_bernstein_upper, MOMENTS, {"at_most": 0.05}, "risk must be no more than"),
        (pb.unexpected_bernstein_upper, MOMENTS, {"lam": 1}, "between 0 and 1/at_most"),
        (
            pb.unexpected_bernstein_lower,
            MOMENTS,
            {"at_least": 0},
            "at_least must be finite and below 0",
        ),
    ],
)
def test_bad_input_is_named(bound, first, changes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        bound(first, **SETTING | changes)
