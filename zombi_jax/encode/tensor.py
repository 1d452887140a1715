"""The compiled part of an encoding, which thins and ladderises trees and gives a line for each tip."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.xla import get, select
from zombi_jax.errors import LimitError
from zombi_jax.stats.forest import (
    Buffers,
    Clade,
    Forest,
    Joins,
    Writes,
    fold,
    joins_of,
    root_times,
    sweep,
    tip_sums,
)
from zombi_jax.stats.traits import Kind
from zombi_jax.trees.nodes import EXTANT, SPECIATION

_TIE = 1e-9  # keys that differ by this share or less would be told apart by rounding


class Ladder(NamedTuple):
    """From the entry of a row's first node on: its tips, and the joins between them.

    Attributes:
        tip, tip_start: The node of a tip, and when its branch starts. A tree of one tip has neither.
        depth, branch: A join's distance from the root, and the length of its branch, which is 0 for the root.
    """

    tip: Array
    tip_start: Array
    depth: Array
    branch: Array


def leaf_counts(forest: Forest, kept: Array) -> Array:
    """How many nodes of each row a mask keeps."""
    return tip_sums(forest, kept, lambda *_: jnp.int32(1))


def thinned(forest: Forest, kept: Array, counts: Array, width: int) -> Array:
    """A uniform sample of `width` tips of each row that has more, by selection sampling (Knuth)."""

    def step(row: Any, turn: Array, carry: tuple[Array, Array, Stream], _: Buffers) -> tuple[Any, Writes]:
        left, needed, stream = carry
        node, (share, stream) = row[0] + turn, uniform(stream)
        is_tip = get(kept, node)
        stays = is_tip & (share * left < needed)
        return (left - is_tip, needed - stays, stream), {"kept": [(node, stays)]}

    own, turns = (forest.first, counts, Stream(*forest.streams.T)), jnp.where(counts > width, forest.size, 0)
    buffers = {"kept": jnp.append(kept, False)}
    return sweep(forest, turns, own, lambda x: (x[1], jnp.int32(width), x[2]), step, buffers)[1]["kept"][:-1]


def shuffled(forest: Forest, joins: Joins) -> Joins:
    """The joins with their two clades in random order."""

    def step(row: Any, turn: Array, stream: Stream, _: Buffers) -> tuple[Stream, Writes]:
        share, stream = uniform(stream)
        return stream, {"swap": [(row[0] + turn, share < 0.5)]}

    # The words of a stream are independent, so in another order they give draws that thinning did not use.
    own, buffers = (forest.first, Stream(*forest.streams.T[::-1])), {"swap": forest.buffer(bool)}
    swap = sweep(forest, joins.tips - 1, own, lambda row: row[1], step, buffers)[1]["swap"]
    left, right = select(swap, (joins.right, joins.left), (joins.left, joins.right))
    return joins._replace(left=left, right=right)


def _ahead(forest: Forest, joins: Joins, by_length: bool) -> Array:
    """For each join, the tips of the clade that goes first; negated if that is the right one."""

    def merge(root: Array, time: Array, left: Clade, right: Clade, _: None) -> tuple[dict[str, Array], None]:
        a, b = left.state["key"] + left.length, right.state["key"] + right.length
        # Without `by_length` a key is the way to the deepest tip, whose rounding is that of its depth.
        leads = a - b > _TIE * (a if by_length else a + time - root)
        tips = left.state["tips"], right.state["tips"]
        key = a + b if by_length else jnp.maximum(a, b)
        return {"key": key, "tips": tips[0] + tips[1], "ahead": jnp.where(leads, tips[0], -tips[1])}, None

    tip = {"key": jnp.float64(0), "tips": jnp.int32(1), "ahead": jnp.int32(0)}
    return fold(forest, joins, lambda _: tip, merge, None, root_times(forest, joins))[1]["ahead"]


def ladder_of(forest: Forest, joins: Joins, by_length: bool) -> Ladder:
    """Sort clades by their summed length or else by their deepest tip. On a tie the right one goes first."""
    ahead, spare = _ahead(forest, joins, by_length), len(forest.end)

    def step(row: Any, turn: Array, _: None, buffers: Buffers) -> tuple[None, Writes]:
        first, last, root = row
        join = last - turn
        time, tips = get(forest.end, get(joins.node, join)), get(ahead, join)
        start, above = select(
            turn == 0, (first, root), tuple(get(buffers[x], join) for x in ("start", "above"))
        )
        starts = start + jnp.maximum(-tips, 0), start + jnp.maximum(tips, 0)
        writes: Writes = {name: [] for name in ("start", "above", "tip", "tip_start")}
        for clade, place in zip((get(joins.left, join), get(joins.right, join)), starts, strict=True):
            inner = jnp.where(clade < 0, spare, clade)
            writes["start"].append((inner, place))
            writes["above"].append((inner, time))
            # If the clade is no tip, a later turn writes over these.
            writes["tip"].append((place, ~clade))
            writes["tip_start"].append((place, time))
        place = start + abs(tips) - 1
        return None, writes | {"depth": [(place, time - root)], "branch": [(place, time - above)]}

    buffers = {name: forest.buffer(jnp.int32) for name in ("start", "tip")}
    buffers |= {name: forest.buffer(jnp.float64) for name in ("above", "tip_start", "depth", "branch")}
    own = forest.first, forest.first + joins.tips - 2, root_times(forest, joins)
    made = sweep(forest, joins.tips - 1, own, lambda _: None, step, buffers, read=["start", "above"])[1]
    return Ladder(*(made[name] for name in Ladder._fields))


class Lines(NamedTuple):
    """What the kernel gives.

    Attributes:
        table: The columns of the tree, and then the tip's values. In a chunk one tree's lines follow
            another's. In fixed shapes it is rows x width x columns.
        n_tips, shown: By row, the tips that its tree has, and its lines.
    """

    table: Any
    n_tips: Any
    shown: Any


@dataclass(frozen=True)
class Encoder:
    """The settings of an encoding, and its kernel. `kind` is None for trees without a trait."""

    name: str
    width: int
    rescale: bool
    all_tips: bool
    thin: bool
    shuffle: bool
    kind: Kind | None

    @property
    def tree_columns(self) -> int:
        return 3 if self.name == "cdv" else 4

    def pruned(self, forest: Forest) -> tuple[Array, Joins, Array]:
        """The mask of the tips to encode, their joins, and how many there were before thinning."""
        kept = forest.fate > SPECIATION if self.all_tips else forest.fate == EXTANT
        if not self.thin:
            return kept, (joins := joins_of(forest, kept)), joins.tips
        counts = leaf_counts(forest, kept)
        kept = thinned(forest, kept, counts, self.width)
        return kept, joins_of(forest, kept), counts

    def _line(self, forest: Forest, ladder: Ladder, row: dict[str, Array], turn: Array) -> tuple[Any, Array]:
        """The columns of the tree for one tip, and its node."""
        place, is_alone = row["first"] + turn, row["shown"] == 1
        tip = jnp.where(is_alone, ~row["root"], get(ladder.tip, place))
        end = get(forest.end, tip)
        tip_branch = jnp.where(is_alone, 0, end - get(ladder.tip_start, place))
        beside, has_join = (place, turn < row["shown"] - 1) if self.name == "cdv" else (place - 1, turn > 0)
        depth, branch = select(has_join, (get(ladder.depth, beside), get(ladder.branch, beside)), (0.0, 0.0))
        columns = depth, tip_branch, branch
        return columns if self.name == "cdv" else (end - row["root_time"] - depth, *columns), tip

    def lines(self, forest: Forest, joins: Joins, n_tips: Array) -> Lines:
        """A tree that is wider than the tensor gets no lines."""
        ladder = ladder_of(forest, shuffled(forest, joins) if self.shuffle else joins, self.name == "cdv")
        shown, rows = jnp.where(joins.tips > self.width, 0, joins.tips), len(joins.tips)
        own = {
            "first": forest.first,
            "shown": shown,
            "root": joins.root,
            "root_time": root_times(forest, joins),
        }

        def measure(row: Any, turn: Array, most: Array, _: Buffers) -> tuple[Array, Writes]:
            for entry in self._line(forest, ladder, row, turn)[0]:
                most = jnp.maximum(most, entry)
            return most, {}

        def write(row: Any, turn: Array, _: None, __: Buffers) -> tuple[None, Writes]:
            columns, tip = self._line(forest, ladder, row, turn)
            columns = [x / row["scale"] for x in columns] if self.rescale else list(columns)
            columns += list(get(forest.values, tip)) if self.kind else []
            return None, {"table": [((row["line"] + turn) * size + i, x) for i, x in enumerate(columns)]}

        if self.rescale:
            largest = sweep(forest, shown, own, lambda _: jnp.float64(0), measure, most=self.width)[0]
            own["scale"] = jnp.where(largest > 0, largest, 1)
        is_fixed = forest.capacity is not None
        own["line"] = self.width * jnp.arange(rows) if is_fixed else jnp.cumsum(shown) - shown
        size = self.tree_columns + (forest.values.shape[1] if self.kind else 0)
        shape = (rows, self.width, size) if is_fixed else (len(forest.end), size)
        if math.prod(shape) >= 2**31:
            raise LimitError(f"a tensor of shape {shape} is too large; encode fewer trees at a time")
        table = {"table": jnp.zeros(math.prod(shape) + 1)}
        table = sweep(forest, shown, own, lambda _: None, write, table, self.width)[1]
        return Lines(table["table"][:-1].reshape(shape), n_tips, shown)

    def __call__(self, forest: Forest, _: None) -> Lines:
        return self.lines(forest, *self.pruned(forest)[1:])

    def with_states(self, table: Any, dtype: Any) -> Any:
        """The table with a column for each state in place of a discrete value, in NumPy or in JAX."""
        if not (self.kind and self.kind.states):
            return table.astype(dtype, copy=False)
        xp, split = table.__array_namespace__(), self.tree_columns
        hot = table[..., split:, None] == xp.arange(self.kind.states)
        hot = hot.reshape(*table.shape[:-1], (table.shape[-1] - split) * self.kind.states)
        return xp.concatenate([table[..., :split], hot], axis=-1, dtype=dtype)
