"""The processes of `jax.distributed` that share a job. With one, nothing here does any work.

All must make the same calls in the same order. Only bytes and JSON pass between them.
"""

import collections
import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxbounds._numerics.floats import HostArray
from jaxbounds._runtime.fingerprints import Settings, describe_all
from jaxbounds._runtime.jaxpr_hash import hash_program
from jaxbounds._runtime.shardings import sharding_over, whole_on_host

_SHORT, _LONG = 2**12, 2**22  # bytes in a message. Each length compiles.


class Hosts:
    """The owners of some devices, in order of their process numbers."""

    def __init__(self, devices: Sequence[Any]) -> None:
        owned = collections.defaultdict(list)
        for device in sorted(devices, key=lambda device: device.process_index):
            owned[device.process_index].append(device)
        self._owned = list(owned.values())
        self._numbers = list(owned)
        self.rank = self._numbers.index(devices[0].client.process_index())

    def __len__(self) -> int:
        return len(self._owned)

    def __str__(self) -> str:
        """Says what the shares depend on."""
        counts = " + ".join(str(len(devices)) for devices in self._owned)
        return "one process" if len(self) == 1 else f"processes of {counts} devices"

    def share(self, total: int) -> range:
        """Returns this process's part of `range(total)`, in proportion to its devices."""
        return self._shares(total)[self.rank]

    def complete(self, array: HostArray, axis: int = 0) -> None:
        """Fills in the other processes' shares along an axis."""
        if len(self) == 1:
            return
        rows = np.moveaxis(array, axis, 0)
        parts = [rows[share.start : share.stop] for share in self._shares(len(rows))]
        for part, data in zip(parts, self.exchange(parts[self.rank].tobytes()), strict=True):
            part[...] = np.frombuffer(data, array.dtype).reshape(part.shape)

    def sum(self, array: HostArray) -> HostArray:
        """Adds up each process's array."""
        parts = [np.frombuffer(data, array.dtype) for data in self.exchange(array.tobytes())]
        return np.sum(parts, 0).reshape(array.shape)

    def require_same(self, settings: Callable[[], Settings]) -> None:
        """Raises on every process unless all were given the same arguments."""
        if len(self) == 1:
            return
        first, *rest = map(json.loads, self.exchange(json.dumps(describe_all(settings())).encode()))
        for number, other in zip(self._numbers[1:], rest, strict=True):
            if unlike := [name for name in first | other if first.get(name) != other.get(name)]:
                raise ValueError(
                    "every process of the mesh must make the same call, with all of the data, "
                    f"but processes {self._numbers[0]} and {number} differ in {unlike[0]}"
                )

    def require_same_code(self, name: str, trace: Callable[[], Any]) -> None:
        """Raises unless some traced functions compute the same on every host."""
        self.require_same(lambda: {f"what {name} computes": hash_program(trace()).digest})

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Wraps each process's own work, so that an error in one is raised by all."""
        try:
            yield
        except Exception as error:
            self.exchange(f"{type(error).__name__}: {error}".encode(errors="replace"))
            raise
        for number, failure in zip(self._numbers, self.exchange(b""), strict=True):
            if failure:
                kind = ValueError if failure.startswith(b"ValueError:") else RuntimeError
                raise kind(f"process {number} failed with {failure.decode()}")

    def exchange(self, data: bytes) -> list[bytes]:
        """Returns what each process gave."""
        if len(self) == 1:
            return [data]
        framed = len(data).to_bytes(8, "little") + data
        received = [[part] for part in self._gather(framed[:_SHORT], _SHORT)]
        ends = [8 + int.from_bytes(parts[0][:8], "little") for parts in received]
        for start in range(_SHORT, max(ends), _LONG):
            gathered = self._gather(framed[start : start + _LONG], _LONG)
            for parts, part, end in zip(received, gathered, ends, strict=True):
                parts.append(part[: max(end - start, 0)])
        return [b"".join(parts)[8:end] for parts, end in zip(received, ends, strict=True)]

    def _gather(self, data: bytes, length: int) -> list[bytes]:
        first_devices = [devices[0] for devices in self._owned]
        row = np.frombuffer(data.ljust(length, b"\0"), np.uint8)[None]
        sharding = sharding_over(first_devices, 0)
        rows = jax.make_array_from_callback((len(self), length), sharding, lambda _: row)
        return [row.tobytes() for row in whole_on_host(rows)]

    def _shares(self, total: int) -> list[range]:
        counts = [0, *itertools.accumulate(map(len, self._owned))]
        ends = [-(-total * count // counts[-1]) for count in counts]
        return list(itertools.starmap(range, itertools.pairwise(ends)))
