"""A Gaussian distribution over the parameters of any model."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbounds._inputs import checks
from jaxbounds._inputs.device_arrays import colocated, move_beside, stays_on_device
from jaxbounds._inputs.domains import FINITE, POSITIVE, Domain
from jaxbounds._inputs.pytrees import pytree_dataclass, set_fields
from jaxbounds._numerics.arrays import uses_numpy, xp
from jaxbounds._numerics.compilation_cache import bounded_jit
from jaxbounds._numerics.floats import Numeric, float_dtype, is_floating, total
from jaxbounds._numerics.special import exp_remainder
from jaxbounds._storage import archives

__all__ = ["Gaussian"]

_Pair = tuple[Array, Array, Array, Array]  # a mean and a log std, and those of the prior
_FORMAT = archives.Format("jaxbounds.gaussian", version=2)
_RELATIVE_ERROR = 2048 * math.ulp(1)  # exp magnifies the rounding of its argument up to 710 times
# XLA on a CPU flushes a subnormal mean to 0, which only a narrower prior would magnify.
_MIN_DEVICE_LOG_STD = -40


@pytree_dataclass
class Gaussian:
    """Independent Gaussians over the floating leaves of a pytree of parameters.

    A leaf whose `log_std` is None is frozen: every draw has it as it is, and it gets no gradient.
    So is any leaf that is not floating, such as an integer array or an activation function.
    A frozen JAX array keeps its dtype and is not copied. A random leaf is at least float32.

    Attributes:
        mean: The pytree.
        log_std: The same structure and shapes, or None for a leaf. The constructor also takes one
            value for a whole subtree, and broadcasts.

    Example:
        >>> prior = jb.Gaussian.around({"w": jnp.zeros((3, 2)), "b": jnp.zeros(2)}, std=1.0)
        >>> posterior = jb.Gaussian.around({"w": jnp.ones((3, 2)), "b": jnp.zeros(2)}, std=1.0)
        >>> print(posterior.kl(prior), posterior.sample(jax.random.key(0), 5)["w"].shape)
        3.0 (5, 3, 2)
    """

    mean: Any
    log_std: Any

    def __init__(self, mean: Any, log_std: Any) -> None:
        log_std = _spread("log_std", log_std, mean, FINITE)
        set_fields(self, mean=jax.tree.map_with_path(_read_mean, mean, log_std), log_std=log_std)
        if not jax.tree.leaves(self.log_std):
            raise ValueError("a Gaussian needs a floating leaf that is not frozen, but has none")

    @classmethod
    def around(cls, params: Any, *, std: Any) -> "Gaussian":
        """Centres on `params`. `std` is one number, or a tree of them with None to freeze."""
        return cls(params, jax.tree.map(jnp.log, _spread("std", std, params, POSITIVE)))

    @property
    def std(self) -> Any:
        """The standard deviations, in the structure of `log_std`."""
        return jax.tree.map(jnp.exp, self.log_std)

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Any:
        """Draws parameters, with `shape` before the axes of each array. It is differentiable."""
        checks.check_key(key)
        shape = checks.sample_shape(shape)

        def draw(index: int, mean: Any, log_std: Array | None) -> Any:
            if log_std is not None:
                return _draw(jax.random.fold_in(key, index), mean, log_std, shape)
            if not isinstance(mean, Array | np.ndarray):
                return mean
            return jnp.broadcast_to(lax.stop_gradient(mean), shape + mean.shape)

        draws = [draw(index, *leaf) for index, leaf in enumerate(self._leaves().values())]
        return jax.tree.unflatten(jax.tree.structure(self.mean), draws)

    def log_prob(self, params: Any) -> Array:
        """Returns the log density at parameters `[*shape, ...]` such as `sample` draws, `[*shape]`.

        It is over the leaves that are random, and −∞ where a frozen leaf has another value. It is
        computed in the wider dtype, so under x64 float64 parameters get a float64 result.
        """
        structure: Any = jax.tree.structure(self.mean)
        try:
            values = structure.flatten_up_to(params)
        except ValueError as error:
            raise ValueError(f"params must have the structure of the mean: {error}") from None
        terms = [
            _log_density(f"params{path}", value, *leaf)
            for value, (path, leaf) in zip(values, self._leaves().items(), strict=True)
        ]
        return functools.reduce(jnp.add, terms)

    def kl(self, other: "Gaussian") -> Array:
        """Returns KL(self‖other), to a few epsilons even where the two are close.

        It is infinite unless the two freeze the same leaves at the same values. Static
        fields of a container are not compared.
        """
        return _kl(*_paired(self, other, "other"))

    def save(self, path: archives.PathLike) -> None:
        """Writes a versioned `.npz` archive without pickle. A failure leaves an old file intact."""
        spreads = {where: x for where, (_, x) in self._leaves().items() if x is not None}
        archives.save(path, _FORMAT, {"mean": self.mean, "log_std": spreads})

    @classmethod
    def load(cls, path: archives.PathLike, *, like: Any = None) -> "Gaussian":
        """Reads what `save` wrote, bit for bit.

        Args:
            path: The file.
            like: The prior, or any parameters of the same model. It is needed unless they are
                dicts, lists and tuples of arrays, since the file holds no classes or functions.

        Raises:
            ValueError: If the file is no such archive, is damaged, or does not fit `like`.
        """
        params = like.mean if isinstance(like, Gaussian) else like
        trees = archives.load(path, _FORMAT, {"mean": params, "log_std": None})
        mean, spreads = trees["mean"], trees["log_std"]
        log_std = jax.tree.map_with_path(lambda p, _: spreads.get(jax.tree_util.keystr(p)), mean)
        return cls(mean, log_std)

    def _leaves(self) -> dict[str, tuple[Any, Array | None]]:
        structure: Any
        paths, structure = jax.tree.flatten_with_path(self.mean)
        pairs = zip(paths, structure.flatten_up_to(self.log_std), strict=True)
        return {jax.tree_util.keystr(path): (mean, log_std) for (path, mean), log_std in pairs}


def certified_kl(posterior: Gaussian, prior: Gaussian) -> float:
    """Returns KL(posterior‖prior), computed in float64 where each leaf is, and rounded up."""
    random, apart = _paired(posterior, prior, "prior")
    structure: Any = jax.tree.structure(posterior.mean)
    if structure != jax.tree.structure(prior.mean):
        raise ValueError("prior and posterior must have the same containers and static fields")
    sums = [_sum_kl_terms(*_colocate(leaf)) for leaf in random]
    value = error = math.inf if apart else 0.0
    for leaf, (leaf_value, leaf_error, min_log_std) in zip(
        random, jax.device_get(sums), strict=True
    ):
        if min_log_std < _MIN_DEVICE_LOG_STD:
            leaf_value, leaf_error, _ = _sum_kl_terms(*_colocate(jax.device_get(leaf)))
        value, error = value + float(leaf_value), error + float(leaf_error)
    return value + error


def drop_frozen_leaves(gaussian: Gaussian, params: Any) -> Any:
    """Returns `params`, which has the structure of the mean, with None for each frozen leaf."""
    return jax.tree.map(lambda x, log_std: None if log_std is None else x, params, gaussian.log_std)


def _colocate(leaf: _Pair) -> list[Numeric]:
    reference = next(filter(stays_on_device, leaf), None)
    if reference is None:  # NumPy adds pairwise only along one contiguous axis
        return [np.asarray(x).ravel() for x in leaf]
    return [move_beside(x, reference) for x in leaf]


@colocated
def _sum_kl_terms(*leaf: Numeric) -> tuple[Numeric, Numeric, Numeric]:
    """Returns the KL of a leaf, a bound on its rounding error, and the prior's minimum log std."""
    mean, log_std, prior_mean, prior_log_std = (x.astype(np.float64) for x in leaf)
    log_ratio = 2 * (log_std - prior_log_std)
    shift = xp.where(mean == prior_mean, 0, (mean - prior_mean) * xp.exp(-prior_log_std))
    growth = xp.expm1(log_ratio)
    terms, magnitudes = growth - log_ratio + shift**2, abs(growth) + abs(log_ratio) + shift**2
    errors = _RELATIVE_ERROR * magnitudes
    if not uses_numpy():  # XLA promises no order of summation, where NumPy adds pairwise
        errors += terms.size * math.ulp(1) * abs(terms)
    return terms.sum() / 2, errors.sum(), prior_log_std.min(initial=0)


def _paired(ours: Gaussian, other: Gaussian, name: str) -> tuple[list[_Pair], Array | bool]:
    """Returns the leaves that are random in both, and whether the two differ in any other."""
    if not isinstance(other, Gaussian):
        raise ValueError(f"{name} must be a Gaussian, but is a {type(other).__name__}")
    sides = ours._leaves(), other._leaves()
    shapes = [{path: np.shape(x) for path, (x, _) in side.items()} for side in sides]
    if shapes[0] != shapes[1]:
        raise ValueError(f"{name} must be over the leaves {shapes[0]}, but is over {shapes[1]}")
    random: list[_Pair] = []
    apart: Array | bool = False
    for path, (mean, log_std) in sides[0].items():
        prior_mean, prior_log_std = sides[1][path]
        if log_std is not None and prior_log_std is not None:
            random.append((mean, log_std, prior_mean, prior_log_std))
        else:
            apart |= log_std is not prior_log_std or _differ(mean, prior_mean)
    return random, apart


def _read_mean(path: Any, leaf: Any, log_std: Array | None) -> Any:
    if not is_floating(leaf):
        return leaf
    name = f"mean{jax.tree_util.keystr(path)}"
    is_narrow = isinstance(leaf, Array | np.ndarray | np.generic) and leaf.dtype.itemsize < 4
    if log_std is not None or not (is_narrow or isinstance(leaf, Array)):
        return checks.checked(name, leaf, FINITE)
    # In another dtype, a frozen leaf would make the model another function.
    checks.check(name, leaf, FINITE)
    return leaf if isinstance(leaf, Array) else jnp.asarray(leaf)


def _spread(name: str, given: Any, mean: Any, domain: Domain) -> Any:
    """Broadcasts a prefix of the tree `mean` to each of its floating leaves."""

    def fill(path: Any, value: Numeric, leaf: Any) -> Array | None:
        if value is None or not is_floating(leaf):
            return None
        where = name + jax.tree_util.keystr(path)
        x = checks.checked(where, value, domain).astype(float_dtype(leaf))
        shape = np.shape(leaf)
        try:
            return jnp.broadcast_to(x, shape)
        except ValueError:
            raise ValueError(
                f"{where} must broadcast to the shape {shape}, but has shape {x.shape}"
            ) from None

    # None is a leaf here, and a list is one array where the parameters have one.
    def descend(path: Any, value: Any, subtree: Any) -> Any:
        if (
            value is None
            or jax.tree_util.all_leaves([value])
            or jax.tree_util.all_leaves([subtree])
        ):
            return jax.tree.map_with_path(lambda p, leaf: fill(path + p, value, leaf), subtree)
        structure: Any
        children, structure = jax.tree.flatten_with_path(subtree, lambda x: x is not subtree)
        try:
            values = structure.flatten_up_to(value)
        except ValueError as error:
            raise ValueError(f"{name} must have the structure of the parameters: {error}") from None
        pairs = zip(children, values, strict=True)
        return structure.unflatten(descend(path + p, v, child) for (p, child), v in pairs)

    return descend((), given, mean)


def _log_density(name: str, value: Any, mean: Any, log_std: Array | None) -> Any:
    if not isinstance(mean, Array | np.ndarray):
        return -math.inf if value != mean else 0.0
    x = checks.checked(name, value, FINITE) if is_floating(mean) else jnp.asarray(value)
    batch, axes = range(x.ndim - mean.ndim), tuple(range(-mean.ndim, 0))
    if x.shape[len(batch) :] != mean.shape:
        raise ValueError(f"{name} must end in the shape {mean.shape}, but has shape {x.shape}")
    if log_std is None:
        differs = _compare_entries(x, jnp.expand_dims(mean, batch))
        return jnp.where(differs.any(axes), -math.inf, 0.0)
    dtype = jnp.promote_types(x.dtype, mean.dtype)
    mean, log_std = (jnp.expand_dims(y, batch).astype(dtype) for y in (mean, log_std))
    scaled = (x.astype(dtype) - mean) * jnp.exp(-log_std)
    return -(scaled**2 / 2 + log_std + math.log(2 * math.pi) / 2).sum(axes)


def _differ(a: Any, b: Any) -> Array | bool:
    if a is b:
        return False
    return _compare_entries(a, b).any() if isinstance(a, Array | np.ndarray) else a != b


def _compare_entries(a: Any, b: Any) -> Any:
    """Returns `a != b`, also for dtypes such as float8 that JAX does not promote."""
    if is_floating(a) and is_floating(b) and a.dtype != getattr(b, "dtype", a.dtype):
        dtype = float_dtype(a, b)
        return a.astype(dtype) != b.astype(dtype)
    return a != b


@functools.partial(bounded_jit, static_argnames="shape")
def _draw(key: Array, mean: Array, log_std: Array, shape: tuple[int, ...]) -> Array:
    noise = jax.random.normal(key, shape + mean.shape, mean.dtype)
    mean, std = (jnp.expand_dims(x, range(len(shape))) for x in (mean, jnp.exp(log_std)))
    return mean + std * noise


@bounded_jit
def _kl(leaves: list[_Pair], apart: Array) -> Array:
    value = jnp.asarray(0.0)
    for mean, log_std, prior_mean, prior_log_std in leaves:
        shift = (mean - prior_mean) * jnp.exp(-prior_log_std)
        terms = (exp_remainder(2 * (log_std - prior_log_std)) + shift**2).ravel()
        value += total(terms) / 2 if terms.size else 0
    return value + jnp.where(apart, jnp.inf, 0)
