"""Statistical tests of a log's propensities and row order. Each raises if the log fails it.

They rest on one fact: given the earlier rows, the importance weight of any policy has a mean of at
most 1. So they hold for adaptive loggers. They only reject a log, and take no part of delta.
"""

import functools
import math

import jax
import numpy as np

from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._inputs.order import looks_sorted
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import Numeric
from jaxbounds.offline._log import Log, get_columns, get_propensity_range, is_uniform
from jaxbounds.offline._rounding import is_fixed_distribution
from jaxbounds.offline._rows import require

_FALSE_ALARM_RATE = 1e-3
# Unlike the bets, this test nearly attains its rate, and a study may run it on many valid logs.
_UNIFORM_FALSE_ALARM_RATE = 1e-5
_STAKES = 0.9 * 2.0 ** -np.arange(20)
_LEVEL = math.log(len(_STAKES) / _FALSE_ALARM_RATE)  # includes a union bound over the stakes
# Logs in time order have some excess: 2% to 6% of the rows in the Open Bandit Dataset.
_MAX_EXCESS_REPEATS = 0.1
_MAX_DENSE_ARMS = 2**16
_ORDER_ADVICE = (
    "Expected rows in time order, from a reward distribution that does not change. If the logging "
    "policy was fixed and the rows were only reordered, pass logging='iid' (--iid in the command), "
    "or shuffle them for a replay"
)


def is_mean_above_one(values: Numeric, num_tests: float = 1) -> bool:
    """Tests non-negative values against conditional means of at most 1, by constant bets."""
    level, excess = _LEVEL + math.log(num_tests), float(_sum_excess(values))
    previous = 0.0
    # The log wealth is concave in the stake, and at most stake·excess.
    for stake in _STAKES[_STAKES * excess >= level][::-1]:
        log_wealth = float(_sum_log_returns(values, stake))
        if log_wealth >= level or log_wealth < previous:
            return log_wealth >= level
        previous = log_wealth
    return False


def check_mean_weight(weights: Numeric, policy: str, num_tests: float = 1) -> None:
    """Raises if a policy's importance weights have a mean significantly above 1."""
    if is_mean_above_one(weights, num_tests):
        raise ValueError(
            f"the importance weights of {policy} have mean {float(weights.mean()):.4g} over "
            f"{len(weights):,} rows; expected at most 1. The propensities are too low, the "
            "policy's probabilities sum to more than 1, or rows were filtered by their actions"
        )


def check_uniform_weights(log: Log) -> None:
    """Applies `check_mean_weight` to the uniform policy, whose K may have come from the log."""
    policy = f"the uniform policy over {log.num_arms:,} arms"
    check_mean_weight(_compute_uniform_weights(log), policy, log.num_arms * (log.num_arms + 1))


def check_arm_frequencies(log: Log) -> None:
    """Raises if some arm has more rows than its propensities allow."""
    arms, indices = None, xp.asarray(get_columns(log).actions)
    if log.num_arms > max(len(log), _MAX_DENSE_ARMS):
        arms, indices = xp.unique(indices, return_inverse=True)
    weights = _invert_propensities(xp.asarray(get_propensity_range(log)[1]))
    sums = xp.bincount(indices, weights), xp.bincount(indices, weights**2)
    # The j-th arm to appear takes 1/(j(j + 1)) of the rate. Its first row adds at most 1/2.
    level = _LEVEL + math.log(log.num_arms * (log.num_arms + 1)) + 0.5
    bounds = _bound_mean(*sums, len(log), level)
    if bounds.max() > 1:
        index = int(bounds.argmax())
        raise ValueError(
            f"arm {index if arms is None else int(arms[index])} (counted from 0) is in "
            f"{int((indices == index).sum()):,} of {len(log):,} rows, which contradicts its "
            f"propensities: its importance weights have mean {float(sums[0][index]) / len(log):.4g}"
            "; expected at most 1. The propensities are wrong, or rows were filtered"
        )


def check_uniform(log: Log, declaration: str) -> None:
    """Raises unless every propensity is 1/K, and the arms' row counts agree with that."""
    rule = f"{declaration} needs a uniform log, with every propensity 1/{log.num_arms}"
    columns = get_columns(log)
    require(is_uniform(columns.propensities, log.num_arms), rule, columns.propensities)
    check_uniform_counts(columns.actions, log.num_arms, declaration)


def check_uniform_counts(actions: Numeric, num_arms: int, declaration: str) -> None:
    """Raises if the arms' row counts fail two-sided binomial tests of equal probabilities."""
    row_count, probability = len(actions), 1 / num_arms
    if isinstance(actions, np.ndarray):
        counts = np.unique_counts(actions).counts
        fewest, most = counts.min() * (len(counts) == num_arms), counts.max()
    else:
        fewest, most = jax.device_get(_find_count_range(actions, num_arms))

    def compute_tail_exponent(count: int) -> float:
        """Returns n·kl(count/n‖1/K), the exponent of Chernoff's bound."""
        pairs = (count, probability), (row_count - count, 1 - probability)
        return sum(n * math.log(n / (row_count * p)) for n, p in pairs if n)

    exponent = max(compute_tail_exponent(int(fewest)), compute_tail_exponent(int(most)))
    if exponent > math.log(2 * num_arms / _UNIFORM_FALSE_ALARM_RATE):
        raise ValueError(
            f"the {num_arms:,} arms have from {fewest:,} to {most:,} rows, which contradicts "
            f"{declaration}; expected about {row_count * probability:,.0f} each. Give the "
            "propensities that the logger used"
        )


def check_row_order(log: Log, target_weights: Numeric | None = None) -> None:
    """Raises if earlier rows predict actions or rewards better than a log in time order allows."""
    actions, rewards, propensities = map(xp.asarray, get_columns(log)[:3])
    if len(log) < 2:
        return
    num_tests = 2  # actions and rewards share the rate
    repeats = _compute_repeat_weights(actions, get_propensity_range(log)[1])
    if is_mean_above_one(repeats, num_tests) and _are_repeats_common(repeats):
        raise ValueError(
            "the row order shows a log sorted or grouped by its actions: an action repeats the "
            f"previous one {float(repeats.mean()):.3g} times as often as the propensities allow. "
            f"{_ORDER_ADVICE}"
        )
    # A logger that adapts can produce monotone rewards. The rows of a fixed one are exchangeable.
    is_sorted = looks_sorted(rewards) and is_fixed_distribution(actions, propensities, log.num_arms)
    level = _LEVEL + math.log(num_tests * 2 * 12)  # 12 bounds in all, at half of the rewards' rate
    candidates = [(_compute_uniform_weights(log), math.log(log.num_arms * (log.num_arms + 1)))]
    candidates += [] if target_weights is None else [(target_weights, 0.0)]
    if is_sorted or any(_has_unequal_values(w, rewards, level + extra) for w, extra in candidates):
        raise ValueError(
            "the row order shows a log sorted by its rewards, or rewards that drift: a policy's "
            f"value differs significantly between parts of the log. {_ORDER_ADVICE}"
        )


def _are_repeats_common(repeat_weights: Numeric) -> bool:
    """Returns whether enough rows repeat an action, beyond the expected ones, to show a sort."""
    repeated_fraction, ratio = float((repeat_weights > 0).mean()), float(repeat_weights.mean())
    return repeated_fraction * (1 - 1 / ratio) > _MAX_EXCESS_REPEATS


@functools.partial(colocated, static_argnums=1)
def _find_count_range(actions: Numeric, num_arms: int) -> tuple[Numeric, Numeric]:
    counts = xp.bincount(actions, length=num_arms)
    return counts.min(), counts.max()


def _compute_uniform_weights(log: Log) -> Numeric:
    return _invert_propensities(xp.asarray(get_propensity_range(log)[1])) / log.num_arms


@colocated
def _invert_propensities(propensities: Numeric) -> Numeric:
    return 1 / xp.maximum(propensities.astype(np.float64), 1e-100)


@colocated
def _sum_excess(values: Numeric) -> Numeric:
    return (values - 1).sum()


@colocated
def _sum_log_returns(values: Numeric, stake: float) -> Numeric:
    return xp.log1p(stake * (values - 1)).sum()


@colocated
def _compute_repeat_weights(actions: Numeric, propensities: Numeric) -> Numeric:
    """Returns the weights of the policy that plays the previous row's action."""
    return (actions[1:] == actions[:-1]) * _invert_propensities(propensities[1:])


@colocated
def _bound_mean(total: Numeric, squares: Numeric, count: Numeric, level: float) -> Numeric:
    """Bounds a mean of non-negative terms from below, since ln(1 + λx) ≥ λx − λ²x²/2."""
    stakes = xp.asarray(_STAKES)[:, None]
    bounds = (total[None] - stakes * squares[None] / 2 - level / stakes).max(0)
    return xp.maximum(bounds, 0) / xp.maximum(count, 1)


def _has_unequal_values(weights: Numeric, rewards: Numeric, level: float) -> bool:
    """Returns whether a lower bound on the value in some rows exceeds an upper one in the rest."""
    sums, mean_weight = jax.device_get(_sum_partitions(weights, rewards))
    gains, losses = (_bound_mean(*x.T, sums[:, 4], level) for x in (sums[:, :2], sums[:, 2:4]))
    # Uniform weights are too high by a constant factor if the log lacks some arms.
    return bool((gains[:3] + losses[[1, 0, 3]] > max(mean_weight, 1)).any())


@colocated
def _sum_partitions(weights: Numeric, rewards: Numeric) -> tuple[Numeric, Numeric]:
    """Sums w·r, its square, w·(1 − r), its square and 1 over four subsets of the rows.

    They are the two halves, the rows after a reward above the running mean, and the other rows.
    """
    rewards, positions = rewards.astype(np.float64), xp.arange(1, len(rewards) + 1)
    capped = xp.minimum(weights, math.sqrt(len(rewards)))  # an outlier would dominate the squares
    gains, losses = capped * rewards, capped * (1 - rewards)
    running_means = (0.5 + xp.cumsum(rewards)) / (positions + 1)
    follows_high = xp.append(False, (rewards > running_means)[:-1])
    is_early = positions <= len(rewards) // 2
    masks = xp.stack([is_early, ~is_early, follows_high, ~follows_high]).astype(np.float64)
    sums = [masks @ x for x in (gains, gains**2, losses, losses**2)]
    return xp.stack([*sums, masks.sum(1)], 1), weights.mean()
