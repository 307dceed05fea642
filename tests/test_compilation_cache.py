"""Compiled code does not grow with the number of input shapes."""

import gc

import jax
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds._inputs.domains import SAMPLES
from jaxbounds._numerics import compilation_cache

pytestmark = pytest.mark.unoptimised


def count_executables():
    gc.collect()
    return len(jax.devices()[0].client.live_executables())


@pytest.mark.parametrize("limit", ["MAX_SHAPES_PER_FUNCTION", "MAX_SHAPES"])
@pytest.mark.exhaustive
def test_formula_frees_least_recently_used_code(limit, monkeypatch, compilations):
    @jb.extend.formula(samples=SAMPLES)
    def compute_sum(samples):
        return samples.sum(-1)

    monkeypatch.setattr(compilation_cache, "_jitted_functions", compilation_cache.OrderedDict())
    monkeypatch.setattr(compilation_cache, limit, 3)
    compute_sum(np.ones(1))
    initial_count = count_executables()
    with compilations() as count:
        for length in range(2, 9):
            assert float(compute_sum(np.ones(length))) == length
            assert float(compute_sum(np.ones(1))) == 1
    assert count() == 7
    assert count_executables() == initial_count + 2


@pytest.mark.exhaustive
def test_gaffke_upper_shares_code_between_lengths(rng, compilations):
    samples = rng.random(300) < 0.3
    lengths = np.arange(1, 301)
    jb.concentration.gaffke_upper(samples, delta=0.05)
    with compilations() as count:
        bounds = [float(jb.concentration.gaffke_upper(samples[:n], delta=0.05)) for n in lengths]
    assert count() == 0
    expected = jb.concentration.binomial_upper(samples.cumsum(), n=lengths, delta=0.05)
    np.testing.assert_allclose(bounds, expected, rtol=2e-4)
