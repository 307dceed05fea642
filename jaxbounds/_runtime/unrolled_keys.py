"""Keys with which `jax.random` uses the unrolled Threefry generator."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# Not lazy: this import adds an option to JAX's cache key, which invalidates all compiled code.
from jax.extend import random as extension

from jaxbounds._runtime.threefry import threefry


def unrolled(key: Array) -> Array:
    """Returns a key that gives `jax.random` the same draws, through `threefry` where it can."""
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    if jax.random.key_impl(key) != "threefry2x32" or not jax.threefry_partitionable.value:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_unrolled_impl())


@functools.cache
def _unrolled_impl() -> Any:
    rolled = extension.threefry_prng_impl

    def random_bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
        size = math.prod(shape)
        if width < 32 or size >= 2**32:
            return rolled.random_bits(key, width, shape)
        counter = jnp.arange(size, dtype=jnp.uint32).reshape(shape)
        x, y = threefry((key[0], key[1]), (jnp.uint32(0), counter))
        return x ^ y if width == 32 else x.astype(jnp.uint64) << 32 | y.astype(jnp.uint64)

    return extension.define_prng_impl(
        key_shape=rolled.key_shape,
        seed=rolled.seed,
        split=rolled.split,
        fold_in=rolled.fold_in,
        random_bits=random_bits,
        name="threefry2x32_unrolled",
        tag="unrolled",
    )
