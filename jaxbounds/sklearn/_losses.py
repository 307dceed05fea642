"""The loss of a model's predictions, and how far one prediction can be worse than another."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE, IN_RANGE, RANGE
from jaxbounds._inputs.rows import as_if_alone
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds.selection._transfer import Excess

Loss = Literal["zero_one", "absolute", "squared"] | Callable[[HostArray, HostArray], Numeric]
_POWERS = {"absolute": 1, "squared": 2}
_ROUNDING = 1 + 8 * math.ulp(1)


@dataclasses.dataclass(frozen=True)
class Scoring:
    """A checked loss, and its (low, high)."""

    loss: Loss
    range: tuple[float, float]

    @classmethod
    def read(cls, model: Any, loss: Loss | None, range: Numeric | None) -> "Scoring":
        """Checks the arguments of the same names."""
        if loss is None and _is_regressor(model):
            raise ValueError(
                "a regressor needs a loss and its range, such as loss='absolute', range=(0, 10), "
                "which counts an error above 10 as 10"
            )
        loss = "zero_one" if loss is None else loss
        if not callable(loss):
            checks.check_choice("loss, unless it is a function,", loss, ("zero_one", *_POWERS))
        low, high = map(float, checks.vector("range", (0, 1) if range is None else range, RANGE))
        if loss == "zero_one" and (low, high) != (0, 1):
            raise ValueError(f"range must be (0, 1) for the zero-one loss, but is {range!r}")
        if loss in tuple(_POWERS) and (range is None or low != 0):
            raise ValueError(
                f"range must be (0, high) for the {loss} error, which is clipped at that high, "
                f"but is {range!r}"
            )
        return cls(loss, (low, high))

    @property
    def quantity(self) -> str:
        """What a certificate calls the mean loss."""
        if self.loss in tuple(_POWERS):
            return f"mean {self.loss} error (clipped at {self.range[1]:g})"
        return "risk"

    def losses(self, model: Any, predictions: HostArray, y: HostArray) -> HostArray:
        """Returns each row's loss. Several outputs err if any does, and their errors average."""
        if callable(self.loss):
            return self._own_losses(self.loss, predictions, y)
        if predictions.shape != y.shape:
            raise ValueError(
                f"y must have the shape {predictions.shape} of the predictions, but has {y.shape}"
            )
        if self.loss == "zero_one":
            _require_comparable(model, predictions, y)
            return (predictions != y).reshape(len(y), -1).any(1)
        errors = abs(_numbers("the model's predictions", predictions) - _numbers("y", y))
        return np.minimum((errors ** _POWERS[self.loss]).mean(1) * _ROUNDING, self.range[1])

    def excess(self, model: Any) -> Excess | None:
        """Returns what `selection.transfer` takes. None counts any disagreement as the worst."""
        if callable(self.loss) and _is_regressor(model):
            raise ValueError("a regressor with a loss of your own needs excess, but that is None")
        if self.loss not in tuple(_POWERS):
            return None
        power, high = _POWERS[str(self.loss)], self.range[1]

        def excess(deployed: HostArray, certified: HostArray) -> HostArray:
            gaps = abs(_numbers("predictions", deployed) - _numbers("predictions", certified))
            # The loss is a power of a distance, so it rises most just before it is clipped.
            distance = np.minimum((gaps**power).mean(1), high) ** (1 / power)
            return _ROUNDING * distance * (1 if power == 1 else 2 * math.sqrt(high) - distance)

        return excess

    def _own_losses(
        self, loss: Callable[..., Numeric], predictions: HostArray, y: HostArray
    ) -> HostArray:
        def evaluate(rows: HostArray) -> HostArray:
            values = np.asarray(checks.as_real("loss", loss(predictions[rows], y[rows])))
            if values.shape != rows.shape and not values.size == len(rows) == 1:
                raise ValueError(
                    f"loss must return a number for each of {len(rows)} rows, "
                    f"but returns shape {values.shape}"
                )
            checks.check("loss", values, IN_RANGE, np.array(self.range))
            return values.ravel()

        return as_if_alone("loss", evaluate, evaluate(np.arange(len(y))))


def _is_regressor(model: Any) -> bool:
    return isinstance(model, BaseEstimator) and is_regressor(model)


def _numbers(name: str, values: HostArray) -> HostArray:
    """Returns finite numbers `[rows, outputs]` in float64."""
    x = np.asarray(checks.as_real(name, values), np.float64)
    checks.check(name, x, FINITE)
    return x.reshape(len(x), -1)


def _require_comparable(model: Any, predictions: HostArray, y: HostArray) -> None:
    """Raises if no label is one of the model's classes, as when one is text and the other not."""
    classes = set(predictions.ravel().tolist())
    if y.ndim == 1:
        classes.update(np.asarray(getattr(model, "classes_", [])).tolist())
    if classes.isdisjoint(y.ravel().tolist()):
        raise ValueError(
            f"y must hold the model's classes, such as {predictions.ravel()[:1].tolist()[0]!r}, "
            "but holds none of them. A regressor needs a loss and its range."
        )
