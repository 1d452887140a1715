"""Sizes the chunks of studies and of `map_replicates`.

The engine sizes a level's chunks by the steps that replicates take. Here a chunk may run any Python code, so
its time and its memory are measured instead, and reported to the engine as a share of a budget of steps.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from zombi_jax.engine.chunks import Done
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan, plan_for
from zombi_jax.execution import Enclosing, Execution, enclosing

_BUDGET = 2**20  # the cost that is reported for a chunk of just the right size
_SECONDS, CHUNK_BYTES = 1.0, 2**27  # what such a chunk takes
_LOCKSTEP_FACTOR = 8  # on both of those, since only large chunks fill the lanes
# On a GPU, the bytes of results for each step of the plan's budget. That is a third of what the plan allows a
# worker on the host, since making them takes more.
_RESULT_BYTES = 85
# The largest factors from one chunk's size to the next. Time alone shrinks a chunk only a little, because a
# slow chunk may merely have compiled something.
_MOST_GROWTH, _MOST_SHRINKING = 16, 2


@dataclass(frozen=True)
class ChunkSizer:
    """Runs the work of each chunk, measures it, and tells the engine what it cost.

    Attributes:
        plan: The plan by which the engine cuts the run into chunks.
        inner: The execution settings of the simulations that a chunk calls. On the CPU they stay in the
            chunk's thread, since the chunks themselves fill the cores.
        fewest_rows: Slowness alone never makes a chunk smaller than this, because every call has a fixed
            cost.
        most_bytes: On a GPU, the memory that the results of a chunk should take.
    """

    plan: Plan
    inner: Execution
    fewest_rows: int
    most_bytes: int

    @staticmethod
    def of(execution: Execution, count: int, fewest_rows: int) -> "ChunkSizer":
        """The sizer for a run of `count` replicates."""
        plan = plan_for(execution, count)
        most_bytes = plan.budget * _RESULT_BYTES
        plan = plan._replace(budget=_BUDGET, first_rows=fewest_rows, few_sizes=True)
        workers = None if plan.is_lockstep else 1
        inner = Execution(execution.mode, capacity=execution.capacity, workers=workers, progress=False)
        return ChunkSizer(plan, inner, fewest_rows, most_bytes)

    def load(self, seconds: float, size: float) -> tuple[float, float]:
        """A time and a number of bytes, each as a share of what one chunk should take."""
        if self.plan.devices.is_gpu:  # as large as memory allows, since only such chunks fill a card
            return 0.0, size / self.most_bytes
        factor = _LOCKSTEP_FACTOR if self.plan.is_lockstep else 1
        return seconds / (factor * _SECONDS), size / (factor * CHUNK_BYTES)

    def starting_with(self, seconds: float, size: float) -> "ChunkSizer":
        """A copy whose first chunk suits replicates that each take about these seconds and bytes."""
        return replace(
            self, plan=self.plan._replace(first_rows=max(1, int(0.5 / max(self.load(seconds, size)))))
        )

    @contextmanager
    def within_chunk(self, cancelled: Cancelled = None) -> Iterator[None]:
        """Make the simulations in the block use the `inner` settings, and stop when `cancelled` is set."""
        token = enclosing.set(Enclosing(self.inner, cancelled))
        try:
            yield
        finally:
            enclosing.reset(token)

    def run(self, work: Callable[[], tuple[object, int]], rows: int, cancelled: Cancelled) -> Done:
        """Do the work of a chunk of `rows` replicates. `work` gives its value and the bytes that it held."""
        began = time.perf_counter()
        with self.within_chunk(cancelled):
            value, size = work()
        by_time, by_size = self.load(time.perf_counter() - began, size)
        share = max(min(by_time, _MOST_SHRINKING, 0.8 * rows / self.fewest_rows), by_size, 1 / _MOST_GROWTH)
        return Done(rows, int(share * _BUDGET), value)
