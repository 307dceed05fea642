"""Products of boolean matrices, held 32 entries to a word.

They are exact on any device, and on a CPU several times faster than products of floats.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._numerics.arrays import lax, xp
from jaxbounds._numerics.floats import Numeric

_WORDS_PER_STEP = 16


@functools.partial(colocated, static_argnums=1)
def pack(flags: Numeric, num_shards: int) -> Numeric:
    """Turns `[M, n]` into `[shards, words, M]`. The padding lets nearby n share compiled code."""
    module = jnp if isinstance(flags, Array) else np
    packed = module.packbits(flags, axis=1)
    padding = module.zeros(
        (len(flags), -packed.shape[1] % (4 * _WORDS_PER_STEP * num_shards)), np.uint8
    )
    words = module.hstack([packed, padding]).reshape(-1).view(np.uint32).reshape(len(flags), -1)
    return words.T.copy().reshape(num_shards, -1, len(flags))


def product(a: Array, b: Array) -> Array:
    """Returns A·Bᵀ as int32, for packed A and B."""
    return _of_shard(a[0], b[0]) if len(a) == 1 else jax.vmap(_of_shard)(a, b).sum(0, jnp.int32)


def multiply_unpacked(a: Array, b: Array) -> Array:
    """Returns A·Bᵀ as int32, for boolean A and B. A GPU multiplies int8 on its tensor cores."""
    return jnp.matmul(a.astype(jnp.int8), b.astype(jnp.int8).T, preferred_element_type=jnp.int32)


def _of_shard(a: Array, b: Array) -> Array:
    # A reduction over all the words would write out an `[M, M, words]` array first.
    def step(counts: Array, words: tuple[Array, Array]) -> tuple[Array, None]:
        left, right = words
        return counts + lax.population_count(left[:, None] & right[None]).astype(xp.int32), None

    zeros = xp.zeros((a.shape[1], b.shape[1]), xp.int32)
    return lax.scan(step, zeros, (a, b), unroll=_WORDS_PER_STEP)[0]
