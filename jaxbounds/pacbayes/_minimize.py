"""Posteriors that minimise a bound, with their certificates."""

__lazy_modules__ = ["optax"]

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import Delta
from jaxbounds._inputs.device_arrays import stays_on_device, with_auto_axes
from jaxbounds._inputs.pytrees import assemble
from jaxbounds._inputs.tracing import is_transformed, require_concrete
from jaxbounds._numerics.arrays import on_device
from jaxbounds._numerics.floats import Numeric, default_float, float_dtype
from jaxbounds._numerics.placement import put_on_cpu
from jaxbounds._runtime import memory
from jaxbounds._runtime.allowance import Allowance
from jaxbounds._runtime.backend import find_resident_array, host_float64
from jaxbounds._runtime.devices import Devices
from jaxbounds._runtime.resharding import get_row_sharding, reshard
from jaxbounds._runtime.shardings import sharding_over
from jaxbounds.certificate import Certificate
from jaxbounds.distributions import Categorical, to_default_precision
from jaxbounds.extend._bound import Bound, BoundLike
from jaxbounds.optimize._descend import History, read_num_steps
from jaxbounds.pacbayes._alternation import alternation
from jaxbounds.pacbayes._bounds import LAMBDA, kl_upper, lambda_upper
from jaxbounds.pacbayes._certify import ALTERNATIVE, certificate_of
from jaxbounds.pacbayes._descent import descend_bound
from jaxbounds.pacbayes._gibbs import GibbsFamily
from jaxbounds.pacbayes._problem import Problem
from jaxbounds.pacbayes._search import search

_LEAST_HYPOTHESES = 2**20  # for each device
_NUMPY = Allowance(2**15)  # statistics in all


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """The outcome of a minimisation.

    Attributes:
        posterior: The distribution that the certificate covers.
        certificate: Its guarantee.
        history: The bound along the way, in the precision of the search. It certifies nothing.
    """

    posterior: Categorical
    certificate: Certificate
    history: History


def minimize(
    risks: Any,
    *,
    n: int,
    delta: float,
    prior: Categorical | Numeric | None = None,
    bound: BoundLike = kl_upper,
    range: tuple[float, float] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Fit:
    """Finds the posterior with the least bound, and certifies it.

    The search costs no δ, since a PAC-Bayes bound holds for all posteriors at once. By default it
    is that of `optimal_posterior`, and the history is the least bound after each pass.

    Args:
        risks: As in `certify`.
        n: The sample size.
        delta: The total failure probability.
        prior: A `Categorical`, or probabilities `[M]`. By default, uniform.
        bound: As in `certify`: an upper bound, written in JAX, that increases in risk and KL.
        range: As in `certify`.
        optimizer: If given, an optax optimiser to descend with, over all logits and a shared
            temperature. While the bound is saturated at the top of its range, the quadratic
            relaxation is added to it, in the history too.
        num_steps: The number of steps of `optimizer`. By default, 500.
        mesh: The devices to share the hypotheses among, on one host or several. By default, those
            of sharded `risks`, or else a number of local ones that scales with M.
        progress: Whether the descent shows a bar. By default, only on a terminal or in a notebook.

    Example:
        >>> risks = jnp.linspace(0.1, 0.5, 10_000)
        >>> fit = jb.pacbayes.minimize(risks, n=1000, delta=0.05)
        >>> by_descent = jb.pacbayes.minimize(risks, n=1000, delta=0.05, optimizer=optax.adam(0.1))
        >>> print(f"{fit.certificate.value:.4f} {by_descent.certificate.value:.4f}")
        0.1537 0.1537
    """
    require_concrete(ALTERNATIVE, risks, n, delta, prior)
    steps = read_num_steps(optimizer, num_steps)
    n = checks.whole_number("n", n, 1)
    problem = Problem.of_hypotheses(risks, prior, bound, n, delta, range)
    devices = _devices_for(problem, mesh)
    if optimizer is None:
        posterior, values = _solve(problem, devices, search)
        history = _build_history(values, running_minimum=True)
    else:
        _require_memory(problem, devices, optimizer)
        posterior, history = _solve_in_jax(
            problem, devices, lambda x: descend_bound(x, problem, optimizer, steps, progress)
        )
    return Fit(posterior=posterior, certificate=certificate_of(posterior, problem), history=history)


def optimal_posterior(
    risks: Any,
    *,
    n: Numeric,
    delta: Numeric,
    prior: Categorical | Numeric | None = None,
    bound: BoundLike = kl_upper,
    range: Numeric | None = None,
    mesh: Mesh | None = None,
) -> Categorical:
    """Returns the posterior that `minimize` finds by default. It works under jit and vmap.

    For risks `[M]` this is the global minimiser, found by branch and bound over the temperature
    of `gibbs_posterior`. With several statistics for each hypothesis, it is the best of up to nine
    local minima, sought from the prior and from the best single hypotheses. It is differentiable
    in the risks, the prior, n and delta, by the implicit function theorem at the minimum found.

    Example:
        >>> def weights(risks):
        ...     return jb.pacbayes.optimal_posterior(risks, n=100, delta=0.05).probs
        >>> batch = jax.vmap(weights)(jnp.array([[0.1, 0.11], [0.3, 0.1]]))
        >>> print(f"{batch[0, 0]:.2f} {batch[1, 0]:.2f}")
        0.73 0.00
    """
    problem = Problem.of_hypotheses(risks, prior, bound, n, delta, range)
    devices = _devices_for(problem, mesh)
    posterior, values = _solve(problem, devices, search)
    if not checks.is_traced(posterior, values):
        if not np.asarray(values).min() < np.inf:
            raise ValueError("bound must be finite for some posterior, but is not")
        return posterior
    accepted = [domain.holds(x, problem.range).all() for _, x, domain in problem.domains()]
    valid = jnp.array(accepted).all() & (values.min() < jnp.inf)
    if not checks.is_traced(valid) and not valid:
        raise ValueError("bound must be finite for some posterior, but is not")
    logits = checks.nan_unless(valid, posterior.logits)
    return assemble(Categorical, logits=logits, support=posterior.support)


def alternate(
    risks: Numeric,
    *,
    n: int,
    delta: float,
    prior: Categorical | Numeric | None = None,
    range: tuple[float, float] | None = None,
    lam: float = 1,
    mesh: Mesh | None = None,
) -> Fit:
    """Minimises `lambda_upper` over the posterior and λ in turn (Thiemann et al. 2017).

    This is the method of the literature, starting from `lam`. It can stop in a local minimum,
    which `minimize` does not. The history is `lambda_upper` after each round, and the certificate
    is `kl_upper` at the last posterior. The other arguments are those of `minimize`.

    Example:
        >>> fit = jb.pacbayes.alternate([0.1, 0.12, 0.15, 0.3], n=165, delta=0.05)
        >>> print(f"{fit.history[-1]:.4f} {fit.certificate.value:.4f}")
        0.2509 0.2146
    """
    require_concrete(ALTERNATIVE, risks, n, delta, prior)
    checks.check_scalar("lam", lam, LAMBDA)
    n = checks.whole_number("n", n, 1)
    problem = Problem.of_hypotheses(risks, prior, kl_upper, n, delta, range)
    relaxed = problem._replace(bound=Bound.of(lambda_upper)._given(range=problem.range))
    devices = _devices_for(problem, mesh).for_call({"lam": float(lam)})
    setting: Any = float(lam), float(n), Delta.of(delta), np.asarray(problem.range)
    posterior, values = _solve(relaxed, devices, lambda family: alternation(family, *setting))
    certificate = certificate_of(posterior, problem)
    return Fit(posterior=posterior, certificate=certificate, history=_build_history(values))


def _devices_for(problem: Problem, mesh: Mesh | None) -> Devices:
    """Returns the devices to minimise on, or raises if the problem cannot be minimised."""
    bound = problem.in_full
    if bound.side != "upper":
        raise ValueError("bound must be an upper bound to be minimised, but is a lower bound")
    arguments = {"risks": problem.risks, "prior": problem.prior, "bound": bound, **bound.options}
    if mesh is None and (risks := _find_local_risks(problem)) is not None:
        is_sharded = isinstance(risks.sharding, NamedSharding) and len(risks.devices()) > 1
        mesh = risks.sharding.mesh if is_sharded else None
    return Devices.read(mesh).enough_for(problem.size, _LEAST_HYPOTHESES).for_call(arguments)


def _find_local_risks(problem: Problem) -> Any:
    """Returns a statistic that stays on this process's devices in an eager call, or None."""
    risks = find_resident_array(problem.risks)
    if risks is None or not risks.is_fully_addressable:
        return None
    return None if is_transformed(problem.risks, problem.prior, problem.in_full.options) else risks


def _require_memory(
    problem: Problem, devices: Devices, optimizer: optax.GradientTransformation
) -> None:
    """Counts the optimiser's state, and about six more vectors that a descent holds."""
    offsets = jax.ShapeDtypeStruct((problem.size,), default_float())
    state = jax.eval_shape(optimizer.init, offsets) if hasattr(optimizer, "init") else ()
    needed = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves((state, [offsets] * 6)))
    memory.require_on(
        devices,
        f"a descent over {problem.size:,} hypotheses",
        "leave out the optimizer, or use one with less state",
        each=needed / len(devices),
    )


def _solve(
    problem: Problem, devices: Devices, method: Callable[[GibbsFamily], Any]
) -> tuple[Categorical, Any]:
    """Gives a method the Gibbs family, in NumPy if it is small and the bound is built in."""
    bound, leaves = problem.in_full, jax.tree.leaves(problem.risks)
    small = _NUMPY.covers(sum(x.size for x in leaves)) and devices.is_default
    if not (small and bound._built_in) or is_transformed(leaves, problem.prior, bound.options):
        return _solve_in_jax(problem, devices, method)
    with host_float64(numpy=True):
        found = method(GibbsFamily.of(problem.risks, problem.prior, bound._as_pytree()))
    return on_device(found, float_dtype(*leaves))


def _solve_in_jax(
    problem: Problem, devices: Devices, method: Callable[[GibbsFamily], Any]
) -> tuple[Categorical, Any]:
    """Gives a method the sharded Gibbs family, and returns its posterior and history.

    The posterior is stored as the risks are if those stay on devices, and is otherwise whole.
    """
    size = problem.size
    with devices.platform():
        shards = _padded(problem, devices.padded(size) - size)
        support = shards[1] and shards[1].support
        has_full_support = isinstance(support, np.ndarray) and bool(support.all())
        bound = devices.replicate(problem.in_full._as_pytree())
        family = GibbsFamily.of(*_split(shards, devices), bound, has_full_support=has_full_support)
        del shards
        posterior, values = method(family)
        risks = None if devices.is_default else _find_local_risks(problem)
        if risks is None or not posterior.logits.is_fully_addressable:
            return _trim(devices.collect(posterior), size), devices.collect(values)
        sharding = get_row_sharding(risks)
        posterior = jax.tree.map(lambda x: reshard(x, sharding), _trim(posterior, size))
        return posterior, devices.collect(values)


def _split(tree: Any, devices: Devices) -> Any:
    """Returns `devices.split(tree)`, without copying a sharded array to the host."""
    if devices.is_default or is_transformed(tree):
        return devices.split(tree)
    sharding = sharding_over(devices.members, 0)
    return jax.tree.map(lambda x: reshard(x, sharding), tree)


def _trim(posterior: Categorical, size: int) -> Categorical:
    return jax.tree.map(lambda x: x[:size] if len(x) > size else x, posterior)


def _padded(problem: Problem, extra: int) -> tuple[Any, Categorical | None]:
    """Returns the risks and the prior, with copies of the last hypothesis outside its support."""
    risks, prior = problem.risks, problem.prior and to_default_precision(problem.prior)
    if not extra:
        return risks, prior

    def pad(x: Numeric, mode: Any) -> Numeric:
        xp = jnp if checks.is_traced(x) or stays_on_device(x) else np
        return xp.pad(
            with_auto_axes(x) if stays_on_device(x) else x,
            [(0, extra)] + [(0, 0)] * (x.ndim - 1),
            mode,
        )

    if prior is None:
        logits = np.zeros(problem.size, float_dtype(*jax.tree.leaves(risks)))
        prior = assemble(Categorical, logits=logits, support=np.ones(problem.size, bool))
    risks = jax.tree.map(lambda x: pad(x, "edge"), risks)
    return risks, jax.tree.map(lambda x: pad(x, "constant"), prior)


def _build_history(padded: Array, running_minimum: bool = False) -> History:
    values = np.asarray(padded)
    values = values[np.isfinite(values) | (np.arange(len(values)) == 0)]
    return History(put_on_cpu(np.minimum.accumulate(values) if running_minimum else values))
