"""The work on one chunk of whole genomes: the phylograms of their stretches, and the letters on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from jaxtyping import Float, Int, UInt8

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.closed_job import Rows
from zombi_jax.engine.job import Cancelled, id_array, padded_table
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import as_uniform, host_keys, word_at
from zombi_jax.fixed_tree.simulator import ChunkOutput
from zombi_jax.genomes.forest import GeneForest, species_index_of
from zombi_jax.genomes.nucleotide import tables as of_genomes
from zombi_jax.genomes.nucleotide.ancestry import Ancestry
from zombi_jax.genomes.nucleotide.stretches import Stretches, copies_of
from zombi_jax.io.parquet import PACKED
from zombi_jax.rates.factors import Spreads
from zombi_jax.sequences.blocks import BlockJob, block_jobs, record_slots
from zombi_jax.sequences.buffer import paste, require_room
from zombi_jax.sequences.chunk import limits_of
from zombi_jax.sequences.dna.letters import LETTERS, NODES, PAGE, STRETCHES, Matrices, packed
from zombi_jax.sequences.draws import BLOCK
from zombi_jax.sequences.edited_blocks import with_edits
from zombi_jax.sequences.edits import Edits, letter_origins
from zombi_jax.sequences.model_arrays import PartitionArrays
from zombi_jax.sequences.phylograms import CLOCK, Clock, Phylograms
from zombi_jax.sequences.regimes import REGIME, Regimes
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.nodes import is_sample, nodes_of
from zombi_jax.trees.random_factors import draw_family_factors
from zombi_jax.trees.rate_map import MapInputs

# The tables of the genomes that the result keeps a copy of.
_KEPT = (
    *(of_genomes.BLOCKS, of_genomes.CHANGES, of_genomes.CHROMOSOMES, of_genomes.ORDERS),
    *(of_genomes.FOUNDING, of_genomes.LENGTHS),
)
_ALLOWED = np.arange(16)[:, None] >> np.arange(4) & 1  # by code of `io.gff.IUPAC`, and by base
_UNCLEAR = 2**62  # added to the position of an ambiguous letter, to address its random word
_PACKED_AT_A_TIME = 2**19  # sites, so that the work stays in the cache


def _founding_states(
    codes: UInt8[np.ndarray, " base"],
    partition: Int[np.ndarray, " base"],
    frequencies: Float[np.ndarray, "partition state"],
    key: np.ndarray,
) -> Int[np.ndarray, " base"]:
    """The states of some letters. An ambiguous one is drawn from the frequencies of the bases it allows."""
    states, unclear = _ALLOWED.argmax(axis=1).astype(np.int8)[codes], np.flatnonzero(codes & codes - 1)
    sums = (_ALLOWED[1:] * frequencies[:, None].clip(1e-300)).cumsum(axis=2)
    edges, shares = sums / sums[..., -1:], as_uniform(word_at(key, _UNCLEAR + unclear))
    states[unclear] = sum(edges[partition[unclear], codes[unclear] - 1, x] <= shares for x in range(3))
    return states


class _Buffer:
    """The table `LETTERS` of a chunk, while the sites of its `matrices` are drawn."""

    def __init__(self, matrices: Matrices, forest: GeneForest) -> None:
        self._matrices, self.cells = matrices, np.zeros((1, PAGE * matrices.pages[-1]), np.uint8)
        self._rows = Table(forest.offsets, {"row": np.empty(len(forest.fate), np.int32)})
        self._rows["row"][forest.table.spread(forest.offsets[:-1]) + record_slots(forest)] = forest.id + 1

    def _paste(self, places: np.ndarray, sites: np.ndarray, states: np.ndarray) -> None:
        step = _PACKED_AT_A_TIME // states.shape[1]
        for first in range(0, len(places), step):
            own = slice(first, first + step)
            cells = packed(states[own, : sites[own].max()])
            paste(self.cells, np.zeros(1, int), places[own], sites[own] // 4, cells)

    def keep(self, blocks: BlockJob, walks: Rows, records: np.ndarray, founders: np.ndarray) -> None:
        """Copy the sequences that a loop has drawn for some blocks to their places."""
        stretches, starts, sites = (x[walks] for x in blocks[1:])
        places, rows = self._matrices.starts[stretches] + starts // 4, self._rows.take(stretches)
        self._paste(places, sites, founders)
        row_bytes = rows.spread(self._matrices.row_bytes[stretches])
        self._paste(rows.spread(places) + rows["row"] * row_bytes, rows.spread(sites), records)


@dataclass(frozen=True)
class DnaChunkFunction:
    """Simulates the DNA of one chunk when it is called, perhaps in another process.

    Attributes:
        clock, flags, regimes: As in `SequenceChunkFunction`. The clock has no factors of families.
        by_family: The spreads of the `ByFamily` factors, which only genes have.
        genes_apart: Whether each gene is a stretch of its own, as those factors need.
        partitions: The parameters of genes and of spacers.
        letters: The `Annotation.letters` of the chromosomes at time 0, if they are given.
    """

    clock: Clock
    by_family: Spreads
    genes_apart: bool
    partitions: Sequence[PartitionArrays]
    flags: bool
    regimes: Regimes
    letters: UInt8[np.ndarray, " base"] | None

    def _frequencies(self, row: int, regime: int) -> Float[np.ndarray, "partition state"]:
        """The frequencies of the bases in the founding genes and spacers of a replicate."""
        own = [
            (x.shares[row % len(x.shares)], x.frequencies[row % len(x.frequencies)]) for x in self.partitions
        ]
        return np.array([shares @ each[regime % len(each)] for shares, each in own])

    def _origins(
        self, roots: Table, is_given: np.ndarray, columns: np.ndarray, trees: Phylograms, address: Address
    ) -> Int[np.ndarray, "1 site"]:
        """The `Edits.origins` of the root blocks whose letters are given, which begin at these columns."""
        assert self.letters is not None
        given = Table(roots.offsets, roots.columns | {"column": columns}).only(is_given)
        # The last place of a block is no site, but it is read too.
        size = int((given["column"] + given["end"] - given["start"]).max(initial=0)) + 2 * BLOCK
        origins, keys = np.zeros(size, np.int8), host_keys(*address[:2], id_array(address.ids))
        for row in np.flatnonzero(given.counts).tolist():
            own = given.take(slice(row, row + 1))
            bases, regimes = Table.of(own["end"] - own["start"], {}), trees.lengths.columns.get(REGIME)
            frequencies = self._frequencies(
                row, 0 if regimes is None else regimes[trees.lengths.offsets[row]]
            )
            partition = bases.spread((own["family"] < 0).astype(np.int8))
            states = _founding_states(self.letters, partition, frequencies, keys[row : row + 1])
            origins[bases.spread(own["column"]) + bases.places] = states
        return padded_table(letter_origins(origins))

    def _jobs(
        self,
        genomes: Part,
        roots: Table,
        stretches: Stretches,
        matrices: Matrices,
        trees: Phylograms,
        leaps: int,
        address: Address,
        is_gpu: bool,
    ) -> Iterator[BlockJob]:
        """The jobs that draw all matrices. A block's `starts` is its first site in a row."""
        tips, slots = np.diff(offsets_of(is_sample(trees.nodes.fate))[trees.nodes.offsets]), matrices.slots
        is_wanted = genomes.columns["status"] == 0
        slots = slots._replace(sites=slots.sites * trees.families.spread(is_wanted)[:, None])
        is_given, rows = np.zeros(roots.size, bool), offsets_of(4 * matrices.row_bytes)
        if self.letters is not None:
            is_given = roots["source"] < roots.spread(genomes.tables[of_genomes.FOUNDING].counts)
            origins = self._origins(
                roots, is_given, rows[stretches.of_block] + matrices.column, trees, address
            )
        for blocks in block_jobs(
            trees, tips, self.partitions, is_wanted, leaps, address, True, is_gpu, slots
        ):
            starts = blocks.starts + blocks.job.numbers.partition * slots.sites[blocks.families, 0]
            order, has_root = np.argsort(blocks.sizes, kind="stable"), is_given[stretches.firsts]
            for given in False, True:
                if len(own := order[has_root[blocks.families[order]] == given]):
                    some = BlockJob(blocks.job[own], blocks.families[own], starts[own], blocks.sizes[own])
                    edits = Edits(origins, None, rows[some.families] + some.starts) if given else None
                    yield some if edits is None else with_edits(some, edits)

    def __call__(self, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled) -> ChunkOutput:
        assert map_inputs.parent_run is not None
        genomes, address = map_inputs.parent_run[0].take(map_inputs.parent_run[1]), map_inputs.address
        ancestry = Ancestry(genomes, species_index_of(nodes_of(map_inputs.trees), map_inputs.tree_rows))
        roots, stretches = ancestry.root_blocks, Stretches(ancestry, self.genes_apart)
        on_stretches = replace(map_inputs, parent_run=(stretches.as_families, np.arange(len(genomes))))
        trees = self.regimes.marked(self.clock.phylograms(on_stretches, plan, cancelled), map_inputs)
        forest = cast(GeneForest, trees.nodes)
        if self.by_family.vary:
            counts, family = genomes.columns["families"].clip(0), roots["family"][stretches.firsts]
            factors = np.append(draw_family_factors(counts, self.by_family, address, plan, cancelled), 1)
            own = np.where(family < 0, -1, trees.families.spread(offsets_of(counts)[:-1]) + family)
            factors = forest.table.spread(factors[own])
            with np.errstate(over="ignore", invalid="ignore"):  # which `limits_of` reports
                trees.lengths.columns["length"] *= factors
                trees = trees._replace(course=trees.course and trees.course.scaled(factors))
        status, leaps = limits_of(trees, self.partitions, self.flags, map_inputs)

        copies = copies_of(forest)
        matrices = Matrices(roots, stretches, copies.counts)
        if self.clock.proposals is not None:
            work = trees.lengths["length"] * forest.table.spread(matrices.slots.sites.sum(axis=1))
            limit = self.clock.proposals.status(Table(trees.lengths.offsets, {"length": work}), address.ids)
            status, leaps = np.where(status, status, limit), 0
        require_room(PAGE * matrices.pages[-1], address.ids[int(np.diff(matrices.pages).argmax())])
        buffer, is_gpu = _Buffer(matrices, forest), plan.devices.is_gpu
        genomes = Part(genomes.columns | {"status": status}, genomes.tables)
        for blocks in self._jobs(genomes, roots, stretches, matrices, trees, leaps, address, is_gpu):
            drawn = blocks.with_counts(trees, self.partitions, address, plan, cancelled)
            plan.closed_loop(drawn.job, partial(buffer.keep, blocks), cancelled)

        tables = {name: genomes.tables[name] for name in _KEPT} | {
            CLOCK: trees.tables[CLOCK],
            STRETCHES: Table(trees.families.offsets, {"nodes": copies.counts}),
            NODES: Table(copies.offsets[trees.families.offsets], copies.columns),
            LETTERS: Table(matrices.pages, {PACKED: buffer.cells.view(np.int8).reshape(-1, PAGE)}),
        }
        if status.any():
            tables = {name: table.emptied(status != 0) for name, table in tables.items()}
        lengths = tables[of_genomes.LENGTHS]
        columns = {
            "families": genomes.columns["families"],
            "root_blocks": roots.counts,
            "bases": np.diff(offsets_of(lengths["length"])[lengths.offsets]),
        }
        return ChunkOutput(
            {k: np.where(status, -1, x) for k, x in columns.items()} | {"status": status}, tables
        )
