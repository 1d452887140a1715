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
from zombi_jax.trees.traversal import clade_ranges, complete_traversal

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
        first, stop = np.array(clade_ranges(is_tip, traversal), np.int64)
        self.tips, self._offsets = traversal[is_passed] >> 1, offsets_of(is_tip)[nodes.offsets]
        inner = np.flatnonzero(~is_tip)
        self._first, self._stop, self._tree = first[inner], stop[inner], nodes.tree[inner]
        # The directions from a node are its daughters, and last the way to the root.
        offsets, daughters = daughters_of(nodes, inner)
        # For each inner node, the places among them of its first and last daughters. A tip has one past all.
        places = np.where(is_tip, len(inner), offsets_of(~is_tip)[:-1])
        self._daughters = places[daughters[[offsets[:-1], offsets[1:] - 1]]]
        clades = np.insert(daughters, offsets[1:], inner)
        ranges = {"first": first[clades], "stop": stop[clades]}
        self._directions = Table(offsets + np.arange(len(offsets)), ranges)

    def count(
        self, groups: Int[np.ndarray, "species set"], places: Int[np.ndarray, " tip"], rooted: bool
    ) -> tuple[Int[np.ndarray, "tree set 3"], Int[np.ndarray, "tree set"]]:
        """Count the quartets of each tree, for each of several sets of four groups.

        Args:
            groups: The group of some species in each set: from 0 to 3, or `NO_GROUP`.
            places: The place among those species of each of `tips`.
            rooted: Whether each tree's root counts as one more tip of the last group.

        Returns:
            The numbers of quartets `01|23`, `02|13` and `03|12`, and the number of all, resolved or not.
        """
        width, codes = groups.shape[1], _CODES.take(groups).take(places, axis=0)
        sums = np.zeros((len(codes) + 1, width), np.int64)
        np.cumsum(codes, axis=0, out=sums[1:])  # it may overflow, which changes no difference
        totals = np.diff(sums[self._offsets], axis=0) + rooted * _CODES[3]
        below = sums.take(self._stop, axis=0) - sums.take(self._first, axis=0)
        matters = below != (self._stop - self._first)[:, None] * codes.take(self._first, axis=0)
        lacks_some = np.ones((len(below) + 1, width), bool)
        lacks_some[:-1] = (below ^ totals.take(self._tree, axis=0)) << 16 != 0
        for daughter in self._daughters:
            matters &= lacks_some.take(daughter, axis=0)
        nodes, sets = np.divmod(np.flatnonzero(matters), width)

        directions, cells = self._directions, self._tree[nodes] * width + sets
        own, pairs = gather_index(directions.offsets, nodes), Table.of(directions.counts[nodes], {})
        first, stop = (sums.take(directions[x][own] * width + pairs.spread(sets)) for x in ("first", "stop"))
        words, whole, outwards = stop - first, totals.take(cells), pairs.offsets[1:] - 1
        words[outwards] = whole - words[outwards]
        here, elsewhere = _unpacked(words), _unpacked(pairs.spread(whole) - words)
        counts, cells = np.zeros((3, totals.size), np.int64), pairs.spread(cells)
        for row, (a, b, c, d) in zip(counts, _TOPOLOGIES, strict=True):
            together = here[a] * here[b]
            at_node = pairs.spread(np.diff(offsets_of(together)[pairs.offsets]))
            np.add.at(row, cells, (elsewhere[a] * elsewhere[b] - (at_node - together)) * here[c] * here[d])
        return counts.T.reshape(*totals.shape, 3), np.prod(_unpacked(totals), axis=0)
