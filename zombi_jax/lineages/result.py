"""The results of the lineage level: sampled trees, with the types of their samples and their runs' events."""

from collections.abc import Callable
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.part import Part, View
from zombi_jax.lineages.network import SAMPLE
from zombi_jax.results.contents import Contents
from zombi_jax.results.summary import ColumnReader, describe
from zombi_jax.results.trace import TRACE
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.store.origin import Origin
from zombi_jax.traits.result import Traits
from zombi_jax.trees.drivers import VALUES
from zombi_jax.trees.nodes import is_sample

if TYPE_CHECKING:
    import pyarrow as pa

# The columns and tables that the view of the trait lacks.
_OF_TREE = frozenset({"attempts", "age", "speciation", "extinction", "counts", "final", "log", TRACE})


def _final_state(layout: dict[str, Any], final: Any) -> dict[str, Any]:
    return {name: x for name, x in zip(layout["species"], final, strict=True) if name != SAMPLE}


class SampledTree(SpeciesTree):
    """One sampled tree, as indexing `SampledTrees` gives it: a `SpeciesTree` whose tips are the samples.

    Attributes:
        event_counts: How often each reaction happened in the run, to any individual, by its equation.
        final_state: The count of each species at the end.
    """

    def __init__(self, part: Part, layout: dict[str, Any]) -> None:
        super().__init__(part)
        self._layout = layout
        self.event_counts = dict(zip(layout["channels"], part.columns["counts"][0].tolist(), strict=True))
        self.final_state: dict[str, int] = _final_state(layout, part.columns["final"][0].tolist())

    def as_ensemble(self) -> "SampledTrees":
        return SampledTrees([self._part], Origin(SampledTrees.level, 0, {}, {}, self._layout))

    def _types_by_node(self) -> tuple[list[str], np.ndarray] | None:
        types = self._layout["types"]
        return (types, self._complete().tables[VALUES]["type"]) if len(types) > 1 else None

    def _of_samples(self, column: str, names: list[Any]) -> dict[str, Any]:
        indices = self._complete().tables[VALUES][column][is_sample(self.nodes.fate)]
        return {tip: names[index] for tip, index in zip(self.tip_names, indices.tolist(), strict=True)}

    @property
    def tip_types(self) -> dict[str, str]:
        """A dict from the label of each sample to its type, hidden or not."""
        return self._of_samples("type", self._layout["types"])

    @property
    def tip_states(self) -> dict[str, str | int]:
        """A dict from the label of each sample to the state that its type shows."""
        return self._of_samples("value", self._layout["states"])


class SampledTrees(SpeciesTrees):
    """An ensemble of sampled trees, with one row for each run of a network.

    It is a `SpeciesTrees`, so statistics, encodings and later levels take it. An integer index gives one
    `SampledTree`.
    """

    level = "lineages"
    _holders: ClassVar = {"[0]": SampledTree, ".trait": Traits}

    def _one(self, part: Part) -> SampledTree:
        return SampledTree(part, self.layout)

    @property
    def types(self) -> list[str]:
        """The species that carry lineages."""
        return self.layout["types"]

    @property
    def states(self) -> list[str | int]:
        """The states that the types show."""
        return self.layout["states"]

    @cached_property
    def trait(self) -> Traits:
        """The state at each node, as a discrete trait on these trees. Its `tip_values` are the samples'."""
        origin = self._origin._replace(level=Traits.level)
        return Traits([View(part, _OF_TREE) for part in self._parts], origin, trees=self)

    @property
    def event_counts(self) -> dict[str, Int[np.ndarray, " replicate"]]:
        """How often each reaction happened in each run, to any individual, by its equation.

        Pulses and `sampling` count with their reactions. Attempts that failed do not count.
        """
        return dict(zip(self.layout["channels"], self._column("counts").T, strict=True))

    @property
    def final_state(self) -> dict[str, Int[np.ndarray, " replicate"]]:
        """The count of each species at the end of each run. Lineages that `sampling` took have left it."""
        return _final_state(self.layout, self._column("final").T)

    def _types(self, part: Part, spelled: Callable[[str], str]) -> "dict[str, pa.Array]":
        from zombi_jax.io.text import choose

        columns = {"type": ("types", "type"), "state": ("states", "value")}
        return {
            title: choose([spelled(str(name)) for name in self.layout[names]], part.tables[VALUES][column])
            for title, (names, column) in columns.items()
        }

    def _contents(self) -> Contents:
        labels = {"channel": lambda: self.layout["channels"], "species": lambda: self.layout["species"]}
        axes = {"counts": ("channel",), "final": ("species",)}
        return Contents(axes=axes, labels=labels, tables=super()._contents().tables)

    def __repr__(self) -> str:
        titles = {
            "n_samples": "samples",
            "n_sampled_ancestors": "ancestors",
            "age": "age",
            "attempts": "attempts",
        }
        rows: dict[str, ColumnReader] = {title: itemgetter(name) for name, title in titles.items()}
        rows["events"] = lambda columns: columns["counts"].sum(axis=1)
        notes = {"without samples": lambda columns: columns["n_samples"] == 0}
        return describe(self, "sampled tree", [*titles, "counts"], rows, notes)
