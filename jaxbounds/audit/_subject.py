"""Calls a bound of any usual signature on a batch of samples, and reads what it claims."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, NoReturn, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import DELTA
from jaxbounds._numerics.floats import Numeric, float_dtype
from jaxbounds.audit._claims import Claims, agree, read
from jaxbounds.distributions import Categorical

Statistic = Literal["mean", "count", "samples"]
Side = Literal["upper", "lower"]
NUM_PROBES = 5
_STATISTIC_BY_NAME = {
    **dict.fromkeys(["mean", "means", "risk", "risks"], "mean"),
    **dict.fromkeys(["count", "counts"], "count"),
    **dict.fromkeys(["sample", "samples", "losses"], "samples"),
}


@dataclasses.dataclass(frozen=True)
class Subject:
    """A bound under audit.

    Attributes:
        bound: Takes one sample's statistic.
        statistic: Which that is.
        side: What a single returned value is.
        posterior: Takes the same, and returns weights over the hypotheses.
        shape: That of the true means.
        built_in: Whether all the code is this package's, and so is known to trace faithfully.
    """

    bound: functools.partial[Any]
    statistic: str
    side: str
    posterior: Callable[[Numeric], Any] | None
    shape: tuple[int, ...]
    built_in: bool

    @classmethod
    def of(
        cls,
        bound: Callable[..., Any],
        setting: dict[str, Any],
        statistic: str | None,
        side: str | None,
        posterior: Callable[[Numeric], Any] | None,
        shape: tuple[int, ...],
    ) -> "Subject":
        """Gives the bound whichever of n and delta it leaves open, and infers what is None."""
        if not callable(bound):
            raise ValueError(f"bound must be a function such as kl_upper, but is {bound!r}")
        checks.check_scalar("delta", setting["delta"], DELTA)
        if posterior is not None and not (callable(posterior) and len(shape) == 1):
            raise ValueError("posterior must be a function, and needs samples [M, n] to weigh")
        parameters = inspect.signature(bound).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        named, fixed = bound, set[str]()
        while isinstance(named, functools.partial):
            fixed |= named.keywords.keys()
            named = named.func
        keywords = {
            name: value
            for name, value in setting.items()
            if (takes_any or name in parameters) and name not in fixed
        }
        first = next(iter(parameters), None)
        statistic = statistic or _STATISTIC_BY_NAME.get(first or "")
        if statistic is None:
            raise ValueError(
                f"bound's first argument is called {first!r}, which does not tell what it takes: "
                "pass statistic='mean', 'count' or 'samples'"
            )
        side = side or (
            "lower" if "lower" in getattr(named, "__name__", "").split("_") else "upper"
        )
        checks.check_choice("statistic", statistic, get_args(Statistic))
        checks.check_choice("side", side, get_args(Side))
        built_in = posterior is None and str(getattr(named, "__module__", "")).startswith(
            "jaxbounds."
        )
        return cls(
            functools.partial(bound, **keywords), statistic, side, posterior, shape, built_in
        )

    def argument(self, xp: Any, samples: Numeric) -> Numeric:
        """Returns the statistic of samples `[..., n]`."""
        if self.statistic == "count":
            return samples.sum(-1)
        x = samples.astype(np.float64 if xp is np else float_dtype(samples))
        return x if self.statistic == "samples" else xp.clip(x.mean(-1), x.min(-1), x.max(-1))

    def prefers_jax(self, probes: Numeric, batch_claims: Callable[[], Claims]) -> bool:
        """Returns whether tracing the bound gives what calling it does, on a few arguments.

        Code that was not written for JAX may trace, and mean something else: `sort` is no longer
        in place, integers wrap, and NumPy's random numbers freeze.

        Args:
            probes: The arguments, on the host.
            batch_claims: Traces the bound and evaluates it on them.
        """
        try:
            traced = batch_claims()
        except Exception:  # if it is the bound's own error, it will recur in the Python loop
            return False
        if self.built_in:
            return True
        try:
            with np.errstate(all="ignore"):
                called, again = self.host_claims(probes), self.host_claims(probes)
        except Exception:  # it needs JAX arrays
            return True
        if not agree(called, again, 1e-6, 0):
            raise ValueError("bound must give the same result for the same sample, but is random")
        return agree(traced, called, 1e-3, 1e-3 * float(np.abs(called.reach).max()))

    def claims(self, arguments: Numeric) -> Claims:
        """Evaluates a batch in JAX."""
        floats = arguments.astype(float_dtype(arguments))  # a product of counts overflows int32
        return read(jnp, self.shape, *jax.vmap(self._call)(floats))

    def host_claims(self, arguments: Numeric) -> Claims:
        """Evaluates a batch in a Python loop, and each distinct number only once."""
        distinct, rows = arguments, np.arange(len(arguments))
        if arguments.ndim == 1:
            distinct, rows = np.unique(arguments, return_inverse=True)
        results = map(self._call, distinct.tolist() if distinct.ndim == 1 else distinct.copy())
        columns = (
            None if column[0] is None else np.array(column, np.float64)[rows]
            for column in zip(*results, strict=True)
        )
        return read(np, self.shape, *columns)

    def refuse_nan(self, argument: Numeric) -> NoReturn:
        """Raises the bound's own error at an argument where it was NaN, or else a general one."""
        self._call(argument)
        raise ValueError(
            f"bound must return numbers, but is NaN at the {self.statistic} {argument}"
        )

    def _call(self, argument: Numeric) -> tuple[Any, Any, Any]:
        result = self.bound(argument)
        weights = None if self.posterior is None else self.posterior(argument)
        weights = weights.probs if isinstance(weights, Categorical) else weights
        if not isinstance(result, tuple | list):
            return (None, result, weights) if self.side == "upper" else (result, None, weights)
        if len(result) != 2:
            raise ValueError(f"bound must return (lower, upper), but returns {len(result)} values")
        return result[0], result[1], weights
