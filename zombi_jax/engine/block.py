"""The batched loop of jump processes, in which many lanes take each step together, under `vmap`.

It is the loop for GPUs. The number of lanes is their *width*. A *block* is what the device runs without
consulting the host: a fixed number of times, it refills the lanes whose replicates are over from a queue, and
then lets all lanes take a few steps. `lockstep` runs blocks from the host, and `embedded` runs them inside a
caller's program.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.stages import Compiled
from jaxtyping import Bool, Int, PyTree

from zombi_jax.engine.aliases import (
    AnyArray,
    BoolScalar,
    Buffers,
    Device,
    IntScalar,
    Records,
    Shapes,
)
from zombi_jax.engine.lane import Blanks, Lane, Outcome, Queue, begin, blanks, row_bytes, settle, stacked
from zombi_jax.engine.process import GAVE_UP, IDLE, RETRY, RUNNING, Process
from zombi_jax.engine.program import Program
from zombi_jax.engine.random import is_spoilt
from zombi_jax.engine.recorders import Page, Write, map_writes
from zombi_jax.engine.xla import compile_once, for_gpu, get, select, without_open_loops

STEPS_PER_REFILL = 8
_SMALL_LANE = 256  # bytes
WIDE = 2**16  # lanes; from here on, a step takes longer than a wait for the host


@dataclass(frozen=True, eq=False)
class LaneLayout:
    """What the lanes of a job look like, whatever their number.

    Attributes:
        is_gpu: Whether to spend time on compiling several steps as one, which only a GPU gains from.
        blank: Zeros in the shapes of one lane.
        is_fixed: Whether steps are traced `without_open_loops`.
    """

    program: Program
    is_gpu: bool
    blank: Blanks
    is_fixed: bool

    @property
    def steps(self) -> int:
        """The steps between two refills.

        A GPU does those of a small process without buffers in one kernel, which costs less than the refill.
        """
        lane, buffers, record, _ = self.blank
        is_small = buffers is None and record is None and row_bytes(lane) <= _SMALL_LANE
        return STEPS_PER_REFILL * (2 if self.is_gpu and self.is_fixed and is_small else 1)

    def unroll(self, width: int) -> int:
        """How many steps are compiled as one, which saves launches and copies of the lanes' state."""
        if not (self.is_gpu and self.is_fixed):
            return 1
        # All 8 take twice as long to compile as 2, and gain little where sum trees take most of a step.
        return self.steps if width >= WIDE and len(jax.tree.leaves(self.blank.buffers)) <= 1 else 2


class LaneSet(NamedTuple):
    """All the lanes on a device, as one block leaves them to the next.

    Attributes:
        lanes, buffers: Those of every lane, stacked along a first axis.
        rows: The row of the queue whose replicate each lane holds.
        next_row: The first row that no lane has taken yet.
        outcomes: For each row of the queue, the latest outcome of its replicate.
        tables: The recorder's, with a first axis of jobs. None if the records go to the host.
    """

    lanes: Lane
    buffers: Buffers
    rows: Int[AnyArray, " lane"]
    next_row: Int[AnyArray, ""]
    outcomes: Outcome
    tables: PyTree = None


class BlockRecords(NamedTuple):
    """The record of every step in a block, with what it takes to find its place in the log.

    Attributes:
        row: The row of the queue that the lane held.
        attempt: The attempt that it was on, or None if the log keeps all attempts.
        place: The record's index in the log of that attempt, or -1 if it is not to be logged.
    """

    row: Int[Array, "refill lane"]
    attempt: Int[Array, "refill lane"] | None
    place: Int[Array, "refill lane step"]
    record: Records


class LogPlaces(NamedTuple):
    """For each row of a queue: where its records start in the log, their number, and their attempt."""

    start: Int[AnyArray, " row"]
    records: Int[AnyArray, " row"]
    attempt: Int[AnyArray, " row"] = None


def refills_of(width: int) -> int:
    """How often a block refills at most. A queue has as many rows for each lane, so it cannot run dry."""
    return 4 if width >= WIDE else 16


@compile_once
def layout_of(process: Process, capacity: int, is_gpu: bool, shapes: Shapes) -> LaneLayout:
    """The layout for queues of these shapes. It is always the same object, which selects a program."""
    blank = blanks(process, jax.tree.unflatten(*shapes), capacity)
    return LaneLayout(Program(process, capacity, Page()), is_gpu, blank, process.has_fixed_steps)


def is_busy(status: Int[AnyArray, "*lane"]) -> Bool[AnyArray, "*lane"]:
    """Whether a lane with this status still has steps to take."""
    return (status == RUNNING) | (status == RETRY)


def _steps_of_lane(
    layout: LaneLayout,
    unroll: int,
    queue: Queue,
    lane: Lane,
    buffers: Buffers,
    row: IntScalar,
    fresh: BoolScalar,
    origin: IntScalar | int,
) -> tuple[Lane, Buffers, Outcome, PyTree]:
    """Start the replicate in `row` if the lane is `fresh`, and take the steps up to the next refill.

    The last result has the recorder's writes in each of those steps. One that is not logged has the index -1.
    """
    program, process, params = layout.program, layout.program.process, queue.params_of(row)
    lane = begin(process, params, lane, queue, row, fresh)
    lane = lane._replace(status=jnp.where(row < queue.streams.shape[1], lane.status, IDLE))

    def turn(carry: tuple[Lane, Buffers], _: None) -> tuple[tuple[Lane, Buffers], PyTree]:
        before, buffers = carry
        runs = (before.status == RUNNING) & (before.steps < queue.max_events)
        after, buffers, logged, writes = program.advance(params, before, buffers, origin)
        writes = map_writes(lambda each: each._replace(at=jnp.where(runs & logged, each.at, -1)), writes)
        results = (select(runs, after, before), buffers), writes
        # Without the barrier, XLA would move a read of the buffers into a later step, and copy them for it.
        return lax.optimization_barrier(results) if unroll > 1 and buffers is not None else results

    (lane, buffers), writes = lax.scan(turn, (lane, buffers), length=layout.steps, unroll=unroll)
    if layout.is_fixed:
        gave_up = is_spoilt(lane.stream) & (lane.status != IDLE)
        lane = lane._replace(status=jnp.where(gave_up, GAVE_UP, lane.status))
    lane, outcome = settle(process, params, lane, queue)
    return lane, buffers, outcome, writes


def _appended(log: Array, rows: Int[Array, " lane"], places: Int[Array, "lane step"], values: Array) -> Array:
    """The logs of jobs of one row, after each lane has added its records in one piece.

    They are consecutive, and what the piece has after them lies past the end of the log or in its spare room.
    """
    first = reduce(jnp.minimum, places.astype(jnp.uint32).T)  # -1 becomes the largest, which is dropped
    piece = jnp.zeros_like(values)
    for step in range(places.shape[1]):
        is_own = (places[:, step] - first.astype(jnp.int32))[:, None] == jnp.arange(
            places.shape[1], dtype=jnp.int32
        )
        piece = jnp.where(jnp.expand_dims(is_own, range(2, values.ndim)), values[:, step, None], piece)
    axes = lax.ScatterDimensionNumbers(tuple(range(1, values.ndim)), (0,), (0, 1))
    corners = jnp.stack([rows, first.astype(jnp.int32)], axis=1)
    return lax.scatter(log, corners, piece, axes, unique_indices=True, mode="drop")


def _written(
    program: Program, rows: Int[Array, " lane"], stops: Int[Array, " lane"] | None, table: Array, write: Write
) -> Array:
    """A table after all lanes' steps since the last refill. A lane writes nothing from its `stops` on."""
    index, shape = write.at.reshape(len(rows), -1), table.shape[2:]
    values = jax.vmap(jax.vmap(lambda at, value: jnp.broadcast_to(value, (*at.shape, *shape))))(*write)
    values, is_kept = values.reshape(*index.shape, *shape).astype(table.dtype), index >= 0
    if stops is not None:
        is_kept &= index < stops[:, None]
    elif program.recorder.is_log:
        return _appended(table, rows, index, values)
    if not (program.recorder.adds or program.recorder.is_log):
        # The order of a scatter is not defined, so a write is left out if a later one replaces it.
        is_kept &= ~jnp.triu(index[:, :, None] == index[:, None, :], 1).any(axis=2)
    entries = table.at[rows[:, None] // (program.job_rows or 1), jnp.where(is_kept, index, table.shape[1])]
    return (entries.add if program.recorder.adds else entries.set)(values, mode="drop")


def run_block(
    layout: LaneLayout,
    queue: Queue,
    lane_set: LaneSet,
    order: Int[Array, " row"] | None = None,
    places: LogPlaces | None = None,
) -> tuple[LaneSet, BlockRecords | None, Int[Array, "2"]]:
    """Run one block.

    Args:
        order: The rows that are to run, if they are not the first of the queue. `queue.filled` counts them.
        places: Where the records of each row belong, if several rows share a log in the recorder's tables.

    Returns:
        The lanes, the records if they go to the host, and the numbers of busy lanes and of rows taken.
    """
    program, depth = layout.program, queue.streams.shape[1]
    refills = refills_of(len(lane_set.rows)) * STEPS_PER_REFILL // layout.steps

    def refill_and_run(lane_set: LaneSet, _: None) -> tuple[LaneSet, BlockRecords | None]:
        free = ~is_busy(lane_set.lanes.status)
        turns = lane_set.next_row + jnp.cumsum(free, dtype=jnp.int32) - 1
        rows = jnp.where(
            turns < queue.filled, turns if order is None else jax.vmap(partial(get, order))(turns), depth
        )
        rows = jnp.where(free, rows, lane_set.rows)
        origins = jnp.zeros_like(rows) if places is None else places.start[rows]
        steps = jax.vmap(partial(_steps_of_lane, layout, layout.unroll(len(rows)), queue))
        lanes, buffers, outcome, writes = steps(lane_set.lanes, lane_set.buffers, rows, free, origins)
        outcomes = jax.tree.map(
            lambda column, values: column.at[rows].set(values, mode="drop", unique_indices=True),
            lane_set.outcomes,
            outcome,
        )
        next_row = jnp.minimum(turns[-1] + 1, queue.filled)
        tables, records = lane_set.tables, None
        if not program.is_paged:
            stops = None if places is None else origins + places.records[rows]
            tables = jax.tree.map(partial(_written, program, rows, stops), tables, writes)
        elif writes is not None:
            attempts = None if program.process.keeps_attempts else lanes.attempts
            place = jax.tree.leaves(writes)[0]  # it is the same for all fields of the record
            records = BlockRecords(rows, attempts, place, map_writes(lambda each: each.value, writes))
        return LaneSet(lanes, buffers, rows, next_row, outcomes, tables), records

    with without_open_loops(layout.is_fixed), for_gpu(layout.is_gpu):
        lane_set, records = lax.scan(refill_and_run, lane_set, length=refills)
    return (
        lane_set,
        records,
        jnp.stack([is_busy(lane_set.lanes.status).sum(dtype=jnp.int32), lane_set.next_row]),
    )


@partial(jax.jit, static_argnums=(0, 1))
def idle_lanes(layout: LaneLayout, width: int) -> LaneSet:
    """So many lanes, none of which holds a replicate."""
    lane, buffers = stacked((layout.blank.lane, layout.blank.buffers), width, jnp.zeros)
    lane = lane._replace(status=jnp.full(width, IDLE, jnp.int32))
    outcomes = stacked(layout.blank.outcome, width * refills_of(width), jnp.zeros)
    return LaneSet(lane, buffers, jnp.zeros(width, jnp.int32), jnp.int32(0), outcomes)


@compile_once
def compile_block(layout: LaneLayout, width: int, device: Device, shapes: Shapes) -> Compiled:
    """`run_block`, compiled for the device that this thread has leased and for queues of these shapes."""
    block = jax.jit(partial(run_block, layout), donate_argnums=1)
    return block.lower(jax.tree.unflatten(*shapes), idle_lanes.eval_shape(layout, width)).compile()


@jax.jit
def narrowed(lane_set: LaneSet, kept: Int[Array, " lane"]) -> LaneSet:
    """Only the lanes that are `kept`. Their replicates go on from where they are."""
    lanes, buffers, rows = jax.tree.map(lambda column: column[kept], lane_set[:3])
    return lane_set._replace(lanes=lanes, buffers=buffers, rows=rows)


@partial(jax.jit, donate_argnums=0)
def copy_to_log(log: Records, records: BlockRecords, places: LogPlaces) -> Records:
    """Copy the records of a block to their places in the log, but for those of attempts that failed."""
    row = records.row[..., None]
    kept = (records.place >= 0) & (records.place < places.records[row])
    if records.attempt is not None:
        kept &= records.attempt[..., None] == places.attempt[row]
    index = jnp.where(kept, places.start[row] + records.place, len(jax.tree.leaves(log)[0]))
    return jax.tree.map(lambda column, values: column.at[index].set(values, mode="drop"), log, records.record)
