"""Compares the branches of many pairs of trees at once, in about linear time.

With its tips numbered in preorder, every clade of a tree is a range of numbers. So a clade of a second tree
can be in the first only if its tips have consecutive numbers there (Day 1985). Distinct whole numbers are
consecutive just when the sum of their squares is the least that their count and their sum allow, and running
sums give both sums for every clade. Without a root, a branch *splits* the tips in two, and is known by the
side that lacks the first tip.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.trees.nodes import Nodes, is_sample
from zombi_jax.trees.traversal import preorder_ranks


class Clades(NamedTuple):
    """Some trees as two tables, each with a row for every tree and entries in preorder.

    Attributes:
        tips: The observed tips, each with its `node`, an entry of the node table.
        branches: The branches above those, with the `first` tip below, the `size` in tips, and the `length`.
    """

    tips: Table
    branches: Table

    def take(self, trees: Int[np.ndarray, " chosen"]) -> "Clades":
        """Some of the trees, which may repeat."""
        return Clades(self.tips.take(trees), self.branches.take(trees))

    def pruned(self, kept: Bool[np.ndarray, " tip"]) -> "Clades":
        """The same trees with only some tips. Branches that become one stay separate entries."""
        if kept.all():
            return self
        before, branches = offsets_of(kept), self.branches
        base = branches.spread(self.tips.offsets[:-1])
        first, stop = (before[base + branches["first"] + size] for size in (0, branches["size"]))
        columns = {"first": first - before[base], "size": stop - first, "length": branches["length"]}
        return Clades(self.tips.only(kept), Table(branches.offsets, columns).only(stop > first))


def clades_of(nodes: Nodes) -> Clades:
    """The clades that the observed tips of some trees form."""
    ranks, lasts = preorder_ranks(nodes)
    preorder = np.empty(len(ranks), np.int64)
    preorder[ranks] = nodes.entries
    is_tip = is_sample(nodes.fate)[preorder]
    before = offsets_of(is_tip)
    tips, size = (
        Table(before[nodes.offsets], {"node": preorder[is_tip]}),
        before[lasts[preorder] + 1] - before[:-1],
    )
    first = before[:-1] - nodes.table.spread(tips.offsets[:-1])
    branches = Table(nodes.offsets, {"first": first, "size": size, "length": nodes.length[preorder]})
    return Clades(tips, branches if size.all() else branches.only(size > 0))


def _keys(tips: Table, trees: np.ndarray, first: np.ndarray, size: np.ndarray) -> Int[np.ndarray, " range"]:
    """A number for each range of tips. Those of a rooted tree's clades ascend in preorder."""
    return (tips.offsets[trees] + first + 1 << 32) - size


def _distinct_splits(clades: Clades, rooted: bool) -> Table:
    """The branches without the stem, in order of their `key`. Those that divide the tips alike become one."""
    tips = clades.tips
    branches = clades.branches.only(clades.branches["size"] < clades.branches.spread(tips.counts))
    first, size = branches["first"], branches["size"]
    if not rooted:
        first, size = np.where(first == 0, (size, branches.spread(tips.counts) - size), (first, size))
    keys = _keys(tips, branches.rows, first, size)
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    columns = {name: x[order[starts]] for name, x in {"key": keys, "first": first, "size": size}.items()}
    columns["length"] = np.add.reduceat(branches["length"][order], starts)
    return Table(np.searchsorted(starts, branches.offsets), columns)


def _keys_by_number(
    tips: Table, numbers: np.ndarray, splits: Table, rooted: bool
) -> Int[np.ndarray, " split"]:
    """The key of each split once its tips have other `numbers`, or -1 if those are not consecutive."""
    size, start, stop = splits["size"], splits.spread(tips.offsets[:-1]), splits.spread(tips.offsets[1:])
    first = start + splits["first"]
    # A running sum may overflow, which does not change the difference of two.
    running = [offsets_of(numbers), offsets_of(numbers * numbers)]
    sums = [each[first + size] - each[first] for each in running]
    if not rooted:
        zeros = offsets_of(numbers == 0)
        turns = zeros[first + size] > zeros[first]
        sums = [np.where(turns, x[stop] - x[start] - own, own) for x, own in zip(running, sums, strict=True)]
        size = np.where(turns, stop - start - size, size)
    steps = size * (size - 1) // 2
    low, remainder = np.divmod(sums[0] - steps, size)
    squares = offsets_of(np.arange(tips.counts.max(initial=0)) ** 2)
    is_range = (remainder == 0) & (sums[1] == squares[low + size] - squares[low])
    return np.where(is_range, _keys(tips, splits.rows, low, size), -1)


class Differences(NamedTuple):
    """How the second tree of each pair differs from the first. Branches to tips are in neither count.

    Attributes:
        inner: The number of inner branches of both trees together.
        missing, extra: How many of those only the first tree has, and only the second.
        squares: The sum of the squared differences in length over all branches, where one that a tree lacks
            has the length 0.
    """

    inner: Int[np.ndarray, " pair"]
    missing: Int[np.ndarray, " pair"]
    extra: Int[np.ndarray, " pair"]
    squares: Float[np.ndarray, " pair"]


def differences(first: Clades, second: Clades, numbers: Int[np.ndarray, " tip"], rooted: bool) -> Differences:
    """Compare trees that have the same tips. `numbers` is the place in `first` of each tip of `second`."""
    ours, theirs, count = (
        _distinct_splits(first, rooted),
        _distinct_splits(second, rooted),
        len(first.tips.counts),
    )
    keys = _keys_by_number(second.tips, numbers, theirs, rooted)
    found = np.searchsorted(ours["key"], keys)
    is_shared = np.append(ours["key"], 0)[found] == keys
    gaps = ours["length"].copy()
    gaps[found[is_shared]] -= theirs["length"][is_shared]
    squares = np.bincount(ours.rows, gaps**2, count)
    squares = squares + np.bincount(theirs.rows, np.where(is_shared, 0, theirs["length"] ** 2), count)

    def total(splits: Table, counted: np.ndarray | bool = True) -> np.ndarray:
        is_inner = (splits["size"] > 1) & (splits["size"] < splits.spread(first.tips.counts - (not rooted)))
        return np.diff(offsets_of(is_inner & counted)[splits.offsets])

    own, other, shared = total(ours), total(theirs), total(theirs, is_shared)
    return Differences(own + other, own - shared, other - shared, squares)


def places_among(
    keys: Int[np.ndarray, " key"], wanted: Int[np.ndarray, " wanted"]
) -> tuple[np.ndarray, np.ndarray]:
    """The index in `keys` of each of the `wanted`, or -1; and the indices of repeated keys."""
    order = np.argsort(keys)
    ascending = np.append(keys[order], np.iinfo(np.int64).max)
    found = np.searchsorted(ascending, wanted)
    repeats = order[1:][ascending[1:-1] == ascending[:-2]]
    return np.where(ascending[found] == wanted, np.append(order, -1)[found], -1), repeats
