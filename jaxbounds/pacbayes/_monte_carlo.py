"""PAC-Bayes-kl for a posterior whose empirical risk can only be estimated."""

from collections.abc import Mapping
from typing import Any

from jax import Array

from jaxbounds._inputs.delta import Delta
from jaxbounds._inputs.domains import FRACTION, IN_RANGE, RANGE, SAMPLE_SIZE
from jaxbounds._numerics.floats import Numeric, Toward
from jaxbounds._numerics.ranges import kl_inverse_in_range
from jaxbounds.extend._formula import formula
from jaxbounds.pacbayes._bounds import SETTING, budget, pac_bayes

DEFAULT_SHARE = 0.25
_DOMAINS = SETTING | {"num_draws": SAMPLE_SIZE, "draws_share": FRACTION, "range": RANGE}


def _shares(delta: float, options: Mapping[str, Any]) -> dict[str, float]:
    draws = delta * float(options.get("draws_share", DEFAULT_SHARE))
    return {"bound": delta - draws, "draws": draws}


@pac_bayes("kl with Monte Carlo", "upper", events=_shares)
@formula(estimate=IN_RANGE.up, **_DOMAINS)
def monte_carlo_upper(
    estimate: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    num_draws: Numeric,
    delta: Numeric,
    draws_share: Numeric = DEFAULT_SHARE,
    range: Numeric = (0, 1),
    xi: bool = False,
) -> Array:
    """Returns `kl_upper` for a risk estimated by drawing hypotheses (Langford & Caruana 2002).

        L(ρ) ≤ kl_upper(kl_inverse_upper(estimate, ln(1/δ')/num_draws)) at δ − δ',

    with δ' = draws_share·δ. Freeze the posterior before drawing. The draws pay for one posterior,
    so divide delta by the number of candidates whose estimates you compare. Given to `minimize`,
    it takes exact risks, and finds the posterior that would be best to draw from.

    Args:
        estimate: The mean loss of the drawn hypotheses, `[...]`. Either each is scored on the whole
            sample, or every one of the n examples is scored by equally many draws of its own. An
            estimate from only some of the examples, such as a fixed subset, certifies nothing.
        kl: KL(posterior‖prior), exact or too large, `[...]`.
        n: The sample size, `[...]`.
        num_draws: How many hypotheses were drawn independently, `[...]`. That is never draws ×
            examples: a draw that a minibatch shares counts once.
        delta: The total failure probability, over the sample and the draws, `[...]`.
        draws_share: The fraction of delta that the draws take, fixed beforehand, `[...]`.
        range: The (low, high) of the loss, `[..., 2]`.
        xi: As in `kl_upper`.

    Example:
        >>> bound = jb.pacbayes.monte_carlo_upper(
        ...     0.1, kl=5, n=1000, num_draws=100, delta=0.05, draws_share=0.2
        ... )
        >>> print(f"{bound:.4f}")
        0.2832
    """
    return _bound(estimate, kl, n, num_draws, delta, draws_share, range, xi, Toward.UP)


@pac_bayes("kl with Monte Carlo", "lower", events=_shares)
@formula(estimate=IN_RANGE.down, **_DOMAINS)
def monte_carlo_lower(
    estimate: Numeric,
    *,
    kl: Numeric,
    n: Numeric,
    num_draws: Numeric,
    delta: Numeric,
    draws_share: Numeric = DEFAULT_SHARE,
    range: Numeric = (0, 1),
    xi: bool = False,
) -> Array:
    """Mirrors `monte_carlo_upper`. Each side takes its own delta.

    Example:
        >>> bound = jb.pacbayes.monte_carlo_lower(0.1, kl=5, n=1000, num_draws=1000, delta=0.05)
        >>> print(f"{bound:.4f}")
        0.0399
    """
    return _bound(estimate, kl, n, num_draws, delta, draws_share, range, xi, Toward.DOWN)


def _bound(
    estimate: Array,
    kl: Array,
    n: Array,
    num_draws: Array,
    delta: Delta,
    share: Array,
    limits: Array,
    xi: bool,
    side: Toward,
) -> Array:
    risk = kl_inverse_in_range(estimate, (delta / (1 / share)).budget(num_draws), limits, side)
    return kl_inverse_in_range(risk, budget(kl, n, delta / (1 / (1 - share)), xi), limits, side)
