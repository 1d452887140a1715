"""Runs walks in closed form.

Many replicates on the same pieces go abreast: one loop over the pieces, with vector arithmetic over the
replicates. Any others go singly, or in lockstep. The step and the draws are the same every way.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.along.singly import run_singly
from zombi_jax.along.walk import Address, ClosedForm, Crossing, Piece, walk_job
from zombi_jax.engine.devices import Devices
from zombi_jax.engine.job import Cancelled, Job, check_cancelled, id_array, shapes_of
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, open_streams
from zombi_jax.engine.xla import compile_once, get, put
from zombi_jax.ragged import Table

_CAPACITIES = 2**8, 2**11, 2**14, 2**17  # each is compiled separately
# With a power of two of lanes, the rows of a buffer would fight over the same lines of the cache.
_CPU_LANES, _CPU_CELLS = 1000, 1000 * 2**11
_DEVICE_LANES, _DEVICE_CELLS = 2**16, 2**26


def _abreast(walk: ClosedForm, capacity: int, pieces: Piece, count: Array, numbers: Any, address: Any) -> Any:
    axes = jax.tree.map(lambda leaf: None if len(leaf) == 1 else 0, numbers)
    numbers = jax.tree.map(lambda leaf: leaf[0] if len(leaf) == 1 else leaf, numbers)
    origins, spare, stream = jax.vmap(walk.begin, (axes, 0))(numbers, Stream(*open_streams(*address)))
    cross = jax.vmap(walk.cross, (axes, None, 0, None, 0, 0))

    def turn(index: Array, carry: tuple[Any, Array, Crossing]) -> tuple[Any, Array, Crossing]:
        (values, records), slot, last = carry
        values, records = put(values, slot, last.value), put(records, slot, last.record)
        piece = jax.tree.map(lambda column: get(column[0], index), pieces)
        crossing = cross(
            numbers, piece.data, get(values, piece.source), index & 1 == 1, last.spare, last.stream
        )
        return (values, records), piece.node, crossing

    buffer = jnp.zeros((capacity, *origins.shape), origins.dtype)
    first = (buffer, buffer), jnp.int32(0), Crossing(origins, spare, stream, origins)
    (_, records), slot, last = lax.fori_loop(jnp.int32(0), count, turn, first)
    return put(records, slot, last.record).swapaxes(0, 1), origins


@compile_once
def _compile(walk: ClosedForm, capacity: int, device: Any, shapes: Any) -> Any:
    return jax.jit(partial(_abreast, walk, capacity)).lower(*jax.tree.unflatten(*shapes)).compile()


def _run_abreast(
    walk: ClosedForm, job: Job, capacity: int, lanes: int, devices: Devices, cancelled: Cancelled
) -> tuple[Table, np.ndarray]:
    blank, nodes, (pieces, _, stop, numbers) = walk.blank(), job.least_size, job.params
    records, origins = (np.empty((len(job), *axes, *blank.shape), blank.dtype) for axes in ((nodes,), ()))
    with devices.leased() as device:
        pieces, ids = jax.device_put(pieces), id_array(job.ids)
        for start in range(0, len(job), lanes):
            check_cancelled(cancelled)
            done, count = slice(start, start + lanes), min(lanes, len(job) - start)
            rows = np.minimum(start + np.arange(lanes), len(job) - 1)
            own = jax.tree.map(lambda leaf, rows=rows: leaf if len(leaf) == 1 else leaf[rows], numbers)
            arguments = (
                pieces,
                stop[0],
                own,
                tuple(np.asarray(x, np.uint64) for x in (job.seed, job.level, ids[rows])),
            )
            block = _compile(walk, capacity, device, shapes_of(arguments))(*arguments)
            records[done], origins[done] = np.asarray(block[0])[:count, :nodes], np.asarray(block[1])[:count]
    return Table(np.arange(len(job) + 1) * nodes, {"value": records.reshape(-1, *blank.shape)}), origins


def cross_apart(walk: ClosedForm, job: Job, plan: Plan, cancelled: Cancelled) -> tuple[Table, np.ndarray]:
    """`cross_all` for a job, and never abreast."""
    if not plan.on_device:
        return run_singly(walk, job, cancelled)
    outcomes, records = plan.run_whole(job, cancelled)
    return Table.of(outcomes.records, {"value": records}), outcomes.summary


def cross_all(
    walk: ClosedForm,
    pieces: Table,
    rows: np.ndarray,
    data: Any,
    numbers: Any,
    address: Address,
    plan: Plan,
    cancelled: Cancelled,
) -> tuple[Table, np.ndarray]:
    """What each replicate records at each node, as the column `value`, and its value at time 0."""
    job = walk_job(walk, pieces, rows, data, numbers, address)
    if not plan.on_device and not walk.shares_work:
        return run_singly(walk, job, cancelled)
    most_lanes, cells = (_DEVICE_LANES, _DEVICE_CELLS) if plan.devices.is_gpu else (_CPU_LANES, _CPU_CELLS)
    capacity = next((each for each in _CAPACITIES if each >= job.least_size), cells)
    lanes = min(most_lanes, cells // (capacity * walk.blank().size))
    if len(pieces.counts) == 1 and pieces.counts[0] and lanes >= 16 and len(job) >= lanes // 4:
        return _run_abreast(walk.abreast(numbers), job, capacity, lanes, plan.devices, cancelled)
    return cross_apart(walk, job, plan, cancelled)
