"""A call of `simulate`, `sweep` or `identify`, checked and ready to be played."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxbounds._inputs import checks
from jaxbounds._numerics.floats import Numeric
from jaxbounds._runtime.devices import Devices
from jaxbounds._storage.archives import PathLike
from jaxbounds.online import _blocks, _members, _streams, _tiling
from jaxbounds.online._backends import BACKEND_NAMES, BackendName, select_backend
from jaxbounds.online._results import Runs
from jaxbounds.online._rollout import Outcome, Rollout
from jaxbounds.online._rules import MAX_COUNT, read_rules
from jaxbounds.online._schedule import count_records, rounds_to_record

# A policy and an environment, or stacks of each with the sizes of both, and the envs' indices.
Pair = tuple[Any, Any, tuple[int, ...], list[int]]


class Job:
    """Takes the arguments of `sweep`, and whether the policies can stop a run.

    Attributes:
        policies: Tuned for the horizon, and ready for jit.
        envs: Ready for jit.
    """

    def __init__(
        self,
        key: Array,
        policies: list[Any],
        envs: list[Any],
        horizon: int,
        num_runs: int,
        num_records: int | None,
        record_at: Numeric | None = None,
        hindsight: bool = False,
        log: bool = False,
        mesh: Mesh | None = None,
        backend: BackendName = "xla",
        stops: bool = False,
    ) -> None:
        checks.check_key(key)
        rules, horizon = read_rules(policies, envs, horizon, hindsight, log)
        self._num_runs = checks.whole_number("num_runs", num_runs, 1, MAX_COUNT)
        self._rules, self._devices = rules._replace(stops=stops), Devices.read(mesh)
        checks.check_choice("backend", backend, BACKEND_NAMES)
        self._backend, self._horizon, self._key = backend, horizon, key
        sizes = (
            len(policies) * len(envs),
            max(env.num_arms for env in envs),
            count_records(horizon, num_records, record_at),
            max(map(_tiling.bytes_per_logged_round, envs)) if log else 0,
        )
        _tiling.require_memory(self._num_runs, *sizes, rules, self._devices.num_workers)
        self.policies = [_members.for_jit(_members.tuned(policy, horizon)) for policy in policies]
        self.envs, self._root = list(map(_members.for_jit, envs)), _streams.root(key)
        self._rounds = jnp.asarray(rounds_to_record(horizon, num_records, record_at))
        self._settings = {
            "jax_enable_x64": jax.enable_x64.value,
            "horizon": horizon,
            "num_runs": self._num_runs,
            "hindsight": rules.hindsight,
            "log": bool(log),
            "the rounds to record": self._rounds,
            "key": self._root,
            "policy": self.policies,
            "env": self.envs,
        }

    def play(
        self, pairs: list[Pair], checkpoint: PathLike | None, progress: bool | None
    ) -> list[Outcome]:
        """Plays one pair after another."""
        setting = self._rounds, self._rules, self._devices.backend
        rollouts = [
            Rollout(self._get_roots(indices), policy, env, *setting, grid)
            for policy, env, grid, indices in pairs
        ]
        with self._devices.platform():
            selected = [
                select_backend(self._backend, x, self._horizon, self._devices) for x in rollouts
            ]
        rollouts, errors = [x for x, _ in selected], [error for _, error in selected]
        return _blocks.play(
            rollouts, errors, self._num_runs, self._devices, self._settings, checkpoint, progress
        )

    def _get_roots(self, env_indices: list[int]) -> Array:
        """Returns the root of each environment's streams, or the only root."""
        if len(self.envs) == 1:
            return self._root
        return _streams.make_env_roots(self._key, np.array(env_indices, np.uint32))

    def play_alone(self, checkpoint: PathLike | None, progress: bool | None) -> Outcome:
        """Plays the only policy in the only environment."""
        return self.play([(self.policies[0], self.envs[0], (), [0])], checkpoint, progress)[0]

    def runs(self, outcome: Outcome) -> Runs:
        """Returns what the caller is given of an outcome."""
        regrets = outcome.pseudo_regret, outcome.regret
        return Runs(self._rounds, *regrets, outcome.counts, outcome.log, outcome.contexts)
