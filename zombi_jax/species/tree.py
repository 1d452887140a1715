"""One species tree."""

from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zombi_jax.errors import LimitError, Status
from zombi_jax.results.part import Part
from zombi_jax.species.fates import EVENTS, EXTANT, FATES, SPECIATION
from zombi_jax.species.nodes import Nodes, daughters_of, event_entries, nodes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Event(NamedTuple):
    """At `time`, `lineage` splits into its `children` or, in an extinction, leaves none."""

    time: float
    kind: str
    lineage: str
    children: tuple[str, ...]


class Fossil(NamedTuple):
    """A find of `lineage` at `time`."""

    lineage: str
    time: float


def newicks(part: Part, extant: bool) -> list[str]:
    """The Newick text of each tree in a part."""
    # Arrow and SciPy are imported late, because a simulation needs neither.
    from zombi_jax.species.newick import labels_of, newicks_of, quoted
    from zombi_jax.species.tour import complete_tour, extant_tour

    nodes = nodes_of(part)
    texts, tour = quoted(labels_of(part, nodes)), complete_tour(nodes)
    return newicks_of(nodes, texts, extant_tour(nodes, tour) if extant else tour).to_pylist()


class SpeciesTree:
    """One replicate. Times count from the origin, and lineages are named by their labels.

    Attributes:
        replicate_id, status, n_extant, age, attempts, event_counts: Its values of the ensemble's arrays.
    """

    def __init__(self, part: Part) -> None:
        row: dict[str, Any] = {name: column[0].tolist() for name, column in part.columns.items()}
        self._part = part
        self.replicate_id: int = row["replicate"]
        self.status = Status(row["status"])
        self.n_extant: int = row["n_extant"]
        self.age: float = row["age"]
        self.attempts: int = row["attempts"]
        self.event_counts: dict[str, int] = {name: row[name] for name in EVENTS}

    def __repr__(self) -> str:
        if self.status:
            return f"<SpeciesTree: replicate {self.replicate_id}, stopped by {self.status.name}>"
        return (
            f"<SpeciesTree: replicate {self.replicate_id}, {self.n_extant:,} extant tips, "
            f"{self.event_counts['extinction']:,} extinct, age {self.age:.4g}>"
        )

    def _complete(self) -> Part:
        if self.status:
            raise LimitError(
                f"replicate {self.replicate_id} has no tree: it was stopped by {self.status.name}"
            )
        return self._part

    @cached_property
    def nodes(self) -> Nodes:
        """The complete tree as arrays, indexed by lineage id."""
        return nodes_of(self._complete())

    @cached_property
    def labels(self) -> list[str]:
        """The plain label of each lineage id."""
        from zombi_jax.species.newick import labels_of

        return labels_of(self._part, self.nodes).to_pylist()

    @property
    def tip_names(self) -> list[str]:
        """The extant tips, in the order of every per-tip output: by id."""
        return [self.labels[tip] for tip in np.flatnonzero(self.nodes.fate == EXTANT).tolist()]

    @property
    def fates(self) -> dict[str, str]:
        """How each leaf of the complete tree ends: "extant", "extinct" or "unsampled"."""
        pairs = zip(self.labels, self.nodes.fate.tolist(), strict=True)
        return {label: FATES[fate] for label, fate in pairs if fate != SPECIATION}

    @property
    def events(self) -> list[Event]:
        """The speciations and extinctions, in the order in which they happened."""
        labels, nodes, entries = self.labels, self.nodes, event_entries(self._part, self.nodes)
        offsets, daughters = daughters_of(nodes, entries)
        names = [labels[daughter] for daughter in daughters.tolist()]
        columns = nodes.end[entries].tolist(), nodes.fate[entries].tolist(), entries.tolist()
        return [
            Event(time, EVENTS[fate], labels[at], tuple(names[start:stop]))
            for time, fate, at, (start, stop) in zip(*columns, pairwise(offsets.tolist()), strict=True)
        ]

    @property
    def fossils(self) -> list[Fossil]:
        """The fossils, oldest first."""
        table = self._complete().tables.get("fossils")
        finds = zip(table["lineage"].tolist(), table["time"].tolist(), strict=True) if table else ()
        return [Fossil(self.labels[lineage], time) for lineage, time in finds]

    def newick(self, extant: bool = False) -> str:
        """The complete tree, or the tree of the extant tips, which is "" if there are none."""
        return newicks(self._complete(), extant)[0]

    def to_dendropy(self, extant: bool = False, taxon_namespace: Any = None) -> Any:
        """The complete or the extant tree as a DendroPy `Tree`. Trees to compare must share a namespace."""
        from zombi_jax.species.dendro import Builder

        return next(Builder(taxon_namespace).species_trees(self._complete(), extant))

    def plot(self, extant: bool = False, ax: "Axes | None" = None) -> "Axes":
        """Draw the tree with Matplotlib."""
        from zombi_jax.species.plot import plot_tree

        return plot_tree(self, extant, ax)
