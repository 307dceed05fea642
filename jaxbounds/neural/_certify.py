"""The certificate of a posterior over networks."""

import dataclasses
from fractions import Fraction
from typing import Any

from jax import Array
from jax.sharding import Mesh

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._runtime.devices import Devices
from jaxbounds.certificate import Certificate
from jaxbounds.extend._bound import BoundLike
from jaxbounds.gaussian import Gaussian
from jaxbounds.neural._draws import Estimator
from jaxbounds.neural._examples import Examples
from jaxbounds.neural._families import Posterior, kl_rounded_up
from jaxbounds.neural._task import Loss, Model, Task, Use, read_bound
from jaxbounds.pacbayes._bounds import kl_upper
from jaxbounds.pacbayes._excess import Losses, certify_losses, rounded_up

ALTERNATIVE = "MLP.sample_outputs and pacbayes.kl_upper"


def certify(
    key: Array,
    model: Model,
    posterior: Posterior,
    data: Any,
    *,
    prior: Any,
    delta: float,
    bound: BoundLike = kl_upper,
    loss: Loss | None = None,
    range: tuple[float, float] = (0, 1),
    num_draws: int | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Certifies the Gibbs risk of any posterior, however it was trained.

    This is `pacbayes.certify_terms`, with KL in float64 and a fresh network for each example in
    each pass over the data. The prior, the bound, the loss and the range must have been chosen
    without the data, and the posterior without these draws: to compare k, give each delta/k.

    Args:
        key: For the draws.
        model: An `MLP`, or any `model(params, x)` written in JAX. It is given one row at a time.
        posterior: Over `params`: a `Gaussian`, or any object with a `sample(key)` in JAX and a
            `kl(prior)` that is exact or too large. If it is a pytree, that is computed in float64.
        data: A pair (x, y), with a row for each of n i.i.d. examples.
        prior: What the posterior's `kl` takes. Gaussians must freeze the same leaves alike.
        delta: The total failure probability. The draws take a quarter.
        bound: Any PAC-Bayes bound on a mean loss, or your own. It is given the loss scaled to
            [0, 1], and the result is scaled back.
        loss: `loss(outputs, y)`, written in JAX, for each row. By default, the outputs are logits,
            y holds classes numbered from 0, and the loss is the zero-one loss.
        range: The (low, high) of `loss`, for every network and every possible example.
        num_draws: How many networks to draw, rounded up to whole passes. By default, from 1 to 64
            passes, as fit in a few seconds.
        mesh: The devices to share the examples among, on one host or several. By default, as many
            local ones as the work repays. The draws do not depend on it.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 1000)[:, None]
        >>> prior = jb.Gaussian.around(jnp.array([[0.0, 0.0]]), std=1.0)
        >>> posterior = jb.Gaussian.around(jnp.array([[-3.0, 3.0]]), std=1.0)
        >>> certificate = jb.neural.certify(
        ...     key, lambda w, x: x @ w, posterior, (x, x[:, 0] > 0), prior=prior, delta=0.05
        ... )
        >>> print(f"{certificate.value:.2f} {certificate.terms['num_draws']}")
        0.02 64000
    """
    require_concrete(ALTERNATIVE, key, posterior, data, prior, delta)
    checks.check_key(key)
    checks.check_scalar("delta", delta, DELTA)
    task, bound = Task.read(model, posterior, loss, range), read_bound(bound)
    if type(posterior) is Gaussian:
        task.check_distribution("prior", prior)
    task.check_distribution("posterior", posterior)
    kl = kl_rounded_up(posterior, prior)
    examples = Examples.read("data", data).prepared()
    task.check_labels(examples)
    estimator = Estimator(task, num_draws, Devices.read(mesh), progress)
    losses = estimator.losses(Use.CERTIFICATE.of(key), posterior, examples, "certifying")
    certificate = certificate_of(losses, kl, float(delta), task.range, bound)
    if type(posterior) is Gaussian:
        return certificate
    trust = f"KL is as {type(posterior).__name__}.kl gives it."
    return dataclasses.replace(certificate, note=f"{certificate.note} {trust}".strip())


def certificate_of(
    losses: Losses, kl: float, delta: float, range: tuple[float, float], bound: BoundLike = kl_upper
) -> Certificate:
    """Certifies estimated losses, and moves the result from [0, 1] back to their range."""
    (low, high), unit = map(Fraction, range), certify_losses(losses, kl, delta, bound)
    sign = 1 if unit.side == "upper" else -1
    return dataclasses.replace(
        unit,
        value=sign * rounded_up(sign * (low + (high - low) * Fraction(unit.value))) + 0.0,
        range=range,
        terms={**unit.terms, "empirical_risk": float(low + (high - low) * losses.values.mean())},
        note=unit.note and f"{unit.note} They may differ in a frozen leaf.",
    )
