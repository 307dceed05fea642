"""Operations over the first axis of `[arms, *batch]`.

For a few arms they are unrolled, so that XLA makes one vectorised pass over the runs of each. The
GPU kernel can index the rows of a run instead, so some have a second form with the same result.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._numerics.floats import is_floating, quotient
from jaxbounds._runtime.fusion import FOR_KERNEL
from jaxbounds.online import _streams
from jaxbounds.online._kernel import primitives
from jaxbounds.online._protocols import Choice

_MAX_UNROLLED = 32
_GROUPS = 8


def indices(num_arms: int, batch_ndim: int) -> Array:
    """Returns 0, 1, … along the first axis, to broadcast against a batch."""
    return jnp.arange(num_arms, dtype=jnp.int32).reshape(-1, *[1] * batch_ndim)


def one_hot(arm: Array, num_arms: int) -> Array:
    """Returns whether each arm is the given one."""
    return indices(num_arms, jnp.ndim(arm)) == arm


def pick(values: Array, arm: Array) -> Array:
    """Returns the value of the given arm in each run. The values may be the same for all runs."""
    arm = jnp.asarray(arm)
    values = values.reshape(values.shape + (1,) * (arm.ndim + 1 - values.ndim))
    if FOR_KERNEL.value:
        return jnp.take_along_axis(values, arm[None], 0, mode="clip", wrap_negative_indices=False)[
            0
        ]
    if len(values) > _MAX_UNROLLED:
        return jnp.take_along_axis(values, arm[None], 0, mode="clip")[0]
    picked = jnp.broadcast_to(values[0], arm.shape)
    for index in range(1, len(values)):
        picked = jnp.where(arm == index, values[index], picked)
    return picked


def update_row[Tree](
    update: Callable[[Tree, Array], Tree],
    tree: Tree,
    arm: Array,
    num_rows: int,
    labels: Array | None = None,
) -> Tree:
    """Returns `update(tree, is_selected)`, where `is_selected` marks the row of `arm` in each run.

    Args:
        update: Leaves the other rows unchanged, and works for any number of rows.
        tree: Arrays of shape `[..., rows, *batch]`.
        arm: The arm in each run, `[*batch]`. If no row has it, none is selected.
        num_rows: The number of rows.
        labels: The distinct arms of the rows, `[rows, *batch]`. By default, their indices.
    """
    if not (FOR_KERNEL.value and jnp.size(arm) == 1):
        return update(tree, one_hot(arm, num_rows) if labels is None else labels == arm)
    if labels is None:
        row, is_found = arm, (arm >= 0) & (arm < num_rows)
    else:
        row, is_found = primitives.find_label_row(labels, arm)
    axis, row = -1 - row.ndim, row.reshape(())
    options: Any = {"allow_negative_indices": False}
    rows = jax.tree.map(
        lambda x: lax.dynamic_slice_in_dim(x, row, 1, x.ndim + axis, **options), tree
    )

    def write_row(x: Array, old: Array, new: Array) -> Array:
        if new is old:
            return x
        return lax.dynamic_update_slice_in_dim(x, new, row, x.ndim + axis, **options)

    return jax.tree.map(write_row, tree, rows, update(rows, is_found[None]))


def best(scores: Array, labels: Array) -> Array:
    """Returns the label of the highest score. Ties go by a fixed order of the rows."""
    lowest = -jnp.inf if is_floating(scores) else jnp.iinfo(scores.dtype).min
    if FOR_KERNEL.value:
        row = primitives.find_highest_row(_sort_by_tie_order(scores, lowest))
        if len(scores) > _MAX_UNROLLED:
            row = pick(_sort_by_tie_order(lax.iota(jnp.int32, len(scores)), 0), row)
        return pick(labels, row)
    while len(scores) > _MAX_UNROLLED:
        shape = (_GROUPS, -1, *scores.shape[1:])
        scores = padded(scores, lowest).reshape(shape)
        scores, labels = first_highest(scores, padded(labels, 0).reshape(shape))
    return first_highest(scores, labels)[1]


def _sort_by_tie_order(values: Array, filler: float) -> Array:
    """Pads and permutes the rows so that `best` gives a tie to the first of them."""
    if len(values) <= _MAX_UNROLLED:
        return values
    groups = padded(values, filler).reshape(_GROUPS, -1, *values.shape[1:])
    return _sort_by_tie_order(groups.swapaxes(0, 1), filler).reshape(-1, *values.shape[1:])


def first_highest(scores: Array, labels: Array) -> tuple[Array, Array]:
    """Returns the highest score of a few rows, and its label."""
    top, label = scores[0], labels[0]
    for index in range(1, len(scores)):
        higher = scores[index] > top
        top, label = jnp.where(higher, scores[index], top), jnp.where(higher, labels[index], label)
    return top, label


def order(words: Array) -> Array:
    """Returns the rows from the least word to the greatest, as a stable `argsort` does."""
    if len(words) > _MAX_UNROLLED:
        return jnp.argsort(words, axis=0).astype(jnp.int32)
    # Counting is vectorised over the runs, where XLA would sort them one at a time.
    rows = indices(len(words), words.ndim - 1)
    before = (jnp.where(i < rows, word <= words, word < words) for i, word in enumerate(words))
    ranks = functools.reduce(jnp.add, (x.astype(jnp.int32) for x in before))
    places = (jnp.where(rank == rows, jnp.int32(i), 0) for i, rank in enumerate(ranks))
    return functools.reduce(jnp.add, places)


def fold(combine: Callable[[Array, Array], Array], values: Array) -> Array:
    """Reduces in a fixed order, so that rounding does not depend on the size of the batch."""
    if FOR_KERNEL.value and len(values) > _MAX_UNROLLED:  # its lanes share a reduction
        return combine.reduce(values, 0)  # type: ignore[attr-defined]
    while len(values) > _MAX_UNROLLED:
        half = len(values) // 2
        values = jnp.concatenate(
            [combine(values[:half], values[half : 2 * half]), values[2 * half :]]
        )
    return functools.reduce(combine, list(values))


def draw(weights: Array, word: Array) -> Choice:
    """Draws an arm in proportion to the weights."""
    total = fold(jnp.add, weights)
    arm, _ = sample(weights, _streams.uniform(word) * total)
    # XLA may rewrite loss/(weight/total), and EXP3 amplifies any change in rounding.
    probability = quotient(pick(weights, arm), total)
    # An arm that can be drawn at all has this chance. Its own weight may be 10⁻³⁸.
    return Choice(arm, jnp.clip(probability, _streams.RESOLUTION, 1))


def sample(weights: Array, threshold: Array) -> tuple[Array, Array]:
    """Returns the last arm of positive weight whose predecessors weigh at most `threshold`.

    It also returns how far the threshold is above them.
    """
    if len(weights) > _MAX_UNROLLED:  # a group of neighbours first, and then an arm in it
        groups = padded(weights, 0).reshape(-1, _GROUPS, *weights.shape[1:])
        sums = functools.reduce(jnp.add, (groups[:, index] for index in range(_GROUPS)))
        group, rest = sample(sums, threshold)
        arm, rest = sample(jnp.take_along_axis(groups, group[None, None], 0, mode="clip")[0], rest)
        return group * _GROUPS + arm, rest
    arm, rest, before = jnp.zeros(threshold.shape, jnp.int32), threshold, weights[0]
    for index in range(1, len(weights)):
        eligible = (before <= threshold) & (weights[index] > 0)
        arm, rest = jnp.where(eligible, index, arm), jnp.where(eligible, threshold - before, rest)
        before += weights[index]
    return arm, rest


def padded(values: Array, filler: float, group: int = _GROUPS) -> Array:
    """Adds rows until they make whole groups."""
    if len(values) % group == 0:
        return values
    spare = [(0, -len(values) % group)] + [(0, 0)] * (values.ndim - 1)
    return jnp.pad(values, spare, constant_values=filler)
