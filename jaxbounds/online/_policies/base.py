"""What policies share: their parameters, and the checks of their feedback."""

import copy
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import WHOLE_SIZE, Domain
from jaxbounds._inputs.pytrees import set_fields
from jaxbounds._numerics.floats import Numeric
from jaxbounds.online._protocols import Choice, Feedback


class BanditPolicy:
    """Learns from the played arm's loss."""

    feedback: ClassVar[Feedback] = "bandit"

    def _read_loss(self, choice: Choice, loss: Array) -> Array:
        if jnp.shape(loss) not in (jnp.shape(choice.arm), (), (1,) * jnp.ndim(choice.arm)):
            raise ValueError(
                f"{type(self).__name__} takes one arm's loss in each run, of shape "
                f"{jnp.shape(choice.arm)}, but loss has shape {jnp.shape(loss)}"
            )
        return jnp.asarray(loss)


class Tuned:
    """A mixin for policies that can be tuned for a `horizon`."""

    horizon: Array | None

    def with_horizon(self, horizon: int | Array) -> Self:
        """Returns a copy that is tuned for this many rounds. A given rate stays as it is."""
        tuned = copy.copy(self)
        set_fields(tuned, horizon=jnp.asarray(horizon, jnp.float32))
        return tuned

    def _tune(self, horizon: Numeric | None, domain: Domain, **rate: Numeric | None) -> None:
        """Sets the horizon, or else the one parameter that it would decide."""
        for name, value in rate.items():
            if value is not None and horizon is not None:
                raise ValueError(f"give at most one of {name}= and horizon=")
            set_fields(self, **{name: optional(name, value, domain)})
        set_fields(self, horizon=optional("horizon", horizon, WHOLE_SIZE))

    def _known_horizon(self) -> Array:
        if self.horizon is None:
            raise ValueError(f"{type(self).__name__} needs horizon= here, but has none")
        return scalar("horizon", self.horizon)


def optional(name: str, value: Numeric | None, domain: Domain) -> Array | None:
    """Checks a parameter that may be left out."""
    return None if value is None else checks.checked(name, value, domain)


def scalar(name: str, parameter: Array) -> Array:
    """Returns a parameter in float32. An array of them would broadcast over the runs."""
    if parameter.ndim:
        raise ValueError(
            f"{name} must be one number unless vmapped, but has shape {parameter.shape}; "
            "to compare several, give `sweep` a list of policies"
        )
    return parameter.astype(jnp.float32)


def as_float(t: Array) -> Array:
    """Returns a round or a count in the precision that policies compute in."""
    return jnp.asarray(t, jnp.float32)
