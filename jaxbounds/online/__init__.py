"""Online learning: policies, environments, a batched simulator and regret bounds."""

from jaxbounds.online import adversaries, regret
from jaxbounds.online._ab_test import ABTest
from jaxbounds.online._agent import Agent, Decision
from jaxbounds.online._environments.bernoulli import Bernoulli, Changing
from jaxbounds.online._environments.bounded import Beta, Discrete
from jaxbounds.online._environments.contextual import Classification, Linear
from jaxbounds.online._environments.gaussian import Gaussian
from jaxbounds.online._environments.sequences import Experts, LossMatrix
from jaxbounds.online._identification import Identified
from jaxbounds.online._identify import identify
from jaxbounds.online._policies.adahedge import AdaHedge
from jaxbounds.online._policies.delayed import Delayed
from jaxbounds.online._policies.doubling import Doubling
from jaxbounds.online._policies.exp3 import Exp3, Exp3IX, Exp3Rewards
from jaxbounds.online._policies.exp4 import Exp4
from jaxbounds.online._policies.forgetting import DiscountedUCB, SlidingWindowUCB
from jaxbounds.online._policies.gaussian import GaussianThompson, GaussianUCB
from jaxbounds.online._policies.greedy import Decoupled, EpsilonGreedy, ExploreThenCommit, Uniform
from jaxbounds.online._policies.hedge import FollowTheLeader, Hedge
from jaxbounds.online._policies.index import IndexPolicy
from jaxbounds.online._policies.linear import LinearThompson, LinUCB
from jaxbounds.online._policies.per_run import PerRun
from jaxbounds.online._policies.thompson import Thompson
from jaxbounds.online._policies.tsallis import TsallisInf
from jaxbounds.online._policies.ucb import KLUCB, MOSS, UCB1, OneKnownArm
from jaxbounds.online._protocols import (
    Choice,
    Environment,
    EnvironmentOptions,
    Policy,
    PolicyOptions,
    Round,
)
from jaxbounds.online._results import RunLog, Runs, Summary, summarize
from jaxbounds.online._simulate import simulate
from jaxbounds.online._sweep import sweep

__all__ = [
    "KLUCB",
    "MOSS",
    "UCB1",
    "ABTest",
    "AdaHedge",
    "Agent",
    "Bernoulli",
    "Beta",
    "Changing",
    "Choice",
    "Classification",
    "Decision",
    "Decoupled",
    "Delayed",
    "DiscountedUCB",
    "Discrete",
    "Doubling",
    "Environment",
    "EnvironmentOptions",
    "EpsilonGreedy",
    "Exp3",
    "Exp3IX",
    "Exp3Rewards",
    "Exp4",
    "Experts",
    "ExploreThenCommit",
    "FollowTheLeader",
    "Gaussian",
    "GaussianThompson",
    "GaussianUCB",
    "Hedge",
    "Identified",
    "IndexPolicy",
    "LinUCB",
    "Linear",
    "LinearThompson",
    "LossMatrix",
    "OneKnownArm",
    "PerRun",
    "Policy",
    "PolicyOptions",
    "Round",
    "RunLog",
    "Runs",
    "SlidingWindowUCB",
    "Summary",
    "Thompson",
    "TsallisInf",
    "Uniform",
    "adversaries",
    "identify",
    "regret",
    "simulate",
    "summarize",
    "sweep",
]
