"""The gene trees of many replicates, and their events, built from the table `log.GENES`.

A gene lineage is present in the species branch where it begins and in all below, except below its losses.
Each such pair of a gene lineage and a species branch is a *residence*. In preorder, the residences of a gene
lineage form a few ranges, so all of them are listed without walking any tree.

A *copy* is a branch of a gene tree. A residence has one copy, and one more for each duplication or transfer
that the gene lineage undergoes during it. An *entry* is an index into the flat arrays of a node table.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.operations import row_sort_keys
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.genomes import log
from zombi_jax.trees.nodes import EXTANT, EXTINCT, FATES, SPECIATION, Nodes, siblings_of
from zombi_jax.trees.traversal import preorder_ranks

KINDS = (*FATES, "loss", "duplication", "transfer", "root_copy")  # what ends a copy
LOSS, DUPLICATION, TRANSFER, ROOT_COPY = range(EXTANT + 1, len(KINDS))
_KIND_OF = np.full(log.REPLACED + 1, LOSS, np.int8)
_KIND_OF[[log.DUPLICATION, log.TRANSFER, log.ROOT_COPY]] = DUPLICATION, TRANSFER, ROOT_COPY
_COPY_BYTES = 200  # the memory that one copy takes at the peak of `forest_of`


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
        return offsets_of(self.nodes.fate[self.by_rank] == EXTANT)

    def entries(self, table: Table, name: str) -> Int[np.ndarray, " record"]:
        """Turn a column of node ids, in a table with a row for each replicate, into entries."""
        return table.spread(self.roots) + table[name]


def species_index_of(nodes: Nodes, trees: Int[np.ndarray, " replicate"]) -> SpeciesIndex:
    """Index some species trees, for replicates that ran on the rows `trees` of them."""
    ranks, lasts = preorder_ranks(nodes)
    return SpeciesIndex(nodes, trees, ranks, lasts, np.argsort(ranks))


@dataclass(frozen=True, kw_only=True)
class GeneForest(Nodes):
    """A node table of gene trees, with an entry for each copy. Trees go by replicate and then by family.

    A family without a founding copy has an empty tree. The `fate` of every inner node is `SPECIATION`, and
    that of a loss is `EXTINCT`; `kind` tells more. At a transfer, the first daughter stays in the donor and
    the second enters the recipient. All arrays but `origin` have an element for each copy.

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
        return np.where(self.parent < 0, self.origin[self.tree], self.end[self.parent])

    @cached_property
    def is_final(self) -> Bool[np.ndarray, " copy"]:
        """Whether each copy is in the genome at the end of its species branch."""
        return self.kind <= EXTANT

    @cached_property
    def is_initial(self) -> Bool[np.ndarray, " copy"]:
        """Whether each copy is in the genome at time 0."""
        founded = np.where(self.parent < 0, self.start == 0, self.kind[self.parent] == ROOT_COPY)
        return founded & (self.kind != ROOT_COPY)

    @cached_property
    def has_arrived(self) -> Bool[np.ndarray, " copy"]:
        """Whether each copy begins by entering the recipient of a transfer."""
        return (self.parent >= 0) & (self.kind[self.parent] == TRANSFER) & (self.sibling < 0)


def numbered(genes: Table) -> Table:
    """Add the column `new` to `log.GENES`: the gene lineage that each record begins, if it is no loss."""
    begun = offsets_of(~log.is_loss(genes["kind"]))
    return Table(genes.offsets, genes.columns | {"new": begun[:-1] - genes.spread(begun[genes.offsets[:-1]])})


def copies_added(genes: Table, species_index: SpeciesIndex) -> Int[np.ndarray, " record"]:
    """How many nodes each record adds to its gene tree. A loss takes some away."""
    target = species_index.entries(genes, "target")
    below = species_index.lasts[target] - species_index.ranks[target]
    return np.where(log.is_loss(genes["kind"]), -below, below + 1 + (_KIND_OF[genes["kind"]] != LOSS))


def copy_counts(genes: Table, species_index: SpeciesIndex) -> Int[np.ndarray, "2 replicate"]:
    """Two rows: the number of nodes in each replicate's gene trees, and the number of extant tips."""
    target, before = species_index.entries(genes, "target"), species_index.tips_before
    tips = (before[species_index.lasts + 1] - before[species_index.ranks])[target]
    added = copies_added(genes, species_index), np.where(log.is_loss(genes["kind"]), -tips, tips)
    return np.array([np.diff(offsets_of(each)[genes.offsets]) for each in added])


def _residences(starts: list[np.ndarray], stops: list[np.ndarray]) -> np.ndarray:
    """All the whole numbers in some ranges that do not overlap, in ascending order."""
    low, high = np.sort(np.concatenate(starts)), np.sort(np.concatenate(stops))
    offsets = offsets_of(high - low)
    if offsets[-1] * _COPY_BYTES > host_memory():
        raise LimitError(
            f"these gene trees have over {offsets[-1]:,} nodes, too many for the memory; "
            "take one family at a time, with gene_tree(family)"
        )
    return np.repeat(low - offsets[:-1], high - low) + np.arange(offsets[-1])


def forest_of(
    genes: Table,
    species_index: SpeciesIndex,
    trees: Int[np.ndarray, " record"],
    count: int,
    first_copy: int = 0,
) -> GeneForest:
    """Build gene trees from `numbered` records, which must include all records of their families.

    Args:
        genes: The records, with a row for each replicate.
        species_index: The species trees of those replicates.
        trees: The gene tree that each record belongs to.
        count: The number of gene trees, including any that have no record.
        first_copy: The id of the first copy of each replicate.
    """
    species, ranks, lasts, width = (
        species_index.nodes,
        species_index.ranks,
        species_index.lasts,
        len(species_index.ranks) + 1,
    )
    source, target = species_index.entries(genes, "lineage"), species_index.entries(genes, "target")
    is_loss, kinds = log.is_loss(genes["kind"]), _KIND_OF[genes["kind"]]
    begins, losses, forks = np.flatnonzero(~is_loss), np.flatnonzero(is_loss), np.flatnonzero(kinds != LOSS)

    # Gene lineages are put in the order of their trees. A residence is then one number: `width` times the
    # place of its gene lineage, plus the rank of its species branch in preorder.
    order = np.argsort(trees[begins], kind="stable")
    new = np.empty(len(begins), np.int64)
    new[order] = width * np.arange(len(begins))
    own = new[np.searchsorted((genes.rows << 32 | genes["new"])[begins], genes.rows << 32 | genes["line"])]
    opening, closing = new + ranks[target[begins]], own[losses] + ranks[target[losses]]
    residences = _residences(
        [opening, own[losses] + lasts[target[losses]] + 1], [new + lasts[target[begins]] + 1, closing + 1]
    )
    place, rank = np.divmod(residences, width)
    species_node = species_index.by_rank[rank]

    # Each duplication or transfer cuts its residence into one more copy, in order of time.
    forked = np.searchsorted(residences, own[forks] + ranks[source[forks]])
    in_time = np.argsort(row_sort_keys(forked, genes["time"][forks]), kind="stable")
    sizes = 1 + np.bincount(forked, minlength=len(residences))
    firsts = offsets_of(sizes)
    ended = np.full(len(kinds), -1)  # the copy that each record ends
    ended[forks[in_time]] = forked[in_time] + np.arange(len(forks))
    ended[losses] = firsts[np.searchsorted(residences, closing) + 1] - 1

    # A copy descends from the one before it. The first of a residence descends from the last one in the
    # species branch above, or else from the copy that its gene lineage came from.
    parent = np.arange(firsts[-1]) - 1
    above = np.searchsorted(residences, residences - rank + ranks[species.parent[species_node]], side="right")
    parent[firsts[:-1]] = firsts[above] - 1
    parent[firsts[np.searchsorted(residences, opening)]] = ended[begins]
    sibling = siblings_of(parent)

    species_node, begun_by, ends = species_node.repeat(sizes), begins[order][place].repeat(sizes), ended >= 0
    end, kind, victim = species.end[species_node], species.fate[species_node], np.full(len(species_node), -1)
    end[ended[ends]], kind[ended[ends]] = genes["time"][ends], kinds[ends]
    replaced = np.flatnonzero(genes["kind"] == log.REPLACED)
    victim[ended[replaced + 1]] = ended[replaced]
    origin, row = np.zeros(count), genes.rows[begun_by]
    origin[trees[~ends]] = genes["time"][~ends]
    return GeneForest(
        offsets_of(np.bincount(trees[begun_by], minlength=count)),
        parent,
        end,
        np.where(kind == LOSS, EXTINCT, np.where(kind > LOSS, SPECIATION, kind)).astype(np.int8),
        sibling,
        origin=origin,
        row=row,
        family=genes["family"][begun_by],
        lineage=species.id[species_node],
        species_node=species_node,
        kind=kind,
        copy=first_copy + np.arange(len(row)) - offsets_of(np.bincount(row))[row],
        line=genes["new"][begun_by],
        victim=victim,
    )


def whole_forest(part: Part, species_index: SpeciesIndex) -> GeneForest:
    """All the gene trees of the replicates in a part of genomes."""
    genes, offsets = part.tables[log.GENES], offsets_of(part.columns["families"].clip(0))
    return forest_of(
        numbered(genes), species_index, genes.spread(offsets[:-1]) + genes["family"], int(offsets[-1])
    )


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
