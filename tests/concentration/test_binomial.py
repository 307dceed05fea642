import re

import jax
import numpy as np
import pytest
from scipy import special

from jaxbounds import concentration as c
from tests.oracles import exact, mp

BOUNDS = {1: c.binomial_upper, -1: c.binomial_lower}
both_sides = pytest.mark.parametrize("side", [1, -1], ids=["upper", "lower"])


def tail(count, n, p, side):
    """P(Binomial(n, p) ≤ count), or ≥ count for the lower side, as a beta integral."""
    a, b, x = (count + 1, n - count, exact(p)) if side > 0 else (n - count + 1, count, 1 - exact(p))
    if not 0 < x < 1:
        return mp.mpf(int(x <= 0))
    start = mp.log(x / (1 - x))
    with mp.workdps(36):
        a, b = mp.mpf(int(a)), mp.mpf(int(b))
        log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)

        def log_density(t):
            return -a * mp.log1p(mp.exp(-t)) - b * mp.log1p(mp.exp(t)) - log_beta

        first, spread = log_density(start), min(mp.sqrt(1 / a + 1 / b), 1)
        points = [start + spread * step for step in (0, 0.25, 1, 4, 16, 128)]
        relative = mp.quad(
            lambda t: mp.exp(log_density(t) - first), points, method="gauss-legendre"
        )
        return mp.exp(first) * relative


def settings(rng, size):
    n = np.append(
        [1, 2, 10**9, 10**9, 10**9, 10**12], np.round(10 ** rng.uniform(0.5, 9, size - 6))
    )
    few = np.minimum(np.floor(10 ** rng.uniform(-0.5, 2, size)), n - 1)
    count = np.choose(np.arange(size) % 3, [few, np.floor(n * rng.random(size)), n - 1 - few])
    delta = np.resize([1e-12, 0.05, 1e-12, 0.5, 1e-50, 0.999, 0.3], size)
    return count, n, delta


@both_sides
@pytest.mark.exhaustive
@pytest.mark.gpu
def test_it_is_sound_and_tight_at_any_size(side, dtype, rng):
    counts, ns, deltas = settings(rng, 21)
    counts += side < 0
    values, info = np.asarray(BOUNDS[side](counts, n=ns, delta=deltas)), np.finfo(dtype)
    assert values.dtype == dtype
    for count, n, delta, value in zip(counts, ns, deltas, values, strict=True):
        assert tail(count, n, value, side) <= delta
        # ln δ is itself rounded, and a tiny lower bound is proportional to δ.
        epsilons = 64 + 16 * abs(np.log(min(delta, 1 - delta)))
        inside = exact(value) * (1 - side * epsilons * exact(info.eps)) - side * exact(info.tiny)
        assert tail(count, n, inside, side) >= delta


@pytest.mark.exhaustive
def test_it_matches_scipy_on_every_count(dtype):
    n, counts = 500, np.arange(501)
    tolerance = 100 * np.finfo(dtype).eps + 3e-14  # the second is SciPy's own error
    lower, upper = np.asarray(c.binomial_interval(counts, n=n, delta=0.02, range=(0, 2))) / 2
    assert (lower[0], upper[-1]) == (0, 1)
    a, b = counts[1:], n - counts[:-1]
    np.testing.assert_allclose(lower[1:], special.betaincinv(a, b, 0.01), rtol=tolerance)
    np.testing.assert_allclose(upper[:-1], special.betainccinv(a, b, 0.01), rtol=tolerance)
    assert upper[3] < c.kl_upper(3 / n, n=n, delta=0.01)


@pytest.mark.exhaustive
def test_reference_values(x64):
    setting = {
        "count": [0, 3, 100, 20],
        "n": [100, 20, 1000, 20],
        "delta": [0.05, 0.05, 0.01, 0.05],
    }
    upper = [0.029513049607039935, 0.34366380431428184, 0.1241858176701861, 1]
    lower = [0, 0.04216940788577859, 0.07905663790940787, 0.8608916593317348]
    np.testing.assert_allclose(c.binomial_upper(**setting), upper, rtol=1e-13)
    np.testing.assert_allclose(c.binomial_lower(**setting), lower, rtol=1e-13)


@pytest.mark.exhaustive
def test_gradients_are_those_of_the_beta_quantile(dtype):
    def quantile(count, n, delta):
        return special.betainccinv(count + 1, n - count, delta)

    points = np.array([[3, 20, 0.05], [1, 1000, 1e-12], [700, 1000, 0.9]])
    edges = np.array([[0, 5, 0.1], [5, 5, 0.1], [6, 5, 0.1], [0.5, 5, 0.1]])
    run = jax.jit(
        jax.vmap(jax.value_and_grad(lambda x: c.binomial_upper(x[0], n=x[1], delta=x[2])))
    )
    values, gradients = run(np.vstack([points, edges]))
    for point, gradient in zip(points, gradients, strict=False):
        steps = np.diag(point * 1e-5)
        expected = [(quantile(*point + s) - quantile(*point - s)) / (2 * s.sum()) for s in steps]
        np.testing.assert_allclose(gradient, expected, rtol=1e-3 if dtype == np.float32 else 1e-6)
    assert np.isfinite(gradients[3:5]).all()
    assert np.isnan(values[5:]).all()
    assert np.isnan(gradients[5:, 0]).all()


def test_it_needs_neither_the_host_nor_float64():
    bound = jax.jit(lambda count: c.binomial_upper(count, n=10**9, delta=1e-12))
    module = jax.export.export(bound, platforms=["tpu"])(np.int32(3)).mlir_module()
    assert "stablehlo.while" in module
    assert not re.search("callback|f64", module)


@pytest.mark.parametrize(
    ("count", "n", "message"),
    [
        (0.1, 10, "count must be a whole number from 0 to n (n = 10.0), but is 0.1"),
        (11, 10, "but is 11"),
        (10**9 + 1, 10**9, "but is 1000000001"),
        ([1, -1], 10, "count[1] is -1"),
        (1, 10.5, "n must be a whole number of at least 1, but is 10.5"),
    ],
)
def test_bad_input_is_named(count, n, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        c.binomial_upper(count, n=n, delta=0.05)
