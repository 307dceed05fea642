"""Decides what a simulation draws, checks and keeps, from its policies and environments."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxbounds._inputs import checks
from jaxbounds.online import _members
from jaxbounds.online._environments.bernoulli import Bernoulli, Changing
from jaxbounds.online._environments.bounded import Beta, Discrete
from jaxbounds.online._environments.contextual import Classification
from jaxbounds.online._environments.sequences import Experts, LossMatrix
from jaxbounds.online._members import has

MAX_COUNT = 2**31 - 1


class Rules(NamedTuple):
    """What is drawn, checked and kept.

    Attributes:
        hindsight: Whether every arm is drawn, and regret recorded.
        check_losses: Whether the environment might give a loss outside [0, 1].
        log_length: How many rounds to log. 0 for no log.
        stops: Whether the policy has `findings`, and a block ends once all its runs have stopped.
    """

    hindsight: bool
    check_losses: bool
    log_length: int
    stops: bool = False


def read_rules(
    policies: Sequence[Any], envs: Sequence[Any], horizon: int, hindsight: bool, log: bool
) -> tuple[Rules, int]:
    """Checks that every policy can play in every environment. Returns the rules and the horizon."""
    for policy in policies:
        _members.check_policy(policy)
    reasons = itertools.starmap(_reason_to_draw, itertools.product(policies, envs))
    reason = "hindsight=True" if hindsight else next(filter(None, reasons), None)
    for env in envs:
        _members.check_env(env, draws_because=reason)
    for policy, env in itertools.product(policies, envs):
        if _members.has_own_scale(env) and not getattr(policy, "takes_any_scale", False):
            raise ValueError(
                f"{type(policy).__name__} needs losses in [0, 1], but a {type(env).__name__} has "
                "its own scale: use a policy with takes_any_scale, such as GaussianThompson"
            )
    horizon = _read_horizon(horizon, envs)
    return Rules(bool(reason), not all(map(_keeps_range, envs)), horizon if log else 0), horizon


def _read_horizon(horizon: int, envs: Sequence[Any]) -> int:
    lengths = list(filter(None, (getattr(env, "num_rounds", None) for env in envs)))
    try:
        return checks.whole_number("horizon", horizon, 1, min([MAX_COUNT, *lengths]))
    except ValueError as error:
        if lengths or checks.whole_number("horizon", horizon, 1) <= MAX_COUNT:
            raise
        raise ValueError(f"{error}: it would overflow the 32-bit counters, so reduce it") from None


def _reason_to_draw(policy: Any, env: Any) -> str | None:
    """Returns why every arm must be drawn, or None if the played arm's loss will do."""
    if policy.feedback == "full":
        return f"{type(policy).__name__} needs full feedback"
    if not has(env, "pull"):
        return "it has no pull"
    has_gaps = (has(env, "gaps") or has(env, "gaps_at")) and not has(env, "advise")
    compared = has(env, "expert_losses") or not (has_gaps or has(env, "gaps_given"))
    return "its regret is recorded" if compared and has(env, "draw") else None


def _keeps_range(env: Any) -> bool:
    if type(env) is Experts:
        return _keeps_range(env.env)
    return type(env) in (Bernoulli, Beta, Changing, Classification, Discrete, LossMatrix)
