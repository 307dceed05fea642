"""Chooses a learner's setting on data that it did not learn from."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, get_args

import numpy as np
from jax import Array
from scipy import sparse

from jaxbounds import selection
from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import has_masked_entries, require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FINITE, FRACTION, IN_RANGE, RANGE
from jaxbounds._inputs.feature_names import FeatureNames, align_features, get_feature_names
from jaxbounds._inputs.rows import as_if_alone, take_rows
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds.certificate import Certificate
from jaxbounds.learners._splits import folds, hold_out
from jaxbounds.selection._inequalities import Method

Predictor = Callable[[Any], Any]
Learner = Callable[[Any, Any, Any], Predictor]
Loss = Callable[[Any, Any], Numeric]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Choice:
    """The best of some settings.

    Attributes:
        setting: The one with the least mean loss, or the first of those that tie.
        predict: The predictor learnt with it.
        risks: Each setting's mean loss. The least of them is too low as an estimate.
        certificate: The guarantee for `predict`. Cross-validation gives none.
    """

    setting: Any
    predict: Predictor
    risks: HostArray
    certificate: Certificate | None


def validate(
    key: Array | None,
    learn: Learner,
    settings: Iterable[Any],
    data: tuple[Any, Any],
    *,
    loss: Loss,
    delta: float,
    range: tuple[float, float] = (0, 1),
    validation_share: float = 0.25,
    method: Method = "gaffke",
) -> Choice:
    """Learns with each setting, picks the best on held-out rows, and certifies its risk.

    The certificate is `selection.certify` over all the settings, so it pays for the choice. It
    covers the returned predictor, and not one refitted on all rows. The rows must be i.i.d., and
    the settings and any preprocessing outside `learn` must not depend on them.

    Args:
        key: To shuffle with. None holds out the last rows, which is valid only if unsorted.
        learn: `learn(setting, x, y)` returns a function that predicts for each row of an x, from
            that row alone. That is checked for the chosen one, together with `loss`.
        settings: Any values.
        data: The pair (x, y), of arrays or pandas objects.
        loss: `loss(predictions, y)` returns a loss for each row.
        delta: The total failure probability.
        range: The (low, high) that a loss can take.
        validation_share: The fraction of the rows to hold out.
        method: As in `selection.certify`.

    Example:
        >>> def learn(k, x, y):
        ...     return lambda queries: jb.learners.nearest_neighbours(x, y, queries, max_k=9)[k - 1]
        >>> x = jnp.linspace(-1, 1, 400)[:, None]
        >>> y = (x[:, 0] > 0) ^ (jnp.arange(400) % 10 == 0)
        >>> key, loss = jax.random.key(0), jb.learners.zero_one_loss
        >>> choice = jb.learners.validate(key, learn, [1, 9], (x, y), loss=loss, delta=0.05)
        >>> print(choice.setting, choice.certificate.n, choice.certificate.value < 0.25)
        9 100 True
    """
    require_concrete("hold_out and a bound such as occam_kl_upper", key, data, delta)
    checks.check_scalar("delta", delta, DELTA)
    checks.check_scalar("validation_share", validation_share, FRACTION)
    checks.check_choice("method", method, get_args(Method))
    limits = checks.vector("range", range, RANGE)
    settings, (x, y) = _read_settings(settings), _read_data(data)
    train, held = map(np.asarray, hold_out(key, len(y), [1 - validation_share, validation_share]))

    predictors, losses = [], []
    for setting in settings:
        predictors.append(learn(setting, take_rows(x, train), take_rows(y, train)))
        # At once, in case the next call of `learn` refits an object that this one shares.
        losses.append(_losses(predictors[-1], loss, x, y, held))
        checks.check(f"the loss with setting {setting!r}", losses[-1], IN_RANGE, limits)
    best = int(np.mean(losses, axis=1, dtype=np.float64).argmin())
    if not np.array_equal(_losses(predictors[best], loss, x, y, held), losses[best]):
        raise ValueError(
            "learn must return a predictor that stays as it is, but the best one's losses have "
            "changed: fit a new model in each call, and fix any randomness in predicting"
        )
    losses[best] = as_if_alone(
        "the predictor, with its loss,",
        lambda rows: _losses(predictors[best], loss, x, y, held[rows]),
        losses[best],
    )
    result = selection.certify(
        np.stack(losses), delta=delta, range=range, method=method, differences=False
    )
    certificate = dataclasses.replace(
        result.certificates[best], quantity="risk of the chosen predictor"
    )
    return Choice(
        setting=settings[best],
        predict=_bind_feature_names(predictors[best], x),
        risks=result.risks,
        certificate=certificate,
    )


def cross_validate(
    key: Array | None,
    learn: Learner,
    settings: Iterable[Any],
    data: tuple[Any, Any],
    *,
    loss: Loss,
    num_folds: int = 5,
) -> Choice:
    """Picks the setting with the least mean loss over the folds, and refits it (Stone 1974).

    That loss certifies nothing, since the folds share training rows. For a guarantee, call this
    within the `learn` of `validate`, which describes the arguments.

    Example:
        >>> def learn(degree, x, y):
        ...     weights = jb.learners.least_squares(jb.learners.polynomial_features(x, degree), y)
        ...     return lambda x: jnp.polyval(weights, x)
        >>> x, key, loss = jnp.linspace(-1, 1, 20), jax.random.key(0), jb.learners.squared_loss
        >>> print(jb.learners.cross_validate(key, learn, [1, 2], (x, x**2), loss=loss).setting)
        2
    """
    if checks.is_traced(key, data):
        raise ValueError("cross_validate cannot be traced: use folds and a learner's mask there")
    settings, (x, y) = _read_settings(settings), _read_data(data)
    splits = [
        (np.flatnonzero(~m), np.flatnonzero(m)) for m in np.asarray(folds(key, len(y), num_folds))
    ]

    def risk(setting: Any, train: HostArray, held: HostArray) -> float:
        predict = learn(setting, take_rows(x, train), take_rows(y, train))
        return float(_losses(predict, loss, x, y, held).mean(dtype=np.float64))

    risks = np.array([np.mean([risk(setting, *split) for split in splits]) for setting in settings])
    best = settings[risks.argmin()]
    return Choice(
        setting=best,
        predict=_bind_feature_names(learn(best, x, y), x),
        risks=risks,
        certificate=None,
    )


def _bind_feature_names(predict: Predictor, x: Any) -> Predictor:
    """Returns a predictor that receives DataFrame columns in the order of those of `x`."""
    names = get_feature_names(x)
    return predict if names is None else functools.partial(_predict_by_name, predict, names)


def _predict_by_name(predict: Predictor, names: FeatureNames, x: Any) -> Any:
    return predict(align_features("x", x, names))


def _read_settings(settings: Iterable[Any]) -> list[Any]:
    if not isinstance(settings, Iterable) or not (listed := list(settings)):
        raise ValueError(f"settings must hold one or more values, but is {settings!r}")
    return listed


def _read_data(data: tuple[Any, Any]) -> tuple[Any, Any]:
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise ValueError(f"data must be a pair (x, y), but is a {type(data).__name__}")
    require_same_order(x=data[0], y=data[1])
    if any(has_masked_entries(part) for part in data if not hasattr(part, "shape")):
        raise ValueError("data must have no masked entries within a list, but has some")
    x, y = (part if hasattr(part, "shape") else np.asarray(part) for part in data)
    x = sparse.csr_array(x) if sparse.issparse(x) else x  # other formats cannot be indexed
    if not y.shape or x.shape[:1] != y.shape[:1]:
        raise ValueError(f"x and y must have the same rows, but have shapes {x.shape}, {y.shape}")
    return x, y


def _losses(predict: Predictor, loss: Loss, x: Any, y: Any, rows: HostArray) -> HostArray:
    if not callable(predict):
        raise ValueError(f"learn must return a function, but returns a {type(predict).__name__}")
    given = loss(predict(take_rows(x, rows)), take_rows(y, rows))
    losses = np.asarray(checks.as_real("loss", given))
    if losses.shape != rows.shape and not losses.size == len(rows) == 1:
        raise ValueError(
            f"loss must return a number for each of {len(rows)} rows, "
            f"but returns shape {losses.shape}"
        )
    checks.check("loss", losses, FINITE)
    return losses.ravel()
