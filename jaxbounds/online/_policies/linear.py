"""Policies that model the reward as a linear function of a context, by ridge regression.

With V = λI + Σxxᵀ, they keep a square root of V⁻¹ and update it as Potter (1963) did. Its square
cannot lose positive definiteness, as V⁻¹ itself does in a long run in float32.
"""

import math
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import FINITE_NON_NEGATIVE, MODERATE, POSITIVE
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields, static_field
from jaxbounds._runtime.fusion import once
from jaxbounds.online import _arms, _normal
from jaxbounds.online._policies.base import BanditPolicy, as_float, scalar
from jaxbounds.online._protocols import Choice, Round
from jaxbounds.online._tally import Tally


class LinearState(NamedTuple):
    """A ridge regression for each arm, or one for all: `models` is their number.

    Attributes:
        weights: θ̂, `[features, models, *batch]`.
        root: S, with S·Sᵀ = V⁻¹, `[features, features, models, *batch]`.
        information: ln det V − d·ln λ, `[models, *batch]`.
        ranks: A random order of the arms, which breaks ties, `[arms, *batch]`.
    """

    weights: Array
    root: Array
    information: Tally
    ranks: Array


class _Ridge(BanditPolicy):
    """Regresses the rewards on the contexts."""

    ridge: Array
    shared: bool | None
    takes_any_scale: ClassVar[bool] = True

    def _set_model(self, ridge: float | Array, shared: bool | None) -> None:
        checks.check_choice("shared", shared, (None, True, False))
        set_fields(self, ridge=checks.checked("ridge", ridge, POSITIVE), shared=shared)

    def check_advice(self, advice: Any, num_arms: int) -> None:
        """Raises unless the advice is an array, of finite numbers, which is the context."""
        if not hasattr(advice, "shape"):
            raise ValueError(
                f"{type(self).__name__} needs a context, as an array: from Classification, Linear, "
                f"a Log's contexts=, or an Agent's advice=. But it has {advice!r:.60}"
            )
        checks.check("context", advice, MODERATE)

    def init(self, bits: Array) -> None:
        """Returns None, since the state takes its shape from the first context."""

    def init_with_advice(self, bits: Array, advice: Array) -> LinearState:
        """Starts each model from θ̂ = 0 and V = λI."""
        self.check_advice(advice, len(bits))
        size, rows = _features(advice, bits).shape[:2]
        if self.shared and rows < len(bits):
            raise ValueError("shared=True needs contexts [arms, features], but they are [features]")
        shared = rows == len(bits) if self.shared is None else self.shared
        shape = (1 if shared else len(bits), *bits.shape[1:])
        root = jnp.eye(size, dtype=jnp.float32) / jnp.sqrt(scalar("ridge", self.ridge))
        return LinearState(
            weights=jnp.zeros((size, *shape), jnp.float32),
            root=jnp.broadcast_to(root.reshape(size, size, *[1] * len(shape)), root.shape + shape),
            information=Tally.zeros(shape, any_scale=True),
            ranks=_arms.order(bits),
        )

    def update(self, state: LinearState, round: Round, choice: Choice, loss: Array) -> LinearState:
        """Adds the played arm's features and reward to its model."""
        x = _pick(_read(state, round), choice.arm, 1)
        root, weights = _pick(state.root, choice.arm, 2), _pick(state.weights, choice.arm, 1)
        root = once(round.t, lambda: root)
        whitened = once(round.t, lambda: _dot(root, x[:, None]))  # Sᵀx
        gain = once(round.t, lambda: _dot(root.swapaxes(0, 1), whitened[:, None]))  # V⁻¹x
        variance = _dot(whitened, whitened)
        error = 1 - self._read_loss(choice, loss) - _dot(weights, x)
        step = gain * (error / (1 + variance))
        shrinkage = gain / (1 + variance + jnp.sqrt(1 + variance))

        def update_models(models: Any, is_played: Array) -> Any:
            weights, root, information = models
            # Adding 0 to the other models is twice as fast as selecting, for which XLA branches.
            mask = once(round.t, lambda: as_float(is_played))
            direction = once(round.t, lambda: whitened[:, None] * mask)
            return (
                weights + step[:, None] * mask,
                root - shrinkage[:, None, None] * direction[None],
                information.add(jnp.log1p(variance), where=is_played),
            )

        models, num_models = state[:3], state.weights.shape[1]
        if num_models == 1:
            models = update_models(models, jnp.ones((1, *jnp.shape(choice.arm)), bool))
        else:
            models = _arms.update_row(update_models, models, choice.arm, num_models)
        return LinearState(*models, state.ranks)


@pytree_dataclass
class LinUCB(_Ridge):
    """Plays the arm of highest ⟨θ̂, x⟩ + α·√(xᵀV⁻¹x) (Li, Chu, Langford & Schapire 2010).

    A context `[features]` gives each arm a model of its own, which is the disjoint form. A context
    `[arms, features]` gives all arms one model. No intercept is added.

    Attributes:
        alpha: α, to be tuned. `LinUCB.proven` sets it by theory instead.
        ridge: λ.
        shared: False keeps a model for each arm even if each has features of its own.

    Example:
        >>> key, env = jax.random.key(0), jb.online.Linear([[1, 0], [0, 1], [-1, 0]], sigma=0.5)
        >>> runs = jb.online.simulate(key, jb.online.LinUCB(), env, horizon=2000, num_runs=100)
        >>> print(runs.pseudo_regret[:, -1].mean() < 30)
        True
    """

    alpha: Array
    ridge: Array
    shared: bool | None = static_field()
    _sigma: Array | None
    _log_inverse_delta: Array | None

    def __init__(
        self, alpha: float | Array = 1.0, *, ridge: float | Array = 1.0, shared: bool | None = None
    ) -> None:
        alpha = checks.checked("alpha", alpha, FINITE_NON_NEGATIVE)
        set_fields(self, alpha=alpha, _sigma=None, _log_inverse_delta=None)
        self._set_model(ridge, shared)

    @classmethod
    def proven(
        cls,
        *,
        sigma: float | Array,
        weight_norm: float | Array,
        delta: float | Array,
        ridge: float | Array = 1.0,
        shared: bool | None = None,
    ) -> "LinUCB":
        """Returns the policy that `regret.linucb_upper` bounds (Abbasi-Yadkori et al. 2011).

        For σ-sub-Gaussian noise, ‖θ‖ ≤ S and M models, each model replaces α by

            σ·√(2·ln(M/δ) + ln det V − d·ln λ) + √λ·S.
        """
        norm = checks.checked("weight_norm", weight_norm, FINITE_NON_NEGATIVE)
        policy = cls(jnp.sqrt(checks.checked("ridge", ridge, POSITIVE)) * norm, ridge=ridge)
        policy._set_model(ridge, shared)
        checks.check_scalar("delta", delta, DELTA)
        level = checks.checked("delta", Delta.of(delta).log_inverse, POSITIVE)
        sigma = checks.checked("sigma", sigma, FINITE_NON_NEGATIVE)
        set_fields(policy, _sigma=sigma, _log_inverse_delta=level)
        return policy

    def num_words(self, num_arms: int) -> int:
        """Returns 0: the only randomness is the order of the arms."""
        return 0

    def act(self, state: LinearState, round: Round) -> Choice:
        """Chooses an arm in each run."""
        x = _read(state, round)
        whitened = once(round.t, lambda: _dot(state.root, x[:, None]))
        width = jnp.sqrt(_dot(whitened, whitened))
        return Choice(_best(state, round, _dot(state.weights, x) + self._radius(state) * width))

    def _radius(self, state: LinearState) -> Array:
        alpha, information = scalar("alpha", self.alpha), state.information.value()
        if self._sigma is None or self._log_inverse_delta is None:
            return alpha
        level = scalar("delta", self._log_inverse_delta) + math.log(len(information))
        return scalar("sigma", self._sigma) * jnp.sqrt(2 * level + information) + alpha


@pytree_dataclass
class LinearThompson(_Ridge):
    """Plays the best arm for weights that are drawn from N(θ̂, σ²V⁻¹) (Agrawal & Goyal 2013).

    It takes contexts as `LinUCB` does. A logged propensity is the arm's share of 256 such draws,
    the played one among them. An arm may win none, so no `max_weight` holds for such a log.

    Attributes:
        sigma: σ. The standard deviation of the noise makes the draw one from the posterior.
        ridge: λ.
        shared: False keeps a model for each arm even if each has features of its own.
    """

    sigma: Array
    ridge: Array
    shared: bool | None = static_field()

    def __init__(
        self, sigma: float | Array = 1.0, *, ridge: float | Array = 1.0, shared: bool | None = None
    ) -> None:
        set_fields(self, sigma=checks.checked("sigma", sigma, FINITE_NON_NEGATIVE))
        self._set_model(ridge, shared)

    def num_words(self, num_arms: int) -> int:
        """Returns those of a key for the draws."""
        return _normal.NUM_WORDS

    def act(self, state: LinearState, round: Round) -> Choice:
        """Draws an arm in each run."""
        return Choice(self._winner(state, round, jnp.uint32(0)))

    def propensity(self, state: LinearState, round: Round, choice: Choice) -> Array:
        """Returns the chance that the choice had."""
        return _normal.share_of_draws(lambda number: self._winner(state, round, number), choice.arm)

    def _winner(self, state: LinearState, round: Round, number: Array) -> Array:
        x, (size, models) = _read(state, round), state.weights.shape[:2]
        whitened = once(round.t, lambda: _dot(state.root, x[:, None]))
        if models == 1:
            noise = _dot(whitened, _normal.draw(round.bits, (size, 1), number))
        else:  # the arms' scores are independent, so each needs just one variable
            noise = jnp.sqrt(_dot(whitened, whitened)) * _normal.draw(round.bits, (models,), number)
        return _best(state, round, _dot(state.weights, x) + scalar("sigma", self.sigma) * noise)


def _features(context: Array, by_arm: Array) -> Array:
    """Returns a context as `[features, arms or 1, *batch]`, given any array `[arms, *batch]`."""
    shape = context.shape[: context.ndim - by_arm.ndim + 1]
    if shape[:-1] not in ((), by_arm.shape[:1]) or not math.prod(shape) or not shape:
        raise ValueError(
            f"a context must have shape [features] or [arms, features], for {len(by_arm)} arms, "
            f"but has shape {shape}"
        )
    return as_float(context if shape[:-1] else context[None]).swapaxes(0, 1)


def _read(state: LinearState, round: Round) -> Array:
    """Returns the round's features, and raises unless they suit the state."""
    x, (size, models) = _features(round.advice, state.ranks), state.weights.shape[:2]
    if len(x) != size or max(x.shape[1], models) != len(state.ranks):
        raise ValueError(
            f"a context must keep the shape of the first, with its {size} features, "
            f"but has shape {round.advice.shape[: round.advice.ndim - state.ranks.ndim + 1]}"
        )
    return x


def _dot(first: Array, second: Array) -> Array:
    """Sums their product over the first axis."""
    return _arms.fold(jnp.add, first * second)


def _pick(values: Array, arm: Array, axis: int) -> Array:
    """Returns the entries of the given arm in each run. An axis of length 1 serves all arms."""
    by_arm = jnp.moveaxis(values, axis, 0)
    return _arms.pick(by_arm, jnp.broadcast_to(arm, values.shape[:axis] + jnp.shape(arm)))


def _best(state: LinearState, round: Round, scores: Array) -> Array:
    """Returns the arm of highest score and then of highest rank, or −1 if a score is not finite."""
    scores = once(round.t, lambda: scores)
    arms = jnp.broadcast_to(_arms.indices(len(scores), scores.ndim - 1), scores.shape)
    arm = _arms.best(jnp.where(scores == _arms.fold(jnp.maximum, scores), state.ranks, -1), arms)
    return jnp.where(_arms.fold(jnp.logical_and, jnp.isfinite(scores)), arm, -1)
