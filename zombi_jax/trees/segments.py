"""The branches of some trees, and their segments once they are cut wherever something steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.columns.ragged import Table, keyed, offsets_of
from zombi_jax.errors import LimitError
from zombi_jax.trees.nodes import Nodes

MAX_SEGMENTS = 10**8


def branch_table(nodes: Nodes) -> Table:
    """A row for each tree, with its branches as uncut segments."""
    ids = nodes.id
    source = ids.take(nodes.parent)
    source[nodes.offsets[:-1][np.diff(nodes.offsets) > 0]] = 0
    columns = {"node": ids, "source": source, "start": nodes.start, "end": nodes.end}
    return Table(nodes.offsets, columns | {"closes": np.ones(len(ids), bool)})


def parents_of(branches: Table) -> np.ndarray:
    """The entry of each branch's parent. That of a root is its own."""
    return branches.spread(branches.offsets[:-1]) + branches["source"]


def child_counts(branches: Table) -> np.ndarray:
    """The number of branches that start where each one ends."""
    return np.bincount(parents_of(branches)[branches["node"] > 0], minlength=len(branches["node"]))


def follows_split(branches: Table) -> np.ndarray:
    """Whether each branch starts at a speciation, which a node with one child is not."""
    return (branches["node"] > 0) & (child_counts(branches) > 1)[parents_of(branches)]


class StepFunction(NamedTuple):
    """Something that is constant between steps along the branches.

    Attributes:
        first: Its value at the start of each branch.
        branch, time, value: Each step and the value after it, in order of branch and then of time.
    """

    first: np.ndarray
    branch: np.ndarray = np.zeros(0, np.int64)
    time: np.ndarray = np.zeros(0)
    value: np.ndarray = np.zeros(0, np.int16)


def averaged(branches: Table, steps: StepFunction) -> StepFunction:
    """The mean over each branch, in place of a number that steps along it. It uses up `steps.first`."""
    means, branch, time, value = steps
    is_head = np.ones(len(branch) + 1, bool)
    np.not_equal(branch[1:], branch[:-1], out=is_head[1:-1])
    # The steps of a branch are `firsts[i]` up to `firsts[i + 1]`.
    firsts = np.flatnonzero(is_head)
    heads, stepping = firsts[:-1], branch.take(firsts[:-1])
    start, end, until = branches["start"].take(stepping), branches["end"].take(stepping), np.roll(time, -1)
    until[firsts[1:] - 1] = end
    opening = means.take(stepping) * (time.take(heads) - start)
    integral = opening + np.add.reduceat(value * (until - time), heads)
    means[stepping] = integral / np.where(end > start, end - start, 1)
    return StepFunction(means)


def split_steps(branches: Table) -> StepFunction:
    """True for an instant at the start of each branch that follows a split."""
    follows = follows_split(branches)
    branch = np.flatnonzero(follows)
    return StepFunction(follows, branch, branches["start"][branch], np.zeros(len(branch), bool))


class Timeline:
    """Epochs for each tree, or the same for all. `ends` has the times at which they end, in order."""

    def __init__(self, ends: Table) -> None:
        self.ends, self._is_shared = ends, len(ends.counts) == 1
        self._keys = ends["time"] if self._is_shared else keyed(ends.rows, ends["time"])

    def epoch_at(self, rows: np.ndarray, time: np.ndarray, side: Any = "left") -> np.ndarray:
        """The entry of the first epoch that lasts until each time, or on the "right" side beyond it."""
        return np.searchsorted(self._keys, time if self._is_shared else keyed(rows, time), side)

    def epochs(self, rows: np.ndarray, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entries of the first and the last epoch that each stretch of time lies in."""
        last = self.epoch_at(rows, end)
        return np.minimum(self.epoch_at(rows, start, "right"), last), last

    def steps(self, branches: Table) -> StepFunction:
        """The entry of the epoch along the branches."""
        first, last = self.epochs(branches.rows, branches["start"], branches["end"])
        offsets = offsets_of(last - first)
        if offsets[-1] > MAX_SEGMENTS:
            raise LimitError(
                f"the steps of the modifiers cut the branches of a tree into {offsets[-1]:,} segments, "
                f"and the limit is {MAX_SEGMENTS:,}; use fewer steps or a smaller tree"
            )
        branch = Table(offsets, {}).rows
        before = np.arange(len(branch)) + (first - offsets[:-1])[branch]
        return StepFunction(first, branch, self.ends["time"][before], before + 1)


def cut(
    branches: Table, sources: Sequence[StepFunction]
) -> tuple[Table, np.ndarray | slice, list[np.ndarray]]:
    """The segments on which all the sources are constant, the branch of each, and the sources' values.

    Simultaneous steps are taken in order, with segments of no length between them.
    """
    cutting = [source for source in sources if len(source.branch)]
    if not cutting:
        return branches, slice(None), [source.first for source in sources]
    branch, time = (np.concatenate([getattr(each, name) for each in cutting]) for name in ("branch", "time"))
    ranks = np.arange(len(branch))
    if len(cutting) > 1:
        ranks[np.argsort(keyed(branch, time), kind="stable")] = ranks.copy()
    # Before the segment that a step opens come those of earlier steps, and a first segment for each branch.
    opened = ranks + branch + 1
    offsets = offsets_of(1 + np.bincount(branch, minlength=len(branches["node"])))
    owner, firsts = Table(offsets, {}).rows, offsets[:-1]

    segments = {name: branches[name][owner] for name in ("node", "source", "start", "end", "closes")}
    segments["source"][opened], segments["start"][opened] = segments["node"][opened], time
    segments["closes"][opened - 1], segments["end"][opened - 1] = False, time
    values, done = [], 0
    for source in sources:
        own, done = opened[done : done + len(source.branch)], done + len(source.branch)
        value = np.empty(len(owner), source.first.dtype)
        value[firsts], value[own] = source.first, source.value
        if len(own) < len(opened):
            latest = np.zeros(len(owner), np.int64)
            latest[firsts], latest[own] = firsts, own
            value = value[np.maximum.accumulate(latest)]
        values.append(value)
    return Table(offsets[branches.offsets], segments), owner, values
