"""What the simulator asks of policies and environments.

Both are batch-native: runs lie along the trailing axes `*batch`, and an empty batch is one run.
Neither draws random numbers. They say how many 32-bit words they need, and are handed them.
"""

from typing import Any, Literal, NamedTuple, Protocol

from jax import Array

from jaxbounds.online import _streams

Feedback = Literal["bandit", "full", "decoupled"]


class Round(NamedTuple):
    """What is known before a choice is made.

    Attributes:
        t: The round, counted from 1: an int32 scalar.
        bits: The receiver's own random words: uint32, `[words, *batch]`.
        advice: What the environment's `advise` returned, if it has that method: a context, or
            the advice of experts, `[..., *batch]`.
    """

    t: Array
    bits: Array
    advice: Any = None

    @property
    def uniforms(self) -> Array:
        """The words as float32 values that are uniform on [0, 1), `[words, *batch]`."""
        return _streams.uniform(self.bits)


class Choice(NamedTuple):
    """A policy's move.

    Attributes:
        arm: Integers from 0, `[*batch]`.
        probability: The chance that the arm had of being chosen, if the policy knows it.
    """

    arm: Array
    probability: Array | None = None


class Policy(Protocol):
    """A way to choose arms. Make it a pytree, so that its parameters can be vmapped.

    It may also have any member of `PolicyOptions`.
    """

    @property
    def feedback(self) -> Feedback:
        """What `update` takes: the played arm's loss, all `[arms, *batch]`, or an observed one."""

    def num_words(self, num_arms: int) -> int:
        """Returns how many random words it needs in each round."""

    def init(self, bits: Array) -> Any:
        """Returns the first state, given one random word for each arm: `[arms, *batch]`."""

    def act(self, state: Any, round: Round) -> Choice:
        """Chooses an arm in each run."""

    def update(self, state: Any, round: Round, choice: Choice, loss: Array) -> Any:
        """Returns the next state, given float32 losses in [0, 1]."""


class PolicyOptions(Protocol):
    """The members that a policy may leave out, or set to None. A misspelt one is an error.

    Attributes:
        needs_horizon: Whether `simulate` and `replay` must call `with_horizon`.
        takes_integers: Whether losses that are given as integers reach `update` unconverted.
            Knowing that each is 0 or 1 can save work.
        takes_any_scale: Whether it can learn from losses outside [0, 1].
        weights_losses: Whether `replay` weights its losses rather than its rewards.
    """

    needs_horizon: bool
    takes_integers: bool
    takes_any_scale: bool
    weights_losses: bool

    def init_with_advice(self, bits: Array, advice: Any) -> Any:
        """Replaces `init` where there is advice. It gets zeros of that shape, `[..., *batch]`."""

    def observe(self, state: Any, round: Round) -> Array:
        """Returns the arm whose loss a policy with decoupled feedback wants, `[*batch]`."""

    def propensity(self, state: Any, round: Round, choice: Choice) -> Array:
        """Returns the choice's probability, if that is too costly for `act`. Only a log asks."""

    def with_horizon(self, horizon: int | Array) -> Policy:
        """Returns a copy that is tuned for this many rounds. `Doubling` calls it too."""

    def check_advice(self, advice: Any, num_arms: int) -> None:
        """Raises if the policy cannot use the advice."""


class Environment(Protocol):
    """A source of losses in [0, 1] that does not react to the policy.

    It may also have any member of `EnvironmentOptions`.
    """

    @property
    def num_arms(self) -> int:
        """The number of arms."""

    def num_words(self, num_arms: int) -> int:
        """Returns how many random words it needs to draw this many arms: all, or 1 for `pull`."""

    def draw(self, round: Round) -> Array:
        """Returns the loss of every arm, `[arms, *batch]`. Batch axes may have length 1."""


class EnvironmentOptions(Protocol):
    """The members that an environment may leave out, or set to None. A misspelt one is an error.

    Attributes:
        gaps: How far each arm's expected loss is above the least, `[arms]`, for pseudo-regret.
        has_own_scale: Whether its losses may be any finite numbers.
        num_experts: How many rows `expert_losses` returns.
        num_rounds: The longest horizon that it can serve.
    """

    gaps: Array
    has_own_scale: bool
    num_experts: int
    num_rounds: int

    def gaps_at(self, t: Array) -> Array:
        """Returns the gaps in round t, if the expected losses change."""

    def gaps_given(self, round: Round) -> Array:
        """Returns the gaps in the context that is the round's advice, `[arms, *batch]`."""

    def pull(self, round: Round, arm: Array) -> Array:
        """Returns one arm's loss, `[*batch]`. Then `draw` is needed only for full feedback."""

    def advise(self, round: Round) -> Any:
        """Returns a context or other advice for the policy, from the same bits as `draw`."""

    def expert_losses(self, round: Round, losses: Array) -> Array:
        """Returns the losses that regret is against, in place of the arms', `[experts, *batch]`."""
