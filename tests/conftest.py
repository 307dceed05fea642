import contextlib
import os
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxbounds._inputs import device_arrays
from jaxbounds._runtime import allowance
from jaxbounds._runtime.backend import Backend
from jaxbounds._runtime.devices import Devices
from tests.optional import PACKAGES, Missing
from tests.transfers import count_host_transfers

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    given = [
        x for value in item.funcargs.values() if isinstance(value, dict) for x in value.values()
    ]
    if any(isinstance(x, Missing) for x in given):
        pytest.skip("needs pandas")
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) in PACKAGES and not find_spec(package):
            pytest.skip(f"needs {package}")
        raise


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Runs a test once without x64 and once with it, and gives the default float dtype."""
    with jax.enable_x64(request.param == "float64"):
        yield np.dtype(request.param)


@pytest.fixture(autouse=True)
def _no_earlier_work():
    """Whether a recurring job is compiled must not depend on the tests that ran before."""
    allowance.ledger.cache_clear()


@pytest.fixture
def compiled(monkeypatch):
    """Has JAX do small jobs too, as it does large ones."""
    monkeypatch.setattr(allowance.Allowance, "covers", lambda self, work: False)


@pytest.fixture(params=["numpy", "jax"])
def engine(request, monkeypatch):
    """Runs a test once as a job that is small, and once as if it were large."""
    if request.param == "jax":
        request.getfixturevalue("compiled")
    else:
        monkeypatch.setattr(allowance, "ledger", lambda signature: [0])


@pytest.fixture
def device_path(monkeypatch):
    """Keeps JAX arrays of 64 or more entries on their devices, as large ones are kept."""
    monkeypatch.setattr(device_arrays, "MIN_DEVICE_SIZE", 64)


@pytest.fixture
def host_transfers():
    """A context manager whose value has the `byte_count` of JAX arrays read by the host."""
    return count_host_transfers


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def data_file():
    """Finds a public data set in JAXBOUNDS_DATA or else ../shared/data, or skips the test."""

    def find(name):
        path = Path(os.environ.get("JAXBOUNDS_DATA", SHARED_DATA), name)
        if not path.exists():
            pytest.skip(f"needs {name} in the folder that JAXBOUNDS_DATA names")
        return path

    return find


@pytest.fixture
def as_accelerator(monkeypatch):
    """A context manager that takes the paths of a GPU, on a device whose traces are kept apart."""

    @contextlib.contextmanager
    def pretend():
        with monkeypatch.context() as patch, jax.default_device(jax.devices("cpu")[3]):
            patch.setattr(Devices, "backend", Backend("gpu"))
            yield

    return pretend


@pytest.fixture
def mesh_of():
    """Returns a mesh of that many CPU devices."""
    return lambda count: jax.sharding.Mesh(jax.devices("cpu")[:count], "devices")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def compilations():
    """A context manager that gives a function: how many programs has JAX lowered so far?"""

    @contextlib.contextmanager
    def watch():
        events = []

        def listen(event, duration, **details):
            events.append(event)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield lambda: events.count("/jax/core/compile/jaxpr_to_mlir_module_duration")
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    with watch() as count:
        jax.jit(lambda x: x)(0)
    assert count() == 1, "JAX no longer reports lowering under this name"
    return watch
