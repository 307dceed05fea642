"""The binary kl divergence and its inverses."""

from jax import Array

from jaxbounds._inputs.domains import NON_NEGATIVE, PROBABILITY
from jaxbounds._numerics import kl_derivatives
from jaxbounds._numerics.floats import Numeric, Toward
from jaxbounds.extend._formula import formula

__all__ = ["binary_kl", "kl_inverse_lower", "kl_inverse_upper"]


@formula(p=PROBABILITY, q=PROBABILITY)
def binary_kl(p: Numeric, q: Numeric) -> Array:
    """Returns the Kullback-Leibler divergence (1951) of Bernoulli(p) from Bernoulli(q).

        kl(p‖q) = p·ln(p/q) + (1 − p)·ln((1 − p)/(1 − q)),  with 0·ln 0 = 0.

    It is accurate to a few machine epsilons, relative, also where q is close to p. An infinite
    derivative at 0 or 1 is replaced by a large finite one of the same sign.

    Args:
        p: Probabilities, `[...]`.
        q: Probabilities, `[...]`.

    Example:
        >>> print(f"{jb.binary_kl(0.1, 0.3):.5f}")
        0.11632
    """
    return kl_derivatives.kl(p, q)


@formula(p=PROBABILITY.up, budget=NON_NEGATIVE.up)
def kl_inverse_upper(p: Numeric, budget: Numeric) -> Array:
    """Returns the largest q in [p, 1] with kl(p‖q) ≤ budget.

    The result is never below the exact value. It is within 32 machine epsilons, relative, of the
    exact value at a budget 32 epsilons larger, for a budget of 0 or of at least 1e-20.

    Derivatives come from the implicit function theorem, in forward and reverse mode:

        ∂q/∂budget = q(1 − q)/(q − p),  ∂q/∂p = ∂q/∂budget · ln[q(1 − p)/(p(1 − q))].

    First and second derivatives are finite everywhere. With `tiny` the least normal float:

    | Where | ∂q/∂p | ∂q/∂budget | Second derivatives |
    |---|---|---|---|
    | p = 0 | as at p = tiny | exp(−budget) | 0, except in the budget |
    | budget = 0 | 1 | as at budget = tiny/eps² | 0 |
    | p = 1, or 1 − q < tiny·(1 − p) | 0 (1 if budget = 0) | 0 | 0 |

    Args:
        p: Probabilities, `[...]`.
        budget: Non-negative and possibly infinite, `[...]`.

    Example:
        >>> print(f"{jb.kl_inverse_upper(0.1, 0.2):.5f}")
        0.37839
        >>> print(f"{jax.grad(jb.kl_inverse_upper)(0.1, 0.2):.4f}")
        1.4370
    """
    return kl_derivatives.kl_inverse(p, budget, Toward.UP)


@formula(p=PROBABILITY.down, budget=NON_NEGATIVE.up)
def kl_inverse_lower(p: Numeric, budget: Numeric) -> Array:
    """Returns the smallest q in [0, p] with kl(p‖q) ≤ budget.

    This mirrors `kl_inverse_upper`, as 1 − kl_inverse_upper(1 − p, budget), and so do its
    accuracy and its derivatives at the edges. The result is never above the exact value, keeps
    its relative accuracy however small it is, and is 0 below the least normal float.

    Args:
        p: Probabilities, `[...]`.
        budget: Non-negative and possibly infinite, `[...]`.

    Example:
        >>> print(f"{jb.kl_inverse_lower(0.01, 0.5):.3g}")
        7.13e-25
    """
    return kl_derivatives.kl_inverse(p, budget, Toward.DOWN)
