"""Finds the branches of named clades, for a rate that is driven by a `Clade`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from zombi_jax.columns.part import Part
from zombi_jax.inputs.labels import match_names
from zombi_jax.rates.drivers import Clade
from zombi_jax.trees.newick import labels_of
from zombi_jax.trees.nodes import Nodes
from zombi_jax.trees.traversal import complete_traversal, traversal_positions


def _as_labelled(names: list[str], labels: pa.Array) -> list[str]:
    """The names without repeats, each in the spelling that the trees have for it."""
    given = pa.array(names, labels.type)
    if len(labels.filter(pc.is_in(labels, given)).unique()) < len(set(names)):
        known = labels.unique().to_pylist()
        places = match_names(names, known)
        names = [name if place < 0 else known[place] for name, place in zip(names, places, strict=True)]
    return list(dict.fromkeys(names))


def clade_states(clade: Clade, trees: Part, nodes: Nodes) -> Int[np.ndarray, " node"]:
    """The state of each node's branch: the index of its clade, or the number of clades if it is in none.

    A clade is all that descends from the youngest common ancestor of its labels, with that ancestor's own
    branch. Where clades are nested, a branch belongs to the innermost.
    """
    labels, traversal, count = labels_of(trees, nodes), complete_traversal(nodes), len(trees)
    (enter, leave), grown = traversal_positions(traversal), np.diff(nodes.offsets) > 0
    states, ancestors = np.full(len(enter), len(clade.labels), np.int16), np.full(len(enter), -1)
    for state, wanted in enumerate(clade.labels):
        wanted = _as_labelled(wanted, labels)
        place = pc.index_in(labels, pa.array(wanted, labels.type)).fill_null(-1).to_numpy()
        named = np.flatnonzero(place >= 0)
        if (
            short := np.flatnonzero(grown & (np.bincount(nodes.tree[named], minlength=count) < len(wanted)))
        ).size:
            missing = np.setdiff1d(np.arange(len(wanted)), place[named][nodes.tree[named] == short[0]])[0]
            raise ValueError(
                f"the clade {clade.states[state]!r} names {wanted[missing]!r}, "
                f"which tree {trees.columns['replicate'][short[0]]} does not have"
            )
        low, high, ancestor = np.full(count, len(traversal)), np.full(count, -1), np.zeros(count, np.int64)
        np.minimum.at(low, nodes.tree[named], enter[named])
        np.maximum.at(high, nodes.tree[named], enter[named])
        # Parents come first, so the last of the common ancestors is the youngest.
        common = np.flatnonzero((enter <= low[nodes.tree]) & (leave >= high[nodes.tree]))
        np.maximum.at(ancestor, nodes.tree[common], common)
        ancestor = ancestor[nodes.tree]
        inside = (enter >= enter[ancestor]) & (enter <= leave[ancestor])
        if (same := inside & (ancestor == ancestors)).any():
            other = clade.states[states[same.argmax()]]
            raise ValueError(f"{other!r} and {clade.states[state]!r} are the same clade of the tree")
        inner = inside & (ancestor > ancestors)
        states[inner], ancestors[inner] = state, ancestor[inner]
    return states
