"""Normal variables in float32, and the propensity of a policy that acts on a draw of them."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds.online import _streams

NUM_WORDS = 2  # that a round must have, as the key of its draws
_NUM_DRAWS = 256


def from_words(words: Array) -> Array:
    """Turns each word into a standard normal variable, of at most 5.3 in size."""
    return math.sqrt(2) * lax.erf_inv(2 * _streams.open_uniform(words) - 1)


def draw(bits: Array, shape: tuple[int, ...], number: Array) -> Array:
    """Returns a round's draw of this number, `[*shape, *batch]`, given its `[words, *batch]`."""
    count = math.prod(shape)
    pairs = _streams.keyed_words(bits, (-(-count // 2), *bits.shape[1:]), number)
    return from_words(jnp.concatenate(pairs)[:count]).reshape(*shape, *bits.shape[1:])


def share_of_draws(choose: Callable[[Array], Array], arm: Array) -> Array:
    """Returns the share of 256 draws for which `choose(number)` gives the arm of draw 0.

    The draws are exchangeable, so the one played is a uniform pick among them. This is therefore
    the exact chance of the arm given those draws, and importance weights may divide by it.
    """
    others = jax.vmap(choose)(jnp.arange(1, _NUM_DRAWS, dtype=jnp.uint32))
    return (1 + (others == arm).sum(0)).astype(jnp.float32) / _NUM_DRAWS
