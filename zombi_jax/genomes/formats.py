"""Gene trees as text: the names of gene copies, Newick, recPhyloXML, and the input of GeneRax and AleRax."""

import re

import numpy as np
import pyarrow as pa

from zombi_jax.columns.ragged import Table
from zombi_jax.genomes.forest import KINDS, ORIGINATION, GeneForest
from zombi_jax.io import text
from zombi_jax.results.export import Files
from zombi_jax.trees.newick import newicks_of, quoted
from zombi_jax.trees.nodes import EXTANT, Nodes, daughters_of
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


_FOLDER = "generax/"
_TREE, _MAP = "gene_trees/fam{}.nwk", "mappings/fam{}.map"
_LISTS = {"families_generax.txt": "starting_gene_tree", "families_alerax.txt": "gene_tree"}
_SPECIES = "species_tree.nwk"
FILES = tuple(_FOLDER + name for name in (_TREE, _MAP, _SPECIES, *_LISTS))
_LEAST_COPIES = 3  # for an unrooted tree


def files_of(forest: GeneForest, extant: np.ndarray, species: Nodes, labels: pa.Array) -> dict[str, Files]:
    """The input files of GeneRax and AleRax, for the families that have enough extant copies.

    `extant` is the traversal of the extant gene trees. `species` has one tree for each replicate, and
    `labels` has the names of its nodes.
    """
    names = text.portable(text.restored(labels))
    copies, is_tip = copy_labels(forest, names), forest.kind == EXTANT
    tips = np.flatnonzero(is_tip)
    offsets = np.searchsorted(tips, forest.offsets)
    trees = np.flatnonzero(np.diff(offsets) >= _LEAST_COPIES)
    rows, families = forest.row[forest.offsets[trees]], forest.family[forest.offsets[trees]]
    newicks = newicks_of(forest, text.where(is_tip, copies, ""), extant, forest.origin)
    maps = text.runs(text.tsv_lines(copies.take(tips), names.take(forest.species_node[tips])), offsets)
    species_trees = newicks_of(species, names, extant_traversal(species, complete_traversal(species)))
    used, firsts = np.unique(rows, return_index=True)
    files = {
        _TREE: Files(rows, text.glue(newicks.take(trees), "\n"), families),
        _MAP: Files(rows, maps.take(trees), families),
        _SPECIES: Files(used, text.glue(species_trees.take(used), "\n")),
    }
    ids = text.digits(families)
    tree, mapping = (text.glue(start, ids, end) for start, end in (_TREE.split("{}"), _MAP.split("{}")))
    for name, key in _LISTS.items():
        entries = text.glue("- fam", ids, f"\n{key} = ", tree, "\nmapping = ", mapping, "\n")
        files[name] = Files(used, text.glue("[FAMILIES]\n", text.runs(entries, np.append(firsts, len(rows)))))
    return {_FOLDER + name: each for name, each in files.items()}


# The recPhyloXML tag for each of `forest.KINDS`.
_TAGS = ("speciation", "leaf", "leaf", "leaf", "loss", "duplication", "branchingOut", *["duplication"] * 2)
_HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n<recPhylo xmlns="http://www.recg.org">\n'


def _escaped(label: str) -> str:
    """A label as XML text. XML cannot hold most control characters, so those are percent-encoded."""
    label = text.percent_encoded(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", label)
    return re.sub(r"""[&<>"'\t\n\r]""", lambda sign: f"&#{ord(sign[0])};", label)


def _preorder(traversal: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """The nodes in preorder, and for each the closing tags that come between it and the next."""
    enters = np.flatnonzero(traversal & 1 == 0)
    return traversal[enters] >> 1, text.repeated("</clade>\n", np.diff(enters, append=len(traversal)) - 1)


def _phylogenies(nodes: Nodes, clades: pa.Array) -> pa.Array:
    """Join the text of the nodes of each tree into one `<phylogeny>` element."""
    return text.glue('<phylogeny rooted="true">\n', text.runs(clades, nodes.offsets), "</phylogeny>\n")


def _gene_clades(forest: GeneForest, traversal: np.ndarray, names: pa.Array) -> pa.Array:
    """The opening `<clade>` element of each copy in preorder, with the closing tags that follow it.

    The text that depends only on a species or on a kind is made first, since there are far fewer of those.
    """
    order, closing = _preorder(traversal)
    species_node = forest.species_node[order]
    arrivals = text.glue('<transferBack destinationSpecies="', names, '"/>')
    return text.glue(
        "<clade><name>",
        copy_labels(forest, names).take(order),
        "</name><eventsRec>",
        pa.concat_arrays([text.strings([""]), arrivals]).take((species_node + 1) * forest.has_arrived[order]),
        text.choose([f'<{tag} speciesLocation="' for tag in _TAGS], forest.kind[order]),
        text.glue(names, '"/></eventsRec>\n').take(species_node),
        closing,
    )


def recphylos(forest: GeneForest, traversal: np.ndarray, species: Nodes, labels: pa.Array) -> pa.Array:
    """A recPhyloXML document for each gene tree that is not empty. `traversal` is the complete one."""
    names, grown = text.escaped(_escaped, labels), np.flatnonzero(np.diff(forest.offsets))
    order, closing = _preorder(complete_traversal(species))
    species_trees = _phylogenies(species, text.glue("<clade><name>", names.take(order), "</name>\n", closing))
    return text.glue(
        f"{_HEAD}<spTree>\n",
        species_trees.take(species.tree[forest.species_node[forest.offsets[grown]]]),
        "</spTree>\n<recGeneTree>\n",
        _phylogenies(forest, _gene_clades(forest, traversal, names)).take(grown),
        "</recGeneTree>\n</recPhylo>\n",
    )
