"""Logs whose true values are known."""

import numpy as np

from jaxbounds.offline import Log

MEANS = np.array([[0.9, 0.4, 0.1], [0.1, 0.5, 0.8]])  # in each of two contexts


def fixed_log(rng, means, rows, probs=None):
    """Logs Bernoulli arms with one distribution, by default the uniform one."""
    means = np.asarray(means)
    probs = np.full(len(means), 1 / len(means)) if probs is None else np.asarray(probs)
    actions = rng.choice(len(means), rows, p=probs)
    rewards = rng.random(rows) < means[actions]
    return Log(actions=actions, rewards=rewards, propensities=probs[actions], num_arms=len(means))


def contextual_log(rng, rows, logging):
    """Returns a log on `MEANS`, and its logger's value averaged over the rows.

    An adaptive logger favours, in each batch of 20 rows, the arm that has earned most so far.
    """
    contexts, probs = rng.integers(2, size=rows), np.full((rows, 3), 1 / 3)
    actions, rewards = np.zeros(rows, int), np.zeros(rows)
    for batch in np.split(np.arange(rows), rows // 20 if logging == "adaptive" else 1):
        if logging != "uniform":
            probs[batch] = 0.1 + 0.7 * np.eye(3)[np.bincount(actions, rewards).argmax()]
        actions[batch] = rng.choice(3, len(batch), p=probs[batch[0]])
        rewards[batch] = rng.random(len(batch)) < MEANS[contexts[batch], actions[batch]]
    columns = {"rewards": rewards, "propensities": probs[np.arange(rows), actions]}
    log = Log(actions=actions, **columns, contexts=contexts, num_arms=3)
    return log, (probs @ MEANS.mean(0)).mean()
