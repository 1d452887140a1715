"""File locks that turn away a second writer of the same rows. The system lifts them when a process dies.

Some cluster file systems have no locks. So locks only save wasted work, and `writer` is right without them.
"""

import errno
import fcntl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zombi_jax.errors import TakenError

NAME = ".lock"
# The system's locks belong to a whole process, so its threads are kept apart by this set and this lock.
_claims: set["Claim"] = set()
_thread_lock = threading.RLock()


class Claim:
    """The sole right to write some rows of the run in a folder. Raises `TakenError` if another has any.

    It locks bytes of the file `.lock`: byte `1 + i` stands for row `i`, and byte 0 for the manifests.

    Attributes:
        is_enforced: Whether the file system supports locks.
    """

    def __init__(self, directory: Path, rows: range) -> None:
        self._directory, self._rows = directory.resolve(), rows
        self.is_enforced = True
        with _thread_lock:
            if not any(
                max(rows.start, x._rows.start) < min(rows.stop, x._rows.stop) for x in self._in_same_folder()
            ):
                self._file = (directory / NAME).open("ab")
                if self._lock_rows():
                    _claims.add(self)
                    return
                self.close()
        raise TakenError(f"another writer is at work in {directory}; wait for it, or choose another folder")

    def _in_same_folder(self) -> list["Claim"]:
        return [claim for claim in _claims if claim._directory == self._directory]

    def _lock_rows(self) -> bool:
        return self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, 1 + self._rows.start, max(1, len(self._rows)))

    def _lock(self, how: int, start: int, length: int) -> bool:
        try:
            fcntl.lockf(self._file, how, length, start)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            self.is_enforced = False
        return True

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Wait for the sole right to change the manifests, and hold it during the block."""
        with _thread_lock:
            self._lock(fcntl.LOCK_EX, 0, 1)
            try:
                yield
            finally:
                self._lock(fcntl.LOCK_UN, 0, 1)

    def close(self) -> None:
        """Give up the rows."""
        # Closing a file lifts all the locks that this process has on it, those of other threads too.
        with _thread_lock:
            _claims.discard(self)
            self._file.close()
            for claim in self._in_same_folder():
                claim._lock_rows()
