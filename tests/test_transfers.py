import jax
import jax.numpy as jnp
import numpy as np
import pytest

READERS = {
    "asarray": np.asarray,
    "array": lambda x: np.array(x, np.float64),
    "ufunc": np.sqrt,
    "device_get": jax.device_get,
    "tolist": lambda x: x.tolist(),
    "tobytes": lambda x: x.tobytes(),
}


@pytest.mark.gpu
@pytest.mark.parametrize("reader", READERS)
def test_host_transfers_counts_a_copy(host_transfers, reader):
    x = jnp.ones(1000, jnp.float32)
    with host_transfers() as transfers:
        READERS[reader](x)
    assert transfers.byte_count == 4000
    READERS[reader](x)
    assert transfers.byte_count == 4000


@pytest.mark.gpu
def test_host_transfers_counts_only_the_result_of_a_reduction(host_transfers):
    x = jnp.ones(1000, jnp.float32)
    with host_transfers() as transfers:
        total = x.sum()
        assert transfers.byte_count == 0
        assert float(total) == 1000
    assert transfers.byte_count == 4


def test_host_transfers_counts_buffers_and_shards(host_transfers, mesh_of):
    x = jax.device_put(np.ones(1000, np.float32), jax.devices("cpu")[0])
    sharded = jax.device_put(x, jax.NamedSharding(mesh_of(4), jax.P("devices")))
    with host_transfers() as transfers:
        memoryview(x), np.from_dlpack(x), np.asarray(sharded)
    assert transfers.byte_count == 3 * 4000
