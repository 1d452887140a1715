"""The compiled part of an encoding: a table with a line for each tip."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from zombi_jax.encode.ladder import Ladder, ladder_of, leaf_counts, shuffled, thinned
from zombi_jax.engine.xla import get, select
from zombi_jax.errors import LimitError
from zombi_jax.species.fates import EXTANT, SPECIATION
from zombi_jax.stats.forest import Buffers, Forest, Writes, sweep
from zombi_jax.stats.joins import Joins, joins_of, root_times
from zombi_jax.stats.traits import Kind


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
