"""An exclusive lock between processes, which the operating system releases if its holder dies."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

_POLL_SECONDS = 0.2  # Ctrl-C is handled only between attempts.


@contextlib.contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Waits for the lock of `path`. It is on a hidden empty file, since saving replaces `path`."""
    path = path.resolve()
    lock_file = path.with_name(f".{path.name}.lock")
    try:
        # SQLite's is the only file lock in the standard library that works on every platform.
        with contextlib.closing(sqlite3.connect(lock_file, timeout=_POLL_SECONDS)) as connection:
            while not _try_lock(connection):
                pass
            yield
    except sqlite3.Error as error:
        raise OSError(f"{lock_file} cannot be locked: {error}") from None


def _try_lock(connection: sqlite3.Connection) -> bool:
    try:
        connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True
