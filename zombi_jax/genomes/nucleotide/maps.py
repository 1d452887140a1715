"""Lays out the genomes of one replicate in base pairs: where its pieces of root blocks and its genes lie."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Int

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.genomes.forest import SpeciesIndex, whole_forest
from zombi_jax.genomes.nucleotide.ancestry import Ancestry
from zombi_jax.genomes.nucleotide.stretches import Stretches, copies_of
from zombi_jax.genomes.nucleotide.tables import CHROMOSOMES, FOUNDING
from zombi_jax.io import text

INITIAL = -1  # stands for a node, and means the genome at time 0
_PIECES_AT_A_TIME, _PIECE_BASES = 2**17, 128  # so many bases take about the memory of one more piece


class GenomeMap(NamedTuple):
    """One genome. Positions count from 0.

    Attributes:
        label: The label of its node.
        ids, circular, lengths: The id, the topology and the bases of each chromosome.
        pieces: The columns `block`, `strand`, `lo` and `hi` of `Ancestry.assemblies`. Each piece also has its
            `position` on the chromosome, and the `node` of its copy in the block's tree, or `INITIAL`.
    """

    label: str
    ids: Int[np.ndarray, " chromosome"]
    circular: Bool[np.ndarray, " chromosome"]
    lengths: Int[np.ndarray, " chromosome"]
    pieces: Table

    @property
    def word(self) -> str:
        """Its label as one word that any program reads, and that is safe as the name of a file."""
        return text.portable(text.strings([self.label]))[0].as_py()

    @property
    def names(self) -> pa.Array:
        """The name of each chromosome in files."""
        return text.glue(f"{self.word}_chr", text.digits(self.ids))


class GenomeMaps:
    """The genomes of one replicate, which must be complete.

    Args:
        part, species_index: The replicate, and its tree.
        labels: The labels of the nodes of that tree.
        layout: The layout of the run.
        copies: The `copies_of` its stretches, if they are at hand.
    """

    def __init__(
        self,
        part: Part,
        species_index: SpeciesIndex,
        labels: list[str],
        layout: Mapping[str, Any],
        copies: Table | None = None,
    ) -> None:
        self._part, self._layout, self.labels, self.species_index = part, layout, labels, species_index
        self.ancestry = Ancestry(part, species_index)
        self.roots = self.ancestry.root_blocks
        self.stretches = Stretches(self.ancestry, layout.get("genes_apart", False))
        self.copies = copies or copies_of(whole_forest(self.stretches.as_families, species_index))

    def _initial(self) -> tuple[Table, Table]:
        founding, roots = self._part.tables[FOUNDING], self.roots
        offsets = np.searchsorted(roots["source"], np.arange(founding.size + 1))
        block = np.arange(offsets[-1])
        columns = {"block": block, "lo": 0 * block, "hi": (roots["end"] - roots["start"])[block]}
        columns |= {"strand": np.ones(len(block), np.int8), "node": np.full(len(block), INITIAL)}
        chromosomes = {"chromosome": founding.places, "circular": founding["circular"]}
        return Table(founding.offsets, chromosomes), Table(offsets, columns)

    def _by_lineage(self, lineages: Int[np.ndarray, " entry"]) -> Table:
        """The `entry` of each of some lineages, with a row for each node. Those of -1 are left out."""
        counts = np.bincount(lineages + 1, minlength=len(self.labels) + 1)
        # NumPy sorts numbers of 16 bits in linear time.
        order = np.argsort((lineages + 1).astype(np.min_scalar_type(len(self.labels))), kind="stable")
        return Table.of(counts[1:], {"entry": order[counts[0] :]})

    @cached_property
    def _of_nodes(self) -> tuple[Table, Table]:
        """The chromosomes and the copies of stretches at the end of each branch."""
        chromosomes = self._part.tables[CHROMOSOMES]
        return self._by_lineage(chromosomes["lineage"]), self._by_lineage(self.copies["lineage"])

    def _final(self, nodes: Int[np.ndarray, " genome"]) -> tuple[Table, Table]:
        every, lines = self._part.tables[CHROMOSOMES], self.stretches.lines
        chromosomes, here = (table.take(nodes) for table in self._of_nodes)
        pieces = self.ancestry.assemblies(chromosomes["entry"])
        by_line = np.empty((len(nodes), len(lines)), int)
        by_line[here.rows, self.copies["line"][here["entry"]]] = here["entry"]
        copies = by_line[pieces.spread(chromosomes.rows), lines[pieces.columns.pop("line")]]
        pieces.columns["node"] = copies - self.copies.offsets[self.stretches.of_block[pieces["block"]]]
        columns = {name: every[name][chromosomes["entry"]] for name in ("chromosome", "circular")}
        return Table(chromosomes.offsets, columns), pieces

    def in_groups(self, nodes: Sequence[int]) -> Iterator[tuple[Table, Table]]:
        """The genomes of some nodes, a few at a time, which is faster than singly if they are small.

        Each group has a table with a row of chromosomes for each node, and the `pieces` of those.
        """
        bases = int((self.roots["end"] - self.roots["start"]).sum())
        step = max(1, _PIECES_AT_A_TIME // (self.roots.size + bases // _PIECE_BASES))
        return (self._final(np.array(nodes[first : first + step])) for first in range(0, len(nodes), step))

    def of(self, node: int) -> GenomeMap:
        """The genome at the end of the branch to a node, or the `INITIAL` one."""
        chromosomes, pieces = self._initial() if node == INITIAL else self._final(np.array([node]))
        before = offsets_of(pieces["hi"] - pieces["lo"])
        pieces.columns["position"] = before[:-1] - pieces.spread(before[pieces.offsets[:-1]])
        label, circular = "initial" if node == INITIAL else self.labels[node], chromosomes["circular"] > 0
        return GenomeMap(label, chromosomes["chromosome"], circular, np.diff(before[pieces.offsets]), pieces)

    @cached_property
    def first_copies(self) -> Int[np.ndarray, " block"]:
        """The id of the first copy in the tree of each root block. Its other nodes follow in order."""
        return offsets_of(self.copies.counts[self.stretches.of_block])[:-1]

    @cached_property
    def gene_blocks(self) -> Int[np.ndarray, " family"]:
        """The root block of each gene family."""
        blocks = np.flatnonzero(self.roots["family"] >= 0)
        return blocks[np.argsort(self.roots["family"][blocks])]

    @cached_property
    def first_gene_copies(self) -> Int[np.ndarray, " family"]:
        """The id of the first copy in each gene tree, which has the nodes of its root block's tree."""
        return offsets_of(self.copies.counts[self.stretches.of_block[self.gene_blocks]])[:-1]

    @cached_property
    def coding_strands(self) -> Int[np.ndarray, " family"]:
        """The strand of its source that each gene is read from."""
        strands, given = np.ones(len(self.gene_blocks), np.int8), self._layout["gene_strands"] or []
        strands[: len(given)] = given
        return strands

    @cached_property
    def gene_names(self) -> list[str]:
        """The name of each gene family, which is `fam<id>` unless a file gave it one."""
        given = {family: name for name, family in self._layout["families"].items()}
        return [given.get(family, f"fam{family}") for family in range(len(self.gene_blocks))]

    def genes_of(self, genome: GenomeMap) -> Table:
        """The `family`, `copy`, `start`, `end` and `strand` of the genes, with a row for each chromosome.

        A gene reaches from its first remaining base to its last, so it includes what was inserted into it.
        Those are in the pieces with the indices `first` and `last`.
        """
        pieces, families = genome.pieces, self.roots["family"][genome.pieces["block"]]
        genic = np.flatnonzero(families >= 0)
        copies = self.first_gene_copies[families[genic]] + pieces["node"][genic].clip(0)
        first, last = genic[np.diff(copies, prepend=-1) != 0], genic[np.diff(copies, append=-1) != 0]
        columns = {
            "family": families[first],
            "copy": copies[np.searchsorted(genic, first)],
            "start": pieces["position"][first],
            "end": (pieces["position"] + pieces["hi"] - pieces["lo"])[last],
            "strand": pieces["strand"][first] * self.coding_strands[families[first]],
        }
        return Table(np.searchsorted(first, pieces.offsets), columns | {"first": first, "last": last})
