"""Lays out the genomes of one replicate in base pairs: where its pieces of root blocks and its genes lie."""

from collections.abc import Mapping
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

    def _initial(self) -> tuple[np.ndarray, np.ndarray, Table]:
        founding, roots = self._part.tables[FOUNDING], self.roots
        offsets = np.searchsorted(roots["source"], np.arange(founding.size + 1))
        block = np.arange(offsets[-1])
        columns = {"block": block, "lo": 0 * block, "hi": (roots["end"] - roots["start"])[block]}
        columns |= {"strand": np.ones(len(block), np.int8), "node": np.full(len(block), INITIAL)}
        return founding.places, founding["circular"], Table(offsets, columns)

    def _final(self, node: int) -> tuple[np.ndarray, np.ndarray, Table]:
        every, copies = self._part.tables[CHROMOSOMES], self.copies
        entries, here = (np.flatnonzero(table["lineage"] == node) for table in (every, copies))
        pieces, by_line = self.ancestry.assemblies(entries), np.empty(len(self.stretches.lines), np.int64)
        by_line[copies["line"][here]] = here
        roots = copies.offsets[self.stretches.of_block[pieces["block"]]]
        pieces.columns["node"] = by_line[self.stretches.lines[pieces.columns.pop("line")]] - roots
        return every["chromosome"][entries], every["circular"][entries], pieces

    def of(self, node: int) -> GenomeMap:
        """The genome at the end of the branch to a node, or the `INITIAL` one."""
        ids, circular, pieces = self._initial() if node == INITIAL else self._final(node)
        before = offsets_of(pieces["hi"] - pieces["lo"])
        pieces.columns["position"] = before[:-1] - pieces.spread(before[pieces.offsets[:-1]])
        label = "initial" if node == INITIAL else self.labels[node]
        return GenomeMap(label, ids, circular.astype(bool), np.diff(before[pieces.offsets]), pieces)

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
