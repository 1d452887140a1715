"""The scalar loop of jump processes, which takes one replicate at a time through its steps.

It is the loop for CPUs, where XLA compiles it into one native function. `fused` calls it from the host, a
page of records at a time, and `embedded` puts it inside a caller's program.
"""

from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, PyTree

from zombi_jax.engine.aliases import AnyArray, BoolScalar, Buffers, FloatScalar, IntScalar
from zombi_jax.engine.lane import Lane, Outcome, Queue, begin, row_bytes, settle
from zombi_jax.engine.process import FULL, RETRY, RUNNING
from zombi_jax.engine.program import Program
from zombi_jax.engine.random import exponential
from zombi_jax.engine.recorders import Write
from zombi_jax.engine.xla import get, put, when

WIDE_RECORD = 256  # bytes
_Inner: TypeAlias = tuple[Lane, Buffers, PyTree, IntScalar, FloatScalar]  # what one step leaves to the next


def is_wide(record: PyTree) -> bool:
    """Whether a record has a field so large that it pays to write it only if it is logged."""
    return any(row_bytes(field) > WIDE_RECORD for field in jax.tree.leaves(record))


class Progress(NamedTuple):
    """What the loop carries from one attempt to the next.

    Attributes:
        row: The row of the queue whose replicate the lane is on.
        cursor: The number of records that the current job has in its tables. It goes negative if an attempt
            fails that began in an earlier page, whose records must then be dropped from the log.
        spent: The steps that this call has taken.
        largest: The most capacity that a replicate has needed in it.
        tables: The recorder's. Unless they are a page, they have a first axis of jobs, and a spare last
            entry.
        outcomes: For each row of the queue, the outcome of its replicate.
        earlier: Steps that earlier parts of the row's replicate are known to have taken.
    """

    lane: Lane
    buffers: Buffers
    row: IntScalar
    cursor: IntScalar
    spent: IntScalar
    largest: IntScalar
    tables: PyTree
    outcomes: Outcome
    earlier: Int[AnyArray, ""] = np.int64(0)


def _written(program: Program, job: IntScalar, logged: BoolScalar, table: Array, write: Write) -> Array:
    """A table after one step."""
    if program.is_paged and is_wide(write.value):
        return when(logged, lambda old: put(old, write.at, write.value), table)
    if program.is_paged:
        return put(table, write.at, write.value)  # if it is not logged, the next record overwrites it
    spare, shape = table.shape[1] - 1, table.shape[2:]
    values = jnp.broadcast_to(write.value, (*write.at.shape, *shape)).astype(table.dtype)
    for index, value in zip(write.at.reshape(-1), values.reshape(-1, 1, 1, *shape), strict=True):
        index = jnp.where(logged & (index >= 0) & (index < spare), index, spare)
        corner = [jnp.uint32(each) for each in (job, index, *(0 for _ in shape))]
        if program.recorder.adds:
            value = value + lax.dynamic_slice(table, corner, value.shape)
        table = lax.dynamic_update_slice(table, value, corner)
    return table


def _has_room(program: Program, carried: Progress, cursor: IntScalar) -> BoolScalar | bool:
    """Whether the page can take another record. One of narrow records has a row for every step of a call."""
    columns = jax.tree.leaves(carried.tables)
    return cursor < len(columns[0]) if program.is_paged and is_wide([x[0] for x in columns]) else True


def _steps_before(queue: Queue, carried: Progress) -> IntScalar:
    """The steps of the rows just before this one that have its id. If one has failed, they count as all."""
    (lane, _, row, *_), words = carried, queue.streams[0]
    steps = jnp.where(lane.status > 0, queue.max_events, carried.earlier + lane.steps)
    return steps * ((lane.status >= 0) & (row > 0) & (get(words, row) == get(words, row - 1)))


def _attempt(program: Program, steps: int, queue: Queue, carried: Progress) -> Progress:
    """Run the current attempt until it ends or the call's steps are spent."""
    process, params = program.process, queue.params_of(carried.row)
    fresh = (carried.lane.status != RUNNING) & (carried.lane.status != RETRY)
    first = begin(process, params, carried.lane, queue, carried.row, fresh)
    job, origin = jnp.int32(0), carried.cursor - first.records
    if program.job_rows:
        job, row_in_job = jnp.divmod(carried.row, program.job_rows)
        origin = jnp.where(row_in_job == 0, 0, origin)
    earlier = carried.earlier
    if (continues := process.continues(params)) is not None:
        earlier = jnp.where(fresh, continues * _steps_before(queue, carried), earlier)
        queue = queue._replace(max_events=queue.max_events - earlier)
    last_step = jnp.minimum(first.steps + steps - carried.spent, queue.max_events)

    def goes_on(carry: _Inner) -> BoolScalar:
        lane = carry[0]
        return (
            (lane.status == RUNNING)
            & (lane.steps < last_step)
            & _has_room(program, carried, origin + lane.records)
        )

    def turn(carry: _Inner) -> _Inner:
        before, buffers, tables, largest, ahead = carry
        lane, buffers, logged, writes = program.advance(params, before, buffers, origin, ahead)
        return (
            lane,
            buffers,
            jax.tree.map(partial(_written, program, job, logged), tables, writes),
            # The size before the step, since XLA would work out the one after it a second time.
            largest if buffers is None else jnp.maximum(largest, jnp.int32(process.size(before.state))),
            # The next wait's logarithm, which is slow, then overlaps with the rest of this step.
            exponential(lane.stream)[0],
        )

    lane, buffers, tables, largest, _ = lax.while_loop(
        goes_on,
        turn,
        (first, carried.buffers, carried.tables, carried.largest, exponential(first.stream)[0]),
    )
    lane, outcome = settle(process, params, lane, queue)
    return Progress(
        lane=lane,
        buffers=buffers,
        row=carried.row + (lane.status >= 0),
        cursor=origin + jnp.where(lane.status == RUNNING, lane.records, outcome.records),
        spent=carried.spent + lane.steps - first.steps,
        largest=jnp.maximum(largest, jnp.int32(process.size(lane.state))),
        tables=tables,
        outcomes=jax.tree.map(
            lambda column, value: put(column, carried.row, value), carried.outcomes, outcome
        ),
        earlier=earlier,
    )


def run_rows(program: Program, steps: int, queue: Queue, carried: Progress) -> Progress:
    """Run attempts until the queue is empty, so many steps are spent, or the host has to decide something."""

    def goes_on(carried: Progress) -> BoolScalar:
        status = carried.lane.status
        needs_host = (carried.spent > 0) & ((status == FULL) | (status > 0) | (carried.cursor < 0))
        has_work = (carried.row < queue.filled) & (carried.spent < steps)
        return has_work & ~(needs_host & program.is_paged) & _has_room(program, carried, carried.cursor)

    return lax.while_loop(goes_on, partial(_attempt, program, steps, queue), carried)
