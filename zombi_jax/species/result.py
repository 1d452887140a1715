"""The results of the species level: one tree, and an ensemble of trees."""

from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.errors import LimitError, Status
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import TEXT_ENTRIES, Ensemble
from zombi_jax.results.summary import Reader, describe
from zombi_jax.store.origin import Origin
from zombi_jax.trees.nodes import (
    EVENTS,
    EXTANT,
    FATES,
    SPECIATION,
    Nodes,
    daughters_of,
    event_entries,
    nodes_of,
)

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
    from zombi_jax.trees.newick import labels_of, newicks_of, quoted
    from zombi_jax.trees.traversal import complete_traversal, extant_traversal

    nodes = nodes_of(part)
    texts, traversal = quoted(labels_of(part, nodes)), complete_traversal(nodes)
    return newicks_of(nodes, texts, extant_traversal(nodes, traversal) if extant else traversal).to_pylist()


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
        from zombi_jax.trees.newick import labels_of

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
        from zombi_jax.trees.dendropy_trees import DendropyBuilder

        return next(DendropyBuilder(taxon_namespace).species_trees(self._complete(), extant))

    def plot(self, extant: bool = False, ax: "Axes | None" = None) -> "Axes":
        """Draw the tree with Matplotlib."""
        from zombi_jax.species.plot import plot_tree

        return plot_tree(self, extant, ax)


class SpeciesTrees(Ensemble[SpeciesTree]):
    """Species trees. Each array has one entry per replicate. In a flagged row, counts are -1 and ages NaN."""

    level = "species"
    _holders: ClassVar = {"[0]": SpeciesTree}

    @classmethod
    def of_one(cls, tree: SpeciesTree) -> "SpeciesTrees":
        """An ensemble of one tree, which does not know how the tree was made."""
        return cls([tree._part], Origin(cls.level, 0, {}, {}, {}))

    def _one(self, part: Part) -> SpeciesTree:
        return SpeciesTree(part)

    @property
    def n_extant(self) -> np.ndarray:
        """The number of sampled tips at the present."""
        return self._column("n_extant")

    @property
    def age(self) -> np.ndarray:
        """The time from the origin to the present."""
        return self._column("age")

    @property
    def attempts(self) -> np.ndarray:
        """How often the replicate was started until it met its condition."""
        return self._column("attempts")

    @property
    def event_counts(self) -> dict[str, np.ndarray]:
        """The speciations and the extinctions. A crown counts as one speciation, at time 0."""
        return {name: self._column(name) for name in EVENTS}

    @property
    def nodes(self) -> Nodes:
        """All the complete trees as flat arrays. They are worked out anew each time, and take memory."""
        return nodes_of(self.joined())

    def newicks(self, extant: bool = False) -> list[str]:
        """The Newick text of every tree. It is "" for a flagged row, and for an extant tree without tips."""
        return [newick for piece in self.pieces(TEXT_ENTRIES) for newick in newicks(piece, extant)]

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Write Newick and TSV files, and tell how many replicates they hold.

        Args:
            replicates: A count or a range of replicate ids. By default all.
            folders: Whether each replicate gets a folder of its own.
            overwrite: Whether to replace an earlier export.
        """
        from zombi_jax.results.export import export_text
        from zombi_jax.species.export import FILES, texts_of

        return export_text(self, FILES, texts_of, directory, replicates, folders, overwrite)

    def plot_ltt(self, extant: bool = False, ax: "Axes | None" = None, label: str = "") -> "Axes":
        """Draw the lineages through time with Matplotlib, from at most 1,000 evenly spaced replicates."""
        from zombi_jax.species.plot import plot_ltt

        return plot_ltt(self, extant, ax, label)

    def to_dendropy(self, extant: bool = False, taxon_namespace: Any = None) -> Any:
        """A DendroPy `TreeList` with a tree for every row, as `SpeciesTree.to_dendropy` makes them."""
        from dendropy import TreeList

        from zombi_jax.trees.dendropy_trees import DendropyBuilder

        builder = DendropyBuilder(taxon_namespace)
        trees = [tree for part in self.pieces(TEXT_ENTRIES) for tree in builder.species_trees(part, extant)]
        return TreeList(trees, taxon_namespace=builder.namespace)

    def _contents(self) -> Contents:
        from zombi_jax.trees.tables import node_table, tip_table

        return Contents(tables={"nodes": node_table, "tips": tip_table})

    def __repr__(self) -> str:
        rows = {
            "extant tips": "n_extant",
            "age": "age",
            "speciations": "speciation",
            "extinctions": "extinction",
            "attempts": "attempts",
        }
        readers: dict[str, Reader] = {title: itemgetter(name) for title, name in rows.items()}
        notes = {"without extant tips": lambda columns: columns["n_extant"] == 0}
        source = "as read" if "tree" in self.model else ""
        return describe(self, "species tree", list(rows.values()), readers, notes, source)
