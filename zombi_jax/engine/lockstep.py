"""The GPU driver: many lanes take each step together, under `vmap`.

A round steps a fleet of lanes in blocks of fixed length. Between the legs of a block, the device itself
refills finished lanes from a queue. Replicates that a round leaves unfinished, because they filled their
buffers or outlasted the rest, run again from their addresses in a round that suits them.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.devices import leased
from zombi_jax.engine.fused import run_fused
from zombi_jax.engine.job import GROWTH, Batch, Cancelled, Job, check_cancelled, shapes_of
from zombi_jax.engine.lane import Blanks, Lane, Outcome, Queue, advance, begin, blanks, settle, stacked
from zombi_jax.engine.process import FULL, IDLE, RETRY, RUNNING, Process
from zombi_jax.engine.xla import compile_once, select
from zombi_jax.ragged import gather_index, offsets_of

LEG = 8  # steps between refills
LEGS = 16  # legs in a block, which is how often the host is consulted
QUEUE_DEPTH = 64  # queue rows per lane
FEWEST_LANES = 32
LANE_RATIO = 8  # between one fleet size and the next, each of which is compiled separately
SMALLEST_CAPACITY = 2**10
# A replicate beyond either of these would hold up a whole fleet, and one CPU core steps it faster.
LARGEST_CAPACITY = 2**14
LONGEST_ROUND = 2**15
_MOST_QUEUE_BYTES = 2**29


class _Fleet(NamedTuple):
    """The carry of a block. `rows` tells which row of the queue each lane holds."""

    lanes: Lane
    buffers: Any
    rows: Array
    next_row: Array
    outcomes: Outcome


class _Trail(NamedTuple):
    """The records of a block, by leg, lane and step. `place` is the index in the attempt's log, or -1."""

    row: Array
    attempt: Any  # None if the log keeps them all
    place: Array
    record: Any


def _leg(
    process: Process, capacity: int, queue: Queue, lane: Lane, buffers: Any, row: Array, fresh: Array
) -> tuple[Lane, Any, Outcome, _Trail]:
    """`LEG` steps of one lane."""
    params = queue.params_of(row)
    lane = begin(process, params, lane, queue, row, fresh)
    lane = lane._replace(status=jnp.where(row < queue.filled, lane.status, IDLE))

    def turn(carry: tuple[Lane, Any], _: None) -> tuple[tuple[Lane, Any], tuple[Array, Any]]:
        before, buffers = carry
        runs = (before.status == RUNNING) & (before.steps < queue.max_events)
        after, buffers, change = advance(process, params, before, buffers, capacity)
        place = jnp.where(runs & change.logged, before.records, -1)
        return (select(runs, after, before), buffers), (place, change.record)

    (lane, buffers), (places, records) = lax.scan(turn, (lane, buffers), length=LEG)
    lane, outcome = settle(process, params, lane, queue)
    return (
        lane,
        buffers,
        outcome,
        _Trail(row, None if process.keeps_attempts else lane.attempts, places, records),
    )


def is_busy(status: Array) -> Array:
    """Whether a lane has more to do."""
    return (status == RUNNING) | (status == RETRY)


def _block(process: Process, capacity: int, queue: Queue, fleet: _Fleet) -> tuple[_Fleet, _Trail, Array]:
    """Run one block. Also counts the replicates that are in a lane or in the queue."""

    def refill_and_run(fleet: _Fleet, _: None) -> tuple[_Fleet, _Trail]:
        free = ~is_busy(fleet.lanes.status)
        rows = jnp.where(free, fleet.next_row + jnp.cumsum(free, dtype=jnp.int32) - 1, fleet.rows)
        leg = jax.vmap(partial(_leg, process, capacity, queue))
        lanes, buffers, outcome, trail = leg(fleet.lanes, fleet.buffers, rows, free)
        outcomes = jax.tree.map(
            lambda column, values: column.at[rows].set(values, mode="drop", unique_indices=True),
            fleet.outcomes,
            outcome,
        )
        next_row = jnp.minimum(fleet.next_row + free.sum(dtype=jnp.int32), queue.filled)
        return _Fleet(lanes, buffers, rows, next_row, outcomes), trail

    fleet, trail = lax.scan(refill_and_run, fleet, length=LEGS)
    return fleet, trail, is_busy(fleet.lanes.status).sum() + queue.filled - fleet.next_row


@compile_once
def compile_block(
    process: Process, capacity: int, lanes: int, device: Any, shapes: Any
) -> tuple[Any, Any, Blanks]:
    """The functions that make an idle fleet and run a block on the leased device, for such queues."""
    blank = blanks(process, jax.tree.unflatten(*shapes), capacity)

    def idle_fleet() -> _Fleet:
        lane, buffers = stacked((blank.lane, blank.buffers), lanes, jnp.zeros)
        lane = lane._replace(status=jnp.full(lanes, IDLE, jnp.int32))
        outcomes = stacked(blank.outcome, lanes * QUEUE_DEPTH, jnp.zeros)
        return _Fleet(lane, buffers, jnp.zeros(lanes, jnp.int32), jnp.int32(0), outcomes)

    block = jax.jit(partial(_block, process, capacity), donate_argnums=1)
    lowered = block.lower(jax.tree.unflatten(*shapes), jax.eval_shape(idle_fleet))
    return jax.jit(idle_fleet), lowered.compile(), blank


@partial(jax.jit, donate_argnums=0)
def _place(log: Any, trail: _Trail, outcomes: Outcome, starts: Array) -> Any:
    """Move the records of each replicate's last attempt to their places in the log."""
    row = trail.row[..., None]
    kept = (trail.place >= 0) & (trail.place < outcomes.records[row]) & (row < len(starts))
    if trail.attempt is not None:
        kept &= trail.attempt[..., None] == outcomes.attempts[row]
    index = jnp.where(kept, starts[row] + trail.place, len(jax.tree.leaves(log)[0]))
    return jax.tree.map(lambda column, values: column.at[index].set(values, mode="drop"), log, trail.record)


def _round(
    job: Job, lanes: int, capacity: int, budget: float, device: Any, cancelled: Cancelled
) -> tuple[Batch, bool]:
    """Run one fleet. Unfinished replicates come back with a negative status. Also tells if time ran out."""
    queue = job.queue(lanes * QUEUE_DEPTH)
    idle_fleet, block, blank = compile_block(job.process, capacity, lanes, device, shapes_of(queue))
    queue, fleet = jax.device_put(queue), idle_fleet()
    trails: list[_Trail] = []
    stragglers = lanes // LANE_RATIO if lanes > FEWEST_LANES else 0
    most_blocks = max(1, int(min(2 * budget / lanes, LONGEST_ROUND)) // (LEG * LEGS))
    unfinished = len(job) + stragglers
    while unfinished > stragglers and len(trails) < most_blocks:
        check_cancelled(cancelled)
        fleet, trail, count = block(queue, fleet)
        trails.append(trail)
        unfinished = int(count)

    outcomes = jax.device_get(fleet.outcomes)
    offsets = offsets_of(outcomes.records)
    starts, length = jax.device_put(offsets[:-1]), int(offsets[-1])
    # Lengths go up in powers of four, to bound the compilations.
    log = stacked(blank.record, 4 ** max(8, (length.bit_length() + 1) // 2), jnp.zeros)
    for trail in trails if length else ():
        log = _place(log, trail, fleet.outcomes, starts)
    started = int(fleet.next_row)
    batch = Batch(
        jax.tree.map(lambda column: column[:started], outcomes),
        jax.tree.map(lambda column: np.asarray(column)[:length].copy(), log),
        len(trails) * LEG * LEGS * lanes,
    )
    return batch, unfinished > stragglers


def _splice(first: Batch, holes: np.ndarray, rest: Batch) -> Batch:
    """Fill the unfinished rows of `first` from `rest`, and end the batch at any that is still open."""
    count, filled = len(first.outcomes.status), len(rest.outcomes.status)
    source = np.arange(count if filled == len(holes) else holes[filled])
    source[holes[:filled]] = count + np.arange(filled)
    outcomes, records = jax.tree.map(lambda *pair: np.concatenate(pair), first[:2], rest[:2])
    index = gather_index(offsets_of(outcomes.records), source)
    return Batch(
        jax.tree.map(lambda column: column[source], outcomes),
        jax.tree.map(lambda column: column[index], records),
        first.lane_steps + rest.lane_steps,
    )


def run_lockstep(job: Job, budget: float, cancelled: Cancelled = None, *, most_lanes: int) -> Batch:
    """Run the first replicates of a job on the least busy device, for about `budget` steps at most."""
    capacity = job.first_capacity(SMALLEST_CAPACITY)
    if capacity > LARGEST_CAPACITY or FEWEST_LANES * QUEUE_DEPTH * job.queue_row_bytes > _MOST_QUEUE_BYTES:
        return run_fused(job, budget, cancelled)
    # `most_lanes` fit the device at the smallest capacity. Each lane should get several replicates.
    room = min(most_lanes, most_lanes * GROWTH * SMALLEST_CAPACITY // (4 * capacity), len(job) // LANE_RATIO)
    room = min(room, _MOST_QUEUE_BYTES // (1 + QUEUE_DEPTH * job.queue_row_bytes))
    lanes = FEWEST_LANES
    while lanes * LANE_RATIO <= room:
        lanes *= LANE_RATIO
    with leased() as device:
        first, timed_out = _round(job, lanes, capacity, budget, device, cancelled)
    holes = np.flatnonzero(first.outcomes.status < 0)
    if not holes.size:
        return first
    if timed_out and lanes == FEWEST_LANES:
        return _splice(first, holes, run_fused(job[holes], budget, cancelled))
    if (first.outcomes.status == FULL).any():
        job = replace(job, capacity=capacity * GROWTH)
    return _splice(first, holes, run_lockstep(job[holes], budget, cancelled, most_lanes=most_lanes))
