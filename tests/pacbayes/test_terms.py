import functools

import jax
import numpy as np
import pytest
from scipy import stats

from jaxbounds import pacbayes as pb
from tests import oracles
from tests.oracles import exact, scipy_kl_upper, scipy_pac_bayes_kl

SETTING = {"kl": 5, "n": 1000, "delta": 0.05}


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("given", [np.float32, np.float64])
def test_the_value_is_just_outside_the_oracle(side, given, dtype, rng):
    bound = {1: pb.kl_upper, -1: pb.kl_lower}[side]
    for risk, kl, n in zip(
        rng.random(8), 10 ** rng.uniform(-3, 2, 8), 10 ** np.arange(3, 11), strict=True
    ):
        found = pb.certify_terms(given(risk), kl=given(kl), n=n, delta=1e-50, bound=bound)
        truth = oracles.kl_inverse(
            exact(risk), oracles.pac_bayes_budget(exact(kl), int(n), 1e-50), side
        )
        assert 0 <= side * (found.value - truth) < 64 * np.finfo(given).eps
        assert found.terms == {"empirical_risk": given(risk), "kl": given(kl)}


@pytest.mark.parametrize("range", [(0, 1), (-2, 6)])
def test_draws_take_a_quarter_of_delta(range):
    low, width = range[0], range[1] - range[0]
    found = pb.certify_terms(low + 0.1 * width, **SETTING, num_draws=400, range=range)
    risk = scipy_kl_upper(0.1, np.log(80) / 400)
    assert found.value == pytest.approx(low + width * scipy_pac_bayes_kl(risk, 5, 1000, 0.0375))
    assert found.delta_spent == pytest.approx({"bound": 0.0375, "draws": 0.0125})
    assert (found.delta, found.terms["num_draws"]) == (0.05, 400)
    assert found.method == "PAC-Bayes-kl with Monte Carlo"


def test_draws_are_paid_for_once_on_either_side_and_by_any_bound(x64):
    certify = functools.partial(pb.certify_terms, 0.1, **SETTING, num_draws=400)
    assert certify(bound=pb.monte_carlo_upper).value == pytest.approx(certify().value)
    boasting = functools.partial(pb.monte_carlo_upper, num_draws=10**9)
    assert certify(bound=boasting).value == pytest.approx(certify().value)
    lower = pb.monte_carlo_lower(0.1, **SETTING, num_draws=400)
    assert certify(bound=pb.kl_lower).value == pytest.approx(float(lower))
    own = certify(bound=lambda risk, *, kl, n, delta: risk + delta)
    assert own.value == pytest.approx(scipy_kl_upper(0.1, np.log(80) / 400) + 0.0375)


def test_coverage_on_noise_with_the_choice_and_the_draws_inside_the_trial(rng):
    """The posterior is uniform on the luckiest 4 of 2,000 fair coins, and is drawn from."""
    n, size, delta = 50, 2000, 0.3
    best = np.sort(rng.binomial(n, 0.5, (200, size)))[:, :4] / n
    estimates = np.take_along_axis(best, rng.integers(4, size=(200, 10**4)), 1).mean(1)

    def failures(kl):
        found = (pb.certify_terms(x, kl=kl, n=n, delta=delta, num_draws=10**4) for x in estimates)
        return sum(certificate.value < 0.5 for certificate in found)

    assert stats.binomtest(failures(np.log(size / 4)), 200).proportion_ci(0.999).high < delta
    assert failures(0) > 200 * delta


def test_other_statistics_give_what_certify_gives():
    split_kl = functools.partial(pb.split_kl_upper, knots=[-1, 0, 2])
    for risk, bound in (
        (np.array([0.9, 0.1]), split_kl),
        ({"risk": 0.3, "variance": 0.01}, pb.empirical_bernstein_lower),
    ):
        found = pb.certify_terms(risk, kl=0, n=1000, delta=0.05, bound=bound)
        risks = jax.tree.map(lambda x: np.array([x]), risk)
        expected = pb.certify([1], risks, n=1000, delta=0.05, bound=bound)
        assert found.value == pytest.approx(expected.value, abs=1e-10)
        assert (found.terms, found.delta_spent) == (expected.terms, expected.delta_spent)


def test_an_infinite_kl_is_vacuous_and_says_why():
    found = pb.certify_terms(0.1, **SETTING | {"kl": np.inf})
    assert (found.vacuous, found.note) == (True, "The posterior has mass where the prior has none.")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"risk": 1.5}, r"risk must be within range \[0.0, 1.0\], but is 1.5"),
        ({"risk": np.nan}, "but is nan"),
        ({"risk": [0.1, 0.2]}, r"risk must have shape \[\]"),
        ({"kl": -0.1}, "kl must be at least 0"),
        ({"kl": np.nan}, "kl must be at least 0"),
        ({"kl": [1, 2]}, "kl must be a single number"),
        ({"n": 0}, "n must be a whole number"),
        ({"delta": 1}, "delta must be strictly between"),
        ({"num_draws": 0.5}, "num_draws must be a whole number"),
        ({"bound": pb.monte_carlo_upper}, "bound needs num_draws"),
        (
            {"risk": {"a": 0.1}, "bound": lambda risk, **rest: 1, "num_draws": 9},
            "num_draws needs a bound that takes a mean loss",
        ),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        pb.certify_terms(**{"risk": 0.1, **SETTING} | changes)


def test_it_cannot_be_traced():
    with pytest.raises(ValueError, match="cannot be made under jit"):
        jax.jit(lambda risk: pb.certify_terms(risk, **SETTING))(0.1)
