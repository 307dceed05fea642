"""Every built-in policy, and a problem for each."""

import numpy as np
import pytest

from jaxbounds import online

NUM_EXPERTS = 3


def make(horizon=None):
    return {
        "UCB1": online.UCB1(c=1.5),
        "KLUCB": online.KLUCB(),
        "KLUCB-proven": online.KLUCB(exploration="proven"),
        "MOSS": online.MOSS(horizon),
        "Thompson": online.Thompson(),
        "EpsilonGreedy": online.EpsilonGreedy(2, decay=0.5),
        "Uniform": online.Uniform(),
        "ExploreThenCommit": online.ExploreThenCommit(7),
        "Decoupled": online.Decoupled(),
        "OneKnownArm": online.OneKnownArm(known_reward=0.9),
        "FollowTheLeader": online.FollowTheLeader(),
        "Hedge": online.Hedge(),
        "Doubling": online.Doubling(online.Hedge()),
        "AdaHedge": online.AdaHedge(),
        "Exp3": online.Exp3(),
        "Exp3IX": online.Exp3IX(horizon=horizon),
        "Exp3Rewards": online.Exp3Rewards(horizon=horizon),
        "Exp4": online.Exp4(NUM_EXPERTS, horizon=horizon),
        "TsallisInf": online.TsallisInf(),
        "TsallisInf-reduced": online.TsallisInf(estimator="reduced_variance"),
    }


POLICIES = make()
_GAUSSIAN = online.Gaussian(rewards=[3, 2, 1], sigma=2)
_SHARED = online.Linear([1, -0.5], num_arms=3)
# These are for contexts, or for arms on their own scale, so each comes with an environment.
FURTHER = {
    "LinUCB": (online.LinUCB.proven(sigma=1, weight_norm=1, delta=0.1), _SHARED),
    "LinearThompson": (online.LinearThompson(), online.Classification(np.eye(3), [0, 1, 2])),
    "GaussianUCB": (online.GaussianUCB(2), _GAUSSIAN),
    "GaussianThompson": (online.GaussianThompson(2), _GAUSSIAN),
    "DiscountedUCB": (online.DiscountedUCB(0.9), _GAUSSIAN),
    "Delayed": (online.Delayed(online.SlidingWindowUCB(9), 2, batch=3), _GAUSSIAN),
}
every_name = pytest.mark.parametrize("name", POLICIES)


def sequence(name, rounds, num_arms=4):
    """Returns fractional losses and advice. They are arithmetic, so that stored samples last."""
    num_arms = 2 if name == "OneKnownArm" else num_arms
    t, arms = np.arange(1, rounds + 1)[:, None], np.arange(num_arms)
    losses = (t * (t + 7 * arms + 3) % 101 / 100 * np.linspace(0.4, 1, num_arms)).astype(np.float32)
    advice = 1.0 + (t[..., None] * arms * np.arange(1, NUM_EXPERTS + 1)[:, None] % 5) ** 2
    return losses, advice / advice.sum(-1, keepdims=True) if name == "Exp4" else None


def environment(losses, advice):
    env = online.LossMatrix(losses=losses)
    return env if advice is None else online.Experts(env, advice=advice)
