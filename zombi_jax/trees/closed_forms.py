"""Runs closed forms along branches: one replicate after another on the CPU, or many at once as vectors.

The number of steps is known and none has a wait, so this loop does without the engine's clock and statuses,
which would cost more than the step itself.

Many replicates on the same segments go abreast: one loop over the segments, with vector arithmetic over the
replicates. Any others go singly, or in lockstep. The step and the draws are the same every way.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.devices import Devices, on_host
from zombi_jax.engine.job import GROWTH, Cancelled, Job, check_cancelled, id_array, shapes_of
from zombi_jax.engine.kernel import as_one_kernel, compile_checked
from zombi_jax.engine.lane import Queue, rows_within, stacked
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, open_streams
from zombi_jax.engine.xla import compile_once, get, put
from zombi_jax.trees.branch_process import Address, ClosedForm, Crossing, Segment, walk_job

_ROWS, _NODES, _RECORDS = 2**12, 2**14, 2**17  # in one call, unless a replicate needs more
_MOST_BYTES = 2**23  # in each of these, which have fewer rows if those are wide


class _Page(NamedTuple):
    """`values` are by node, and `counts` and `origins` by row. The first `cursor` records are kept."""

    values: Array
    records: Array
    cursor: Array
    counts: Array
    origins: Array


def _replicate(walk: ClosedForm, queue: Queue, row: Array, page: _Page) -> _Page:
    segments, first, stop, numbers = queue.params_of(row)
    origin, spare, stream = walk.begin(numbers, Stream(*(get(words, row) for words in queue.streams)))

    # Draws come in pairs, and so do the segments. One beyond the last does no harm, since it is not kept.
    # Values are written in the next turn, because XLA copies a buffer that is read and then written.
    def two_pieces(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        values, records, cursor, at, stream, unwritten = carry
        for node, value in unwritten:
            values = put(values, node, value)
        left, unwritten = spare, []
        for odd in False, True:
            segment = jax.tree.map(partial(get, index=at), segments)
            value = get(values, segment.source)
            for node, newer in unwritten:
                value = jnp.where(segment.source == node, newer, value)
            value, left, stream, record = walk.cross(numbers, segment.data, value, odd, left, stream)
            records = put(records, cursor, record)
            cursor, at = cursor + (segment.closes & (at < stop)), at + 1
            unwritten.append((segment.node, value))
        return values, records, cursor, at, stream, unwritten

    start = page.values, page.records, page.cursor, first, stream, [(jnp.int32(0), origin)] * 2
    values, records, cursor, *_ = lax.while_loop(lambda carry: carry[3] < stop, two_pieces, start)
    counts, origins = put(page.counts, row, cursor - page.cursor), put(page.origins, row, origin)
    return _Page(values, records, cursor, counts, origins)


@compile_once
def _compile_scalar(walk: ClosedForm, nodes: int, records: int, shapes: Any) -> Any:
    def fill(given: tuple[Queue, Array], page: _Page) -> _Page:
        queue, row = given
        return lax.fori_loop(row, queue.filled, partial(_replicate, walk, queue), page)

    def kernel(queue: Queue, row: Array) -> tuple[_Page, Array]:
        rows, zeros = queue.streams.shape[1], partial(stacked, walk.blank(), fill=jnp.zeros)
        kept = stacked(walk.blank_record(), records, jnp.zeros)
        page = _Page(zeros(nodes), kept, jnp.int32(0), jnp.zeros(rows, jnp.int32), zeros(rows))
        return as_one_kernel(fill, (queue, row), page)

    return compile_checked(jax.jit(kernel).lower(jax.tree.unflatten(*shapes), np.int32(0)))


def _room(usual: int, needed: int, row_bytes: int) -> int:
    room = rows_within(_MOST_BYTES, usual, row_bytes)
    while room < needed:
        room *= GROWTH
    return room


def run_singly(walk: ClosedForm, job: Job, cancelled: Cancelled) -> tuple[Table, np.ndarray]:
    """The records of each replicate of a walk's job, as the column `value`, and its value at time 0."""
    blank, steps = walk.blank(), job.params.stop - job.params.first
    passed, rows = offsets_of(steps), max(2, _room(_ROWS, 0, job.queue_row_bytes))
    nodes, room = _room(_NODES, job.least_size, blank.nbytes), _room(_RECORDS, steps.max() + 1, blank.nbytes)
    records, origins = stacked(walk.blank_record(), passed[-1], np.empty), stacked(blank, len(job), np.empty)
    counts, done, cursor = np.empty(len(job), np.int64), 0, 0
    with on_host():
        while done < len(job):
            check_cancelled(cancelled)
            if (row := done % rows) == 0:
                queue = job[done:].queue(rows)
                kernel = _compile_scalar(walk, nodes, room, shapes_of(queue))
            count = min(rows - row, int(np.searchsorted(passed, passed[done] + room)) - 1 - done)
            page, _ = kernel(queue._replace(filled=np.int32(row + count)), np.int32(row))
            own, kept = slice(row, row + count), int(page.cursor)
            counts[done : done + count] = np.asarray(page.counts)[own]
            origins[done : done + count] = np.asarray(page.origins)[own]
            records[cursor : cursor + kept] = np.asarray(page.records)[:kept]
            done, cursor = done + count, cursor + kept
    records.resize((cursor, *records.shape[1:]), refcheck=False)
    return Table.of(counts, {"value": records}), origins


_CAPACITIES = 2**8, 2**11, 2**14, 2**17  # each is compiled separately
# With a power of two of lanes, the rows of a buffer would fight over the same lines of the cache.
_CPU_LANES, _CPU_CELLS = 1000, 1000 * 2**11
_DEVICE_LANES, _DEVICE_CELLS = 2**16, 2**26


def _abreast(
    walk: ClosedForm, capacity: int, segments: Segment, count: Array, numbers: Any, address: Any
) -> Any:
    axes = jax.tree.map(lambda leaf: None if len(leaf) == 1 else 0, numbers)
    numbers = jax.tree.map(lambda leaf: leaf[0] if len(leaf) == 1 else leaf, numbers)
    origins, spare, stream = jax.vmap(walk.begin, (axes, 0))(numbers, Stream(*open_streams(*address)))
    cross = jax.vmap(walk.cross, (axes, None, 0, None, 0, 0))

    def turn(index: Array, carry: tuple[Any, Array, Crossing]) -> tuple[Any, Array, Crossing]:
        (values, records), slot, last = carry
        values, records = put(values, slot, last.value), put(records, slot, last.record)
        segment = jax.tree.map(lambda column: get(column[0], index), segments)
        crossing = cross(
            numbers, segment.data, get(values, segment.source), index & 1 == 1, last.spare, last.stream
        )
        return (values, records), segment.node, crossing

    buffer = jnp.zeros((capacity, *origins.shape), origins.dtype)
    first = (buffer, buffer), jnp.int32(0), Crossing(origins, spare, stream, origins)
    (_, records), slot, last = lax.fori_loop(jnp.int32(0), count, turn, first)
    return put(records, slot, last.record).swapaxes(0, 1), origins


@compile_once
def _compile_vectorised(walk: ClosedForm, capacity: int, device: Any, shapes: Any) -> Any:
    return jax.jit(partial(_abreast, walk, capacity)).lower(*jax.tree.unflatten(*shapes)).compile()


def _run_abreast(
    walk: ClosedForm, job: Job, capacity: int, lanes: int, devices: Devices, cancelled: Cancelled
) -> tuple[Table, np.ndarray]:
    blank, nodes, (segments, _, stop, numbers) = walk.blank(), job.least_size, job.params
    records, origins = (np.empty((len(job), *axes, *blank.shape), blank.dtype) for axes in ((nodes,), ()))
    with devices.leased() as device:
        segments, ids = jax.device_put(segments), id_array(job.ids)
        for start in range(0, len(job), lanes):
            check_cancelled(cancelled)
            done, count = slice(start, start + lanes), min(lanes, len(job) - start)
            rows = np.minimum(start + np.arange(lanes), len(job) - 1)
            own = jax.tree.map(lambda leaf, rows=rows: leaf if len(leaf) == 1 else leaf[rows], numbers)
            arguments = (
                segments,
                stop[0],
                own,
                tuple(np.asarray(x, np.uint64) for x in (job.seed, job.level, ids[rows])),
            )
            block = _compile_vectorised(walk, capacity, device, shapes_of(arguments))(*arguments)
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
    segments: Table,
    rows: np.ndarray,
    data: Any,
    numbers: Any,
    address: Address,
    plan: Plan,
    cancelled: Cancelled,
) -> tuple[Table, np.ndarray]:
    """What each replicate records at each node, as the column `value`, and its value at time 0."""
    job = walk_job(walk, segments, rows, data, numbers, address)
    if not plan.on_device and not walk.shares_work:
        return run_singly(walk, job, cancelled)
    most_lanes, cells = (_DEVICE_LANES, _DEVICE_CELLS) if plan.devices.is_gpu else (_CPU_LANES, _CPU_CELLS)
    capacity = next((each for each in _CAPACITIES if each >= job.least_size), cells)
    lanes = min(most_lanes, cells // (capacity * walk.blank().size))
    if len(segments.counts) == 1 and segments.counts[0] and lanes >= 16 and len(job) >= lanes // 4:
        return _run_abreast(walk.abreast(numbers), job, capacity, lanes, plan.devices, cancelled)
    return cross_apart(walk, job, plan, cancelled)
