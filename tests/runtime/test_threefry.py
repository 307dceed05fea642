import jax
import numpy as np
import pytest

from jaxbounds._runtime.unrolled_keys import unrolled


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
@pytest.mark.exhaustive
@pytest.mark.gpu
def test_an_unrolled_key_draws_what_jax_does(make_key, x64):
    @jax.jit
    def draws(key):
        keys = jax.random.split(jax.random.fold_in(key, 5), 3)
        dtypes = np.uint8, np.uint32, np.uint64
        return [jax.random.bits(k, (3, 5), dtype) for k, dtype in zip(keys, dtypes, strict=True)]

    key = make_key(7)
    assert unrolled(key).dtype != jax.random.key(7).dtype
    np.testing.assert_equal(*jax.device_get([draws(unrolled(key)), draws(key)]))


def test_other_generators_are_left_alone():
    key = jax.random.key(0, impl="rbg")
    assert unrolled(key) is key
    with jax.threefry_partitionable(False):
        assert unrolled(jax.random.key(0)).dtype == jax.random.key(0).dtype
