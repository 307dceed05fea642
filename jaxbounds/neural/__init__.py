"""Neural networks that are trained and certified on the same data."""

from jaxbounds.neural._certify import certify
from jaxbounds.neural._minimize import Fit, minimize
from jaxbounds.neural._mlp import MLP
from jaxbounds.neural._one_draw import Draw, certify_draw
from jaxbounds.neural._preprocessing import standardise
from jaxbounds.neural._recursion import Recursion, RecursiveFit, recursive
from jaxbounds.neural._surrogates import bounded_cross_entropy

__all__ = [
    "MLP",
    "Draw",
    "Fit",
    "Recursion",
    "RecursiveFit",
    "bounded_cross_entropy",
    "certify",
    "certify_draw",
    "minimize",
    "recursive",
    "standardise",
]
