"""Turns away a second writer of the same rows. The system lifts these locks when a process dies.

Some cluster file systems have no locks. So they only save work, and `writer.py` is right without them.
"""

import errno
import fcntl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zombi_jax.errors import TakenError

NAME = ".lock"
# The system's locks belong to a process, so its threads need their own.
_claims: set["Claim"] = set()
_turns = threading.RLock()


class Claim:
    """The right to write some rows of the run in a folder. Byte `1 + i` of a file stands for row `i`."""

    def __init__(self, directory: Path, rows: range) -> None:
        self._directory, self._rows = directory.resolve(), rows
        self.is_enforced = True
        with _turns:
            if not any(
                max(rows.start, x._rows.start) < min(rows.stop, x._rows.stop) for x in self._neighbours()
            ):
                self._file = (directory / NAME).open("ab")
                if self._lock_rows():
                    _claims.add(self)
                    return
                self.close()
        raise TakenError(f"another writer is at work in {directory}; wait for it, or choose another folder")

    def _neighbours(self) -> list["Claim"]:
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
        """Waits for the right to change the manifests."""
        with _turns:
            self._lock(fcntl.LOCK_EX, 0, 1)
            try:
                yield
            finally:
                self._lock(fcntl.LOCK_UN, 0, 1)

    def close(self) -> None:
        # Closing a file lifts all the locks that this process has on it, those of other threads too.
        with _turns:
            _claims.discard(self)
            self._file.close()
            for claim in self._neighbours():
                claim._lock_rows()
