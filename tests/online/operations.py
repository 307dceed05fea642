"""Functions that use every operation that the kernel can run, and a way to run them in it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbounds._runtime.jaxprs import trace_flat
from jaxbounds.online._kernel import threads
from jaxbounds.online._kernel.arrays import LazyArray
from jaxbounds.online._kernel.scalars import ScalarInterpreter, group_scalars

TABLE = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


def trigonometry(x, i, table):
    return [f(x[0, 0]) for f in (lax.sin, lax.cos, lax.tan, lax.atan)], jnp.arctan2(*x[:, 0])


def arithmetic(x, i, table):
    y, word = x[0, 0], i[0].astype(jnp.uint32) * jnp.uint32(0x9E3779B9)
    z, n = abs(y) + 0.5, i[1]
    names = "sqrt", "rsqrt", "exp", "exp2", "log", "log1p", "expm1", "tanh", "erf"
    return (
        [getattr(lax, name)(z) for name in (*names, "logistic", "square")],
        [f(3 * y) for f in (jnp.floor, jnp.ceil, jnp.round, jnp.sign, jnp.negative, jnp.log2)],
        [lax.erf_inv(u) for u in (lax.clamp(-0.9, y / 3, 0.9), i[0] / 4, 1 - 2.0**-12 * (5 + n))],
        (z**y, y**3, y**-2, y**0, y / z, lax.clamp(-z, y, z), jnp.isfinite(y / 0)),
        (jnp.maximum(y, 0), jnp.minimum(y, jnp.nan), jax.nn.relu(y), jnp.logaddexp(y, z)),
        (n // 3, n % 3, word % 7, word >> 3, n >> 1, n << 2, ~n, n ^ 5, n | 2, n & 6, abs(n)),
        (lax.clz(word), lax.population_count(word), word >= 2**30, n <= 0, n != 1, n.astype(bool)),
        ((y > 0).astype(jnp.float32), word.astype(jnp.float32), (9 * y).astype(jnp.int32)),
        (lax.bitcast_convert_type(y, jnp.int32), lax.select_n(abs(n) % 3, y, z, -z)),
    )


def arrays(x, i, table):
    return (
        (x.T, x[::-1, ::2], x.reshape(3, 2), jnp.tile(x[0], 2), jnp.split(x, [1], 1), list(x)),
        (jnp.stack([x, -x], 1), lax.pad(x, 7.0, [(1, 0, 1), (-1, 2, 0)]), jnp.eye(2) * x[0, 0]),
        (x.sum(), x.prod(0), x.max(1), x.min(), (x > 0).all(0), (x > 0).any(), x.mean(1)),
        (x.cumsum(1), lax.cummax(x, 0, reverse=True), x.cumprod(0), lax.cummin(x, 1)),
        (x.argmax(1), jnp.round(x).argmin(), jnp.where(x > 1, jnp.nan, x).argmax()),
        (
            jnp.matmul(x, x.T, precision="highest"),
            jnp.einsum("ij,ij->i", x, x, precision="highest"),
        ),
    )


def indexing(x, i, table):
    """Uses indices that are often negative or out of range."""
    return (
        (x[i[0]], x[:, i[1]], x[i[0], i[1]], x[:, i], x.at[:, i].get(mode="fill", fill_value=9)),
        (jnp.take_along_axis(x, i[:, None], 1), lax.dynamic_slice(x, i, (1, 2))),
        (table[i[0], :2, i[1]], table[i, i[::-1], 1], lax.dynamic_slice(table, (*i, 4), (1, 2, 2))),
        (
            x.at[i[0]].set(1.0),
            x.at[:, i].add(x[:, :2]),
            x.at[i[0], i[1]].multiply(2.0, mode="clip"),
        ),
        (x.at[i].max(0.0), x.at[i].min(0.0), lax.dynamic_update_slice(x, -x[:1, :2], i)),
        [jnp.searchsorted(jnp.arange(3.0) - 1, x[0], side) for side in ("left", "right")],
        jax.vmap(lambda row, at: row.at[at].subtract(1.0))(x, i),
    )


def long_reductions(x, i, table):
    """These are loops, in which every view is read at run-time coordinates."""
    rows = jnp.concatenate([table[:2], -table[::-1, ::-1]]).swapaxes(0, 2)
    values = lax.pad(rows.reshape(18, 10), 7.0, [(1, -2, 1), (-1, 2, 0)])
    weighted = jnp.tile(values[1::3], (1, 2)) * x[0, 0] * (jnp.arange(22) % 5)
    return weighted.max(), weighted.argmin(), (weighted > i[0]).sum(), values.argmax(0)[3]


def control(x, i, table):
    def step(total, row):
        return total * x[0, 0] + row, total

    return (
        lax.cond(i[0] > 0, jnp.negative, jnp.square, x),
        lax.switch(i[1], [lambda: x[0], lambda: x[1], lambda: table[0, 0, :3]]),
        lax.while_loop(lambda s: s[0] < i[0], lambda s: (s[0] + 1, s[1] + x[0]), (0, x[1])),
        (lax.scan(step, x[0], x), lax.scan(step, 1.0, x[1], reverse=True)),
        (jax.checkpoint(jnp.square)(x), jax.grad(lambda x: (x * x).sum())(x)),
    )


FUNCTIONS = trigonometry, arithmetic, arrays, indexing, long_reductions, control


def inputs(rng, size):
    return np.float32(rng.normal(size=(size, 2, 3))), np.int32(rng.integers(-4, 5, (size, 2)))


def in_threads(function, x, i):
    """Returns the outputs for each row of x and i, which a thread of the kernel computes."""
    program = trace_flat(function, x[0], i[0], TABLE)
    size, outputs = len(x), program.out_avals

    def body(thread, memory):
        scalars = (
            x.load(i)
            for x, like in zip(memory.inputs, inputs, strict=True)
            for i in range(len(like))
        )
        table = LazyArray.from_flat_reader(TABLE.shape, memory.constants[0].load)
        arguments = *group_scalars(scalars, [x.shape[1:], i.shape[1:]]), table
        results = ScalarInterpreter(thread).evaluate(program, arguments)
        for buffer, result in zip(memory.outputs, results, strict=True):
            for offset, value in enumerate(result.read_all()):
                buffer.store(offset, value)

    inputs = [x.reshape(size, -1).T, i.T]
    kernel = threads.Kernel(body, [jax.ShapeDtypeStruct((y.size,), y.dtype) for y in outputs])
    results = threads.launch(kernel, inputs, [jnp.ravel(TABLE)])
    return [z.T.reshape(size, *y.shape) for z, y in zip(results, outputs, strict=True)]


def assert_same_as_jax(function, rng):
    x, i = inputs(rng, 130)
    found = jax.jit(lambda x, i: in_threads(function, x, i))(x, i)
    expected = jax.jit(jax.vmap(lambda x, i: function(x, i, jnp.asarray(TABLE))))(x, i)
    for ours, theirs in zip(found, jax.tree.leaves(expected), strict=True):
        assert ours.dtype == theirs.dtype
        if jnp.issubdtype(ours.dtype, jnp.floating):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(ours, theirs)
