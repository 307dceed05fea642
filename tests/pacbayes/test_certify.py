import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbounds import Categorical
from jaxbounds import pacbayes as pb
from jaxbounds.concentration import segment_means
from tests import oracles
from tests.optional import pd
from tests.oracles import exact, mp

SETTING = {"n": 1000, "delta": 0.05}


def exact_probs(distribution):
    pairs = zip(np.asarray(distribution.logits), np.asarray(distribution.support), strict=True)
    weights = np.array([mp.exp(exact(logit)) * bool(inside) for logit, inside in pairs])
    return weights / sum(weights)


@pytest.mark.parametrize("side", [1, -1], ids=["upper", "lower"])
@pytest.mark.parametrize(("spread", "n"), [(1e-4, 10**12), (3, 100), (300, 10**9)])
@pytest.mark.exhaustive
def test_the_value_is_sound_and_good_to_float64(side, spread, n, dtype, rng):
    risks, support = rng.random(60), rng.random(60) < 0.8
    posterior, prior = (Categorical(spread * rng.normal(size=60), support) for _ in range(2))
    bound = {1: pb.kl_upper, -1: pb.kl_lower}[side]
    certificate = pb.certify(posterior, risks, prior=prior, n=n, delta=1e-50, bound=bound)

    rho, pi = exact_probs(posterior)[support], exact_probs(prior)[support]
    risk = sum(rho * list(map(exact, risks[support])))
    kl = sum(p * mp.log(p / q) for p, q in zip(rho, pi, strict=True))
    truth = oracles.kl_inverse(risk, oracles.pac_bayes_budget(kl, n, 1e-50), side)
    assert 0 <= side * (certificate.value - truth) < 1e-11
    assert certificate.side == {1: "upper", -1: "lower"}[side]
    assert certificate.terms == pytest.approx({"empirical_risk": float(risk), "kl": float(kl)})
    assert (certificate.n, certificate.delta_spent) == (n, {"bound": 1e-50})
    assert jnp.zeros(1).dtype == dtype


def test_float32_risks_are_rounded_outward():
    assert float(np.float32(0.7)) < 0.7
    wide, narrow = (
        pb.certify([1], np.array([0.7], dtype), n=10**15, delta=0.5).value
        for dtype in (np.float64, np.float32)
    )
    assert wide <= narrow < wide + 2e-7


def test_long_vectors_are_summed_across_blocks(rng):
    risks, (rho, pi) = rng.random(100_001), rng.dirichlet(np.ones(100_001), 2)
    expected = oracles.scipy_pac_bayes_kl(rho @ risks, rho @ np.log(rho / pi), **SETTING)
    assert pb.certify(rho, risks, prior=pi, **SETTING).value == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("container", [list, tuple, np.array, pd.Series])
def test_any_container_will_do(container):
    value = pb.certify(container([1, 0]), container([False, True]), **SETTING).value
    assert value == pytest.approx(oracles.scipy_pac_bayes_kl(0, np.log(2), **SETTING))


def test_mass_outside_the_prior_is_vacuous_and_says_why():
    certificate = pb.certify([1, 1e-60], [0.1, 0.2], prior=[1, 0], **SETTING)
    assert certificate.vacuous
    assert "mass where the prior has none" in str(certificate)


def test_a_certificate_is_clipped_to_its_range():
    certificate = pb.certify([1], [4], n=2, delta=0.05, bound=pb.lambda_upper, range=(-1, 5))
    assert (certificate.value, certificate.range, certificate.vacuous) == (5, (-1, 5), True)


def test_a_range_rescales_the_bound():
    unit = pb.certify([0.5, 0.5], [0.1, 0.3], **SETTING).value
    for options in ({"range": (-5, 5)}, {"bound": functools.partial(pb.kl_upper, range=(-5, 5))}):
        scaled = pb.certify([0.5, 0.5], [-4, -2], **SETTING, **options)
        assert scaled.value == pytest.approx(10 * unit - 5)


def test_split_kl_shares_delta_between_segments():
    bound = functools.partial(pb.split_kl_upper, knots=[-1, 0, 2])
    certificate = pb.certify([0.5, 0.5], [[0.8, 0], [1, 0.2]], bound=bound, **SETTING)
    first, second = (oracles.scipy_pac_bayes_kl(x, 0, 1000, 0.025) for x in (0.9, 0.1))
    assert certificate.value == pytest.approx(-1 + first + 2 * second)
    assert (certificate.method, certificate.range) == ("PAC-Bayes-split-kl", (-1, 2))
    assert list(certificate.delta_spent.values()) == [0.025, 0.025]


def test_a_users_bound_is_marked_and_may_take_a_pytree():
    def bound(risk, *, kl, n, delta):
        return risk["mean"] + jnp.sqrt(risk["square"] * (kl - np.log(delta)) / n)

    risks = {"mean": [2, 4], "square": [5, 17]}
    certificate = pb.certify([0.5, 0.5], risks, bound=bound, **SETTING)
    assert certificate.value == pytest.approx(3 + np.sqrt(11 * np.log(20) / 1000))
    assert certificate.method == "user-supplied, validity unchecked"
    assert not certificate.vacuous


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"risks": [0.1, 1.2]}, r"risks\[1\] is 1.2"),
        ({"risks": [0.1, np.nan], "posterior": [1, 0]}, r"risks\[1\] is nan"),
        ({"risks": []}, "one or more hypotheses"),
        ({"risks": [[0.1, 0.2]] * 2}, r"risks must have shape \[hypotheses\]"),
        ({"risks": [0.1] * 3}, "posterior must be over the 3 hypotheses"),
        ({"posterior": [0.5, 0.6]}, "posterior must be a Categorical or probabilities"),
        ({"prior": [1]}, "prior must be over the 2 hypotheses"),
        ({"n": 10.5}, "n must be a whole number"),
        ({"delta": 0}, "delta must be strictly between 0 and 1"),
        ({"delta": [0.05, 0.1]}, "delta must be a single number"),
        ({"range": (1, 0)}, "range must be"),
        ({"bound": "kl"}, "bound must be a function"),
        ({"bound": functools.partial(pb.kl_upper, delta=0.5)}, "must leave kl, n and delta open"),
        ({"bound": pb.split_kl_upper}, "needs knots"),
        ({"bound": functools.partial(pb.kl_upper, range=(0, 2)), "range": (0, 1)}, "range is"),
        ({"bound": lambda risk, **rest: np.nan}, "bound must return one number"),
    ],
)
def test_arguments_are_checked(changes, message):
    with pytest.raises(ValueError, match=message):
        pb.certify(**{"posterior": [0.5, 0.5], "risks": [0.1, 0.2], **SETTING} | changes)


def test_a_posterior_that_an_optimiser_broke_is_refused():
    broken = jax.tree.map(lambda x: x if x.dtype == bool else x * jnp.nan, Categorical.uniform(2))
    with pytest.raises(ValueError, match=r"posterior\.logits must be finite"):
        pb.certify(broken, [0.1, 0.2], **SETTING)


def test_no_certificate_is_made_under_jit():
    with pytest.raises(ValueError, match="cannot be made under jit"):
        jax.jit(lambda: pb.certify([1], [0.1], **SETTING))()


def test_float32_probabilities_are_taken_as_they_are():
    narrow = np.float32([0.3, 0.7])
    values = [pb.certify(p, [0, 1], **SETTING).value for p in (narrow, narrow.astype(float))]
    assert values[0] == values[1]


@pytest.mark.exhaustive
def test_a_lower_certificate_undoes_the_upward_rounding_of_segment_means(dtype):
    losses = np.repeat([0, 1], [25_000, 75_000])[None]
    risks = segment_means(losses, knots=[0, 1])
    bound = functools.partial(pb.split_kl_lower, knots=[0, 1])
    value = pb.certify([1], risks, bound=bound, n=100_000, delta=0.05).value
    truth = oracles.kl_inverse(0.75, oracles.pac_bayes_budget(0, 100_000, 0.05), -1)
    assert 0 <= truth - value < 1e-5
