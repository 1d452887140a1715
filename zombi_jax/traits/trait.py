"""One replicate of a trait."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zombi_jax.along.drivers import VALUES
from zombi_jax.errors import LimitError, Status
from zombi_jax.results.part import Part
from zombi_jax.species.fates import EXTANT
from zombi_jax.species.tree import SpeciesTree
from zombi_jax.traits.changes import KINDS, changes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from zombi_jax.traits.traits import Traits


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
        from zombi_jax.species.dendro import Builder

        values = np.array(self.states, object)[self.node_values] if self.states else self.node_values
        notes = (
            dict(zip(self.names, values.T.tolist(), strict=True))
            if self.names
            else {"trait": values.tolist()}
        )
        return next(Builder(taxon_namespace).trees(self.tree.nodes, self.tree.labels, extant, notes))

    def plot(self, extant: bool = False, ax: "Axes | None" = None, name: str | None = None) -> "Axes":
        """Draw the tree coloured by the trait. Of several traits, `name` picks one; by default the first."""
        from zombi_jax.traits.plot import plot_trait

        return plot_trait(self, extant, ax, name)
