"""The results of nucleotide genomes: `NucleotideGenome` is one replicate of a `NucleotideGenomes`."""

from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from zombi_jax.columns.part import Part, whole
from zombi_jax.columns.ragged import Table
from zombi_jax.execution import whole_number
from zombi_jax.genomes import log
from zombi_jax.genomes.annotation import notes_text
from zombi_jax.genomes.chromosomes import TOPOLOGIES
from zombi_jax.genomes.gene_tree import GeneTree
from zombi_jax.genomes.nucleotide import tables
from zombi_jax.genomes.nucleotide.ancestry import Ancestry, as_ordered, blocks_in, final_copies
from zombi_jax.genomes.nucleotide.export import GenomeText
from zombi_jax.genomes.nucleotide.mapped import MappedGenomes
from zombi_jax.genomes.nucleotide.maps import GenomeMaps
from zombi_jax.genomes.result import Chromosome, ChromosomeEvent, Genome, Genomes, Rearrangement
from zombi_jax.io.text import strings
from zombi_jax.results.contents import Contents
from zombi_jax.trees.newick import labels_of
from zombi_jax.trees.tables import tip_table


class Block(NamedTuple):
    """A stretch of a genome that is one interval of founding DNA.

    Attributes:
        source: The number of that DNA: first the chromosomes at time 0, then new genes and insertions.
        start, end: Its first base in the source, counted from 0, and one past its last.
        strand: 1, or -1 if it is reversed. The strand that a gene is read from is not part of this.
        copy: A number that tells the copies of one founding gene or spacer apart.
        family: The id of the gene family that it is part of, or -1 for spacer.
    """

    source: int
    start: int
    end: int
    strand: int
    copy: int
    family: int


class RootBlock(NamedTuple):
    """An interval of a source that has one tree. Its attributes are as in `Block`."""

    source: int
    start: int
    end: int
    family: int


class Piece(NamedTuple):
    """A stretch of a genome that lies within one copy of a root block.

    Attributes:
        block: The index of the root block.
        copy: The label of the copy in that block's tree.
        strand: 1, or -1 if it is reversed.
        lo, hi: Its first base, counted from the start of the root block, and one past its last.
    """

    block: int
    copy: str
    strand: int
    lo: int
    hi: int


class BlockEvent(NamedTuple):
    """One event of a nucleotide genome. Positions and lengths are in bases, and -1 where they do not apply.

    If an arc runs past the origin of a ring, the ring is first rotated to begin at `start`.

    Attributes:
        time: When it happens, counted from the origin of the species tree.
        kind: The name of its rate, such as "inversion".
        lineage, target: The labels of the species branch that it happens in, and of the one that it changes.
        chromosome, start, length: The id of the chromosome that it acts on, and the arc. New DNA has only a
            length. A fission cuts that arc off, and a fusion opens a ring at `start`.
        dest_chromosome, dest_position: Where the bases enter, counted once they have left, or where the other
            chromosome of a fusion opens.
        flipped: Whether they are inverted.
        new: The id of the chromosome that it makes. A fission makes that one and the next.
    """

    time: float
    kind: str
    lineage: str
    target: str
    chromosome: int
    start: int
    length: int
    dest_chromosome: int
    dest_position: int
    flipped: bool
    new: int


def _by_row(kind: Any, offsets: np.ndarray, *columns: np.ndarray) -> list[list[Any]]:
    """The entries of some columns as named tuples, in a list for each row."""
    every = list(map(kind, *(each.tolist() for each in columns)))
    return [every[start:stop] for start, stop in pairwise(offsets.tolist())]


class NucleotideGenome(MappedGenomes[Genomes], Genome):
    """One replicate of `simulate_genomes_nucleotide`. You get one by indexing a `NucleotideGenomes`.

    It has all that a `Genome` of ordered genes has, with lengths and positions in bases.
    """

    @property
    def genome_lengths(self) -> Int[np.ndarray, " tip"]:
        """The number of bases of each extant tip, in the order of `tree.tip_names`."""
        return self._complete().tables[tables.LENGTHS]["length"].copy()

    def _history(self, wanted: str) -> Part:
        self._ensemble.require(wanted)
        return self._complete()

    def _view(self, part: Part, **layout: object) -> Genome:
        """The replicate as one of genes, from other tables."""
        origin = self._ensemble.origin
        others = Genomes(
            [part], origin._replace(layout=origin.layout | layout), trees=self._ensemble.given_trees
        )
        return Genome(part, others)

    def _chromosome_entries(self, name: str) -> Int[np.ndarray, " chromosome"]:
        return np.flatnonzero(
            self._history("blocks").tables[tables.CHROMOSOMES]["lineage"] == self._node(name)
        )

    def blocks(self, name: str) -> list[list[Block]]:
        """The genome at the end of a branch, as a list of chromosomes, each a list of blocks in order.

        Args:
            name: The label of a tip or of an inner node of the species tree.
        """
        own = blocks_in(self._part, self._chromosome_entries(name))
        every = self._part.tables[tables.BLOCKS]
        columns = (own[x] if x == "strand" else every[x][own["entry"]] for x in Block._fields)
        return _by_row(Block, own.offsets, *columns)

    def chromosomes(self, name: str) -> list[Chromosome]:
        """The chromosomes at the end of a branch, in the order of `blocks`, with their lengths in bases.

        Args:
            name: The label of a tip or of an inner node of the species tree.
        """
        entries, table = self._chromosome_entries(name), self._part.tables[tables.CHROMOSOMES]
        return [
            Chromosome(
                int(table["chromosome"][at]),
                TOPOLOGIES[table["circular"][at]],
                sum(x.end - x.start for x in own),
            )
            for at, own in zip(entries, self.blocks(name), strict=True)
        ]

    @property
    def block_events(self) -> list[BlockEvent]:
        """Every event that has changed a genome, in order of time. `events` has those of the gene trees."""
        events, labels = self._history("events").tables[tables.EVENTS], strings(self.tree.labels)
        return _by_row(BlockEvent, events.offsets, *_event_columns(events, labels).values())[0]

    @cached_property
    def _as_ordered(self) -> Genome:
        return self._view(as_ordered(self._history("events")), ordered=True)

    @property
    def rearrangements(self) -> list[Rearrangement]:
        """The inversions, transpositions and translocations in order of time, with positions in bases."""
        return self._as_ordered.rearrangements

    @property
    def chromosome_events(self) -> list[ChromosomeEvent]:
        """The events that begin and end chromosomes, speciations included, in order of time."""
        return self._as_ordered.chromosome_events

    @cached_property
    def _ancestry(self) -> Ancestry:
        return Ancestry(self._history("root blocks"), self._species_index)

    @cached_property
    def _texts(self) -> GenomeText:

        part = self._history("blocks")
        return GenomeText(GenomeMaps(part, self._species_index, self.tree.labels, self._ensemble.layout))

    @cached_property
    def _as_families(self) -> Genome:
        return self._view(self._ancestry.as_families, families={})

    @property
    def root_blocks(self) -> list[RootBlock]:
        """The sources, cut at the edges of genes and at every breakpoint that no indel made."""
        roots = self._ancestry.root_blocks
        return _by_row(RootBlock, roots.offsets, *(roots[name] for name in RootBlock._fields))[0]

    def block_tree(self, block: int) -> GeneTree:
        """The true tree of a root block, in the form of a gene tree. A copy ends when its last base goes.

        Args:
            block: Its index in `root_blocks`.
        """
        return self._as_families.gene_tree(
            whole_number("block", block, 0, self._ancestry.root_blocks.size - 1)
        )

    def assembly(self, name: str) -> list[list[Piece]]:
        """The genome at the end of a branch: for each chromosome, its pieces of root blocks in order.

        Args:
            name: The label of a tip or of an inner node of the species tree.
        """
        pieces, forest = self._ancestry.assemblies(self._chromosome_entries(name)), self._as_families._forest
        rows, nodes = np.zeros(pieces.size, int), np.full(pieces.size, self._node(name))
        copies = np.char.add(
            f"{name}_g", forest.copy[final_copies(forest, rows, nodes, pieces["line"])].astype(str)
        )
        return _by_row(Piece, pieces.offsets, *(copies if x == "copy" else pieces[x] for x in Piece._fields))


_KIND_NAMES = [log.NAMES.get(kind, "") for kind in range(log.DELETION + 1)]


def _event_columns(events: Table, labels: pa.Array, roots: np.ndarray | int = 0) -> dict[str, Any]:
    """The columns of `BlockEvent`. `labels` are those of the nodes, and `roots` where each event's begin."""
    columns = events.columns | {name: labels.take(roots + events[name]) for name in ("lineage", "target")}
    columns |= {"kind": strings(_KIND_NAMES).take(events["kind"]), "flipped": events["flipped"] == 1}
    columns |= {"dest_chromosome": events["destination"], "dest_position": events["position"]}
    return {name: columns[name] for name in BlockEvent._fields}


class NucleotideGenomes(Genomes):
    """An ensemble of genomes in base pairs, from `simulate_genomes_nucleotide`.

    Its genes have profiles and gene trees, as those of any `Genomes` have. `genomes[i]` is one replicate, a
    `NucleotideGenome`, which has the blocks of every node and their ancestry.
    """

    _holders: ClassVar = {"[0]": NucleotideGenome}

    def _one(self, part: Part) -> NucleotideGenome:
        return NucleotideGenome(part, self)

    def require(self, wanted: str, ordered: bool = False) -> None:
        """Raise a `ValueError` unless the run kept its history. Its genes always have an order."""
        super().require(wanted)

    def chromosomes_of(self, part: Part) -> Table:
        """The chromosomes of one of the ensemble's parts. Here a `length` counts blocks."""
        table = part.tables[tables.CHROMOSOMES]
        return Table(table.offsets, table.columns | {"length": table["blocks"]})

    def gene_orders_of(self, part: Part, chosen: Int[np.ndarray, " chromosome"]) -> Table:
        """The genes of some entries of `chromosomes_of`: twice the family, plus 1 if it is read backwards."""
        own, every = blocks_in(part, chosen), part.tables[tables.BLOCKS]
        own = own.only(every["family"][own["entry"]] >= 0)
        # The pieces that indels have made of a gene follow each other, and have one `copy`.
        is_first = (own.places == 0) | (np.diff(every["copy"][own["entry"]], prepend=-1) != 0)
        own = own.only(is_first)
        family, coding = every["family"][own["entry"]], np.append(self.layout["gene_strands"] or [], 1)
        return Table(own.offsets, {"gene": 2 * family + (own["strand"] != coding.take(family, mode="clip"))})

    @cached_property
    def genome_lengths(self) -> Int[np.ndarray, "replicate tip"]:
        """The number of bases by replicate and extant tip.

        Tips are in the order of each tree's `tip_names`. Past a replicate's `n_samples`, it is padded with 0.
        """
        counts = self.n_samples
        lengths = np.zeros((len(self), counts.max(initial=0)), np.int64)
        own = [part.tables[tables.LENGTHS]["length"].copy() for part in map(whole, self._parts)]
        lengths[np.arange(lengths.shape[1]) < counts[:, None]] = np.concatenate(own)
        lengths.flags.writeable = False
        return lengths

    def _length_table(self, part: Part) -> Table:
        """The lengths of the genomes in long form: a row for each extant tip."""
        lengths = part.tables[tables.LENGTHS]
        return Table(
            lengths.offsets, {"tip": tip_table(self.trees_of(part))["tip"], "length": lengths["length"]}
        )

    def _event_table(self, part: Part) -> Table:
        """The `block_events` in long form."""
        self.require("events")
        index, events = self.species_index_of(part), part.tables[tables.EVENTS]
        labels = labels_of(self.trees_with(np.unique(part.columns["tree"])), index.nodes)
        return Table(events.offsets, _event_columns(events, labels, events.spread(index.roots)))

    def _contents(self) -> Contents:
        arrays, axes, labels, long = super()._contents()
        return Contents(
            {**arrays, "genome_lengths": lambda: self.genome_lengths},
            {**axes, "genome_lengths": ("tip",)},
            labels,
            {**long, "genome_lengths": self._length_table, "block_events": self._event_table},
        )

    def __repr__(self) -> str:
        return super().__repr__() + notes_text(self.layout)
