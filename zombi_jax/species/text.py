"""Species trees as Newick and NEXUS text, with sampled ancestors as BEAST or as RevBayes writes them."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from zombi_jax.columns.part import Part
from zombi_jax.io import text
from zombi_jax.trees.newick import labels_of, newicks_of, quoted
from zombi_jax.trees.nodes import Nodes, are_phylograms, is_sampled_tree, nodes_of
from zombi_jax.trees.traversal import complete_traversal, extant_traversal, without_ancestors

NEXUS_HEADER, NEXUS_FOOTER = "#NEXUS\nBEGIN TREES;\n", "END;\n"
Annotations = Mapping[str, pa.Array]  # by name, the text of a value for each node


def as_nodes(ancestors: str) -> bool:
    """Check the keyword `ancestors`, and tell whether sampled ancestors are written as inner nodes."""
    if ancestors not in ("tips", "nodes"):
        raise ValueError(f'ancestors must be "tips" or "nodes", not {ancestors!r:.80}')
    return ancestors == "nodes"


def written(part: Part, nodes: Nodes, texts: pa.Array, extant: bool, ancestors: str) -> pa.Array:
    """The Newick text of each tree, given what to write for each node."""
    traversal = complete_traversal(nodes)
    if extant or is_sampled_tree(part):
        traversal = extant_traversal(nodes, traversal)
    if as_nodes(ancestors):
        traversal, shown = without_ancestors(nodes, traversal)
        texts = texts.take(shown)
    return newicks_of(nodes, texts, traversal)


def newicks(part: Part, extant: bool, ancestors: str) -> list[str]:
    """The Newick text of each tree in a part."""
    nodes = nodes_of(part)
    return written(part, nodes, quoted(labels_of(part, nodes)), extant, ancestors).to_pylist()


def tree_commands(
    part: Part, nodes: Nodes, labels: pa.Array, annotations: Annotations, extant: bool, ancestors: str
) -> pa.Array:
    """For each tree, its line in the TREES block of a NEXUS file, or "" if there is nothing to write.

    Each node has a comment with its `time` since the origin, and with the `annotations`.
    """
    values = dict(annotations) if are_phylograms(part) else {"time": text.digits(nodes.end), **annotations}
    fields = [piece for name, cells in values.items() for piece in (",", f"{name}=", cells)]
    texts = text.glue(quoted(labels), "[&", *fields[1:], "]") if fields else quoted(labels)
    trees = written(part, nodes, texts, extant, ancestors)
    lines = text.glue("  TREE replicate_", text.digits(part.columns["replicate"]), " = [&R] ", trees, "\n")
    return text.where(text.lengths(trees) > 0, lines, "")


def nexus(parts: Iterable[tuple[Part, Annotations]], extant: bool, ancestors: str) -> str:
    """A NEXUS file with the trees of some parts."""
    lines = []
    for part, annotations in parts:
        nodes = nodes_of(part)
        lines += tree_commands(
            part, nodes, labels_of(part, nodes), annotations, extant, ancestors
        ).to_pylist()
    return "".join([NEXUS_HEADER, *lines, NEXUS_FOOTER])
