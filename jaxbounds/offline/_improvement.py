"""Whether a policy is better than the one that wrote a log."""

import dataclasses
import math
import warnings

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import Numeric
from jaxbounds.certificate import Certificate
from jaxbounds.offline._ends import gain_lower, value_lower
from jaxbounds.offline._log import Log, describe_quantity
from jaxbounds.offline._weighted_rows import (
    Logging,
    WeightedRows,
    check_logging,
    doubts_about_estimates,
    effective_size,
    enter_float64,
)

SHIP = "Ship it: it is certified to do better than the logging policy did."
_WAIT = "Do not ship it on this evidence: it is not certified to do better than the logging policy."
IMPOSSIBLE = "The bound is above any possible reward, so the propensities are probably wrong."


def improvement(
    log: Log,
    target_probs: Numeric | None = None,
    *,
    delta: float,
    logged_probs: Numeric | None = None,
    logging: Logging = "adaptive",
    max_weight: float | None = None,
    reward_model: Numeric | None = None,
) -> Certificate:
    """Bounds from below how much more a policy earns than the logging policy, and says if to ship.

    The gain is the mean of (w − 1)·r. Rows on which the two policies agree add no noise, so this is
    far tighter than comparing two intervals. The arguments and assumptions are those of `evaluate`.

    If the logging policy changed, the gain is over its average on the log's rows, and not over its
    last state. If it did not, `logging="iid"` about halves the margin.

    Example:
        >>> key, env = jax.random.key(0), jb.online.Bernoulli(rewards=[0.5, 0.3])
        >>> runs = jb.online.simulate(key, jb.online.Uniform(), env, horizon=5000, log=True)
        >>> gain = jb.offline.improvement(jb.offline.Log.from_runs(runs), [1, 0], delta=0.05)
        >>> print(0.05 < gain.value < 0.1, gain.note)
        True Ship it: it is certified to do better than the logging policy did.
    """
    require_concrete("smoothed_lower", target_probs, logged_probs, delta, max_weight, reward_model)
    checks.check_scalar("delta", delta, DELTA)
    with enter_float64(log, target_probs, logged_probs, reward_model):
        rows = WeightedRows.read(log, target_probs, logged_probs, logging, max_weight, reward_model)
        check_logging(log, logging, rows.min_weights)
        for doubt in doubts_about_estimates(rows.weights, effective_size(rows.weights)):
            warnings.warn(doubt, stacklevel=2)
        certificate = certify_gain(rows, float(delta))
    return dataclasses.replace(certificate, quantity=describe_quantity(log, certificate.quantity))


def certify_gain(rows: WeightedRows, delta: float) -> Certificate:
    """Returns the certificate of `improvement`."""
    gain, logger = gain_lower(rows, -math.log(delta)), float(rows.rewards.mean())
    certificate = _lower(rows, gain, (-1.0, 1 - logger), "gain over the logging policy", delta)
    return dataclasses.replace(
        certificate,
        terms={**certificate.terms, "logger_mean": logger},
        note=(certificate.note or (SHIP if gain > 0 else _WAIT)) + rows.advice(),
    )


def certify_value(rows: WeightedRows, delta: float) -> Certificate:
    """Returns the lower end of `evaluate`, at the whole of δ."""
    value = value_lower(rows, -math.log(delta))
    certificate = _lower(rows, value, (0.0, 1.0), "policy value", delta)
    return dataclasses.replace(certificate, note=(certificate.note + rows.advice()).strip())


def _lower(
    rows: WeightedRows,
    value: float,
    possible: tuple[float, float],
    quantity: str,
    delta: float,
) -> Certificate:
    least, most = possible
    note = ""
    if value > most:  # no error, since a valid log does this with probability up to delta
        value, note = least, IMPOSSIBLE
        warnings.warn(note, stacklevel=4)
    return Certificate(
        value=max(value, least),
        side="lower",
        range=(least, 1.0),
        delta=delta,
        n=len(rows),
        method=rows.method(),
        quantity=quantity,
        terms={
            "ips": float((rows.weights * rows.rewards).mean()),
            "effective_sample_size": effective_size(rows.weights),
        },
        delta_spent={"lower end": delta},
        note=note,
    )
