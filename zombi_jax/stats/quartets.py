"""Counts the quartets of gene trees that have one tip in each of four groups, without listing them.

A quartet `ab|cd` has exactly one node at which `a` and `b` lie in two directions, and `c` and `d` together in
a third. So the count follows from the number of tips of each group in each direction from each node (Mirarab
and Warnow 2015). Most nodes add nothing, because all their tips are in one group, or one daughter has all
tips of the first three.
"""

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.ragged import Table, gather_index, offsets_of
from zombi_jax.trees.nodes import Nodes, daughters_of, is_sample
from zombi_jax.trees.traversal import complete_traversal

# The tips of the four groups are counted in 16 bits each of one word. The fifth code is for a tip in no
# group.
MAX_TIPS = 2**16 - 2
NO_GROUP = 4
_CODES = np.array([1, 2**16, 2**32, 2**48, 0])
_TOPOLOGIES = (0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2)


def _unpacked(words: Int[np.ndarray, "*shape"]) -> list[Int[np.ndarray, "*shape"]]:
    return [words >> shift & 2**16 - 1 for shift in (0, 16, 32, 48)]


class QuartetCounter:
    """Counts quartets in the gene trees of a node table, whose leaves must all be observed.

    Attributes:
        tips: The entries of the tips, in preorder.
    """

    def __init__(self, nodes: Nodes) -> None:
        traversal, is_tip = complete_traversal(nodes), is_sample(nodes.fate)
        is_passed = is_tip[traversal >> 1] & (traversal & 1 == 1)
        passed = np.empty(len(traversal), np.int64)
        passed[traversal] = is_passed.cumsum()
        self.tips, self._offsets = traversal[is_passed] >> 1, offsets_of(is_tip)[nodes.offsets]
        inner = np.flatnonzero(~is_tip)
        self._first, self._stop, self._tree = passed[2 * inner], passed[2 * inner + 1], nodes.tree[inner]
        # The directions from a node are its daughters, and last the way to the root.
        offsets, daughters = daughters_of(nodes, inner)
        # For each inner node, the places among them of its first and last daughters. A tip has one past all.
        places = np.where(is_tip, len(inner), offsets_of(~is_tip)[:-1])
        self._daughters = places[daughters[[offsets[:-1], offsets[1:] - 1]]]
        clades = np.insert(daughters, offsets[1:], inner)
        ranges = {"first": passed[2 * clades], "stop": passed[2 * clades + 1]}
        self._directions = Table(offsets + np.arange(len(offsets)), ranges)

    def count(
        self, groups: Int[np.ndarray, "set tip"], rooted: bool
    ) -> tuple[Int[np.ndarray, "set tree 3"], Int[np.ndarray, "set tree"]]:
        """Count the quartets of each tree, for each of several sets of four groups.

        Args:
            groups: For each set, the group of each of `tips`: from 0 to 3, or `NO_GROUP`.
            rooted: Whether each tree's root counts as one more tip of the last group.

        Returns:
            The numbers of quartets `01|23`, `02|13` and `03|12`, and the number of all, resolved or not.
        """
        codes, sums = _CODES[groups], np.zeros((len(groups), len(self.tips) + 1), np.int64)
        np.cumsum(codes, axis=1, out=sums[:, 1:])  # it may overflow, which changes no difference
        totals = np.diff(sums[:, self._offsets]) + rooted * _CODES[3]
        below = sums.take(self._stop, axis=1) - sums.take(self._first, axis=1)
        matters = below != (self._stop - self._first) * codes.take(self._first, axis=1)
        lacks_some = np.ones((len(groups), len(self._first) + 1), bool)
        lacks_some[:, :-1] = (below ^ totals.take(self._tree, axis=1)) << 16 != 0
        for daughter in self._daughters:
            matters &= lacks_some.take(daughter, axis=1)
        sets, nodes = np.divmod(np.flatnonzero(matters), len(self._first))

        directions, cells = self._directions, sets * totals.shape[1] + self._tree[nodes]
        own, pairs = gather_index(directions.offsets, nodes), Table.of(directions.counts[nodes], {})
        rows, whole = pairs.spread(sets * sums.shape[1]), totals.take(cells)
        words = sums.take(rows + directions["stop"][own]) - sums.take(rows + directions["first"][own])
        words[pairs.offsets[1:] - 1] = whole - words[pairs.offsets[1:] - 1]
        here, elsewhere = _unpacked(words), _unpacked(pairs.spread(whole) - words)
        bounds, counts = pairs.offsets[np.searchsorted(cells, np.arange(totals.size + 1))], []
        for a, b, c, d in _TOPOLOGIES:
            together = here[a] * here[b]
            at_node = pairs.spread(np.diff(offsets_of(together)[pairs.offsets]))
            apart = elsewhere[a] * elsewhere[b] - (at_node - together)
            counts.append(np.diff(offsets_of(apart * here[c] * here[d])[bounds]).reshape(totals.shape))
        return np.stack(counts, axis=-1), np.prod(_unpacked(totals), axis=0)
