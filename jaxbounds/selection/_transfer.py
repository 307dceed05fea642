"""Carries a certificate over to another model, by their disagreement on unlabelled inputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.labels import as_labels, check_labels
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds.certificate import Certificate
from jaxbounds.selection._certify import certify

Excess = Callable[[HostArray, HostArray], Numeric]


def transfer(
    certificate: Certificate,
    certified: Any,
    deployed: Any,
    *,
    delta: float,
    excess: Excess | None = None,
) -> Certificate:
    """Certifies the deployed model through a certified stand-in, with no labels (Kääriäinen 2005).

        L(deployed) ≤ L(certified) + (high − low)·P(their predictions differ)

    So a model that was trained on all the labelled rows is bounded by the same recipe trained on a
    part of them. The inputs must be i.i.d. from the same source, and neither model may have seen
    them, not even without labels.

    Args:
        certificate: For the stand-in's risk, or for its mean score.
        certified: The stand-in's prediction for each unlabelled input, `[inputs, ...]`.
        deployed: The other model's predictions for the same inputs.
        delta: The total failure probability. The disagreement gets what `certificate` left of it.
        excess: `excess(deployed, certified)` returns, for each input, how much worse the first
            prediction could be than the second whatever the label. Regressors need one, since they
            always differ. For an absolute error, clipped or not, it is `abs(deployed - certified)`.

    Example:
        >>> stand_in = jb.selection.certify(jnp.arange(2000) < 20, delta=0.025).certificate
        >>> old, new = jnp.zeros(5000), jnp.arange(5000) < 10
        >>> moved = jb.selection.transfer(stand_in, old, new, delta=0.05)
        >>> print(f"{stand_in.value:.4f} {moved.value:.4f}")
        0.0154 0.0191
    """
    require_concrete("a bound such as gaffke_upper", certified, deployed, delta)
    if not isinstance(certificate, Certificate):
        raise ValueError(
            f"certificate must be a Certificate, but is a {type(certificate).__name__}"
        )
    checks.check_scalar("delta", delta, DELTA)
    if not (rest := float(delta) - certificate.delta) > 0:
        raise ValueError(
            f"delta is the total, so it must be above the certificate's {certificate.delta:g}, but "
            f"is {float(delta):g}. Certify the stand-in at half of it."
        )
    low, high = certificate.range
    if not math.isfinite(width := high - low):
        raise ValueError(f"certificate must have a finite range, but has {certificate.range}")
    require_same_order(certified=certified, deployed=deployed)
    old, new = _read_predictions("certified", certified), _read_predictions("deployed", deployed)
    if old.shape != new.shape:
        raise ValueError(
            "certified and deployed must be predictions for the same inputs, "
            f"but have shapes {old.shape} and {new.shape}"
        )
    gaps = certify(_gaps(new, old, excess, width), delta=rest, range=(0, width)).certificate
    sign = 1 if certificate.side == "upper" else -1
    margin = 4 * math.ulp(abs(certificate.value) + gaps.value)
    terms = {"stand_in_bound": certificate.value, "disagreement_bound": gaps.value}
    return Certificate(
        value=min(max(certificate.value + sign * (gaps.value + margin), low), high),
        side=certificate.side,
        range=certificate.range,
        delta=float(delta),
        n=certificate.n,
        method=f"{certificate.method}, for a stand-in, and their disagreement",
        quantity=f"{'risk' if sign == 1 else 'mean score'} of the deployed model",
        terms=terms | {"disagreement": gaps.terms["empirical_risk"], "num_unlabelled": gaps.n},
        delta_spent={"stand_in": certificate.delta, "disagreement": rest},
        note=certificate.note,
    )


def _read_predictions(name: str, value: Any) -> HostArray:
    rows = isinstance(value, list) and any(isinstance(x, list | np.ndarray) for x in value[:1])
    x = as_labels(name, value, 1 + rows)
    if not x.ndim or not x.size:
        raise ValueError(f"{name} must have a prediction for each input, but has shape {x.shape}")
    check_labels(name, x)
    return x


def _gaps(new: HostArray, old: HostArray, excess: Excess | None, width: float) -> HostArray:
    """Returns how much more the new model could lose on each input, from 0 to `width`."""
    if excess is None:
        if len({x.dtype.kind in "US" for x in (new, old) if x.dtype != object}) > 1:
            raise ValueError(
                "certified and deployed must name the classes alike, but one is text and the other "
                "is numbers"
            )
        return width * (new != old).reshape(len(new), -1).any(1)
    if not callable(excess):
        raise ValueError(f"excess must be a function of two predictions, but is {excess!r}")
    gaps = np.asarray(checks.as_real("excess", excess(new, old)))
    if gaps.shape != new.shape[:1] or np.isnan(gaps).any():
        raise ValueError(
            f"excess must return a number for each of {len(new)} inputs, and no NaN, "
            f"but returns shape {gaps.shape}"
        )
    return np.clip(gaps, 0, width)
