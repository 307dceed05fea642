"""Masks and pandas labels are honoured or refused, wherever arrays are read or paired."""

import jax
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds import learners, offline, selection, vote
from jaxbounds import pacbayes as pb
from tests.optional import pd

pytestmark = pytest.mark.unoptimised

KEY, SETTING = jax.random.key(0), {"n": 1000, "delta": 0.05}
ROW = np.ma.array([1, 0, 0, 0], mask=[0, 0, 1, 1])
MLP = jb.neural.MLP((4, 2))
COLUMNS = {"actions": [0, 1], "rewards": [0, 1], "propensities": [0.5, 0.5]}


def validate(x, y):
    return learners.validate(KEY, lambda *_: lambda x: x, [0], (x, y), loss=np.equal, delta=0.05)


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: selection.certify(rows, delta=0.05),
        lambda rows: jb.concentration.empirical_bernstein_upper([rows], delta=0.05),
        lambda rows: pb.moments(tuple(rows)),
        lambda rows: pb.recursive(KEY, rows, delta=0.05),
        lambda rows: vote.statistics(rows, [0] * 4),
        lambda rows: vote.statistics(np.zeros((2, 4)), [0] * 4, mask=rows),
        lambda rows: jb.neural.minimize(KEY, MLP, MLP.prior(KEY), (rows, [0, 1]), delta=0.05),
        lambda rows: offline.Log(**COLUMNS, contexts={"user": rows}),
        lambda rows: validate(rows, [0, 1]),
        lambda rows: learners.gibbs_predict(KEY, jb.Categorical([0]), lambda h, x: x, rows),
        lambda rows: selection.certify(list(rows[0]), delta=0.05),
    ],
)
def test_masks_within_a_list_are_refused(call):
    with pytest.raises(ValueError, match="masked"):
        call([ROW, ROW])


def test_masked_arrays_with_nothing_masked_are_read():
    assert selection.certify([np.ma.array([1, 0])] * 2, delta=0.05).risks.tolist() == [0.5, 0.5]


def table(series):
    return series.to_frame().T


PAIRS = {
    "posterior": lambda a, b: pb.certify(a, b, **SETTING),
    "prior": lambda a, b: pb.minimize(a, prior=b, **SETTING),
    "gibbs": lambda a, b: pb.gibbs_posterior(a, prior=b, beta=1),
    "moments": lambda a, b: pb.certify([1, 0], {"risk": a, "variance": b}, **SETTING),
    "measure": lambda a, b: pb.change_of_measure_upper(a, prior=b, kl=0),
    "recursion": lambda a, b: pb.Recursion(a, sizes=[1], delta=0.05).update(b.to_frame()),
    "formula": lambda a, b: learners.zero_one_loss(a, b),
    "costs": lambda a, b: learners.cost_loss(a, b, costs=np.eye(2)),
    "models": lambda a, b: selection.certify([a, b], delta=0.05),
    "groups": lambda a, b: selection.certify(table(a), groups=b, delta=0.05),
    "labels": lambda a, b: vote.statistics([a], b),
    "weights": lambda a, b: vote.predict(pd.concat([a] * 3, axis=1), b),
    "vote": lambda a, b: vote.certify(vote.statistics([[0], [1]], [0]), a, prior=b, delta=0.05),
    "regression": lambda a, b: learners.least_squares(a.to_frame(), b),
    "validate": validate,
    "network": lambda a, b: jb.neural.minimize(KEY, MLP, MLP.prior(KEY), (a, b), delta=0.05),
    "sklearn": lambda a, b: jb.sklearn.certify_hold_out([], a.to_frame(), b, delta=0.05),
    "log": lambda a, b: offline.Log(**COLUMNS | {"actions": a, "rewards": b}),
    "target": lambda a, b: offline.evaluate(
        offline.Log(**COLUMNS | {"actions": a}), logged_probs=b, delta=0.05
    ),
}


@pytest.mark.parametrize("call", PAIRS.values(), ids=PAIRS)
@pytest.mark.parametrize("labels", [["a", "b"], [0, 1]], ids=["names", "numbers"])
def test_labels_in_another_order_are_refused(call, labels):
    first = pd.Series([1, 0], labels)
    with pytest.raises(ValueError, match="must be in one order"):
        call(first, first.iloc[::-1])


def test_aligned_labels_give_the_right_risk():
    posterior, risks = pd.Series({"bad": 1, "good": 0}), pd.Series({"good": 0, "bad": 0.9})
    certificate = pb.certify(posterior, risks.reindex(posterior.index), **SETTING)
    assert certificate.value > certificate.terms["empirical_risk"] == 0.9


def test_a_policy_from_value_counts_is_not_read_in_order_of_frequency():
    log = offline.Log(actions=[0, 1, 1], rewards=[0, 1, 1], propensities=[0.5] * 3)
    with pytest.raises(ValueError, match="arms and target_probs must be in one order"):
        offline.evaluate(log, pd.Series(log.actions).value_counts(normalize=True), delta=0.05)


@pytest.mark.parametrize("labels", [[7, 2, 0], ["a", "b", "c"], [0, 1, 2]])
def test_labels_that_cannot_conflict_are_paired_by_position(labels):
    predictions, truth = pd.Series([0, 1, 1]), pd.Series([0, 1, 0], labels)
    assert learners.zero_one_loss(predictions, truth).tolist() == [0, 0, 1]


def test_zero_one_loss_rejects_labels_that_only_partly_agree():
    with pytest.raises(
        ValueError, match="only 2 of 3 pandas labels of predictions and labels agree"
    ):
        learners.zero_one_loss(pd.Series(0, list("abc")), pd.Series(0, list("bcd")))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: pb.recursive(KEY, x, delta=0.05, num_stages=1),
        pb.moments,
    ],
)
@pytest.mark.exhaustive
def test_samples_in_frame_with_row_for_each_example_raise(call):
    frame = pd.DataFrame(np.zeros((600, 4)))
    with pytest.raises(ValueError, match=r"600 models on 4 examples.*transpose"):
        call(frame)
    call(frame.to_numpy())
    call(frame.T)


@pytest.mark.parametrize("call", [lambda x: selection.certify(x, delta=0.05), vote.predict])
@pytest.mark.parametrize("shape", [(600, 4), (30, 40)])
def test_certify_and_predict_reject_a_frame_of_examples_by_models(call, shape):
    frame = pd.DataFrame(np.zeros(shape, int)).add_prefix("model")
    with pytest.raises(ValueError, match=f"{shape[0]} models on {shape[1]} examples.*transpose"):
        call(frame)


def test_certify_accepts_a_transposed_frame():
    frame = pd.DataFrame({"old": [1] * 30, "new": [0] * 30})
    assert selection.certify(frame.T, delta=0.05).risks.tolist() == [1, 0]
    assert len(selection.certify(frame.to_numpy(), delta=0.05).risks) == 30


def test_a_dict_is_refused_as_one():
    with pytest.raises(ValueError, match=r"losses must be an array .* it is a dict: pass a list"):
        jb.selection.certify({"old": [0, 1], "new": [0, 0]}, delta=0.05)
