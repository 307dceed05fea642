"""Each formula against mpmath, and against published values."""

import functools
import math
import re

import jax
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds import selection as s
from tests import cases, oracles
from tests.cases import Case, each, sides
from tests.oracles import mp


def occam(form, risks, log_prior, n, delta, side):
    return oracles.relaxed(form, risks, (mp.log(1 / delta) - log_prior) / n, side)


def soft(risks, posterior, log_prior, **rest):
    weights = posterior / sum(posterior)
    return occam("kl", min(weights @ risks, 1), weights @ log_prior, **rest)


def finite_class(risks, size, **rest):
    return occam("pinsker", risks, -mp.log(size), **rest)


def tree_log_prior(depth, num_tests, decay="geometric"):
    share = 2 ** -(depth + 1) if decay == "geometric" else 1 / ((depth + 1) * (depth + 2))
    return mp.log(share) - 2**depth * mp.log(2) - (2**depth - 1) * mp.log(num_tests)


def log_growth(n, vc_dim, growth="polynomial"):
    if growth == "polynomial":
        return mp.log(n**vc_dim + 1)
    d = min(vc_dim, n)
    return d and d * mp.log(mp.e * n / d)


def log_sauer(n, d):
    if n < 1000:
        return mp.log(sum(math.comb(n, i) for i in range(d + 1)))
    if 2 * d > n:
        rest = mp.exp(log_sauer(n, n - d - 1)) if d < n else 0
        return mp.log(mp.mpf(2) ** n - rest)
    top = mp.loggamma(n + 1) - mp.loggamma(d + 1) - mp.loggamma(n - d + 1)
    steps = np.arange(min(d, 10**5))
    return top + mp.log1p(np.cumprod((d - steps) / (n - d + 1 + steps)).sum())


def vc(risk, vc_dim, n, delta, side):
    return risk + side * mp.sqrt(8 * (mp.log(2 / delta) + log_growth(2 * n, vc_dim)) / n)


def margin(margin_risk, weight_norm, radius, n, delta, form="rademacher", shell=mp.ceil):
    i = max(1, shell((radius * weight_norm) ** 2))
    share = delta / (i * (i + 1))
    if form == "vc":
        return vc(margin_risk, i + 1, n, share, 1)
    return margin_risk + (4 * mp.sqrt(i) + 2) / mp.sqrt(n) + mp.sqrt(mp.log(1 / share) / (2 * n))


PRIOR = {"log_prior": lambda draw: -3 - draw.kl}
SOFT = {
    "risks": lambda draw: draw.samples,
    "posterior": lambda draw: draw.counts / draw.counts.sum(1, keepdims=True),
    "log_prior": lambda draw: -4 - draw.decades(-1, 2, shape=draw.counts.shape),
}
DIMENSION = {"vc_dim": lambda draw: np.round(draw.decades(0, 6, tame=(0, 1))) * draw.edges(0)}
UNIT_RISK = {"risk": lambda draw: draw.p}
TREE = {
    "depth": lambda draw: np.round(draw.p * (30 if draw.wild else 8)),
    "num_tests": lambda draw: np.maximum(draw.n * draw.edges(1, 0), 1),
}
MARGIN = {
    "margin_risk": lambda draw: draw.p,
    "weight_norm": lambda draw: draw.decades(-2, 6) * draw.edges(0),
    "radius": lambda draw: draw.width,
}
CASES = [
    *sides(s, "occam_kl", functools.partial(occam, "kl"), "risks", draws=PRIOR, epsilons=128),
    *sides(s, "occam_hoeffding", functools.partial(occam, "pinsker"), "risks", draws=PRIOR),
    *sides(
        s,
        "occam_fast_rate",
        functools.partial(occam, "refined"),
        "risks",
        draws=PRIOR,
    ),
    *sides(s, "occam_soft", soft, "risks", draws=SOFT, epsilons=256),
    *sides(
        s, "finite_class", finite_class, "risks", draws={"size": lambda draw: draw.decades(0, 300)}
    ),
    Case(s.tree_log_prior, tree_log_prior, -1, TREE),
    Case(s.tree_log_prior, tree_log_prior, -1, TREE, {"decay": "polynomial"}),
    Case(s.log_growth_upper, log_growth, 1, DIMENSION, {"growth": "exponential"}),
    *sides(s, "vc", vc, draws=DIMENSION | UNIT_RISK),
    Case(s.margin_upper, margin, 1, MARGIN, stepped=("weight_norm", "radius")),
    Case(s.margin_upper, margin, 1, MARGIN, {"form": "vc"}, stepped=("weight_norm", "radius")),
]


@each(CASES)
def test_in_float32(case, rng):
    cases.check_float32(case, rng)


@each(CASES)
@pytest.mark.exhaustive
def test_in_float64_with_derivatives(case, x64, rng):
    cases.check_float64(case, rng)


@pytest.mark.exhaustive
def test_reference_values(dtype):
    tree = {"log_prior": s.tree_log_prior(12), "n": 10**5, "delta": 0.01}
    rare = {"log_prior": np.log(1e-30), "n": 5000, "delta": 0.01}
    weights = {"posterior": jb.Categorical.from_probs([0.6, 0.3, 0.1]), "n": 1000, "delta": 0.05}
    svm = {"weight_norm": 10, "radius": 1, "n": 10**5, "delta": 0.01}
    values, expected = zip(
        (s.occam_hoeffding_upper(0.02, **tree), 0.13943087823311867),
        (s.occam_kl_upper(0, **rare), 0.014628493141381515),
        (s.occam_fast_rate_upper(0, **rare), 0.029473089190323785),
        (
            s.occam_soft_upper([0.1, 0.12, 0.3], log_prior=np.log([0.5, 0.25, 0.125]), **weights),
            0.15779319834646433,
        ),
        (s.vc_upper(0.01, vc_dim=101, n=10**5, delta=0.01, growth="sauer"), 0.27377754409957356),
        (s.margin_upper(0.01, **svm), 0.15112994488583475),
        (s.margin_upper(0.01, **svm, form="vc"), 0.3258901005435814),
        strict=True,
    )
    np.testing.assert_allclose(values, expected, rtol=64 * np.finfo(dtype).eps)


def test_sauers_sum_at_every_size(dtype):
    pairs = [(n, d) for n in (1, 2, 3, 10, 41, 200) for d in range(n + 2)]
    pairs += [(200_000, 101), (10**12, 10**6), (10**12, 1), (2 * 10**6 + 2, 10**6)]
    n, d = np.array(pairs).T
    values = np.asarray(s.log_growth_upper(n=n, vc_dim=d, growth="sauer"))
    for value, pair in zip(values, pairs, strict=True):
        oracles.assert_outward(value, log_sauer(*pair), 1, 16, scale=log_sauer(*pair) + 4)


def test_sauers_sum_has_gradients():
    def growth(n, d):
        return s.log_growth_upper(n=n, vc_dim=d, growth="sauer")

    n, d = np.array([(1000.0, 10), (1, 0), (9, 4), (9, 8), (9, 20)]).T
    per_n, per_d = jax.jit(jax.vmap(jax.grad(growth, (0, 1))))(n, d)
    assert float(per_n[0]) == pytest.approx(10 / 995.5, rel=1e-2)
    assert float(per_d[0]) == pytest.approx(np.log(990.5 / 10.5), rel=1e-2)
    assert np.isfinite([per_n, per_d]).all()


def test_a_round_margin_is_not_pushed_into_the_next_shell(dtype):
    dimensions = s.fat_shattering_upper([0.1, 0.3, 0.099, 1, 5], radius=[1, 0.9, 1, 0, 1])
    assert dimensions.tolist() == [101, 10, 104, 1, 2]


def test_the_margin_bound_can_be_descended_in_the_norm():
    def bound(norm):
        return s.margin_upper(0, weight_norm=norm, radius=1, n=10**5, delta=0.01)

    assert float(jax.grad(bound)(30.0)) == pytest.approx(float(bound(31.0) - bound(29.0)) / 2, 1e-3)


def test_the_priors_of_all_trees_sum_to_at_most_one(x64):
    depths = np.arange(12)
    for decay in ("geometric", "polynomial"):
        log_counts = 2.0**depths * np.log(2) + (2.0**depths - 1) * np.log(7)
        total = np.exp(log_counts + s.tree_log_prior(depths, num_tests=7, decay=decay)).sum()
        assert 0.9 < total <= 1


def test_what_overflows_is_vacuous():
    log_prior = s.tree_log_prior(200)
    assert s.occam_kl_upper(0.1, log_prior=log_prior, n=10**12, delta=0.05) == 1


def test_a_hypothesis_without_weight_costs_nothing_in_a_soft_selection():
    setting = {"log_prior": [-1, -np.inf], "n": 100, "delta": 0.05}
    bounds = s.occam_soft_upper([0.1, 0.9], posterior=[[1, 0], [0.9, 0.1]], **setting)
    np.testing.assert_allclose(bounds, [s.occam_kl_upper([0.1, 0.9], **setting)[0], 1], rtol=1e-5)


def test_a_prior_slightly_over_one_is_paid_for(x64):
    bounds = [
        s.occam_hoeffding_upper(0, log_prior=np.log([mass / 2] * 2), n=1, delta=0.5)
        for mass in (1, 1.0009)
    ]
    np.testing.assert_allclose(*bounds, rtol=1e-14)


SETTING = {"n": 100, "delta": 0.05}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: s.occam_kl_upper(0, log_prior=0.5, **SETTING), "log_prior must be at most 0"),
        (
            lambda: s.occam_kl_upper(0, log_prior=[0, 0], **SETTING),
            "exp of log_prior must be at most 1, but is 2",
        ),
        (
            lambda: s.occam_soft_upper([0, 0], posterior=[1, 1], log_prior=[-1, -1], **SETTING),
            "the sum of posterior",
        ),
        (lambda: s.finite_class_upper(0, size=0, **SETTING), "size must be finite and at least 1"),
        (lambda: s.tree_log_prior(1.5), "depth must be a whole number"),
        (lambda: s.vc_upper(0, vc_dim=-1, **SETTING), "vc_dim must be finite and at least 0"),
        (lambda: s.vc_upper(0, vc_dim=1, growth="fast", **SETTING), "growth must be"),
        (lambda: s.fat_shattering_upper(0, radius=1), "margin must be finite and above 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call()
