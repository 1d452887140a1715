"""Turns the sequences and the phylograms of one part of a result into FASTA, PHYLIP and Newick text."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from zombi_jax.coalescent.text import gene_labels
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.io import text
from zombi_jax.results.ensemble import One
from zombi_jax.sequences.phylograms import COPIES, INDELS, TIPS, require_sites, trees_of
from zombi_jax.trees.newick import labels_of, newicks_of, quoted
from zombi_jax.trees.nodes import Nodes, is_sample
from zombi_jax.trees.traversal import complete_traversal, extant_traversal


def newicks(nodes: Nodes, labels: pa.Array, extant: bool) -> pa.Array:
    """The Newick text of some phylograms, extant or complete."""
    traversal = complete_traversal(nodes)
    return newicks_of(nodes, quoted(labels), extant_traversal(nodes, traversal) if extant else traversal)


class SequenceText:
    """The text of the sequences and the phylograms of one part.

    A `tree` is the index of one family's tree, counted by replicate and then by family. A `name` is that of a
    table of sequences, such as `TIPS` or `ANCESTORS`.

    Args:
        ensemble: The `Sequences` that the part belongs to.
        part: The part.
        portable: Whether all labels are percent-encoded, as those in FASTA always are.
    """

    def __init__(self, ensemble: OnTrees[One], part: Part, portable: bool = False) -> None:
        self.part, self._layout, self._portable = part, ensemble.layout, portable
        self.alphabet, self.on_gene_trees = self._layout["alphabet"], self._layout["families"] is not None
        self._species = ensemble.complete_trees_of(part)
        self.trees = trees_of(part, self._species)
        counts = part.columns["families"].clip(0) if self.on_gene_trees else np.ones(len(part), np.int64)
        self.families, self._newicks = Table.of(counts, {}), dict[bool, pa.Array]()

    @cached_property
    def species_labels(self) -> pa.Array:
        """The label of each node of the species trees."""
        labels = labels_of(self._species, self.trees.species)
        return text.portable(labels) if self._portable else labels

    @cached_property
    def labels(self) -> pa.Array:
        """The label of each node of the families' trees."""
        if not self.on_gene_trees:
            return self.species_labels
        copies, species = self.part.tables[COPIES], self.species_labels.take(self.trees.species_nodes)
        if "individual" in copies.columns:
            return gene_labels(species, copies["copy"], copies["individual"])
        return text.glue(species, "_g", text.digits(copies.places))

    def newicks(self, extant: bool) -> pa.Array:
        """The Newick text of each family's phylogram, extant or complete."""
        if extant not in self._newicks:
            self._newicks[extant] = newicks(self.trees.families, self.labels, extant)
        return self._newicks[extant]

    def phylograms_of(self, family: int, extant: bool) -> list[str]:
        """The Newick text of one family's phylogram in each replicate, or "" if it has none."""
        trees = pa.array(self.families.offsets[:-1] + family, mask=self.families.counts <= family)
        return self.newicks(extant).take(trees).fill_null("").to_pylist()

    def clock_trees(self, extant: bool) -> pa.Array:
        """The Newick text of each replicate's species tree, in substitutions per site."""
        return newicks(self.trees.species, self.species_labels, extant)

    def table(self, name: str) -> Table:
        """A table of sequences, or an error that says how to get it if the run did not keep it."""
        require_sites(self._layout)
        if name not in self.part.tables:
            raise ValueError(
                "this needs ancestral=True (--ancestral); the same seed gives the same tips with it"
            )
        return self.part.tables[name]

    @cached_property
    def _tips_before(self) -> np.ndarray:
        return offsets_of(is_sample(self.trees.families.fate))

    def offsets(self, name: str) -> np.ndarray:
        """Where the sequences of each tree begin in a table."""
        nodes = self.trees.families.offsets
        return self._tips_before[nodes] if name == TIPS else nodes - self._tips_before[nodes]

    @cached_property
    def sites(self) -> np.ndarray:
        """The number of sites in the alignment of each tree."""
        if self.on_gene_trees and INDELS in self.part.tables:
            return self.part.tables[INDELS]["sites"]
        return self.families.spread(self.part.columns["sites"].clip(0))

    def rows(self, name: str, tree: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and the states of the sequences in a table: all, or those of one tree."""
        states, nodes = self.table(name)["states"], self.trees.families
        first, stop = nodes.offsets[[0, -1] if tree is None else [tree, tree + 1]]
        entries = first + np.flatnonzero(is_sample(nodes.fate[first:stop]) == (name == TIPS))
        start = self._tips_before[first] if name == TIPS else first - self._tips_before[first]
        sites = self.sites.max(initial=0) if tree is None else self.sites[tree]
        return entries, states[start : start + len(entries), :sites]

    def letters(self, states: np.ndarray, trees: np.ndarray | None = None) -> pa.Array:
        """Spell each row of states as a string: with its gaps if given its tree, and else without."""
        return text.spelled(self.alphabet, states, None if trees is None else self.sites[trees])

    def sequences(
        self, name: str, tree: int | None = None, aligned: bool = True
    ) -> tuple[np.ndarray, pa.Array]:
        """The nodes and the text of the sequences in a table: all, or those of one tree."""
        entries, states = self.rows(name, tree)
        return entries, self.letters(states, self.trees.families.tree[entries] if aligned else None)

    def by_label(self, name: str, tree: int, aligned: bool = True) -> dict[str, str]:
        """The sequences of one tree as a dict from label to text."""
        entries, letters = self.sequences(name, tree, aligned)
        return dict(zip(self.labels.take(entries).to_pylist(), letters.to_pylist(), strict=True))

    def alignments(self, name: str, format: str, tree: int | None = None, aligned: bool = True) -> pa.Array:
        """The text of a "fasta" or "phylip" file for each tree, or for one. Only FASTA may be unaligned."""
        entries, letters = self.sequences(name, tree, aligned)
        labels = self.labels.take(entries) if self._portable else text.portable(self.labels.take(entries))
        offsets = self.offsets(name) if tree is None else np.array([0, len(entries)])
        if format == "fasta":
            return text.runs(text.glue(">", labels, "\n", letters, "\n"), offsets)
        sites = self.sites if tree is None else self.sites[[tree]]
        sizes = text.digits(np.diff(offsets)), " ", text.digits(sites * len(self.alphabet[0])), "\n"
        return text.glue(*sizes, text.runs(text.glue(text.padded(labels, 9), "  ", letters, "\n"), offsets))
