"""The genomes of one replicate."""

from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from zombi_jax.errors import LimitError, Status
from zombi_jax.genomes import log
from zombi_jax.genomes.chromosomes import CHROMOSOME_KINDS, TOPOLOGIES, chromosome_history, rearrangements_of
from zombi_jax.genomes.events import EVENT_KINDS, events_of
from zombi_jax.genomes.forest import Forest, Hosts, copies_added, forest_of, numbered
from zombi_jax.genomes.gene_tree import GeneTree
from zombi_jax.ragged import Table, offsets_of
from zombi_jax.results.part import Part
from zombi_jax.species.tree import SpeciesTree
from zombi_jax.traits.trait import Trait

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from zombi_jax.genomes.genomes import Genomes


class GeneEvent(NamedTuple):
    """At `time`, in `lineage`, the copies `parents` of a family end and the copies `children` begin."""

    time: float
    kind: str
    lineage: str
    family: int
    parents: tuple[str, ...]
    children: tuple[str, ...]


class ChromosomeEvent(NamedTuple):
    """At `time`, in `lineage`, the chromosomes `parents` end and the chromosomes `children` begin."""

    time: float
    kind: str
    lineage: str
    parents: tuple[str, ...]
    children: tuple[str, ...]


class Rearrangement(NamedTuple):
    """`length` genes from `start` leave a chromosome, and enter what is then the destination."""

    time: float
    kind: str
    lineage: str
    chromosome: int
    start: int
    length: int
    dest_chromosome: int
    dest_position: int
    flipped: bool


class Chromosome(NamedTuple):
    """A chromosome at the end of a branch, with its number of genes."""

    id: int
    topology: str
    length: int


def _groups(labels: list[str], offsets: np.ndarray) -> list[tuple[str, ...]]:
    return [tuple(labels[start:stop]) for start, stop in pairwise(offsets.tolist())]


class Genome:
    """One replicate.

    Attributes:
        replicate_id, status, n_families, event_counts: Its values of the ensemble's arrays.
    """

    def __init__(self, part: Part, ensemble: "Genomes") -> None:
        self._part, self._ensemble = part, ensemble
        self.replicate_id = int(part.columns["replicate"][0])
        self.status = Status(part.columns["status"][0])
        self.n_families = int(part.columns["families"][0])
        self.event_counts = {name: int(part.columns[name][0]) for name in ensemble.layout["events"]}

    def __reduce__(self) -> tuple[object, ...]:
        return self._ensemble.pickled_replicate(self._part)

    def __repr__(self) -> str:
        about = f"stopped by {self.status.name}" if self.status else f"{self.n_families:,} families"
        return f"<Genome: replicate {self.replicate_id}, {about}>"

    def _complete(self) -> Part:
        if self.status:
            raise LimitError(
                f"replicate {self.replicate_id} has no genes: it was stopped by {self.status.name}"
            )
        return self._part

    @cached_property
    def tree(self) -> SpeciesTree:
        """The tree that it ran on."""
        return SpeciesTree(self._ensemble.trees_of(self._part))

    @cached_property
    def profiles(self) -> np.ndarray:
        """Copy numbers by family id, and by extant tip in the order of `tree.tip_names`."""
        return self._ensemble.counts_of(self._complete()).reshape(self.n_families, self.tree.n_extant)

    def as_ensemble(self) -> "Genomes":
        """An ensemble of this replicate alone."""
        return self._ensemble.as_ensemble(self._part)

    def _node(self, name: str) -> int:
        if name not in self._ids:
            raise ValueError(f"the tree has no node {name!r:.80}; see tree.tip_names and tree.labels")
        return self._ids[name]

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {label: node for node, label in enumerate(self.tree.labels)}

    @cached_property
    def _hosts(self) -> Hosts:
        return self._ensemble.hosts_of(self._complete())

    @cached_property
    def _forest(self) -> Forest:
        return self._ensemble.forest_of(self._complete(), self._hosts)

    @cached_property
    def _families(self) -> tuple[Table, np.ndarray]:
        """A row of records for each family, and the id of its first copy."""
        genes = numbered(self._complete().tables[log.GENES])
        order = np.argsort(genes["family"], kind="stable")
        counts = np.bincount(genes["family"], minlength=self.n_families)
        table = Table.of(counts, {name: column[order] for name, column in genes.columns.items()})
        return table, offsets_of(copies_added(genes, self._hosts)[order])[table.offsets]

    def gene_tree(self, family: int | str) -> GeneTree:
        """The tree of a family, which is given by its id or its name."""
        self._ensemble.require("gene trees")
        table, first_copies = self._families
        number = self.as_ensemble().family_id(family)
        genes = table.take(slice(number, number + 1))
        return GeneTree(number, forest_of(genes, self._hosts, genes.rows, 1, first_copies[number]), self.tree)

    @property
    def events(self) -> list[GeneEvent]:
        """What befalls each gene, speciations included, in order of time."""
        from zombi_jax.genomes.labels import copy_labels, parents_and_children
        from zombi_jax.io.text import strings

        self._ensemble.require("events")
        forest, species = self._forest, self.tree.labels
        events, labels = events_of(forest, 1), copy_labels(forest, strings(species))
        kin = (
            _groups(labels.take(x["entry"]).to_pylist(), x.offsets)
            for x in parents_and_children(forest, events)
        )
        columns = (
            events["time"],
            events["kind"],
            forest.lineage[events["entry"]],
            forest.family[events["entry"]],
        )
        return [
            GeneEvent(time, EVENT_KINDS[kind], species[at], *rest)
            for time, kind, at, *rest in zip(*(x.tolist() for x in columns), *kin, strict=True)
        ]

    def genes(self, name: str) -> dict[str, int]:
        """The genome at the end of the branch of a tip or an inner node: the family of each copy."""
        self._ensemble.require("the genes of a node")
        forest = self._forest
        here = forest.is_final & (forest.lineage == self._node(name))
        pairs = zip(forest.copy[here].tolist(), forest.family[here].tolist(), strict=True)
        return {f"{name}_g{copy}": family for copy, family in pairs}

    def presence(self, family: int | str) -> Trait:
        """Whether each lineage has a copy of a family, at every moment, as a trait that can drive a rate."""
        self._complete()
        return self.as_ensemble().presence(family)[0]

    def _karyotype(self, name: str) -> tuple[Table, list[int]]:
        self._ensemble.require("gene orders", ordered=True)
        table = self._complete().tables[log.KARYOTYPES]
        return table, np.flatnonzero(table["lineage"] == self._node(name)).tolist()

    def chromosomes(self, name: str) -> list[Chromosome]:
        """The chromosomes of a tip or an inner node, in the order of `gene_order`."""
        table, entries = self._karyotype(name)
        return [
            Chromosome(
                int(table["chromosome"][at]), TOPOLOGIES[int(table["circular"][at])], int(table["length"][at])
            )
            for at in entries
        ]

    def gene_order(self, name: str) -> list[list[tuple[int, int]]]:
        """The chromosomes of a tip or an inner node, each as a list of `(family, strand)`."""
        table, entries = self._karyotype(name)
        genes, offsets = self._part.tables[log.GENES], offsets_of(table["length"])
        families = genes["family"][~log.is_loss(genes["kind"])]
        orders = (self._part.tables[log.ORDERS]["gene"][offsets[at] : offsets[at + 1]] for at in entries)
        return [list(zip(families[x >> 1].tolist(), (1 - 2 * (x & 1)).tolist(), strict=True)) for x in orders]

    @property
    def rearrangements(self) -> list[Rearrangement]:
        """The inversions, transpositions and translocations, in order of time."""
        self._ensemble.require("rearrangements", ordered=True)
        moves = rearrangements_of(self._complete())
        names = "time", "kind", "lineage", "chromosome", "start", "length", "destination", "position"
        columns = *(moves[name].tolist() for name in names), (moves["flipped"] == 1).tolist()
        return [
            Rearrangement(time, log.EVENTS[kind], self.tree.labels[at], *rest)
            for time, kind, at, *rest in zip(*columns, strict=True)
        ]

    @property
    def chromosome_events(self) -> list[ChromosomeEvent]:
        """How each chromosome begins and ends, speciations included, in order of time."""
        self._ensemble.require("the history of chromosomes", ordered=True)
        (events, *kin), species = chromosome_history(self._complete(), self._hosts), self.tree.labels
        groups = (
            _groups([f"{species[at]}_c{id}" for at, id in zip(x["host"], x["id"], strict=True)], x.offsets)
            for x in kin
        )
        columns = (events[name].tolist() for name in ("time", "kind", "host"))
        return [
            ChromosomeEvent(time, CHROMOSOME_KINDS[kind], species[at], *rest)
            for time, kind, at, *rest in zip(*columns, *groups, strict=True)
        ]

    def plot_profiles(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the extant tree with Matplotlib, and beside it the copies of each family that a tip has."""
        from zombi_jax.genomes.plot import plot_profiles

        return plot_profiles(self, ax)

    def plot_synteny(self, first: str, second: str, ax: "Axes | None" = None) -> "Axes":
        """Draw a dot for each pair of genes of one family in the genomes of two nodes."""
        from zombi_jax.genomes.plot import plot_synteny

        return plot_synteny(self, first, second, ax)
