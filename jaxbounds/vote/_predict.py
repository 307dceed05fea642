"""The weighted majority vote that the certificates cover."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_model_rows, require_same_order
from jaxbounds._inputs.device_arrays import colocated
from jaxbounds._inputs.labels import check_labels, encode, label_unless
from jaxbounds._inputs.tracing import is_within_transformation
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import HostArray, Numeric, is_floating
from jaxbounds.distributions import Categorical, read_distribution
from jaxbounds.vote._classes import find_mismatches
from jaxbounds.vote._sample import read_predictions
from jaxbounds.vote._tallies import blocks

_MAX_DEVICE_CLASSES = 1024  # each takes a pass over the predictions
_VOTERS_PER_STEP = 32


def predict(predictions: Any, posterior: Categorical | Numeric | None = None) -> Any:
    """Returns the class with the most weight at each point, `[n]`. The least class wins a tie.

    The weights are added in float64, and the result is a NumPy array. With numeric classes it also
    works under jit and vmap, in JAX's precision. Bad traced input then gives NaN, or for integer
    classes the least integer.

    Args:
        predictions: Each voter's class for each point, `[M, n]`. Classes are anything hashable.
        posterior: A `Categorical`, or probabilities `[M]`. By default, uniform.

    Example:
        >>> predictions = [["cat", "dog"], ["owl", "dog"], ["owl", "cat"]]
        >>> print(jb.vote.predict(predictions, [0.6, 0.2, 0.2]))
        ['cat' 'dog']
    """
    require_same_order(predictions=predictions, posterior=posterior)
    require_model_rows("predictions", predictions)
    x = read_predictions(predictions)
    uniform = np.full(len(x), 1 / len(x))
    rho = read_distribution(
        "posterior", uniform if posterior is None else posterior, len(x), "voters"
    )
    if checks.is_traced(x, rho):
        return _on_device(jnp.asarray(x), rho)
    return np.asarray(_find_winners(x, rho))


def find_vote_errors(predictions: Numeric, labels: Numeric, posterior: Categorical) -> Numeric:
    """Returns where `predict` errs on a checked sample, on the devices that hold it."""
    return find_mismatches(_find_winners(predictions, posterior), labels)


def _find_winners(x: Numeric, posterior: Categorical) -> Numeric:
    logits = np.where(posterior.support, np.asarray(posterior.logits, np.float64), -np.inf)
    weights = np.exp(logits - logits.max())  # equal weights are 1, so that ties are exact
    if isinstance(x, Array) and not is_within_transformation():
        check_labels("predictions", x)
        low, high, are_whole = jax.device_get(_find_class_range(x))
        if are_whole and float(high) - float(low) < _MAX_DEVICE_CLASSES:
            classes = np.array(range(int(low), int(high) + 1)).astype(x.dtype)
            return _find_heaviest_classes(x, classes, weights)
    x = np.asarray(x)
    winners = [x[0, :0]]
    for block in blocks(x.shape):
        check_labels("predictions", x[:, block], block.start)
        classes, codes = encode(x[:, block])
        winners.append(classes[_on_host(codes, len(classes), weights)])
    return np.concatenate(winners)


@colocated
def _find_class_range(predictions: Array) -> tuple[Array, Array, Array]:
    are_whole = (predictions % 1 == 0).all() if is_floating(predictions) else jnp.array(True)
    return predictions.min(), predictions.max(), are_whole


@colocated
def _find_heaviest_classes(predictions: Array, classes: Array, weights: Array) -> Array:
    """Adds the weights in the order of the voters, as `_on_host` does, so that near ties agree."""

    def compare_class(best: tuple[Array, Array], label: Array) -> tuple[tuple[Array, Array], None]:
        def add_voter(totals: Array, voter: tuple[Array, Array]) -> tuple[Array, None]:
            return totals + jnp.where(voter[0] == label, voter[1], 0), None

        zeros = jnp.zeros_like(best[0])
        totals = jax.lax.scan(add_voter, zeros, (predictions, weights), unroll=_VOTERS_PER_STEP)[0]
        return (jnp.maximum(totals, best[0]), jnp.where(totals > best[0], label, best[1])), None

    start = jnp.zeros(predictions.shape[1], weights.dtype), predictions[0]
    return jax.lax.scan(compare_class, start, classes)[0][1]


def _on_host(codes: HostArray, num_classes: int, weights: HostArray) -> HostArray:
    winners = []
    for block in blocks((num_classes, codes.shape[1])):
        part = codes[:, block]
        size = part.shape[1]
        cells = (part + num_classes * np.arange(size)).ravel()
        totals = np.bincount(cells, np.repeat(weights, size), size * num_classes)
        winners.append(totals.reshape(size, num_classes).argmax(1))
    return np.concatenate(winners)


@bounded_jit
def _on_device(predictions: Array, posterior: Categorical) -> Array:
    probs = posterior.probs

    def winner(votes: Array) -> Array:
        classes = jnp.sort(votes)
        totals = jnp.zeros_like(probs).at[jnp.searchsorted(classes, votes)].add(probs)
        valid = ~(jnp.isnan(votes).any() | jnp.isnan(probs).any())
        return label_unless(valid, classes[totals.argmax()])

    return jax.vmap(winner, 1)(predictions)
