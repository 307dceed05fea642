"""L-BFGS on a vector, as a state that advances by one evaluation at a time.

The line search of optax evaluates in several places, each of which is compiled, and it never says
when to stop. With a kl inverse in the objective, this compiles and runs several times faster.
It also runs on NumPy, which no part of optax does.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbounds._inputs.checks import nan_unless
from jaxbounds._numerics.arrays import lax, value_and_grad, with_entry, xp
from jaxbounds._numerics.placement import put_on_cpu
from jaxbounds.optimize._descend import History

Start = Callable[[Array], Array]  # from the number of a start to its point
_MEMORY_SIZE = 8
_STEP = 2e-8  # of a finite difference, for points of about unit length
_FIRST_MOVE, _MAX_TRIALS, _PATIENCE = 0.1, 24, 3
_DECREASE, _FLATTENING = 1e-4, 0.9  # the Wolfe conditions


class _Line(NamedTuple):
    """The points origin + t·direction, searched between t = short and t = long."""

    origin: Array
    direction: Array
    value: Array
    slope: Array
    t: Array
    short: Array
    long: Array
    trials: Array


class _Memory(NamedTuple):
    """The last gradient, and the last moves with their changes of gradient, newest first."""

    gradient: Array
    moves: Array
    changes: Array
    num_updates: Array

    @classmethod
    def empty(cls, x: Array) -> "_Memory":
        rows = xp.zeros((_MEMORY_SIZE, len(x)), x.dtype)
        return cls(xp.zeros_like(x), rows, rows, xp.int32(0))

    def after(self, move: Array, gradient: Array) -> "_Memory":
        change = xp.where(self.num_updates > 0, gradient - self.gradient, 0)
        pairs = (move, self.moves), (change, self.changes)
        moves, changes = (xp.concatenate([new[None], old[:-1]]) for new, old in pairs)
        return _Memory(gradient, moves, changes, self.num_updates + 1)

    def newton_step(self) -> Array:
        """Applies the estimated inverse Hessian to the gradient (Nocedal 1980)."""
        curvatures = (self.moves * self.changes).sum(1)
        inverses = xp.where(curvatures == 0, 0, 1 / xp.where(curvatures == 0, 1, curvatures))

        def back(step: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
            move, change, inverse = row
            share = inverse * (move @ step)
            return step - share * change, share

        def forth(step: Array, row: tuple[Array, ...]) -> tuple[Array, None]:
            move, change, inverse, share = row
            return step + (share - inverse * (change @ step)) * move, None

        step, shares = lax.scan(back, self.gradient, (self.moves, self.changes, inverses))
        square = self.changes[0] @ self.changes[0]
        step = step * xp.where(square > 0, curvatures[0] / xp.where(square > 0, square, 1), 1)
        return lax.scan(forth, step, (self.moves, self.changes, inverses, shares), reverse=True)[0]


class Descent(NamedTuple):
    """A descent in progress. `idle` counts the latest steps that promised only rounding."""

    line: _Line
    memory: _Memory
    idle: Array

    @classmethod
    def start(cls, x: Array) -> "Descent":
        """Begins at `x`, with a first move of length 0.1."""
        zero = xp.zeros((), x.dtype)
        line = _Line(x, xp.zeros_like(x), zero + xp.inf, zero, zero, zero, zero, xp.int32(0))
        return cls(line, _Memory.empty(x), xp.int32(0))

    @property
    def point(self) -> Array:
        """Where the next evaluation will be."""
        return self.line.origin + self.line.t * self.line.direction

    @property
    def done(self) -> Array:
        """Whether it has converged, or can find no way down."""
        return (self.idle >= _PATIENCE) | (self.line.trials >= _MAX_TRIALS)

    def advance(
        self, objective: Callable[[Array], Array], precision: float, goes_on: Array
    ) -> tuple["Descent", Array]:
        """Evaluates at `point`. Returns the next state, and the value there."""
        line, x = self.line, self.point
        with jax.default_matmul_precision("highest"):
            value, gradient = value_and_grad(objective, x, _STEP, goes_on)
            slope, eps = gradient @ line.direction, float(xp.finfo(x.dtype).eps)
            # Where values differ only by rounding, slopes still tell which is lower.
            level = (value <= line.value + 16 * eps * abs(value)) & (slope <= -line.slope / 2)
            lower = (value <= line.value + _DECREASE * line.t * line.slope) | level
            lower &= xp.isfinite(slope)
            accept = (self.memory.num_updates == 0) | (lower & (slope >= _FLATTENING * line.slope))
            state = lax.cond(
                accept,
                lambda: self._turn(x, value, gradient, precision),
                lambda: self._retry(lower),
            )
        return state, value

    def _turn(self, x: Array, value: Array, gradient: Array, precision: float) -> "Descent":
        memory = self.memory.after(x - self.line.origin, gradient)
        step = memory.newton_step()
        slope, zero = -(gradient @ step), xp.zeros_like(value)
        t = xp.where(self.memory.num_updates == 0, _FIRST_MOVE / xp.linalg.norm(step), 1)
        tolerance = max(float(xp.finfo(x.dtype).eps), precision, 1e-12) * abs(value)
        idle = xp.where(-slope * t <= tolerance, self.idle + 1, 0)
        idle = xp.where((slope < 0) & (t < xp.inf), idle, _PATIENCE)
        line = _Line(x, -step, value, slope, t, zero, zero + xp.inf, xp.int32(0))
        return Descent(line, memory, idle)

    def _retry(self, too_short: Array) -> "Descent":
        line = self.line
        short = xp.where(too_short, line.t, line.short)
        long = xp.where(too_short, line.long, line.t)
        t = xp.where(long == xp.inf, 4 * short, short + (long - short) / 3)
        return self._replace(
            line=line._replace(t=t, short=short, long=long, trials=line.trials + 1)
        )


class Search(NamedTuple):
    """Descents from several starts in one loop, so that the objective is compiled once.

    The first runs only evaluate each start. The later ones descend from those that are promising.

    Attributes:
        descent: The current run.
        run: Its number.
        start_values: The objective at each start.
        best: The best point so far, or NaN until a value has been finite.
        values: The least value after each evaluation, padded with infinities.
        spent: The number of evaluations.
    """

    descent: Descent
    run: Array
    start_values: Array
    best: Array
    values: Array
    spent: Array

    @classmethod
    def begin(cls, start: Start, num_starts: int, max_evaluations: int) -> "Search":
        """Stands at the first start, with nothing evaluated."""
        x = start(zero := xp.int32(0))
        values = xp.full(max_evaluations, xp.inf, x.dtype)
        return cls(
            Descent.start(x), zero, values[:num_starts], nan_unless(zero > 0, x), values, zero
        )

    @property
    def least(self) -> Array:
        """The value at the best point."""
        return self.values[xp.maximum(self.spent - 1, 0)]

    @property
    def busy(self) -> Array:
        """Whether there is more to do, and room to do it."""
        return (self.run < 2 * len(self.start_values)) & (self.spent < len(self.values))

    def advance(
        self,
        objective: Callable[[Array], Array],
        start: Start,
        stop: Array | int = 2**31 - 1,
        promising: Callable[[Array], Array] = lambda values: xp.ones_like(values, bool),
        precision: float = 0,
    ) -> "Search":
        """Goes on until `stop` evaluations. `promising` picks starts, given all their values.

        A descent ends once its steps promise less than rounding, or than `precision`, relative.
        """
        count = len(self.start_values)

        def step(state: Search) -> Search:
            descent, value = state.descent.advance(objective, precision, state.run >= count)
            value = xp.where(xp.isnan(value), xp.inf, value)
            start_values = xp.where(
                xp.arange(count, dtype=xp.int32) == state.run, value, state.start_values
            )

            def next_run() -> tuple[Descent, Array]:
                wanted = xp.pad(promising(start_values), (count, 1), constant_values=True)
                later = xp.arange(len(wanted), dtype=xp.int32) > state.run
                run = (wanted & later).argmax().astype(xp.int32)
                return Descent.start(start(run % count)), run

            ended = (state.run < count) | descent.done
            descent, run = lax.cond(ended, next_run, lambda: (descent, state.run))
            best = xp.where(value < state.least, state.descent.point, state.best)
            values = with_entry(state.values, state.spent, xp.minimum(value, state.least))
            return Search(descent, run, start_values, best, values, state.spent + 1)

        return lax.while_loop(lambda state: state.busy & (state.spent < stop), step, self)

    def history(self) -> History:
        """Returns the values that were filled in. It cannot be traced."""
        return History(put_on_cpu(np.asarray(self.values)[: int(self.spent)]))
