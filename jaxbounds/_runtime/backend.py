"""The kind of device that work runs on, what its compiler needs, and where float64 is true."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from jaxbounds._inputs.device_arrays import eager_float64, stays_on_device
from jaxbounds._numerics.arrays import numpy_mode
from jaxbounds._numerics.placement import get_host_platform

# Compiler options for work that has a thread on each core of a CPU, and can fill its registers.
ONE_CORE = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}


class Backend(NamedTuple):
    """A platform, such as "cpu", "gpu" or "tpu". Block sizes and loops are tuned for it."""

    platform: str

    @classmethod
    def default(cls) -> "Backend":
        """Returns the back end that new arrays go to."""
        device = jax.default_device.value or jax.default_backend()
        return cls(str(getattr(device, "platform", device)))

    @classmethod
    def of(cls, array: jax.Array) -> "Backend":
        """Returns the back end that holds a concrete array."""
        return cls(next(iter(array.devices())).platform)

    @property
    def is_cpu(self) -> bool:
        """Whether it is the CPU, which wants small blocks and a thread for each core."""
        return self.platform == "cpu"

    def require_float64(self) -> None:
        """Raises if float64 is only emulated, so that no rounding margin would hold."""
        if self.platform == "tpu":
            raise ValueError(
                "a TPU has no true float64, so a bound cannot be rounded outward in it. Use "
                "float32 there, and keep the CPU in JAX_PLATFORMS for certificates."
            )


@contextlib.contextmanager
def host_float64(numpy: bool = False) -> Iterator[None]:
    """Computes in float64, on the CPU if JAX has it. Only for use outside any transformation.

    With `numpy`, which is only for this package's own code, nothing is compiled, and no back end
    is initialised.
    """
    device: Any = get_host_platform()  # listing the devices would initialise every back end
    if not numpy:
        try:
            device = jax.local_devices(backend="cpu")[0]
        except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
            device = None
    with jax.enable_x64(True), jax.default_device(device), numpy_mode(numpy):
        if not numpy:
            Backend.default().require_float64()
        yield


def find_resident_array(*trees: Any) -> jax.Array | None:
    """Returns the leaf that stays on the most devices, or None if the host reduces all leaves."""
    arrays = filter(stays_on_device, jax.tree.leaves(trees))
    return max(arrays, key=lambda x: len(x.sharding.device_set), default=None)


def is_reduced_on_device(*trees: Any) -> bool:
    """Returns whether `device_float64` selects JAX for these concrete pytrees."""
    return find_resident_array(trees) is not None


def device_float64(*trees: Any) -> contextlib.AbstractContextManager[None]:
    """Computes in float64: in JAX beside a leaf that stays on its devices, or else in NumPy."""
    array = find_resident_array(trees)
    return host_float64(numpy=True) if array is None else eager_float64(array)
