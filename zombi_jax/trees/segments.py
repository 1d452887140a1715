"""Tables of branches, step functions along them, and the cutting of branches into segments.

A table of branches or of segments has a row for each tree, and these columns:

    node: The id of the node that the branch leads to.
    source: The id of the node whose value the segment starts from. That is the parent for the first segment
        of a branch, and `node` itself for the others and for a root.
    start, end: The times at which the segment starts and ends.
    closes: Whether it is the last segment of its branch.

A table of branches also has `is_ancestor`, which marks the branches of length 0 that hold sampled ancestors.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from zombi_jax.columns.operations import (
    assigned_where,
    compressed,
    indices_of,
    order_of,
    row_sort_keys,
    running_max,
    sums_by,
)
from zombi_jax.columns.ragged import Table
from zombi_jax.errors import LimitError
from zombi_jax.inputs.traced import assigned, in_jax, namespace
from zombi_jax.trees.nodes import ANCESTOR, Nodes

MAX_SEGMENTS = 10**8


def branch_table(nodes: Nodes) -> Table:
    """The branches of some trees as a table of segments, in which each branch is one segment."""
    ids = nodes.id
    source = assigned_where(ids[nodes.parent], nodes.offsets[:-1], 0, nodes.table.counts > 0)
    columns = {"node": ids, "source": source, "start": nodes.start, "end": nodes.end}
    columns |= {"closes": nodes.table.xp.ones(len(ids), bool), "is_ancestor": nodes.fate == ANCESTOR}
    return Table(nodes.offsets, columns)


def parents_of(branches: Table) -> Int[np.ndarray, " branch"]:
    """The entry of each branch's parent. A root counts as its own parent."""
    return branches.spread(branches.offsets[:-1]) + branches["source"]


def child_counts(branches: Table) -> Int[np.ndarray, " branch"]:
    """The number of branches that start where each one ends."""
    counts = sums_by(branches.masked(parents_of(branches)), branches.size)
    # A root has counted itself.
    return counts - (branches["node"] == 0)


class BranchStarts(NamedTuple):
    """How each branch starts.

    Attributes:
        splits: Whether at a speciation. A node with one daughter is none, and a sampled ancestor is no
            daughter.
        continues: Whether it is the lineage of its parent's branch, which only a sample has interrupted.
    """

    splits: Bool[np.ndarray, " branch"]
    continues: Bool[np.ndarray, " branch"]


def starts_of(branches: Table) -> BranchStarts:
    """How each branch of a table starts."""
    parents, is_ancestor = parents_of(branches), branches["is_ancestor"]
    is_daughter, daughters = branches.masked(branches["node"] > 0, False), child_counts(branches)
    if not in_jax(is_ancestor) and not is_ancestor.any():
        return BranchStarts(is_daughter & (daughters > 1)[parents], is_ancestor)
    ancestors = sums_by(branches.masked(parents), branches.size, is_ancestor)
    splits = is_daughter & ~is_ancestor & (daughters - ancestors > 1)[parents]
    return BranchStarts(splits, is_daughter & ~splits & (ancestors > 0)[parents])


class StepFunction(NamedTuple):
    """A value that is piecewise constant along the branches, such as a driver's state or a schedule's epoch.

    Attributes:
        first: The value at the start of each branch.
        branch, time, value: For each change, the entry of its branch, its time and the value after it. The
            changes are in order of branch, and then of time. In JAX they end with padding, whose branch is
            `OUTSIDE`.
    """

    first: Shaped[np.ndarray, " branch"]
    branch: Int[np.ndarray, " change"] = np.zeros(0, np.int64)
    time: Float[np.ndarray, " change"] = np.zeros(0)
    value: Shaped[np.ndarray, " change"] = np.zeros(0, np.int16)


def averaged(branches: Table, steps: StepFunction) -> StepFunction:
    """A step function with no changes, whose value on each branch is the mean of `steps` over that branch.

    It overwrites `steps.first`.
    """
    means, branch, time, value = steps
    if not len(branch):
        return steps
    xp = branches.xp
    is_first = xp.diff(branch, prepend=-1) != 0
    stepping, groups = compressed(branch, is_first), is_first.cumsum() - 1
    start, end = branches["start"][stepping], branches["end"][stepping]
    until = xp.where(xp.roll(is_first, -1), branches["end"][branch], xp.roll(time, -1))
    opening = means[stepping] * (compressed(time, is_first) - start)
    integral = opening + sums_by(groups, len(stepping), value * (until - time))
    return StepFunction(assigned(means, stepping, integral / xp.where(end > start, end - start, 1)))


def value_at_times(
    steps: StepFunction, branch: Int[np.ndarray, " query"], time: Float[np.ndarray, " query"]
) -> Shaped[np.ndarray, " query"]:
    """The value of a step function at some times, on the branches with these entries."""
    if not len(steps.branch):
        return steps.first[branch]
    xp, changes = namespace(steps.first, time), row_sort_keys(steps.branch, steps.time)
    last = xp.searchsorted(changes, row_sort_keys(branch, time), "right") - 1
    return xp.where((last >= 0) & (steps.branch[last] == branch), steps.value[last], steps.first[branch])


def split_steps(branches: Table) -> StepFunction:
    """A step function that is true for an instant, at the start of each branch that follows a speciation.

    Cutting by it gives a change at speciation a segment of its own, of length 0.
    """
    follows = starts_of(branches).splits
    branch = indices_of(follows)
    return StepFunction(follows, branch, branches["start"][branch], np.zeros(len(branch), bool))


class Timeline:
    """A division of time into epochs: one for each tree, or one for all trees.

    Args:
        ends: A table with a row for each tree, or one row. Its column `time` has the ends of the epochs,
            ascending. An epoch is known by its entry in this table.
    """

    def __init__(self, ends: Table) -> None:
        self.ends, self._is_shared = ends, len(ends.counts) == 1
        time = ends.masked(ends["time"], np.inf)
        self._keys = time if self._is_shared else row_sort_keys(ends.rows, time)

    def epoch_at(
        self,
        rows: Int[np.ndarray, " query"],
        time: Float[np.ndarray, " query"],
        side: Literal["left", "right"] = "left",
    ) -> Int[np.ndarray, " query"]:
        """The epoch that holds each time, in the tree of the same index in `rows`.

        A time at which an epoch ends belongs to that epoch, or with `side="right"` to the next.
        """
        keys = time if self._is_shared else row_sort_keys(rows, time)
        return self.ends.xp.searchsorted(self._keys, keys, side)

    def epochs(
        self,
        rows: Int[np.ndarray, " interval"],
        start: Float[np.ndarray, " interval"],
        end: Float[np.ndarray, " interval"],
    ) -> tuple[Int[np.ndarray, " interval"], Int[np.ndarray, " interval"]]:
        """The first and the last epoch that each interval of time overlaps."""
        last = self.epoch_at(rows, end)
        return self.ends.xp.minimum(self.epoch_at(rows, start, "right"), last), last

    def steps(self, branches: Table) -> StepFunction:
        """The epoch along the branches, as a step function."""
        first, last = self.epochs(branches.rows, branches["start"], branches["end"])
        changes = Table.of(branches.masked(last - first, 0), {}, branches.size * (self.ends.size - 1))
        if not in_jax(first) and changes.size > MAX_SEGMENTS:
            raise LimitError(
                f"the steps of the modifiers cut the branches of a tree into {changes.size:,} segments, "
                f"and the limit is {MAX_SEGMENTS:,}; use fewer steps or a smaller tree"
            )
        before = changes.places + changes.spread(first)
        return StepFunction(first, changes.masked(changes.rows), self.ends["time"][before], before + 1)


def cut(
    branches: Table, sources: Sequence[StepFunction]
) -> tuple[Table, Int[np.ndarray, " segment"] | slice, list[Shaped[np.ndarray, " segment"]]]:
    """Cut the branches into segments on which all the step functions are constant.

    Changes at the same time are taken in the order of `sources`, with segments of length 0 between them.

    Returns:
        The table of segments, the entry of each segment's branch, and each function's value on each segment.
    """
    cutting = [source for source in sources if len(source.branch)]
    if not cutting:
        return branches, slice(None), [source.first for source in sources]
    xp = branches.xp
    branch, time = (xp.concatenate([getattr(each, name) for each in cutting]) for name in ("branch", "time"))
    ranks = xp.arange(len(branch), dtype=branch.dtype)
    if len(cutting) > 1:
        ranks = assigned(ranks.copy(), order_of(row_sort_keys(branch, time)), ranks)
    # Each change opens a segment. Before it come those of earlier changes, and each branch's first segment.
    opened = ranks + branch + 1
    by_branch = Table.of(1 + sums_by(branch, branches.size), {}, branches.size + len(branch))
    owner, firsts = by_branch.rows, by_branch.offsets[:-1]

    segments = {name: branches[name][owner] for name in ("node", "source", "start", "end", "closes")}
    for name, place, changed in [
        ("source", opened, segments["node"][opened]),
        ("start", opened, time),
        ("end", opened - 1, time),
        ("closes", opened - 1, False),
    ]:
        segments[name] = assigned(segments[name], place, changed)
    values, done = [], 0
    for source in sources:
        own, done = opened[done : done + len(source.branch)], done + len(source.branch)
        value = assigned(source.first[owner], own, source.value)
        if 0 < len(own) < len(opened):
            # A segment that another function's change opened keeps this one's latest value.
            value = value[running_max(assigned(firsts[owner], own, own))]
        values.append(value)
    return Table(by_branch.offsets[branches.offsets], segments), owner, values
