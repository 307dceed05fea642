"""Against MajorityVoteBounds (commit 23f8669), on 100 bagged trees for each of four data sets."""

import functools

import numpy as np
import pytest

import jaxbounds as jb

pytestmark = [pytest.mark.exhaustive, pytest.mark.unoptimised]

# The peer's uniform Cantelli is at offset 0, and its C-bound by disagreement uses ξ(n).
UNIFORM = {
    "first_order": jb.vote.first_order_upper,
    "tandem": jb.vote.tandem_upper,
    "disagreement": jb.vote.disagreement_upper,
    "cantelli": functools.partial(jb.vote.cantelli_upper, offset=0),
    "c_bound_tandem": jb.vote.c_bound_tandem_upper,
    "c_bound_disagreement": functools.partial(jb.vote.c_bound_disagreement_upper, xi=True),
}
PEER = {
    "ionosphere": (
        {
            "first_order": 0.57301933,
            "tandem": 1.0,
            "c_bound_tandem": 1.0,
            "disagreement": 1.0,
            "c_bound_disagreement": 0.82023142,
            "cantelli": 1.0,
        },
        {"first_order": 0.48477711, "tandem": 1.0, "disagreement": 1.0, "cantelli": 0.90285485},
    ),
    "splice": (
        {
            "first_order": 0.46454093,
            "tandem": 0.44353061,
            "c_bound_tandem": 1.0,
            "disagreement": 0.60067829,
            "c_bound_disagreement": 0.56614185,
            "cantelli": 0.45890742,
        },
        {
            "first_order": 0.3438505,
            "tandem": 0.41407822,
            "disagreement": 0.55436277,
            "cantelli": 0.43191486,
        },
    ),
    "mushroom": (
        {
            "first_order": 0.00840402,
            "tandem": 0.03540075,
            "c_bound_tandem": 0.03956127,
            "disagreement": 0.01806056,
            "c_bound_disagreement": 0.01716227,
            "cantelli": 0.03884677,
        },
        {
            "first_order": 0.00692477,
            "tandem": 0.03538248,
            "disagreement": 0.01547707,
            "cantelli": 0.03888544,
        },
    ),
    "pendigits": (
        {
            "first_order": 0.16516087,
            "tandem": 0.15192836,
            "c_bound_tandem": 0.21302686,
            "cantelli": 0.15654078,
        },
        {"first_order": 0.14773395, "tandem": 0.14593782, "cantelli": 0.15778501},
    ),
}


@pytest.mark.parametrize("name", PEER)
def test_equal_at_uniform_weights_and_no_looser_after_optimising(name, data_file):
    forest, (uniform, optimised) = np.load(data_file(f"forests/{name}.npz")), PEER[name]
    stats = jb.vote.statistics(forest["predictions"], forest["labels"], mask=forest["oob"])
    for key, value in uniform.items():
        ours = jb.vote.certify(stats, bound=UNIFORM[key], delta=0.05)
        assert ours.value == pytest.approx(value, abs=1e-6)
    for key, value in optimised.items():
        fit = jb.vote.minimize(stats, bound=getattr(jb.vote, f"{key}_upper"), delta=0.05)
        error = np.mean(
            jb.vote.predict(forest["test_predictions"], fit.posterior) != forest["test_labels"]
        )
        assert error < fit.certificate.value <= value + 1e-6
