"""The value of one fixed policy, from a log of another."""

import dataclasses
import math
import warnings

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric
from jaxbounds.certificate import Certificate, TwoEnded, rounded_outward
from jaxbounds.offline import _weights
from jaxbounds.offline._ends import value_lower
from jaxbounds.offline._log import Log, describe_quantity
from jaxbounds.offline._weighted_rows import (
    Logging,
    WeightedRows,
    check_logging,
    doubts_about_estimates,
    effective_size,
    enter_float64,
)

_CROSSED = "The two ends cross, so the propensities are probably wrong. The interval is [0, 1]."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation(TwoEnded):
    """Estimates of a policy's mean reward, and an interval that holds it.

    With weights w, the target's probability of each logged action over its propensity:

    Attributes:
        ips: The mean of w·r. It is unbiased if the logger could play all that the target plays.
        snips: Σw·r/Σw, which varies less. NaN if every weight is 0.
        effective_sample_size: (Σw)²/Σw², roughly how many rows the estimates rest on.
        certificates: The lower and the upper end. Both hold together with probability 1 − δ.
        doubly_robust: The mean of q(π) + w·(r − q(a)) for a reward model q, or None without one.
    """

    ips: float
    snips: float
    effective_sample_size: float
    certificates: tuple[Certificate, Certificate]
    doubly_robust: float | None = None

    def __str__(self) -> str:
        lower, upper = map(rounded_outward, self.certificates)
        modelled = "" if self.doubly_robust is None else f"doubly robust {self.doubly_robust:.4g}, "
        return (
            f"Value in [{lower}, {upper}] at delta {self.certificates[0].delta:g}: "
            f"{modelled}IPS {self.ips:.4g}, SNIPS {self.snips:.4g}, effective sample size "
            f"{self.effective_sample_size:,.1f} of {self.certificates[0].n:,} rows"
        )


def evaluate(
    log: Log,
    target_probs: Numeric | None = None,
    *,
    delta: float,
    logged_probs: Numeric | None = None,
    cap: float | None = None,
    logging: Logging = "adaptive",
    max_weight: float | None = None,
    reward_model: Numeric | None = None,
) -> Evaluation:
    """Estimates the mean reward of a policy that was chosen without this log.

    The lower end bets on the mean of w·r, and the upper end on that of w·(1 − r), with δ/2 each
    (Waudby-Smith & Ramdas 2024). They need no limit on the weights, and hold even if the logging
    policy adapted, or never played some arm. They do need true propensities, contexts and rewards
    whose law does not change, and the rows in the order in which they happened.

    Args:
        log: The data.
        target_probs: The policy: one distribution `[arms]`, or one for each row `[rows, arms]`.
            A vector `[rows]` is read as `logged_probs`, unless there are as many arms as rows.
        delta: The total failure probability.
        logged_probs: Instead, the policy's probability of each logged action, `[rows]`.
        cap: A limit for the weights, chosen without the log. It biases the estimates, IPS
            downward, and the interval still holds.
        logging: "iid" declares that the logging policy was fixed, so that the rows are i.i.d.
            Gaffke's bound then replaces betting, and their order does not matter. "uniform" adds
            that every arm had the same chance, which implies a `max_weight`. One arm is then
            bounded by its own rows alone: by Clopper and Pearson's interval, for rewards of 0 or 1.
        max_weight: Declares that the target's probability of an arm is never more than this many
            times the logger's: for any arm, context and time, logged or not. It must not be read
            off the log, and a logger that samples from a posterior has none. With rare rewards
            it narrows the upper end greatly.
        reward_model: Predicted rewards in [0, 1], `[rows, arms]`, `[arms]` or one number, from a
            model that was fitted on other rows. It gives the doubly robust estimate, and with
            `max_weight` narrows the interval. A poor model leaves it valid.

    Raises:
        ValueError: For bad input, or a log that contradicts its propensities, `max_weight` or
            `logging`, or is not in time order where that matters.

    Warns:
        UserWarning: If the effective sample size is below 30, the weights average well below 1,
            or the ends cross. Crossed ends are replaced by 0 and 1.

    Example:
        >>> key, env = jax.random.key(0), jb.online.Bernoulli(rewards=[0.5, 0.3])
        >>> runs = jb.online.simulate(key, jb.online.Exp3(), env, horizon=5000, log=True)
        >>> value = jb.offline.evaluate(jb.offline.Log.from_runs(runs), [1, 0], delta=0.05)
        >>> print(f"{value.lower:.1f} {value.upper:.1f}")
        0.5 0.5
    """
    given = target_probs, logged_probs, delta, cap, max_weight, reward_model
    require_concrete("smoothed_lower", *given)
    checks.check_scalar("delta", delta, DELTA)
    with enter_float64(log, target_probs, logged_probs, reward_model):
        rows = WeightedRows.read(log, target_probs, logged_probs, logging, max_weight, reward_model)
        limit = math.inf if cap is None else _weights.read_cap(cap)
        check_logging(log, logging, rows.min_weights)
        weights = xp.minimum(rows.weights, limit)
        ips, mean_weight = float((weights * rows.rewards).mean()), float(weights.mean())
        estimates = {"ips": ips, "effective_sample_size": effective_size(weights)}
        if rows.model is not None:
            for_target, for_action = rows.model
            estimates["doubly_robust"] = float(
                (for_target + weights * (rows.rewards - for_action)).mean()
            )
        limits = {name: float(x) for name, x in (("cap", cap), ("max_weight", max_weight)) if x}

        doubts = doubts_about_estimates(rows.weights, estimates["effective_sample_size"])
        if rows.max_weight is None:  # a limit is used through the uncapped weights' mean of 1
            rows = dataclasses.replace(rows, min_weights=xp.minimum(rows.min_weights, limit))
        level = math.log(2) - math.log(delta)
        lower, least_loss = (value_lower(x, level) for x in (rows, rows.mirrored()))
    upper = min(math.nextafter(1 - least_loss, 2), 1.0)
    if lower > upper:  # one end is false, and nothing tells which
        lower, upper, doubts = 0.0, 1.0, [*doubts, _CROSSED]
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)

    first = Certificate(
        value=lower,
        side="lower",
        range=(0.0, 1.0),
        delta=float(delta),
        n=len(log),
        method=rows.method(),
        quantity=describe_quantity(log, "policy value"),
        terms=estimates | limits,
        delta_spent={"lower end": float(delta) / 2, "upper end": float(delta) / 2},
        note=(" ".join(doubts) + rows.advice()).strip(),
    )
    return Evaluation(
        snips=ips / mean_weight if mean_weight else math.nan,
        certificates=(first, dataclasses.replace(first, value=upper, side="upper")),
        **estimates,
    )
