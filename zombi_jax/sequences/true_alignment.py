"""Turns a history of indels into the columns of the true alignment, and lays those out in blocks of sites.

An inserted column stands directly after its left neighbour, so insertions in different lineages never share
one. The alignment has the columns that some sequence of the result holds.

Each of them gets a *slot* in the blocks of its partition. Those that a tip holds come first, in their order.
Those that only other nodes hold begin a new block, so that the tips get the same draws with and without them.
All blocks of a partition have one size, which does not depend on the history. A *row* is one partition of one
family.

This is written for NumPy and for JAX alike, as `columns.operations` describes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from zombi_jax.columns.operations import added, assigned_where, followed, maxima_by, sums_by
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.job import zero_table
from zombi_jax.inputs.traced import assigned
from zombi_jax.sequences.blocks import Slots
from zombi_jax.sequences.draws import BLOCK
from zombi_jax.sequences.edits import GROUP, GROUP_BYTES, Edits, letter_origins
from zombi_jax.sequences.indel_history import Clades, History

# The sizes of blocks, and the longest founding sequences that get the first two.
_SIZES, _LONGEST = np.array([GROUP, 3 * GROUP, BLOCK]) - 1, [100, 300]


@dataclass(frozen=True)
class TrueAlignment:
    """The true alignments of some families.

    Attributes:
        trees: The tree of each family among those of the `clades`.
        lengths: The length that each row is founded with, even if it did not run. It is never traced.
        capacity: In JAX, the most columns that a family may have. Every row then has room for all new ones.
    """

    history: History
    clades: Clades
    trees: Int[np.ndarray, " family"]
    lengths: Int[np.ndarray, "family partition"]
    capacity: int | None = None

    @cached_property
    def sizes(self) -> Int[np.ndarray, "family partition"]:
        """The number of slots in one block of each row."""
        return _SIZES[np.searchsorted(_LONGEST, self.lengths)]

    @cached_property
    def _columns(self) -> Table:
        """An entry for each column of each row, column 0 included."""
        families, partitions = self.sizes.shape
        capacity = self.capacity and families * (self.capacity + partitions)
        return Table.of(self.history.columns.ravel() + 1, {}, capacity)

    def _of_rows(self, values: Int[np.ndarray, " tree"]) -> Int[np.ndarray, " row"]:
        return values[self.trees].repeat(self.sizes.shape[1])

    @cached_property
    def _changed(self) -> Int[np.ndarray, " record"]:
        """The entry of the column in each record of the log."""
        log = self.history.log
        return log.masked(log.spread(self._columns.offsets[:-1]) + abs(log["column"]))

    @cached_property
    def _order(self) -> Int[np.ndarray, " column"]:
        """The entries of the columns, in the order of the alignment. Those of a row stay within its range."""
        (founding, _, log), columns, xp = self.history, self._columns, self._columns.xp
        new, firsts, ends = (
            log.only(log["column"] > 0),
            columns.offsets[:-1],
            columns.offsets[1:] % columns.size,
        )
        first, following = new.spread(firsts), xp.roll(xp.arange(columns.size, dtype=np.int32), -1)
        own, right = new.masked(first + new["column"]), first + new["right"]
        following = assigned(following, firsts + founding.ravel(), ends)
        following = assigned(following, own, xp.where(new["right"] > 0, right, new.spread(ends)))
        latest = maxima_by(new.masked(first + new["left"]), columns.size, own.astype(np.int32), 0)
        return followed(xp.where(latest > 0, latest, following))

    def _if_founding(self, values: Int[np.ndarray, " row"]) -> Int[np.ndarray, " column"]:
        """For each column, the value of its row if the founding sequence has it, and otherwise 0."""
        founding, columns, xp = self.history.founding.ravel(), self._columns, self._columns.xp
        counts = xp.stack([xp.ones_like(founding), founding, columns.counts - founding - 1], axis=1)
        values = xp.pad(values[:, None], [(0, 0), (1, 1)])
        return Table.of(counts.ravel(), {}, columns.capacity).spread(values.ravel())

    def _is_held(self, counts: Int[np.ndarray, " node"], founder: int) -> Bool[np.ndarray, " column"]:
        """Whether each column, in order, is held by any of the nodes of which each clade has `counts`."""
        log, trees, xp = self.history.log, self.clades.nodes.table, self._columns.xp
        # The gene tree of a coalescent may have no node, and then gets one more that holds nothing.
        roots = self._of_rows(xp.where(trees.counts > 0, trees.offsets[:-1], len(counts)))
        counts = xp.pad(counts, (0, 1))
        changes = xp.sign(log["column"]) * counts[log.spread(roots) + log["node"]]
        holders = sums_by(self._changed, self._columns.size, changes) + self._if_founding(
            counts[roots] + founder
        )
        return self._columns.masked((holders > 0)[self._order], False)

    def _ranks(self, marked: Bool[np.ndarray, " column"]) -> tuple[np.ndarray, Int[np.ndarray, " row"]]:
        """How many columns of its row are marked before each, and how many in each row."""
        columns, xp = self._columns, self._columns.xp
        before = xp.cumulative_sum(marked, dtype=np.int32, include_initial=True)
        return before[:-1] - columns.spread(before[columns.offsets[:-1]]), xp.diff(before[columns.offsets])

    @cached_property
    def _layout(self) -> tuple[Int[np.ndarray, " column"], Int[np.ndarray, " row"], Int[np.ndarray, " row"]]:
        """The slot of each column in order, or -1, and each row's numbers of columns and of slots."""
        columns, xp, sizes = self._columns, self._columns.xp, self.sizes.ravel()
        in_tips = self._is_held(self.clades.tips, 0)
        ranks, counts = self._ranks(in_tips)
        slots = xp.where(in_tips, ranks, -1)
        if not self.clades.ancestral:
            return slots, counts, counts
        in_others = self._is_held(self.clades.kept, 1) & ~in_tips
        (ranks, others), first = self._ranks(in_others), -(-counts // sizes) * sizes
        slots = xp.where(in_others, columns.spread(first) + ranks, slots)
        return slots, counts + others, xp.where(others > 0, first + others, counts)

    @property
    def partition_counts(self) -> Int[np.ndarray, "family partition"]:
        """The number of columns that each row has in the alignment."""
        return self._layout[1].reshape(self.sizes.shape)

    @property
    def counts(self) -> Int[np.ndarray, " family"]:
        """The number of columns in the alignment of each family."""
        return self.partition_counts.sum(axis=1)

    @cached_property
    def slots(self) -> Int[np.ndarray, "family partition"]:
        """The number of slots in all the blocks of each row."""
        if self.capacity is None:
            needed = self._layout[2].reshape(self.sizes.shape)
        else:
            needed = (self.lengths + self.capacity - self.lengths.sum(axis=1, keepdims=True)).clip(1)
        return -(-needed // self.sizes) * self.sizes

    @property
    def block_slots(self) -> Slots:
        """The slots, as `blocks` is to cut them."""
        return Slots(self.slots, self.sizes)

    def totals(self) -> dict[str, Int[np.ndarray, " family"]]:
        """The columns of the table `INDELS`."""
        founding, columns, log = self.history
        inserted = (columns - founding).sum(axis=1)
        deleted = log.counts.reshape(columns.shape).sum(axis=1) - inserted
        return {"sites": self.counts, "inserted": inserted, "deleted": deleted}

    @property
    def starts(self) -> Int[np.ndarray, "family partition"]:
        """Where the slots of each row begin among those of its family."""
        return self.slots.cumsum(axis=1) - self.slots

    @property
    def is_in_order(self) -> bool:
        """Whether the first slots of every family are its alignment."""
        return self.sizes.shape[1] == 1 and not self.clades.ancestral

    def sources(self) -> Table:
        """For each family, the `slot` of each column of its alignment, counted through all its partitions."""
        columns, slots = self._columns, self._layout[0]
        own = {"slot": columns.spread(self.starts.ravel()) + slots}
        return Table(columns.offsets[:: self.sizes.shape[1]], own).only(slots >= 0)

    def _zeros(self, least: int, dtype: type, *shape: int) -> np.ndarray:
        """A table of at least so many zeros."""
        if self.capacity is None:
            return zero_table(least, dtype, *shape)[0]
        return self._columns.xp.zeros((least, *shape), dtype)

    def edits(self, root: Int[np.ndarray, " site"] | None, least: int = 0) -> Edits:
        """The edits of the first block of each row. Their two tables are `padded_table`s.

        Args:
            root: The states of the founding sequence, if they are given.
            least: The fewest entries in those tables.
        """
        (founding, _, log), columns, xp = self.history, self._columns, self._columns.xp
        sizes, slots = self.sizes.ravel(), assigned(self._layout[0].copy(), self._order, self._layout[0])
        starts, groups = offsets_of(self.slots.ravel()), (sizes + 1) // GROUP
        strides = self._of_rows(self.clades.nodes.table.counts) * groups
        firsts = offsets_of(self.slots.ravel() // sizes * strides)
        slot, size = slots[self._changed], log.spread(sizes)
        is_kept, (number, site) = log.masked(slot >= 0, False), xp.divmod(slot, size)

        origins, is_new = self._zeros(max(starts[-1] + BLOCK, least), np.int32), is_kept & (log["column"] > 0)
        origins = assigned_where(origins, log.spread(starts[:-1]) + slot, log["node"] + 1, is_new)
        if root is not None:
            sites = self._if_founding((founding.cumsum(axis=1) - founding).ravel() + 1) - 1
            letters = xp.take(letter_origins(root), sites + columns.places - 1, mode="clip")
            is_given = columns.masked((sites >= 0) & (slots >= 0), False)
            origins = assigned_where(origins, columns.spread(starts[:-1]) + slots, letters, is_given)

        # In JAX, the families of a block have room for the nodes of all trees together.
        most = (
            len(self.clades.tips) * (self.slots[:1] // self.sizes[:1] * (self.sizes[:1] + 1)).sum() // GROUP
        )
        length = (most if self.capacity else firsts[-1]) + BLOCK // GROUP
        group = log.spread(firsts[:-1]) + number * log.spread(strides) + log["node"] * ((size + 1) // GROUP)
        byte, bit = (group + site // GROUP) * GROUP_BYTES + site % GROUP_BYTES, site % GROUP // GROUP_BYTES
        flips = self._zeros(max(length, least), np.uint8, GROUP_BYTES).ravel()
        flips = added(flips, xp.where(is_kept, byte, 0), (is_kept << bit).astype(np.uint8))
        by_row = starts[:-1], self._layout[2], firsts[:-1], groups, strides
        numbers = (xp.asarray(x, np.int32).reshape(self.sizes.shape) for x in by_row)
        return Edits(origins[None], flips.reshape(1, -1, GROUP_BYTES), *numbers)
