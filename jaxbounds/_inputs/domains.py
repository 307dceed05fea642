"""The values that arguments may take, and the safe direction in which to round each."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxbounds._numerics.floats import Numeric, Toward, cast


class Relation(NamedTuple):
    """An elementwise `test(x, *others)` of an argument against the other arguments in `names`."""

    names: tuple[str, ...]
    test: Callable[..., Numeric]


class Total(NamedTuple):
    """A domain for the sum of `term(x)` over the last axis. `wording` precedes the name of x."""

    wording: str
    domain: "Domain"
    term: Callable[[Numeric], Numeric] = lambda x: x

    def of(self, x: Numeric) -> Numeric:
        """Returns the sum, which for a single number is its term."""
        return self.term(x).sum(-1) if x.ndim else self.term(x)


@dataclasses.dataclass(frozen=True)
class Domain:
    """The values that an argument may take, and how to convert them.

    Attributes:
        allowed: Completes "x must be ...".
        contains: An elementwise test that is false for NaN and works on NumPy and JAX arrays.
        toward: The safe direction when the value has to be rounded.
        min_length: If positive, the last axis is consumed and needs this many entries.
        axis: What the last axis runs over. Arguments with the same `axis` must agree in length.
        scalar_ok: Whether a single number stands for a last axis of length 1, which broadcasts.
        relation: A further test, against other arguments.
        total: A further test, of the last axis as a whole.
        sets_dtype: Whether the argument is data, whose float dtype the result keeps.
        causal: Whether each result has this last axis too, and no entry of it depends on a later
            one. The axis is then padded, so that nearby lengths share compiled code.
        multiplicity: Whether it says how often each entry of that last axis occurs, by default
            once. The axis is then padded likewise, with entries that occur 0 times.
    """

    allowed: str
    contains: Callable[[Numeric], Numeric]
    toward: Toward | tuple[Toward, ...] = Toward.NEAREST
    min_length: int = 0
    axis: str | None = None
    scalar_ok: bool = False
    relation: Relation | None = None
    total: Total | None = None
    sets_dtype: bool = True
    causal: bool = False
    multiplicity: bool = False

    def but(self, **changes: Any) -> "Domain":
        """Returns a copy with some attributes changed."""
        return dataclasses.replace(self, **changes)

    @property
    def up(self) -> "Domain":
        """The same domain, rounded up."""
        return self.but(toward=Toward.UP)

    @property
    def down(self) -> "Domain":
        """The same domain, rounded down."""
        return self.but(toward=Toward.DOWN)

    def given(self, allowed: str, test: Callable[..., Numeric], *names: str) -> "Domain":
        """Returns the domain, narrowed by `test(x, *others)` against the arguments in `names`."""
        return self.but(allowed=allowed, relation=Relation(names, test))

    @property
    def others(self) -> tuple[str, ...]:
        """The names of the arguments that this one is tested against."""
        return self.relation.names if self.relation else ()

    def holds(self, x: Numeric, *others: Numeric | None) -> Numeric:
        """Tests each entry of `x`, and tests it against `others` if they are all there."""
        if not self.relation or not others or any(other is None for other in others):
            return self.contains(x)
        # In the dtype of x, so that float32(0.1) counts as at most 0.1.
        rounded = [cast(other, x.dtype, Toward.NEAREST) for other in others]
        return self.contains(x) & self.relation.test(x, *rounded)


def _is_finite(x: Numeric) -> Numeric:
    return (x > -math.inf) & (x < math.inf)


def _is_increasing(x: Numeric) -> Numeric:
    rises = (x[..., 1:] > x[..., :-1]).all(axis=-1, keepdims=True)
    return _is_finite(x) & rises


def _is_count(x: Numeric) -> Numeric:
    return (x >= 0) & (x < math.inf) & (x.round() == x)


def _is_within(x: Numeric, limits: Numeric) -> Numeric:
    return (limits[..., 0] <= x) & (x <= limits[..., -1])


def _are_within(samples: Numeric, limits: Numeric) -> Numeric:
    return _is_within(samples, limits[..., None, :])


# Domains with parameters are cached, because a new `contains` would compile its check again.
@functools.cache
def size_from(least: int) -> Domain:
    """Returns the domain of sample sizes of `least` or more."""
    return Domain(
        f"finite and at least {least}", lambda x: (x >= least) & (x < math.inf), sets_dtype=False
    )


@functools.lru_cache(256)
def classes_below(size: int, noun: str = "whole number") -> Domain:
    """Returns the domain of indices into `size` things."""
    return Domain(f"a {noun} from 0 to {size - 1}", lambda x: _is_count(x) & (x < size))


def increasing_rounds(last: int, wording: str) -> Domain:
    """Returns the domain of a vector of rounds, up to the `last` that `wording` names."""

    def contains(x: Numeric) -> Numeric:
        previous = x.__array_namespace__().append(0, x[:-1])
        return (x == x.round()) & (x > previous) & (x <= last)

    return Domain(f"increasing whole numbers from 1 to {wording}", contains)


FINITE = Domain("finite", _is_finite)
NOT_NAN = Domain("a number", lambda x: x == x)
# The square of such a number is finite in float32.
MODERATE = Domain("finite and below 1e15 in size", lambda x: abs(x) < 1e15)
PROBABILITY = Domain("in [0, 1]", lambda x: (x >= 0) & (x <= 1))
PROPENSITY = Domain("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
FRACTION = Domain("strictly between 0 and 1", lambda x: (x > 0) & (x < 1), sets_dtype=False)
NON_NEGATIVE = Domain("at least 0", lambda x: x >= 0)
FINITE_NON_NEGATIVE = Domain("finite and at least 0", lambda x: (x >= 0) & (x < math.inf))
POSITIVE = Domain("finite and above 0", lambda x: (x > 0) & (x < math.inf))
SAMPLE_SIZE = size_from(1)
KNOTS = Domain("finite and strictly increasing", _is_increasing, min_length=2, sets_dtype=False)
RANGE = KNOTS.but(allowed="a finite pair with low < high", toward=(Toward.DOWN, Toward.UP))
IN_RANGE = FINITE.given("within range", _is_within, "range")
SAMPLES = FINITE.but(min_length=1, axis="sample")
SAMPLES_IN_RANGE = SAMPLES.given("within range", _are_within, "range")
SEQUENCE = SAMPLES_IN_RANGE.but(causal=True)
IN_KNOTS = SAMPLES.given("within the outer knots", _are_within, "knots")
FLAGS = Domain("true or false", lambda x: (x == 0) | (x == 1))
WHOLE = Domain("a whole number of at least 0", _is_count)
WHOLE_SIZE = SAMPLE_SIZE.but(
    allowed="a whole number of at least 1", contains=lambda x: _is_count(x) & (x >= 1)
)
UP_TO_N = WHOLE.given("a whole number from 0 to n", lambda x, n: x <= n, "n")
LOGITS = Domain("finite or -inf", lambda x: x < math.inf, min_length=1)
NEAR_ONE = Domain("within 0.001 of 1", lambda x: abs(x - 1) <= 1e-3)
DISTRIBUTION = PROBABILITY.but(min_length=1, axis="outcome", total=Total("the sum of", NEAR_ONE))


@functools.cache
def counts_domain(least: int) -> Domain:
    """Returns the domain of multiplicities that make a sample of `least` or more."""
    return FINITE_NON_NEGATIVE.but(
        min_length=1, axis="sample", total=Total("the sum of", size_from(least)), sets_dtype=False
    )
