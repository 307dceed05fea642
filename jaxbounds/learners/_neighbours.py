"""The k nearest neighbours, for every k at once."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import Axes, require_same_order
from jaxbounds._inputs.feature_names import align_features, get_feature_names
from jaxbounds._inputs.labels import label_unless
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import Numeric, float_dtype
from jaxbounds.learners._examples import LABEL, Examples, Pairwise, for_each_query, read_features


def nearest_neighbours(
    x: Numeric,
    y: Numeric,
    queries: Numeric,
    *,
    max_k: int | None = None,
    mask: Numeric = None,
    distance: Pairwise | None = None,
) -> Array:
    """Predicts the commonest class among the k nearest examples (Fix & Hodges 1951).

    Of two equally near examples the earlier counts first, and of two equally common classes the
    lesser wins. Bad traced input predicts the least int32.

    Args:
        x: Features, `[n, d]`.
        y: Classes, as any whole numbers, `[n]`.
        queries: `[q, d]`.
        max_k: The largest k. By default, n.
        mask: The rows to learn from, `[n]`. A k beyond their number uses them all.
        distance: `distance(row, query)`, written in JAX for two vectors `[d]`. Only the order of
            its values matters, so it need not be a metric. By default it is Euclidean. Yours
            is given the rows in JAX's precision, so centre large values such as timestamps.

    Returns:
        Classes `[max_k, q]`, whose row k − 1 uses k neighbours.

    Example:
        >>> print(jb.learners.nearest_neighbours([[0], [2], [3]], [-1, 1, 1], [[0.5]])[:, 0])
        [-1 -1  1]
        >>> def manhattan(a, b):
        ...     return abs(a - b).sum()
        >>> x, y, queries = [[2, 2], [3, 0]], [0, 1], [[0, 0]]
        >>> print(jb.learners.nearest_neighbours(x, y, queries, max_k=1, distance=manhattan))
        [[1]]
    """
    require_same_order(x=x, y=y, mask=mask)
    require_same_order(x=x, queries=Axes(getattr(queries, "axes", ())[1:]))
    queries = align_features("queries", queries, get_feature_names(x))
    x, queries = checks.as_real("x", x), checks.as_real("queries", queries)
    if distance is None:
        x, queries = _centred(x, queries)
    examples = Examples.read(x, y, mask, LABEL.but(sets_dtype=False))
    size, num_features = examples.x.shape
    max_k = size if max_k is None else checks.whole_number("max_k", max_k, 1, size)
    queries = read_features("queries", queries, num_features).astype(examples.x.dtype)
    if distance is None:
        return _by_euclidean_distance(examples, queries, max_k)
    classes = _predict(examples, queries, max_k, distance)
    if not checks.is_traced(classes) and (undefined := classes[0] == np.iinfo(np.int32).min).any():
        raise ValueError(f"distance must be a number, but is nan for queries[{undefined.argmax()}]")
    return classes


def _centred(x: Numeric, queries: Numeric) -> tuple[Numeric, Numeric]:
    """Moves host data near the origin before it is narrowed, so that timestamps stay apart."""
    on_host = all(isinstance(a, np.ndarray) and a.ndim == 2 and a.size for a in (x, queries))
    if not (on_host and x.shape[1] == queries.shape[1] and x.itemsize > float_dtype(x).itemsize):
        return x, queries
    centre = np.nan_to_num(np.quantile(x, 0.5, axis=0, method="lower"), posinf=0, neginf=0)
    return x - centre, queries - centre


@functools.partial(bounded_jit, static_argnames="max_k")
def _by_euclidean_distance(examples: Examples, queries: Array, max_k: int) -> Array:
    x = examples.x
    unit = jnp.ldexp(jnp.ones((), x.dtype), -jnp.frexp(abs(x).max())[1])  # so no square overflows
    # Differences, since a matrix product cancels for data far from the origin.
    scaled = examples._replace(x=x * unit)
    return _predict(scaled, queries * unit, max_k, lambda a, b: ((a - b) ** 2).sum())


def _predict(examples: Examples, queries: Array, max_k: int, distance: Pairwise) -> Array:
    x, y, mask = examples
    classes = jnp.sort(y)
    codes = jnp.searchsorted(classes, y)

    def count(state: tuple[Array, Array], neighbour: Array) -> tuple[tuple[Array, Array], Array]:
        (votes, leader), code = state, codes[neighbour]
        votes = votes.at[code].add(mask[neighbour].astype(votes.dtype))
        overtakes = votes[code] + (code < leader).astype(votes.dtype) > votes[leader]
        leader = jnp.where(overtakes, code, leader)
        return (votes, leader), leader

    def predict(distances: Array) -> Array:
        # An infinitely distant row still comes before those left out, and −0 ties with 0.
        nearness = jnp.where(distances == 0, 0, -jnp.nan_to_num(distances))
        nearest = lax.top_k(jnp.where(mask, nearness, -jnp.inf), max_k)[1]
        leaders = lax.scan(count, (jnp.zeros_like(codes), codes[nearest[0]]), nearest)[1]
        valid = ~(jnp.isnan(distances) & mask).any()
        return label_unless(valid, classes[leaders].astype(jnp.int32))

    valid = examples.valid & ~jnp.isnan(queries).any(1)
    return label_unless(valid[None], for_each_query("distance", distance, x, queries, predict).T)
