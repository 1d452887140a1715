"""An ensemble of traits."""

from collections.abc import Callable
from functools import cached_property, partial
from operator import itemgetter
from os import PathLike
from typing import Any, ClassVar

import numpy as np

from zombi_jax.along.drivers import VALUES
from zombi_jax.along.ensemble import OnTrees
from zombi_jax.ragged import Table
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import TEXT_ENTRIES
from zombi_jax.results.part import Part
from zombi_jax.results.summary import Reader, describe
from zombi_jax.species.fates import EXTANT
from zombi_jax.species.nodes import nodes_of
from zombi_jax.traits.trait import Trait


class Traits(OnTrees[Trait]):
    """Traits on trees. A discrete value is an index into `states`."""

    level = "traits"
    _holders: ClassVar = {"[0]": Trait}

    def _one(self, part: Part) -> Trait:
        return Trait(part, self)

    @property
    def states(self) -> list[Any] | None:
        """The states of a discrete trait, or None."""
        return self.layout["states"]

    @property
    def names(self) -> list[str] | None:
        """The traits along the last axis of the values, or None if there is one trait and no such axis."""
        return self.layout["names"]

    @property
    def has_history(self) -> bool:
        """Whether every switch is recorded, so that it can drive a rate."""
        return self.layout["history"]

    @property
    def start(self) -> np.ndarray:
        """The value at time 0. For a threshold trait it is the liability."""
        return self._column("start")

    @cached_property
    def tip_values(self) -> np.ndarray:
        """Replicates x extant tips, in the order of each tree's `tip_names`, padded with NaN or -1."""
        return self._at_tips("value")

    @cached_property
    def node_values(self) -> np.ndarray:
        """Replicates x nodes of the complete tree, in the order of each tree's `labels`, padded likewise."""
        return self._padded(lambda part: part.tables[VALUES], "value")

    @cached_property
    def tip_liabilities(self) -> np.ndarray:
        """The hidden values of a threshold trait, laid out as `tip_values`."""
        if "threshold" not in self.model:
            raise ValueError("only a threshold trait has liabilities")
        return self._at_tips("liability")

    def _tips(self, part: Part, name: str) -> Table:
        table, complete = part.tables[VALUES], part.columns["status"] == 0
        distinct, rows = np.unique(part.columns["tree"][complete], return_inverse=True)
        nodes = nodes_of(self.trees_with(distinct))
        is_tip, values = nodes.fate == EXTANT, table[name]
        if len(distinct) == 1:
            values = values.reshape(len(rows), -1, *values.shape[1:]).take(np.flatnonzero(is_tip), axis=1)
            values = values.reshape(-1, *values.shape[2:])
        else:
            values = values.compress(Table(nodes.offsets, {"": is_tip}).take(rows)[""], axis=0)
        return Table.of(part.columns["n_extant"].clip(0), {name: values})

    def _at_tips(self, name: str) -> np.ndarray:
        return self._padded(lambda part: self._tips(part, name), name, int(self.n_extant.max(initial=0)))

    def newicks(self, extant: bool = False) -> list[str]:
        """Each tree as Newick, with the value of every node in a comment. It is "" for a flagged row."""
        from zombi_jax.traits.export import annotated_newicks

        return [text for part in self.pieces(TEXT_ENTRIES) for text in annotated_newicks(self, part, extant)]

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Write TSV and Newick files, as `SpeciesTrees.export` does."""
        from zombi_jax.io.export import export_text
        from zombi_jax.traits.export import FILES, texts_of

        return export_text(self, FILES, partial(texts_of, self), directory, replicates, folders, overwrite)

    def _value_table(self, layout: Callable[..., Table], part: Part) -> Table:
        from zombi_jax.io.text import choose

        values = part.tables[VALUES].columns
        state = {"state": choose([*map(str, self.states)], values["value"])} if self.states else {}
        return layout(self.trees_of(part), **values, **state)

    def _contents(self) -> Contents:
        from zombi_jax.species.tables import node_table, tip_table

        padded = ["tip_values", "node_values", *["tip_liabilities"] * ("threshold" in self.model)]
        return Contents(
            arrays={name: partial(getattr, self, name) for name in padded},
            axes={name: (name.partition("_")[0], "trait") for name in padded}
            | dict.fromkeys(("start", "value"), ("trait",)),
            labels={"tip": self._tip_names, "trait": lambda: self.names, "state": lambda: self.states},
            tables={
                "nodes": partial(self._value_table, node_table),
                "tips": partial(self._value_table, tip_table),
            },
        )

    def __repr__(self) -> str:
        titles = {"n_extant": "extant tips", "switch": "switches", "at_speciation": "at splits"}
        names = ["n_extant", *self.layout.get("events", ())]
        rows: dict[str, Reader] = {titles[name]: itemgetter(name) for name in names}
        return describe(self, f"{'discrete' if self.states else 'continuous'} trait", names, rows, {})
