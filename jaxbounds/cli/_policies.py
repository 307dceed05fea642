"""Policies by the names that a command line gives them, such as `ucb1:c=1`."""

import contextlib
import inspect
from typing import Any

from jaxbounds import offline, online

_CLASSES: dict[str, Any] = {
    "ucb1": online.UCB1,
    "kl-ucb": online.KLUCB,
    "moss": online.MOSS,
    "thompson": online.Thompson,
    "gaussian-ucb": online.GaussianUCB,
    "gaussian-thompson": online.GaussianThompson,
    "discounted-ucb": online.DiscountedUCB,
    "sliding-window-ucb": online.SlidingWindowUCB,
    "epsilon-greedy": online.EpsilonGreedy,
    "explore-then-commit": online.ExploreThenCommit,
    "uniform": online.Uniform,
    "decoupled": online.Decoupled,
    "one-known-arm": online.OneKnownArm,
    "exp3": online.Exp3,
    "exp3-ix": online.Exp3IX,
    "exp3-rewards": online.Exp3Rewards,
    "tsallis-inf": online.TsallisInf,
    "follow-the-leader": online.FollowTheLeader,
    "hedge": online.Hedge,
    "adahedge": online.AdaHedge,
    "weighted-ucb1": offline.WeightedUCB1,
    "weighted-exp3": offline.WeightedExp3,
}


def read_policies(names: list[str]) -> dict[str, Any]:
    """Returns each under the name that it was given. Case and hyphens do not matter."""
    return {name: _policy(name) for name in names}


def _policy(text: str) -> Any:
    name, _, settings = text.partition(":")
    matches = [kind for known, kind in _CLASSES.items() if _bare(known) == _bare(name)]
    if not matches:
        raise ValueError(f"there is no policy {name!r}: give some of {' '.join(_CLASSES)}")
    pairs = (item.partition("=") for item in settings.split(",") if item)
    arguments = {key.strip().replace("-", "_"): _value(value) for key, _, value in pairs}
    signature = inspect.signature(matches[0])
    try:
        signature.bind(**arguments)
    except TypeError as error:
        allowed = ",".join(f"{key}=..." for key in signature.parameters)
        advice = f"write {name}:{allowed}" if allowed else "it has no parameters"
        raise ValueError(f"policy {text!r}: {error}; {advice}") from None
    try:
        return matches[0](**arguments)
    except ValueError as error:
        raise ValueError(f"policy {text!r}: {error}") from None


def _bare(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _value(text: str) -> float | str:
    for kind in int, float:
        with contextlib.suppress(ValueError):
            return kind(text)
    return text
