"""One set of weights from a posterior, with a certificate that needs no Monte Carlo."""

import builtins
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbounds._inputs import checks
from jaxbounds._inputs.delta import DELTA
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.floats import HostArray
from jaxbounds._runtime.programs import jit_afresh
from jaxbounds._runtime.shardings import place_with
from jaxbounds.certificate import Certificate
from jaxbounds.gaussian import Gaussian
from jaxbounds.neural._certify import ALTERNATIVE
from jaxbounds.neural._examples import Examples
from jaxbounds.neural._families import check_density, log_ratio_rounded_up
from jaxbounds.neural._minimize import Fit
from jaxbounds.neural._preprocessing import Transform, unchanged
from jaxbounds.neural._recursion import RecursiveFit
from jaxbounds.neural._task import Loss, Model, Task, Use
from jaxbounds.pacbayes._one_draw import certify_one_draw

_ROWS_AT_A_TIME = 1024


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Draw:
    """One deterministic model. It predicts by `model(params, preprocess(x))`.

    Attributes:
        params: The weights that were drawn.
        certificate: The guarantee for exactly these.
        preprocess: That of the fit, which by default does nothing.
    """

    params: Any = dataclasses.field(repr=False)
    certificate: Certificate
    preprocess: Transform = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return str(self.certificate)


def certify_draw(
    key: Array,
    model: Model,
    posterior: Any,
    data: Any,
    *,
    prior: Any = None,
    delta: float,
    loss: Loss | None = None,
    range: tuple[float, float] = (0, 1),
    num_draws: int = 1,
) -> Draw:
    """Draws one set of weights h and certifies it (Blanchard & Fleuret 2007; Catoni 2007).

        kl(L̂(h)‖L(h)) ≤ max(0, ln(ρ(h)/π(h)) + ln(2√n/δ))/n

    The probability is over the sample and the draw. The mean of the log ratio is KL, so a posterior
    that was trained on its Gibbs bound suits this one too. The posterior's mean is not a draw, and
    is not covered. To keep the best of several, set `num_draws` and use one key.

    Args:
        key: For the draw. The training must not have looked at its result.
        model: An `MLP`, or any `model(params, x)` written in JAX. It is given one row at a time.
        posterior: A `Gaussian`, or any object with a `sample(key)` and a normalised
            `log_prob(params)`. It may also be the result of `minimize` or `recursive`, which brings
            its own prior and preprocessing. Only the rows that its last prior has not seen count.
        data: A pair (x, y) of i.i.d. examples. For a fit, those that it was given, in that order.
        prior: Chosen without the data, with a `log_prob` on the same space. A fit takes none.
        delta: The total failure probability. It is apart from that of a fit's own certificate.
        loss: As in `certify`.
        range: As in `certify`.
        num_draws: How many to draw. The one with the least bound is kept, at delta/num_draws.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 1000)[:, None]
        >>> model, data = jb.neural.MLP((1, 2)), (x, x[:, 0] > 0)
        >>> fit = jb.neural.minimize(key, model, model.prior(key), data, delta=0.05, num_steps=300)
        >>> drawn = jb.neural.certify_draw(key, model, fit, data, delta=0.05)
        >>> drawn.certificate.value < 0.1, model(drawn.params, x).shape
        (True, (1000, 2))
    """
    require_concrete(ALTERNATIVE, key, posterior, data, prior, delta)
    checks.check_key(key)
    checks.check_scalar("delta", delta, DELTA)
    num_draws = checks.whole_number("num_draws", num_draws, 1, 2**31 - 1)
    examples = Examples.read("data", data)
    if isinstance(posterior, Fit | RecursiveFit):
        if prior is not None:
            raise ValueError("prior must be left out, since a fit brings its own")
        if posterior._counted is None:
            raise ValueError("posterior must be a fit as minimize or recursive returned it")
        preprocess, prior = posterior.preprocess, posterior._counted.prior
        examples, posterior = posterior._counted.among(examples, preprocess), posterior.posterior
    else:
        preprocess, examples = unchanged, examples.prepared()
    check_density(posterior, prior)
    task = Task.read(model, posterior, loss, range)
    task.check_labels(examples)
    losses = _scorer(task, posterior.sample(key), examples)

    def draw(number: int) -> Draw:
        params = posterior.sample(Use.DRAW.of(key, number))
        log_ratio = log_ratio_rounded_up(posterior, prior, params)
        certificate = certify_one_draw(
            losses(params), log_ratio, delta=float(delta), range=task.range, num_draws=num_draws
        )
        if type(posterior) is not Gaussian or type(prior) is not Gaussian:
            note = f"{certificate.note} The densities are as log_prob gives them."
            certificate = dataclasses.replace(certificate, note=note)
        return Draw(params=params, certificate=certificate, preprocess=preprocess)

    return min(map(draw, builtins.range(num_draws)), key=lambda found: found.certificate.value)


def _scorer(task: Task, like: Any, examples: Examples) -> Callable[[Any], HostArray]:
    """Returns a function from parameters to each example's loss. It compiles once."""
    leaves, structure = jax.tree.flatten(like)
    size = min(examples.size, _ROWS_AT_A_TIME)

    def score(arrays: list[Any], block: Examples) -> Array:
        merged = (
            own if array is None else array for own, array in zip(leaves, arrays, strict=True)
        )
        params = jax.tree.unflatten(structure, merged)
        with jax.default_matmul_precision("highest"):
            outputs = jax.vmap(lambda row: task.run_row(params, row))(block.x)
            return task.losses(outputs, jnp.asarray(block.y))

    compiled = jit_afresh(score)

    def losses(params: Any) -> HostArray:
        arrays = [x if hasattr(x, "dtype") else None for x in jax.tree.leaves(params)]
        blocks = (examples.take(slice(i, i + size)) for i in range(0, examples.size, size))
        found = np.concatenate(
            [compiled(arrays, place_with(block, arrays).padded(size)) for block in blocks]
        )
        task.check_losses(found)
        return found[: examples.size]

    return losses
