"""The compiled part of an encoding: it thins trees, ladderises them, and fills a slot for each tip.

To ladderise a tree is to order the two daughters of every node by a key, which puts the tips in an order that
does not depend on how the tree was written. A *slot* is the vector of numbers that the tensor has for one
tip. Rows, entries and joins are those of `stats/forest.py`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree
from numpy.typing import DTypeLike

from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.xla import get, select
from zombi_jax.errors import LimitError
from zombi_jax.stats.forest import (
    Buffers,
    Joins,
    NodeMask,
    SpeciesForest,
    Subtree,
    Writes,
    fold,
    joins_of,
    loop_by_row,
    root_times,
    tip_sums,
)
from zombi_jax.stats.traits import TraitKind
from zombi_jax.trees.nodes import SPECIATION, is_sample

_TIE = 1e-9  # keys that differ by this share or less tie, since only rounding may tell them apart


class Ladder(NamedTuple):
    """Ladderised trees: the tips of each row from left to right, and the joins that lie between them.

    Tip `i` and the join to its right are `i` entries after the row's first node. A tree of one tip has
    nothing here.

    Attributes:
        tip, tip_start: The node of each tip, and the time at which its branch starts.
        depth, branch: Each join's distance from the root, and the length of its branch, which is 0 for the
            root.
    """

    tip: Array
    tip_start: Array
    depth: Array
    branch: Array


def leaf_counts(forest: SpeciesForest, kept: NodeMask) -> Array:
    """The number of `kept` nodes in each row."""
    return tip_sums(forest, kept, lambda *_: jnp.int32(1))


def thinned(forest: SpeciesForest, kept: NodeMask, counts: Array, width: int) -> Array:
    """The mask `kept`, cut down to a uniform sample of `width` tips in each row that has more.

    `counts` has the tips of each row. The method is Knuth's selection sampling.
    """

    def step(
        row: PyTree, iteration: Array, carry: tuple[Array, Array, Stream], _: Buffers
    ) -> tuple[PyTree, Writes]:
        left, needed, stream = carry
        node, (share, stream) = row[0] + iteration, uniform(stream)
        is_tip = get(kept, node)
        stays = is_tip & (share * left < needed)
        return (left - is_tip, needed - stays, stream), {"kept": [(node, stays)]}

    own, iterations = (
        (forest.first, counts, Stream(*forest.streams.T)),
        jnp.where(counts > width, forest.size, 0),
    )
    buffers = {"kept": jnp.append(kept, False)}
    return loop_by_row(forest, iterations, own, lambda x: (x[1], jnp.int32(width), x[2]), step, buffers)[1][
        "kept"
    ][:-1]


def shuffled(forest: SpeciesForest, joins: Joins) -> Joins:
    """The joins with their two clades in random order."""

    def step(row: PyTree, iteration: Array, stream: Stream, _: Buffers) -> tuple[Stream, Writes]:
        share, stream = uniform(stream)
        return stream, {"swap": [(row[0] + iteration, share < 0.5)]}

    # The words of a stream are independent, so in another order they give draws that thinning did not use.
    own, buffers = (forest.first, Stream(*forest.streams.T[::-1])), {"swap": forest.buffer(bool)}
    made = loop_by_row(
        forest, joins.tips - 1, own, lambda row: row[1], step, buffers, forest.most_joins, (), True
    )
    swap = made[1]["swap"]
    left, right = select(swap, (joins.right, joins.left), (joins.left, joins.right))
    return joins._replace(left=left, right=right)


def _ahead(forest: SpeciesForest, joins: Joins, by_length: bool) -> Array:
    """For each join, the number of tips in the clade that goes first, negated if that is the right one."""

    def merge(
        root: Array, time: Array, left: Subtree, right: Subtree, _: None
    ) -> tuple[dict[str, Array], None]:
        a, b = left.state["key"] + left.length, right.state["key"] + right.length
        # Without `by_length`, a key is the distance to the deepest tip, and is rounded like that tip's depth.
        leads = a - b > _TIE * (a if by_length else a + time - root)
        tips = left.state["tips"], right.state["tips"]
        key = a + b if by_length else jnp.maximum(a, b)
        return {"key": key, "tips": tips[0] + tips[1], "ahead": jnp.where(leads, tips[0], -tips[1])}, None

    tip = {"key": jnp.float64(0), "tips": jnp.int32(1), "ahead": jnp.int32(0)}
    return fold(forest, joins, lambda _: tip, merge, None, root_times(forest, joins))[1]["ahead"]


def ladder_of(forest: SpeciesForest, joins: Joins, by_length: bool) -> Ladder:
    """Ladderise the trees, with the larger clade first, or the right one if they tie.

    Clades are compared by the sum of their branches if `by_length`, and otherwise by their deepest tip.
    """
    ahead, spare = _ahead(forest, joins, by_length), len(forest.buffer(bool)) - 1

    def step(row: PyTree, iteration: Array, _: None, buffers: Buffers) -> tuple[None, Writes]:
        first, last, root = row
        join = last - iteration
        time, tips = get(forest.end, get(joins.node, join)), get(ahead, join)
        start, above = select(
            iteration == 0, (first, root), tuple(get(buffers[x], join) for x in ("start", "above"))
        )
        starts = start + jnp.maximum(-tips, 0), start + jnp.maximum(tips, 0)
        writes: Writes = {name: [] for name in ("start", "above", "tip", "tip_start")}
        for clade, place in zip((get(joins.left, join), get(joins.right, join)), starts, strict=True):
            inner = jnp.where(clade < 0, spare, clade)
            writes["start"].append((inner, place))
            writes["above"].append((inner, time))
            # If the clade is no tip, a later iteration writes over these.
            writes["tip"].append((place, ~clade))
            writes["tip_start"].append((place, time))
        place = start + abs(tips) - 1
        return None, writes | {"depth": [(place, time - root)], "branch": [(place, time - above)]}

    buffers = {name: forest.buffer(jnp.int32) for name in ("start", "tip")}
    buffers |= {name: forest.buffer(jnp.float64) for name in ("above", "tip_start", "depth", "branch")}
    own = forest.first, forest.first + joins.tips - 2, root_times(forest, joins)
    made = loop_by_row(
        forest, joins.tips - 1, own, lambda _: None, step, buffers, forest.most_joins, ["start", "above"]
    )[1]
    return Ladder(*(made[name] for name in Ladder._fields))


class Slots(NamedTuple):
    """The filled slots of some encoded trees.

    Attributes:
        table: For each slot, the columns that describe the tree and then the tip's trait values. For a chunk
            of an ensemble, one tree's slots follow another's without padding. For a result of `pure` the
            shape is rows x width x columns, and the slots that are not shown mean nothing.
        n_tips: For each row, the tips that its tree had before thinning.
        shown: For each row, the number of its slots.
    """

    table: Array
    n_tips: Array
    shown: Array


@dataclass(frozen=True)
class Encoder:
    """The checked settings of an encoding. It is also the `ForestFunction` that computes the encoding.

    Attributes:
        name: "cblv" or "cdv".
        width, rescale, thin, shuffle: As in `cblv`.
        all_tips: Whether to encode the complete tree, and not only that of the extant tips.
        kind: The sort of trait at the tips, or None for trees without one.
    """

    name: str
    width: int
    rescale: bool
    all_tips: bool
    thin: bool
    shuffle: bool
    kind: TraitKind | None

    @property
    def tree_columns(self) -> int:
        """How many columns describe the tree. Those of any traits follow them."""
        return 3 if self.name == "cdv" else 4

    def pruned(self, forest: SpeciesForest) -> tuple[Array, Joins, Array]:
        """The mask of the tips to encode, their joins, and how many there were before thinning."""
        kept = forest.fate > SPECIATION if self.all_tips else is_sample(forest.fate)
        if not self.thin:
            return kept, (joins := joins_of(forest, kept)), joins.tips
        counts = leaf_counts(forest, kept)
        kept = thinned(forest, kept, counts, self.width)
        return kept, joins_of(forest, kept), counts

    def _slot(
        self, forest: SpeciesForest, ladder: Ladder, row: dict[str, Array], iteration: Array
    ) -> tuple[PyTree, Array]:
        """The columns that describe the tree in one slot of a row, and the node of that slot's tip."""
        place, is_alone = row["first"] + iteration, row["shown"] == 1
        tip = jnp.where(is_alone, ~row["root"], get(ladder.tip, place))
        end = get(forest.end, tip)
        tip_branch = jnp.where(is_alone, 0, end - get(ladder.tip_start, place))
        beside, has_join = (
            (place, iteration < row["shown"] - 1) if self.name == "cdv" else (place - 1, iteration > 0)
        )
        depth, branch = select(has_join, (get(ladder.depth, beside), get(ladder.branch, beside)), (0.0, 0.0))
        columns = depth, tip_branch, branch
        return columns if self.name == "cdv" else (end - row["root_time"] - depth, *columns), tip

    def slots(self, forest: SpeciesForest, joins: Joins, n_tips: Array) -> Slots:
        """Ladderise the trees and fill their slots. A tree with more than `width` tips gets none."""
        ladder = ladder_of(forest, shuffled(forest, joins) if self.shuffle else joins, self.name == "cdv")
        shown, rows = jnp.where(joins.tips > self.width, 0, joins.tips), len(joins.tips)
        turns = min(self.width, forest.most_joins + 1)
        own = {
            "first": forest.first,
            "shown": shown,
            "root": joins.root,
            "root_time": root_times(forest, joins),
        }

        def measure(row: PyTree, iteration: Array, most: Array, _: Buffers) -> tuple[Array, Writes]:
            for entry in self._slot(forest, ladder, row, iteration)[0]:
                most = jnp.maximum(most, entry)
            return most, {}

        def write(row: PyTree, iteration: Array, _: None, __: Buffers) -> tuple[None, Writes]:
            columns, tip = self._slot(forest, ladder, row, iteration)
            columns = [x / row["scale"] for x in columns] if self.rescale else list(columns)
            columns += list(get(forest.values, tip)) if self.kind else []
            return None, {"table": [((row["slot"] + iteration) * size + i, x) for i, x in enumerate(columns)]}

        if self.rescale:
            largest = loop_by_row(forest, shown, own, lambda _: jnp.float64(0), measure, most=turns)[0]
            own["scale"] = jnp.where(largest > 0, largest, 1)
        is_fixed = forest.capacity is not None
        own["slot"] = self.width * jnp.arange(rows) if is_fixed else jnp.cumsum(shown) - shown
        size = self.tree_columns + (forest.values.shape[1] if self.kind else 0)
        shape = (rows, self.width, size) if is_fixed else (len(forest.end), size)
        if math.prod(shape) >= 2**31:
            raise LimitError(f"a tensor of shape {shape} is too large; encode fewer trees at a time")
        table = {"table": jnp.zeros(math.prod(shape) + 1)}
        table = loop_by_row(forest, shown, own, lambda _: None, write, table, turns, may_overrun=True)[1]
        return Slots(table["table"][:-1].reshape(shape), n_tips, shown)

    def __call__(self, forest: SpeciesForest, _: None) -> Slots:
        return self.slots(forest, *self.pruned(forest)[1:])

    def with_states(self, table: PyTree, dtype: DTypeLike) -> PyTree:
        """Replace each discrete value in a NumPy or JAX table by a column of 0 or 1 for each state."""
        if not (self.kind and self.kind.states):
            return table.astype(dtype, copy=False)
        xp, split = table.__array_namespace__(), self.tree_columns
        hot = table[..., split:, None] == xp.arange(self.kind.states)
        hot = hot.reshape(*table.shape[:-1], (table.shape[-1] - split) * self.kind.states)
        return xp.concatenate([table[..., :split], hot], axis=-1, dtype=dtype)
