"""The kl inequality."""

from typing import Literal

from jax import Array

from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import IN_RANGE, RANGE, SAMPLE_SIZE
from jaxbounds._numerics.counting import kl_moment
from jaxbounds._numerics.floats import Numeric, Toward, uncast
from jaxbounds._numerics.ranges import kl_inverse_in_range
from jaxbounds.extend._formula import formula


@formula(mean=IN_RANGE.up, n=SAMPLE_SIZE, delta=DELTA, range=RANGE)
def kl_upper(mean: Numeric, *, n: Numeric, delta: Numeric, range: Numeric = (0, 1)) -> Array:
    """Bounds an expectation from above with probability at least 1 − delta (Langford 2005).

        μ ≤ kl_inverse_upper(mean, ln(1/δ)/n),  after scaling the range to [0, 1].

    The samples must be independent, or drawn without replacement, and lie in a range fixed
    beforehand. This is never looser than `hoeffding_upper`, and far tighter near either end of
    the range. It is one-sided: for both sides at once, use `kl_interval`.

    Args:
        mean: The sample mean, `[...]`.
        n: The sample size, `[...]`.
        delta: The failure probability, `[...]`.
        range: (low, high), `[..., 2]`.

    Example:
        >>> print(f"{jb.concentration.kl_upper(0.1, n=1000, delta=0.01):.4f}")
        0.1312
    """
    return kl_inverse_in_range(mean, delta.budget(n), range, Toward.UP)


@formula(mean=IN_RANGE.down, n=SAMPLE_SIZE, delta=DELTA, range=RANGE)
def kl_lower(mean: Numeric, *, n: Numeric, delta: Numeric, range: Numeric = (0, 1)) -> Array:
    """Bounds an expectation from below; the mirror image of `kl_upper`.

    Example:
        >>> print(f"{jb.concentration.kl_lower(0.1, n=1000, delta=0.01):.4f}")
        0.0737
    """
    return kl_inverse_in_range(mean, delta.budget(n), range, Toward.DOWN)


@formula(mean=IN_RANGE, n=SAMPLE_SIZE, delta=DELTA, range=RANGE)
def kl_interval(
    mean: Numeric,
    *,
    n: Numeric,
    delta: Numeric,
    range: Numeric = (0, 1),
    form: Literal["union", "moment", "xi"] = "union",
) -> tuple[Array, Array]:
    """Returns lower and upper bounds that hold together with probability at least 1 − delta.

        kl(mean‖μ) ≤ ln(2/δ)/n      in the union form, which spends δ/2 on each side;
        kl(mean‖μ) ≤ ln(2√n/δ)/n    in the moment form (Maurer 2004), for i.i.d. samples;
        kl(mean‖μ) ≤ ln(ξ(n)/δ)/n   in the xi form, which is that with `information.xi`.

    The union form is tightest. The others extend to PAC-Bayes. The remaining arguments are those
    of `kl_upper`.

    Example:
        >>> lower, upper = jb.concentration.kl_interval(0.1, n=1000, delta=0.01)
        >>> print(f"{lower:.4f} {upper:.4f}")
        0.0719 0.1337
    """
    budget = (delta / (2 if form == "union" else kl_moment(n, form == "xi"))).budget(n)
    return (
        kl_inverse_in_range(uncast(mean, Toward.DOWN), budget, range, Toward.DOWN),
        kl_inverse_in_range(uncast(mean, Toward.UP), budget, range, Toward.UP),
    )
