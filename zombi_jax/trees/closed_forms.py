"""Two fast loops for closed forms, and the choice between them and the engine's loops.

A closed form has a known number of steps and no waits, so these loops do without the engine's clock and
statuses, which would cost more than the step itself. The *scalar* loop takes one replicate after another on
the CPU. The *vectorised* loop takes many replicates that have the same segments, with one pass over the
segments and vector arithmetic over the replicates. Any other job on a device runs in lockstep. The step and
the draws are the same in all three.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, PyTree, Shaped

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import Device
from zombi_jax.engine.devices import Devices, on_host
from zombi_jax.engine.job import GROWTH, Cancelled, Job, check_cancelled, id_array, shapes_of
from zombi_jax.engine.kernel import as_one_kernel, compile_checked
from zombi_jax.engine.lane import Queue, rows_within, stacked
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, open_streams
from zombi_jax.engine.xla import compile_once, get, put
from zombi_jax.trees.branch_process import Address, ClosedForm, Segment, SegmentEnd, branch_job

_ROWS, _NODES, _RECORDS = 2**12, 2**14, 2**17  # in one call of the scalar loop, unless a replicate needs more
_MOST_BYTES = 2**23  # in each of those buffers, which get fewer rows if the rows are wide


class _Page(NamedTuple):
    """The buffers of one call of the scalar loop.

    Attributes:
        values: The current replicate's value at each node.
        records, cursor: The records of all replicates so far, and their number.
        counts, origins: For each replicate, its number of records and its value at time 0.
    """

    values: Shaped[Array, "node ..."]
    records: Shaped[Array, "record ..."]
    cursor: Int[Array, ""]
    counts: Int[Array, " replicate"]
    origins: Shaped[Array, "replicate ..."]


def _replicate(form: ClosedForm, queue: Queue, row: Array, page: _Page) -> _Page:
    """Run the replicate in one row of the queue, and add its records to the page."""
    segments, first, stop, numbers = queue.params_of(row)
    origin, spare, stream = form.begin(numbers, Stream(*(get(words, row) for words in queue.streams)))

    # Draws come in pairs, so a turn takes two segments. One past the last does no harm, as it is not kept.
    # Values are written in the next turn, because XLA copies a buffer that is read and then written.
    def two_segments(carry: PyTree) -> PyTree:
        values, records, cursor, at, stream, unwritten = carry
        for node, value in unwritten:
            values = put(values, node, value)
        left, unwritten = spare, []
        for odd in False, True:
            segment = jax.tree.map(partial(get, index=at), segments)
            value = get(values, segment.source)
            for node, newer in unwritten:
                value = jnp.where(segment.source == node, newer, value)
            value, left, stream, record = form.draw_end(numbers, segment.data, value, odd, left, stream)
            records = put(records, cursor, record)
            cursor, at = cursor + (segment.closes & (at < stop)), at + 1
            unwritten.append((segment.node, value))
        return values, records, cursor, at, stream, unwritten

    start = page.values, page.records, page.cursor, first, stream, [(jnp.int32(0), origin)] * 2
    values, records, cursor, *_ = lax.while_loop(lambda carry: carry[3] < stop, two_segments, start)
    counts, origins = put(page.counts, row, cursor - page.cursor), put(page.origins, row, origin)
    return _Page(values, records, cursor, counts, origins)


@compile_once
def _compile_scalar(form: ClosedForm, nodes: int, records: int, shapes: PyTree) -> jax.stages.Compiled:
    def fill(given: tuple[Queue, Array], page: _Page) -> _Page:
        queue, row = given
        return lax.fori_loop(row, queue.filled, partial(_replicate, form, queue), page)

    def kernel(queue: Queue, row: Array) -> tuple[_Page, Array]:
        rows, zeros = queue.streams.shape[1], partial(stacked, form.blank(), fill=jnp.zeros)
        kept = stacked(form.blank_record(), records, jnp.zeros)
        page = _Page(zeros(nodes), kept, jnp.int32(0), jnp.zeros(rows, jnp.int32), zeros(rows))
        return as_one_kernel(fill, (queue, row), page)

    return compile_checked(jax.jit(kernel).lower(jax.tree.unflatten(*shapes), np.int32(0)))


def _buffer_rows(usual: int, needed: int, row_bytes: int) -> int:
    """The rows of a buffer: the usual number, or as many as fit in memory, grown to what is needed."""
    capacity = rows_within(_MOST_BYTES, usual, row_bytes)
    while capacity < needed:
        capacity *= GROWTH
    return capacity


def run_scalar(form: ClosedForm, job: Job, cancelled: Cancelled) -> tuple[Table, np.ndarray]:
    """Run a job in the scalar loop. It returns what `run_closed_form` does."""
    blank, steps = form.blank(), job.params.stop - job.params.first
    passed, rows = offsets_of(steps), max(2, _buffer_rows(_ROWS, 0, job.queue_row_bytes))
    nodes, capacity = (
        _buffer_rows(_NODES, job.least_size, blank.nbytes),
        _buffer_rows(_RECORDS, steps.max() + 1, blank.nbytes),
    )
    records, origins = stacked(form.blank_record(), passed[-1], np.empty), stacked(blank, len(job), np.empty)
    counts, done, cursor = np.empty(len(job), np.int64), 0, 0
    with on_host():
        while done < len(job):
            check_cancelled(cancelled)
            if (row := done % rows) == 0:
                queue = job[done:].queue(rows)
                kernel = _compile_scalar(form, nodes, capacity, shapes_of(queue))
            count = min(rows - row, int(np.searchsorted(passed, passed[done] + capacity)) - 1 - done)
            page, _ = kernel(queue._replace(filled=np.int32(row + count)), np.int32(row))
            own, kept = slice(row, row + count), int(page.cursor)
            counts[done : done + count] = np.asarray(page.counts)[own]
            origins[done : done + count] = np.asarray(page.origins)[own]
            records[cursor : cursor + kept] = np.asarray(page.records)[:kept]
            done, cursor = done + count, cursor + kept
    records.resize((cursor, *records.shape[1:]), refcheck=False)
    return Table.of(counts, {"value": records}), origins


_CAPACITIES = 2**8, 2**11, 2**14, 2**17  # each is compiled separately
# With a power of two of lanes, the rows of a buffer would all fall on the same lines of the cache.
_CPU_LANES, _CPU_CELLS = 1000, 1000 * 2**11
_DEVICE_LANES, _DEVICE_CELLS = 2**16, 2**26


def _vectorised(
    form: ClosedForm,
    capacity: int,
    segments: Segment,
    count: Array,
    numbers: PyTree,
    address: tuple[Array, Array, Array],
) -> tuple[Shaped[Array, "lane node ..."], Shaped[Array, "lane ..."]]:
    """The vectorised loop over the first `count` segments: each lane's records by node, and its origin."""
    axes = jax.tree.map(lambda leaf: None if len(leaf) == 1 else 0, numbers)
    numbers = jax.tree.map(lambda leaf: leaf[0] if len(leaf) == 1 else leaf, numbers)
    origins, spare, stream = jax.vmap(form.begin, (axes, 0))(numbers, Stream(*open_streams(*address)))
    draw_end = jax.vmap(form.draw_end, (axes, None, 0, None, 0, 0))

    def turn(
        index: Array, carry: tuple[tuple[Array, Array], Array, SegmentEnd]
    ) -> tuple[tuple[Array, Array], Array, SegmentEnd]:
        (values, records), slot, last = carry
        values, records = put(values, slot, last.value), put(records, slot, last.record)
        segment = jax.tree.map(lambda column: get(column[0], index), segments)
        end = draw_end(
            numbers, segment.data, get(values, segment.source), index & 1 == 1, last.spare, last.stream
        )
        return (values, records), segment.node, end

    buffer = jnp.zeros((capacity, *origins.shape), origins.dtype)
    first = (buffer, buffer), jnp.int32(0), SegmentEnd(origins, spare, stream, origins)
    (_, records), slot, last = lax.fori_loop(jnp.int32(0), count, turn, first)
    return put(records, slot, last.record).swapaxes(0, 1), origins


@compile_once
def _compile_vectorised(
    form: ClosedForm, capacity: int, device: Device, shapes: PyTree
) -> jax.stages.Compiled:
    return jax.jit(partial(_vectorised, form, capacity)).lower(*jax.tree.unflatten(*shapes)).compile()


def _run_vectorised(
    form: ClosedForm, job: Job, capacity: int, lanes: int, devices: Devices, cancelled: Cancelled
) -> tuple[Table, np.ndarray]:
    """Run a job whose replicates all have the same segments in the vectorised loop, `lanes` at a time."""
    blank, nodes, (segments, _, stop, numbers) = form.blank(), job.least_size, job.params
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
            block = _compile_vectorised(form, capacity, device, shapes_of(arguments))(*arguments)
            records[done], origins[done] = np.asarray(block[0])[:count, :nodes], np.asarray(block[1])[:count]
    return Table(np.arange(len(job) + 1) * nodes, {"value": records.reshape(-1, *blank.shape)}), origins


def run_unvectorised(
    form: ClosedForm, job: Job, plan: Plan, cancelled: Cancelled
) -> tuple[Table, np.ndarray]:
    """Run a job in the scalar loop, or on a device in lockstep. It returns what `run_closed_form` does."""
    if not plan.is_lockstep:
        return run_scalar(form, job, cancelled)
    outcomes, records = plan.run_whole(job, cancelled)
    return Table.of(outcomes.records, {"value": records}), outcomes.summary


def run_closed_form(
    form: ClosedForm,
    segments: Table,
    rows: Int[np.ndarray, " replicate"],
    data: PyTree,
    numbers: PyTree,
    address: Address,
    plan: Plan,
    cancelled: Cancelled,
) -> tuple[Table, np.ndarray]:
    """Run a closed form along branch segments, in the loop that suits the job.

    Args:
        segments: The table of segments, as a rate map has it.
        rows: The row of that table for each replicate.
        data: A pytree of arrays with an entry for each segment.
        numbers: A pytree of arrays with a row for each replicate, or one for all.

    Returns:
        A table with each replicate's records by node, as the column `value`, and each one's value at time 0.
    """
    job = branch_job(form, segments, rows, data, numbers, address)
    if not plan.is_lockstep and not form.shares_work:
        return run_scalar(form, job, cancelled)
    most_lanes, cells = (_DEVICE_LANES, _DEVICE_CELLS) if plan.devices.is_gpu else (_CPU_LANES, _CPU_CELLS)
    capacity = next((each for each in _CAPACITIES if each >= job.least_size), cells)
    lanes = min(most_lanes, cells // (capacity * form.blank().size))
    if len(segments.counts) == 1 and segments.counts[0] and lanes >= 16 and len(job) >= lanes // 4:
        return _run_vectorised(form.vectorised(numbers), job, capacity, lanes, plan.devices, cancelled)
    return run_unvectorised(form, job, plan, cancelled)
