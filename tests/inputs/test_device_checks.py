"""Large JAX arrays are validated on their devices, with the error messages of host arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds._inputs import checks, domains
from jaxbounds._inputs.device_arrays import MIN_DEVICE_SIZE

SHAPE = 4, 2**14
UNIT_RANGE = np.array([0.0, 1.0])


def get_error_message(*arguments):
    with pytest.raises(ValueError, match="must be") as error:
        checks.check("x", *arguments)
    return str(error.value)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("array_dtype", "value", "domain", "others", "expected"),
    [
        ("float32", np.nan, domains.PROBABILITY, (), "x must be in [0, 1], but x[2, 7] is nan"),
        ("float32", 1.1, domains.IN_RANGE, (UNIT_RANGE,), "[0.0, 1.0], but x[2, 7] is 1.1"),
        ("int32", 2**24 + 1, domains.classes_below(2**24 + 1), (), "x[2, 7] is 16777217.0"),
        ("bool", True, domains.IN_RANGE, (UNIT_RANGE * (1 - 1e-12),), "x[2, 7] is 1.0"),
    ],
)
def test_check_fetches_only_the_violation(
    host_transfers, array_dtype, value, domain, others, expected
):
    x = np.zeros(SHAPE, array_dtype)
    valid = jnp.array(x)
    x[2, 7] = x[3, 1] = value
    invalid = jnp.array(x)
    with host_transfers() as transfers:
        checks.check("x", valid, domain, *others)
        message = get_error_message(invalid, domain, *others)
    assert transfers.byte_count < 64, transfers
    assert message.endswith(expected)
    assert message == get_error_message(x, domain, *others)


def test_check_sums_in_float64_on_the_device(host_transfers, dtype):
    x = np.full(SHAPE, 1 / SHAPE[1], dtype)
    x[1, 0] += 0.5
    on_device = jnp.array(x)
    with host_transfers() as transfers:
        message = get_error_message(on_device, domains.DISTRIBUTION)
    assert transfers.byte_count < 64, transfers
    assert message.endswith("but the sum of x[1] is 1.5")


@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_check_does_not_gather_shards(host_transfers, axis_type):
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("devices",), (axis_type,))
    x = np.zeros(SHAPE, np.float32)
    x[3, -1] = -1
    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P(None, "devices")))
    with jax.set_mesh(mesh), host_transfers() as transfers:
        message = get_error_message(sharded, domains.PROBABILITY)
    assert transfers.byte_count < 64, transfers
    assert message.endswith(f"x[3, {SHAPE[1] - 1}] is -1.0")


def test_check_accepts_positive_subnormal_numbers():
    x = np.full(MIN_DEVICE_SIZE, 1e-40, np.float32)
    checks.check("x", jnp.array(x), domains.POSITIVE)
    x[5] = 0
    assert get_error_message(jnp.array(x), domains.POSITIVE).endswith("x[5] is 0.0")


def test_check_raises_for_a_constant_inside_jit():
    x = jnp.zeros(MIN_DEVICE_SIZE).at[9].set(2)
    with pytest.raises(ValueError, match=r"\[9\] is 2.0"):
        jax.jit(lambda delta: jb.concentration.gaffke_upper(x, delta=delta)).trace(0.05)
