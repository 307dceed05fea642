"""Synthetic data that several topics share."""

import math

import numpy as np

import jaxbounds as jb
from benchmarks._harness import HostArray

CLICK_RATES = np.linspace(0.01, 0.08, 16)


def make_risks(size: int) -> HostArray:
    return np.random.default_rng(0).uniform(0.1, 0.5, size)


def make_votes(size: int, n: int, masked: bool) -> tuple[HostArray, HostArray, HostArray | None]:
    """Returns voters of unequal skill, which err together on hard points, the labels and a mask."""
    rng = np.random.default_rng(0)
    hardness, skills = rng.uniform(0.5, 1.5, n), rng.uniform(0.05, 0.3, size)
    predictions, mask = np.empty((size, n), np.int8), np.empty((size if masked else 0, n), bool)
    for row, skill in zip(predictions, skills, strict=True):
        row[:] = rng.random(n) < skill**hardness
    for row in mask:
        row[:] = rng.random(n) < 1 / math.e
    return predictions, np.zeros(n, np.int8), mask if masked else None


def clusters(n: int, features: int) -> tuple[HostArray, HostArray]:
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=n)
    centres = rng.normal(size=(10, features)).astype("f") * 3 / math.sqrt(features)
    return centres[y] + rng.standard_normal((n, features), "f"), y


def click_log(rows: int) -> "jb.offline.Log":
    rng, num_arms = np.random.default_rng(0), len(CLICK_RATES)
    actions = rng.integers(num_arms, size=rows)
    clicks, chances = rng.random(rows) < CLICK_RATES[actions], np.full(rows, 1 / num_arms)
    return jb.offline.Log(actions=actions, rewards=clicks, propensities=chances, num_arms=num_arms)
