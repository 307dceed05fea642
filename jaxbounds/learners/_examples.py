"""Reads the training examples of a learner."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.domains import FINITE, FLAGS, POSITIVE, Domain
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import Numeric, float_dtype

# Beyond this, float32 would take two classes for one.
LABEL = Domain("a whole number below 2²⁴ in size", lambda x: (abs(x) < 2**24) & (x.round() == x))
SIGN = Domain("-1 or 1", lambda x: abs(x) == 1, sets_dtype=False)
_BLOCK = 2**22  # features of pairs held at a time

Pairwise = Callable[[Array, Array], Array]


class Examples(NamedTuple):
    """Features `[n, d]` and targets `[n]` of one float dtype, and the rows to learn from."""

    x: Array
    y: Array
    mask: Array

    @classmethod
    def read(cls, x: Numeric, y: Numeric, mask: Numeric | None, targets: Domain) -> "Examples":
        """Checks them. Bad traced input leaves a NaN in `x` or `y`."""
        require_same_order(x=x, y=y, mask=mask)
        features, values = read_features("x", x), checks.checked("y", y, targets)
        flags = jnp.ones(len(features)) if mask is None else checks.checked("mask", mask, FLAGS)
        for name, array in (("y", values), ("mask", flags)):
            if array.shape != features.shape[:1]:
                raise ValueError(
                    f"{name} must have an entry for each of the {len(features)} rows of x, "
                    f"but has shape {array.shape}"
                )
        if mask is not None and not checks.is_traced(mask) and not checks.as_real("", mask).any():
            raise ValueError("mask must keep one or more rows, but keeps none")
        dtype = float_dtype(x, y) if targets.sets_dtype else features.dtype
        return _assemble(features.astype(dtype), values.astype(dtype), flags)

    @property
    def valid(self) -> Array:
        """Whether the input was good."""
        return ~(jnp.isnan(self.x).any() | jnp.isnan(self.y).any())

    def masked(self) -> tuple[Array, Array]:
        """Returns x and y with zeros in the rows to leave out, or NaN for bad input."""
        keep = checks.nan_unless(self.valid, self.mask.astype(self.x.dtype))
        return self.x * keep[:, None], self.y * keep


@bounded_jit
def _assemble(x: Array, y: Array, flags: Array) -> Examples:
    return Examples(x, checks.nan_unless(flags.sum() > 0, y), flags == 1)


def read_features(name: str, x: Numeric, num_features: int | None = None) -> Array:
    """Returns a checked table `[rows, features]`."""
    table = checks.checked(name, x, FINITE)
    if table.ndim != 2 or not table.size or num_features not in (None, table.shape[1]):
        wanted = "features" if num_features is None else f"{num_features} features"
        raise ValueError(f"{name} must have shape [rows, {wanted}], but has shape {table.shape}")
    return table


def for_each_query(
    name: str,
    function: Pairwise,
    x: Array,
    queries: Array,
    summarise: Callable[[Array], Array] = lambda values: values,
) -> Array:
    """Applies a function of two rows to a query and every row of x, and summarises those `[n]`.

    The function is shown one pair at a time, so no value can depend on the other rows.
    """
    if not callable(function):
        raise ValueError(f"{name} must be a function of two rows, but is {function!r}")

    def on_query(query: Array) -> Array:
        values = jax.vmap(lambda row: jnp.asarray(function(row, query)))(x)
        if values.ndim > 1:
            raise ValueError(
                f"{name} must return one number for two rows, but returns shape {values.shape[1:]}"
            )
        return summarise(values.astype(float_dtype(values)))

    return lax.map(on_query, queries, batch_size=max(_BLOCK // x.size, 1))


def read_scale(name: str, value: Numeric, like: Array) -> Array:
    """Returns one positive number in the dtype of the data."""
    checks.check_scalar(name, value, POSITIVE)
    return checks.checked(name, value, POSITIVE).astype(like.dtype)


def warn_unless(succeeded: Array, message: str) -> None:
    """Warns the caller of a learner, unless it is being traced."""
    if not checks.is_traced(succeeded) and not succeeded:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
