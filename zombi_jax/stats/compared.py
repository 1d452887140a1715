"""The trees that `tree_distances` compares: those of each level's ensembles, and those in users' files."""

import re
from functools import singledispatch
from itertools import chain
from os import PathLike
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from zombi_jax.coalescent.forest import GeneTreeIndex
from zombi_jax.coalescent.result import Coalescents
from zombi_jax.coalescent.text import labels_in
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import offsets_of
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.genomes.formats import copy_labels
from zombi_jax.genomes.result import Genomes
from zombi_jax.io import text
from zombi_jax.io.trees import ParsedTree
from zombi_jax.sequences.result import Sequences
from zombi_jax.sequences.text import SequenceText
from zombi_jax.species.read import tree_file_text
from zombi_jax.species.result import SpeciesTrees
from zombi_jax.trees.newick import labels_of
from zombi_jax.trees.nodes import EXTANT, SPECIATION, Nodes, nodes_of, siblings_of
from zombi_jax.trees.reading import inferred_trees

_REPLICATE, _FAMILY = re.compile(r"replicate_(\d+)"), re.compile(r"fam(\d{1,18})")


class LabelledTrees(NamedTuple):
    """The trees of some replicates, with the names of their tips. Only observed tips are compared.

    Attributes:
        nodes: The complete trees, by replicate.
        counts: The number of trees in each replicate.
        names, name: Some names, and for each node the index of its own among them.
        species: For gene trees, the same two for the species that each node is in. Otherwise None.
    """

    nodes: Nodes
    counts: Int[np.ndarray, " replicate"]
    names: pa.Array
    name: Int[np.ndarray, " node"]
    species: tuple[pa.Array, Int[np.ndarray, " node"]] | None = None


@singledispatch
def labelled_trees(ensemble: Any, part: Part) -> LabelledTrees:
    """The trees in a part of an ensemble."""
    hint = "; give its .trees" * hasattr(ensemble, "trees")
    raise TypeError(f"{type(ensemble).__name__} has no trees of its own to compare{hint}")


@labelled_trees.register
def _(ensemble: SpeciesTrees, part: Part) -> LabelledTrees:
    nodes = nodes_of(part)
    return LabelledTrees(nodes, np.ones(len(part), np.int64), labels_of(part, nodes), nodes.entries)


@labelled_trees.register
def _(ensemble: Genomes, part: Part) -> LabelledTrees:
    index = ensemble.species_index_of(part)
    forest = ensemble.forest_of(part, index)
    species = labels_of(ensemble.trees_with(np.unique(part.columns["tree"])), index.nodes)
    is_tip = forest.fate == EXTANT
    names = copy_labels(forest, species, np.flatnonzero(is_tip))
    counts = part.columns["families"].clip(0)
    return LabelledTrees(forest, counts, names, offsets_of(is_tip)[:-1], (species, forest.species_node))


@labelled_trees.register
def _(ensemble: Coalescents, part: Part) -> LabelledTrees:
    index = GeneTreeIndex.of(ensemble, part)
    forest, species = index.forest(), labels_of(index.species_part, index.species)
    is_tip = forest.fate == EXTANT
    names, counts = labels_in(forest, species, is_tip), index.table.counts
    return LabelledTrees(forest, counts, names, offsets_of(is_tip)[:-1], (species, forest.species_node))


@labelled_trees.register
def _(ensemble: Sequences, part: Part) -> LabelledTrees:
    texts = SequenceText(ensemble, part)
    nodes = texts.trees.families
    species = (texts.species_labels, texts.trees.species_nodes) if texts.on_gene_trees else None
    return LabelledTrees(nodes, texts.families.counts, texts.labels, nodes.entries, species)


def has_gene_trees(ensemble: object) -> bool:
    """Whether each replicate of an ensemble has a tree for each of its families or loci, and not just one."""
    return (
        ensemble.layout["families"] is not None
        if isinstance(ensemble, Sequences)
        else isinstance(ensemble, OnTrees)
    )


def is_written(trees: object) -> bool:
    """Whether trees are given as a file or as text, or as a list of those."""
    return isinstance(trees, str | PathLike | list | tuple)


def _is_text(trees: object) -> bool:
    return isinstance(trees, str) and (";" in trees or trees.startswith("(")) and trees.lstrip()[0] in "(#["


def in_order_of_ids(files: object, replicates: list[int]) -> object:
    """Sort files by any `replicate_<id>` in their paths and any `fam<id>` in their names, as exports have.

    A shell lists `fam10` before `fam2`, and trees with the same tips can be paired only by their order.
    """
    if not isinstance(files, list | tuple):
        return files
    if not all(isinstance(each, str | PathLike) and not _is_text(each) for each in files):
        return [in_order_of_ids(each, replicates) for each in files]
    paths, rows = list(map(PurePath, files)), {str(id): row for row, id in enumerate(replicates)}
    owners = [rows.get(["", *_REPLICATE.findall(str(path))][-1], -1) for path in paths]
    if -1 in owners:  # then files that differ only in their family stay together
        groups: dict[PurePath, int] = {}
        owners = [groups.setdefault(x.parent / _FAMILY.sub("", x.name), len(groups)) for x in paths]
    families = [int(found[1]) if (found := _FAMILY.search(path.name)) else 0 for path in paths]
    return [files[place] for place in np.lexsort((families, owners))]


def read_written(trees: object) -> list[ParsedTree]:
    """All trees in a file, in Newick text, or in a list of those."""
    if isinstance(trees, list | tuple):
        return list(chain.from_iterable(map(read_written, trees)))
    if not isinstance(trees, str | PathLike):
        raise TypeError(f"a list of trees must hold files or Newick text, not {trees!r:.60}")
    if _is_text(trees):
        return inferred_trees(str(trees), "<text>")
    return inferred_trees(tree_file_text(trees), str(trees))


def labelled_written(groups: list[list[ParsedTree]]) -> LabelledTrees:
    """The trees that were read, in a group for each replicate. A length that is not given is NaN."""
    trees = list(chain.from_iterable(groups))
    offsets = offsets_of(np.array([len(tree.parent) for tree in trees], np.int64))
    parent = np.array([node for tree in trees for node in tree.parent], np.int64)
    parent = np.where(parent < 0, -1, parent + offsets[:-1].repeat(np.diff(offsets)))
    fate = np.full(len(parent), EXTANT, np.int8)
    fate[parent[parent >= 0]] = SPECIATION
    length = np.array([float(each or "nan") for tree in trees for each in tree.length])
    nodes = Nodes(offsets, parent, np.full(len(parent), np.nan), fate, siblings_of(parent), length)
    names = text.strings([label for tree in trees for label in tree.label])
    return LabelledTrees(nodes, np.array(list(map(len, groups))), names, nodes.entries)
