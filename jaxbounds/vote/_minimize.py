"""Weights that minimise a bound on the vote, with their certificate."""

__lazy_modules__ = ["optax"]


import jax
import optax

from jaxbounds._inputs.checks import is_traced
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import Numeric
from jaxbounds.distributions import Categorical
from jaxbounds.extend._bound import Bound, BoundLike
from jaxbounds.optimize._descend import descend, read_num_steps
from jaxbounds.pacbayes import Fit
from jaxbounds.vote._bounds import tandem_upper
from jaxbounds.vote._certify import ALTERNATIVE, certificate_of, read_bound, read_prior
from jaxbounds.vote._search import Problem, search
from jaxbounds.vote._statistics import Statistics


def minimize(
    stats: Statistics,
    *,
    delta: float,
    prior: Categorical | Numeric | None = None,
    bound: BoundLike = tandem_upper,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Finds the weights with the least bound on the vote's risk, and certifies them.

    The search costs no δ, since each bound holds for all weights at once. By default it is that of
    `optimal_posterior`, and the history is the least bound after each evaluation. Where no weights
    give a bound below 1, the result is still those that come closest.

    Args:
        stats: From `statistics`.
        delta: The total failure probability.
        prior: A `Categorical`, or probabilities `[M]`. By default, uniform.
        bound: As in `certify`, and written in JAX. The first-order bound is often lower than the
            default, but its weights can multiply the vote's true error.
        optimizer: If given, an optax optimiser to descend the logits with, from the best start.
        num_steps: The number of steps of `optimizer`. By default, 500.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Example:
        >>> errors = jnp.arange(1000) % 10 == jnp.array([[0], [0], [0], [1], [2]])
        >>> fit = jb.vote.minimize(jb.vote.statistics(errors, jnp.zeros(1000)), delta=0.05)
        >>> print(f"{fit.history[0]:.3f} {fit.certificate.value:.3f} {fit.posterior.probs[4]:.2f}")
        0.292 0.240 0.33
    """
    require_concrete(ALTERNATIVE, stats, delta, prior)
    num_steps = read_num_steps(optimizer, num_steps)
    prior, bound = read_prior(prior, stats), read_bound(bound, delta, stats)
    problem = _problem(stats, prior, bound)
    posterior, found = search(problem, progress, descend=optimizer is None)
    if optimizer is None:
        history = found.history()
    else:
        posterior, history = descend(
            problem.value, posterior, optimizer=optimizer, num_steps=num_steps, progress=progress
        )
    certificate = certificate_of(stats, posterior, prior, bound)
    return Fit(posterior=posterior, certificate=certificate, history=history)


def optimal_posterior(
    stats: Statistics,
    *,
    delta: Numeric,
    prior: Categorical | Numeric | None = None,
    bound: BoundLike = tandem_upper,
) -> Categorical:
    """Returns the weights that `minimize` finds by default. It works under jit and vmap.

    It descends the bound itself by L-BFGS, whether or not that starts above 1. The starts are the
    promising ones among eight Gibbs posteriors, from the prior to the best voter, and a flattened
    prior. The result is not proven to be the global minimum. Derivatives do not pass through it.

    Example:
        >>> errors = jnp.arange(1000) % 10 == jnp.array([[0], [0], [0], [1], [2]])
        >>> def weights(errors):
        ...     stats = jb.vote.statistics(errors, jnp.zeros(1000))
        ...     return jb.vote.optimal_posterior(stats, delta=0.05).probs
        >>> print(f"{jax.jit(weights)(errors)[4]:.2f}")
        0.33
    """
    problem = _problem(stats, read_prior(prior, stats), read_bound(bound, delta, stats))
    return search(jax.lax.stop_gradient(problem) if is_traced(problem) else problem, None)[0]


def _problem(stats: Statistics, prior: Categorical, bound: Bound) -> Problem:
    if bound.side != "upper":
        raise ValueError("bound must be an upper bound to be minimised, but is a lower bound")
    if bound._built_in:
        stats = Statistics(stats._counts, (), 2)  # so that other class names do not recompile
    return Problem(stats, prior, bound._as_pytree(), bound._built_in)
