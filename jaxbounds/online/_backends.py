"""Chooses between the GPU kernel and XLA's loop, and checks the kernel before it is trusted."""

import collections
import dataclasses
import logging
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.tracing import is_within_transformation
from jaxbounds._runtime.devices import Devices
from jaxbounds.online import _tiling
from jaxbounds.online._environments.bernoulli import Bernoulli
from jaxbounds.online._kernel import scalars, threads
from jaxbounds.online._policies.ucb import UCB1
from jaxbounds.online._rollout import Rollout
from jaxbounds.online._rules import Rules

type BackendName = Literal["auto", "xla", "kernel"]
BACKEND_NAMES = "auto", "xla", "kernel"

_CHECKED_RUNS = 200  # a whole block of the kernel and part of another
_CHECKED_ROUNDS = 64  # after one for each arm
_MIN_AGREEMENT = 0.9  # Rounding may decide a near tie either way, and the run then differs.
_MAX_AUTO_OPERATIONS = 8000  # in a kernel. A larger one takes too long to compile for a default.
_MAX_CACHED_CHECKS = 256
_LOGGER = logging.getLogger("jaxbounds")
# For each kind of simulation, the fraction of runs that agreed, or why "auto" cannot check it.
_check_results: collections.OrderedDict[Any, float | str] = collections.OrderedDict()


def select_backend(
    backend: BackendName, rollout: Rollout, horizon: int, devices: Devices
) -> tuple[Rollout, str | None]:
    """Returns the rollout for a back end, and an error if the requested kernel fails its check."""
    fused = dataclasses.replace(rollout, fused=True)
    if backend == "xla" or (backend == "auto" and rollout.backend.is_cpu):
        return rollout, None
    if rollout.backend.is_cpu:
        threads.require_device(devices.local[0])
        return fused, None

    result = _check_kernel(fused, horizon, devices, is_auto=backend == "auto")
    if isinstance(result, str):
        error = result
    elif result < _MIN_AGREEMENT:
        error = (
            f'backend="kernel" agrees with XLA in only {result:.0%} of {_CHECKED_RUNS} short runs, '
            'so it cannot be trusted with this device and this version of JAX: use backend="xla"'
        )
    else:
        return fused, None
    if backend == "kernel":
        return fused, error
    _LOGGER.info('backend="auto" uses XLA, because %s', error)
    return rollout, None


def _check_kernel(rollout: Rollout, horizon: int, devices: Devices, is_auto: bool) -> float | str:
    """Returns the cached result for simulations with these types and shapes, or computes it."""
    horizon = min(horizon, rollout.first_game().env.num_arms + _CHECKED_ROUNDS)
    rules = rollout.rules._replace(log_length=min(rollout.rules.log_length, horizon))
    # NumPy arrays stay concrete under jit.
    schedule: Any = {
        "root": np.zeros(rollout.root.shape, np.uint32),
        "rounds": np.array([horizon], np.int32),
    }
    short = dataclasses.replace(rollout, rules=rules, **schedule)
    if is_within_transformation() and _closes_over_tracers(short):
        return "policy or env holds traced values outside its pytree" if is_auto else 1.0
    leaves, structure = jax.tree.flatten(short)
    types = tuple((x.shape, x.dtype) for x in leaves)
    is_traced = checks.is_traced(leaves)
    key = devices.local[0], structure, types, horizon, is_traced, is_auto, jax.enable_x64.value
    if key not in _check_results:
        with jax.core.eval_context():
            _check_results[key] = (_try_check if is_auto else _run_check)(short, devices)
        while len(_check_results) > _MAX_CACHED_CHECKS:
            _check_results.popitem(last=False)
    return _check_results[key]


def _closes_over_tracers(rollout: Rollout) -> bool:
    unfused = dataclasses.replace(rollout, fused=False)
    return unfused.closes_over_tracers(jax.eval_shape(lambda x: x.start(0, 1), unfused))


def _try_check(rollout: Rollout, devices: Devices) -> float | str:
    try:
        with scalars.MAX_OPERATIONS(_MAX_AUTO_OPERATIONS):
            return _run_check(rollout, devices)
    except Exception as error:  # Mosaic has no error type, and XLA raises a user's errors again
        return f"{type(error).__name__}: {error}"


def _run_check(rollout: Rollout, devices: Devices) -> float:
    """Returns the fraction of some short runs in which the kernel agrees with XLA."""
    for device in devices.local:
        threads.require_device(device)
    if checks.is_traced(rollout):
        # Traced parameters have no values yet, so this is only lowered, and UCB1 checks the device.
        types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), rollout)
        jax.jit(_run_block).lower(types)
        env, rules = Bernoulli(rewards=[0.5, 0.4, 0.2]), Rules(False, False, 0)
        reference = Rollout(
            rollout.root.reshape(-1)[:2], UCB1(), env, rollout.rounds, rules, rollout.backend
        )
        reference = dataclasses.replace(reference, fused=True)
        return float(_check_kernel(reference, _CHECKED_ROUNDS, devices, is_auto=False))
    first_pair = _tiling.tile(devices.on_first(rollout), (0, 0), (1, 1, _CHECKED_RUNS))
    return float(_measure_agreement(first_pair))


def _run_block(rollout: Rollout) -> Any:
    return rollout.run(_CHECKED_RUNS, Devices.default())


@jax.jit
def _measure_agreement(rollout: Rollout) -> jax.Array:
    actual, expected = (_run_block(dataclasses.replace(rollout, fused=x)) for x in (True, False))
    is_equal = jnp.ones_like(expected.parameters_valid)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        is_close = jnp.isclose(x, y, rtol=1e-3, atol=1e-3, equal_nan=True)
        is_equal &= is_close.reshape(*is_equal.shape, -1).all(-1)
    return (is_equal | ~expected.parameters_valid).mean()  # a NaN parameter has an error of its own
