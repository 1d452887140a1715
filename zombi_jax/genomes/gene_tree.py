"""The gene tree of one family."""

from typing import Any, NamedTuple

import numpy as np

from zombi_jax.genomes.forest import KINDS, TRANSFER, GeneForest
from zombi_jax.species.result import SpeciesTree
from zombi_jax.trees.nodes import EXTANT


class Copy(NamedTuple):
    """A branch of a gene tree. It lies in `lineage` from `start` to `end`, where it ends by `kind`."""

    label: str
    parent: str | None
    lineage: str
    start: float
    end: float
    kind: str
    recipient: str | None


class GeneTree:
    """One family in one replicate.

    Attributes:
        family: Its id.
        nodes: The complete tree as arrays.
        n_extant: Its copies in the extant tips.
    """

    def __init__(self, family: int, nodes: GeneForest, species: SpeciesTree) -> None:
        self.family, self.nodes, self._species = family, nodes, species
        self.n_extant = int(np.count_nonzero(nodes.kind == EXTANT))

    def __repr__(self) -> str:
        return f"<GeneTree: family {self.family}, {self.n_extant:,} extant copies>"

    def newick(self, extant: bool = False) -> str:
        """The complete tree, or the tree of the extant copies, which is "" if there are none."""
        from zombi_jax.genomes.formats import gene_newicks
        from zombi_jax.io.text import strings
        from zombi_jax.trees.traversal import complete_traversal, extant_traversal

        traversal = complete_traversal(self.nodes)
        traversal = extant_traversal(self.nodes, traversal) if extant else traversal
        return gene_newicks(self.nodes, strings(self._species.labels), traversal)[0].as_py()

    def to_dendropy(self, extant: bool = False, taxon_namespace: Any = None) -> Any:
        """The tree of `newick` as a DendroPy `Tree`. Each node has the annotations "lineage" and "kind"."""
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
        """Every copy of the complete tree, parents first."""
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

    def recphyloxml(self) -> str:
        """The complete tree within the complete species tree, or "" if the family never had a copy."""
        from zombi_jax.genomes.formats import recphylos
        from zombi_jax.io.text import strings
        from zombi_jax.trees.traversal import complete_traversal

        labels = strings(self._species.labels)
        return "".join(
            recphylos(self.nodes, complete_traversal(self.nodes), self._species.nodes, labels).to_pylist()
        )
