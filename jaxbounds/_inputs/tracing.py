"""Tells whether a call is made under jit, vmap or grad."""

__lazy_modules__ = ["jax.extend.core"]

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import get_opaque_trace_state

from jaxbounds._inputs.checks import is_traced


def is_transformed(*trees: Any) -> bool:
    """Returns whether a computation on these would be traced. Under jit, that is any at all."""
    # Naming a value is traced like any operation, but outside a trace it compiles nothing.
    return is_traced(trees, checkpoint_name(np.False_, "probe"))


def is_within_transformation() -> bool:
    """Returns whether any jit, vmap or grad is under way, so that a traced value could exist."""
    with jax.core.eval_context():
        outside = get_opaque_trace_state()
    return get_opaque_trace_state() != outside


def require_concrete(alternative: str, *arguments: Any) -> None:
    """Raises within a JAX transformation, where no certificate can be made."""
    if is_transformed(arguments):
        raise ValueError(
            "a certificate cannot be made under jit, vmap or grad: "
            f"use {alternative} there, and certify outside"
        )


def forbid_derivative(message: str, compute: Callable[[], Any]) -> None:
    """Raises if `compute` is being differentiated, also through a value that it closes over."""

    @jax.custom_jvp
    def pass_through(x: jax.Array) -> jax.Array:
        return x

    @pass_through.defjvp
    def raise_error(primals: Any, tangents: Any) -> Any:
        raise ValueError(message)

    for x in jax.make_jaxpr(compute)().consts:
        if is_traced(x) and jax.numpy.issubdtype(x.dtype, np.inexact):
            pass_through(x)
