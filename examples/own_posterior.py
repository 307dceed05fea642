"""Trains a Laplace posterior on a bound of its own, and certifies it, with public names only."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from _figures import command_line, panels
from jax import Array

import jaxbounds as jb
from jaxbounds import extend

N, FEATURES, DELTA = 2000, 20, 0.05


class Laplace(NamedTuple):
    """Independent Laplace weights. `sample` and `kl` are all that a certifier asks for."""

    location: Array
    log_scale: Array

    def sample(self, key: Array) -> Array:
        noise = jax.random.laplace(key, self.location.shape, self.location.dtype)
        return self.location + jnp.exp(self.log_scale) * noise

    def kl(self, other: "Laplace") -> Array:
        distance, log_ratio = abs(self.location - other.location), self.log_scale - other.log_scale
        spread = jnp.exp(log_ratio - distance * jnp.exp(-self.log_scale))
        return (spread + distance * jnp.exp(-other.log_scale) - log_ratio - 1).sum()


@extend.Bound.named("linear bound", statistics=("risk",))
@extend.formula(
    risk=extend.PROBABILITY.up, kl=extend.NON_NEGATIVE.up, n=extend.SAMPLE_SIZE, delta=extend.DELTA
)
def linear_upper(risk: Array, *, kl: Array, n: Array, delta: extend.Delta) -> Array:
    """Returns (risk + (kl + ln(1/δ))/(λn))/(1 − λ/2) at λ = ½. A fixed λ pays no ln(2√n)."""
    return extend.nudge((risk + 2 * delta.budget(n, kl)) / 0.75, extend.Toward.UP, 4)


def draw_examples(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns examples whose label depends on only two of the features."""
    x = rng.normal(size=(size, FEATURES)).astype(np.float32)
    return x, x[:, 0] - x[:, 1] + 0.2 * rng.normal(size=size) > 0


def logits(weights: Array, x: Array) -> Array:
    return (x @ weights)[:, None] * jnp.array([0, 1])


def main() -> None:
    options, rng = command_line(__file__, __doc__), np.random.default_rng(0)
    (x, y), (x_test, y_test) = draw_examples(rng, N), draw_examples(rng, 20_000)
    prior = Laplace(jnp.zeros(FEATURES), jnp.zeros(FEATURES))
    for_training, for_certificate, for_test = jax.random.split(jax.random.key(0), 3)

    def objective(posterior: Laplace, key: Array) -> Array:
        margins = (2 * y - 1) * (x @ posterior.sample(key))
        risk, kl = jax.nn.sigmoid(-margins).mean(), jnp.maximum(posterior.kl(prior), 0)
        return linear_upper(risk, kl=kl, n=N, delta=DELTA)

    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 2000))
    posterior, history = jb.optimize.descend(
        objective, prior, optimizer=optimizer, num_steps=2000, key=for_training
    )
    certificate = jb.neural.certify(
        for_certificate, logits, posterior, (x, y), prior=prior, delta=DELTA, bound=linear_upper
    )
    drawn = jax.vmap(posterior.sample)(jax.random.split(for_test, len(y_test)))
    print(certificate)
    print(f"On new examples it errs {np.mean(((x_test * drawn).sum(1) > 0) != y_test):.2f}.")

    with panels(options.plot, 1) as (axes,):
        jb.plot.history(history, name="the bound, on a surrogate loss", ax=axes)
        axes.axhline(certificate.value, color="black", linestyle="--", label="certificate")
        axes.set(title="Training a Laplace posterior")


if __name__ == "__main__":
    main()
