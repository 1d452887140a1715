"""Many trees inside compiled code, and passes over them from the tips to the root."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.engine.kernel import embedded_kernel
from zombi_jax.engine.xla import get, put, select

Buffers = dict[str, Array]
Writes = dict[str, list[tuple[Any, Any]]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Forest:
    """Complete trees, end to end. A parent comes before its daughters, and those are in written order.

    Attributes:
        parent, end, fate: By node, as in `Nodes`.
        values: Nodes x traits, or None.
        first, size: By row, the entry of its root and its number of nodes, which is 0 if it is flagged.
        streams: Rows x 4 words of a random stream, or None.
        count: How many rows are not padding.
        capacity: The entries of each row if all have the same room. If None, nodes are in order of birth.
        lockstep: Whether this is one tree under `vmap`.
    """

    parent: Any
    end: Any
    fate: Any
    values: Any
    first: Any
    size: Any
    streams: Any
    count: Any
    capacity: int | None = field(default=None, metadata={"static": True})
    lockstep: bool = field(default=False, metadata={"static": True})

    def buffer(self, dtype: Any, *shape: int) -> Array:
        """Zeros with an entry for each node, and the spare one that `sweep` needs."""
        return jnp.zeros((len(self.end) + 1, *shape), dtype)


def _written(buffers: Buffers, writes: Writes) -> Buffers:
    buffers = dict(buffers)
    for name, pairs in writes.items():
        for index, value in pairs:
            buffers[name] = put(buffers[name], index, value)
    return buffers


def sweep(
    forest: Forest,
    turns: Array,
    own: Any,
    start: Callable[[Any], Any],
    step: Callable[[Any, Array, Any, Buffers], tuple[Any, Writes]],
    buffers: Buffers | None = None,
    most: int | None = None,
    read: Collection[str] = (),
) -> tuple[Any, Buffers]:
    """Run a scalar loop for each row. Gives the last carry of every row, and the buffers.

    Args:
        turns: How many each row takes. `most` bounds them, if the number of nodes does not.
        own: Arrays by row. `start` and `step` get the entries of their row.
        start: Gives the first carry.
        step: From `own`, the turn, the carry and the buffers, it gives the next carry and pairs of index
            and value for each buffer.
        buffers: All rows share them. Their last entries are spare.
        read: The buffers that `step` reads. Their writes wait for the start of the next turn, because XLA
            copies a buffer that is read and then written. That is slower, so the others' do not.
    """
    buffers, step = buffers or {}, jax.jit(step)
    sample = jax.tree.map(lambda column: column[0], own)
    carry, writes = jax.eval_shape(step, sample, jnp.int32(0), start(sample), buffers)
    finals = jax.tree.map(lambda x: jnp.zeros((len(turns), *x.shape), x.dtype), carry)
    idle = {
        name: [(jnp.asarray(len(buffers[name]) - 1, i.dtype), jnp.zeros(x.shape, x.dtype)) for i, x in pairs]
        for name, pairs in writes.items()
        if name in read or forest.lockstep
    }

    def visit(row: Array, state: tuple[Any, Buffers]) -> tuple[Any, Buffers]:
        mine, needed = jax.tree.map(lambda column: get(column, row), (own, turns.astype(jnp.int32)))

        def turn(number: Array, before: tuple[Any, Writes, Buffers]) -> tuple[Any, Writes, Buffers]:
            current = _written(before[2], before[1])
            carry, writes = step(mine, number, before[0], current)
            if forest.lockstep:
                # Lanes take the same number of turns, or `vmap` would select over whole buffers.
                carry, writes = select(number < needed, (carry, writes), before[:2])
            waiting = {name: writes.pop(name) for name in idle}
            return carry, waiting, _written(current, writes)

        last = jnp.int32(most or len(forest.end)) if forest.lockstep else needed
        final, pending, current = lax.fori_loop(jnp.int32(0), last, turn, (start(mine), idle, state[1]))
        return jax.tree.map(lambda column, x: put(column, row, x), state[0], final), _written(
            current, pending
        )

    if forest.lockstep:
        return visit(jnp.int32(0), (finals, buffers))
    return embedded_kernel(lambda x: lax.fori_loop(jnp.int32(0), forest.count, visit, x), (finals, buffers))


def tip_sums(forest: Forest, kept: Array, terms: Callable[[Any, Array], Any], own: Any = None) -> Any:
    """For each row, the sums of `terms(own, node)` over the nodes that a mask keeps."""

    def start(row: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, terms(row[1], row[0]))

    def step(row: Any, turn: Array, sums: Any, _: Buffers) -> tuple[Any, Writes]:
        node = row[0] + turn
        return select(get(kept, node), jax.tree.map(jnp.add, sums, terms(row[1], node)), sums), {}

    return sweep(forest, forest.size, (forest.first, own), start, step)[0]


_NOTHING = -(2**31)


class Joins(NamedTuple):
    """Pruned trees. One of n tips has n - 1 joins, from the entry of its first node on, the root's last.

    A clade is the entry of a join, or `~node` for a tip. A polytomy is a chain of joins at one node,
    each the `right` of the next.

    Attributes:
        left, right, node: By join, its two clades in written order, and the node at which they meet.
        tips, root: By row, the number of tips and the clade of them all.
    """

    left: Array
    right: Array
    node: Array
    tips: Array
    root: Array

    def node_of(self, clade: Array) -> Array:
        """The node at the top of one clade."""
        return jnp.where(clade < 0, ~clade, get(self.node, clade))


def joins_of(forest: Forest, kept: Array) -> Joins:
    """Prune the trees to the leaves that a mask keeps. Each node hands what is left of it to its parent."""

    def step(last: Array, turn: Array, join: Array, buffers: Buffers) -> tuple[Array, Writes]:
        parent = get(forest.parent, last - turn)
        left, right = get(buffers["clade"], last - turn), get(buffers["clade"], parent)
        meet = jnp.minimum(left, right) != _NOTHING
        return join + meet, {
            "clade": [(parent, jnp.where(meet, join, jnp.maximum(left, right)))],
            "left": [(join, left)],
            "right": [(join, right)],
            "node": [(join, parent)],
        }

    leaves = jnp.where(jnp.append(kept, False), ~jnp.arange(len(kept) + 1, dtype=jnp.int32), _NOTHING)
    after, made = sweep(
        forest,
        forest.size - 1,
        (forest.first, forest.first + forest.size - 1),
        lambda row: row[0],
        lambda row, *others: step(row[1], *others),
        {name: forest.buffer(jnp.int32) for name in ("left", "right", "node")} | {"clade": leaves},
        read=["clade"],
    )
    root = made.pop("clade")[forest.first]
    tips = jnp.where((forest.size > 0) & (root != _NOTHING), after - forest.first + 1, 0)
    return Joins(**made, tips=tips, root=root)


def root_times(forest: Forest, joins: Joins) -> Array:
    """When the root of each pruned tree splits, or ends if it is a tip."""
    return forest.end[jax.vmap(joins.node_of)(joins.root)]


class Clade(NamedTuple):
    """One side of a join.

    Attributes:
        end, length: When its top node splits or ends, and the length of the branch above that node.
        is_whole: False for the earlier joins of a polytomy, which are no clades of the tree.
    """

    state: Any
    end: Array
    length: Array
    is_tip: Array
    is_whole: Array


def fold(
    forest: Forest,
    joins: Joins,
    of_tip: Callable[[Array], dict[str, Array]],
    merge: Callable[[Any, Array, Clade, Clade, Any], tuple[dict[str, Array], Any]],
    totals: Any,
    own: Any = None,
    resolved: bool = False,
) -> tuple[Any, Buffers]:
    """Give each clade a state. Gives the totals of every row, and the states by join.

    Args:
        of_tip: The state of the tip at a node.
        merge: From a row's `own` values, the time of a join, its two clades and the totals so far,
            it gives the join's state and the new totals.
        resolved: Whether every join counts as a whole clade, also within a polytomy.
    """

    def step(row: Any, turn: Array, totals: Any, states: Buffers) -> tuple[Any, Writes]:
        join = row[0] + turn
        here = get(joins.node, join)
        time = get(forest.end, here)

        def side(clade: Array, may_be_part: bool) -> Clade:
            node, inner = joins.node_of(clade), {name: get(x, clade) for name, x in states.items()}
            end, is_whole = get(forest.end, node), node != here if may_be_part else jnp.bool_(True)
            return Clade(select(clade < 0, of_tip(node), inner), end, end - time, clade < 0, is_whole)

        left, right = side(get(joins.left, join), False), side(get(joins.right, join), not resolved)
        state, totals = merge(row[1], time, left, right, totals)
        return totals, {name: [(join, x)] for name, x in state.items()}

    states = {name: forest.buffer(x.dtype, *x.shape) for name, x in jax.eval_shape(of_tip, 0).items()}
    return sweep(forest, joins.tips - 1, (forest.first, own), lambda _: totals, step, states, read=states)
