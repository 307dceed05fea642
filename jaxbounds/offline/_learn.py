"""Learns a parametric policy from some rows of a log, and certifies it on the others."""

__lazy_modules__ = ["optax"]

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxbounds._inputs import checks, device_arrays
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.device_arrays import as_resident, colocated, compute_standardisation, convert
from jaxbounds._inputs.domains import FRACTION, LOGITS, POSITIVE
from jaxbounds._inputs.feature_names import align_tree_features
from jaxbounds._inputs.pytrees import map_arrays
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.arrays import xp
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds.certificate import Certificate
from jaxbounds.offline import _assumptions
from jaxbounds.offline._improvement import certify_gain, certify_value
from jaxbounds.offline._log import (
    Log,
    check_log,
    describe_quantity,
    get_columns,
    get_metadata,
    take_rows,
)
from jaxbounds.offline._rows import require, require_finite_contexts
from jaxbounds.offline._smoothing import smoothed_lower
from jaxbounds.offline._weighted_rows import (
    Logging,
    WeightedRows,
    check_logging,
    enter_float64,
)
from jaxbounds.optimize import History, descend

Logits = Callable[[Any, Any], Array]  # from parameters and one row's context to `[arms]`


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Learnt:
    """A policy and its certificate.

    Attributes:
        params: Those of your own policy. By default, `weights` `[features, arms]` and `bias`
            `[arms]`, for softmax(context @ weights + bias).
        certificate: For drawing each arm from `probs`.
        history: The smoothed value on the training rows, at each step. It is not a bound.
    """

    params: Any
    certificate: Certificate
    history: History
    _policy: Logits | None = dataclasses.field(repr=False)
    _feature_names: tuple[Any, ...] = dataclasses.field(default=(), repr=False)

    def probs(self, contexts: Any = None) -> HostArray:
        """Returns the distribution over the arms for each row of contexts, `[rows, arms]`.

        Without contexts, it is one distribution `[arms]`. DataFrame columns are matched by name to
        those of the log.
        """
        contexts = align_tree_features("contexts", contexts, self._feature_names)
        return np.asarray(_probs(self._policy, self.params, _read_contexts(contexts)))


def learn(
    key: Array,
    log: Log,
    *,
    delta: float,
    policy: Logits | None = None,
    params: Any = None,
    quantity: Literal["gain", "value"] = "gain",
    holdout: float = 0.3,
    logging: Logging = "adaptive",
    rate: float | None = None,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int = 500,
    progress: bool | None = None,
) -> Learnt:
    """Maximises `smoothed_lower` over a policy's parameters, and certifies it on held-out rows.

    The certificate is that of `improvement`, or the lower end of `evaluate` at the whole of δ. It
    covers the returned policy whatever the training did, under the assumptions of `evaluate`. Each
    further try on the same log needs its own share of δ.

    Args:
        key: A JAX random key. It picks the held-out rows, unless the logging was adaptive: then
            they are the last, and a gain is over what the logger earned on them.
        log: The data, with the contexts that the policy is to use.
        delta: The failure probability.
        policy: A JAX function `policy(params, context)` that gives the logits `[arms]` of one row.
            By default it is linear, and is trained on standardised features.
        params: Where your own policy starts, chosen without this log.
        quantity: "gain" over the logging policy, or the "value" itself.
        holdout: The share of the rows that is kept for the certificate.
        logging: As in `evaluate`.
        rate: λ. By default √((d + ln(1/δ))/(8n)), for d parameters and n training rows, but at
            most 1. That suits a bound over all such policies, if w·r has a mean square near 16.
            Near 0 it maximises plain IPS.
        optimizer: By default Adam, at a rate of 0.1 for the linear policy and 0.01 for your own.
        num_steps: The number of steps, each on all training rows.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Example:
        >>> key, env = jax.random.key(0), jb.online.Classification(np.eye(3), [0, 1, 2])
        >>> runs = jb.online.simulate(key, jb.online.Uniform(), env, horizon=3000, log=True)
        >>> learnt = jb.offline.learn(key, jb.offline.Log.from_runs(runs), delta=0.05)
        >>> print(learnt.probs(np.eye(3)).argmax(1), learnt.certificate.value > 0.5)
        [0 1 2] True
    """
    require_concrete("smoothed_lower", key, delta, params, holdout, rate)
    checks.check_key(key)
    check_log(log)
    checks.check_choice("logging", logging, get_args(Logging))
    checks.check_scalar("delta", delta, DELTA)
    checks.check_choice("quantity", quantity, ("gain", "value"))
    if (policy is None) != (params is None) or not (policy is None or callable(policy)):
        raise ValueError("give both of a function policy= and its params=, or neither")
    if rate is not None:
        checks.check_scalar("rate", rate, POSITIVE)
    columns = get_columns(log)
    with enter_float64(log):
        require(
            columns.propensities > 1e-30, "propensities must be above 1e-30", columns.propensities
        )
        if logging == "uniform":
            _assumptions.check_uniform(log, "logging='uniform'")
        else:
            _assumptions.check_uniform_weights(log)
        check_logging(log, logging)
    contexts = _read_contexts(columns.contexts)
    training, held_out = (take_rows(log, x, contexts) for x in _split(key, log, holdout, logging))

    optimizer = optimizer or optax.adam(0.01 if policy else 0.1)
    options = {"optimizer": optimizer, "num_steps": num_steps, "progress": progress}
    if policy is None:
        params, history = _train_linear(training, float(delta), rate, options)
    else:
        params, history = _train(policy, params, training, float(delta), rate, options)

    probs = _probs(policy, params, get_columns(held_out).contexts)
    certify = certify_gain if quantity == "gain" else certify_value
    with enter_float64(held_out, probs):
        rows = WeightedRows.read(held_out, probs, None, logging, None, None)
        certificate = certify(rows, float(delta))
    certificate = dataclasses.replace(certificate, method=f"{certificate.method} of held-out rows")
    suffix = f" on the last {len(rows):,} rows" * (quantity == "gain" and logging == "adaptive")
    certified = describe_quantity(log, certificate.quantity + suffix)
    return Learnt(
        params=params,
        certificate=dataclasses.replace(certificate, quantity=certified),
        history=history,
        _policy=policy,
        _feature_names=get_metadata(log).feature_names,
    )


def _split(key: Array, log: Log, holdout: float, logging: Logging) -> list[HostArray]:
    """Returns the rows to train on, and those to certify on."""
    checks.check_scalar("holdout", holdout, FRACTION)
    if not 0 < (kept := round(float(holdout) * len(log))) < len(log):
        raise ValueError(f"holdout={holdout} must leave both parts some of the {len(log):,} rows")
    order = np.arange(len(log))
    if logging != "adaptive":  # the rows may have been sorted
        np.random.default_rng(np.asarray(jax.random.bits(key, (4,), jnp.uint32))).shuffle(order)
    return np.split(order, [len(log) - kept])


def _train(
    policy: Logits, params: Any, log: Log, delta: float, rate: float | None, options: dict[str, Any]
) -> tuple[Any, History]:
    """Descends on the rewarded rows, since the others add 0 whatever the policy."""
    columns = get_columns(log)
    first = jax.tree.map(
        lambda x: np.asarray(device_arrays.take_rows(x, slice(1)))[0], columns.contexts
    )
    if (shape := jax.eval_shape(lambda: policy(params, first)).shape) != (log.num_arms,):
        raise ValueError(
            f"policy(params, context) must give logits for the {log.num_arms} arms of one row, "
            f"but gives shape {shape}"
        )
    _probs(policy, params, columns.contexts)  # raises for logits that are not numbers
    if rate is None:
        size = sum(np.size(x) for x in jax.tree.leaves(params))
        rate = min(math.sqrt((size - math.log(delta)) / (8 * len(log))), 1.0)
    with enter_float64(log):
        rows = xp.flatnonzero(columns.rewards)
        if not len(rows):
            return params, History(jnp.array([math.log(delta) / (rate * len(log))]))
        num_rewarded, rows = len(rows), _pad_rows(rows)
        gains = (xp.asarray(columns.rewards) / columns.propensities.astype(np.float64))[rows]
        rewarded = jax.tree.map(
            lambda x: _take_rewarded(x, rows), (columns.contexts, columns.actions)
        )
    counts = np.append(np.arange(len(rows)) < num_rewarded, len(log) - num_rewarded).astype(float)
    # As arrays, these are arguments of the compiled code, which logs of similar length then share.
    (contexts, actions), gains, counts, rates = jax.tree.map(
        _to_default_precision, (rewarded, gains, counts, np.array([rate], float))
    )

    def objective(params: Any) -> Array:
        def chance(context: Any, action: Array) -> Array:
            return jax.nn.softmax(policy(params, context))[action]

        weighted = jnp.append(jax.vmap(chance)(contexts, actions) * gains, 0)
        return -smoothed_lower(weighted, counts=counts, rate=rates[0], delta=delta)

    params, history = descend(objective, params, **options)
    return params, History(-history.values)


def _pad_rows(x: Numeric) -> Numeric:
    """Repeats the last row of a host array up to one of four lengths per power of two."""
    if isinstance(x, Array):
        return x
    step = max(2 ** len(x).bit_length() // 8, 64)
    return x.take(np.arange(len(x) + -len(x) % step), 0, mode="clip")


@colocated
def _take_rewarded(x: Numeric, rows: Numeric) -> Numeric:
    return x[rows]


def _to_default_precision(x: Numeric) -> Array:
    return jnp.asarray(convert(x, jax.dtypes.canonicalize_dtype(x.dtype)))


def _train_linear(
    log: Log, delta: float, rate: float | None, options: dict[str, Any]
) -> tuple[dict[str, HostArray], History]:
    """Trains on standardised features, and returns parameters for the features as they were."""
    x = _features(get_columns(log).contexts, len(log))
    shift, scale = map(np.asarray, compute_standardisation(x))
    standardised = take_rows(log, np.arange(len(log)), _standardise(x, shift, scale))
    start = {"weights": jnp.zeros((x.shape[1], log.num_arms)), "bias": jnp.zeros(log.num_arms)}
    found, history = _train(_linear, start, standardised, delta, rate, options)
    weights = np.asarray(found["weights"], np.float64) / scale[:, None]
    return {"weights": weights, "bias": np.asarray(found["bias"]) - shift @ weights}, history


def _linear(params: Any, features: Any) -> Any:
    return features @ params["weights"] + params["bias"]


@colocated
def _standardise(x: Numeric, shift: HostArray, scale: HostArray) -> Numeric:
    return (x - shift) / scale


@functools.partial(colocated, static_argnums=1)
def _features(contexts: Any, num_rows: int) -> Numeric:
    """Returns all arrays of the contexts side by side in float64, `[rows, features]`."""
    columns = [x.reshape(num_rows, -1) for x in jax.tree.leaves(contexts)]
    return xp.hstack([xp.zeros((num_rows, 0), np.float64), *columns])


def _read_contexts(contexts: Any) -> Any:
    def read(x: Any) -> Any:
        kept = getattr(getattr(x, "dtype", None), "kind", "O") in "iu"  # it may index a table
        return None if x is None else as_resident(x if kept else checks.as_real("contexts", x))

    contexts = map_arrays(read, contexts)
    if not all(x.ndim and len(x) for x in jax.tree.leaves(contexts)):
        raise ValueError("contexts must have one or more rows, along the first axis")
    require_finite_contexts(contexts)
    return contexts


def _probs(policy: Logits | None, params: Any, contexts: Any) -> Numeric:
    """Shows the policy one row at a time, and normalises in float64."""
    num_rows = next(map(len, jax.tree.leaves(contexts)), 1)
    if policy is not None:
        inputs = jax.tree.map(
            lambda x: _to_default_precision(x) if isinstance(x, Array) else x, contexts
        )
        if not any(isinstance(x, Array) for x in jax.tree.leaves(inputs)):
            inputs = jax.tree.map(_pad_rows, inputs)  # each length compiles every operation
        padded_count = next(map(len, jax.tree.leaves(inputs)), 1)
        output = jax.vmap(policy, (None, 0), axis_size=padded_count)(params, inputs)
        logits = as_resident(output) if padded_count == num_rows else np.asarray(output)[:num_rows]
    elif (x := _features(contexts, num_rows)).shape[1] == len(params["weights"]):
        logits = _linear_in_float64(params, x)
    else:
        raise ValueError(
            f"contexts must have shape [rows, {len(params['weights'])}], as in the log, "
            f"but has {x.shape[1]} features in each of {num_rows:,} rows"
        )
    checks.check("the policy's logits", scores := convert(logits, np.float64), LOGITS)
    probs = _softmax(scores)
    return np.asarray(probs)[0] if contexts is None else probs


_linear_in_float64 = colocated(_linear)


@colocated
def _softmax(scores: Numeric) -> Numeric:
    odds = xp.exp(scores - scores.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)
