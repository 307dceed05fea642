"""The random stream: a function of the key, the run and the round, and of nothing else.

With F the Threefry-2x32 block function of 20 rounds (Salmon et al. 2011), which maps a key and a
counter of two words each to two words:

    root            = jax.random.bits(key, (2,), uint32)
    key of a stream = F(root, (run, stream))
    word w, round t = F(key of the stream, (t // 2, w))[t % 2]

The environment has stream 0 and the policy stream 1, whose round 0 goes to `init`. So policies
that are run with one key meet the same outcomes. A replayed policy has stream 2, so it is
independent of a log that was simulated with its key. In a sweep, environment j > 0 takes
`jax.random.fold_in(key, j)` as its key. Changing any of this changes users' results.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics.floats import from_bits, to_bits
from jaxbounds._runtime.threefry import Words, threefry

ENVIRONMENT, POLICY, REPLAY = 0, 1, 2
RESOLUTION = 2.0**-24  # of `uniform`
_BITS_OF_ONE = np.float32(1).view(np.uint32)


def root(key: Array) -> Array:
    """Returns the two words that all streams derive from."""
    return jax.random.bits(key, (2,), jnp.uint32)


@jax.jit
def make_env_roots(key: Array, env_indices: Array) -> Array:
    """Returns the roots of a sweep's environments, `[envs, 2]`."""
    folded = jax.vmap(lambda index: root(jax.random.fold_in(key, index)))(env_indices)
    return jnp.where(env_indices[:, None] == 0, root(key), folded)


def stream_key(root: Array, runs: Array, stream: int) -> Words:
    """Returns the key of one stream for each of `runs`."""
    return threefry((root[0], root[1]), (runs.astype(jnp.uint32), jnp.uint32(stream)))


def words(key: Words, t: Array, count: int) -> Array:
    """Returns the words of round t, `[count, runs]`."""
    return select_words(draw_pair(key, t, count), t)


def draw_pair(key: Words, t: Array, count: int) -> Words:
    """Returns the words of the even round and of the odd round in the pair that contains t."""
    return threefry(key, (t.astype(jnp.uint32) >> 1, jnp.arange(count, dtype=jnp.uint32)[:, None]))


def select_words(pair: Words, t: Array) -> Array:
    """Returns the words of round t, given those of its pair."""
    return jnp.where(t & 1 == 0, *pair)


def span(key: Words, first: Array, length: int, count: int) -> Callable[[Array], Array]:
    """Returns `words` as a function of t, for some rounds from an even one. It is for the CPU."""
    pairs = (first // 2).astype(jnp.uint32) + jnp.arange(length // 2, dtype=jnp.uint32)
    halves = threefry(key, (pairs[:, None, None], jnp.arange(count, dtype=jnp.uint32)[:, None]))
    # XLA on the CPU would run the generator once for each of two arrays. Nothing does arithmetic
    # on these floats.
    packed = lax.complex(*map(from_bits, halves))

    def read(t: Array) -> Array:
        index = (t - first) >> 1
        pair = lax.dynamic_index_in_dim(packed, index, 0, False, allow_negative_indices=False)
        return jnp.where(t & 1 == 0, to_bits(pair.real), to_bits(pair.imag)).astype(jnp.uint32)

    return read


def uniform(bits: Array) -> Array:
    """Turns words into float32 values in [0, 1)."""
    return (bits >> 8).astype(jnp.int32).astype(jnp.float32) * RESOLUTION


def open_uniform(bits: Array) -> Array:
    """Turns words into float32 values in (0, 1)."""
    # This is exactly (k + ½)·2⁻²³ for the top 23 bits k, without a conversion.
    return from_bits((bits >> 9) + _BITS_OF_ONE) - np.float32(1 - 2.0**-24)


def keyed_words(bits: Array, shape: tuple[int, ...], attempt: Array) -> Words:
    """Returns two words for each entry of `[..., *batch]`, with a round's first two as the key."""
    cells = shape[: len(shape) - bits.ndim + 1]
    numbers = jnp.arange(math.prod(cells), dtype=jnp.uint32).reshape(cells + (1,) * bits[0].ndim)
    return threefry((bits[0], bits[1]), (attempt, numbers))


def below(bits: Array, count: int) -> Array:
    """Turns words into integers from 0 to count − 1."""
    return (bits % count).astype(jnp.int32)
