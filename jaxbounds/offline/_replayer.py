"""The compiled loop that shows a policy the rows of a log."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs.pytrees import Opaque, pytree_dataclass, static_field
from jaxbounds._numerics.floats import Numeric
from jaxbounds._runtime.fusion import once
from jaxbounds._runtime.threefry import Words
from jaxbounds.online import Round, _members, _streams


class Rows(NamedTuple):
    """The logged actions, the loss that a policy is told on a hit and a miss, and the contexts."""

    actions: Numeric
    hit: Numeric
    miss: Numeric
    contexts: Any


@pytree_dataclass
class Replayer:
    """A policy's runs, part of the way through a log.

    Attributes:
        policy: With any parts that are not arrays made opaque.
        state: Its state, with the runs on the last axis.
        clocks: The round that each run is in, which under rejection falls behind the row.
        key: That of each run's stream.
        num_arms: The number of arms.
        rejects: Whether a miss is dropped.
    """

    policy: Any
    state: Any
    clocks: Array
    key: Words
    num_arms: int = static_field()
    rejects: bool = static_field()

    @classmethod
    def start(
        cls,
        key: Array,
        policy: Any,
        num_arms: int,
        num_runs: int,
        rejects: bool,
        contexts: Any = None,
    ) -> "Replayer":
        """Returns the runs before the first row."""
        stream = _streams.stream_key(_streams.root(key), jnp.arange(num_runs), _streams.REPLAY)
        advice = jax.tree.map(lambda x: x[0][..., None], contexts)
        state = _members.init(policy, _streams.words(stream, jnp.int32(0), num_arms), advice)
        clocks = jnp.ones(num_runs, jnp.int32)
        return cls(_members.for_jit(policy), state, clocks, stream, num_arms, rejects)

    @jax.jit
    def play(self, rows: Rows, first: Array, count: Array) -> tuple["Replayer", Array]:
        """Plays `count` rows, numbered from `first`. Returns the arms `[rows, runs]`."""
        num_words = Opaque.unwrap(self.policy).num_words(self.num_arms)

        def play_row(i: Array, carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            state, clocks, arms = carry
            row, t = jax.tree.map(lambda x: x[i], rows), (first + i + 1).astype(jnp.int32)
            bits = _streams.words(self.key, t, num_words)
            if self.rejects:
                step = jax.vmap(self._unless_missed, (-1, -1, -1, None), -1)
                state, arm = step(state, clocks, bits, row)
                clocks += (arm == row.actions).astype(jnp.int32)
            else:
                advice = jax.tree.map(lambda x: x[..., None], row.contexts)
                state, arm = self._step(state, Round(t, bits, advice), row)
            return state, clocks, arms.at[i].set(arm)

        arms = jnp.zeros((len(rows.actions), len(self.clocks)), jnp.int32)
        state, clocks, arms = lax.fori_loop(0, count, play_row, (self.state, self.clocks, arms))
        return dataclasses.replace(self, state=state, clocks=clocks), arms

    def _step(self, state: Any, round: Round, row: Rows) -> tuple[Any, Array]:
        policy = Opaque.unwrap(self.policy)
        choice = once(round.t, lambda: _members.act(policy, state, round, self.num_arms))
        arm = jnp.broadcast_to(choice.arm, round.bits.shape[1:]).astype(jnp.int32)
        loss = jnp.where(arm == row.actions, row.hit, row.miss)
        updated = _members.update(policy, state, round, choice._replace(arm=arm), loss)
        _members.require_same_shapes(state, updated)
        return updated, arm

    def _unless_missed(self, state: Any, t: Array, bits: Array, row: Rows) -> tuple[Any, Array]:
        updated, arm = self._step(state, Round(t, bits, row.contexts), row)
        return jax.tree.map(lambda *pair: jnp.where(arm == row.actions, *pair), updated, state), arm
