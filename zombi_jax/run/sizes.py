"""What is known of a run's size beforehand, and the guard that refuses a result too large to hold."""

from collections.abc import Callable
from typing import NamedTuple

from zombi_jax.columns.part import ColumnTypes
from zombi_jax.engine.plan import Plan
from zombi_jax.errors import LimitError

_LEAST_ROW_BYTES = 8
_SAMPLE_BYTES = 2**28  # enough to tell the size of a whole run, even from heavy-tailed replicates


class Work(NamedTuple):
    """How a run is cut into chunks, and what is known of its size.

    Attributes:
        plan: The loop, the device and the workers.
        most_rows: The largest number of replicates in a chunk.
        alike: Whether the first replicates are typical of all, so that their size predicts the whole run's.
        least_bytes: A lower bound on the size of the whole result.
        watch: Is called with the column types of each part before the part is kept. It may raise to refuse
            it.
        is_pooled: Whether a task gives a `Pooled` in place of a part, so that the result does not grow.
    """

    plan: Plan
    most_rows: int
    alike: bool
    least_bytes: float = 0
    watch: Callable[[ColumnTypes], None] = lambda form: None
    is_pooled: bool = False


class SizeGuard:
    """Raises `LimitError` as soon as it is clear that a result will not fit in memory or on the disk.

    Args:
        limit: The bytes that are available.
        advice: The end of the error message, which says where they are and what to do.
        count: The number of replicates in the run.
        alike, least: As `alike` and `least_bytes` of `Work`.
    """

    def __init__(self, limit: float, advice: str, count: int, alike: bool, least: float) -> None:
        self._limit, self._advice, self._count, self._alike = limit, advice, count, alike
        self._rows = self._held = 0
        self._check(max(least, count * _LEAST_ROW_BYTES), "at least")

    def add(self, rows: int, size: int) -> None:
        """Count a finished chunk of `rows` replicates and `size` bytes."""
        self._rows, self._held = self._rows + rows, self._held + size
        self._check(self._held, "at least")
        if self._alike and self._held > _SAMPLE_BYTES and self._rows >= 100:
            self._check(self._held * self._count / self._rows, "about")

    def _check(self, size: float, how_sure: str) -> None:
        if size > self._limit:
            raise LimitError(
                f"{self._count:,} replicate{'s' * (self._count > 1)} would take {how_sure} "
                f"{size / 1e9:,.1f} GB, but there is room for {self._limit / 1e9:,.1f} GB {self._advice}"
            )
