"""Thompson sampling."""

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.pytrees import pytree_dataclass
from jaxbounds.online import _beta, _streams
from jaxbounds.online._policies.base import as_float
from jaxbounds.online._policies.index import CountingPolicy, IndexState
from jaxbounds.online._protocols import Choice, Round


@pytree_dataclass
class Thompson(CountingPolicy):
    """Plays the largest of draws from Beta(1 + successes, 1 + failures) (Thompson 1933).

    A reward r inside (0, 1) counts as a success with probability r. The draws are exact, up to
    float32. A logged propensity is an integral, computed to about 10⁻⁵ at a cost of order K².
    """

    def num_words(self, num_arms: int) -> int:
        """Returns 3: a key for the draws, and a coin to round the reward."""
        return 3

    def act(self, state: IndexState, round: Round) -> Choice:
        """Draws an arm in each run."""
        return Choice(_beta.largest(round, *_shapes(state), state.arms))

    def propensity(self, state: IndexState, round: Round, choice: Choice) -> Array:
        """Returns the chance that the chosen arm's draw was the largest."""
        return _beta.chance_of_largest(jnp.stack(_shapes(state)), state.arms == choice.arm)

    def update(self, state: IndexState, round: Round, choice: Choice, loss: Array) -> IndexState:
        """Counts a success or a failure."""
        loss = self._read_loss(choice, loss)
        if not jnp.issubdtype(loss.dtype, jnp.integer):
            loss = (_streams.uniform(round.bits[2]) < loss).astype(jnp.int32)
        return super().update(state, round, choice, loss)


def _shapes(state: IndexState) -> tuple[Array, Array]:
    failures = state.losses.whole
    return 1 + as_float(state.counts - failures), 1 + as_float(failures)
