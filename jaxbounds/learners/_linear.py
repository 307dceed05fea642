"""A linear classifier, with or without a kernel, that is trained on its own PAC-Bayes bound."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from jaxbounds import pacbayes
from jaxbounds._inputs import checks
from jaxbounds._inputs.containers import require_same_order
from jaxbounds._inputs.delta import DELTA, Delta
from jaxbounds._inputs.domains import FINITE, NOT_NAN
from jaxbounds._inputs.feature_names import FeatureNames, align_features, get_feature_names
from jaxbounds._inputs.labels import label_unless
from jaxbounds._inputs.tracing import require_concrete
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import Numeric, Toward, nudge, num_levels, total
from jaxbounds._numerics.ranges import clip_rounding
from jaxbounds._runtime.backend import host_float64
from jaxbounds.certificate import Certificate
from jaxbounds.gaussian import Gaussian
from jaxbounds.learners import _kernels
from jaxbounds.learners._examples import SIGN, Examples, Pairwise, for_each_query, read_features
from jaxbounds.optimize import History
from jaxbounds.optimize._lbfgs import Search

_MAX_EVALUATIONS = 2000
_START_SCALES = 0, 1, 3


def linear_upper(
    weights: Numeric, x: Numeric, y: Numeric, *, delta: Numeric, kernel: Pairwise | None = None
) -> Array:
    """Bounds the Gibbs risk of sign(x·w) for w ~ N(weights, I) (Langford & Shawe-Taylor 2002).

        L(ρ) ≤ pacbayes.kl_upper(mean of Φ(−y·x·weights/‖x‖), kl=‖weights‖²/2)

    The prior is N(0, I), and the empirical risk is exact, with no sampling. It holds for all
    weights at once, for i.i.d. rows whose features were not fitted to them. The classifier
    sign(x·weights) itself errs at most twice as often. A score of 0 counts as an error.

    With a kernel, the same holds in its feature space. The weights are then a coefficient αᵢ for
    each row, the score of x is Σ αᵢ·k(xᵢ, x), and KL is ½·αᵀKα for the Gram matrix K.

    Args:
        weights: `[d]`, or `[n]` with a kernel. Their length sets how much the noise matters.
        x: Features, `[n, d]`. See `with_intercept`.
        y: Classes, −1 or 1, `[n]`.
        delta: The failure probability.
        kernel: `kernel(a, b)`, written in JAX for two rows `[d]`. It must be positive
            semidefinite, right to 64 epsilons, and chosen without the data, its width included.
            One that these rows show not to be semidefinite is an error, or NaN if traced.

    Example:
        >>> x, y = jnp.tile(jnp.array([[1.0, 1], [-1, 1]]), (500, 1)), jnp.array([1, -1] * 500)
        >>> print(f"{jb.learners.linear_upper([4, 0], x, y, delta=0.05):.4f}")
        0.0226
    """
    require_same_order(weights=weights, x=x)
    examples, w = Examples.read(x, y, None, SIGN), checks.checked("weights", weights, FINITE)
    size, num_features = examples.x.shape
    if w.shape != (shape := (num_features if kernel is None else size,)):
        raise ValueError(f"weights must have shape {shape}, but has shape {w.shape}")
    risk, kl = _risk_and_kl(w, examples, _gram(examples, kernel))
    return pacbayes.kl_upper(risk, kl=kl, n=size, delta=delta)


def optimal_weights(
    x: Numeric, y: Numeric, *, delta: Numeric, kernel: Pairwise | None = None
) -> Array:
    """Runs the search of `linear_classifier`, and returns its weights. It works under jit and vmap.

    They are the best of three local minima of `linear_upper`, reached by L-BFGS from 0 and from a
    logistic regression. Derivatives do not pass through them.

    Example:
        >>> x, y = jnp.tile(jnp.array([[1.0, 1], [-1, 1]]), (500, 1)), jnp.array([1, -1] * 500)
        >>> print(f"{jb.learners.optimal_weights(x, y, delta=0.05)[0]:.1f}")
        4.7
    """
    checks.check_scalar("delta", delta, DELTA)
    examples = Examples.read(x, y, None, SIGN)
    return _train(examples, _gram(examples, kernel), Delta.of(delta))[0]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LinearFit:
    """A linear classifier with its guarantees, which hold together.

    Attributes:
        weights: `[d]`, or with a kernel a coefficient for each training row, `[n]`.
        posterior: N(weights, I). With a kernel it lies in feature space, and this is None.
        certificate: The guarantee for `predict`, which is twice the next.
        gibbs_certificate: The guarantee for weights drawn afresh for each prediction.
        history: The least Gibbs bound after each evaluation. It certifies nothing.
    """

    weights: Array
    posterior: Gaussian | None
    certificate: Certificate
    gibbs_certificate: Certificate
    history: History
    _kernel: Pairwise | None = dataclasses.field(default=None, repr=False)
    _training_rows: Numeric = dataclasses.field(default=None, repr=False)
    _feature_names: FeatureNames = dataclasses.field(default=None, repr=False)

    def predict(self, x: Numeric) -> Array:
        """Returns 1 where the score is positive, and −1 elsewhere. Untraced, it uses float64."""
        x = align_features("x", x, self._feature_names)
        if checks.is_traced(x):
            scores = self._scores(x)
            return label_unless(~jnp.isnan(scores), jnp.where(scores > 0, 1, -1))
        with host_float64():
            wide = np.asarray(self._scores(_in_float64(x)))
        checks.check("the score of x", wide, NOT_NAN)
        return jnp.asarray(np.where(wide > 0, 1, -1))

    def _scores(self, x: Numeric) -> Array:
        def weighted(rows: Array) -> Array:
            return jnp.matmul(rows, jnp.asarray(weights, rows.dtype), precision="highest")

        weights = np.asarray(self.weights)
        if self._kernel is None:
            return weighted(read_features("x", x, len(weights)))
        queries = read_features("x", x, self._training_rows.shape[1])
        rows = jnp.asarray(self._training_rows, queries.dtype)
        return for_each_query("kernel", self._kernel, rows, queries, weighted)


def linear_classifier(
    x: Numeric, y: Numeric, *, delta: float, kernel: Pairwise | None = None
) -> LinearFit:
    """Learns from all the rows by descending `linear_upper`, and certifies on the same rows.

    The certificates are computed in float64 from the caller's own values, and rounded outward.
    That of `predict` is often several times what a split of the rows gives: prefer `linear_probe`.
    A `kernel`, as in `linear_upper`, takes time of order n³.

    Example:
        >>> x, y = jnp.tile(jnp.array([[1.0, 1], [-1, 1]]), (500, 1)), jnp.array([1, -1] * 500)
        >>> fit = jb.learners.linear_classifier(x, y, delta=0.05)
        >>> print(f"{fit.gibbs_certificate.value:.4f} {fit.certificate.value:.4f}")
        0.0201 0.0402
    """
    require_concrete("optimal_weights or linear_upper", x, y, delta)
    checks.check_scalar("delta", delta, DELTA)
    examples = Examples.read(x, y, None, SIGN)
    with host_float64():
        wide = Examples.read(_in_float64(x), _in_float64(y), None, SIGN)
        wide_gram = _gram(wide, kernel)
    if wide_gram is None:
        weights, found = _train(examples, None, Delta.of(delta))
    else:  # the search is given cosines, since the kernel's own values may not fit its dtype
        (cosines, norms), dtype = _kernels.cosines_and_norms(wide_gram), examples.x.dtype
        weights, found = _train(examples, jnp.asarray(cosines, dtype), Delta.of(delta))
        weights = jnp.asarray(_in_float64(weights) / norms, dtype)
    with host_float64():
        risk, kl = _risk_and_kl(jnp.asarray(_in_float64(weights)), wide, wide_gram)
    gibbs = pacbayes.certify_terms(risk, kl=float(kl), n=len(wide.y), delta=float(delta))
    return LinearFit(
        weights=weights,
        posterior=Gaussian.around(weights, std=1.0) if kernel is None else None,
        certificate=dataclasses.replace(
            gibbs,
            value=min(2 * gibbs.value, 1.0),
            method=f"twice {gibbs.method}",
            quantity=f"risk of the {'linear' if kernel is None else 'kernel'} classifier",
        ),
        gibbs_certificate=gibbs,
        history=found.history(),
        _kernel=kernel,
        _training_rows=None if kernel is None else np.array(wide.x),
        _feature_names=get_feature_names(x),
    )


def _in_float64(x: Numeric) -> Numeric:
    return np.asarray(checks.as_real("x", x), np.float64)


def _gram(examples: Examples, kernel: Pairwise | None) -> Array | None:
    if kernel is None:
        return None
    return checks.nan_unless(examples.valid, _kernels.gram_matrix(kernel, examples.x))


def _risk_and_kl(weights: Array, examples: Examples, gram: Array | None) -> tuple[Array, Array]:
    """Returns the empirical Gibbs risk and KL, both rounded up."""
    if gram is None:
        return _terms(weights.astype(examples.x.dtype), _directions(examples))
    weights, y = weights.astype(gram.dtype), examples.y.astype(gram.dtype)
    margins, kl = _kernels.margins_and_kl(weights, gram, y)
    return _gibbs_risk(margins), kl


@bounded_jit
def _train(examples: Examples, gram: Array | None, delta: Delta) -> tuple[Array, Search]:
    examples, gram, delta = lax.stop_gradient((examples, gram, delta))
    if gram is None:
        found = _descend(_directions(examples), delta)
        return found.best, found
    directions, to_coefficients = _kernels.coordinates(gram)
    found = _descend(examples.y.astype(gram.dtype)[:, None] * directions, delta)
    return to_coefficients(found.best), found


@bounded_jit
def _directions(examples: Examples) -> Array:
    """Returns y·x/‖x‖, or 0 for a row of zeros."""
    x, y = examples.masked()
    largest = lax.stop_gradient(abs(x).max(-1, keepdims=True))  # so that no square overflows
    x = x / jnp.where(largest > 0, largest, 1)
    return y[:, None] * x / jnp.sqrt(jnp.where(largest > 0, total(x**2)[:, None], 1))


@bounded_jit
def _terms(weights: Array, directions: Array) -> tuple[Array, Array]:
    """Returns `_risk_and_kl` for weights and directions in the same coordinates."""
    margins = jnp.matmul(directions, weights, precision="highest")
    magnitudes = jnp.matmul(abs(directions), abs(weights), precision="highest")
    margins = nudge(margins, Toward.DOWN, len(weights) + 16, magnitudes)
    kl = nudge(total(weights**2) / 2, Toward.UP, num_levels(weights) + 1)
    return _gibbs_risk(jnp.where((directions != 0).any(-1), margins, -jnp.inf)), kl


@bounded_jit
def _gibbs_risk(margins: Array) -> Array:
    """Returns the mean of Φ(−margin), rounded up. A row of zeros has a margin of −∞."""
    has_length = margins != -jnp.inf
    errors = jnp.where(has_length, ndtr(-jnp.where(has_length, margins, 0)), 1)
    risk = nudge(total(errors) / len(errors), Toward.UP, num_levels(errors) + 64)
    return clip_rounding(risk, 0, 1)


def _descend(directions: Array, delta: Delta) -> Search:
    def bound(weights: Array) -> Array:
        risk, kl = _terms(weights, directions)
        return pacbayes.kl_upper(risk, kl=kl, n=len(directions), delta=delta)

    def logistic(weights: Array) -> Array:
        return jax.nn.softplus(-directions @ weights).sum() + weights @ weights / 2

    def minimise(objective: Callable[[Array], Array], starts: Array) -> Search:
        search = Search.begin(starts.__getitem__, len(starts), len(starts) * _MAX_EVALUATIONS)
        return search.advance(objective, starts.__getitem__)

    # From 0 alone, a rare class is often given up: the constant classifier is a local minimum.
    convex = minimise(logistic, jnp.zeros_like(directions[:1])).best
    return minimise(bound, jnp.stack([scale * convex for scale in _START_SCALES]))
