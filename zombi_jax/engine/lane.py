"""The life of one replicate inside a loop, where its state is called a *lane*.

`begin` starts an attempt, `advance` takes one step, and `settle` applies the limits and gives the outcome. An
*attempt* is one try at a replicate: if it misses the model's condition, such as survival, the next starts
from time 0. The fused loop and lockstep are both made of these three functions.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree, UInt64

from zombi_jax.engine.aliases import (
    AnyArray,
    BoolScalar,
    Buffers,
    FloatScalar,
    IntScalar,
    Params,
    Record,
    State,
)
from zombi_jax.engine.process import FULL, IDLE, RETRY, RUNNING, Change, Process
from zombi_jax.engine.random import Stream
from zombi_jax.engine.scores import ScoreTable
from zombi_jax.engine.step import LARGEST, Event, step
from zombi_jax.engine.xla import get, row_in_place, select
from zombi_jax.errors import Status

_TRACED_CAPACITY = 256  # any that a process can work in
_SHORT_ROW = 32  # entries; a lane gets its own copy of a row of parameters that has no more


class Queue(NamedTuple):
    """Replicates that wait for a lane, padded to a fixed number of rows.

    Attributes:
        params: Each leaf has a row for every replicate, or fewer rows, each of which is shared by an equal
            number of consecutive replicates.
        streams: The four words that each replicate's random stream starts from.
        filled: How many rows are not padding.
        max_events, max_attempts: The limits on a replicate's steps and attempts.
        status: Laid out like a leaf of `params`. A replicate for which it is not 0 ends with it at once. None
            if all are to run.
        keeps_scores: An empty tuple if the lanes are to keep scores, or else None. It selects the program.
    """

    params: Params
    streams: UInt64[Array, "4 row"]
    filled: Int[AnyArray, ""]
    max_events: Int[AnyArray, ""]
    max_attempts: Int[AnyArray, ""]
    status: Int[AnyArray, " row"] = None
    keeps_scores: tuple[()] | None = None

    def entry_of(self, column: Array, row: IntScalar | int) -> Array:
        """The entry of a leaf of `params`, or of `status`, that belongs to the replicate in one row."""
        if len(column) == 1:
            return column[0]
        read = row_in_place if column.size > _SHORT_ROW * len(column) else get
        return read(column, jnp.uint32(row) // (self.streams.shape[1] // len(column)))

    def params_of(self, row: IntScalar) -> Params:
        """The parameters of the replicate in one row."""
        return jax.tree.map(lambda leaf: self.entry_of(leaf, row), self.params)


class Lane(NamedTuple):
    """A replicate in progress.

    Attributes:
        status: One of the negative statuses in `process`, or a final `Status`.
        steps: The steps of all its attempts so far.
        records: The records that the current attempt has logged.
        attempts: The number of the current attempt, from 1.
        scores: Those of the current attempt, if they are kept.
    """

    state: State
    stream: Stream
    time: FloatScalar
    status: IntScalar
    steps: IntScalar
    records: IntScalar
    attempts: IntScalar
    scores: ScoreTable | None = None


class Outcome(NamedTuple):
    """What is kept of a lane once its replicate is over. `summary` is the process's own part of that."""

    status: Int[AnyArray, "*replicate"]
    attempts: Int[AnyArray, "*replicate"]
    steps: Int[AnyArray, "*replicate"]
    records: Int[AnyArray, "*replicate"]
    time: Float[AnyArray, "*replicate"]
    summary: PyTree
    scores: ScoreTable | None = None


def _step(
    process: Process, params: Params, lane: Lane, buffers: Buffers, ahead: FloatScalar | None = None
) -> tuple[Event, Change]:
    """Draw the next event and carry it out. The buffers must be up to date."""
    propensities = process.propensities(params, lane.state, buffers)
    horizon = process.horizon(params, lane.state, lane.time)
    event, stream = step(propensities, lane.time, horizon, lane.stream, ahead)
    return event, process.apply(params, lane.state, buffers, event, stream)


def _empty_scores(process: Process, params: Params, lane: Lane) -> ScoreTable:
    """Zeros in the shape that the process's scores have, which is found by tracing one step."""

    def table(params: Params, lane: Lane) -> ScoreTable:
        stepped = _step(process, params, lane, process.allocate(_TRACED_CAPACITY))
        return process.score_terms(params, lane.state, *stepped).empty_table()

    return jnp.zeros(jax.eval_shape(table, params, lane).shape)


def first_lane(process: Process, params: Params, stream: Stream, queue: Queue) -> Lane:
    """The lane of a replicate at time 0 of its first attempt."""
    state, stream = process.start(params, stream)
    zero = jnp.int32(0)
    lane = Lane(state, stream, jnp.float64(0), jnp.int32(RUNNING), jnp.int64(0), zero, zero + 1)
    return lane if queue.keeps_scores is None else lane._replace(scores=_empty_scores(process, params, lane))


def begin(
    process: Process, params: Params, lane: Lane, queue: Queue, row: IntScalar | int, fresh: BoolScalar | bool
) -> Lane:
    """Start the replicate in `row` if `fresh`, or else the lane's next attempt if one is due."""
    opening = Stream(*(get(words, row) for words in queue.streams))
    new = first_lane(process, params, select(fresh, opening, lane.stream), queue)
    again = new._replace(steps=lane.steps, attempts=lane.attempts + 1)
    if process.keeps_attempts:
        again = again._replace(records=lane.records)
    if queue.status is not None:
        status = queue.entry_of(queue.status, row)
        new = new._replace(status=jnp.where(status == 0, RUNNING, status))
    return select(fresh, new, select(lane.status == RETRY, again, lane))


def advance(
    process: Process,
    params: Params,
    lane: Lane,
    buffers: Buffers,
    capacity: int,
    ahead: FloatScalar | None = None,
) -> tuple[Lane, Buffers, Change]:
    """Take one step. If the lane was not running, only the buffers that come back mean anything."""
    buffers = process.store(lane.state, buffers)
    event, change = _step(process, params, lane, buffers, ahead)
    if lane.scores is not None:
        terms = process.score_terms(params, lane.state, event, change)
        lane = lane._replace(scores=terms.added_to(lane.scores, event.holding_time))
    if process.keeps_attempts:
        change = change._replace(record=change.record | {"attempt": lane.attempts})
    status = jnp.where(
        (change.status == RUNNING) & (process.size(change.state) > capacity), FULL, change.status
    )
    if change.reading is not None:
        status = jnp.where(change.reading.is_valid, status, int(Status.BAD_CURVE))
    lane = lane._replace(
        state=change.state,
        stream=change.stream,
        time=event.time,
        status=jnp.where(event.total <= LARGEST, status, int(Status.RATE_OVERFLOW)).astype(jnp.int32),
        steps=lane.steps + 1,
        records=lane.records + change.logged,
    )
    return lane, buffers, change


def settle(process: Process, params: Params, lane: Lane, queue: Queue) -> tuple[Lane, Outcome]:
    """Apply the limits on events and attempts, and decide whether the records stay."""
    status = lane.status
    status = jnp.where(
        (status == RETRY) & (lane.attempts >= queue.max_attempts), int(Status.ATTEMPT_LIMIT), status
    )
    goes_on = (status == RUNNING) | (status == RETRY)
    status = jnp.where(goes_on & (lane.steps >= queue.max_events), int(Status.EVENT_LIMIT), status)
    kept = (status >= 0) | (status == RETRY) if process.keeps_attempts else status == int(Status.COMPLETE)
    records = jnp.where(kept, lane.records, 0)
    summary = process.summary(params, lane.state)
    return lane._replace(status=status), Outcome(
        status, lane.attempts, lane.steps, records, lane.time, summary, lane.scores
    )


class Blanks(NamedTuple):
    """Zeros in the shape of one idle lane, its buffers, one record and one outcome."""

    lane: Lane
    buffers: Buffers
    record: Record
    outcome: Outcome


def first_step(process: Process, capacity: int, queue: Queue) -> Blanks:
    """What there is of the first replicate of a queue after one step. It is only traced, and never run."""
    params = queue.params_of(jnp.int32(0))
    lane = first_lane(process, params, Stream(*queue.streams[:, 0]), queue)
    lane, buffers, change = advance(process, params, lane, process.allocate(capacity), capacity)
    return Blanks(lane, buffers, change.record, settle(process, params, lane, queue)[1])


def blanks(process: Process, queue: Queue, capacity: int) -> Blanks:
    """Find the shapes that a process works with, by tracing one step."""
    shapes = jax.eval_shape(partial(first_step, process, capacity), queue)
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return zeros._replace(lane=zeros.lane._replace(status=np.array(IDLE, np.int32)))


def row_bytes(blank: PyTree) -> int:
    """The bytes in all the arrays of a pytree, which is the size of one row of a table of them."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(blank))


def rows_within(limit: int, most: int, bytes_per_row: int) -> int:
    """The largest of `most`, its half, its quarter and so on that fits `limit` bytes, or else 1."""
    return max(1, most >> (most * bytes_per_row // limit).bit_length())


def stacked(blank: PyTree, rows: int, fill: Callable[..., object] = np.zeros) -> PyTree:
    """A table of `rows` rows, each shaped like `blank`."""
    return jax.tree.map(lambda leaf: fill((rows, *leaf.shape), leaf.dtype), blank)
