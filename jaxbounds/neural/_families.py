"""What certifying asks of a posterior of any family: independent draws, and its KL or density."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, Protocol

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.contracts import contract, uses_key
from jaxbounds._inputs.domains import FINITE, LOGITS, NON_NEGATIVE
from jaxbounds._inputs.pytrees import assemble, floating_part
from jaxbounds._numerics.floats import Numeric, is_floating, own_rounding
from jaxbounds._runtime.backend import device_float64, host_float64, is_reduced_on_device
from jaxbounds.gaussian import Gaussian, certified_kl, drop_frozen_leaves

_KL_EPSILONS = 64  # allowed for the rounding of a user's sum, relative to 1 + KL


class Posterior(Protocol):
    """A distribution over a model's parameters."""

    def sample(self, key: Array) -> Any:
        """Draws one set of parameters, in JAX."""

    def kl(self, other: Any, /) -> Numeric:
        """Returns KL(self‖other), exact or too large."""


def check_family(name: str, posterior: Any, method: str = "kl(prior)") -> None:
    """Raises unless it has finite parameters and the method, and draws from its key."""
    if not all(callable(getattr(posterior, x, None)) for x in ("sample", method.partition("(")[0])):
        raise ValueError(
            f"{name} must be a Gaussian, or have the methods sample(key) and {method}, "
            f"but is a {type(posterior).__name__}"
        )
    for path, leaf in jax.tree.leaves_with_path(floating_part(posterior)[0]):
        checks.check(name + jax.tree_util.keystr(path), leaf, FINITE)
    if type(posterior) is not Gaussian and not uses_key(_trace_draw(posterior)[0]):
        raise ValueError(f"{name}.sample must take its randomness from its key, but ignores it")


def check_density(posterior: Any, prior: Any) -> None:
    """Raises unless both have a density, over parameters of the same shapes."""
    check_family("posterior", posterior, "log_prob(params)")
    if not callable(getattr(prior, "log_prob", None)):
        raise ValueError(
            "prior must be a Gaussian, or have the method log_prob(params), "
            f"but is a {type(prior).__name__}"
        )
    _check_same_shapes(posterior, prior)


def drawn_shapes(posterior: Posterior) -> Any:
    """Returns the shape and dtype of each array in a draw."""
    return _trace_draw(posterior)[1]


def kl_rounded_up(posterior: Posterior, prior: Any) -> float:
    """Returns KL(posterior‖prior), computed in float64 as far as the family allows."""
    if type(posterior) is Gaussian:
        return certified_kl(posterior, prior)
    _check_same_shapes(posterior, prior)
    with _widen((posterior, prior)) as wide:
        kl = checks.as_real("posterior.kl(prior)", wide[0].kl(wide[1]))
    with contract("posterior.kl(prior) must be one number, summed over the parameters"):
        chex.assert_rank(kl, 0)
    most = float(kl) + _KL_EPSILONS * max(own_rounding(kl), math.ulp(1)) * (1 + abs(float(kl)))
    checks.check_scalar("posterior.kl(prior)", most, NON_NEGATIVE)
    return most


def log_ratio_rounded_up(posterior: Any, prior: Any, params: Any) -> float:
    """Returns ln(posterior(params)/prior(params)), in float64 as far as the families allow."""
    # A leaf that only the posterior freezes would be left out of its density, and not the prior's.
    if type(posterior) is type(prior) is Gaussian:
        if math.isinf(certified_kl(posterior, prior)):
            return math.inf
        # The frozen leaves are equal, so they need no float64 copy.
        params = drop_frozen_leaves(posterior, params)
        posterior, prior = (
            assemble(Gaussian, mean=drop_frozen_leaves(x, x.mean), log_std=x.log_std)
            for x in (posterior, prior)
        )
    if type(posterior) is Gaussian and type(prior) is not Gaussian and _freezes_floats(posterior):
        raise ValueError("a posterior with frozen leaves needs a Gaussian prior that freezes them")
    total = 0.0
    for name, family, sign in ("posterior", posterior, 1), ("prior", prior, -1):
        with _widen((family, params)) as (wide, point):
            value = checks.as_real(f"{name}.log_prob", wide.log_prob(point))
        with contract(f"{name}.log_prob must be one number, summed over the parameters"):
            chex.assert_rank(value, 0)
        checks.check(f"{name}.log_prob of a draw", value, FINITE if sign == 1 else LOGITS)
        # Each parameter adds a term to the sum, and terms of either sign may cancel.
        scale = abs(float(value)) + sum(np.size(x) for x in jax.tree.leaves(params))
        total += sign * float(value) + _KL_EPSILONS * max(own_rounding(value), math.ulp(1)) * scale
    return total


def _freezes_floats(gaussian: Gaussian) -> bool:
    return sum(map(is_floating, jax.tree.leaves(gaussian.mean))) > len(
        jax.tree.leaves(gaussian.log_std)
    )


def _check_same_shapes(posterior: Any, prior: Any) -> None:
    if callable(getattr(prior, "sample", None)):
        with contract("posterior and prior must draw parameters of the same shapes"):
            chex.assert_trees_all_equal_shapes(drawn_shapes(posterior), drawn_shapes(prior))


def _trace_draw(posterior: Posterior) -> tuple[Any, Any]:
    def arrays(key: Array) -> Any:
        return jax.tree.map(lambda x: x if hasattr(x, "dtype") else None, posterior.sample(key))

    return jax.make_jaxpr(arrays, return_shape=True)(jax.random.key(0))


@contextlib.contextmanager
def _widen(tree: Any) -> Iterator[Any]:
    """Yields the pytree in float64, in a JAX context on the devices that hold it or on the CPU."""
    is_on_device = is_reduced_on_device(tree)

    def widen_leaf(leaf: Any) -> Any:
        if not is_floating(leaf):
            return leaf
        return jnp.asarray(leaf if is_on_device else np.asarray(leaf, np.float64), np.float64)

    with device_float64(tree) if is_on_device else host_float64():
        yield jax.tree.map(widen_leaf, tree)
