"""The results of the genome level: the genomes of one replicate, and an ensemble."""

from functools import cached_property
from itertools import pairwise
from numbers import Integral
from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from zombi_jax.columns.part import Part, whole
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.errors import LimitError, Status
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.genomes import log
from zombi_jax.genomes.chromosomes import CHROMOSOME_KINDS, TOPOLOGIES, chromosome_history, rearrangements_of
from zombi_jax.genomes.forest import (
    EVENT_KINDS,
    GeneForest,
    SpeciesIndex,
    copies_added,
    copy_counts,
    events_of,
    forest_of,
    numbered,
    species_index_of,
    whole_forest,
)
from zombi_jax.genomes.gene_tree import GeneTree
from zombi_jax.genomes.log import FAMILY_EVENTS, GENES, PROFILES
from zombi_jax.genomes.profiles import LAYOUT, blank_profiles, fill_profiles, presence_of, profiles_of
from zombi_jax.results.contents import Contents
from zombi_jax.results.summary import ColumnReader, describe
from zombi_jax.species.result import SpeciesTree
from zombi_jax.traits.result import Trait, Traits
from zombi_jax.trees.nodes import nodes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    def _species_index(self) -> SpeciesIndex:
        return self._ensemble.species_index_of(self._complete())

    @cached_property
    def _forest(self) -> GeneForest:
        return self._ensemble.forest_of(self._complete(), self._species_index)

    @cached_property
    def _families(self) -> tuple[Table, np.ndarray]:
        """A row of records for each family, and the id of its first copy."""
        genes = numbered(self._complete().tables[log.GENES])
        order = np.argsort(genes["family"], kind="stable")
        counts = np.bincount(genes["family"], minlength=self.n_families)
        table = Table.of(counts, {name: column[order] for name, column in genes.columns.items()})
        return table, offsets_of(copies_added(genes, self._species_index)[order])[table.offsets]

    def gene_tree(self, family: int | str) -> GeneTree:
        """The tree of a family, which is given by its id or its name."""
        self._ensemble.require("gene trees")
        table, first_copies = self._families
        number = self.as_ensemble().family_id(family)
        genes = table.take(slice(number, number + 1))
        return GeneTree(
            number, forest_of(genes, self._species_index, genes.rows, 1, first_copies[number]), self.tree
        )

    @property
    def events(self) -> list[GeneEvent]:
        """What befalls each gene, speciations included, in order of time."""
        from zombi_jax.genomes.formats import copy_labels, parents_and_children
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
        (events, *kin), species = chromosome_history(self._complete(), self._species_index), self.tree.labels
        groups = (
            _groups(
                [f"{species[at]}_c{id}" for at, id in zip(x["species_node"], x["id"], strict=True)], x.offsets
            )
            for x in kin
        )
        columns = (events[name].tolist() for name in ("time", "kind", "species_node"))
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


_MOST_PLAUSIBLE = 10  # events of one family on one branch


def turnover_note(genomes: "Genomes") -> str:
    """The line with a break before it, or "". It reads columns only, a part at a time."""
    count, total = 0, 0.0
    for columns in genomes.column_chunks(["status", "tree", "n_extant", "families", *FAMILY_EVENTS]):
        by_family = sum(columns[name] for name in FAMILY_EVENTS) / columns["families"].clip(1)
        # A tree has at least as many branches as extant tips, so that few trees need to be looked at.
        rows = np.flatnonzero((columns["status"] == 0) & (by_family > _MOST_PLAUSIBLE * columns["n_extant"]))
        if rows.size:
            trees = genomes.given_trees
            splits = trees.event_counts["speciation"][trees.rows_with(columns["tree"][rows])]
            by_branch = by_family[rows] / (2 * splits + 1)
            high = by_branch[by_branch > _MOST_PLAUSIBLE]
            count, total = count + len(high), total + high.sum()
    if not count:
        return ""
    return (
        f"\n  {count:,} ({count / len(genomes):.2%}) with implausibly many events: "
        f"{total / count:,.0f} for each family on each branch."
        "\n  Rates are per unit of the tree's time. For a tree in millions of years, lower duplication,"
        "\n  transfer and loss (--duplication, --transfer, --loss) to thousandths."
    )


def checked_family(family: int | str, names: dict[str, int], count: int) -> int:
    """The id of a family that is given by its id or its name."""
    if isinstance(family, str):
        if family not in names:
            known = f"the names are {str(list(names))[1:-1]:.300}" if names else "none has a name"
            raise ValueError(f"there is no family {family!r}; {known}")
        return int(names[family])
    if not isinstance(family, Integral) or isinstance(family, bool):
        raise TypeError(f"a family is an id or a name, not {family!r:.80}")
    if not 0 <= int(family) < count:
        raise ValueError(f"there is no family {family}; there are {count:,} families, numbered from 0")
    return int(family)


class Genomes(OnTrees[Genome]):
    """Genomes on trees."""

    level = "genomes"
    _holders: ClassVar = {"[0]": Genome}

    def _one(self, part: Part) -> Genome:
        return Genome(part, self)

    @property
    def n_families(self) -> np.ndarray:
        """The families that were ever born, founders included, or -1 in a flagged row."""
        return self._column("families")

    def family_id(self, family: int | str) -> int:
        """The id of a family that is given by its id or its name. Some replicate must have it."""
        return checked_family(family, self.layout["families"], int(self.n_families.max(initial=0)))

    @cached_property
    def copy_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the nodes of its gene trees, and the extant copies among them."""
        self.require("gene trees")
        counts = [
            copy_counts(part.tables[GENES], self.species_index_of(part)) for part in map(whole, self._parts)
        ]
        return tuple(np.concatenate(counts, axis=1))

    def require(self, wanted: str, ordered: bool = False) -> None:
        """Make sure that the run has the history, and perhaps the order, that something needs."""
        if ordered and not self.layout["ordered"]:
            raise ValueError(f"only simulate_genomes_ordered (--resolution ordered) gives {wanted}")
        if not self.layout["history"]:
            raise ValueError(
                f"record='counts' keeps only profiles and event counts; for {wanted}, run the same seed "
                "with record='history'"
            )

    def species_index_of(self, part: Part) -> SpeciesIndex:
        """The species trees of the rows of one of its parts, each once."""
        distinct, rows = np.unique(part.columns["tree"], return_inverse=True)
        return species_index_of(nodes_of(self.trees_with(distinct)), rows)

    def forest_of(self, part: Part, species_index: SpeciesIndex | None = None) -> GeneForest:
        """The gene trees of the rows of one of its parts."""
        self.require("gene trees")
        return whole_forest(
            part.tables[GENES], part.columns["families"].clip(0), species_index or self.species_index_of(part)
        )

    def presence_named(self, text: str) -> Traits:
        """The `presence` of the family that a name or a number in a command or a model file stands for."""
        return self.presence(int(text) if text.isdecimal() and text not in self.layout["families"] else text)

    def presence(self, family: int | str) -> Traits:
        """Whether each lineage has a copy of a family, at every moment, as a trait that can drive a rate."""
        self.require("the presence of a family")
        number = self.family_id(family)
        parts = [presence_of(part, self.species_index_of(part), number) for part in map(whole, self._parts)]
        origin = self._origin._replace(
            level=Traits.level,
            model={"presence": repr(family if isinstance(family, str) else number)} | self.model,
            layout=LAYOUT | {key: self.layout[key] for key in ("depth", "streams") if key in self.layout},
        )
        return Traits(parts, origin, **self._inputs)

    def counts_of(self, part: Part, species_index: SpeciesIndex | None = None) -> np.ndarray:
        """The profiles of the rows of one of its parts, flat and end to end."""
        if PROFILES in part.tables:
            return part.tables[PROFILES]["count"]
        families = part.columns["families"].clip(0)
        return profiles_of(part.tables[GENES], families, species_index or self.species_index_of(part))[
            "count"
        ]

    @cached_property
    def profiles(self) -> np.ndarray:
        """Copy numbers by replicate, family and extant tip. Past `n_families` and `n_extant` they are 0."""
        shape = len(self), int(self.n_families.max(initial=0)), int(self.n_extant.max(initial=0))
        padded = blank_profiles(shape)
        for start, part in zip(self._starts, map(whole, self._parts), strict=False):
            fill_profiles(padded[start:], part, self.counts_of(part))
        padded.flags.writeable = False
        return padded

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Write TSV, Newick and XML files, as `SpeciesTrees.export` does."""
        from zombi_jax.genomes.export import export_genomes

        return export_genomes(self, directory, replicates, folders, overwrite)

    def _profile_table(self, part: Part) -> Table:
        """A line for each family in each extant tip that has it."""
        from zombi_jax.trees.tables import tip_table

        distinct, trees = np.unique(part.columns["tree"], return_inverse=True)
        tips, widths = tip_table(self.trees_with(distinct)), part.columns["n_extant"]
        offsets, counts = offsets_of(part.columns["families"] * widths), self.counts_of(part)
        cells = np.flatnonzero(counts)
        lines = Table(np.searchsorted(cells, offsets), {})
        family, tip = np.divmod(cells - offsets[lines.rows], widths[lines.rows])
        names = tips["tip"].take(tips.offsets[trees[lines.rows]] + tip)
        return Table(lines.offsets, {"family": family, "tip": names, "count": counts[cells]})

    def _contents(self) -> Contents:
        return Contents(
            arrays={"profiles": lambda: self.profiles},
            axes={"profiles": ("family", "tip")},
            labels={"tip": self._tip_names},
            tables={"profiles": self._profile_table},
        )

    def __repr__(self) -> str:
        names = ["families", *(name for name in self.layout["events"] if name in self.model)]
        rows: dict[str, ColumnReader] = {
            name.replace("chromosome_", "chr. ")[:12]: itemgetter(name) for name in names
        }
        return describe(self, "genome run", names, rows, {}) + turnover_note(self)
