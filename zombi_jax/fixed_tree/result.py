"""The base classes of the ensembles that were simulated on given trees, and of their single replicates."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.part import Part
from zombi_jax.errors import LimitError, Status
from zombi_jax.inputs.attempts import real_ids
from zombi_jax.results.ensemble import Ensemble, One
from zombi_jax.species.result import SpeciesTree, SpeciesTrees

TIP_COUNTS = "n_extant", "n_samples"  # the columns that a level takes over from its trees, if they have them


class OnTrees(Ensemble[One]):
    """An ensemble whose replicates each ran on a tree. It keeps those trees as its input "trees"."""

    def as_ensemble(self, part: Part | None = None) -> Self:
        """This ensemble or, given one of its parts, an ensemble of that part alone."""
        return self if part is None else type(self)([part], self._origin, **self._inputs)

    def pickled_replicate(self, part: Part) -> tuple[Callable[[Self, int], One], tuple[Self, int]]:
        """The value of `__reduce__` for the one replicate in a part, which holds no other row or tree."""
        tree = SpeciesTrees([self.trees_of(part)], self.given_trees.origin)
        return operator.getitem, (type(self)([part], self._origin, trees=tree), 0)

    @property
    def given_trees(self) -> SpeciesTrees:
        """All the trees that the call was given. A selection of rows may use only some of them."""
        trees = self._inputs["trees"]
        assert isinstance(trees, SpeciesTrees)
        return trees

    @cached_property
    def trees(self) -> SpeciesTrees:
        """The trees that its rows ran on, each once, in order of first use.

        `tree_ids` gives each row's tree.
        """
        given, firsts = self.given_trees, np.unique(self.tree_ids, return_index=True)[1]
        rows = given.rows_with(self.tree_ids[np.sort(firsts)])
        return given if np.array_equal(rows, np.arange(len(given))) else given[rows]

    @property
    def tree_ids(self) -> Int[np.ndarray, " replicate"]:
        """The replicate id of each row's tree."""
        return self._column("tree")

    @property
    def n_extant(self) -> Int[np.ndarray, " replicate"]:
        """The number of extant tips of each row's tree, or -1 if the row is flagged."""
        return self._column("n_extant")

    @property
    def n_samples(self) -> Int[np.ndarray, " replicate"]:
        """How many tips of each row's tree are observed: the extant ones, and any earlier samples."""
        return self._column("n_samples" if "n_samples" in self._parts[0].names() else "n_extant")

    @property
    def event_counts(self) -> dict[str, Int[np.ndarray, " replicate"]]:
        """For each kind of event, its number in each row, or -1 if the row is flagged."""
        return {name: self._column(name) for name in self.layout.get("events", ())}

    def trees_with(self, ids: np.ndarray) -> Part:
        """The raw columns of the trees that have these replicate ids."""
        return self.given_trees.take(self.given_trees.rows_with(ids))

    def trees_of(self, part: Part) -> Part:
        """The raw columns of the tree of each row, for a part of this ensemble."""
        return self.trees_with(part.columns["tree"])

    def complete_trees_of(self, part: Part) -> Part:
        """As `trees_of`, but a flagged row gets a tree without nodes."""
        trees, flagged = self.trees_of(part), part.columns["status"] != 0
        if not flagged.any():
            return trees
        tables = {name: table.emptied(flagged) for name, table in trees.tables.items()}
        return Part(trees.columns | {"status": part.columns["status"]}, tables)

    def _tip_names(self) -> np.ndarray:
        """The names of the tips: one list if all rows agree, or else a row for each, padded with ""."""
        import pyarrow as pa

        from zombi_jax.trees.tables import tip_table

        distinct, rows = np.unique(self.tree_ids[self.status == 0], return_inverse=True)
        tips = tip_table(self.trees_with(distinct))
        labels: pa.Array = tips["tip"]
        names = np.full((len(distinct) + 1, tips.counts.max(initial=0)), "", object)
        names[:-1][np.arange(names.shape[1]) < tips.counts[:, None]] = labels.to_pylist()
        if (names[:-1] == names[0]).all():
            return names[0]
        chosen = np.full(len(self), -1)
        chosen[self.status == 0] = rows
        return names[chosen]

    def _inputs_in_use(self) -> dict[str, Ensemble[Any]]:
        return {"trees": self.trees}


_Many = TypeVar("_Many", bound=OnTrees[Any])


class OneOnTree(Generic[_Many]):
    """One replicate of an `OnTrees`, made from the part that has its row alone."""

    def __init__(self, part: Part, ensemble: _Many) -> None:
        self._part, self._ensemble = part, ensemble
        self.replicate_id = real_ids(int(part.columns["replicate"][0]))
        self.status = Status(part.columns["status"][0])

    def __reduce__(self) -> tuple[object, ...]:
        return self._ensemble.pickled_replicate(self._part)

    def as_ensemble(self) -> _Many:
        """An ensemble of this replicate alone."""
        return self._ensemble.as_ensemble(self._part)

    @cached_property
    def tree(self) -> SpeciesTree:
        """The dated species tree that the replicate ran on."""
        return SpeciesTree(self._ensemble.trees_of(self._part))

    def _require_complete(self, contents: str) -> None:
        """Raise a `LimitError` if the replicate was stopped, and so lacks these contents."""
        if self.status:
            raise LimitError(
                f"replicate {self.replicate_id} has no {contents}: it was stopped by {self.status.name}"
            )

    def _node(self, name: str) -> int:
        """The id of the node of `tree` that has this label."""
        if name not in self._ids:
            raise ValueError(f"the tree has no node {name!r:.80}; see tree.tip_names and tree.labels")
        return self._ids[name]

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {label: node for node, label in enumerate(self.tree.labels)}
