"""Fitted objects match the columns of a DataFrame by name."""

from pathlib import Path

import jax
import numpy as np
import pytest

from jaxbounds import learners, online
from tests.optional import pd

pytestmark = pytest.mark.unoptimised

KEY = jax.random.key(0)


def learn_threshold(setting, x, y):
    return lambda queries: np.sign(np.asarray(queries)[:, 0])


FITTERS = {
    "linear_probe": lambda x, y: learners.linear_probe(KEY, x, y, delta=0.05, num_steps=20).predict,
    "linear_classifier": lambda x, y: learners.linear_classifier(x, y, delta=0.05).predict,
    "bayesian_regression": lambda x, y: (
        jax.tree.map(abs, learners.bayesian_regression(x, y, noise_std=1, prior_std=1)).predictive
    ),
    "validate": lambda x, y: (
        learners.validate(None, learn_threshold, [0], (x, y), loss=np.not_equal, delta=0.05).predict
    ),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", FITTERS)
def test_predict_matches_columns_by_name(name, rng):
    frame = pd.DataFrame(rng.normal(size=(60, 2)), columns=["signal", "noise"])
    predict = FITTERS[name](frame, np.sign(frame.signal.to_numpy()))
    expected = predict(frame.to_numpy())
    assert not np.array_equal(predict(frame.to_numpy()[:, ::-1]), expected)
    np.testing.assert_array_equal(predict(frame[["noise", "signal"]]), expected)
    np.testing.assert_array_equal(predict(pd.DataFrame(frame.to_numpy())), expected)
    with pytest.raises(ValueError, match=r"lacks \['noise'\] and has unexpected \['other'\]"):
        predict(frame.rename(columns={"noise": "other"}))


def test_agent_matches_features_by_name_after_loading(tmp_path):
    agent = online.Agent(KEY, online.LinUCB(), num_arms=2)
    agent, first = agent.serve(pd.Series({"a": 1.0, "b": 0.0}))
    agent = agent.update(first._replace(arm=0), reward=5)
    agent = agent.update(online.Choice(1), reward=5, advice=pd.Series({"b": 1.0, "a": 0.0}))
    agent.save(tmp_path / "agent.npz")
    sample = Path(__file__).parents[1] / "samples" / "agent-v3" / "feature_names.npz"
    loaded = [online.Agent.load(path, online.LinUCB()) for path in (tmp_path / "agent.npz", sample)]
    for candidate in agent, *loaded:
        assert candidate.act(pd.Series({"b": 0.0, "a": 1.0})).arm == 0
        assert candidate.act(pd.Series({"b": 1.0, "a": 0.0})).arm == 1
        assert candidate.act([0.0, 1.0]).arm == 1
        with pytest.raises(ValueError, match=r"advice must have the feature names.*lacks \['b'\]"):
            candidate.act(pd.Series({"a": 1.0, "c": 0.0}))
