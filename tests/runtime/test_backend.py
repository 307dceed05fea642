"""Outward rounding survives an accelerator's compiler, or is refused."""

import re

import jax
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds._inputs import device_arrays
from jaxbounds._numerics.arrays import xp
from jaxbounds._runtime.backend import device_float64


def test_the_test_of_a_narrowing_cast_is_hidden_from_the_compiler(x64):
    """A GPU's compiler cancels a cast to float32 that is directly cast back."""
    bound = jax.jit(lambda risk, n: jb.selection.vc_upper(risk, vc_dim=n, n=1e4, delta=0.05))
    module = jax.export.export(bound, platforms=["cuda"])(np.float32(0.1), 3.3).mlir_module()
    main = module[module.index("@main") :].split("func.func")[0]
    narrowed = re.findall(r"(%\w+) = stablehlo.convert .*f64>\) -> tensor<f32>", main)
    widened = re.findall(r"stablehlo.convert (%\w+) .*f32>\) -> tensor<f64>", main)
    assert narrowed
    assert widened
    assert not set(narrowed) & set(widened)


@pytest.fixture
def only_a_tpu(monkeypatch):
    def local_devices(backend=None, real=jax.local_devices):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return real()

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(jax, "local_devices", local_devices)
    with jax.default_device(None):
        yield


def test_a_tpu_gives_float32_bounds_and_nothing_in_float64(only_a_tpu):
    assert jb.kl_inverse_upper(0.1, 0.2) == pytest.approx(0.378391548847894, abs=1e-6)
    with pytest.raises(ValueError, match="TPU has no true float64"):
        jb.pacbayes.certify_terms(0.1, kl=1, n=100, delta=0.05, bound=lambda risk, **rest: 1)
    with jax.enable_x64(True), pytest.raises(ValueError, match="TPU has no true float64"):
        jb.kl_inverse_upper(0.1, 0.2)


def test_beside_a_tpu_a_certificate_is_made_on_the_cpu(monkeypatch):
    expected = jb.pacbayes.certify_terms(0.1, kl=1, n=100, delta=0.05)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with jax.default_device(None):
        assert jb.pacbayes.certify_terms(0.1, kl=1, n=100, delta=0.05) == expected


def test_device_float64_computes_on_the_device_of_a_large_array():
    device = jax.devices("cpu")[2]
    values = jax.device_put(np.ones(2**16, np.float32), device)
    with device_float64(values):
        zeros = xp.zeros(3)
    assert (zeros.dtype, zeros.devices()) == (np.float64, {device})


@pytest.mark.parametrize("case", ["host", "small", "tpu"])
def test_device_float64_falls_back_to_numpy(case, monkeypatch):
    values = np.ones(8 if case == "small" else 2**16, np.float32)
    if case == "tpu":
        monkeypatch.setattr(device_arrays, "_get_platform", lambda array: "tpu")
    with device_float64(values if case == "host" else jax.device_put(values)):
        assert isinstance(xp.zeros(3), np.ndarray)
