"""Writes a file whole or not at all."""

import contextlib
import glob
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a temporary file, which replaces `path` unless there is an error.

    Where the file system allows, it has no name until it is complete, so a killed process leaves
    nothing. Otherwise the next write to `path` deletes it.
    """
    path = path.resolve()  # writes through a link
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    remove_abandoned_files(path)
    try:
        with _open_temporary_file(temporary_path) as file:
            with contextlib.suppress(OSError):  # such as when there is no file yet
                os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if not temporary_path.exists():
                # `src_dir_fd` selects linkat(2), which follows the link. It ignores the value.
                os.link(f"/proc/self/fd/{file.fileno()}", temporary_path, src_dir_fd=file.fileno())
            if sys.platform == "win32":  # which cannot rename an open file
                file.close()
            temporary_path.replace(path)
        _sync_directory(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def remove_abandoned_files(path: Path) -> None:
    """Deletes the temporary files of killed writes to `path`. A live writer holds a lock."""
    path = path.resolve()
    for temporary_path in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        with contextlib.suppress(OSError):
            if sys.platform == "win32":  # which cannot delete an open file
                temporary_path.unlink()
                continue
            with temporary_path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                temporary_path.unlink()


def _open_temporary_file(temporary_path: Path) -> IO[bytes]:
    """Returns a locked file that has no name, or else is at `temporary_path`."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").exists():
        with contextlib.suppress(OSError):  # not every file system supports it
            descriptor = os.open(temporary_path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
            return _lock_file(os.fdopen(descriptor, "wb"))
    while True:
        file = _lock_file(temporary_path.open("xb"))
        if temporary_path.exists():
            return file
        file.close()  # another writer deleted it before it was locked


def _lock_file(file: IO[bytes]) -> IO[bytes]:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # without locks, no other writer deletes it either
            fcntl.flock(file, fcntl.LOCK_EX)
    return file


def _sync_directory(directory: Path) -> None:
    """Makes a renaming outlast a power cut, on systems that can."""
    with contextlib.suppress(OSError):
        handle = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
