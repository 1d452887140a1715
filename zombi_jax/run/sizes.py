"""What is known of a run's size, and the refusal of a result that will not fit."""

from collections.abc import Callable
from typing import NamedTuple

from zombi_jax.columns.part import ColumnTypes
from zombi_jax.engine.plan import Plan
from zombi_jax.errors import LimitError

MEMORY_SHARE = 0.6
_LEAST_ROW_BYTES = 8
_SAMPLE_BYTES = 2**28  # enough to tell the size of a whole run, even from heavy-tailed replicates


class Work(NamedTuple):
    """How a run is cut up.

    Attributes:
        most_rows: The most replicates in a chunk.
        alike: Whether the first replicates tell the size of all.
        least_bytes: The size that the result is sure to have.
        watch: Is shown the form of each part before that is kept, and may refuse it.
    """

    plan: Plan
    most_rows: int
    alike: bool
    least_bytes: float = 0
    watch: Callable[[ColumnTypes], None] = lambda form: None


class SizeGuard:
    """Refuses a result that will not fit, as early as that can be told."""

    def __init__(self, limit: float, advice: str, count: int, alike: bool, least: float) -> None:
        self._limit, self._advice, self._count, self._alike = limit, advice, count, alike
        self._rows = self._held = 0
        self._check(max(least, count * _LEAST_ROW_BYTES), "at least")

    def add(self, rows: int, size: int) -> None:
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
