"""The progress of a long job, kept in a file from which the same call resumes.

The file is an archive of two trees. `settings` maps a name to its description, and `slots` maps a
path such as "stage 2/training" to the leaves of what was kept there.
"""

import contextlib
import dataclasses
import io
import os
import shutil
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbounds._inputs.checks import is_typed_key
from jaxbounds._numerics.floats import HostArray
from jaxbounds._runtime import fingerprints
from jaxbounds._runtime.fingerprints import Settings
from jaxbounds._runtime.hosts import Hosts
from jaxbounds._runtime.jaxpr_hash import hash_program
from jaxbounds._runtime.shardings import whole_on_host
from jaxbounds._storage import archives, files

FORMAT = archives.Format("jaxbounds.checkpoint", 1)
_LEAST_PAUSE = 2.0  # seconds between writes
_PAUSE_PER_COST = 25  # so that they take 4% of the time
_BYTES_A_SECOND = 2e8  # assumed for what has not been written before
_NOTICE = 0.6  # seconds before a write in which loops hand in their state: just over one chunk


class RefusalError(ValueError):
    """The file is of another job, and must not be changed."""


class _File:
    """What is to be written, and when. Hold the lock to use it."""

    def __init__(self, path: Path, stored: dict[str, Any] | None, writes: bool) -> None:
        self.path, self.lock = path, threading.RLock()
        self.settings: dict[str, str] = stored["settings"] if stored else {}
        self.slots: dict[str, list[HostArray]] = stored["slots"] if stored else {}
        self.exists, self.changed, self.copying = stored is not None, False, 0.0
        self.writes, self._failing = writes, False
        self._written_at, self._cost, self._bytes = time.monotonic(), 0.0, 0

    def seconds_left(self) -> float:
        cost = self._cost + max(self._size() - self._bytes, 0) / _BYTES_A_SECOND
        return self._written_at + max(_LEAST_PAUSE, _PAUSE_PER_COST * cost) - time.monotonic()

    def write(self) -> None:
        """Raises if there is no file yet. Later, the work in memory is worth more than the file."""
        began = time.monotonic()
        try:
            if self.writes:
                archives.save(self.path, FORMAT, {"settings": self.settings, "slots": self.slots})
            self.exists, self.changed, self._failing = True, False, False
        except OSError as error:
            if not self.exists:
                raise
            if not self._failing:
                message = f"The checkpoint was not updated, and the previous one is kept: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            self._failing = True
        self._written_at, self._bytes = time.monotonic(), self._size()
        self._cost, self.copying = self._written_at - began + self.copying, 0.0

    def refuse(self, reason: str) -> ValueError:
        self.changed = False
        return RefusalError(
            f"{self.path} is the checkpoint of another job: {reason}. It has been left as it is. "
            "To start afresh, delete it or give another path."
        )

    def _size(self) -> int:
        return sum(x.nbytes for leaves in self.slots.values() for x in leaves)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A slot of a checkpoint, within which `checkpoint[name]` is another. Threads may share it.

    With no file, nothing is kept and no method does any work.
    """

    _file: _File | None = None
    _name: str = ""

    @classmethod
    def open(cls, path: archives.PathLike | None, hosts: Hosts, shared: bool) -> "Checkpoint":
        """Reads the file if there is one, and writes nothing yet.

        The first process reads and writes a shared checkpoint for all. Otherwise each has its own,
        and adds its rank to the name.
        """
        if path is None:
            return cls()
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ValueError(f"checkpoint must be the path of a file, but is {path!r}")
        path, writes = Path(path).absolute(), not (shared and hosts.rank)
        if hosts.rank and not shared:
            path = path.with_name(f"{path.name}.{hosts.rank}")
        likes, stored = {"settings": None, "slots": None}, None
        with hosts.together():
            if writes and path.exists():
                stored = archives.load(path, FORMAT, likes)
        if shared and len(hosts) > 1:
            data = hosts.exchange(path.read_bytes() if stored else b"")[0]
            stored = archives.read(io.BytesIO(data), path, FORMAT, likes) if data else None
        if writes:
            files.remove_abandoned_files(path)
        return cls(_File(path, stored, writes))

    @property
    def is_active(self) -> bool:
        """Whether it has a file."""
        return self._file is not None

    def predates(self, setting: str) -> bool:
        """Returns whether the file was written before `setting` was recorded."""
        return self._file is not None and self._file.exists and setting not in self._file.settings

    def __getitem__(self, name: object) -> "Checkpoint":
        return Checkpoint(self._file, f"{self._name}/{name}" if self._name else str(name))

    def require(self, settings: Callable[[], Settings]) -> None:
        """Records settings, or raises if the file has other values for them."""
        if (file := self._file) is None:
            return
        for name, value in settings().items():
            ours = fingerprints.describe(_gather_across_hosts(value))
            theirs = file.settings.setdefault(name, ours)
            if theirs != ours and fingerprints.DIGEST in ours + theirs:
                raise file.refuse(f"it differs in {name}")
            if theirs != ours:
                raise file.refuse(f"its {name} is {theirs}, and this call's is {ours}")

    def require_code(
        self, name: str, trace: Callable[[], Any], settings: Settings | None = None
    ) -> None:
        """Raises if traced code differs from the saved run's, and empties the slot if undecidable.

        Args:
            name: The parameters that hold the code, for messages.
            trace: Returns its jaxprs.
            settings: Required settings that determine all of the code, if there are such. Unless
                they hold custom code, they identify it even after an upgrade.
        """
        if (file := self._file) is None:
            return
        code, toolchain = hash_program(trace()), fingerprints.toolchain()
        upgraded = file.settings.get("toolchain", toolchain) != toolchain
        if not upgraded and file.settings.get("code", code.digest) != code.digest:
            raise file.refuse(f"it differs in what {name} computes")
        if file.exists and (upgraded or not code.is_conclusive()):
            reason = "it has a callback or other code that cannot be hashed"
            if upgraded:
                reason = "the software or the platform has changed"
            if settings is not None and fingerprints.is_fully_described(settings):
                message = f"Resuming from {file.path}, but {reason}, so rounding may differ."
            else:
                self.clear()
                message = (
                    f"The {self._name or 'results'} in {file.path} cannot be reused without "
                    f"checking that {name} is the same, and will be computed again: {reason}."
                )
                if upgraded and file.writes:  # the earlier software could still resume from it
                    backup = shutil.copy2(file.path, f"{file.path}.before-upgrade")
                    message += f" The file was copied to {backup}."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        file.settings |= {"toolchain": toolchain, "code": code.digest}

    def forget(self, setting: str) -> None:
        """Undoes `require`."""
        if self._file is not None:
            self._file.settings.pop(setting, None)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Writes at the end, even after Ctrl-C."""
        try:
            yield
        finally:
            if self._file is not None and self._file.changed:
                self._file.write()

    def create(self) -> None:
        """Writes the file unless it exists, so that a bad path fails before any work is done."""
        if self._file is not None and not self._file.exists:
            self._file.write()

    def restore(self, like: Any) -> Any:
        """Returns what the slot holds, on the host and in the structure of `like`, or None."""
        if self._file is None or (leaves := self._file.slots.get(self._name)) is None:
            return None
        examples, structure = jax.tree.flatten(like)
        if len(leaves) == len(examples):
            leaves = list(map(_unpacked, leaves, examples))
        if list(map(np.shape, leaves)) != list(map(np.shape, examples)):
            raise self._file.refuse(f"its state of {self._name} has other shapes")
        return jax.tree.unflatten(structure, leaves)

    def track(self, arrays: Any) -> None:
        """Fills NumPy arrays from the slot, and keeps what `editing` later does to them."""
        if self._file is None:
            return
        with self._file.lock:
            if (stored := self.restore(arrays)) is not None:
                jax.tree.map(np.copyto, arrays, stored)
            self._file.slots[self._name] = jax.tree.leaves(arrays)

    @contextlib.contextmanager
    def editing(self) -> Iterator[None]:
        """Holds off writes during a change, then writes if it is time. Ctrl-C may cut it short."""
        if (file := self._file) is None:
            yield
            return
        with file.lock:
            yield
            file.changed = True
            if file.seconds_left() <= 0:
                file.write()

    def put(self, tree: Any) -> None:
        """Keeps a copy of a pytree of arrays, in place of all that was within the slot."""
        if (file := self._file) is None:
            return
        with self.editing():
            began, leaves = time.monotonic(), list(map(_packed, jax.tree.leaves(tree)))
            self.clear()
            file.slots[self._name] = leaves
            file.copying += time.monotonic() - began

    def offer(self, tree: Any) -> None:
        """Stores a tree only if a write is near, so that a loop can call it after every chunk."""
        if self._file is not None:
            with self._file.lock:
                if self._file.seconds_left() <= _NOTICE:
                    self.put(tree)

    def clear(self) -> None:
        """Empties the slot and those within it."""
        if (file := self._file) is None:
            return
        with file.lock:
            prefix = f"{self._name}/" if self._name else ""
            for name in [x for x in file.slots if f"{x}/".startswith(prefix)]:
                del file.slots[name]
                file.changed = True


NOWHERE = Checkpoint()


def _gather_across_hosts(tree: Any) -> Any:
    """Copies arrays that span several processes to the host, since a digest would skip them."""

    def is_local(leaf: Any) -> bool:
        return getattr(leaf, "is_fully_addressable", True)

    if all(map(is_local, jax.tree.leaves(tree))):
        return tree
    return jax.tree.map(lambda leaf: leaf if is_local(leaf) else whole_on_host(leaf), tree)


def _packed(x: Any) -> HostArray:
    """Returns a copy, since a loop reuses its memory. Keys and bfloat16 become integers."""
    copy = np.array(jax.random.key_data(x) if is_typed_key(x) else x)
    return copy.view(f"u{copy.itemsize}") if archives.is_extension_dtype(copy.dtype) else copy


def _unpacked(x: HostArray, like: Any) -> Any:
    if is_typed_key(like):
        return jax.random.wrap_key_data(jnp.asarray(x), impl=jax.random.key_impl(like))
    is_packed = archives.is_extension_dtype(like.dtype) and x.dtype.kind == "u"
    return x.view(like.dtype) if is_packed else x
