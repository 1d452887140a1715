"""Runs a job inside the caller's JAX program, where its numbers may be traced and nothing can grow.

A plain `vmap` of a loop would select between whole buffers at each turn. So a caller's `vmap`, however deeply
it is nested, instead joins its jobs into one queue, which one of the engine's two loops then works through.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike
from jaxtyping import Bool, Int, PyTree

from zombi_jax.engine.aliases import BoolScalar, IntScalar
from zombi_jax.engine.block import LaneLayout, LaneSet, LogPlaces, idle_lanes, is_busy, narrowed, run_block
from zombi_jax.engine.job import Batch, Cancelled, Job, id_array
from zombi_jax.engine.kernel import embedded_kernel
from zombi_jax.engine.lane import Blanks, Outcome, Queue, blanks, first_step, row_bytes, stacked
from zombi_jax.engine.process import GAVE_UP, RUNNING
from zombi_jax.engine.program import Program
from zombi_jax.engine.random import may_spoil, open_streams
from zombi_jax.engine.recorders import Recorder
from zombi_jax.engine.scalar import Progress, run_rows
from zombi_jax.engine.xla import promotion, select, without_open_loops

_NO_LIMIT = 2**62  # steps
_FEWEST_LANES, _FREE_WIDTH, _MOST_LANES = 2**11, 2**14, 2**19
_ROWS_PER_LANE = 4
_NARROWING = 4, 16, 128  # the later widths, as fractions of the first; each is compiled separately
_LANE_MEMORY = 2**33  # bytes, for all lanes

_Results = tuple[Outcome, PyTree]  # the outcomes by row, and the recorder's tables by job


def _empty(program: Program, blank: Blanks, queue: Queue, spare: int) -> _Results:
    """The outcomes and the tables before any step. Each table gets so many `spare` entries at its end."""
    rows = queue.streams.shape[1]

    def for_all_jobs(table: Array) -> Array:
        table = jnp.pad(table, [(0, spare)] + [(0, 0)] * (table.ndim - 1))
        return jnp.broadcast_to(table, (rows // (program.job_rows or rows), *table.shape))

    tables = jax.tree.map(for_all_jobs, program.recorder.tables(blank.record))
    return stacked(blank.outcome, rows, jnp.zeros), tables


def in_turn(program: Program, queue: Queue, one_kernel: bool = False) -> _Results:
    """Run a queue in the scalar loop."""
    blank, zero = blanks(program.process, queue, program.capacity), jnp.int32(0)
    (outcomes, tables), buffers = _empty(program, blank, queue, 1), program.process.allocate(program.capacity)
    first = Progress(blank.lane, buffers, zero, zero, jnp.int64(0), zero, tables, outcomes)
    loop = partial(run_rows, program, _NO_LIMIT, queue)
    # If XLA knew how the loop starts, it might find no use for an argument of the kernel, and abort.
    last = embedded_kernel(loop, lax.optimization_barrier(first)) if one_kernel else loop(first)
    return last.outcomes, jax.tree.map(lambda table: table[:, :-1], last.tables)


def widths_for(rows: int, lane_bytes: int) -> list[int]:
    """The widths through which a queue goes, descending.

    Each lane takes several rows in turn, since lanes idle while the last replicates finish. But up to
    `_FREE_WIDTH` lanes cost hardly more time than one, so a short queue gets that many at once.
    """
    widest = min(max(min(rows, _FREE_WIDTH), rows // _ROWS_PER_LANE), _MOST_LANES, _LANE_MEMORY // lane_bytes)
    return [max(widest, 1)] + [widest // each for each in _NARROWING if widest // each >= _FEWEST_LANES]


def _true_first(mask: Bool[Array, " row"]) -> Int[Array, " row"]:
    """The indices at which a mask is true, and then the others."""
    indices, trues = jnp.arange(len(mask), dtype=jnp.int32), jnp.cumsum(mask, dtype=jnp.int32)
    places = jnp.where(mask, trues - 1, trues[-1] + indices - trues)
    return indices.at[places].set(indices, unique_indices=True)


def _through_lanes(
    layout: LaneLayout, widths: list[int], queue: Queue, results: _Results, places: LogPlaces | None
) -> _Results:
    """Run the rows whose outcome is not final yet. The stragglers move to narrower and narrower widths."""
    is_due = lax.optimization_barrier(results[0].status < 0)  # or XLA would take long to fold constants
    order = _true_first(is_due)
    queue = queue._replace(filled=is_due.sum(dtype=jnp.int32), status=None)
    lane_set = idle_lanes(layout, widths[0])._replace(outcomes=results[0], tables=results[1])

    def goes_on(fewest: int, lane_set: LaneSet) -> BoolScalar:
        return (lane_set.next_row < queue.filled) | (is_busy(lane_set.lanes.status).sum() > fewest)

    for fewest in *widths[1:], 0:
        lane_set = lax.while_loop(
            partial(goes_on, fewest),
            lambda lanes: run_block(layout, queue, lanes, order, places)[0],
            lane_set,
        )
        if fewest:
            lane_set = narrowed(lane_set, _true_first(is_busy(lane_set.lanes.status))[:fewest])
    return lane_set.outcomes, lane_set.tables


def in_lockstep(program: Program, queue: Queue, is_gpu: bool = True) -> _Results:
    """Run a queue in the batched loop."""
    blank, rows = blanks(program.process, queue, program.capacity), queue.streams.shape[1]
    layout = LaneLayout(program, is_gpu, blank, program.process.has_fixed_steps)
    widths, job_rows = widths_for(rows, row_bytes((blank.lane, blank.buffers))), program.job_rows or rows
    spare = layout.steps if program.recorder.is_log else 0
    outcomes, tables = _empty(program, blank, queue, spare)
    status = jnp.repeat(queue.status, rows // len(queue.status))
    waiting = outcomes._replace(status=jnp.where(status == 0, RUNNING, status))

    with without_open_loops(True):
        step = partial(first_step, program.process, program.capacity)
        may_give_up = layout.is_fixed and may_spoil(jax.make_jaxpr(step)(queue).jaxpr)

    def run(tables: PyTree, places: LogPlaces | None = None) -> _Results:
        outcomes, tables = _through_lanes(layout, widths, queue, (waiting, tables), places)
        if not may_give_up:
            return outcomes, tables
        # A job in which a draw gave up starts again, in steps that may take as long as they need.
        gave_up = (outcomes.status == GAVE_UP).reshape(-1, job_rows).any(axis=1)
        outcomes = outcomes._replace(
            status=jnp.where(gave_up.repeat(job_rows), waiting.status, outcomes.status)
        )
        if not program.recorder.is_log:
            tables = jax.vmap(select)(gave_up, _empty(program, blank, queue, spare)[1], tables)
        return _through_lanes(replace(layout, is_fixed=False), widths[-1:], queue, (outcomes, tables), places)

    def run_again(_: IntScalar, last: _Results) -> _Results:
        counts = last[0].records.reshape(-1, job_rows)
        starts = jnp.cumsum(counts, axis=1, dtype=jnp.int32) - counts
        return run(last[1], LogPlaces(starts.ravel(), counts.ravel()))

    if program.recorder.is_log and job_rows > 1:
        # The first run writes nothing. It counts the records, which tells where each row's start.
        outcomes, tables = lax.fori_loop(0, 2, run_again, (waiting, tables))
    else:
        outcomes, tables = run(tables)
    return outcomes, jax.tree.map(lambda table: table[:, : table.shape[1] - spare], tables)


def _run_queue(program: Program, queue: Queue) -> _Results:
    """Run a queue in the loop that suits the device and the process."""
    fits = program.process.fits_one_kernel
    on_cpu, on_others = partial(in_turn, program, one_kernel=fits), partial(in_lockstep, program)
    if queue.streams.shape[1] == 1:
        on_others = partial(in_turn, program)
    elif not fits:
        on_cpu = partial(in_lockstep, program, is_gpu=False)
    return lax.platform_dependent(queue, cpu=on_cpu, default=on_others)


def _joining(program: Program) -> Callable[[Queue], _Results]:
    """The function that runs a queue. Under `vmap`, it runs one queue that holds all the mapped ones."""
    run = custom_vmap(partial(_run_queue, program))

    @run.def_vmap
    def joined(count: int, is_mapped: list[Queue], queue: Queue) -> tuple[_Results, PyTree]:
        def end_to_end(leaf: Array, mapped: bool, may_be_shared: bool = True) -> Array:
            if not mapped and len(leaf) == 1 and may_be_shared:
                return leaf
            leaf = leaf if mapped else jnp.broadcast_to(leaf, (count, *leaf.shape))
            return leaf.reshape(count * leaf.shape[1], *leaf.shape[2:])

        (mapped,) = is_mapped
        streams = end_to_end(jnp.swapaxes(queue.streams, -1, -2), bool(mapped.streams), False).T
        params, status = jax.tree.map(
            end_to_end, (queue.params, queue.status), (mapped.params, mapped.status)
        )
        queue = queue._replace(
            params=params, streams=streams, status=status, filled=jnp.int32(streams.shape[1])
        )
        with promotion():
            results = _joining(program)(queue)
        results = jax.tree.map(lambda leaf: leaf.reshape(count, len(leaf) // count, *leaf.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return run


@partial(jax.jit, static_argnums=0)
def _run(program: Program, queue: Queue) -> _Results:
    def harmless(leaf: Array) -> Array:
        # A lane that is not running still draws random factors, and with a spread of NaN would never finish.
        is_number = leaf.ndim == 1 and leaf.dtype.kind == "f"
        return jnp.where((queue.status == 0).any(), leaf, 1.0) if is_number else leaf

    params = lax.stop_gradient(jax.tree.map(harmless, queue.params))
    outcomes, tables = _joining(program)(queue._replace(params=params))
    # The loops differ in what they leave in the outcome of a row that never started.
    unstarted = jax.tree.map(jnp.zeros_like, outcomes)._replace(status=outcomes.status)
    outcomes = jax.vmap(select)(
        jnp.broadcast_to(queue.status == 0, len(outcomes.status)), outcomes, unstarted
    )
    return outcomes._replace(status=outcomes.status.astype(jnp.int8)), jax.tree.map(lambda x: x[0], tables)


def run_embedded(job: Job, recorder: Recorder, status: ArrayLike = 0) -> tuple[Outcome, PyTree]:
    """Run a job inside the caller's program. Its `params`, `seed` and `ids` may be traced.

    A replicate that outgrows `job.capacity` or the recorder's tables ends with the status `SIZE_LIMIT`.

    Args:
        status: For all rows or for each. A row for which it is not 0 takes no step, and ends with it.

    Returns:
        The outcomes, with a row for each of the job's, and the recorder's tables.
    """
    streams = open_streams(*(jnp.asarray(x, jnp.uint64) for x in (job.seed, job.level, id_array(job.ids))))
    limits = jnp.int32(len(job)), jnp.int64(job.max_events), jnp.int32(job.max_attempts)
    queue = Queue(
        job.params, streams, *limits, jnp.int32(status).reshape(-1), () if job.keeps_scores else None
    )
    return _run(Program(job.process, job.capacity or 1, recorder, len(job)), queue)


@dataclass(frozen=True, eq=False)
class Embedded:
    """`run_embedded` as the loop of a `Plan`. It runs the whole job, and the tables stand for its records.

    Attributes:
        capacity: The size of the buffers, for a job that names none.
    """

    recorder: Recorder
    capacity: int = 1
    status: ArrayLike = 0

    def __call__(self, job: Job, budget: float = 0, cancelled: Cancelled = None) -> Batch:
        job = replace(job, capacity=job.capacity or self.capacity)
        return Batch(*run_embedded(job, self.recorder, self.status), lane_steps=0)
