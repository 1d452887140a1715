"""The work on one chunk of sequences: making its phylograms, checking limits, and drawing the sites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import cast

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.operations import maxima_by
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.columns.scores import score_columns
from zombi_jax.engine.closed_job import ClosedJob
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.errors import LimitError, Status
from zombi_jax.fixed_tree.simulator import ChunkOutput
from zombi_jax.sequences.blocks import block_jobs
from zombi_jax.sequences.buffer import AlignmentBuffer
from zombi_jax.sequences.draws import MAX_DEPTH
from zombi_jax.sequences.edited_blocks import IndelBlocks, with_root
from zombi_jax.sequences.given import Gaps
from zombi_jax.sequences.indel_chunk import first_alignments
from zombi_jax.sequences.indel_history import Indels
from zombi_jax.sequences.model_arrays import PartitionArrays
from zombi_jax.sequences.phylograms import INDELS, PARTITIONS, Clock, Phylograms
from zombi_jax.sequences.process import Evolving, RateClasses
from zombi_jax.sequences.regimes import Regimes
from zombi_jax.sequences.true_alignment import TrueAlignment
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.nodes import is_sample
from zombi_jax.trees.rate_map import MapInputs


def _classes_job(job: ClosedJob) -> ClosedJob | None:
    """The job that gives the rate classes of the same blocks, if their sites have any."""
    form = cast(Evolving, job.form)
    classes = replace(job, form=RateClasses(form.config, form.width), stop=job.first, kept=0 * job.kept)
    return classes if form.config.class_bits else None


@np.errstate(over="ignore", invalid="ignore")
def limits_of(
    trees: Phylograms, partitions: Sequence[PartitionArrays], flags: bool, map_inputs: MapInputs
) -> tuple[np.ndarray, int]:
    """The status of each replicate, and how many leaps (see `draws`) the longest branch needs."""
    lengths, rows = trees.lengths, np.flatnonzero(trees.lengths.counts)
    longest = np.zeros(len(lengths.counts))
    longest[rows] = np.maximum.reduceat(lengths["length"], lengths.offsets[rows])
    longest *= reduce(np.maximum, [each.speeds.max(axis=1) for each in partitions] or [1])
    status = np.maximum(trees.status, map_inputs.trees.columns["status"][map_inputs.tree_rows])
    overflows = ~(longest < 2.0**MAX_DEPTH) & (status == 0)
    if overflows.any() and not flags:
        raise LimitError(
            f"in replicate {map_inputs.address.ids[int(overflows.argmax())]}, substitution is so high "
            f"that a site would have over {2.0**MAX_DEPTH:.0e} substitutions on one branch"
        )
    status[overflows] = Status.RATE_OVERFLOW
    return status, int(2 * longest[status == 0].max(initial=0)).bit_length()


@dataclass(frozen=True)
class SequenceChunkFunction:
    """Simulates the sequences of one chunk when it is called, perhaps in another process.

    Attributes:
        clock: What turns the trees into phylograms.
        partitions: The parameters of each partition, for the replicates of the chunk.
        width: The number of sites in the longest alignment of the whole run.
        ancestral: Whether the sequences of all nodes are kept.
        flags: Whether a replicate whose rate overflows is flagged. Otherwise it raises an error.
        regimes: What tells the matrices of each branch.
        order: The `column_order` of the partitions.
        root: The states of the founding sequence, for all partitions in turn, if it is given.
        gaps, indels: The pattern of gaps, and the parameters of indels, if the model has them.
    """

    clock: Clock
    partitions: Sequence[PartitionArrays]
    width: int
    ancestral: bool
    flags: bool
    regimes: Regimes
    order: Int[np.ndarray, " site"] | None
    root: Int[np.ndarray, " site"] | None
    gaps: Gaps | None
    indels: Indels | None

    def _drawn(
        self,
        trees: Phylograms,
        tips: Int[np.ndarray, " tree"],
        status: np.ndarray,
        leaps: int,
        alignment: TrueAlignment | None,
        address: Address,
        plan: Plan,
        cancelled: Cancelled,
    ) -> AlignmentBuffer:
        """Draw the sequences of the replicates that have a `status`, which may be the first of the chunk."""
        partitions = [each._replace(sites=each.sites[: len(status)]) for each in self.partitions]
        dtype, is_gpu = partitions[0].config.dtype, plan.devices.is_gpu
        edited = None if alignment is None else IndelBlocks.of(alignment, self.root, is_gpu)
        width, slots = (edited.width, edited.alignment.block_slots) if edited else (self.width, None)
        buffer = AlignmentBuffer(trees, tips[trees.families["tree"]], self.ancestral, width, dtype)
        if edited or np.any(sum(each.sites for each in partitions) < width):
            buffer.cells[:] = -1
        given = partitions, status == 0, 0 if trees.course else leaps, address, self.ancestral, is_gpu, slots
        for blocks in block_jobs(trees, tips, *given):
            own = edited(blocks) if edited else blocks if self.root is None else with_root(self.root, blocks)
            drawn = own.with_counts(trees, partitions, address, plan, cancelled)
            plan.closed_loop(drawn.job, partial(buffer.keep, own), cancelled)
            if self.ancestral and (job := _classes_job(own.job)):
                plan.closed_loop(job, partial(buffer.keep_classes, own), cancelled)
        if self.order is not None:
            buffer.reorder(self.order)
        if alignment is not None and not alignment.is_in_order:
            buffer.gather(alignment.sources())
        return buffer

    def __call__(self, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled) -> ChunkOutput:
        patterns = self.gaps and self.gaps.rows_by_node(map_inputs.trees)
        trees = self.regimes.marked(self.clock.phylograms(map_inputs, plan, cancelled), map_inputs)
        (status, leaps), address = (
            limits_of(trees, self.partitions, self.flags, map_inputs),
            map_inputs.address,
        )
        sites = sum((each.sites for each in self.partitions), np.zeros(len(status), int))
        tables, alignment, steps, scores = trees.tables, None, 0, None
        if self.indels:
            given = self.partitions, trees, status, self.ancestral, self.flags, address
            alignment, status, steps, scores = first_alignments(self.indels, *given, plan, cancelled)
            first = slice(0, len(status))
            trees = trees._replace(families=trees.families.take(first), lengths=trees.lengths.take(first))
            tables = {name: table.take(first) for name, table in tables.items()}
            tables[INDELS] = Table(trees.families.offsets, alignment.totals())
            if len(self.partitions) > 1:
                own = {"sites": alignment.partition_counts.ravel().astype(np.int32)}
                tables[PARTITIONS] = Table(trees.families.offsets * len(self.partitions), own)
            sites = maxima_by(trees.families.rows, len(status), alignment.counts.astype(int), 0)
        tips = np.diff(offsets_of(is_sample(trees.nodes.fate))[trees.nodes.offsets])
        if self.width:
            buffer = self._drawn(trees, tips, status, leaps, alignment, address, plan, cancelled)
            tables = tables | buffer.tables()
        if self.gaps and patterns:
            self.gaps.copy_to(tables, patterns, map_inputs.tree_rows)
        if status.any():
            tables = {name: table.emptied(status != 0) for name, table in tables.items()}
        sequences = np.diff(offsets_of(tips[trees.families["tree"]])[trees.families.offsets])
        counts = {"families": trees.families.counts, "sequences": sequences, "sites": sites}
        columns = {name: np.where(status, -1, x) for name, x in counts.items()} | {"status": status}
        return ChunkOutput(columns | score_columns(scores, status), tables, steps)
