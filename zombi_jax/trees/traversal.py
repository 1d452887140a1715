"""Depth-first traversals of whole forests, in array operations: no Python loop, and no limit on depth.

A *traversal* is an Euler tour, which meets each node twice. It is an array of *moves*, in which `2 * entry`
enters a node and `2 * entry + 1` leaves it. A *complete* traversal visits every node. The traversal of a
pruned tree is a complete one with some moves left out.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from zombi_jax.trees.nodes import EXTANT, Nodes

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
    inner, roots = np.flatnonzero(nodes.child >= 0), np.flatnonzero(nodes.parent < 0)
    first = 2 * nodes.child[inner]
    # After entering a leaf, or leaving the first of two sisters, the next move is simply the next number.
    following = np.arange(1, size + 1, dtype=np.int32)
    following[2 * inner] = first
    if nodes.paired:
        following[first + 3] = 2 * inner + 1
    else:
        following[1::2] = np.where(nodes.sibling < 0, 2 * nodes.parent + 1, 2 * nodes.sibling)
    following[2 * roots + 1] = 2 * np.roll(roots, -1)
    # The moves now form a linked list, which SciPy's graph search follows in compiled code.
    path = csr_array((np.ones(size), following, np.arange(size + 1, dtype=np.int32)), shape=(size, size))
    return breadth_first_order(path, 0, return_predecessors=False)


def traversal_positions(traversal: Traversal) -> tuple[Int[np.ndarray, " node"], Int[np.ndarray, " node"]]:
    """For each node, the index of the move that enters it and of the move that leaves it.

    The traversal must be complete.
    """
    positions = np.empty(len(traversal), np.int64)
    positions[traversal] = np.arange(len(traversal))
    return positions[::2], positions[1::2]


def preorder_ranks(nodes: Nodes) -> tuple[Int[np.ndarray, " node"], Int[np.ndarray, " node"]]:
    """The rank of each node in preorder, and the rank of the last node that descends from it."""
    traversal = complete_traversal(nodes)
    entered = np.cumsum(traversal & 1 == 0) - 1
    enter, leave = traversal_positions(traversal)
    return entered[enter], entered[leave]


def leads_to(marked: Bool[np.ndarray, " node"], traversal: Traversal) -> Bool[np.ndarray, " node"]:
    """Whether each node is marked, or has a descendant that is. The traversal must be complete."""
    seen = np.empty(len(traversal), np.int32)
    seen[traversal] = np.cumsum(marked[traversal >> 1] & (traversal & 1 == 1), dtype=np.int32)
    return seen[1::2] > seen[::2]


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
    kept = nodes.fate == EXTANT
    survives = leads_to(kept, traversal)
    inner = np.flatnonzero(nodes.child >= 0)
    if nodes.paired:
        first = nodes.child[inner]
        kept[inner] = survives[first] & survives[first + 1]
    else:
        kept[inner] = np.bincount(nodes.parent[survives] + 1, minlength=len(kept) + 1)[inner + 1] > 1
    return traversal[kept[traversal >> 1]]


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
