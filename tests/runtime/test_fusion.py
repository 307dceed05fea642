import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbounds._runtime.fusion import without_repeats
from jaxbounds._runtime.loops import in_groups


def normalised(x):
    return {"shares": x / (x[0] + x[1] + x[2] + 1), "size": 3, "absent": None}


@pytest.mark.parametrize(("function", "count"), [(normalised, 1), (lambda x: x / (x[0] + 1), 0)])
def test_only_a_costly_value_that_is_broadcast_is_kept_apart(function, count, rng):
    def apply(t, x):
        return without_repeats(t, lambda: function(x))

    x = jnp.asarray(rng.random((3, 5)))
    assert jax.jit(apply).lower(1, x).compile().as_text().count(" conditional(") == count
    jax.tree.map(np.testing.assert_allclose, jax.jit(apply)(1, x), jax.jit(function)(x))


def test_a_loop_in_groups_takes_each_step_once_and_in_order():
    run = jax.jit(lambda start, stop: in_groups(start, stop, lambda i, x: (3 * x + i) % 1009, 0))
    for start, stop in [(0, 0), (3, 30), (5, 37), (7, 100)]:
        expected = sum(i * 3 ** (stop - 1 - i) for i in range(start, stop)) % 1009
        assert run(start, stop) == expected


def test_a_random_key_can_be_kept_apart():
    def draw(t):
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(t), 1), 2)
        return jax.random.bits(key, (4,))

    np.testing.assert_array_equal(
        jax.jit(lambda t: without_repeats(t, lambda: draw(t)))(3), draw(3)
    )
