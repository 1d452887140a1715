"""Results: `Coalescents` is an ensemble, `Loci` a replicate, `Genealogy` a gene tree."""

from functools import cached_property
from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.coalescent.branches import branch_names
from zombi_jax.coalescent.forest import TRANSFERS, GenealogyForest, GeneTreeIndex
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.fixed_tree.result import OneOnTree, OnTrees
from zombi_jax.genomes.result import checked_family
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import TEXT_ENTRIES
from zombi_jax.results.summary import ColumnReader, describe
from zombi_jax.species.result import SpeciesTree

if TYPE_CHECKING:
    import dendropy
    from matplotlib.axes import Axes


class Genealogy:
    """One gene tree of a coalescent, as `Loci.gene_tree` returns it.

    On a species tree with one individual, a tip has the name of its species. On genomes it has the label of
    its gene copy, `<species>_g<id>`. Several individuals add `_1`, `_2` and so on.

    Attributes:
        nodes: The tree as a node table. Its `end` is the time since the origin of the species tree, which is
            negative above it, and its `lineage` is the id of the species branch that a node is in.
        n_tips: The number of its tips.
    """

    def __init__(self, nodes: GenealogyForest, species: SpeciesTree, transfers: Table | None) -> None:
        self.nodes, self._species, self._transfers = nodes, species, transfers
        self.n_tips = (len(nodes.end) + 1) // 2

    def __repr__(self) -> str:
        return f"<Genealogy: {self.n_tips:,} tips>"

    @cached_property
    def labels(self) -> list[str]:
        """The label of each node, by id. Inner nodes come first, and are `<species>_m<id>`."""
        from zombi_jax.coalescent.text import labels_in
        from zombi_jax.io.text import strings

        return labels_in(self.nodes, strings(self._species.labels)).to_pylist()

    @property
    def tip_names(self) -> list[str]:
        """The labels of the tips. All loci of a family have them in the same order."""
        return self.labels[self.n_tips - 1 :]

    @property
    def species(self) -> dict[str, str]:
        """A dict from the label of each node to that of the species branch that it is in."""
        return dict(zip(self.labels, map(self._species.labels.__getitem__, self.nodes.lineage), strict=True))

    def newick(self) -> str:
        """The tree as Newick text, with branch lengths in units of time, or "" if it has no tip."""
        from zombi_jax.coalescent.text import gene_newicks
        from zombi_jax.io.text import strings

        return gene_newicks(self.nodes, strings(self._species.labels))[0].as_py()

    def to_dendropy(self, taxon_namespace: "dendropy.TaxonNamespace | None" = None) -> "dendropy.Tree":
        """The tree as a DendroPy `Tree`, whose nodes have the annotation "lineage".

        Args:
            taxon_namespace: The namespace to put the tips in, so that several trees can share one.
        """
        from zombi_jax.trees.dendropy_trees import DendropyBuilder

        notes, origin = {"lineage": list(self.species.values())}, self.nodes.root_times[0]
        return next(DendropyBuilder(taxon_namespace).trees(self.nodes, self.labels, False, notes, origin))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the gene tree inside the branches of its species tree, and return the axes.

        Args:
            ax: The Matplotlib axes to draw in. By default a new figure is made.
        """
        from zombi_jax.coalescent.plot import plot_within

        return plot_within(self.nodes, self._transfers, self._species, ax)


class Loci(OneOnTree["Coalescents"]):
    """One replicate of a coalescent: the gene trees within one species tree, or within one run of genomes.

    You get one by indexing a `Coalescents`. Gene trees are numbered from 0. On genomes they go by locus and
    then by family, so the first gene tree of a family has the family's id.

    Attributes:
        replicate_id: Its id, which with the seed selects its random numbers.
        status: `Status.COMPLETE`, or the limit that stopped it.
        n_gene_trees: The number of its gene trees, empty ones included, or -1 if it was stopped.
    """

    def __init__(self, part: Part, ensemble: "Coalescents") -> None:
        super().__init__(part, ensemble)
        self.n_gene_trees = int(part.columns["gene_trees"][0])

    def __repr__(self) -> str:
        about = f"stopped by {self.status.name}" if self.status else f"{self.n_gene_trees:,} gene trees"
        return f"<Loci: replicate {self.replicate_id}, {about}>"

    @cached_property
    def _index(self) -> GeneTreeIndex:
        self._require_complete("gene trees")
        return GeneTreeIndex.of(self._ensemble, self._part)

    def gene_tree(self, number: int | str = 0) -> Genealogy:
        """One gene tree.

        Args:
            number: Its number or, on genomes, the name of its family.
        """
        index = self._index
        if isinstance(number, int | np.integer) and not 0 <= number < self.n_gene_trees:
            raise ValueError(
                f"there is no gene tree {number}; there are {self.n_gene_trees:,}, numbered from 0"
            )
        own = checked_family(number, self._ensemble.layout["families"], self.n_gene_trees)
        return Genealogy(index.forest(slice(own, own + 1)), self.tree, self._part.tables.get(TRANSFERS))

    @property
    def branch_names(self) -> list[str]:
        """The inner branches of the extant species tree, in the order of the statistics of gene trees."""
        return branch_names(self.tree)

    def newicks(self) -> list[str]:
        """The Newick text of every gene tree, which is "" for a family that has no sampled copy."""
        from zombi_jax.coalescent.text import gene_newicks
        from zombi_jax.io.text import strings

        index, species = self._index, strings(self.tree.labels)
        blocks = (gene_newicks(index.forest(each), species) for each in index.blocks(TEXT_ENTRIES))
        return [text for block in blocks for text in block.to_pylist()]


class Coalescents(OnTrees[Loci]):
    """An ensemble of coalescent replicates, as `coalescent.simulate` returns it.

    Its arrays have a row for each replicate. `result[i]` is one replicate, a `Loci`, which has the gene
    trees. A slice or a mask gives a smaller ensemble.
    """

    level = "coalescent"
    _holders: ClassVar = {"[0]": Loci, "[0].gene_tree(0)": Genealogy}

    def _one(self, part: Part) -> Loci:
        return Loci(part, self)

    @property
    def n_gene_trees(self) -> Int[np.ndarray, " replicate"]:
        """Each replicate's number of gene trees, which is its loci times its families, or -1 if flagged."""
        return self._column("gene_trees")

    @property
    def copy_counts(self) -> tuple[Int[np.ndarray, " replicate"], Int[np.ndarray, " replicate"]]:
        """Two arrays: the number of nodes in each replicate's gene trees, and of tips."""
        tips = self._column("genes").clip(0)
        return tips + self._column("coalescence").clip(0), tips

    def _tree_table(self, part: Part) -> Table:
        return GeneTreeIndex.of(self, part).described()

    @cached_property
    def root_ages(self) -> Float[np.ndarray, "replicate gene_tree"]:
        """The time from each gene tree's root to the present. It is NaN without a merge, and as padding."""
        return self._padded(self._tree_table, "root_age", int(self.n_gene_trees.max(initial=0)))

    def _node_table(self, part: Part) -> Table:
        """A row for each node of each gene tree."""
        from zombi_jax.coalescent.text import labels_in
        from zombi_jax.trees.newick import labels_of

        index = GeneTreeIndex.of(self, part)
        forest, species = index.forest(), labels_of(index.species_part, index.species)
        columns = {
            "gene_tree": forest.table.spread(index.table.places),
            "node": forest.id,
            "label": labels_in(forest, species),
            "parent": np.where(forest.parent < 0, -1, forest.id[forest.parent]),
            "time": forest.end,
            "lineage": species.take(forest.species_node),
        }
        return Table(forest.offsets[index.table.offsets], columns)

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Write the gene trees and their species for ASTRAL, and return how many replicates were written.

        Args:
            directory: The folder to write in. It is made if need be.
            replicates: A count or a range of replicate ids. By default all.
            folders: Whether each replicate gets a folder of its own for all its files.
            overwrite: Whether to replace an earlier export in that folder.
        """
        from zombi_jax.coalescent.export import export_coalescents

        return export_coalescents(self, directory, replicates, folders, overwrite)

    def _contents(self) -> Contents:
        return Contents(
            arrays={"root_ages": lambda: self.root_ages},
            axes={"root_ages": ("gene_tree",)},
            tables={"gene_trees": self._tree_table, "nodes": self._node_table},
        )

    def __repr__(self) -> str:
        names = ["gene_trees", "genes"]
        rows: dict[str, ColumnReader] = {name.replace("_", " "): itemgetter(name) for name in names}
        return describe(self, "coalescent run", names, rows, {})
