"""The floors and the plain-JAX baselines of the jobs. UCB1's is in `_ucb1_baselines.py`."""

import functools
import math

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax


@functools.partial(jax.jit, static_argnums=(1, 2))
def simulate_thompson(means: Array, horizon: int, num_runs: int) -> Array:
    """Returns the counts `[runs, arms]` of Thompson sampling, as a vmap of a scan."""

    def step(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
        key, successes, failures = state
        key, posterior_key, reward_key = jax.random.split(key, 3)
        arm = jax.random.beta(posterior_key, 1 + successes, 1 + failures).argmax()
        reward = jax.random.bernoulli(reward_key, means[arm])
        return (key, successes.at[arm].add(reward), failures.at[arm].add(~reward)), None

    def simulate_run(key: Array) -> Array:
        initial = key, jnp.zeros_like(means), jnp.zeros_like(means)
        _, successes, failures = lax.scan(step, initial, length=horizon)[0]
        return successes + failures

    return jax.vmap(simulate_run)(jax.random.split(jax.random.key(0), num_runs))


@jax.jit
def bisect_kl_inverse(p: Array, budget: Array) -> Array:
    """Returns the upper kl inverse by 24 bisections, unrolled so that XLA fuses them."""
    low, high = p, jnp.ones_like(p)
    for _ in range(24):
        middle = (low + high) / 2
        is_above = p * jnp.log(p / middle) + (1 - p) * jnp.log((1 - p) / (1 - middle)) > budget
        low, high = jnp.where(is_above, low, middle), jnp.where(is_above, middle, high)
    return high


def _compute_log_term(n: int, delta: float) -> float:
    return math.log(2 * math.sqrt(n) / delta)


@functools.partial(jax.jit, static_argnums=(1, 2))
def alternate_posterior(risks: Array, n: int, delta: float) -> tuple[Array, Array]:
    """Alternates the Gibbs posterior and λ until the bound converges. Returns risk and budget."""
    minimum = risks.min()

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        lam, _, previous_bound, _, _ = state
        weights = jnp.exp(-lam * n * (risks - minimum))
        total = weights.sum()
        mean_excess = (weights * (risks - minimum)).sum() / total
        kl = -lam * n * mean_excess - jnp.log(total / len(risks))
        risk, budget = minimum + mean_excess, (kl + _compute_log_term(n, delta)) / n
        lam = 2 / (jnp.sqrt(2 * risk / budget + 1) + 1)
        return lam, previous_bound, (risk + budget / lam) / (1 - lam / 2), risk, budget

    initial = tuple(jnp.array([1, jnp.inf, 1e9, 0, 0], risks.dtype))
    return lax.while_loop(lambda state: state[1] - state[2] > 1e-7, step, initial)[3:]


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def descend_logits(
    risks: Array, n: int, delta: float, optimizer: optax.GradientTransformation, num_steps: int
) -> Array:
    """Descends McAllester's bound under a uniform prior, and returns the last logits."""

    def compute_bound(logits: Array) -> Array:
        log_probs = jax.nn.log_softmax(logits)
        probs = jnp.exp(log_probs)
        kl = (probs * log_probs).sum() + math.log(len(risks))
        return (probs * risks).sum() + jnp.sqrt((kl + _compute_log_term(n, delta)) / (2 * n))

    def step(_: Array, state: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        logits, optimizer_state = state
        updates, optimizer_state = optimizer.update(
            jax.grad(compute_bound)(logits), optimizer_state
        )
        return optax.apply_updates(logits, updates), optimizer_state

    logits = jnp.zeros_like(risks)
    return lax.fori_loop(0, num_steps, step, (logits, optimizer.init(logits)))[0]


_increment_in_place = jax.jit(lambda x: x + 1, donate_argnums=0)


def copy_repeatedly(x: Array, num_copies: int) -> Array:
    """Reads and writes `x.nbytes` `num_copies` times, with no wait between the launches."""
    x = x + 1
    for _ in range(num_copies - 1):
        x = _increment_in_place(x)
    return x


sum_rows = jax.jit(lambda x: x.sum(-1))
