"""The record of a guarantee."""

import dataclasses
import decimal
import json
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal

__all__ = ["Certificate"]

_FORMAT, _VERSION = "jaxbounds.certificate", 1
_DIGITS = 4
UNCHECKED = "user-supplied, validity unchecked"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Certificate:
    """A bound that holds with probability at least 1 − delta over the sample.

    Attributes:
        value: The bound, clipped to `range`.
        side: Whether the quantity is at most ("upper") or at least ("lower") the value.
        range: The (low, high) that the quantity lies in anyway.
        delta: The total failure probability.
        n: The sample size.
        method: The inequality used.
        quantity: What is bounded.
        terms: What the value was computed from, such as the empirical risk and KL.
        delta_spent: The share of `delta` that each event took.
        note: Anything else that a reader must know, such as why the bound is vacuous.

    Example:
        >>> certificate = jb.pacbayes.minimize([0.1, 0.2], n=1000, delta=0.05).certificate
        >>> certificate.vacuous, sorted(certificate.terms)
        (False, ['empirical_risk', 'kl'])
        >>> jb.Certificate.from_json(certificate.to_json()) == certificate
        True
    """

    value: float
    side: Literal["upper", "lower"]
    range: tuple[float, float]
    delta: float
    n: int
    method: str
    quantity: str
    terms: Mapping[str, float] = dataclasses.field(hash=False)
    delta_spent: Mapping[str, float] = dataclasses.field(hash=False)
    note: str = ""

    def __post_init__(self) -> None:
        low, high = self.range
        shares = self.delta_spent.values()
        # The tolerance is for δ/K added up K times.
        affordable = math.fsum(shares) <= self.delta * (1 + 1e-12) and all(s >= 0 for s in shares)
        for name, holds, allowed in (
            ("side", self.side in ("upper", "lower"), "'upper' or 'lower'"),
            ("range", low < high, "a pair with low < high"),
            ("value", low <= self.value <= high, f"within range {self.range}"),
            ("delta", 0 < self.delta < 1, "strictly between 0 and 1"),
            ("n", type(self.n) is int and self.n >= 0, "an int of at least 0"),
            ("delta_spent", affordable, "shares that add up to at most delta"),
            ("method", isinstance(self.method, str), "text"),
            ("quantity", isinstance(self.quantity, str), "text"),
            ("note", isinstance(self.note, str), "text"),
        ):
            if not holds:
                raise ValueError(f"{name} must be {allowed}, but is {getattr(self, name)!r}")

    @property
    def vacuous(self) -> bool:
        """Whether the bound says no more than the range does."""
        return self.value == self.range[self.side == "upper"]

    def __str__(self) -> str:
        relation = "at most" if self.side == "upper" else "at least"
        claim = (
            f"With probability at least {_confidence(self.delta)} over the sample "
            f"(n = {self.n:,}), the {self.quantity} is {relation} {rounded_outward(self)} "
            f"({self.method})."
        )
        vacuity = "This is vacuous: it is true without any data." if self.vacuous else ""
        return " ".join(filter(None, (claim, vacuity, self.note)))

    def to_json(self) -> str:
        """Returns strict JSON with a format version. Infinities are the strings "inf", "-inf"."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        record = {"format": _FORMAT, "version": _VERSION, **fields, "vacuous": self.vacuous}
        return json.dumps(_encode(record), indent=2, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Certificate":
        """Reads what `to_json` wrote. It checks that the record is consistent, not that it is true.

        Raises:
            ValueError: If the text is no certificate, is damaged, or is from a newer release.
        """
        try:
            record = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"a certificate must be JSON, but: {error}") from None
        if not isinstance(record, dict) or record.get("format") != _FORMAT:
            raise ValueError(f'this JSON is no certificate: it lacks "format": "{_FORMAT}"')
        if record.get("version") != _VERSION:
            raise ValueError(
                f"this certificate has format version {record.get('version')!r}, "
                f"but this release of jaxbounds reads version {_VERSION}"
            )
        try:
            fields = {field.name: record[field.name] for field in dataclasses.fields(cls)}
            for name in ("value", "delta"):
                fields[name] = _decode(fields[name])
            for name in ("terms", "delta_spent"):
                fields[name] = {key: _decode(x) for key, x in fields[name].items()}
            if isinstance(fields["n"], float) and fields["n"].is_integer():  # JSON has one type
                fields["n"] = int(fields["n"])
            fields["range"] = tuple(map(_decode, fields["range"]))
            return cls(**fields)
        except KeyError as error:
            raise ValueError(f"this certificate is damaged: it lacks {error}") from None
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"this certificate is damaged: {error}") from None


class TwoEnded:
    """A result with a certificate for each end of an interval."""

    certificates: tuple[Certificate, Certificate]

    @property
    def lower(self) -> float:
        """The lower end of the interval."""
        return self.certificates[0].value

    @property
    def upper(self) -> float:
        """The upper end of the interval."""
        return self.certificates[1].value


def rounded_outward(certificate: Certificate) -> str:
    """Returns the value to four digits, the last of them rounded to the safe side."""
    if certificate.vacuous or math.isinf(certificate.value):
        return repr(float(certificate.value)).removesuffix(".0")
    # A narrow range far from 0 needs more digits to say anything.
    offset = abs(certificate.value) / (certificate.range[1] - certificate.range[0])
    digits = _DIGITS + (math.ceil(math.log10(offset)) if offset > 1 else 0)
    rounding = decimal.ROUND_CEILING if certificate.side == "upper" else decimal.ROUND_FLOOR
    return f"{decimal.Context(digits, rounding).create_decimal(float(certificate.value)):g}"


def _confidence(delta: float) -> str:
    if delta < 1e-6:
        return f"1 - {float(delta)!r}"
    context = decimal.Context(_DIGITS - math.floor(math.log10(delta)), decimal.ROUND_FLOOR)
    level = context.subtract(1, Decimal(repr(float(delta))))
    return f"{level.scaleb(2, context).normalize(context):f}%"


def _encode(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    if isinstance(value, str | int):
        return value
    return str(float(value)) if math.isinf(value) else float(value)


def _decode(value: Any) -> float:
    if value in ("inf", "-inf") or (type(value) in (int, float) and not math.isnan(value)):
        return float(value)
    raise ValueError(f"{value!r} is not a number")
