"""Plays a grid of policies and environments."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxbounds._numerics.floats import Numeric
from jaxbounds._storage.archives import PathLike
from jaxbounds.online._job import Job, Pair
from jaxbounds.online._protocols import Environment, Policy
from jaxbounds.online._results import Runs


def sweep(
    key: Array,
    policies: Iterable[Policy] | Mapping[Any, Policy],
    envs: Iterable[Environment] | Mapping[Any, Environment],
    *,
    horizon: int,
    num_runs: int = 1,
    num_records: int | None = None,
    record_at: Numeric | None = None,
    hindsight: bool = False,
    log: bool = False,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    backend: Literal["auto", "xla", "kernel"] = "xla",
) -> Runs:
    """Plays every policy in every environment.

    The policies meet the same random outcomes, and the environments are independent. Each result
    starts with the axes `[policies, envs]`, and holds what `simulate` gives for that pair: with
    `key` in the first environment, and `jax.random.fold_in(key, j)` in environment j after it.
    Policies that differ only in their numbers are stacked, as are such environments, and the whole
    grid is one compiled program. If any pair needs every arm drawn, all pairs get `hindsight`.
    Policies and environments come in lists, or in dicts by name. The other arguments are those of
    `simulate`.

    Example:
        >>> policies = {f"c = {c}": jb.online.UCB1(c=c) for c in (0.5, 1, 2)}
        >>> envs = [jb.online.Bernoulli(rewards=[0.5, 0.5 - gap]) for gap in (0.1, 0.2)]
        >>> runs = jb.online.sweep(jax.random.key(0), policies, envs, horizon=1000, num_runs=50)
        >>> runs.pseudo_regret.shape, runs["c = 2", 0].pseudo_regret.shape
        ((3, 2, 50, 100), (50, 100))
    """
    policy_names, env_names = (
        tuple(x) if isinstance(x, Mapping) else None for x in (policies, envs)
    )
    policies, envs = _listed("policies", policies), _listed("envs", envs)
    options = num_records, record_at, hindsight, log, mesh, backend
    job = Job(key, policies, envs, horizon, num_runs, *options)
    rows, columns = _stacks(job.policies), _stacks(job.envs)
    pairs: list[Pair] = [
        (a.tree, b.tree, (len(a.places), len(b.places)), b.places) for a in rows for b in columns
    ]
    parts = list(map(job.runs, job.play(pairs, checkpoint, progress)))
    has_contexts = any(hasattr(part.contexts, "shape") for part in parts)
    by_row = [_joined([parts.pop(0) for _ in columns], columns, 1) for _ in rows]
    sizes = tuple(env.num_arms for env in envs)
    runs = _joined(by_row, rows, 0)
    if has_contexts and runs.contexts is None:
        warnings.warn(
            "The environments' contexts differ in shape, so the logs lack them. To keep them, "
            "sweep each shape by itself.",
            stacklevel=2,
        )
    return dataclasses.replace(
        runs,
        policy_names=policy_names,
        env_names=env_names,
        _num_arms=sizes if len(set(sizes)) > 1 else None,
    )


def _listed(name: str, items: Any) -> list[Any]:
    items = items.values() if isinstance(items, Mapping) else items
    listed = list(items) if isinstance(items, Iterable) else []
    if not listed or hasattr(items, "num_words"):
        raise ValueError(f"{name} must be a list of one or more, or a dict, but is {items!r}")
    return listed


class _Stack(NamedTuple):
    """Policies, or environments, that differ only in their arrays, and their places in the list."""

    tree: Any
    places: list[int]


def _stacks(items: list[Any]) -> list[_Stack]:
    places: dict[Any, list[int]] = {}
    for place, item in enumerate(items):
        leaves, structure = jax.tree.flatten(item)
        places.setdefault((structure, *((x.shape, x.dtype) for x in leaves)), []).append(place)
    return [
        _Stack(jax.tree.map(lambda *xs: jnp.stack(xs), *(items[i] for i in group)), group)
        for group in places.values()
    ]


def _joined(parts: list[Runs], stacks: list[_Stack], axis: int) -> Runs:
    """Puts the stacks' results back in the caller's order. What only some recorded is None."""
    if len(parts) == 1:
        return parts[0]
    order = np.argsort([place for stack in stacks for place in stack.places])

    def join(name: str) -> Any:
        values = [getattr(part, name) for part in parts]
        if name == "counts":
            most = max(x.shape[-1] for x in values)
            values = [jnp.pad(x, [(0, 0)] * 3 + [(0, most - x.shape[-1])]) for x in values]
        shapes = [jax.tree.map(lambda x: x.shape[2:], value) for value in values]
        if any(shape != shapes[0] for shape in shapes):
            return None
        return jax.tree.map(lambda *xs: jnp.concatenate(xs, axis).take(order, axis), *values)

    names = "pseudo_regret", "regret", "counts", "log", "contexts"
    return Runs(parts[0].rounds, **{name: join(name) for name in names})
