"""Chunks whose work is any Python code. They are sized by the time and the memory that earlier ones took."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from zombi_jax.engine.chunks import Done
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan, plan_for
from zombi_jax.execution import Enclosing, Execution, enclosing

_BUDGET = 2**20
_SECONDS, _BYTES = 1.0, 2**27  # of a chunk
_DEVICE_FACTOR = 8  # on both, since only large chunks fill a GPU
_MOST_GROWTH, _MOST_SHRINKING = 16, 2  # from one chunk to the next. One that compiles is no guide.


@dataclass(frozen=True)
class ChunkSizer:
    """How the chunks of a run are sized.

    Attributes:
        inner: The settings of the calls that a chunk makes.
        fewest_rows: The size below which time alone does not push a chunk, as calls have a fixed cost.
    """

    plan: Plan
    inner: Execution
    fewest_rows: int

    @staticmethod
    def of(execution: Execution, count: int, fewest_rows: int) -> "ChunkSizer":
        plan = plan_for(execution, count)._replace(budget=_BUDGET, first_rows=fewest_rows, few_sizes=True)
        workers = None if plan.on_device else 1
        inner = Execution(execution.mode, capacity=execution.capacity, workers=workers, progress=False)
        return ChunkSizer(plan, inner, fewest_rows)

    def load(self, seconds: float, size: float) -> tuple[float, float]:
        """A time and a number of bytes, as shares of what a chunk may take."""
        factor = _DEVICE_FACTOR if self.plan.on_device else 1
        return seconds / (factor * _SECONDS), size / (factor * _BYTES)

    def starting_with(self, seconds: float, size: float) -> "ChunkSizer":
        """The same, for replicates that are known to take about this time and memory each."""
        return replace(
            self, plan=self.plan._replace(first_rows=max(1, int(0.5 / max(self.load(seconds, size)))))
        )

    @contextmanager
    def within_chunk(self, cancelled: Cancelled = None) -> Iterator[None]:
        token = enclosing.set(Enclosing(self.inner, cancelled))
        try:
            yield
        finally:
            enclosing.reset(token)

    def run(self, work: Callable[[], tuple[Any, int]], rows: int, cancelled: Cancelled) -> Done:
        """The task of some rows, whose `work` gives its value and the bytes that it held."""
        began = time.perf_counter()
        with self.within_chunk(cancelled):
            value, size = work()
        by_time, by_size = self.load(time.perf_counter() - began, size)
        share = max(min(by_time, _MOST_SHRINKING, 0.8 * rows / self.fewest_rows), by_size, 1 / _MOST_GROWTH)
        return Done(rows, int(share * _BUDGET), value)
