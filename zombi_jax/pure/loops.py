"""The loops that run a process inside the caller's program: one replicate, or many under `vmap`.

Plain `vmap` of a loop would select between whole buffers in every iteration, which is very slow. So a batch
has loops of its own. They are the engine's two loops without their queues of replicates: one scalar kernel on
the CPU, and lockstep on other devices.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from zombi_jax.engine.batches import batched, by_platform, in_turn
from zombi_jax.engine.block import STEPS_PER_REFILL, is_busy
from zombi_jax.engine.lane import Lane, Outcome, Queue, advance, begin, first_lane, settle
from zombi_jax.engine.process import FULL, RUNNING, Change, Process
from zombi_jax.engine.random import Stream
from zombi_jax.engine.xla import select
from zombi_jax.errors import Status
from zombi_jax.pure.arguments import stream_at

# Lockstep takes this many rounds of steps before it asks whether any lane is busy, for which a GPU waits.
_ROUNDS = 4


@dataclass(frozen=True)
class Program:
    """A process, and what a pure function keeps of its events.

    The ordinary call keeps a log that grows. Here a subclass writes each event into *tables* of fixed shape.
    This class itself keeps nothing.

    Attributes:
        capacity: The size of the process's buffers.
        level: The level whose random stream it draws from.
    """

    process: Process
    capacity: int
    level: int

    def tables(self) -> PyTree:
        """Make the empty tables. They are not cleared between attempts."""

    def keep(self, params: PyTree, tables: PyTree, change: Change) -> PyTree:
        """Write the event of one step into the tables. If it is not `logged`, the results must not change."""

    def overflows(self, state: PyTree) -> Array:
        """Whether a replicate in this state has outgrown the tables."""
        return jnp.bool_(False)

    def result(self, outcome: Outcome, buffers: PyTree, tables: PyTree) -> PyTree:
        """Make the result of a finished replicate from the process's buffers and the tables."""
        return tables


class _Task(NamedTuple):
    """All that one replicate needs to run. If its `status` is not 0, it never starts."""

    params: PyTree
    stream: Stream
    status: Array
    max_events: Array
    max_attempts: Array

    @property
    def queue(self) -> Queue:
        return Queue(None, jnp.stack(self.stream)[:, None], 1, self.max_events, self.max_attempts)


class _Carry(NamedTuple):
    lane: Lane
    buffers: PyTree
    tables: PyTree


def _start(program: Program, task: _Task) -> _Carry:
    lane = first_lane(program.process, task.params, task.stream)
    lane = lane._replace(status=jnp.where(task.status == 0, lane.status, task.status))
    return _Carry(lane, program.process.allocate(program.capacity), program.tables())


def _runs(task: _Task, lane: Lane) -> Array:
    return (lane.status == RUNNING) & (lane.steps < task.max_events)


def _step(program: Program, task: _Task, carry: _Carry, runs: Array | bool = True) -> _Carry:
    """Take one step and keep its event. In lockstep, a lane for which `runs` is False stays as it is."""
    lane, buffers, change = advance(program.process, task.params, carry.lane, carry.buffers, program.capacity)
    lane = lane._replace(status=jnp.where(program.overflows(lane.state), FULL, lane.status))
    tables = program.keep(task.params, carry.tables, change._replace(logged=change.logged & runs))
    return _Carry(lane if runs is True else select(runs, lane, carry.lane), buffers, tables)


def _round(program: Program, task: _Task, carry: _Carry, loop: Callable[[_Carry], _Carry]) -> _Carry:
    """Start the next attempt if one is due, take some steps, and apply the limits."""
    process, params = program.process, task.params
    carry = loop(carry._replace(lane=begin(process, params, carry.lane, task.queue, 0, False)))
    return carry._replace(lane=settle(process, params, carry.lane, task.queue)[0])


def _finish(program: Program, task: _Task, carry: _Carry) -> tuple[Outcome, PyTree]:
    lane, outcome = settle(program.process, task.params, carry.lane, task.queue)
    status = jnp.where(lane.status == FULL, int(Status.SIZE_LIMIT), lane.status).astype(jnp.int8)
    outcome, buffers = outcome._replace(status=status), program.process.store(lane.state, carry.buffers)
    return outcome, program.result(outcome, buffers, carry.tables)


@partial(jax.jit, static_argnums=0, inline=True)
def _alone(program: Program, task: _Task) -> tuple[Outcome, PyTree]:
    """Run one replicate to its end, through all its attempts."""
    steps = partial(lax.while_loop, lambda carry: _runs(task, carry.lane), partial(_step, program, task))
    attempt = partial(_round, program, task, loop=steps)
    carry = lax.while_loop(lambda carry: is_busy(carry.lane.status), attempt, _start(program, task))
    return _finish(program, task, carry)


def in_lockstep(program: Program, axes: PyTree, tasks: _Task) -> tuple[Outcome, PyTree]:
    """Run a batch of replicates together, with a lane for each."""

    def block(task: _Task, carry: _Carry) -> _Carry:
        def step(_: Array, carry: _Carry) -> _Carry:
            return _step(program, task, carry, _runs(task, carry.lane))

        steps = partial(lax.fori_loop, 0, STEPS_PER_REFILL, step)
        return lax.fori_loop(0, _ROUNDS, lambda _, carry: _round(program, task, carry, steps), carry)

    carry = lax.while_loop(
        lambda carry: is_busy(carry.lane.status).any(),
        partial(jax.vmap(block, (axes, 0)), tasks),
        jax.vmap(partial(_start, program), (axes,))(tasks),
    )
    return jax.vmap(partial(_finish, program), (axes, 0))(tasks, carry)


def _run_batch(program: Program, axes: PyTree, tasks: _Task) -> tuple[Outcome, PyTree]:
    """Run a batch in the loop that suits the device and the process."""
    fits, lockstep = program.process.fits_one_kernel, partial(in_lockstep, program, axes)
    scalar = partial(in_turn, partial(_alone, program), axes, one_kernel=fits)
    return by_platform(scalar, lockstep, tasks) if fits or len(tasks.status) == 1 else lockstep(tasks)


@partial(jax.jit, static_argnums=0)
def run(
    program: Program, params: PyTree, address: Array, status: Array, max_events: int, max_attempts: int = 1
) -> tuple[Outcome, PyTree]:
    """Run one replicate, and return its outcome and the program's result.

    If `status` is not 0, nothing runs, and the outcome has that status.
    """

    def harmless(leaf: Array) -> Array:
        # A lane that is not running still draws random factors, and with a spread of NaN would never finish.
        return jnp.where(status == 0, leaf, 1.0) if leaf.ndim == 0 and leaf.dtype.kind == "f" else leaf

    params = lax.stop_gradient(jax.tree.map(harmless, params))
    limits = jnp.int64(max_events), jnp.int32(max_attempts)
    task = _Task(params, stream_at(address, program.level), jnp.int32(status), *limits)
    return batched(partial(_run_batch, program), task)
