"""The jobs by name. Those with a target come first, so that a timeout reaches them last."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from importlib import metadata

import jax

from benchmarks._harness import Row, describe_machine
from benchmarks.gpu import certifiers, formulas, simulations
from benchmarks.gpu.measurement import Job

_USABLE_MEMORY_FRACTION = 0.9


def generate_machine_row(scale: float) -> Iterator[Row]:
    device = jax.devices()[0]
    # JAX reports the limit of one process, which is this fraction of the device's memory.
    process_fraction = float(os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", 0.75))
    device_bytes = (device.memory_stats() or {}).get("bytes_limit", 0) / process_fraction
    usable_gb = round(_USABLE_MEMORY_FRACTION * device_bytes / 1e9)
    row = {"name": "machine", "platform": device.platform, "usable_device_gb": usable_gb}
    row |= describe_machine()
    for name in "cupy-cuda12x", "cupy-cuda13x", "optax":
        with contextlib.suppress(metadata.PackageNotFoundError):
            row[name] = metadata.version(name)
    yield row


MACHINE_JOB = Job(generate_machine_row)
JOBS = {
    "ucb1": Job(partial(simulations.generate_target_rows, "UCB1"), 4),
    "thompson": Job(partial(simulations.generate_target_rows, "Thompson"), 5),
    "kl_inverse": Job(formulas.generate_kl_inverse, 5),
    "posterior": Job(certifiers.generate_posterior, 6),
    "selection": Job(certifiers.generate_selection, 8),
    "descent": Job(certifiers.generate_descent_step, 10),
    "soundness_float32_even": Job(partial(formulas.generate_soundness_rows, "float32", 0, 2), 1),
    "soundness_float32_odd": Job(partial(formulas.generate_soundness_rows, "float32", 1, 2), 1),
    "soundness_float64": Job(partial(formulas.generate_soundness_rows, "float64", 0, 1), 1),
    "neural_minimize": Job(certifiers.generate_neural_minimize, 2),
    "neural_certify": Job(certifiers.generate_neural_certify, 3),
    "linucb": Job(simulations.generate_linucb, 2),
    "ucb1_1000_arms": Job(partial(simulations.generate_ucb1, 1000, 2**14, 2000), 2),
    "ucb1_100_arms": Job(partial(simulations.generate_ucb1, 100, 2**16, 2000), 1),
    "ucb1_32_arms": Job(partial(simulations.generate_ucb1, 32, 2**16, 2000), 1),
    "ucb1_4096_runs": Job(partial(simulations.generate_ucb1, 10, 4096, 10_000), 1),
    "klucb": Job(partial(simulations.generate_policy, "KLUCB"), 1),
    "exp3": Job(partial(simulations.generate_policy, "Exp3"), 1),
    "gaussian_arms": Job(simulations.generate_gaussian_arms, 1),
    "beta_arms": Job(simulations.generate_beta_arms, 1),
    "ucb1_log": Job(simulations.generate_logged, 3),
    "instances": Job(simulations.generate_instances, 1),
    "sweep": Job(simulations.generate_sweep, 1),
    "tiny": Job(simulations.generate_tiny, 1),
    "identify": Job(simulations.generate_identify, 1),
    "adam": Job(certifiers.generate_adam),
    "vote": Job(certifiers.generate_vote, 2),
    "concentration": Job(formulas.generate_concentration, 2),
    "audit": Job(formulas.generate_audit),
}
