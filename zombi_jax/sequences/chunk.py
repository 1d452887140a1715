"""The work on one chunk of sequences: making its phylograms, checking limits, and drawing the sites."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from zombi_jax.columns.ragged import offsets_of
from zombi_jax.engine.job import Cancelled, check_cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.errors import LimitError, Status
from zombi_jax.fixed_tree.simulator import ChunkOutput
from zombi_jax.sequences.blocks import block_tables_of
from zombi_jax.sequences.buffer import AlignmentBuffer
from zombi_jax.sequences.draws import MAX_DEPTH
from zombi_jax.sequences.partitions import PartitionArrays
from zombi_jax.sequences.phylograms import Clock, Phylograms
from zombi_jax.sequences.process import run_fused, run_lockstep
from zombi_jax.trees.nodes import EXTANT
from zombi_jax.trees.rate_map import MapInputs


@dataclass(frozen=True)
class SequenceChunkFunction:
    """Simulates the sequences of one chunk when it is called, perhaps in another process.

    Attributes:
        clock: What turns the trees into phylograms.
        partitions: The parameters of each partition, for the replicates of the chunk.
        width: The number of sites in the longest alignment of the whole run.
        ancestral: Whether the sequences of all nodes are kept.
        flags: Whether a replicate whose rate overflows is flagged. Otherwise it raises an error.
    """

    clock: Clock
    partitions: Sequence[PartitionArrays]
    width: int
    ancestral: bool
    flags: bool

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
        return status, int(longest[status == 0].max(initial=0)).bit_length()

    def __call__(self, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled) -> ChunkOutput:
        trees = self.clock.phylograms(map_inputs, plan, cancelled)
        status, depth = self._limits(trees, map_inputs)
        tips = np.diff(offsets_of(trees.nodes.fate == EXTANT)[trees.nodes.offsets])[trees.families["tree"]]
        sites, tables = (
            sum((each.sites for each in self.partitions), np.zeros(len(status), int)),
            trees.tables,
        )
        if self.width:
            buffer = AlignmentBuffer(trees, tips, self.ancestral, self.width, self.partitions[0].config.dtype)
            if (sites < self.width).any():
                buffer.cells[:] = -1
            run_loop = partial(run_lockstep, plan.devices) if plan.is_lockstep else run_fused
            for config, blocks in block_tables_of(
                trees, self.partitions, status == 0, depth, map_inputs.address, buffer
            ):
                for rows in run_loop(config, blocks):
                    check_cancelled(cancelled)
                    buffer.paste(rows)
                    del rows  # the kernel cannot reuse its buffer while a view of it is alive
            tables = tables | buffer.tables()
        if status.any():
            tables = {name: table.emptied(status != 0) for name, table in tables.items()}
        sequences = np.diff(offsets_of(tips)[trees.families.offsets])
        counts = {"families": trees.families.counts, "sequences": sequences, "sites": sites}
        return ChunkOutput(
            {name: np.where(status, -1, x) for name, x in counts.items()} | {"status": status}, tables
        )
