"""The bounds on a vote that come from Markov's inequality, of first and second order."""

from jax import Array

from jaxbounds._numerics.floats import Numeric, Toward, nudge
from jaxbounds.distributions import Categorical
from jaxbounds.vote._intervals import Form, intervals, on_intervals
from jaxbounds.vote._statistics import Statistics


@on_intervals("first-order bound", "gibbs_risk")
def first_order_upper(
    stats: Statistics,
    posterior: Categorical | Numeric,
    *,
    prior: Categorical | Numeric | None = None,
    delta: Numeric,
    form: Form = "kl",
    xi: bool = False,
) -> Array:
    """Bounds the risk of a vote by twice its Gibbs risk (Langford & Shawe-Taylor 2002).

        L(vote) ≤ 2·kl_inverse_upper(gibbs_risk, ε(KL, min_held_out, δ))

    It is often the tightest, but it ignores that errors cancel. Minimising it moves the weight to
    a few voters, which can multiply the vote's true error. The arguments are those of
    `tandem_upper`.

    Example:
        >>> stats = jb.vote.statistics(jnp.arange(1000) % 10 == jnp.c_[0:5], jnp.zeros(1000))
        >>> print(f"{jb.vote.first_order_upper(stats, [0.2] * 5, delta=0.05):.4f}")
        0.2792
    """
    (gibbs,) = intervals(stats, posterior, prior, delta, "gibbs_risk", form=form, xi=xi)
    return 2 * gibbs.high


@on_intervals("tandem bound", "tandem_risk")
def tandem_upper(
    stats: Statistics,
    posterior: Categorical | Numeric,
    *,
    prior: Categorical | Numeric | None = None,
    delta: Numeric,
    form: Form = "kl",
    xi: bool = False,
) -> Array:
    """Bounds the risk of a vote by how often two voters err together (Masegosa et al. 2020).

        L(vote) ≤ 4·kl_inverse_upper(tandem_risk, ε(2·KL, min_overlap, δ))

    Here ε(KL, n, δ) = (KL + ln(2√n/δ))/n. It holds with probability at least 1 − delta for all
    posteriors at once, under the assumptions of `statistics`, for a prior chosen without the data.
    It covers `predict`, for any number of classes and however ties are broken. Like every bound
    here it is not clipped, and it is at least 1 if a rate that it needs has no points.

    Args:
        stats: From `statistics`.
        posterior: The voters' weights: a `Categorical`, or probabilities `[..., M]`.
        prior: The same. By default, uniform.
        delta: The total failure probability, `[...]`.
        form: "lambda" relaxes each kl inverse as `pacbayes.lambda_upper` and `lambda_lower` do,
            at the best λ. It holds on the same event, and is looser.
        xi: Whether to replace 2√n by the smaller `information.xi(n)`, which costs nothing.

    Example:
        >>> stats = jb.vote.statistics(jnp.arange(1000) % 10 == jnp.c_[0:5], jnp.zeros(1000))
        >>> print(f"{jb.vote.tandem_upper(stats, [0.2] * 5, delta=0.05):.4f}")
        0.1660
    """
    (tandem,) = intervals(stats, posterior, prior, delta, "tandem_risk", form=form, xi=xi)
    return 4 * tandem.high


@on_intervals("disagreement bound", "gibbs_risk", "disagreement")
def disagreement_upper(
    stats: Statistics,
    posterior: Categorical | Numeric,
    *,
    prior: Categorical | Numeric | None = None,
    delta: Numeric,
    form: Form = "kl",
    xi: bool = False,
) -> Array:
    """Bounds the risk of a vote on two classes, using unlabelled points (Masegosa et al. 2020).

        L(vote) ≤ 4·kl_inverse_upper(gibbs_risk, ε(KL, min_held_out, δ/2))
                − 2·kl_inverse_lower(disagreement, ε(2·KL, min_overlap + num_unlabelled, δ/2))

    The arguments are those of `tandem_upper`.

    Raises:
        ValueError: If there are more than two classes.

    Example:
        >>> stats = jb.vote.statistics(jnp.arange(1000) % 10 == jnp.c_[0:5], jnp.zeros(1000))
        >>> print(f"{jb.vote.disagreement_upper(stats, [0.2] * 5, delta=0.05):.4f}")
        0.3312
    """
    gibbs, disagreement = intervals(
        stats, posterior, prior, delta, "gibbs_risk", "disagreement", form=form, xi=xi
    )
    return nudge(4 * gibbs.high - 2 * disagreement.low, Toward.UP, 1)
