"""The work on one chunk of nucleotide genomes: making the stored tables of the process's records."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import Bool, Int

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.job import Batch, Job
from zombi_jax.engine.tally import blame, commonest
from zombi_jax.errors import OR_FLAG, LimitError, Status
from zombi_jax.genomes import log
from zombi_jax.genomes.chunk import GenomeChunkFunction, by_kind
from zombi_jax.genomes.coupled.context import GENE, MOVE, tables_of
from zombi_jax.genomes.coupled.process import MAX_GENOME_CELLS
from zombi_jax.genomes.forest import species_index_of
from zombi_jax.genomes.nucleotide import tables as names
from zombi_jax.genomes.nucleotide.ancestry import gene_history, is_removal, paired
from zombi_jax.genomes.nucleotide.cuts import FLAG_BITS, GENIC
from zombi_jax.genomes.nucleotide.events import CUT, INDEL_CUT
from zombi_jax.genomes.nucleotide.founding import Founding
from zombi_jax.genomes.nucleotide.process import NucleotideProcess
from zombi_jax.genomes.profiles import profiles_of
from zombi_jax.models.nucleotides import MAX_CHROMOSOME_BASES
from zombi_jax.trees.nodes import Nodes

_Column = Int[np.ndarray, " block"]


def _to_roots(parent: _Column, values: _Column) -> tuple[_Column, _Column]:
    """In a forest whose roots are their own parents: each entry's root, and the sum of values below that."""
    while ((above := parent[parent]) != parent).any():
        parent, values = above, values + values[parent]
    return parent, values


def _counted(blocks: Table, chosen: Bool[np.ndarray, " block"]) -> _Column:
    """For each block, the number of chosen ones that come before it in its replicate."""
    counts = offsets_of(chosen)
    return counts[:-1] - blocks.spread(counts[blocks.offsets[:-1]])


def _copies(parent: _Column, is_cut: np.ndarray, depth: _Column, event: _Column) -> _Column:
    """The entry of the first block of each block's copy. `depth` counts the events that have copied it."""
    entries = np.arange(len(parent))
    uncut, copies = _to_roots(np.where(is_cut, parent, entries), np.zeros(len(parent), np.int8))[0], entries
    copied = np.flatnonzero((depth > 0) & ~is_cut)
    copied = copied[np.argsort(depth[copied], kind="stable")]
    for own in np.split(copied, np.flatnonzero(np.diff(depth[copied])) + 1):
        keys = paired(event[own], copies[uncut[parent[own]]])
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        copies[own] = own[first[group]]
    return copies[uncut]


def _blocks_and_changes(records: Table, founders: Table, chromosomes: np.ndarray) -> tuple[Table, Table]:
    """The tables `BLOCKS` and `CHANGES`.

    Args:
        records: The process's records of blocks, with the `event` of each.
        founders: The `blocks` of each replicate's `Founding`.
        chromosomes: The number of its chromosomes.
    """
    kinds, removes = records["kind"], is_removal(records["kind"])
    made = Table.of(1 + (kinds >= CUT) - removes, {})
    blocks, record, is_upper = Table(made.offsets[records.offsets], {}), made.rows, made.places > 0
    kind, word, firsts = kinds[record], records["family"][record], blocks.spread(blocks.offsets[:-1])
    is_cut, is_copy = kind >= CUT, kind <= log.TRANSFER
    is_root, is_founder = ~is_cut & ~is_copy, kind == log.FOUNDER
    parent = np.where(is_root, np.arange(blocks.size), firsts + records["line"][record])
    length = np.where(is_cut, word, (word.view(np.uint32) >> FLAG_BITS).view(np.int32))
    length[is_upper] = records["target"][record[is_upper]]
    # One sum has the events that have copied a block, and its distance from the start of its root.
    root, sums = _to_roots(parent, paired(is_copy, word * is_upper))

    is_gene = is_root & (word & GENIC > 0)
    source = blocks.spread(chromosomes) + _counted(blocks, is_root & ~is_founder)
    start = np.zeros(blocks.size, np.int32)
    source[is_founder], start[is_founder] = founders["source"], founders["start"]
    start = start[root] + sums.astype(np.int32)
    columns = {
        "source": source[root].astype(np.int32),
        "start": start,
        "end": start + length,
        "family": np.where(is_gene, _counted(blocks, is_gene), -1)[root].astype(np.int32),
        "copy": (_copies(parent, is_cut, sums >> 32, records["event"][record]) - firsts).astype(np.int32),
        "is_break": is_root | (is_upper & (kind != INDEL_CUT)),
    }
    new = (made.offsets[:-1] - records.spread(blocks.offsets[:-1])).astype(np.int32)
    changes = {name: records[name] for name in ("time", "lineage", "target")} | {
        "kind": np.where(kinds == log.CHROMOSOME_ORIGINATION, np.int8(log.ORIGINATION), kinds),
        "block": np.where(removes, records["line"], new),
        "parent": np.where(kinds <= log.TRANSFER, records["line"], np.int32(-1)),
        "event": np.where(kinds == log.FOUNDER, np.int32(-1), records["event"]),
    }
    return Table(blocks.offsets, columns), Table(records.offsets, changes).only(kinds < CUT)


@dataclass(frozen=True)
class NucleotideChunkFunction(GenomeChunkFunction):
    """Simulates the nucleotide genomes of one chunk.

    Attributes:
        founding: The genome at time 0 of each replicate, or one for all.
    """

    founding: Founding | None = None

    coupled_process: ClassVar = NucleotideProcess
    counted: ClassVar = (names.LENGTHS,)

    def _tables(
        self, records: Table, families: np.ndarray, nodes: Nodes, trees: np.ndarray
    ) -> dict[str, Table]:
        assert self.founding is not None
        logged, rows = tables_of(records, self.config), np.arange(len(trees)) % len(self.founding.genes)
        blocks, events, is_empty = logged[log.GENES], logged[log.MOVES], records.counts == 0
        flags = records["tables"][np.flatnonzero(records["tables"] & (GENE | MOVE))]
        event = offsets_of(flags & MOVE > 0)[:-1][flags & GENE > 0] - blocks.spread(events.offsets[:-1])
        blocks = Table(blocks.offsets, blocks.columns | {"event": event.astype(np.int32)})
        chromosomes, founders = (x.take(rows).emptied(is_empty) for x in self.founding[:2])
        blocks, changes = _blocks_and_changes(blocks, founders, chromosomes.counts)
        tables = {
            names.FOUNDING: chromosomes,
            names.BLOCKS: blocks,
            names.CHANGES: changes,
            names.EVENTS: events,
        }

        species_index = species_index_of(nodes, trees)
        tables[log.GENES] = gene_history(tables, families, species_index).genes
        bases = (blocks["end"] - blocks["start"])[changes.spread(blocks.offsets[:-1]) + changes["block"]]
        gains = np.where(is_removal(changes["kind"]), -bases, bases).astype(np.int64)
        as_one = Table(changes.offsets, {"target": changes["target"], "family": np.zeros(changes.size, int)})
        lengths = profiles_of(as_one, 1 - is_empty, species_index, gains=gains)
        tables[names.LENGTHS] = Table(lengths.offsets, {"length": lengths["count"]})
        if self.config.history:
            karyotypes, orders = logged[log.KARYOTYPES], logged[log.ORDERS]
            columns = {"blocks" if name == "length" else name: x for name, x in karyotypes.columns.items()}
            tables[names.CHROMOSOMES] = Table(karyotypes.offsets, columns)
            tables[names.ORDERS] = Table(orders.offsets, {"block": orders["gene"]})
        return tables

    def _event_counts(self, tables: dict[str, Table], complete: np.ndarray) -> dict[str, np.ndarray]:
        counts = by_kind(tables[names.EVENTS], log.DELETION + 1)
        return {name: np.where(complete, counts[kind], -1) for kind, name in log.NAMES.items()}

    def _error(self, job: Job, batch: Batch, row: int) -> LimitError:
        status, fired = batch.outcomes.status[row], batch.outcomes.summary[2]
        if status not in (Status.SIZE_LIMIT, Status.EVENT_LIMIT):
            return super()._error(job, batch, row)
        counts = {log.NAMES[kind]: int(x[row]) for (kind, _), x in zip(self.config.units, fired, strict=True)}
        passed, remedy = f"max_events={self.max_events:,} steps", "raise max_events"
        if status == Status.SIZE_LIMIT:
            passed = (
                f"{MAX_CHROMOSOME_BASES:,} bases in a chromosome, or of {MAX_GENOME_CELLS:,} for the blocks "
                "of a genome times the leaves of the tree"
            )
            remedy = "lower the extents"
        cause = (
            f"{blame(counts)} Lower {' and '.join(commonest(counts))}, use" if any(counts.values()) else "Use"
        )
        return LimitError(
            f"replicate {job.ids[row]} passed the limit of {passed}. {cause} fewer genes or a smaller tree, "
            f"{remedy}, {OR_FLAG}"
        )
