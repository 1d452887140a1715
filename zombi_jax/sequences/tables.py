"""The tables of a part of sequences, and the trees that they describe."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zombi_jax.ragged import offsets_of
from zombi_jax.results.part import Part
from zombi_jax.species.nodes import Nodes, nodes_of, siblings_of

CLOCK = "clock"  # the `length` of each branch of the species tree
COPIES = "copies"  # on gene trees: the `family`, `parent`, `lineage`, `fate` and `length` of each copy
TIPS, ANCESTORS = "tips", "ancestors"  # the `states` of the extant nodes, and of all others, in order
FOUNDERS = "founders"  # for each family, its first `states` and the `classes` of its sites


class Trees(NamedTuple):
    """The phylograms of a part. Those of `families` are by replicate and then by family.

    Attributes:
        species: A tree for each replicate, which is empty if that is flagged.
        hosts: For each node of the families, its entry among the species.
    """

    species: Nodes
    families: Nodes
    hosts: np.ndarray


def _with_lengths(offsets: np.ndarray, parent: np.ndarray, fate: np.ndarray, length: np.ndarray) -> Nodes:
    return Nodes(offsets, parent, np.full(len(parent), np.nan), fate, siblings_of(parent), length)


def trees_of(part: Part, species: Part) -> Trees:
    """`species` has the tree of each row of the part, emptied where the row is flagged."""
    dated = nodes_of(species)
    clock = replace(dated, given_length=part.tables[CLOCK]["length"])
    if COPIES not in part.tables:
        return Trees(clock, clock, np.arange(len(dated.end)))
    copies, firsts = part.tables[COPIES], offsets_of(part.columns["families"].clip(0))
    sizes = np.bincount(copies.spread(firsts[:-1]) + copies["family"], minlength=firsts[-1])
    parent = np.where(copies["parent"] < 0, -1, copies.spread(copies.offsets[:-1]) + copies["parent"])
    genes = _with_lengths(offsets_of(sizes), parent, copies["fate"], copies["length"])
    return Trees(clock, genes, copies.spread(dated.offsets[:-1]) + copies["lineage"])
