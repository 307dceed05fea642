import jax
import numpy as np
import pytest
from scipy import optimize, special

from jaxbounds import concentration as c
from tests.oracles import scipy_kl_upper

N, DELTA = 1000, 0.05
TIMES = [1, 10, 100, 1000]
LEVEL = np.log(2 / DELTA)
LIMITS = np.array([(0, 1)] * 4 + [(-3, 5)])


@pytest.fixture
def samples(rng):
    rows = [np.zeros(N), np.resize([1.0, 0, 0, 0], N), rng.beta(10, 30, N), rng.random(N) < 0.995]
    return np.array([*rows, rng.random(N)])


def in_range(x):
    return LIMITS[:, :1] + np.diff(LIMITS) * x


def forecasts(x, horizon=None):
    t = np.arange(1, len(x) + 1)
    means = (0.5 + x.cumsum()) / (t + 1)
    variances = np.append(0.25, (0.25 + ((x - means) ** 2).cumsum()) / (t + 1))[:-1]
    return np.append(0.5, means[:-1]), np.sqrt(2 * LEVEL / variances / (horizon or t * np.log1p(t)))


def empirical_bernstein(x, horizon=None):
    means, stakes = forecasts(x, horizon)
    stakes = np.minimum(stakes, 0.5)
    penalty = LEVEL + ((x - means) ** 2 * (-np.log1p(-stakes) - stakes)).cumsum()
    return ((stakes * x).cumsum() + [[-1], [1]] * penalty) / stakes.cumsum()


def betting(x, horizon=None):
    stakes = forecasts(x, horizon)[1]

    def lower(x):
        def surplus(u):
            return np.log1p(np.minimum(stakes, 0.5 / u) * (x - u)).sum() - LEVEL

        return optimize.brentq(surplus, 1e-300, 1, xtol=1e-17) if surplus(1e-300) > 0 else 0

    return np.array([lower(x), 1 - lower(1 - x)])


def outward(found, truth):
    """Returns how far outside the truth each of [lower, upper] lies, as a share of the range."""
    found = np.asarray(found, float)
    shares = (found.T - LIMITS[:, :1]) / np.diff(LIMITS)
    return (shares - truth) * [-1, 1]


@pytest.mark.exhaustive
def test_empirical_bernstein_follows_its_formula(samples, dtype):
    found = np.asarray(c.empirical_bernstein_sequence(in_range(samples), delta=DELTA, range=LIMITS))
    truth = np.array([empirical_bernstein(x) for x in samples])
    for t in range(N):
        margin = outward(found[..., t], truth[..., t])
        assert margin.min() >= 0
        assert margin.max() < 64 * np.finfo(dtype).eps * (1 + np.abs(truth[..., t]).max())
    reference = [
        [0.1000920833001593, 0.19818896645006856],
        [0.40529557345199074, 0.30496825559446705],
    ]
    np.testing.assert_allclose(found[:, 1, [99, 999]], reference, atol=200 * np.finfo(dtype).eps)


@pytest.mark.exhaustive
def test_betting_is_rounded_outward_and_barely(samples, dtype):
    found = np.asarray(c.betting_sequence(in_range(samples), delta=DELTA, range=LIMITS))
    for t in [*range(1, 30), *range(30, N + 1, 97)]:
        margin = outward(found[..., t - 1], np.array([betting(x[:t]) for x in samples]))
        assert margin.min() >= 0
        assert margin.max() < (1e-3 if t < 100 else 2e-4)

    # From confseq 0.0.11, whose grid of 0.001 is widened by one step.
    reference = [
        [[0, 0, 0, 0], [0, 0.022, 0.136, 0.199]],
        [[1, 0.472, 0.07, 0.008], [1, 0.727, 0.396, 0.306]],
    ]
    inside = (found[:, :2, np.subtract(TIMES, 1)] - reference) * [[[1]], [[-1]]]
    assert -1e-4 < inside.min() <= inside.max() < 1e-3


@pytest.mark.exhaustive
def test_the_betting_interval_is_exact_to_rounding(samples, dtype):
    found = c.betting_interval(in_range(samples), delta=DELTA, range=LIMITS)
    margin = outward(found, np.array([betting(x, N) for x in samples]))
    assert margin.min() >= 0
    assert margin.max() < 64 * np.finfo(dtype).eps


@pytest.mark.parametrize("sequence", [c.empirical_bernstein_sequence, c.betting_sequence])
@pytest.mark.exhaustive
def test_options_and_what_each_interval_may_know(sequence, x64, rng):
    x = rng.beta(2, 5, 32)
    changed = np.append(x[:20], 1 - x[20:])
    lower, upper = np.asarray(sequence([x, changed], delta=DELTA, horizon=32, intersect=True))
    np.testing.assert_array_equal(lower[0, :20], lower[1, :20])
    np.testing.assert_array_equal(upper[0, :20], upper[1, :20])
    assert lower[0, -1] < lower[1, -1]

    if sequence is c.betting_sequence:
        truth = np.array([betting(x[:t], 32) for t in range(1, 33)]).T
    else:
        truth = empirical_bernstein(x, 32)
    np.testing.assert_allclose(lower[0], np.maximum.accumulate(truth[0]), atol=1e-3)
    np.testing.assert_allclose(upper[0], np.minimum.accumulate(truth[1]), atol=1e-3)


@pytest.mark.parametrize(
    ("interval", "oracle", "tolerance"),
    [
        (c.empirical_bernstein_sequence, lambda x: empirical_bernstein(x)[:, -1], 1e-7),
        (c.betting_sequence, betting, 0.03),
        (c.betting_interval, lambda x: betting(x, len(x)), 1e-7),
    ],
)
@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_gradients_under_jit_and_vmap(interval, oracle, tolerance, x64, rng):
    def total(x):
        return sum(end.ravel()[-1] for end in interval(x, delta=DELTA))

    x, step = rng.uniform(0.3, 0.9, 16), 1e-6 * rng.random(16)
    batch = np.array([x, np.zeros(16), np.ones(16), np.append(x[1:], 2)])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(total)))(batch)
    difference = (oracle(x + step).sum() - oracle(x - step).sum()) / 2
    assert float(gradients[0] @ step) == pytest.approx(difference, rel=tolerance)
    assert np.isfinite(gradients[:3]).all()
    assert np.isnan(values[3])
    assert np.isnan(gradients[3]).any()


@pytest.mark.exhaustive
@pytest.mark.unoptimised
def test_the_kl_sequence_pays_the_regret_of_the_mixture(samples, dtype):
    found = np.asarray(c.kl_sequence(in_range(samples), delta=DELTA, range=LIMITS))
    for t in TIMES:
        regret = np.sqrt(np.pi) * special.poch(t + 0.5, 0.5)
        budget, means = np.log(regret / DELTA) / t, samples[:, :t].mean(1)
        truth = [[1 - scipy_kl_upper(1 - p, budget), scipy_kl_upper(p, budget)] for p in means]
        slack = outward(found[..., t - 1], truth)
        assert -1e-14 <= slack.min() <= slack.max() < 1e-4
