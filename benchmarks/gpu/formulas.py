"""The formulas' speed and soundness, and an audit. Rates are in input values per second."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxbounds as jb
from benchmarks._harness import Row
from benchmarks.gpu import baselines
from benchmarks.gpu.measurement import Estimate, Measurement, scale_size

DELTA = 0.05
_NUM_CHECKED = 10_000


def generate_soundness_rows(dtype: str, shard: int, num_shards: int, scale: float) -> Iterator[Row]:
    from benchmarks import soundness  # it imports the tests' oracles, which only this job needs

    for row in soundness.check_formulas([dtype], scale, True, shard, num_shards):
        row["name"] = row.pop("function")
        if row["unsound"]:
            row["error"] = f"{row['unsound']} of {row['inputs']} results are unsound"
        yield row


@partial(jax.jit, static_argnums=0)
def _make_kl_inputs(size: int) -> tuple[jax.Array, jax.Array]:
    p_key, budget_key = jax.random.split(jax.random.key(0))
    p = jax.random.uniform(p_key, (size,), jnp.float32, 0.001, 0.999)
    return p, 10 ** jax.random.uniform(budget_key, (size,), jnp.float32, -5, 0)


def generate_kl_inverse(scale: float) -> Iterator[Measurement]:
    size = scale_size(10**8, scale)
    p, budget = _make_kl_inputs(size)
    measure = partial(Measurement, work=size, size=f"{size} float32 values")

    def estimate(q: jax.Array) -> Estimate:
        # The plain formula cancels, which costs bisection digits at small budgets.
        return Estimate(np.asarray(q[:_NUM_CHECKED]), 1e-4)

    bisect = partial(baselines.bisect_kl_inverse, p, budget)
    gradient = jax.jit(jax.grad(lambda p, budget: jb.kl_inverse_upper(p, budget).sum()))
    yield measure("add", partial(jax.jit(jnp.add), p, budget), role="floor")
    yield measure("unrolled bisection", bisect, role="baseline", estimate=estimate)
    yield measure("jit", partial(jax.jit(jb.kl_inverse_upper), p, budget), estimate=estimate)
    yield measure("eager", partial(jb.kl_inverse_upper, p, budget), estimate=estimate)
    yield measure("gradient", partial(gradient, p, budget), estimate=estimate, problem="gradient")


def generate_concentration(scale: float) -> Iterator[Measurement]:
    num_rows, length = scale_size(10**4, scale, minimum=2), scale_size(10**5, scale)
    losses = jax.random.uniform(jax.random.key(0), (num_rows, 1000)) ** 4
    sequence = losses.ravel()[:length]
    for function, samples in [
        (jb.concentration.gaffke_upper, losses),
        (jb.concentration.betting_sequence, sequence),
    ]:
        name = function.__name__
        measure = partial(Measurement, work=samples.size, size=str(samples.shape), group=name)
        yield measure(f"sums for {name}", partial(baselines.sum_rows, samples), role="floor")
        yield measure(name, partial(function, samples, delta=DELTA))


def generate_audit(scale: float) -> Iterator[Measurement]:
    num_trials, n, key = scale_size(10**8, scale), 100, jax.random.key(0)
    measure = partial(Measurement, work=num_trials * n, size=f"{num_trials} trials of {n}")
    block_size = min(num_trials, 10**6)

    @jax.jit
    def draw_means(key: jax.Array) -> jax.Array:
        def sum_block(block_key: jax.Array) -> jax.Array:
            return jax.random.uniform(block_key, (block_size, n)).mean(1).sum()

        return jax.lax.map(sum_block, jax.random.split(key, num_trials // block_size))

    def simulate() -> jax.Array:
        options = {"truth": 0.5, "n": n, "delta": DELTA, "num_trials": num_trials}
        bound, draw = jb.concentration.kl_upper, jax.random.uniform
        return jb.audit.simulate(key, bound, draw, progress=False, **options).slack

    num_drawn = num_trials // block_size * block_size * n
    yield measure("draws alone", partial(draw_means, key), work=num_drawn, role="floor")
    yield measure("kl_upper", simulate)
