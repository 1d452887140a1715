"""The trees of genes and of root blocks, and each genome as pieces of root blocks.

Cutting the sources at every breakpoint but those of indels gives the *root blocks*. A gene is one of them.
Each has one tree, as a gene family does, and its history has the form of the table `log.GENES`. A copy of a
root block may lack some bases, and may lie in several pieces. It is lost when its last base goes.
"""

from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, gather_index, offsets_of
from zombi_jax.genomes import log
from zombi_jax.genomes.forest import GeneForest, SpeciesIndex
from zombi_jax.genomes.nucleotide.tables import BLOCKS, CHANGES, CHROMOSOMES, EVENTS, ORDERS

_Keys = Int[np.ndarray, " entry"]


def paired(first: _Keys, second: _Keys) -> _Keys:
    """Keys that order entries by two numbers, of which the second is from 0 to 2**32."""
    return first.astype(np.int64) << 32 | second


def is_removal(kinds: Int[np.ndarray, " record"]) -> Bool[np.ndarray, " record"]:
    """Which records of `CHANGES` take a block out of a genome."""
    return (kinds == log.LOSS) | (kinds == log.DELETION)


def _removed_so_far(lines: _Keys, nodes: _Keys, bases: _Keys, species_index: SpeciesIndex) -> _Keys:
    """For each removal in order of time: the bases that its gene lineage has lost on the way to it."""
    marks = np.append(species_index.lasts[nodes] + 1, species_index.ranks[nodes])
    order = np.argsort(paired(np.tile(lines, 2), marks), kind="stable")
    sums = np.empty(len(order), np.int64)
    sums[order] = np.append(-bases, bases)[order].cumsum()
    return sums[len(lines) :]


class History:
    """The history of some intervals of the sources, each of which is treated as a gene family.

    Args:
        changes: Records of `CHANGES` that each lie within one interval. They have its id as `family`, their
            number of `bases`, and the `copy` and `parent_copy` of their two blocks.
        counts: The number of intervals in each replicate.
        species_index: The species trees of the replicates.

    Attributes:
        genes: The history as a table `log.GENES`.
    """

    def __init__(
        self, changes: Table, counts: Int[np.ndarray, " replicate"], species_index: SpeciesIndex
    ) -> None:
        self._firsts, kind, rows = offsets_of(counts), changes["kind"], changes.rows
        families, removes = self._firsts[rows] + changes["family"], is_removal(kind)
        keys, gains, removals = paired(families, changes["copy"]), *map(np.flatnonzero, (~removes, removes))
        self._keys, first, line_of_gain = np.unique(keys[gains], return_index=True, return_inverse=True)
        kept = np.zeros(changes.size, bool)
        kept[gains[first]] = True
        begun = offsets_of(kept)
        self._lines = begun[gains[first]] - begun[changes.offsets[rows[gains[first]]]]

        lines = np.searchsorted(self._keys, keys[removals])
        nodes = species_index.entries(changes, "target")[removals]
        removed = _removed_so_far(lines, nodes, changes["bases"][removals], species_index)
        kept[removals] = removed == np.bincount(line_of_gain, changes["bases"][gains])[lines]
        genes = changes.only(kept)
        kind = genes["kind"]
        copy = np.where(kind <= log.TRANSFER, genes["parent_copy"], genes["copy"])
        kind = np.where(
            kind == log.DELETION, log.LOSS, np.where(kind == log.INSERTION, log.ORIGINATION, kind)
        )
        columns = {name: genes[name] for name in ("lineage", "target", "time")} | {
            "line": self.lines(genes.rows, genes["family"], copy),
            "family": genes["family"].astype(np.int32),
            "kind": kind.astype(np.int8),
        }
        self.genes = Table(genes.offsets, columns)

    def lines(self, rows: _Keys, families: _Keys, copies: _Keys) -> _Keys:
        """The ids in `genes` of some gene lineages, given the replicate, the interval and the `copy`."""
        found = np.searchsorted(self._keys, paired(self._firsts[rows] + families, copies))
        return self._lines[found].astype(np.int32)


def _with_copies(changes: Table, blocks: Table) -> tuple[Table, Int[np.ndarray, " record"]]:
    """The records of `CHANGES` with their `copy` and `parent_copy`, and the entry of each one's block."""
    firsts = changes.spread(blocks.offsets[:-1])
    own = firsts + changes["block"]
    copies = {"copy": blocks["copy"][own], "parent_copy": blocks["copy"][firsts + changes["parent"]]}
    return Table(changes.offsets, changes.columns | copies), own


def gene_history(
    tables: dict[str, Table], families: Int[np.ndarray, " replicate"], species_index: SpeciesIndex
) -> History:
    """The history of the genes in the tables of some replicates, which have so many `families`."""
    blocks, changes = tables[BLOCKS], tables[CHANGES]
    changes = changes.only(blocks["family"][changes.spread(blocks.offsets[:-1]) + changes["block"]] >= 0)
    changes, own = _with_copies(changes, blocks)
    columns = {"family": blocks["family"][own], "bases": blocks["end"][own] - blocks["start"][own]}
    return History(Table(changes.offsets, changes.columns | columns), families, species_index)


def final_copies(forest: GeneForest, rows: _Keys, nodes: _Keys, lines: _Keys) -> Int[np.ndarray, " entry"]:
    """The entries in a forest of the copies that some gene lineages have at the ends of species branches.

    Args:
        forest: The trees of genes or of root blocks.
        rows, nodes, lines: For each copy that is wanted: its replicate's row, the id of its species branch,
            and the id of its gene lineage.
    """
    width = 1 + int(forest.lineage.max(initial=0))
    is_asked = np.zeros(width, bool)
    is_asked[nodes] = True
    finals = np.flatnonzero(forest.is_final & is_asked[forest.lineage])
    keys = paired(forest.row[finals] * width + forest.lineage[finals], forest.line[finals])
    order = np.argsort(keys)
    return finals[order[np.searchsorted(keys[order], paired(rows * width + nodes, lines))]]


def blocks_in(part: Part, chromosomes: Int[np.ndarray, " chosen"]) -> Table:
    """The blocks of some entries of `CHROMOSOMES`, with a row for each of those, in physical order.

    The columns are `entry`, the index of the block in `BLOCKS`, and `strand`, which is -1 if it is reversed.
    """
    every, words = part.tables[CHROMOSOMES], part.tables[ORDERS]["block"]
    edges, of_words = offsets_of(every["blocks"]), offsets_of(np.maximum(-words, 1))
    starts, stops = edges[chromosomes], edges[chromosomes + 1]
    lowest = np.searchsorted(of_words, starts, side="right") - 1
    runs = Table.of(np.searchsorted(of_words, stops) - lowest, {})
    index = runs.spread(lowest) + runs.places
    first = np.maximum(of_words[index], runs.spread(starts))
    blocks = Table.of(np.minimum(of_words[index + 1], runs.spread(stops)) - first, {})

    named = index - (words[index] < 0)  # the entry that names the first block of each run
    strand = (1 - 2 * (words[named] & 1)).astype(np.int8)
    entry = runs.spread(part.tables[BLOCKS].offsets[every.rows[chromosomes]]) + (words[named] >> 1)
    entry, strand = blocks.spread(entry + strand * (first - of_words[named])), blocks.spread(strand)
    return Table(blocks.offsets[runs.offsets], {"entry": entry + strand * blocks.places, "strand": strand})


def as_ordered(part: Part) -> Part:
    """The events of chromosomes and their arcs in some replicates, in the tables of ordered genomes."""
    events = part.tables[EVENTS]
    moves = events.only(events["kind"] < log.INSERTION)
    return Part(part.columns, {log.MOVES: moves, log.KARYOTYPES: part.tables[CHROMOSOMES]})


class Ancestry:
    """The root blocks of the replicates in a part of nucleotide genomes.

    Attributes:
        root_blocks: The `source`, `start`, `end` and `family` of each, in that order, with a row for each
            replicate. Its place in that row is its id. They cover every source without gaps.
    """

    def __init__(self, part: Part, species_index: SpeciesIndex) -> None:
        self._part, self._species_index, blocks = part, species_index, part.tables[BLOCKS]
        sources = np.zeros(len(part), np.int64)
        np.maximum.at(sources, blocks.rows, blocks["source"] + 1)
        source = blocks.spread(offsets_of(sources)[:-1]) + blocks["source"]
        starts, ends = paired(source, blocks["start"]), paired(source, blocks["end"])
        breaks = np.flatnonzero(blocks["is_break"])
        keys, first = np.unique(starts[breaks], return_index=True)
        lengths = np.zeros(sources.sum(), np.int32)
        np.maximum.at(lengths, source, blocks["end"])
        own, following = breaks[first], np.append(keys[1:], -1)
        columns = {name: blocks[name][own] for name in ("source", "start")} | {
            "end": np.where(following >> 32 == keys >> 32, following.astype(np.int32), lengths[keys >> 32]),
            "family": blocks["family"][own],
        }
        self.root_blocks = roots = Table.of(np.bincount(blocks.rows[own], minlength=len(part)), columns)

        # Each block as pieces of root blocks, in the order of its source.
        lowest = np.searchsorted(keys, starts, side="right") - 1
        pieces = Table.of(np.searchsorted(keys, ends) - lowest, {})
        root = pieces.spread(lowest) + pieces.places
        start = roots["start"][root]
        columns = {
            "block": (root - roots.offsets[roots.rows[root]]).astype(np.int32),
            "lo": np.maximum(pieces.spread(blocks["start"]), start) - start,
            "hi": np.minimum(pieces.spread(blocks["end"]), roots["end"][root]) - start,
        }
        self._pieces = Table(pieces.offsets, columns)

    @cached_property
    def _history(self) -> History:
        changes, own = _with_copies(self._part.tables[CHANGES], self._part.tables[BLOCKS])
        pieces = self._pieces.take(own)
        columns = {name: pieces.spread(x) for name, x in changes.columns.items()}
        columns |= {"family": pieces["block"], "bases": pieces["hi"] - pieces["lo"]}
        cut = Table(pieces.offsets[changes.offsets], columns)
        return History(cut, self.root_blocks.counts, self._species_index)

    @cached_property
    def as_families(self) -> Part:
        """The same replicates as a part of gene families, in which family `i` is root block `i`."""
        families = np.where(self._part.columns["status"] == 0, self.root_blocks.counts, -1)
        return Part(self._part.columns | {"families": families}, {log.GENES: self._history.genes})

    @cached_property
    def _lines(self) -> Int[np.ndarray, " piece"]:
        blocks, pieces = self._part.tables[BLOCKS], self._pieces
        return self._history.lines(pieces.spread(blocks.rows), pieces["block"], pieces.spread(blocks["copy"]))

    def assemblies(self, chromosomes: Int[np.ndarray, " chosen"]) -> Table:
        """Some entries of `CHROMOSOMES` as pieces of root blocks, with a row for each, in physical order.

        The columns are:

            block    The id of the root block.
            line     The gene lineage in `as_families` that the piece belongs to. See `final_copies`.
            strand   1, or -1 if the piece is reversed.
            lo, hi   Its bases, counted from the start of the root block, with `hi` one past the last.
        """
        blocks = blocks_in(self._part, chromosomes)
        offsets, entry = self._pieces.offsets, blocks["entry"]
        cut = Table.of(self._pieces.counts[entry], {})
        index, strand = gather_index(offsets, entry), cut.spread(blocks["strand"])
        index = np.where(strand < 0, cut.spread(offsets[entry] + offsets[entry + 1] - 1) - index, index)
        columns = {name: x[index] for name, x in self._pieces.columns.items()}
        return Table(cut.offsets[blocks.offsets], columns | {"line": self._lines[index], "strand": strand})
