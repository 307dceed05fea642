"""The certificate of one hypothesis drawn from a posterior (Blanchard & Fleuret 2007)."""

import math

import numpy as np

from jaxbounds import concentration
from jaxbounds._inputs.delta import Delta
from jaxbounds._numerics.floats import HostArray, own_rounding
from jaxbounds._runtime.backend import host_float64
from jaxbounds.certificate import Certificate

_SUM_ERROR = 64 * math.ulp(1)  # of NumPy's pairwise sum, relative to the magnitudes


def certify_one_draw(
    losses: HostArray,
    log_ratio: float,
    *,
    delta: float,
    range: tuple[float, float] = (0, 1),
    num_draws: int = 1,
) -> Certificate:
    """Inverts kl(L̂(h)‖L(h)) ≤ max(0, ln(ρ(h)/π(h)) + ln(2√n·num_draws/δ))/n.

    Args:
        losses: Those of h on n examples that the prior has not seen.
        log_ratio: ln(ρ(h)/π(h)), rounded up.
        delta: The total failure probability, over the sample and the draws.
        range: The (low, high) of a loss.
        num_draws: How many draws h was chosen among.
    """
    n, x = len(losses), losses.astype(np.float64)
    most = x.mean() + (_SUM_ERROR + own_rounding(losses)) * abs(x).mean()
    level = log_ratio + math.log(2 * math.sqrt(n) * num_draws) - math.log(delta)
    level += _SUM_ERROR * (abs(level) + abs(log_ratio))
    value = range[1]
    if math.isfinite(level):
        setting = {"n": n, "delta": Delta(np.asarray(max(level, _SUM_ERROR))), "range": range}
        with host_float64(numpy=True):
            value = float(concentration.kl_upper(np.clip(most, *range), **setting))
    notes = ["The probability is over the draw too."]
    notes += ["The prior has no density at these weights."] * math.isinf(log_ratio)
    return Certificate(
        value=value,
        side="upper",
        range=range,
        delta=delta,
        n=n,
        method="PAC-Bayes-kl for one draw" + f", the best of {num_draws:,}" * (num_draws > 1),
        quantity="risk of the drawn model",
        terms={"empirical_risk": float(x.mean()), "log_ratio": log_ratio},
        delta_spent={"draws": delta},
        note=" ".join(notes),
    )
