"""Many species trees inside compiled code, and the passes over them from which statistics are built.

A `SpeciesForest` has the nodes of many trees in flat arrays. Each tree is a *row*, and an *entry* is an index
into those arrays. `joins_of` prunes the trees to some of their tips and makes them binary, as `Joins`. `fold`
then passes a state from the tips to the root. Both are built on `loop_by_row`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.columns.operations import OUTSIDE
from zombi_jax.engine.kernel import embedded_kernel
from zombi_jax.engine.xla import get, put, select

Buffers = dict[str, Array]  # the arrays that a loop writes to, by name
Writes = dict[str, list[tuple[Array, Array]]]  # for each buffer, the pairs of index and value to write
NodeMask = Bool[Array, " node"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SpeciesForest:
    """Complete trees, one after another in flat arrays.

    A parent comes before its daughters, and sisters are in the order in which Newick writes them.

    Attributes:
        parent, end, fate: For each node, the entry of its parent, the time at which its branch ends, and what
            ends it, as in `Nodes`.
        values: The values of traits as nodes x traits, or None.
        first: For each row, the entry of its root.
        size: For each row, its number of nodes. A flagged replicate has 0.
        streams: For each row, the four words of a random stream; or None if nothing is drawn.
        count: How many rows are not padding.
        capacity: The number of entries of each row, if all are padded to the same number. If it is None, the
            trees have no padding between them, and the nodes of each are in order of birth.
        lockstep: Whether this is a single tree under `vmap`, so that all loops must be of a fixed length.
        max_tips: In lockstep, the most tips that a pruned tree may have, if fewer than its capacity. Loops
            over tips or joins take that many turns, so the results of a tree with more mean nothing.
    """

    parent: Int[Array, " node"]
    end: Float[Array, " node"]
    fate: Int[Array, " node"]
    values: PyTree
    first: Int[Array, " row"]
    size: Int[Array, " row"]
    streams: PyTree
    count: Int[Array, ""]
    capacity: int | None = field(default=None, metadata={"static": True})
    lockstep: bool = field(default=False, metadata={"static": True})
    max_tips: int | None = field(default=None, metadata={"static": True})

    @property
    def most_joins(self) -> int:
        """The turns that a loop over the joins of a tree takes in lockstep."""
        return max(1, min(self.max_tips or len(self.end), len(self.end)) - 1)

    def buffer(self, dtype: DTypeLike, *shape: int) -> Array:
        """Zeros with an entry for each join or tip, and the spare last entry that `loop_by_row` needs."""
        return jnp.zeros((self.most_joins + 2 if self.lockstep else len(self.end) + 1, *shape), dtype)


def _written(buffers: Buffers, writes: Writes) -> Buffers:
    buffers = dict(buffers)
    for name, pairs in writes.items():
        for index, value in pairs:
            buffers[name] = put(buffers[name], index, value)
    return buffers


def loop_by_row(
    forest: SpeciesForest,
    iterations: Int[Array, " row"],
    own: PyTree,
    start: Callable[[PyTree], PyTree],
    step: Callable[[PyTree, Array, PyTree, Buffers], tuple[PyTree, Writes]],
    buffers: Buffers | None = None,
    most: int | None = None,
    read: Collection[str] = (),
    may_overrun: bool = False,
) -> tuple[PyTree, Buffers]:
    """Run a scalar loop for each row, and return the last carry of every row and the buffers.

    Args:
        iterations: The length of each row's loop.
        own: Arrays by row. `start` and `step` are given the values of their row.
        start: Makes the first carry from the row's values.
        step: Takes the row's values, the number of the iteration, the carry and the buffers. It returns the
            next carry, and what to write to each buffer.
        buffers: Arrays that all rows write to. The last entry of each is spare, for writes that mean nothing.
        most: A bound on `iterations`, for lockstep. By default it is the number of nodes.
        read: The names of the buffers that `step` reads. Writes to them wait for the start of the next
            iteration, because XLA copies a buffer that is read and then written. Waiting is slower, so the
            other buffers are written at once.
        may_overrun: Whether it does no harm if `step` goes on writing after the row's last iteration. In
            lockstep, lanes whose indices are the same then write one stretch of memory.
    """
    buffers, step = buffers or {}, jax.jit(step)
    sample = jax.tree.map(lambda column: column[0], own)
    carry, writes = jax.eval_shape(step, sample, jnp.int32(0), start(sample), buffers)
    finals = jax.tree.map(lambda x: jnp.zeros((len(iterations), *x.shape), x.dtype), carry)
    overruns = forest.lockstep and may_overrun
    idle = {
        name: [(jnp.asarray(len(buffers[name]) - 1, i.dtype), jnp.zeros(x.shape, x.dtype)) for i, x in pairs]
        for name, pairs in writes.items()
        if name in read or (forest.lockstep and not overruns)
    }

    def run_row(row: Array, state: tuple[PyTree, Buffers]) -> tuple[PyTree, Buffers]:
        mine, needed = jax.tree.map(lambda column: get(column, row), (own, iterations.astype(jnp.int32)))

        def iterate(number: Array, before: tuple[PyTree, Writes, Buffers]) -> tuple[PyTree, Writes, Buffers]:
            current = _written(before[2], before[1])
            carry, writes = step(mine, number, before[0], current)
            if forest.lockstep:
                # All lanes loop equally long, or `vmap` would select between whole buffers.
                carry = select(number < needed, carry, before[0])
                writes = writes if overruns else select(number < needed, writes, before[1])
            waiting = {name: writes.pop(name) for name in idle}
            return carry, waiting, _written(current, writes)

        first = start(mine), idle, state[1]
        if forest.lockstep:
            turns = most or len(forest.end)
            final, pending, current = lax.fori_loop(0, turns, lambda i, x: iterate(jnp.int32(i), x), first)
        else:
            final, pending, current = lax.fori_loop(jnp.int32(0), needed, iterate, first)
        return jax.tree.map(lambda column, x: put(column, row, x), state[0], final), _written(
            current, pending
        )

    if forest.lockstep:
        return run_row(jnp.int32(0), (finals, buffers))
    return embedded_kernel(lambda x: lax.fori_loop(jnp.int32(0), forest.count, run_row, x), (finals, buffers))


def tip_sums(
    forest: SpeciesForest, kept: NodeMask, terms: Callable[[PyTree, Array], PyTree], own: PyTree = None
) -> PyTree:
    """For each row, the sum of `terms(own, node)` over the `kept` nodes. `own` has values by row."""
    if forest.lockstep:  # a GPU does all nodes at once
        mine, nodes = jax.tree.map(lambda column: column[0], own), jnp.arange(len(kept), dtype=jnp.int32)
        each = jax.vmap(partial(terms, mine))(nodes)
        return jax.tree.map(lambda x: jnp.where(kept, x.T, 0).T.sum(axis=0, dtype=x.dtype)[None], each)

    def start(row: PyTree) -> PyTree:
        return jax.tree.map(jnp.zeros_like, terms(row[1], row[0]))

    def step(row: PyTree, iteration: Array, sums: PyTree, _: Buffers) -> tuple[PyTree, Writes]:
        node = row[0] + iteration
        return select(get(kept, node), jax.tree.map(jnp.add, sums, terms(row[1], node)), sums), {}

    return loop_by_row(forest, forest.size, (forest.first, own), start, step)[0]


_NOTHING = -(2**31)  # in place of a clade, at a node that has no kept tip below it


class Joins(NamedTuple):
    """Pruned trees as binary trees. A *join* is a place where two clades meet.

    A tree of n tips has n - 1 joins. They take the entries from that of its root node on, and the root's join
    is the last. A clade is written as the entry of its top join, or as `~node` if it is a single tip. A
    polytomy is a chain of joins at one node, each of which is the `right` of the next.

    Attributes:
        left, right: For each join, its two clades, in the order in which Newick writes them.
        node: For each join, the node at which they meet.
        tips: For each row, its number of tips.
        root: For each row, the clade of all its tips.
    """

    left: Int[Array, " join"]
    right: Int[Array, " join"]
    node: Int[Array, " join"]
    tips: Int[Array, " row"]
    root: Int[Array, " row"]

    def node_of(self, clade: Array) -> Array:
        """The node at the top of one clade."""
        return jnp.where(clade < 0, ~clade, get(self.node, clade))


def joins_of(forest: SpeciesForest, kept: NodeMask) -> Joins:
    """Prune the trees to the `kept` leaves.

    The nodes are visited from last to first, and each hands the clade that is left of it to its parent. If
    the parent holds one already, the two make a join.
    """

    def step(last: Array, iteration: Array, join: Array, buffers: Buffers) -> tuple[Array, Writes]:
        node = last - iteration
        parent = get(forest.parent, node)
        left, right = get(buffers["clade"], node), get(buffers["clade"], parent)
        meet = jnp.minimum(left, right) != _NOTHING
        writes = {"clade": [(parent, jnp.where(meet, join, jnp.maximum(left, right)))]}
        if forest.lockstep:
            return join + meet, writes | {
                "right": [(node, right)],
                "join": [(node, jnp.where(meet, join, OUTSIDE))],
            }
        return join + meet, writes | {
            "left": [(join, left)],
            "right": [(join, right)],
            "node": [(join, parent)],
        }

    leaves = jnp.where(jnp.append(kept, False), ~jnp.arange(len(kept) + 1, dtype=jnp.int32), _NOTHING)
    size, buffers = forest.size, {name: forest.buffer(jnp.int32) for name in ("left", "right", "node")}
    if forest.lockstep:
        # A GPU reads and writes fastest if all lanes are at the same entry. So they all begin at the last,
        # since padding hands on nothing, and they write by node. The joins are gathered afterwards.
        size = jnp.full(1, len(kept), jnp.int32)
        buffers = dict.fromkeys(("right", "join"), jnp.full_like(leaves, OUTSIDE))
    after, made = loop_by_row(
        forest,
        size - 1,
        (forest.first, forest.first + size - 1),
        lambda row: row[0],
        lambda row, *others: step(row[1], *others),
        buffers | {"clade": leaves},
        most=max(1, len(kept) - 1),
        read=["clade"],
        may_overrun=True,
    )
    clades = made.pop("clade")
    if forest.lockstep:
        nodes = (
            forest.buffer(jnp.int32)
            .at[made["join"]]
            .set(jnp.arange(len(leaves), dtype=jnp.int32), mode="drop")
        )
        made = {"left": clades[nodes], "right": made["right"][nodes], "node": forest.parent[nodes]}
    root = clades[forest.first]
    tips = jnp.where((forest.size > 0) & (root != _NOTHING), after - forest.first + 1, 0)
    if forest.lockstep:  # so that XLA drops the loop if only this is used
        tips = kept.sum(dtype=jnp.int32)[None]
    return Joins(**made, tips=tips, root=root)


def root_times(forest: SpeciesForest, joins: Joins) -> Float[Array, " row"]:
    """The time of the first split of each pruned tree, or that of its tip if it has only one."""
    return forest.end[jax.vmap(joins.node_of)(joins.root)]


class Subtree(NamedTuple):
    """One of the two clades of a join, as `fold` shows it to `merge`.

    Attributes:
        state: What the fold has computed for the clade.
        end: The time at which its top node splits or ends.
        length: The length of the branch above that node.
        is_tip: Whether it is a single tip.
        is_whole: False if it is only some of the daughters of a polytomy, and so no clade of the real tree.
    """

    state: dict[str, Array]
    end: Array
    length: Array
    is_tip: Array
    is_whole: Array


def fold(
    forest: SpeciesForest,
    joins: Joins,
    of_tip: Callable[[Array], dict[str, Array]],
    merge: Callable[[PyTree, Array, Subtree, Subtree, PyTree], tuple[dict[str, Array], PyTree]],
    totals: PyTree,
    own: PyTree = None,
    resolved: bool = False,
) -> tuple[PyTree, Buffers]:
    """Compute a state for each clade, from the tips to the root, and keep running totals for each row.

    Args:
        of_tip: Gives the state of the tip at a node.
        merge: Takes the row's `own` values, the time of a join, its two clades and the totals so far. It
            returns the state of the joined clade and the new totals.
        totals: The totals with which each row starts.
        own: Arrays by row, for `merge`.
        resolved: Whether to treat a polytomy as a series of splits, so that every join is a whole clade.

    Returns:
        The totals of every row, and the states by join.
    """

    def step(row: PyTree, iteration: Array, totals: PyTree, states: Buffers) -> tuple[PyTree, Writes]:
        join = row[0] + iteration
        here = get(joins.node, join)
        time = get(forest.end, here)

        def side(clade: Array, may_be_part: bool) -> Subtree:
            node, inner = joins.node_of(clade), {name: get(x, clade) for name, x in states.items()}
            end, is_whole = get(forest.end, node), node != here if may_be_part else jnp.bool_(True)
            return Subtree(select(clade < 0, of_tip(node), inner), end, end - time, clade < 0, is_whole)

        left, right = side(get(joins.left, join), False), side(get(joins.right, join), not resolved)
        state, totals = merge(row[1], time, left, right, totals)
        return totals, {name: [(join, x)] for name, x in state.items()}

    states = {name: forest.buffer(x.dtype, *x.shape) for name, x in jax.eval_shape(of_tip, 0).items()}
    return loop_by_row(
        forest,
        joins.tips - 1,
        (forest.first, own),
        lambda _: totals,
        step,
        states,
        forest.most_joins,
        states,
        True,
    )
