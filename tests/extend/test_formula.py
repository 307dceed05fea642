"""What every formula promises about its input, tested through a few public ones."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds import concentration as c
from tests.optional import pd

GOOD = {"mean": 0.1, "n": 100, "delta": 0.05}
BAD = [
    ("mean", 1.5, "mean must be within range [0.0, 1.0], but is 1.5"),
    ("mean", [0.1, np.nan], "but mean[1] is nan"),
    ("mean", -1e-3, "but is -0.001"),
    ("n", 0, "n must be finite and at least 1, but is 0"),
    ("n", np.inf, "n must be finite"),
    ("delta", 0, "delta must be strictly between 0 and 1, but is 0"),
    ("delta", 1, "delta must be strictly between 0 and 1, but is 1"),
    ("delta", np.nan, "but is nan"),
    ("range", [1, 0], "range must be a finite pair with low < high, but is [1.0, 0.0]"),
]


@pytest.mark.parametrize(("name", "value", "message"), BAD)
@pytest.mark.parametrize("convert", [lambda x: x, jnp.asarray], ids=["host", "device"])
@pytest.mark.exhaustive
def test_a_bad_concrete_value_is_named(name, value, message, convert):
    with pytest.raises(ValueError, match=re.escape(message)):
        c.kl_upper(**GOOD | {name: convert(value)})


@pytest.mark.parametrize(("name", "value"), [case[:2] for case in BAD])
@pytest.mark.parametrize("bound", [c.kl_upper, c.hoeffding_lower])
@pytest.mark.exhaustive
def test_a_bad_traced_value_gives_nan_and_a_nan_gradient(bound, name, value):
    def total(x):
        return bound(**GOOD | {name: x}).sum()

    result, gradient = jax.jit(jax.value_and_grad(total))(jnp.asarray(value, float))
    assert np.isnan(result)
    assert np.isnan(gradient).any()


def test_a_bad_constant_is_an_error_under_jit_too():
    with pytest.raises(ValueError, match="delta must be"):
        jax.jit(lambda mean: c.kl_upper(mean, n=100, delta=5))(0.1)


@pytest.mark.gpu
def test_one_bad_entry_spoils_only_its_own_result():
    results = jax.jit(jb.kl_inverse_upper)(0.1, jnp.array([0.2, np.nan, -1]))
    np.testing.assert_allclose(results, [0.378391548847894, np.nan, np.nan], rtol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.gpu
def test_a_nan_in_a_long_sample_is_not_lost():
    samples = jnp.full((2, 5000), 0.5).at[1, 4500].set(np.nan)
    results = jax.jit(lambda x: c.split_kl_upper(x, knots=[0, 1], delta=0.05))(samples)
    assert np.isnan(results).tolist() == [False, True]
    with pytest.raises(ValueError, match=re.escape("samples[1, 4500] is nan")):
        c.split_kl_upper(samples, knots=[0, 1], delta=0.05)


@pytest.mark.gpu
def test_a_value_is_checked_before_float32_rounds_it_into_range():
    with pytest.raises(ValueError, match=re.escape("1.000000000001")):
        jb.kl_inverse_upper(1 + 1e-12, 0.1)


@pytest.mark.parametrize(
    "samples",
    [["0", "1"], None, [[0, 1], [0]], [1j], np.ma.array([0, 1], mask=[0, 1]), [], 0.5, [0, None]],
)
def test_what_is_no_sample_is_refused(samples):
    with pytest.raises(ValueError, match="samples must"):
        c.split_kl_upper(samples, knots=[0, 1], delta=0.05)


@pytest.mark.parametrize("knots", [[0], [0, 0, 1], [0, 1, 0.5], [0, np.inf]])
def test_bad_knots_are_refused(knots):
    with pytest.raises(ValueError, match="knots must"):
        c.split_kl_upper([0], knots=knots, delta=0.05)


def test_shapes_that_do_not_broadcast_are_named():
    with pytest.raises(ValueError, match=re.escape("mean (2,), n (3,)")):
        c.kl_upper([0.1, 0.2], n=[1, 2, 3], delta=0.05)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        np.array,
        jnp.array,
        pd.Series,
        lambda x: pd.Series(x, dtype="Int64"),
        lambda x: np.array(x, bool),
        lambda x: jnp.array(x, bool),
        lambda x: np.array(x, np.uint8),
        lambda x: jnp.array(x, jnp.bfloat16),
    ],
)
def test_any_kind_of_array_is_good_input(convert):
    value = c.split_kl_upper(convert([0, 1, 0, 0]), knots=[0, 1], delta=0.05)
    assert value == pytest.approx(float(c.kl_upper(0.25, n=4, delta=0.05)), rel=1e-5)


@pytest.mark.exhaustive
def test_the_dtype_of_the_data_is_kept(x64):
    assert c.kl_upper(np.float32(0.1), n=np.float64(100), delta=0.05).dtype == np.float32
    assert c.kl_upper(0.1, n=100, delta=0.05).dtype == np.float64


@pytest.mark.gpu
def test_a_huge_n_and_a_tiny_delta_work_in_float32():
    value = c.hoeffding_upper(0, n=10**12, delta=1e-50)
    assert value.dtype == np.float32
    assert value == pytest.approx(np.sqrt(50 * np.log(10) / 2e12), rel=1e-5)


@pytest.mark.exhaustive
def test_formulas_work_under_strict_promotion(dtype):
    with jax.numpy_dtype_promotion("strict"):
        gradient = jax.grad(lambda x: c.kl_upper(x, n=jnp.array(100), delta=0.05))(0.1)
    assert gradient == pytest.approx(float(jax.grad(c.kl_upper)(0.1, n=100, delta=0.05)))


def test_new_values_do_not_recompile(compilations):
    c.kl_upper(0.1, n=100, delta=0.05)
    with compilations() as count:
        c.kl_upper(0.2, n=10**10, delta=1e-40, range=(-1, 1))
    assert count() == 0
