"""Finds the weights with the least bound, by L-BFGS from each promising start.

The variables are the square roots of the weights. In them a mixture's curvature hardly depends on
how small a weight is, where in logits it vanishes with the weight and descent crawls.
"""

import functools

import jax
import numpy as np
from jax import Array

from jaxbounds._inputs.pytrees import assemble, pytree_dataclass, static_field
from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._numerics.arrays import jit, on_device, xp
from jaxbounds._numerics.floats import float_dtype
from jaxbounds._runtime import loops
from jaxbounds._runtime.allowance import Allowance
from jaxbounds._runtime.backend import host_float64
from jaxbounds.distributions import Categorical
from jaxbounds.extend._bound import BoundLike
from jaxbounds.optimize._lbfgs import Search
from jaxbounds.vote._statistics import Statistics

_NUM_TILTS = 8
NUM_STARTS = _NUM_TILTS + 1
_MAX_EVALUATIONS = 3000
_SPREAD = 1e-3
_NUMPY = Allowance(2.5e6)  # voters cubed: two searches over 100 voters, or a hundred over 30


@pytree_dataclass
class Problem:
    """A bound to minimise over the posteriors that a prior allows."""

    stats: Statistics
    prior: Categorical
    bound: BoundLike
    built_in: bool = static_field()

    def value(self, posterior: Categorical) -> Array:
        """Returns the bound."""
        value = xp.asarray(self.bound(self.stats, posterior, prior=self.prior))
        if value.shape != posterior.logits.shape[:-1]:
            raise ValueError(f"bound must return one number, but returns shape {value.shape}")
        return value.astype(posterior.logits.dtype)

    def posterior(self, roots: Array) -> Categorical:
        """Returns the distribution with these square roots."""
        return self._allowed(xp.log(roots**2 + xp.finfo(roots.dtype).tiny))

    def start(self, index: Array) -> Array:
        """Returns the roots of a Gibbs posterior, from the prior to nearly the best voter alone.

        The kl inverse is concave, so a bound can have a minimum at each end, or be flat at one.
        The last start is the prior flattened, for voters that are only worth their KL together.
        """
        dtype = self.prior.logits.dtype
        coldest = 4 * self.stats.min_held_out.astype(dtype)
        tilt = xp.where(index > 0, coldest ** (index.astype(dtype) / (_NUM_TILTS - 1)), 0)
        gibbs = self._allowed(self.prior.logits - tilt * self.stats._counts.risks(dtype)).probs
        flattened = self._allowed(self.prior.logits / (1 + xp.minimum(tilt, coldest))).probs
        # A root near 0 has no gradient, so every start spreads a little.
        return xp.sqrt(
            xp.where(index < _NUM_TILTS, gibbs, flattened) * (1 - _SPREAD) + _SPREAD * flattened
        )

    def _allowed(self, logits: Array) -> Categorical:
        return assemble(
            Categorical, logits=logits, support=xp.broadcast_to(self.prior.support, logits.shape)
        )


def search(
    problem: Problem, progress: bool | None, descend: bool = True
) -> tuple[Categorical, Search]:
    """Runs to the end, or only through the starts. Unless traced, it can be interrupted."""
    limit = _MAX_EVALUATIONS if descend else NUM_STARTS
    if is_transformed(problem):
        state, _, posterior = _advance(problem, _begin(problem), limit)
        return posterior, state
    if not (problem.built_in and _NUMPY.still_covers(problem.stats.num_voters**3, problem)):
        return _run(problem, limit, progress)
    dtype = float_dtype(problem.prior.logits)
    with host_float64(numpy=True):
        posterior, state = _run(problem, limit, progress, float(np.finfo(dtype).eps))
    return on_device(posterior, dtype), state._replace(values=state.values.astype(dtype))


def _run(
    problem: Problem, limit: int, progress: bool | None, precision: float = 0
) -> tuple[Categorical, Search]:
    state, entries = _begin(problem), sum(x.size for x in jax.tree.leaves(problem.stats))
    with loops.progress_bar(None, "minimize", progress) as bar:
        for start, stop in loops.paced(limit, first=1 + 10**8 // entries):
            state, busy, posterior = _advance(problem, state, stop, precision=precision)
            if not busy:
                break
            bar.update(stop - start)
    if not np.asarray(state.values).min() < np.inf:
        raise ValueError("bound must be finite for some posterior, but is not")
    return posterior, state


@jit
def _begin(problem: Problem) -> Search:
    return Search.begin(problem.start, NUM_STARTS, _MAX_EVALUATIONS)


@functools.partial(jit, static_argnames="precision")
def _advance(
    problem: Problem, state: Search, stop: Array | int, precision: float = 0
) -> tuple[Search, Array, Categorical]:
    def objective(roots: Array) -> Array:
        return problem.value(problem.posterior(roots))

    state = state.advance(objective, problem.start, stop, _promising, precision)
    return state, state.busy, problem.posterior(state.best)


def _promising(start_values: Array) -> Array:
    """Picks each Gibbs start that is below its neighbours, and a flattened prior that differs."""
    tilted, flattened = start_values[:-1], start_values[-1:]
    padded = xp.pad(tilted, 1, constant_values=xp.inf)
    dips = (tilted < padded[:-2]) & (tilted <= padded[2:])
    return xp.concatenate([dips, flattened != tilted[0]])
