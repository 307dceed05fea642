"""Changes of the inputs that are fitted on rows which the certificate then leaves out."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.device_arrays import as_resident, compute_standardisation
from jaxbounds._inputs.domains import FINITE
from jaxbounds._numerics.floats import HostArray, Numeric

Transform = Callable[[Any], Any]
Preprocess = Callable[[HostArray], Transform]


class Standardiser(NamedTuple):
    """Maps x to (x − shift)/scale."""

    shift: HostArray
    scale: HostArray

    def __call__(self, x: Numeric) -> Numeric:
        inputs = checks.as_real("x", x)
        return (inputs - self.shift[None]) / self.scale[None]


def standardise(x: Numeric) -> Standardiser:
    """Returns a function that gives each feature of these rows mean 0 and variance 1.

    Pass it as `preprocess=jb.neural.standardise`: calling it on all the data voids a certificate.
    The result holds its arrays as `shift` and `scale`. A constant feature is only shifted. For
    images, one fixed scale for all pixels is better.

    Example:
        >>> print(jb.neural.standardise([[1, 50], [3, 50]])([[4, 51]]))
        [[2. 1.]]
    """
    rows = as_resident(checks.as_real("x", x))
    checks.check("x", rows, FINITE)
    if not rows.ndim or not len(rows):
        raise ValueError(f"x must have one or more rows, but has shape {rows.shape}")
    return Standardiser(*map(np.asarray, compute_standardisation(rows)))


def unchanged(x: Any) -> Any:
    """Returns its input, as the transform of inputs that are not preprocessed."""
    return x


@dataclasses.dataclass(frozen=True)
class FittedTransform:
    """A `Preprocess` that has been fitted already, and so needs no copy of the inputs."""

    transform: Transform

    def __call__(self, x: Numeric) -> Transform:
        return self.transform


def fit_transform(preprocess: Preprocess | None, x: Numeric) -> Transform:
    """Fits `preprocess` to the inputs. A custom one is given a NumPy copy."""
    if preprocess is None:
        return unchanged
    if preprocess is standardise or isinstance(preprocess, FittedTransform):
        return cast(Transform, preprocess(x))
    transform = preprocess(np.array(x)) if callable(preprocess) else None
    if not callable(transform):
        raise ValueError(
            "preprocess must take the rows to fit on and return a function, as "
            f"jb.neural.standardise does, but is {preprocess!r}"
        )
    return transform
