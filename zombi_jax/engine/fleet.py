"""What lockstep runs on the device: a fleet of lanes that take each step together, under `vmap`.

A block has a fixed number of legs. Between them, the device itself refills finished lanes from a queue.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.engine.lane import Blanks, Lane, Outcome, Queue, advance, begin, blanks, settle, stacked
from zombi_jax.engine.process import IDLE, RETRY, RUNNING, Process
from zombi_jax.engine.xla import compile_once, select

LEG = 8  # steps between refills
LEGS = 16  # legs in a block, which is how often the host is consulted
BLOCK = LEG * LEGS
QUEUE_DEPTH = LEGS  # queue rows per lane, which is the most that a block can take


@dataclass(frozen=True, eq=False)
class Design:
    """What the fleets of a job have in common, whatever their size."""

    process: Process
    capacity: int
    blank: Blanks


class Fleet(NamedTuple):
    """The carry of a block. `rows` tells which row of the queue each lane holds."""

    lanes: Lane
    buffers: Any
    rows: Any
    next_row: Any
    outcomes: Outcome


class Trail(NamedTuple):
    """The records of a block, by leg, lane and step. `place` is the index in the attempt's log, or -1."""

    row: Array
    attempt: Any  # None if the log keeps them all
    place: Array
    record: Any


class Places(NamedTuple):
    """For each row of a queue: where its log begins, its length, and the attempt that it is from."""

    start: Any
    records: Any
    attempt: Any


@compile_once
def design_of(process: Process, capacity: int, shapes: Any) -> Design:
    """The one design for queues of these shapes, so that it can select a compiled program."""
    return Design(process, capacity, blanks(process, jax.tree.unflatten(*shapes), capacity))


def is_busy(status: Any) -> Any:
    """Whether a lane has more to do."""
    return (status == RUNNING) | (status == RETRY)


def _leg(
    design: Design, queue: Queue, lane: Lane, buffers: Any, row: Array, fresh: Array
) -> tuple[Lane, Any, Outcome, Trail]:
    """`LEG` steps of one lane."""
    process, params = design.process, queue.params_of(row)
    lane = begin(process, params, lane, queue, row, fresh)
    lane = lane._replace(status=jnp.where(row < queue.filled, lane.status, IDLE))

    def turn(carry: tuple[Lane, Any], _: None) -> tuple[tuple[Lane, Any], tuple[Array, Any]]:
        before, buffers = carry
        runs = (before.status == RUNNING) & (before.steps < queue.max_events)
        after, buffers, change = advance(process, params, before, buffers, design.capacity)
        place = jnp.where(runs & change.logged, before.records, -1)
        return (select(runs, after, before), buffers), (place, change.record)

    (lane, buffers), (places, records) = lax.scan(turn, (lane, buffers), length=LEG)
    lane, outcome = settle(process, params, lane, queue)
    attempt = None if process.keeps_attempts else lane.attempts
    return lane, buffers, outcome, Trail(row, attempt, places, records)


def run_block(design: Design, queue: Queue, fleet: Fleet) -> tuple[Fleet, Trail | None, Array]:
    """Run one block. Also tells how many lanes are busy, and how many rows of the queue have been taken."""

    def refill_and_run(fleet: Fleet, _: None) -> tuple[Fleet, Trail | None]:
        free = ~is_busy(fleet.lanes.status)
        rows = jnp.where(free, fleet.next_row + jnp.cumsum(free, dtype=jnp.int32) - 1, fleet.rows)
        leg = jax.vmap(partial(_leg, design, queue))
        lanes, buffers, outcome, trail = leg(fleet.lanes, fleet.buffers, rows, free)
        outcomes = jax.tree.map(
            lambda column, values: column.at[rows].set(values, mode="drop", unique_indices=True),
            fleet.outcomes,
            outcome,
        )
        next_row = jnp.minimum(fleet.next_row + free.sum(dtype=jnp.int32), queue.filled)
        return Fleet(lanes, buffers, rows, next_row, outcomes), None if trail.record is None else trail

    fleet, trail = lax.scan(refill_and_run, fleet, length=LEGS)
    return fleet, trail, jnp.stack([is_busy(fleet.lanes.status).sum(dtype=jnp.int32), fleet.next_row])


@partial(jax.jit, static_argnums=(0, 1))
def idle_fleet(design: Design, lanes: int) -> Fleet:
    """A fleet that holds no replicate."""
    lane, buffers = stacked((design.blank.lane, design.blank.buffers), lanes, jnp.zeros)
    lane = lane._replace(status=jnp.full(lanes, IDLE, jnp.int32))
    outcomes = stacked(design.blank.outcome, lanes * QUEUE_DEPTH, jnp.zeros)
    return Fleet(lane, buffers, jnp.zeros(lanes, jnp.int32), jnp.int32(0), outcomes)


@compile_once
def compile_block(design: Design, lanes: int, device: Any, shapes: Any) -> Any:
    """`run_block` on the device that is leased, for queues of these shapes."""
    block = jax.jit(partial(run_block, design), donate_argnums=1)
    return block.lower(jax.tree.unflatten(*shapes), idle_fleet.eval_shape(design, lanes)).compile()


@jax.jit
def shrunk(fleet: Fleet, kept: Array) -> Fleet:
    """A fleet of only these lanes, whose replicates go on from where they are."""
    lanes, buffers, rows = jax.tree.map(lambda column: column[kept], fleet[:3])
    outcomes = jax.tree.map(lambda column: column[: len(kept) * QUEUE_DEPTH], fleet.outcomes)
    return Fleet(lanes, buffers, rows, fleet.next_row, outcomes)


@partial(jax.jit, donate_argnums=0)
def place(log: Any, trail: Trail, places: Places) -> Any:
    """Move the records of each replicate's last attempt to their places in the log."""
    row = trail.row[..., None]
    kept = (trail.place >= 0) & (trail.place < places.records[row])
    if trail.attempt is not None:
        kept &= trail.attempt[..., None] == places.attempt[row]
    index = jnp.where(kept, places.start[row] + trail.place, len(jax.tree.leaves(log)[0]))
    return jax.tree.map(lambda column, values: column.at[index].set(values, mode="drop"), log, trail.record)
