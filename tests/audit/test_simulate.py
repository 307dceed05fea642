import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbounds as jb
from jaxbounds.audit import _simulate, simulate

pytestmark = pytest.mark.unoptimised

SETTING = {"truth": 0.0, "n": 16, "delta": 0.05, "num_trials": 20_001}


def normal_upper(mean, *, n, delta):
    return mean + jax.scipy.special.ndtri(1 - delta) / n**0.5


def run(bound=normal_upper, key=None, **changes):
    key = jax.random.key(0) if key is None else key
    return simulate(key, bound, changes.pop("draw", jax.random.normal), **SETTING | changes)


@pytest.mark.gpu
@pytest.mark.exhaustive
def test_it_counts_the_failures_of_the_documented_draws():
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), jnp.arange(20_001))
    means = np.asarray(jax.vmap(lambda key: jax.random.normal(key, (16,)))(keys)).mean(1)
    bounds, result = means + stats.norm.isf(0.05) / 4, run()
    assert result.num_failures == (bounds < 0).sum()
    assert result.slack == pytest.approx(bounds.mean(), rel=1e-5)
    assert result.interval == pytest.approx(
        stats.binomtest(result.num_failures, 20_001).proportion_ci(0.999)
    )
    assert result.interval[0] < 0.05 < result.interval[1]
    assert not result.violated
    assert "of 20,001 samples" in str(result)
    assert "consistent with delta = 0.05" in str(result)


@pytest.mark.exhaustive
def test_the_draws_do_not_depend_on_how_it_runs(monkeypatch):
    def in_python(mean, n, delta):
        return float(mean) + quantile / math.sqrt(n)

    quantile, expected = stats.norm.isf(0.05), run()
    traced = jax.jit(jax.vmap(lambda delta: run(delta=delta)))(jnp.array([0.05, 0.5]))
    assert traced.failure[1] == pytest.approx(0.5, abs=0.02)
    assert traced.violated.tolist() == [False, False]
    results = [jax.tree.map(lambda x: x[0], traced), run(in_python), run(progress=False)]
    monkeypatch.setattr(_simulate, "_CPU_BLOCK", 1000)
    for result in [*results, run()]:
        assert result.num_failures == expected.num_failures
        assert float(result.slack) == pytest.approx(expected.slack, rel=1e-5)


def test_the_slack_has_a_gradient():
    def slack(width):
        return run(lambda mean: (mean - width, mean + width), num_trials=10).slack

    assert float(jax.grad(slack)(0.5)) == pytest.approx(2)


def test_memory_does_not_grow_with_the_trials():
    def memory(num_trials):
        compiled = jax.jit(lambda key: run(key=key, num_trials=num_trials)).lower(jax.random.key(0))
        return compiled.compile().memory_analysis().temp_size_in_bytes

    assert memory(10**8) < 2**25


@pytest.mark.exhaustive
def test_it_catches_a_posterior_whose_kl_is_dropped():
    size, prior = 200, jb.Categorical.uniform(200)

    def posterior(risks):
        return jb.pacbayes.gibbs_posterior(risks, beta=1000)

    def audit(weight):
        def bound(risks, *, n, delta):
            rho = posterior(risks)
            return jb.pacbayes.kl_upper(
                rho.expect(risks), kl=weight * rho.kl(prior), n=n, delta=delta
            )

        def draw(key, shape):
            return jax.random.bernoulli(key, 0.5, (size, *shape))

        setting = {"truth": np.full(size, 0.5), "n": 10, "num_trials": 3000}
        return run(bound, draw=draw, posterior=posterior, **setting)

    paid, dropped = audit(1), audit(0)
    assert paid.interval[1] < 0.05 < dropped.interval[0]
    assert dropped.failure == pytest.approx(1 - (1 - 2**-10) ** size, abs=0.03)
    assert "INVALID" in str(dropped)


def test_float32_bounds_are_compared_with_the_exact_truth():
    setting = {"truth": 0.1, "num_trials": 5}  # float32(0.1) is the larger
    assert run(lambda mean: jnp.float32(0.1), **setting).num_failures == 0
    assert run(lambda mean: jnp.float32(0.1), side="lower", **setting).num_failures == 5


@pytest.mark.gpu
def test_nan_is_an_error_and_under_jit_a_failure():
    with pytest.raises(ValueError, match="mean must be within range"):
        run(jb.concentration.hoeffding_upper)
    traced = jax.jit(lambda: run(lambda mean: mean * jnp.nan, num_trials=7))()
    assert traced.num_failures == 7


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"key": 0}, "key must be a JAX random key"),
        ({"draw": [0, 1]}, "draw must be a function"),
        ({"truth": [0, 0]}, "samples of shape (2, 16)"),
        ({"truth": np.nan}, "truth must be finite"),
        ({"num_trials": 0}, "num_trials must be a whole number"),
        ({"confidence": 95}, "confidence must be strictly between 0 and 1"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        run(**changes)


def test_a_sampler_that_needs_jaxs_own_keys():
    def draw(key, shape):
        return jax.random.poisson(key, 3, shape)

    result = run(lambda count: count, draw=draw, truth=48, num_trials=2000)
    assert result.interval[0] < stats.poisson.cdf(47, 48) < result.interval[1]


def test_a_sampler_that_ignores_its_key_is_refused(rng):
    with pytest.raises(ValueError, match="ignores the key"):
        run(draw=lambda key, shape: rng.random(shape))
    with pytest.raises(ValueError, match="must be a JAX function"):
        run(draw=lambda key, shape: np.sqrt(jax.random.uniform(key, shape)))


def test_code_that_means_something_else_when_traced_is_called_as_written():
    def sorts_in_place(samples):
        samples.sort()
        return samples[0]

    coin = functools.partial(jax.random.bernoulli, p=0.5)
    assert run(sorts_in_place, draw=coin, truth=0.5, num_trials=100).num_failures == 100
