"""Logged bandit data: the value and the gain of a policy, learning one, and replay of learners."""

from jaxbounds.offline._evaluate import Evaluation, evaluate
from jaxbounds.offline._improvement import improvement
from jaxbounds.offline._learn import Learnt, learn
from jaxbounds.offline._ledger import Replay
from jaxbounds.offline._log import Log
from jaxbounds.offline._posterior import certify, maximize
from jaxbounds.offline._replay import replay
from jaxbounds.offline._smoothing import smoothed_lower
from jaxbounds.offline._weighted import (
    WeightedExp3,
    WeightedUCB1,
    weighted_exp3_upper,
    weighted_ucb1_upper,
)

__all__ = [
    "Evaluation",
    "Learnt",
    "Log",
    "Replay",
    "WeightedExp3",
    "WeightedUCB1",
    "certify",
    "evaluate",
    "improvement",
    "learn",
    "maximize",
    "replay",
    "smoothed_lower",
    "weighted_exp3_upper",
    "weighted_ucb1_upper",
]
