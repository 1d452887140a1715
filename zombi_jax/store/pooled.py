"""Stores pooled replicates. A writer keeps one part for its consecutive rows, and replaces it as it grows.

So the size of such a run does not grow with its replicates. Shards and extensions each add a part.
"""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from zombi_jax.columns.part import Part, whole
from zombi_jax.columns.pooled import Pooled, split_row
from zombi_jax.io.parquet import StoredPart, encoded
from zombi_jax.store.writer import RunWriter

_SECONDS = 10.0  # the least time between two versions of a part, which is the work that a crash loses
_WORK_PER_WRITE = 20  # and that time is at least so many times what a version took to write


def stored_row(part: StoredPart) -> Part:
    """Read a pooled part, which has one row however many replicates it stands for."""
    return whole(replace(part, rows=1))


def stored_first(part: StoredPart) -> Part:
    """Read `Pooled.first` from a pooled part."""
    return split_row(stored_row(part))[2]


class PooledWriter:
    """Adds up the chunks of one gap of a run, which begins at the row `first`. Call `save` at the end."""

    def __init__(self, writer: RunWriter, first: int) -> None:
        self._writer, self._first = writer, first
        self._sum: Pooled[Any] | None = None
        self._file: Path | None = None
        self._saved, self._due = 0, time.monotonic() + _SECONDS

    def add(self, chunk: Pooled[Any]) -> None:
        """Add the next rows, and save if that is due."""
        self._sum = chunk if self._sum is None else self._sum + chunk
        if time.monotonic() > self._due:
            self.save()

    def save(self) -> None:
        """Store all that has been added, and only then delete the version before."""
        if self._sum is None or len(self._sum) == self._saved:
            return
        began, earlier = time.monotonic(), self._file
        self._file = self._writer.put(self._first, encoded(self._sum.as_row())._replace(rows=len(self._sum)))
        if earlier:
            with suppress(OSError):  # readers choose the longer of two parts, so the other does no harm
                earlier.unlink()
        now = time.monotonic()
        self._saved, self._due = len(self._sum), now + max(_SECONDS, _WORK_PER_WRITE * (now - began))
