"""The fused mode, in which the host takes a job through the scalar loop on the CPU.

XLA compiles that loop into one native function, a *kernel*. Each call of the kernel takes replicates from a
queue until it has filled a *page*, which is a fixed number of records. Python then adds the page to the log,
and calls again.
"""

import math
from collections import deque
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Compiled
from jaxtyping import PyTree

from zombi_jax.engine.aliases import Buffers, FloatScalar, IntScalar, Params, Record, Records, Shapes, State
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.host import host_memory, worker_count
from zombi_jax.engine.job import GROWTH, REPLICATE_COST, Batch, Cancelled, Job, check_cancelled, shapes_of
from zombi_jax.engine.kernel import as_one_kernel, compile_checked
from zombi_jax.engine.lane import (
    Blanks,
    Lane,
    Queue,
    blanks,
    row_bytes,
    rows_within,
    stacked,
)
from zombi_jax.engine.process import FULL, Change, Process, Wrapper
from zombi_jax.engine.program import Program
from zombi_jax.engine.random import Stream
from zombi_jax.engine.recorders import Page
from zombi_jax.engine.scalar import Progress, is_wide, run_rows
from zombi_jax.engine.step import Event
from zombi_jax.engine.thinning import Reading
from zombi_jax.engine.xla import compile_once
from zombi_jax.errors import LimitError, ModelError, Status

QUEUE_ROWS = 8192
PAGE = 2**19  # steps in one call, and so the most records: the call itself costs as much as 2**13 steps
SMALLEST_CAPACITY = 2**14
_SPARE_PAGES = 4  # that are kept of each shape
BUDGET = 2**21  # steps in a chunk
_LONG_LOG = 2**26  # bytes, from which the memory is checked
_MOST_BYTES = 2**23  # in a page or a queue, which have fewer rows if those are wide
_MOST_OUTCOME_BYTES = 2**20  # for the rows of a queue, since each call of the kernel clears them all


def _page_rows(record: Record) -> int:
    return rows_within(_MOST_BYTES, PAGE, row_bytes(record))


@compile_once
def _summary_bytes(process: Process, shapes: Shapes) -> int:
    """The size of a replicate's summary, for parameters of these shapes."""

    def summary(params: Params, stream: Stream) -> PyTree:
        return process.summary(params, process.start(params, stream)[0])

    return row_bytes(jax.eval_shape(summary, jax.tree.unflatten(*shapes), Stream(*np.ones(4, np.uint64))))


@compile_once
def _score_bytes(process: Process, shapes: Shapes) -> int:
    """The size of a replicate's scores, for a queue of these shapes."""
    return row_bytes(blanks(process, jax.tree.unflatten(*shapes), SMALLEST_CAPACITY).outcome.scores)


@compile_once
def compile_kernel(process: Process, capacity: int, shapes: Shapes) -> tuple[Compiled, Blanks]:
    """The compiled kernel for queues of these shapes, and the blanks to start it with."""
    stand_in = jax.tree.unflatten(*shapes)
    blank = blanks(process, stand_in, capacity)
    page_rows, rows = _page_rows(blank.record), stand_in.streams.shape[1]
    steps = PAGE if is_wide(blank.record) else page_rows

    def kernel(
        queue: Queue, lane: Lane, buffers: Buffers, page: Records, row: IntScalar
    ) -> tuple[Progress, FloatScalar | None]:
        outcomes = stacked(blank.outcome, rows, jnp.zeros)
        carried = Progress(lane, buffers, row, jnp.int32(0), jnp.int64(0), jnp.int32(0), page, outcomes)
        fill = partial(run_rows, Program(process, capacity, Page()), steps)
        return (
            as_one_kernel(fill, queue, carried) if process.fits_one_kernel else (fill(queue, carried), None)
        )

    page = stacked(blank.record, page_rows, jax.ShapeDtypeStruct)
    lowered = jax.jit(kernel, donate_argnums=(2, 3)).lower(
        stand_in, blank.lane, blank.buffers, page, np.int32(0)
    )
    return compile_checked(lowered) if process.fits_one_kernel else lowered.compile(), blank


@lru_cache(maxsize=8)
def _spare_pages(record_shapes: Shapes) -> deque[Records]:
    """Where jobs leave their pages for later ones. Allocating a page takes as long as a small run."""
    return deque(maxlen=_SPARE_PAGES)


class _Log:
    """Columns that grow at the end. Untouched memory costs nothing, so they start large.

    They stop growing at a worker's share of the memory, and further rows are only counted in `length`.
    So long a replicate most often ends at a limit, and then its rows are dropped anyway.
    """

    def __init__(self, record: Record, rows: int) -> None:
        self.columns, self.rows, self.length = stacked(record, rows, np.empty), rows, 0
        self.row_bytes = row_bytes(record)

    def extend(self, page: Records, count: int) -> None:
        """Add the first `count` rows of a page, or drop rows if `count` is negative."""
        end = self.length + count
        if self.length <= self.rows < end and end * self.row_bytes <= host_memory() / (2 * worker_count()):
            self.resize(end + end // 4)
        if (kept := min(end, self.rows) - self.length) > 0:
            for column, source in zip(jax.tree.leaves(self.columns), jax.tree.leaves(page), strict=True):
                column[self.length : self.length + kept] = np.asarray(source)[:kept]
        self.length = end

    def resize(self, rows: int) -> None:
        for column in jax.tree.leaves(self.columns):
            column.resize((rows, *column.shape[1:]), refcheck=False)
        self.rows = rows


def require_memory(size: int, replicate: int, purpose: str) -> None:
    """Raise an error unless the host has so many bytes left for a replicate."""
    if size > (left := host_memory()):
        raise LimitError(
            f"replicate {replicate} needs {size / 1e9:,.1f} GB {purpose}, but this job has {left / 1e9:,.1f} "
            "GB of memory left; lower the rates, or give the job more memory"
        )


def run_fused(job: Job, budget: float, cancelled: Cancelled = None, log_rows: int | None = None) -> Batch:
    """Run replicates in order, until the job is done or they have cost `budget` steps.

    `log_rows` is the number of their records, if an earlier run has counted them.
    """
    with on_host():
        one_row = jax.tree.map(lambda leaf: leaf[0], job.params)
        size = _summary_bytes(job.process, shapes_of(one_row))
        size += _score_bytes(job.process, shapes_of(job.queue(2))) if job.keeps_scores else 0
        rows = rows_within(_MOST_OUTCOME_BYTES, QUEUE_ROWS, size)
        rows = max(2, rows_within(_MOST_BYTES, rows, job.queue_row_bytes))
        queue = job.queue(rows)
        capacity, shapes = job.first_capacity(SMALLEST_CAPACITY), shapes_of(queue)
        kernel, blank = compile_kernel(job.process, capacity, shapes)
        lane, buffers, spare = blank.lane, blank.buffers, _spare_pages(shapes_of(blank.record))
        try:
            page = spare.pop()
        except IndexError:
            page = stacked(blank.record, _page_rows(blank.record))
        log = _Log(blank.record, log_rows or int(min(len(job) * 2**14, min(budget, BUDGET) + 2 * PAGE)))
        outcomes, done, row, spent, largest, wanted = [], 0, 0, 0, 0, len(job)
        while done < wanted:
            check_cancelled(cancelled)
            if row == rows:
                queue, row = job[done:].queue(rows), 0
                if done + 1 == len(job):  # a last row alone has the shapes of shared parameters
                    shapes = shapes_of(queue)
                    kernel = compile_kernel(job.process, capacity, shapes)[0]
            count = np.int32(min(row + wanted - done, rows))
            carried, _ = kernel(queue._replace(filled=count), lane, buffers, page, np.int32(row))
            lane, buffers, page, status = (
                carried.lane,
                carried.buffers,
                carried.tables,
                int(carried.lane.status),
            )
            finished = slice(row, int(carried.row))
            outcomes.append(
                jax.tree.map(lambda x, rows=finished: np.asarray(x)[rows].copy(), carried.outcomes)
            )
            log.extend(page, int(carried.cursor))
            done, row, spent = done + finished.stop - row, finished.stop, spent + int(carried.spent)
            largest = max(largest, int(carried.largest))
            if status == FULL:
                capacity *= GROWTH
                kernel, blank = compile_kernel(job.process, capacity, shapes)
                buffers = blank.buffers
                require_memory(row_bytes(buffers), job.ids[done], "for its state")
            elif status > Status.COMPLETE and job.stop_at_failure:
                break
            if spent + REPLICATE_COST * done >= budget:
                wanted = done + (status < 0)
    spare.append(page)
    del carried, buffers
    is_whole, size = log.length <= log.rows, log.length * log.row_bytes
    log.resize(log.length if is_whole else 0)
    if size > _LONG_LOG or not is_whole:
        require_memory((job.log_copies + (not is_whole)) * size, job.ids[done - 1], "for its events")
    if not is_whole:
        return run_fused(job[:done], math.inf, cancelled, log.length)
    whole = jax.tree.map(lambda *pieces: np.concatenate(pieces), *outcomes)
    return refuse_bad_curves(job, Batch(whole, log.columns, spent, largest))


@dataclass(frozen=True)
class _BadReadings(Wrapper):
    """A process that logs only the reading of a curve that is not valid, and ends there."""

    @property
    def keeps_attempts(self) -> bool:
        return True

    def apply(self, params: Params, state: State, buffers: Buffers, event: Event, stream: Stream) -> Change:
        change = self.inner.apply(params, state, buffers, event, stream)
        assert change.reading is not None
        is_bad = ~change.reading.is_valid
        status = jnp.where(is_bad, int(Status.BAD_MODEL), change.status)
        return Change(change.state, change.stream, change.reading._asdict(), is_bad, status)


def refuse_bad_curves(job: Job, batch: Batch) -> Batch:
    """Return the batch, unless a curve had a bad value. That replicate is run again to find the value."""
    for row in np.flatnonzero(batch.outcomes.status == int(Status.BAD_CURVE))[:1]:
        found = run_fused(replace(job[row : row + 1], process=_BadReadings(job.process)), math.inf).records
        Reading(*(found[name] for name in Reading._fields)).require_valid(job.ids[row : row + 1])
        raise ModelError(
            f"a curve passed its bound by a rounding error in replicate {job.ids[row]}; raise it"
        )
    return batch
