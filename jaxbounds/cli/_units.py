"""What the numbers in a file mean: their range, and whether more is better."""

import dataclasses
import math

from jaxbounds._numerics.floats import HostArray
from jaxbounds.certificate import Certificate


@dataclasses.dataclass(frozen=True)
class Units:
    """A log's rewards or costs, which the library takes as rewards from 0 to 1."""

    noun: str
    low: float
    high: float

    def rewards(self, outcomes: HostArray) -> HostArray:
        """Converts from the file's units."""
        gains = self.high - outcomes if self.noun == "cost" else outcomes - self.low
        return gains / (self.high - self.low)

    def outcome(self, reward: float) -> float:
        """Converts to the file's units."""
        gain = reward * (self.high - self.low)
        return self.high - gain if self.noun == "cost" else self.low + gain

    def gain(self, certificate: Certificate) -> Certificate:
        """Converts a gain, which for costs is a saving, and moves it past the rounding."""
        if self == Units("reward", 0, 1):
            return certificate
        width, margin = self.high - self.low, 16 * math.ulp(max(abs(self.low), abs(self.high)))
        means = {name: self.outcome(certificate.terms[name]) for name in ("ips", "logger_mean")}
        return dataclasses.replace(
            certificate,
            value=max(certificate.value * width - margin, -width),
            range=(-width, width),
            quantity=f"{'saving' if self.noun == 'cost' else 'gain'} over the logging policy",
            terms={**certificate.terms, **means},
        )

    def interval(self, lower: Certificate, upper: Certificate) -> tuple[Certificate, Certificate]:
        """Converts both ends, and moves them past the rounding of either conversion."""
        if self == Units("reward", 0, 1):
            return lower, upper
        margin = 8 * math.ulp(max(abs(self.low), abs(self.high)))
        least, most = sorted(self.outcome(x.value) for x in (lower, upper))
        terms = {**lower.terms, "ips": self.outcome(lower.terms["ips"])}
        quantity = f"policy's expected {self.noun}"
        lower = dataclasses.replace(
            lower,
            value=max(least - margin, self.low),
            range=(self.low, self.high),
            quantity=quantity,
            terms=terms,
        )
        return lower, dataclasses.replace(lower, value=min(most + margin, self.high), side="upper")
