"""Depth-first traversals of whole forests, in array operations: no Python loop, and no limit on depth.

A *traversal* is an Euler tour, which meets each node twice. It is an array of *moves*, in which `2 * entry`
enters a node and `2 * entry + 1` leaves it. A *complete* traversal visits every node. The traversal of a
pruned tree is a complete one with some moves left out.

The functions up to `leads_to` also take arrays of JAX, where each entry of padding counts as a tree of its
own.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.operations import assigned_where, compressed, followed
from zombi_jax.inputs.traced import assigned, namespace
from zombi_jax.trees.nodes import ANCESTOR, Nodes, is_sample

Traversal: TypeAlias = Int[np.ndarray, " move"]


class PostorderBranches(NamedTuple):
    """The branches of a forest in postorder: daughters before parents, and one tree after another.

    That is the order in which Newick writes them.

    Attributes:
        node: The entry of the node at the end of the branch.
        start: When the branch starts.
        opens: For a leaf, the number of clades whose first leaf it is, which in Newick is the number of
            brackets that open before it. -1 for an inner node.
        has_next: Whether another daughter of its parent follows.
        is_root: Whether it is the stem of its tree.
    """

    node: Int[np.ndarray, " branch"]
    start: Float[np.ndarray, " branch"]
    opens: Int[np.ndarray, " branch"]
    has_next: Bool[np.ndarray, " branch"]
    is_root: Bool[np.ndarray, " branch"]


def complete_traversal(nodes: Nodes) -> Traversal:
    """The traversal of every node of every tree."""
    size = 2 * len(nodes.end)
    if not size:
        return np.zeros(0, np.int32)
    xp, entries = nodes.table.xp, nodes.entries.astype(np.int32)
    # The moves form a linked list. Entering a node is followed by entering its first daughter, and leaving it
    # by entering its next sister, or the next root.
    entered = xp.where(nodes.child < 0, 2 * entries + 1, 2 * nodes.child)
    left = xp.where(nodes.sibling < 0, 2 * nodes.parent + 1, 2 * nodes.sibling)
    roots = compressed(entries, nodes.parent < 0, 0)
    left = assigned_where(left, roots, 2 * xp.roll(roots, -1), (roots > 0) | (xp.arange(len(roots)) == 0))
    return followed(xp.stack([entered, left], axis=1, dtype=np.int32).ravel())


def traversal_positions(traversal: Traversal) -> tuple[Int[np.ndarray, " node"], Int[np.ndarray, " node"]]:
    """For each node, the index of the move that enters it and of the move that leaves it.

    The traversal must be complete.
    """
    moves = namespace(traversal).arange(len(traversal), dtype=np.int32)
    positions = assigned(moves.copy(), traversal, moves)
    return positions[::2], positions[1::2]


def preorder_ranks(nodes: Nodes) -> tuple[Int[np.ndarray, " node"], Int[np.ndarray, " node"]]:
    """The rank of each node in preorder, and the rank of the last node that descends from it."""
    traversal = complete_traversal(nodes)
    entered = (traversal & 1 == 0).cumsum(dtype=nodes.offsets.dtype) - 1
    ranks = assigned(entered.copy(), traversal, entered)
    return ranks[::2], ranks[1::2]


def clade_ranges(
    marked: Bool[np.ndarray, " node"], traversal: Traversal
) -> tuple[Int[np.ndarray, " node"], Int[np.ndarray, " node"]]:
    """How many marked nodes a complete traversal has left when it enters each node, and when it leaves it.

    With the marked nodes numbered in postorder, that is the range of those in the node's clade.
    """
    passed = (marked[traversal >> 1] & (traversal & 1 == 1)).cumsum(dtype=np.int32)
    seen = assigned(passed.copy(), traversal, passed)
    return seen[::2], seen[1::2]


def clade_counts(marked: Bool[np.ndarray, " node"], traversal: Traversal) -> Int[np.ndarray, " node"]:
    """How many of each node and its descendants are marked. The traversal must be complete."""
    first, stop = clade_ranges(marked, traversal)
    return stop - first


def leads_to(marked: Bool[np.ndarray, " node"], traversal: Traversal) -> Bool[np.ndarray, " node"]:
    """Whether each node is marked, or has a descendant that is. The traversal must be complete."""
    return clade_counts(marked, traversal) > 0


def in_marked_clades(marked: Bool[np.ndarray, " node"], traversal: Traversal) -> Bool[np.ndarray, " node"]:
    """Whether each node of a traversal is marked, or descends from one of its nodes that is."""
    depth = np.zeros(2 * len(marked), np.int32)
    depth[traversal] = (marked[traversal >> 1] * (1 - 2 * (traversal & 1))).cumsum(dtype=np.int32)
    return depth[::2] > 0


def nearest_marked(nodes: Nodes, marked: Bool[np.ndarray, " node"]) -> Int[np.ndarray, " node"]:
    """For each node, the entry of the first that is marked on its way to the root, or else of the root."""
    nearest = np.where(marked | (nodes.parent < 0), nodes.entries, nodes.parent)
    while not np.array_equal(nearest, further := nearest[nearest]):
        nearest = further
    return nearest


def joined_lengths(nodes: Nodes, traversal: Traversal) -> Float[np.ndarray, " node"]:
    """The branch lengths of a pruned tree: from each visited node up to its nearest visited ancestor."""
    if len(traversal) == 2 * len(nodes.end):
        return nodes.length
    visited, complete = np.zeros(len(nodes.end), bool), complete_traversal(nodes)
    visited[traversal >> 1] = True
    preorder = complete[complete & 1 == 0] >> 1
    preorder = preorder[leads_to(visited, complete)[preorder]]
    # In preorder, the branches that are joined into one follow one another.
    owners = preorder[visited[preorder]][np.cumsum(visited[preorder]) - visited[preorder]]
    return np.bincount(owners, nodes.length[preorder], len(visited)).astype(np.float64)


def extant_traversal(nodes: Nodes, traversal: Traversal) -> Traversal:
    """A complete traversal, pruned to the extant trees.

    It keeps the extant tips, and the nodes that have an extant tip under two or more of their daughters.
    """
    kept = is_sample(nodes.fate)
    survives = leads_to(kept, traversal)
    inner = np.flatnonzero(nodes.child >= 0)
    if nodes.paired:
        first = nodes.child[inner]
        kept[inner] = survives[first] & survives[first + 1]
    else:
        kept[inner] = np.bincount(nodes.parent[survives] + 1, minlength=len(kept) + 1)[inner + 1] > 1
    return traversal[kept[traversal >> 1]]


def without_ancestors(nodes: Nodes, traversal: Traversal) -> tuple[Traversal, Int[np.ndarray, " node"]]:
    """A traversal in which each sampled ancestor takes the place of its parent, and so has one daughter.

    The second result has, for each node, the entry of the node that stands in its place. An ancestor with
    several sisters stays a tip.
    """
    shown, ancestors = np.arange(len(nodes.end)), np.flatnonzero(nodes.fate == ANCESTOR)
    if not nodes.paired:
        ancestors = ancestors[np.bincount(nodes.parent + 1)[nodes.parent[ancestors] + 1] == 2]
    shown[nodes.parent[ancestors]], is_visited = ancestors, np.ones(len(shown), bool)
    is_visited[ancestors] = False
    return traversal[is_visited[traversal >> 1]], shown


def postorder_branches(nodes: Nodes, traversal: Traversal) -> PostorderBranches:
    """The branches of the forest that a traversal visits, be it complete or pruned."""
    leaving = np.flatnonzero(traversal & 1)
    node = traversal[leaving] >> 1
    # How many more nodes the traversal has entered than it has left.
    depth = leaving - np.arange(1, len(traversal), 2)
    is_root = depth == 0
    opens = np.diff(leaving, prepend=-1) - 2
    has_next = ~is_root & (np.roll(opens, -1) >= 0)
    # A last daughter is left just before its parent.
    parent = np.roll(node, -1)
    if nodes.paired:
        # The first of two sisters is entered just after its parent.
        entered_after = np.empty(2 * len(nodes.end), np.int32)
        entered_after[traversal[1:]] = traversal[:-1]
        parent = np.where(has_next, entered_after[2 * node] >> 1, parent)
    else:
        # Among the nodes of one depth, sisters are left one after another.
        order = np.argsort(depth, kind="stable")
        last = np.flatnonzero(~has_next[order])
        parent[order] = np.repeat(parent[order[last]], np.diff(last, prepend=-1))
    return PostorderBranches(node, np.where(is_root, 0.0, nodes.end[parent]), opens, has_next, is_root)
