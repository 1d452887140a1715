"""The results of the species level: one tree, and an ensemble of trees."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.chunks import in_order
from zombi_jax.errors import LimitError, Status
from zombi_jax.inputs.attempts import real_ids
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import TEXT_ENTRIES, Ensemble
from zombi_jax.results.summary import ColumnReader, describe
from zombi_jax.species.sampling import sampled_trees
from zombi_jax.store.origin import Origin
from zombi_jax.trees.nodes import (
    EVENTS,
    FATES,
    GIVEN,
    SPECIATION,
    Nodes,
    daughters_of,
    event_entries,
    is_sample,
    is_sampled_tree,
    nodes_of,
)

if TYPE_CHECKING:
    import dendropy
    import pyarrow as pa
    from matplotlib.axes import Axes

_SAMPLED_ENTRIES = 2**17  # table entries turned into sampled trees at a time


class Event(NamedTuple):
    """One event in the history of a species tree.

    Attributes:
        time: When it happened, as time since the origin.
        kind: "speciation" or "extinction".
        lineage: The label of the lineage that it ended.
        children: The labels of the daughters. An extinction has none.
    """

    time: float
    kind: str
    lineage: str
    children: tuple[str, ...]


class Fossil(NamedTuple):
    """One fossil.

    Attributes:
        lineage: The label of the branch that it lies on.
        time: When it was laid down, as time since the origin.
    """

    lineage: str
    time: float


def _sampled(part: Part) -> Part:
    """The sampled trees of a part."""
    if GIVEN in part.tables:
        raise ValueError('trees that were read have no fossils; read them with ragged="sampled"')
    return sampled_trees(part)


def _sample_times(part: Part) -> Table:
    nodes = nodes_of(part)
    return Table(nodes.offsets, {"time": nodes.end}).only(is_sample(nodes.fate))


class SpeciesTree:
    """One species tree, as indexing `SpeciesTrees` gives it.

    The *complete* tree has every lineage, and the *extant* tree only those that lead to sampled tips at the
    present. Times count from the origin, and lineages are named by their labels.

    Attributes:
        replicate_id: Its id in the run.
        status: `Status.COMPLETE`, or the limit that stopped it. A stopped replicate has no tree.
        n_extant: The number of sampled tips at the present.
        n_samples: The number of samples: those tips, and in a sampled tree the earlier ones too.
        n_sampled_ancestors: How many samples have a later sample among their descendants.
        age: The time from the origin to the present.
        attempts: How many times it was started until it met its condition.
        event_counts: The number of events of each kind, "speciation" and "extinction".
    """

    def __init__(self, part: Part) -> None:
        row = {name: column[0].tolist() for name, column in part.columns.items()}
        self._part = part
        self.replicate_id: int = real_ids(row["replicate"])
        self.status = Status(row["status"])
        self.n_extant: int = row["n_extant"]
        self.n_samples: int = row.get("n_samples", self.n_extant)
        self.n_sampled_ancestors: int = row.get("n_sampled_ancestors", min(self.n_extant, 0))
        self.age: float = row["age"]
        self.attempts: int = row["attempts"]
        self.event_counts: dict[str, int] = {name: row[name] for name in EVENTS}

    def __repr__(self) -> str:
        start = f"<{type(self).__name__}: replicate {self.replicate_id}"
        if self.status:
            return f"{start}, stopped by {self.status.name}>"
        if self.is_sampled:
            return (
                f"{start}, {self.tips_in_words}, {self.n_sampled_ancestors:,} ancestors, age {self.age:.4g}>"
            )
        return (
            f"{start}, {self.tips_in_words}, {self.event_counts['extinction']:,} extinct, age {self.age:.4g}>"
        )

    @property
    def is_sampled(self) -> bool:
        """Whether it is a sampled tree, whose tips are samples from any time."""
        return is_sampled_tree(self._part)

    @property
    def tips_in_words(self) -> str:
        """The number of observed tips as text, such as "12 extant tips" or "12 samples"."""
        return f"{self.n_samples:,} {'samples' if self.is_sampled else 'extant tips'}"

    def as_ensemble(self) -> "SpeciesTrees":
        """An ensemble of this tree alone."""
        return SpeciesTrees.of_one(self)

    def _complete(self) -> Part:
        if self.status:
            raise LimitError(
                f"replicate {self.replicate_id} has no tree: it was stopped by {self.status.name}"
            )
        return self._part

    @cached_property
    def nodes(self) -> Nodes:
        """The complete tree as a node table: arrays such as `parent` and `end`, indexed by lineage id."""
        return nodes_of(self._complete())

    @cached_property
    def labels(self) -> list[str]:
        """The label of each node of the complete tree, in order of id and without quotes."""
        from zombi_jax.trees.newick import labels_of

        return labels_of(self._part, self.nodes).to_pylist()

    @property
    def tip_names(self) -> list[str]:
        """The labels of the extant tips and any earlier samples, by id. Every array by tip has this order."""
        return [self.labels[tip] for tip in np.flatnonzero(is_sample(self.nodes.fate)).tolist()]

    @property
    def sample_times(self) -> Float[np.ndarray, " tip"]:
        """The time of each sample since the origin, in the order of `tip_names`."""
        return self.nodes.end[is_sample(self.nodes.fate)]

    @property
    def fates(self) -> dict[str, str]:
        """A dict from the label of each leaf of the complete tree to its fate, which is one of `FATES`."""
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
        """The fossils, oldest first. The list is empty if the model has none."""
        table = self._complete().tables.get("fossils")
        finds = zip(table["lineage"].tolist(), table["time"].tolist(), strict=True) if table else ()
        return [Fossil(self.labels[lineage], time) for lineage, time in finds]

    def sampled(self) -> "SpeciesTree":
        """The tree of the extant tips and the fossils. See `SpeciesTrees.sampled`."""
        return self.as_ensemble().sampled()[0]

    def newick(self, extant: bool = False, *, ancestors: str = "tips") -> str:
        """The tree as Newick text.

        Args:
            extant: Whether to give the extant tree, and not the complete one. It is "" if it has no tips.
            ancestors: How to write sampled ancestors: as "tips" of length 0, like BEAST, or as "nodes" with
                one daughter, like RevBayes.
        """
        from zombi_jax.species.text import newicks  # it needs Arrow, which a simulation does not

        return newicks(self._complete(), extant, ancestors)[0]

    def nexus(self, extant: bool = False, *, ancestors: str = "tips") -> str:
        """The tree as the text of a NEXUS file, with each node's time and any type in a comment.

        Args:
            extant, ancestors: As for `newick`.
        """
        self._complete()
        return self.as_ensemble().nexus(extant, ancestors=ancestors)

    def to_dendropy(
        self, extant: bool = False, taxon_namespace: "dendropy.TaxonNamespace | None" = None
    ) -> "dendropy.Tree":
        """The tree as a DendroPy `Tree`.

        Args:
            extant: Whether to give the extant tree, and not the complete one.
            taxon_namespace: The namespace of its taxa, by default a new one. Trees to be compared must share
                one.
        """
        from zombi_jax.trees.dendropy_trees import DendropyBuilder

        return next(DendropyBuilder(taxon_namespace).species_trees(self._complete(), extant))

    def plot(self, extant: bool = False, ax: "Axes | None" = None) -> "Axes":
        """Draw the tree, with its leaves coloured by fate, and return the Matplotlib axes.

        A sampled tree has a mark at each sample, in the colour of its type if it has one.

        Args:
            extant: Whether to draw the extant tree, and not the complete one with its fossils.
            ax: The axes to draw on. By default those of a new figure.
        """
        from zombi_jax.species.plot import plot_tree

        return plot_tree(self, extant, ax, self._types_by_node())

    def _types_by_node(self) -> tuple[list[str], np.ndarray] | None:
        """The names of the types and the index of each node's, if there are several."""
        return None


class SpeciesTrees(Ensemble[SpeciesTree]):
    """An ensemble of species trees, with one row for each replicate.

    An integer index gives one `SpeciesTree`. A slice, a mask or an array of rows gives a smaller ensemble. In
    a row that a limit has flagged, counts are -1 and the age is NaN.
    """

    level = "species"
    _holders: ClassVar = {"[0]": SpeciesTree}

    @classmethod
    def of_one(cls, tree: SpeciesTree) -> "SpeciesTrees":
        """An ensemble of one tree. It has no record of the model or the seed that made the tree.

        Args:
            tree: The tree, which keeps its replicate id.
        """
        return cls([tree._part], Origin(cls.level, 0, {}, {}, {}))

    def _one(self, part: Part) -> SpeciesTree:
        return SpeciesTree(part)

    @property
    def is_sampled(self) -> bool:
        """Whether these are sampled trees, whose tips are samples from any time."""
        return "n_samples" in self._parts[0].names()

    @property
    def n_extant(self) -> Int[np.ndarray, " replicate"]:
        """Each tree's number of sampled tips at the present."""
        return self._column("n_extant")

    @property
    def n_samples(self) -> Int[np.ndarray, " replicate"]:
        """Each tree's number of samples: its extant tips, and in a sampled tree the earlier ones too."""
        return self._column("n_samples" if self.is_sampled else "n_extant")

    @property
    def n_sampled_ancestors(self) -> Int[np.ndarray, " replicate"]:
        """How many of each tree's samples have a later sample among their descendants."""
        return self._column("n_sampled_ancestors") if self.is_sampled else self.n_extant.clip(max=0)

    @property
    def age(self) -> Float[np.ndarray, " replicate"]:
        """Each tree's time from the origin to the present."""
        return self._column("age")

    @property
    def attempts(self) -> Int[np.ndarray, " replicate"]:
        """How many times each replicate was started until it met its condition."""
        return self._column("attempts")

    @property
    def is_conditioned(self) -> bool:
        """Whether the trees were started again until they met a condition, or were drawn at a given size."""
        return "n_extant" in self.model or super().is_conditioned

    @property
    def event_counts(self) -> dict[str, Int[np.ndarray, " replicate"]]:
        """Each tree's number of events, for "speciation" and "extinction".

        A crown is a speciation at time 0.
        """
        return {name: self._column(name) for name in EVENTS}

    @cached_property
    def node_estimates(self) -> Int[np.ndarray, " replicate"]:
        """About how many nodes each tree has, from its columns alone. It is exact for a binary tree."""
        inner, leaves = self._column("speciation"), self.n_samples + self._column("extinction")
        return np.maximum(inner + np.maximum(inner + 1, leaves), 1)

    @property
    def sample_times(self) -> Float[np.ndarray, "replicate tip"]:
        """The time of each sample since the origin, in the order of `tip_names`, and padded with NaN."""
        return self._padded(_sample_times, "time", int(self.n_samples.max(initial=0)))

    @property
    def nodes(self) -> Nodes:
        """All the complete trees as one node table. It is computed anew each time, and held in memory."""
        return nodes_of(self.joined())

    def sampled(self) -> Self:
        """The trees of the extant tips and the fossils, without the lineages that left neither.

        Later levels, statistics and encodings see their fossils as tips. A fossil with a later sample among
        its descendants is a sampled ancestor. Extant tips keep their labels, and item `k` of a tree's
        `fossils` is called `f<k>`. Trees that are sampled already stay as they are.
        """
        if self.is_sampled:
            return self
        origin = self._origin._replace(model=self.model | {"record": "sampled"})
        return type(self)(
            list(in_order(_sampled, self.pieces(_SAMPLED_ENTRIES))) or [_sampled(self.joined())], origin
        )

    def newicks(self, extant: bool = False, *, ancestors: str = "tips") -> list[str]:
        """The Newick text of every tree. It is "" for a flagged row, and for an extant tree without tips.

        Args:
            extant: Whether to give the extant trees, and not the complete ones.
            ancestors: How to write sampled ancestors: as "tips" of length 0, like BEAST, or as "nodes" with
                one daughter, like RevBayes.
        """
        from zombi_jax.species.text import newicks

        return [newick for piece in self.pieces(TEXT_ENTRIES) for newick in newicks(piece, extant, ancestors)]

    def nexus(self, extant: bool = False, *, ancestors: str = "tips") -> str:
        """The text of a NEXUS file, in which each node has its time and any type in a comment.

        A tree is called `replicate_<id>`. One whose Newick text would be empty is left out.

        Args:
            extant, ancestors: As for `newicks`.
        """
        from zombi_jax.io.text import in_comment
        from zombi_jax.species.text import nexus

        return nexus(((x, self._types(x, in_comment)) for x in self.pieces(TEXT_ENTRIES)), extant, ancestors)

    def _types(self, part: Part, spelled: Callable[[str], str]) -> "dict[str, pa.Array]":
        """The `type` and `state` of each node as text, if it has any. `spelled` fits a name to its format."""
        return {}

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
        ancestors: str = "tips",
    ) -> int:
        """Write the trees and their events or samples as text, and count the replicates written.

        Args:
            directory: Where the Newick, NEXUS and TSV files go.
            replicates: The replicates to write, as a count or a range of ids. By default all.
            folders: Whether each replicate gets a folder of its own.
            overwrite: Whether to replace an earlier export.
            ancestors: How to write sampled ancestors: as "tips" of length 0, like BEAST, or as "nodes" with
                one daughter, like RevBayes.
        """
        from zombi_jax.results.export import export_text
        from zombi_jax.species.export import FILES, texts_of

        make = partial(texts_of, types_of=self._types, ancestors=ancestors, contents=self._contents())
        return export_text(self, FILES, make, directory, replicates, folders, overwrite)

    def plot_ltt(self, extant: bool = False, ax: "Axes | None" = None, label: str = "") -> "Axes":
        """Draw the lineages through time, and return the Matplotlib axes.

        The plot has the median, the mean and the middle 90% of at most 1,000 evenly spaced replicates, which
        are aligned at their present.

        Args:
            extant: Whether to count the lineages of the extant trees, and not those of the complete ones.
            ax: The axes to draw on. By default those of a new figure.
            label: A name for this ensemble in the legend, to tell several apart on the same axes.
        """
        from zombi_jax.species.plot import plot_ltt

        return plot_ltt(self, extant, ax, label)

    def to_dendropy(
        self, extant: bool = False, taxon_namespace: "dendropy.TaxonNamespace | None" = None
    ) -> "dendropy.TreeList":
        """The trees as a DendroPy `TreeList`, with a tree for every row.

        Args:
            extant: Whether to give the extant trees, and not the complete ones.
            taxon_namespace: The namespace that their taxa share. By default a new one.
        """
        from dendropy import TreeList

        from zombi_jax.trees.dendropy_trees import DendropyBuilder

        builder = DendropyBuilder(taxon_namespace)
        trees = [tree for part in self.pieces(TEXT_ENTRIES) for tree in builder.species_trees(part, extant)]
        return TreeList(trees, taxon_namespace=builder.namespace)

    def _contents(self) -> Contents:
        from zombi_jax.trees.tables import node_table, tip_table

        tables = {"nodes": node_table, "tips": tip_table}
        return Contents(tables={name: partial(self._with_types, table) for name, table in tables.items()})

    def _with_types(self, table_of: Callable[..., Table], part: Part) -> Table:
        return table_of(part, **self._types(part, str))

    def __repr__(self) -> str:
        rows = {
            "extant tips": "n_extant",
            "age": "age",
            "speciations": "speciation",
            "extinctions": "extinction",
            "attempts": "attempts",
        }
        if self.is_sampled:
            rows = {"samples": "n_samples", "ancestors": "n_sampled_ancestors"} | rows
            del rows["speciations"], rows["extinctions"]
        readers: dict[str, ColumnReader] = {title: itemgetter(name) for title, name in rows.items()}
        tips, column = next(iter(rows.items()))
        notes = {f"without {tips}": lambda columns: columns[column] == 0}
        source = "as read" if "tree" in self.model else ""
        return describe(
            self,
            "sampled tree" if self.is_sampled else "species tree",
            list(rows.values()),
            readers,
            notes,
            source,
        )


def as_trees(trees: object) -> SpeciesTrees:
    """The trees of a call as an ensemble, or an error that says how to get one."""
    if isinstance(trees, SpeciesTree):
        return SpeciesTrees.of_one(trees)
    if not isinstance(trees, SpeciesTrees):
        hint = "; read it with species.read_trees or species.parse_trees" * isinstance(trees, str)
        hint += "; give its .trees" * hasattr(trees, "trees")
        raise TypeError(f"trees must be species trees, not {trees!r:.60}{hint}")
    if not len(trees):
        raise ValueError("there are no trees to run on")
    return trees
