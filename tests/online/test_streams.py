import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32

from jaxbounds._runtime.threefry import threefry
from jaxbounds.online import KLUCB, UCB1, Bernoulli, Exp3, _streams, simulate


def block(key, counter):
    return threefry_2x32(jnp.asarray(key, jnp.uint32), jnp.asarray(counter, jnp.uint32))


def test_threefry_matches_the_published_vector():
    key, counter = np.uint32([0x13198A2E, 0x03707344]), np.uint32([0x243F6A88, 0x85A308D3])
    words = threefry(tuple(jnp.asarray(key)), tuple(jnp.asarray(counter)))
    assert list(map(int, words)) == [0xC4923A9C, 0x483DF7A0]


@pytest.mark.parametrize("t", [0, 1, 6, 2**31 - 1])
@pytest.mark.exhaustive
def test_words_follow_their_definition(t, dtype):
    key, runs = jax.random.key(3), [0, 5, 2**31 - 2]
    root = jax.random.bits(key, (2,), jnp.uint32)
    for stream in (_streams.ENVIRONMENT, _streams.POLICY):
        keys = _streams.stream_key(_streams.root(key), jnp.array(runs), stream)
        expected = [
            [block(block(root, (run, stream)), (t // 2, word))[t % 2] for run in runs]
            for word in range(2)
        ]
        np.testing.assert_array_equal(_streams.words(keys, jnp.int32(t), 2), expected)


@pytest.mark.parametrize(
    ("policy", "counts"),
    [
        (UCB1(), [[28, 13, 9], [22, 18, 10]]),
        (KLUCB(), [[39, 8, 3], [30, 12, 8]]),
        (Exp3(), [[23, 15, 12], [18, 20, 12]]),
    ],
)
@pytest.mark.exhaustive
def test_a_key_gives_the_same_runs_in_every_release(policy, counts):
    env = Bernoulli(rewards=[0.5, 0.4, 0.2])
    for key in (jax.random.key(7), jax.random.PRNGKey(7)):
        assert simulate(key, policy, env, horizon=50, num_runs=2).counts.tolist() == counts


@pytest.mark.exhaustive
def test_a_span_holds_the_words_of_its_rounds():
    key = _streams.stream_key(jnp.ones(2, jnp.uint32), jnp.arange(5000), 0)  # some look like NaN
    rounds = jnp.arange(2**31 - 4, 2**31, dtype=jnp.uint32).astype(jnp.int32)
    spanned = jax.jit(lambda: jax.lax.map(_streams.span(key, rounds[0], 4, 2), rounds))()
    np.testing.assert_array_equal(spanned, jax.vmap(lambda t: _streams.words(key, t, 2))(rounds))
