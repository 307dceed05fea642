"""Times the calls of one job of `benchmarks.latency`. The first includes loading jaxbounds."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxbounds as jb

DELTA = 0.05
SIZES = 50, 3, 10, 20, 35, 60, 75, 90, 100


def errors(size: int, n: int = 2000) -> Any:
    """Returns those of models that find the same examples hard."""
    rng = np.random.default_rng(size)
    return rng.random((size, n)) < rng.uniform(0.1, 0.3, (size, 1)) * rng.uniform(0, 2, n)


def losses(*shape: int) -> Any:
    return np.random.default_rng(0).beta(2, 8, shape)


def vote(wrong: Any) -> Any:
    return jb.vote.minimize(jb.vote.statistics(wrong, np.zeros(wrong.shape[1])), delta=DELTA)


def simulate(key: jax.Array) -> Any:
    setting = {"truth": 0.5, "n": 100, "delta": DELTA}
    return jb.audit.simulate(key, jb.concentration.kl_upper, jax.random.uniform, **setting)


def train(key: jax.Array) -> Any:
    model, x = jb.neural.MLP((8, 16, 2)), losses(1000, 8)
    setting = {"delta": DELTA, "num_stages": 2, "num_steps": 20}
    return jb.neural.recursive(key, model, model.prior(key), (x, (x[:, 0] > 0.2) * 1), **setting)


def job(name: str) -> tuple[Callable[[Any], Any], list[Any]]:
    """Returns a function, and its argument for each call."""
    if name.endswith("_sequence"):
        samples = [losses(n) for n in range(1000, 1009)]
        return lambda x: getattr(jb.concentration, name)(x, delta=DELTA), samples
    if name.startswith("selection"):
        tables = [errors(size) if "errors" in name else losses(size, 1000) for size in SIZES]
        return lambda x: jb.selection.certify(x, delta=DELTA), tables
    if name == "pacbayes.minimize":
        risks = [losses(100 * size) for size in SIZES]
        return lambda x: jb.pacbayes.minimize(x, n=1000, delta=DELTA), risks
    if name == "vote.minimize":
        return vote, list(map(errors, SIZES))
    repeated = {
        "audit.simulate": simulate,
        "audit.exact": lambda _: jb.audit.exact(jb.concentration.kl_upper, n=100, delta=DELTA),
        "pacbayes.recursive": lambda key: jb.pacbayes.recursive(key, errors(100), delta=DELTA),
        "neural.recursive": train,
    }
    return repeated[name], [jax.random.key(0)] * 4


def main() -> None:
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    function, arguments = job(sys.argv[1])
    seconds, compilations = [], []
    for argument in arguments:
        events.clear()
        began = time.perf_counter()
        jax.block_until_ready(function(argument))
        seconds.append(time.perf_counter() - began)
        compilations.append(events.count("/jax/core/compile/jaxpr_to_mlir_module_duration"))
    print(json.dumps({"seconds": seconds, "compilations": compilations}))


if __name__ == "__main__":
    main()
