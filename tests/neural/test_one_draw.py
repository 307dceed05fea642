import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbounds as jb
from jaxbounds.neural import certify_draw
from tests.neural.problems import KEY, LINEAR, QUICK, sign_of_first_feature
from tests.oracles import scipy_kl_upper, within_delta

pytestmark = pytest.mark.unoptimised


def linear(weights, x):
    return jnp.stack([-x @ weights, x @ weights], -1)


class Laplace(NamedTuple):
    centre: jax.Array

    def sample(self, key):
        return self.centre + jax.random.laplace(key, self.centre.shape)

    def log_prob(self, weights):
        return jax.scipy.stats.laplace.logpdf(weights, self.centre).sum()


def expected(errors, log_ratio, delta):
    level = log_ratio + np.log(2 * np.sqrt(len(errors)) / delta)
    return scipy_kl_upper(errors.mean(), level / len(errors))


def normal(mean):
    return jb.Gaussian.around(mean, std=1.0)


@pytest.mark.parametrize(("family", "law"), [(normal, stats.norm), (Laplace, stats.laplace)])
def test_the_certificate_is_of_the_weights_that_are_returned(family, law, rng):
    (x, y), centre = sign_of_first_feature(rng, 1500), 9 * jnp.eye(8)[0]
    setting = {"prior": family(0 * centre), "delta": 0.05, "num_draws": 3}
    drawn = certify_draw(KEY, linear, family(centre), (x, y), **setting)
    weights = np.float64(drawn.params)
    log_ratio = (law.logpdf(weights - np.float64(centre)) - law.logpdf(weights)).sum()
    assert (
        0 <= drawn.certificate.value - expected((x @ weights > 0) != y, log_ratio, 0.05 / 3) < 1e-6
    )
    assert jb.Certificate.from_json(drawn.certificate.to_json()) == drawn.certificate


@pytest.mark.parametrize(
    ("train", "options", "n"),
    [
        (jb.neural.minimize, {}, 400),
        (jb.neural.minimize, {"prior_share": 0.75, "preprocess": jb.neural.standardise}, 100),
        (jb.neural.recursive, {"sizes": [100, 300]}, 300),
    ],
)
@pytest.mark.exhaustive
def test_a_fit_counts_only_the_rows_that_its_prior_has_not_seen(train, options, n, rng):
    x, y = sign_of_first_feature(rng)
    fit = train(KEY, LINEAR, LINEAR.prior(KEY), (x, y), **QUICK, **options)
    drawn = certify_draw(KEY, LINEAR, fit, (x, y), delta=0.05)
    last = fit.stages[-1] if hasattr(fit, "stages") else fit
    prior = fit.stages[0].posterior if hasattr(fit, "stages") else fit.prior
    errors = (LINEAR(drawn.params, drawn.preprocess(x)).argmax(1) != y)[last.rows]
    log_ratio = float(fit.posterior.log_prob(drawn.params) - prior.log_prob(drawn.params))
    assert drawn.certificate.n == n
    assert drawn.certificate.value == pytest.approx(
        expected(np.array(errors), log_ratio, 0.05), 1e-4
    )
    with pytest.raises(ValueError, match="in the same order"):
        certify_draw(KEY, LINEAR, fit, (x[::-1], y[::-1]), delta=0.05)
    with pytest.raises(ValueError, match="a fit brings its own"):
        certify_draw(KEY, LINEAR, fit, (x, y), prior=prior, delta=0.05)


@pytest.mark.exhaustive
def test_coverage_where_the_posterior_memorises_noise(rng):
    """Each row has a weight of its own, so the draws err far less than half of the time."""
    x, prior, found = np.eye(100), normal(jnp.zeros(100)), []
    for key in jax.random.split(KEY, 20):
        y = rng.integers(2, size=100)
        posterior = normal(jnp.array(y - 0.5))
        setting = {"prior": prior, "delta": 0.4, "num_draws": 8}
        found.append(certify_draw(key, linear, posterior, (x, y), **setting).certificate)
    assert np.mean([certificate.terms["empirical_risk"] for certificate in found]) < 0.4
    assert within_delta([certificate.value < 0.5 for certificate in found], 0.05)


def test_a_weight_that_only_the_posterior_freezes_is_not_free(rng):
    mean = {"known": 9 * jnp.eye(8)[0], "other": jnp.zeros(())}
    posterior = jb.Gaussian.around(mean, std={"known": None, "other": 1.0})
    setting = {"prior": normal(mean), "delta": 0.05}
    data = sign_of_first_feature(rng)
    drawn = certify_draw(KEY, lambda p, x: linear(p["known"], x), posterior, data, **setting)
    assert drawn.certificate.vacuous


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": None}, "prior must be a Gaussian"),
        ({"prior": normal(jnp.zeros(3))}, "same shapes"),
        ({"posterior": jnp.zeros(8)}, "log_prob(params)"),
        ({"num_draws": 0}, "num_draws must"),
        ({"loss": lambda outputs, y: 2.0 + y}, "range"),
    ],
)
def test_bad_input_is_named(arguments, message, rng):
    good = dict.fromkeys(["posterior", "prior"], normal(jnp.zeros(8)))
    with pytest.raises(ValueError, match=re.escape(message)):
        certify_draw(KEY, linear, data=sign_of_first_feature(rng), delta=0.05, **good | arguments)
