"""Keeps two processes out of one folder.

The lock is the system's `flock`, which ends with its process. A lock that is only a marker file would
outlive a killed run.
"""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import UNSUPPORTED
from bayes_ucbdqn.runs.progress import warn

_NO_LOCKS = {*UNSUPPORTED, errno.ENOLCK}
_POLL_SECONDS = 0.05


class FolderInUse(InputError):
    pass


@contextmanager
def holding(lock_file: Path, rival: str, wait_seconds: float = 0) -> Iterator[os.stat_result]:
    """Creates and holds the lock file's folder. The status that it yields identifies the locked file."""
    folder = lock_file.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = _open_locked(lock_file, time.monotonic() + wait_seconds)
    except BlockingIOError:
        raise FolderInUse(f"{folder} is in use: {rival}") from None
    except OSError as error:
        raise InputError(f"cannot write to {error.filename or folder}: {error.strerror}") from error
    try:
        yield os.fstat(file.fileno())
    finally:
        with file, suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if an env has forked


def _open_locked(path: Path, deadline: float) -> BinaryIO:
    while True:
        file = path.open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except OSError as error:
            file.close()
            if error.errno in _NO_LOCKS:
                warn(f"{path.parent} is on a disk without locks, so a second process would take it over")
                path.unlink()  # by the new file, an earlier process that still runs sees that it has lost
                return path.open("xb")
            if time.monotonic() >= deadline:
                raise
        time.sleep(_POLL_SECONDS)


def is_held(lock_file: Path) -> bool:
    """Whether a process holds the lock. It needs no permission to write."""
    try:
        with lock_file.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:  # or there is no such file, or the disk has no locks
        return isinstance(error, BlockingIOError)
    return False
