"""The gene tree of one family in one replicate."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from zombi_jax.genomes.forest import KINDS, TRANSFER, GeneForest
from zombi_jax.genomes.projection import project
from zombi_jax.species.result import SpeciesTree
from zombi_jax.trees.nodes import EXTANT
from zombi_jax.trees.traversal import complete_traversal, extant_traversal

if TYPE_CHECKING:
    import dendropy


class Copy(NamedTuple):
    """One branch of a gene tree, with its place in the species tree.

    Attributes:
        label: `<species>_g<id>`, where the id is unique in the replicate.
        parent: The label of the copy that it descends from, or None at the root.
        lineage: The label of the species branch that it lies in.
        start, end: The times at which it begins and ends.
        kind: What ends it: "speciation", "duplication", "transfer", "loss", "root_copy" or "wgd", or the
            fate of its tip, which is "extant", "extinct" or "unsampled".
        recipient: If it ends in a transfer, the label of the species branch that receives it.
    """

    label: str
    parent: str | None
    lineage: str
    start: float
    end: float
    kind: str
    recipient: str | None


class GeneTree:
    """The true gene tree of one family in one replicate, as `Genome.gene_tree` returns it.

    The *complete* tree also has the copies that were lost or that died with their species. The *extant* tree
    has only the ancestry of the copies in extant tips.

    Attributes:
        family: The id of the family.
        nodes: The complete tree as a node table.
        n_extant: The number of copies in the extant tips.
    """

    def __init__(self, family: int, nodes: GeneForest, species: SpeciesTree) -> None:
        self.family, self.nodes, self._species = family, nodes, species
        self.n_extant = int(np.count_nonzero(nodes.kind == EXTANT))

    def __repr__(self) -> str:
        return f"<GeneTree: family {self.family}, {self.n_extant:,} extant copies>"

    def newick(self, extant: bool = False) -> str:
        """The tree as Newick text, with branch lengths in units of time.

        Leaves are labelled `<species>_g<id>`, and inner nodes `<kind>_<species>`.

        Args:
            extant: Whether to give the extant tree, which is "" if no copy is left, and not the complete one.
        """
        from zombi_jax.genomes.formats import gene_newicks
        from zombi_jax.io.text import strings

        traversal = complete_traversal(self.nodes)
        traversal = extant_traversal(self.nodes, traversal) if extant else traversal
        return gene_newicks(self.nodes, strings(self._species.labels), traversal)[0].as_py()

    def to_dendropy(
        self, extant: bool = False, taxon_namespace: "dendropy.TaxonNamespace | None" = None
    ) -> "dendropy.Tree":
        """The tree of `newick` as a DendroPy `Tree`, whose nodes have the annotations "lineage" and "kind".

        Args:
            extant: Whether to give the extant tree, and not the complete one.
            taxon_namespace: The namespace to put the leaves in, so that several trees can share one.
        """
        from zombi_jax.genomes.formats import node_labels
        from zombi_jax.io.text import strings
        from zombi_jax.trees.dendropy_trees import DendropyBuilder

        nodes, species = self.nodes, strings(self._species.labels)
        notes = {
            "lineage": species.take(nodes.species_node).to_pylist(),
            "kind": [KINDS[x] for x in nodes.kind],
        }
        labels = node_labels(nodes, species).to_pylist()
        return next(DendropyBuilder(taxon_namespace).trees(nodes, labels, extant, notes, nodes.origin[0]))

    @property
    def reconciliation(self) -> list[Copy]:
        """Every copy of the complete tree with its place in the species tree, parents first."""
        from zombi_jax.genomes.formats import copy_labels
        from zombi_jax.io.text import strings

        nodes, species = self.nodes, [*self._species.labels, None]
        labels = [*copy_labels(nodes, strings(self._species.labels)).to_pylist(), None]
        recipients = np.where(nodes.kind == TRANSFER, nodes.lineage[nodes.sibling[nodes.child]], -1)
        columns = nodes.parent, nodes.lineage, nodes.start, nodes.end, nodes.kind, recipients
        return [
            Copy(label, labels[parent], species[at], start, end, KINDS[kind], species[to])
            for label, parent, at, start, end, kind, to in zip(
                labels[:-1], *(x.tolist() for x in columns), strict=True
            )
        ]

    def recphyloxml(self, extant: bool = False, recoverable: bool = False) -> str:
        """The gene tree within the species tree as recPhyloXML, or "" if it is empty.

        Args:
            extant: Whether to project the history onto the extant trees, and not give the complete ones.
            recoverable: Whether to give that projection only from the last common ancestor of the extant
                genes, and not from the origin of the family.
        """
        from zombi_jax.genomes.formats import recphylos
        from zombi_jax.io.text import strings

        species, traversal, projection = self._species.nodes, complete_traversal(self.nodes), None
        if extant or recoverable:
            projection = project(self.nodes, traversal, species)
            projection = projection.recoverable() if recoverable else projection
            traversal = projection.traversal
        return "".join(
            recphylos(self.nodes, traversal, species, strings(self._species.labels), projection).to_pylist()
        )
