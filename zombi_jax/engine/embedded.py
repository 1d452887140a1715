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
from jaxtyping import PyTree

from zombi_jax.engine.job import Batch, Cancelled, Job, id_array
from zombi_jax.engine.kernel import embedded_kernel
from zombi_jax.engine.lane import Blanks, Outcome, Queue, blanks, stacked
from zombi_jax.engine.program import Program
from zombi_jax.engine.random import open_streams
from zombi_jax.engine.recorders import Recorder
from zombi_jax.engine.scalar import Progress, run_rows
from zombi_jax.engine.xla import promotion

_NO_LIMIT = 2**62  # steps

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


def _run_queue(program: Program, queue: Queue) -> _Results:
    """Run a queue in the loop that suits the device and the process."""
    scalar = partial(in_turn, program)
    return lax.platform_dependent(
        queue, cpu=partial(scalar, one_kernel=program.process.fits_one_kernel), default=scalar
    )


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
    queue = Queue(job.params, streams, *limits, jnp.int32(status).reshape(-1))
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
