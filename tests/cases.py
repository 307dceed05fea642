"""Checks a formula against its oracle, on a batch that is drawn by the names of its arguments.

A batch covers many settings in one compilation, which is what these tests' time goes to.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable

import jax
import numpy as np
import pytest

from jaxbounds._runtime.backend import host_float64
from tests.oracles import exact, mp

SIZE, SAMPLE_SIZE = 12, 22
RANGES = np.array([(0, 1), (0, 1), (-0.3, 0.7), (-2e-3, 5e-3), (100.1, 100.9), (-4, 9)])
WHOLE = {"counts", "k", "depth", "population"}


@dataclasses.dataclass
class Case:
    """A formula, and an oracle that takes one row of mpmath numbers under the same names.

    Attributes:
        side: 1 for an upper bound, −1 for a lower, 0 for a value.
        draws: For optional arguments to pass, and arguments with no default draw, a function of
            the `Draw`, or None for the default draw.
        pick: Which entry of the result is checked.
        stepped: Arguments that are rounded up within, whose derivatives are not compared.
        oracle_error: How far an oracle that works in float64 may be off, relative to 1 + |truth|.
    """

    function: Callable
    oracle: Callable
    side: int
    draws: dict = dataclasses.field(default_factory=dict)
    options: dict = dataclasses.field(default_factory=dict)
    epsilons: float = 64
    pick: object = None
    stepped: tuple = ()
    oracle_error: float = 0

    def __call__(self, arguments):
        result = self.function(**arguments, **self.options)
        return result if self.pick is None else result[self.pick]

    def __str__(self):
        details = [*self.draws, *self.options.values(), *[self.pick] * (self.pick is not None)]
        return "-".join(map(str, [self.function.__name__, *details]))

    def arguments(self, rng, wild):
        draw, parameters = Draw(rng, wild), inspect.signature(self.function).parameters
        needed = [name for name, p in parameters.items() if p.default is p.empty or name == "range"]
        return {
            name: np.array(self.draws[name](draw) if self.draws.get(name) else getattr(draw, name))
            for name in dict.fromkeys([*needed, *self.draws])
        }

    def truth(self, arguments, row):
        values = {name: np.vectorize(exact, [object])(x[row])[()] for name, x in arguments.items()}
        return self.oracle(**values, **self.options)

    def batches(self, rng, count):
        """Returns the arguments of `count` batches on a new first axis. One in four is tame."""
        batches = [self.arguments(rng, wild=i % 4 < 3) for i in range(count)]
        return {name: np.stack([batch[name] for batch in batches]) for name in batches[0]}

    def is_vacuous(self, arguments, values):
        """Marks lower bounds below the range, which hold however they were rounded.

        There a relaxation may fall as the risk rises, so rounding the risk down can raise it.
        """
        low = arguments["range"][..., 0] if "range" in arguments else -np.inf
        return (self.side < 0) & (values < low)

    def holds(self, arguments, row, value):
        """Returns whether a result is on the safe side of the oracle's."""
        truth = self.truth(arguments, row)
        slack = mp.mpf(10) ** -40 * abs(truth) + self.oracle_error * (1 + abs(truth))
        return exact(value) == truth or self.side * (exact(value) - truth) >= -slack


class Draw:
    """Arguments that suit each other. Wild ones reach the edges and the extremes."""

    def __init__(self, rng, wild):
        self.rng, self.wild = rng, wild
        self.range = np.resize(RANGES, (SIZE, 2))
        self.width = self.range[:, 1] - self.range[:, 0]
        self.n = np.round(self.decades(0.4, 12, tame=(2, 3)))
        self.delta = self.decades(-50, -0.1, tame=(-3, -1))
        self.kl = self.decades(-3, 4, tame=(-1, 1)) * self.edges(0)
        self.budget = self.decades(-12, 2, tame=(-3, -1)) * self.edges(1, 0)
        self.p, self.q = self.shares(), self.shares()[::-1]
        self.mean = self.risk = self.risks = self.estimate = self.in_range(self.p)
        self.variance = self.width**2 * self.decades(-9, -0.7, tame=(-2, -1)) * self.edges(1, 0)
        self.counts = np.round(self.decades(0, 9, tame=(0, 1), shape=(SIZE, SAMPLE_SIZE)))
        self.unit_samples = rng.uniform(0.05, 0.95, (SIZE, SAMPLE_SIZE))
        if wild:  # constant, binary, nearly constant and tiny
            self.unit_samples[:5] = [[0], [1], [0.3], [0], [1]] * np.ones(SAMPLE_SIZE)
            self.unit_samples[5] = self.unit_samples[5].round()
            self.unit_samples[6] = 0.7 + 1e-5 * self.unit_samples[6]
            self.unit_samples[7] *= 1e-9
        self.samples = self.in_range(self.unit_samples.T).T

    def decades(self, low, high, tame=None, shape=SIZE):
        return 10 ** self.rng.uniform(*((low, high) if self.wild or not tame else tame), shape)

    def edges(self, *first):
        return np.append(first, np.ones(SIZE - len(first))) if self.wild else 1

    def shares(self):
        shares = self.rng.uniform(0.05, 0.95, SIZE)
        if self.wild:
            shares[[0, 1, 2, 3, 6, 7]] = 0, 1, 0, 1, 1e-9, 1 - 1e-5
        return shares

    def in_range(self, shares):
        return np.clip(self.range[:, 0] + self.width * shares, *self.range.T)


def single(x):
    """Returns the nearest values that float32 holds, as float64."""
    return np.float64(np.float32(x))


def ranged(oracle, *scaled):
    """Extends an oracle on [0, 1] to any range. `scaled` names the arguments that are in it."""

    def extended(range, **arguments):
        low, width = range[0], range[1] - range[0]
        arguments |= {name: (arguments[name] - low) / width for name in scaled}
        if "variance" in arguments:
            arguments["variance"] /= width**2
        return low + width * oracle(**arguments)

    return extended


def sides(module, name, oracle, *scaled, **fields):
    """Returns the cases of `name`_upper and `name`_lower, from an oracle that takes `side`."""
    oracles = {side: functools.partial(oracle, side=side) for side in (1, -1)}
    return [
        Case(
            getattr(module, f"{name}_{suffix}"),
            ranged(oracles[side], *scaled) if scaled else oracles[side],
            side,
            **fields,
        )
        for side, suffix in ((1, "upper"), (-1, "lower"))
    ]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=str)


def check_float32(case, rng):
    """An eager call on float64 input rounds outward."""
    arguments = case.arguments(rng, wild=True)
    check_values(case, arguments, case(arguments), np.float32)


def check_numpy(case, rng):
    """It rounds outward on NumPy too, as certifiers run it."""
    arguments = case.arguments(rng, wild=True)
    with host_float64(numpy=True):
        values = case(arguments)
    assert type(values) is np.ndarray
    check_values(case, arguments, values, np.float64)


def check_float64(case, rng):
    """Under jit, vmap and grad, it rounds outward, has the oracle's gradient, and shows NaN."""
    run = jax.jit(jax.vmap(jax.value_and_grad(case)))
    arguments = case.arguments(rng, wild=True)
    values, gradients = run(arguments)
    check_values(case, arguments, values, np.float64)
    for name, gradient in gradients.items():
        assert not np.isnan(np.asarray(gradient)[np.isfinite(values)]).any(), name

    arguments = case.arguments(rng, wild=False)
    check_gradients(case, arguments, run(arguments)[1], rng)
    for name, x in arguments.items():
        spoiled = x.copy()
        spoiled.reshape(SIZE, -1)[0, -1] = np.nan
        values, gradients = run(arguments | {name: spoiled})
        assert np.isnan(values).tolist() == [True] + [False] * (SIZE - 1), name
        assert np.isnan(np.asarray(gradients[name])[0]).any(), name


def check_values(case, arguments, values, dtype):
    """The result is on the safe side of the oracle's, and within rounding of it."""
    info = np.finfo(dtype)
    assert values.dtype == dtype
    for row, value in enumerate(np.asarray(values)):
        truth = case.truth(arguments, row)
        limits = arguments["range"][row] if "range" in arguments else (0, 1)
        context = f"{value} against {float(truth)} at { {k: x[row] for k, x in arguments.items()} }"
        if abs(truth) > float(info.max):
            assert value == np.sign(float(truth)) * np.inf, context
            continue
        # The slack is for the oracle's own rounding.
        assert case.side * (exact(value) - truth) >= -(mp.mpf(10) ** -40) * abs(truth), context
        if limits[0] < 100:  # else the cast of the range to float32 outweighs the rest
            scale = max(map(abs, limits)) + abs(truth)
            assert abs(exact(value) - truth) <= case.epsilons * float(info.eps) * scale, context


def check_gradients(case, arguments, gradients, rng):
    """Compares the derivative along a random direction with the oracle's central difference."""
    moves = {name: name not in {*WHOLE, *case.stepped} for name in arguments}
    steps = {name: x * rng.normal(size=x.shape) * moves[name] for name, x in arguments.items()}
    for row in (2, 5):
        moved = [
            {
                name: {row: x[row] + sign * mp.mpf(10) ** -20 * np.array(steps[name][row], object)}
                for name, x in arguments.items()
            }
            for sign in (1, -1)
        ]
        expected = (case.truth(moved[0], row) - case.truth(moved[1], row)) * 10**20 / 2
        actual = sum(np.sum(np.asarray(gradients[name])[row] * steps[name][row]) for name in steps)
        assert actual == pytest.approx(float(expected), rel=1e-7)
