import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds import concentration as c
from tests.oracles import scipy_kl_upper


def hoeffding(n, delta=0.05):
    return c.hoeffding_upper(0, n=n, delta=delta)


def test_the_vc_sample_size_is_exact_without_x64():
    bound = functools.partial(jb.selection.vc_upper, 0, vc_dim=11, delta=0.01)
    size = jb.sample_size(bound, 0.01)
    assert (size, type(size)) == (15_609_626, int)


def test_it_matches_hoeffdings_closed_form(rng):
    targets = np.append([5, 1.2, 1e-6], 10 ** rng.uniform(-5, 0, 50))
    real, sizes = np.log(20) / (2 * targets**2), jb.sample_size(hoeffding, targets)
    assert (np.ceil(real) <= sizes).all()
    assert (sizes <= np.ceil(real * (1 + 1e-14))).all()


def test_a_lower_bound_rises_to_its_target():
    size = jb.sample_size(lambda n: c.kl_lower(0.9, n=n, delta=0.05), 0.88, side="lower")
    assert (
        scipy_kl_upper(0.1, np.log(20) / size)
        <= 0.12
        < scipy_kl_upper(0.1, np.log(20) / (size - 1))
    )


def test_limits_keep_a_bound_within_its_domain():
    def serfling(n):
        return c.serfling_upper(0, n=n, population=1000, delta=0.05)

    sizes = np.arange(1, 1001)
    expected = sizes[np.sqrt((1001 - sizes) * np.log(20) / (2000 * sizes)) <= 0.01][0]
    assert jb.sample_size(serfling, 0.01, at_most=1000) == expected
    assert jb.sample_size(lambda n: 1 / (n - 1), 5, at_least=2) == 2


def test_a_bound_in_plain_python():
    assert jb.sample_size(lambda n: 1 / math.isqrt(n), 0.001) == 10**6


def test_each_entry_is_searched_with_a_plain_number():
    def bounds(n):
        assert type(n) is int
        return np.array([[1], [8]]) * (10**30 / n**3)

    sizes = jb.sample_size(bounds, [1, 1000])
    assert sizes.tolist() == [[10**10, 10**9], [2 * 10**10, 2 * 10**9]]


def test_traced_entries_and_second_derivatives(x64):
    def sizes(target):
        return jb.sample_size(lambda n: jnp.array([1.0, 3.0]) / jnp.sqrt(n), target)

    assert jax.jit(sizes)(0.0101).tolist() == [9803, 88227]
    np.testing.assert_allclose(jax.jit(jax.hessian(sizes))(0.01), [6e8, 54e8], rtol=1e-3)


@pytest.mark.exhaustive
def test_it_works_under_jit_vmap_and_grad(dtype):
    def size(target, delta):
        return jb.sample_size(functools.partial(hoeffding, delta=delta), target)

    targets, deltas = np.array([0.05, 1e-5, 5, 1e-9, 0.05]), np.array([0.01, 0.01, 0.5, 0.01, 2])
    run = jax.jit(jax.vmap(jax.value_and_grad(size, (0, 1))))
    sizes, (per_target, per_delta) = run(targets, deltas)
    large = math.ceil(np.log(100) / 2e-10)
    np.testing.assert_allclose(
        sizes, [922, large, 1, np.nan, np.nan], rtol=64 * np.finfo(dtype).eps
    )
    assert float(sizes[1]) >= large
    np.testing.assert_allclose(per_target[:4:2], [-2 * 922 / 0.05, 0], rtol=2e-3)
    assert float(per_delta[0]) == pytest.approx(-1 / (0.01 * 2 * 0.05**2), rel=2e-3)


@pytest.mark.exhaustive
def test_it_notices_what_only_the_bound_has_traced():
    sizes = jax.vmap(lambda delta: jb.sample_size(lambda n: hoeffding(n, delta), 0.05))
    assert sizes(np.array([0.01, 0.005])).tolist() == [922, 1060]


@pytest.mark.parametrize(
    ("bound", "arguments", "message"),
    [
        (lambda n: 0.3 + 1 / n, {}, "still 0.2 short of the target at n = 1,000,000,000,000,000"),
        (lambda n: 1 / n, {"at_most": 5}, "at n = 5"),
        (lambda n: math.nan, {}, "is NaN at n = 1"),
        (lambda n: 0.2 - n**-0.01, {}, "If it is a lower bound, pass side='lower'"),
        (lambda n: math.sqrt(1000 - n) + 1, {}, "fails at n = 1024: "),
        (lambda n: (0, 1), {}, "returns a pair"),
        (0.3, {}, "bound must be a function of n"),
        (hoeffding, {"target": math.nan}, "target must be finite"),
        (hoeffding, {"at_least": 9, "at_most": 8}, "at_most must be a whole number from 9"),
    ],
)
def test_bad_input_is_named(bound, arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        jb.sample_size(bound, **{"target": 0.1} | arguments)
