"""The results of the trait level: one replicate, and an ensemble."""

from collections.abc import Callable
from functools import cached_property, partial
from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.errors import LimitError, Status
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import TEXT_ENTRIES
from zombi_jax.results.summary import Reader, describe
from zombi_jax.species.result import SpeciesTree
from zombi_jax.traits.changes import KINDS, changes_of
from zombi_jax.trees.drivers import VALUES
from zombi_jax.trees.nodes import EXTANT, nodes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Change(NamedTuple):
    """At `time`, `lineage` goes from state `before` to `after`. `kind` is one of `KINDS`."""

    time: float
    kind: str
    lineage: str
    before: Any
    after: Any


class Trait:
    """One replicate.

    Attributes:
        replicate_id, status, event_counts, states, names, has_history: As for the ensemble.
    """

    def __init__(self, part: Part, ensemble: "Traits") -> None:
        self._part, self._ensemble = part, ensemble
        self.replicate_id = int(part.columns["replicate"][0])
        self.status = Status(part.columns["status"][0])
        self.event_counts = {name: int(part.columns[name][0]) for name in ensemble.layout.get("events", ())}
        self.states, self.names, self.has_history = ensemble.states, ensemble.names, ensemble.has_history

    def __reduce__(self) -> tuple[object, ...]:
        return self._ensemble.pickled_replicate(self._part)

    def __repr__(self) -> str:
        about = f"stopped by {self.status.name}" if self.status else f"{self.tree.n_extant:,} extant tips"
        return f"<Trait: replicate {self.replicate_id}, {about}>"

    def _complete(self) -> Part:
        if self.status:
            raise LimitError(
                f"replicate {self.replicate_id} has no values: it was stopped by {self.status.name}"
            )
        return self._part

    def as_ensemble(self) -> "Traits":
        """An ensemble of this replicate alone."""
        return self._ensemble.as_ensemble(self._part)

    @cached_property
    def tree(self) -> SpeciesTree:
        """The tree that it ran on."""
        return SpeciesTree(self._ensemble.trees_of(self._part))

    @property
    def node_values(self) -> np.ndarray:
        """The value at the end of each branch, in the order of `tree.labels`."""
        return self._complete().tables[VALUES]["value"]

    @property
    def tip_values(self) -> np.ndarray:
        """The values of the extant tips, in the order of `tree.tip_names`."""
        return self.node_values[self.tree.nodes.fate == EXTANT]

    @property
    def tips(self) -> dict[str, Any]:
        """Each extant tip's value or state by its name. With several traits, that is a dict too."""
        values = (np.array(self.states, object)[self.tip_values] if self.states else self.tip_values).tolist()
        if self.names:
            values = [dict(zip(self.names, row, strict=True)) for row in values]
        return dict(zip(self.tree.tip_names, values, strict=True))

    @property
    def events(self) -> list[Change]:
        """The first state and every change, in order of time."""
        if not self.has_history or self.states is None:
            raise ValueError("only an Mk trait with record='history' has events")
        changes, states = changes_of(self._complete(), self.tree.nodes), [*self.states, None]
        columns = (changes[name].tolist() for name in ("time", "kind", "entry", "before", "after"))
        return [
            Change(time, KINDS[kind], self.tree.labels[entry], states[before], states[after])
            for time, kind, entry, before, after in zip(*columns, strict=True)
        ]

    def newick(self, extant: bool = False) -> str:
        """The tree as Newick, with the value of every node in a comment such as `[&trait=wet]`."""
        self._complete()
        return self.as_ensemble().newicks(extant)[0]

    def to_dendropy(self, extant: bool = False, taxon_namespace: Any = None) -> Any:
        """The tree as a DendroPy `Tree`. Each node has the annotation "trait", or one for each of `names`."""
        from zombi_jax.trees.dendropy_trees import DendropyBuilder

        values = np.array(self.states, object)[self.node_values] if self.states else self.node_values
        notes = (
            dict(zip(self.names, values.T.tolist(), strict=True))
            if self.names
            else {"trait": values.tolist()}
        )
        return next(DendropyBuilder(taxon_namespace).trees(self.tree.nodes, self.tree.labels, extant, notes))

    def plot(self, extant: bool = False, ax: "Axes | None" = None, name: str | None = None) -> "Axes":
        """Draw the tree coloured by the trait. Of several traits, `name` picks one; by default the first."""
        from zombi_jax.traits.plot import plot_trait

        return plot_trait(self, extant, ax, name)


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
        from zombi_jax.results.export import export_text
        from zombi_jax.traits.export import FILES, texts_of

        return export_text(self, FILES, partial(texts_of, self), directory, replicates, folders, overwrite)

    def _value_table(self, layout: Callable[..., Table], part: Part) -> Table:
        from zombi_jax.io.text import choose

        values = part.tables[VALUES].columns
        state = {"state": choose([*map(str, self.states)], values["value"])} if self.states else {}
        return layout(self.trees_of(part), **values, **state)

    def _contents(self) -> Contents:
        from zombi_jax.trees.tables import node_table, tip_table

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
