"""The loop of a descent, and its history."""

__lazy_modules__ = ["optax"]

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.pytrees import floating_part, pytree_dataclass
from jaxbounds._numerics.floats import HostArray, default_float
from jaxbounds._runtime import memory
from jaxbounds._storage.checkpoints import NOWHERE, Checkpoint
from jaxbounds.optimize._scan import Scan

_DEFAULT_STEPS = 500


@pytree_dataclass
class History:
    """The objective along a minimisation. It can be indexed and plotted like its `values`.

    Attributes:
        values: The objective at the start and after each step, `[steps + 1]`.
    """

    values: Array

    @property
    def stalled(self) -> Array:
        """Whether no step improved on the start by more than rounding."""
        start = self.values[..., :1]
        rounding = 4 * jnp.finfo(start.dtype).eps * jnp.where(jnp.isinf(start), 0, abs(start))
        return ~(self.values < start - rounding).any(-1)

    @property
    def diverged(self) -> Array:
        """Whether the objective ended as NaN or infinite."""
        return ~jnp.isfinite(self.values[..., -1])

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Array:
        return self.values[index]

    def __iter__(self) -> Any:
        return iter(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        return np.array(self.values, dtype, copy=copy)


class _State(NamedTuple):
    params: Any
    optimizer_state: Any
    kept: Any
    kept_value: Array


def descend[Posterior](
    objective: Callable[..., Array],
    posterior: Posterior,
    *,
    optimizer: optax.GradientTransformation,
    num_steps: int,
    key: Array | None = None,
    progress: bool | None = None,
) -> tuple[Posterior, History]:
    """Minimises `objective(posterior)` and returns the best iterate, with the history.

    It works under jit, vmap and grad. Outside them, it warns if the descent stalls or diverges;
    within them, see `History.stalled` and `History.diverged`.

    Args:
        objective: A differentiable function that returns a scalar.
        posterior: The start, any pytree. Only its floating leaves are updated.
        optimizer: Any optax optimiser, `optax.lbfgs()` included.
        num_steps: The number of updates.
        key: If given, each step calls `objective(posterior, key)` with a fresh key. The least of
            noisy values is merely the luckiest, so the last finite iterate is returned.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Example:
        >>> risks, prior = jnp.array([0.1, 0.12, 0.3]), jb.Categorical.uniform(3)
        >>> def bound(rho):
        ...     return jb.pacbayes.kl_upper(rho.expect(risks), kl=rho.kl(prior), n=200, delta=0.05)
        >>> rho, history = jb.optimize.descend(bound, prior, optimizer=optax.lbfgs(), num_steps=20)
        >>> print(f"{history[0]:.3f} {bound(rho):.3f}")
        0.281 0.200
    """

    def evaluate(params: Any, step: Array | int, _: None) -> Array:
        keys = () if key is None else (jax.random.fold_in(key, step),)
        return objective(rebuild(params), *keys)

    descent = Descent(evaluate, optimizer, num_steps, progress, noisy=key is not None)
    if key is not None:
        checks.check_key(key)
    params, rebuild = floating_part(posterior)
    if not jax.tree.leaves(params):
        raise ValueError("posterior must have a floating leaf to update, but has none")
    end, history = descent.run(params, None, "descend")
    if checks.is_traced(history):
        valid = ~jnp.isnan(history[0])
        return rebuild(jax.tree.map(lambda x: checks.nan_unless(valid, x), end)), history
    check_history(history, lambda: evaluate(params, 0, None))
    return rebuild(end), history


class Descent:
    """The loop of `descend`, for `objective(params, step, context)` on arrays alone.

    It compiles once for all runs whose arrays have the same shapes. If a NaN parameter always makes
    the objective NaN, `checks_params=False` saves a pass over them.
    """

    def __init__(
        self,
        objective: Callable[[Any, Array, Any], Array],
        optimizer: optax.GradientTransformation,
        num_steps: int,
        progress: bool | None,
        noisy: bool,
        checks_params: bool = True,
    ) -> None:
        num_steps = checks.whole_number("num_steps", num_steps, 0, 2**31 - 2)
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise ValueError(f"optimizer must be like optax.adam(0.1), but is {optimizer!r}")
        history = default_float().itemsize * num_steps
        memory.require(f"{num_steps:,} steps", "reduce num_steps", host=history, device=history)
        self._optimizer = optax.with_extra_args_support(optimizer)
        self._advance = functools.partial(
            _advance, objective, self._optimizer, noisy, checks_params
        )
        self._scan = Scan(self._advance, num_steps + 1, progress)

    def run(
        self, params: Any, context: Any, description: str, checkpoint: Checkpoint = NOWHERE
    ) -> tuple[Any, History]:
        """Returns the best iterate, or if the objective is noisy the last finite one."""
        end, values = self._scan(lambda: self._start(params), context, description, checkpoint)
        return end.kept, History(values)

    def trace(self, params: Any, context: Any) -> Any:
        """Returns the jaxpr of the start and one step."""

        def step(params: Any, number: Array, context: Any) -> Any:
            return self._advance(self._start(params), number, context)

        return jax.make_jaxpr(step)(params, np.int32(0), context)

    def _start(self, params: Any) -> _State:
        worst = jnp.array(jnp.inf, jnp.result_type(*jax.tree.leaves(params)))
        return _State(params, self._optimizer.init(params), params, worst)


def _advance(
    objective: Callable[[Any, Array, Any], Array],
    optimizer: optax.GradientTransformationExtraArgs,
    noisy: bool,
    checks_params: bool,
    state: _State,
    step: Array,
    context: Any,
) -> tuple[_State, Array]:
    def evaluate(params: Any) -> Array:
        value = jnp.asarray(objective(params, step, context))
        if value.ndim:
            raise ValueError(f"objective must return a scalar, but returns shape {value.shape}")
        return value.astype(state.kept_value.dtype)

    value, gradient = jax.value_and_grad(evaluate)(state.params)
    keep = jnp.isfinite(value) if noisy else value < state.kept_value
    # A saturating objective can be finite where the parameters are not.
    for leaf in jax.tree.leaves(state.params) if checks_params else ():
        keep &= ~jnp.isnan(leaf).any()
    # Without the barrier, a GPU repeats the comparison in several launches.
    keep, kept_value = lax.optimization_barrier((keep, jnp.where(keep, value, state.kept_value)))
    kept = optax.tree.where(keep, state.params, state.kept), kept_value
    updates, optimizer_state = optimizer.update(
        gradient, state.optimizer_state, state.params, value=value, grad=gradient, value_fn=evaluate
    )
    optimizer_state = optax.tree.cast_like(optimizer_state, state.optimizer_state)
    return _State(optax.apply_updates(state.params, updates), optimizer_state, *kept), value


def read_num_steps(optimizer: optax.GradientTransformation | None, num_steps: int | None) -> int:
    """Reads the arguments of a minimiser whose own search takes neither."""
    if optimizer is None and num_steps is not None:
        raise ValueError("num_steps needs an optimizer: the default search stops by itself")
    return _DEFAULT_STEPS if num_steps is None else num_steps


def check_history(history: History, evaluate_start: Callable[[], Array]) -> None:
    """Raises if a concrete descent started at NaN, and warns if it diverged or stalled."""
    if np.isnan(history[0]):
        evaluate_start()  # untraced, a formula names its bad argument
        raise ValueError("objective must be a number at the starting posterior, but is nan")
    if history.diverged:
        problem = "diverged, and an earlier iterate is returned. Try a smaller learning rate."
    elif history.stalled and len(history) > 1:
        problem = (
            "stalled: no step improved on the start. Unless that is optimal, the learning rate "
            "is unsuitable or the objective is flat there, as a kl bound is at 1."
        )
    else:
        return
    warnings.warn(f"The descent {problem}", RuntimeWarning, stacklevel=3)
