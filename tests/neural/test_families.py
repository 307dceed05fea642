"""`neural.certify` with other bounds, and with posteriors that are not Gaussian."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbounds as jb
from tests.neural.problems import KEY, LINEAR, sign_of_first_feature
from tests.oracles import scipy_kl_upper, scipy_pac_bayes_kl

pytestmark = pytest.mark.unoptimised

X = np.linspace(-2, 2, 500)[:, None]


class Laplace(NamedTuple):
    """One threshold, of scale 1."""

    location: jax.Array

    def sample(self, key):
        return self.location + jax.random.laplace(key)

    def kl(self, other):
        distance = abs(self.location - other.location)
        return jnp.expm1(-distance) + distance


def threshold(h, x):
    return jnp.hstack([jnp.zeros_like(x), x - h])


def certify(posterior, prior=Laplace(jnp.float32(3)), y=X[:, 0] > 0, key=KEY, **options):  # noqa: B008
    return jb.neural.certify(
        key, threshold, posterior, (X, y), prior=prior, **{"delta": 0.04} | options
    )


def test_a_laplace_posterior_gets_its_exact_risk_and_a_float64_kl(dtype):
    found = certify(Laplace(jnp.float32(0)))
    risk, kl = found.terms["empirical_risk"], found.terms["kl"]
    assert risk == pytest.approx(stats.laplace.sf(abs(X)).mean(), abs=0.01)
    assert 0 <= kl - (np.exp(-3) + 2) < 1e-12
    expected = scipy_pac_bayes_kl(scipy_kl_upper(risk, np.log(100) / 32_000), kl, 500, 0.03)
    assert 0 <= found.value - expected < 1e-4
    assert found.note == "KL is as Laplace.kl gives it."


def test_a_family_need_not_be_a_pytree_nor_share_the_prior_s():
    class Plain:
        def sample(self, key):
            return jax.random.laplace(key)

        def kl(self, other):
            return {"anything": np.exp(-3) + 2}[other]

    assert certify(Plain(), "anything").value == pytest.approx(certify(Laplace(0.0)).value)


def test_a_categorical_posterior_agrees_with_its_exact_average():
    rho, prior = jb.Categorical.from_probs([0.7, 0.3, 0]), jb.Categorical.uniform(3)
    found = certify(rho, prior)
    assert found.terms["empirical_risk"] == pytest.approx(0.3 * 0.25, abs=0.01)
    assert found.terms["kl"] == pytest.approx(stats.entropy([0.7, 0.3, 0], [1, 1, 1]))


def test_a_subclass_of_gaussian_is_drawn_from_by_its_own_method(rng):
    class Negated(jb.Gaussian):
        def sample(self, key):
            return jax.tree.map(jnp.negative, super().sample(key))

    params = [{"weight": np.outer(np.arange(8) == 0, [-1.0, 1]), "bias": np.zeros(2)}]
    rho = Negated.around(params, std=0.01)
    data = sign_of_first_feature(rng)
    assert jb.neural.certify(KEY, LINEAR, rho, data, prior=rho, delta=0.05).value > 0.9


def test_any_bound_is_applied_on_the_unit_scale():
    def loss(outputs, y):
        return 10 * (outputs.argmax(1) != y) - 4

    def own(risk, *, kl, n, delta):
        return risk + np.sqrt((kl + np.log(2 * n**0.5 / delta)) / (2 * n))

    on = functools.partial(certify, Laplace(0.0), loss=loss, range=(-4, 6))
    pinsker, lower = on(bound=jax.jit(jb.pacbayes.pinsker_upper)), on(bound=jb.pacbayes.kl_lower)
    assert on(bound=own).value == pytest.approx(pinsker.value)
    assert pinsker.value == pytest.approx(10 * certify(Laplace(0.0), bound=own).value - 4, abs=1e-3)
    assert (pinsker.method, lower.side) == ("PAC-Bayes-Pinsker with Monte Carlo", "lower")
    assert lower.value < 10 * stats.laplace.sf(abs(X)).mean() - 4 < pinsker.value


@pytest.mark.exhaustive
def test_on_random_labels_the_luckiest_hypothesis_is_not_certified_below_chance(rng):
    guesses = rng.integers(2, size=(4096, 40))
    table, rows, prior = jnp.array(guesses), np.arange(40), jb.Categorical.uniform(4096)
    for key in jax.random.split(KEY, 5):
        y = rng.integers(2, size=40)
        rho = jb.pacbayes.gibbs_posterior((guesses != y).mean(1), beta=500)
        found = jb.neural.certify(
            key,
            lambda h, i: jax.nn.one_hot(table[h, i], 2),
            rho,
            (rows, y),
            prior=prior,
            delta=0.05,
        )
        assert found.terms["empirical_risk"] < 0.3 < 0.5 < found.value


def family(**methods):
    return type("Family", (Laplace,), methods)(0.0)


@pytest.mark.parametrize(
    ("posterior", "message"),
    [
        ([0.0], "sample.key. and kl.prior."),
        (Laplace(np.nan), "posterior.location must be finite"),
        (
            family(sample=lambda self, key: jnp.array(np.random.default_rng().laplace())),
            "ignores it",
        ),
        (family(sample=lambda self, key: jax.random.normal(key, (2,))), "same shapes"),
        (family(kl=lambda self, other: jnp.ones(2)), "must be one number"),
        (family(kl=lambda self, other: -0.1), "must be at least 0"),
        (family(kl=lambda self, other: np.nan), "must be at least 0"),
    ],
)
def test_a_broken_family_is_named(posterior, message):
    with pytest.raises(ValueError, match=message):
        certify(posterior)
