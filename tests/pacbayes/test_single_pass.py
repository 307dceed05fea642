"""The summary that a descent uses on an accelerator. These tests also run it on a CPU."""

import functools

import jax
import numpy as np
import optax
import pytest
from scipy import special

from jaxbounds import Categorical
from jaxbounds import pacbayes as pb
from jaxbounds.pacbayes import _descent
from jaxbounds.pacbayes._gibbs import GibbsFamily
from jaxbounds.pacbayes._single_pass import summarise_in_one_pass
from tests import oracles

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("tilt", [0.5, 300])
def test_summarise_in_one_pass_matches_scipy_and_its_differences(tilt, dtype, rng):
    excess = np.append([0.5, 0, 1], rng.random(500)).astype(dtype)
    prior = np.append(0, rng.dirichlet(np.ones(502)))
    offsets, direction = (3 * rng.normal(size=(2, 503))).astype(dtype)
    family = GibbsFamily.of(excess, Categorical.from_probs(prior), None)

    def compute_expected(tilt_step, offsets_step):
        logits = offsets + np.float64(offsets_step) * direction
        logits -= (tilt + tilt_step) * excess.astype(float)
        posterior = special.softmax(np.log(prior[1:]) + logits[1:])
        return np.array([posterior @ excess[1:], special.rel_entr(posterior, prior[1:]).sum()])

    def summarise(tilt, offsets):
        return jax.numpy.append(*summarise_in_one_pass(family, tilt[None], offsets))

    arguments = dtype.type(tilt), offsets
    tilt_slopes, offsets_slopes = jax.jit(jax.jacrev(summarise, (0, 1)))(*arguments)
    tolerance = 1e-3 if dtype == np.float32 else 1e-6
    expected = compute_expected(0, 0)
    np.testing.assert_allclose(jax.jit(summarise)(*arguments), expected, tolerance / 100)
    for slopes, step in (tilt_slopes, (1e-4, 0)), (np.dot(offsets_slopes, direction), (0, 1e-4)):
        difference = compute_expected(*step) - compute_expected(*np.negative(step))
        np.testing.assert_allclose(slopes, difference / 2e-4, tolerance)


@pytest.mark.exhaustive
@pytest.mark.parametrize("n", [1000, 10**9])
def test_minimize_in_one_pass_reaches_the_gibbs_optimum(n, rng, monkeypatch):
    monkeypatch.setattr(_descent, "_summarise", summarise_in_one_pass)
    risks = rng.uniform(0.1, 0.5, 2000)
    fit = pb.minimize(risks, n=n, delta=0.05, optimizer=optax.adam(0.1))
    bound = functools.partial(oracles.scipy_pac_bayes_kl, n=n, delta=0.05)
    expected = oracles.gibbs_minimum(risks, np.ones(2000), bound)
    assert fit.certificate.value == pytest.approx(expected, abs=2e-6)


@pytest.mark.exhaustive
def test_minimize_never_returns_nan_parameters_of_a_saturating_bound():
    def bound(risk, *, kl, n, delta):
        return jax.numpy.nan_to_num(risk + kl / n, nan=0.1)

    optimizer = optax.stateless(lambda updates, _: jax.tree.map(lambda x: x * np.nan, updates))
    with pytest.warns(RuntimeWarning, match="diverged"):
        fit = pb.minimize(
            [0.1, 0.3], n=9, delta=0.05, bound=bound, optimizer=optimizer, num_steps=2
        )
    assert np.isfinite(fit.posterior.logits).all()
