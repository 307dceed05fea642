"""A recursion reduces losses on their devices, and rejects chunks that are evidently not i.i.d."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import jaxbounds as jb

pytestmark = pytest.mark.unoptimised
KEY = jax.random.key(0)
BOUNDS = {
    "kl": jb.pacbayes.kl_upper,
    "split_kl": functools.partial(jb.pacbayes.split_kl_upper, knots=[0, 0.5, 1]),
    "empirical_bernstein": jb.pacbayes.empirical_bernstein_upper,
}


@pytest.mark.parametrize(
    ("name", "device_count"), [("kl", 1), ("split_kl", 4), ("empirical_bernstein", 1)]
)
@pytest.mark.exhaustive
def test_recursive_reads_only_sums(name, device_count, rng, device_path, host_transfers, mesh_of):
    losses = (rng.random((60, 2000)) * np.linspace(0.3, 1, 60)[:, None]).astype(np.float32)
    options = {"num_stages": 2, "gamma": 0.5, "delta": 0.05, "bound": BOUNDS[name]}
    sharding = NamedSharding(mesh_of(device_count), PartitionSpec("devices"))
    on_device = jax.device_put(losses, sharding)
    with host_transfers() as transfers:
        value = jb.pacbayes.recursive(KEY, on_device, **options).certificate.value
    assert transfers.byte_count < losses.nbytes / 5
    expected = jb.pacbayes.recursive(KEY, losses, **options).certificate.value
    assert value == pytest.approx(expected, rel=1e-7)


def test_update_checks_range_on_device(device_path):
    recursion = jb.pacbayes.Recursion([1.0], sizes=[100], delta=0.05)
    with pytest.raises(ValueError, match=r"chunk\[2\] is 2"):
        recursion.update(jax.device_put(np.arange(100, dtype=np.float32)))


def test_update_rejects_sorted_losses(rng):
    losses = rng.random(400) < 0.3
    recursion = jb.pacbayes.Recursion([1.0], sizes=[200, 200], delta=0.05)
    first, second = np.split(np.sort(losses)[::-1], 2)
    recursion.update(first)
    with pytest.raises(ValueError, match=r"chunk 2 must have the distribution.*in 100.0% of its"):
        recursion.update(second)
    recursion.update(rng.permutation(first))
    assert recursion.certify().certificate.value > first.mean()


@pytest.mark.exhaustive
def test_neural_update_rejects_sorted_labels(rng):
    model, x = jb.neural.MLP((1, 2)), rng.normal(size=(100, 1))
    options = {"delta": 0.05, "num_steps": 0, "bound": jb.pacbayes.quadratic_upper}
    recursion = jb.neural.Recursion(KEY, model, model.prior(KEY), sizes=[100, 100], **options)
    recursion.update((x, np.zeros(100)))
    with pytest.raises(ValueError, match=r"y is at most 0 in 0.0% of its examples and 100.0%"):
        recursion.update((x, np.ones(100)))
