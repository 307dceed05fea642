"""Distributions over hypotheses, for use as priors and posteriors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.device_arrays import as_resident, colocated, move_beside, stays_on_device
from jaxbounds._inputs.domains import FINITE, FLAGS, LOGITS, NEAR_ONE, PROBABILITY, classes_below
from jaxbounds._inputs.pytrees import assemble, map_arrays, pytree_dataclass, set_fields
from jaxbounds._numerics.arrays import jit, lax, uses_numpy, xp
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import (
    DType,
    Numeric,
    default_float,
    float_dtype,
    is_floating,
    to_bits,
    with_derivatives_of,
)
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds._runtime.row_blocks import apply_in_threads

__all__ = ["Categorical"]

_PROBS = PROBABILITY.but(min_length=1)


@pytree_dataclass
class Categorical:
    """A distribution over M hypotheses, proportional to exp(logits) on its support.

    A logit of −∞ makes optimisers return NaN, so the constructor turns it into a finite logit
    outside the support. Descent changes the logits and never the support.

    Attributes:
        logits: Finite and unnormalised, `[..., M]`.
        support: Which hypotheses have positive probability, `[..., M]`. By default, all.

    Example:
        >>> posterior = jb.Categorical.from_probs([0.75, 0.25, 0])
        >>> print(f"{posterior.expect([0.1, 0.5, 0.9]):.2f}")
        0.20
        >>> print(f"{posterior.kl(jb.Categorical.uniform(3)):.4f}")
        0.5363
    """

    logits: Array
    support: Array

    def __init__(self, logits: Numeric, support: Numeric | None = None) -> None:
        require_same_order(logits=logits, support=support)
        dtype, x = float_dtype(logits), checks.as_real("logits", logits)
        flags = None if support is None else checks.as_real("support", support)
        checks.check_length("logits", x, LOGITS)
        checks.check("logits", x, LOGITS)
        if flags is not None:
            checks.check("support", flags, FLAGS)
            if flags.shape != x.shape:
                raise ValueError(
                    f"support must have the shape {x.shape}, but has shape {flags.shape}"
                )
        build = _build_traced if checks.is_traced(x, flags) else _build_concrete
        x, inside = build(x, flags, dtype)
        set_fields(self, logits=x, support=inside)

    @classmethod
    def uniform(cls, size: int) -> "Categorical":
        """Returns the uniform distribution over `size` hypotheses."""
        size = checks.whole_number("size", size, 1)
        return assemble(cls, logits=jnp.zeros(size), support=jnp.ones(size, bool))

    @classmethod
    def from_probs(cls, probs: Numeric) -> "Categorical":
        """Builds one from probabilities `[..., M]` that sum to 1. Zeros lie outside its support."""
        x = checks.as_real("probs", probs)
        if checks.is_traced(x):
            x = checks.checked("probs", x, _PROBS)
            logits = jnp.log(jnp.where(x == 0, 1, x))
            return cls(checks.nan_unless(NEAR_ONE.holds(x.sum(-1, keepdims=True)), logits), x != 0)
        logits, support = _convert_probs(as_resident(x))
        logits = _narrow_logits(logits, support, dtype=float_dtype(probs))
        return jax.device_put(assemble(cls, logits=logits, support=support))

    @property
    def probs(self) -> Array:
        """The probabilities, `[..., M]`."""
        return normalise(self)[0]

    @property
    def log_probs(self) -> Array:
        """Their logarithms, which are −∞ outside the support."""
        return xp.where(self.support, normalise(self)[1], -xp.inf)

    def log_prob(self, indices: Numeric) -> Array:
        """Returns ln ρ(h) at indices `[*shape, ...]` as `sample` draws them, or −∞ off support."""
        x, domain = checks.as_real("indices", indices), classes_below(self.logits.shape[-1])
        checks.check("indices", x, domain)
        at = jnp.vectorize(lambda row, index: row[index], signature="(m),()->()")
        return checks.nan_unless(domain.holds(x), at(self.log_probs, x.astype(np.int32)))

    def expect(self, values: Any) -> Any:
        """Averages `values`, an array `[M, ...]` or a pytree of them, over the first axis."""
        require_same_order(values=values)
        return map_arrays(self._expect, values)

    def _expect(self, values: Numeric) -> Array:
        x = checks.checked("values", values, FINITE)
        if x.shape[:1] != self.logits.shape[-1:]:
            raise ValueError(
                f"values must have {self.logits.shape[-1]} entries on its first axis, "
                f"one for each hypothesis, but has shape {x.shape}"
            )
        # XLA would take seconds to fold the extremes of a large constant.
        source = x if checks.is_traced(values) else as_resident(checks.as_real("values", values))
        return _expect(self, x, *_find_extremes(source, dtype=x.dtype))

    def kl(self, other: "Categorical") -> Array:
        """Returns KL(self‖other), which is infinite if self has mass where other has none."""
        if not isinstance(other, Categorical):
            raise ValueError(f"other must be a Categorical, but is a {type(other).__name__}")
        sizes = self.logits.shape[-1], other.logits.shape[-1]
        if sizes[0] != sizes[1]:
            raise ValueError(f"other must be over {sizes[0]} hypotheses, but is over {sizes[1]}")
        return _kl(self, other)

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Draws indices of hypotheses, `[*shape, ...]`, in time M + draws·log M.

        A distribution made from bad traced input draws −1.
        """
        checks.check_key(key)
        shape = checks.sample_shape(shape)
        checks.check("logits", self.logits, FINITE)
        return _sample(self, key, shape)


def read_distribution(
    name: str,
    value: Categorical | Numeric,
    size: int,
    of: str,
    batched: bool = False,
    keep_on_device: bool = False,
) -> Categorical:
    """Checks a `Categorical` or probabilities, over `size` things that `of` names.

    Concrete probabilities become NumPy logits in float64. A certificate is then about the caller's
    own values, and a jitted search still receives them in its precision. With `keep_on_device`,
    those of a large JAX array stay on its devices, and a search needs `to_default_precision`.
    """
    if isinstance(value, Categorical):
        # Optimisers and tree maps rebuild a distribution without the constructor's checks.
        checks.check(f"{name}.logits", value.logits, FINITE)
        if not checks.is_traced(value.support) and not _is_nonempty(as_resident(value.support)):
            raise ValueError(f"{name} must have a hypothesis in its support, but has none")
    else:
        try:
            value = _from_probs(checks.as_real("probs", value), keep_on_device)
        except ValueError as error:
            raise ValueError(f"{name} must be a Categorical or probabilities: {error}") from None
    if value.logits.shape[-1 if batched else 0 :] != (size,):
        raise ValueError(f"{name} must be over the {size} {of}, but has shape {value.logits.shape}")
    return value


def to_default_precision(distribution: Categorical) -> Categorical:
    """Narrows float64 logits on a device if x64 is off, as a jitted call narrows NumPy's."""
    logits = distribution.logits
    if not stays_on_device(logits) or logits.dtype.itemsize <= default_float().itemsize:
        return distribution
    support = move_beside(distribution.support, logits)
    logits = _narrow_logits(logits, support, dtype=default_float())
    return assemble(Categorical, logits=logits, support=distribution.support)


def _build_traced(logits: Numeric, flags: Numeric | None, dtype: DType) -> tuple[Array, Array]:
    logits = jnp.asarray(logits)
    flags = jnp.asarray(True if flags is None else flags)
    inside = _find_support(logits, flags)
    valid = inside.any(-1, keepdims=True)
    valid &= (LOGITS.holds(logits) & FLAGS.holds(flags)).all(-1, keepdims=True)
    # An invalid row keeps its whole support, where its NaN shows.
    return checks.nan_unless(valid, jnp.where(inside, logits, 0).astype(dtype)), inside | ~valid


def _build_concrete(logits: Numeric, flags: Numeric | None, dtype: DType) -> tuple[Array, Array]:
    logits = as_resident(logits)
    inside = _find_support(logits, move_beside(True if flags is None else flags, logits))
    if not _is_nonempty(inside):
        raise ValueError("a Categorical needs a hypothesis of positive probability")
    return jax.device_put((_narrow_logits(logits, inside, dtype=dtype), inside))


@colocated
def _find_support(logits: Numeric, flags: Numeric) -> Numeric:
    return (flags != 0) & (logits != -math.inf)


@colocated
def _is_nonempty(support: Numeric) -> Numeric:
    return support.any(-1).all()


def _from_probs(probs: Numeric, keep_on_device: bool) -> Categorical:
    if checks.is_traced(probs):
        return Categorical.from_probs(probs)
    logits, support = _convert_probs(as_resident(probs) if keep_on_device else np.asarray(probs))
    return assemble(Categorical, logits=logits, support=support)


def _convert_probs(probs: Numeric) -> tuple[Numeric, Numeric]:
    """Checks an array of probabilities, and returns its float64 logits and its support."""
    checks.check_length("probs", probs, _PROBS)
    checks.check("probs", probs, _PROBS)
    logits, support, totals = _compute_logits(probs)
    checks.check("the sum of probs", np.asarray(totals), NEAR_ONE)
    return logits, support


@colocated
def _compute_logits(probs: Numeric) -> tuple[Numeric, Numeric, Numeric]:
    """Returns float64 logarithms, so that 1e-60 is not taken for 0, the support and the sums."""
    wide = probs.astype(np.float64, copy=False)
    if uses_numpy():
        support = wide != 0
        positive = wide if support.all() else np.where(support, wide, 1)
        return apply_in_threads(np.log, positive), support, wide.sum(-1)
    # XLA on a CPU reads a subnormal number as 0. Its bits count the smallest subnormal.
    probs = probs if is_floating(probs) else wide
    info = jnp.finfo(probs.dtype)
    bits = to_bits(probs) & jnp.iinfo(to_bits(probs).dtype).max
    support, is_subnormal = bits != 0, bits < 2**info.nmant
    log_unit = jnp.where(is_subnormal & support, math.log(info.smallest_subnormal), 0)
    logits = jnp.log(jnp.where(is_subnormal, jnp.maximum(bits, 1), wide)) + log_unit
    return logits, support, wide.sum(-1)


@functools.partial(colocated, static_argnames="dtype")
def _narrow_logits(logits: Numeric, support: Numeric, dtype: DType) -> Numeric:
    """Casts concrete logits. Only their differences matter, so those are what it keeps."""
    if not is_floating(logits):
        logits = logits.astype(np.float64)
    if logits.dtype.itemsize > dtype.itemsize:
        top = xp.where(support, logits, -math.inf).max(-1, keepdims=True)
        logits = xp.maximum(logits - top, np.finfo(dtype).min)
    return xp.where(support, logits, 0).astype(dtype, copy=False)


@functools.partial(colocated, static_argnames="dtype")
def _find_extremes(values: Numeric, dtype: DType) -> tuple[Numeric, Numeric]:
    return values.min(0).astype(dtype), values.max(0).astype(dtype)


@functools.partial(jit, static_argnames="add")
def normalise(rho: Categorical, add: Callable[[Array], Array] | None = None) -> tuple[Array, Array]:
    """Returns probabilities, and their logarithms with a finite stand-in outside the support."""
    top = lax.stop_gradient(xp.where(rho.support, rho.logits, -xp.inf).max(-1, keepdims=True))
    shifted = xp.where(rho.support, rho.logits - top, 0)
    weights = xp.where(rho.support, xp.exp(shifted), 0)
    total = (add(weights) if add else weights.sum(-1))[..., None]
    return weights / total, shifted - xp.log(total)


@bounded_jit
def _expect(rho: Categorical, x: Array, least: Array, most: Array) -> Array:
    # A sum and not a matrix product, which is less accurate, and far less so on accelerators.
    mean = jnp.moveaxis(x, 0, -1) * jnp.expand_dims(rho.probs, range(-x.ndim, -1))
    return clip_rounding(mean.sum(-1), least, most)


@bounded_jit
def _kl(rho: Categorical, pi: Categorical) -> Array:
    probs, log_probs = normalise(rho)
    return divergence((probs * (log_probs - normalise(pi)[1])).sum(-1), rho, pi)


def divergence(value: Array, rho: Categorical, pi: Categorical) -> Array:
    """Returns KL, given its sum over the logarithms of `normalise`."""
    escapes = (rho.support & ~pi.support).any(-1)
    return with_derivatives_of(value, xp.where(escapes, xp.inf, xp.maximum(value, 0)))


@functools.partial(bounded_jit, static_argnames="shape")
def _sample(rho: Categorical, key: Array, shape: tuple[int, ...]) -> Array:
    """Walks down a binary tree of masses, since one float32 uniform resolves only 1e-7."""
    depth = (rho.logits.shape[-1] - 1).bit_length()
    batch = rho.logits.shape[:-1]
    masses = rho.probs.reshape(math.prod(batch), -1)
    levels = [jnp.pad(masses, [(0, 0), (0, 2**depth - masses.shape[-1])])]
    for _ in range(depth - 1):
        levels.append(levels[-1][:, ::2] + levels[-1][:, 1::2])

    rows = jnp.arange(len(masses)).reshape(batch)
    node = jnp.zeros(shape + batch, jnp.int32)
    for level, bits in zip(
        reversed(levels), jax.random.bits(key, (depth, *node.shape), jnp.uint32), strict=False
    ):
        left, right = level[rows, 2 * node], level[rows, 2 * node + 1]
        lighter = bits.astype(left.dtype) * 2.0**-32 * (left + right) < jnp.minimum(left, right)
        node = 2 * node + (lighter == (right < left))
    return jnp.where(jnp.isnan(masses.sum(-1)).reshape(batch), -1, node)
