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

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import UNSUPPORTED
from bayes_ucbdqn.runs.progress import warn

_NO_LOCKS = {*UNSUPPORTED, errno.ENOLCK}
_POLL_SECONDS = 0.05


class FolderInUse(InputError):
    pass


class Lock:
    def __init__(self, path: Path, wait_seconds: float) -> None:
        """Raises `BlockingIOError` if another process keeps it."""
        self._path = path.absolute()
        self._file = path.open("ab")
        try:
            self._acquire(time.monotonic() + wait_seconds)
        except OSError as error:
            self._file.close()
            if error.errno not in _NO_LOCKS:
                raise
            # With a new file in place, an earlier process that is still running sees that it has lost.
            warn(f"{path.parent} is on a disk without locks, so a second process would take it over")
            path.unlink()
            self._file = path.open("xb")

    def is_in_place(self) -> bool:
        """Whether its path still leads to the file that was locked."""
        try:
            return os.path.samestat(os.fstat(self._file.fileno()), self._path.stat())
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE):
                raise
            return False

    def release(self) -> None:
        with self._file, suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_UN)  # closing is not enough if an env has forked

    def _acquire(self, deadline: float) -> None:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(_POLL_SECONDS)
        return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def holding(lock_file: Path, rival: str, wait_seconds: float = 0) -> Iterator[Lock]:
    """Creates and holds the lock file's folder."""
    folder = lock_file.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = Lock(lock_file, wait_seconds)
    except BlockingIOError:
        raise FolderInUse(f"{folder} is in use: {rival}") from None
    except OSError as error:
        raise InputError(f"cannot write to {error.filename or folder}: {error.strerror}") from error
    try:
        yield lock
    finally:
        lock.release()


def is_held(lock_file: Path) -> bool:
    """It needs no permission to write. A disk without locks cannot tell, and answers no."""
    try:
        with lock_file.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:
        if error.errno not in {*_NO_LOCKS, errno.ENOENT, errno.ENOTDIR}:
            raise
    return False
