"""The tables in which coalescents are stored, and the node tables of their gene trees.

The gene trees of a replicate go by locus and then by family. On a species tree there is one family. In
columns, `lineage` is a branch of the species tree, given by the id of its node.

`MERGES` has the inner nodes of the gene trees in turn, each tree's from the last id down to its root:

    time, lineage    When and where two gene lineages merge. The time is negative above the origin.
    first, second    The ids of the two daughters, which are numbered as `stages` describes.

On genomes there are two more tables. `COPIES` has the `family`, the `lineage` and the id (`copy`) of each
gene copy in a sampled tip, and `TRANSFERS` the `time`, the `donor` and the `recipient` of each transfer. All
three tables then have the column `transfer`: the place in the replicate's `TRANSFERS` of the latest transfer
in the ancestry, or -1. With it, every branch of a gene tree can be followed through the species tree.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.operations import sums_by
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.trees.nodes import EXTANT, SPECIATION, Nodes, is_sample, nodes_of

MERGES, COPIES, TRANSFERS = "merges", "copies", "transfers"


@dataclass(frozen=True, kw_only=True)
class GenealogyForest(Nodes):
    """A node table of gene trees. Inner nodes have the fate `SPECIATION`, tips `EXTANT`, and roots no branch.

    Attributes:
        row: For each node, the row of its replicate.
        lineage: The id of the species branch that it is in.
        species_node: The entry of that branch in the node table of the species trees.
        copy: For a tip on genomes, the id of its gene copy. Otherwise -1.
        individual: For a tip, its number from 1, or 0 if it is the only one. For an inner node, `~id`, which
            is negative.
        transfer: On genomes, the place of the latest transfer in its ancestry, or -1. Otherwise None.
    """

    row: Int[np.ndarray, " node"]
    lineage: Int[np.ndarray, " node"]
    species_node: Int[np.ndarray, " node"]
    copy: Int[np.ndarray, " node"]
    individual: Int[np.ndarray, " node"]
    transfer: Int[np.ndarray, " node"] | None

    @cached_property
    def start(self) -> Float[np.ndarray, " node"]:
        """The time at which each branch begins."""
        return np.where(self.parent < 0, self.end, self.end[self.parent])

    @property
    def root_times(self) -> Float[np.ndarray, " tree"]:
        """The time of each tree's root, or NaN if the tree is empty."""
        return np.where(self.table.counts > 0, np.append(self.end, 0)[self.offsets[:-1]], np.nan)


class GeneTreeIndex:
    """Finds the gene trees in a part, so that any of them can be built without the others.

    Attributes:
        part: The coalescents.
        species_part, species: Their species trees, and the node table of those.
        trees: For each replicate, the row of its species tree.
        table: A row for each replicate, and an entry for each gene tree.
        tips: The number of tips of each gene tree.
    """

    def __init__(self, part: Part, species_part: Part, trees: Int[np.ndarray, " replicate"]) -> None:
        species = nodes_of(species_part)
        self.part, self.species_part, self.species, self.trees = part, species_part, species, trees
        counts, loci = part.columns["gene_trees"].clip(0), part.columns["loci"].clip(1)
        self.table = table = Table.of(counts, {})
        if COPIES in part.tables:
            copies, families = part.tables[COPIES], offsets_of(counts // loci)
            sizes = sums_by(copies.spread(families[:-1]) + copies["family"], families[-1])
            self._samples = Table.of(sizes, copies.columns)
            self._families = table.spread(families[:-1]) + table.places % table.spread(counts // loci)
        else:
            self._samples = Table(species.offsets, {"lineage": species.id}).only(is_sample(species.fate))
            self._families = table.spread(trees)
        self.tips = self._samples.counts[self._families] * table.spread(part.columns["individuals"])
        self._merges = offsets_of(np.maximum(self.tips - 1, 0))

    @staticmethod
    def of(ensemble: OnTrees[Any], part: Part) -> "GeneTreeIndex":
        """The index of a part of an ensemble."""
        distinct, rows = np.unique(part.columns["tree"], return_inverse=True)
        return GeneTreeIndex(part, ensemble.trees_with(distinct), rows)

    def described(self) -> Table:
        """`table` with the number, the locus, the family, the tips and the root's age of each gene tree."""
        table, roots, has_root = self.table, np.full(len(self.tips), np.nan), self.tips > 1
        roots[has_root] = self.part.tables[MERGES]["time"][self._merges[1:][has_root] - 1]
        locus, family = np.divmod(table.places, table.spread(table.counts // self.part.columns["loci"]))
        columns = {"gene_tree": table.places, "locus": locus, "family": family, "tips": self.tips}
        ages = table.spread(self.species_part.columns["age"][self.trees]) - roots
        return Table(table.offsets, columns | {"root_age": ages})

    def _tips_of(self, trees: slice | np.ndarray) -> Table:
        """A row for each of some gene trees, with the columns of `GenealogyForest` for its tips."""
        samples, rows = self._samples.take(self._families[trees]), self.table.rows[trees]
        lineages = Table.of(samples.spread(self.part.columns["individuals"][rows]), {})
        columns = {"copy": np.full(samples.size, -1, np.int32)} | samples.columns
        columns["species_node"] = samples.spread(self.species.offsets[self.trees[rows]]) + samples["lineage"]
        columns = {name: lineages.spread(column) for name, column in columns.items()}
        columns["individual"] = lineages.places + lineages.spread(lineages.counts > 1)
        return Table(lineages.offsets[samples.offsets], columns)

    def first_tips(self, fewest: int) -> Table:
        """A row for each replicate, with the tips of its first locus, in gene trees of `fewest` or more."""
        is_first = (self.described()["locus"] == 0) & (self.tips >= fewest)
        tips = self._tips_of(is_first)
        return Table(tips.offsets[offsets_of(is_first)[self.table.offsets]], tips.columns)

    def blocks(self, nodes: int) -> list[slice]:
        """Ranges of gene trees, each with about so many nodes. There is at least one."""
        sizes = offsets_of(2 * self.tips + 1)
        firsts = np.unique(np.searchsorted(sizes, np.arange(0, max(sizes[-1], 1), nodes), "right") - 1)
        return list(map(slice, firsts.tolist(), [*firsts[1:].tolist(), len(self.tips)]))

    def forest(self, trees: slice | None = None) -> GenealogyForest:
        """The node table of a range of the gene trees, or of all."""
        trees = trees or slice(0, len(self.tips))
        rows, tips = self.table.rows[trees], self.tips[trees]
        merges = Table(self._merges, self.part.tables[MERGES].columns).take(trees)
        own, nodes = self._tips_of(trees), Table.of(merges.counts + tips, {})
        roots = merges.spread(nodes.offsets[:-1])
        inner = merges.spread(nodes.offsets[:-1] + merges.offsets[1:] - 1) - np.arange(merges.size)
        leaves = np.arange(own.size) + own.spread(merges.offsets[1:])

        def column(
            of_inner: np.ndarray | int, of_tips: np.ndarray | int, dtype: type = np.int32
        ) -> np.ndarray:
            values: np.ndarray = np.empty(nodes.size, dtype)
            values[inner], values[leaves] = of_inner, of_tips
            return values

        first, second = (
            roots + order(merges["first"], merges["second"]) for order in (np.minimum, np.maximum)
        )
        parent, sibling = np.full((2, nodes.size), -1)
        parent[first], parent[second], sibling[first] = inner, inner, second
        lineage = column(merges["lineage"], own["lineage"])
        return GenealogyForest(
            nodes.offsets,
            parent,
            column(merges["time"], self.species.end[own["species_node"]], np.float64),
            column(SPECIATION, EXTANT, np.int8),
            sibling,
            row=nodes.spread(rows),
            lineage=lineage,
            species_node=nodes.spread(self.species.offsets[self.trees[rows]]) + lineage,
            copy=column(-1, own["copy"]),
            individual=column(roots - inner - 1, own["individual"]),
            transfer=column(merges["transfer"], own["transfer"]) if "transfer" in own.columns else None,
        )
