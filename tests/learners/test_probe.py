import re

import jax
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds.learners import linear_probe
from tests.oracles import clopper_pearson, scipy_kl_upper, within_delta

pytestmark = pytest.mark.unoptimised

KEY, CLASSES = jax.random.key(0), np.array(["cat", "dog", "owl"])
SETTING = {"delta": 0.05, "num_steps": 200}


def draw(rng, n=600):
    y = rng.integers(3, size=n)
    return np.eye(3)[y] + 0.3 * rng.normal(size=(n, 3)), CLASSES[y]


def isotropic(features, classes=3):
    return jb.Gaussian.around(np.zeros((features, classes)), std=1.0)


def test_with_a_given_prior_every_row_counts(rng):
    (x, y), (new, truths) = draw(rng), draw(rng, 10_000)
    probe = linear_probe(KEY, x, y, prior=isotropic(3), **SETTING)
    level = probe.certificate.terms["log_ratio"] + np.log(2 * np.sqrt(600) * 32 / 0.05)
    expected = scipy_kl_upper(np.mean(probe.predict(x) != y), level / 600)
    assert 0 <= probe.certificate.value - expected < 1e-9
    assert np.mean(probe.predict(new) != truths) < probe.certificate.value < 0.15


@pytest.mark.exhaustive
def test_a_learnt_prior_needs_no_scaling_and_matches_a_split(rng, dtype):
    (x, y), (new, truths) = draw(rng), draw(rng, 10_000)
    scales = np.array([1e-4, 1, 1e5])
    probe = linear_probe(KEY, 7 + scales * x, y, **SETTING)
    risk = np.mean(probe.predict(7 + scales * new) != truths)
    assert probe.certificate.n == 240
    assert risk < probe.certificate.value < clopper_pearson(np.arange(240) < 10, 0.05)


@pytest.mark.parametrize("prior", [None, isotropic(60, 2)], ids=["learnt", "given"])
@pytest.mark.exhaustive
def test_coverage_on_noise_that_it_could_separate(prior, rng):
    def fails(key):
        x, y = rng.normal(size=(60, 60)), rng.integers(2, size=60)
        return (
            linear_probe(key, x, y, prior=prior, delta=0.2, num_steps=100).certificate.value < 0.5
        )

    assert within_delta(list(map(fails, jax.random.split(KEY, 60))), 0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.full((6, 3), np.nan)}, "x[0, 0] is nan"),
        ({"x": np.zeros(6)}, "x must have shape"),
        ({"y": [0, 1]}, "as many rows"),
        ({"y": [0] * 6}, "the number of classes"),
        ({"classes": [0, 1]}, "only the given classes, but holds 2"),
        ({"prior": isotropic(4)}, "of shape (3, 3)"),
        ({"prior": isotropic(3), "prior_share": 0.5}, "cannot go with a given one"),
        ({"prior_share": 0.99}, "rows on both sides"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        linear_probe(KEY, **{"x": np.eye(6, 3), "y": [0, 1, 2] * 2} | SETTING | arguments)
