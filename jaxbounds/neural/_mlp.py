"""A dense network whose random weights need never be drawn."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.domains import FINITE, WHOLE_SIZE
from jaxbounds._inputs.pytrees import set_fields
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import Numeric
from jaxbounds._numerics.special import root
from jaxbounds._runtime.unrolled_keys import unrolled
from jaxbounds.gaussian import Gaussian

_NOISE = 0.5  # a prior's std, over that of its means
_INITIALISE = 0x5EED0002  # keeps these draws apart from others that the caller makes with the key
# Outside this, part of a variance could be lost below the range of float32.
_LOG_STD = FINITE.but(allowed="between -27 and 12", contains=lambda x: (x > -27) & (x < 12))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class MLP:
    """A dense network. `model(params, x)` gives the outputs of the last layer, such as logits.

    The parameters are a list with a dict of "weight" `[in, out]` and "bias" `[out]` for each layer.
    The inputs are `[..., sizes[0]]`, or rows such as images that flatten to that.

    Attributes:
        sizes: The number of inputs, of units in each hidden layer, and of outputs.
        activation: Applied after every layer but the last, to one row `[1, units]` at a time.

    Example:
        >>> model, key = jb.neural.MLP((4, 16, 3)), jax.random.key(0)
        >>> model(model.prior(key).sample(key), jnp.ones((5, 2, 2))).shape
        (5, 3)
    """

    sizes: tuple[int, ...]
    activation: Callable[[Array], Array]

    def __init__(
        self, sizes: Sequence[int], activation: Callable[[Array], Array] = jax.nn.relu
    ) -> None:
        widths = checks.vector("sizes", sizes, WHOLE_SIZE.but(min_length=2))
        if not callable(activation):
            raise ValueError(f"activation must be a function, but is {activation!r}")
        set_fields(self, sizes=tuple(map(int, widths)), activation=activation)

    def __call__(self, params: Any, x: Numeric) -> Array:
        """Runs one network on all rows."""
        self._check_structure("params", params)
        outputs = self._inputs(x, params)
        for depth, layer in enumerate(params):
            inputs = self._activate(outputs) if depth else outputs
            outputs = _affine(inputs, layer["weight"], layer["bias"], "highest")
        return outputs

    def prior(self, key: Array, *, std: Any = None) -> Gaussian:
        """Returns a prior that has seen no data, for inputs of about unit size.

        Hidden weights are centred on a draw from N(0, 1/inputs), which tells the units apart.
        Biases are centred on 0, and so is the last layer unless it is frozen.

        Args:
            key: For that draw.
            std: As in `Gaussian.around`: one number, or a list with one for each layer, and None
                to freeze it. By default, 0.5/√inputs in each layer.
        """
        checks.check_key(key)
        mean = _initialise(jax.random.fold_in(key, _INITIALISE), self.sizes)
        scaled = [_NOISE / math.sqrt(inputs) for inputs in self.sizes[:-1]]
        prior = Gaussian.around(mean, std=scaled if std is None else std)
        if prior.log_std[-1]["weight"] is not None:
            mean[-1]["weight"] = jnp.zeros_like(mean[-1]["weight"])
        return Gaussian(mean, prior.log_std)

    def sample_outputs(self, key: Array, posterior: Gaussian, x: Numeric) -> Array:
        """Runs each row of `x` through a network of its own, drawn from the posterior.

        Given a layer's input, its pre-activations are independent Gaussians. Drawing those has
        exactly the law of drawing the weights, for two matrix products a layer (Kingma, Salimans &
        Welling 2015). It is differentiable.

        Example:
            >>> model, key = jb.neural.MLP((4, 16, 3)), jax.random.key(0)
            >>> logits = model.sample_outputs(key, model.prior(key), jnp.ones((2, 4)))
            >>> logits.shape, bool((logits[0] != logits[1]).all())
            ((2, 3), True)
        """
        checks.check_key(key)
        check_posterior(self, "posterior", posterior)
        return output_sampler(self, posterior, x, "highest")(key)

    def _activate(self, values: Array) -> Array:
        """Shows the activation single rows, so that it cannot mix examples."""
        rows = jax.vmap(self.activation)(jnp.expand_dims(values.reshape(-1, values.shape[-1]), 1))
        return rows.reshape(values.shape)

    def _inputs(self, x: Numeric, params: Any) -> Array:
        inputs, size = checks.checked("x", x, FINITE), self.sizes[0]
        if inputs.ndim > 2 and math.prod(inputs.shape[1:]) == size:
            inputs = inputs.reshape(len(inputs), size)
        if inputs.shape[-1:] != (size,):
            found = math.prod(inputs.shape[inputs.ndim > 1 :])
            raise ValueError(f"x must have {size} features in each row, but has {found}")
        return inputs.astype(jnp.result_type(params[0]["weight"]))

    def _check_structure(self, name: str, params: Any) -> None:
        wanted = [{"weight": pair, "bias": pair[1:]} for pair in itertools.pairwise(self.sizes)]
        if (shapes := jax.tree.map(jnp.shape, params)) not in (wanted, tuple(wanted)):
            raise ValueError(f"{name} must have the shapes {wanted}, but has {shapes}")


def check_posterior(model: MLP, name: str, posterior: Gaussian) -> None:
    """Raises unless the pre-activations of `model` can be drawn from it."""
    if not isinstance(posterior, Gaussian):
        raise ValueError(f"{name} must be a Gaussian, but is a {type(posterior).__name__}")
    model._check_structure(f"{name}.mean", posterior.mean)
    for path, leaf in jax.tree.leaves_with_path(posterior.log_std):
        checks.check(f"{name}.log_std{jax.tree_util.keystr(path)}", leaf, _LOG_STD)


def output_moments(
    model: MLP, posterior: Gaussian, x: Numeric, precision: str | None
) -> Callable[[Array], tuple[Array, Array]]:
    """Returns a function of a key that draws the hidden layers, and gives the outputs' law.

    That is their mean and std. The first layer is most of the work, and is done once for all keys.
    """
    inputs = model._inputs(x, posterior.mean)
    if inputs.ndim > 2:
        raise ValueError(
            "x must have one input in each row, since inputs that share a network are not "
            f"independent, but has shape {inputs.shape}"
        )
    first, *rest = zip(posterior.mean, posterior.log_std, strict=True)
    first_moments = _layer_moments(inputs, *first, precision)

    def given(key: Array) -> tuple[Array, Array]:
        moments = first_moments
        for depth, layer in enumerate(rest, 1):
            hidden = model._activate(_draw(jax.random.fold_in(key, depth), *moments))
            # A step function would turn the NaN of an overflow into a plausible unit.
            valid = ~jnp.isnan(moments[1]).any(-1, keepdims=True)
            mean, std = _layer_moments(hidden, *layer, precision)
            moments = mean, checks.nan_unless(valid, std)
        return moments

    return given


def output_sampler(
    model: MLP, posterior: Gaussian, x: Numeric, precision: str | None
) -> Callable[[Array], Array]:
    """Returns a function of a key that runs each row through a network of its own."""
    moments = output_moments(model, posterior, x, precision)
    return lambda key: _draw(jax.random.fold_in(key, 0), *moments(key))


def _layer_moments(
    inputs: Array, means: Any, log_stds: Any, precision: str | None
) -> tuple[Array, Array]:
    weight, bias = (
        jax.lax.stop_gradient(means[part]) if log_stds[part] is None else means[part]
        for part in ("weight", "bias")
    )
    mean = _affine(inputs, weight, bias, precision)
    variance, unit = jnp.zeros_like(mean), jnp.ones((), mean.dtype)
    if log_stds["bias"] is not None:
        variance += jnp.broadcast_to(jnp.exp(2 * log_stds["bias"]), mean.shape)
    else:  # the weights' noise is all there is, and must not vanish when small inputs are squared
        largest = jax.lax.stop_gradient(abs(inputs).max(-1, keepdims=True))
        unit = jnp.where(largest > 0, largest, 1)
    if log_stds["weight"] is not None:
        variances = jnp.exp(2 * log_stds["weight"])
        variance += jnp.matmul((inputs / unit) ** 2, variances, precision=precision)
    return mean, checks.nan_unless(variance < jnp.inf, unit * root(variance))


def _affine(inputs: Array, weight: Array, bias: Array, precision: str | None) -> Array:
    product = jnp.matmul(inputs, weight, precision=precision)
    return product + jnp.broadcast_to(bias, product.shape)


def _draw(key: Array, mean: Array, std: Array) -> Array:
    return mean + std * jax.random.normal(unrolled(key), mean.shape, mean.dtype)


@functools.partial(bounded_jit, static_argnames="sizes")
def _initialise(key: Array, sizes: tuple[int, ...]) -> list[dict[str, Array]]:
    return [
        {
            "weight": jax.random.normal(jax.random.fold_in(key, depth), shape)
            / math.sqrt(shape[0]),
            "bias": jnp.zeros(shape[1]),
        }
        for depth, shape in enumerate(itertools.pairwise(sizes))
    ]
