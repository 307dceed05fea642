"""Policies that seek the best arm, and say when they have found it."""

import math
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs.pytrees import pytree_dataclass, static_field
from jaxbounds._runtime.fusion import once
from jaxbounds.online import _arms, _beta, _normal, _streams
from jaxbounds.online._policies import kl_index
from jaxbounds.online._policies.base import BanditPolicy, as_float
from jaxbounds.online._policies.index import IndexState
from jaxbounds.online._protocols import Choice, Round

Sampling = Literal["lucb", "top_two", "elimination", "uniform"]
# Float32 moves a level, and an end of an interval, by far less than these shares of their sizes.
_LEVEL_MARGIN, _END_MARGIN = 1e-4, 2e-6


class Identified(NamedTuple):
    """What `identify` found in each run.

    Attributes:
        arm: The answer, `[runs]`. Unless the run stopped, it is a guess with no guarantee.
        num_samples: How many outcomes it took, `[runs]`.
        stopped: Whether the stopping rule was met, or the budget spent, `[runs]`.
        counts: How many outcomes came from each arm, `[runs, arms]`.
    """

    arm: Array
    num_samples: Array
    stopped: Array
    counts: Array


class _Seeker(BanditPolicy):
    takes_integers = takes_any_scale = True

    def num_words(self, num_arms: int) -> int:
        return 0


class Race(NamedTuple):
    """The samples so far, each row's interval for its mean reward, and whether the race is over."""

    samples: IndexState
    lower: Array
    upper: Array
    stopped: Array


@pytree_dataclass
class FixedConfidence(_Seeker):
    """Samples until the highest lower end is within ε of every other upper end.

    Each arm has a confidence sequence at δ/K, so the answer is ε-best whatever the sampling rule.

    Attributes:
        log_inverse_delta: ln(1/δ).
        epsilon: ε.
        sigma: For sub-Gaussian outcomes, the σ of each arm. None for outcomes in [0, 1].
        sampling: How the next arm is chosen.
    """

    log_inverse_delta: Array
    epsilon: Array
    sigma: Array | None
    sampling: Sampling = static_field()

    def num_words(self, num_arms: int) -> int:
        """Returns 3 for top-two sampling: a key for the draws, and a coin."""
        return 3 if self.sampling == "top_two" else 0

    def init(self, bits: Array) -> Race:
        """Shuffles the arms of each run."""
        upper = jnp.full(bits.shape, jnp.inf, jnp.float32)
        stopped = jnp.full(bits.shape[1:], len(bits) == 1)
        return Race(IndexState.shuffled(bits), -upper, upper, stopped)

    def act(self, race: Race, round: Round) -> Choice:
        """Chooses the arm to sample in each run."""
        samples = race.samples
        if self.sampling == "uniform":
            return Choice(samples.in_rotation(round.t))
        if self.sampling == "elimination":
            is_leader = samples.arms == _arms.best(race.lower, samples.arms)
            survives = is_leader | (race.upper > _highest(race.lower) + self.epsilon)
            return Choice(_least_played(samples, survives))
        if self.sampling == "lucb":
            leader, leads = samples.best(samples.means()), round.t % 2 == 1
        else:
            leader, leads = self._drawn_best(samples, round), _streams.uniform(round.bits[2]) < 0.5
        rival = _arms.best(jnp.where(samples.arms == leader, -jnp.inf, race.upper), samples.arms)
        return Choice(jnp.where(leads, leader, rival))

    def update(self, race: Race, round: Round, choice: Choice, loss: Array) -> Race:
        """Narrows the sampled arm's interval, in the runs that have not stopped."""
        sampled = (race.samples.arms == choice.arm) & ~race.stopped
        samples = race.samples.add(loss, where=sampled)
        columns = samples.rewards(), samples.losses.value(), as_float(samples.counts)
        rewards, losses, n = once(
            round.t, lambda: [_arms.fold(jnp.add, jnp.where(sampled, x, 0)) for x in columns]
        )
        low, high = once(
            round.t, lambda: self._interval(rewards, losses, n, choice.arm, len(sampled))
        )
        # An old end that the new interval refutes is dropped, or the run might never stop.
        lower = jnp.where(sampled & ((race.lower < low) | (race.lower > high)), low, race.lower)
        upper = jnp.where(sampled & ((race.upper > high) | (race.upper < low)), high, race.upper)
        others = jnp.where(samples.arms == _arms.best(lower, samples.arms), -jnp.inf, upper)
        separated = _highest(others) - _highest(lower) <= self.epsilon
        return Race(samples, lower, upper, race.stopped | separated)

    def findings(self, race: Race) -> Identified:
        """Returns the answer of each run, with the runs on the last axis."""
        samples = race.samples
        arm = jnp.where(
            race.stopped, _arms.best(race.lower, samples.arms), samples.best(samples.means())
        )
        return _findings(samples, arm, race.stopped)

    def _interval(
        self, rewards: Array, losses: Array, n: Array, arm: Array, num_arms: int
    ) -> tuple[Array, Array]:
        """Returns an interval for the mean reward that holds for all n at once (Robbins 1970)."""
        level = (self.log_inverse_delta + math.log(num_arms)) * (1 + _LEVEL_MARGIN)
        if self.sigma is None:  # as in `kl_sequence`
            level += jnp.log(math.pi * (n + 1 / 4 + 1 / (32 * n + 8))) * (0.5 + _LEVEL_MARGIN)
            low = 1 / (1 + kl_index.upper_odds(losses, rewards, level))
            high = 1 / (1 + 1 / kl_index.upper_odds(rewards, losses, level))
            return low * (1 - _END_MARGIN), high * (1 + _END_MARGIN)
        mean, sigma = rewards / n, _arms.pick(self.sigma, arm)
        radius = sigma * jnp.sqrt((n + 1) * (jnp.log(n + 1) + 2 * level)) / n
        radius += _END_MARGIN * (1 + abs(mean) + radius)
        return mean - radius, mean + radius

    def _drawn_best(self, samples: IndexState, round: Round) -> Array:
        """Returns the arm that Thompson sampling would play."""
        if self.sigma is None:
            shapes = 1 + samples.rewards(), 1 + samples.losses.value()
            return _beta.largest(round, *shapes, samples.arms)
        noise = _normal.draw(round.bits, samples.arms.shape[:1], jnp.uint32(0))
        spread = self.sigma[samples.arms] / jnp.sqrt(as_float(samples.counts))
        return samples.best(samples.means() + spread * noise)


class Tournament(NamedTuple):
    """The samples so far, and which of their rows have not been dropped."""

    samples: IndexState
    survives: Array


@pytree_dataclass
class SequentialHalving(_Seeker):
    """Drops the worse half of the arms after each phase (Karnin, Koren & Somekh 2013).

    Attributes:
        ends: The last round of each phase.
    """

    ends: Array

    def init(self, bits: Array) -> Tournament:
        """Shuffles the arms of each run."""
        return Tournament(IndexState.shuffled(bits), jnp.ones(bits.shape, bool))

    def act(self, state: Tournament, round: Round) -> Choice:
        """Samples the survivors in turn."""
        return Choice(_least_played(*state))

    def update(self, state: Tournament, round: Round, choice: Choice, loss: Array) -> Tournament:
        """Counts the sample, and at the end of a phase keeps the arms of highest mean."""
        samples = state.samples.add(loss, where=state.samples.arms == choice.arm)

        def halve() -> Array:
            order = jnp.argsort(jnp.where(state.survives, -samples.means(), jnp.inf), axis=0)
            return 2 * jnp.argsort(order, axis=0) < state.survives.sum(0)

        survives = lax.cond((self.ends == round.t).any(), halve, lambda: state.survives)
        return Tournament(samples, survives)

    def findings(self, state: Tournament) -> Identified:
        """Returns the answer of each run, with the runs on the last axis."""
        spent = state.samples.counts.sum(0) == self.ends[-1]
        return _findings(state.samples, _least_played(*state), spent)


def _highest(values: Array) -> Array:
    return _arms.fold(jnp.maximum, values)


def _least_played(samples: IndexState, among: Array) -> Array:
    return _arms.best(jnp.where(among, -samples.counts, jnp.iinfo(jnp.int32).min), samples.arms)


def _findings(samples: IndexState, arm: Array, stopped: Array) -> Identified:
    counts = jnp.take_along_axis(samples.counts, jnp.argsort(samples.arms, axis=0), 0)
    return Identified(arm, counts.sum(0, dtype=jnp.int32), stopped, counts)
