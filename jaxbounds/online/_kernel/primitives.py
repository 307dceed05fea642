"""Row searches that the kernel implements itself. They occur only in traces made for the kernel."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching


def find_highest_row(scores: Array) -> Array:
    """Returns the first row of highest score. Unlike `argmax`, it has no test for NaN."""
    return _HIGHEST_ROW.bind(lax.stop_gradient(scores))[0]


def find_label_row(labels: Array, label: Array) -> tuple[Array, Array]:
    """Returns the row of `label` among distinct `labels`, `[rows, *batch]`, and whether it occurs.

    If `label` was read from a row of `labels`, the kernel returns that row without a search.
    """
    label = jnp.broadcast_to(label, labels.shape[1:]).astype(labels.dtype)
    row, is_found = _LABEL_ROW.bind(labels, label)
    return row, is_found


def _define_row_search(name: str, *output_dtypes: Any) -> Primitive:
    """Returns a primitive that reduces the first axis of its first operand."""
    primitive = Primitive(name)
    primitive.multiple_results = True

    def infer_outputs(rows: Any, *_: Any) -> list[Any]:
        return [jax.core.ShapedArray(rows.shape[1:], dtype) for dtype in output_dtypes]

    def apply_batched(operands: Any, axes: Any) -> tuple[list[Array], list[int]]:
        pairs = list(zip(operands, axes, strict=True))
        batch_size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        leading = [batching.bdim_at_front(x, axis, batch_size) for x, axis in pairs]
        outputs = primitive.bind(*(jnp.moveaxis(x, 0, -1) for x in leading))
        return outputs, [x.ndim - 1 for x in outputs]

    primitive.def_abstract_eval(infer_outputs)
    batching.primitive_batchers[primitive] = apply_batched
    return primitive


_HIGHEST_ROW = _define_row_search("highest_row", jnp.int32)
_LABEL_ROW = _define_row_search("label_row", jnp.int32, jnp.bool_)
NAMES = frozenset({_HIGHEST_ROW.name, _LABEL_ROW.name})
