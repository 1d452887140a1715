"""What the results of the levels on given trees have in common."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from zombi_jax.columns.part import Part, whole
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.results.ensemble import Ensemble, One
from zombi_jax.species.result import SpeciesTrees


class OnTrees(Ensemble[One]):
    """Replicates that each ran on a tree."""

    def as_ensemble(self, part: Part | None = None) -> Self:
        """Itself, or an ensemble of one of its parts."""
        return self if part is None else type(self)([part], self._origin, **self._inputs)

    def pickled_replicate(self, part: Part) -> tuple[Callable[[Self, int], One], tuple[Self, int]]:
        """What `__reduce__` gives for the replicate in a part: its row and its tree, and no others."""
        tree = SpeciesTrees([self.trees_of(part)], self.given_trees.origin)
        return operator.getitem, (type(self)([part], self._origin, trees=tree), 0)

    @property
    def given_trees(self) -> SpeciesTrees:
        """The trees that it was given, of which a selection of rows may use only some."""
        return self._inputs["trees"]  # type: ignore[return-value]

    @cached_property
    def trees(self) -> SpeciesTrees:
        """The trees of its rows, each once and in their order. `tree_ids` tells which is whose."""
        given, firsts = self.given_trees, np.unique(self.tree_ids, return_index=True)[1]
        rows = given.rows_with(self.tree_ids[np.sort(firsts)])
        return given if np.array_equal(rows, np.arange(len(given))) else given[rows]

    @property
    def tree_ids(self) -> np.ndarray:
        """The replicate id of each row's tree."""
        return self._column("tree")

    @property
    def n_extant(self) -> np.ndarray:
        """The extant tips of each row's tree, or -1 if the row is flagged."""
        return self._column("n_extant")

    @property
    def event_counts(self) -> dict[str, np.ndarray]:
        """The number of events of each kind, or -1 in a flagged row."""
        return {name: self._column(name) for name in self.layout.get("events", ())}

    def trees_with(self, ids: np.ndarray) -> Part:
        """The raw columns of the trees with these ids."""
        return self.given_trees.take(self.given_trees.rows_with(ids))

    def trees_of(self, part: Part) -> Part:
        """The tree of each row of one of its parts."""
        return self.trees_with(part.columns["tree"])

    def complete_trees_of(self, part: Part) -> Part:
        """The same, with no nodes where the row is flagged."""
        trees, flagged = self.trees_of(part), part.columns["status"] != 0
        if not flagged.any():
            return trees
        tables = {name: table.emptied(flagged) for name, table in trees.tables.items()}
        return Part(trees.columns | {"status": part.columns["status"]}, tables)

    def _padded(self, table_of: Callable[[Part], Table], name: str, width: int | None = None) -> np.ndarray:
        """A column of a table of each part, with an axis for its entries that is padded with NaN or -1."""
        if width is None:
            width = max(int(table_of(whole(part)).counts.max(initial=0)) for part in self._parts)
        like = table_of(self._parts[0].take(slice(0, 0)))[name]
        shape = len(self), width, *like.shape[1:]
        if (size := np.prod(shape, dtype=float) * like.itemsize) > host_memory() / 2:
            raise LimitError(
                f"{len(self):,} rows, padded to the widest tree's {width:,} values, would take "
                f"{size / 1e9:,.1f} GB; take some rows at a time, as in result[:1000]"
            )
        padded = np.empty(shape, like.dtype)
        for start, part in zip(self._starts, self._parts, strict=False):
            table, block = table_of(whole(part)), padded[start : start + len(part)]
            if (table.counts == width).all():
                block[:] = table[name].reshape(block.shape)
            else:
                block[:] = np.nan if like.dtype.kind == "f" else -1
                block[np.arange(width) < table.counts[:, None]] = table[name]
        padded.flags.writeable = False
        return padded

    def _tip_names(self) -> np.ndarray:
        """One list of names if all rows agree, or else a row for each, padded with empty names."""
        from zombi_jax.trees.tables import tip_table

        distinct, rows = np.unique(self.tree_ids[self.status == 0], return_inverse=True)
        tips: Any = tip_table(self.trees_with(distinct))
        names = np.full((len(distinct) + 1, tips.counts.max(initial=0)), "", object)
        names[:-1][np.arange(names.shape[1]) < tips.counts[:, None]] = tips["tip"].to_pylist()
        if (names[:-1] == names[0]).all():
            return names[0]
        chosen = np.full(len(self), -1)
        chosen[self.status == 0] = rows
        return names[chosen]

    def _inputs_in_use(self) -> dict[str, Ensemble[Any]]:
        return {"trees": self.trees}
