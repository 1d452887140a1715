"""The tree of some tips as a list of joins, and passes over it from the tips to the root."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zombi_jax.engine.xla import get, select
from zombi_jax.stats.forest import Buffers, Forest, Writes, sweep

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
