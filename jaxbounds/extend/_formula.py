"""The decorator that turns a line of mathematics into a checked, jitted public function."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import jax
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_model_rows, require_same_order
from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.device_arrays import stays_on_device
from jaxbounds._inputs.domains import POSITIVE, Domain
from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._numerics.arrays import jit, uses_numpy, xp
from jaxbounds._numerics.floats import Numeric, cast, float_dtype
from jaxbounds._runtime.backend import Backend

_LOG_INVERSE_DELTA = POSITIVE.up.but(sets_dtype=False)
_FREE_ENTRIES, _MOST_PADDED = 512, 2**19


def formula[**P, R](**domains: Domain) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Declares the domain of each array argument of a formula.

    The body receives them as JAX arrays of one float dtype, rounded in the declared direction,
    and `delta` as a `Delta`. None stays None. Undeclared arguments are static, and are checked
    against their annotation, a `Literal` or `bool`.

    Host values are checked before they are rounded. Device values are checked within the jitted
    call, and are fetched only to word an error.
    """
    rules = {name: _LOG_INVERSE_DELTA if d is DELTA else d for name, d in domains.items()}

    def decorate(body: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(body)
        optional = {name for name in rules if signature.parameters[name].default is None}
        choices = {name: _choices(p.annotation) for name, p in signature.parameters.items()}
        core = jit(functools.partial(_evaluate, body, rules), static_argnames="options")
        for name in (name for name, rule in rules.items() if rule.causal):
            core = functools.partial(_call_with_padded_sequence, core, rules, name)
        for name in (name for name, rule in rules.items() if rule.multiplicity):
            core = functools.partial(_call_with_padded_counts, core, rules, name)

        @functools.wraps(body)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given = {
                name: bound.arguments[name]
                for name in rules
                if bound.arguments[name] is not None or name not in optional
            }
            options = tuple(item for item in bound.arguments.items() if item[0] not in given)
            for name, value in options:
                if choices[name]:
                    checks.check_choice(name, value, choices[name])
            arrays = _convert(given, rules)
            result, all_valid = core(arrays, options=options)
            if checks.is_traced(all_valid) or not all_valid:
                _check_values(arrays, rules, names=list(arrays))
            return result

        return call

    return decorate


def _call_with_padded_sequence(
    core: Callable[..., Any],
    rules: dict[str, Domain],
    name: str,
    arrays: dict[str, Numeric],
    options: Any,
) -> tuple[Any, Array]:
    """Pads and trims on the host, where a new length compiles nothing."""
    length = arrays[name].shape[-1]
    if (padding := _choose_padding(arrays, rules, length)) is None:
        return core(arrays, options=options)
    padded = _pad_last_axis(arrays[name], padding, "edge")
    result, all_valid = core(arrays | {name: padded}, options=options)
    return jax.device_put(jax.tree.map(lambda y: np.asarray(y)[..., :length], result)), all_valid


def _call_with_padded_counts(
    core: Callable[..., Any],
    rules: dict[str, Domain],
    name: str,
    arrays: dict[str, Numeric],
    options: Any,
) -> tuple[Any, Array]:
    """Appends samples whose count, in the argument `name`, is 0."""
    samples = {other: x for other, x in arrays.items() if rules[other].axis == rules[name].axis}
    first = next(iter(samples.values()))
    padding = None if uses_numpy() else _choose_padding(arrays, rules, first.shape[-1])
    if padding is None:
        return core(arrays, options=options)
    counts = samples.pop(name, np.ones(first.shape[-1], first.dtype))
    padded = {other: _pad_last_axis(x, padding, "edge") for other, x in samples.items()}
    padded[name] = _pad_last_axis(counts, padding, "constant")
    return core(arrays | padded, options=tuple(item for item in options if item[0] != name))


def _choose_padding(
    arrays: dict[str, Numeric], rules: dict[str, Domain], length: int
) -> int | None:
    """Returns how many entries to append to `length`, or None if the host must not pad."""
    size = length * math.prod(_batch_shape(arrays, rules))
    if (
        not 0 < size <= _MOST_PADDED
        or is_transformed(arrays)
        or any(getattr(x, "committed", False) or stays_on_device(x) for x in arrays.values())
    ):
        return None
    # A power of two, which adds under 7% to the work unless that is too little to matter.
    step: int = 2 ** max(length // 32, _FREE_ENTRIES * length // size - 1).bit_length()
    return -length % step


def _pad_last_axis(x: Numeric, padding: int, mode: Literal["edge", "constant"]) -> Numeric:
    return np.pad(np.asarray(x), [(0, 0)] * (x.ndim - 1) + [(0, padding)], mode)


def _choices(annotation: Any) -> tuple[Any, ...]:
    if annotation is bool:
        return True, False
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def _convert(given: dict[str, Numeric], rules: dict[str, Domain]) -> dict[str, Numeric]:
    require_same_order(**given)
    for name, value in given.items():
        if rules[name].axis == "sample":
            require_model_rows(name, value)
    arrays = {
        name: Delta.of(value).log_inverse
        if rules[name] is _LOG_INVERSE_DELTA
        else checks.as_real(name, value)
        for name, value in given.items()
    }
    arrays |= {name: x[None] for name, x in arrays.items() if rules[name].scalar_ok and not x.ndim}
    _check_shapes(arrays, rules)
    limits = {name for rule in rules.values() for name in rule.others}
    early = [name for name, x in arrays.items() if name in limits or not isinstance(x, Array)]
    _check_values(arrays, rules, early)
    dtype = float_dtype(*(value for name, value in given.items() if rules[name].sets_dtype))
    if dtype == np.float64 and not uses_numpy():
        Backend.default().require_float64()
    return {name: cast(x, dtype, rules[name].toward) for name, x in arrays.items()}


def _check_shapes(arrays: dict[str, Numeric], rules: dict[str, Domain]) -> None:
    for name, x in arrays.items():
        checks.check_length(name, x, rules[name])
    first: dict[str, str] = {}
    for name, x in arrays.items():
        if (axis := rules[name].axis) and not (rules[name].scalar_ok and x.shape[-1] == 1):
            other = first.setdefault(axis, name)
            if x.shape[-1] != arrays[other].shape[-1]:
                raise ValueError(
                    f"{other} and {name} must have an entry for each {axis} on their last axis, "
                    f"but have shapes {arrays[other].shape} and {x.shape}"
                )
    try:
        _batch_shape(arrays, rules)
    except ValueError:
        shapes = ", ".join(f"{name} {x.shape}" for name, x in arrays.items() if x.ndim)
        raise ValueError(f"the arguments must broadcast, but their shapes are {shapes}") from None


def _batch_shape(arrays: dict[str, Numeric], rules: dict[str, Domain]) -> tuple[int, ...]:
    batches = [x.shape[:-1] if rules[name].min_length else x.shape for name, x in arrays.items()]
    return np.broadcast_shapes(*batches)


def _check_values(arrays: dict[str, Numeric], rules: dict[str, Domain], names: list[str]) -> None:
    # Limits first, so that a bad range is not blamed on the value that it excludes.
    for name in sorted(names, key=lambda name: _depth(name, rules)):
        checks.check(name, arrays[name], rules[name], *map(arrays.get, rules[name].others))


def _depth(name: str, rules: dict[str, Domain]) -> int:
    return max((1 + _depth(other, rules) for other in rules[name].others), default=0)


def _all_on_last_axis(holds: Array) -> Array:
    """Returns `holds.all(-1)`. A pair, such as a range, needs no reduction kernel on a GPU."""
    return holds[..., 0] & holds[..., 1] if holds.shape[-1] == 2 else holds.all(axis=-1)


def _evaluate(
    body: Callable[..., Any],
    rules: dict[str, Domain],
    arrays: dict[str, Array],
    options: tuple[tuple[str, Any], ...],
) -> tuple[Any, Array]:
    """Runs the body, with NaN in and out wherever an argument is invalid."""
    arguments: dict[str, Any] = dict(options)
    valid = xp.array(True)
    for name, x in arrays.items():
        rule = rules[name]
        holds = rule.holds(x, *map(arrays.get, rule.others))
        if rule.total:
            holds &= rule.total.domain.holds(rule.total.of(x))[(..., None) if x.ndim else ()]
        valid = valid & (_all_on_last_axis(holds) if rule.min_length else holds)
        x = checks.nan_unless(holds, x)
        arguments[name] = Delta(x) if rule is _LOG_INVERSE_DELTA else x

    def mask(result: Array) -> Array:
        return checks.nan_unless(xp.expand_dims(valid, range(valid.ndim, result.ndim)), result)

    return jax.tree.map(mask, body(**arguments)), valid.all()
