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
from zombi_jax.engine.process import GAVE_UP, IDLE, RETRY, RUNNING, Process
from zombi_jax.engine.random import is_spoilt
from zombi_jax.engine.xla import compile_once, select, without_open_loops

LEG = 8  # steps between refills
MANY_LANES = 2**16  # from here on, a step takes longer than a wait for the host


@dataclass(frozen=True, eq=False)
class Design:
    """What the fleets of a job have in common, whatever their size.

    Attributes:
        is_gpu: Whether to spend time on compiling several steps as one, which only a GPU gains from.
    """

    process: Process
    capacity: int
    is_gpu: bool
    blank: Blanks

    def unroll(self, lanes: int) -> int:
        """How many steps are compiled as one, which saves launches and copies of the lanes' state."""
        if not (self.is_gpu and self.process.has_fixed_steps):
            return 1
        # A whole leg takes twice as long to compile, and gains little where sum trees take most of a step.
        return LEG if lanes >= MANY_LANES and len(jax.tree.leaves(self.blank.buffers)) <= 1 else 2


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


def legs_of(lanes: int) -> int:
    """The legs in a block, after which the host is consulted. A queue has as many rows for each lane."""
    return 4 if lanes >= MANY_LANES else 16


@compile_once
def design_of(process: Process, capacity: int, is_gpu: bool, shapes: Any) -> Design:
    """The one design for queues of these shapes, so that it can select a compiled program."""
    return Design(process, capacity, is_gpu, blanks(process, jax.tree.unflatten(*shapes), capacity))


def is_busy(status: Any) -> Any:
    """Whether a lane has more to do."""
    return (status == RUNNING) | (status == RETRY)


def _leg(
    design: Design, unroll: int, queue: Queue, lane: Lane, buffers: Any, row: Array, fresh: Array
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
        results = (select(runs, after, before), buffers), (place, change.record)
        # Without the barrier, XLA would move a read of the buffers into a later step, and copy them for it.
        return lax.optimization_barrier(results) if unroll > 1 and buffers is not None else results

    (lane, buffers), (places, records) = lax.scan(turn, (lane, buffers), length=LEG, unroll=unroll)
    if process.has_fixed_steps:
        gave_up = is_spoilt(lane.stream) & (lane.status != IDLE)
        lane = lane._replace(status=jnp.where(gave_up, GAVE_UP, lane.status))
    lane, outcome = settle(process, params, lane, queue)
    attempt = None if process.keeps_attempts else lane.attempts
    return lane, buffers, outcome, Trail(row, attempt, places, records)


def run_block(design: Design, queue: Queue, fleet: Fleet) -> tuple[Fleet, Trail | None, Array]:
    """Run one block. Also tells how many lanes are busy, and how many rows of the queue have been taken."""

    def refill_and_run(fleet: Fleet, _: None) -> tuple[Fleet, Trail | None]:
        free = ~is_busy(fleet.lanes.status)
        rows = jnp.where(free, fleet.next_row + jnp.cumsum(free, dtype=jnp.int32) - 1, fleet.rows)
        leg = jax.vmap(partial(_leg, design, design.unroll(len(rows)), queue))
        lanes, buffers, outcome, trail = leg(fleet.lanes, fleet.buffers, rows, free)
        outcomes = jax.tree.map(
            lambda column, values: column.at[rows].set(values, mode="drop", unique_indices=True),
            fleet.outcomes,
            outcome,
        )
        next_row = jnp.minimum(fleet.next_row + free.sum(dtype=jnp.int32), queue.filled)
        return Fleet(lanes, buffers, rows, next_row, outcomes), None if trail.record is None else trail

    with without_open_loops(design.process.has_fixed_steps):
        fleet, trail = lax.scan(refill_and_run, fleet, length=legs_of(len(fleet.rows)))
    return fleet, trail, jnp.stack([is_busy(fleet.lanes.status).sum(dtype=jnp.int32), fleet.next_row])


@partial(jax.jit, static_argnums=(0, 1))
def idle_fleet(design: Design, lanes: int) -> Fleet:
    """A fleet that holds no replicate."""
    lane, buffers = stacked((design.blank.lane, design.blank.buffers), lanes, jnp.zeros)
    lane = lane._replace(status=jnp.full(lanes, IDLE, jnp.int32))
    outcomes = stacked(design.blank.outcome, lanes * legs_of(lanes), jnp.zeros)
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
    outcomes = jax.tree.map(lambda column: column[: len(kept) * legs_of(len(kept))], fleet.outcomes)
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
