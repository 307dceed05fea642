"""The randomised predictor that a PAC-Bayes certificate covers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import has_masked_entries
from jaxbounds._inputs.labels import label_unless
from jaxbounds._numerics.floats import Numeric
from jaxbounds.distributions import Categorical
from jaxbounds.gaussian import Gaussian

_BLOCK = 2**22  # parameters drawn at a time


def gibbs_predict(
    key: Array, posterior: Categorical | Gaussian, model: Callable[[Any, Array], Any], x: Numeric
) -> Any:
    """Predicts each row of `x` with a hypothesis of its own, drawn from the posterior.

    Args:
        key: For the draws.
        posterior: A `Gaussian` over parameters, or a `Categorical` over indices.
        model: `model(hypothesis, x)`, written in JAX, predicts for each row of an x. For a table
            of predictions `[M, n]`, pass its transpose as `x`, with `lambda h, x: x[:, h]`.
        x: `[n, ...]`.

    Example:
        >>> posterior = jb.Gaussian.around(jnp.array([1.0]), std=1.0)
        >>> key, x = jax.random.key(0), jnp.ones((10_000, 1))
        >>> right = jb.learners.gibbs_predict(key, posterior, lambda w, x: x @ w > 0, x)
        >>> print(f"{right.mean():.1f}")
        0.8
    """
    checks.check_key(key)
    if not isinstance(posterior, Categorical | Gaussian):
        raise ValueError(
            f"posterior must be a Categorical or a Gaussian, but is a {type(posterior).__name__}"
        )
    if has_masked_entries(x):
        raise ValueError("x must have no masked entries, but has some")
    rows = jnp.asarray(x)
    if not rows.ndim or not len(rows):
        raise ValueError(f"x must have one or more rows, but has shape {rows.shape}")

    def predict(hypothesis: Any, row: Array) -> Any:
        return jax.tree.map(lambda output: output[0], model(hypothesis, row[None]))

    if isinstance(posterior, Categorical):
        if posterior.logits.ndim != 1:
            raise ValueError(
                f"posterior must be one distribution, but has {posterior.logits.shape}"
            )
        indices = posterior.sample(key, len(rows))
        outputs = jax.vmap(predict)(indices, rows)
        if not checks.is_traced(posterior):
            return outputs
        return jax.tree.map(lambda output: label_unless(indices[0] >= 0, output), outputs)
    size = sum(leaf.size for leaf in jax.tree.leaves(posterior.log_std))
    return lax.map(
        lambda item: predict(posterior.sample(item[0]), item[1]),
        (jax.random.split(key, len(rows)), rows),
        batch_size=max(_BLOCK // size, 1),
    )
