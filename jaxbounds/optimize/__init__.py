"""Gradient descent on any objective, over any pytree, with any optax optimiser."""

from jaxbounds.optimize._descend import History, descend

__all__ = ["History", "descend"]
