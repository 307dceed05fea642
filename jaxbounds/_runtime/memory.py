"""Refuses a request that cannot fit, before any of it is allocated."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from jaxbounds._runtime.devices import Devices

_ALWAYS_FITS = 2**26
_CGROUPS = Path("/sys/fs/cgroup")


class _TooLargeError(ValueError, MemoryError):
    """A request for more memory than there is, which is both bad input and a `MemoryError`."""


def require(what: str, advice: str, *, host: float, device: float = 0) -> None:
    """Raises if more bytes are needed than the machine, or the default accelerator, has."""
    if max(host, device) <= _ALWAYS_FITS:
        return
    stats = Devices.read(None).local[0].memory_stats() or {}
    for needed, limit, where in (
        (host, min(_host_limits(), default=host), "this process may use"),
        (device, stats.get("bytes_limit", device), "the device has"),
    ):
        if needed > limit:
            raise _TooLargeError(
                f"{what} would need about {_shown(needed)} of memory, "
                f"and {where} {_shown(limit)}: {advice}"
            )


def require_on(devices: Devices, what: str, advice: str, *, each: float) -> None:
    """Raises unless each device has that many bytes. CPU devices share the host's memory."""
    with devices.platform():
        require(what, advice, host=each * len(devices.local) * devices.backend.is_cpu, device=each)


def _host_limits() -> Iterator[int]:
    with contextlib.suppress(AttributeError, ImportError, OSError, ValueError):  # not on Windows
        import resource

        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            yield limit
    for path in _group_limits():
        with contextlib.suppress(OSError, ValueError):  # it is absent, or says "max"
            yield int(path.read_text())


@functools.cache
def _group_limits() -> list[Path]:
    """Returns the files in which a container or a batch system may have set a limit."""
    paths = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            if controllers in ("", "memory"):
                file = "memory.limit_in_bytes" if controllers else "memory.max"
                paths += [_CGROUPS / controllers / x / file for x in (group, *group.parents)]
    return paths


def _shown(size: float) -> str:
    gigabytes = size / 1e9
    return f"{gigabytes:,.0f} GB" if gigabytes >= 100 else f"{gigabytes:.3g} GB"
