import functools
import itertools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbounds import concentration as c
from jaxbounds.audit import exact

pytestmark = pytest.mark.unoptimised


def shifted(mean):
    return mean + 0.125


def test_it_sums_the_binomial_law():
    p = np.array([0, 0.3, 0.77, 1])
    result = exact(shifted, n=50, delta=0.05, probs=np.column_stack([1 - p, p]))
    expected = stats.binom.cdf(np.ceil(50 * (p - 0.125)) - 1, 50, p)
    np.testing.assert_allclose(result.failures, expected, rtol=1e-11)
    np.testing.assert_allclose(result.slacks, 0.125, rtol=1e-6)
    assert (result.failure, result.violated) == (result.failures[2], False)
    assert "under the distribution (0.23, 0.77), the worst of 4. That is within" in str(result)


def test_the_worst_coin_is_found_between_grid_points(x64):
    tight = exact(c.binomial_lower, n=3000, delta=1e-9)
    assert tight.failure == pytest.approx(1e-9, rel=1e-8)
    assert not tight.violated
    assert exact(functools.partial(c.binomial_lower, delta=1.00001e-9), n=3000, delta=1e-9).violated


def test_it_catches_two_one_sided_kl_bounds_passed_off_as_an_interval():
    def interval(mean, *, n, delta):
        return c.kl_lower(mean, n=n, delta=delta), c.kl_upper(mean, n=n, delta=delta)

    result = exact(interval, n=5, delta=0.05, probs=[0.5, 0.5])
    assert (result.failure, result.violated) == (pytest.approx(0.0625), True)
    assert "INVALID" in str(result)


@pytest.mark.parametrize("n", [4, 7], ids=["few sequences", "found by shuffling"])
def test_a_bound_that_reads_the_order_gets_every_sequence(n):
    def bound(samples):
        return samples[0] - 0.3, samples[1:].mean() + 0.61

    values, probs = [-1, 0.5, 2], [0.2, 0.5, 0.3]
    failure = slack = 0
    for draws in itertools.product(range(3), repeat=n):
        lower, upper = bound(np.take(values, draws))
        chance = np.prod(np.take(probs, draws))
        failure += chance * (not lower <= np.dot(values, probs) <= upper)
        slack += chance * (upper - lower)
    result = exact(bound, n=n, delta=0.05, values=values, probs=probs)
    assert (result.failure, result.slack) == pytest.approx((failure, slack), rel=1e-6)


def test_multisets_stand_for_their_sequences():
    setting = {"n": 30, "delta": 0.05, "values": [0, 0.4, 0.7, 1], "side": "lower"}
    from_samples = exact(lambda samples: samples.mean() - 0.1234, **setting)
    from_sums = exact(lambda x, n: x / n - 0.1234, statistic="count", **setting)
    np.testing.assert_allclose(from_samples.failures, from_sums.failures)
    np.testing.assert_allclose(from_samples.slacks, 0.1234, rtol=1e-5)
    assert from_samples.failure == pytest.approx(stats.binom.sf(18, 30, 0.5), rel=0.2)


def test_a_bound_in_plain_python_or_scipy():
    def clopper_pearson(count, n, delta):
        return 1 if count == n else stats.beta.isf(delta, count + 1, n - count)

    def by_loop(samples, delta):
        return sum(float(x) for x in samples) / len(samples) + math.sqrt(delta)

    assert exact(clopper_pearson, n=40, delta=0.05).failure == pytest.approx(0.05)
    result = exact(by_loop, n=20, delta=0.04, probs=[0.48, 0.52])
    assert result.failure == pytest.approx(stats.binom.cdf(6, 20, 0.52))


def test_any_false_claim_fails_the_sample():
    def peeking(samples):
        return jnp.cumsum(samples) / jnp.arange(1, 4) + 0.1

    assert exact(peeking, n=3, delta=0.05, probs=[0.5, 0.5]).failure == pytest.approx(5 / 8)
    opposites = exact(shifted, n=3, delta=0.05, values=[[0, 1], [1, 0]], probs=[0.5, 0.5])
    assert opposites.failure == pytest.approx(1)


def test_a_posterior_sets_what_is_bounded():
    def leader(risks):
        return jax.nn.one_hot(risks.argmin(), 2)

    setting = {"n": 1, "delta": 0.05, "values": [[0, 1], [1, 0]], "probs": [0.8, 0.2]}
    result = exact(lambda risks: risks.min() + 0.5, posterior=leader, **setting)
    assert (result.failure, result.slack) == pytest.approx((0.2, 0.5 - 0.32))


def test_an_infinite_bound_has_infinite_slack_only_where_it_can_occur():
    result = exact(lambda mean: 1 / (1 - mean), n=3, delta=0.05, probs=[[1, 0], [0.5, 0.5]])
    assert result.slacks.tolist() == [1, math.inf]


@pytest.mark.parametrize(
    ("bound", "arguments", "message"),
    [
        (lambda x: x, {}, "first argument is called 'x'"),
        (0.5, {}, "bound must be a function"),
        (shifted, {"side": "both"}, "side must be 'upper' or 'lower'"),
        (shifted, {"n": 0}, "n must be a whole number"),
        (shifted, {"delta": 1}, "delta must be"),
        (shifted, {"values": [1]}, "K from 2 to 64"),
        (shifted, {"probs": 0.5}, "an entry for each of the 2 values"),
        (shifted, {"probs": [0.5, 0.6]}, "the sum of probs"),
        (shifted, {"posterior": abs}, "needs samples [M, n]"),
        (shifted, {"n": 10**4, "values": [0, 1, 2]}, "lower n, or use audit.simulate"),
        (lambda samples: samples.mean(), {"n": 10**5}, "values in all"),
        (lambda samples: samples[0], {"n": 21}, "depends on the order of the samples"),
        (lambda mean: mean.min(), {"values": [[0, 1], [1, 0]]}, "shape starts with (2,)"),
        (lambda mean: mean / mean, {}, "is NaN at the mean 0"),
        (lambda mean: None, {}, "returns None"),
        (c.hoeffding_upper, {"values": [0, 2]}, "mean must be within range [0.0, 1.0]"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_bad_input_is_named(bound, arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        exact(bound, **{"n": 5, "delta": 0.05} | arguments)


def test_code_that_means_something_else_when_traced_is_called_as_written():
    def sorts_in_place(samples):
        samples.sort()
        return samples[0] + 0.25

    def multiplies_counts(count, n):
        return count / n + (count * (n - count) / (n * n * (n - 1))) ** 0.5

    setting = {"delta": 0.05, "probs": [0.5, 0.5]}
    assert exact(sorts_in_place, n=6, **setting).failure == pytest.approx(63 / 64)
    failure = exact(multiplies_counts, n=200_000, **setting).failure
    assert failure == pytest.approx(stats.norm.cdf(-1), abs=1e-3)


def test_a_random_bound_is_refused(rng):
    with pytest.raises(ValueError, match="is random"):
        exact(lambda mean: mean + rng.normal(), n=5, delta=0.05)


def test_clipping_to_a_value_that_float32_lacks_is_no_failure():
    assert (
        exact(lambda mean: jnp.minimum(mean + 1, 0.7), n=3, delta=0.05, values=(0, 0.7)).failure
        == 0
    )


@pytest.mark.parametrize(
    ("bound", "words"),
    [
        (lambda mean: [max(0, mean - 1), min(1, mean + 1)], "The interval fails"),
        (lambda mean: jnp.array([mean - 1, mean + 1]), "One of the 2 upper bounds fails"),
        (c.hoeffding_lower, "The lower bound fails"),
    ],
)
def test_the_report_says_how_it_read_the_bound(bound, words):
    assert str(exact(bound, n=3, delta=0.05)).startswith(words)
