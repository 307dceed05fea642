"""Gradient descent on a bound over a finite set, scaled so that no optimiser needs tuning."""

__lazy_modules__ = ["optax"]

import functools

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbounds._inputs.checks import nan_unless
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds.distributions import Categorical
from jaxbounds.optimize._descend import Descent, History, check_history
from jaxbounds.pacbayes._bounds import lambda_upper
from jaxbounds.pacbayes._gibbs import LARGEST_TILT, GibbsFamily
from jaxbounds.pacbayes._problem import Problem
from jaxbounds.pacbayes._single_pass import summarise_in_one_pass


def descend_bound(
    family: GibbsFamily,
    problem: Problem,
    optimizer: optax.GradientTransformation,
    num_steps: int,
    progress: bool | None,
) -> tuple[Categorical, History]:
    """Descends over the logits ln π − tilt·excess + offsets, which span all posteriors.

    Plain logits would have to travel about √n, on gradients of about 1/M. The logarithm of a
    shared tilt covers that distance in ln n. It is folded back at the largest tilt of any use,
    since a line search that overshoots would be stranded where the bound is flat. The objective
    is the logarithm of the bound's height above a floor, so its gradient does not fade.
    """
    floor, log_cap = _limits(family)
    if (family.least == family.most).all():  # the prior is optimal
        return family.posterior(jnp.zeros_like(family.least)), History(floor[None])
    info = jnp.finfo(floor.dtype)
    floor -= 64 * info.eps * abs(floor) + jnp.sqrt(info.tiny)

    def unpack(params: dict[str, Array]) -> tuple[Array, Array]:
        return jnp.exp(log_cap - abs(log_cap - params["log_tilt"])), params["offsets"]

    def objective(params: dict[str, Array], *_: object) -> Array:
        mean_excess, kl = _summarise(family, *unpack(params))
        value = jnp.log(_unsaturated(family, problem, mean_excess, kl) - floor)
        return nan_unless(~jnp.isnan(kl), value)  # any NaN parameter makes KL NaN

    def at(log_tilt: Array) -> dict[str, Array]:
        offsets = jnp.zeros_like(family.excess[0])
        return {"log_tilt": jnp.full_like(family.least, log_tilt), "offsets": offsets}

    gentle = jnp.minimum(0, log_cap - 1)
    start, steep = at(gentle), _end_of_plateau(family, gentle, log_cap)
    if steep > gentle:
        start = min(start, at(steep), key=objective)
    descent = Descent(objective, optimizer, num_steps, progress, noisy=False, checks_params=False)
    end, history = descent.run(start, None, "descend")
    check_history(history, lambda: objective(start))
    return family.posterior(*unpack(end)), History(floor + jnp.exp(history.values))


def _summarise(family: GibbsFamily, tilt: Array, offsets: Array) -> tuple[Array, Array]:
    if len(tilt) > 1:  # the number of covariances is quadratic in the number of statistics
        return family.summarise(tilt, offsets)
    in_one_pass = functools.partial(summarise_in_one_pass, family)
    return lax.platform_dependent(tilt, offsets, cpu=family.summarise, default=in_one_pass)


@bounded_jit
def _limits(family: GibbsFamily) -> tuple[Array, Array]:
    """Returns the least that the bound could be, and the log of the largest tilt worth trying."""
    zeros = jnp.zeros_like(family.least)
    ends = jax.vmap(family.summarise)(jnp.stack([zeros, zeros + LARGEST_TILT]))
    _, wanted = jax.vmap(family.linearise)(*ends)
    cap = jnp.where(wanted[1].max() > 0, 1.25 * jnp.nanmax(wanted), LARGEST_TILT)
    return family.value(zeros, zeros[0]), jnp.log(cap)


@bounded_jit
def _end_of_plateau(family: GibbsFamily, first: Array, last: Array) -> Array:
    """Returns the first log tilt that lowers the risk by 0.1% of what it could.

    Where the good hypotheses have almost no prior mass, the bound is flat to rounding until then.
    """

    def excess(log_tilt: Array) -> Array:
        return family.summarise(jnp.full_like(family.least, jnp.exp(log_tilt)))[0].sum()

    level = 0.999 * excess(first - jnp.inf)
    return lax.while_loop(
        lambda x: (excess(x) > level) & (x + 0.2 < last), lambda x: x + 0.2, first
    )


def _unsaturated(family: GibbsFamily, problem: Problem, mean_excess: Array, kl: Array) -> Array:
    """Adds the quadratic relaxation to a bound that has gone flat at the top of its range."""
    value = family.value(mean_excess, kl)
    low, high = map(float, problem.range)
    if high - low == jnp.inf:
        return value
    saturated = abs(value - high) <= 1e-4 * (high - low)
    risk = clip_rounding(mean_excess.mean(), 0, 1)
    return value + jnp.where(
        saturated, (high - low) * lambda_upper(risk, kl=kl, n=problem.n, delta=problem.delta), 0
    )
