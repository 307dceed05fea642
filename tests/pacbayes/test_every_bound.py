"""Posteriors under each built-in bound, against a search over the simplex in SciPy."""

import functools
import re

import numpy as np
import optax
import pytest
from scipy import optimize, special

from jaxbounds import pacbayes as pb

pytestmark = [pytest.mark.exhaustive, pytest.mark.unoptimised]

N, SETTING = 400, {"n": 400, "delta": 0.05}
PRIOR = np.array([0.5, 0.01, 0.29, 0.2])
PLAIN = [
    functools.partial(pb.pinsker_upper, xi=True),
    pb.refined_pinsker_upper,
    pb.quadratic_upper,
    functools.partial(pb.mcallester_upper, form="refined_pinsker"),
    pb.hoeffding_upper,
    pb.catoni_upper,
    functools.partial(pb.monte_carlo_upper, num_draws=5000),
]
BERNSTEIN = [pb.empirical_bernstein_upper, pb.unexpected_bernstein_upper]


def name(bound):
    return getattr(bound, "func", bound).__name__


@pytest.fixture
def losses(rng):
    """The first is steady, and the others are better on average but erratic."""
    erratic = rng.random((3, N)) < [[0.14], [0.17], [0.19]]
    return np.vstack([rng.uniform(0.19, 0.21, N), erratic])


def least(bound, statistics):
    def value(logits):
        weights = special.softmax(logits)
        averages = {key: weights @ x for key, x in statistics.items()}
        kl = max(special.rel_entr(weights, PRIOR).sum(), 0)
        return float(bound(averages if bound in BERNSTEIN else averages["risk"], kl=kl, **SETTING))

    return min(optimize.minimize(value, start, tol=1e-9).fun for start in 3 * np.eye(4))


@pytest.mark.parametrize("bound", PLAIN + BERNSTEIN, ids=name)
@pytest.mark.usefixtures("engine")
def test_minimize_finds_the_least(bound, losses, x64):
    moments = {key: np.asarray(x) for key, x in pb.moments(losses).items()}
    risks = moments if bound in BERNSTEIN else moments["risk"]
    certificate = pb.minimize(risks, prior=PRIOR, bound=bound, **SETTING).certificate
    assert certificate.value == pytest.approx(least(bound, moments), abs=1e-7)
    assert certificate.method.startswith("PAC-Bayes-")
    assert sum(certificate.delta_spent.values()) == pytest.approx(0.05)


def test_descent_agrees_where_the_loss_is_unbounded_below(losses):
    problem = {"risks": pb.moments(losses - 0.3), "bound": pb.unexpected_bernstein_upper, **SETTING}
    descended = pb.minimize(**problem, optimizer=optax.adam(0.1)).certificate
    assert descended.value == pytest.approx(pb.minimize(**problem).certificate.value, abs=1e-5)
    assert descended.range == (-np.inf, 1)
    assert list(descended.terms) == ["empirical_risk", "empirical_second_moment", "kl"]


@pytest.mark.usefixtures("engine")
def test_options_do_not_recompile_the_search(losses, compilations):
    def fit(c):
        bound = functools.partial(pb.catoni_upper, c=c)
        return pb.minimize(losses.mean(1), bound=bound, **SETTING)

    fit(1)
    with compilations() as count:
        posterior = fit(0.05).posterior
    assert count() == 0
    np.testing.assert_allclose(posterior.probs, special.softmax(-0.05 * N * losses.mean(1)), 1e-3)


@pytest.mark.parametrize(
    ("bound", "limits", "keywords"),
    [
        (pb.empirical_bernstein_lower, (0, 2), {"range": (0, 2)}),
        (pb.unexpected_bernstein_lower, (0, 2), {"at_least": -2}),
        (pb.unexpected_bernstein_upper, (0, 2), {"at_most": 2}),
    ],
)
def test_certificates_from_float32_moments_are_sound(bound, limits, keywords, losses, x64):
    x = 2 * losses
    truths = {"risk": x.mean(1), "second_moment": (x**2).mean(1), "variance": x.var(1, ddof=1)}
    truth = bound({k: PRIOR @ v for k, v in truths.items()}, kl=0, **SETTING, **keywords)
    moments = pb.moments(x.astype(np.float32))
    certificate = pb.certify(PRIOR, moments, prior=PRIOR, bound=bound, range=limits, **SETTING)
    assert 0 <= (certificate.value - truth) * (1 if certificate.side == "upper" else -1) < 1e-4


@pytest.mark.parametrize(
    ("bound", "risks", "limits", "message"),
    [
        (pb.empirical_bernstein_upper, [0.1], None, "risks must be a dict with the keys"),
        (pb.catoni_upper, {"risk": [0.1]}, None, "risks must have shape [hypotheses]"),
        (
            pb.empirical_bernstein_upper,
            {"risk": [0.1], "variance": [-1]},
            None,
            "risks['variance'][0] is -1",
        ),
        (pb.unexpected_bernstein_upper, {"risk": [2], "second_moment": [4]}, None, "[-inf, 1.0]"),
        (
            functools.partial(pb.unexpected_bernstein_upper, at_most=1),
            {"risk": [0], "second_moment": [4]},
            (0, 5),
            "the bound has at_most = 1",
        ),
        (functools.partial(pb.catoni_upper, c=-1), [0.1], None, "c must be finite and above 0"),
    ],
)
def test_what_does_not_suit_the_bound_is_refused(bound, risks, limits, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        pb.certify([1], risks, bound=bound, range=limits, **SETTING)


@pytest.mark.parametrize("bound", BERNSTEIN, ids=name)
def test_losses_outside_the_range_are_refused_though_their_moments_fit(bound, losses):
    losses[2, 7] = 1.5
    with pytest.raises(ValueError, match=re.escape("risks['max'][2] is 1.5")):
        pb.certify(PRIOR, pb.moments(losses), bound=bound, **SETTING)
