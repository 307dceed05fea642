"""Settings shared by the tests and the docstring examples."""

import gc
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax
import pytest
from jax._src import lru_cache

import jaxbounds as jb

CACHE_DIRECTORY = Path(__file__).parent / ".cache" / "jax"


def _put_atomically(cache: lru_cache.LRUCache, key: str, value: bytes) -> None:
    """Replaces JAX's write in place, which two workers or a killed one leave corrupt.

    JAX's own lock requires a size limit, with which every write reads the whole directory.
    """
    with tempfile.NamedTemporaryFile(dir=cache.path, delete=False) as file:
        file.write(value)
    os.replace(file.name, cache.path / f"{key}{lru_cache._CACHE_SUFFIX}")


lru_cache.LRUCache.put = _put_atomically
jax.config.update("jax_compilation_cache_dir", str(CACHE_DIRECTORY / "shared"))
# The scripts that tests start write in place, so each worker's scripts have their own directory.
worker_name = os.environ.get("PYTEST_XDIST_WORKER", "main")
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(CACHE_DIRECTORY / worker_name)

for name, value in {
    "jax_traceback_in_locations_limit": 0,  # they slow every lowering
    "jax_persistent_cache_min_compile_time_secs": 0,
}.items():
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)  # for the scripts that tests start

jax.config.update("jax_num_cpu_devices", 4)

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # workers share one GPU's memory
os.environ["MPLBACKEND"] = "agg"
# The scripts that tests start must find the package even if it is not installed.
paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

# Tracing makes many short-lived objects, and each full collection walks JAX's growing caches.
gc.set_threshold(200_000, 50, 100)


@pytest.fixture(autouse=True, scope="session")
def _one_device() -> Iterator[None]:
    """Each further device would compile again, so a test must ask for them."""
    with jax.default_device(jax.devices()[0]):
        yield


@pytest.fixture(autouse=True, scope="session")
def _example_imports(doctest_namespace: dict[str, Any]) -> None:
    doctest_namespace.update(jax=jax, jb=jb, jnp=jnp, optax=optax)
