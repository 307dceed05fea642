"""Beta variables in float32: exact draws, and the chance that one is the largest.

`jax.random.beta` runs a loop for each value. Here one loop serves a whole array.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._numerics.floats import from_bits, quotient, to_bits
from jaxbounds._runtime.fusion import once
from jaxbounds._runtime.threefry import Words, threefry
from jaxbounds.online import _arms
from jaxbounds.online._elementary import cos_and_sin, log
from jaxbounds.online._protocols import Round
from jaxbounds.online._streams import keyed_words, open_uniform

# Where panels meet, in widths from the mode of a logit. Its tails are as long as exp(−|z|).
_EDGES = np.array([-16, -10, -6, -3.5, -2, -1, 0, 1, 2, 3.5, 6, 10, 16], np.float32)
_NODES_IN_PANEL = 6
_MAX_GROUP, _BITS_IN_MASK = 20, 16


def gammas(bits: Array, shapes: Array) -> Array:
    """Draws Gamma variables by rejection (Marsaglia & Tsang 2000).

    Args:
        bits: Each run's key in the first two of its words, `[words, *batch]`.
        shapes: At least 1, `[..., *batch]`. No draw depends on the rest of the array.
    """
    # Few proposals fail, so each retry serves just one value in each group.
    batch = bits.shape[1:]
    count = math.prod(shapes.shape[: shapes.ndim - len(batch)])
    size = max(size for size in range(1, _MAX_GROUP + 1) if count % size == 0)
    d = (shapes - 1 / 3).reshape(-1, size, *batch)
    rows = _arms.indices(size, len(batch))

    def retry(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt, values = carry
        chosen = rows == jnp.where(values == 0, rows, -1).max(1, keepdims=True)
        own = jnp.where(chosen, d, 0).max(1, keepdims=True)
        proposal = once(attempt, lambda: _propose(own, keyed_words(bits, own.shape, attempt)))
        return attempt + 1, jnp.where(chosen, proposal, values)

    first = _propose(shapes - 1 / 3, keyed_words(bits, shapes.shape, jnp.uint32(1)))
    start = jnp.uint32(2), first.reshape(d.shape)
    values = lax.while_loop(lambda carry: (carry[1] == 0).any(), retry, start)[1]
    return values.reshape(shapes.shape)


def betas(bits: Array, shapes: Array) -> Array:
    """Draws from Beta(shapes[0], shapes[1]), for any positive shapes."""
    # Gamma(a) is Gamma(a + 1)·U^(1/a), which may underflow.
    boost = jnp.log(open_uniform(keyed_words(bits, shapes.shape, jnp.uint32(0))[0])) / shapes
    first, second = jnp.log(gammas(bits, shapes + 1)) + boost
    return lax.logistic(first - second)


def largest(round: Round, a: Array, b: Array, labels: Array) -> Array:
    """Draws from each Beta(a, b), and returns the label of the largest.

    The shapes are at least 1, and all are `[arms, *batch]`. The round's first two words are a key.
    """
    # Few proposals fail, so each retry serves one arm in each group, whose failures are bits.
    batch, num_arms = labels.shape[1:], len(labels)
    num_groups = -(-num_arms // _BITS_IN_MASK)
    size = -(-num_arms // num_groups)
    d, e = (_arms.padded(x - 1 / 3, 1, size).reshape(size, -1, *batch) for x in (a, b))
    numbers = _arms.indices(size * num_groups, len(batch)).reshape(size, -1, *[1] * len(batch))

    def propose(attempt: Array, numbers: Array, d: Array, e: Array) -> Array:
        words = threefry((round.bits[0], round.bits[1]), (attempt, numbers.astype(jnp.uint32)))
        return _propose_odds(d, e, words)

    def retry(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        attempt, failures, top, top_row = carry
        row = 31 - lax.clz(failures)
        odds = once(
            attempt, lambda: propose(attempt, numbers[0], _arms.pick(d, row), _arms.pick(e, row))
        )
        accepted = (failures > 0) & (odds != 0)
        higher = accepted & (odds > top)
        failures = jnp.where(accepted, failures - (1 << row), failures)
        top_row = jnp.where(higher, row * num_groups + numbers[0], top_row)
        return attempt + 1, failures, jnp.where(higher, odds, top), top_row

    odds = once(round.t, lambda: propose(jnp.uint32(0), numbers, d, e))
    odds = jnp.where(numbers < num_arms, odds, -1)
    flags = jnp.where(odds == 0, 1 << _arms.indices(size, 1 + len(batch)), 0)
    rows = jnp.broadcast_to(numbers, odds.shape)
    start: tuple[Array, ...] = jnp.uint32(1), _arms.fold(jnp.bitwise_or, flags)
    start += _arms.first_highest(odds, rows)
    *_, tops, top_rows = lax.while_loop(lambda carry: carry[1].max() > 0, retry, start)
    return _arms.pick(labels, _arms.best(tops, top_rows))


def _propose_odds(d: Array, e: Array, words: Words) -> Array:
    """Returns Gamma(d + ⅓)/Gamma(e + ⅓), 0 if the proposals are rejected, or NaN for a bad shape.

    Two words make both normal variables (Box & Muller 1958), with 23 bits for the radius and 19
    for the angle. The other 22 test both proposals at once.
    """
    # An approximate logarithm may have the wrong sign just below 1.
    third_of_radius = jnp.sqrt(abs(log(open_uniform(words[0])) * (2 / 9)))
    angle = from_bits(words[1] >> 8 & 0x007FFFE0 | 0x3F800010)  # 1 + (k + ½)·2⁻¹⁸ for 18 bits k
    cosine, sine = cos_and_sin((angle - 1.5) * math.pi)
    cosine = from_bits(to_bits(cosine) ^ (words[1].astype(jnp.int32) & -(2**31)))
    level = log(open_uniform(words[0] << 23 | (words[1] << 19 >> 9)))
    y, z = third_of_radius * (cosine * lax.rsqrt(d)), third_of_radius * (sine * lax.rsqrt(e))
    remainder = d * _compute_log_remainder(y) + e * _compute_log_remainder(z)
    rejected = (jnp.minimum(y, z) <= -1) | (level * (1 / 3) >= remainder)
    return jnp.where(rejected, 0, quotient(d * (1 + y) ** 3, e * (1 + z) ** 3))


def _compute_log_remainder(y: Array) -> Array:
    """Returns ln(1 + y) less its first three terms.

    Times 3d, it is the log-probability of accepting d·(1 + y)³ as a draw from Gamma(d + ⅓).
    """
    # The difference cancels when the shape is large.
    series = y**4 * (-1 / 4 + y * (1 / 5 + y * (-1 / 6 + y * (1 / 7 - y / 8))))
    return jnp.where(abs(y) < 0.125, series, log(1 + y) - y * (1 + y * (y / 3 - 1 / 2)))


def _propose(d: Array, words: Words) -> Array:
    """Returns an accepted proposal or 0, and NaN for a NaN shape."""
    y = lax.erf_inv(2 * open_uniform(words[0]) - 1) * lax.rsqrt(4.5 * d)
    rejected = (y <= -1) | (jnp.log(open_uniform(words[1])) >= 3 * d * _compute_log_remainder(y))
    return jnp.where(rejected, 0, d * (1 + y) ** 3)


def chance_of_largest(shapes: Array, chosen: Array) -> Array:
    """Returns the chance that the chosen one of independent Beta(a, b) is the largest.

    The shapes a and b are at least 1, `[2, arms, *batch]`, and `chosen` is a mask `[arms, *batch]`.
    It integrates over the logit, on Gauss-Legendre panels that each arm refines around its mode.
    """
    a, b, chosen = (jnp.moveaxis(x, 0, -1)[..., None] for x in (*shapes, chosen))
    modes = jnp.log(a / b)
    edges = modes + jnp.sqrt(1 / a + 1 / b) * _EDGES
    edges = jnp.sort(edges.reshape(*a.shape[:-2], 1, -1))
    widths, (nodes, weights, partial_weights) = jnp.diff(edges)[..., None], _panel()

    # The axes are [*batch, arms, panels, nodes] from here on.
    offsets = (edges[..., :-1] - modes)[..., None] + widths * nodes
    n = (a + b)[..., None]
    p, q = quotient(a[..., None], n), quotient(b[..., None], n)
    densities = widths * jnp.exp(
        -n * jnp.log1p(q * jnp.expm1(-p * offsets) + p * jnp.expm1(q * offsets))
    )
    masses = (densities * weights).sum(-1, keepdims=True)
    within = jnp.matmul(densities, partial_weights, precision="highest")
    below = jnp.maximum(masses.cumsum(-2) - masses + within, 0)
    factors = jnp.where(chosen[..., None], densities, below) / masses.sum(-2, keepdims=True)
    return jnp.clip((factors.prod(-3) * weights).sum((-2, -1)), 2.0**-48, 1)


def _panel() -> tuple[np.ndarray, ...]:
    """Returns nodes in [0, 1], their weights, and in each column the weights up to a node."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES_IN_PANEL)
    nodes, powers = (nodes + 1) / 2, np.arange(_NODES_IN_PANEL)[:, None]
    partial_weights = np.linalg.solve(nodes**powers, nodes ** (powers + 1) / (powers + 1))
    return tuple(x.astype(np.float32) for x in (nodes, weights / 2, partial_weights))
