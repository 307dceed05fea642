"""Arms whose losses depend on a context, which the policy is shown as the round's advice."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks, labels
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.domains import MODERATE
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields, static_field
from jaxbounds._numerics.floats import Numeric
from jaxbounds._runtime.fusion import once
from jaxbounds.online import _arms, _normal, _streams
from jaxbounds.online._environments import base
from jaxbounds.online._protocols import Round


@pytree_dataclass
class Classification:
    """A labelled data set as a bandit: the arms are its classes, and the right one earns 1.

    Each round draws a row with replacement, and shows its features. So the pseudo-regret is the
    number of mistakes. The features are shown as given: scale them, and add any intercept.

    Args:
        x: The features, `[rows, features]`.
        y: The labels, of any kind, `[rows]`.

    Attributes:
        classes: The label that each arm stands for, in sorted order.

    Example:
        >>> env = jb.online.Classification([[1, 0], [0, 1]], ["cat", "dog"])
        >>> runs = jb.online.simulate(jax.random.key(0), jb.online.LinUCB(), env, horizon=1000)
        >>> env.classes, bool(runs.pseudo_regret[0, -1] < 5)
        (('cat', 'dog'), True)
    """

    _contexts: Array
    _right_arms: Array
    classes: tuple[Any, ...] = static_field()

    def __init__(self, x: Numeric, y: Any) -> None:
        require_same_order(x=x, y=y)
        contexts = base.read_contexts("x", x, ("rows", "features"))
        if checks.is_traced(y := labels.as_labels("y", y, 1)):
            raise ValueError("y must be concrete, since it sets the number of arms, but is traced")
        if y.shape != contexts.shape[:1]:
            raise ValueError(
                f"y must have a label for each of the {len(contexts):,} rows of x, "
                f"but has shape {y.shape}"
            )
        labels.check_labels("y", y)
        classes, arms = labels.encode(y)
        set_fields(self, _contexts=contexts, _right_arms=jnp.asarray(arms.astype(np.int32)))
        set_fields(self, classes=tuple(classes.tolist()))

    @property
    def num_arms(self) -> int:
        """The number of classes."""
        return len(self.classes)

    def num_words(self, num_arms: int) -> int:
        """Returns 1, for the row."""
        return 1

    def advise(self, round: Round) -> Array:
        """Returns the features of this round's row, `[features, *batch]`."""
        return _draw_rows(self._contexts, round)

    def gaps_given(self, round: Round) -> Array:
        """Returns 0 for the right class, and 1 for the others."""
        return self.draw(round)

    def draw(self, round: Round) -> Array:
        """Returns a loss for every arm."""
        return self.pull(round, _arms.indices(self.num_arms, round.bits.ndim - 1))

    def pull(self, round: Round, arm: Array) -> Array:
        """Returns a loss for the played arm."""
        return (arm != _draw_rows(self._right_arms, round)).astype(jnp.int32)


@pytree_dataclass
class Linear:
    """Arms whose reward is ⟨weights, features⟩ plus normal noise, on its own scale.

    Args:
        weights: Either `[arms, features]`, and each round shows one context `[features]`; or
            `[features]` for all arms, and each round shows `[arms, features]`.
        num_arms: Needed if neither `weights` nor `contexts` has an axis for the arms.
        contexts: `[rows, features]` or `[rows, arms, features]`, of which each round draws a row.
            By default each of the d features is uniform within ±1/√d, so that ‖x‖ ≤ 1.
        sigma: The standard deviation of the noise, for all arms or for each.

    Example:
        >>> env = jb.online.Linear([1, -1, 0.5], num_arms=5, sigma=0.1)
        >>> runs = jb.online.simulate(jax.random.key(0), jb.online.LinUCB(), env, horizon=1000)
        >>> print(runs.pseudo_regret[0, -1] < 5)
        True
    """

    weights: Array
    sigma: Array
    _contexts: Array | None
    num_arms: int = static_field()
    has_own_scale: ClassVar[bool] = True

    def __init__(
        self,
        weights: Numeric,
        *,
        num_arms: int | None = None,
        contexts: Numeric | None = None,
        sigma: Numeric = 1.0,
    ) -> None:
        weights = base.laid_out("weights", weights, MODERATE, ("features",), ("arms", "features"))
        counts = set(weights.shape[:-1])
        if contexts is not None:
            layouts = [("rows", "arms", "features")] + [("rows", "features")] * (weights.ndim - 1)
            contexts = base.read_contexts("contexts", contexts, *layouts)
            if contexts.shape[-1] != weights.shape[-1]:
                raise ValueError(
                    f"contexts must have the {weights.shape[-1]} features of weights, "
                    f"but has shape {contexts.shape}"
                )
            counts |= set(contexts.shape[1:-1])
        if num_arms is not None:
            counts.add(checks.whole_number("num_arms", num_arms, 1))
        if len(counts) != 1:
            found = " and ".join(map(str, sorted(counts))) or "none"
            raise ValueError(
                f"num_arms, weights and contexts must give one number of arms, but give {found}"
            )
        set_fields(self, weights=weights, _contexts=contexts, num_arms=counts.pop())
        set_fields(self, sigma=base.read_sigma(sigma, self.num_arms, 0))

    def num_words(self, num_arms: int) -> int:
        """Returns those of the context, and one for each arm drawn."""
        return num_arms + (1 if self._contexts is not None else -(-math.prod(self._shape()) // 2))

    def advise(self, round: Round) -> Array:
        """Returns this round's context, `[features, *batch]` or `[arms, features, *batch]`."""
        if self._contexts is not None:
            return _draw_rows(self._contexts, round)
        shape, words = self._shape(), round.bits[: self.num_words(0)]
        halves = jnp.concatenate([words >> 16, words & 0xFFFF])[: math.prod(shape)]
        centred = halves.astype(jnp.int32).astype(jnp.float32) - (2**15 - 0.5)
        return (centred * (2**-15 / math.sqrt(shape[-1]))).reshape(shape + words.shape[1:])

    def gaps_given(self, round: Round) -> Array:
        """Returns how far each arm's mean falls short of the best, in this round's context."""
        means = self._mean_rewards(round)
        return _arms.fold(jnp.maximum, means) - means

    def draw(self, round: Round) -> Array:
        """Returns a loss for every arm."""
        noise = _normal.from_words(round.bits[self.num_words(0) :])
        sigma = base.shared(self.sigma.astype(jnp.float32), round)
        return 1 - (self._mean_rewards(round) + sigma * noise)

    def pull(self, round: Round, arm: Array) -> Array:
        """Returns a loss for the played arm."""
        noise = _normal.from_words(round.bits[self.num_words(0)])
        sigma = _arms.pick(self.sigma.astype(jnp.float32), arm)
        return 1 - (_arms.pick(self._mean_rewards(round), arm) + sigma * noise)

    def _shape(self) -> tuple[int, ...]:
        """Returns that of a context that is drawn from the cube."""
        return (self.num_arms,) * (self.weights.ndim == 1) + self.weights.shape[-1:]

    def _mean_rewards(self, round: Round) -> Array:
        weights = base.shared(jnp.atleast_2d(self.weights).astype(jnp.float32), round)
        return once(round.t, lambda: _arms.fold(jnp.add, (weights * round.advice).swapaxes(0, 1)))


def _draw_rows(table: Array, round: Round) -> Array:
    """Returns the row that the round's first word picks in each run, with the runs last."""
    rows, batch = table[_streams.below(round.bits[0], len(table))], range(round.bits.ndim - 1)
    return jnp.moveaxis(rows, list(batch), [axis - len(batch) for axis in batch])
