"""The gene trees of many replicates, and their events, built from the table `log.GENES`.

A gene lineage is present in the species branch where it begins and in all below, except below its losses.
Each such pair of a gene lineage and a species branch is a *residence*. In preorder, the residences of a gene
lineage form a few ranges, so all of them are listed without walking any tree.

A *copy* is a branch of a gene tree. A residence has one copy, and one more for each duplication or transfer
that the gene lineage undergoes during it. An *entry* is an index into the flat arrays of a node table.

All but `events_of` also take the padded JAX arrays of one replicate, as `columns.operations` describes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.operations import assigned_where, order_of, row_sort_keys, sums_by
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.genomes import log
from zombi_jax.inputs.traced import assigned, in_jax, namespace
from zombi_jax.trees.nodes import EXTANT, EXTINCT, FATES, SPECIATION, Nodes, is_sample, siblings_of
from zombi_jax.trees.traversal import preorder_ranks

KINDS = (*FATES[: EXTANT + 1], "loss", "duplication", "transfer", "root_copy", "wgd")  # what ends a copy
LOSS, DUPLICATION, TRANSFER, ROOT_COPY, WGD = range(EXTANT + 1, len(KINDS))
_KIND_OF = np.full(log.WGD + 1, LOSS, np.int8)
_KIND_OF[[log.DUPLICATION, log.TRANSFER, log.ROOT_COPY, log.WGD]] = DUPLICATION, TRANSFER, ROOT_COPY, WGD
_PAST_ALL = 2**62  # sorts after the key of every residence
_COPY_BYTES = 200  # the memory that one copy takes at the peak of `forest_of`
_FEW_COPIES = 2**16  # so many always fit, which spares a small tree the time to look up the free memory


class SpeciesIndex(NamedTuple):
    """The species trees of some replicates, with the preorder that finds the descendants of any node.

    Attributes:
        nodes: The node table of the trees.
        trees: For each replicate, the row of its tree in that table.
        ranks: The place of each node in preorder.
        lasts: The place in preorder of the last node that descends from each.
        by_rank: The entry of the node at each place in preorder.
    """

    nodes: Nodes
    trees: Int[np.ndarray, " replicate"]
    ranks: Int[np.ndarray, " node"]
    lasts: Int[np.ndarray, " node"]
    by_rank: Int[np.ndarray, " node"]

    @property
    def roots(self) -> Int[np.ndarray, " replicate"]:
        """The entry of the root of each replicate's tree."""
        return self.nodes.offsets[self.trees]

    @property
    def tips_before(self) -> Int[np.ndarray, " place"]:
        """The number of extant tips before each place in preorder, and then their total."""
        return offsets_of(is_sample(self.nodes.fate[self.by_rank]))

    def entries(self, table: Table, name: str) -> Int[np.ndarray, " record"]:
        """Turn a column of node ids, in a table with a row for each replicate, into entries."""
        return table.spread(self.roots) + table[name]


def species_index_of(nodes: Nodes, trees: Int[np.ndarray, " replicate"]) -> SpeciesIndex:
    """Index some species trees, for replicates that ran on the rows `trees` of them."""
    ranks, lasts = preorder_ranks(nodes)
    return SpeciesIndex(nodes, trees, ranks, lasts, assigned(ranks.copy(), ranks, nodes.entries))


@dataclass(frozen=True, kw_only=True)
class GeneForest(Nodes):
    """A node table of gene trees, with an entry for each copy. Trees go by replicate and then by family.

    A family without a founding copy has an empty tree. The `fate` of every inner node is `SPECIATION`, and
    that of a loss is `EXTINCT`; `kind` tells more. At a duplication, a WGD or a transfer, the second
    daughter is the new copy. All arrays but `origin` have an element for each copy.

    Attributes:
        origin: For each tree, the time at which the branch of its root begins.
        row: The row of the copy's replicate.
        family: The id of its family.
        lineage: The id of the species branch that it is in.
        species_node: The entry of that branch in the node table of the species trees.
        kind: What ends it, as an index into `KINDS`.
        copy: Its id, which is unique in the replicate.
        line: The id of its gene lineage in the log.
        victim: If it ends in a transfer that replaces another copy, the entry of that copy. Otherwise -1.
    """

    origin: Float[np.ndarray, " tree"]
    row: Int[np.ndarray, " copy"]
    family: Int[np.ndarray, " copy"]
    lineage: Int[np.ndarray, " copy"]
    species_node: Int[np.ndarray, " copy"]
    kind: Int[np.ndarray, " copy"]
    copy: Int[np.ndarray, " copy"]
    line: Int[np.ndarray, " copy"]
    victim: Int[np.ndarray, " copy"]

    @cached_property
    def start(self) -> Float[np.ndarray, " copy"]:
        """The time at which each copy begins."""
        return self.table.xp.where(self.parent < 0, self.origin[self.tree], self.end[self.parent])

    @cached_property
    def is_final(self) -> Bool[np.ndarray, " copy"]:
        """Whether each copy is in the genome at the end of its species branch."""
        return self.kind <= EXTANT

    @cached_property
    def is_initial(self) -> Bool[np.ndarray, " copy"]:
        """Whether each copy is in the genome at time 0."""
        founded = self.table.xp.where(self.parent < 0, self.lineage == 0, self.kind[self.parent] == ROOT_COPY)
        return founded & (self.start == 0) & (self.kind != ROOT_COPY) | (self.start < 0) & (self.end >= 0)

    @cached_property
    def is_new(self) -> Bool[np.ndarray, " copy"]:
        """Whether each copy is the new one of a duplication, a transfer or a WGD, and not the one copied."""
        return (self.parent >= 0) & (self.kind[self.parent] > LOSS) & (self.sibling < 0)

    @cached_property
    def has_arrived(self) -> Bool[np.ndarray, " copy"]:
        """Whether each copy begins by entering the recipient of a transfer."""
        return self.is_new & (self.kind[self.parent] == TRANSFER)


def fates_of(kind: Int[np.ndarray, " copy"]) -> Int[np.ndarray, " copy"]:
    """The `fate` of the copies that these `KINDS` end: a loss is `EXTINCT`, and any split a `SPECIATION`."""
    xp = namespace(kind)
    return xp.where(kind == LOSS, EXTINCT, xp.where(kind > LOSS, SPECIATION, kind)).astype(np.int8)


def numbered(genes: Table) -> Table:
    """Add the column `new` to `log.GENES`: the gene lineage that each record begins, if it is no loss."""
    begun = offsets_of(~log.is_loss(genes["kind"]))
    return Table(genes.offsets, genes.columns | {"new": begun[:-1] - genes.spread(begun[genes.offsets[:-1]])})


def copies_added(genes: Table, species_index: SpeciesIndex) -> Int[np.ndarray, " record"]:
    """How many nodes each record adds to its gene tree. A loss takes some away."""
    target, kinds = species_index.entries(genes, "target"), genes.xp.asarray(_KIND_OF)[genes["kind"]]
    below = species_index.lasts[target] - species_index.ranks[target]
    return genes.xp.where(log.is_loss(genes["kind"]), -below, below + 1 + (kinds != LOSS))


def copy_counts(genes: Table, species_index: SpeciesIndex) -> Int[np.ndarray, "2 replicate"]:
    """Two rows: the number of nodes in each replicate's gene trees, and the number of extant tips."""
    target, before, xp = species_index.entries(genes, "target"), species_index.tips_before, genes.xp
    tips = (before[species_index.lasts + 1] - before[species_index.ranks])[target]
    added = copies_added(genes, species_index), xp.where(log.is_loss(genes["kind"]), -tips, tips)
    return xp.stack([sums_by(genes.rows, len(genes.counts), each) for each in added]).astype(np.int64)


class _Residences:
    """The residences of the gene lineages in some records, in order of gene tree, gene lineage and preorder.

    A residence has a *key* that sorts it so: a base for its gene lineage, plus the rank of its species branch
    in preorder. The keys form ranges. Each record starts one range and stops one, since a new gene lineage
    lives in all the branches from its own down, and a loss takes out all those below its own.

    Attributes:
        ranges: A table with a row for each range, and an entry for each residence.
        begun_by: For each residence, the record that began its gene lineage.
        species_node: The entry of its species branch.
        above: The residence of the same gene lineage in the parent branch. It means nothing if there is none.
        acted_in: For each record, the residence in which its gene is duplicated, transferred or lost.
        opened: For each record but a loss, the first residence of the gene lineage that it begins.
    """

    def __init__(
        self, genes: Table, species_index: SpeciesIndex, trees: np.ndarray, capacity: int | None
    ) -> None:
        xp, ranks, width = genes.xp, species_index.ranks, len(species_index.ranks) + 1
        source, target = species_index.entries(genes, "lineage"), species_index.entries(genes, "target")
        is_loss, by_tree = log.is_loss(genes["kind"]), order_of(genes.masked(trees))
        bases = width * xp.arange(genes.size, dtype=np.int64)
        new = assigned(bases.copy(), by_tree, bases)
        # Of the records with the same `new`, the last one is that which begins the gene lineage.
        rows = genes.rows.astype(np.int64) << 32
        own = new[xp.searchsorted(rows | genes["new"], rows | genes["line"], side="right") - 1]

        base, first, after = xp.where(is_loss, own, new), ranks[target], species_index.lasts[target] + 1
        bounds = xp.where(is_loss, after, first), xp.where(is_loss, first + 1, after)
        starts, stops = (xp.sort(genes.masked(base + each, _PAST_ALL)) for each in bounds)
        self.ranges = ranges = Table.of(stops - starts, {}, capacity)
        if not in_jax(starts) and ranges.size > _FEW_COPIES and ranges.size * _COPY_BYTES > host_memory():
            raise LimitError(
                f"these gene trees have over {ranges.size:,} nodes, too many for the memory; "
                "take one family at a time, with gene_tree(family)"
            )
        shifts, place = ranges.offsets[:-1] - starts, starts // width

        def with_key(keys: np.ndarray) -> np.ndarray:
            found = keys + shifts[xp.searchsorted(starts, keys, side="right") - 1]
            return found.astype(ranges.offsets.dtype)

        bases = ranges.spread(place * width)
        self.begun_by = ranges.spread(by_tree[place])
        self.species_node = species_index.by_rank[xp.arange(ranges.size) - ranges.spread(shifts) - bases]
        above = with_key(bases + ranks[species_index.nodes.parent[self.species_node]])
        self.above = above.clip(0, ranges.size - 1)
        self.acted_in = with_key(own + ranks[xp.where(is_loss, target, source)])
        self.opened = with_key(new + first)


def forest_of(
    genes: Table,
    species_index: SpeciesIndex,
    trees: Int[np.ndarray, " record"],
    count: int,
    first_copy: int = 0,
    capacity: int | None = None,
) -> GeneForest:
    """Build gene trees from `numbered` records, which must include all records of their families.

    Args:
        genes: The records, with a row for each replicate.
        species_index: The species trees of those replicates.
        trees: The gene tree that each record belongs to.
        count: The number of gene trees, including any that have no record.
        first_copy: The id of the first copy of each replicate.
        capacity: In JAX, the number of copies to pad to. The trees must fit, which `copy_counts` tells.
    """
    xp, species = genes.xp, species_index.nodes
    residences = _Residences(genes, species_index, trees, capacity)
    is_loss, kinds = log.is_loss(genes["kind"]), xp.asarray(_KIND_OF)[genes["kind"]]
    begins, ends = genes.masked(~is_loss, False), genes.masked(is_loss | (kinds != LOSS), False)

    # Each duplication or transfer cuts its residence into one more copy, in order of time. Root copies
    # come before a WGD at time 0.
    time = genes["time"] - (kinds == ROOT_COPY)
    columns = {"record": xp.arange(genes.size), "residence": residences.acted_in, "time": time}
    forks = Table(genes.offsets, columns).only(kinds != LOSS)
    forked = forks.masked(forks["residence"])
    in_time = order_of(row_sort_keys(forked, forks["time"]))
    copies = Table.of(residences.ranges.masked(1 + sums_by(forked, residences.ranges.size), 0), {}, capacity)
    firsts, lasts = copies.offsets[:-1], copies.offsets[1:] - 1
    ended = assigned(  # the copy that each record ends, or -1 if it begins a family
        xp.where(is_loss, lasts[residences.acted_in], -1),
        forks.masked(forks["record"][in_time]),
        forked[in_time] + xp.arange(forks.size),
    )

    # A copy descends from the one before it. The first of a residence descends from the last one in the
    # species branch above, or else from the copy that its gene lineage came from.
    entries = xp.arange(copies.size, dtype=firsts.dtype)
    inherited = assigned_where(lasts[residences.above], residences.opened, ended, begins)
    parent = copies.masked(assigned(entries - 1, firsts, inherited), -1)

    species_node, begun_by = copies.spread(residences.species_node), copies.spread(residences.begun_by)
    # A copy in any sample is "extant", which is to say observed.
    fate = xp.minimum(species.fate, np.int8(EXTANT))
    kind = copies.masked(assigned_where(fate[species_node], ended, kinds, ends), -1)
    is_replaced, row = genes.masked(genes["kind"] == log.REPLACED, False), genes.rows[begun_by]
    return GeneForest(
        offsets_of(sums_by(copies.masked(trees[begun_by]), count)),
        parent,
        copies.masked(assigned_where(species.end[species_node], ended, genes["time"], ends), 0),
        fates_of(kind),
        siblings_of(parent),
        origin=assigned_where(np.zeros(count), trees, genes["time"], begins & ~ends),
        row=row,
        family=copies.masked(genes["family"][begun_by], -1),
        lineage=copies.masked(species.id[species_node], -1),
        species_node=species_node,
        kind=kind,
        copy=first_copy + Table.of(sums_by(copies.masked(row), len(genes.counts)), {}, capacity).places,
        line=genes["new"][begun_by],
        victim=assigned_where(xp.full_like(entries, -1), ended[1:], ended[:-1], is_replaced[:-1]),
    )


def whole_forest(
    part: Part, species_index: SpeciesIndex, families: int | None = None, copies: int | None = None
) -> GeneForest:
    """All the gene trees of the replicates in a part of genomes.

    In JAX, `families` and `copies` are the numbers of trees and of nodes to pad to.
    """
    genes = part.tables[log.GENES]
    trees = Table.of(part.columns["families"].clip(0), {}, families)
    own = genes.spread(trees.offsets[:-1]) + genes["family"]
    return forest_of(numbered(genes), species_index, own, trees.size, capacity=copies)


EVENT_KINDS = (
    *("transfer_additive" if kind == "transfer" else kind for kind in KINDS),
    *("transfer_replacing", "origination"),
)
REPLACING, ORIGINATION = len(KINDS), len(KINDS) + 1


def events_of(forest: GeneForest, rows: int) -> Table:
    """The events of the gene trees of so many replicates, with a row for each replicate, in order of time.

    The columns are `time`, `kind` (an index into `EVENT_KINDS`) and `entry`: the copy that the event ends or,
    for an origination, the one that it begins.
    """
    is_event = (forest.kind == SPECIATION) | (forest.kind >= LOSS)
    is_event[forest.victim[forest.victim >= 0]] = False
    roots, ended = np.flatnonzero(forest.parent < 0), np.flatnonzero(is_event)
    replaces = (forest.kind[ended] == TRANSFER) & (forest.victim[ended] >= 0)
    columns = {
        "time": np.concatenate([forest.start[roots], forest.end[ended]]),
        "kind": np.append(
            np.full(len(roots), ORIGINATION), np.where(replaces, REPLACING, forest.kind[ended])
        ),
        "entry": np.concatenate([roots, ended]),
    }
    row = forest.row[columns["entry"]]
    order = np.argsort(row_sort_keys(row, columns["time"]), kind="stable")
    return Table.of(np.bincount(row, minlength=rows), {name: x[order] for name, x in columns.items()})
