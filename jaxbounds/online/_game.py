"""One round between a policy and an environment, for a batch of runs, and its bookkeeping."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.contracts import contract
from jaxbounds._inputs.domains import FINITE, PROBABILITY
from jaxbounds._numerics.floats import default_float
from jaxbounds._runtime.fusion import once
from jaxbounds._runtime.threefry import Words
from jaxbounds.online import _arms, _members, _streams, _tally
from jaxbounds.online._protocols import Round
from jaxbounds.online._results import RunLog
from jaxbounds.online._rules import Rules
from jaxbounds.online._tally import Tally

Read = Callable[[Array], Array]


class Play(NamedTuple):
    """What changes in every round, with the runs on the last axis. What is not kept is None."""

    policy_state: Any
    counts: Array
    gap_sum: Tally | None
    own_loss: Tally | None
    rival_losses: Tally | None
    losses_valid: Array
    log: RunLog | None
    contexts: Any = None


@dataclasses.dataclass(frozen=True)
class Game:
    """A policy and an environment, with the rules that they play by."""

    policy: Any
    env: Any
    rules: Rules

    def num_words(self) -> tuple[int, int]:
        """Returns how many random words the environment and the policy need in a round."""
        num_arms = self.env.num_arms
        drawn = num_arms if self.rules.hindsight else 1
        return self.env.num_words(drawn), self.policy.num_words(num_arms)

    def start(self, policy_key: Words) -> Play:
        """Returns the state before the first round."""
        env, hindsight, size = self.env, self.rules.hindsight, len(policy_key[0])
        contextual, own_scale = _members.has(env, "gaps_given"), _members.has_own_scale(env)
        num_rivals = 1 if contextual else env.num_arms
        num_rivals = env.num_experts if _members.has(env, "expert_losses") else num_rivals
        kinds = jnp.int32, jnp.float32, jnp.float32
        columns = (jnp.zeros((self.rules.log_length, size), kind) for kind in kinds)
        wanted = _members.has(self.policy, "init_with_advice") or contextual
        advice = _members.advice_shapes(env, size) if wanted else None
        bits = _streams.words(policy_key, jnp.int32(0), env.num_arms)
        state = _members.init(self.policy, bits, advice)
        zeros = functools.partial(Tally.zeros, any_scale=own_scale)

        def blank_log(x: Array) -> Array:
            return jnp.zeros((self.rules.log_length, *x.shape[:-1], size), x.dtype)

        return Play(
            policy_state=_tally.for_any_scale(state) if own_scale else state,
            counts=jnp.zeros((env.num_arms, size), jnp.int32),
            gap_sum=zeros((size,)) if contextual or _members.has(env, "gaps_at") else None,
            own_loss=zeros((size,)) if hindsight else None,
            rival_losses=zeros((num_rivals, size)) if hindsight else None,
            losses_valid=jnp.ones(size, bool),
            log=RunLog(*columns) if self.rules.log_length else None,
            contexts=jax.tree.map(
                blank_log, advice if contextual and self.rules.log_length else None
            ),
        )

    def play_round(self, play: Play, t: Array, env_words: Read, policy_words: Read) -> Play:
        """Returns the state after round t."""
        policy, env, state, shape = self.policy, self.env, play.policy_state, play.counts.shape

        def ask(method: Callable[..., Array], *arguments: Array | None) -> Array:
            return once(t, lambda: method(Round(t, env_words(t), advice), *arguments))

        def loss_of(arm: Array) -> Array:
            if drawn is None:
                return _fitted("env.pull", ask(env.pull, arm), arm.shape)
            pick = functools.partial(_arms.pick, drawn, arm)
            return pick() if policy.feedback == "full" else once(t, pick)

        advice, contextual = None, _members.has(env, "gaps_given")
        if _members.has(env, "advise"):
            advice = ask(env.advise) if contextual else env.advise(Round(t, env_words(t)))
        round = Round(t, policy_words(t), advice)
        choice = once(t, lambda: _members.act(policy, state, round, shape[0]))
        arm = _fitted("policy.act", choice.arm, shape[1:])
        choice = choice._replace(arm=arm)

        drawn = _fitted("env.draw", ask(env.draw), shape) if self.rules.hindsight else None
        loss = feedback = loss_of(arm)
        if drawn is not None and policy.feedback == "full":
            feedback = drawn
        elif policy.feedback == "decoupled":
            observed = _fitted("policy.observe", policy.observe(state, round), shape[1:])
            feedback = loss_of(observed)

        gaps, rivals = None, drawn
        if contextual:
            gaps = _fitted("env.gaps_given", ask(env.gaps_given), shape)
        elif play.gap_sum is not None:
            gaps = self._gaps(env.gaps_at(t))
        if drawn is not None and _members.has(env, "expert_losses"):
            rivals = ask(env.expert_losses, drawn)
        elif drawn is not None and contextual:
            rivals = jnp.take_along_axis(drawn, jnp.argmin(jnp.asarray(gaps), 0, keepdims=True), 0)
        play = _scored(play, arm, loss, gaps, rivals)
        if self.rules.check_losses:
            seen = jnp.stack([loss, feedback]) if drawn is None else drawn
            valid = (FINITE if _members.has_own_scale(env) else PROBABILITY).holds(seen).all(0)
            play = play._replace(losses_valid=play.losses_valid & valid)
        if play.log is not None:
            chance = _members.propensity(policy, state, round, choice)
            row: Any = arm, 1 - loss, jnp.nan if chance is None else chance
            log, contexts = jax.tree.map(
                lambda x, new: x.at[t - 1].set(jnp.asarray(new, x.dtype)),
                (play.log, play.contexts),
                (RunLog(*row), advice if contextual else None),
            )
            play = play._replace(log=log, contexts=contexts)
        updated = _members.update(policy, state, round, choice, feedback)
        _members.require_same_shapes(state, updated)
        return play._replace(policy_state=updated)

    def regrets(self, play: Play) -> tuple[Array | None, Array | None]:
        """Returns the pseudo-regret and the regret so far, where they are kept."""
        dtype, pseudo_regret, regret = default_float(), None, None
        if play.gap_sum is not None:
            pseudo_regret = play.gap_sum.value(dtype)
        elif _members.has(self.env, "gaps"):
            gaps = self._gaps(jnp.asarray(self.env.gaps, dtype))[:, None]
            pseudo_regret = _arms.fold(jnp.add, gaps * play.counts.astype(dtype))
        if play.own_loss is not None and play.rival_losses is not None:
            regret = play.own_loss.minus(play.rival_losses).value(dtype).max(0)
        return pseudo_regret, regret

    def _gaps(self, gaps: Array) -> Array:
        with contract("env must give a gap for each arm"):
            chex.assert_axis_dimension(gaps, 0, self.env.num_arms)
        return gaps


def _scored(play: Play, arm: Array, loss: Array, gaps: Array | None, rivals: Array | None) -> Play:
    """Adds a round to the counts, and to whichever regrets are kept."""
    counts = _arms.update_row(
        lambda x, played: x + played.astype(jnp.int32), play.counts, arm, len(play.counts)
    )
    play = play._replace(counts=counts)
    if play.gap_sum is not None and gaps is not None:
        play = play._replace(gap_sum=play.gap_sum.add(_arms.pick(gaps, arm)))
    if rivals is None or play.own_loss is None or play.rival_losses is None:
        return play
    return play._replace(
        own_loss=play.own_loss.add(loss), rival_losses=play.rival_losses.add(rivals)
    )


def _fitted(source: str, x: Array, shape: tuple[int, ...]) -> Array:
    """Broadcasts what a method returned over the runs, and raises if it lacks an arm."""
    if jnp.shape(x) not in (shape, (*shape[:-1], 1)) and (jnp.shape(x) or len(shape) > 1):
        axes = "arms, runs" if len(shape) > 1 else "runs"
        raise ValueError(f"{source} must give shape [{axes}] = {shape}, but gives {jnp.shape(x)}")
    return jnp.broadcast_to(x, shape)
