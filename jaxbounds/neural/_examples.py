"""Reads the examples that a network is trained and certified on."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import has_masked_entries, require_same_order
from jaxbounds._inputs.device_arrays import (
    as_resident,
    colocated,
    move_beside,
    stays_on_device,
    take_rows,
)
from jaxbounds._inputs.domains import FINITE
from jaxbounds._inputs.rows import as_if_alone
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import DType, HostArray, Numeric, default_float
from jaxbounds._runtime.fingerprints import describe
from jaxbounds.neural._checksums import compute_checksum
from jaxbounds.neural._preprocessing import Standardiser, Transform, unchanged


class Examples(NamedTuple):
    """Finite inputs and targets, with a row for each example.

    A large JAX array stays on its devices, and so do rows taken from it. Any other is NumPy's.
    """

    x: Numeric
    y: Numeric

    @classmethod
    def read(cls, name: str, data: Any) -> "Examples":
        """Checks a pair (x, y). It keeps the caller's precision, and may share their memory."""
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise ValueError(f"{name} must be a pair (x, y), but is a {type(data).__name__}")
        require_same_order(x=data[0], y=data[1])
        x, y = _read_rows("x", data[0]), _read_rows("y", data[1])
        if len(x) != len(y):
            raise ValueError(f"x and y must have as many rows, but have {len(x)} and {len(y)}")
        return cls(x, y)

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        """Puts them one after another."""
        return cls(*map(_concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        """The number of examples."""
        return len(self.x)

    def take(self, rows: HostArray | slice) -> "Examples":
        """Selects some."""
        return Examples(take_rows(self.x, rows), take_rows(self.y, rows))

    def padded(self, size: int) -> "Examples":
        """Repeats the last example up to `size`, so that compiled code can be reused."""
        if size == self.size:
            return self
        return self.take(np.minimum(np.arange(size), self.size - 1))

    def prepared(self, transform: Transform = unchanged) -> "Examples":
        """Returns a transformed copy, in dtypes that JAX takes without rounding."""
        if transform is unchanged:
            return Examples(_narrowed("x", self.x), _narrowed("y", self.y))
        if type(transform) is Standardiser and isinstance(self.x, Array):
            x: Numeric = _standardise(self.x, *transform, dtype=default_float())
            checks.check("preprocessed x", x, FINITE.but(allowed=f"finite in {x.dtype}"))
            return Examples(x, _narrowed("y", self.y))
        inputs = np.asarray(self.x)
        x = np.asarray(_read_rows("preprocessed x", transform(inputs.copy())))
        if len(x) != self.size:
            raise ValueError(f"preprocessed x must keep all {self.size} rows, but has {len(x)}")
        if type(transform) is not Standardiser:
            x = as_if_alone("what preprocess returns", lambda rows: transform(inputs[rows]), x, 0)
        return Examples(_narrowed("preprocessed x", x), _narrowed("y", self.y))


class Counted(NamedTuple):
    """A fit's last prior, and the examples that it has not seen, which a fit does not keep.

    Attributes:
        prior: That of the fit's posterior.
        rows: Where the examples stood in the data.
        digest: Of those examples, as they were prepared.
        is_checksum: Whether they were on a device, which computes a checksum in place of SHA-256.
    """

    prior: Any
    rows: HostArray
    digest: str
    is_checksum: bool = False

    @classmethod
    def of(cls, prior: Any, rows: HostArray, prepared: Examples) -> "Counted":
        """Records the examples."""
        is_checksum = any(isinstance(x, Array) for x in prepared)
        return cls(prior, rows.copy(), _compute_digest(prepared, is_checksum), is_checksum)

    def among(self, data: Examples, transform: Transform) -> Examples:
        """Finds the examples again. Any others could be some that the prior has seen."""
        if self.rows.max() < data.size:
            found = data.take(self.rows).prepared(transform)
            if _compute_digest(found, self.is_checksum) == self.digest:
                return found
        raise ValueError(
            "data must be the examples that the fit was given, in the same order and dtype. To "
            "certify on new ones, pass the fit's posterior as both the posterior and the prior."
        )


def _compute_digest(examples: Examples, is_checksum: bool) -> str:
    return " ".join(map(compute_checksum, examples)) if is_checksum else describe(examples)


def _concatenate(parts: tuple[Numeric, ...]) -> Numeric:
    reference = next((x for x in parts if isinstance(x, Array)), None)
    dtype = jax.dtypes.canonicalize_dtype(np.result_type(*(x.dtype for x in parts)))
    return _concatenate_as([move_beside(x, reference) for x in parts], dtype=dtype)


@functools.partial(colocated, static_argnames="dtype")
def _concatenate_as(parts: list[Numeric], dtype: DType) -> Numeric:
    return xp.concatenate([x.astype(dtype, copy=False) for x in parts])


@functools.partial(colocated, static_argnames="dtype")
def _standardise(x: Array, shift: HostArray, scale: HostArray, dtype: DType) -> Array:
    return Standardiser(shift, scale)(x.astype(np.float64)).astype(dtype)


def _read_rows(name: str, value: Numeric) -> Numeric:
    real = checks.as_real(name, value) if not _is_whole(value) else value
    is_resident = stays_on_device(real) and real.is_fully_addressable
    # Only NumPy converts an array that JAX, in its present precision, would not have made.
    is_resident = is_resident and real.dtype == jax.dtypes.canonicalize_dtype(real.dtype)
    rows = as_resident(real) if is_resident else np.asarray(real)
    if not rows.ndim or not rows.size:
        raise ValueError(f"{name} must have one or more rows, but has shape {rows.shape}")
    if rows.dtype.kind not in "biu":
        checks.check(name, rows, FINITE)
    return rows


def _is_whole(value: Numeric) -> bool:
    """Returns whether values are integers, which stay so since a model may index with them."""
    if isinstance(value, Array):
        return value.dtype.kind in "biu"
    try:
        return not has_masked_entries(value) and np.asarray(value).dtype.kind in "biu"
    except ValueError:  # `as_real` says what is wrong
        return False


def _narrowed(name: str, rows: Numeric) -> Numeric:
    if isinstance(rows, Array):
        return rows
    with np.errstate(all="ignore"):
        narrow = rows.astype(jax.dtypes.canonicalize_dtype(rows.dtype))
    if narrow.dtype == rows.dtype:
        return narrow
    if rows.dtype.kind != "f":
        return narrow if (narrow == rows).all() else rows.astype(default_float())
    checks.check(name, narrow, FINITE.but(allowed=f"finite in {narrow.dtype}"))
    return narrow
