"""Bandit simulations in the kernel and in XLA. Rates are in steps (runs × rounds) per second."""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks._harness import HostArray, Row
from benchmarks._ucb1_baselines import ucb1_vmap_of_scan
from benchmarks.gpu import baselines, cuda
from benchmarks.gpu.measurement import Estimate, Measurement, scale_size, scale_width
from jaxbounds import online

BACKENDS = "xla", "kernel"
_GAP = 0.1
# The references give ties to the best arm, a bias that a larger sample would detect.
_MAX_SAMPLE_SIZE = 256


@dataclasses.dataclass(frozen=True)
class _Shape:
    num_arms: int
    num_runs: int
    horizon: int

    def make_means(self) -> HostArray:
        return np.array([0.5] + [0.5 - _GAP] * (self.num_arms - 1))

    def make_bernoulli(self) -> online.Environment:
        return online.Bernoulli(rewards=self.make_means())

    def make_measurement(self, name: str, run: Any, **fields: Any) -> Measurement:
        size = f"{self.num_arms} arms, {self.num_runs} runs, {self.horizon} rounds"
        fields = {"estimate": _estimate_final_regret, "problem": self} | fields
        return Measurement(name, run, self.num_runs * self.horizon, size, **fields)

    def simulate(self, policy: Any, env: Any, key: jax.Array, **options: Any) -> jax.Array:
        sizes = {"horizon": self.horizon, "num_runs": self.num_runs}
        runs = online.simulate(key, policy, env, progress=False, **sizes, **options)
        return jax.block_until_ready(runs).pseudo_regret


def _scale_shape(num_arms: int, num_runs: int, horizon: int, scale: float) -> _Shape:
    return _Shape(
        scale_width(num_arms, scale, minimum=3),
        scale_size(num_runs, scale, multiple=cuda.BLOCK_SIZE),
        scale_size(horizon, scale, minimum=64, multiple=cuda.ROUNDS_PER_ITERATION),
    )


def _estimate_mean_regret(regrets: Any) -> Estimate:
    """The tolerance is four standard errors, and one play for the order of ties."""
    standard_error = float(regrets.std()) / math.sqrt(min(regrets.size, _MAX_SAMPLE_SIZE))
    return Estimate(float(regrets.mean()), 4 * standard_error + _GAP / math.sqrt(2))


def _estimate_final_regret(pseudo_regret: jax.Array) -> Estimate:
    return _estimate_mean_regret(np.asarray(pseudo_regret[..., -1], np.float64))


def _estimate_regret_from_counts(counts: Any, horizon: int) -> Estimate:
    counts = np.asarray(counts)
    if not (counts.sum(1) == horizon).all():
        raise ValueError(f"the counts of a run do not sum to horizon={horizon}")
    return _estimate_mean_regret(_GAP * (horizon - counts[:, 0].astype(np.float64)))


def _generate_cuda(policy_name: str, shape: _Shape) -> Iterator[Measurement | Row]:
    def estimate(counts: Any) -> Estimate:
        return _estimate_regret_from_counts(counts.get().T, shape.horizon)

    for name in cuda.get_kernel_names(policy_name, shape.num_arms):
        if reason := cuda.get_skip_reason():
            yield {"name": f"CUDA {name}", "skipped": reason}
            continue
        run = partial(cuda.run_kernel, name, shape.make_means(), shape.horizon, shape.num_runs)
        yield shape.make_measurement(f"CUDA {name}", run, role="floor", estimate=estimate)


def _measure_scan(policy_name: str, shape: _Shape) -> Measurement:
    means = jnp.asarray(shape.make_means())
    if policy_name == "UCB1":
        run = partial(ucb1_vmap_of_scan, means, 2.0, shape.horizon, shape.num_runs)
    else:
        run = partial(baselines.simulate_thompson, means, shape.horizon, shape.num_runs)
    estimate = partial(_estimate_regret_from_counts, horizon=shape.horizon)
    return shape.make_measurement("vmap of scan", run, role="baseline", estimate=estimate)


def _measure_simulation(
    name: str, shape: _Shape, policy: Any, env: Any, **options: Any
) -> Measurement:
    run = partial(shape.simulate, policy, env, jax.random.key(0), **options)
    return shape.make_measurement(name, run)


def _generate_backends(
    shape: _Shape, policy: Any, env: Any, **options: Any
) -> Iterator[Measurement]:
    for backend in BACKENDS:
        yield _measure_simulation(
            backend, shape, policy, env, backend=backend, **{"num_records": 1} | options
        )


def generate_target_rows(policy_name: str, scale: float) -> Iterator[Measurement | Row]:
    """The slow implementations get a shorter horizon, and are checked against each other."""
    horizon, short_horizon = {"UCB1": (10_000, 1000), "Thompson": (2000, 64)}[policy_name]
    shape, short_shape = (_scale_shape(10, 2**20, t, scale) for t in (horizon, short_horizon))
    arguments = getattr(online, policy_name)(), shape.make_bernoulli()
    yield from _generate_cuda(policy_name, shape)
    yield _measure_scan(policy_name, short_shape)
    yield _measure_simulation("default", shape, *arguments)
    yield _measure_simulation("num_records=1", shape, *arguments, num_records=1)
    yield _measure_simulation("kernel", shape, *arguments, num_records=1, backend="kernel")
    yield _measure_simulation("xla", short_shape, *arguments, num_records=1, backend="xla")
    if policy_name == "UCB1":
        traced = jax.jit(partial(shape.simulate, *arguments, num_records=1, backend="kernel"))
        yield shape.make_measurement("kernel under jit", partial(traced, jax.random.key(0)))


def generate_ucb1(
    num_arms: int, num_runs: int, horizon: int, scale: float
) -> Iterator[Measurement | Row]:
    shape = _scale_shape(num_arms, num_runs, horizon, scale)
    yield from _generate_cuda("UCB1", shape)
    yield _measure_scan("UCB1", shape)
    yield from _generate_backends(shape, online.UCB1(), shape.make_bernoulli())


def generate_tiny(scale: float) -> Iterator[Measurement]:
    shape = dataclasses.replace(_scale_shape(10, 100, 10_000, scale), num_runs=100)
    yield _measure_scan("UCB1", shape)
    yield _measure_simulation("default", shape, online.UCB1(), shape.make_bernoulli())
    yield from _generate_backends(shape, online.UCB1(), shape.make_bernoulli(), num_records=None)


def generate_policy(policy_name: str, scale: float) -> Iterator[Measurement]:
    shape = _scale_shape(10, 2**18, 2000, scale)
    return _generate_backends(shape, getattr(online, policy_name)(), shape.make_bernoulli())


def generate_logged(scale: float) -> Iterator[Measurement]:
    shape = _scale_shape(10, 2**16, 1000, scale)
    log_sized = jnp.zeros(3 * shape.num_runs * shape.horizon, jnp.float32)  # 12 bytes a step
    run = partial(baselines.copy_repeatedly, log_sized, 1)
    yield shape.make_measurement("copy of the log", run, role="floor", estimate=None)
    yield from _generate_backends(shape, online.UCB1(), shape.make_bernoulli(), log=True)


def generate_gaussian_arms(scale: float) -> Iterator[Measurement]:
    shape = _scale_shape(10, 2**18, 2000, scale)
    env = online.Gaussian(rewards=shape.make_means(), sigma=0.5)
    return _generate_backends(shape, online.GaussianUCB(0.5), env)


def generate_beta_arms(scale: float) -> Iterator[Measurement]:
    shape = _scale_shape(10, 2**18, 1000, scale)
    env = online.Beta(rewards=shape.make_means(), concentration=4)
    return _generate_backends(shape, online.UCB1(), env)


def generate_linucb(scale: float) -> Iterator[Measurement]:
    for num_features, num_runs, backends in (8, 2**16, BACKENDS), (32, 4096, ["xla"]):
        shape = _scale_shape(10, num_runs, 1000, scale)
        dimension = scale_width(num_features, scale, minimum=2)
        weights = np.random.default_rng(0).normal(size=(shape.num_arms, dimension))
        env = online.Linear(weights / math.sqrt(dimension))
        for backend in backends:
            name = f"{backend}, {num_features} features"
            measurement = _measure_simulation(
                name, shape, online.LinUCB(), env, num_records=1, backend=backend
            )
            yield dataclasses.replace(measurement, group=num_features)


def generate_instances(scale: float) -> Iterator[Measurement]:
    """Thompson sampling under vmap, with different means in every run."""
    shape = _scale_shape(10, 2**16, 1000, scale)
    keys = jax.random.split(jax.random.key(0), shape.num_runs)
    means = jax.random.uniform(jax.random.key(1), (shape.num_runs, shape.num_arms))
    one_run = dataclasses.replace(shape, num_runs=1)

    def simulate_instance(key: jax.Array, rewards: jax.Array, backend: str) -> jax.Array:
        env = online.Bernoulli(rewards=rewards)
        return one_run.simulate(online.Thompson(), env, key, num_records=1, backend=backend)

    for backend in BACKENDS:
        simulate_all = jax.jit(jax.vmap(partial(simulate_instance, backend=backend)))
        yield shape.make_measurement(backend, partial(simulate_all, keys, means))


def generate_sweep(scale: float) -> Iterator[Measurement]:
    shape, num_policies = _scale_shape(10, 4096, 5000, scale), scale_width(16, scale, 2)
    policies = [online.UCB1(c) for c in np.linspace(0.1, 2, num_policies)]
    key, envs = jax.random.key(0), [shape.make_bernoulli()]

    def run_sweep(backend: str) -> jax.Array:
        sizes = {"horizon": shape.horizon, "num_runs": shape.num_runs}
        runs = online.sweep(key, policies, envs, backend=backend, progress=False, **sizes)
        return runs.pseudo_regret

    for backend in BACKENDS:
        measurement = shape.make_measurement(backend, partial(run_sweep, backend))
        size = f"{num_policies} policies, {measurement.size}"
        yield dataclasses.replace(measurement, work=num_policies * measurement.work, size=size)


def generate_identify(scale: float) -> Iterator[Measurement]:
    """The rate is in runs per second, since each run stops at its own round."""
    num_arms, num_runs = scale_width(10, scale, 3), scale_size(10**4, scale)
    key, env = jax.random.key(0), online.Bernoulli(rewards=np.linspace(0.1, 0.9, num_arms))

    def identify() -> jax.Array:
        return online.identify(key, env, delta=0.05, num_runs=num_runs, progress=False).num_samples

    yield Measurement("default", identify, num_runs, f"{num_arms} arms, {num_runs} runs")
