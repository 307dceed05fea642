import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbounds import concentration as c
from tests import oracles
from tests.oracles import assert_outward, exact, mp

pytestmark = pytest.mark.exhaustive

both_sides = pytest.mark.parametrize("side", [1, -1], ids=["upper", "lower"])
HOEFFDING = {1: c.hoeffding_upper, -1: c.hoeffding_lower}
KL = {1: c.kl_upper, -1: c.kl_lower}
SPLIT_KL = {1: c.split_kl_upper, -1: c.split_kl_lower}
RANGES = [(0, 1), (-0.3, 0.7), (100.1, 100.9)]


def settings(rng, limits, size=12):
    shares = np.concatenate([[0, 1, 1e-9], rng.random(size - 3)])
    means = np.clip(limits[0] + (limits[1] - limits[0]) * shares, *limits)
    return means, np.round(10 ** rng.uniform(0, 12, size)), 10 ** rng.uniform(-50, -0.1, size)


def test_reference_values(dtype):
    def close(*values):
        return pytest.approx(values, rel=40 * float(np.finfo(dtype).eps))

    setting = {"n": 1000, "delta": 0.01}
    assert (c.hoeffding_upper(0, **setting),) == close(0.04798525912188081)
    assert c.hoeffding_interval(0, **setting) == close(-0.05146997846583985, 0.05146997846583985)
    assert (c.hoeffding_upper(0, n=100, delta=0.05, range=(0, 3)),) == close(0.3671620246021225)
    one_sided = c.kl_lower(0.1, **setting), c.kl_upper(0.1, **setting)
    assert one_sided == close(0.07367020980701891, 0.13122485909784953)
    assert c.kl_interval(0.1, **setting) == close(0.07194951274044156, 0.13367938103514546)
    moment = c.kl_interval(0.1, **setting, form="moment")
    assert moment == close(0.06498178717767336, 0.14429219134650467)

    samples = np.repeat([0.1, 0.45, 0.7, 1], [20, 50, 25, 5])
    assert tuple(c.segment_means(samples, knots=[0, 0.5, 1])) == close(0.79, 0.15)
    split = tuple(SPLIT_KL[side](samples, knots=[0, 0.5, 1], delta=0.05) for side in (-1, 1))
    assert split == close(0.3688974735739893, 0.5739594705872767)


@both_sides
@pytest.mark.parametrize("limits", RANGES)
def test_hoeffding_rounds_outward(side, limits, dtype, rng):
    means, ns, deltas = settings(rng, limits)
    one_sided = HOEFFDING[side](means, n=ns, delta=deltas, range=limits)
    two_sided = c.hoeffding_interval(means, n=ns, delta=deltas, range=limits)[side > 0]
    width = exact(limits[1]) - exact(limits[0])
    for sides, values in ((1, one_sided), (2, two_sided)):
        for mean, n, delta, value in zip(means, ns, deltas, np.asarray(values), strict=True):
            radius = mp.sqrt(mp.log(sides / exact(delta)) / (2 * exact(n)))
            scale = abs(mean) + radius * max(np.abs(limits))
            assert_outward(value, exact(mean) + side * width * radius, side, 24, scale)


@both_sides
@pytest.mark.parametrize("limits", RANGES)
def test_kl_rounds_outward(side, limits, dtype, rng):
    means, ns, deltas = settings(rng, limits, size=6)
    one_sided = KL[side](means, n=ns, delta=deltas, range=limits)
    two_sided = c.kl_interval(means, n=ns, delta=deltas, range=limits)[side > 0]
    low, high = map(exact, limits)
    for sides, values in ((1, one_sided), (2, two_sided)):
        for mean, n, delta, value in zip(means, ns, deltas, np.asarray(values), strict=True):
            budget = mp.log(sides / exact(delta)) / exact(n)
            share = oracles.kl_inverse((exact(mean) - low) / (high - low), budget, side)
            assert_outward(value, low + (high - low) * share, side, 100, max(np.abs(limits)))


@both_sides
@pytest.mark.parametrize("knots", [[0, 1], [-0.3, 0, 0.7, 1], [100.1, 100.2, 100.9]])
def test_split_kl_rounds_outward(side, knots, dtype, rng):
    for samples in (rng.uniform(knots[0], knots[-1], 101), rng.choice(knots, 101)):
        budget = mp.log((len(knots) - 1) / exact(0.05)) / 101
        truth = exact(knots[0])
        for low, high in itertools.pairwise(map(exact, knots)):
            mean = sum(min(max((exact(x) - low) / (high - low), 0), 1) for x in samples) / 101
            truth += (high - low) * oracles.kl_inverse(mp.mpf(mean), budget, side)
        value = SPLIT_KL[side](samples, knots=knots, delta=0.05)
        assert_outward(value, truth, side, 100, max(np.abs(knots)))


@pytest.mark.parametrize("n", [1, 5, 50])
@pytest.mark.unoptimised
def test_exact_coverage_of_coin_tosses(n):
    # Counts past n have no chance, and give every n the same shape to compile.
    counts, biases = np.arange(51), np.linspace(0, 1, 201)[:, None]
    chances, setting = stats.binom.pmf(counts, n, biases), {"n": n, "delta": 0.05}
    means = np.minimum(counts / n, 1)
    intervals = [c.hoeffding_interval(means, **setting), c.kl_interval(means, **setting)]
    intervals += [c.kl_interval(means, **setting, form="moment")]
    intervals += [(0, bounds[1](means, **setting)) for bounds in (HOEFFDING, KL)]
    intervals += [(bounds[-1](means, **setting), 1) for bounds in (HOEFFDING, KL)]
    for lower, upper in intervals:
        misses = (biases < np.asarray(lower)) | (biases > np.asarray(upper))
        assert (chances * misses).sum(axis=1).max() <= 0.05


def test_two_one_sided_bounds_are_no_interval():
    means, setting = np.arange(6) / 5, {"n": 5, "delta": 0.05}
    misses = (c.kl_lower(means, **setting) > 0.5) | (c.kl_upper(means, **setting) < 0.5)
    assert stats.binom.pmf(np.arange(6), 5, 0.5) @ misses == pytest.approx(0.0625)


def test_exact_coverage_of_split_kl(rng):
    n, knots = 12, np.array([-1, 0, 2])
    counts = [(i, j, n - i - j) for i in range(n + 1) for j in range(n + 1 - i)]
    samples = np.array([np.repeat(knots, count) for count in counts])
    for side, law in itertools.product((1, -1), rng.dirichlet([0.5] * 3, 50)):
        misses = side * (SPLIT_KL[side](samples, knots=knots, delta=0.2) - law @ knots) < 0
        assert stats.multinomial.pmf(counts, n, law) @ np.asarray(misses) <= 0.2


def test_kl_is_never_looser_than_hoeffding(x64, rng):
    means, ns, deltas = settings(rng, (0, 1), size=1000)
    for side in (1, -1):
        kl, hoeffding = (bounds[side](means, n=ns, delta=deltas) for bounds in (KL, HOEFFDING))
        assert (side * (hoeffding - kl) >= -1e-14).all()


@pytest.mark.parametrize("bound", [*HOEFFDING.values(), *KL.values()])
def test_gradients_match_differences(bound, x64):
    def at(x):
        return bound(x[0], n=x[1], delta=x[2], range=(x[3], 2))

    point = np.array([0.3, 40, 0.1, -1])
    differences = [(at(point + step) - at(point - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(jax.jit(jax.grad(at))(point), differences, rtol=1e-6)


@pytest.mark.unoptimised
def test_split_kl_batches_and_differentiates(x64, rng):
    def bound(samples):
        return c.split_kl_upper(samples, knots=[0, 0.5, 1], delta=0.05)

    samples, step = rng.random((3, 20)), 1e-7 * rng.normal(size=20)
    np.testing.assert_allclose(jax.jit(jax.vmap(bound))(samples), bound(samples), rtol=1e-14)
    difference = float(bound(samples[0] + step) - bound(samples[0] - step)) / 2
    assert jax.grad(bound)(jnp.array(samples[0])) @ step == pytest.approx(difference, rel=1e-5)


def test_an_unknown_form_is_refused():
    with pytest.raises(ValueError, match="form must be 'union', 'moment' or 'xi'"):
        c.kl_interval(0.1, n=10, delta=0.05, form="tight")
