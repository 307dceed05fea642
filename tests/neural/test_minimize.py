import functools
import types

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from scipy import optimize

import jaxbounds as jb
from tests.neural.problems import (
    KEY,
    LINEAR,
    QUICK,
    identical,
    linear_losses,
    sign_of_first_feature,
)
from tests.oracles import scipy_pac_bayes_kl

pytestmark = pytest.mark.unoptimised


def minimize(data, model=LINEAR, prior=None, **options):
    return jb.neural.minimize(KEY, model, prior or LINEAR.prior(KEY), data, **QUICK | options)


@pytest.mark.exhaustive
def test_it_descends_the_kl_form_to_near_its_optimum(rng):
    x, y = sign_of_first_feature(rng)
    prior = LINEAR.prior(KEY)
    fit = minimize((x, y), bound=jb.pacbayes.kl_upper, num_steps=1500)
    start = np.float64(ravel_pytree(prior)[0])

    def exact_bound(mean, log_std):
        shift, ratio = (mean - start[:18]) / np.exp(start[18:]), np.exp(2 * (log_std - start[18:]))
        kl = (shift**2 + ratio - 1 - np.log(ratio)).sum() / 2
        layer = [[{"bias": v[:2], "weight": v[2:].reshape(8, 2)}] for v in (mean, np.exp(log_std))]
        posterior = types.SimpleNamespace(mean=layer[0], std=layer[1])
        return scipy_pac_bayes_kl(linear_losses(posterior, x, y).mean(), kl, 400, 0.05)

    ours = np.float64(ravel_pytree(fit.posterior)[0])
    best = optimize.minimize(lambda v: exact_bound(v[:18], v[18:]), ours, options={"maxiter": 30})
    assert best.fun <= exact_bound(ours[:18], ours[18:]) < best.fun + 0.01
    assert best.fun < fit.certificate.value < best.fun + 0.025
    assert fit.certificate.terms["kl"] == pytest.approx(float(fit.posterior.kl(prior)), rel=1e-5)
    assert (fit.certificate.n, len(fit.history)) == (400, 1501)


@pytest.mark.exhaustive
def test_a_learnt_prior_and_its_preprocessing_see_no_counted_row(rng):
    x, y = sign_of_first_feature(rng)
    x = x * np.logspace(-3, 3, 8) + 5
    options = {"prior_share": 0.6, "preprocess": jb.neural.standardise}
    fit = minimize((x, y), **options)
    assert fit.certificate.n == len(set(fit.rows)) == 160
    assert fit.certificate.value < 0.25
    assert fit.certificate.terms["kl"] == pytest.approx(float(fit.posterior.kl(fit.prior)), 1e-4)
    counted = linear_losses(fit.posterior, fit.preprocess(x[fit.rows]), y[fit.rows])
    assert fit.certificate.terms["empirical_risk"] == pytest.approx(counted.mean(), abs=0.01)

    x[fit.rows], y[fit.rows] = 1.01 * x[fit.rows], 1 - y[fit.rows]
    other = minimize((x, y), **options)
    assert identical((fit.prior, fit.preprocess), (other.prior, other.preprocess))
    assert not identical(fit.posterior, other.posterior)


@pytest.mark.exhaustive
def test_a_surrogate_a_relaxation_and_an_optimizer_as_options(rng):
    fit = minimize(
        sign_of_first_feature(rng),
        surrogate=functools.partial(jb.neural.bounded_cross_entropy, floor=0.1),
        bound=functools.partial(jb.pacbayes.lambda_upper, lam=0.5),
        optimizer=optax.adamw(0.1, mask=([{"weight": True, "bias": False}], False)),
    )
    assert fit.certificate.value < 0.4
    assert fit.certificate.method == "PAC-Bayes-kl with Monte Carlo"


@pytest.mark.exhaustive
def test_regression_with_a_frozen_layer(rng):
    x = rng.uniform(-1, 1, (400, 1))
    model = jb.neural.MLP((1, 8, 1), jnp.tanh)
    prior = model.prior(KEY, std=[None, 0.1])
    options = {"loss": lambda outputs, y: jnp.minimum((outputs - y) ** 2, 2), "range": (0, 2)}
    fit = minimize((x, x[:, 0]), model, prior, **options)
    assert fit.certificate.terms["empirical_risk"] < fit.certificate.value < 0.25 < np.mean(x**2)
    assert identical(fit.posterior.mean[0], prior.mean[0])


def test_a_loss_without_a_gradient_warns(rng):
    with pytest.warns(RuntimeWarning, match="Give a smooth surrogate"):
        fit = minimize(sign_of_first_feature(rng), loss=lambda out, y: out.argmax(-1) != y)
    assert fit.certificate.value > 0.5


@pytest.mark.exhaustive
def test_a_rare_class_is_learnt(rng):
    x, _ = sign_of_first_feature(rng, 2000)
    y = x[:, 0] > 0.85
    fit = minimize((x, y), num_steps=500)
    assert linear_losses(fit.posterior, x[y], y[y]).mean() < 0.4


@pytest.mark.parametrize(
    ("optimizer", "symptom"),
    [
        (optax.sgd(1e12), "the objective is (nan|inf)"),
        (optax.sign_sgd(30), "the scaled risk went from"),
        (optax.scale(1), "the scaled risk went from"),  # climbs, and stays finite
    ],
)
@pytest.mark.exhaustive
def test_a_diverged_optimizer_gives_no_certificate(optimizer, symptom, rng):
    with pytest.raises(ValueError, match=f"the optimizer diverged in training: {symptom}"):
        minimize(sign_of_first_feature(rng), optimizer=optimizer, num_steps=101)


def test_a_diverged_prior_gives_no_certificate(rng):
    x, _ = sign_of_first_feature(rng)
    with pytest.raises(ValueError, match="diverged in the prior: the loss rose"):
        minimize((x, rng.integers(2, size=400)), prior_share=0.5, optimizer=optax.sign_sgd(300))


def test_a_batch_statistic_that_most_rows_share_is_noticed():
    x = np.ones((100, 8))
    x[50] /= 2
    with pytest.raises(ValueError, match="each row by itself"):
        minimize((x, x[:, 0] > 0), prior_share=0.99, preprocess=lambda _: lambda x: x / x.max())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_share": 1}, "prior_share must be strictly between"),
        ({"prior_share": 1e-4}, "examples on both sides"),
        ({"preprocess": jb.neural.standardise}, "needs a prior_share"),
        ({"preprocess": lambda x: x, "prior_share": 0.5}, "return a function"),
        (
            {"preprocess": lambda _: lambda x: x - x.mean(0), "prior_share": 0.5},
            "each row by itself",
        ),
        ({"bound": jb.pacbayes.kl_lower}, "must be an upper bound"),
        ({"bound": jb.pacbayes.split_kl_upper}, "takes a mean loss"),
        ({"optimizer": optax.adam}, "optimizer must be like"),
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"surrogate": "hinge"}, "surrogate must be a function"),
        ({"delta": 0}, "delta must be strictly between"),
    ],
)
def test_bad_input(options, message, rng):
    with pytest.raises(ValueError, match=message):
        minimize(sign_of_first_feature(rng), **options)
