import dataclasses
import json
import math
from pathlib import Path

import pytest

from jaxbounds import Certificate

SAMPLE = Path(__file__).parent / "samples" / "certificate-v1.json"
EXAMPLE = Certificate(
    value=0.12341,
    side="upper",
    range=(-math.inf, 1.0),
    delta=0.05,
    n=12_000,
    method="PAC-Bayes-kl",
    quantity="Gibbs risk",
    terms={"empirical_risk": 0.1, "kl": 1 / 3},
    delta_spent={"bound": 0.04, "Monte Carlo": 0.01},
    note="δ is shared.",
)


def changed(**fields):
    return dataclasses.replace(EXAMPLE, **fields)


def test_it_prints_as_a_sentence():
    assert str(EXAMPLE) == (
        "With probability at least 95% over the sample (n = 12,000), "
        "the Gibbs risk is at most 0.1235 (PAC-Bayes-kl). δ is shared."
    )


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"value": 0.12349, "side": "lower"}, "is at least 0.1234 "),
        ({"value": -0.12349}, "is at most -0.1234 "),
        ({"value": 1.00001e-9}, "is at most 1.001e-9 "),
        ({"value": 1000.12341, "range": (1000, 1001)}, "is at most 1000.1235 "),
        ({"value": 1.0}, "is at most 1 (PAC-Bayes-kl). This is vacuous"),
        ({"value": -math.inf, "side": "lower"}, "at least -inf (PAC-Bayes-kl). This is vacuous"),
        ({"delta": 1 / 3}, "at least 66.666% "),
        ({"delta": 1e-5, "delta_spent": {}}, "at least 99.999% "),
        ({"delta": 1e-50, "delta_spent": {}}, "at least 1 - 1e-50 "),
    ],
)
def test_printing_never_overstates(fields, words):
    assert words in str(changed(**fields))


def test_it_round_trips_through_strict_json():
    certificate = changed(terms={"kl": math.inf, "tiny": 5e-324})
    json.loads(certificate.to_json(), parse_constant=pytest.fail)
    assert Certificate.from_json(certificate.to_json()) == certificate


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_opens(encoding):
    text = SAMPLE.read_text("utf-8").replace("\n", "\r\n")
    assert Certificate.from_json(text.encode(encoding)) == EXAMPLE
    assert Certificate.from_json("\ufeff" + text.replace("12000", "1.2e4")) == EXAMPLE


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"format": "other"}, "is no certificate"),
        ({"version": 2}, "format version 2"),
        ({"value": 1.5}, "damaged: value must be within range"),
        ({"value": "0.1"}, "is not a number"),
        ({"value": math.nan}, "is not a number"),
        ({"side": "both"}, "side must be"),
        ({"n": 1.5}, "n must be"),
        ({"range": [0]}, "damaged"),
        ({"terms": []}, "damaged"),
        ({"delta_spent": {"a": 0.04, "b": 0.04}}, "add up to at most delta"),
    ],
)
def test_a_damaged_record_is_refused(edit, message):
    with pytest.raises(ValueError, match=message):
        Certificate.from_json(json.dumps(json.loads(EXAMPLE.to_json()) | edit))


@pytest.mark.parametrize(
    "text", ["", "[]", EXAMPLE.to_json()[:-9], EXAMPLE.to_json().replace('"n"', '"m"')]
)
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="certificate"):
        Certificate.from_json(text)
