"""Runs small jobs from NumPy input in a fresh process, and prints what they did to JAX as JSON."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path

import jax
import numpy as np
from jax._src import xla_bridge

import jaxbounds as jb
from jaxbounds.cli import main

DATA, DELTA = Path(__file__).parents[1] / "examples" / "data", 0.05
ERRORS = np.random.default_rng(0).random((5, 300)) < 0.2
RISKS, LABELS = ERRORS.mean(1), np.zeros(300, bool)
COMMANDS = [
    ["certify", f"{DATA}/errors.csv"],
    ["evaluate", f"{DATA}/clicks.txt", "--uniform", "--num-arms", "3", "--target-arm", "2"],
    ["vote", f"{DATA}/predictions.csv", "--label", "truth"],
    ["vote", f"{DATA}/predictions.csv", "--label", "truth", "--bound", "tandem"],
]


def run_command(arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(arguments) == 0


def run_jobs_without_arrays(commands):
    """Runs the jobs whose results hold no JAX array."""
    jb.selection.certify(ERRORS, delta=DELTA, differences=True).difference(0, 1)
    jb.selection.certify((0.3 * ERRORS).tolist(), delta=DELTA, prior=[0.2] * 5)
    jb.pacbayes.certify([0.2] * 5, RISKS, n=300, delta=DELTA)
    jb.pacbayes.certify_terms(0.1, kl=1, n=300, delta=DELTA)
    jb.vote.predict(ERRORS)
    log = jb.offline.Log(
        actions=np.random.default_rng(1).integers(2, size=300),
        rewards=ERRORS[1],
        propensities=[0.5] * 300,
    )
    jb.offline.evaluate(log, [0.7, 0.3], delta=DELTA)
    for arguments in commands:
        run_command(arguments)


def run_jobs_with_arrays(commands):
    """Returns results that hold JAX arrays."""
    stats = jb.vote.statistics(ERRORS, LABELS) + jb.vote.statistics(ERRORS[:, :9], LABELS[:9])
    repr(stats)
    jb.vote.certify(stats, delta=DELTA)
    fits = jb.pacbayes.minimize(RISKS, n=300, delta=DELTA), jb.vote.minimize(stats, delta=DELTA)
    comparison = jb.vote.compare(stats, delta=DELTA, bounds=[jb.vote.tandem_upper])
    selected = jb.vote.select(ERRORS, LABELS, delta=DELTA)
    for arguments in commands:
        run_command(arguments)
    posteriors = comparison.posteriors, selected.posteriors
    return stats, posteriors, [(fit.posterior, fit.history.values) for fit in fits]


def report(commands):
    run_jobs_without_arrays(commands[:2])
    has_backend = xla_bridge.backends_are_initialized()
    # Without an accelerator, a second CPU device stands in for one.
    default = jax.devices()[-1 if jax.default_backend() == "cpu" else 0]
    jax.config.update("jax_default_device", default)
    events, targets, device_put = [], [], jax.device_put
    jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: events.append(name))

    def record_device_put(*args, **kwargs):
        targets.append(device_put(*args, **kwargs))
        return targets[-1]

    jax.device_put = record_device_put
    results = run_jobs_with_arrays(commands[2:])
    arrays = [x for x in jax.tree.leaves((results, targets)) if isinstance(x, jax.Array)]
    memory = default.memory_stats() or {}
    return {
        "has_backend": has_backend,
        "num_arrays": len(arrays),
        "num_on_default_device": sum(default in x.devices() for x in arrays),
        "num_compilations": sum(name.startswith("/jax/core/compile/") for name in events),
        "reserved_bytes": max(memory.get(name, 0) for name in ("pool_bytes", "peak_bytes_in_use")),
        "preallocate": os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"),
    }


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    print(json.dumps(report(COMMANDS if "--commands" in sys.argv else [])))
