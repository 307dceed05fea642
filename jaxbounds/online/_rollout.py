"""The compiled loop that plays a block of runs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs.checks import is_traced
from jaxbounds._inputs.pytrees import Opaque, pytree_dataclass, static_field
from jaxbounds._inputs.tracing import is_within_transformation
from jaxbounds._runtime import loops
from jaxbounds._runtime.backend import ONE_CORE, Backend
from jaxbounds._runtime.devices import Devices
from jaxbounds._runtime.shardings import sharding_over
from jaxbounds._runtime.threefry import Words
from jaxbounds.online import _members, _streams
from jaxbounds.online._game import Game, Play
from jaxbounds.online._kernel import rounds as kernel
from jaxbounds.online._results import RunLog
from jaxbounds.online._rules import Rules

type Keys = tuple[Words, Words]  # of the environment's stream and the policy's
_UNROLLED = 4  # rounds, on an accelerator
_BETWEEN_LOOKS = 256  # rounds, after which a block looks whether all its runs have stopped


class Block(NamedTuple):
    """Some runs, part of the way to the horizon. The runs lie along the last axis of each array."""

    t: Array
    keys: Keys
    play: Play
    records: tuple[Array | None, Array | None]


class Outcome(NamedTuple):
    """The results of some runs, each a row, and whether each run kept to the rules."""

    pseudo_regret: Array | None
    regret: Array | None
    counts: Array
    log: RunLog | None
    parameters_valid: Array
    arms_valid: Array
    losses_valid: Array
    contexts: Any = None
    findings: Any = None


@pytree_dataclass
class Rollout:
    """A simulation, less the choice of runs.

    Attributes:
        root: The root of the random streams, or one for each environment of a grid, `[envs, 2]`.
        policy: With any parts that are not arrays made opaque.
        env: Likewise.
        rounds: The rounds to record, in increasing order, ending with the horizon.
        rules: What is drawn, checked and kept.
        backend: What the loop is tuned for.
        fused: Whether the rounds are played by the kernel, rather than by XLA's own loop.
        grid: Empty, or how many policies and environments are stacked along the first axis of
            their arrays. Each meets each, and every result starts with these two axes.
    """

    root: Array
    policy: Any
    env: Any
    rounds: Array
    rules: Rules = static_field()
    backend: Backend = static_field()
    grid: tuple[int, ...] = static_field(default=())
    fused: bool = static_field(default=False)

    @functools.partial(jax.jit, static_argnames="size")
    def start(self, first_run: Array, size: int) -> Block:
        """Returns a block of runs before their first round."""
        runs = jnp.arange(size, dtype=jnp.uint32) + jnp.asarray(first_run, jnp.uint32)

        def make_keys(root: Array) -> Keys:
            env_key = _streams.stream_key(root, runs, _streams.ENVIRONMENT)
            return env_key, _streams.stream_key(root, runs, _streams.POLICY)

        keys = (make_keys if self.root.ndim == 1 else jax.vmap(make_keys))(self.root)
        play = self._each(lambda game, _, keys: game.start(keys[1]), None, keys)
        records = jax.tree.map(
            lambda x: jnp.zeros((len(self.rounds), *x.shape), x.dtype),
            self._each(Game.regrets, play),
        )
        return Block(jnp.int32(0), keys, play, records)

    @functools.partial(jax.jit, static_argnames=("size", "devices"))
    def run(self, size: int, devices: Devices) -> Outcome:
        """Plays the first runs from start to finish, sharded over the devices."""
        if not self.fused or len(devices) == 1:
            block = devices.split(self.start(0, size), -1)
            return self.finish(self._advance(block, self.rounds[-1]))
        # XLA cannot divide a kernel between devices, and would have each play every run.
        share, axis = devices.padded(size) // len(devices), len(self.grid)
        layout = sharding_over(devices.members, axis)

        @jax.shard_map(mesh=layout.mesh, in_specs=jax.P(), out_specs=layout.spec, check_vma=False)
        def run_share(own: Rollout) -> Outcome:
            block = own.start(lax.axis_index(layout.mesh.axis_names) * share, share)
            return own.finish(own._advance(block, own.rounds[-1]))

        return jax.tree.map(lambda x: lax.slice_in_dim(x, 0, size, axis=axis), run_share(self))

    def closes_over_tracers(self, block: Block) -> bool:
        """Returns whether a user's object holds traced values that are no pytree leaves."""
        if not is_within_transformation():
            return False
        return is_traced(block, jax.make_jaxpr(_play_until)(self, block, 0).consts)

    def advance(self, block: Block, stop: Array | int) -> Block:
        """Plays on until round `stop`, in the memory of `block`. It cannot be called under jit."""
        return (_advance_on_one_core if self.backend.is_cpu else _advance)(self, block, stop)

    @jax.jit
    def finish(self, block: Block) -> Outcome:
        """Returns the results of a block that has reached the horizon."""
        play = block.play
        pseudo_regret, regret = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), block.records)
        findings = (
            self.first_game().policy.findings(play.policy_state) if self.rules.stops else None
        )
        counts, log, contexts, findings = jax.tree.map(
            lambda x: jnp.moveaxis(x, -1, len(self.grid)),
            (play.counts, play.log, play.contexts, findings),
        )
        return Outcome(
            pseudo_regret,
            regret,
            counts,
            log,
            parameters_valid=self._each(_holds_no_nan, play),
            arms_valid=counts.sum(-1) == block.t,
            losses_valid=play.losses_valid,
            contexts=contexts,
            findings=findings,
        )

    def _advance(self, block: Block, stop: Array) -> Block:
        if self.fused:
            return self._advance_in_kernel(block, jnp.asarray(stop, jnp.int32))
        play_rounds = _play_in_spans if self.backend.is_cpu else _play_in_groups

        def play_until(block: Block, until: Array) -> Play:
            return self._each(
                functools.partial(play_rounds, block.t, until), block.play, block.keys
            )

        if self.rules.stops:
            return self._advance_while_running(block, stop, play_until)

        def play_to_record(carry: tuple[Block, Array]) -> tuple[Block, Array]:
            # A record that `stop` cuts short is overwritten by the next call.
            block, record = carry
            until = jnp.minimum(self.rounds[record], stop)
            play = play_until(block, until)
            values = self._each(Game.regrets, play)
            records = jax.tree.map(lambda x, new: x.at[record].set(new), block.records, values)
            return Block(until, block.keys, play, records), record + 1

        first_record = (self.rounds <= block.t).sum()
        return lax.while_loop(
            lambda carry: carry[0].t < stop, play_to_record, (block, first_record)
        )[0]

    def _advance_while_running(
        self, block: Block, stop: Array, play_until: Callable[[Block, Array], Play]
    ) -> Block:
        """Plays on, and records nothing, until round `stop` or until every run has stopped."""

        def is_running(block: Block) -> Array:
            stopped = self.first_game().policy.findings(block.play.policy_state).stopped
            return (block.t < stop) & ~stopped.all()

        def play_on(block: Block) -> Block:
            until = block.t + jnp.minimum(_BETWEEN_LOOKS, stop - block.t).astype(jnp.int32)
            return block._replace(t=until, play=play_until(block, until))

        return lax.while_loop(is_running, play_on, block)

    def _advance_in_kernel(self, block: Block, stop: Array) -> Block:
        def advance(game: Game, state: Any, keys: Keys) -> Any:
            return kernel.simulate_rounds(game, keys, state, self.rounds, block.t, stop)

        records = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -2), block.records)
        play, records = self._each(advance, (block.play, records), block.keys)
        records = jax.tree.map(lambda x: jnp.moveaxis(x, -2, 0), records)
        return Block(jnp.maximum(block.t, stop), block.keys, play, records)

    def first_game(self) -> Game:
        """Returns the first policy and environment, whose sizes all share."""
        policy, env = jax.tree.map(lambda x: x[0] if self.grid else x, (self.policy, self.env))
        return Game(Opaque.unwrap(policy), Opaque.unwrap(env), self.rules)

    def _each(self, step: Callable[..., Any], play: Any, *keys: Keys) -> Any:
        """Applies `step(game, play, *keys)` to each policy in each environment."""

        def apply(policy: Any, env: Any, play: Any, keys: Any) -> Any:
            return step(Game(Opaque.unwrap(policy), Opaque.unwrap(env), self.rules), play, *keys)

        if self.grid:
            key_axis = None if self.root.ndim == 1 else 0
            over_envs = jax.vmap(apply, (None, 0, 0, key_axis), axis_size=self.grid[1])
            apply = jax.vmap(over_envs, (0, None, 0, None), axis_size=self.grid[0])
        return apply(self.policy, self.env, play, keys)


def _play_in_spans(done: Array, until: Array, game: Game, play: Play, keys: Keys) -> Play:
    """Draws the words of several rounds at once, which halves the generator's work."""
    counts = game.num_words()
    length = 4 if sum(counts) > 4 else 16  # so that a span's words stay in the cache

    def play_span(number: Array, play: Play) -> Play:
        first = number * length
        reads = [_streams.span(key, first, length, n) for key, n in zip(keys, counts, strict=True)]

        def play_round(done: Array, play: Play) -> Play:
            return game.play_round(play, done + 1, *reads)

        last = jnp.minimum(first + (length - 1), until)
        return lax.fori_loop(jnp.maximum(first - 1, done), last, play_round, play)

    return lax.fori_loop((done + 1) // length, until // length + 1, play_span, play)


def _play_in_groups(done: Array, until: Array, game: Game, play: Play, keys: Keys) -> Play:
    """Plays in XLA's loop for an accelerator."""
    reads = [
        functools.partial(_streams.words, key, count=n)
        for key, n in zip(keys, game.num_words(), strict=True)
    ]

    def play_round(done: Array, play: Play) -> Play:
        # Fusing rounds would let their rounding depend on where a chunk happened to end.
        return game.play_round(lax.optimization_barrier(play), done + 1, *reads)

    return loops.in_groups(done, until, play_round, play, _UNROLLED)


_play_until = jax.jit(Rollout._advance)  # traced once, for the test above and for both of these
_advance = jax.jit(_play_until, donate_argnames="block")
# Every core has a block of its own, so splitting an operation between cores would only cost time.
_advance_on_one_core = jax.jit(_play_until, donate_argnames="block", compiler_options=ONE_CORE)


def _holds_no_nan(game: Game, play: Play) -> Array:
    return jnp.full_like(play.losses_valid, _members.hold_no_nan(game.policy, game.env))
