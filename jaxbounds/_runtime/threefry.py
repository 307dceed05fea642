"""The Threefry-2x32 generator (Salmon et al. 2011), in a form that is fast on the CPU."""

import jax.numpy as jnp
from jax import Array

Words = tuple[Array, Array]
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def threefry(key: Words, counter: Words) -> Words:
    """Returns the words of JAX's own generator, whose loop on the CPU does not fuse."""
    schedule = (*key, key[0] ^ key[1] ^ jnp.uint32(0x1BD11BDA))
    x, y = counter[0] + key[0], counter[1] + key[1]
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = x ^ ((y << distance) | (y >> (32 - distance)))
        x, y = x + schedule[group % 3], y + schedule[(group + 1) % 3] + group
    return x, y
