"""Certifiers on arrays that are on the device. Rates are in input values or examples per second."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import special

import jaxbounds as jb
from benchmarks.gpu import baselines
from benchmarks.gpu.measurement import Estimate, Measurement, scale_size, scale_width
from benchmarks.posterior import DELTA, kl_inverse

N = 1000
ADAM = optax.adam(0.1)
# A step reads the risks and the logits to normalise them. It reads both again with the two moments,
# and writes the logits, the moments and the best iterate.
_VECTORS_PER_STEP = 10


@partial(jax.jit, static_argnums=0)
def _make_risks(shape: tuple[int, ...]) -> jax.Array:
    return jax.random.uniform(jax.random.key(0), shape, jnp.float32, 0.1, 0.5)


@partial(jax.jit, static_argnums=0)
def _make_errors(shape: tuple[int, int]) -> jax.Array:
    return jax.random.bernoulli(jax.random.key(0), 0.2, shape)


def _minimize(risks: jax.Array, **options: Any) -> float:
    fit = jb.pacbayes.minimize(risks, n=N, delta=DELTA, progress=False, **options)
    jax.block_until_ready(fit.posterior)
    return fit.certificate.value


def _find_optimal_logits(risks: jax.Array) -> jax.Array:
    return jb.pacbayes.optimal_posterior(risks, n=N, delta=DELTA).logits


def _alternate(risks: jax.Array) -> float:
    return kl_inverse(*map(float, jax.device_get(baselines.alternate_posterior(risks, N, DELTA))))


def generate_posterior(scale: float) -> Iterator[Measurement]:
    estimate = partial(Estimate, tolerance=5e-4)  # alternation minimises a relaxation of the bound
    for label, full_size in ("large", 10**8), ("small", 10**6):
        size = scale_size(full_size, scale, minimum=1000)
        risks = _make_risks((size,))
        measure = partial(Measurement, work=size, size=f"{size} hypotheses", group=label)
        alternate = partial(_alternate, risks)
        yield measure(f"sum, {label}", partial(baselines.sum_rows, risks), role="floor")
        yield measure(f"alternation, {label}", alternate, role="baseline", estimate=estimate)
        yield measure(f"minimize, {label}", partial(_minimize, risks), estimate=estimate)
        yield measure(f"jit search, {label}", partial(jax.jit(_find_optimal_logits), risks))


def generate_descent_step(scale: float) -> Iterator[Measurement]:
    """Subtracts a call with fewer steps, which removes the validation and the certificate."""
    size, few_steps, many_steps = scale_size(10**8, scale), 20, 120
    risks = _make_risks((size,))
    measure = partial(Measurement, work=size * (many_steps - few_steps), size=f"{size} hypotheses")
    num_copies = (many_steps - few_steps) * _VECTORS_PER_STEP // 2
    yield measure("copies", partial(baselines.copy_repeatedly, risks, num_copies), role="floor")
    descend = partial(baselines.descend_logits, risks, N, DELTA, ADAM)
    calls = {"run": partial(descend, many_steps), "overhead": partial(descend, few_steps)}
    yield measure("optax loop", role="baseline", **calls)
    minimize = partial(_minimize, risks, optimizer=ADAM)
    overhead = partial(minimize, num_steps=few_steps)
    yield measure("step", partial(minimize, num_steps=many_steps), overhead=overhead)


def generate_adam(scale: float) -> Iterator[Measurement]:
    """A whole descent, which must reach the bound of the exact search, and a batch of searches."""
    size, num_steps = scale_size(10**7, scale), 500
    risks, estimate = _make_risks((size,)), partial(Estimate, tolerance=1e-4)
    measure = partial(Measurement, work=size * num_steps, size=f"{size} hypotheses")
    descend = partial(baselines.descend_logits, risks, N, DELTA, ADAM, num_steps)
    yield measure("optax loop", descend, role="baseline")
    search = partial(_minimize, risks)
    yield measure("exact search", search, work=size, role="oracle", estimate=estimate)
    minimize = partial(_minimize, risks, optimizer=ADAM, num_steps=num_steps)
    yield measure("500 steps", minimize, estimate=estimate)

    batch = _make_risks((scale_size(10**4, scale, minimum=2), 1000))
    measure = partial(Measurement, work=batch.size, size=str(batch.shape), group="vmap")
    yield measure("sums", partial(baselines.sum_rows, batch), role="floor")
    yield measure("vmap of search", partial(jax.jit(jax.vmap(_find_optimal_logits)), batch))


def generate_selection(scale: float) -> Iterator[Measurement]:
    num_models, n = scale_width(1000, scale, 10), scale_size(10**6, scale)
    errors = _make_errors((num_models, n))
    measure = partial(Measurement, work=errors.size, size=f"{num_models} models, {n} examples")
    estimate = partial(Estimate, tolerance=1e-6)

    def bound_with_scipy() -> float:
        count = np.asarray(baselines.sum_rows(errors)).min()
        return special.betainccinv(count + 1, n - count, DELTA / num_models)

    def certify(**options: Any) -> float:
        return jb.selection.certify(errors, delta=DELTA, **options).certificate.value

    yield measure("row sums", partial(baselines.sum_rows, errors), role="floor")
    yield measure("row sums and SciPy", bound_with_scipy, role="baseline", estimate=estimate)
    yield measure("default", certify, estimate=estimate)
    yield measure("differences=True", partial(certify, differences=True))


def generate_vote(scale: float) -> Iterator[Measurement]:
    num_voters, n = scale_width(1000, scale, 10), scale_size(10**5, scale)
    predictions, labels = _make_errors((num_voters, n)).astype(jnp.int8), jnp.zeros(n, jnp.int8)
    size = f"{num_voters} voters, {n} examples"
    measure = partial(Measurement, work=predictions.size, size=size)
    compute_gram = jax.jit(lambda x: jnp.matmul(x, x.T, preferred_element_type=jnp.int32))
    compute_statistics = partial(jb.vote.statistics, predictions, labels, progress=False)
    yield measure("int8 Gram matrix", partial(compute_gram, predictions), role="floor")
    yield measure("statistics", compute_statistics)
    statistics = compute_statistics()

    def minimize() -> float:
        return jb.vote.minimize(statistics, delta=DELTA, progress=False).certificate.value

    yield measure("minimize", minimize, work=num_voters**2, group="minimize")


def _make_network_problem(scale: float) -> tuple[Any, tuple[jax.Array, jax.Array], str]:
    """Returns an MLP, Gaussian clusters in the shape of MNIST, and their size as text."""
    n, sizes = scale_size(60_000, scale, 500), (*(scale_width(x, scale, 8) for x in (784, 200)), 10)

    @jax.jit
    def make_clusters() -> tuple[jax.Array, jax.Array]:
        label_key, center_key, noise_key = jax.random.split(jax.random.key(1), 3)
        y = jax.random.randint(label_key, (n,), 0, 10)
        centers = jax.random.normal(center_key, (10, sizes[0])) * 3 / math.sqrt(sizes[0])
        return centers[y] + jax.random.normal(noise_key, (n, sizes[0])), y

    return jb.neural.MLP(sizes), make_clusters(), f"MLP{sizes}, {n} examples"


def generate_neural_minimize(scale: float) -> Iterator[Measurement]:
    model, data, size = _make_network_problem(scale)
    key, num_steps, batch_size = jax.random.key(0), scale_size(4000, scale, 10), 250
    options = {"delta": DELTA, "prior_share": 0.7, "num_steps": num_steps, "batch_size": batch_size}
    prior = model.prior(key)

    def minimize() -> float:
        fit = jb.neural.minimize(key, model, prior, data, progress=False, **options)
        return fit.certificate.value

    # The prior and the posterior each train for `num_steps`.
    work, estimate = 2 * num_steps * batch_size, partial(Estimate, tolerance=0)
    yield Measurement("learned prior", minimize, work, size, estimate=estimate)


def generate_neural_certify(scale: float) -> Iterator[Measurement]:
    from benchmarks.networks import forward, jax_weights  # its import starts JAX's back end

    model, (x, y), size = _make_network_problem(scale)
    key, n, num_baseline_rows = jax.random.key(0), len(x), min(len(x), 4000)
    prior = model.prior(key)
    measure = partial(Measurement, work=n, size=size)

    def certify(function: Any) -> float:
        options = {"prior": prior, "delta": DELTA, "num_draws": n, "progress": False}
        return jb.neural.certify(key, function, prior, (x, y), **options).terms["empirical_risk"]

    def certify_draw() -> float:
        draw = jb.neural.certify_draw(key, model, prior, (x, y), prior=prior, delta=DELTA)
        return draw.certificate.value

    def estimate_risk(risk: float, count: int = n) -> Estimate:
        return Estimate(risk, 4 * math.sqrt(risk * (1 - risk) / count))

    yield measure("forward pass", partial(jax.jit(forward), prior.mean, x), role="floor")
    yield measure(
        "drawing weights",
        partial(jax_weights, prior, x[:num_baseline_rows], y[:num_baseline_rows]),
        work=num_baseline_rows,
        role="baseline",
        estimate=partial(estimate_risk, count=num_baseline_rows),
    )
    yield measure("MLP", partial(certify, model), estimate=estimate_risk)
    yield measure("any model", partial(certify, forward), estimate=estimate_risk)
    yield measure("certify_draw", certify_draw)
