"""One stage of training on a bound, from a prior that is data-free or learnt on a split."""

import dataclasses
from typing import Any

import optax
from jax import Array
from jax.sharding import Mesh

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.domains import FRACTION
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray
from jaxbounds._runtime.devices import Devices
from jaxbounds.certificate import Certificate
from jaxbounds.extend._bound import BoundLike
from jaxbounds.gaussian import Gaussian, certified_kl
from jaxbounds.neural._certify import ALTERNATIVE, certificate_of
from jaxbounds.neural._draws import Estimator
from jaxbounds.neural._examples import Counted, Examples
from jaxbounds.neural._objectives import Goal
from jaxbounds.neural._preprocessing import Preprocess, Transform, fit_transform, unchanged
from jaxbounds.neural._task import Loss, Model, Task, Use
from jaxbounds.neural._training import Trainer
from jaxbounds.optimize import History
from jaxbounds.pacbayes._bounds import kl_upper
from jaxbounds.pacbayes._schedule import split


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """A trained stochastic network. It predicts by `model(posterior.sample(key), preprocess(x))`.

    Pass it to `certify_draw` for one deterministic network with a certificate of its own.

    Attributes:
        posterior: The distribution that the certificate covers.
        certificate: Its guarantee.
        prior: The one given, or the one learnt.
        rows: The examples that the certificate counts.
        preprocess: The fitted change of the inputs, which by default does nothing.
        history: The training objective on each minibatch. It certifies nothing.
    """

    posterior: Gaussian = dataclasses.field(repr=False)
    certificate: Certificate
    prior: Gaussian = dataclasses.field(repr=False)
    rows: HostArray = dataclasses.field(repr=False)
    preprocess: Transform = dataclasses.field(repr=False)
    history: History = dataclasses.field(repr=False)
    _counted: Counted | None = dataclasses.field(default=None, repr=False)


def minimize(
    key: Array,
    model: Model,
    prior: Gaussian,
    data: Any,
    *,
    delta: float,
    prior_share: float | None = None,
    preprocess: Preprocess | None = None,
    loss: Loss | None = None,
    range: tuple[float, float] = (0, 1),
    surrogate: Loss | None = None,
    bound: BoundLike = kl_upper,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int = 4000,
    batch_size: int = 250,
    num_draws: int | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Fit:
    """Trains a posterior by descending its PAC-Bayes bound, and certifies it as `certify` does.

    Args:
        key: For the split, the training and the draws.
        model: An `MLP`, or any `model(params, x)` written in JAX.
        prior: Chosen without the data, such as `model.prior(key)` or `Gaussian.around(params)`.
        data: A pair (x, y), with a row for each i.i.d. example, in any order.
        delta: The total failure probability.
        prior_share: If given, this fraction of the examples is picked at random to learn a prior
            on, starting from `prior`. Only the rest count in the certificate.
        preprocess: Takes the inputs of that share and returns a function to apply to all inputs,
            as `standardise` does.
        loss: As in `certify`.
        range: As in `certify`.
        surrogate: `surrogate(outputs, y)` in the same range, to train on in place of the loss, such
            as `bounded_cross_entropy`. The zero-one loss has a smooth one built in.
        bound: What to descend: `pacbayes.kl_upper`, a relaxation such as `quadratic_upper` or
            `lambda_upper`, or your own. The certificate is always the kl form.
        optimizer: Any optax optimiser. It moves the means in units of the prior's standard
            deviations, and the log standard deviations in tenths. A mask is for the pair of those
            two trees. By default, Adam on a cosine schedule from 0.1, or from less with over 16
            parameters for each example.
        num_steps: The number of updates, for the posterior and again for a learnt prior.
        batch_size: The examples in each, picked with replacement.
        num_draws: As in `certify`.
        mesh: As in `certify`. By default, training takes a device for every 1,024 of `batch_size`.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Raises:
        ValueError: For bad input, or if the optimiser diverges.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 1000)[:, None]
        >>> model, data = jb.neural.MLP((1, 2)), (x, x[:, 0] > 0)
        >>> fit = jb.neural.minimize(key, model, model.prior(key), data, delta=0.05, num_steps=300)
        >>> fit.certificate.value < 0.1
        True
    """
    require_concrete(ALTERNATIVE, key, prior, data, delta)
    checks.check_scalar("delta", delta, DELTA)
    task, examples = Task.for_training(model, prior, loss, range), Examples.read("data", data)
    *spent, rows = split(key, examples.size, None, _sizes(examples.size, prior_share))
    if preprocess is not None and not spent:
        raise ValueError("preprocess needs a prior_share to be fitted on, but that is None")
    devices = Devices.read(mesh)
    estimator = Estimator(task, num_draws, devices, progress)
    trainer = Trainer(
        task,
        estimator,
        capacity=max(map(len, [*spent, rows])),
        n=len(rows),
        surrogate=surrogate,
        bound=bound,
        optimizer=optimizer,
        num_steps=num_steps,
        batch_size=batch_size,
        devices=devices,
        progress=progress,
    )
    transform: Transform = unchanged
    if preprocess is not None:
        transform = fit_transform(preprocess, examples.take(spent[0]).x)
    task.check_labels(examples.prepared(transform))
    counted = examples.take(rows).prepared(transform)
    if spent:
        prior = trainer.prior(Use.PRIOR.of(key), prior, examples.take(spent[0]).prepared(transform))

    goal = Goal(n=len(rows), delta=float(delta))
    posterior, history = trainer.posterior(Use.TRAINING.of(key), prior, counted, goal, "training")
    losses = estimator.losses(Use.CERTIFICATE.of(key), posterior, counted, "certifying")
    return Fit(
        posterior=posterior,
        certificate=certificate_of(losses, certified_kl(posterior, prior), goal.delta, task.range),
        prior=prior,
        rows=rows,
        preprocess=transform,
        history=history,
        _counted=Counted.of(prior, rows, counted),
    )


def _sizes(n: int, prior_share: float | None) -> list[int]:
    if prior_share is None:
        return [n]
    checks.check_scalar("prior_share", prior_share, FRACTION)
    if not 0 < (spent := round(n * float(prior_share))) < n:
        raise ValueError(
            f"prior_share must leave examples on both sides, but {prior_share} of {n} does not"
        )
    return [spent, n - spent]
