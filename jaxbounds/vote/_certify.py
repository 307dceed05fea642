"""The certificate of a weighted vote, recomputed in float64 from the exact counts."""

import math

import jax
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.pytrees import assemble
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.arrays import jit
from jaxbounds._numerics.floats import Numeric
from jaxbounds._runtime.allowance import Allowance
from jaxbounds._runtime.backend import device_float64, host_float64, is_reduced_on_device
from jaxbounds.certificate import Certificate
from jaxbounds.distributions import Categorical, read_distribution
from jaxbounds.extend._bound import Bound, BoundLike
from jaxbounds.vote._bounds import tandem_upper
from jaxbounds.vote._oracles import OFFSET
from jaxbounds.vote._rates import Rates
from jaxbounds.vote._statistics import Statistics, read_statistics

ALTERNATIVE = "optimal_posterior or a bound such as tandem_upper"
_NUMPY = Allowance(2**24)  # counts


def certify(
    stats: Statistics,
    posterior: Categorical | Numeric | None = None,
    *,
    delta: float,
    prior: Categorical | Numeric | None = None,
    bound: BoundLike = tandem_upper,
) -> Certificate:
    """Certifies the risk of `predict` with any weights, however they were chosen.

    The value is computed in float64, whatever JAX's precision, and rounded outward. The prior and
    the bound must have been chosen without the sample; to pick among bounds, use `compare`.

    Args:
        stats: From `statistics`.
        posterior: A `Categorical`, or probabilities `[M]`. By default, the prior.
        delta: The total failure probability.
        prior: A `Categorical`, or probabilities `[M]`. By default, uniform.
        bound: `bound(stats, posterior, *, prior, delta)`, which is given two `Categorical`s. Set
            any other keyword with `functools.partial`.

    Example:
        >>> stats = jb.vote.statistics(jnp.arange(1000) % 10 == jnp.c_[0:5], jnp.zeros(1000))
        >>> print(jb.vote.certify(stats, delta=0.05))  # doctest: +NORMALIZE_WHITESPACE
        With probability at least 95% over the sample (n = 1,000), the risk of the weighted vote is
        at most 0.1661 (tandem bound).
    """
    require_concrete(ALTERNATIVE, stats, posterior, delta, prior)
    require_same_order(posterior=posterior, prior=prior)
    prior = read_prior(prior, stats)
    rho = prior if posterior is None else read_weights("posterior", posterior, stats)
    return certificate_of(stats, rho, prior, read_bound(bound, delta, stats))


def read_bound(bound: BoundLike, delta: Numeric, stats: Statistics) -> Bound:
    """Checks that a bound applies to the statistics, and returns it with delta set."""
    checks.check_scalar("delta", delta, DELTA)
    found = Bound.of(bound)._leaving_open("prior", "delta")
    if not set(found.statistics) <= set(Rates._fields) or not found._accepts("prior"):
        raise ValueError(f"bound must be a bound on a vote, such as tandem_upper, but is {found}")
    if "disagreement" in found.statistics:
        stats._require_binary()
    if found._built_in and (offset := found.options.get("offset")) is not None:
        checks.check("offset", checks.as_real("offset", offset), OFFSET)  # jit would give NaN
    return found._given(delta=delta)


def read_weights(name: str, value: Categorical | Numeric, stats: Statistics) -> Categorical:
    """Checks and returns one distribution over the voters."""
    return read_distribution(name, value, read_statistics(stats).num_voters, "voters")


def read_prior(prior: Categorical | Numeric | None, stats: Statistics) -> Categorical:
    """Checks and returns a prior over the voters, which for None is uniform."""
    if prior is not None:
        return read_weights("prior", prior, stats)
    size = read_statistics(stats).num_voters
    return assemble(Categorical, logits=np.zeros(size), support=np.ones(size, bool))


def certificate_of(
    stats: Statistics, posterior: Categorical, prior: Categorical, bound: Bound
) -> Certificate:
    """Certifies checked arguments."""
    entries = sum(x.size for x in jax.tree.leaves(stats))
    numpy = bound._built_in and _NUMPY.covers(entries)
    is_in_place = not numpy and is_reduced_on_device(stats)
    with device_float64(stats) if is_in_place else host_float64(numpy):
        if not (numpy or is_in_place) and jax.default_backend() != "cpu":  # it may have no float64
            stats = jax.device_put(stats, jax.default_device.value)
        posterior, prior = jax.tree.map(_widen, (posterior, prior))
        rates = stats._rates(posterior, prior, ("gibbs_risk", "tandem_risk", *bound.statistics))
        if bound._built_in:
            value = np.asarray(_evaluate(bound._as_pytree(), rates))
        else:
            value = np.asarray(bound(stats, jax.device_put(posterior), prior=jax.device_put(prior)))
    used = {name: getattr(rates, name) for name in bound.statistics}
    terms = {name: float(rate.value) for name, rate in used.items()} | {"kl": float(rates.kl)}
    sizes = {"min_held_out": int(rates.gibbs_risk.n), "min_overlap": int(rates.tandem_risk.n)}
    if "disagreement" in used:
        sizes["num_unlabelled"] = int(stats.num_unlabelled)
    n = min((int(rate.n) for rate in used.values()), default=sizes["min_held_out"])
    return bound._certificate(
        value,
        (0, 1),
        terms | {name: float(size) for name, size in sizes.items()},
        variant="in lambda form" * (bound.options.get("form") == "lambda"),
        n=n,
        quantity="risk of the weighted vote",
        note=_why_vacuous(stats, rates, n) if np.all(value >= 1) else "",
    )


@jit
def _evaluate(bound: BoundLike, rates: Rates) -> Array:
    """Evaluates a bound on rates alone, so that one compilation serves ensembles of any size."""
    return bound(rates, None)


def _widen(x: Numeric) -> Numeric:
    return np.asarray(x, bool if x.dtype == bool else np.float64)


def _why_vacuous(stats: Statistics, rates: Rates, n: int) -> str:
    if n == 0 and int(rates.gibbs_risk.n) == 0:
        return f"Voter {np.asarray(stats.num_held_out).argmin()} held out no points."
    if n == 0:
        first, second = np.argwhere(np.asarray(stats._counts.tally.overlap) == 0)[0]
        return (
            f"The overlap is empty: voters {first} and {second} held out no point in common. "
            "Train each voter on fewer points, use fewer voters, or use the first-order bound."
        )
    if math.isinf(rates.kl):
        return "The posterior has mass where the prior has none."
    if float(rates.gibbs_risk.value) >= 0.5:
        return "The voters are wrong at least half of the time."
    return ""
