"""A log as one target policy sees it: weights, rewards, and what else has been declared."""

import dataclasses
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from jaxbounds._inputs import checks, device_arrays
from jaxbounds._inputs.device_arrays import colocated, stays_on_device
from jaxbounds._inputs.domains import PROBABILITY, size_from
from jaxbounds._numerics.arrays import uses_numpy, xp
from jaxbounds._numerics.floats import Numeric, own_rounding
from jaxbounds._runtime.backend import device_float64
from jaxbounds.offline import _assumptions, _weights
from jaxbounds.offline._log import Log, check_log, get_columns, get_metadata, require_order_of
from jaxbounds.offline._rounding import EXACT, Rounding, compute_range, describe_rounding
from jaxbounds.offline._rows import require, require_cells

Logging = Literal["adaptive", "iid", "uniform"]
_FEW_ROWS = 30
_PROBABILITY_TOLERANCE = 1e-6  # above the rounding of float32


class RewardModel(NamedTuple):
    """The reward that is predicted for the target, and for the logged action, `[rows]`."""

    for_target: Numeric
    for_action: Numeric


@dataclasses.dataclass(frozen=True)
class WeightedRows:
    """Rows in float64, on NumPy or JAX. They are read and used within `enter_float64`.

    Attributes:
        weights: The target's probability of each logged action, over its propensity.
        min_weights, max_weights: Their range, given the rounding of the propensities.
        rounding: That rounding.
        rewards: Rounded down.
        losses: 1 less the rewards, also rounded down.
        error: The most relative error of a weight times a reward.
        logging: What has been declared of the logging policy.
        max_weight: A limit that no weight of any arm, in any context, exceeds; or None.
        is_attained: Whether the limit is known to be the largest weight, and not just above it.
        model: The reward model, or None.
    """

    weights: Numeric
    min_weights: Numeric
    max_weights: Numeric
    rounding: Rounding
    rewards: Numeric
    losses: Numeric
    error: float
    logging: Logging
    max_weight: float | None
    is_attained: bool
    model: RewardModel | None

    @classmethod
    def read(
        cls,
        log: Log,
        target_probs: Numeric | None,
        logged_probs: Numeric | None,
        logging: Logging,
        max_weight: float | None,
        reward_model: Numeric | None,
    ) -> "WeightedRows":
        """Checks the arguments that `evaluate` and `improvement` share."""
        checks.check_choice("logging", logging, get_args(Logging))
        if logging == "uniform":
            _assumptions.check_uniform(log, "logging='uniform'")
        chances = _weights.read_target(log, target_probs, logged_probs)
        columns = get_columns(log)
        # Uniform propensities may have been written down rounded.
        propensities = (
            np.float64(1 / log.num_arms) if logging == "uniform" else columns.propensities
        )
        weights = xp.asarray(chances.values) / propensities
        require(
            weights < 1e100, "propensities must leave weights below 1e100", columns.propensities
        )
        error, target = 1 - _weights.shrinkage(log, chances), chances.distributions
        rounding = EXACT if logging == "uniform" else _select_rounding(log, chances.values)
        low, high = compute_range(propensities, rounding)
        min_weights, max_weights = (
            weights if rounding == EXACT else xp.asarray(chances.values) / x for x in (high, low)
        )
        limits = []
        if max_weight is not None:
            limits.append(_read_max_weight(max_weight, chances.values, low, min_weights))
            _require_mean_of_one(max_weights, limits[0], f"max_weight={limits[0]:g}")
        is_attained = logging == "uniform" and target is not None and len(target) == 1
        if logging == "uniform":
            limits.append(_uniform_limit(log.num_arms, target, weights))
        rewards = xp.asarray(columns.rewards).astype(np.float64)
        limit = max(min(limits), float(min_weights.max())) * (1 + 2 * error) if limits else None
        model = None if reward_model is None else _read_model(log, reward_model, target)
        _assumptions.check_mean_weight(min_weights, "the target policy")
        return cls(
            weights,
            min_weights,
            max_weights if limit is None else xp.minimum(max_weights, limit),
            rounding,
            rewards,
            xp.maximum(1 - rewards * (1 + own_rounding(columns.rewards)), 0),
            error,
            logging,
            limit,
            is_attained,
            model,
        )

    def __len__(self) -> int:
        return len(self.weights)

    def method(self) -> str:
        """Names the bounds on these rows."""
        modelled = self.model is not None and self.max_weight is not None
        terms = "doubly robust terms" if modelled else "importance weights"
        return f"{'betting' if self.logging == 'adaptive' else 'Gaffke'} on {terms}"

    def advice(self) -> str:
        """Returns sentences to end a note with, on arguments that would tighten the bound."""
        unused = self.model is not None and self.max_weight is None
        sentences = (
            "The reward model can tighten this only if max_weight= is given." * unused,
            describe_rounding(self.rounding),
        )
        return "".join(f" {sentence}" for sentence in sentences if sentence)

    def mirrored(self) -> "WeightedRows":
        """Swaps rewards and losses, so that a lower end is 1 less the upper end."""
        model = self.model and RewardModel(*(1 - x for x in self.model))
        return dataclasses.replace(self, rewards=self.losses, losses=self.rewards, model=model)

    def weighted_rewards(self) -> Numeric:
        """Returns w·r, rounded down."""
        return self.min_weights * (1 - self.error) * self.rewards

    def doubly_robust(self, for_target: Numeric, for_action: Numeric) -> Numeric:
        """Returns q(π) + w·(r − q(a)) for some predictions q, rounded down."""
        residuals = self.rewards - for_action
        weights = xp.where(residuals > 0, self.min_weights, self.max_weights)
        return for_target + weights * residuals - 2 * self.error * (1 + weights)


def enter_float64(log: Log, *arguments: Any) -> AbstractContextManager[Any]:
    """Returns the context for `WeightedRows`: JAX for a long log with any array on a device."""
    check_log(log)
    arrays = (
        [*get_columns(log)[:3], *arguments] if len(log) >= device_arrays.MIN_DEVICE_SIZE else []
    )
    return device_float64(list(filter(stays_on_device, arrays)))


def check_logging(log: Log, logging: Logging, target_weights: Numeric | None = None) -> None:
    """Raises if the rows contradict the propensities or, where it matters, are out of order."""
    if logging != "uniform":
        _assumptions.check_arm_frequencies(log)
    if logging == "adaptive":
        _assumptions.check_row_order(log, target_weights)


def _select_rounding(log: Log, target_probs: Numeric) -> Rounding:
    """Treats a traffic split as rounded if it is the target's own probabilities, rounded."""
    metadata, propensities = get_metadata(log), get_columns(log).propensities
    if metadata.split_rounding == EXACT:
        return metadata.rounding
    low, high = compute_range(propensities, metadata.split_rounding)
    probs = xp.asarray(target_probs)
    is_within = ((low + _PROBABILITY_TOLERANCE < probs) & (probs < high)).all()
    differs = (abs(probs - propensities) > _PROBABILITY_TOLERANCE).any()
    return metadata.split_rounding if is_within and differs else EXACT


def effective_size(weights: Numeric) -> float:
    """Returns (Σw)²/Σw²."""
    if not weights.any():
        return 0.0
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / (scaled**2).sum())


def doubts_about_estimates(weights: Numeric, size: float) -> list[str]:
    """Returns a sentence if the log holds too little of what the target plays."""
    if size < _FEW_ROWS:
        doubt = f"The effective sample size is only {size:.3g} of {len(weights):,} rows"
    elif _weights.fall_short(weights):
        doubt = "The weights average well below 1, so the log lacks much of what the target plays"
    else:
        return []
    return [f"{doubt}: trust the interval, and not IPS or SNIPS."]


def _read_max_weight(
    max_weight: float, target_probs: Numeric, min_propensities: Numeric, weights: Numeric
) -> float:
    checks.check_scalar("max_weight", max_weight, size_from(1))
    limit = float(max_weight)
    require(
        ~_weights.exceed(weights, limit), f"weights must be at most max_weight={limit:g}", weights
    )
    # A propensity near 1, as Thompson sampling reaches, bounds those of the arms not played.
    remainders = 1 + _PROBABILITY_TOLERANCE - xp.asarray(min_propensities).astype(np.float64)
    others = (1 - _PROBABILITY_TOLERANCE - xp.asarray(target_probs)) / remainders
    rule = f"max_weight={limit:g} cannot be true: it must also bound the weight of unplayed arms"
    require(~_weights.exceed(others, limit), rule, others)
    return limit


def _uniform_limit(num_arms: int, target: Numeric | None, weights: Numeric) -> float:
    """Returns the largest weight of one distribution, or else that which any could have."""
    if target is not None and target[:, num_arms:].any():
        raise ValueError(
            f"logging='uniform' says that the logger played each of {num_arms:,} arms, but the "
            f"target plays others among its {target.shape[1]:,}: use logging='iid'"
        )
    if target is not None and len(target) == 1:
        return num_arms * float(target.max() / target.sum(dtype=np.float64))
    _require_mean_of_one(weights, num_arms, "logging='uniform'")
    return num_arms


def _require_mean_of_one(weights: Numeric, limit: float, claim: str) -> None:
    """Raises if the weights' mean is significantly below the 1 that a true limit implies."""
    limit *= 1.001  # a limit of 1 leaves no room for rounding
    shortfalls = xp.maximum(limit - weights * (1 + _PROBABILITY_TOLERANCE), 0) / (limit - 1)
    if _assumptions.is_mean_above_one(shortfalls):
        raise ValueError(
            f"{claim} cannot be true, since the weights average {weights.mean():.3g} "
            "and not 1: the target plays arms that the logger seldom or never does, or the "
            "propensities are wrong"
        )


def _read_model(log: Log, reward_model: Numeric, target: Numeric | None) -> RewardModel:
    if target is None:
        raise ValueError("reward_model needs the target's distribution over all arms")
    require_order_of(log, reward_model=reward_model)
    given, arms = _weights.read_beside(log, "reward_model", reward_model), target.shape[1]
    if given.shape not in ((), (arms,), (len(log), arms)):
        raise ValueError(
            f"reward_model must be a number, or have shape [arms] or [rows, arms], for "
            f"{len(log):,} rows and {arms} arms, but has shape {given.shape}"
        )
    check = require_cells if given.ndim == 2 else checks.check
    check("reward_model", given, PROBABILITY)
    return RewardModel(*_predict_rewards(xp.asarray(given), target, get_columns(log).actions))


@colocated
def _predict_rewards(given: Numeric, target: Numeric, actions: Numeric) -> tuple[Numeric, Numeric]:
    shape = len(actions), target.shape[1]
    predictions, target = (xp.broadcast_to(x, shape) for x in (given, target))
    if uses_numpy():  # whose product would take memory for each cell
        for_target = np.einsum("ra,ra->r", predictions, target, dtype=np.float64)
    else:
        for_target = (predictions.astype(np.float64) * target).sum(1)
    for_action = predictions[xp.arange(len(actions)), actions].astype(np.float64)
    return for_target / target.sum(-1, np.float64), for_action
