"""Runs a closed form along the branch segments of trees, and keeps its record at every node."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PyTree

from zombi_jax.columns.ragged import Table, gather_index, offsets_of
from zombi_jax.engine.closed_form import ClosedForm, Segments, Walk, run_embedded
from zombi_jax.engine.closed_job import ClosedJob, Rows
from zombi_jax.engine.job import Cancelled, id_array, padded_table
from zombi_jax.engine.lane import stacked
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, open_streams
from zombi_jax.inputs.traced import in_jax, namespace
from zombi_jax.trees.branch_process import Address


def stream_at(address: Address) -> Stream:
    """The random stream of the one replicate at an address, which may be traced."""
    words = (jnp.asarray(x, jnp.uint64) for x in (address.seed, address.level, id_array(address.ids)))
    return Stream(*open_streams(*words)[:, 0])


def run_closed_form(
    form: ClosedForm,
    segments: Table,
    rows: Int[np.ndarray, " replicate"],
    data: PyTree,
    numbers: PyTree,
    address: Address,
    plan: Plan,
    cancelled: Cancelled,
    nodes: int | None = None,
) -> tuple[Table, np.ndarray]:
    """Run a closed form along branch segments.

    If the table or the address is JAX's, there is one replicate, which runs inside the caller's program.

    Args:
        segments: The table of segments, as a rate map has it.
        rows: The row of that table for each replicate.
        data: A pytree of arrays with an entry for each segment.
        numbers: A pytree of arrays with a row for each replicate, or one for all.
        nodes: The length to which JAX pads the records. By default it is that of the segments.

    Returns:
        A table with each replicate's records by node, as the column `value`, and each one's value at time 0.
    """
    table, xp = Segments(segments["source"], segments["node"], data), segments.xp
    # The last segment of a tree ends the branch to its last node.
    last = segments["node"][segments.offsets[1:] - 1] if segments.size else 0
    counts = xp.where(segments.counts > 0, last + 1, 0)
    if in_jax(segments.offsets, address.seed, address.ids):
        own, size = jax.tree.map(lambda leaf: leaf[0], numbers), nodes or segments.size
        walk = Walk(table, np.int32(0), segments.offsets[1], own, stream_at(address))
        records, origin = run_embedded(form, size, 0, walk)
        return Table.of(namespace(records).asarray(counts), {"value": cast(np.ndarray, records)}), cast(
            np.ndarray, origin[None]
        )

    offsets, counts = offsets_of(counts[rows]), counts[rows]
    records, origins = stacked(form.kept, offsets[-1], np.empty), stacked(form.blank(), len(rows))

    def keep(done: Rows, own: np.ndarray, first: np.ndarray) -> None:
        if isinstance(done, slice):
            records[offsets[done.start] : offsets[done.stop]] = own
        else:
            records[gather_index(offsets, done)] = own
        origins[done] = first

    ranges, table = (segments.offsets[rows], segments.offsets[rows + 1]), jax.tree.map(padded_table, table)
    job = ClosedJob(form, table, *ranges, numbers, *address[:2], id_array(address.ids), counts, 0 * counts)
    plan.closed_loop(job, keep, cancelled)
    return Table(offsets, {"value": records}), origins
