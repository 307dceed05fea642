"""UCB1 as people compile it by hand, written with care.

Each takes the arms' mean rewards and returns the counts `[runs, arms]`. They keep no records and
give a tie to the first arm, which only saves them time.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax


@functools.partial(jax.jit, static_argnums=(2, 3))
def ucb1_vmap_of_scan(means: Array, c: float, horizon: int, num_runs: int) -> Array:
    def step(state: tuple[Array, ...], t: Array) -> tuple[tuple[Array, ...], None]:
        key, plays, sums = state
        key, draw = jax.random.split(key)
        index = jnp.where(plays == 0, jnp.inf, sums / plays + jnp.sqrt(c * jnp.log(t) / plays))
        arm = index.argmax()
        reward = jax.random.bernoulli(draw, means[arm])
        return (key, plays.at[arm].add(1), sums.at[arm].add(reward)), None

    def run(key: Array) -> Array:
        start = key, jnp.zeros_like(means), jnp.zeros_like(means)
        return lax.scan(step, start, jnp.arange(1, horizon + 1))[0][1]

    return jax.vmap(run)(jax.random.split(jax.random.key(0), num_runs))
