"""Several bounds on one ensemble, with δ split between them so that the best may be quoted."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.device_arrays import count_flags
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import Numeric
from jaxbounds.certificate import Certificate, rounded_outward
from jaxbounds.distributions import Categorical
from jaxbounds.extend._bound import Bound, BoundLike
from jaxbounds.vote import _bounds, _c_bounds, _cantelli
from jaxbounds.vote._certify import (
    ALTERNATIVE,
    certificate_of,
    read_bound,
    read_prior,
    read_weights,
)
from jaxbounds.vote._minimize import optimal_posterior
from jaxbounds.vote._predict import find_vote_errors
from jaxbounds.vote._rates import Rates
from jaxbounds.vote._sample import Sample
from jaxbounds.vote._statistics import Statistics

_DEFAULTS: tuple[BoundLike, ...] = (
    _bounds.first_order_upper,
    _bounds.tandem_upper,
    _bounds.disagreement_upper,
    _cantelli.cantelli_upper,
    _cantelli.cantelli_split_kl_upper,
    _cantelli.cantelli_unexpected_bernstein_upper,
    _c_bounds.c_bound_tandem_upper,
    _c_bounds.c_bound_disagreement_upper,
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """Certificates that all hold together, by the name of a bound or vote. It prints as a table.

    Attributes:
        certificates: Each bound's guarantee.
        posteriors: The weights that each covers.
        test_errors: The error of each vote on the test set, if there was one.
    """

    certificates: Mapping[str, Certificate]
    posteriors: Mapping[str, Categorical]
    test_errors: Mapping[str, float]

    @property
    def best(self) -> str:
        """The name of the least bound, whose weights need not give the most accurate vote."""
        return min(self.certificates, key=lambda name: self.certificates[name].value)

    @property
    def certificate(self) -> Certificate:
        """The least certificate."""
        return self.certificates[self.best]

    @property
    def posterior(self) -> Categorical:
        """The weights that it covers."""
        return self.posteriors[self.best]

    def __str__(self) -> str:
        width = max(map(len, ["bound", *self.certificates]))
        lines = [f"{'bound':{width}}  at most" + "   test error" * bool(self.test_errors)]
        for name, certificate in self.certificates.items():
            error = f"  {self.test_errors[name]:.4f}" if self.test_errors else ""
            lines.append(f"{name:{width}}  {rounded_outward(certificate):8}{error}".rstrip())
        return "\n".join([*lines, str(self.certificate)])


def compare(
    stats: Statistics,
    posterior: Categorical | Numeric | None = None,
    *,
    delta: float,
    prior: Categorical | Numeric | None = None,
    bounds: Sequence[BoundLike] | None = None,
    test: tuple[Any, Any] | None = None,
) -> Comparison:
    """Certifies by each of k bounds, so that any of them may be picked afterwards.

    Each has at least δ/k. Most rest on the same few confidence intervals, which are paid for only
    once, so each of the default bounds has over 1.6 times that.

    Args:
        stats: From `statistics`.
        posterior: The weights to certify. By default each bound is minimised in turn.
        delta: The total failure probability.
        prior: A `Categorical`, or probabilities `[M]`. By default, uniform.
        bounds: As in `certify`. By default, the eight built in, or the six for many classes.
        test: Predictions `[M, points]` and labels, to show each vote's error beside its bound.

    Example:
        >>> stats = jb.vote.statistics(jnp.arange(1000) % 10 == jnp.c_[0:5], jnp.zeros(1000))
        >>> comparison = jb.vote.compare(stats, [0.2] * 5, delta=0.05)
        >>> print(comparison.best, f"{comparison.certificate.value:.4f}")
        cantelli_unexpected_bernstein_upper 0.1551
    """
    require_concrete(ALTERNATIVE, stats, posterior, delta, prior)
    checks.check_scalar("delta", delta, DELTA)
    require_same_order(posterior=posterior, prior=prior)
    prior = read_prior(prior, stats)
    given = None if posterior is None else read_weights("posterior", posterior, stats)
    sample = None if test is None else _read_test(test, stats)
    if bounds is None:
        bounds = [
            b for b in _DEFAULTS if stats.binary or "disagreement" not in Bound.of(b).statistics
        ]
    if not isinstance(bounds, Sequence) or not bounds:
        raise ValueError(f"bounds must be a list of one or more bounds, but is {bounds!r}")

    shares = _shares([read_bound(bound, delta, stats) for bound in bounds])
    certificates: dict[str, Certificate] = {}
    posteriors, errors = {}, {}
    for index, bound in enumerate(bounds):
        share = float(shares[index] * Fraction(float(delta)))
        found = read_bound(bound, share, stats)
        name = getattr(found, "__name__", "bound")
        name = f"{name}[{index}]" if name in certificates else name
        rho = given or optimal_posterior(stats, delta=share, prior=prior, bound=bound)
        alone = certificate_of(stats, rho, prior, found)
        certificates[name], posteriors[name] = _among(alone, len(bounds), float(delta)), rho
        if sample is not None:
            wrong = find_vote_errors(sample.predictions, sample.labels, rho)
            errors[name] = int(count_flags(wrong)) / len(wrong)
    return Comparison(certificates=certificates, posteriors=posteriors, test_errors=errors)


def _shares(bounds: list[Bound]) -> list[Fraction]:
    """Returns the share of δ at which to evaluate each bound, which may add up to more than 1.

    An equal split among the bounds gives each event the most that any of them asks for it. That
    leaves δ over, so all events are scaled up alike. A bound has what its least event allows.
    """
    events = [_events(bound, index) for index, bound in enumerate(bounds)]
    weights: dict[Hashable, Fraction] = {}
    for names in events:
        weights |= {
            name: max(weights.get(name, Fraction()), Fraction(1, len(names))) for name in names
        }
    total = sum(weights.values())
    return [len(names) * min(weights[name] for name in names) / total for names in events]


def _events(bound: Bound, index: int) -> Sequence[Hashable]:
    """Names the events that share a bound's δ equally. An interval is named by its rate.

    The interval with ξ(n) implies the one with 2√n and the λ form, so the three are one event.
    """
    if bound._built_in and not callable(bound.events) and set(bound.events) <= set(Rates._fields):
        return bound.events
    return [index]


def _read_test(test: Any, stats: Statistics) -> Sample:
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise ValueError("test must be a pair of predictions and labels")
    sample = Sample.read(test[0], test[1], None, None)
    if len(sample.predictions) != stats.num_voters:
        raise ValueError(
            f"test must have predictions of {stats.num_voters} voters, "
            f"but has shape {sample.predictions.shape}"
        )
    sample.check()
    return sample


def _among(certificate: Certificate, count: int, delta: float) -> Certificate:
    if count == 1:
        return certificate
    return dataclasses.replace(
        certificate,
        delta=delta,
        method=f"{certificate.method}, one of {count} compared",
        delta_spent={**certificate.delta_spent, "other_bounds": delta - certificate.delta},
    )
