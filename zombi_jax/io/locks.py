"""Keeps writers out of each other's way. The system lifts these locks when a process dies."""

import errno
import fcntl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zombi_jax.errors import TakenError

NAME = ".lock"
# The system's locks belong to a process, so its threads need their own.
_claims: set[tuple[Path, range]] = set()
_turns = threading.RLock()


class Claim:
    """The right to write some rows of the run in a folder. Byte `1 + i` of a file stands for row `i`."""

    def __init__(self, directory: Path, rows: range) -> None:
        self._key = directory.resolve(), rows
        with _turns:
            is_free = not any(
                other == self._key[0] and max(rows.start, x.start) < min(rows.stop, x.stop)
                for other, x in _claims
            )
            if is_free:
                self._file = (directory / NAME).open("ab")
                if self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, 1 + rows.start, max(1, len(rows))):
                    _claims.add(self._key)
                    return
                self._file.close()
        raise TakenError(f"another writer is at work in {directory}; wait for it, or choose another folder")

    def _lock(self, how: int, start: int, length: int) -> bool:
        try:
            fcntl.lockf(self._file, how, length, start)
        except OSError as error:
            # Some cluster file systems have no locks. There, writers may repeat work but spoil none.
            return error.errno not in (errno.EACCES, errno.EAGAIN)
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
        _claims.discard(self._key)
        self._file.close()
