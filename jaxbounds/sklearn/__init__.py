"""Certified scikit-learn models and votes. This needs the extra `jaxbounds[sklearn]`."""

from jaxbounds._runtime import extras as _extras

_extras.require("sklearn", "sklearn", "jaxbounds.sklearn")

from jaxbounds.sklearn._aggregation import PACBayesClassifier
from jaxbounds.sklearn._certify import CertifiedVote, certify_hold_out, certify_out_of_bag
from jaxbounds.sklearn._model import certify_model, certify_refit

__all__ = [
    "CertifiedVote",
    "PACBayesClassifier",
    "certify_hold_out",
    "certify_model",
    "certify_out_of_bag",
    "certify_refit",
]
