"""Two ways to hold how voters err together, and the posterior's rates from each."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbounds._inputs.checks import is_traced
from jaxbounds._inputs.device_arrays import colocated, is_sharded
from jaxbounds._inputs.pytrees import pytree_dataclass
from jaxbounds._numerics.arrays import checkpoint, jit, lax, uses_numpy, xp
from jaxbounds._numerics.floats import Numeric, total
from jaxbounds._runtime.backend import Backend
from jaxbounds._runtime.devices import Devices
from jaxbounds.vote._bits import multiply_unpacked, pack, product

VOTERS_PER_PRODUCT = 32  # fits the cache, and limits the rounding of one sum
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**23, 2**27  # entries read at a time, for each device


class PairRates(NamedTuple):
    """How often two voters drawn from a posterior both err, exactly one errs, and they disagree.

    Each is computed when called. The disagreement takes in the unlabelled points, and has that
    meaning only for two classes. `cancelled` is the size of what was subtracted in finding it.
    """

    tandem: Callable[[], Array]
    split: Callable[[], Array]
    disagreement: Callable[[], Array]
    cancelled: Callable[[], Array]


@pytree_dataclass
class Pairs:
    """Counts for each pair of voters, `[M, M]`. A count that all pairs share is a scalar.

    Attributes:
        overlap: The points that both held out.
        tandem: Those of them where both err.
        split: Those of them where exactly one errs.
        unlabelled_split: The unlabelled points where they disagree.
    """

    overlap: Array
    tandem: Array
    split: Array
    unlabelled_split: Array

    def rates(self, probs: Array, num_unlabelled: Array) -> PairRates:
        """Normalises each count by its own total, and averages over pairs."""

        def average(counts: Array, totals: Array) -> Array:
            shares = counts.astype(probs.dtype) / xp.maximum(totals, 1).astype(probs.dtype)
            return total(probs * _mix(probs, shares))

        return PairRates(
            lambda: average(self.tandem, self.overlap),
            lambda: average(self.split, self.overlap),
            lambda: average(self.split + self.unlabelled_split, self.overlap + num_unlabelled),
            lambda: xp.zeros((), probs.dtype),
        )

    def num_errors(self) -> Array:
        """Returns each voter's errors."""
        return xp.diagonal(self.tandem)

    def as_pairs(self) -> "Pairs":
        """Returns itself."""
        return self


@pytree_dataclass
class Points:
    """The errors themselves, for a common hold-out set. No `[M, M]` matrix is formed from them.

    Attributes:
        errors: `[M, n]`.
        dissent: Where each voter differs from the first on the unlabelled points, `[M, u]`.
    """

    errors: Array
    dissent: Array

    @property
    def overlap(self) -> Array:
        """The number of points that any two voters held out."""
        return xp.int32(self.errors.shape[1])

    def rates(self, probs: Array, num_unlabelled: Array) -> PairRates:
        """Uses the mass w of the voters that err at a point: both err with probability w²."""
        wrong = functools.cache(lambda: _mix(probs, self.errors))
        masses = functools.cache(lambda: xp.concatenate([wrong(), _mix(probs, self.dissent)], -1))
        return PairRates(
            lambda: _mean(wrong() ** 2),
            lambda: _mean(2 * wrong() * (1 - wrong())),
            lambda: _mean(2 * masses() * (1 - masses())),
            lambda: _mean(masses() ** 2),
        )

    def num_errors(self) -> Array:
        """Returns each voter's errors. A plain sum would widen the whole matrix first."""
        return lax.map(lambda row: row.sum(dtype=xp.int32), self.errors)

    def as_pairs(self) -> Pairs:
        """Forms the matrices."""
        one = None if uses_numpy() else Devices.default()
        errors = (count(one, self.errors[:, x]) for x in blocks(self.errors.shape, one))
        dissent = (count_dissent(one, self.dissent[:, x]) for x in blocks(self.dissent.shape, one))
        return add(itertools.chain(errors, dissent))


Tally = Pairs | Points


def prefers_points(num_voters: int, num_points: int) -> bool:
    """Returns whether a byte for each error takes less room than the counts for each pair."""
    return num_points <= 8 * num_voters


def count_held_points(tally: Tally) -> int:
    """Returns how many points a tally holds one by one."""
    return sum(x.shape[-1] for x in jax.tree.leaves(tally)) if isinstance(tally, Points) else 0


def merge(first: Tally, second: Tally) -> Tally:
    """Joins the tallies of two sets of points."""
    if isinstance(first, Points) and isinstance(second, Points):
        width = count_held_points(first) + count_held_points(second)
        if prefers_points(len(first.errors), width):
            return jax.tree.map(lambda *parts: xp.hstack(parts), first, second)
    return add([first.as_pairs(), second.as_pairs()])


def add(tallies: Iterable[Pairs]) -> Pairs:
    """Adds up one or more tallies. It waits for each, so that blocks do not queue up in memory."""
    return functools.reduce(lambda *two: jax.block_until_ready(_add(*two)), tallies)


@jit
def _add(first: Pairs, second: Pairs) -> Pairs:
    return jax.tree.map(xp.add, first, second)


def blocks(shape: tuple[int, ...], devices: Devices | None = None) -> list[slice]:
    """Cuts the points of a table `[voters, points]` into runs that fit `devices`, or the host."""
    num_voters, num_points = shape
    entries = _CPU_BLOCK if devices is None or devices.backend.is_cpu else _ACCELERATOR_BLOCK
    width = max(entries // num_voters, 1) * (1 if devices is None else len(devices))
    return [slice(start, start + width) for start in range(0, num_points, width)]


def split_columns(x: Numeric, devices: Devices | None) -> list[slice]:
    """Returns the `blocks` of a table. One that is sharded is not cut, which would gather it."""
    return [slice(0, x.shape[1])] if is_sharded(x) else blocks(x.shape, devices)


def count(devices: Devices | None, errors: Numeric, held_out: Numeric | None = None) -> Pairs:
    """Counts one block of points, each device taking a shard of them. NumPy has no `devices`."""
    size = np.int32(errors.shape[1])
    if devices is not None and _is_multiplied_in_place(errors, devices):
        return _count_unpacked(errors, size if held_out is None else held_out)
    num_shards = 1 if devices is None else len(devices)
    packed = pack(errors, num_shards), size if held_out is None else pack(held_out, num_shards)
    return _count(*(packed if devices is None else devices.split(packed)))


def _is_multiplied_in_place(errors: Numeric, devices: Devices) -> bool:
    """Returns whether a block is already on a mesh, or on an accelerator that is to count it."""
    if not isinstance(errors, Array) or is_traced(errors):
        return False
    return is_sharded(errors) or not (Backend.of(errors).is_cpu or devices.chosen)


def count_dissent(devices: Devices | None, dissent: Numeric) -> Pairs:
    """Counts one block of unlabelled points."""
    split, zero = count(devices, dissent).split, xp.int32(0)
    return Pairs(zero, xp.zeros_like(split), xp.zeros_like(split), split)


def _count_pairs(product: Callable[[Array, Array], Array], errors: Array, held_out: Array) -> Pairs:
    errors = errors & held_out if held_out.ndim else errors
    tandem = product(errors, errors)
    if held_out.ndim:
        overlap, first_errs = product(held_out, held_out), product(errors, held_out)
    else:
        overlap, first_errs = held_out, xp.diagonal(tandem)[:, None]
    return Pairs(overlap, tandem, first_errs + first_errs.T - 2 * tandem, xp.int32(0))


_count = jit(functools.partial(_count_pairs, product))
_count_unpacked = colocated(functools.partial(_count_pairs, multiply_unpacked))


def _mean(x: Array) -> Array:
    return total(x) / x.shape[-1] if x.shape[-1] else xp.zeros(x.shape[:-1], x.dtype)


def _mix(probs: Array, rows: Array) -> Array:
    """Returns probs @ rows, converting a few rows at a time, in the gradient too."""

    def mixed(weights: Array, part: Array) -> Array:
        return xp.matmul(weights, part.astype(probs.dtype), precision="highest")

    @checkpoint
    def block_product(start: Array) -> Array:
        weights = lax.dynamic_slice_in_dim(probs, start, VOTERS_PER_PRODUCT, -1)
        return mixed(weights, lax.dynamic_slice_in_dim(rows, start, VOTERS_PER_PRODUCT))

    whole = len(rows) - len(rows) % VOTERS_PER_PRODUCT
    rest = mixed(probs[..., whole:], rows[whole:])
    if not whole or not rows.size:
        return rest
    products = lax.map(block_product, xp.arange(0, whole, VOTERS_PER_PRODUCT))
    return rest + total(xp.moveaxis(products, 0, -1))
