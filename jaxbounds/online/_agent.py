"""One run of a policy, driven from the user's own loop."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import Axes, require_same_order
from jaxbounds._inputs.domains import MODERATE, PROBABILITY, PROPENSITY, Domain
from jaxbounds._inputs.feature_names import (
    FeatureNames,
    align_tree_features,
    get_tree_feature_names,
)
from jaxbounds._inputs.pytrees import (
    Opaque,
    assemble,
    map_arrays,
    pytree_dataclass,
    set_fields,
    static_field,
)
from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._numerics.floats import HostArray, Numeric
from jaxbounds._storage import archives
from jaxbounds.online import _members, _streams, _tally
from jaxbounds.online._protocols import Choice, Policy, Round

_FORMAT = archives.Format("jaxbounds.agent", 3)


class Decision(NamedTuple):
    """A choice that `Agent.serve` made. Keep it, or all four fields, until its reward comes.

    Attributes:
        t: The round in which it was made, which identifies it.
        arm: From 0.
        probability: The chance that the arm had of being chosen, if the policy knows it.
        advice: The context, or other advice, that it was made on.
    """

    t: int
    arm: int
    probability: float | None = None
    advice: Any = None


@pytree_dataclass
class Agent:
    """A policy with its state, its clock and its random words, for use one round at a time.

    It never changes: `update` returns the next agent. Given the same losses, it plays as the first
    run of `simulate` does with the same key. It works under jit and in `lax.scan`. Where rewards
    come late, `serve` takes the place of `act`.

    Args:
        key: A JAX random key.
        policy: Any `Policy`.
        num_arms: The number of arms.
        advice: An example of a context. A policy otherwise takes its dimension from the first one,
            but `lax.scan` needs it from the start.

    Attributes:
        state: The policy's own state.
        t: The round about to be played, from 1.
        num_arms: The number of arms.

    Example:
        >>> agent = jb.online.Agent(jax.random.key(0), jb.online.UCB1(), num_arms=3)
        >>> for _ in range(100):
        ...     choice = agent.act()
        ...     agent = agent.update(choice, reward=choice.arm == 2)
        >>> print(agent.t, agent.act().arm)
        101 2
    """

    state: Any
    t: Array
    num_arms: int = static_field()
    _policy: Any
    _key: Array
    _blank_advice: Any  # zeros like the advice that the state has taken its shape from, or None
    _pending: Any  # the rounds of the decisions that await their rewards, in order, or None
    _feature_names: tuple[FeatureNames, ...] = static_field()  # of the first advice that had any

    def __init__(self, key: Array, policy: Policy, *, num_arms: int, advice: Any = None) -> None:
        checks.check_key(key)
        _members.check_policy(policy)
        if getattr(policy, "needs_horizon", False):
            raise ValueError(f"{type(policy).__name__} needs horizon= outside a simulation")
        num_arms = checks.whole_number("num_arms", num_arms, 1)
        stream = _streams.stream_key(_streams.root(key), jnp.zeros(1), _streams.POLICY)
        fields = {"num_arms": num_arms, "_policy": _members.for_jit(policy)}
        set_fields(self, **fields, _key=jnp.stack(stream), t=jnp.int32(1))
        set_fields(self, _blank_advice=None, _pending=None)
        set_fields(self, _feature_names=get_tree_feature_names(advice, is_row=True))
        set_fields(self, state=policy.init(self._words(jnp.int32(0), num_arms)))
        if advice is not None:
            set_fields(self, **vars(self._shaped_for(self._read_advice(advice))))

    @property
    def policy(self) -> Policy:
        """The policy."""
        return Opaque.unwrap(self._policy)

    @property
    def pending(self) -> HostArray:
        """The round `t` of each served decision whose reward has not been reported."""
        return np.array(() if self._pending is None else self._pending, np.int32)

    def act(self, advice: Any = None) -> Choice:
        """Returns this round's arm, with its probability if the policy knows it.

        The advice is the context, for a policy that takes one. A pandas object's features are
        matched by name to those of the first one that the agent was built with, served or learnt
        from. Calling it again before `update` gives the same choice.
        """
        return self._with(_pending=None)._act(self._read_advice(advice))

    def serve(self, advice: Any = None) -> tuple["Agent", Decision]:
        """Returns the agent for the next round, and a decision whose reward may come at any time.

        The policy acts on the rewards that `update` has been given so far, in any order. It cannot
        be called under jit.

        Example:
            >>> agent = jb.online.Agent(jax.random.key(0), jb.online.LinUCB(), num_arms=3)
            >>> agent, first = agent.serve([1.0, 0.0])
            >>> agent, second = agent.serve([0.0, 1.0])
            >>> print(agent.update(second, reward=1).pending)
            [1]
        """
        if is_transformed(self, advice):
            raise ValueError("serve cannot run under jit, vmap or scan: use act, or Delayed")
        if self.policy.feedback == "decoupled":
            raise ValueError("serve needs bandit or full feedback, but the policy's is decoupled")
        names = self._select_feature_names(advice)
        t, advice = self._check_round(), self._read_advice(advice)
        arm, chance = jax.device_get(self._with(_pending=None)._act(advice))
        if not 0 <= arm < self.num_arms:
            raise ValueError(f"policy must choose arms from 0 to {self.num_arms - 1}, not {arm}")
        decision = Decision(t, int(arm), None if chance is None else float(chance), advice)
        pending = np.append(self.pending, np.int32(t))
        return self._with(t=jnp.int32(t + 1), _pending=pending, _feature_names=names), decision

    def observe(self) -> Array:
        """Returns the arm whose outcome a policy with decoupled feedback wants in this round."""
        if self.policy.feedback != "decoupled":
            raise ValueError(f"only decoupled feedback has observe, not {self.policy.feedback!r}")
        return self._observe()

    def update(
        self,
        choice: Choice | Decision,
        *,
        reward: Numeric | None = None,
        loss: Numeric | None = None,
        advice: Any = None,
    ) -> "Agent":
        """Returns the agent that has learnt from a reward, and after `act` is a round further on.

        Args:
            choice: What `act` returned, or a decision from `serve`, which it takes only once.
            reward: That of the played or observed arm, or `[arms]` for full feedback. It lies in
                [0, 1], except for the Gaussian, linear, discounted and sliding-window policies.
            loss: 1 less the reward, instead.
            advice: What `act` was given.
        """
        if (reward is None) == (loss is None):
            raise ValueError("give exactly one of reward= and loss=")
        pending, made_in = self._pending, None
        if isinstance(choice, Decision):
            pending, made_in = self._pending_without(choice.t), np.int32(choice.t)
            advice = choice.advice if advice is None else advice
            choice = Choice._make((choice.arm, choice.probability))
        if not isinstance(choice, Choice):
            raise ValueError(f"choice must be the Choice that act returned, but is {choice!r}")
        if not checks.is_traced(self.t, choice):
            checks.whole_number("choice.arm", choice.arm, 0, self.num_arms - 1)
            self._check_round()
        if choice.probability is not None:
            checks.check_scalar("choice.probability", choice.probability, PROPENSITY)
        feedback = choice, self._read_loss(reward, loss), self._read_advice(advice)
        num_pending = 0 if self._pending is None else len(self._pending)
        updated = self._with(_pending=None)._update(*feedback, made_in, np.int32(num_pending))
        return updated._with(_pending=pending, _feature_names=self._select_feature_names(advice))

    def save(self, path: archives.PathLike) -> None:
        """Writes a versioned `.npz` file, whole or not at all."""
        about = {"num_arms": self.num_arms, "policy": json.dumps(_describe(self.policy))}
        about |= {"pending": self.pending, "shaped": self._blank_advice is not None}
        about |= {"feature_names": json.dumps(self._feature_names)}
        trees = {"about": about, "advice": self._blank_advice, "run": self._run()}
        archives.save(path, _FORMAT, trees)

    @classmethod
    def load(cls, path: archives.PathLike, policy: Policy, *, advice: Any = None) -> "Agent":
        """Reads an agent that goes on as the saved one would have. The file holds no code.

        So a context that is of a class of your own needs an example again, as `advice`.

        Raises:
            ValueError: If the file is damaged, or was saved with another class of policy or other
                numbers or text in its attributes.
        """
        with Path(path).open("rb") as file:
            read_trees = functools.partial(archives.read, file, path, _FORMAT)
            about = read_trees({"about": None})["about"]
            blank = cls(jax.random.key(0), policy, num_arms=about["num_arms"])
            if (given := json.dumps(_describe(blank.policy))) != about["policy"]:
                raise ValueError(f"{path} was saved with the policy {about['policy']}, not {given}")
            if about.get("shaped"):  # version 1 has neither this nor pending decisions
                like = None if advice is None else blank._read_advice(advice)
                blank = blank._shaped_for(read_trees({"advice": like})["advice"])
            run = read_trees({"run": blank._run()})["run"]
        pending = about["pending"] if len(about.get("pending", ())) else None
        stored_names = json.loads(about.get("feature_names", "[]"))  # since version 3
        blank = blank._with(_feature_names=tuple(x and tuple(x) for x in stored_names))
        return blank._with(state=run["state"], t=run["t"], _key=run["key"], _pending=pending)

    def _run(self) -> dict[str, Any]:
        return {"state": self.state, "t": self.t, "key": self._key}

    def _with(self, **changes: Any) -> "Agent":
        return assemble(type(self), **vars(self) | changes)

    def _select_feature_names(self, advice: Any) -> tuple[FeatureNames, ...]:
        return self._feature_names or get_tree_feature_names(advice, is_row=True)

    def _check_round(self) -> int:
        return checks.whole_number("the round", self.t, 1, 2**31 - 2)

    def _pending_without(self, t: int) -> HostArray | None:
        pending, t = self.pending, checks.whole_number("decision.t", t, 1)
        if not (found := pending == t).any():
            problem = "has been reported already" if t < self.t else "was not served by this agent"
            raise ValueError(f"the decision of round {t} {problem}")
        return None if found.all() else pending[~found]

    def _shaped_for(self, advice: Any) -> "Agent":
        """Starts the policy again, if its state has been waiting for the shape of the advice."""
        waits = self._blank_advice is None and _members.has(self.policy, "init_with_advice")
        if advice is None or not waits:
            return self
        state = _members.init(self.policy, self._words(jnp.int32(0), self.num_arms), advice)
        if _shapes(state) == _shapes(self.state):  # such as a wrapper of a policy with no context
            return self
        return self._with(state=state, _blank_advice=jax.tree.map(jnp.zeros_like, advice))

    def _losses(self) -> Domain:
        """Returns what the policy and its state can learn from."""
        able = getattr(self.policy, "takes_any_scale", False)
        return MODERATE if able and not _tally.has_fixed_point(self.state) else PROBABILITY

    def _read_loss(self, reward: Numeric | None, loss: Numeric | None) -> Array:
        name, given = ("reward", reward) if loss is None else ("loss", loss)
        require_same_order(arms=Axes((range(self.num_arms),)), **{name: given})
        value = checks.as_real(name, given)
        full = self.policy.feedback == "full"
        if value.shape != ((self.num_arms,) if full else ()):
            wanted = f"that of each of the {self.num_arms} arms" if full else "one number"
            raise ValueError(
                f"{name} must be {wanted} for {self.policy.feedback} feedback, "
                f"but has shape {value.shape}"
            )
        checks.check(name, value, self._losses())
        value = value.astype(np.float32)
        return 1 - value if loss is None else value

    def _read_advice(self, advice: Any) -> Any:
        def read(x: Any) -> Array | None:
            mixed = getattr(x, "dtype", None) == np.dtype(object)  # as a row of a data frame can be
            return None if x is None else jnp.asarray(checks.as_real("advice", x) if mixed else x)

        advice = align_tree_features("advice", advice, self._feature_names, is_row=True)
        try:
            advice = map_arrays(read, advice)
        except (TypeError, ValueError) as error:
            raise ValueError(f"advice must hold only numbers, but is {advice!r:.80}") from error
        _members.check_advice(self.policy, advice, self.num_arms)
        return advice

    def _words(self, t: Array, count: int) -> Array:
        return _streams.words((self._key[0], self._key[1]), t, count)[:, 0]

    def _round(self, t: Array, advice: Any) -> Round:
        return Round(t, self._words(t, self.policy.num_words(self.num_arms)), advice)

    @jax.jit
    def _act(self, advice: Any) -> Choice:
        round, state = self._round(self.t, advice), self._shaped_for(advice).state
        choice = _members.act(self.policy, state, round, self.num_arms)
        chance = _members.propensity(self.policy, state, round, choice)
        valid = (self.t > 0) & (choice.arm >= 0) & _members.hold_no_nan(self.policy)
        return Choice(
            jnp.where(valid, choice.arm, -1),
            None if chance is None else checks.nan_unless(valid, chance),
        )

    @jax.jit
    def _observe(self) -> Array:
        return self.policy.observe(self.state, self._round(self.t, None))  # type: ignore[attr-defined]

    @jax.jit
    def _update(
        self, choice: Choice, loss: Array, advice: Any, made_in: Array | None, num_pending: Array
    ) -> "Agent":
        """Learns from the choice of this round, or from one that was `made_in` an earlier one."""
        agent, round = (
            self._shaped_for(advice),
            self._round(self.t if made_in is None else made_in, advice),
        )
        # A policy's updates are numbered as they arrive, so that a window or a period has no gaps.
        round = round._replace(t=self.t - num_pending)
        state = _members.update(self.policy, agent.state, round, choice, loss)
        # An integer state cannot hold NaN, so bad traced input stops the clock at −1 for good.
        valid = agent._losses().holds(loss).all() & (self.t > 0)
        valid &= (choice.arm >= 0) & (choice.arm < self.num_arms)
        if choice.probability is not None:
            valid &= PROPENSITY.holds(choice.probability)
        return agent._with(state=state, t=jnp.where(valid, self.t + (made_in is None), -1))


def _shapes(tree: Any) -> tuple[Any, list[tuple[int, ...]]]:
    return jax.tree.structure(tree), list(map(jnp.shape, jax.tree.leaves(tree)))


def _describe(node: Any) -> Any:
    """Returns a policy's class and parameters, as policies use them, in a form for JSON."""
    if isinstance(node, Array | np.ndarray | np.number | float):
        return np.asarray(node, np.float32).tolist()
    if isinstance(node, int | str):
        return node
    values = getattr(node, "__dict__", {})
    if not dataclasses.is_dataclass(node) and not hasattr(node, "feedback"):
        values = {}  # such as a function or a module
    given = {name: _describe(x) for name, x in sorted(values.items()) if x is not None}
    return {type(node).__name__: given}
