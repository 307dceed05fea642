import re

import numpy as np
import pytest

from jaxbounds.selection import certify, transfer
from tests.oracles import clopper_pearson

pytestmark = pytest.mark.unoptimised

ERRORS, DIFFERS = np.arange(200) < 20, np.arange(500) < 10


def test_the_disagreement_gets_the_rest_of_delta():
    expected = clopper_pearson(ERRORS, 0.01) + clopper_pearson(DIFFERS, 0.04)
    labels = ["cat"] * 500, np.where(DIFFERS, "dog", "cat")
    risk = transfer(certify(ERRORS, delta=0.01).certificate, *labels, delta=0.05)
    assert 0 <= risk.value - expected < 1e-12
    assert risk.delta_spent == {"stand_in": 0.01, "disagreement": 0.04}
    stars = certify(5 - 4 * ERRORS, delta=0.01, range=(1, 5), side="lower").certificate
    assert transfer(stars, *labels, delta=0.05).value == pytest.approx(5 - 4 * expected)


def test_an_excess_is_clipped_to_what_the_range_allows():
    stand_in, old = certify(ERRORS, delta=0.01).certificate, np.zeros(500)
    moved = transfer(stand_in, old, np.where(DIFFERS, 7, -1), delta=0.05, excess=np.subtract)
    assert moved.value == transfer(stand_in, old, DIFFERS, delta=0.05).value


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"certificate": 0.1}, "must be a Certificate"),
        ({"delta": 0.01}, "delta is the total"),
        ({"deployed": [0]}, "have shapes (2,) and (1,)"),
        ({"deployed": ["0", "1"]}, "one is text"),
        ({"deployed": [0, np.nan]}, "deployed[1] is nan"),
        ({"excess": lambda new, old: 0}, "a number for each of 2 inputs"),
    ],
)
def test_bad_input_is_named(arguments, message):
    stand_in = certify(ERRORS, delta=0.01).certificate
    good = {"certificate": stand_in, "certified": [0, 1], "deployed": [0, 0], "delta": 0.05}
    with pytest.raises(ValueError, match=re.escape(message)):
        transfer(**good | arguments)
