"""What the results of the levels on given trees have in common."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from zombi_jax.results.ensemble import Ensemble, One
from zombi_jax.results.part import Part
from zombi_jax.species.trees import SpeciesTrees


class OnTrees(Ensemble[One]):
    """Replicates that each ran on a tree."""

    def as_ensemble(self, part: Part | None = None) -> Self:
        """Itself, or an ensemble of one of its parts."""
        return self if part is None else type(self)([part], self._origin, **self._inputs)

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

    def _tip_names(self) -> np.ndarray:
        """One list of names if all rows agree, or else a row for each, padded with empty names."""
        from zombi_jax.species.tables import tip_table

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
