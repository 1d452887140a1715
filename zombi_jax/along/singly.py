"""Closed forms on the CPU, one replicate after another.

The number of steps is known and none has a wait, so this loop does without the engine's clock and statuses,
which would cost more than the step itself.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.along.walk import ClosedForm
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.job import GROWTH, Cancelled, Job, check_cancelled, shapes_of
from zombi_jax.engine.kernel import as_one_kernel, compile_checked
from zombi_jax.engine.lane import Queue, rows_within, stacked
from zombi_jax.engine.random import Stream
from zombi_jax.engine.xla import compile_once, get, put
from zombi_jax.ragged import Table, offsets_of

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
    pieces, first, stop, numbers = queue.params_of(row)
    origin, spare, stream = walk.begin(numbers, Stream(*(get(words, row) for words in queue.streams)))

    # Draws come in pairs, and so do the pieces. One beyond the last does no harm, since it is not kept.
    # Values are written in the next turn, because XLA copies a buffer that is read and then written.
    def two_pieces(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        values, records, cursor, at, stream, unwritten = carry
        for node, value in unwritten:
            values = put(values, node, value)
        left, unwritten = spare, []
        for odd in False, True:
            piece = jax.tree.map(partial(get, index=at), pieces)
            value = get(values, piece.source)
            for node, newer in unwritten:
                value = jnp.where(piece.source == node, newer, value)
            value, left, stream, record = walk.cross(numbers, piece.data, value, odd, left, stream)
            records = put(records, cursor, record)
            cursor, at = cursor + (piece.closes & (at < stop)), at + 1
            unwritten.append((piece.node, value))
        return values, records, cursor, at, stream, unwritten

    start = page.values, page.records, page.cursor, first, stream, [(jnp.int32(0), origin)] * 2
    values, records, cursor, *_ = lax.while_loop(lambda carry: carry[3] < stop, two_pieces, start)
    counts, origins = put(page.counts, row, cursor - page.cursor), put(page.origins, row, origin)
    return _Page(values, records, cursor, counts, origins)


@compile_once
def _compile(walk: ClosedForm, nodes: int, records: int, shapes: Any) -> Any:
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
                kernel = _compile(walk, nodes, room, shapes_of(queue))
            count = min(rows - row, int(np.searchsorted(passed, passed[done] + room)) - 1 - done)
            page, _ = kernel(queue._replace(filled=np.int32(row + count)), np.int32(row))
            own, kept = slice(row, row + count), int(page.cursor)
            counts[done : done + count] = np.asarray(page.counts)[own]
            origins[done : done + count] = np.asarray(page.origins)[own]
            records[cursor : cursor + kept] = np.asarray(page.records)[:kept]
            done, cursor = done + count, cursor + kept
    records.resize((cursor, *records.shape[1:]), refcheck=False)
    return Table.of(counts, {"value": records}), origins
