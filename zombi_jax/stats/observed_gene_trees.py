"""Reads users' gene trees with the species of their tips, for the statistics of gene trees."""

from collections.abc import Mapping
from os import PathLike
from urllib.parse import unquote

import numpy as np
from jaxtyping import Int

from zombi_jax.coalescent.branches import branch_names
from zombi_jax.genomes.read import one_tree
from zombi_jax.inputs.labels import match_names, some_names
from zombi_jax.io import text
from zombi_jax.io.tables import read_table, reading
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.stats.compared import labelled_written, read_written
from zombi_jax.trees.nodes import Nodes, is_sample


class ObservedGeneTrees:
    """Gene trees of real data, as `read_gene_trees` returns them. `summarize` takes them as one replicate.

    Attributes:
        tree: The species tree.
        nodes: The gene trees as a node table.
        species_node: For each tip among those nodes, the id of its species.
    """

    def __init__(self, tree: SpeciesTree, nodes: Nodes, species_node: Int[np.ndarray, " node"]) -> None:
        self.tree, self.nodes, self.species_node = tree, nodes, species_node

    def __repr__(self) -> str:
        return (
            f"<ObservedGeneTrees: {len(self.nodes.offsets) - 1:,} trees on {self.tree.n_samples:,} species>"
        )

    @property
    def branch_names(self) -> list[str]:
        """The inner branches of the extant species tree, in the order of the statistics."""
        return branch_names(self.tree)


def _pairs_in(source: object) -> Mapping[str, str]:
    """The species of each gene in a table. A header is one more pair, which no tip will ask for."""
    with reading("the species of genes in", source):
        table = read_table(source)
        table = table.without_header() if table.delimiter else table
        if len(table.header) < 2:
            raise ValueError("it needs two columns, the gene and then its species")
        species: dict[str, str] = {}
        for gene, own in zip(table.words(0), table.words(1), strict=True):
            if species.setdefault(gene, own) != own:
                both = f"{species[gene]!r:.80} and {own!r:.80}"
                raise ValueError(f"the gene {gene!r:.80} is in both {both}; genes go in the first column")
        return species


def _places(names: list[str], known: list[str], problem: str) -> list[int]:
    """The index of each name among the known ones. It may be spelled as in an export."""
    underscored = text.underscored(text.portable(text.strings(list(map(str, known))))).to_pylist()
    found = (
        match_names(names, known),
        match_names(map(unquote, names), known),
        match_names(names, underscored),
    )
    places = [next((place for place in each if place >= 0), -1) for each in zip(*found, strict=True)]
    if missing := [name for name, place in zip(names, places, strict=True) if place < 0]:
        raise ValueError(problem.format(some_names(missing)))
    return places


def read_gene_trees(
    trees: str | PathLike[str] | list[str | PathLike[str]],
    tree: SpeciesTree | SpeciesTrees,
    species: object = None,
) -> ObservedGeneTrees:
    """Read gene trees, so that `summarize` gives them the statistics of simulated ones.

    They need no root and no lengths, and may have polytomies, lack species, or have several genes of one.

    Args:
        trees: A Newick or NEXUS file, Newick text, or a list of those.
        tree: The species tree.
        species: The species of each gene: a dict, or a table that begins with those two columns. By default
            a tip has the name of its species.
    """
    tree, read = one_tree(tree), labelled_written([read_written(trees)])
    is_tip = is_sample(read.nodes.fate)
    distinct = read.names.take(read.name[is_tip]).dictionary_encode()
    names, advice = distinct.dictionary.to_pylist(), "; give the species of each gene as species="
    if species is not None:
        pairs, advice = species if isinstance(species, Mapping) else _pairs_in(species), ""
        values = list(map(str, pairs.values()))
        names = [values[place] for place in _places(names, list(pairs), "species has no entry for {}")]
    places = _places(names, tree.tip_names, "the species tree has no tip {}" + advice)
    species_node = np.zeros(len(is_tip), np.int64)
    species_node[is_tip] = np.flatnonzero(is_sample(tree.nodes.fate))[places][distinct.indices.to_numpy()]
    return ObservedGeneTrees(tree, read.nodes, species_node)
