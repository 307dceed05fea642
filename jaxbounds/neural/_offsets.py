"""A posterior as offsets from its prior, in units that one learning rate suits for every layer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs.pytrees import assemble
from jaxbounds.gaussian import Gaussian

_LOG_STD_UNIT = 0.1


class Offsets(NamedTuple):
    """Both have the structure of the prior's `log_std`.

    Attributes:
        mean: In standard deviations of the prior.
        log_std: In tenths. None keeps the prior's.
    """

    mean: Any
    log_std: Any

    @classmethod
    def zero(cls, prior: Gaussian) -> "Offsets":
        """Returns those of the prior itself."""
        zeros = jax.tree.map(jnp.zeros_like, prior.log_std)
        return cls(zeros, zeros)

    def added_to(self, prior: Gaussian) -> Gaussian:
        """Returns the posterior."""

        def move(mean: Any, log_std: Array | None, offset: Array) -> Any:
            return mean if log_std is None else mean + jnp.exp(log_std) * offset

        mean, log_std = jax.tree.map(move, prior.mean, prior.log_std, self.mean), prior.log_std
        if self.log_std is not None:
            log_std = jax.tree.map(lambda x, u: x + _LOG_STD_UNIT * u, log_std, self.log_std)
        return assemble(Gaussian, mean=mean, log_std=log_std)

    def kl(self) -> Array:
        """Returns the KL from the prior, cheaply. A certificate recomputes it."""
        ratios = [2 * _LOG_STD_UNIT * u for u in jax.tree.leaves(self.log_std)]
        terms = [*(x**2 for x in jax.tree.leaves(self.mean)), *(jnp.expm1(r) - r for r in ratios)]
        return abs(jnp.stack([x.sum() for x in terms]).sum() / 2)
