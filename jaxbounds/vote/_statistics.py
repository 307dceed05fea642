"""What the bounds need to know of an ensemble, counted once from its predictions."""

import contextlib
from typing import Any, Literal

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.pytrees import pytree_dataclass, static_field
from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._numerics.arrays import numpy_mode, uses_numpy
from jaxbounds._numerics.floats import Numeric
from jaxbounds._numerics.placement import put_on_cpu
from jaxbounds._runtime import loops
from jaxbounds._runtime.allowance import Allowance
from jaxbounds._runtime.backend import Backend
from jaxbounds._runtime.devices import Devices
from jaxbounds.distributions import Categorical
from jaxbounds.vote._classes import Classes, union
from jaxbounds.vote._rates import RATES, Counts, Rates, read_voters, summarise
from jaxbounds.vote._sample import Sample
from jaxbounds.vote._tallies import count_held_points

_MAX_POINTS = 2**31 - 1
_NUMPY = Allowance(2.5e8)  # products of two voters at a point
_COST_OF_A_STEP = 50  # voters; with fewer, NumPy is no faster


@pytree_dataclass
class Statistics:
    """The exact counts of an ensemble of M voters, from `statistics`. It is a pytree.

    Those of the same voters on different points add up, with `+` or `sum`. The methods take a
    `Categorical` or probabilities `[..., M]`, and are differentiable.

    Example:
        >>> first = jb.vote.statistics([[0, 1], [1, 1]], [0, 1])
        >>> stats = first + jb.vote.statistics([[0, 0], [0, 1]], [1, 1])
        >>> print(stats.risks, stats.min_overlap, stats.tandem_risk([0.5, 0.5]))
        [0.5 0.5] 4 0.375
    """

    _counts: Counts
    _classes: Classes = static_field()
    _num_classes: int | None = static_field()

    @property
    def num_voters(self) -> int:
        """M."""
        return self._counts.errors.shape[-1]

    @property
    def num_errors(self) -> Array:
        """Each voter's errors on the points that it held out, `[M]`."""
        return self._counts.errors

    @property
    def num_held_out(self) -> Array:
        """The number of those points, `[M]`."""
        return self._counts.held_out

    @property
    def risks(self) -> Array:
        """Their ratio, `[M]`. It is 1 for a voter that held out nothing."""
        return self._counts.risks(float)

    @property
    def min_held_out(self) -> Array:
        """The fewest points that a voter held out, which is n for the Gibbs risk."""
        return self._counts.held_out.min(-1)

    @property
    def min_overlap(self) -> Array:
        """The fewest points that two voters both held out, which is n for the tandem risk."""
        overlap = self._counts.tally.overlap
        return overlap.min((-2, -1)) if overlap.ndim > self.num_errors.ndim else overlap

    @property
    def num_unlabelled(self) -> Array:
        """The number of unlabelled points, which add to n for the disagreement."""
        return self._counts.unlabelled

    @property
    def binary(self) -> bool:
        """Whether the problem is known to have no more than two classes."""
        if self._num_classes is not None:
            return self._num_classes <= 2
        return 0 < len(self._classes) <= 2

    def gibbs_risk(self, posterior: Categorical | Numeric) -> Array:
        """Returns the empirical chance that a voter drawn from the posterior errs."""
        return self._rates(posterior).gibbs_risk.value

    def tandem_risk(self, posterior: Categorical | Numeric) -> Array:
        """Returns the empirical chance that two voters, drawn independently, both err."""
        return self._rates(posterior).tandem_risk.value

    def disagreement(self, posterior: Categorical | Numeric) -> Array:
        """Returns the empirical chance that two such voters disagree, for two classes."""
        self._require_binary()
        return self._rates(posterior).disagreement.value

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        if self.num_voters != other.num_voters:
            raise ValueError(
                "statistics must be of the same voters to be added, "
                f"but are of {self.num_voters} and {other.num_voters}"
            )
        declared = {self._num_classes, other._num_classes} - {None}
        if len(declared) > 1:
            raise ValueError(f"statistics must agree on num_classes, but have {declared}")
        classes = union(self._classes, other._classes)
        if not (declared or (self._classes and other._classes)):
            classes = ()  # traced labels leave them unknown, whatever the other part has seen
        counts = _merge(self._counts, other._counts)
        is_invalid = not checks.is_traced(counts) and not counts.valid
        if is_invalid and self._counts.valid and other._counts.valid:
            raise ValueError(f"statistics can count up to {_MAX_POINTS:,} points, but have more")
        return _checked(counts, classes, next(iter(declared), None))

    def __radd__(self, zero: Literal[0]) -> "Statistics":
        return self if isinstance(zero, int) and zero == 0 else NotImplemented

    def __repr__(self) -> str:
        shown = "num_voters", "min_held_out", "min_overlap", "num_unlabelled", "binary"
        stats = jax.device_get(self) if _is_on_cpu(self) else self
        return f"Statistics({', '.join(f'{name}={getattr(stats, name)}' for name in shown)})"

    def _rates(self, posterior: Any, prior: Any = None, names: tuple[str, ...] = RATES) -> Rates:
        require_same_order(posterior=posterior, prior=prior)
        size = self.num_voters
        prior = None if prior is None else read_voters("prior", prior, size)
        posterior = read_voters("posterior", posterior, size)
        # One compiled program serves every bound, but NumPy should do no more than is needed.
        return summarise(self._counts, posterior, prior, names=names if uses_numpy() else RATES)

    def _require_binary(self) -> None:
        if self.binary:
            return
        if self._num_classes is not None:
            reason = f"num_classes is {self._num_classes}"
        elif self._classes:
            reason = f"the labels and predictions include {self._classes}"
        else:
            reason = "traced labels do not show how many there are: pass num_classes=2"
        raise ValueError(f"the disagreement is only for two classes, but {reason}")


def statistics(
    predictions: Any,
    labels: Any,
    *,
    mask: Numeric | None = None,
    unlabelled: Any = None,
    num_classes: int | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Statistics:
    """Counts how often each voter, and each pair of voters, errs on points that it held out.

    The bounds need i.i.d. points, a mask drawn without looking at them, and voters that do not
    depend on the points that they held out.

    The arrays are read a block of points at a time, so they may be mapped from files larger than
    memory. The result takes 12·M² bytes with a mask. Without one it takes 8·M² or M·n, whichever
    is less. A large JAX array of predictions is counted on its device or mesh. With numeric labels
    it also works under jit and vmap.

    Args:
        predictions: Each voter's class for each point, `[M, n]`. Classes are anything hashable.
        labels: The true classes, `[n]`.
        mask: True where a voter was not trained on a point, `[M, n]`. By default, everywhere.
        unlabelled: Predictions on further points that no voter was trained on, `[M, u]`. They
            tighten the bounds that use the disagreement.
        num_classes: How many classes the problem has. By default, as many as appear. Give it if a
            third class exists but may not appear, since some bounds are only for two.
        mesh: The devices to share the points among, on one host or several. By default, as many
            local ones as the work repays. The counts do not depend on it.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Example:
        >>> predictions = [["cat", "dog", "cat"], ["dog", "dog", "owl"]]
        >>> jb.vote.statistics(predictions, ["cat", "dog", "owl"], mask=[[1, 1, 1], [0, 1, 1]])
        Statistics(num_voters=2, min_held_out=2, min_overlap=2, num_unlabelled=0, binary=False)
    """
    if num_classes is not None:
        num_classes = checks.whole_number("num_classes", num_classes, 1)
    sample = Sample.read(predictions, labels, mask, unlabelled)
    checks.whole_number("the number of points", sample.size, 1, _MAX_POINTS)
    arrays = {
        name: getattr(sample, name) for name in ("predictions", "labels", "mask", "unlabelled")
    }
    products = max(len(sample.predictions), _COST_OF_A_STEP) ** 2 * sample.size
    is_for_jax = mesh is not None or sample.is_on_device or is_transformed(arrays)
    numpy = not is_for_jax and _NUMPY.still_covers(products, arrays)
    devices = None if numpy else Devices.read(mesh).for_call(arrays)
    with numpy_mode(numpy):
        platform = contextlib.nullcontext() if devices is None else devices.platform()
        with platform, loops.progress_bar(sample.size, "statistics", progress) as bar:
            tally = sample.tally(devices, bar.update)
        counts = Counts.of(tally, sample.unlabelled.shape[1], sample.is_valid(num_classes))
    return _checked(_store_on_cpu(counts) if numpy else counts, sample.classes, num_classes)


def _merge(first: Counts, second: Counts) -> Counts:
    """Joins two sets of counts, in NumPy if a small job left them in host memory."""
    num_points = max(count_held_points(first.tally) + count_held_points(second.tally), 1)
    if not (_is_on_cpu((first, second)) and _NUMPY.covers(first.errors.size**2 * num_points)):
        return first.merge(second)
    first, second = jax.device_get((first, second))
    with numpy_mode():
        counts = first.merge(second)
    return _store_on_cpu(counts)


def _is_on_cpu(tree: Any) -> bool:
    """Returns whether all leaves are concrete, uncommitted JAX arrays on a CPU."""
    return not is_transformed(tree) and all(
        isinstance(x, Array) and not x.committed and Backend.of(x).is_cpu
        for x in jax.tree.leaves(tree)
    )


def _store_on_cpu(counts: Counts) -> Counts:
    """Returns NumPy's counts as JAX arrays, with the dtypes that JAX would have given them."""

    def narrow(x: Numeric) -> Numeric:
        return np.asarray(x, bool if np.result_type(x).kind == "b" else np.int32)

    return put_on_cpu(jax.tree.map(narrow, counts))


def read_statistics(stats: Statistics) -> Statistics:
    """Raises unless it is given the statistics of one ensemble."""
    if not isinstance(stats, Statistics):
        raise ValueError(f"stats must come from vote.statistics, but is a {type(stats).__name__}")
    if stats.num_errors.ndim != 1:
        raise ValueError("stats must be of one ensemble, but is a batch: use vmap over it")
    return stats


def _checked(counts: Counts, classes: Classes, num_classes: int | None) -> Statistics:
    if num_classes is not None and len(classes) > num_classes:
        raise ValueError(
            f"num_classes is {num_classes}, but the labels and predictions include {classes}"
        )
    return Statistics(counts, classes, num_classes)
