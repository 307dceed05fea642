"""What it takes to add a bound: its description, checked arguments and outward rounding."""

from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import (
    FINITE,
    IN_RANGE,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    RANGE,
    SAMPLE_SIZE,
    Domain,
)
from jaxbounds._numerics.floats import Toward, nudge
from jaxbounds.extend._bound import Bound
from jaxbounds.extend._formula import formula

__all__ = [
    "DELTA",
    "FINITE",
    "IN_RANGE",
    "NON_NEGATIVE",
    "POSITIVE",
    "PROBABILITY",
    "RANGE",
    "SAMPLE_SIZE",
    "Bound",
    "Delta",
    "Domain",
    "Toward",
    "formula",
    "nudge",
]
