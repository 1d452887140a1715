"""`gillespie.time_course`, and its simulator, whose workers pool the runs as they make them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.engine.chunks import Done, Task, run_chunks
from zombi_jax.engine.job import Cancelled
from zombi_jax.execution import Execution
from zombi_jax.gillespie.chunk import Chunk
from zombi_jax.gillespie.course import TimeCourse, check_size, names_to_pool, pooled
from zombi_jax.gillespie.dynamics import Dynamics
from zombi_jax.gillespie.simulate import ProcessSimulator
from zombi_jax.models import PooledProcess, public_call
from zombi_jax.run import simulate as run
from zombi_jax.run.simulator import Prepared, simulator_for

# Adding histograms takes as long as they are, however few runs they hold. So a task pools many chunks.
_CHUNKS = 32
_CHUNKS_WITH_ARRAYS = 4  # fewer, since a task then holds the parameters of all its replicates


@dataclass(frozen=True)
class _PoolingTask:
    """A worker's task: to simulate some replicates a chunk at a time, and to keep only their histograms.

    Attributes:
        whole: All of its replicates, of which it may do only the first.
        most_rows: The most replicates in one chunk.
    """

    whole: Chunk
    most_rows: int

    def __call__(self, cancelled: Cancelled) -> Done:
        job, plan, cost = self.whole.job, self.whole.plan._replace(workers=1), 0

        def task_for(rows: slice) -> Task:
            return lambda _: replace(self.whole, job=job[rows], parameters={})(cancelled)

        def chunks() -> Iterator[dict[str, np.ndarray]]:
            nonlocal cost
            for done in run_chunks(task_for, len(job), plan, Execution(), self.most_rows):
                yield done.value.read(names_to_pool(done.value))
                if (cost := cost + done.cost) >= _CHUNKS * plan.budget:
                    return

        total = pooled(chunks(), self.whole.layout)
        return Done(len(total), max(1, cost // _CHUNKS), total)


class _PoolingSimulator(ProcessSimulator):
    """Simulates the same replicates as its base class, and keeps only their time course."""

    result: ClassVar[Any] = TimeCourse

    def prepared(self) -> Prepared:
        assert self.grid is not None
        check_size(len(self.grid), len(self.dynamics.species) or 1)
        each = super().prepared()
        work = each.work

        def task_for(seed: int, rows: slice) -> Task:
            return _PoolingTask(cast(Chunk, each.task_for(seed, rows)), work.most_rows)

        most_rows = work.most_rows * (_CHUNKS_WITH_ARRAYS if self.varying() else _CHUNKS)
        return replace(each, work=work._replace(most_rows=most_rows, is_pooled=True), task_for=task_for)


@public_call(PooledProcess)
def time_course(model: Dynamics, total_time: ArrayLike, times: ArrayLike, **keywords: Any) -> TimeCourse:
    """Simulate as `simulate` does, but keep only the distribution of the state at each of the `times`.

    Neither the memory nor the size on disk grows with the number of replicates. The result equals
    `simulate(...).time_course()`, for any chunks and shards. Parameters that are arrays are pooled over.

    Example:
        >>> from zombi_jax.gillespie import Reactions
        >>> decay = Reactions({"A -> 0": 1.0}, start={"A": 5})
        >>> time_course(decay, total_time=99, times=[0, 99], replicates=1000).mean
        {'A': array([5., 0.])}
    """
    return run.simulate(PooledProcess, keywords | {"model": model, "total_time": total_time, "times": times})


simulator_for.register(PooledProcess, _PoolingSimulator)
