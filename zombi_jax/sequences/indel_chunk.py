"""Draws the indels of a chunk from the host, for as many replicates as its budget has room for.

How large an alignment is, only its indels tell. So a chunk may end before its last replicate.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.columns.scores import summed_scores
from zombi_jax.engine.job import Cancelled, Job
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.scores import ScoreTable
from zombi_jax.errors import OR_FLAG, LimitError, Status
from zombi_jax.inputs.checks import side_by_side
from zombi_jax.sequences.buffer import STEP_BYTES, require_room
from zombi_jax.sequences.indel_history import MOST_STEPS, Clades, History, Indels
from zombi_jax.sequences.model_arrays import PartitionArrays
from zombi_jax.sequences.phylograms import Phylograms
from zombi_jax.sequences.true_alignment import TrueAlignment
from zombi_jax.trees.branch_process import Address

_COLUMN_BYTES = 64  # that the host needs to put one column in its place
_NO_RECORDS = dict.fromkeys(("node", "column", "left", "right"), np.zeros(0, np.int32))


class FirstAlignments(NamedTuple):
    """The true alignments of the first replicates of a chunk, their statuses, their steps, and any scores."""

    alignment: TrueAlignment
    status: Int[np.ndarray, " replicate"]
    steps: int
    scores: ScoreTable | None


class _Run(NamedTuple):
    """What became of the rows of the first replicates of a job. A replicate that failed has no columns."""

    columns: Int[np.ndarray, " row"]
    steps: Int[np.ndarray, " row"]
    log: Table
    status: Int[np.ndarray, " replicate"]
    scores: ScoreTable | None


def _run(
    job: Job, rows: Table, heights: Int[np.ndarray, " replicate"], plan: Plan, cancelled: Cancelled
) -> _Run:
    """Run whole replicates until the plan's budget is spent.

    Args:
        rows: Divides the rows of the job among the replicates.
        heights: The bytes that one column takes in each replicate.
    """
    (columns, records, steps), status = np.zeros((3, len(job)), np.int64), np.zeros(len(heights), np.int8)
    count, done, spent, logs = len(heights), 0, 0, [_NO_RECORDS]
    scores = np.zeros((len(job), 2, 1, len(job.params.rates))) if job.keeps_scores else None
    while done < rows.offsets[count]:
        budget = plan.budget - spent * (spent < plan.budget)
        outcomes, log, *_ = batch = plan.loop(job[done : rows.offsets[count]], budget, cancelled)
        own = slice(done, done + len(outcomes.steps))
        columns[own], records[own], steps[own] = outcomes.summary, outcomes.records, outcomes.steps
        if scores is not None:
            scores[own] = outcomes.scores
        failed, last = np.flatnonzero(outcomes.status)[::-1], rows.rows[own.stop - 1]
        status[rows.rows[own][failed]] = outcomes.status[failed]  # the first failure is written last
        # The remaining rows of a replicate that has failed need not run.
        done, spent = rows.offsets[last + 1] if status[last] else own.stop, spent + batch.cost
        logs.append(log)
        if done < rows.offsets[last + 1]:
            # Nor need those of one that is too large already. A deletion takes at most one column from it.
            own = slice(rows.offsets[last], done)
            least = 2 * columns[own] - job.params.founding[own] - records[own]
            require_room(
                float(least.max()) * heights[last] + _COLUMN_BYTES * columns[own].sum(), job.ids[done]
            )
        if spent >= plan.budget or (job.stop_at_failure and len(failed)):
            count = last + 1
    table = Table.of(
        records, logs[-1] if len(logs) == 2 else jax.tree.map(lambda *x: np.concatenate(x), *logs)
    )
    has_failed = rows.spread(status != 0)
    return _Run(
        columns * ~has_failed,
        steps,
        table.emptied(has_failed) if status.any() else table,
        status[:count],
        scores,
    )


def _error(status: int, replicate: int, max_columns: int) -> LimitError:
    what = {
        Status.SIZE_LIMIT: f"a sequence would have had over max_columns={max_columns:,} sites on its tree; "
        "raise max_columns (--max-columns), lower insertion or substitution",
        Status.EVENT_LIMIT: f"indels would change over {MOST_STEPS // 2:,} sites; lower their rates",
        Status.RATE_OVERFLOW: "the rate of indels is too large to represent; lower it",
    }
    return LimitError(f"in replicate {replicate}, {what[Status(status)]}, {OR_FLAG}")


def first_alignments(
    indels: Indels,
    partitions: Sequence[PartitionArrays],
    trees: Phylograms,
    status: Int[np.ndarray, " replicate"],
    ancestral: bool,
    flags: bool,
    address: Address,
    plan: Plan,
    cancelled: Cancelled,
) -> FirstAlignments:
    """Draw the indels of the first replicates of a chunk, of at least one.

    Args:
        status: That of each replicate so far.
        flags: Whether a replicate that meets a limit is flagged. Otherwise it raises an error.
    """
    clades, families, sites = Clades(trees.nodes, ancestral), trees.families, [x.sites for x in partitions]
    job = replace(indels.job(trees, clades, sites, status == 0, address), stop_at_failure=not flags)
    # A column takes a cell in each sequence that is kept, and a bit on every branch.
    by_tree = (
        clades.kept_by_tree * np.dtype(partitions[0].config.dtype).itemsize + trees.nodes.table.counts // 8
    )
    heights = np.diff(offsets_of(by_tree[families["tree"]])[families.offsets])
    rows = Table(families.offsets * len(sites), {})
    run = _run(job, rows, heights, plan, cancelled)

    # All the alignments of a chunk are padded to the widest.
    columns, stops = run.columns.reshape(-1, len(sites)), families.offsets[1 : len(run.status) + 1]
    widths = np.maximum.accumulate(np.pad(columns.sum(axis=1), (1, 0)))[stops].astype(float)
    sizes = heights[: len(stops)].cumsum() * widths + _COLUMN_BYTES * offsets_of(columns.sum(axis=1))[stops]
    count = max(1, int(np.count_nonzero(sizes <= plan.budget * STEP_BYTES)))
    if not flags and run.status[:count].any():
        row = int((run.status != 0).argmax())
        raise _error(run.status[row], address.ids[row], indels.max_columns)

    own, own_rows = slice(families.offsets[count]), slice(0, rows.offsets[count])
    founding = np.minimum(job.params.founding.reshape(columns.shape), columns)
    lengths = side_by_side([families.spread(np.broadcast_to(x, len(status)))[own] for x in sites], 1)
    history = History(founding[own], columns[own], run.log.take(own_rows))
    alignment = TrueAlignment(history, clades, families["tree"][own], lengths)
    size = float(alignment.counts.max(initial=0)) * heights[:count].sum()
    if count == 1:
        require_room(size * (1 if alignment.is_in_order else 2), address.ids[0])
    steps = max(int(run.steps[own_rows].sum()), int(size) // STEP_BYTES)
    scores = None if run.scores is None else summed_scores(rows, run.scores)[:count]
    return FirstAlignments(alignment, np.maximum(status[:count], run.status[:count]), steps, scores)
