"""The results of the genome level: `Genome` is one replicate, and `Genomes` an ensemble of them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from numbers import Integral
from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.part import Part, View, whole
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.execution import true_or_false
from zombi_jax.fixed_tree.result import OneOnTree, OnTrees
from zombi_jax.genomes import log
from zombi_jax.genomes.as_traits import (
    LAYOUT,
    STATES,
    completeness_of,
    copy_number_of,
    distinct_families,
    driver_named,
    module_named,
    presence_of,
)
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
from zombi_jax.genomes.log import FAMILY_EVENTS, GENES
from zombi_jax.genomes.profiles import (
    blank_profiles,
    fill_profiles,
    flat_profiles,
)
from zombi_jax.results.contents import Contents
from zombi_jax.results.summary import ColumnReader, describe
from zombi_jax.results.trace import TRACE
from zombi_jax.traits.result import Trait, Traits
from zombi_jax.trees.nodes import nodes_of, sample_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TRUTH_TABLES = "reconciliations", "homologs", "markers"
# The columns and tables that only genomes have, in a part that also holds a trait or a tree.
OF_GENOMES = frozenset(
    {"families", "burn_in", *log.EVENTS, *log.WGD_EVENTS}
    | {GENES, log.MOVES, log.KARYOTYPES, log.ORDERS, log.WGDS, log.PROFILES}
)
_COPIES_AT_A_TIME = 2**16
_PAIR_BYTES = 64  # a line of the table "homologs" has 23, and real families have more pairs than equal ones


class GeneEvent(NamedTuple):
    """One event in a gene tree.

    Attributes:
        time: When it happens, counted from the origin of the species tree.
        kind: "origination", "speciation", "duplication", "loss", "transfer_additive", "transfer_replacing",
            "root_copy" or "wgd".
        lineage: The label of the species branch that it happens in. For a transfer, that is the donor.
        family: The id of the gene family.
        parents, children: The labels of the gene copies that it ends, and of those that it begins.
    """

    time: float
    kind: str
    lineage: str
    family: int
    parents: tuple[str, ...]
    children: tuple[str, ...]


class ChromosomeEvent(NamedTuple):
    """One event that begins or ends chromosomes.

    Attributes:
        time: When it happens, counted from the origin of the species tree.
        kind: "initial", "speciation", "fission", "fusion", "origination", "loss" or "wgd".
        lineage: The label of the species branch that it happens in.
        parents, children: The labels of the chromosomes that it ends, and of those that it begins.
    """

    time: float
    kind: str
    lineage: str
    parents: tuple[str, ...]
    children: tuple[str, ...]


class Rearrangement(NamedTuple):
    """One move of a gene segment within a genome.

    Attributes:
        time: When it happens, counted from the origin of the species tree.
        kind: "inversion", "transposition" or "translocation".
        lineage: The label of the species branch that it happens in.
        chromosome, start, length: The id of the chromosome that the segment leaves, the position of its first
            gene (counted from 0), and its number of genes.
        dest_chromosome, dest_position: Where it enters. The position is counted once the segment has left.
        flipped: Whether it is inverted.
    """

    time: float
    kind: str
    lineage: str
    chromosome: int
    start: int
    length: int
    dest_chromosome: int
    dest_position: int
    flipped: bool


class WgdEvent(NamedTuple):
    """One whole-genome duplication: its time since the origin, and the label of its species branch."""

    time: float
    lineage: str


class Chromosome(NamedTuple):
    """A chromosome at the end of a branch: its id, "linear" or "circular", and its number of genes."""

    id: int
    topology: str
    length: int


def _groups(labels: list[str], offsets: np.ndarray) -> list[tuple[str, ...]]:
    """Cut a list of labels into tuples at these offsets."""
    return [tuple(labels[start:stop]) for start, stop in pairwise(offsets.tolist())]


class Genome(OneOnTree["Genomes"]):
    """One replicate of a genome simulation: the history of all its gene families on one species tree.

    You get one by indexing a `Genomes`. A *copy* is a branch of a gene tree, and is labelled
    `<species>_g<id>`. With `record="counts"`, only the attributes, `tree`, `profiles`, `wgds` and
    `plot_profiles` are available.

    Attributes:
        replicate_id: Its id, which with the seed selects its random numbers.
        status: `Status.COMPLETE`, or the limit that stopped it.
        n_families: The number of families that ever existed, founders included, or -1 if it was stopped.
        event_counts: The number of events of each kind, by name.
    """

    def __init__(self, part: Part, ensemble: "Genomes") -> None:
        super().__init__(part, ensemble)
        self.n_families = int(part.columns["families"][0])
        self.event_counts = {name: int(part.columns[name][0]) for name in ensemble.layout["events"]}

    def __repr__(self) -> str:
        about = f"stopped by {self.status.name}" if self.status else f"{self.n_families:,} families"
        return f"<Genome: replicate {self.replicate_id}, {about}>"

    def _complete(self) -> Part:
        """Its part, or an error if a limit stopped it."""
        self._require_complete("genes")
        return self._part

    @cached_property
    def profiles(self) -> Int[np.ndarray, "family tip"]:
        """The number of copies of each family (rows, by id) in each extant tip (as in `tree.tip_names`)."""
        return self._ensemble.counts_of(self._complete()).reshape(self.n_families, self.tree.n_samples)

    @cached_property
    def _species_index(self) -> SpeciesIndex:
        return self._ensemble.species_index_of(self._complete())

    @cached_property
    def _forest(self) -> GeneForest:
        return self._ensemble.forest_of(self._complete(), self._species_index)

    @cached_property
    def _families(self) -> tuple[Table, np.ndarray]:
        """The records of genes with a row for each family, and the id of each family's first copy."""
        genes = numbered(self._complete().tables[log.GENES])
        order = np.argsort(genes["family"], kind="stable")
        counts = np.bincount(genes["family"], minlength=self.n_families)
        table = Table.of(counts, {name: column[order] for name, column in genes.columns.items()})
        return table, offsets_of(copies_added(genes, self._species_index)[order])[table.offsets]

    def gene_tree(self, family: int | str) -> GeneTree:
        """The gene tree of one family, with its reconciliation to the species tree.

        Args:
            family: The id of the family, or its name if it was given one in `families`.
        """
        self._ensemble.require("gene trees")
        table, first_copies = self._families
        number = self.as_ensemble().family_id(family)
        genes = table.take(slice(number, number + 1))
        return GeneTree(
            number, forest_of(genes, self._species_index, genes.rows, 1, first_copies[number]), self.tree
        )

    @property
    def events(self) -> list[GeneEvent]:
        """Every event of every gene tree, speciations included, in order of time."""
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

    @property
    def wgds(self) -> list[WgdEvent]:
        """The whole-genome duplications, in order of time."""
        wgds = self._complete().tables.get(log.WGDS)
        pairs = [] if wgds is None else zip(wgds["time"].tolist(), wgds["lineage"].tolist(), strict=True)
        return [WgdEvent(time, self.tree.labels[lineage]) for time, lineage in pairs]

    def genes(self, name: str) -> dict[str, int]:
        """The genome at the end of a branch, as a dict from the label of each copy to the id of its family.

        Args:
            name: The label of a tip or of an inner node of the species tree.
        """
        self._ensemble.require("the genes of a node")
        forest = self._forest
        here = forest.is_final & (forest.lineage == self._node(name))
        pairs = zip(forest.copy[here].tolist(), forest.family[here].tolist(), strict=True)
        return {f"{name}_g{copy}": family for copy, family in pairs}

    def presence(self, family: int | str) -> Trait:
        """Where and when lineages have a copy of a family, as a discrete trait that can drive a rate.

        Args:
            family: The id or the name of the family.
        """
        self._complete()
        return self.as_ensemble().presence(family)[0]

    def copy_number(self, families: int | str | Sequence[int | str] | None = None) -> Trait:
        """The number of gene copies in every lineage at every time, as in `Genomes.copy_number`.

        Args:
            families: The id or the name of a family, or a list of those. By default all genes count.
        """
        self._complete()
        return self.as_ensemble().copy_number(families)[0]

    def completeness(self, families: str | Sequence[int | str]) -> Trait:
        """The share of some families that a lineage has a copy of, as in `Genomes.completeness`.

        Args:
            families: The name of a module, or a list of the ids or names of families.
        """
        self._complete()
        return self.as_ensemble().completeness(families)[0]

    @property
    def trait(self) -> Trait:
        """The trait that evolved together with the genomes, if the call was given one."""
        return self.as_ensemble().trait[0]

    def _karyotype(self, name: str) -> tuple[Table, Int[np.ndarray, " chromosome"]]:
        """The table of all chromosomes, and the indices in it of those of a node."""
        self._ensemble.require("gene orders", ordered=True)
        table = self._ensemble.chromosomes_of(self._complete())
        return table, np.flatnonzero(table["lineage"] == self._node(name))

    def chromosomes(self, name: str) -> list[Chromosome]:
        """The chromosomes at the end of a branch, in the order of `gene_order`. It needs an ordered run.

        Args:
            name: The label of a tip or of an inner node of the species tree.
        """
        table, entries = self._karyotype(name)
        return [
            Chromosome(
                int(table["chromosome"][at]), TOPOLOGIES[int(table["circular"][at])], int(table["length"][at])
            )
            for at in entries
        ]

    def gene_order(self, name: str) -> list[list[tuple[int, int]]]:
        """The order of the genes at the end of a branch. It needs an ordered run.

        It is a list of chromosomes, each a list of `(family, strand)`, where a strand is 1 or -1.

        Args:
            name: The label of a tip or of an inner node of the species tree.
        """
        orders = self._ensemble.gene_orders_of(self._part, self._karyotype(name)[1])
        genes = list(
            zip((orders["gene"] >> 1).tolist(), (1 - 2 * (orders["gene"] & 1)).tolist(), strict=True)
        )
        return [genes[start:stop] for start, stop in pairwise(orders.offsets.tolist())]

    @property
    def rearrangements(self) -> list[Rearrangement]:
        """The inversions, transpositions and translocations of an ordered run, in order of time."""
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
        """The events that begin and end chromosomes, speciations included, in order of time."""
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
        """Draw the extant species tree beside a heat map of `profiles`, and return the axes.

        Args:
            ax: The Matplotlib axes to draw in. By default a new figure is made.
        """
        from zombi_jax.genomes.plot import plot_profiles

        return plot_profiles(self.profiles, self.tree, self.replicate_id, ax)

    def plot_synteny(self, first: str, second: str, ax: "Axes | None" = None) -> "Axes":
        """Draw a dot for each pair of homologues in two ordered genomes, and return the axes.

        Args:
            first, second: The labels of the two nodes, for the horizontal and the vertical axis.
            ax: The Matplotlib axes to draw in. By default a new figure is made.
        """
        from zombi_jax.genomes.plot import plot_synteny

        orders = self.gene_order(first), self.gene_order(second)
        return plot_synteny(orders, (first, second), self.n_families, self.replicate_id, ax)


_MOST_PLAUSIBLE = 10  # events of one family on one branch


def turnover_note(genomes: "Genomes") -> str:
    """A warning for the printed summary if families have implausibly many events, or else "".

    It starts with a line break. Only columns are read, a part at a time, so the run may have any size.
    """
    count, total = 0, 0.0
    for columns in genomes.column_chunks(["status", "tree", "n_extant", "families", *FAMILY_EVENTS]):
        by_family = sum(columns[name] for name in FAMILY_EVENTS) / columns["families"].clip(1)
        # A tree has at least as many branches as extant tips, so that few trees need to be looked at.
        rows = np.flatnonzero((columns["status"] == 0) & (by_family > _MOST_PLAUSIBLE * columns["n_extant"]))
        if rows.size:
            trees = genomes.given_trees
            by_branch = by_family[rows] / trees.node_estimates[trees.rows_with(columns["tree"][rows])]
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
    """The id of a family that is given by its id or by one of `names`, among `count` families."""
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
    """An ensemble of genome replicates, from `simulate_genomes_family` or `simulate_genomes_ordered`.

    Its arrays have a row for each replicate. `genomes[i]` is one replicate, a `Genome`, which has the gene
    trees, the events and the gene orders. A slice or a mask gives a smaller ensemble.
    """

    level = "genomes"
    _holders: ClassVar = {"[0]": Genome}

    def _one(self, part: Part) -> Genome:
        return Genome(part, self)

    @property
    def n_families(self) -> Int[np.ndarray, " replicate"]:
        """The number of families that ever existed in each replicate, or -1 if it is flagged."""
        return self._column("families")

    def family_id(self, family: int | str) -> int:
        """The id of a family. It is an error if no replicate has that family.

        Args:
            family: Its name, as given in `families`, or its id.
        """
        return checked_family(family, self.layout["families"], int(self.n_families.max(initial=0)))

    @cached_property
    def copy_counts(self) -> tuple[Int[np.ndarray, " replicate"], Int[np.ndarray, " replicate"]]:
        """Two arrays: the number of nodes in each replicate's gene trees, and of extant tips."""
        self.require("gene trees")
        counts = [
            copy_counts(part.tables[GENES], self.species_index_of(part)) for part in map(whole, self._parts)
        ]
        return tuple(np.concatenate(counts, axis=1))

    def require(self, wanted: str, ordered: bool = False) -> None:
        """Raise a `ValueError` unless the run kept its history.

        Args:
            wanted: What the history is needed for, in words for the message.
            ordered: Whether the run must also be of ordered genomes.
        """
        if ordered and not self.layout["ordered"]:
            raise ValueError(f"only simulate_genomes_ordered (--resolution ordered) gives {wanted}")
        if not self.layout["history"]:
            raise ValueError(
                f"record='counts' keeps only profiles and event counts; for {wanted}, run the same seed "
                "with record='history'"
            )

    def species_index_of(self, part: Part) -> SpeciesIndex:
        """The species trees of the replicates in one of the ensemble's parts, each once."""
        distinct, rows = np.unique(part.columns["tree"], return_inverse=True)
        return species_index_of(nodes_of(self.trees_with(distinct)), rows)

    def chromosomes_of(self, part: Part) -> Table:
        """The table `log.KARYOTYPES` of one of the ensemble's parts, if genes have an order."""
        return part.tables[log.KARYOTYPES]

    def gene_orders_of(self, part: Part, chosen: Int[np.ndarray, " chromosome"]) -> Table:
        """The genes of some entries of `chromosomes_of`: twice the family, plus 1 on the reverse strand."""
        karyotypes, genes = part.tables[log.KARYOTYPES], part.tables[GENES]
        orders = Table.of(karyotypes["length"], part.tables[log.ORDERS].columns).take(chosen)
        born = genes.only(~log.is_loss(genes["kind"]))
        code = orders["gene"] + orders.spread(2 * born.offsets[karyotypes.rows[chosen]])
        by_code = (2 * born["family"][:, None] + np.arange(2, dtype=np.int32)).ravel()
        return Table(orders.offsets, {"gene": by_code[code]})

    def forest_of(self, part: Part, species_index: SpeciesIndex | None = None) -> GeneForest:
        """The gene trees of one of the ensemble's parts. Give its `species_index` if you have it."""
        self.require("gene trees")
        return whole_forest(part, species_index or self.species_index_of(part))

    def presence_named(self, text: str) -> Traits:
        """The `presence` of a family that is given as text: a name or an id."""
        return self.presence(cast(int, driver_named(text, False, self.layout)[1]))

    def presence(self, family: int | str) -> Traits:
        """Where and when lineages have a copy of a family, as a discrete trait that can drive a rate.

        The states are "absent" and "present". The trait has the same trees and replicate ids as these
        genomes.

        Args:
            family: The id or the name of the family. In a replicate that lacks it, it is absent throughout.
        """
        self.require("the presence of a family")
        number = self.family_id(family)
        text = repr(family if isinstance(family, str) else number)
        return self._as_trait("presence", text, partial(presence_of, family=number), list(STATES))

    def copy_number(self, families: int | str | Sequence[int | str] | None = None) -> Traits:
        """The number of gene copies in every lineage at every time, which can drive a rate through a `Curve`.

        It is a trait that changes in steps, with the same trees and replicate ids as these genomes.

        Args:
            families: The id or the name of a family, or a list of those. By default all genes count.
        """
        self.require("a copy number along the branches")
        ids = None if families is None else self._family_ids(families)
        return self._as_trait("copy_number", repr(ids or "all"), partial(copy_number_of, families=ids))

    def completeness(self, families: str | Sequence[int | str]) -> Traits:
        """The share of some families that a lineage has a copy of, as a trait like that of `copy_number`.

        Args:
            families: The name of a module, as given to `family`, or a list of the ids or names of families.
        """
        self.require("the completeness of some families")
        ids = (
            tuple(module_named(families, self.layout))
            if isinstance(families, str)
            else self._family_ids(families)
        )
        return self._as_trait("completeness", repr(ids), partial(completeness_of, families=ids))

    def _family_ids(self, families: Any) -> tuple[int, ...]:
        return distinct_families(
            [self.family_id(each) for each in (families if np.ndim(families) else [families])]
        )

    def _as_trait(
        self,
        name: str,
        text: str,
        make: Callable[[Part, SpeciesIndex], Part],
        states: list[str] | None = None,
    ) -> Traits:
        """The trait whose parts `make` gives. Its model starts with this `name` and `text`."""
        parts = [make(part, self.species_index_of(part)) for part in map(whole, self._parts)]
        layout = LAYOUT | {key: self.layout[key] for key in ("depth", "streams") if key in self.layout}
        model = {name: text} | self.model
        origin = self._origin._replace(level=Traits.level, model=model, layout=layout | {"states": states})
        return Traits(parts, origin, **self._inputs)

    @cached_property
    def trait(self) -> Traits:
        """The trait that evolved together with the genomes, if the call was given one."""
        if "trait" not in self.layout:
            raise AttributeError("trait")
        layout = self.layout["trait"] | {key: self.layout[key] for key in ("depth", "streams")}
        origin = self._origin._replace(level=Traits.level, layout=layout)
        return Traits([View(part, OF_GENOMES | {TRACE}) for part in self._parts], origin, **self._inputs)

    def counts_of(self, part: Part, species_index: SpeciesIndex | None = None) -> np.ndarray:
        """The profiles of one of the ensemble's parts, end to end. Give `species_index` if you have it."""
        return flat_profiles(part, lambda: species_index or self.species_index_of(part))

    @cached_property
    def profiles(self) -> Int[np.ndarray, "replicate family tip"]:
        """The number of gene copies by replicate, family id and extant tip.

        Tips are in the order of each tree's `tip_names`. Past a replicate's `n_families` and `n_samples`, the
        array is padded with 0.
        """
        shape = len(self), int(self.n_families.max(initial=0)), int(self.n_samples.max(initial=0))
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
        truth: bool = False,
    ) -> int:
        """Write the replicates as TSV, Newick and recPhyloXML files, and return how many were written.

        The files include the input of CAFE, GeneRax, AleRax, ASTRAL and ASTRAL-Pro. Nucleotide genomes add
        GFF3 and BED files for every node, and their blocks with the trees of those.

        Args:
            directory: The folder to write in. It is made if need be.
            replicates: A count or a range of replicate ids. By default all.
            folders: Whether each replicate gets a folder of its own for all its files.
            overwrite: Whether to replace an earlier export in that folder.
            truth: Whether to add the tables "reconciliations", "homologs" and "markers", and the
                reconciliations on the extant trees as recPhyloXML. The table of homologs can be very large.
        """
        from zombi_jax.genomes.export import export_genomes

        if true_or_false("truth", truth):
            self.require("the truth")
        return export_genomes(self, self.n_families, directory, replicates, folders, overwrite, truth)

    def _truth_table(self, name: str, part: Part) -> Table:
        """One of `TRUTH_TABLES`."""
        from zombi_jax.genomes.truth import Truth
        from zombi_jax.trees.newick import labels_of

        index = self.species_index_of(part)
        labels = labels_of(self.trees_with(np.unique(part.columns["tree"])), index.nodes)
        return getattr(Truth(part, index, labels), name)()

    def _table_pieces(self, table: str) -> Iterator[Part]:
        if table not in TRUTH_TABLES:
            yield from super()._table_pieces(table)
            return
        self.require(f"the table {table!r}")
        if table == "homologs":
            # Families of one size would have the fewest pairs.
            genes = self.copy_counts[1].astype(float)
            if (
                pairs := (genes * (genes / self.n_families.clip(1) - 1) / 2).sum()
            ) * _PAIR_BYTES > host_memory():
                raise LimitError(
                    f"there are over {pairs:,.0f} pairs of homologs, too many for the memory; take some rows "
                    "at a time, as in result[:100]"
                )
        # One record may stand for as many copies as a species tree has branches.
        for part in super()._table_pieces(table):
            copies = np.cumsum(copy_counts(part.tables[GENES], self.species_index_of(part))[0])
            starts = np.flatnonzero(np.diff(copies // _COPIES_AT_A_TIME)) + 1
            yield from (part.take(slice(*each)) for each in pairwise([0, *starts.tolist(), len(part)]))

    def _profile_table(self, part: Part) -> Table:
        """The profiles in long form: a row for each family in each extant tip that has it."""
        from zombi_jax.trees.tables import tip_table

        distinct, trees = np.unique(part.columns["tree"], return_inverse=True)
        tips, widths = tip_table(self.trees_with(distinct)), sample_counts(part)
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
            tables={"profiles": self._profile_table}
            | {x: partial(self._truth_table, x) for x in TRUTH_TABLES},
        )

    def __repr__(self) -> str:
        names = ["families", *(name for name in self.layout["events"] if name in self.model)]
        rows: dict[str, ColumnReader] = {
            name.replace("chromosome_", "chr. ")[:12]: itemgetter(name) for name in names
        }
        return describe(self, "genome run", names, rows, {}) + turnover_note(self)
