"""Converts node tables to DendroPy's trees directly, so that no name is parsed and no tree is too deep."""

from collections.abc import Iterator, Mapping, Sequence

import dendropy
import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.trees.newick import labels_of
from zombi_jax.trees.nodes import Nodes, is_sampled_tree, nodes_of
from zombi_jax.trees.traversal import complete_traversal, extant_traversal, postorder_branches


class DendropyBuilder:
    """Makes DendroPy trees that share a taxon namespace: the given one, extended as needed, or a new one."""

    def __init__(self, namespace: dendropy.TaxonNamespace | None) -> None:
        if namespace is None:
            namespace = dendropy.TaxonNamespace(is_case_sensitive=True)
        if not isinstance(namespace, dendropy.TaxonNamespace):
            raise TypeError(f"taxon_namespace must be a dendropy.TaxonNamespace, not {namespace!r:.80}")
        # A dict, because DendroPy's own search for a label goes through all the taxa.
        self.namespace, self._taxa = namespace, {taxon.label: taxon for taxon in namespace}

    def _taxon(self, label: str) -> dendropy.Taxon:
        if label not in self._taxa:
            self._taxa[label] = self.namespace.new_taxon(label)
        return self._taxa[label]

    def trees(
        self,
        nodes: Nodes,
        labels: Sequence[str],
        extant: bool,
        annotations: Mapping[str, Sequence[object]] | None = None,
        origin: float = 0.0,
    ) -> Iterator[dendropy.Tree]:
        """Each tree of a node table. A tree without tips becomes a lone node without a taxon.

        Args:
            labels: The label of each node.
            extant: Whether to prune the trees to their extant tips.
            annotations: For each name, the value that each node is annotated with.
            origin: When the stems start.
        """
        traversal = complete_traversal(nodes)
        branches = postorder_branches(nodes, extant_traversal(nodes, traversal) if extant else traversal)
        lengths = nodes.end[branches.node] - np.where(branches.is_root, origin, branches.start)
        clades: list[list[dendropy.Node]] = [[]]
        for entry, length, opens in zip(
            *(x.tolist() for x in (branches.node, lengths, branches.opens)), strict=True
        ):
            node = dendropy.Node(edge_length=length)
            if opens < 0:
                node.label = labels[entry]
                node.set_child_nodes(clades.pop())
            else:
                node.taxon = self._taxon(labels[entry])
                clades += [[] for _ in range(opens)]
            for name, values in (annotations or {}).items():
                node.annotations.add_new(name, values[entry])
            clades[-1].append(node)
        roots = dict(zip(nodes.tree[branches.node[branches.is_root]].tolist(), clades[0], strict=True))
        for row in range(len(nodes.offsets) - 1):
            yield dendropy.Tree(seed_node=roots.get(row), taxon_namespace=self.namespace, is_rooted=True)

    def species_trees(self, part: Part, extant: bool) -> Iterator[dendropy.Tree]:
        """The trees of a part, labelled with their replicate ids."""
        nodes = nodes_of(part)
        trees = self.trees(nodes, labels_of(part, nodes).to_pylist(), extant or is_sampled_tree(part))
        for tree, replicate in zip(trees, part.columns["replicate"].tolist(), strict=True):
            tree.label = str(replicate)
            yield tree
