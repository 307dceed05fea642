"""Checks the members of policies and environments, and supplies defaults for the optional ones."""

import difflib
import functools
import inspect
from typing import Any, get_args

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.contracts import contract
from jaxbounds._inputs.pytrees import Opaque
from jaxbounds._runtime.fusion import without_repeats
from jaxbounds.online._protocols import (
    Choice,
    Environment,
    EnvironmentOptions,
    Feedback,
    Policy,
    PolicyOptions,
    Round,
)


def has(policy_or_env: Any, member: str) -> bool:
    """Returns whether a policy or an environment has an optional member."""
    return getattr(policy_or_env, member, None) is not None


def has_own_scale(env: Any) -> bool:
    """Returns whether an environment's losses may lie outside [0, 1]."""
    return bool(getattr(env, "has_own_scale", False))


def check_policy(policy: Any) -> None:
    """Raises unless it is a `Policy`."""
    _require("policy", policy, "UCB1()", *_declared(Policy))
    _check_spelling("policy", policy, Policy, PolicyOptions)
    checks.check_choice("policy.feedback", policy.feedback, get_args(Feedback))
    if policy.feedback == "decoupled":
        _require("policy", policy, "Decoupled()", "observe")


def check_env(env: Any, draws_because: str | None) -> None:
    """Raises unless it is an `Environment`, which can draw every arm if there is a reason to."""
    members = ["num_arms", "num_words", "pull" if has(env, "pull") else "draw"]
    members += ["num_experts"] * has(env, "expert_losses")
    members += ["advise"] * has(env, "gaps_given")
    _require("env", env, "Bernoulli(rewards=...)", *members)
    _check_spelling("env", env, Environment, EnvironmentOptions)
    if draws_because and not has(env, "draw"):
        raise ValueError(
            f"env must draw every arm's loss, since {draws_because}, "
            f"but a {type(env).__name__} can only pull one"
        )


def _require(name: str, policy_or_env: Any, example: str, *members: str) -> None:
    if isinstance(policy_or_env, type):
        raise ValueError(f"{name} must be an instance such as {example}, but is a class")
    if missing := [member for member in members if not hasattr(policy_or_env, member)]:
        raise ValueError(
            f"{name} must be like {example}, but a {type(policy_or_env).__name__} lacks {missing}"
        )


@functools.cache
def _declared(protocol: type) -> dict[str, Any]:
    """Returns the method, or else the type, that a protocol declares for each member."""
    members = vars(protocol) | inspect.get_annotations(protocol)
    return {name: member for name, member in members.items() if not name.startswith("_")}


def _check_spelling(name: str, policy_or_env: Any, required: type, options: type) -> None:
    """Raises for a member that has nearly the name of an absent option, and could serve as it."""
    declared = _declared(options)
    for found in set(dir(policy_or_env)) - declared.keys() - _declared(required).keys():
        meant = _nearest(found, options)
        if (
            meant
            and not hasattr(policy_or_env, meant)
            and _is_like(getattr(policy_or_env, found), declared[meant])
        ):
            raise ValueError(
                f"{name}.{found} would be ignored: did you mean {meant}? "
                f"If not, say so with {meant} = None."
            )


@functools.cache
def _nearest(name: str, options: type) -> str | None:
    declared = _declared(options)
    for meant in difflib.get_close_matches(name.lower(), declared, 1, 0.8):
        # Many a number is called num_something, so a count must be nearer still.
        near = declared[meant] is not int or difflib.get_close_matches(
            name.lower(), [meant], 1, 0.9
        )
        return meant if near and not name.startswith("_") else None
    return None


def _is_like(value: Any, declared: Any) -> bool:
    if inspect.isfunction(declared):
        arity = len(inspect.signature(declared).parameters) - 1
        return callable(value) and len(inspect.signature(value).parameters) == arity
    return np.ndim(value) == 1 if declared is Array else isinstance(value, declared)


def tuned(policy: Any, horizon: int) -> Any:
    """Gives the horizon to a policy that cannot do without one."""
    return policy.with_horizon(horizon) if getattr(policy, "needs_horizon", False) else policy


def for_jit(policy_or_env: Any) -> Any:
    """Returns a pytree of JAX arrays, from which `Opaque.unwrap` gives the original back."""
    return jax.tree.map(jnp.asarray, Opaque.wrap(policy_or_env))


def hold_no_nan(*policies_or_envs: Any) -> Array:
    """Returns whether no parameter is NaN, as a bad traced one is."""
    nans = [jnp.isnan(x).any() for x in jax.tree.leaves(Opaque.wrap(policies_or_envs))]
    return ~jnp.array(nans, bool).any()


def check_advice(policy: Any, advice: Any, num_arms: int) -> None:
    """Raises if the policy cannot use the advice."""
    if has(policy, "check_advice"):
        policy.check_advice(advice, num_arms)


def advice_shapes(env: Any, num_runs: int) -> Any:
    """Returns the shapes and dtypes of an environment's advice to some runs, or None."""
    if not has(env, "advise"):
        return None
    bits = jax.ShapeDtypeStruct((env.num_words(env.num_arms), num_runs), jnp.uint32)
    return jax.eval_shape(lambda bits: env.advise(Round(jnp.int32(1), bits)), bits)


def init(policy: Any, bits: Array, advice: Any) -> Any:
    """Returns the first state, which may depend on the shape of the advice."""
    if advice is None or not has(policy, "init_with_advice"):
        return policy.init(bits)

    def blank(x: Any) -> Array:
        return jnp.zeros(x.shape[: x.ndim - bits.ndim + 1] + bits.shape[1:], jnp.result_type(x))

    return policy.init_with_advice(bits, jax.tree.map(blank, advice))


def act(policy: Any, state: Any, round: Round, num_arms: int) -> Choice:
    """Returns the policy's choice, after it has accepted the advice."""
    check_advice(policy, round.advice, num_arms)
    choice = without_repeats(round.t, lambda: policy.act(state, round))
    if not isinstance(choice, Choice):
        raise ValueError(f"policy.act must return a Choice, not a {type(choice).__name__}")
    return choice


def update(policy: Any, state: Any, round: Round, choice: Choice, loss: Array) -> Any:
    """Returns the next state, having converted the loss unless the policy takes it as it is."""
    integers = jnp.issubdtype(loss.dtype, jnp.integer) and getattr(policy, "takes_integers", False)
    loss = loss if integers else loss.astype(jnp.float32)
    return without_repeats(round.t, lambda: policy.update(state, round, choice, loss))


def require_same_shapes(state: Any, updated: Any) -> None:
    """Raises unless `update` has kept the structure and shapes of a state, as a loop needs."""
    with contract("policy.update must return a state with the structure and shapes of the last"):
        chex.assert_trees_all_equal_shapes(*jax.eval_shape(lambda *x: x, state, updated))


def propensity(policy: Any, state: Any, round: Round, choice: Choice) -> Array | None:
    """Returns the chance that a choice had, given the state, or None if that is unknown."""
    if choice.probability is not None:
        return choice.probability
    if has(policy, "propensity"):
        return policy.propensity(state, round, choice)
    return None if len(round.bits) else jnp.ones(jnp.shape(choice.arm), jnp.float32)
