"""A bound that describes itself, so that a certificate can say what it rests on."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, cast, get_args

import jax
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import Delta
from jaxbounds._numerics.floats import Numeric
from jaxbounds.certificate import UNCHECKED, Certificate

BoundLike = Callable[..., Array]
Side = Literal["upper", "lower"]
Events = Sequence[str] | Callable[[float, Mapping[str, Any]], Mapping[str, float]]


class Bound:
    """A function that knows its name, its side and the statistics that it takes.

    Every built-in PAC-Bayes and vote bound is one, and certifiers see through `functools.partial`
    and `jax.jit` to it. They take any other function for a nameless upper bound. A certificate
    from a bound of your own always says "user-supplied, validity unchecked".

    Attributes:
        function: `function(risk, *, kl, n, delta)` for PAC-Bayes, or
            `function(stats, posterior, *, prior, delta)` for a vote. A PAC-Bayes bound with a
            parameter `range` is given that of the loss.
        name: What a certificate calls it.
        side: "upper" or "lower".
        statistics: For PAC-Bayes, ("risk",), ("segments",), ("risk", "variance") or
            ("risk", "second_moment"). For a vote, the rates that it uses. If empty, it takes any
            pytree in which it increases.
        events: The names of the events that share delta equally, or a function of delta and the
            options that returns each one's share.
        options: The keywords that are set already.

    Example:
        >>> @jb.extend.Bound.named("square root", side="lower")
        ... def square_root_lower(risk, *, kl, n, delta):
        ...     return risk - jnp.sqrt((kl + jnp.log(2 * n**0.5 / delta)) / (2 * n))
        >>> bound = jax.jit(square_root_lower)
        >>> certificate = jb.pacbayes.certify_terms(0.3, kl=2, n=1000, delta=0.05, bound=bound)
        >>> print(f"{certificate.side} {certificate.value:.3f} ({certificate.method})")
        lower 0.232 (square root: user-supplied, validity unchecked)
    """

    _built_in: ClassVar[bool] = False

    def __init__(
        self,
        function: BoundLike,
        name: str,
        *,
        side: Side = "upper",
        statistics: Sequence[str] = (),
        events: Events = ("bound",),
    ) -> None:
        if not callable(function):
            raise ValueError(f"bound must be a function such as kl_upper, but is {function!r}")
        checks.check_choice("side", side, get_args(Side))
        if isinstance(statistics, str) or isinstance(events, str) or not events:
            raise ValueError('statistics and events must be tuples of names, such as ("risk",)')
        functools.update_wrapper(self, function, updated=())
        self.function, self.name, self.side = function, name, side
        self.statistics, self.events = tuple(statistics), events
        self.options: Mapping[str, Any] = {}
        self._parameters = dict(inspect.signature(function).parameters)

    @classmethod
    def named[Function: BoundLike](
        cls, name: str, **description: Any
    ) -> Callable[[Function], Function]:
        """Returns a decorator that makes a `Bound`. It takes `side`, `statistics` and `events`."""

        def declare(function: Function) -> Function:
            return cast(Function, cls(function, name, **description))

        return declare

    @staticmethod
    def of(bound: BoundLike) -> "Bound":
        """Returns the `Bound` within any `functools.partial` and `jax.jit`, with their keywords.

        Any other wrapper could change the value, so it counts as a function of your own.
        """
        if isinstance(bound, Bound):
            return bound
        if isinstance(bound, functools.partial) and not bound.args:
            return Bound.of(bound.func)._given(**bound.keywords)
        inner = getattr(bound, "__wrapped__", None)
        if inner and isinstance(bound, jax.stages.Wrapped) and (found := Bound.of(inner)).name:
            return found
        return Bound(bound, "")

    def __call__(self, *args: Any, **keywords: Any) -> Array:
        """Evaluates the bound."""
        return self.function(*args, **{**self.options, **keywords})

    def __repr__(self) -> str:
        return f"<{self.side} bound {self.name or self.function!r}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickles a decorated function by its name, as the function itself would be."""
        name = getattr(self, "__qualname__", "")
        if getattr(inspect.getmodule(self), name, None) is self:
            return name
        return super().__reduce_ex__(protocol)

    def _given(self, **options: Any) -> "Bound":
        """Returns a copy with more keywords set."""
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), options={**self.options, **options})
        return bound

    def _without(self, *names: str) -> "Bound":
        """Returns a copy that leaves these keywords open."""
        bound = self._given()
        bound.options = {name: x for name, x in self.options.items() if name not in names}
        return bound

    def _accepts(self, keyword: str) -> bool:
        parameters = self._parameters.values()
        return any(x.name == keyword or x.kind is x.VAR_KEYWORD for x in parameters)

    def _leaving_open(self, *reserved: str) -> "Bound":
        """Returns itself, or raises if it fixes a keyword that a certifier must set."""
        if fixed := sorted(self.options.keys() & reserved):
            listed = f"{', '.join(reserved[:-1])} and {reserved[-1]}"
            raise ValueError(f"bound must leave {listed} open, but fixes {fixed}")
        if self._built_in and (unknown := sorted(self.options.keys() - self._parameters)):
            raise TypeError(f"{self!r} got an unexpected keyword argument {unknown[0]!r}")
        return self

    def _as_pytree(self) -> BoundLike:
        """Returns the bound in a form that a jitted function takes as an argument."""
        if not self._built_in:
            # A user's code may need Python numbers and may have changed, so it is traced afresh.
            return jax.tree_util.Partial(lambda *args, **keywords: self(*args, **keywords))
        static, arrays = {}, {"delta": Delta.of(self.options["delta"])}
        for name, value in self.options.items():
            if isinstance(self._parameters[name].default, bool | str):
                static[name] = value
            elif value is not None and name != "delta":
                arrays[name] = checks.as_real(name, value)
        return jax.tree_util.Partial(_with_options(self.function, **static), **arrays)

    def _certificate(
        self,
        value: Numeric,
        range: Sequence[float],
        terms: Mapping[str, float],
        variant: str = "",
        **claim: Any,
    ) -> Certificate:
        """Returns the certificate for a value that the bound has returned in float64."""
        if np.ndim(value) or np.isnan(value):
            raise ValueError(f"bound must return one number, but returns {value} at {terms}")
        (low, high), delta = map(float, range), float(self.options["delta"])
        method = self.name and f"{self.name} {variant}".strip()
        return Certificate(
            value=min(max(float(value), low), high),
            side=self.side,
            range=(low, high),
            delta=delta,
            method=method if self._built_in else ": ".join(filter(None, (method, UNCHECKED))),
            terms=terms,
            delta_spent=self.events(delta, self.options)
            if callable(self.events)
            else dict.fromkeys(self.events, delta / len(self.events)),
            **claim,
        )


class BuiltIn(Bound):
    """A bound of this package, whose certificates need no disclaimer."""

    _built_in = True


@functools.cache
def _with_options(function: BoundLike, **options: Any) -> BoundLike:
    """Returns the same object for the same options, so that compiled code is reused."""
    return lambda *args, **arrays: function(*args, **arrays, **options)
