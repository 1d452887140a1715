"""Gene trees as text: the names of gene copies, Newick and recPhyloXML."""

import re

import numpy as np
import pyarrow as pa

from zombi_jax.columns.ragged import Table
from zombi_jax.genomes.forest import KINDS, ORIGINATION, GeneForest
from zombi_jax.genomes.projection import Projection
from zombi_jax.io import text
from zombi_jax.trees.newick import newicks_of, quoted
from zombi_jax.trees.nodes import Nodes, daughters_of
from zombi_jax.trees.traversal import complete_traversal, extant_traversal


def copy_labels(forest: GeneForest, species: pa.Array, entries: np.ndarray | slice = np.s_[:]) -> pa.Array:
    """The label `<species>_g<id>` of each copy, or of some. `species` has the labels of the species nodes."""
    return text.glue(species.take(forest.species_node[entries]), "_g", text.digits(forest.copy[entries]))


def node_labels(forest: GeneForest, species: pa.Array) -> pa.Array:
    """The label of each node in Newick: that of the copy at a leaf, and `<kind>_<species>` elsewhere."""
    inner = text.glue(text.choose(KINDS, forest.kind), "_", species.take(forest.species_node))
    return text.where(forest.child < 0, copy_labels(forest, species), inner)


def gene_newicks(forest: GeneForest, species: pa.Array, traversal: np.ndarray) -> pa.Array:
    """The Newick text of each gene tree, as far as the traversal visits it."""
    return newicks_of(forest, quoted(node_labels(forest, species)), traversal, forest.origin)


def parents_and_children(forest: GeneForest, events: Table) -> tuple[Table, Table]:
    """Two tables with a row for each event: the `entry` of the copies it ends, and begins."""
    entry, begins = events["entry"], events["kind"] == ORIGINATION
    pairs = np.column_stack([entry, forest.victim[entry]])
    has = (pairs >= 0) & ~begins[:, None]
    offsets, daughters = daughters_of(forest, entry)
    children = Table.of(np.where(begins, 1, np.diff(offsets)), {})
    entries = children.spread(entry)
    entries[children.spread(~begins)] = daughters[np.repeat(~begins, np.diff(offsets))]
    return Table.of(has.sum(axis=1), {"entry": pairs[has]}), Table(children.offsets, {"entry": entries})


# The recPhyloXML tag for each of `projection.PROJECTED_KINDS`.
_TAGS = (
    "speciation",
    *["leaf"] * 3,
    "loss",
    "duplication",
    "branchingOut",
    *["duplication"] * 2,
    "bifurcationOut",
)
_HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n<recPhylo xmlns="http://www.recg.org">\n'


def _escaped(label: str) -> str:
    """A label as XML text. XML cannot hold most control characters, so those are percent-encoded."""
    label = text.percent_encoded(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", label)
    return re.sub(r"""[&<>"'\t\n\r]""", lambda sign: f"&#{ord(sign[0])};", label)


def _preorder(traversal: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """The nodes in preorder, and for each the closing tags that come between it and the next."""
    enters = np.flatnonzero(traversal & 1 == 0)
    return traversal[enters] >> 1, text.repeated("</clade>\n", np.diff(enters, append=len(traversal)) - 1)


def _phylogenies(trees: np.ndarray, count: int, clades: pa.Array) -> pa.Array:
    """Join the text of the nodes into a `<phylogeny>` element for each tree, given the tree of each node."""
    offsets = np.searchsorted(trees, np.arange(count + 1))
    return text.glue('<phylogeny rooted="true">\n', text.runs(clades, offsets), "</phylogeny>\n")


def recphylos(
    forest: GeneForest,
    traversal: np.ndarray,
    species: Nodes,
    labels: pa.Array,
    projection: Projection | None = None,
) -> pa.Array:
    """A recPhyloXML document for each gene tree that a traversal visits.

    That is the complete traversal, or else that of a `projection`, which lies in the extant species trees.
    """
    names, (order, closing) = text.escaped(_escaped, labels), _preorder(traversal)
    of_species = complete_traversal(species)
    if projection is None:
        kind, branch, has_arrived = forest.kind[order], forest.species_node[order], forest.has_arrived[order]
    else:
        kind, branch, has_arrived = projection.kind, projection.branch, projection.has_arrived
        of_species = extant_traversal(species, of_species)
    # The text that depends only on a species or on a kind is made first, since there are far fewer of those.
    arrivals, places = (
        pa.concat_arrays([text.strings([none]), text.glue(start, names, f'"{end}')])
        for none, start, end in (
            ("", '<transferBack destinationSpecies="', "/>"),
            ("/></eventsRec>\n", ' speciesLocation="', "/></eventsRec>\n"),
        )
    )
    clades = text.glue(
        "<clade><name>",
        copy_labels(forest, names, order),
        "</name><eventsRec>",
        arrivals.take((branch + 1) * has_arrived),
        text.choose([f"<{tag}" for tag in _TAGS], kind),
        places.take(branch + 1),
        closing,
    )
    trees, (nodes, closing) = forest.tree[order], _preorder(of_species)
    species_clades = text.glue("<clade><name>", names.take(nodes), "</name>\n", closing)
    species_trees = _phylogenies(species.tree[nodes], len(species.offsets) - 1, species_clades)
    firsts = np.flatnonzero(np.diff(trees, prepend=-1))
    return text.glue(
        f"{_HEAD}<spTree>\n",
        species_trees.take(species.tree[forest.species_node[order[firsts]]]),
        "</spTree>\n<recGeneTree>\n",
        _phylogenies(trees, len(forest.offsets) - 1, clades).take(trees[firsts]),
        "</recGeneTree>\n</recPhylo>\n",
    )
