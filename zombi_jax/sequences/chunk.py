"""The work on one chunk of sequences: making its phylograms, checking limits, and drawing the sites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from zombi_jax.columns.ragged import offsets_of
from zombi_jax.engine.closed_job import ClosedJob
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.errors import LimitError, Status
from zombi_jax.fixed_tree.simulator import ChunkOutput
from zombi_jax.sequences.blocks import block_jobs, traced_tips
from zombi_jax.sequences.buffer import AlignmentBuffer
from zombi_jax.sequences.draws import MAX_DEPTH
from zombi_jax.sequences.model_arrays import PartitionArrays
from zombi_jax.sequences.phylograms import Clock, Phylograms
from zombi_jax.sequences.process import Evolving, RateClasses
from zombi_jax.sequences.regimes import Regimes
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.nodes import is_sample
from zombi_jax.trees.rate_map import MapInputs


def _classes_job(job: ClosedJob) -> ClosedJob | None:
    """The job that gives the rate classes of the same blocks, if their sites have any."""
    form = cast(Evolving, job.form)
    classes = replace(job, form=RateClasses(form.config, form.width), stop=job.first, kept=0 * job.kept)
    return classes if form.config.class_bits else None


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
    """

    clock: Clock
    partitions: Sequence[PartitionArrays]
    width: int
    ancestral: bool
    flags: bool
    regimes: Regimes
    order: Int[np.ndarray, " site"] | None

    @np.errstate(over="ignore", invalid="ignore")
    def _limits(self, trees: Phylograms, map_inputs: MapInputs) -> tuple[np.ndarray, int]:
        """The status of each replicate, and how many leaps (see `draws`) the longest branch needs."""
        lengths, rows = trees.lengths, np.flatnonzero(trees.lengths.counts)
        longest = np.zeros(len(lengths.counts))
        longest[rows] = np.maximum.reduceat(lengths["length"], lengths.offsets[rows])
        longest *= reduce(np.maximum, [each.speeds.max(axis=1) for each in self.partitions] or [1])
        status = np.maximum(trees.status, map_inputs.trees.columns["status"][map_inputs.tree_rows])
        overflows = ~(longest < 2.0**MAX_DEPTH) & (status == 0)
        if overflows.any() and not self.flags:
            raise LimitError(
                f"in replicate {map_inputs.address.ids[int(overflows.argmax())]}, substitution is so high "
                f"that a site would have over {2.0**MAX_DEPTH:.0e} substitutions on one branch"
            )
        status[overflows] = Status.RATE_OVERFLOW
        return status, int(2 * longest[status == 0].max(initial=0)).bit_length()

    def __call__(self, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled) -> ChunkOutput:
        trees = self.regimes.marked(self.clock.phylograms(map_inputs, plan, cancelled), map_inputs)
        status, leaps = self._limits(trees, map_inputs)
        by_tree = np.diff(offsets_of(is_sample(trees.nodes.fate))[trees.nodes.offsets])
        tips = by_tree[trees.families["tree"]]
        sites, tables = (
            sum((each.sites for each in self.partitions), np.zeros(len(status), int)),
            trees.tables,
        )
        if self.width:
            buffer = AlignmentBuffer(trees, tips, self.ancestral, self.width, self.partitions[0].config.dtype)
            if (sites < self.width).any():
                buffer.cells[:] = -1
            given = self.partitions, status == 0, leaps, map_inputs.address, self.ancestral
            for blocks in block_jobs(trees, by_tree, *given, plan.devices.is_gpu):
                plan.closed_loop(blocks.job, partial(buffer.keep, blocks), cancelled)
                if self.ancestral and (job := _classes_job(blocks.job)):
                    plan.closed_loop(job, partial(buffer.keep_classes, blocks), cancelled)
            if self.order is not None:
                buffer.reorder(self.order)
            tables = tables | buffer.tables()
        if status.any():
            tables = {name: table.emptied(status != 0) for name, table in tables.items()}
        sequences = np.diff(offsets_of(tips)[trees.families.offsets])
        counts = {"families": trees.families.counts, "sequences": sequences, "sites": sites}
        return ChunkOutput(
            {name: np.where(status, -1, x) for name, x in counts.items()} | {"status": status}, tables
        )


def draw_tips(
    trees: Phylograms,
    partitions: Sequence[PartitionArrays],
    sites: Sequence[int],
    address: Address,
    status: Array,
    depth: int,
    max_tips: int,
) -> tuple[Int[Array, "tip site"], Array]:
    """Simulate the sequences of one replicate inside a caller's program, with the draws of the ordinary call.

    Args:
        trees: A padded forest, in which tree `f` is that of family `f`. Its `lengths` go with its nodes.
        sites: The length of each partition.
        status: The replicate's status so far.
        depth, max_tips: The capacities. The fastest site may expect `2**depth` substitutions on a branch.

    Returns:
        The states at the extant tips, by family and id, padded with -1, and the status.
    """
    lengths, tips = trees.nodes.table.masked(trees.lengths["length"], 0), is_sample(trees.nodes.fate).sum()
    longest = lengths.max() * jnp.max(jnp.stack([each.speeds.max() for each in partitions]))
    limit = jnp.where((longest >= 2.0**depth) | (tips > max_tips), int(Status.SIZE_LIMIT), 0)
    limit = jnp.where(jnp.isfinite(longest), limit, int(Status.RATE_OVERFLOW))
    status = jnp.where(status == 0, limit, status).astype(jnp.int8)
    states = traced_tips(trees, partitions, sites, depth + 1, address, max_tips, status == 0)
    return jnp.where((jnp.arange(max_tips) < tips * (status == 0))[:, None], states, -1), status
