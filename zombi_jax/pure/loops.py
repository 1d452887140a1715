"""Runs one replicate of a process inside the caller's program, and many under the caller's `vmap`.

`vmap` of a loop would select over all its buffers at each turn. So a batch has loops of its own, which are
those of the engine's drivers without their queues: one scalar kernel on the CPU, and lockstep elsewhere.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.engine.batches import batched, by_platform, in_turn
from zombi_jax.engine.block import STEPS_PER_REFILL, is_busy
from zombi_jax.engine.lane import Lane, Outcome, Queue, advance, begin, first_lane, settle
from zombi_jax.engine.process import FULL, RUNNING, Change, Process
from zombi_jax.engine.random import Stream
from zombi_jax.engine.xla import select
from zombi_jax.errors import Status
from zombi_jax.pure.arguments import stream_at

_LEGS = 4  # between looks at whether any lane is busy, for which a GPU waits


@dataclass(frozen=True)
class Program:
    """A process with its capacity and its level, and what is kept of its events in tables of fixed shape."""

    process: Process
    capacity: int
    level: int

    def tables(self) -> Any:
        """Empty tables. They are not cleared between attempts."""

    def keep(self, params: Any, tables: Any, change: Change) -> Any:
        """Write an event in the tables. One that is not logged must leave what counts in them alone."""

    def overflows(self, state: Any) -> Array:
        """Whether the tables are too small."""
        return jnp.bool_(False)

    def result(self, outcome: Outcome, buffers: Any, tables: Any) -> Any:
        """What is wanted besides the outcome."""
        return tables


class _Task(NamedTuple):
    """A replicate whose `status` is not 0 never starts."""

    params: Any
    stream: Stream
    status: Array
    max_events: Array
    max_attempts: Array

    @property
    def queue(self) -> Queue:
        return Queue(None, jnp.stack(self.stream)[:, None], 1, self.max_events, self.max_attempts)


class _Carry(NamedTuple):
    lane: Lane
    buffers: Any
    tables: Any


def _open(program: Program, task: _Task) -> _Carry:
    lane = first_lane(program.process, task.params, task.stream)
    lane = lane._replace(status=jnp.where(task.status == 0, lane.status, task.status))
    return _Carry(lane, program.process.allocate(program.capacity), program.tables())


def _runs(task: _Task, lane: Lane) -> Array:
    return (lane.status == RUNNING) & (lane.steps < task.max_events)


def _turn(program: Program, task: _Task, carry: _Carry, runs: Any = True) -> _Carry:
    lane, buffers, change = advance(program.process, task.params, carry.lane, carry.buffers, program.capacity)
    lane = lane._replace(status=jnp.where(program.overflows(lane.state), FULL, lane.status))
    tables = program.keep(task.params, carry.tables, change._replace(logged=change.logged & runs))
    return _Carry(lane if runs is True else select(runs, lane, carry.lane), buffers, tables)


def _stretch(program: Program, task: _Task, carry: _Carry, loop: Callable[[_Carry], _Carry]) -> _Carry:
    """Start the next attempt if one is due, take some steps, and apply the limits."""
    process, params = program.process, task.params
    carry = loop(carry._replace(lane=begin(process, params, carry.lane, task.queue, 0, False)))
    return carry._replace(lane=settle(process, params, carry.lane, task.queue)[0])


def _close(program: Program, task: _Task, carry: _Carry) -> tuple[Outcome, Any]:
    lane, outcome = settle(program.process, task.params, carry.lane, task.queue)
    status = jnp.where(lane.status == FULL, int(Status.SIZE_LIMIT), lane.status).astype(jnp.int8)
    outcome, buffers = outcome._replace(status=status), program.process.store(lane.state, carry.buffers)
    return outcome, program.result(outcome, buffers, carry.tables)


@partial(jax.jit, static_argnums=0, inline=True)
def _alone(program: Program, task: _Task) -> tuple[Outcome, Any]:
    steps = partial(lax.while_loop, lambda carry: _runs(task, carry.lane), partial(_turn, program, task))
    attempt = partial(_stretch, program, task, loop=steps)
    carry = lax.while_loop(lambda carry: is_busy(carry.lane.status), attempt, _open(program, task))
    return _close(program, task, carry)


def in_lockstep(program: Program, axes: Any, tasks: _Task) -> tuple[Outcome, Any]:
    """A batch, with a lane for each replicate."""

    def block(task: _Task, carry: _Carry) -> _Carry:
        def turn(_: Array, carry: _Carry) -> _Carry:
            return _turn(program, task, carry, _runs(task, carry.lane))

        leg = partial(lax.fori_loop, 0, STEPS_PER_REFILL, turn)
        return lax.fori_loop(0, _LEGS, lambda _, carry: _stretch(program, task, carry, leg), carry)

    carry = lax.while_loop(
        lambda carry: is_busy(carry.lane.status).any(),
        partial(jax.vmap(block, (axes, 0)), tasks),
        jax.vmap(partial(_open, program), (axes,))(tasks),
    )
    return jax.vmap(partial(_close, program), (axes, 0))(tasks, carry)


def _drive(program: Program, axes: Any, tasks: _Task) -> tuple[Outcome, Any]:
    fits, lockstep = program.process.fits_one_kernel, partial(in_lockstep, program, axes)
    scalar = partial(in_turn, partial(_alone, program), axes, one_kernel=fits)
    return by_platform(scalar, lockstep, tasks) if fits or len(tasks.status) == 1 else lockstep(tasks)


@partial(jax.jit, static_argnums=0)
def run(
    program: Program, params: Any, address: Array, status: Array, max_events: int, max_attempts: int = 1
) -> tuple[Outcome, Any]:
    """The outcome of one replicate, and the program's result. A `status` other than 0 is passed on."""

    def harmless(leaf: Array) -> Array:
        # A lane that is not running still draws random factors, and with a spread of NaN would never finish.
        return jnp.where(status == 0, leaf, 1.0) if leaf.ndim == 0 and leaf.dtype.kind == "f" else leaf

    params = lax.stop_gradient(jax.tree.map(harmless, params))
    limits = jnp.int64(max_events), jnp.int32(max_attempts)
    task = _Task(params, stream_at(address, program.level), jnp.int32(status), *limits)
    return batched(partial(_drive, program), task)
