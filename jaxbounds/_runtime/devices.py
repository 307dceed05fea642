"""The devices that share a job, by taking blocks of it in turn or by holding shards of its arrays.

Independent blocks need no communication, and let a fast device take more of them. Work that is
coupled at every step is left to JAX's sharding.
"""

import contextlib
import dataclasses
import math
import queue
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxbounds._inputs.checks import is_traced
from jaxbounds._inputs.tracing import is_transformed
from jaxbounds._runtime import workers
from jaxbounds._runtime.backend import Backend
from jaxbounds._runtime.fingerprints import Settings
from jaxbounds._runtime.hosts import Hosts
from jaxbounds._runtime.shardings import place, sharding_over, whole_on_host

type Device = Any


@dataclasses.dataclass(frozen=True)
class Devices:
    """The devices of a `mesh=` argument, as a flat list.

    Attributes:
        members: On every host.
        chosen: Whether the caller named them. If not, a small job may leave some out.
    """

    members: tuple[Device, ...]
    chosen: bool

    @classmethod
    def read(cls, mesh: Mesh | None) -> "Devices":
        """Lists a mesh's devices. None means all local ones, unless JAX's context picks one."""
        if mesh is None:
            default = jax.default_device.value
            if default is None or isinstance(default, str):
                local = jax.local_devices(backend=default)
                return cls(tuple(local[: 1 if _has_mesh_set() else None]), chosen=False)
            return cls((default,), chosen=False)
        if not isinstance(mesh, Mesh) or mesh.empty:
            raise ValueError(
                "mesh must be a mesh of devices, such as "
                f'jax.sharding.Mesh(jax.devices(), "devices"), but is {mesh!r}'
            )
        if not mesh.local_devices:
            raise ValueError(f"mesh must have a device of this process, but has {mesh.devices}")
        return cls(tuple(mesh.devices.flat), chosen=True)

    @classmethod
    def default(cls) -> "Devices":
        """Returns the default device alone."""
        return cls.read(None).when_traced()

    def __len__(self) -> int:
        return len(self.members)

    @property
    def local(self) -> list[Device]:
        """The devices of this process."""
        return [x for x in self.members if x.process_index == x.client.process_index()]

    @property
    def backend(self) -> Backend:
        """The platform of the devices."""
        return Backend(self.members[0].platform)

    @property
    def hosts(self) -> Hosts:
        """The processes that they belong to."""
        return Hosts(self.members)

    @property
    def is_default(self) -> bool:
        """Whether it is just the default device, so that nothing needs to be moved."""
        return len(self) == 1 and not self.chosen

    @property
    def num_workers(self) -> int:
        """How many blocks this process runs at once."""
        return max(len(self.local), workers.num_cores() if self.backend.is_cpu else 1)

    def enough_for(self, work: float, least: float) -> "Devices":
        """Leaves out unchosen devices that would get too little to repay their compilation."""
        count = len(self) if self.chosen else max(int(min(work // least, len(self))), 1)
        return Devices(self.members[:count], self.chosen)

    def when_traced(self) -> "Devices":
        """Returns the chosen devices, or else the default one: the caller's jit places the work."""
        return self.enough_for(0, 1)

    def for_call(self, arguments: Settings) -> "Devices":
        """Returns the devices for a call. If it is not traced, all hosts' arguments must agree."""
        if is_transformed(arguments):
            if self.chosen and any(map(_is_explicit, jax.tree.leaves(arguments))):
                raise ValueError(
                    "under jit, mesh cannot take arrays that are sharded along explicit axes: "
                    "make their mesh with AxisType.Auto, or call this outside jit"
                )
            return self.when_traced()
        self.hosts.require_same(lambda: arguments)
        return self

    @contextlib.contextmanager
    def platform(self) -> Iterator[None]:
        """Makes their platform the default, so that code is tuned for it, and sets no mesh."""
        device = self.local[0]
        elsewhere = self.chosen and Backend(device.platform) != Backend.default()
        with contextlib.ExitStack() as settings:
            if elsewhere:
                settings.enter_context(jax.default_device(device))
            if self.chosen and _has_mesh_set() and not is_transformed():
                settings.enter_context(jax.set_mesh(None))
            yield

    def on_first(self, tree: Any) -> Any:
        """Returns the copy that `map` would hand to a single item."""
        return tree if self.is_default else jax.device_put(tree, self.local[0])

    def map[Item, Result](
        self,
        task: Callable[[Item, Any, workers.Report], Result],
        items: Sequence[Item],
        inputs: Any,
        on_progress: workers.Report,
    ) -> list[Result]:
        """Runs `task(item, copy, report)` for each item, in threads of this process.

        The copy of `inputs` is on a free device, and takes any computation on it there.
        """
        local, num_workers = self.local[: len(items)], min(self.num_workers, len(items))
        copies = [inputs if self.is_default else jax.device_put(inputs, x) for x in local]
        free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for worker in range(num_workers):
            free.put(copies[worker % len(copies)])

        def work(item: Item, report: workers.Report) -> Result:
            copy = free.get()
            try:
                return task(item, copy, report)
            finally:
                free.put(copy)

        return workers.map_in_threads(work, items, on_progress, num_workers) if items else []

    def padded(self, size: int) -> int:
        """Returns the least size from this one that they can split."""
        return len(self) * math.ceil(size / len(self))

    def split(self, tree: Any, axis: int = 0) -> Any:
        """Shards each array along an axis. Outside jit, its length must be `padded`."""
        return self._place(tree, lambda x: axis % x.ndim if x.ndim else None)

    def replicate(self, tree: Any) -> Any:
        """Gives each device all of each array."""
        return self._place(tree, lambda x: None)

    def collect(self, tree: Any) -> Any:
        """Returns concrete arrays whole, as if they had been made on the default device."""
        if self.is_default or is_traced(tree):
            return tree
        return jax.tree.map(lambda x: jnp.asarray(whole_on_host(x)), tree)

    def _place(self, tree: Any, axis: Callable[[Any], int | None]) -> Any:
        if self.is_default:
            return tree
        return jax.tree.map(lambda x: place(x, sharding_over(self.members, axis(x))), tree)


def move_to_default_device(tree: Any) -> Any:
    """Returns concrete arrays whole and uncommitted on the default device, as if made there."""
    (default,) = Devices.default().members

    def move(x: Any) -> jax.Array:
        if not (isinstance(x, jax.Array) and len(x.sharding.device_set) == 1):
            return jnp.asarray(whole_on_host(x))
        if x.devices() == {default} and not x.committed:
            return x
        # JAX has no public way to uncommit an array without a copy through the host.
        moved: Any = jax.device_put(x.addressable_data(0), default)
        return type(moved)(moved.aval, moved.sharding, moved._arrays, committed=False)

    return jax.tree.map(move, tree)


def _has_mesh_set() -> bool:
    return not jax.sharding.get_abstract_mesh().empty


def _is_explicit(x: Any) -> bool:
    return is_traced(x) and any(jax.typeof(x).sharding.spec)
