"""Small problems whose risk is known, in one shape so that compiled code is shared."""

import jax
import numpy as np
from scipy import special

import jaxbounds as jb

KEY = jax.random.key(0)
FEATURES = 8
LINEAR = jb.neural.MLP((FEATURES, 2))
# The quadratic relaxation compiles in half the time of the kl form.
QUICK = {"delta": 0.05, "num_steps": 100, "batch_size": 32, "bound": jb.pacbayes.quadratic_upper}


def sign_of_first_feature(rng, n=400):
    x = rng.normal(size=(n, FEATURES))
    return x, (x[:, 0] > 0).astype(int)


def linear_losses(posterior, x, y):
    """The exact Gibbs loss of `LINEAR` on each row."""
    ((mean, std),) = jax.tree.map(np.float64, list(zip(posterior.mean, posterior.std, strict=True)))
    logits = x @ mean["weight"] + mean["bias"]
    variance = (x**2 @ std["weight"] ** 2 + std["bias"] ** 2).sum(1)
    return special.ndtr((logits[:, 0] - logits[:, 1]) * (2 * y - 1) / np.sqrt(variance))


def identical(a, b):
    return jax.tree.all(jax.tree.map(np.array_equal, a, b))
