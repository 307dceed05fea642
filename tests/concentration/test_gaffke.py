"""Gaffke's bound, against an exact recursion and against the binomial bound."""

import re

import jax
import numpy as np
import pytest
from scipy import optimize, stats

from jaxbounds import concentration as c
from jaxbounds._runtime.backend import host_float64
from tests.oracles import gaffke_tail, gaffke_upper

SIZE = 24


def hard_cases(rng, count):
    """Returns samples, how often each is seen, and delta. The first has n = 1."""
    kinds = [
        lambda: rng.random(SIZE),
        lambda: rng.beta(0.1, 3, SIZE),
        lambda: rng.beta(3, 0.1, SIZE),
        lambda: rng.integers(3, size=SIZE) / 2,
        lambda: np.full(SIZE, rng.random()),
        lambda: 0.5 + 1e-4 * rng.random(SIZE),
    ]
    x = np.array([kinds[i % len(kinds)]() for i in range(count)], np.float32).astype(float)
    kept = np.append(1, rng.choice([1, 2, 3, 5, 10, SIZE], count - 1))
    counts = (np.arange(SIZE) < kept[:, None]) * rng.choice([1, 1, 1, 3], x.shape)
    counts[0, 0] = 1
    return x, counts, rng.choice([0.9, 0.5, 0.05, 1e-3, 1e-6, 1e-12], count)


def check_against_the_recursion(rng, dtype, count):
    x, counts, delta = hard_cases(rng, count)
    found = c.gaffke_upper(x, counts=counts, delta=delta)
    assert found.dtype == dtype
    for value, row, repeats, level in zip(found.tolist(), x, counts, delta, strict=True):
        samples = np.repeat(row, repeats)
        assert gaffke_tail(samples, value) <= level * (1 + 1e-12)
        truth = gaffke_upper(samples, level)
        width = max(abs(truth - samples.mean()), np.append(samples, 1).std() / len(samples) ** 0.5)
        assert value - truth <= 1e-3 * width + 4 * np.finfo(dtype).eps


@pytest.mark.unoptimised
@pytest.mark.gpu
@pytest.mark.exhaustive
def test_it_is_just_outside_the_exact_quantile(rng):
    check_against_the_recursion(rng, np.float32, 24)


def test_the_same_on_numpy(rng):
    with host_float64(numpy=True):
        check_against_the_recursion(rng, np.float64, 36)


@pytest.mark.exhaustive
def test_the_same_in_many_more_cases(rng, dtype):
    check_against_the_recursion(rng, dtype, 300)


def test_the_recursion_has_the_published_values():
    samples = [0.1, 0.2, 0.2, 0.5, 0.9, 0, 0.3, 0.4, 0.05, 0.6]
    found = [gaffke_upper(samples, 0.05), gaffke_upper(samples, 0.001), gaffke_upper([0.3], 0.05)]
    np.testing.assert_allclose(found, [0.5484122873726, 0.7053735926665, 0.965], rtol=1e-12)


@pytest.mark.exhaustive
@pytest.mark.unoptimised
def test_on_two_values_it_is_the_binomial_bound(dtype):
    n = np.array([1, 1, 20, 20, 1000, 1000, 10**6, 10**9, 10**12, 10**12])
    ones = np.array([0, 1, 3, 20, 0, 999, 10**5, 7, 10**11, 1])
    delta = np.resize([0.05, 1e-12, 0.4], len(n))
    truth = np.where(ones < n, stats.beta.isf(delta, ones + 1, n - ones), 1)
    setting = {"counts": np.stack([n - ones, ones], 1), "delta": delta}
    upper = np.float64(c.gaffke_upper([0, 1], **setting))
    lower = np.float64(c.gaffke_lower([0, -4], range=(-4, 0), **setting))
    for found in upper, lower / -4:
        assert (found >= truth * (1 - 1e-14)).all()
        assert (found - truth <= 1e-3 * (truth - ones / n) + 16 * np.finfo(dtype).eps * truth).all()


@pytest.mark.exhaustive
@pytest.mark.unoptimised
def test_derivatives_and_bad_entries_under_jit_and_vmap(rng, x64):
    x = rng.random((4, 6))
    x[2], x[3, 0] = 1, 1.5

    def bound(x, delta, high):
        return c.gaffke_upper(x, delta=delta, range=(0, high))

    run = jax.jit(jax.vmap(jax.value_and_grad(bound, (0, 1, 2)), (0, None, None)))
    values, gradients = run(x, 0.05, 1.0)
    gradients = np.column_stack(gradients)
    for row in 0, 1:
        expected = optimize.approx_fprime(
            [*x[row], 0.05, 1], lambda p: p[-1] * gaffke_upper(p[:-2] / p[-1], p[-2]), 1e-7
        )
        np.testing.assert_allclose(gradients[row], expected, rtol=1e-4)
    assert values[2] == 1
    assert np.isfinite(gradients[2]).all()
    assert np.isnan(values[3])
    assert np.isnan(gradients[3]).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": [0, 2]}, "samples[1] is 2"),
        ({"samples": []}, "samples must"),
        ({"counts": [0.5, 1]}, "counts[0] is 0.5"),
        ({"counts": [0, 0]}, "the sum of counts"),
        ({"delta": 0}, "delta must"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        c.gaffke_upper(**{"samples": [0, 1], "delta": 0.05} | arguments)
